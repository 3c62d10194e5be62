/* Exact conversions between binary floats and decimal digits.

   Each multiplies by a 128-bit power of ten. Where that precision cannot decide the rounding, the
   C library, which is exact but slow, does the conversion. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "number_text.h"

enum { MIN_POWER = -343, MAX_POWER = 324 };
/* The greatest powers of ten whose significands fit in 53, 64 and 128 bits. */
enum { MAX_DOUBLE_POWER = 22, MAX_WORD_POWER = 27, MAX_EXACT_POWER = 55 };
/* No double, and no midpoint of two, has more significant digits. */
enum { MAX_SIGNIFICANT_DIGITS = 770 };

const double py_powers_of_ten[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                   1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                   1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};

/* The leading 128 bits of each power of ten, rounded down. Written only when the library loads. */
static uint128 significands[MAX_POWER - MIN_POWER + 1];

static uint128 get_leading_bits(const uint64_t *limbs, int index) {
    while (!limbs[index]) index--;
    int shift = __builtin_clzll(limbs[index]);
    uint128 high = (uint128)limbs[index] << 64 | limbs[index - 1];
    return high << shift | (uint128)limbs[index - 2] >> (64 - shift);
}

__attribute__((constructor)) static void compute_significands(void) {
    enum { LAST = 16 };
    uint64_t product[LAST + 1] = {[2] = 1}, quotient[LAST + 1] = {[LAST] = 1};
    for (int power = 0; power <= MAX_POWER; power++) {
        significands[power - MIN_POWER] = get_leading_bits(product, LAST);
        uint128 carry = 0;
        for (int i = 0; i <= LAST; i++)
            product[i] = carry = (carry >> 64) + (uint128)product[i] * 5;
    }
    for (int power = -1; power >= MIN_POWER; power--) {
        uint128 remainder = 0;
        for (int i = LAST; i >= 0; i--) {
            remainder = remainder << 64 | quotient[i];
            quotient[i] = remainder / 5, remainder -= (uint128)quotient[i] * 5;
        }
        significands[power - MIN_POWER] = get_leading_bits(quotient, LAST);
    }
}

/* floor(log2(10**power)). */
static inline int get_binary_exponent(int power) { return power * 1741647 >> 19; }

/* Returns the top 128 bits of the product. */
static inline uint128 multiply_wide(uint128 a, uint64_t b) {
    return (a >> 64) * b + ((uint128)(uint64_t)a * b >> 64);
}

/* Returns the significand of a finite `value`: abs(value) is significand * 2**exponent. */
static inline uint64_t split_float(double value, int *exponent) {
    uint64_t bits = py_get_float_bits(value), fraction = bits & ((1ull << 52) - 1);
    int biased_exponent = bits >> 52 & 0x7FF;
    *exponent = (biased_exponent ? biased_exponent : 1) - 1075;
    return biased_exponent ? fraction | 1ull << 52 : fraction;
}

/* Rounds product / 2**shift half to even, for a `shift` from 65 to 128. `product` has the factor
   10**power; if that was truncated, it is less than 2 too low. Returns false if that matters. */
static inline bool round_product(uint128 product, int shift, int power, uint64_t *result) {
    uint128 half = (uint128)1 << (shift - 1), fraction = product & (2 * half - 1);
    uint64_t whole = (uint64_t)(product >> 64) >> (shift - 65) >> 1;
    *result = whole + (fraction + (whole & 1) > half);
    return (power >= 0 && power <= MAX_WORD_POWER) || half - fraction > 1;
}

typedef enum { SCALED, SCALED_TOO_LARGE, SCALED_UNDECIDED } scaling_outcome;

