/* A parsed format spec, which format() and the % operator both produce. */
#ifndef IODC_FORMAT_SPEC_H
#define IODC_FORMAT_SPEC_H
#include "number_text.h"

/* A member that the spec omits is 0, except `precision`, which is -1. */
typedef struct {
    int32_t fill, width, precision;
    uint8_t align, sign, separator, fraction_separator, type;
    bool is_alternate, coerces_negative_zero;
} format_spec;

/* Consumes a width, a precision or an index. Returns -1 if there is no digit at `cursor`. */
PY_INLINE int32_t read_count(py_context *cx, const uint8_t **cursor, const uint8_t *end) {
    if (*cursor == end || !is_ascii_digit(**cursor)) return -1;
    int32_t count = 0;
    for (; *cursor < end && is_ascii_digit(**cursor); ++*cursor) {
        count = count * 10 + (**cursor - '0');
        if (count > 100000000) py_fall_back(cx, PY_FALLBACK_MEMORY);
    }
    return count;
}

/* Consumes the next byte and returns it if it is one of `choices`, a literal. Else returns 0. */
#define READ_CHOICE(cursor, end, choices) read_choice(cursor, end, choices, sizeof choices - 1)
PY_INLINE uint8_t read_choice(const uint8_t **cursor, const uint8_t *end, const char *choices,
                              int count) {
    if (*cursor == end) return 0;
#pragma GCC unroll 8
    for (int i = 0; i < count; i++)
        if (**cursor == choices[i]) return *(*cursor)++;
    return 0;
}

/* These do not validate `spec`. For an int, the precision is the minimum number of digits. */
void py_write_padded_str(py_context *cx, py_buffer *buffer, py_value text, const format_spec *spec);
void py_write_padded_int(py_context *cx, py_buffer *buffer, py_value value,
                         const format_spec *spec);
void py_write_padded_float(py_context *cx, py_buffer *buffer, double value,
                           const format_spec *spec);
/* Returns chr(value) for the type 'c'. */
py_value py_convert_to_char(py_context *cx, py_value value);

/* Returns str(value), repr(value) or ascii(value), for the `conversion` 's', 'r' or 'a'. */
py_value py_convert_to_text(py_context *cx, py_value value, int conversion);

/* Returns a buffer whose capacity suffices for typical text, plus `extra_size`. */
PY_INLINE py_buffer py_create_text_buffer(py_context *cx, int64_t extra_size) {
    return (py_buffer){py_allocate(cx, 128 + extra_size), 0, 128 + extra_size};
}

/* Returns true only if the text of `value` is ASCII, apart from a fill or the type 'c'. */
PY_INLINE bool has_ascii_text(py_value value) {
    return py_get_tag(value) <= PY_FLOAT || (py_is(value, PY_STR) && py_is_ascii(value));
}

PY_INLINE bool is_ascii_when_formatted(py_value value, py_value spec) {
    int64_t size = py_get_size(spec);
    return has_ascii_text(value) && (!size || (py_is_ascii(spec) && spec.bytes[size - 1] != 'c'));
}

/* As py_finish_str, and returns the unused capacity to the arena. Scanning bytes that were just
   stored stalls the CPU, so that is skipped if `is_known_ascii`. */
PY_INLINE py_value py_finish_text(py_context *cx, const py_buffer *buffer, bool is_known_ascii) {
    if (buffer->bytes + buffer->capacity == cx->top) cx->top = buffer->bytes + buffer->size;
    return is_known_ascii ? py_make_str(buffer->bytes, buffer->size, true) : py_finish_str(buffer);
}

/* The families of kinds that have their own functions for text. */
#define DATETIME_KINDS (2 * PY_BIT(PY_TIMEZONE) - PY_BIT(PY_DATE))
#define ARRAY_KINDS (PY_NUMPY_NUMBERS | (2 * PY_BIT(PY_SPARSE_VECTOR) - PY_BIT(PY_NDARRAY)))
#endif
