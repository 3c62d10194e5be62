/* The methods of str and bytes that map or classify each character. */
#include "string_support.h"
#include <iodc_python/containers.h>

enum { CASE_BIT = 32, CAPITAL_SIGMA = 0x3A3, FINAL_SIGMA = 0x3C2 };

typedef enum { LOWER, UPPER, FOLD, SWAP, CAPITALIZE, TITLE } conversion;

PY_INLINE byte_block match_letters(byte_block block) {
    return match_range(block | CASE_BIT, 'a', 'z');
}

/* Returns the bytes of `block` whose case changes. `is_word_start` describes its first byte. */
PY_INLINE byte_block select_letters(byte_block block, bool is_word_start, conversion kind) {
    byte_block upper = match_range(block, 'A', 'Z'), lower = match_range(block, 'a', 'z');
    word_block letters = (word_block)match_letters(block);
    uint64_t first = 0xFF * is_word_start;
    byte_block is_in_word =
        (byte_block)(letters << 8 | (word_block){first ^ 0xFF, letters[0] >> 56});
    if (kind == TITLE) return (is_in_word & upper) | (~is_in_word & lower);
    if (kind == CAPITALIZE) return upper ^ (byte_block)(letters & (word_block){first, 0});
    return kind == UPPER ? lower : kind == SWAP ? upper | lower : upper;
}

PY_INLINE py_value convert_narrow(py_context *cx, py_value string, conversion kind) {
    int64_t size = py_get_size(string);
    uint8_t *output = py_allocate(cx, size);
    byte_block changes = {0};
    bool is_word_start = true;
    for (int64_t base = 0; base < size; base += BLOCK_SIZE) {
        byte_block block = load_block_at(string.bytes, size, base);
        byte_block selected = select_letters(block, is_word_start, kind);
        store_block(output + base, block ^ (selected & CASE_BIT));
        changes |= selected;
        is_word_start = kind == TITLE && !(get_bit_mask(match_letters(block)) >> (BLOCK_SIZE - 1));
    }
    return select_edited(cx, string, output, get_bit_mask(changes));
}

/* Returns whether the capital sigma at `sigma` ends a word, by Unicode's Final_Sigma condition. */
static bool is_final_sigma(py_value text, const uint8_t *sigma) {
    int flags = PY_UNICODE_CASE_IGNORABLE;
    for (const uint8_t *cursor = sigma; flags & PY_UNICODE_CASE_IGNORABLE;) {
        if (cursor == text.bytes) return false;
        flags = py_unicode_get_flags(py_decode_char(cursor = find_previous_char(cursor)));
    }
    if (!(flags & PY_UNICODE_CASED)) return false;
    for (const uint8_t *cursor = sigma + 2; cursor < get_end(text);) {
        flags = py_unicode_get_flags(read_char(&cursor));
        if (!(flags & PY_UNICODE_CASE_IGNORABLE)) return !(flags & PY_UNICODE_CASED);
    }
    return true;
}

PY_INLINE py_value convert_wide(py_context *cx, py_value text, conversion kind) {
    enum { MAX_GROWTH = 3 }; /* U+0390 has two bytes, and its upper case has six */
    uint8_t *bytes = py_allocate(cx, MAX_GROWTH * py_get_size(text)), *output = bytes;
    bool is_word_start = true, is_context_free = kind < CAPITALIZE;
    for (const uint8_t *cursor = text.bytes, *end = get_end(text); cursor < end;) {
        if (*cursor < 0x80) {
            byte_block block = load_block_at(text.bytes, end - text.bytes, cursor - text.bytes);
            store_block(output, block ^ (select_letters(block, is_word_start, kind) & CASE_BIT));
            int count = __builtin_ctz(get_bit_mask(block) | ~get_size_mask(end - cursor));
            cursor += count, output += count;
            is_word_start = kind == TITLE && !is_ascii_letter(cursor[-1]);
            continue;
        }
        const uint8_t *start = cursor;
        int32_t code_point = read_char(&cursor);
        const py_unicode_record *record = py_unicode_get_record(code_point);
        py_case target = kind == UPPER  ? PY_UPPER_CASE
                         : kind == FOLD ? PY_FOLDED_CASE
                                        : PY_LOWER_CASE;
        if (kind == SWAP && !(record->flags & PY_UNICODE_UPPER)) {
            if (!(record->flags & PY_UNICODE_LOWER)) {
                output = append_char(output, code_point);
                continue;
            }
            target = PY_UPPER_CASE;
        }
        if (!is_context_free && is_word_start) target = PY_TITLE_CASE;
        is_word_start = kind == TITLE && !(record->flags & PY_UNICODE_CASED);
        py_case_mapping mapping = record->cases[target];
        if (code_point == CAPITAL_SIGMA && target == PY_LOWER_CASE && is_final_sigma(text, start))
            mapping.delta = FINAL_SIGMA - CAPITAL_SIGMA;
        output = append_char(output, code_point + mapping.delta);
        for (int index = 0; index < 2 && PY_UNLIKELY(mapping.suffix[index]); index++)
            output += py_encode_char(output, mapping.suffix[index]);
    }
    cx->top = output;
    return make_string(PY_STR, bytes, output - bytes);
}

