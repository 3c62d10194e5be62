"""C models of the math functions that plain arithmetic reproduces bit for bit.

They are inlined, and so vectorized. For rare arguments a model calls the library's function.
"""

# Defines `iodc_scalar_has_modeled_NAME` for the models that depend on the library's algorithm.
PROBE_HEADER = "iodc_lanes/libm_probes.h"
PROBED_MODELS = ("hypot", "remquo")

MODEL_SOURCE = """
double nearbyint(double x) { return __builtin_rint(x); }
float nearbyintf(float x) { return __builtin_rintf(x); }
long lround(double x) {
    if (__builtin_expect(!(__builtin_fabs(x) < 0x1p30), 0)) return lround(x);
    return iodc_truncate_to_int32(__builtin_round(x));
}
long lrint(double x) {
    if (__builtin_expect(!(__builtin_fabs(x) < 0x1p30), 0)) return lrint(x);
    return iodc_truncate_to_int32(__builtin_rint(x));
}
long llround(double x) { return lround(x); }
long llrint(double x) { return lrint(x); }
long lroundf(float x) { return lround(x); }
long lrintf(float x) { return lrint(x); }
"""

# The quotient has at most 26 bits and each part of the divisor 27, so every step is exact. The
# rounded quotient may be 1 too large, which makes `rest` negative. Near a tie the library decides,
# since glibc 2.36 does not always round the quotient to even.
MODEL_SOURCE += """
typedef struct { double divisor, quotient, rest; _Bool is_exact, is_clear; } iodc_division;
iodc_division iodc_divide(double x, double y) {
    double a = __builtin_fabs(x), b = __builtin_fabs(y), quotient = __builtin_trunc(a / b);
    union { double value; size bits; } high = {b};
    high.bits &= -1ul << 27;
    double rest = a - quotient * high.value - quotient * (b - high.value);
    _Bool is_exact = (quotient < 0x1p26) & (b < 0x1p990);
    _Bool is_clear = is_exact & (rest >= 0) & (__builtin_fabs(2 * rest - b) > b * 0x1p-20);
    return (iodc_division){b, quotient, rest, is_exact, is_clear};
}
double fmod(double x, double y) {
    iodc_division d = iodc_divide(x, y);
    if (__builtin_expect(!d.is_exact, 0)) return fmod(x, y);
    return __builtin_copysign(d.rest < 0 ? d.rest + d.divisor : d.rest, x);
}
float fmodf(float x, float y) { return fmod(x, y); }
double remainder(double x, double y) {
    iodc_division d = iodc_divide(x, y);
    if (__builtin_expect(!d.is_clear, 0)) return remainder(x, y);
    return (2 * d.rest > d.divisor ? d.rest - d.divisor : d.rest) * __builtin_copysign(1, x);
}
_Bool iodc_scalar_has_modeled_remquo(void);
double remquo(double x, double y, int *low_bits) {
    iodc_division d = iodc_divide(x, y);
    if (__builtin_expect(!(d.is_clear & iodc_scalar_has_modeled_remquo()), 0)) {
        int copy = *low_bits;
        double result = remquo(x, y, &copy);
        *low_bits = copy;
        return result;
    }
    _Bool rounds_up = 2 * d.rest > d.divisor;
    int bits = (iodc_truncate_to_int32(d.quotient) & 7) + rounds_up;
    *low_bits = (x < 0) ^ (y < 0) ? -bits : bits;
    return (rounds_up ? d.rest - d.divisor : d.rest) * __builtin_copysign(1, x);
}
"""

# Borges's corrected square root without FMA, which glibc has used since 2.35.
MODEL_SOURCE += """
_Bool iodc_scalar_has_modeled_hypot(void);
double hypot(double x, double y) {
    double a = __builtin_fabs(x), b = __builtin_fabs(y);
    double large = a < b ? b : a, small = a < b ? a : b;
    _Bool needs_no_scaling = (a + b < 0x1p500) & ((large > 0x1p-400) | (small == 0));
    if (__builtin_expect(!(needs_no_scaling & iodc_scalar_has_modeled_hypot()), 0))
        return hypot(x, y);
    double root = __builtin_sqrt(large * large + small * small);
    double over_small = root - small, over_large = root - large;
    double excess = root <= 2 * small
        ? large * (2 * over_small - large) + (over_small - 2 * (large - small)) * over_small
        : 2 * over_large * (large - 2 * small)
            + ((4 * over_large - small) * small + over_large * over_large);
    return small <= large * 0x1p-54 ? large + small : root - excess / (2 * root);
}
"""
