/* Strings as sequences: length, indexing, slicing, concatenation, repetition and order. */
#include "string_support.h"

enum {
    CACHE_SIZE = 8,
    MAX_UNCACHED_SIZE = 32, /* counting this many bytes is as fast as a cache lookup */
    MAX_WALK_COUNT = 2,     /* a slice needs two offsets, which do not pay for a table */
    MAX_NEAR_INDEX = 128,   /* walking this far is as fast as indexing a string */
    MIN_RESERVED_SIZE = 128,
};

typedef struct {
    const uint8_t *bytes;
    int64_t size, length, last_use, lookup_count;
    int64_t capacity;  /* of `offsets`, which the slot's next string reuses */
    uint32_t *offsets; /* valid once `lookup_count` exceeds MAX_WALK_COUNT */
} indexed_text;

/* Spare capacity after a concatenation. No string includes a byte from `end` on, and strings are
   immutable, so any string that ends there can be extended without affecting its aliases. */
typedef struct {
    uint8_t *end, *limit;
    int64_t last_use;
} reservation;

struct py_str_index {
    int64_t clock;
    int text_count, reservation_count;
    indexed_text texts[CACHE_SIZE];
    reservation reservations[CACHE_SIZE];
};

PY_INLINE py_str_index *get_cache(py_context *cx) {
    py_str_index *cache = cx->str_indexes;
    if (PY_LIKELY(cache)) return cache;
    cache = cx->str_indexes = py_allocate(cx, sizeof *cache);
    cache->clock = cache->text_count = cache->reservation_count = 0;
    return cache;
}

int64_t py_str_count_chars(const uint8_t *bytes, int64_t size) {
    int64_t count = size;
    for (int64_t base = 0; base < size; base += BLOCK_SIZE)
        count -= count_bits(get_bit_mask(match_continuations(load_block_at(bytes, size, base))));
    return count;
}

static indexed_text *add_indexed_text(py_str_index *cache, py_value text) {
    int64_t size = py_get_size(text), prefix_size = 0, prefix_length = 0;
    indexed_text *slot = cache->texts;
    for (indexed_text *each = slot; each < cache->texts + cache->text_count; each++) {
        if (each->last_use < slot->last_use) slot = each;
        /* A string that has grown in place is counted from its previous end. */
        if (each->bytes == text.bytes && each->size < size && each->size > prefix_size)
            prefix_size = each->size, prefix_length = each->length;
    }
    if (cache->text_count < CACHE_SIZE) {
        slot = cache->texts + cache->text_count++;
        slot->capacity = 0;
    }
    slot->bytes = text.bytes, slot->size = size, slot->lookup_count = 0;
    slot->length = prefix_length + py_str_count_chars(text.bytes + prefix_size, size - prefix_size);
    slot->last_use = ++cache->clock;
    return slot;
}

PY_INLINE indexed_text *get_indexed_text(py_context *cx, py_value text) {
    py_str_index *cache = get_cache(cx);
    for (indexed_text *each = cache->texts; each < cache->texts + cache->text_count; each++)
        if (each->bytes == text.bytes && each->size == py_get_size(text))
            return each->last_use = ++cache->clock, each;
    return add_indexed_text(cache, text);
}

/* Returns the offset of `index`, or the size of `text` if that has no such character. */
static int64_t walk_to_index(py_value text, int64_t index) {
    int64_t size = py_get_size(text);
    for (int64_t base = 0; base < size; base += BLOCK_SIZE) {
        byte_block block = load_block_at(text.bytes, size, base);
        uint32_t starts = ~get_bit_mask(match_continuations(block)) & get_size_mask(size - base);
        int low_count = py_bit_counts[starts & 255], count = count_bits(starts);
        if (index < count) {
            int half = index >= low_count;
            uint64_t indexes = py_bit_indexes[starts >> 8 * half & 255];
            return base + 8 * half + (indexes >> 8 * (index - half * low_count) & 255);
        }
        index -= count;
    }
    return size;
}

