/* Decimal arithmetic, by the General Decimal Arithmetic specification. */
#include "decimal_internals.h"
#include <iodc_python/containers.h>
#include <string.h>

enum { PRECISION = 28 };

#define FOUR_POWERS(first) first##u, first##0u, first##00u, first##000u
const uint64_t py_decimal_powers[20] = {FOUR_POWERS(1), FOUR_POWERS(10000), FOUR_POWERS(100000000),
                                        FOUR_POWERS(1000000000000), FOUR_POWERS(10000000000000000)};

/* --- Coefficients --- */

/* `exponent` is at most 38. */
PY_INLINE uint128_t get_power(int exponent) {
    if (exponent <= LIMB_DIGITS) return py_decimal_powers[exponent];
    return (uint128_t)py_decimal_powers[LIMB_DIGITS] * py_decimal_powers[exponent - LIMB_DIGITS];
}

PY_INLINE uint128_t get_low_limbs(const wide_decimal *value) {
    return (value->count > 1 ? (uint128_t)value->limbs[1] << 64 : 0) |
           (value->count ? value->limbs[0] : 0);
}

/* `digit_count` is at most 38. */
PY_INLINE bool fits_digits(const wide_decimal *value, int digit_count) {
    return value->count <= 2 && get_low_limbs(value) < get_power(digit_count);
}

static int count_digits(const wide_decimal *value) {
    if (!value->count) return 0;
    if (value->count > 2) {
        wide_decimal quotient = *value;
        divide_by_limb(&quotient, py_decimal_powers[LIMB_DIGITS]);
        return LIMB_DIGITS + count_digits(&quotient);
    }
    int bit_count = 64 * value->count - __builtin_clzll(value->limbs[value->count - 1]);
    int estimate = bit_count * 1233 >> 12; /* 1233 / 4096 is just below log10(2) */
    return estimate + !fits_digits(value, estimate);
}

/* Lowers the exponent by `count`, if that is positive, and keeps the value. */
static void append_zeros(py_context *cx, wide_decimal *value, int64_t count) {
    if (count <= 0) return;
    value->exponent -= count;
    for (; count > 0 && value->count; count -= LIMB_DIGITS)
        multiply_add(cx, value, py_decimal_powers[count < LIMB_DIGITS ? count : LIMB_DIGITS], 0);
}

/* Removes trailing zeros from a coefficient that is not 0, up to `max_exponent`. */
static void strip_zeros(py_context *cx, wide_decimal *value, int64_t max_exponent) {
    for (int step = 16; step && !(value->limbs[0] & 1);) {
        if (value->exponent + step <= max_exponent) {
            uint64_t remainder = divide_by_limb(value, py_decimal_powers[step]);
            if (!remainder) {
                value->exponent += step;
                continue;
            }
            multiply_add(cx, value, py_decimal_powers[step], remainder);
        }
        step /= 2;
    }
}

static int order_coefficients(const wide_decimal *a, const wide_decimal *b) {
    if (a->count != b->count) return a->count < b->count ? -1 : 1;
    for (int index = a->count; index--;)
        if (a->limbs[index] != b->limbs[index]) return a->limbs[index] < b->limbs[index] ? -1 : 1;
    return 0;
}

/* Adds the coefficient of `b` to that of `a`, or subtracts it if it is not the greater. */
static void add_coefficient(py_context *cx, wide_decimal *a, const wide_decimal *b, int sign) {
    __int128 carry = 0;
    while (a->count < b->count) a->limbs[a->count++] = 0;
    for (int index = 0; index < a->count; index++, carry >>= 64) {
        __int128 limb = index < b->count ? b->limbs[index] : 0;
        a->limbs[index] = carry += a->limbs[index] + (sign < 0 ? -limb : limb);
    }
    if (carry) append_limb(cx, a, carry);
    trim_limbs(a);
}

