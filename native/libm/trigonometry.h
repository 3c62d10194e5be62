/* Sines, cosines and inverse trigonometric functions.

   glibc adds a correction below 2^-7 to a table entry, so its error is absolute: that of the
   correction's roundings. For small results it uses a series instead, whose error falls at least
   with the square of the result. A margin is the smaller of those two bounds. */

INLINE f64v get_angle_margin(f64v value, double square_scale, double limit) {
    return MIN(value * value * square_scale, limit);
}

/* Returns whether every element is below `limit`, so that a short series replaces the table. */
INLINE int is_all_below(f64v size, double limit) {
    return get_bits_f64v(size < limit) == (1 << WIDTH) - 1;
}

/* --- sin and cos --- */

#define SIN_SQUARE_SCALE 0x1.8p-54
#define SIN_MARGIN 0x1.4p-60 /* four roundings of 2^-62 in glibc */
static const double sin_series[] = {-1. / 6, 1. / 120, -1. / 5040};

/* Computes sin(x + phase * pi / 128) for x >= 0. */
INLINE i64v compute_sine(f64v *result, f64v x, int phase) {
    static const double cos_series[] = {-1. / 2, 1. / 24, -1. / 720};
    f64v shifted_k = FMA(x, 128 * INVERSE_PI, ROUNDING_SHIFT), k = shifted_k - ROUNDING_SHIFT;
    table_rows rows = find_rows(sin_table + 2 * phase, 2, (u64v)shifted_k, 0, 255);
    f64_pair sine = load_pairs(rows, 0), cosine = load_pairs(rows, 2 * 64);
    f64v r_high = FMA(k, -PI_HIGH / 128, x); /* exact */
    f64v r_low = k * (-PI_LOW / 128), r = r_high + r_low, square = r * r;
    f64v sin_tail = FMA(r * square, EVALUATE_POLYNOMIAL(square, sin_series), r_low);
    f64v low = FMA(cosine.high, sin_tail, FMA(cosine.low, r, sine.low));
    low = FMA(sine.high * square, EVALUATE_POLYNOMIAL(square, cos_series), low);
    f64_pair value = fma_with_error(cosine.high, r_high, sine.high);
    value.low += low;
    /* The first term covers the error of the argument reduction. */
    f64v margin = FMA(x, 0x1p-100, get_angle_margin(value.high, SIN_SQUARE_SCALE, SIN_MARGIN));
    return round_with_margin(result, value, margin) & (x < 0x1p26);
}

INLINE unsigned try_sin(f64v *result, f64v x) {
    f64v size = ABS(x), square = x * x;
    i64v is_certain;
    if (is_all_below(size, 0x1p-6)) {
        f64_pair value = {size, size * square * EVALUATE_POLYNOMIAL(square, sin_series)};
        is_certain = round_with_margin(result, value, square * SIN_SQUARE_SCALE);
    } else {
        is_certain = compute_sine(result, size, 0);
    }
    *result = XOR(*result, SIGN_BIT(x));
    return get_bits_f64v(is_certain);
}

INLINE unsigned try_cos(f64v *result, f64v x) {
    return get_bits_f64v(compute_sine(result, ABS(x), 64));
}

/* Computes sign * sin(x + phase * pi) for x >= 0. glibc's bound of 0.5607 ULP is reached only by
   its sine polynomial, for results below sqrt(0.5). An exhaustive comparison confirms the
   margins. */
INLINE unsigned compute_float_sine(f32v *result, f64v x, double phase, f64v sign) {
    f64v shifted_k = FMA(x, INVERSE_PI, phase) + ROUNDING_SHIFT;
    f64v half_turns = shifted_k - ROUNDING_SHIFT - phase;
    f64v r = FMA(half_turns, -PI_LOW, FMA(half_turns, -PI_HIGH, x)), square = r * r;
    f64v value = r * EVALUATE_POLYNOMIAL(square, sinf_polynomial);
    f64v sine_error = MIN(FMA(square, 0x1.2p-22, 0x1p-37), 0x1.2p-28);
    f64v error = SELECT(square < 0.6172, sine_error, 0x1.8p-33);
    unsigned bits = round_to_float(result, value, FMA(ABS(value), error, x * 0x1p-51));
    f64v unit = (f64v)((u64v)shifted_k << 63 ^ (u64v)sign ^ (u64v)SPLAT(1.0));
    *result *= INTRINSIC(cvtpd_ps)(unit);
    return bits & get_bits_f64v(x < 0x1p20);
}

INLINE unsigned try_sinf(f32v *result, f32v narrow_x) {
    f64v x = widen_floats(narrow_x);
    return compute_float_sine(result, ABS(x), 0, SIGN_BIT(x));
}

INLINE unsigned try_cosf(f32v *result, f32v x) {
    return compute_float_sine(result, ABS(widen_floats(x)), 0.5, SPLAT(0.0));
}

/* --- Inverse functions --- */

