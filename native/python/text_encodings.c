/* Conversions between str and bytes: character encodings, hexadecimal and Base64. */
#include "string_support.h"
#include <iodc_python/hashes.h>

typedef enum { UTF_8, ASCII, LATIN_1 } character_encoding;

static character_encoding find_encoding(py_context *cx, py_value name) {
    static const struct {
        char name[12];
        character_encoding encoding;
    } aliases[] = {
        {"utf-8", UTF_8},     {"utf8", UTF_8},     {"ascii", ASCII},        {"us-ascii", ASCII},
        {"latin-1", LATIN_1}, {"latin1", LATIN_1}, {"iso-8859-1", LATIN_1}, {"iso8859-1", LATIN_1},
    };
    if (!py_is(name, PY_STR) || py_str_equals(name, PY_LITERAL("utf-8"))) return UTF_8;
    if (py_str_equals(name, PY_LITERAL("ascii"))) return ASCII;
    int64_t size = py_get_size(name);
    if (size < (int64_t)sizeof aliases->name) {
        byte_block key = load_block(name.bytes, size);
        key |= match_range(key, 'A', 'Z') & 32;
        key ^= match_byte(key, '_') & ('_' ^ '-');
        for (size_t index = 0; index < sizeof aliases / sizeof *aliases; index++)
            if (!memcmp(&key, aliases[index].name, sizeof aliases->name) && size &&
                name.bytes[size - 1])
                return aliases[index].encoding;
    }
    py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
}

typedef enum { STRICT, IGNORE, REPLACE, OTHER_HANDLER } error_handler;

/* CPython rejects a NUL in `errors` at once, but looks the handler up only at the first error. */
PY_INLINE error_handler find_handler(py_context *cx, py_value errors) {
    if (!py_is(errors, PY_STR) || py_str_equals(errors, PY_LITERAL("strict"))) return STRICT;
    if (py_str_equals(errors, PY_LITERAL("ignore"))) return IGNORE;
    if (py_str_equals(errors, PY_LITERAL("replace"))) return REPLACE;
    if (py_str_contains_char(errors, 0)) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return OTHER_HANDLER;
}

/* Applies `handler` to an invalid sequence. Returns false if it raised `exception`. */
PY_INLINE bool handle_error(py_context *cx, uint8_t **output, error_handler handler,
                            int32_t replacement, py_exception_class exception) {
    if (handler == OTHER_HANDLER) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    if (handler == REPLACE) *output = append_char(*output, replacement);
    return handler != STRICT || (py_raise(cx, exception), false);
}

/* Copies the ASCII bytes of `string` from `*cursor`, up to a block, and advances both pointers.
   Returns whether a byte that is not ASCII follows. It may write a whole block. */
PY_INLINE bool copy_ascii_prefix(py_value string, const uint8_t **cursor, uint8_t **output) {
    byte_block block = load_block_at(string.bytes, py_get_size(string), *cursor - string.bytes);
    uint32_t wide_bytes = get_bit_mask(block);
    int count = __builtin_ctz(wide_bytes | ~get_size_mask(get_end(string) - *cursor));
    store_block(*output, block);
    *cursor += count, *output += count;
    return wide_bytes;
}

py_value py_str_encode(py_context *cx, py_value text, py_value encoding, py_value errors) {
    character_encoding target = find_encoding(cx, encoding);
    error_handler handler = find_handler(cx, errors);
    if (target == UTF_8 || py_is_ascii(text))
        return py_make_object(PY_BYTES, text.bytes, py_get_size(text));
    if (target == ASCII && handler == IGNORE)
        return REMOVE_BYTES(cx, PY_BYTES, text, get_bit_mask(block));
    uint8_t *bytes = py_allocate(cx, py_get_size(text)), *output = bytes;
    for (const uint8_t *cursor = text.bytes, *end = get_end(text); cursor < end;) {
        if (!copy_ascii_prefix(text, &cursor, &output)) continue;
        int32_t code_point = read_char(&cursor);
        if (target == LATIN_1 && code_point < 0x100) *output++ = code_point;
        else if (!handle_error(cx, &output, handler, '?', PY_UNICODE_ENCODE_ERROR)) break;
    }
    cx->top = output;
    return py_make_object(PY_BYTES, bytes, output - bytes);
}

/* Returns the size of the non-ASCII sequence at `cursor`. If it is invalid, returns minus the size
   of its longest valid prefix, or -1, since that is what one replacement character stands for. */