static void multiply(py_context *cx, const wide_decimal *a, const wide_decimal *b,
                     wide_decimal *product) {
    product->count = a->count + b->count, product->exponent = a->exponent + b->exponent;
    product->is_negative = a->is_negative != b->is_negative;
    if (product->count > MAX_LIMB_COUNT) py_fall_back(cx, PY_FALLBACK_OVERFLOW);
    for (int j = 0; j < b->count; j++) product->limbs[j] = 0;
    for (int i = 0; i < a->count; i++) {
        uint128_t carry = 0;
        for (int j = 0; j < b->count; j++, carry >>= 64)
            product->limbs[i + j] = carry +=
                (uint128_t)a->limbs[i] * b->limbs[j] + product->limbs[i + j];
        product->limbs[i + b->count] = carry;
    }
    trim_limbs(product);
}

/* Divides the coefficient of `a` by that of `b`, which is not 0, and sets that of `remainder`. */
static void divide_coefficient(py_context *cx, wide_decimal *a, const wide_decimal *b,
                               wide_decimal *remainder) {
    if (b->count == 1) {
        remainder->limbs[0] = divide_by_limb(a, b->limbs[0]);
        remainder->count = !!remainder->limbs[0];
        return;
    }
    /* Long division, with each limb of the quotient estimated from the divisor's top 64 bits. Once
       the divisor is normalized, the estimate is at most 2 too high (Knuth, 4.3.1). */
    uint64_t scale = (uint64_t)1 << __builtin_clzll(b->limbs[b->count - 1]);
    wide_decimal divisor = *b, product;
    multiply_add(cx, &divisor, scale, 0), multiply_add(cx, a, scale, 0);
    int size = divisor.count;
    remainder->count = 0;
    for (int index = a->count; index--;) {
        append_limb(cx, remainder, 0);
        for (int i = remainder->count; --i;) remainder->limbs[i] = remainder->limbs[i - 1];
        remainder->limbs[0] = a->limbs[index], a->limbs[index] = 0;
        trim_limbs(remainder);
        if (order_coefficients(remainder, &divisor) < 0) continue;
        uint128_t top = remainder->count > size ? (uint128_t)remainder->limbs[size] << 64 : 0;
        uint128_t estimate = (top | remainder->limbs[size - 1]) / divisor.limbs[size - 1];
        a->limbs[index] = estimate >> 64 ? UINT64_MAX : estimate;
        product = divisor;
        multiply_add(cx, &product, a->limbs[index], 0);
        for (; order_coefficients(&product, remainder) > 0; a->limbs[index]--)
            add_coefficient(cx, &product, &divisor, -1);
        add_coefficient(cx, remainder, &product, -1);
    }
    trim_limbs(a);
    divide_by_limb(remainder, scale);
}

/* --- Conversion and rounding --- */

static void unpack_float(py_context *cx, double value, wide_decimal *result) {
    int exponent;
    uint64_t mantissa = __builtin_frexp(__builtin_fabs(value), &exponent) * 0x1p53;
    result->is_negative = __builtin_signbit(value), result->count = mantissa != 0;
    if (!mantissa) return;
    int zero_count = __builtin_ctzll(mantissa);
    result->limbs[0] = mantissa >> zero_count, exponent += zero_count - 53;
    /* m / 2**k is m * 5**k / 10**k. */
    if (exponent < 0) result->exponent = exponent;
    for (int rest = exponent < 0 ? -exponent : exponent; rest > 0; rest -= LIMB_DIGITS) {
        int step = rest < LIMB_DIGITS ? rest : LIMB_DIGITS;
        multiply_add(cx, result, exponent < 0 ? py_decimal_powers[step] >> step : 1u << step, 0);
    }
}

