/* Exponentials, logarithms and powers. */

/* --- double --- */

/* Computes 2^(k / 256) e^r for |r| <= log(2) / 512. `shifted_k` is k + ROUNDING_SHIFT. The error
   before rounding is below 0.0045 ULP: three roundings of 2^-63, and the omitted r * power.low. */
INLINE i64v scale_exponential(f64v *result, f64v shifted_k, f64v r, f64v error_scale) {
    static const double series[] = {1. / 2, 1. / 6, 1. / 24, 1. / 120};
    f64_pair power = load_pairs(find_rows(exp_table, 2, (u64v)shifted_k, 0, 255), 0);
    f64v growth = FMA(r * r, EVALUATE_POLYNOMIAL(r, series), power.low) + r;
    f64_pair rounded = fma_with_error(power.high, growth, power.high);
    *result = (f64v)((u64v)rounded.high + ((u64v)shifted_k >> 8 << 52));
    return is_rounding_certain(rounded, error_scale);
}

/* glibc's exp and exp2 are within 0.511 ULP, so the margin is 0.0155 ULP. */
#define EXP_ERROR_SCALE 1.032

/* Computes e^(x.high + x.low), if that is a normal number. */
INLINE i64v compute_exponential(f64v *result, f64_pair x, f64v error_scale) {
    f64v shifted_k = FMA(x.high, 256 * INVERSE_LN2_HIGH, ROUNDING_SHIFT);
    f64v k = shifted_k - ROUNDING_SHIFT;
    f64v r = FMA(k, -LN2_LOW / 256, FMA(k, -LN2_HIGH / 256, x.high)) + x.low;
    return scale_exponential(result, shifted_k, r, error_scale) & (ABS(x.high) < 708);
}

INLINE unsigned try_exp(f64v *result, f64v x) {
    f64_pair argument = {x, SPLAT(-0.0)}; /* adding -0 compiles to nothing */
    return get_bits_f64v(compute_exponential(result, argument, SPLAT(EXP_ERROR_SCALE)));
}

INLINE unsigned try_exp2(f64v *result, f64v x) {
    f64v shifted_k = FMA(x, 256, ROUNDING_SHIFT);
    f64v fraction = FMA(shifted_k - ROUNDING_SHIFT, -1. / 256, x);
    f64v r = FMA(fraction, LN2_HIGH, fraction * LN2_LOW);
    i64v is_certain = scale_exponential(result, shifted_k, r, SPLAT(EXP_ERROR_SCALE));
    return get_bits_f64v(is_certain & (ABS(x) < 1021));
}

/* Splits a positive normal `x` into 2^exponent * mantissa, with a mantissa from LOG_START_BITS, as
   a double, to twice that. Returns the bits of x / that start, whose top fraction bits are the
   mantissa's index in log_table. */
INLINE u64v split_exponent(f64v x, f64v *exponent, f64v *mantissa) {
    u64v bits = (u64v)x + ((1023ull << 52) - LOG_START_BITS);
    *exponent = (f64v)(bits >> 52 | (u64v)SPLAT(0x1p52)) - (0x1p52 + 1023);
    *mantissa = (f64v)((bits & ((1ull << 52) - 1)) + LOG_START_BITS);
    return bits;
}

INLINE i64v is_positive_normal(f64v x) { return (x >= 0x1p-1022) & (x < __builtin_inf()); }

/* Returns log(x) with a relative error below 2^-65. */
INLINE f64_pair compute_logarithm(f64v x) {
    static const double series[] = {1. / 3, -1. / 4, 1. / 5, -1. / 6, 1. / 7, -1. / 8, 1. / 9};
    f64v exponent, mantissa;
    table_rows rows = find_rows(log_table, 4, split_exponent(x, &exponent, &mantissa), 45, 127);
    f64_pair center_log = load_pairs(rows, 0);
    f64v r = FMA(mantissa, load_pairs(rows, 2).high, -1); /* exact */
    f64_pair linear = add_exactly(FMA(exponent, LN2_SHORT, center_log.high), r);
    f64_pair quadratic = fma_with_error(r * -0.5, r, linear.high);
    f64v low = FMA(exponent, LN2_SHORT_LOW, center_log.low) + linear.low + quadratic.low;
    return (f64_pair){quadratic.high, FMA(r * r * r, EVALUATE_POLYNOMIAL(r, series), low)};
}

/* glibc's log is within 0.507 ULP for results below 2^-4. Otherwise its error is absolute, and at
   most the 0.52 ULP of that result. */
INLINE unsigned try_log(f64v *result, f64v x) {
    f64_pair value = compute_logarithm(x);
    f64v size = ABS(value.high);
    f64v margin = SELECT(size < 0.06, size * 0x1.6p-59, 0x1p-61);
    return get_bits_f64v(round_with_margin(result, value, margin) & is_positive_normal(x));
}