/* Rounds abs(value) * 10**power to an integer. It is too large only above 2**62. */
PY_INLINE scaling_outcome scale_float(double value, int64_t power, uint64_t *result) {
    int exponent;
    uint64_t significand = split_float(value, &exponent);
    *result = 0;
    if (!significand) return SCALED;
    if (power < MIN_POWER || power > MAX_POWER) return SCALED_UNDECIDED;
    int zero_count = __builtin_clzll(significand);
    int shift = 63 - exponent + zero_count - get_binary_exponent(power);
    if (shift > 128) return SCALED;
    if (shift < 65) return SCALED_TOO_LARGE;
    uint128 product = multiply_wide(significands[power - MIN_POWER], significand << zero_count);
    return round_product(product, shift, power, result) ? SCALED : SCALED_UNDECIDED;
}

/* --- Digits to floats --- */

/* Rounds digits * 10**power to a double. Returns false if it cannot decide. */
static inline bool compose_float(uint64_t digits, int64_t power, double *result) {
    if (digits <= 1ull << 53 && power >= -MAX_DOUBLE_POWER && power <= MAX_DOUBLE_POWER) {
        double whole = (int64_t)digits;
        *result = power < 0 ? whole / py_powers_of_ten[-power] : whole * py_powers_of_ten[power];
        return true;
    }
    if (!digits || power < MIN_POWER || power > MAX_POWER) return false;
    int zero_count = __builtin_clzll(digits);
    uint128 product = multiply_wide(significands[power - MIN_POWER], digits << zero_count);
    int shift = 74 + (int)(product >> 127);
    int biased_exponent = shift + get_binary_exponent(power) - 63 - zero_count + 1075;
    uint64_t significand;
    if (biased_exponent < 1 || biased_exponent > 2046) return false;
    if (!round_product(product, shift, power, &significand)) return false;
    /* The implicit bit, and any carry out of the rounding, add to the exponent. */
    uint64_t bits = ((uint64_t)(biased_exponent - 1) << 52) + significand;
    memcpy(result, &bits, sizeof bits);
    return true;
}

/* Returns the digits from `start` to `end`, ignoring a decimal point, times 10**power. */
static double compose_long_float(const uint8_t *start, const uint8_t *end, int64_t power) {
    char text[MAX_SIGNIFICANT_DIGITS + 32];
    int size = 0;
    bool is_truncated = false;
    for (; start < end; start++) {
        if (*start == '.' || (!size && *start == '0')) continue;
        if (size < MAX_SIGNIFICANT_DIGITS) text[size++] = *start;
        else power++, is_truncated |= *start != '0';
    }
    if (!size) return 0;
    if (is_truncated) text[size++] = '1', power--;
    uint64_t prefix = 0;
    int prefix_size = size < 19 ? size : 19;
    for (int i = 0; i < prefix_size; i++) prefix = prefix * 10 + (text[i] - '0');
    double lower, upper;
    if (compose_float(prefix, power + size - prefix_size, &lower) &&
        compose_float(prefix + (size > 19), power + size - prefix_size, &upper) && lower == upper)
        return lower;
    /* The text has no decimal point, so the locale does not matter. */
    snprintf(text + size, 30, "e%lld", (long long)power);
    return strtod(text, NULL);
}

static bool equals_ignoring_case(const uint8_t *bytes, int64_t size, const char *word) {
    if (size != (int64_t)strlen(word)) return false;
    while (size && (*bytes++ | 32) == *word++) size--;
    return !size;
}

static inline const uint8_t *read_digits(const uint8_t *cursor, const uint8_t *end,
                                         uint64_t *digits) {
    uint64_t value = *digits;
    for (; cursor < end && is_ascii_digit(*cursor); cursor++) value = value * 10 + (*cursor - '0');
    *digits = value;
    return cursor;
}