void py_unpack_decimal(py_context *cx, py_value value, wide_decimal *result) {
    result->exponent = 0;
    if (py_is(value, PY_DECIMAL) || py_is(value, PY_BIGINT)) {
        bool is_decimal = py_is(value, PY_DECIMAL);
        if (py_get_size(value) > 8 * MAX_LIMB_COUNT) py_fall_back(cx, PY_FALLBACK_OVERFLOW);
        if (is_decimal) result->exponent = py_get_decimal_exponent(value);
        result->is_negative = value.meta & (is_decimal ? PY_DECIMAL_NEGATIVE : PY_NEGATIVE);
        result->count = py_get_size(value) / 8;
        py_copy_bytes(result->limbs, value.bytes, py_get_size(value));
    } else if (py_is(value, PY_FLOAT)) unpack_float(cx, value.real, result);
    else {
        result->is_negative = value.integer < 0, result->count = 1;
        result->limbs[0] = value.integer < 0 ? -value.integer : value.integer;
    }
    trim_limbs(result);
}

py_value py_pack_decimal(py_context *cx, const wide_decimal *value) {
    if (value->count <= 2)
        return py_new_decimal(cx, value->is_negative, get_low_limbs(value), value->exponent);
    uint64_t *limbs = memcpy(py_allocate(cx, 8 * value->count), value->limbs, 8 * value->count);
    return py_make_decimal(cx, value->is_negative, limbs, value->count, value->exponent);
}

py_value py_decimal_from_number(py_context *cx, py_value number) {
    if (py_is(number, PY_FLOAT) && !__builtin_isfinite(number.real))
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    wide_decimal value;
    py_unpack_decimal(cx, number, &value);
    return py_pack_decimal(cx, &value);
}

/* Returns whether an inexact result is rounded away from zero. `excess` orders the discarded part
   against one half, and `last_digit` is the last one that is kept. */
PY_INLINE bool is_rounded_up(rounding_mode mode, bool is_negative, int excess, int last_digit) {
    switch (mode) {
    case ROUND_HALF_EVEN: return excess + (last_digit & 1) > 0;
    case ROUND_HALF_UP: return excess >= 0;
    case ROUND_HALF_DOWN: return excess > 0;
    case ROUND_DOWN: return false;
    case ROUND_UP: return true;
    case ROUND_FLOOR: return is_negative;
    case ROUND_CEILING: return !is_negative;
    default: return last_digit % 5 == 0;
    }
}

void py_rescale_decimal(py_context *cx, wide_decimal *value, int64_t exponent, rounding_mode mode) {
    int64_t count = exponent - value->exponent;
    if (count <= 0) return append_zeros(cx, value, -count);
    value->exponent = exponent;
    bool has_lower_digits = false;
    for (; count > LIMB_DIGITS; count -= LIMB_DIGITS)
        has_lower_digits |= divide_by_limb(value, py_decimal_powers[LIMB_DIGITS]) != 0;
    uint64_t half = py_decimal_powers[count] / 2, remainder = divide_by_limb(value, 2 * half);
    if (!remainder && !has_lower_digits) return;
    unsigned last_digit = 0; /* each power of 2**64 is 6 modulo 10 */
    for (int index = 0; index < value->count; index++)
        last_digit += value->limbs[index] % 10 * (index ? 6 : 1);
    int excess = remainder == half ? has_lower_digits : remainder > half ? 1 : -1;
    if (is_rounded_up(mode, value->is_negative, excess, last_digit % 10))
        multiply_add(cx, value, 1, 1);
}

static void round_to_precision(py_context *cx, wide_decimal *value) {
    while (!fits_digits(value, PRECISION)) /* twice if the rounding carries to a 29th digit */
        py_rescale_decimal(cx, value, value->exponent + count_digits(value) - PRECISION,
                           ROUND_HALF_EVEN);
}

static py_value finish_result(py_context *cx, wide_decimal *value) {
    round_to_precision(cx, value);
    return py_pack_decimal(cx, value);
}