/* The wide loop is a separate function, so that the narrow one need not save registers. */
#define DEFINE_CONVERSION(name, kind)                                                           \
    static __attribute__((noinline)) py_value convert_to_##name(py_context *cx, py_value text) { \
        return convert_wide(cx, text, kind);                                                    \
    }                                                                                           \
    py_value py_str_##name(py_context *cx, py_value string) {                                   \
        if (py_str_is_narrow(string)) return convert_narrow(cx, string, kind);                  \
        return convert_to_##name(cx, string);                                                   \
    }
DEFINE_CONVERSION(lower, LOWER)
DEFINE_CONVERSION(upper, UPPER)
DEFINE_CONVERSION(casefold, FOLD)
DEFINE_CONVERSION(swapcase, SWAP)
DEFINE_CONVERSION(capitalize, CAPITALIZE)
DEFINE_CONVERSION(title, TITLE)

/* Returns the flags of the item of `string` at `*cursor`, and advances. */
PY_INLINE int read_flags(py_value string, const uint8_t **cursor) {
    if (PY_LIKELY(**cursor < 0x80)) return py_unicode_ascii_flags[*(*cursor)++];
    if (py_is(string, PY_BYTES)) return ++*cursor, 0;
    return py_unicode_get_record(read_char(cursor))->flags;
}

bool py_str_has_flag(py_value string, int flag) {
    for (const uint8_t *cursor = string.bytes, *end = get_end(string); cursor < end;)
        if (!(read_flags(string, &cursor) & flag)) return false;
    return py_get_size(string) || flag == PY_UNICODE_PRINTABLE;
}

bool py_bytes_isspace(py_context *cx, py_value bytes) {
    for (const uint8_t *cursor = bytes.bytes; cursor < get_end(bytes); cursor++)
        if (!is_bytes_space(*cursor)) return false;
    return py_get_size(bytes);
}

/* Returns whether some character has the case `flag`, and none has another case. */
static bool has_only_case(py_value string, int flag) {
    int all_flags = 0;
    for (const uint8_t *cursor = string.bytes, *end = get_end(string); cursor < end;) {
        int flags = read_flags(string, &cursor);
        if (flags & (PY_UNICODE_LOWER | PY_UNICODE_TITLE) && !(flags & flag)) return false;
        all_flags |= flags;
    }
    return all_flags & flag;
}

bool py_str_islower(py_context *cx, py_value string) {
    return has_only_case(string, PY_UNICODE_LOWER);
}

bool py_str_isupper(py_context *cx, py_value string) {
    return has_only_case(string, PY_UNICODE_UPPER);
}

bool py_str_istitle(py_context *cx, py_value string) {
    bool has_word = false, is_in_word = false;
    for (const uint8_t *cursor = string.bytes, *end = get_end(string); cursor < end;) {
        int flags = read_flags(string, &cursor);
        if (flags & (is_in_word ? PY_UNICODE_TITLE : PY_UNICODE_LOWER)) return false;
        has_word |= is_in_word = flags & (PY_UNICODE_LOWER | PY_UNICODE_TITLE);
    }
    return has_word;
}

bool py_str_isidentifier(py_context *cx, py_value text) {
    return py_str_has_flag(text, PY_UNICODE_IDENTIFIER_PART) &&
           py_unicode_has_flag(py_decode_char(text.bytes), PY_UNICODE_IDENTIFIER_START);
}

/* What translate does with a character, if it does not write one code point. */
enum { DELETED = -1, REPLACED_BY_TEXT = -2, UNKNOWN = -3 };

static int32_t look_up_translation(py_context *cx, py_value table, int32_t code_point,
                                   py_value *text) {
    const py_value *value = py_dict_find(cx, table, py_make_int(code_point));
    if (!value) return code_point;
    if (py_is(*value, PY_NONE)) return DELETED;
    if (py_is(*value, PY_STR))
        return *text = *value, py_get_size(*value) == 1 ? value->bytes[0] : REPLACED_BY_TEXT;
    if (!py_is(*value, PY_INT) || (uint64_t)value->integer > MAX_CODE_POINT ||
        is_surrogate(value->integer))
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return value->integer;
}

