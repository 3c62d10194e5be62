/* json.loads. A string without escapes refers to the document's bytes. */
#include "json_text.h"

#include "containers.h"
#include <iodc_python/numbers.h>
#include <iodc_python/strings.h>
#include <string.h>

/* The lowest limit that sys.set_int_max_str_digits accepts. */
enum { MAX_INT_DIGITS = 640 };

PY_COLD static py_value raise_decode_error(text_reader *reader, const char *message,
                                           const uint8_t *position) {
    py_context *cx = reader->cx;
    const uint8_t *begin = reader->text.bytes, *line_start = begin;
    int64_t line = 1;
    for (const uint8_t *cursor = begin; cursor < position; cursor++)
        if (*cursor == '\n') line++, line_start = cursor + 1;
    py_buffer text = {0};
    py_write_bytes(cx, &text, message, strlen(message));
    py_write_bytes(cx, &text, ": line ", 7);
    py_write_int(cx, &text, line);
    py_write_bytes(cx, &text, " column ", 8);
    py_write_int(cx, &text, py_str_count_chars(line_start, position - line_start) + 1);
    py_write_bytes(cx, &text, " (char ", 7);
    py_write_int(cx, &text, py_str_count_chars(begin, position - begin));
    py_write_byte(cx, &text, ')');
    return py_raise_message(cx, PY_JSON_DECODE_ERROR, py_finish_str(&text));
}

PY_INLINE bool is_digit_at(const uint8_t *position, const uint8_t *end) {
    return position < end && (uint8_t)(*position - '0') <= 9;
}

/* Appends the digits to `*value`, which wraps, and returns their end. */
PY_INLINE const uint8_t *read_digits(const uint8_t *position, const uint8_t *end, uint64_t *value) {
    while (is_digit_at(position, end)) *value = *value * 10 + (*position++ - '0');
    return position;
}

py_value py_json_read_number(text_reader *reader) {
    const uint8_t *start = reader->position, *end = reader->end;
    bool is_negative = peek_byte(reader) == '-';
    const uint8_t *digits = start + is_negative;
    if (!is_digit_at(digits, end)) return py_make_inline(PY_UNBOUND, 0);
    uint64_t value = 0, exponent = 0;
    const uint8_t *integer_end = *digits == '0' ? digits + 1 : read_digits(digits, end, &value);
    const uint8_t *position = integer_end;
    if (position < end && *position == '.' && is_digit_at(position + 1, end))
        position = read_digits(position + 1, end, &value);
    const uint8_t *fraction_end = position;
    if (end - position >= 2 && (*position | 32) == 'e') {
        const uint8_t *first = position + 1 + (position[1] == '+' || position[1] == '-');
        if (is_digit_at(first, end)) position = read_digits(first, end, &exponent);
    }
    reader->position = position;
    int64_t size = position - digits;
    if (position == integer_end) {
        if (PY_LIKELY(size <= 18)) return py_make_int(is_negative ? -value : value);
        if (size > MAX_INT_DIGITS) py_fall_back(reader->cx, PY_FALLBACK_OVERFLOW);
        return py_parse_digits(reader->cx, digits, size, 10, is_negative);
    }
    double real;
    if (position == fraction_end && size <= 16) { /* both operands are exact */
        real = (int64_t)value / py_powers_of_ten[position - integer_end - 1];
        return py_make_float(is_negative ? -real : real);
    }
    py_parse_float(start, position - start, &real);
    return py_make_float(real);
}

/* Reads what follows \u. Returns a code point, or -1 if the digits are invalid. */
static int32_t read_unicode_escape(text_reader *reader) {
    int32_t high = read_hex_digits(reader, 4);
    if (high < 0xD800 || high > 0xDFFF) return high;
    int32_t low = high < 0xDC00 && accept_text(reader, "\\u") ? read_hex_digits(reader, 4) : -1;
    if (low < 0xDC00 || low > 0xDFFF) py_fall_back(reader->cx, PY_FALLBACK_UNSUPPORTED);
    return 0x10000 + ((high & 1023) << 10 | (low & 1023));
}

static py_value read_escaped_string(text_reader *reader) {
    static const char names[] = ESCAPE_NAMES "/", values[] = ESCAPE_VALUES "/";
    py_context *cx = reader->cx;
    const uint8_t *quote = reader->position - 1, *end = reader->end;
    py_buffer text = {0};
    for (;;) {
        const uint8_t *stop = skip_plain_text(reader->position, end, '"', false);
        py_write_bytes(cx, &text, reader->position, stop - reader->position);
        if (stop == end || (*stop == '\\' && stop + 1 == end))
            return raise_decode_error(reader, "Unterminated string starting at", quote);
        reader->position = stop + 1;
        if (*stop == '"') return py_finish_str(&text);
        int32_t code_point = *stop;
        if (*stop != '\\') {
            if (reader->is_strict)
                return raise_decode_error(reader, "Invalid control character at", stop);
        } else if (*reader->position++ == 'u') {
            if ((code_point = read_unicode_escape(reader)) < 0 || reader->position == end)
                return py_raise(cx, PY_JSON_DECODE_ERROR);
        } else {
            const char *name = memchr(names, stop[1], sizeof names - 1);
            if (!name) return raise_decode_error(reader, "Invalid \\escape", stop);
            code_point = values[name - names];
        }
        py_write_char(cx, &text, code_point);
    }
}

