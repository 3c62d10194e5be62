/* Powers, rounding and number theory of ints. */
#include <iodc_python/powers.h>
#include <math.h>

#include "bigint.h"

int64_t py_round_int(py_context *cx, int64_t value, int64_t ndigits) {
    if (ndigits >= 0) return value;
    if (ndigits < -1000) py_fall_back(cx, PY_FALLBACK_MEMORY); /* CPython computes 10**-ndigits */
    if (ndigits < -19) return 0;
    uint64_t unit = py_powers_of_ten[-ndigits], magnitude = get_magnitude(value);
    uint64_t count = magnitude / unit;
    __int128 rounded = (__int128)(count + (magnitude % unit + (count & 1) > unit / 2)) * unit;
    return py_narrow_int(cx, py_box_wide_int(cx, value < 0 ? -rounded : rounded));
}

py_value py_bigint_pow(py_context *cx, py_value base, int64_t exponent) {
    if (exponent < 0) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    py_value result = py_make_int(1);
    for (; exponent; exponent >>= 1) {
        if (exponent & 1) result = py_bigint_mul(cx, result, base);
        if (exponent > 1) base = py_bigint_mul(cx, base, base);
    }
    return result;
}

static py_value invert_modulo(py_context *cx, py_value value, py_value modulus) {
    py_value coefficient = py_make_int(1), next_coefficient = py_make_int(0);
    while (!is_zero_int(modulus)) {
        py_value product =
            py_bigint_mul(cx, py_bigint_floordiv(cx, value, modulus), next_coefficient);
        py_value difference = py_bigint_sub(cx, coefficient, product);
        py_value remainder = py_bigint_mod(cx, value, modulus);
        value = modulus, modulus = remainder;
        coefficient = next_coefficient, next_coefficient = difference;
    }
    if (py_is(value, PY_BIGINT) || value.integer != 1) py_raise(cx, PY_VALUE_ERROR);
    return coefficient;
}

/* `a` and `b` are from 0 to `modulus`. */
PY_INLINE py_value multiply_modulo(py_context *cx, py_value a, py_value b, py_value modulus) {
    if (py_is(modulus, PY_BIGINT)) return py_bigint_mod(cx, py_bigint_mul(cx, a, b), modulus);
    uint128 product = (uint128)(uint64_t)a.integer * (uint64_t)b.integer;
    uint64_t divisor = modulus.integer;
    return py_make_int(product >> 64 ? product % divisor : (uint64_t)product % divisor);
}

py_value py_pow_modulo(py_context *cx, py_value base, py_value exponent, py_value modulus) {
    if (is_zero_int(modulus)) return py_raise(cx, PY_VALUE_ERROR), py_make_int(0);
    py_value divisor = py_bigint_abs(cx, modulus), result = py_make_int(1);
    if (is_negative_int(exponent)) base = invert_modulo(cx, base, divisor);
    base = py_bigint_mod(cx, base, divisor);
    bigint bits = UNPACK_INT(exponent);
    for (int64_t i = 0, count = get_bit_length(bits); i < count; i++) {
        if (bits.limbs[i / 64] >> i % 64 & 1) result = multiply_modulo(cx, result, base, divisor);
        base = multiply_modulo(cx, base, base, divisor);
    }
    return py_bigint_mod(cx, result, modulus);
}

/* Stein's binary algorithm. */
static uint64_t find_word_gcd(uint64_t a, uint64_t b) {
    if (!a || !b) return a | b;
    int shift = __builtin_ctzll(a | b);
    for (a >>= __builtin_ctzll(a); b;) {
        b >>= __builtin_ctzll(b);
        uint64_t smaller = a < b ? a : b;
        b = a + b - 2 * smaller, a = smaller;
    }
    return a << shift;
}

static py_value find_gcd(py_context *cx, py_value a, py_value b) {
    while (py_is(a, PY_BIGINT) || py_is(b, PY_BIGINT)) {
        if (is_zero_int(b)) return py_bigint_abs(cx, a);
        py_value remainder = py_bigint_mod(cx, a, b);
        a = b, b = remainder;
    }
    return py_box_wide_int(cx, find_word_gcd(get_magnitude(a.integer), get_magnitude(b.integer)));
}

int64_t py_math_gcd_pair(py_context *cx, int64_t a, int64_t b) {
    return py_narrow_int(cx, find_gcd(cx, py_make_int(a), py_make_int(b)));
}

py_value py_math_gcd(py_context *cx, py_value integers) {
    py_value result = py_make_int(0);
    for (int64_t i = 0; i < py_get_size(integers); i++)
        result = find_gcd(cx, result, integers.items[i]);
    return result;
}

py_value py_math_lcm(py_context *cx, py_value integers) {
    py_value result = py_make_int(1);
    for (int64_t i = 0; i < py_get_size(integers) && !is_zero_int(result); i++) {
        py_value item = py_bigint_abs(cx, integers.items[i]);
        result =
            py_bigint_mul(cx, result, py_bigint_floordiv(cx, item, find_gcd(cx, result, item)));
    }
    return result;
}

int64_t py_math_isqrt(py_context *cx, int64_t n) {
    if (n < 0) return py_raise(cx, PY_VALUE_ERROR), 0;
    uint64_t root = sqrt(n);
    return root - (root * root > (uint64_t)n);
}

py_value py_bigint_isqrt(py_context *cx, py_value n) {
    if (is_negative_int(n)) return py_raise(cx, PY_VALUE_ERROR), py_make_int(0);
    /* Newton's iteration decreases to the root from any start above it. */
    py_value root = py_bigint_lshift(cx, py_make_int(1), (get_bit_length(UNPACK_INT(n)) + 1) / 2);
    for (;;) {
        py_value sum = py_bigint_add(cx, root, py_bigint_floordiv(cx, n, root));
        py_value next = py_bigint_rshift(cx, sum, 1);
        if (py_order_numbers(cx, next, root) >= 0) return root;
        root = next;
    }
}

/* Returns the number of ways to choose `k` of `n` items. */
static py_value count_selections(py_context *cx, int64_t n, int64_t k, bool is_ordered) {
    if (n < 0 || k < 0) py_raise(cx, PY_VALUE_ERROR);
    if (k < 0 || k > n) return py_make_int(0);
    if (!is_ordered && k > n - k) k = n - k;
    int64_t index = 0, count = 1, product;
    for (; index < k && !__builtin_mul_overflow(count, n - index, &product); index++)
        count = is_ordered ? product : product / (index + 1);
    py_value result = py_make_int(count);
    for (; index < k; index++) {
        result = py_bigint_mul(cx, py_make_int(n - index), result);
        if (!is_ordered) result = py_bigint_floordiv(cx, result, py_make_int(index + 1));
    }
    return result;
}

py_value py_math_comb(py_context *cx, int64_t n, int64_t k) {
    return count_selections(cx, n, k, false);
}

py_value py_math_perm(py_context *cx, int64_t n, int64_t k) {
    return count_selections(cx, n, k, true);
}

py_value py_math_factorial(py_context *cx, int64_t n) { return py_math_perm(cx, n, n); }
