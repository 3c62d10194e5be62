/* The functions of floats that need more than one call of libm. Where CPython has its own
   algorithm, the same operations are done in the same order, since the result depends on it. */
#include <float.h>
#include <iodc_python/libm.h>
#include <iodc_python/powers.h>
#include <math.h>

#include "bigint.h"

static double raise_float_error(py_context *cx, py_exception_class exception) {
    return py_raise(cx, exception), 0;
}

double py_call_pow(py_context *cx, double base, double exponent, bool is_operator) {
    double result = pow(base, exponent);
    if (PY_LIKELY(isfinite(result)) || !isfinite(base) || !isfinite(exponent)) return result;
    if (is_operator && base < 0 && exponent != floor(exponent))
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED); /* the result is complex */
    if (base == 0)
        return raise_float_error(cx, is_operator ? PY_ZERO_DIVISION_ERROR : PY_VALUE_ERROR);
    return raise_float_error(cx, isnan(result) ? PY_VALUE_ERROR : PY_OVERFLOW_ERROR);
}

double py_check_overflow(py_context *cx, double argument, double result) {
    return isinf(result) && isfinite(argument) ? raise_float_error(cx, PY_OVERFLOW_ERROR) : result;
}

double py_log_number(py_context *cx, py_value x, double (*logarithm)(double)) {
    int64_t exponent = 0;
    double fraction =
        py_is(x, PY_BIGINT) ? py_split_bigint(x, &exponent) : py_convert_to_float(cx, x);
    if (fraction <= 0) return py_raise(cx, PY_VALUE_ERROR), 1;
    if (exponent <= DBL_MAX_EXP) return logarithm(ldexp(fraction, exponent));
    /* Builds of CPython differ in whether they fuse the multiplication and the addition. */
    double result = logarithm(fraction) + logarithm(2) * exponent;
    if (result != fma(logarithm(2), exponent, logarithm(fraction)))
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return result;
}

double py_math_log_in_base(py_context *cx, py_value x, py_value base) {
    double numerator = py_log_number(cx, x, log), denominator = py_log_number(cx, base, log);
    return denominator ? numerator / denominator : raise_float_error(cx, PY_ZERO_DIVISION_ERROR);
}

double py_math_ldexp(py_context *cx, double x, int64_t i) {
    return py_check_overflow(cx, x, ldexp(x, i > 9999 ? 9999 : i < -9999 ? -9999 : i));
}

double py_math_fma(py_context *cx, double x, double y, double z) {
    double result = fma(x, y, z);
    if (isnan(result) && !isnan(x) && !isnan(y) && !isnan(z)) py_raise(cx, PY_VALUE_ERROR);
    return isfinite(x) && isfinite(y) ? py_check_overflow(cx, z, result) : result;
}

double py_math_ulp(py_context *cx, double x) {
    if (!isfinite(x = fabs(x))) return x;
    return x == DBL_MAX ? x - nextafter(x, 0) : nextafter(x, INFINITY) - x;
}

static py_value create_pair(py_context *cx, double first, py_value second) {
    py_value pair = py_new_tuple(cx, 2);
    pair.items[0] = py_make_float(first), pair.items[1] = second;
    return pair;
}

py_value py_math_modf(py_context *cx, double x) {
    double whole, fraction = modf(x, &whole);
    return create_pair(cx, fraction, py_make_float(whole));
}

py_value py_math_frexp(py_context *cx, double x) {
    int exponent = 0;
    double fraction = isfinite(x) ? frexp(x, &exponent) : x;
    return create_pair(cx, fraction, py_make_int(exponent));
}

bool py_math_isclose(py_context *cx, double a, double b, double rel_tol, double abs_tol) {
    if (rel_tol < 0 || abs_tol < 0) py_raise(cx, PY_VALUE_ERROR);
    if (a == b || isinf(a) || isinf(b)) return a == b;
    double difference = fabs(b - a);
    return difference <= fabs(rel_tol * b) || difference <= fabs(rel_tol * a) ||
           difference <= abs_tol;
}

