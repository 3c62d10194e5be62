/* What the lanes form of a Python function calls. The vectorizer reads this header and inlines its
   functions; no compiler does. frontend/c/intrinsics.py describes the `iodc_` functions, and
   iodc_lanes/python.h defines those that are declared here. */
#ifndef IODC_PYTHON_LANES_FORM_H
#define IODC_PYTHON_LANES_FORM_H
#include <iodc_python/containers.h>
#include <iodc_python/lanes_calls.h>
#include <iodc_python/powers.h>

typedef const py_value *py_items;
typedef const py_table_entry *py_entries;
typedef const uint8_t *py_bytes;
enum { IODC_BINARY, IODC_UTF8, IODC_CODE_POINTS };

bool iodc_vector_load_bit(int slot);
int8_t iodc_vector_load_int8_t(int slot);
int16_t iodc_vector_load_int16_t(int slot);
int32_t iodc_vector_load_int32_t(int slot);
int64_t iodc_vector_load_int64_t(int slot);
uint8_t iodc_vector_load_uint8_t(int slot);
uint16_t iodc_vector_load_uint16_t(int slot);
uint32_t iodc_vector_load_uint32_t(int slot);
float iodc_vector_load_float(int slot);
double iodc_vector_load_double(int slot);
int32_t iodc_vector_count_items(int capacity, int offsets, int offset_size, int validity);
int32_t iodc_vector_load_items(void *target, int capacity, int offsets, int offset_size, int values,
                               int size);
int32_t iodc_vector_load_text(void *target, int capacity, int offsets, int offset_size, int bytes,
                              int mode);

py_items iodc_scalar_get_constants(const uint8_t *encoded);

/* --- Conversions of integers below 2**51, which fit in the significand of 1.5 * 2**52 --- */

typedef union {
    int64_t integer;
    double real;
} py_word;

static inline double py_convert_small_int(int64_t value) {
    py_word word = {.integer = value + 0x4338000000000000};
    return word.real - 0x1.8p52;
}

/* Rounds to the nearest integer. */
static inline int64_t py_convert_integral_float(double value) {
    py_word word = {.real = value + 0x1.8p52};
    return word.integer - 0x4338000000000000;
}

/* --- Division by a positive integer. `op` is '/' or '%'. --- */

/* Up to 2**50, a + 0.5 is too far from a multiple of `b` for two roundings to cross one. */
static inline double py_divide_integral_floats(double a, double b, char op) {
    double quotient = __builtin_floor((a + 0.5) * (1 / b));
    return op == '/' ? quotient : a - quotient * b;
}

static inline int64_t py_divide_small(double a, double b, char op) {
    return py_convert_integral_float(py_divide_integral_floats(a, b, op));
}

static inline int32_t py_divide_int32(int32_t a, int32_t b, char op) {
    return iodc_truncate_to_int32(py_divide_integral_floats(a, b, op));
}

static inline int64_t py_divide_int64(int64_t a, int64_t b, char op) {
    int64_t result = py_divide_small(py_convert_small_int(a), py_convert_small_int(b), op);
    if (PY_UNLIKELY((uint64_t)((a + (1l << 49)) | b) >> 50 != 0)) {
        int64_t sign = a >> 63, quotient = (int64_t)((uint64_t)(a ^ sign) / b) ^ sign;
        result = op == '/' ? quotient : a - quotient * b;
    }
    return result;
}

/* Returns the remainder of an integer that is `low_word` modulo 2**64, and whose `estimate` has an
   error of a few ULPs of `magnitude`. The estimated quotient, if it is below 2**46, then rounds to
   the exact floor or to one more. `divisor` is at most 2**62. */
static inline int64_t py_reduce_estimated(int64_t low_word, double estimate, double magnitude,
                                          int64_t divisor, double real_divisor) {
    int64_t quotient = py_convert_integral_float(estimate * (1 / real_divisor));
    int64_t remainder = low_word - quotient * divisor;
    remainder += remainder < 0 ? divisor : 0;
    if (PY_UNLIKELY(magnitude > 0x1p46 * real_divisor)) {
        iodc_fall_back_if(magnitude > 0x1p108);
        remainder = iodc_scalar_reduce(low_word, estimate, divisor);
    }
    return remainder;
}

