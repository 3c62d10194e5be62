/* Decimals to and from text, and to floats. */
#include "decimal_internals.h"
#include <iodc_python/unicode.h>
#include <string.h>

/* --- Parsing --- */

PY_INLINE bool is_digit(uint8_t byte) { return (uint8_t)(byte - '0') < 10; }

/* Returns whether there is a sign at `*cursor` and it is a minus, and skips it. */
PY_INLINE bool read_sign(const uint8_t **cursor, const uint8_t *end) {
    return *cursor < end && (**cursor == '-' || **cursor == '+') && *(*cursor)++ == '-';
}

/* Returns whether the text is a finite number, without spaces or underscores. */
PY_INLINE bool parse_number(py_context *cx, const uint8_t *text, const uint8_t *end,
                            wide_decimal *value) {
    value->is_negative = read_sign(&text, end), value->count = 0;
    const uint8_t *start = text, *point = NULL;
    uint64_t chunk = 0;
    int chunk_size = 0;
    for (; text < end; text++)
        if (is_digit(*text)) {
            chunk = chunk * 10 + *text - '0';
            if (++chunk_size < LIMB_DIGITS) continue;
            multiply_add(cx, value, py_decimal_powers[LIMB_DIGITS], chunk);
            chunk = chunk_size = 0;
        } else if (*text == '.' && !point) point = text;
        else break;
    if (text - start == !!point) return false;
    multiply_add(cx, value, py_decimal_powers[chunk_size], chunk);
    value->exponent = point ? point + 1 - text : 0;
    if (text == end) return true;
    if ((*text++ | 32) != 'e') return false;
    bool is_negative = read_sign(&text, end);
    int64_t exponent = 0;
    for (start = text; text < end && is_digit(*text); text++)
        if ((exponent = exponent * 10 + *text - '0') > INT32_MAX)
            py_fall_back(cx, PY_FALLBACK_OVERFLOW);
    value->exponent += is_negative ? -exponent : exponent;
    return text == end && text > start;
}

static bool has_prefix(const uint8_t *text, const uint8_t *end, const char *prefix) {
    for (; *prefix; prefix++)
        if (text == end || (*text++ | 32) != *prefix) return false;
    return true;
}

/* Strips spaces, removes underscores and translates digits to ASCII, as CPython does first. */
static PY_COLD py_value parse_irregular_text(py_context *cx, const uint8_t *text,
                                             const uint8_t *end) {
    uint8_t *start = py_allocate(cx, end - text), *output = start, *stripped_end = start;
    bool has_started = false;
    for (; text < end; text += py_get_sequence_size(*text)) {
        int32_t c = py_decode_char(text);
        if (py_unicode_is_space(c)) {
            if (has_started) *output++ = ' ';
            continue;
        }
        if (c >= 128) *output++ = py_unicode_is_decimal(c) ? '0' + py_unicode_to_decimal(c) : '?';
        else if (c != '_') *output++ = c;
        has_started = true, stripped_end = output;
    }
    wide_decimal value;
    if (parse_number(cx, start, stripped_end, &value)) return py_pack_decimal(cx, &value);
    text = start, end = stripped_end;
    read_sign(&text, end);
    if (has_prefix(text, end, "inf") || has_prefix(text, end, "nan") ||
        has_prefix(text, end, "snan"))
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return py_raise_message(cx, PY_INVALID_OPERATION,
                            PY_LITERAL("[<class 'decimal.ConversionSyntax'>]"));
}

py_value py_parse_decimal(py_context *cx, py_value text) {
    wide_decimal value;
    const uint8_t *end = text.bytes + py_get_size(text);
    if (PY_LIKELY(parse_number(cx, text.bytes, end, &value))) return py_pack_decimal(cx, &value);
    return parse_irregular_text(cx, text.bytes, end);
}

/* --- Formatting --- */

typedef struct {
    const uint8_t *first;
    int64_t count;
    uint8_t storage[MAX_DIGIT_COUNT];
} digit_string;

/* Consumes the coefficient of `value`. */
static void extract_digits(wide_decimal *value, digit_string *digits) {
    uint8_t *end = digits->storage + MAX_DIGIT_COUNT, *output = end;
    while (value->count > 1) {
        uint64_t chunk = divide_by_limb(value, py_decimal_powers[LIMB_DIGITS]);
        for (int index = 0; index < LIMB_DIGITS; index++, chunk /= 10) *--output = '0' + chunk % 10;
    }
    uint64_t rest = value->count ? value->limbs[0] : 0;
    do *--output = '0' + rest % 10;
    while (rest /= 10);
    digits->first = output, digits->count = end - output;
}

static void write_repeated(py_context *cx, py_buffer *buffer, uint8_t byte, int64_t count) {
    if (count <= 0) return;
    memset(py_reserve_bytes(cx, buffer, count), byte, count);
    buffer->size += count;
}

/* Writes digits * 10**exponent without an exponent. */
static void write_positional(py_context *cx, py_buffer *buffer, const digit_string *digits,
                             int64_t exponent, bool has_commas) {
    int64_t whole_count = digits->count + exponent;
    if (whole_count <= 0) py_write_byte(cx, buffer, '0');
    else if (exponent <= 0 && !has_commas) py_write_bytes(cx, buffer, digits->first, whole_count);
    else
        for (int64_t index = 0; index < whole_count; index++) {
            if (has_commas && index && (whole_count - index) % 3 == 0)
                py_write_byte(cx, buffer, ',');
            py_write_byte(cx, buffer, index < digits->count ? digits->first[index] : '0');
        }
    if (exponent >= 0) return;
    py_write_byte(cx, buffer, '.');
    write_repeated(cx, buffer, '0', -whole_count);
    int64_t start = whole_count > 0 ? whole_count : 0;
    py_write_bytes(cx, buffer, digits->first + start, digits->count - start);
}

