/* What the implementations of str, bytes and the codecs share. */
#ifndef IODC_STRING_SUPPORT_H
#define IODC_STRING_SUPPORT_H
#include <iodc_python/strings.h>
#include <string.h>

#include "byte_blocks.h"

/* --- Characters --- */

PY_INLINE bool is_in_range(int32_t c, int32_t first, int32_t last) {
    return (uint32_t)(c - first) <= (uint32_t)(last - first);
}
PY_INLINE bool is_ascii_letter(int32_t c) { return is_in_range(c | 32, 'a', 'z'); }
PY_INLINE bool is_ascii_alnum(int32_t c) { return is_ascii_letter(c) || is_in_range(c, '0', '9'); }
PY_INLINE bool is_bytes_space(uint8_t byte) { return byte == ' ' || is_in_range(byte, '\t', '\r'); }
PY_INLINE bool is_continuation(uint8_t byte) { return (byte & 0xC0) == 0x80; }
PY_INLINE bool is_surrogate(int64_t c) { return c >= 0xD800 && c <= 0xDFFF; }
enum { MAX_CODE_POINT = 0x10FFFF, REPLACEMENT_CHAR = 0xFFFD };

/* Returns the value of a hexadecimal digit, or -1. */
PY_INLINE int parse_hex_digit(int32_t c) {
    if (is_in_range(c, '0', '9')) return c - '0';
    return is_in_range(c | 32, 'a', 'f') ? (c | 32) - 'a' + 10 : -1;
}

/* Returns the value of two hexadecimal digits, or a negative number. */
PY_INLINE int parse_hex_byte(const uint8_t *digits) {
    return parse_hex_digit(digits[0]) * 16 | parse_hex_digit(digits[1]);
}

PY_INLINE int32_t read_char(const uint8_t **cursor) {
    int32_t code_point = py_decode_char(*cursor);
    *cursor += py_get_sequence_size(**cursor);
    return code_point;
}

/* Writes a code point, and returns its end. */
PY_INLINE uint8_t *append_char(uint8_t *output, int32_t code_point) {
    if (code_point < 0x80) return *output = code_point, output + 1;
    if (code_point >= 0x800) return output + py_encode_char(output, code_point);
    output[0] = 0xC0 | code_point >> 6, output[1] = 0x80 | (code_point & 63);
    return output + 2;
}

/* Returns the start of the UTF-8 sequence that ends at `end`. */
PY_INLINE const uint8_t *find_previous_char(const uint8_t *end) {
    while (is_continuation(*--end)) {}
    return end;
}

/* --- Strings --- */

PY_INLINE const uint8_t *get_end(py_value string) { return string.bytes + py_get_size(string); }
PY_INLINE uint32_t get_tag_and_flags(py_value string) { return (uint32_t)string.meta; }

/* Returns a str or a bytes, with PY_ASCII if it is in `tag_and_flags` or is cheap to establish. */
PY_INLINE py_value make_string(uint32_t tag_and_flags, const uint8_t *bytes, int64_t size) {
    enum { MAX_SCAN_SIZE = 256 };
    if (PY_UNLIKELY(tag_and_flags == PY_STR) && size <= MAX_SCAN_SIZE)
        tag_and_flags |= PY_ASCII * (size < 8 ? !(load_partial_word(bytes, size) & HIGH_BITS)
                                              : py_scan_ascii(bytes, size));
    return py_make_object(tag_and_flags, bytes, size);
}

PY_INLINE py_value make_substring(py_value string, const uint8_t *start, const uint8_t *end) {
    return make_string(get_tag_and_flags(string), start, end - start);
}

/* Returns the contents of `buffer`, and releases its spare capacity. */
PY_INLINE py_value finish_string(py_context *cx, uint32_t tag_and_flags, const py_buffer *buffer) {
    if (!buffer->bytes) return make_string(tag_and_flags, py_ascii_chars, 0);
    if (buffer->bytes + buffer->capacity == cx->top) cx->top = buffer->bytes + buffer->size;
    return make_string(tag_and_flags, buffer->bytes, buffer->size);
}

