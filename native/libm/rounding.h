/* The rounding tests. Each `try_` function of this library stores one register of results, and
   returns a bit for each element that is certain to equal glibc's.

   glibc computes an approximation and rounds it once. A margin is the sum of that approximation's
   error bound and this library's. If every number within the margin rounds to the same result,
   glibc returns that result. A NaN fails each test. */

/* Rounds `value` with an absolute `margin`. */
INLINE i64v round_with_margin(f64v *result, f64_pair value, f64v margin) {
    *result = value.high + (value.low + margin);
    return *result == value.high + (value.low - margin);
}

/* Tests an already rounded value. For a margin of m ULP, `error_scale` is 0.5 / (0.5 - m). */
INLINE i64v is_rounding_certain(f64_pair rounded, f64v error_scale) {
    return FMA(rounded.low, error_scale, rounded.high) == rounded.high;
}

/* Rounds `value` to float, with an absolute `margin`. */
INLINE unsigned round_to_float(f32v *result, f64v value, f64v margin) {
    *result = INTRINSIC(cvtpd_ps)(value + margin);
    return compare_floats(*result, INTRINSIC(cvtpd_ps)(value - margin));
}

INLINE f64v widen_floats(f32v x) { return INTRINSIC(cvtps_pd)(x); }
