/* The methods of str and bytes that split, join, strip and pad. */
#include "string_support.h"

#include "containers.h"

enum { INITIAL_PART_COUNT = 12 };

/* Returns whether a whitespace character of `string` starts at `cursor`. */
PY_INLINE bool is_space_at(py_value string, const uint8_t *cursor) {
    if (py_is(string, PY_BYTES)) return is_bytes_space(*cursor);
    return !is_continuation(*cursor) && py_unicode_is_space(py_decode_char(cursor));
}

PY_INLINE const uint8_t *find_previous_item(py_value string, const uint8_t *end) {
    return py_str_is_narrow(string) ? end - 1 : find_previous_char(end);
}

/* Returns whether the item at `cursor` is in `chars`, or is whitespace if `chars` is None. */
PY_INLINE bool is_stripped(py_value string, const uint8_t *cursor, py_value chars) {
    if (py_is(chars, PY_NONE)) return is_space_at(string, cursor);
    if (*cursor < 0x80 && py_get_size(chars) <= BLOCK_SIZE)
        return find_in_block(chars.bytes, py_get_size(chars), *cursor);
    return py_str_contains(chars, py_make_object(PY_BYTES, cursor, get_item_size(string, cursor)));
}

PY_INLINE const uint8_t *skip_suffix(py_value string, const uint8_t *start, const uint8_t *end,
                                     py_value chars) {
    while (end > start) {
        const uint8_t *last = find_previous_item(string, end);
        if (!is_stripped(string, last, chars)) break;
        end = last;
    }
    return end;
}

PY_INLINE py_value strip_sides(py_value string, py_value chars, bool is_left, bool is_right) {
    const uint8_t *start = string.bytes, *end = get_end(string);
    while (is_left && start < end && is_stripped(string, start, chars))
        start += get_item_size(string, start);
    if (is_right) end = skip_suffix(string, start, end, chars);
    return end - start == py_get_size(string) ? string : make_substring(string, start, end);
}

static __attribute__((noinline)) py_value strip_both_sides(py_value string, py_value chars) {
    return strip_sides(string, chars, true, true);
}

py_value py_str_strip(py_context *cx, py_value string, py_value chars) {
    if (!py_is(chars, PY_NONE) || !py_is_ascii(string)) return strip_both_sides(string, chars);
    const uint8_t *start = string.bytes, *end = get_end(string);
    while (start < end && py_unicode_ascii_flags[*start] & PY_UNICODE_SPACE) start++;
    while (start < end && py_unicode_ascii_flags[end[-1]] & PY_UNICODE_SPACE) end--;
    return py_make_str(start, end - start, true);
}

py_value py_str_lstrip(py_context *cx, py_value string, py_value chars) {
    return strip_sides(string, chars, true, false);
}

py_value py_str_rstrip(py_context *cx, py_value string, py_value chars) {
    return strip_sides(string, chars, false, true);
}

PY_INLINE void append_part(py_context *cx, py_value parts, py_value string, const uint8_t *start,
                           const uint8_t *end) {
    py_append(cx, parts.list, make_substring(string, start, end));
}

/* The parts of a string, which are written at the arena's top, one chunk of it at a time. */
typedef struct {
    py_value string, *first, *next;
    bool is_narrow;
    uint64_t wide_bits; /* of the current chunk */
} part_writer;

PY_INLINE part_writer open_parts(py_context *cx, py_value string, bool is_narrow) {
    py_value *items = py_allocate(cx, 0);
    return (part_writer){string, items, items, is_narrow, 0};
}

PY_INLINE void begin_chunk(py_context *cx, part_writer *parts, int64_t base) {
    if (PY_UNLIKELY(cx->limit - (uint8_t *)parts->next < CHUNK_SIZE * (int64_t)sizeof(py_value)))
        py_fall_back(cx, PY_FALLBACK_MEMORY);
    if (!parts->is_narrow)
        parts->wide_bits = SCAN_CHUNK(parts->string.bytes, py_get_size(parts->string), base, block);
}

/* Writes the part from `start` to `end`, which is in the chunk at `base`. */
PY_INLINE void write_part(part_writer *parts, int64_t base, int64_t start, int64_t end) {
    const uint8_t *bytes = parts->string.bytes + start;
    uint32_t tag_and_flags = get_tag_and_flags(parts->string);
    if (!parts->is_narrow) {
        bool is_ascii = start < base ? py_scan_ascii(bytes, end - start)
                                     : !(parts->wide_bits >> (start - base) &
                                         (((uint64_t)1 << (end - start)) - 1));
        tag_and_flags |= is_ascii * PY_ASCII;
    }
    *parts->next++ = py_make_object(tag_and_flags, bytes, end - start);
}