#define ATAN_SQUARE_SCALE 0x1.8p-52
#define ATAN_MARGIN 0x1.4p-60 /* glibc's 0.56 ULP at 2^-4 */
#define ASIN_MARGIN 0x1.4p-59 /* three roundings of 2^-61 in glibc */

/* Returns atan(numerator / denominator), for a quotient of at most 2^-7. */
INLINE f64_pair compute_small_angle(f64v numerator, f64_pair denominator) {
    static const double series[] = {-1. / 3, 1. / 5, -1. / 7, 1. / 9};
    f64v inverse = 1 / denominator.high, t = numerator * inverse, square = t * t;
    f64v remainder = FMA(-t, denominator.low, FMA(-t, denominator.high, numerator));
    f64v tail = t * square * EVALUATE_POLYNOMIAL(square, series);
    /* The derivative of atan is 1 - t^2, to first order. */
    return (f64_pair){t, FMA(remainder, FMA(-square, inverse, inverse), tail)};
}

/* Returns atan2(y, x) for y >= 0. It rotates the point by the nearest angle in atan_table. */
INLINE f64_pair compute_angle(f64v y, f64v x) {
    if (is_all_below(FMA(y, 128, -x), 0)) return compute_small_angle(y, (f64_pair){x});
    i64v is_steep = y > ABS(x), is_left = x < 0;
    f64v shorter = MIN(y, ABS(x)), longer = SELECT(is_steep, y, ABS(x));
    f64v shifted_slope = shorter / longer + ROUNDING_SHIFT / 64;
    f64v slope = shifted_slope - ROUNDING_SHIFT / 64;
    u64v octant = (u64v)((is_steep & 1) | (is_left & 2));
    /* Only a NaN has an index above 64. It must stay in the table. */
    u64v index = (u64v)MIN(SPLAT(ROUNDING_SHIFT / 64 + 1), shifted_slope);
    f64_pair base = load_pairs(find_rows(atan_table, 2, index << 2 | octant, 0, 511), 0);
    f64v direction = (f64v)((u64v)(is_steep ^ is_left) << 63);
    f64v numerator = XOR(FMA(-slope, longer, shorter), direction); /* exact */
    f64_pair rest = compute_small_angle(numerator, fma_with_error(slope, shorter, longer));
    f64_pair angle = add_exactly(base.high, rest.high);
    return (f64_pair){angle.high, angle.low + base.low + rest.low};
}

/* Rounds an angle, and gives it the sign of `signed_value`. */
INLINE i64v round_angle(f64v *result, f64_pair angle, double limit, f64v signed_value) {
    f64v margin = FMA(angle.high, 0x1p-100, get_angle_margin(angle.high, ATAN_SQUARE_SCALE, limit));
    i64v is_certain = round_with_margin(result, angle, margin);
    *result = XOR(*result, SIGN_BIT(signed_value));
    return is_certain;
}

/* Returns whether no product or remainder of numbers like `x` overflows or underflows. */
INLINE i64v is_moderate(f64v x) { return (ABS(x) < 0x1p400) & (ABS(x) > 0x1p-400); }

INLINE unsigned try_atan2(f64v *result, f64v y, f64v x) {
    i64v is_certain = round_angle(result, compute_angle(ABS(y), x), ATAN_MARGIN, y);
    return get_bits_f64v(is_certain & is_moderate(x) & (is_moderate(y) | (y == 0)));
}

INLINE unsigned try_atan(f64v *result, f64v x) { return try_atan2(result, x, SPLAT(1.0)); }

/* Returns sqrt(1 - x^2). Its low part is NaN unless |x| < 1. */
INLINE f64_pair compute_other_leg(f64v x) {
    f64_pair square = fma_with_error(x, x, SPLAT(0.0));
    f64_pair rest = add_exactly(SPLAT(1.0), -square.high);
    f64v root = INTRINSIC(sqrt_pd)(FMA(-x, x, 1));
    f64v residual = FMA(-root, root, rest.high) + (rest.low - square.low);
    return (f64_pair){root, residual / (root + root)};
}

INLINE unsigned try_asin(f64v *result, f64v x) {
    static const double series[] = {1. / 6, 3. / 40, 15. / 336, 105. / 3456};
    f64v size = ABS(x), square = x * x;
    f64_pair angle = {size, size * square * EVALUATE_POLYNOMIAL(square, series)};
    if (!is_all_below(size, 0x1p-6)) {
        f64_pair leg = compute_other_leg(x);
        angle = compute_angle(size, leg.high);
        angle.low = FMA(-size, leg.low, angle.low);
    }
    return get_bits_f64v(round_angle(result, angle, ASIN_MARGIN, x));
}

INLINE unsigned try_acos(f64v *result, f64v x) {
    f64_pair leg = compute_other_leg(x), angle = compute_angle(leg.high, x);
    angle.low = FMA(x, leg.low, angle.low);
    /* The last term covers the error of the square root, which is absolute near 1. */
    f64v margin = get_angle_margin(angle.high, ATAN_SQUARE_SCALE, ASIN_MARGIN) + 0x1p-76;
    return get_bits_f64v(round_with_margin(result, angle, margin));
}