/* Returns `edited`, which has the size of `string` and is the last allocation. A long one is
   released unless it `is_changed`; for a short one, that branch would cost more. */
PY_INLINE py_value select_edited(py_context *cx, py_value string, uint8_t *edited,
                                 bool is_changed) {
    if (PY_UNLIKELY(py_get_size(string) > 256) && !is_changed) return cx->top = edited, string;
    return string.bytes = edited, string;
}

/* Returns a copy of `string` without the bytes in the bit mask `removed` of each `block`. */
#define REMOVE_BYTES(cx, tag_and_flags, string, removed)                                         \
    ({                                                                                           \
        int64_t size_ = py_get_size(string);                                                     \
        uint8_t *bytes_ = py_allocate(cx, size_), *output_ = bytes_;                             \
        for (int64_t base_ = 0; base_ < size_; base_ += BLOCK_SIZE) {                            \
            byte_block block = load_block_at((string).bytes, size_, base_);                      \
            output_ = store_selected(output_, block, ~(removed) & get_size_mask(size_ - base_)); \
        }                                                                                        \
        (cx)->top = output_;                                                                     \
        py_make_object(tag_and_flags, bytes_, output_ - bytes_);                                 \
    })

PY_INLINE int64_t get_length(py_context *cx, py_value string) {
    return py_str_is_narrow(string) ? py_get_size(string) : py_str_get_wide_length(cx, string);
}

/* Returns the size of the character, or the byte, of `string` at `cursor`. */
PY_INLINE int get_item_size(py_value string, const uint8_t *cursor) {
    return py_str_is_narrow(string) ? 1 : py_get_sequence_size(*cursor);
}

/* Copies `string`, and returns the end of the copy. */
PY_INLINE uint8_t *copy_string(uint8_t *output, py_value string) {
    py_copy_bytes(output, string.bytes, py_get_size(string));
    return output + py_get_size(string);
}

PY_INLINE void write_string(py_context *cx, py_buffer *buffer, py_value string) {
    py_write_bytes(cx, buffer, string.bytes, py_get_size(string));
}

/* Returns the first `byte` from `start`, or `end`. */
PY_INLINE const uint8_t *find_byte(const uint8_t *start, const uint8_t *end, uint8_t byte) {
    int64_t size = end - start;
    uint64_t mask = SCAN_CHUNK(start, size, 0, match_byte(block, byte));
    if (mask) return start + __builtin_ctzll(mask);
    return size <= CHUNK_SIZE ? end : memchr(start + CHUNK_SIZE, byte, size - CHUNK_SIZE) ?: end;
}

/* These return the first or the last `needle` from `start` to `end`, or NULL. */
PY_INLINE const uint8_t *find_first(const uint8_t *start, const uint8_t *end, py_value needle) {
    int64_t offset = py_find_bytes(start, end - start, needle.bytes, py_get_size(needle));
    return offset < 0 ? NULL : start + offset;
}
const uint8_t *py_str_find_last(const uint8_t *start, const uint8_t *end, py_value needle);

/* Writes `count` copies of `string`, and returns their end. */
uint8_t *py_str_fill(uint8_t *output, py_value string, int64_t count);
py_value py_str_replace(py_context *cx, py_value string, py_value old, py_value new, int64_t count);
py_value py_unicode_normalize(py_context *cx, py_value form, py_value text);
/* `encoding` and `errors` are unbound or None for their defaults. */
py_value py_str_encode(py_context *cx, py_value text, py_value encoding, py_value errors);
py_value py_bytes_decode(py_context *cx, py_value bytes, py_value encoding, py_value errors);

#define RAISE(exception, message) py_raise_message(cx, exception, PY_LITERAL(message))
#endif