/* Returns the list of parts. The last is the rest of the string from `start`, unless that is -1. */
PY_INLINE py_value close_parts(py_context *cx, part_writer *parts, int64_t start) {
    py_value string = parts->string;
    if (start >= 0) *parts->next++ = make_substring(string, string.bytes + start, get_end(string));
    int64_t count = parts->next - parts->first;
    py_allocate_array(cx, count, sizeof(py_value)); /* it returns `first` */
    return py_wrap_items(cx, parts->first, count);
}

/* Returns the bit mask of the whitespace in the current chunk. `*overflow` has the bits of a
   character that starts in the previous chunk, and receives those for the next. */
PY_INLINE uint64_t find_spaces(const part_writer *parts, int64_t base, uint64_t *overflow) {
    const uint8_t *bytes = parts->string.bytes;
    int64_t size = py_get_size(parts->string);
    uint8_t first_separator = py_is(parts->string, PY_STR) ? 0x1C : ' ';
    uint64_t mask = SCAN_CHUNK(bytes, size, base,
                               match_range(block, '\t', '\r') |
                                   match_range(block, first_separator, ' '));
    if (parts->is_narrow) return mask;
    mask |= *overflow, *overflow = 0;
    /* All other whitespace is from U+0080 to U+00BF or from U+1000 to U+3FFF. */
    uint64_t leads =
        SCAN_CHUNK(bytes, size, base, match_byte(block, 0xC2) | match_range(block, 0xE1, 0xE3));
    for (; leads; leads &= leads - 1) {
        int bit = __builtin_ctzll(leads);
        if (!is_space_at(parts->string, bytes + base + bit)) continue;
        uint64_t bits = bytes[base + bit] == 0xC2 ? 3 : 7;
        mask |= bits << bit, *overflow = bits >> 1 >> (63 - bit);
    }
    return mask;
}

PY_INLINE py_value split_words(py_context *cx, py_value string, int64_t max_count, bool is_narrow) {
    part_writer parts = open_parts(cx, string, is_narrow);
    int64_t size = py_get_size(string), start = -1; /* of the word whose end is not found yet */
    uint64_t overflow = 0;
    for (int64_t base = 0; base < size; base += CHUNK_SIZE) {
        begin_chunk(cx, &parts, base);
        uint64_t spaces = find_spaces(&parts, base, &overflow);
        if (size - base < CHUNK_SIZE) spaces |= UINT64_MAX << (size - base);
        uint64_t follows_space = spaces << 1 | (start < 0);
        uint64_t starts = ~spaces & follows_space, ends = spaces & ~follows_space;
        if (start >= 0) {
            if (!ends) continue;
            write_part(&parts, base, start, base + __builtin_ctzll(ends));
            ends &= ends - 1, start = -1;
        }
        for (; starts; starts &= starts - 1, ends &= ends - 1) {
            start = base + __builtin_ctzll(starts);
            if (parts.next - parts.first == max_count) return close_parts(cx, &parts, start);
            if (!ends) break;
            write_part(&parts, base, start, base + __builtin_ctzll(ends));
            start = -1;
        }
    }
    return close_parts(cx, &parts, start);
}

PY_INLINE py_value split_at_byte(py_context *cx, py_value string, uint8_t byte, int64_t max_count,
                                 bool is_narrow) {
    part_writer parts = open_parts(cx, string, is_narrow);
    int64_t size = py_get_size(string), start = 0;
    for (int64_t base = 0; base < size; base += CHUNK_SIZE) {
        begin_chunk(cx, &parts, base);
        uint64_t mask = SCAN_CHUNK(string.bytes, size, base, match_byte(block, byte));
        for (; mask; mask &= mask - 1) {
            if (parts.next - parts.first == max_count) return close_parts(cx, &parts, start);
            int64_t end = base + __builtin_ctzll(mask);
            write_part(&parts, base, start, end), start = end + 1;
        }
    }
    return close_parts(cx, &parts, start);
}