static inline int64_t py_multiply_modulo(int64_t a, int64_t b, int64_t modulus) {
    double product = (double)a * (double)b;
    return py_reduce_estimated(a * b, product, product, modulus, py_convert_small_int(modulus));
}

static inline int64_t py_raise_modulo(int64_t base, int64_t exponent, int64_t modulus) {
    int64_t result = modulus > 1;
    for (base = py_multiply_modulo(base, 1, modulus); exponent; exponent >>= 1) {
        if (exponent & 1) result = py_multiply_modulo(result, base, modulus);
        base = py_multiply_modulo(base, base, modulus);
    }
    return result;
}

static inline int64_t py_raise_to_power(int64_t base, int64_t exponent) {
    int64_t result = 1;
    for (; exponent; exponent >>= 1) {
        if (exponent & 1) iodc_fall_back_if(__builtin_mul_overflow(result, base, &result));
        if (exponent > 1) iodc_fall_back_if(__builtin_mul_overflow(base, base, &base));
    }
    return result;
}

static inline int64_t py_find_small_gcd(double a, double b) {
    for (a = __builtin_fabs(a), b = __builtin_fabs(b); b != 0;) {
        double remainder = py_divide_integral_floats(a, b, '%');
        a = b, b = remainder;
    }
    return py_convert_integral_float(a);
}

/* --- Floats --- */

/* A result that is not finite may stand for an exception. */
static inline double py_call_pow_in_lanes(double base, double exponent) {
    double result = pow(base, exponent);
    iodc_fall_back_if(!(__builtin_fabs(result) < __builtin_inf()));
    return result;
}

/* Returns what `product`, which is a * b, has lost to rounding. */
static inline double py_get_product_error(double a, double b, double product) {
#if defined(__clang__) && (defined(__FMA__) || defined(__ARM_FEATURE_FMA))
    return __builtin_fma(a, b, -product);
#else
    /* Dekker's product, of halves with 26 bits each. */
    double scaled_a = a * 0x1.0000002p27, scaled_b = b * 0x1.0000002p27;
    double a_high = scaled_a - (scaled_a - a), a_low = a - a_high;
    double b_high = scaled_b - (scaled_b - b), b_low = b - b_high;
    return a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low;
#endif
}

/* Returns pow(base, exponent), which is almost exactly `high + low` before rounding. Within the
   error bound in powers.h, libm must return `high` too, unless the sum is close to a tie. */
static inline double py_round_power(double base, double exponent, double high, double low,
                                    double min_error) {
    /* Masks are costly to combine, so this one test also fails from 2**100, where `size` overflows,
       and with PY_MIN_POWER_ERROR below 2**-100. */
    double size = __builtin_fabs(high) * 0x1p924;
    double margin = (__builtin_fabs(low) + min_error) * (1.033 * 0x1p924);
    if (PY_UNLIKELY(!PY_HAS_POW_ERROR_BOUND || size - margin - size != 0))
        high = py_call_pow_in_lanes(base, exponent);
    return high;
}
#define PY_MIN_POWER_ERROR 0x1p-152

/* The square of zero is common, and passes the test. */
static inline double py_square_in_lanes(double x) {
    double size = __builtin_fabs(x), error = py_get_product_error(x, x, x * x);
    double min_error = size < PY_MIN_POWER_ERROR ? size : PY_MIN_POWER_ERROR;
    return py_round_power(x, 2, x * x, error, min_error);
}

static inline double py_extract_root_in_lanes(double x) {
    double root = __builtin_sqrt(x), square = root * root;
    double residual = x - square - py_get_product_error(root, root, square);
    return py_round_power(x, 0.5, root, residual / (root + root), PY_MIN_POWER_ERROR);
}

