/* format(): the format specification mini-language. */
#include "format_spec.h"

#include <iodc_python/arrays.h>
#include <iodc_python/datetimes.h>
#include <iodc_python/decimals.h>
#include <iodc_python/hashes.h>
#include <iodc_python/strings.h>
#include <math.h>

#include "bigint.h"

/* Falls back if `text` is malformed. */
PY_INLINE format_spec parse_spec(py_context *cx, py_value text, bool is_number) {
    const uint8_t *cursor = text.bytes, *end = cursor + py_get_size(text);
    format_spec spec = {.fill = -1, .precision = -1};
    const uint8_t *second = cursor + py_get_sequence_size(*cursor);
    if ((spec.align = READ_CHOICE(&second, end, "<>=^")))
        spec.fill = py_decode_char(cursor), cursor = second;
    else
        spec.align = READ_CHOICE(&cursor, end, "<>=^");
    spec.sign = READ_CHOICE(&cursor, end, "+- ");
    spec.coerces_negative_zero = READ_CHOICE(&cursor, end, "z");
    spec.is_alternate = READ_CHOICE(&cursor, end, "#");
    bool pads_with_zeros = spec.fill < 0 && READ_CHOICE(&cursor, end, "0");
    if (spec.fill < 0) spec.fill = pads_with_zeros ? '0' : ' ';
    if (!spec.align) spec.align = !is_number ? '<' : pads_with_zeros ? '=' : '>';
    if ((spec.width = read_count(cx, &cursor, end)) < 0) spec.width = 0;
    spec.separator = READ_CHOICE(&cursor, end, ",_");
    if (READ_CHOICE(&cursor, end, ".")) {
        spec.precision = read_count(cx, &cursor, end);
        spec.fraction_separator = READ_CHOICE(&cursor, end, ",_");
        if (spec.precision < 0 && !spec.fraction_separator)
            py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    }
    if (cursor < end) spec.type = *cursor++;
    /* The type 'n' depends on the locale. */
    if (cursor < end || spec.type == 'n' || (!spec.type && !end[-1]))
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return spec;
}

static inline void write_fill(py_context *cx, py_buffer *buffer, int32_t fill, int64_t count) {
    if (count <= 0) return;
    if (fill < 0x80) write_repeated(cx, buffer, fill, count);
    else
        while (count-- > 0) py_write_char(cx, buffer, fill);
}

/* Returns how much of `padding` precedes the content. */
static inline int64_t get_left_padding(const format_spec *spec, int64_t padding) {
    return spec->align == '<' ? 0 : spec->align == '^' ? padding / 2 : padding;
}

void py_write_padded_str(py_context *cx, py_buffer *buffer, py_value text,
                         const format_spec *spec) {
    if (spec->precision >= 0)
        text = py_str_get_slice(cx, text, py_make_none(), py_make_int(spec->precision),
                                py_make_none());
    int64_t padding = spec->width ? spec->width - py_str_length(cx, text) : 0;
    int64_t left_padding = get_left_padding(spec, padding);
    write_fill(cx, buffer, spec->fill, left_padding);
    py_write_bytes(cx, buffer, text.bytes, py_get_size(text));
    write_fill(cx, buffer, spec->fill, padding - left_padding);
}

/* Writes `count` digits, with leading zeros up to `total_count`, in groups from the right. */
PY_INLINE void write_grouped(py_context *cx, py_buffer *buffer, const uint8_t *digits,
                             int64_t count, int64_t total_count, uint8_t separator,
                             int group_size) {
    if (!separator) {
        write_repeated(cx, buffer, '0', total_count - count);
        return py_write_bytes(cx, buffer, digits, count);
    }
    uint8_t *text = py_reserve_bytes(cx, buffer, 2 * total_count);
    int remaining = (group_size == 3 ? (total_count - 1) % 3 : (total_count - 1) % 4) + 1;
    for (int64_t index = count - total_count; index < count; index++, remaining--) {
        if (!remaining) *text++ = separator, remaining = group_size;
        *text++ = index < 0 ? '0' : digits[index];
    }
    buffer->size = text - buffer->bytes;
}

/* A number at the end of a buffer: a sign and a base prefix, the whole digits, and the rest. */
typedef struct {
    int64_t start, digits_start, digits_end;
    int group_size, min_digit_count;
} number_layout;

