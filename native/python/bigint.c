/* Arithmetic on ints of any size. Each operand is a bool, an int or a bigint. */
#include "bigint.h"

#include <math.h>

py_value py_box_wide_int(py_context *cx, __int128 value) {
    if (PY_LIKELY(value == (int64_t)value)) return py_make_int(value);
    uint128 magnitude = value < 0 ? -(uint128)value : (uint128)value;
    uint64_t *limbs = allocate_limbs(cx, 2);
    limbs[0] = magnitude, limbs[1] = magnitude >> 64;
    return pack_int(limbs, 2, value < 0);
}

static inline int compare_magnitudes(bigint a, bigint b) {
    if (a.size != b.size) return a.size < b.size ? -1 : 1;
    for (int64_t i = a.size - 1; i >= 0; i--)
        if (a.limbs[i] != b.limbs[i]) return a.limbs[i] < b.limbs[i] ? -1 : 1;
    return 0;
}

/* --- Sums and products --- */

PY_INLINE py_value add_signed(py_context *cx, bigint a, bigint b) {
    if (compare_magnitudes(a, b) < 0) {
        bigint larger = b;
        b = a, a = larger;
    }
    uint64_t *limbs = allocate_limbs(cx, a.size + 1);
    __int128 carry = 0;
    for (int64_t i = 0; i < a.size; i++, carry >>= 64) {
        __int128 term = get_limb(b, i);
        limbs[i] = carry += a.limbs[i] + (a.is_negative == b.is_negative ? term : -term);
    }
    limbs[a.size] = carry;
    return pack_int(limbs, a.size + 1, a.is_negative);
}

py_value py_bigint_add(py_context *cx, py_value a, py_value b) {
    return add_signed(cx, UNPACK_INT(a), UNPACK_INT(b));
}

py_value py_bigint_sub(py_context *cx, py_value a, py_value b) {
    bigint subtrahend = UNPACK_INT(b);
    subtrahend.is_negative ^= true;
    return add_signed(cx, UNPACK_INT(a), subtrahend);
}

py_value py_bigint_neg(py_context *cx, py_value a) { return py_bigint_sub(cx, py_make_int(0), a); }

py_value py_bigint_invert(py_context *cx, py_value a) {
    return py_bigint_sub(cx, py_make_int(-1), a);
}

py_value py_bigint_abs(py_context *cx, py_value a) {
    if (!py_is(a, PY_BIGINT)) return py_box_wide_int(cx, get_magnitude(a.integer));
    return py_make_object(PY_BIGINT, a.object, py_get_size(a));
}

py_value py_bigint_mul(py_context *cx, py_value a, py_value b) {
    bigint x = UNPACK_INT(a), y = UNPACK_INT(b);
    if (!x.size || !y.size) return py_make_int(0);
    uint64_t *limbs = allocate_limbs(cx, x.size + y.size);
    for (int64_t i = 0; i < x.size; i++) {
        uint128 carry = 0;
        for (int64_t j = 0; j < y.size; j++, carry >>= 64)
            limbs[i + j] = carry += (uint128)x.limbs[i] * y.limbs[j] + (i ? limbs[i + j] : 0);
        limbs[i + y.size] = carry;
    }
    return pack_int(limbs, x.size + y.size, x.is_negative != y.is_negative);
}

/* --- Bits --- */

static bool has_bits_below(bigint value, int64_t offset) {
    for (int64_t i = 0; i < offset >> 6 && i < value.size; i++)
        if (value.limbs[i]) return true;
    return get_limb(value, offset >> 6) & ((1ull << (offset & 63)) - 1);
}

/* Returns `size` limbs of the magnitude from bit `offset`, which may be negative. */
static uint64_t *extract_limbs(py_context *cx, bigint value, int64_t offset, int64_t size) {
    uint64_t *limbs = allocate_limbs(cx, size);
    for (int64_t i = 0; i < size; i++) limbs[i] = extract_word(value, offset + 64 * i);
    return limbs;
}

