/* Exact integer division, which SIMD instruction sets lack. `op_` is '/' or '%', and no divisor
   is 0. `_div_uniform` takes one divisor for all lanes, and `_div_varying` one per lane. */

/* A non-integer quotient of 32-bit numbers has a relative distance of at least 2^-32 from the next
   integer. So a reciprocal that is too large by less than that truncates to the exact quotient. */
#define IODC_ROUND_UP (1 + 0x1p-48)
#define IODC_DIVISION32(t)                                                                      \
    IODC_INLINE t t##_div_uniform(t x_, t##_scalar d_, char op_) {                              \
        t q_ = IODC_CAST(t, IODC_CAST(iodc_f64, x_) * (IODC_ROUND_UP / d_));                    \
        return op_ == '/' ? q_ : x_ - q_ * d_;                                                  \
    }                                                                                           \
    IODC_INLINE t t##_div_varying(t x_, t d_, char op_) {                                       \
        t q_ = IODC_CAST(t, IODC_CAST(iodc_f64, x_) * IODC_ROUND_UP / IODC_CAST(iodc_f64, d_)); \
        return op_ == '/' ? q_ : x_ - q_ * d_;                                                  \
    }
IODC_DIVISION32(iodc_i32)
IODC_DIVISION32(iodc_u32)

/* Returns the quotient or remainder, given an estimate `q_` that is exact or one too small. */
IODC_INLINE iodc_u64 iodc_correct_quotient(iodc_u64 x_, iodc_u64 d_, iodc_u64 q_, char op_) {
    iodc_u64 r_ = x_ - q_ * d_, reduced_ = r_ - d_;
    iodc_mask is_low_ = IODC_COMPARE(iodc_u64, reduced_, <, r_);
    return op_ == '/' ? IODC_SELECT(iodc_u64, is_low_, q_ + 1, q_)
        : IODC_SELECT(iodc_u64, is_low_, reduced_, r_);
}

#if IODC_REGISTER_BYTES == 64
/* Four roundings have a relative error below 2^-51, so this estimate is never too large. It is too
   small by less than 1 if the quotient is below 2^49. A larger quotient needs a second step. */
#define IODC_ROUND_DOWN (1 - 0x1p-50)
#define IODC_ESTIMATE(x, inverse) IODC_CAST(iodc_u64, IODC_CAST(iodc_f64, x) * (inverse))

IODC_INLINE iodc_u64 iodc_u64_div_uniform(iodc_u64 x_, uint64_t d_, char op_) {
    iodc_u64 q_ = IODC_ESTIMATE(x_, IODC_ROUND_DOWN / d_);
    if (d_ < 1 << 15) q_ += IODC_ESTIMATE(x_ - q_ * d_, IODC_ROUND_DOWN / d_);
    return iodc_correct_quotient(x_, IODC_SPLAT(iodc_u64, d_), q_, op_);
}

IODC_INLINE iodc_u64 iodc_u64_div_varying(iodc_u64 x_, iodc_u64 d_, char op_) {
    iodc_f64 inverse_ = IODC_ROUND_DOWN / IODC_CAST(iodc_f64, d_);
    iodc_u64 q_ = IODC_ESTIMATE(x_, inverse_);
    return iodc_correct_quotient(x_, d_, q_ + IODC_ESTIMATE(x_ - q_ * d_, inverse_), op_);
}
#else
/* Barrett's estimate: the high half of x times (2^64 - 1) / d. */
IODC_INLINE iodc_u64 iodc_u64_div_uniform(iodc_u64 x_, uint64_t d_, char op_) {
    const uint64_t mask32_ = 0xffffffff, m_ = ~0ull / d_;
    iodc_u64 low_ = x_ & mask32_, high_ = x_ >> 32;
    iodc_u64 middle_ = high_ * (m_ & mask32_) + (low_ * (m_ & mask32_) >> 32);
    iodc_u64 cross_ = low_ * (m_ >> 32) + (middle_ & mask32_);
    iodc_u64 q_ = high_ * (m_ >> 32) + (middle_ >> 32) + (cross_ >> 32);
    return iodc_correct_quotient(x_, IODC_SPLAT(iodc_u64, d_), q_, op_);
}