/* Rewrites the number with its separators and padding. */
PY_INLINE void lay_out_number(py_context *cx, py_buffer *buffer, number_layout number,
                           const format_spec *spec) {
    int64_t size = buffer->size - number.start, prefix_size = number.digits_start - number.start;
    int64_t count = number.digits_end - number.digits_start, fraction_count = 0;
    uint8_t storage[64], *prefix = size <= 64 ? storage : py_allocate(cx, size);
    py_copy_bytes(prefix, buffer->bytes + number.start, size);
    buffer->size = number.start;
    const uint8_t *digits = prefix + prefix_size, *rest = digits + count, *end = prefix + size;
    if (spec->fraction_separator && rest < end && *rest == '.')
        while (rest + 1 + fraction_count < end && is_ascii_digit(rest[1 + fraction_count]))
            fraction_count++;

    /* The width that remains for the whole digits and their separators. */
    int64_t width = spec->width - (size - count) - (fraction_count - 1) / 3;
    int64_t total_count = count > number.min_digit_count ? count : number.min_digit_count;
    uint8_t separator = count ? spec->separator : 0;
    if (separator && spec->fill == '0' && spec->align == '=' && width > total_count) {
        int64_t filling_count = width - (width - 1) / (number.group_size + 1);
        if (filling_count > total_count) total_count = filling_count;
    }
    int64_t padding = width - total_count;
    if (separator && padding > 0) padding -= (total_count - 1) / number.group_size;
    int64_t left_padding = get_left_padding(spec, padding);

    if (spec->align != '=') write_fill(cx, buffer, spec->fill, left_padding);
    py_write_bytes(cx, buffer, prefix, prefix_size);
    if (spec->align == '=') write_fill(cx, buffer, spec->fill, left_padding);
    write_grouped(cx, buffer, digits, count, total_count, separator, number.group_size);
    for (int64_t group_size = 4; fraction_count > 3; fraction_count -= 3, group_size = 3) {
        py_write_bytes(cx, buffer, rest, group_size); /* the first includes the point */
        py_write_byte(cx, buffer, spec->fraction_separator);
        rest += group_size;
    }
    py_write_bytes(cx, buffer, rest, end - rest);
    write_fill(cx, buffer, spec->fill, padding - left_padding);
}

static inline void write_sign(py_context *cx, py_buffer *buffer, bool is_negative, uint8_t sign) {
    *py_reserve_bytes(cx, buffer, 1) = is_negative ? '-' : sign;
    buffer->size += is_negative | (sign && sign != '-');
}

static inline void apply_case(py_buffer *buffer, int64_t start, uint8_t type) {
    if (type < 'A' || type > 'Z') return;
    for (uint8_t *byte = buffer->bytes + start; byte < buffer->bytes + buffer->size; byte++)
        *byte -= (*byte >= 'a') * 32;
}

/* Writes `value` with leading zeros if it is an int below 10**8 and `width` is at most 8. */
PY_INLINE bool write_short_int(py_context *cx, py_buffer *buffer, py_value value, int width) {
    if (!py_is(value, PY_INT) || (uint64_t)value.integer >= 100000000 || width > 8) return false;
    uint64_t digits = split_digits(value.integer);
    int size = 8 - (__builtin_ctzll(digits | 1ull << 56) >> 3);
    if (size < width) size = width;
    store_digits(py_reserve_bytes(cx, buffer, 8), digits >> 8 * (8 - size));
    buffer->size += size;
    return true;
}

void py_write_padded_int(py_context *cx, py_buffer *buffer, py_value value,
                         const format_spec *spec) {
    int base = spec->type == 'b' ? 2 : spec->type == 'o' ? 8 : (spec->type | 32) == 'x' ? 16 : 10;
    bool is_plain = base == 10 && !spec->sign && !spec->separator && spec->precision < 0;
    if (is_plain && (!spec->width || (spec->fill == '0' && spec->align == '=')) &&
        write_short_int(cx, buffer, value, spec->width))
        return;
    int64_t start = buffer->size;
    write_sign(cx, buffer, is_negative_int(value), spec->sign);
    if (spec->is_alternate && base != 10)
        py_write_bytes(cx, buffer, (uint8_t[]){'0', spec->type}, 2);
    int64_t digits_start = buffer->size;
    py_write_magnitude(cx, buffer, value, base);
    apply_case(buffer, start, spec->type);
    number_layout number = {start, digits_start, buffer->size, base == 10 ? 3 : 4, spec->precision};
    if (spec->separator || spec->precision > 0 || spec->width > buffer->size - start)
        lay_out_number(cx, buffer, number, spec);
}

static bool is_zero_text(const py_buffer *buffer, int64_t index) {
    while (index < buffer->size && (buffer->bytes[index] == '0' || buffer->bytes[index] == '.'))
        index++;
    return index == buffer->size || buffer->bytes[index] == 'e';
}

