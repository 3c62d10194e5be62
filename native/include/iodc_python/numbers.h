/* Ints of any size and floats: conversion to and from text, rounding, order and hashes. */
#ifndef IODC_PYTHON_NUMBERS_H
#define IODC_PYTHON_NUMBERS_H
#include <iodc_python.h>

/* A bigint's block is its magnitude in 64-bit limbs, least significant first; the last is not 0. */
enum { PY_NEGATIVE = 1 << 10 };
#define PY_INTEGERS (PY_BIT(PY_BOOL) | PY_BIT(PY_INT) | PY_BIT(PY_BIGINT))
#define PY_FLOATS (PY_BIT(PY_FLOAT) | PY_BIT(PY_NP_FLOAT32) | PY_BIT(PY_NP_FLOAT64))
#define PY_NUMPY_NUMBERS (2 * PY_BIT(PY_NP_FLOAT64) - PY_BIT(PY_NP_BOOL))

/* 10**0 to 10**22, which are exact. */
extern const double py_powers_of_ten[23];

PY_INLINE uint64_t py_get_float_bits(double value) { return py_make_float(value).integer; }

/* Returns an int, and falls back for a bigint. */
PY_INLINE int64_t py_narrow_int(py_context *cx, py_value value) {
    if (PY_UNLIKELY(py_is(value, PY_BIGINT))) py_fall_back(cx, PY_FALLBACK_OVERFLOW);
    return value.integer;
}

/* Returns a bool, an int or a bigint modulo 2**64. */
PY_INLINE uint64_t py_get_low_word(py_value value) {
    if (PY_LIKELY(!py_is(value, PY_BIGINT))) return value.integer;
    return value.meta & PY_NEGATIVE ? -py_load_word(value.bytes) : py_load_word(value.bytes);
}

void py_write_int(py_context *cx, py_buffer *buffer, int64_t value);
/* repr(value), with `inf`, `-inf` and `nan`. */
void py_write_float_repr(py_context *cx, py_buffer *buffer, double value);
/* "%.*f" % (precision, value). */
void py_write_fixed(py_context *cx, py_buffer *buffer, double value, int precision);

/* Returns the digits of repr(value), which is digits * 10**exponent, without trailing zeros.
   `value` must be finite and positive. */
uint64_t py_find_shortest_digits(double value, int *exponent);

/* Returns whether all of `bytes` is an ASCII float literal, and stores it correctly rounded. It may
   have a sign, or be inf, infinity or nan in any case, but has no spaces or underscores. */
bool py_parse_float(const uint8_t *bytes, int64_t size, double *result);
/* Returns an int or a bigint. `digits` are ASCII, and all valid in `base`, from 2 to 36. */
py_value py_parse_digits(py_context *cx, const uint8_t *digits, int64_t size, int base,
                         bool is_negative);

/* int(text) of a str or bytes. It falls back if the result is a bigint. */
int64_t py_int_from_text(py_context *cx, py_value text);

PY_INLINE int64_t py_int_from_char(py_context *cx, int32_t code_point) {
    if (PY_LIKELY(code_point >= '0' && code_point <= '9')) return code_point - '0';
    return py_int_from_text(cx, py_box_char(cx, code_point));
}

/* For bools, ints, bigints and floats. The order is exact: -1, 0, 1, or 2 if either is NaN. */
int py_order_numbers(py_context *cx, py_value a, py_value b);
/* hash(value). It falls back for NaN, whose hash is its address. */
int64_t py_hash_number(py_context *cx, py_value value);
/* float(value) of a bool, an int, a bigint, a float or a NumPy number. Raises OverflowError. */
double py_convert_to_float(py_context *cx, py_value value);
/* int(value), as an int or a bigint. Raises ValueError or OverflowError if it is not finite. */
py_value py_truncate_float(py_context *cx, double value);

/* round(value, ndigits). Raises OverflowError, but only if `ndigits` is negative. */
double py_round_float(py_context *cx, double value, int64_t ndigits);
int64_t py_round_int(py_context *cx, int64_t value, int64_t ndigits);

/* py_round_float, with the common case inline. */
PY_INLINE double py_round_to_digits(py_context *cx, double value, int64_t ndigits) {
    if (PY_LIKELY((uint64_t)ndigits <= 22)) {
        double scale = py_powers_of_ten[ndigits], scaled = __builtin_fabs(value) * scale;
        double rounded = scaled + 0x1p52 - 0x1p52;
        /* Rounding is monotonic, so the exact product is on the same side of every tie. */
        if (PY_LIKELY(scaled < 0x1p51 && __builtin_fabs(scaled - rounded) < 0.5))
            return __builtin_copysign(rounded / scale, value);
    }
    return py_round_float(cx, value, ndigits);
}

/* a / b, correctly rounded. Raises ZeroDivisionError. */
double py_divide_ints(py_context *cx, int64_t a, int64_t b);

/* bin(value), oct(value) or hex(value). */
py_value py_format_with_prefix(py_context *cx, py_value value, int base);
py_value py_math_factorial(py_context *cx, int64_t n);
#endif