py_value py_bigint_lshift(py_context *cx, py_value a, int64_t count) {
    if (count < 0) return py_raise(cx, PY_VALUE_ERROR), py_make_int(0);
    bigint x = UNPACK_INT(a);
    int64_t size = x.size ? x.size + count / 64 + 1 : 0;
    return pack_int(extract_limbs(cx, x, -count, size), size, x.is_negative);
}

py_value py_bigint_rshift(py_context *cx, py_value a, int64_t count) {
    if (count < 0) return py_raise(cx, PY_VALUE_ERROR), py_make_int(0);
    bigint x = UNPACK_INT(a);
    int64_t size = x.size > count / 64 ? x.size - count / 64 : 0;
    py_value truncated = pack_int(extract_limbs(cx, x, count, size), size, x.is_negative);
    if (!x.is_negative || !has_bits_below(x, count)) return truncated;
    return py_bigint_sub(cx, truncated, py_make_int(1));
}

/* Returns the next limb of a number, negated if `is_negative`. `carry` starts as true. */
PY_INLINE uint64_t negate_limb(uint64_t limb, bool is_negative, bool *carry) {
    uint64_t negated = ~limb + *carry;
    *carry &= !limb;
    return is_negative ? negated : limb;
}

PY_INLINE uint64_t combine_words(uint64_t a, uint64_t b, char symbol) {
    return symbol == '&' ? a & b : symbol == '|' ? a | b : a ^ b;
}

/* Applies a bitwise operator to the two's complements. */
PY_INLINE py_value combine_bits(py_context *cx, py_value a, py_value b, char symbol) {
    bigint x = UNPACK_INT(a), y = UNPACK_INT(b);
    bool is_negative = combine_words(x.is_negative, y.is_negative, symbol);
    bool carries[3] = {true, true, true};
    int64_t size = (x.size > y.size ? x.size : y.size) + is_negative;
    uint64_t *limbs = allocate_limbs(cx, size);
    for (int64_t i = 0; i < size; i++) {
        uint64_t word =
            combine_words(negate_limb(get_limb(x, i), x.is_negative, carries),
                          negate_limb(get_limb(y, i), y.is_negative, carries + 1), symbol);
        limbs[i] = negate_limb(word, is_negative, carries + 2);
    }
    return pack_int(limbs, size, is_negative);
}

py_value py_bigint_and(py_context *cx, py_value a, py_value b) {
    if (!py_is(b, PY_BIGINT) && b.integer >= 0) return py_make_int(py_get_low_word(a) & b.integer);
    return combine_bits(cx, a, b, '&');
}

py_value py_bigint_or(py_context *cx, py_value a, py_value b) {
    return combine_bits(cx, a, b, '|');
}

py_value py_bigint_xor(py_context *cx, py_value a, py_value b) {
    return combine_bits(cx, a, b, '^');
}

int64_t py_int_bit_length(py_context *cx, py_value self) {
    return get_bit_length(UNPACK_INT(self));
}

int64_t py_int_bit_count(py_context *cx, py_value self) {
    bigint x = UNPACK_INT(self);
    int64_t count = 0;
    for (int64_t i = 0; i < x.size; i++) count += __builtin_popcountll(x.limbs[i]);
    return count;
}

/* --- Division --- */

static py_value raise_zero_division(py_context *cx) {
    py_raise_message(cx, PY_ZERO_DIVISION_ERROR, PY_LITERAL("division by zero"));
    return py_make_int(0);
}

uint64_t py_divide_limbs(uint64_t *quotient, const uint64_t *dividend, int64_t size,
                         uint64_t divisor) {
    uint64_t remainder = 0;
    for (int64_t i = size - 1; i >= 0; i--) {
        uint64_t limb = dividend[i];
        uint64_t digit = remainder ? ((uint128)remainder << 64 | limb) / divisor : limb / divisor;
        remainder = limb - digit * divisor;
        if (quotient) quotient[i] = digit;
    }
    return remainder;
}

/* Subtracts the greatest multiple of `divisor`, whose top bit is set, from the size + 1 limbs of
   `window`. Returns the multiplier, which must fit in a limb. */
