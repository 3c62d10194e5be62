/* Substring search, and the methods of str and bytes that are built on it. */
#define _GNU_SOURCE
#include "string_support.h"

/* Above this size the block filter's worst case matters, so glibc's linear search is used. */
enum { MAX_FILTERED_NEEDLE_SIZE = 32 };

/* Returns which of the first `count` offsets match both the first and the last byte of `needle`. */
PY_INLINE uint32_t find_candidates(const uint8_t *bytes, int64_t count, const uint8_t *needle,
                                   int64_t needle_size) {
    int64_t last = needle_size - 1;
    byte_block matches = match_byte(load_block(bytes, count), needle[0]) &
                         match_byte(load_block(bytes + last, count), needle[last]);
    return get_bit_mask(matches) & get_size_mask(count);
}

/* Returns the first offset from `base` that is in `candidates` and matches `needle`, or -1. */
PY_INLINE int64_t verify_candidates(const uint8_t *bytes, int64_t base, uint32_t candidates,
                                    const uint8_t *needle, int64_t needle_size) {
    for (; candidates; candidates &= candidates - 1) {
        int64_t offset = base + __builtin_ctz(candidates);
        if (py_str_match_bytes(bytes + offset, needle, needle_size)) return offset;
    }
    return -1;
}

/* As py_find_bytes, if `needle` fits at a block of offsets or more. The last blocks overlap. */
static __attribute__((noinline)) int64_t find_in_long_text(const uint8_t *bytes, int64_t size,
                                                           const uint8_t *needle,
                                                           int64_t needle_size) {
    if (PY_UNLIKELY(needle_size > MAX_FILTERED_NEEDLE_SIZE)) {
        const uint8_t *match = memmem(bytes, size, needle, needle_size);
        return match ? match - bytes : -1;
    }
    int64_t last = size - needle_size + 1 - BLOCK_SIZE;
    for (int64_t base = 0; base < last + BLOCK_SIZE; base += 2 * BLOCK_SIZE) {
        int64_t low = base < last ? base : last;
        int64_t high = base + BLOCK_SIZE < last ? base + BLOCK_SIZE : last;
        uint32_t low_mask = find_candidates(bytes + low, BLOCK_SIZE, needle, needle_size);
        uint32_t high_mask = find_candidates(bytes + high, BLOCK_SIZE, needle, needle_size);
        if (PY_LIKELY(!(low_mask | high_mask))) continue;
        uint32_t candidates = low_mask | high_mask << (high - low);
        int64_t offset = verify_candidates(bytes, low, candidates, needle, needle_size);
        if (offset >= 0) return offset;
    }
    return -1;
}

static __attribute__((noinline)) int64_t find_byte_offset(const uint8_t *bytes, int64_t size,
                                                          uint8_t byte) {
    int64_t offset = find_byte(bytes, bytes + size, byte) - bytes;
    return offset < size ? offset : -1;
}

int64_t py_find_bytes(const uint8_t *bytes, int64_t size, const uint8_t *needle,
                      int64_t needle_size) {
    if (needle_size <= 1) return needle_size ? find_byte_offset(bytes, size, *needle) : 0;
    int64_t count = size - needle_size + 1;
    if (count >= BLOCK_SIZE) return find_in_long_text(bytes, size, needle, needle_size);
    if (count <= 0) return -1;
    int64_t tail_size = size < BLOCK_SIZE ? size : BLOCK_SIZE;
    byte_block head = load_block(bytes, size), tail = head;
    if (size > BLOCK_SIZE) tail = load_block(bytes + size - BLOCK_SIZE, BLOCK_SIZE);
    uint32_t ends = get_bit_mask(match_byte(tail, needle[needle_size - 1])) >> (tail_size - count);
    uint32_t candidates = get_bit_mask(match_byte(head, needle[0])) & ends & get_size_mask(count);
    return verify_candidates(bytes, 0, candidates, needle, needle_size);
}