PY_INLINE int validate_sequence(const uint8_t *cursor, const uint8_t *end) {
    uint8_t lead = *cursor;
    if (!is_in_range(lead, 0xC2, 0xF4)) return -1;
    /* The second byte's range excludes overlong forms, surrogates and values above U+10FFFF. */
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    int size = py_get_sequence_size(lead);
    for (int index = 1; index < size; index++, low = 0x80, high = 0xBF)
        if (cursor + index == end || !is_in_range(cursor[index], low, high)) return -index;
    return size;
}

py_value py_bytes_decode(py_context *cx, py_value bytes, py_value encoding, py_value errors) {
    character_encoding source = find_encoding(cx, encoding);
    error_handler handler = find_handler(cx, errors);
    int64_t size = py_get_size(bytes);
    if (py_scan_ascii(bytes.bytes, size)) return py_make_str(bytes.bytes, size, true);
    if (source == UTF_8 && py_validate_utf8(bytes.bytes, size, NULL))
        return py_make_str(bytes.bytes, size, false);
    enum { MAX_GROWTH = 3 }; /* the size of the replacement character */
    uint8_t *text = py_allocate(cx, MAX_GROWTH * size), *output = text;
    for (const uint8_t *cursor = bytes.bytes, *end = get_end(bytes); cursor < end;) {
        if (!copy_ascii_prefix(bytes, &cursor, &output)) continue;
        int step = source == UTF_8 ? validate_sequence(cursor, end) : -1;
        if (step > 0) py_copy_bytes(output, cursor, step), output += step;
        else if (source == LATIN_1) output = append_char(output, *cursor);
        else if (!handle_error(cx, &output, handler, REPLACEMENT_CHAR, PY_UNICODE_DECODE_ERROR))
            return PY_LITERAL("");
        cursor += step > 0 ? step : -step;
    }
    cx->top = output;
    return make_string(PY_STR, text, output - text);
}

py_value py_bytes_create_zeros(py_context *cx, int64_t size) {
    if (size < 0) return RAISE(PY_VALUE_ERROR, "negative count");
    return py_make_object(PY_BYTES, memset(py_allocate_array(cx, size, 1), 0, size), size);
}

py_value py_bytes_convert_items(py_context *cx, py_value iterable) {
    if (py_is(iterable, PY_BYTES)) return iterable;
    if (py_is(iterable, PY_STR)) return RAISE(PY_TYPE_ERROR, "string argument without an encoding");
    /* An array is read as a buffer, not iterated. */
    if (py_get_tag(iterable) >= PY_NDARRAY) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    py_span items = py_get_items(cx, iterable);
    uint8_t *bytes = py_allocate(cx, items.size);
    for (int64_t index = 0; index < items.size; index++) {
        py_value item = items.items[index];
        if (!py_is_any(item, PY_BIT(PY_INT) | PY_BIT(PY_BOOL)))
            py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
        if ((uint64_t)item.integer > 255)
            return RAISE(PY_VALUE_ERROR, "bytes must be in range(0, 256)");
        bytes[index] = item.integer;
    }
    return py_make_object(PY_BYTES, bytes, items.size);
}

/* `separator` is unbound or a string. */
py_value py_bytes_hex(py_context *cx, py_value bytes, py_value separator) {
    if (py_is(separator, PY_UNBOUND)) return py_format_hex_digits(cx, bytes);
    if (py_get_size(separator) != 1 || separator.bytes[0] >= 0x80)
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    int64_t size = py_get_size(bytes);
    uint8_t *digits = py_allocate(cx, 3 * size), *output = digits;
    for (int64_t index = 0; index < size; index++) {
        if (index) *output++ = separator.bytes[0];
        *output++ = "0123456789abcdef"[bytes.bytes[index] >> 4];
        *output++ = "0123456789abcdef"[bytes.bytes[index] & 15];
    }
    return py_make_str(digits, output - digits, true);
}

py_value py_hexlify(py_context *cx, py_value bytes, py_value separator) {
    py_value text = py_bytes_hex(cx, bytes, separator);
    return py_make_object(PY_BYTES, text.bytes, py_get_size(text));
}

/* Raises ValueError and returns false if `string` is a str that is not ASCII. */
static bool require_ascii(py_context *cx, py_value string) {
    if (py_str_is_narrow(string) || py_scan_ascii(string.bytes, py_get_size(string))) return true;
    return py_raise(cx, PY_VALUE_ERROR), false;
}

static py_value parse_hex(py_context *cx, py_value string, bool skips_spaces,
                          py_exception_class exception) {
    uint8_t *bytes = py_allocate(cx, py_get_size(string) / 2), *output = bytes;
    for (const uint8_t *cursor = string.bytes, *end = get_end(string); cursor < end; cursor++) {
        if (skips_spaces && is_bytes_space(*cursor)) continue;
        int byte = end - cursor > 1 ? parse_hex_byte(cursor++) : -1;
        if (byte < 0) return py_raise(cx, exception);
        *output++ = byte;
    }
    return py_make_object(PY_BYTES, bytes, output - bytes);
}