static rounding_mode parse_rounding(py_context *cx, py_value name) {
    static const py_value names[] = {
#define MODE(mode) [mode] = {.bytes = (const uint8_t *)#mode, .meta = (sizeof #mode - 1) << 32}
        MODE(ROUND_HALF_EVEN), MODE(ROUND_HALF_UP), MODE(ROUND_HALF_DOWN), MODE(ROUND_DOWN),
        MODE(ROUND_UP),        MODE(ROUND_FLOOR),   MODE(ROUND_CEILING),   MODE(ROUND_05UP)};
    if (py_is(name, PY_NONE)) return ROUND_HALF_EVEN;
    int64_t size = py_get_size(name);
    for (int mode = 0; mode <= ROUND_05UP; mode++) /* each name is one or two words */
        if (py_get_size(names[mode]) == size &&
            py_load_word(names[mode].bytes) == py_load_word(name.bytes) &&
            py_load_word(names[mode].bytes + size - 8) == py_load_word(name.bytes + size - 8))
            return mode;
    py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
}

static py_value raise_invalid_operation(py_context *cx) {
    return py_raise_message(cx, PY_INVALID_OPERATION,
                            PY_LITERAL("[<class 'decimal.InvalidOperation'>]"));
}

PY_INLINE py_value quantize(py_context *cx, py_value self, int64_t exponent, rounding_mode mode) {
    py_small_decimal small;
    bool is_small = py_unpack_small_decimal(self, &small);
    int64_t count = exponent - small.exponent;
    if (PY_LIKELY(is_small && count >= 0 && count <= LIMB_DIGITS)) {
        uint64_t unit = py_decimal_powers[count], half = unit / 2;
        uint64_t quotient = small.coefficient / unit, remainder = small.coefficient % unit;
        int excess = (remainder > half) - (remainder < half);
        quotient += !!remainder & is_rounded_up(mode, small.is_negative, excess, quotient % 10);
        return py_new_decimal(cx, small.is_negative, quotient, exponent);
    }
    wide_decimal value;
    py_unpack_decimal(cx, self, &value);
    py_rescale_decimal(cx, &value, exponent, mode);
    return fits_digits(&value, PRECISION) ? py_pack_decimal(cx, &value)
                                          : raise_invalid_operation(cx);
}

py_value py_quantize_decimal(py_context *cx, py_value self, py_value unit, py_value rounding) {
    int exponent = py_is(unit, PY_DECIMAL) ? py_get_decimal_exponent(unit) : 0;
    return quantize(cx, self, exponent, parse_rounding(cx, rounding));
}

py_value py_round_decimal(py_context *cx, py_value self, int64_t digit_count) {
    if (digit_count < -PY_DECIMAL_MAX_EXPONENT || digit_count > PY_DECIMAL_MAX_EXPONENT)
        py_fall_back(cx, PY_FALLBACK_OVERFLOW);
    return quantize(cx, self, -digit_count, ROUND_HALF_EVEN);
}

py_value py_decimal_to_integral(py_context *cx, py_value self, py_value rounding) {
    rounding_mode mode = parse_rounding(cx, rounding);
    wide_decimal value;
    py_unpack_decimal(cx, self, &value);
    if (value.exponent < 0) py_rescale_decimal(cx, &value, 0, mode);
    return py_pack_decimal(cx, &value);
}

static py_value round_to_int(py_context *cx, py_value self, rounding_mode mode) {
    wide_decimal value;
    py_unpack_decimal(cx, self, &value);
    py_rescale_decimal(cx, &value, 0, mode);
    uint128_t low = get_low_limbs(&value);
    if (value.count <= 2 && !(low >> 127))
        return py_box_wide_int(cx, value.is_negative ? -low : low);
    py_value block = py_pack_decimal(cx, &value);
    return py_make_object(PY_BIGINT | value.is_negative * PY_NEGATIVE, block.bytes,
                          py_get_size(block));
}

py_value py_decimal_to_int(py_context *cx, py_value value) {
    return round_to_int(cx, value, ROUND_DOWN);
}
py_value py_decimal_to_nearest_int(py_context *cx, py_value value) {
    return round_to_int(cx, value, ROUND_HALF_EVEN);
}
py_value py_decimal_to_floor(py_context *cx, py_value value) {
    return round_to_int(cx, value, ROUND_FLOOR);
}
py_value py_decimal_to_ceiling(py_context *cx, py_value value) {
    return round_to_int(cx, value, ROUND_CEILING);
}