const uint8_t *py_str_find_last(const uint8_t *start, const uint8_t *end, py_value needle) {
    int64_t needle_size = py_get_size(needle);
    if (!needle_size) return end;
    for (int64_t count = end - start - needle_size + 1; count > 0; count -= BLOCK_SIZE) {
        int64_t base = count > BLOCK_SIZE ? count - BLOCK_SIZE : 0;
        uint32_t mask = find_candidates(start + base, count - base, needle.bytes, needle_size);
        while (mask) {
            int bit = 31 - __builtin_clz(mask);
            if (py_str_match_bytes(start + base + bit, needle.bytes, needle_size))
                return start + base + bit;
            mask ^= 1u << bit;
        }
    }
    return NULL;
}

bool py_str_contains_byte(py_value string, uint8_t byte) {
    int64_t size = py_get_size(string);
    if (size < BLOCK_SIZE) return find_in_block(string.bytes, size, byte);
    byte_block matches = match_byte(load_block(get_end(string) - BLOCK_SIZE, BLOCK_SIZE), byte);
    for (int64_t base = 0; base < size - BLOCK_SIZE; base += BLOCK_SIZE) {
        matches |= match_byte(load_block(string.bytes + base, BLOCK_SIZE), byte);
        if (base >= CHUNK_SIZE && get_bit_mask(matches)) return true;
    }
    return get_bit_mask(matches);
}

bool py_str_contains_wide_char(py_value text, int32_t code_point) {
    uint8_t needle[4];
    int needle_size = py_encode_char(needle, code_point);
    return py_find_bytes(text.bytes, py_get_size(text), needle, needle_size) >= 0;
}

/* The part of a string that the parameters `start` and `end` select. */
typedef struct {
    const uint8_t *start, *end; /* `start` is NULL if not even an empty string is in the range */
    int64_t start_index;
} search_range;

PY_INLINE search_range get_range(py_context *cx, py_value string, py_value start, py_value end) {
    if (py_is(start, PY_NONE) && py_is(end, PY_NONE))
        return (search_range){string.bytes, get_end(string), 0};
    int64_t length = get_length(cx, string);
    int64_t first = py_str_clamp_bound(start, 0, length);
    int64_t last = py_str_clamp_bound(end, length, length);
    if (first > last || (!py_is(start, PY_NONE) && start.integer > length))
        return (search_range){0};
    const uint8_t *bytes = string.bytes;
    if (py_str_is_narrow(string)) return (search_range){bytes + first, bytes + last, first};
    int64_t end_offset = last == length ? py_get_size(string) : py_str_get_offset(cx, string, last);
    return (search_range){bytes + py_str_get_offset(cx, string, first), bytes + end_offset, first};
}

PY_INLINE int64_t count_items(py_value string, const uint8_t *start, const uint8_t *end) {
    return py_str_is_narrow(string) ? end - start : py_str_count_chars(start, end - start);
}

PY_INLINE int64_t find_index(py_context *cx, py_value string, py_value needle, py_value start,
                             py_value end, bool is_reversed) {
    search_range range = get_range(cx, string, start, end);
    if (!range.start) return -1;
    const uint8_t *match = is_reversed ? py_str_find_last(range.start, range.end, needle)
                                       : find_first(range.start, range.end, needle);
    return match ? range.start_index + count_items(string, range.start, match) : -1;
}

int64_t py_str_find(py_context *cx, py_value string, py_value sub, py_value start, py_value end) {
    return find_index(cx, string, sub, start, end, false);
}

int64_t py_str_rfind(py_context *cx, py_value string, py_value sub, py_value start, py_value end) {
    return find_index(cx, string, sub, start, end, true);
}

static int64_t require_match(py_context *cx, py_value string, int64_t index) {
    if (index >= 0) return index;
    if (py_is(string, PY_STR)) RAISE(PY_VALUE_ERROR, "substring not found");
    else RAISE(PY_VALUE_ERROR, "subsection not found");
    return index;
}

