/* The inline operations on str and bytes. A "string" is either of them, and a "text" is a str.
   An index counts code points, and an offset counts bytes.

   A function that takes the context may cache data in the arena, at `cx->str_indexes`. So code that
   lowers `cx->top` must not have called one since it saved that pointer. */
#ifndef IODC_PYTHON_STRINGS_H
#define IODC_PYTHON_STRINGS_H
#include <iodc_python/unicode.h>

/* Returns the offset of the first `needle` in `bytes`, or -1. */
int64_t py_find_bytes(const uint8_t *bytes, int64_t size, const uint8_t *needle,
                      int64_t needle_size);
int64_t py_str_count_chars(const uint8_t *bytes, int64_t size);
/* Returns the offset of `index`, which is from 0 to the length of `text`. */
int64_t py_str_get_offset(py_context *cx, py_value text, int64_t index);
/* Returns a negative number, 0 or a positive number. UTF-8 sorts as its code points do. */
int64_t py_str_order(py_value a, py_value b);
/* Returns ord(string). */
int64_t py_str_get_ordinal(py_context *cx, py_value string);
py_value py_str_add(py_context *cx, py_value a, py_value b);
py_value py_str_repeat(py_context *cx, py_value string, int64_t count);
/* Returns whether every character has the PY_UNICODE_* `flag`, as str.isalpha and the like do. */
bool py_str_has_flag(py_value string, int flag);

/* The slow paths of the functions below. */
int64_t py_str_get_wide_length(py_context *cx, py_value text);
int32_t py_str_get_wide_item(py_context *cx, py_value text, int64_t index);
py_value py_str_get_extended_slice(py_context *cx, py_value string, py_value start, py_value stop,
                                   py_value step);
bool py_str_contains_byte(py_value string, uint8_t byte);
bool py_str_contains_wide_char(py_value text, int32_t code_point);
py_value py_str_lower(py_context *cx, py_value string);
py_value py_str_upper(py_context *cx, py_value string);

/* Returns whether each index of `string` is known to equal its offset. */
PY_INLINE bool py_str_is_narrow(py_value string) {
    return PY_LIKELY(py_is_ascii(string)) || py_is(string, PY_BYTES);
}

PY_INLINE int64_t py_str_length(py_context *cx, py_value text) {
    return PY_LIKELY(py_is_ascii(text)) ? py_get_size(text) : py_str_get_wide_length(cx, text);
}

PY_INLINE void py_write_char(py_context *cx, py_buffer *buffer, int32_t code_point) {
    uint8_t *end = py_reserve_bytes(cx, buffer, 4);
    if (PY_LIKELY(code_point < 0x80)) *end = code_point, buffer->size++;
    else buffer->size += py_encode_char(end, code_point);
}

PY_INLINE uint32_t py_str_load_half_word(const uint8_t *bytes) {
    uint32_t half_word;
    __builtin_memcpy(&half_word, bytes, 4);
    return half_word;
}

/* Not always inlined, so that a long chain of comparisons compiles quickly. */
static inline __attribute__((unused)) bool py_str_match_bytes(const uint8_t *a, const uint8_t *b,
                                                              int64_t size) {
    if (size < 4)
        return !size || !((a[0] ^ b[0]) | (a[size >> 1] ^ b[size >> 1]) |
                          (a[size - 1] ^ b[size - 1]));
    if (size < 8)
        return py_str_load_half_word(a) == py_str_load_half_word(b) &&
               py_str_load_half_word(a + size - 4) == py_str_load_half_word(b + size - 4);
    if (py_load_word(a) != py_load_word(b)) return false;
    if (size > 16) return !__builtin_memcmp(a, b, size);
    return py_load_word(a + size - 8) == py_load_word(b + size - 8);
}

PY_INLINE bool py_str_equals(py_value a, py_value b) {
    return py_get_size(a) == py_get_size(b) && py_str_match_bytes(a.bytes, b.bytes, py_get_size(a));
}

PY_INLINE bool py_str_equals_char(py_value text, int32_t code_point) {
    int64_t size = py_get_size(text);
    if (PY_LIKELY(code_point < 0x80)) return size == 1 && text.bytes[0] == code_point;
    return size && size == py_get_sequence_size(text.bytes[0]) &&
           py_decode_char(text.bytes) == code_point;
}

PY_INLINE bool py_str_has_prefix(py_value string, py_value prefix) {
    int64_t size = py_get_size(prefix);
    return size <= py_get_size(string) && py_str_match_bytes(string.bytes, prefix.bytes, size);
}