IODC_INLINE iodc_u64 iodc_u64_div_varying(iodc_u64 x_, iodc_u64 d_, char op_) {
    return IODC_MAP(iodc_u64,
        op_ == '/' ? IODC_OPERAND(0) / IODC_OPERAND(1) : IODC_OPERAND(0) % IODC_OPERAND(1),
        {x_}, {d_});
}
#endif

/* The same bytes as iodc_u32, with two lanes in each element. */
typedef uint64_t iodc_pairs __attribute__((__vector_size__(4 * IODC_LANES)));

/* Multiplies the low half of each element by `factor_`. Compilers may not infer that both fit. */
IODC_INLINE iodc_pairs iodc_multiply_low_halves(iodc_pairs x_, uint32_t factor_) {
#if defined(__SSE2__) && IODC_REGISTER_BYTES < 64
    IODC_SPLIT(iodc_i32) left_ = {(iodc_i32)x_}, right_ = {IODC_SPLAT(iodc_i32, factor_)};
    IODC_EACH_PART(iodc_i32) left_.part_[p_] = (iodc_i32_part)
#if IODC_REGISTER_BYTES == 32
        __builtin_ia32_pmuludq256(left_.part_[p_], right_.part_[p_]);
#else
        __builtin_ia32_pmuludq128(left_.part_[p_], right_.part_[p_]);
#endif
    return (iodc_pairs)left_.all_;
#else
    return (x_ & 0xffffffff) * (uint64_t)factor_;
#endif
}

/* Returns `x_ % d_` for `x_` below twice `d_`. */
IODC_INLINE iodc_u32 iodc_reduce_once(iodc_u32 x_, uint32_t d_) {
    iodc_u32 reduced_ = x_ - d_;
    return IODC_SELECT(iodc_u32, IODC_COMPARE(iodc_u32, reduced_, <, x_), reduced_, x_);
}

/* Returns `(a_ * x_ + b_) % d_` for `d_` from 1 to 2^31, by Shoup's method. `a_ / d_` and `b_ / d_`
   are rounded down to 32 fractional bits, which costs the quotient less than (x_ + 1) / 2^32. So
   it is exact or one too small, and the remainder fits in 32 bits. */
IODC_INLINE iodc_u32 iodc_multiply_modulo(iodc_u32 x_, uint32_t a_, uint32_t b_, uint32_t d_) {
    a_ %= d_;
    b_ %= d_;
    uint64_t scale_ = ((uint64_t)a_ << 32) / d_, bias_ = ((uint64_t)b_ << 32) / d_;
    iodc_pairs even_ = iodc_multiply_low_halves((iodc_pairs)x_, scale_) + bias_;
    iodc_pairs odd_ = iodc_multiply_low_halves((iodc_pairs)x_ >> 32, scale_) + bias_;
    iodc_u32 q_ = (iodc_u32)(even_ >> 32 | (odd_ & 0xffffffff00000000));
    return iodc_reduce_once(x_ * a_ + b_ - q_ * d_, d_);
}

/* Negates `x` in the lanes where `sign` is -1. */
#define IODC_APPLY_SIGN(x, sign) (((x) ^ (sign)) - (sign))
#define IODC_DIVISION64(name, divisor, unsigned_divisor)                      \
    IODC_INLINE iodc_i64 iodc_i64_##name(iodc_i64 x_, divisor d_, char op_) { \
        iodc_i64 result_ = (iodc_i64)iodc_u64_##name(                         \
            (iodc_u64)IODC_APPLY_SIGN(x_, x_ >> 63),                          \
            (unsigned_divisor)IODC_APPLY_SIGN(d_, d_ >> 63), op_);            \
        return IODC_APPLY_SIGN(result_, (op_ == '/' ? x_ ^ d_ : x_) >> 63);   \
    }
IODC_DIVISION64(div_uniform, int64_t, uint64_t)
IODC_DIVISION64(div_varying, iodc_i64, iodc_u64)