static void build_offsets(py_context *cx, indexed_text *entry) {
    if (entry->capacity <= entry->length) {
        entry->capacity += entry->length + 1;
        entry->offsets = py_allocate_array(cx, entry->capacity, sizeof *entry->offsets);
    }
    uint32_t *output = entry->offsets;
    for (int64_t offset = 0; offset < entry->size; offset++)
        *output = offset, output += !is_continuation(entry->bytes[offset]);
    *output = entry->size;
}

PY_INLINE int64_t look_up_offset(py_context *cx, indexed_text *entry, int64_t index) {
    if (entry->length == entry->size) return index;
    if (PY_UNLIKELY(entry->lookup_count <= MAX_WALK_COUNT)) {
        if (entry->lookup_count++ < MAX_WALK_COUNT)
            return walk_to_index(py_make_str(entry->bytes, entry->size, false), index);
        build_offsets(cx, entry);
    }
    return entry->offsets[index];
}

int64_t py_str_get_wide_length(py_context *cx, py_value text) {
    int64_t size = py_get_size(text);
    if (size <= MAX_UNCACHED_SIZE) return py_str_count_chars(text.bytes, size);
    return get_indexed_text(cx, text)->length;
}

int64_t py_str_get_offset(py_context *cx, py_value text, int64_t index) {
    if (py_str_is_narrow(text) || !index) return index;
    if (py_get_size(text) <= MAX_UNCACHED_SIZE) return walk_to_index(text, index);
    return look_up_offset(cx, get_indexed_text(cx, text), index);
}

static __attribute__((noinline)) int32_t find_item(py_context *cx, py_value text, int64_t index) {
    if (py_get_size(text) && !py_is_ascii(text)) {
        if (index == 0) return py_decode_char(text.bytes);
        if (index == -1) return py_decode_char(find_previous_char(get_end(text)));
        indexed_text *entry = get_indexed_text(cx, text);
        if (index < 0) index += entry->length;
        if ((uint64_t)index < (uint64_t)entry->length)
            return py_decode_char(text.bytes + look_up_offset(cx, entry, index));
    }
    return RAISE(PY_INDEX_ERROR, "string index out of range"), 0;
}

/* A loop over a string finds its offsets in the cache, on a path without calls. */
int32_t py_str_get_wide_item(py_context *cx, py_value text, int64_t index) {
    py_str_index *cache = cx->str_indexes;
    for (int slot = 0; cache && slot < cache->text_count; slot++) {
        indexed_text *entry = cache->texts + slot;
        if (entry->bytes != text.bytes || entry->size != py_get_size(text)) continue;
        if (entry->lookup_count <= MAX_WALK_COUNT || index < 0 || index >= entry->length) break;
        entry->last_use = ++cache->clock;
        return py_decode_char(text.bytes + entry->offsets[index]);
    }
    return find_item(cx, text, index);
}

static py_value reverse_bytes(py_context *cx, py_value string, int64_t last, int64_t count) {
    uint8_t *output = py_allocate(cx, count);
    int64_t index = 0;
    for (; index + 8 <= count; index += 8) {
        uint64_t word = __builtin_bswap64(py_load_word(string.bytes + last - index - 7));
        memcpy(output + index, &word, 8);
    }
    for (; index < count; index++) output[index] = string.bytes[last - index];
    return py_make_object(get_tag_and_flags(string), output, count);
}

/* Returns the `count` items of `string` from index `first`, `step` apart. `count` is positive. */
static py_value gather_items(py_context *cx, py_value string, int64_t first, int64_t count,
                             int64_t step) {
    if (py_str_is_narrow(string)) {
        if (step == -1) return reverse_bytes(cx, string, first, count);
        uint8_t *output = py_allocate(cx, count);
        for (int64_t index = 0; index < count; index++)
            output[index] = string.bytes[first + index * step];
        return py_make_object(get_tag_and_flags(string), output, count);
    }
    const uint8_t *cursor = string.bytes + py_str_get_offset(cx, string, first);
    py_buffer buffer = {0};
    while (py_write_bytes(cx, &buffer, cursor, py_get_sequence_size(*cursor)), --count) {
        for (int64_t index = 0; index < step; index++) cursor += py_get_sequence_size(*cursor);
        for (int64_t index = 0; index > step; index--) cursor = find_previous_char(cursor);
    }
    return finish_string(cx, PY_STR, &buffer);
}

