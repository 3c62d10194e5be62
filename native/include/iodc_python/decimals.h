/* Finite decimal.Decimal values, in the default context: 28 digits, rounded half to even.

   The block is the coefficient, in little-endian 64-bit limbs: at least one, and no leading zero.
   `meta` has the sign, and the exponent in bits 16 to 31. The inline functions handle coefficients
   of one limb. Those have at most 20 digits, so they need no rounding. */
#ifndef IODC_PYTHON_DECIMALS_H
#define IODC_PYTHON_DECIMALS_H
#include <iodc_python.h>

enum { PY_DECIMAL_NEGATIVE = 1 << 8, PY_DECIMAL_MAX_EXPONENT = 9999 };

bool py_compare_decimal(py_context *cx, py_value a, py_value b, py_comparison comparison);
int64_t py_hash_decimal(py_context *cx, py_value value);
void py_write_decimal_str(py_context *cx, py_buffer *buffer, py_value value);
void py_write_decimal_repr(py_context *cx, py_buffer *buffer, py_value value);
void py_write_decimal_formatted(py_context *cx, py_buffer *buffer, py_value value, py_value spec);
/* Rounds `value` to `scale` as Spark does. Returns false if it exceeds `precision` digits. */
bool py_store_decimal(py_context *cx, py_value value, int precision, int scale, __int128 *unscaled);
double py_decimal_to_float(py_context *cx, py_value value);
py_value py_decimal_to_int(py_context *cx, py_value value);
/* Returns `value` rounded to the context, with this sign unless it is zero. */
py_value py_apply_decimal_sign(py_context *cx, py_value value, bool is_negative);
/* An operand may also be an int, a bool or a bigint. */
py_value py_add_wide_decimals(py_context *cx, py_value a, py_value b, bool is_subtraction);
py_value py_multiply_wide_decimals(py_context *cx, py_value a, py_value b);
py_value py_divide_decimals(py_context *cx, py_value a, py_value b);
/* Returns a // b or a % b, which truncate toward zero. */
py_value py_divide_decimals_to_integer(py_context *cx, py_value a, py_value b, bool is_remainder);
/* Returns -1, 0 or 1. */
int py_order_wide_decimals(py_context *cx, py_value a, py_value b);

extern const uint64_t py_decimal_powers[20];

PY_INLINE int py_get_decimal_exponent(py_value value) { return (int16_t)(value.meta >> 16); }
PY_INLINE bool py_is_decimal_negative(py_value value) { return value.meta & PY_DECIMAL_NEGATIVE; }
PY_INLINE bool py_is_decimal_truthy(py_context *cx, py_value value) {
    return py_get_size(value) > 8 || py_load_word(value.bytes);
}

PY_INLINE py_value py_make_decimal(py_context *cx, bool is_negative, const uint64_t *limbs,
                                   int limb_count, int64_t exponent) {
    if (PY_UNLIKELY(exponent < -PY_DECIMAL_MAX_EXPONENT || exponent > PY_DECIMAL_MAX_EXPONENT))
        py_fall_back(cx, PY_FALLBACK_OVERFLOW);
    uint64_t flags = is_negative * PY_DECIMAL_NEGATIVE | (uint64_t)(uint16_t)exponent << 16;
    return py_make_object(PY_DECIMAL | flags, limbs, 8 * limb_count);
}

PY_INLINE py_value py_new_decimal(py_context *cx, bool is_negative, unsigned __int128 coefficient,
                                  int64_t exponent) {
    uint64_t *limbs = py_allocate(cx, 16);
    limbs[0] = coefficient, limbs[1] = coefficient >> 64;
    return py_make_decimal(cx, is_negative, limbs, coefficient >> 64 ? 2 : 1, exponent);
}

PY_INLINE py_value py_load_decimal(py_context *cx, __int128 unscaled, int scale) {
    return py_new_decimal(cx, unscaled < 0, unscaled < 0 ? -unscaled : unscaled, -scale);
}

typedef struct {
    uint64_t coefficient;
    int exponent;
    bool is_negative;
} py_small_decimal;

/* Returns whether `value` is an int, or a decimal of one limb. */
PY_INLINE bool py_unpack_small_decimal(py_value value, py_small_decimal *result) {
    if (py_is(value, PY_DECIMAL)) {
        *result = (py_small_decimal){py_load_word(value.bytes), py_get_decimal_exponent(value),
                                     py_is_decimal_negative(value)};
        return py_get_size(value) == 8;
    }
    bool is_negative = value.integer < 0;
    *result = (py_small_decimal){is_negative ? -value.integer : value.integer, 0, is_negative};
    return py_is(value, PY_INT);
}

/* Unpacks both operands with the lower of their exponents. Returns whether they fit one limb. */
PY_INLINE bool py_align_small_decimals(py_value a, py_value b, py_small_decimal *x,
                                       py_small_decimal *y) {
    if (!py_unpack_small_decimal(a, x) || !py_unpack_small_decimal(b, y)) return false;
    int shift = x->exponent - y->exponent;
    if (!shift) return true;
    if (shift < -19 || shift > 19) return false;
    if (shift < 0)
        return !__builtin_mul_overflow(y->coefficient, py_decimal_powers[-shift], &y->coefficient);
    x->exponent = y->exponent;
    return !__builtin_mul_overflow(x->coefficient, py_decimal_powers[shift], &x->coefficient);
}

PY_INLINE __int128 py_get_signed_coefficient(py_small_decimal value) {
    return value.is_negative ? -(__int128)value.coefficient : value.coefficient;
}

PY_INLINE py_value py_add_decimals(py_context *cx, py_value a, py_value b, bool is_subtraction) {
    py_small_decimal x, y;
    if (PY_UNLIKELY(!py_align_small_decimals(a, b, &x, &y)))
        return py_add_wide_decimals(cx, a, b, is_subtraction);
    y.is_negative ^= is_subtraction;
    __int128 sum = py_get_signed_coefficient(x) + py_get_signed_coefficient(y);
    return py_new_decimal(cx, sum < 0 || (x.is_negative && y.is_negative), sum < 0 ? -sum : sum,
                          x.exponent);
}

PY_INLINE py_value py_multiply_decimals(py_context *cx, py_value a, py_value b) {
    py_small_decimal x, y;
    if (PY_LIKELY(py_unpack_small_decimal(a, &x) && py_unpack_small_decimal(b, &y))) {
        unsigned __int128 product = (unsigned __int128)x.coefficient * y.coefficient;
        if (PY_LIKELY(!(product >> 93))) /* 2**93 < 10**28 */
            return py_new_decimal(cx, x.is_negative != y.is_negative, product,
                                  x.exponent + y.exponent);
    }
    return py_multiply_wide_decimals(cx, a, b);
}

/* Returns -1, 0 or 1. */
PY_INLINE int py_order_decimals(py_context *cx, py_value a, py_value b) {
    py_small_decimal x, y;
    if (PY_UNLIKELY(!py_align_small_decimals(a, b, &x, &y)))
        return py_order_wide_decimals(cx, a, b);
    __int128 left = py_get_signed_coefficient(x), right = py_get_signed_coefficient(y);
    return (left > right) - (left < right);
}
#endif
