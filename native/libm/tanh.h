/* tanh, for the vector type `real`. This file is included once for double and once for float.

   glibc's result is not nearly correctly rounded, so no margin around the true value would pass.
   It is -t / (t + 2) with t = expm1(-2|x|) below 1, and 1 - 2 / (t + 2) with t = expm1(2|x|) from
   there on. With the argument of expm1 split into k log(2) + r, and expm1(r) into r + r^2 / 2 +
   cubic, only `cubic` depends on glibc's coefficients. Its relative error is at most 9 roundings
   there, and 7 here. Each later step is a monotonic function of `cubic`. So this applies the same
   roundings to both ends of an interval around it, and accepts the result if they agree. */

/* Returns |tanh(x)| for one value of `cubic`. `scale` is 2^k. */
INLINE real NAME(finish_tanh)(real r, real cubic, integer k, real scale, integer is_large) {
    real one = SPLAT_LIKE(r, (scalar)1), reduced = r + (cubic + r * (r / 2));
    /* t is 2^k (reduced + 1) - 1. From k = -1 on, the subtraction comes first. */
    real inverse_scale = (real)((integer)one - (k << FRACTION_BITS));
    real addend = SELECT(k < -1, one, one - inverse_scale);
    real t = FMA(reduced + addend, scale, SELECT(k < -1, -one, 0));
    return SELECT(is_large, one, 0) - SELECT(is_large, 2 * one, t) / (t + 2);
}

INLINE unsigned NAME(try_tanh)(real *result, real x) {
    const scalar roundoff = 0.5 / (1ll << FRACTION_BITS), shift = 1.5 * (1ll << FRACTION_BITS);
    real size = MIN(ABS(x), 22);
    integer is_large = size >= 1;
    real argument = SELECT(is_large, size + size, size * -2);
    real shifted_k = FMA(argument, (scalar)INVERSE_LN2_HIGH, shift), real_k = shifted_k - shift;
    integer k = (integer)shifted_k - (integer)SPLAT_LIKE(x, shift);
    real scale = (real)((integer)SPLAT_LIKE(x, (scalar)1) + (k << FRACTION_BITS));
    real high = FMA(real_k, -NAME(ln2_parts)[0], argument), low = real_k * NAME(ln2_parts)[1];
    real r = high - low, r_error = high - r - low;
    real cubic = r * (r / 2) * r;
    real polynomial = EVALUATE_POLYNOMIAL(r, NAME(expm1_polynomial));
    real margin = FMA(ABS(cubic), polynomial, ABS(low)) * (16 * roundoff);
    /* From k = 20 on, glibc may add the terms in another order. */
    margin += SELECT(k > 19, SPLAT_LIKE(x, 8 * roundoff), 0);
    cubic = FMA(cubic, polynomial, FMA(r, r_error, r_error));
    real first = NAME(finish_tanh)(r, cubic - margin, k, scale, is_large);
    real second = NAME(finish_tanh)(r, cubic + margin, k, scale, is_large);
    *result = XOR(first, SIGN_BIT(x));
    /* glibc must have the same k and r, whether or not it was compiled with FMA. */
    integer is_same_split =
        (ABS(r) < (scalar)0.3465) & (r == FMA(real_k, -NAME(ln2_parts)[1], high));
    return OVERLOAD(get_bits, x)((first == second) & is_same_split);
}

#undef real
#undef integer
#undef scalar
#undef NAME
#undef FRACTION_BITS