/* As py_str_clamp_bound for a negative step, so from -1 to `length` - 1. */
static int64_t clamp_reverse_bound(py_value bound, int64_t default_index, int64_t length) {
    if (py_is(bound, PY_NONE)) return default_index;
    int64_t index = bound.integer < 0 ? bound.integer + length : bound.integer;
    return index < 0 ? -1 : index >= length ? length - 1 : index;
}

PY_INLINE bool is_near_start(py_value bound) {
    return py_is(bound, PY_NONE) || (uint64_t)bound.integer <= MAX_NEAR_INDEX;
}

py_value py_str_get_extended_slice(py_context *cx, py_value string, py_value start, py_value stop,
                                   py_value step) {
    if (py_is(step, PY_NONE) && py_is(string, PY_STR) && is_near_start(start) &&
        is_near_start(stop)) { /* the length is not needed */
        int64_t first = py_is(start, PY_NONE) ? 0 : walk_to_index(string, start.integer);
        int64_t end = py_get_size(string);
        if (!py_is(stop, PY_NONE)) end = walk_to_index(string, stop.integer);
        if (end < first) end = first;
        return make_substring(string, string.bytes + first, string.bytes + end);
    }
    int64_t stride = py_is(step, PY_NONE) ? 1 : step.integer;
    if (!stride) return RAISE(PY_VALUE_ERROR, "slice step cannot be zero");
    int64_t length = get_length(cx, string), first, distance;
    if (stride > 0) {
        first = py_str_clamp_bound(start, 0, length);
        distance = py_str_clamp_bound(stop, length, length) - first;
    } else {
        first = clamp_reverse_bound(start, length - 1, length);
        distance = first - clamp_reverse_bound(stop, -1, length);
    }
    if (distance <= 0) return make_substring(string, string.bytes, string.bytes);
    if (stride == 1) {
        int64_t end = first + distance;
        end = end == length ? py_get_size(string) : py_str_get_offset(cx, string, end);
        const uint8_t *bytes = string.bytes;
        return make_substring(string, bytes + py_str_get_offset(cx, string, first), bytes + end);
    }
    uint64_t magnitude = stride > 0 ? (uint64_t)stride : -(uint64_t)stride;
    int64_t count = magnitude == 1 ? distance : (int64_t)((distance - 1) / magnitude + 1);
    return gather_items(cx, string, first, count, stride);
}

/* As extend_string, with geometric growth, since `s += t` often has other allocations between. */
static uint8_t *extend_long_string(py_context *cx, py_value string, int64_t extra_size) {
    py_str_index *cache = get_cache(cx);
    int64_t size = py_get_size(string), capacity = size + extra_size;
    reservation *slots = cache->reservations, *slot = slots;
    for (reservation *each = slots; each < slots + cache->reservation_count; each++) {
        if (each->end == get_end(string)) {
            slot = each;
            break;
        }
        if (each->last_use < slot->last_use) slot = each;
    }
    if (cache->reservation_count && slot->end == get_end(string)) {
        if (extra_size < slot->limit - slot->end) {
            slot->end += extra_size, slot->last_use = ++cache->clock;
            return (uint8_t *)string.bytes;
        }
        capacity *= 2;
    } else if (cache->reservation_count < CACHE_SIZE)
        slot = slots + cache->reservation_count++;
    /* `end` stays below `limit`, so that it is never the arena's top or another block. */
    uint8_t *bytes = py_allocate(cx, ++capacity);
    copy_string(bytes, string);
    *slot = (reservation){bytes + size + extra_size, bytes + capacity, ++cache->clock};
    return bytes;
}