/* Squares and multiplies pairs of doubles, whose relative error stays below 2**-80. */
static inline double py_raise_float_in_lanes(double base, int32_t exponent) {
    int32_t count = exponent < 0 ? -exponent : exponent;
    double high = 1, low = 0, factor_high = base, factor_low = 0;
    for (;;) {
        if (count & 1) {
            double product = high * factor_high;
            low = py_get_product_error(high, factor_high, product) +
                  (high * factor_low + low * factor_high);
            high = product;
        }
        if (!(count >>= 1)) break;
        double square = factor_high * factor_high;
        factor_low = py_get_product_error(factor_high, factor_high, square) +
                     (factor_high + factor_high) * factor_low;
        factor_high = square;
    }
    if (exponent < 0) {
        double inverse = 1 / high, product = inverse * high;
        double residual = 1 - product - py_get_product_error(inverse, high, product);
        low = (residual - inverse * low) * inverse;
        high = inverse;
    }
    double sum = high + low;
    return py_round_power(base, exponent, sum, high - sum + low, PY_MIN_POWER_ERROR);
}

/* The fast path of py_round_to_digits. It returns NaN where that does not apply. */
static inline double py_round_in_lanes(double value, int64_t digit_count) {
    double scale = iodc_scalar_get_power_of_ten(digit_count);
    double scaled = __builtin_fabs(value) * scale, rounded = __builtin_rint(scaled);
    bool is_exact = (scaled < 0x1p51) & (__builtin_fabs(scaled - rounded) < 0.5);
    return is_exact ? __builtin_copysign(rounded / scale, value) : __builtin_nan("");
}

/* The steps of compute_norm in float_math.c, for finite coordinates. */
typedef struct {
    double maximum, scale, total, product_error, sum_error, result;
} py_norm;

static inline void py_measure_coordinate(py_norm *norm, double x) {
    iodc_fall_back_if(!(__builtin_fabs(x) < 0x1p1000));
    norm->maximum = __builtin_fabs(x) > norm->maximum ? __builtin_fabs(x) : norm->maximum;
}

static inline void py_scale_norm(py_norm *norm, int32_t count) {
    iodc_fall_back_if((norm->maximum < 0x1p-1000) & (norm->maximum != 0));
    py_word word = {.real = norm->maximum};
    word.integer = (2045 - (word.integer >> 52)) << 52;
    norm->scale = word.real, norm->total = 1, norm->product_error = norm->sum_error = 0;
}

static inline double py_add_norm_term(py_norm *norm, double a, double b) {
    double product = a * b, total = norm->total + product;
    norm->product_error += py_get_product_error(a, b, product);
    norm->sum_error += norm->total - total + product, norm->total = total;
    return total - 1 + (norm->product_error + norm->sum_error);
}

static inline void py_add_coordinate(py_norm *norm, double x) {
    py_add_norm_term(norm, x * norm->scale, x * norm->scale);
}

static inline void py_finish_norm(py_norm *norm, int32_t count) {
    double root = __builtin_sqrt(norm->total - 1 + (norm->product_error + norm->sum_error));
    double result = (root + py_add_norm_term(norm, -root, root) / (2 * root)) / norm->scale;
    norm->result = (norm->maximum == 0) | (count == 1) ? norm->maximum : result;
}

/* --- Sorting --- */

/* Batcher's merge exchange. Each step compares the elements `low` and `high`. */
typedef struct {
    int32_t size, top, bit, span, distance, expected, low, high;
} py_sorting_network;

static inline void py_begin_network(py_sorting_network *network, int32_t size) {
    network->size = size, network->expected = 0, network->low = -1;
    network->top = size < 2 ? 0 : 1 << (31 - __builtin_clz((size - 1) | 1));
    network->bit = network->span = network->distance = network->top;
}

/* Returns false after the last step. */
static inline bool py_advance_network(py_sorting_network *network) {
    while (network->bit) {
        network->low++;
        if ((network->low & network->bit) != network->expected) network->low += network->bit;
        network->high = network->low + network->distance;
        if (network->high < network->size) return true;
        network->low = -1;
        if (network->span == network->bit) {
            network->distance = network->bit >>= 1;
            network->span = network->top, network->expected = 0;
        } else {
            network->distance = network->span - network->bit;
            network->span >>= 1, network->expected = network->bit;
        }
    }
    return false;
}
#endif