bool py_store_decimal(py_context *cx, py_value decimal, int precision, int scale,
                      __int128 *unscaled) {
    uint128_t coefficient = py_load_word(decimal.bytes);
    if (py_get_size(decimal) > 8 || py_get_decimal_exponent(decimal) != -scale) {
        wide_decimal value;
        py_unpack_decimal(cx, decimal, &value);
        py_rescale_decimal(cx, &value, -scale, ROUND_HALF_EVEN);
        if (value.count > 2) return false;
        coefficient = get_low_limbs(&value);
    }
    *unscaled = py_is_decimal_negative(decimal) ? -coefficient : coefficient;
    return coefficient < get_power(precision);
}

/* --- Arithmetic --- */

static void align_exponents(py_context *cx, wide_decimal *a, wide_decimal *b) {
    append_zeros(cx, a, a->exponent - b->exponent), append_zeros(cx, b, b->exponent - a->exponent);
}

py_value py_add_wide_decimals(py_context *cx, py_value a, py_value b, bool is_subtraction) {
    wide_decimal x, y;
    py_unpack_decimal(cx, a, &x), py_unpack_decimal(cx, b, &y);
    y.is_negative ^= is_subtraction;
    align_exponents(cx, &x, &y);
    bool has_one_sign = x.is_negative == y.is_negative;
    wide_decimal *sum = order_coefficients(&x, &y) < 0 ? &y : &x;
    add_coefficient(cx, sum, sum == &x ? &y : &x, has_one_sign ? 1 : -1);
    sum->is_negative &= has_one_sign || sum->count;
    return finish_result(cx, sum);
}

py_value py_multiply_wide_decimals(py_context *cx, py_value a, py_value b) {
    wide_decimal x, y, product;
    py_unpack_decimal(cx, a, &x), py_unpack_decimal(cx, b, &y);
    multiply(cx, &x, &y, &product);
    return finish_result(cx, &product);
}

py_value py_divide_decimals(py_context *cx, py_value a, py_value b) {
    wide_decimal x, y, remainder;
    py_unpack_decimal(cx, a, &x), py_unpack_decimal(cx, b, &y);
    if (!y.count) return py_raise(cx, x.count ? PY_DIVISION_BY_ZERO : PY_INVALID_OPERATION);
    x.is_negative ^= y.is_negative, x.exponent -= y.exponent;
    int64_t ideal_exponent = x.exponent;
    if (!x.count) return py_pack_decimal(cx, &x);
    /* A divisor such as 100 or 8 gives an exact quotient within six more digits. */
    uint64_t scaled;
    if (x.count == 1 && y.count == 1 && !__builtin_mul_overflow(x.limbs[0], 1000000, &scaled) &&
        scaled % y.limbs[0] == 0) {
        uint64_t quotient = scaled / y.limbs[0];
        for (x.exponent -= 6; x.exponent < ideal_exponent && quotient % 10 == 0; x.exponent++)
            quotient /= 10;
        return py_new_decimal(cx, x.is_negative, quotient, x.exponent);
    }
    append_zeros(cx, &x, count_digits(&y) - count_digits(&x) + PRECISION + 1);
    divide_coefficient(cx, &x, &y, &remainder);
    if (remainder.count) multiply_add(cx, &x, 10, 1), x.exponent--; /* a sticky digit */
    else strip_zeros(cx, &x, ideal_exponent);
    return finish_result(cx, &x);
}