static uint64_t reduce_window(uint64_t *window, const uint64_t *divisor, int64_t size) {
    /* This estimate is at most 2 too high. */
    uint128 estimate = ((uint128)window[size] << 64 | window[size - 1]) / divisor[size - 1];
    uint64_t digit = estimate > UINT64_MAX ? UINT64_MAX : estimate;
    uint128 borrow = 0;
    for (int64_t i = 0; i < size; i++) {
        borrow += (uint128)digit * divisor[i];
        borrow = (borrow >> 64) + __builtin_sub_overflow(window[i], (uint64_t)borrow, window + i);
    }
    for (__int128 top = (__int128)window[size] - (__int128)borrow; top < 0; digit--) {
        uint128 carry = 0;
        for (int64_t i = 0; i < size; i++, carry >>= 64)
            window[i] = carry += (uint128)window[i] + divisor[i];
        top += carry;
    }
    return digit;
}

/* Returns a // b and stores a % b. `b` is not zero. */
static py_value divide_floored(py_context *cx, py_value a, py_value b, py_value *remainder) {
    bigint x = UNPACK_INT(a), y = UNPACK_INT(b);
    int64_t size = x.size >= y.size ? x.size - y.size + 1 : 1;
    int shift = __builtin_clzll(y.limbs[y.size - 1]);
    uint64_t *digits = allocate_limbs(cx, size), *divisor = extract_limbs(cx, y, -shift, y.size);
    uint64_t *rest = extract_limbs(cx, x, -shift, size + y.size);
    for (int64_t i = size - 1; i >= 0; i--) digits[i] = reduce_window(rest + i, divisor, y.size);
    rest = extract_limbs(cx, (bigint){rest, y.size}, shift, y.size);
    *remainder = pack_int(rest, y.size, x.is_negative);
    py_value quotient = pack_int(digits, size, x.is_negative != y.is_negative);
    if (x.is_negative == y.is_negative || is_zero_int(*remainder)) return quotient;
    *remainder = py_bigint_add(cx, *remainder, b);
    return py_bigint_sub(cx, quotient, py_make_int(1));
}

py_value py_bigint_floordiv(py_context *cx, py_value a, py_value b) {
    py_value remainder;
    return is_zero_int(b) ? raise_zero_division(cx) : divide_floored(cx, a, b, &remainder);
}

int64_t py_bigint_mod_int(py_context *cx, py_value a, int64_t b) {
    if (!b) return raise_zero_division(cx).integer;
    bigint x = UNPACK_INT(a);
    int64_t remainder = py_divide_limbs(NULL, x.limbs, x.size, get_magnitude(b));
    if (x.is_negative) remainder = -remainder;
    return remainder && x.is_negative != (b < 0) ? remainder + b : remainder;
}

py_value py_bigint_mod(py_context *cx, py_value a, py_value b) {
    if (!py_is(b, PY_BIGINT)) return py_make_int(py_bigint_mod_int(cx, a, b.integer));
    py_value remainder;
    divide_floored(cx, a, b, &remainder);
    return remainder;
}

double py_bigint_truediv(py_context *cx, py_value a, py_value b) {
    if (is_zero_int(b)) return raise_zero_division(cx), 0;
    double sign = is_negative_int(a) != is_negative_int(b) ? -1 : 1;
    /* The scaled quotient has 62 or 63 bits, the last of which records any remainder. */
    int64_t exponent = py_int_bit_length(cx, a) - py_int_bit_length(cx, b) - 62;
    if (exponent < -1080 || exponent > 960) py_fall_back(cx, PY_FALLBACK_OVERFLOW);
    a = py_bigint_lshift(cx, py_bigint_abs(cx, a), exponent < 0 ? -exponent : 0);
    b = py_bigint_lshift(cx, py_bigint_abs(cx, b), exponent > 0 ? exponent : 0);
    py_value remainder, quotient = divide_floored(cx, a, b, &remainder);
    return sign * ldexp(quotient.integer | !is_zero_int(remainder), exponent);
}