/* The position is at the opening quote. */
PY_INLINE py_value read_string(text_reader *reader) {
    const uint8_t *start = ++reader->position, *end = reader->end;
    uint32_t wide_bytes = 0;
    for (const uint8_t *cursor = start; cursor < end; cursor += BLOCK_SIZE) {
        byte_block block =
            PY_LIKELY(end - cursor >= BLOCK_SIZE)
                ? load_block(cursor, BLOCK_SIZE)
                : load_block_at(reader->text.bytes, py_get_size(reader->text),
                                cursor - reader->text.bytes);
        uint32_t quotes = get_bit_mask(match_byte(block, '"'));
        uint32_t content = (quotes - 1) & ~quotes;
        if (get_bit_mask(match_byte(block, '\\') | match_range(block, 0, ' ' - 1)) & content) break;
        wide_bytes |= get_bit_mask(block) & content;
        if (!quotes) continue;
        cursor += __builtin_ctz(quotes), reader->position = cursor + 1;
        return py_make_object(PY_STR | !wide_bytes * PY_ASCII, start, cursor - start);
    }
    return read_escaped_string(reader);
}

static py_value read_value(text_reader *reader);

/* As read_value, without a call for a string. */
PY_INLINE py_value read_item(text_reader *reader) {
    return peek_token(reader) == '"' ? read_string(reader) : read_value(reader);
}

/* Reads the comma or the `closer` after an item. Returns whether another item follows. */
PY_INLINE bool read_separator(text_reader *reader, uint8_t closer) {
    if (PY_UNLIKELY(reader->cx->exception)) return false;
    if (accept_token(reader, ',')) {
        const uint8_t *comma = reader->position - 1;
        if (PY_LIKELY(peek_token(reader) != closer)) return true;
        const char *message = closer == ']' ? "Illegal trailing comma before end of array"
                                            : "Illegal trailing comma before end of object";
        raise_decode_error(reader, message, comma);
    } else if (!accept_token(reader, closer))
        raise_decode_error(reader, "Expecting ',' delimiter", reader->position);
    return false;
}

static __attribute__((noinline)) py_value read_array(text_reader *reader) {
    py_value list = py_new_list(reader->cx, 4);
    if (accept_token(reader, ']')) return list;
    do py_append(reader->cx, list.list, read_item(reader));
    while (read_separator(reader, ']'));
    return list;
}

static __attribute__((noinline)) py_value read_object(text_reader *reader) {
    py_context *cx = reader->cx;
    py_value dict = py_new_dict(cx, PY_DICT, 8);
    if (accept_token(reader, '}')) return dict;
    do {
        if (peek_byte(reader) != '"')
            return raise_decode_error(reader, "Expecting property name enclosed in double quotes",
                                      reader->position);
        py_value key = read_string(reader);
        if (PY_UNLIKELY(cx->exception)) break;
        if (!accept_token(reader, ':'))
            return raise_decode_error(reader, "Expecting ':' delimiter", reader->position);
        py_value value = read_item(reader);
        py_store_value(&py_insert_entry(cx, dict.object, key)->value, value);
    } while (read_separator(reader, '}'));
    return dict;
}

static py_value read_value(text_reader *reader) {
    uint8_t first = peek_token(reader);
    if (first == '"') return read_string(reader);
    if (first == '{' || first == '[') {
        reader->position++;
        py_enter(reader->cx);
        py_value container = first == '{' ? read_object(reader) : read_array(reader);
        py_leave(reader->cx);
        return container;
    }
    if (first <= '9') {
        py_value number = py_json_read_number(reader);
        if (PY_LIKELY(!py_is(number, PY_UNBOUND))) return number;
    }
    if (accept_text(reader, "null")) return py_make_none();
    if (accept_text(reader, "true")) return py_make_bool(true);
    if (accept_text(reader, "false")) return py_make_bool(false);
    if (accept_text(reader, "NaN")) return py_make_float(__builtin_nan(""));
    if (accept_text(reader, "Infinity")) return py_make_float(__builtin_inf());
    if (accept_text(reader, "-Infinity")) return py_make_float(-__builtin_inf());
    return raise_decode_error(reader, "Expecting value", reader->position);
}

py_value py_json_loads(py_context *cx, py_value text, int64_t strict) {
    if (py_is(text, PY_NONE))
        return py_raise_message(
            cx, PY_TYPE_ERROR,
            PY_LITERAL("the JSON object must be str, bytes or bytearray, not NoneType"));
    if (!py_is_any(text, PY_BIT(PY_STR) | PY_BIT(PY_BYTES))) return py_raise(cx, PY_TYPE_ERROR);
    int64_t size = py_get_size(text);
    if (py_is(text, PY_BYTES)) { /* a zero byte can select UTF-16 or UTF-32 */
        if (!py_scan_ascii(text.bytes, size) || memchr(text.bytes, 0, size))
            py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
        text = py_make_str(text.bytes, size, true);
    }
    text_reader reader = {cx, text.bytes, text.bytes + size, text, strict};
    if (accept_text(&reader, "\xEF\xBB\xBF"))
        return raise_decode_error(&reader, "Unexpected UTF-8 BOM (decode using utf-8-sig)",
                                  text.bytes);
    py_value value = read_value(&reader);
    peek_token(&reader);
    if (reader.position < reader.end && !cx->exception)
        return raise_decode_error(&reader, "Extra data", reader.position);
    return value;
}