static __attribute__((noinline)) py_value split_at_text(py_context *cx, py_value string,
                                                        py_value separator, int64_t max_count) {
    if (!py_get_size(separator)) return RAISE(PY_VALUE_ERROR, "empty separator");
    py_value parts = py_new_list(cx, INITIAL_PART_COUNT);
    const uint8_t *start = string.bytes, *end = get_end(string), *match;
    while (parts.list->size != max_count && (match = find_first(start, end, separator)))
        append_part(cx, parts, string, start, match), start = match + py_get_size(separator);
    append_part(cx, parts, string, start, end);
    return parts;
}

py_value py_str_split(py_context *cx, py_value string, py_value separator, int64_t max_count) {
    if (py_is(separator, PY_NONE))
        return py_str_is_narrow(string) ? split_words(cx, string, max_count, true)
                                        : split_words(cx, string, max_count, false);
    if (py_get_size(separator) != 1) return split_at_text(cx, string, separator, max_count);
    return py_str_is_narrow(string) ? split_at_byte(cx, string, *separator.bytes, max_count, true)
                                    : split_at_byte(cx, string, *separator.bytes, max_count, false);
}

py_value py_str_rsplit(py_context *cx, py_value string, py_value separator, int64_t max_count) {
    py_value parts = py_new_list(cx, INITIAL_PART_COUNT);
    py_list *list = parts.list;
    const uint8_t *start = string.bytes, *end = get_end(string), *match;
    if (py_is(separator, PY_NONE))
        while ((end = skip_suffix(string, start, end, py_make_none())) > start) {
            const uint8_t *word = list->size == max_count ? start : end;
            while (word > start && !is_space_at(string, match = find_previous_item(string, word)))
                word = match;
            append_part(cx, parts, string, word, end), end = word;
        }
    else {
        if (!py_get_size(separator)) return RAISE(PY_VALUE_ERROR, "empty separator");
        while (list->size != max_count && (match = py_str_find_last(start, end, separator)))
            append_part(cx, parts, string, match + py_get_size(separator), end), end = match;
        append_part(cx, parts, string, start, end);
    }
    for (int64_t low = 0, high = list->size - 1; low < high; low++, high--) {
        py_value part = list->items[low];
        list->items[low] = list->items[high], list->items[high] = part;
    }
    return parts;
}

py_value py_str_splitlines(py_context *cx, py_value string, int64_t keeps_ends) {
    py_value parts = py_new_list(cx, INITIAL_PART_COUNT);
    const uint8_t *start = string.bytes, *end = get_end(string);
    int64_t size = py_get_size(string);
    for (int64_t base = 0; base < size; base += BLOCK_SIZE) {
        byte_block block = load_block(string.bytes + base, size - base);
        /* These are the first bytes of all line breaks. */
        uint32_t mask = get_bit_mask(match_range(block, '\n', 0x1E) | match_byte(block, 0xC2) |
                                     match_byte(block, 0xE2));
        for (; mask; mask &= mask - 1) {
            const uint8_t *cursor = string.bytes + base + __builtin_ctz(mask);
            bool is_break = *cursor == '\n' || *cursor == '\r' ||
                            (py_is(string, PY_STR) &&
                             py_unicode_has_flag(py_decode_char(cursor), PY_UNICODE_LINE_BREAK));
            if (!is_break || cursor < start) continue;
            const uint8_t *next = cursor + get_item_size(string, cursor);
            next += *cursor == '\r' && next < end && *next == '\n';
            append_part(cx, parts, string, start, keeps_ends ? next : cursor), start = next;
        }
    }
    if (start < end) append_part(cx, parts, string, start, end);
    return parts;
}

/* Joins `parts` at the arena's top, in one pass. `separator_size` may be a constant. */
PY_INLINE py_value join_parts(py_context *cx, py_value separator, int64_t separator_size,
                              py_span parts) {
    const uint64_t ascii_char = py_make_str(NULL, 1, true).meta;
    bool joins_chars = !separator_size && py_is(separator, PY_STR);
    /* Each part has room for the separator, or for one character, even if it is not checked. */
    uint8_t *bytes = py_allocate_array(cx, parts.size, separator_size ?: 1), *output = bytes;
    int64_t spare_size = cx->limit - cx->top;
    uint32_t tag_and_flags = get_tag_and_flags(separator);
    byte_block short_separator = load_block(separator.bytes, separator_size);
    for (const py_value *part = parts.items, *end = part + parts.size; part < end; part++) {
        if (joins_chars && part->meta == ascii_char) {
            *output++ = *part->bytes;
            continue;
        }
        if (PY_UNLIKELY(!py_is(*part, py_get_tag(separator)))) {
            /* bytes.join accepts any buffer, such as a NumPy array. */
            if (py_is(separator, PY_BYTES)) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
            return py_raise(cx, PY_TYPE_ERROR);
        }
        int64_t size = py_get_size(*part);
        if (PY_UNLIKELY((spare_size -= size) < 0)) py_fall_back(cx, PY_FALLBACK_MEMORY);
        tag_and_flags &= get_tag_and_flags(*part);
        py_copy_word(output, part->bytes, size), output += size;
        if (separator_size > BLOCK_SIZE) copy_string(output, separator);
        else if (separator_size) store_block(output, short_separator);
        output += separator_size;
    }
    cx->top = output -= separator_size;
    return py_make_object(tag_and_flags, bytes, output - bytes);
}