/* Returns memory that starts with `string`, followed by `extra_size` writable bytes. */
PY_INLINE uint8_t *extend_string(py_context *cx, py_value string, int64_t extra_size) {
    int64_t size = py_get_size(string);
    if (size && get_end(string) == cx->top && extra_size <= cx->limit - cx->top)
        return cx->top += extra_size, (uint8_t *)string.bytes;
    if (size >= MIN_RESERVED_SIZE) return extend_long_string(cx, string, extra_size);
    uint8_t *bytes = py_allocate(cx, size + extra_size);
    copy_string(bytes, string);
    return bytes;
}

static __attribute__((noinline)) py_value add_any_strings(py_context *cx, py_value a, py_value b) {
    int64_t a_size = py_get_size(a), b_size = py_get_size(b);
    if (!a_size) return b;
    if (!b_size) return a;
    uint8_t *bytes = extend_string(cx, a, b_size);
    copy_string(bytes + a_size, b);
    return py_make_object(get_tag_and_flags(a) & get_tag_and_flags(b), bytes, a_size + b_size);
}

/* Short operands have a path without calls, which therefore saves no registers. */
py_value py_str_add(py_context *cx, py_value a, py_value b) {
    enum { MAX_SIZE = 32 };
    int64_t a_size = py_get_size(a), b_size = py_get_size(b);
    uint8_t *bytes = cx->top;
    if ((uint64_t)b_size - 1 >= MAX_SIZE || !a_size || cx->limit - bytes < 2 * MAX_SIZE)
        return add_any_strings(cx, a, b);
    if (get_end(a) == bytes) bytes -= a_size;
    else if (a_size <= MAX_SIZE) copy_string(bytes, a);
    else return add_any_strings(cx, a, b);
    cx->top = copy_string(bytes + a_size, b);
    return py_make_object(get_tag_and_flags(a) & get_tag_and_flags(b), bytes, a_size + b_size);
}

py_value py_str_concat(py_context *cx, py_value parts) {
    int64_t count = py_get_size(parts), extra_size = 0;
    if (!count) return PY_LITERAL("");
    py_value first = parts.items[0];
    uint32_t tag_and_flags = get_tag_and_flags(first);
    for (int64_t index = 1; index < count; index++) {
        extra_size += py_get_size(parts.items[index]);
        tag_and_flags &= get_tag_and_flags(parts.items[index]);
    }
    if (!extra_size) return first;
    uint8_t *bytes = extend_string(cx, first, extra_size), *output = bytes + py_get_size(first);
    for (int64_t index = 1; index < count; index++)
        output = copy_string(output, parts.items[index]);
    return py_make_object(tag_and_flags, bytes, output - bytes);
}

uint8_t *py_str_fill(uint8_t *output, py_value string, int64_t count) {
    int64_t size = py_get_size(string), total_size = size * count;
    if (!total_size) return output;
    if (size == 1) return (uint8_t *)memset(output, string.bytes[0], count) + count;
    copy_string(output, string);
    for (; size < total_size; size *= 2)
        py_copy_bytes(output + size, output, size < total_size - size ? size : total_size - size);
    return output + total_size;
}

py_value py_str_repeat(py_context *cx, py_value string, int64_t count) {
    if (count == 1 || !py_get_size(string)) return string;
    if (count < 0) count = 0;
    uint8_t *bytes = py_allocate_array(cx, count, py_get_size(string));
    return make_substring(string, bytes, py_str_fill(bytes, string, count));
}

int64_t py_str_order(py_value a, py_value b) {
    int64_t a_size = py_get_size(a), b_size = py_get_size(b);
    int64_t size = a_size < b_size ? a_size : b_size;
    uint64_t a_word = load_partial_word(a.bytes, size), b_word = load_partial_word(b.bytes, size);
    if (a_word != b_word) return __builtin_bswap64(a_word) < __builtin_bswap64(b_word) ? -1 : 1;
    int order = size > 8 ? memcmp(a.bytes + 8, b.bytes + 8, size - 8) : 0;
    return order ? order : a_size - b_size;
}

int64_t py_str_get_ordinal(py_context *cx, py_value string) {
    int64_t size = py_get_size(string);
    if (size == 1) return string.bytes[0];
    if (size && size == get_item_size(string, string.bytes)) return py_decode_char(string.bytes);
    return py_raise(cx, PY_TYPE_ERROR), 0;
}