PY_INLINE bool py_str_has_suffix(py_value string, py_value suffix) {
    int64_t size = py_get_size(suffix), offset = py_get_size(string) - size;
    return offset >= 0 && py_str_match_bytes(string.bytes + offset, suffix.bytes, size);
}

PY_INLINE bool py_str_contains(py_value string, py_value part) {
    return py_find_bytes(string.bytes, py_get_size(string), part.bytes, py_get_size(part)) >= 0;
}

PY_INLINE bool py_str_contains_char(py_value text, int32_t code_point) {
    if (PY_UNLIKELY(code_point >= 0x80)) return py_str_contains_wide_char(text, code_point);
    /* For a literal, the compiler reduces this loop to two constants. */
    enum { MAX_LITERAL_SIZE = 100 };
    int64_t size = py_get_size(text);
    if (__builtin_constant_p(size) && size <= MAX_LITERAL_SIZE) {
        uint64_t low = 0, high = 0;
#pragma GCC unroll 100
        for (int64_t index = 0; index < size; index++) {
            uint64_t byte = text.bytes[index];
            low |= (uint64_t)(byte >> 6 == 0) << (byte & 63);
            high |= (uint64_t)(byte >> 6 == 1) << (byte & 63);
        }
        return (low ^ ((low ^ high) & -(uint64_t)(code_point >> 6))) >> (code_point & 63) & 1;
    }
    return py_str_contains_byte(text, code_point);
}

PY_INLINE int32_t py_str_get_item(py_context *cx, py_value text, int64_t index) {
    uint64_t size = py_get_size(text), offset = index < 0 ? index + size : (uint64_t)index;
    if (PY_LIKELY(py_is_ascii(text) && offset < size)) return text.bytes[offset];
    return py_str_get_wide_item(cx, text, index);
}

PY_INLINE int64_t py_bytes_get_item(py_context *cx, py_value bytes, int64_t index) {
    uint64_t size = py_get_size(bytes), offset = index < 0 ? index + size : (uint64_t)index;
    if (PY_LIKELY(offset < size)) return bytes.bytes[offset];
    return py_raise_message(cx, PY_INDEX_ERROR, PY_LITERAL("index out of range")), 0;
}

/* Returns a bound of a slice, from 0 to `length`. It is `default_index` if `bound` is None. */
PY_INLINE int64_t py_str_clamp_bound(py_value bound, int64_t default_index, int64_t length) {
    if (py_is(bound, PY_NONE)) return default_index;
    int64_t index = bound.integer < 0 ? bound.integer + length : bound.integer;
    return index < 0 ? 0 : index > length ? length : index;
}

PY_INLINE py_value py_str_get_slice(py_context *cx, py_value string, py_value start, py_value stop,
                                    py_value step) {
    if (!py_is(step, PY_NONE) || !py_str_is_narrow(string))
        return py_str_get_extended_slice(cx, string, start, stop, step);
    int64_t size = py_get_size(string), first = py_str_clamp_bound(start, 0, size);
    int64_t end = py_str_clamp_bound(stop, size, size);
    return py_make_object((uint32_t)string.meta, string.bytes + first,
                          end > first ? end - first : 0);
}

/* `text + character`. A loop that builds a string usually has it at the arena's top. */
PY_INLINE py_value py_str_add_char(py_context *cx, py_value text, int32_t code_point) {
    uint8_t *top = cx->top;
    if (code_point >= 0x80 || !py_get_size(text) || text.bytes + py_get_size(text) != top ||
        top == cx->limit)
        return py_str_add(cx, text, py_box_char(cx, code_point));
    *top = code_point, cx->top = top + 1;
    return py_make_object((uint32_t)text.meta, text.bytes, py_get_size(text) + 1);
}

PY_INLINE py_value py_char_lower(py_context *cx, int32_t code_point) {
    if (PY_LIKELY(code_point < 0x80)) return py_box_char(cx, py_unicode_to_lower(code_point));
    return py_str_lower(cx, py_box_wide_char(cx, code_point));
}

PY_INLINE py_value py_char_upper(py_context *cx, int32_t code_point) {
    if (PY_LIKELY(code_point < 0x80)) return py_box_char(cx, py_unicode_to_upper(code_point));
    return py_str_upper(cx, py_box_wide_char(cx, code_point));
}
#endif
