/* The `statistics` module, which computes with exact fractions and rounds once. Too few values,
   whose StatisticsError is not modeled, fall back. */
#include "bigint.h"
#include <math.h>

double py_bigint_truediv(py_context *cx, py_value a, py_value b);
py_value py_bigint_isqrt(py_context *cx, py_value n);
double py_math_fsum(py_context *cx, py_value seq);

/* Bounds the exponents, so that no result is subnormal or infinite. */
enum { MAX_EXPONENT = 400, ROOT_BIT_COUNT = 60 };

/* The sums of the values and of their squares, with each value multiplied by 2**scale. */
typedef struct {
    py_value sum, square_sum;
    int64_t count, scale;
    bool has_float;
} exact_sums;

/* Returns `mantissa`, where `number` is mantissa * 2**exponent and the exponent is not positive. */
static py_value split_number(py_context *cx, py_value number, int *exponent) {
    *exponent = 0;
    if (py_is(number, PY_INT) || py_is(number, PY_BOOL)) return py_make_int(number.integer);
    if (!py_is(number, PY_FLOAT) || !isfinite(number.real))
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    if (number.real == 0) return py_make_int(0);
    int64_t mantissa = frexp(number.real, exponent) * 0x1p53;
    if (__builtin_abs(*exponent) > MAX_EXPONENT) py_fall_back(cx, PY_FALLBACK_OVERFLOW);
    int zero_count = __builtin_ctzll(mantissa), shift = *exponent - 53 + zero_count;
    py_value odd_part = py_make_int(mantissa >> zero_count);
    *exponent = shift < 0 ? shift : 0;
    return shift > 0 ? py_bigint_lshift(cx, odd_part, shift) : odd_part;
}

static py_span get_data_items(py_context *cx, py_value data, int64_t min_count) {
    py_span items = py_get_items(cx, data);
    if (items.size < min_count) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return items;
}

static exact_sums compute_sums(py_context *cx, py_span items, bool needs_squares) {
    exact_sums sums = {py_make_int(0), py_make_int(0), items.size, 0, false};
    for (int64_t i = 0; i < items.size; i++) {
        int exponent;
        py_value term = split_number(cx, items.items[i], &exponent);
        int64_t shift = exponent + sums.scale;
        if (shift < 0) {
            sums.sum = py_bigint_lshift(cx, sums.sum, -shift);
            sums.square_sum = py_bigint_lshift(cx, sums.square_sum, -2 * shift);
            sums.scale = -exponent;
        } else if (shift)
            term = py_bigint_lshift(cx, term, shift);
        sums.has_float |= py_is(items.items[i], PY_FLOAT);
        sums.sum = py_bigint_add(cx, sums.sum, term);
        if (needs_squares)
            sums.square_sum = py_bigint_add(cx, sums.square_sum, py_bigint_mul(cx, term, term));
    }
    return sums;
}

/* The result for ints is an int if it is whole. */
static py_value convert_fraction(py_context *cx, py_value numerator, py_value denominator,
                                 bool has_float) {
    if (!has_float && is_zero_int(py_bigint_mod(cx, numerator, denominator)))
        return py_bigint_floordiv(cx, numerator, denominator);
    return py_make_float(py_bigint_truediv(cx, numerator, denominator));
}

/* The integer root has more bits than a double, and its last bit records any remainder. */
static double compute_fraction_root(py_context *cx, py_value numerator, py_value denominator) {
    if (is_zero_int(numerator)) return 0;
    int64_t bit_count =
        get_bit_length(UNPACK_INT(numerator)) - get_bit_length(UNPACK_INT(denominator));
    int64_t shift = ROOT_BIT_COUNT - bit_count / 2;
    if (shift > 0) numerator = py_bigint_lshift(cx, numerator, 2 * shift);
    else denominator = py_bigint_lshift(cx, denominator, -2 * shift);
    py_value root = py_bigint_isqrt(cx, py_bigint_floordiv(cx, numerator, denominator));
    py_value product = py_bigint_mul(cx, py_bigint_mul(cx, root, root), denominator);
    return ldexp(root.integer | (py_order_numbers(cx, product, numerator) != 0), -shift);
}

py_value py_statistics_mean(py_context *cx, py_value data) {
    exact_sums sums = compute_sums(cx, get_data_items(cx, data, 1), false);
    py_value denominator = py_bigint_lshift(cx, py_make_int(sums.count), sums.scale);
    return convert_fraction(cx, sums.sum, denominator, sums.has_float);
}

double py_statistics_fmean(py_context *cx, py_value data) {
    py_span items = get_data_items(cx, data, 1);
    return py_math_fsum(cx, py_make_object(PY_TUPLE, items.items, items.size)) / items.size;
}

static py_value compute_spread(py_context *cx, py_value data, int ddof, bool is_root) {
    exact_sums sums = compute_sums(cx, get_data_items(cx, data, 1 + ddof), true);
    py_value scaled_sum = py_bigint_mul(cx, py_make_int(sums.count), sums.square_sum);
    py_value numerator = py_bigint_sub(cx, scaled_sum, py_bigint_mul(cx, sums.sum, sums.sum));
    py_value denominator =
        py_bigint_lshift(cx, py_make_int(sums.count * (sums.count - ddof)), 2 * sums.scale);
    if (is_root) return py_make_float(compute_fraction_root(cx, numerator, denominator));
    return convert_fraction(cx, numerator, denominator, sums.has_float);
}

py_value py_statistics_variance(py_context *cx, py_value data) {
    return compute_spread(cx, data, 1, false);
}

py_value py_statistics_pvariance(py_context *cx, py_value data) {
    return compute_spread(cx, data, 0, false);
}

double py_statistics_stdev(py_context *cx, py_value data) {
    return compute_spread(cx, data, 1, true).real;
}

double py_statistics_pstdev(py_context *cx, py_value data) {
    return compute_spread(cx, data, 0, true).real;
}
