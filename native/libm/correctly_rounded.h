/* The float functions that glibc rounds correctly since 2.41. A double result that is within a few
   ULP is accurate enough, whether or not it is glibc's. */

/* An underflow is left to glibc, which may set errno. */
INLINE unsigned narrow_result(f32v *result, f64v value) {
    i64v is_normal = (ABS(value) > 0x1p-126) | (value == 0);
    return round_to_float(result, value, value * 0x1p-48) & get_bits_f64v(is_normal);
}

#define DEFINE_NARROWED(name)                             \
    INLINE unsigned try_##name##f(f32v *result, f32v x) { \
        f64v value;                                       \
        try_##name(&value, widen_floats(x));              \
        return narrow_result(result, value);              \
    }
DEFINE_NARROWED(asin)
DEFINE_NARROWED(acos)
DEFINE_NARROWED(atan)
#if GLIBC_VERSION >= 241
DEFINE_NARROWED(tanh)
#endif

INLINE unsigned try_atan2f(f32v *result, f32v y, f32v x) {
    f64v value;
    try_atan2(&value, widen_floats(y), widen_floats(x));
    return narrow_result(result, value);
}