/* Fills `cache` from the items of `table`. Returns false if a key is not an int. */
static bool fill_translation_cache(int8_t cache[128], py_value table) {
    memcpy(cache, py_ascii_chars, 128);
    for (int64_t index = 0, size = py_dict_get_size(table); index < size; index++) {
        py_value key = py_dict_key_at(table, index), value = py_dict_value_at(table, index);
        if (!py_is(key, PY_INT)) return false;
        if ((uint64_t)key.integer >= 128) continue;
        bool is_ascii = py_is(value, PY_INT) && (uint64_t)value.integer < 128;
        cache[key.integer] = is_ascii ? value.integer : py_is(value, PY_NONE) ? DELETED : UNKNOWN;
    }
    return true;
}

/* Returns whether `table` only deletes ASCII characters, and stores those in `deleted`. */
static bool find_deleted_chars(ascii_set deleted, py_value table) {
    const py_table_entry *entries = py_dict_get_entries(table);
    uint64_t low = 0, high = 0;
    for (int64_t index = 0, size = py_dict_get_size(table); index < size; index++) {
        uint64_t code_point = entries[index].key.integer;
        if (!py_is(entries[index].key, PY_INT) || code_point >= 128 ||
            !py_is(entries[index].value, PY_NONE))
            return false;
        uint64_t bit = (uint64_t)1 << (8 * (code_point & 7) + (code_point >> 4));
        uint64_t is_high = -(code_point >> 3 & 1);
        low |= bit & ~is_high, high |= bit & is_high;
    }
    return store_block(deleted, (byte_block)(word_block){low, high}), true;
}

py_value py_str_translate(py_context *cx, py_value text, py_value table) {
    enum { ITEMS_PER_LOOKUP = 6, MAX_SCANNED_SIZE = 128 }; /* a scan must cost less than lookups */
    int8_t cache[128]; /* for each ASCII character: another, DELETED or UNKNOWN */
    int64_t table_size = py_dict_get_size(table);
    bool is_scanned =
        table_size <= MAX_SCANNED_SIZE && table_size <= ITEMS_PER_LOOKUP * py_get_size(text);
    ascii_set deleted;
    if (is_scanned && find_deleted_chars(deleted, table))
        return REMOVE_BYTES(cx, get_tag_and_flags(text), text, find_ascii_members(deleted, block));
    if (!is_scanned || !fill_translation_cache(cache, table)) memset(cache, UNKNOWN, sizeof cache);
    py_buffer buffer = {0};
    const uint8_t *cursor = text.bytes, *end = get_end(text);
    while (cursor < end) {
        uint8_t *output = py_reserve_bytes(cx, &buffer, end - cursor);
        for (int8_t byte; cursor < end && *cursor < 0x80 && (byte = cache[*cursor]) != UNKNOWN;)
            *output = byte, output += byte != DELETED, cursor++;
        buffer.size = output - buffer.bytes;
        if (cursor == end) break;
        py_value replacement = {0};
        int32_t code_point = read_char(&cursor);
        int32_t result = look_up_translation(cx, table, code_point, &replacement);
        if (result == REPLACED_BY_TEXT) write_string(cx, &buffer, replacement);
        else if (result != DELETED) py_write_char(cx, &buffer, result);
        if (code_point < 0x80 && result >= DELETED && result < 0x80) cache[code_point] = result;
    }
    return finish_string(cx, PY_STR, &buffer);
}

py_value py_str_maketrans(py_context *cx, py_value sources, py_value targets, py_value deleted) {
    int64_t length = get_length(cx, sources);
    if (length != get_length(cx, targets)) return py_raise(cx, PY_VALUE_ERROR);
    py_value table = py_new_dict(cx, PY_DICT, length + py_get_size(deleted));
    const uint8_t *source = sources.bytes, *target = targets.bytes;
    while (source < get_end(sources))
        py_dict_set(cx, table, py_make_int(read_char(&source)), py_make_int(read_char(&target)));
    for (source = deleted.bytes; source < get_end(deleted);)
        py_dict_set(cx, table, py_make_int(read_char(&source)), py_make_none());
    return table;
}

py_value py_str_maketrans_dict(py_context *cx, py_value dict) {
    py_span keys = py_get_items(cx, dict);
    py_value table = py_new_dict(cx, PY_DICT, keys.size);
    for (int64_t index = 0; index < keys.size; index++) {
        py_value key = keys.items[index], value = *py_dict_find(cx, dict, key);
        if (py_is(key, PY_STR) && get_length(cx, key) == 1)
            key = py_make_int(py_decode_char(key.bytes));
        if (!py_is(key, PY_INT)) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
        py_dict_set(cx, table, key, value);
    }
    return table;
}
