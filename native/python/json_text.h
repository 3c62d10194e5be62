/* What the readers and the writer of JSON and of Python literals share. */
#ifndef IODC_JSON_TEXT_H
#define IODC_JSON_TEXT_H
#include "byte_blocks.h"

typedef struct {
    py_context *cx;
    const uint8_t *position, *end;
    py_value text;
    bool is_strict; /* control characters in a JSON string are errors */
} text_reader;

/* The escapes that JSON and Python have in common, and the characters that they denote. */
#define ESCAPE_NAMES "\"\\bfnrt"
#define ESCAPE_VALUES "\"\\\b\f\n\r\t"

/* Reads a number in JSON's syntax, or returns `unbound` if there is none. */
py_value py_json_read_number(text_reader *reader);

/* Returns the next byte, or 0 at the end. */
PY_INLINE uint8_t peek_byte(const text_reader *reader) {
    return reader->position < reader->end ? *reader->position : 0;
}

PY_INLINE bool accept_text(text_reader *reader, const char *text) {
    int64_t size = __builtin_strlen(text);
    if (reader->end - reader->position < size || __builtin_memcmp(reader->position, text, size))
        return false;
    reader->position += size;
    return true;
}

/* Skips whitespace, and returns the next byte, or 0 at the end. */
PY_INLINE uint8_t peek_token(text_reader *reader) {
    uint8_t byte;
    while ((byte = peek_byte(reader)) <= ' ' &&
           (byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r'))
        reader->position++;
    return byte;
}

PY_INLINE bool accept_token(text_reader *reader, uint8_t byte) {
    if (peek_token(reader) != byte) return false;
    reader->position++;
    return true;
}

/* Reads `count` hexadecimal digits, or returns -1 and reads nothing. */
PY_INLINE int64_t read_hex_digits(text_reader *reader, int count) {
    int64_t value = 0;
    if (reader->end - reader->position < count) return -1;
    for (int i = 0; i < count; i++) {
        uint8_t digit = reader->position[i] - '0', letter = (reader->position[i] | 32) - 'a';
        if (digit > 9 && letter > 5) return -1;
        value = value * 16 + (digit <= 9 ? digit : letter + 10);
    }
    reader->position += count;
    return value;
}

/* Returns the first `quote`, backslash or control character, or `end`. If `stops_at_wide`, a byte
   from 0x7F also ends the scan. */
PY_INLINE const uint8_t *skip_plain_text(const uint8_t *position, const uint8_t *end, uint8_t quote,
                                         bool stops_at_wide) {
    for (; end - position >= BLOCK_SIZE; position += BLOCK_SIZE) {
        byte_block block = load_block(position, BLOCK_SIZE);
        byte_block stops =
            stops_at_wide ? ~match_range(block, ' ', '~') : match_range(block, 0, ' ' - 1);
        uint32_t mask = get_bit_mask(stops | match_byte(block, quote) | match_byte(block, '\\'));
        if (mask) return position + __builtin_ctz(mask);
    }
    while (position < end && *position >= ' ' && *position != quote && *position != '\\' &&
           !(stops_at_wide && *position >= 0x7F))
        position++;
    return position;
}

/* Writes `text` between two of `quote` and returns true, if it is ASCII and needs no escape. */
PY_INLINE bool write_plain_quoted(py_context *cx, py_buffer *buffer, py_value text, uint8_t quote) {
    int64_t size = py_get_size(text);
    uint8_t *output = py_reserve_bytes(cx, buffer, size + 1 + BLOCK_SIZE);
    for (int64_t base = 0; base < size; base += BLOCK_SIZE) {
        byte_block block = load_block_at(text.bytes, size, base);
        byte_block special =
            ~match_range(block, ' ', '~') | match_byte(block, quote) | match_byte(block, '\\');
        if (get_bit_mask(special) & get_size_mask(size - base)) return false;
        store_block(output + 1 + base, block);
    }
    output[0] = output[size + 1] = quote, buffer->size += size + 2;
    return true;
}

/* Returns the text from `start` to `end` without copying it. */
PY_INLINE py_value slice_text(const text_reader *reader, const uint8_t *start, const uint8_t *end) {
    bool is_ascii = py_is_ascii(reader->text) || py_scan_ascii(start, end - start);
    return py_make_str(start, end - start, is_ascii);
}
#endif