py_value py_bytes_fromhex(py_context *cx, py_value string) {
    return parse_hex(cx, string, true, PY_VALUE_ERROR);
}

py_value py_unhexlify(py_context *cx, py_value string) {
    if (!require_ascii(cx, string)) return py_make_none();
    return parse_hex(cx, string, false, PY_BINASCII_ERROR);
}

#define BASE64_ALPHANUMERICS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

static py_value encode_base64(py_context *cx, py_value bytes, const char *alphabet,
                              bool is_padded) {
    int64_t size = py_get_size(bytes), padded_size = (size + 2) / 3 * 4;
    int padding_size = (3 - size % 3) % 3;
    uint8_t *digits = py_allocate(cx, padded_size), *output = digits;
    for (int64_t offset = 0; offset < size; offset += 3, output += 4) {
        uint64_t word = load_partial_word(bytes.bytes + offset, size - offset);
        uint32_t group = __builtin_bswap32(word) >> 8;
        output[0] = alphabet[group >> 18], output[1] = alphabet[group >> 12 & 63];
        output[2] = alphabet[group >> 6 & 63], output[3] = alphabet[group & 63];
    }
    for (int index = 1; index <= padding_size; index++) output[-index] = '=';
    return py_make_object(PY_BYTES, digits, is_padded ? padded_size : padded_size - padding_size);
}

py_value py_b64encode(py_context *cx, py_value bytes, bool is_padded) {
    return encode_base64(cx, bytes, BASE64_ALPHANUMERICS "+/", is_padded);
}

py_value py_urlsafe_b64encode(py_context *cx, py_value bytes, bool is_padded) {
    return encode_base64(cx, bytes, BASE64_ALPHANUMERICS "-_", is_padded);
}

/* One more than the value of each alphanumeric digit, and 0 for other bytes. */
#define DIGITS_2(c, value) [c] = value + 1, [c + 1] = value + 2
#define DIGITS_4(c, value) DIGITS_2(c, value), DIGITS_2(c + 2, value + 2)
#define DIGITS_8(c, value) DIGITS_4(c, value), DIGITS_4(c + 4, value + 4)
#define DIGITS_26(c, value)                                                       \
    DIGITS_8(c, value), DIGITS_8(c + 8, value + 8), DIGITS_8(c + 16, value + 16), \
        DIGITS_2(c + 24, value + 24)
static const uint8_t base64_values[256] = {DIGITS_26('A', 0), DIGITS_26('a', 26), DIGITS_8('0', 52),
                                           DIGITS_2('8', 60)};

/* Bytes outside the alphabet are skipped, and so is padding that more digits follow. */
static py_value decode_base64(py_context *cx, py_value string, const char *symbols,
                              bool is_padded) {
    if (!require_ascii(cx, string)) return py_make_none();
    uint8_t *bytes = py_allocate(cx, py_get_size(string)), *output = bytes;
    int64_t padding_size = 0;
    uint32_t group = 0, digit_count = 0;
    for (const uint8_t *cursor = string.bytes, *end = get_end(string); cursor < end; cursor++) {
        int value = base64_values[*cursor] - 1;
        if (PY_UNLIKELY(value < 0)) {
            if (*cursor != symbols[0] && *cursor != symbols[1]) {
                /* In the URL-safe alphabet these two cause a warning. */
                if (*cursor == '+' || *cursor == '/') py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
                padding_size += *cursor == '=';
                continue;
            }
            value = 62 + (*cursor == symbols[1]);
        }
        group = group << 6 | value, padding_size = 0;
        if (++digit_count < 4) continue;
        output[0] = group >> 16, output[1] = group >> 8, output[2] = group;
        output += 3, digit_count = 0;
    }
    if (digit_count == 1) return py_raise(cx, PY_BINASCII_ERROR);
    if (digit_count && is_padded && digit_count + padding_size < 4)
        return RAISE(PY_BINASCII_ERROR, "Incorrect padding");
    if (digit_count == 2) *output++ = group >> 4;
    if (digit_count == 3) *output++ = group >> 10, *output++ = group >> 2;
    return py_make_object(PY_BYTES, bytes, output - bytes);
}

py_value py_b64decode(py_context *cx, py_value string, bool is_padded) {
    return decode_base64(cx, string, "+/", is_padded);
}

py_value py_urlsafe_b64decode(py_context *cx, py_value string, bool is_padded) {
    return decode_base64(cx, string, "-_", is_padded);
}
