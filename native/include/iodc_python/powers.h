/* `**` and math.pow. */
#ifndef IODC_PYTHON_POWERS_H
#define IODC_PYTHON_POWERS_H
#include <iodc_python/numbers.h>

/* Falls back if `exponent` is negative, since the result is then a float. */
PY_INLINE int64_t py_pow_int(py_context *cx, int64_t base, int64_t exponent) {
    if (PY_UNLIKELY(exponent < 0)) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    int64_t result = 1;
    bool has_overflow = false;
    for (; exponent; exponent >>= 1) {
        if (exponent & 1) has_overflow |= __builtin_mul_overflow(result, base, &result);
        if (exponent > 1) has_overflow |= __builtin_mul_overflow(base, base, &base);
    }
    if (PY_UNLIKELY(has_overflow)) py_fall_back(cx, PY_FALLBACK_OVERFLOW);
    return result;
}

py_value py_bigint_pow(py_context *cx, py_value base, int64_t exponent);
py_value py_pow_modulo(py_context *cx, py_value base, py_value exponent, py_value modulus);

/* Calls libm's pow, and raises what `**` does if `is_operator`, else what math.pow does. */
double py_call_pow(py_context *cx, double base, double exponent, bool is_operator);

/* For results from 2**-100 to 2**100, the error analysis of glibc's pow gives a bound of 0.515 ULP.
   So pow rounds correctly unless the exact result is within 1/64 ULP of a tie. */
#ifdef __GLIBC__
#define PY_HAS_POW_ERROR_BOUND true
#else
#define PY_HAS_POW_ERROR_BOUND false
#endif

PY_INLINE uint64_t py_get_significand(double value) {
    return (py_get_float_bits(value) & ((1ull << 52) - 1)) | 1ull << 52;
}

/* Returns true only if pow(x, 2) is x * x. */
PY_INLINE bool py_is_square_unambiguous(double x) {
    uint64_t significand = py_get_significand(x), exponent = py_get_float_bits(x) >> 52 & 0x7FF;
    /* The bits that rounding discards. The square has one more from sqrt(2) * 2**52. */
    uint64_t fraction = significand * significand << (12 - (significand >= 0x16A09E667F3BCD));
    return (fraction - (31ull << 58) > 1ull << 59 && exponent - (1023 - 50) < 100) || x == 0;
}

/* Returns true only if pow(x, 0.5) is `root`, which is sqrt(x). */
PY_INLINE bool py_is_root_unambiguous(double x, double root) {
    uint64_t significand = py_get_significand(root), exponent = py_get_float_bits(x) >> 52;
    /* The error of `root` in ULPs, times twice its significand. */
    uint64_t residual =
        (py_get_significand(x) << (53 - (exponent & 1))) - significand * significand;
    uint64_t limit = significand - significand / 32;
    return residual + limit < 2 * limit && exponent - (1023 - 200) < 400;
}

PY_INLINE double py_pow_float(py_context *cx, double base, double exponent, bool is_operator) {
    if (PY_HAS_POW_ERROR_BOUND && exponent == 2 && PY_LIKELY(py_is_square_unambiguous(base)))
        return base * base;
    if (PY_HAS_POW_ERROR_BOUND && exponent == 0.5 && base > 0) {
        double root = __builtin_sqrt(base);
        if (PY_LIKELY(py_is_root_unambiguous(base, root))) return root;
    }
    return py_call_pow(cx, base, exponent, is_operator);
}
#endif