/* The same holds for log2, with 0.55 ULP in both ranges. */
INLINE unsigned try_log2(f64v *result, f64v x) {
    f64_pair natural = compute_logarithm(x);
    f64_pair value = fma_with_error(natural.high, SPLAT(INVERSE_LN2_HIGH), SPLAT(0.0));
    value.low += FMA(natural.high, INVERSE_LN2_LOW, natural.low * INVERSE_LN2_HIGH);
    f64v margin = MIN(ABS(value.high) * 0x1.6p-56, 0x1.6p-60);
    return get_bits_f64v(round_with_margin(result, value, margin) & is_positive_normal(x));
}

/* Returns whether pow(x, y) is `*sign` times pow(|x|, y), with a positive normal |x|. */
INLINE i64v find_power_sign(f64v *sign, f64v x, f64v y) {
    f64v shifted_y = y + ROUNDING_SHIFT;
    *sign = (f64v)((u64v)shifted_y << 63 & (u64v)x);
    i64v is_integer = (shifted_y - ROUNDING_SHIFT == y) & (ABS(y) < 0x1p51);
    return is_positive_normal(ABS(x)) & (is_integer | (x > 0));
}

/* The logarithm's relative error is 1.5 * 2^-68 in glibc and 2^-65 here, which adds 0.0003 ULP to
   the margin for each unit of y log(x). `error_scale` is above the convex 0.5 / (0.5 - margin). */
INLINE unsigned try_pow(f64v *result, f64v x, f64v y) {
    f64_pair logarithm = compute_logarithm(ABS(x));
    logarithm = add_exactly(logarithm.high, logarithm.low);
    f64_pair product = fma_with_error(y, logarithm.high, SPLAT(0.0));
    product.low = FMA(y, logarithm.low, product.low);
    f64v error_scale = FMA(ABS(product.high), 0.0013, EXP_ERROR_SCALE + 0.003), sign;
    i64v is_certain = compute_exponential(result, product, error_scale);
    is_certain &= find_power_sign(&sign, x, y);
    *result = XOR(*result, sign);
    return get_bits_f64v(is_certain);
}

/* --- float, computed in double --- */

/* Computes sign * 2^x. The relative error is below 2^-34.5 here, and 1.69 * 2^-34 in glibc. */
INLINE unsigned compute_float_exp2(f32v *result, f64v x, f64v sign, f64v extra_error) {
    f64v shifted_k = x + ROUNDING_SHIFT, r = x - (shifted_k - ROUNDING_SHIFT);
    u64v scale_bits = ((u64v)shifted_k << 52) + (u64v)sign;
    f64v value = (f64v)((u64v)EVALUATE_POLYNOMIAL(r, exp2f_polynomial) + scale_bits);
    unsigned bits = round_to_float(result, value, value * (extra_error + 0x1.6p-33));
    return bits & get_bits_f64v(ABS(x) < 126);
}

INLINE unsigned try_exp2f(f32v *result, f32v x) {
    return compute_float_exp2(result, widen_floats(x), SPLAT(0.0), SPLAT(0.0));
}

INLINE unsigned try_expf(f32v *result, f32v x) {
    return compute_float_exp2(result, widen_floats(x) * INVERSE_LN2_HIGH, SPLAT(0.0), SPLAT(0.0));
}

/* Returns log2 of the mantissa of `x`, with a relative error below 2^-37. */
INLINE f64v compute_mantissa_log2(f64v x, f64v *exponent) {
    f64v mantissa;
    split_exponent(x, exponent, &mantissa);
    f64v ratio = (mantissa - 1) / (mantissa + 1), square = ratio * ratio;
    return ratio * EVALUATE_POLYNOMIAL(square, log2f_polynomial);
}

/* glibc's bound of 0.818 ULP is reached only near 1. An exhaustive comparison confirms these
   smaller margins. */
INLINE unsigned try_logf(f32v *result, f32v narrow_x) {
    f64v x = widen_floats(narrow_x), exponent, fraction = compute_mantissa_log2(x, &exponent);
    f64v value = (exponent + fraction) * LN2_HIGH;
    f64v limit = SELECT(ABS(fraction) < 0.25, SPLAT(0x1.6p-29), 0x1p-30);
    f64v margin = MIN(ABS(value) * 0x1p-25, limit);
    return round_to_float(result, value, margin) & get_bits_f64v(is_positive_normal(x));
}

/* The logarithm's relative error is 1.83 * 2^-33 in glibc. It is multiplied by y log(x). */
INLINE unsigned try_powf(f32v *result, f32v narrow_x, f32v narrow_y) {
    f64v x = widen_floats(narrow_x), y = widen_floats(narrow_y), exponent, sign;
    f64v fraction = compute_mantissa_log2(ABS(x), &exponent), product = (exponent + fraction) * y;
    unsigned bits = get_bits_f64v(find_power_sign(&sign, x, y));
    return bits & compute_float_exp2(result, product, sign, ABS(product) * 0x1.8p-33);
}