int64_t py_str_find_required(py_context *cx, py_value string, py_value sub, py_value start,
                             py_value end) {
    return require_match(cx, string, py_str_find(cx, string, sub, start, end));
}

int64_t py_str_rfind_required(py_context *cx, py_value string, py_value sub, py_value start,
                              py_value end) {
    return require_match(cx, string, py_str_rfind(cx, string, sub, start, end));
}

static int64_t count_byte(const uint8_t *start, const uint8_t *end, uint8_t byte) {
    int64_t size = end - start, count = 0;
    for (int64_t base = 0; base < size; base += BLOCK_SIZE) {
        byte_block block = load_block_at(start, size, base);
        count += count_bits(get_bit_mask(match_byte(block, byte)) & get_size_mask(size - base));
    }
    return count;
}

int64_t py_str_count(py_context *cx, py_value string, py_value sub, py_value start, py_value end) {
    search_range range = get_range(cx, string, start, end);
    int64_t size = py_get_size(sub), count = 0;
    if (!range.start) return 0;
    if (!size) return count_items(string, range.start, range.end) + 1;
    if (size == 1) return count_byte(range.start, range.end, sub.bytes[0]);
    for (const uint8_t *match = range.start; (match = find_first(match, range.end, sub)); count++)
        match += size;
    return count;
}

PY_INLINE bool match_affixes(py_context *cx, py_value string, py_value affixes, py_value start,
                             py_value end, bool is_suffix) {
    search_range range = get_range(cx, string, start, end);
    py_value part = py_make_object(PY_BYTES, range.start, range.end - range.start);
    py_span candidates = {&affixes, 1};
    if (py_is_any(affixes, PY_TUPLES)) candidates = (py_span){affixes.items, py_get_size(affixes)};
    for (int64_t index = 0; index < candidates.size; index++) {
        py_value affix = candidates.items[index];
        if (!py_is(affix, py_get_tag(string))) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
        if (!range.start) continue;
        if (is_suffix ? py_str_has_suffix(part, affix) : py_str_has_prefix(part, affix))
            return true;
    }
    return false;
}

bool py_str_startswith(py_context *cx, py_value string, py_value prefix, py_value start,
                       py_value end) {
    return match_affixes(cx, string, prefix, start, end, false);
}

bool py_str_endswith(py_context *cx, py_value string, py_value suffix, py_value start,
                     py_value end) {
    return match_affixes(cx, string, suffix, start, end, true);
}

py_value py_str_removeprefix(py_context *cx, py_value string, py_value prefix) {
    if (!py_str_has_prefix(string, prefix)) return string;
    return make_substring(string, string.bytes + py_get_size(prefix), get_end(string));
}

py_value py_str_removesuffix(py_context *cx, py_value string, py_value suffix) {
    if (!py_str_has_suffix(string, suffix)) return string;
    return make_substring(string, string.bytes, get_end(string) - py_get_size(suffix));
}

/* Splits at `match`, or at `default_position` with an empty separator if `match` is NULL. */
static py_value partition_at(py_context *cx, py_value string, py_value separator,
                             const uint8_t *match, const uint8_t *default_position) {
    if (!py_get_size(separator)) return RAISE(PY_VALUE_ERROR, "empty separator");
    if (!match) match = default_position, separator = make_substring(string, match, match);
    py_value parts = py_new_tuple(cx, 3);
    parts.items[0] = make_substring(string, string.bytes, match);
    parts.items[1] = separator;
    parts.items[2] = make_substring(string, match + py_get_size(separator), get_end(string));
    return parts;
}

py_value py_str_partition(py_context *cx, py_value string, py_value separator) {
    const uint8_t *end = get_end(string);
    return partition_at(cx, string, separator, find_first(string.bytes, end, separator), end);
}

py_value py_str_rpartition(py_context *cx, py_value string, py_value separator) {
    const uint8_t *match = py_str_find_last(string.bytes, get_end(string), separator);
    return partition_at(cx, string, separator, match, string.bytes);
}