/* Writes the magnitude as str() does. */
static void write_general(py_context *cx, py_buffer *buffer, wide_decimal *value, bool has_commas) {
    digit_string digits;
    extract_digits(value, &digits);
    int64_t adjusted = value->exponent + digits.count - 1;
    if (value->exponent <= 0 && adjusted >= -6)
        return write_positional(cx, buffer, &digits, value->exponent, has_commas);
    write_positional(cx, buffer, &digits, 1 - digits.count, false);
    py_write_bytes(cx, buffer, "E+", adjusted < 0 ? 1 : 2);
    py_write_int(cx, buffer, adjusted);
}

void py_write_decimal_str(py_context *cx, py_buffer *buffer, py_value decimal) {
    wide_decimal value;
    py_unpack_decimal(cx, decimal, &value);
    if (value.is_negative) py_write_byte(cx, buffer, '-');
    write_general(cx, buffer, &value, false);
}

void py_write_decimal_repr(py_context *cx, py_buffer *buffer, py_value value) {
    py_write_bytes(cx, buffer, "Decimal('", 9);
    py_write_decimal_str(cx, buffer, value);
    py_write_bytes(cx, buffer, "')", 2);
}

/* Decimal has a grammar of its own. This is the part that is modeled:
   [[fill]align][sign][0][width][,][.precision][f|F|%], with an ASCII fill. */
typedef struct {
    uint8_t fill, align, sign, type;
    bool has_commas;
    int width, precision; /* `precision` is -1 if there is none */
} decimal_format;

/* Returns the next byte and skips it if it is one of `choices`, or returns 0. */
PY_INLINE uint8_t accept_byte(const uint8_t **cursor, const uint8_t *end, const char *choices) {
    for (; *cursor < end && *choices; choices++)
        if (**cursor == *choices) return *(*cursor)++;
    return 0;
}

/* Returns a number of up to four digits, or -1. A leading 0 is the whole number. */
static int read_count(const uint8_t **cursor, const uint8_t *end) {
    if (*cursor == end || !is_digit(**cursor)) return -1;
    int count = *(*cursor)++ - '0';
    while (count && count < 1000 && *cursor < end && is_digit(**cursor))
        count = count * 10 + *(*cursor)++ - '0';
    return count;
}

static decimal_format parse_format(py_context *cx, py_value spec) {
    const uint8_t *text = spec.bytes, *end = text + py_get_size(spec), *second = text + 1;
    decimal_format format = {.fill = ' ', .precision = -1};
    if ((format.align = accept_byte(&second, end, "<>^="))) format.fill = *text, text = second;
    else format.align = accept_byte(&text, end, "<>^=");
    format.sign = accept_byte(&text, end, "+- ");
    bool is_zero_padded = !format.align && accept_byte(&text, end, "0");
    if (is_zero_padded) format.fill = '0', format.align = '=';
    format.width = read_count(&text, end);
    format.has_commas = accept_byte(&text, end, ",");
    bool has_precision = accept_byte(&text, end, ".");
    if (has_precision) format.precision = read_count(&text, end);
    format.type = accept_byte(&text, end, "fF%");
    if (text < end || !format.fill || !format.width ||
        (has_precision && (format.precision < 0 || !format.type)) ||
        (is_zero_padded && (format.has_commas || format.width < 0)))
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return format;
}

void py_write_decimal_formatted(py_context *cx, py_buffer *buffer, py_value decimal,
                                py_value spec) {
    decimal_format format = parse_format(cx, spec);
    wide_decimal value;
    py_unpack_decimal(cx, decimal, &value);
    int64_t start = buffer->size;
    if (value.is_negative || (format.sign && format.sign != '-'))
        py_write_byte(cx, buffer, value.is_negative ? '-' : format.sign);
    int64_t sign_size = buffer->size - start;
    if (format.type) {
        if (format.type == '%') value.exponent += 2;
        if (format.precision >= 0)
            py_rescale_decimal(cx, &value, -format.precision, ROUND_HALF_EVEN);
        if (!value.count && value.exponent > 0) value.exponent = 0;
        digit_string digits;
        extract_digits(&value, &digits);
        write_positional(cx, buffer, &digits, value.exponent, format.has_commas);
        if (format.type == '%') py_write_byte(cx, buffer, '%');
    } else write_general(cx, buffer, &value, format.has_commas);
    int64_t size = buffer->size - start, padding = format.width - size;
    if (padding <= 0) return;
    write_repeated(cx, buffer, format.fill, padding);
    int64_t left = format.align == '<' ? 0 : format.align == '^' ? padding / 2 : padding;
    if (format.align == '=') start += sign_size, size -= sign_size;
    memmove(buffer->bytes + start + left, buffer->bytes + start, size);
    memset(buffer->bytes + start, format.fill, left);
}

double py_decimal_to_float(py_context *cx, py_value value) {
    py_small_decimal small;
    double result;
    /* Both operands are exact, so the quotient is correctly rounded. */
    if (py_unpack_small_decimal(value, &small) && !(small.coefficient >> 53) &&
        small.exponent <= 0 && small.exponent >= -18) {
        result = (double)(int64_t)small.coefficient / (int64_t)py_decimal_powers[-small.exponent];
        return small.is_negative ? -result : result;
    }
    py_buffer text = {0};
    py_write_decimal_str(cx, &text, value);
    py_parse_float(text.bytes, text.size, &result);
    return result;
}