double py_divide_ints(py_context *cx, int64_t a, int64_t b) {
    if (!b) return raise_zero_division(cx), 0;
    uint64_t x = get_magnitude(a), y = get_magnitude(b);
    if (!x || (x | y) <= 1ull << 53) return (double)a / b;
    /* As in py_bigint_truediv, but the scaled dividend fits in 128 bits. */
    int shift = 62 + __builtin_clzll(x) - __builtin_clzll(y);
    if (shift < 0) return (double)a / b; /* `b` is 1 or -1 */
    uint128 dividend = (uint128)x << shift;
    int64_t quotient = dividend / y;
    double magnitude = ldexp(quotient | ((uint128)quotient * y != dividend), -shift);
    return (a < 0) != (b < 0) ? -magnitude : magnitude;
}

/* --- Floats, order and hashes --- */

double py_split_bigint(py_value value, int64_t *exponent) {
    bigint x = UNPACK_INT(value);
    int64_t offset = (*exponent = get_bit_length(x)) - 63;
    double fraction = (int64_t)(extract_word(x, offset) | has_bits_below(x, offset)) * 0x1p-63;
    if (fraction == 1) fraction = 0.5, ++*exponent;
    return x.is_negative ? -fraction : fraction;
}

double py_convert_to_float(py_context *cx, py_value value) {
    if (py_is_any(value, PY_FLOATS)) return value.real;
    if (!py_is(value, PY_BIGINT)) return value.integer;
    int64_t exponent;
    double fraction = py_split_bigint(value, &exponent);
    if (exponent <= 1024) return ldexp(fraction, exponent);
    py_raise_message(cx, PY_OVERFLOW_ERROR, PY_LITERAL("int too large to convert to float"));
    return 1;
}

py_value py_truncate_float(py_context *cx, double value) {
    if (fabs(value) < 0x1p63) return py_make_int(value);
    if (!isfinite(value))
        return py_raise(cx, isnan(value) ? PY_VALUE_ERROR : PY_OVERFLOW_ERROR), py_make_int(0);
    int exponent;
    int64_t significand = frexp(value, &exponent) * 0x1p53;
    return py_bigint_lshift(cx, py_make_int(significand), exponent - 53);
}

static int order_ints(py_value a, py_value b) {
    if (!py_is(a, PY_BIGINT) && !py_is(b, PY_BIGINT))
        return (a.integer > b.integer) - (a.integer < b.integer);
    bigint x = UNPACK_INT(a), y = UNPACK_INT(b);
    int order = x.is_negative != y.is_negative ? 1 : compare_magnitudes(x, y);
    return x.is_negative ? -order : order;
}

static int order_floats(double a, double b) { return a < b ? -1 : a > b ? 1 : a == b ? 0 : 2; }

static int order_int_and_float(py_context *cx, py_value a, double b) {
    if (!isfinite(b)) return order_floats(0, b);
    int order = order_ints(a, py_truncate_float(cx, b));
    return order || fabs(b) >= 0x1p63 ? order : order_floats((int64_t)b, b);
}

int py_order_numbers(py_context *cx, py_value a, py_value b) {
    if (py_is(b, PY_FLOAT))
        return py_is(a, PY_FLOAT) ? order_floats(a.real, b.real)
                                  : order_int_and_float(cx, a, b.real);
    if (!py_is(a, PY_FLOAT)) return order_ints(a, b);
    int order = order_int_and_float(cx, b, a.real);
    return order == 2 ? 2 : -order;
}

/* A number's hash is its value modulo the prime 2**61 - 1, with its sign. */
int64_t py_hash_number(py_context *cx, py_value value) {
    const uint64_t modulus = (1ull << 61) - 1;
    int64_t hash;
    if (py_is(value, PY_FLOAT)) {
        if (isnan(value.real)) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
        if (isinf(value.real)) return value.real > 0 ? 314159 : -314159;
        int exponent;
        uint64_t significand = frexp(fabs(value.real), &exponent) * 0x1p53;
        int rotation = (exponent - 53 + 61 * 20) % 61;
        hash = (significand << rotation & modulus) | significand >> (61 - rotation);
        if (value.real < 0) hash = -hash;
    } else {
        bigint x = UNPACK_INT(value);
        hash = py_is(value, PY_BIGINT) ? py_divide_limbs(NULL, x.limbs, x.size, modulus)
                                       : get_magnitude(value.integer) % modulus;
        if (x.is_negative) hash = -hash;
    }
    return hash == -1 ? -2 : hash;
}