/* Returns whether `cursor` to `end` is an exponent such as `e-5`, and adds it to `power`. */
static bool parse_exponent(const uint8_t *cursor, const uint8_t *end, int64_t *power) {
    if ((*cursor++ | 32) != 'e' || cursor == end) return false;
    bool is_negative = *cursor == '-';
    cursor += is_negative || *cursor == '+';
    if (cursor == end) return false;
    int64_t exponent = 0;
    for (; cursor < end && is_ascii_digit(*cursor); cursor++)
        if (exponent < 1ll << 40) exponent = exponent * 10 + (*cursor - '0');
    *power += is_negative ? -exponent : exponent;
    return cursor == end;
}

bool py_parse_float(const uint8_t *bytes, int64_t size, double *result) {
    if (!size) return false;
    bool is_negative = *bytes == '-';
    const uint8_t *start = bytes + (is_negative | (*bytes == '+')), *end = bytes + size;
    uint64_t digits = 0;
    const uint8_t *cursor = read_digits(start, end, &digits);
    int64_t digit_count = cursor - start, power = 0;
    if (cursor < end && *cursor == '.') {
        const uint8_t *fraction = cursor + 1;
        cursor = read_digits(fraction, end, &digits);
        power = fraction - cursor, digit_count -= power;
    }
    double magnitude;
    if (PY_LIKELY(digit_count)) {
        if (cursor < end && !parse_exponent(cursor, end, &power)) return false;
        if (digit_count > 19 || !compose_float(digits, power, &magnitude))
            magnitude = compose_long_float(start, cursor, power);
    } else if (equals_ignoring_case(start, end - start, "nan"))
        magnitude = NAN;
    else if (equals_ignoring_case(start, end - start, "inf") ||
             equals_ignoring_case(start, end - start, "infinity"))
        magnitude = INFINITY;
    else
        return false;
    uint64_t bits = py_get_float_bits(magnitude) | (uint64_t)is_negative << 63;
    memcpy(result, &bits, sizeof bits);
    return true;
}

double py_round_float(py_context *cx, double value, int64_t ndigits) {
    if (!isfinite(value) || ndigits >= MAX_POWER) return value;
    if (ndigits < -308) return 0 * value;
    uint64_t digits;
    scaling_outcome outcome = scale_float(value, ndigits, &digits);
    if (outcome == SCALED_TOO_LARGE) return value;
    if (outcome == SCALED_UNDECIDED) {
        /* A tie such as round(250.0, -2), since negative powers of ten are inexact. */
        if (ndigits >= 0 || !(fabs(value) < 0x1p62) || value != (int64_t)value)
            py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
        return copysign(py_round_int(cx, value, ndigits), value);
    }
    double result;
    if (!compose_float(digits, -ndigits, &result)) {
        uint8_t text[WORD_TEXT_CAPACITY];
        result = compose_long_float(text, text + store_decimal(text, digits), -ndigits);
    }
    if (isinf(result)) py_raise(cx, PY_OVERFLOW_ERROR);
    return copysign(result, value);
}

/* --- Floats to digits --- */

/* Returns the top word of the product, made odd if the product is not a whole number of words. */
static inline uint64_t multiply_to_odd(uint128 a, uint64_t b) {
    uint128 product = multiply_wide(a, b);
    return (uint64_t)(product >> 64) | ((uint64_t)product > 1);
}

/* Giulietti's Schubfach method: the interval that rounds to `value` is scaled so that it contains
   at least one integer, and at most one multiple of ten. The points have two fraction bits. */