void py_write_padded_float(py_context *cx, py_buffer *buffer, double value,
                           const format_spec *spec) {
    int type = spec->type == '%'     ? 'f'
               : spec->type          ? spec->type | 32
               : spec->precision < 0 ? 'r'
                                     : 0;
    int64_t start = buffer->size;
    bool is_negative = signbit(value) && !isnan(value);
    write_sign(cx, buffer, is_negative, spec->sign);
    int64_t digits_start = buffer->size;
    py_write_float_magnitude(cx, buffer, spec->type == '%' ? value * 100 : value, type,
                             spec->precision < 0 ? 6 : spec->precision, spec->is_alternate);
    if (spec->coerces_negative_zero && is_negative && is_zero_text(buffer, digits_start)) {
        buffer->size = start;
        return py_write_padded_float(cx, buffer, 0, spec);
    }
    if (spec->type == '%') py_write_byte(cx, buffer, '%');
    apply_case(buffer, start, spec->type);
    if (!spec->separator && !spec->fraction_separator && spec->width <= buffer->size - start)
        return;
    int64_t digits_end = digits_start;
    while (digits_end < buffer->size && is_ascii_digit(buffer->bytes[digits_end])) digits_end++;
    lay_out_number(cx, buffer, (number_layout){start, digits_start, digits_end, 3, 0}, spec);
}

py_value py_convert_to_char(py_context *cx, py_value value) {
    uint64_t code_point = py_narrow_int(cx, value);
    if (code_point > 0x10FFFF || code_point >> 11 == 0xD800 >> 11)
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return py_box_char(cx, code_point);
}

/* Returns false if `spec` is not valid for `value`, a str or a number. */
static inline bool write_with_spec(py_context *cx, py_buffer *buffer, py_value value,
                                   const format_spec *spec) {
    bool has_number_options = spec->sign || spec->is_alternate || spec->separator;
    bool is_float_type = (spec->type | 32) >= 'e' && (spec->type | 32) <= 'g';
    if (py_is(value, PY_STR)) {
        if (has_number_options || spec->coerces_negative_zero || spec->align == '=') return false;
        if (spec->type && spec->type != 's') return false;
        return py_write_padded_str(cx, buffer, value, spec), true;
    }
    if (is_float_type || spec->type == '%' || (!spec->type && py_is(value, PY_FLOAT)))
        return py_write_padded_float(cx, buffer, py_convert_to_float(cx, value), spec), true;
    if (py_is(value, PY_FLOAT) || spec->precision >= 0 || spec->coerces_negative_zero) return false;
    switch (spec->type) {
    case 'c':
        if (has_number_options) return false;
        return py_write_padded_str(cx, buffer, py_convert_to_char(cx, value), spec), true;
    case 'b':
    case 'o':
    case 'x':
    case 'X':
        if (spec->separator == ',') return false;
        /* fall through */
    case 'd':
    case 0: return py_write_padded_int(cx, buffer, value, spec), true;
    default: return false;
    }
}

void py_write_formatted(py_context *cx, py_buffer *buffer, py_value value, py_value spec) {
    if (py_is_any(value, ARRAY_KINDS)) return py_write_array_formatted(cx, buffer, value, spec);
    if (!py_get_size(spec)) return py_write_str(cx, buffer, value);
    /* Specs such as ".2f" and "02d" are the most common. */
    if (py_get_size(spec) == 3 && is_ascii_digit(spec.bytes[1])) {
        int first = spec.bytes[0], count = spec.bytes[1] - '0', last = spec.bytes[2];
        if (first == '.' && last == 'f' && py_is(value, PY_FLOAT))
            return py_write_fixed(cx, buffer, value.real, count);
        if (first == '0' && last == 'd' && write_short_int(cx, buffer, value, count)) return;
    }
    if (py_is_any(value, PY_INTEGERS | PY_BIT(PY_FLOAT) | PY_BIT(PY_STR))) {
        format_spec parsed = parse_spec(cx, spec, !py_is(value, PY_STR));
        if (!write_with_spec(cx, buffer, value, &parsed)) py_raise(cx, PY_VALUE_ERROR);
    } else if (py_is_any(value, DATETIME_KINDS))
        py_write_datetime_formatted(cx, buffer, value, spec);
    else if (py_is(value, PY_DECIMAL))
        py_write_decimal_formatted(cx, buffer, value, spec);
    else if (py_is(value, PY_UUID))
        py_write_uuid_formatted(cx, buffer, value, spec);
    else
        py_raise(cx, PY_TYPE_ERROR);
}

py_value py_format_value(py_context *cx, py_value value, py_value spec) {
    if (!py_get_size(spec) && !py_is_any(value, ARRAY_KINDS))
        return py_convert_to_text(cx, value, 's');
    py_buffer buffer = py_create_text_buffer(cx, 0);
    py_write_formatted(cx, &buffer, value, spec);
    return py_finish_text(cx, &buffer, is_ascii_when_formatted(value, spec));
}