/* --- Sums --- */

static inline double convert_item(py_context *cx, py_value item) {
    if (PY_LIKELY(py_is(item, PY_FLOAT))) return item.real;
    if (py_is_any(item, PY_INTEGERS | PY_NUMPY_NUMBERS)) return py_convert_to_float(cx, item);
    if (py_is(item, PY_NONE) || py_is(item, PY_STR)) return raise_float_error(cx, PY_TYPE_ERROR);
    py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
}

/* An unevaluated sum. */
typedef struct {
    double high, low;
} double_pair;

/* The exponent of `larger` must be at least that of `smaller`. */
static inline double_pair add_exactly(double larger, double smaller) {
    double sum = larger + smaller;
    return (double_pair){sum, (larger - sum) + smaller};
}

/* Rounds the sum of nonoverlapping `partials`, which are in increasing order of magnitude. */
static double round_partials(const double *partials, int count) {
    double_pair sum = {count ? partials[--count] : 0, 0};
    while (count && !sum.low) sum = add_exactly(sum.high, partials[--count]);
    /* If the addition was a tie, the next partial decides it. */
    if (count && (sum.low < 0) == (partials[count - 1] < 0)) {
        double neighbor = sum.high + 2 * sum.low;
        if (neighbor - sum.high == 2 * sum.low) return neighbor;
    }
    return sum.high;
}

/* Shewchuk's exact summation. */
double py_math_fsum(py_context *cx, py_value seq) {
    enum { MAX_PARTIAL_COUNT = 64 };
    py_span span = py_get_items(cx, seq);
    double partials[MAX_PARTIAL_COUNT], nonfinite_sum = 0, infinite_sum = 0;
    int count = 0;
    for (int64_t index = 0; index < span.size && !cx->exception; index++) {
        double x = convert_item(cx, span.items[index]);
        if (!isfinite(x)) {
            nonfinite_sum += x, infinite_sum += isinf(x) ? x : 0, count = 0;
            continue;
        }
        int kept_count = 0;
        for (int i = 0; i < count; i++) {
            double y = partials[i];
            double_pair sum = fabs(x) < fabs(y) ? add_exactly(y, x) : add_exactly(x, y);
            partials[kept_count] = sum.low, kept_count += sum.low != 0, x = sum.high;
        }
        if (!isfinite(x)) return raise_float_error(cx, PY_OVERFLOW_ERROR);
        if (kept_count == MAX_PARTIAL_COUNT) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
        partials[kept_count] = x, count = kept_count + (x != 0);
    }
    if (isnan(infinite_sum)) return raise_float_error(cx, PY_VALUE_ERROR);
    return nonfinite_sum != 0 ? nonfinite_sum : round_partials(partials, count);
}

/* A sum that is offset by 1, so that it exceeds every term, and its two kinds of rounding error. */
typedef struct {
    double total, product_error, sum_error;
} compensated_sum;

static inline double add_product(compensated_sum *sum, double a, double b) {
    double product = a * b;
    double_pair total = add_exactly(sum->total, product);
    sum->total = total.high, sum->product_error += fma(a, b, -product), sum->sum_error += total.low;
    return sum->total - 1 + (sum->product_error + sum->sum_error);
}

PY_INLINE double compute_norm(py_context *cx, const double *coordinates, int64_t count) {
    double maximum = 0;
    bool has_nan = false;
    for (int64_t i = 0; i < count; i++) {
        has_nan |= isnan(coordinates[i]);
        if (fabs(coordinates[i]) > maximum) maximum = fabs(coordinates[i]);
    }
    if (isinf(maximum) || has_nan) return isinf(maximum) ? maximum : NAN;
    if (maximum == 0 || count == 1) return maximum;
    if (maximum < DBL_MIN || maximum >= 0x1p1022) py_fall_back(cx, PY_FALLBACK_OVERFLOW);
    /* The power of two that takes `maximum` into [0.5, 1). */
    double scale = py_make_inline(0, (2045 - (py_get_float_bits(maximum) >> 52)) << 52).real;
    compensated_sum sum = {1, 0, 0};
    double square = 0;
    for (int64_t i = 0; i < count; i++)
        square = add_product(&sum, coordinates[i] * scale, coordinates[i] * scale);
    double root = sqrt(square);
    return (root + add_product(&sum, -root, root) / (2 * root)) / scale;
}