uint64_t py_find_shortest_digits(double value, int *exponent) {
    int binary_exponent;
    uint64_t significand = split_float(value, &binary_exponent);
    bool is_asymmetric = significand == 1ull << 52 && binary_exponent > -1074;
    int power = -((binary_exponent * 1262611 - (is_asymmetric ? 524031 : 0)) >> 22);
    int shift = binary_exponent + get_binary_exponent(power) + 1;
    uint128 scale = significands[power - MIN_POWER] + (power < 0 || power > MAX_EXACT_POWER);
    uint64_t is_open = significand & 1, center = multiply_to_odd(scale, 4 * significand << shift);
    uint64_t lower =
        multiply_to_odd(scale, (4 * significand - 2 + is_asymmetric) << shift) + is_open;
    uint64_t upper = multiply_to_odd(scale, (4 * significand + 2) << shift) - is_open;

    uint64_t digits = center / 4, tens = digits / 10;
    bool contains_floor = lower <= 40 * tens, contains_ceiling = 40 * tens + 40 <= upper;
    if (tens && contains_floor != contains_ceiling) digits = tens + contains_ceiling, power--;
    else {
        contains_floor = lower <= 4 * digits, contains_ceiling = 4 * digits + 4 <= upper;
        bool is_ceiling_nearer = (center & 3) + (digits & 1) > 2;
        digits += contains_floor != contains_ceiling ? contains_ceiling : is_ceiling_nearer;
    }
    if (digits % 10 == 0) {
        while (digits % 100000000 == 0) digits /= 100000000, power -= 8;
        if (digits % 10000 == 0) digits /= 10000, power -= 4;
        if (digits % 100 == 0) digits /= 100, power -= 2;
        if (digits % 10 == 0) digits /= 10, power--;
    }
    *exponent = -power;
    return digits;
}

/* The number 0.DIGITS * 10**point. */
typedef struct {
    const uint8_t *digits;
    int64_t count, point;
} decimal_digits;

/* Returns the digits that printf gives for `type`, which is 'e' or 'f'. */
PY_COLD static decimal_digits print_digits(py_context *cx, double value, int type,
                                           int64_t precision) {
    if (precision > 2 * MAX_SIGNIFICANT_DIGITS) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    int64_t capacity = precision + 340, count = 0;
    char *text = py_allocate(cx, capacity), *cursor = text;
    snprintf(text, capacity, type == 'e' ? "%.*e" : "%.*f", (int)precision, value);
    for (; *cursor && *cursor != 'e'; cursor++)
        if (is_ascii_digit(*cursor)) text[count++] = *cursor;
    int64_t point = type == 'e' ? atoi(cursor + 1) + 1 : count - precision;
    return (decimal_digits){(uint8_t *)text, count, point};
}

static inline decimal_digits store_scaled(uint8_t *text, uint64_t digits, int64_t power) {
    int count = store_decimal(text, digits);
    return (decimal_digits){text, count, count - power};
}

static decimal_digits round_to_significant(py_context *cx, uint8_t *text, double value,
                                           int64_t count) {
    if (!value) return store_scaled(text, 0, 0);
    if (count <= 17) {
        /* An estimate of floor(log10(value)) that may be one too low. */
        int64_t power = count - 1 - (ilogb(value) * 1262611 >> 22);
        uint64_t digits, limit = py_powers_of_ten[count];
        scaling_outcome outcome = scale_float(value, power, &digits);
        if (outcome == SCALED && digits >= limit) outcome = scale_float(value, --power, &digits);
        if (outcome == SCALED && digits < limit) return store_scaled(text, digits, power);
    }
    return print_digits(cx, value, 'e', count - 1);
}

/* Writes `number` with `fraction_size` digits after the point, which must be enough for it. */
PY_INLINE void write_positional(py_context *cx, py_buffer *buffer, decimal_digits number,
                                int64_t fraction_size, bool is_alternate) {
    int64_t whole_size = number.point > 0 ? number.point : 1, size = whole_size + fraction_size + 1;
    uint8_t *text = py_reserve_bytes(cx, buffer, size + 32);
    if (size <= 32) memset(text, '0', 32);
    else memset(text, '0', size);
    int64_t split = number.point < 0              ? 0
                    : number.point < number.count ? number.point
                                                  : number.count;
    py_copy_bytes(text, number.digits, split);
    text[whole_size] = '.';
    py_copy_bytes(text + whole_size + 1 + split - number.point, number.digits + split,
                  number.count - split);
    buffer->size += size - !(fraction_size || is_alternate);
}