py_value py_divide_decimals_to_integer(py_context *cx, py_value a, py_value b, bool is_remainder) {
    wide_decimal x, y, remainder;
    py_unpack_decimal(cx, a, &x), py_unpack_decimal(cx, b, &y);
    /* `divmod` computes both results, but raises another class than `//` does. */
    if (!y.count) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    align_exponents(cx, &x, &y);
    divide_coefficient(cx, &x, &y, &remainder);
    if (!fits_digits(&x, PRECISION)) return py_raise(cx, PY_INVALID_OPERATION);
    remainder.is_negative = x.is_negative, remainder.exponent = x.exponent;
    x.is_negative ^= y.is_negative, x.exponent = 0;
    return finish_result(cx, is_remainder ? &remainder : &x);
}

/* An inexact power falls back, since libmpdec does not always round it correctly. */
py_value py_raise_decimal_to_power(py_context *cx, py_value self, int64_t exponent) {
    wide_decimal base, power = {.count = 1, .limbs = {1}}, product;
    py_unpack_decimal(cx, self, &base);
    if (!base.count || (uint64_t)exponent > 100) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    for (; exponent--; power = product) {
        multiply(cx, &power, &base, &product);
        if (!fits_digits(&product, PRECISION)) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    }
    return py_pack_decimal(cx, &power);
}

py_value py_apply_decimal_sign(py_context *cx, py_value self, bool is_negative) {
    wide_decimal value;
    py_unpack_decimal(cx, self, &value);
    value.is_negative = is_negative && value.count;
    return finish_result(cx, &value);
}

py_value py_normalize_decimal(py_context *cx, py_value self) {
    wide_decimal value;
    py_unpack_decimal(cx, self, &value);
    round_to_precision(cx, &value);
    if (value.count) strip_zeros(cx, &value, INT32_MAX);
    else value.exponent = 0;
    return py_pack_decimal(cx, &value);
}

/* --- Comparison and hashes --- */

int py_order_wide_decimals(py_context *cx, py_value a, py_value b) {
    wide_decimal x, y;
    py_unpack_decimal(cx, a, &x), py_unpack_decimal(cx, b, &y);
    int sign = !x.count ? 0 : x.is_negative ? -1 : 1;
    int other_sign = !y.count ? 0 : y.is_negative ? -1 : 1;
    if (sign != other_sign) return sign < other_sign ? -1 : 1;
    align_exponents(cx, &x, &y);
    return sign * order_coefficients(&x, &y);
}

bool py_compare_decimal(py_context *cx, py_value a, py_value b, py_comparison comparison) {
    bool is_equality = comparison == PY_EQ || comparison == PY_NE;
    py_value other = py_is(a, PY_DECIMAL) ? b : a;
    if (py_is(other, PY_FLOAT) && !__builtin_isfinite(other.real)) {
        if (is_equality) return comparison == PY_NE;
        if (__builtin_isnan(other.real)) return raise_invalid_operation(cx), false;
        return py_test_order((other.real > 0) == py_is(a, PY_FLOAT) ? 1 : -1, comparison);
    }
    if (py_is_any(other, PY_INTEGERS | PY_BIT(PY_FLOAT) | PY_BIT(PY_DECIMAL)))
        return py_test_order(py_order_decimals(cx, a, b), comparison);
    if (!is_equality) py_raise(cx, PY_TYPE_ERROR);
    return comparison == PY_NE;
}

/* Python's numbers hash as their value modulo the prime 2**61 - 1. */
int64_t py_hash_decimal(py_context *cx, py_value decimal) {
    const uint64_t modulus = ((uint64_t)1 << 61) - 1, inverse_of_ten = 2075258708292324556;
    wide_decimal value;
    py_unpack_decimal(cx, decimal, &value);
    uint64_t hash = divide_by_limb(&value, modulus);
    uint64_t base = value.exponent < 0 ? inverse_of_ten : 10;
    for (int64_t rest = value.exponent < 0 ? -value.exponent : value.exponent; rest; rest >>= 1) {
        if (rest & 1) hash = (uint128_t)hash * base % modulus;
        base = (uint128_t)base * base % modulus;
    }
    return !value.is_negative ? (int64_t)hash : hash == 1 ? -2 : -(int64_t)hash;
}