py_value py_str_join(py_context *cx, py_value separator, py_value iterable) {
    int64_t separator_size = py_get_size(separator);
    if (!separator_size && py_is(iterable, PY_STR) && py_is(separator, PY_STR)) return iterable;
    py_span parts = py_is(iterable, PY_LIST) ? (py_span){iterable.list->items, iterable.list->size}
                                             : py_get_items(cx, iterable);
    if (!parts.size) return make_substring(separator, separator.bytes, separator.bytes);
    if (parts.size == 1 && py_is(parts.items[0], py_get_tag(separator))) return parts.items[0];
    return separator_size ? join_parts(cx, separator, separator_size, parts)
                          : join_parts(cx, separator, 0, parts);
}

typedef enum { ALIGN_LEFT, ALIGN_RIGHT, ALIGN_CENTER } alignment;

static py_value pad_string(py_context *cx, py_value string, int64_t width, py_value fill,
                           alignment align) {
    int64_t fill_size = py_get_size(fill), length = get_length(cx, string);
    if (!fill_size || fill_size != get_item_size(fill, fill.bytes))
        return py_raise(cx, PY_TYPE_ERROR);
    if (width <= length) return string;
    if (width > PY_MAX_SIZE) py_fall_back(cx, PY_FALLBACK_MEMORY);
    int64_t count = width - length, size = py_get_size(string) + count * fill_size;
    int64_t left_count = align == ALIGN_CENTER ? count / 2 + (count & width & 1)
                         : align == ALIGN_RIGHT ? count
                                                : 0;
    uint8_t *bytes = py_allocate(cx, size);
    uint8_t *right_padding = copy_string(py_str_fill(bytes, fill, left_count), string);
    py_str_fill(right_padding, fill, count - left_count);
    return py_make_object(fill_size == 1 ? get_tag_and_flags(string) : PY_STR, bytes, size);
}

py_value py_str_ljust(py_context *cx, py_value string, int64_t width, py_value fill) {
    return pad_string(cx, string, width, fill, ALIGN_LEFT);
}

py_value py_str_rjust(py_context *cx, py_value string, int64_t width, py_value fill) {
    return pad_string(cx, string, width, fill, ALIGN_RIGHT);
}

py_value py_str_center(py_context *cx, py_value string, int64_t width, py_value fill) {
    return pad_string(cx, string, width, fill, ALIGN_CENTER);
}

py_value py_str_zfill(py_context *cx, py_value string, int64_t width) {
    py_value padded = pad_string(cx, string, width, PY_LITERAL("0"), ALIGN_RIGHT);
    int64_t count = py_get_size(padded) - py_get_size(string);
    if (count && py_get_size(string) && (string.bytes[0] == '+' || string.bytes[0] == '-')) {
        uint8_t *bytes = padded.object;
        bytes[0] = string.bytes[0], bytes[count] = '0';
    }
    return padded;
}

py_value py_str_expandtabs(py_context *cx, py_value string, int64_t tab_size) {
    if (tab_size != (int32_t)tab_size) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    const uint8_t *end = get_end(string);
    if (find_byte(string.bytes, end, '\t') == end) return string;
    py_buffer buffer = {0};
    int64_t column = 0;
    for (const uint8_t *cursor = string.bytes; cursor < end; cursor++) {
        if (*cursor != '\t') {
            py_write_byte(cx, &buffer, *cursor);
            column += py_is(string, PY_BYTES) || !is_continuation(*cursor);
            if (*cursor == '\n' || *cursor == '\r') column = 0;
        } else if (tab_size > 0) {
            int64_t count = tab_size - column % tab_size;
            memset(py_reserve_bytes(cx, &buffer, count), ' ', count);
            buffer.size += count, column = 0;
        }
    }
    return finish_string(cx, get_tag_and_flags(string), &buffer);
}
