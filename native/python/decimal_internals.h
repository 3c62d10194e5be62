/* Decimals with a coefficient of several limbs, unpacked for arithmetic. */
#ifndef IODC_PYTHON_DECIMAL_INTERNALS_H
#define IODC_PYTHON_DECIMAL_INTERNALS_H
#include <iodc_python/decimals.h>
#include <iodc_python/numbers.h>

typedef unsigned __int128 uint128_t;

/* A longer coefficient falls back. This holds the exact value of any float from 1e-150 up. */
enum { MAX_LIMB_COUNT = 24, MAX_DIGIT_COUNT = 20 * MAX_LIMB_COUNT, LIMB_DIGITS = 19 };

typedef struct {
    bool is_negative;
    int count; /* of limbs: 0 for zero, and the last is not 0 */
    int64_t exponent;
    uint64_t limbs[MAX_LIMB_COUNT];
} wide_decimal;

typedef enum {
    ROUND_HALF_EVEN,
    ROUND_HALF_UP,
    ROUND_HALF_DOWN,
    ROUND_DOWN,
    ROUND_UP,
    ROUND_FLOOR,
    ROUND_CEILING,
    ROUND_05UP,
} rounding_mode;

/* `value` is a decimal, a bool, an int, a bigint or a finite float. The result is exact. */
void py_unpack_decimal(py_context *cx, py_value value, wide_decimal *result);
py_value py_pack_decimal(py_context *cx, const wide_decimal *value);
/* Gives `value` this exponent, by rounding or by appending zeros. */
void py_rescale_decimal(py_context *cx, wide_decimal *value, int64_t exponent, rounding_mode mode);

PY_INLINE void append_limb(py_context *cx, wide_decimal *value, uint64_t limb) {
    if (value->count == MAX_LIMB_COUNT) py_fall_back(cx, PY_FALLBACK_OVERFLOW);
    value->limbs[value->count++] = limb;
}

/* Sets the coefficient to coefficient * factor + addend. `factor` is not 0. */
PY_INLINE void multiply_add(py_context *cx, wide_decimal *value, uint64_t factor, uint64_t addend) {
    for (int index = 0; index < value->count; index++) {
        uint128_t product = (uint128_t)value->limbs[index] * factor + addend;
        value->limbs[index] = product, addend = product >> 64;
    }
    if (addend) append_limb(cx, value, addend);
}

PY_INLINE void trim_limbs(wide_decimal *value) {
    while (value->count && !value->limbs[value->count - 1]) value->count--;
}

/* Divides the coefficient, and returns the remainder. */
PY_INLINE uint64_t divide_by_limb(wide_decimal *value, uint64_t divisor) {
    uint64_t remainder = 0;
    for (int index = value->count; index--;) {
        uint64_t limb = value->limbs[index];
        uint64_t quotient =
            remainder ? ((uint128_t)remainder << 64 | limb) / divisor : limb / divisor;
        value->limbs[index] = quotient, remainder = limb - quotient * divisor;
    }
    trim_limbs(value);
    return remainder;
}
#endif