static void write_scientific(py_context *cx, py_buffer *buffer, decimal_digits number,
                             int64_t fraction_size, bool is_alternate) {
    int64_t exponent = number.point - 1;
    number.point = 1;
    write_positional(cx, buffer, number, fraction_size, is_alternate);
    py_write_bytes(cx, buffer, exponent < 0 ? "e-0" : "e+0", llabs(exponent) < 10 ? 3 : 2);
    py_write_int(cx, buffer, llabs(exponent));
}

/* Writes abs(value) as 'f' does if it has 1 to 7 fraction digits. Returns false if it cannot. */
PY_INLINE bool write_short_fixed(py_context *cx, py_buffer *buffer, double value,
                                 int64_t precision) {
    uint64_t digits;
    if (precision < 1 || precision > 7 || scale_float(value, precision, &digits) != SCALED)
        return false;
    uint64_t whole = (int64_t)fabs(value), unit = (int64_t)py_powers_of_ten[precision];
    uint64_t fraction = digits - whole * unit;
    if (fraction == unit) whole++, fraction = 0;
    uint8_t *text = py_reserve_bytes(cx, buffer, WORD_TEXT_CAPACITY + 8);
    int whole_size = store_decimal(text, whole);
    text[whole_size] = '.';
    store_digits(text + whole_size + 1, split_digits(fraction) >> 8 * (8 - precision));
    buffer->size += whole_size + 1 + precision;
    return true;
}

void py_write_float_magnitude(py_context *cx, py_buffer *buffer, double value, int type,
                              int64_t precision, bool is_alternate) {
    if (PY_UNLIKELY(!isfinite(value)))
        return py_write_bytes(cx, buffer, isnan(value) ? "nan" : "inf", 3);
    value = fabs(value);
    uint8_t text[WORD_TEXT_CAPACITY];
    uint64_t digits;
    decimal_digits number;
    if (type == 'f') {
        if (write_short_fixed(cx, buffer, value, precision)) return;
        number = scale_float(value, precision, &digits) == SCALED
                     ? store_scaled(text, digits, precision)
                     : print_digits(cx, value, 'f', precision);
        return write_positional(cx, buffer, number, precision, is_alternate);
    }
    if (type == 'e') {
        number = round_to_significant(cx, text, value, precision + 1);
        return write_scientific(cx, buffer, number, precision, is_alternate);
    }
    int64_t max_point = 16, significant_count;
    if (type == 'r') {
        int exponent = 0;
        digits = value ? py_find_shortest_digits(value, &exponent) : 0;
        number = store_scaled(text, digits, -exponent), significant_count = number.count;
    } else {
        precision += !precision, max_point = precision - !type;
        number = round_to_significant(cx, text, value, precision);
        while (number.count > 1 && number.digits[number.count - 1] == '0') number.count--;
        significant_count = is_alternate ? precision : number.count;
    }
    if (number.point <= -4 || number.point > max_point)
        return write_scientific(cx, buffer, number, significant_count - 1, is_alternate);
    int64_t fraction_size = significant_count - number.point;
    write_positional(cx, buffer, number, fraction_size > 0 ? fraction_size : type != 'g',
                     is_alternate);
}

static inline void write_sign(py_context *cx, py_buffer *buffer, double value) {
    *py_reserve_bytes(cx, buffer, 1) = '-';
    buffer->size += py_get_float_bits(value) >> 63 & (value == value);
}

void py_write_float_repr(py_context *cx, py_buffer *buffer, double value) {
    write_sign(cx, buffer, value);
    py_write_float_magnitude(cx, buffer, value, 'r', 0, false);
}

void py_write_fixed(py_context *cx, py_buffer *buffer, double value, int precision) {
    write_sign(cx, buffer, value);
    if (!write_short_fixed(cx, buffer, value, precision))
        py_write_float_magnitude(cx, buffer, value, 'f', precision, false);
}
