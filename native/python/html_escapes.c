/* html.escape and html.unescape. */
#include "string_support.h"

enum { MAX_NAME_LENGTH = 32, MAX_DIGIT_COUNT = 15, FIRST_REGULAR_CHAR = 0xA0 };

py_value py_html_escape(py_context *cx, py_value text, int64_t escapes_quotes) {
    py_buffer buffer = {0};
    const uint8_t *pending = text.bytes;
    int64_t size = py_get_size(text);
    for (int64_t base = 0; base < size; base += BLOCK_SIZE) {
        byte_block block = load_block(text.bytes + base, size - base);
        byte_block matches =
            match_byte(block, '&') | match_byte(block, '<') | match_byte(block, '>');
        if (escapes_quotes) matches |= match_byte(block, '"') | match_byte(block, '\'');
        for (uint32_t mask = get_bit_mask(matches); mask; mask &= mask - 1) {
            const uint8_t *match = text.bytes + base + __builtin_ctz(mask);
            py_write_bytes(cx, &buffer, pending, match - pending);
            write_string(cx, &buffer,
                         *match == '&'   ? PY_LITERAL("&amp;")
                         : *match == '<' ? PY_LITERAL("&lt;")
                         : *match == '>' ? PY_LITERAL("&gt;")
                         : *match == '"' ? PY_LITERAL("&quot;")
                                         : PY_LITERAL("&#x27;"));
            pending = match + 1;
        }
    }
    if (!buffer.size) return text;
    py_write_bytes(cx, &buffer, pending, get_end(text) - pending);
    return finish_string(cx, get_tag_and_flags(text), &buffer);
}

/* These write the reference whose "&" precedes `start`, and return its end, or NULL if none. */
static const uint8_t *write_numeric_reference(py_context *cx, py_buffer *buffer,
                                              py_value references, const uint8_t *start,
                                              const uint8_t *end) {
    int base = end - start > 1 && (start[1] | 32) == 'x' ? 16 : 10;
    const uint8_t *digits = start + (base == 16 ? 2 : 1), *cursor = digits;
    int64_t number = 0;
    for (; cursor < end && is_in_range(parse_hex_digit(*cursor), 0, base - 1); cursor++)
        number = number * base + parse_hex_digit(*cursor);
    if (cursor == digits) return NULL;
    if (cursor - digits > MAX_DIGIT_COUNT) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    bool is_noncharacter = (number & 0xFFFE) == 0xFFFE || (number >= 0xFDD0 && number <= 0xFDEF);
    if (number < FIRST_REGULAR_CHAR)
        write_string(cx, buffer, *py_dict_find(cx, references, py_make_int(number)));
    else if (number > MAX_CODE_POINT || is_surrogate(number))
        py_write_char(cx, buffer, REPLACEMENT_CHAR);
    else if (!is_noncharacter) py_write_char(cx, buffer, number);
    return cursor + (cursor < end && *cursor == ';');
}

static const uint8_t *write_named_reference(py_context *cx, py_buffer *buffer, py_value references,
                                            const uint8_t *start, const uint8_t *end) {
    const uint8_t *cursor = start;
    while (cursor < end && cursor - start < MAX_NAME_LENGTH && is_ascii_alnum(*cursor)) cursor++;
    cursor += cursor < end && *cursor == ';';
    for (; cursor - start > 1; cursor--) { /* the longest name that is a prefix */
        py_value name = py_make_str(start, cursor - start, true);
        const py_value *text = py_dict_find(cx, references, name);
        if (text) return write_string(cx, buffer, *text), cursor;
    }
    return NULL;
}

/* `references` has the text of each name, and of each number below FIRST_REGULAR_CHAR. */
py_value py_html_unescape(py_context *cx, py_value text, py_value references) {
    const uint8_t *cursor = text.bytes, *end = get_end(text), *match = find_byte(cursor, end, '&');
    if (match == end) return text;
    py_buffer buffer = {0};
    for (; match < end; match = find_byte(cursor, end, '&')) {
        py_write_bytes(cx, &buffer, cursor, match - cursor);
        const uint8_t *start = match + 1;
        cursor = start < end && *start == '#'
                     ? write_numeric_reference(cx, &buffer, references, start, end)
                     : write_named_reference(cx, &buffer, references, start, end);
        if (!cursor) py_write_byte(cx, &buffer, '&'), cursor = start;
    }
    py_write_bytes(cx, &buffer, cursor, end - cursor);
    return finish_string(cx, PY_STR, &buffer);
}