static py_value replace_byte(py_context *cx, py_value string, uint8_t old, uint8_t new) {
    int64_t size = py_get_size(string);
    uint8_t *output = py_allocate(cx, size);
    byte_block matches = {0};
    for (int64_t base = 0; base < size; base += BLOCK_SIZE) {
        byte_block block = load_block_at(string.bytes, size, base);
        byte_block match = match_byte(block, old);
        store_block(output + base, block ^ (match & (uint8_t)(old ^ new)));
        matches |= match;
    }
    return select_edited(cx, string, output, get_bit_mask(matches));
}

static py_value delete_byte(py_context *cx, py_value string, uint8_t old) {
    py_value result =
        REMOVE_BYTES(cx, get_tag_and_flags(string), string, get_bit_mask(match_byte(block, old)));
    if (py_get_size(result) < py_get_size(string)) return result;
    return select_edited(cx, string, result.object, false);
}

/* Copies whole blocks, so it may write 16 bytes too many. It reads nothing from `limit` on. */
PY_INLINE uint8_t *copy_blocks(uint8_t *output, const uint8_t *start, const uint8_t *end,
                               const uint8_t *limit) {
    int64_t base = 0;
    do store_block(output + base, load_block(start + base, limit - start - base));
    while ((base += BLOCK_SIZE) < end - start);
    return output + (end - start);
}

/* `new` fits in one block. */
static py_value expand_byte(py_context *cx, py_value string, uint8_t old, py_value new) {
    const uint8_t *cursor = string.bytes, *end = get_end(string);
    int64_t size = py_get_size(string), new_size = py_get_size(new);
    int64_t count = count_byte(cursor, end, old);
    if (!count) return string;
    uint8_t *bytes = py_allocate(cx, size + count * (new_size - 1)), *output = bytes;
    byte_block replacement = load_block(new.bytes, new_size);
    for (int64_t base = 0; base < size; base += BLOCK_SIZE) {
        uint32_t mask = find_in_block(string.bytes + base, size - base, old);
        for (; mask; mask &= mask - 1) {
            const uint8_t *match = string.bytes + base + __builtin_ctz(mask);
            output = copy_blocks(output, cursor, match, end);
            store_block(output, replacement);
            output += new_size, cursor = match + 1;
        }
    }
    output = copy_blocks(output, cursor, end, end);
    return make_string(get_tag_and_flags(string) & get_tag_and_flags(new), bytes, output - bytes);
}

py_value py_str_replace(py_context *cx, py_value string, py_value old, py_value new,
                        int64_t count) {
    int64_t old_size = py_get_size(old), new_size = py_get_size(new);
    if (old_size == 1 && new_size <= BLOCK_SIZE && count < 0)
        return new_size == 1 ? replace_byte(cx, string, old.bytes[0], new.bytes[0])
               : new_size    ? expand_byte(cx, string, old.bytes[0], new)
                             : delete_byte(cx, string, old.bytes[0]);
    const uint8_t *cursor = string.bytes, *end = get_end(string);
    const uint8_t *match = count ? find_first(cursor, end, old) : NULL;
    if (!match) return string;
    int64_t capacity = py_get_size(string) + new_size + 1;
    py_buffer buffer = {py_allocate(cx, capacity), 0, capacity};
    for (uint64_t remaining = count; match && remaining; remaining--) {
        uint8_t *output = py_reserve_bytes(cx, &buffer, match - cursor + new_size);
        py_copy_bytes(output, cursor, match - cursor);
        buffer.size = copy_string(output + (match - cursor), new) - buffer.bytes;
        cursor = match + old_size;
        if (old_size) match = find_first(cursor, end, old);
        else match = cursor < end ? cursor + get_item_size(string, cursor) : NULL;
    }
    py_write_bytes(cx, &buffer, cursor, end - cursor);
    return finish_string(cx, get_tag_and_flags(string) & get_tag_and_flags(new), &buffer);
}