double py_math_hypot_pair(py_context *cx, double x, double y) {
    return compute_norm(cx, (double[]){x, y}, 2);
}

/* Returns the distance from `point` to the items at `origin`, or to zero if that is NULL. */
static double compute_distance(py_context *cx, py_span point, const py_value *origin) {
    double *differences = py_allocate_array(cx, point.size, sizeof *differences);
    for (int64_t i = 0; i < point.size; i++) {
        differences[i] = convert_item(cx, point.items[i]);
        if (origin) differences[i] -= convert_item(cx, origin[i]);
    }
    return compute_norm(cx, differences, point.size);
}

double py_math_hypot(py_context *cx, py_value coordinates) {
    return compute_distance(cx, (py_span){coordinates.items, py_get_size(coordinates)}, NULL);
}

double py_math_dist(py_context *cx, py_value p, py_value q) {
    py_span first = py_get_items(cx, p), second = py_get_items(cx, q);
    if (first.size != second.size) return raise_float_error(cx, PY_VALUE_ERROR);
    return compute_distance(cx, first, second.items);
}

/* --- Gamma, by the Lanczos approximation with 13 terms --- */

static const double LANCZOS_G = 6.024680040776729583740234375;

static double evaluate_lanczos_sum(double x) {
    static const double coefficients[13][2] = {
        {23531376880.410759688572, 0},         {42919803642.649098768958, 39916800},
        {35711959237.355668049440, 120543840}, {17921034426.037209699920, 150917976},
        {6039542586.3520280050643, 105258076}, {1439720407.3117216736632, 45995730},
        {248874557.86205415651146, 13339535},  {31426415.585400194380614, 2637558},
        {2876370.6289353724412254, 357423},    {186056.26539522349504029, 32670},
        {8071.6720023658162106380, 1925},      {210.82427775157934587251, 66},
        {2.5066282746310002701649, 1},
    };
    double numerator = 0, denominator = 0;
    for (int i = 0; i < 13; i++) {
        const double *term = coefficients[x < 5 ? 12 - i : i];
        numerator = (x < 5 ? numerator * x : numerator / x) + term[0];
        denominator = (x < 5 ? denominator * x : denominator / x) + term[1];
    }
    return numerator / denominator;
}

/* Raises and returns true if `x` is a pole. Else falls back unless 1e-20 <= x <= limit. */
static bool check_gamma_argument(py_context *cx, double x, double limit) {
    if (x <= 0 && isfinite(x) && x == floor(x)) return py_raise(cx, PY_VALUE_ERROR), true;
    if (!(x >= 1e-20 && x <= limit)) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return false;
}

double py_math_gamma(py_context *cx, double x) {
    if (check_gamma_argument(cx, x, 171)) return 0;
    double result = 1, offset = LANCZOS_G - 0.5, y = x + offset;
    if (x <= 23 && x == floor(x)) {
        while (--x > 1) result *= x;
        return result;
    }
    double correction = (x > offset ? y - x - offset : y - offset - x) * LANCZOS_G / y;
    result = evaluate_lanczos_sum(x) / exp(y);
    result += correction * result;
    if (x < 140) return result * pow(y, x - 0.5);
    double root = pow(y, x / 2 - 0.25);
    return result * root * root;
}

double py_math_lgamma(py_context *cx, double x) {
    if (check_gamma_argument(cx, x, 1e300) || x == 1 || x == 2) return 0;
    return log(evaluate_lanczos_sum(x)) - LANCZOS_G + (x - 0.5) * (log(x + LANCZOS_G - 0.5) - 1);
}
