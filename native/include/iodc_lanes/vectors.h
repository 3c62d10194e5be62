/* Vector types with one element per lane, execution masks, and the exact math functions. */
#define IODC_INLINE static inline __attribute__((__always_inline__))

#if defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__)
#define IODC_REGISTER_BYTES 64
#elif defined(__AVX2__)
#define IODC_REGISTER_BYTES 32
#else
#define IODC_REGISTER_BYTES 16
#endif
#define IODC_MIN(a, b) ((a) < (b) ? (a) : (b))

#ifdef __clang__
#define IODC_VECTOR_OF(type, count) __attribute__((__ext_vector_type__(count)))
#define IODC_UNROLL _Pragma("unroll")
#else
#define IODC_VECTOR_OF(type, count) __attribute__((__vector_size__((count) * sizeof(type))))
#define IODC_UNROLL _Pragma("GCC unroll 64")
#endif

/* For loops that take little run time, but much compile time if they are unrolled. */
#ifdef __clang__
#define IODC_SCALAR_LOOP _Pragma("clang loop unroll(disable) vectorize(disable)")
#define IODC_NO_UNROLL _Pragma("clang loop unroll(disable) interleave(disable)")
#else
#define IODC_SCALAR_LOOP _Pragma("GCC unroll 1")
#define IODC_NO_UNROLL _Pragma("GCC unroll 1")
#endif

/* Defines a vector type and its variants: the element, an unaligned form, the part that fits one
   register, a signed integer vector of the same width, and the forms that Clang's `?:` accepts. */
#define IODC_DEFINE_VECTOR(name, type, signed_type)                                                \
    typedef type name##_scalar;                                                                    \
    typedef type name __attribute__((__vector_size__(IODC_LANES * sizeof(type))));                 \
    typedef name name##_unaligned __attribute__((__aligned__(1)));                                 \
    typedef type name##_part                                                                       \
        IODC_VECTOR_OF(type, IODC_MIN(IODC_LANES, IODC_REGISTER_BYTES / sizeof(type)));            \
    typedef signed_type name##_signed __attribute__((__vector_size__(IODC_LANES * sizeof(type)))); \
    typedef type name##_ext IODC_VECTOR_OF(type, IODC_LANES);                                      \
    typedef signed_type name##_signed_ext IODC_VECTOR_OF(signed_type, IODC_LANES);
IODC_DEFINE_VECTOR(iodc_i8, int8_t, int8_t)
IODC_DEFINE_VECTOR(iodc_u8, uint8_t, int8_t)
IODC_DEFINE_VECTOR(iodc_i16, int16_t, int16_t)
IODC_DEFINE_VECTOR(iodc_u16, uint16_t, int16_t)
IODC_DEFINE_VECTOR(iodc_i32, int32_t, int32_t)
IODC_DEFINE_VECTOR(iodc_u32, uint32_t, int32_t)
IODC_DEFINE_VECTOR(iodc_i64, int64_t, int64_t)
IODC_DEFINE_VECTOR(iodc_u64, uint64_t, int64_t)
IODC_DEFINE_VECTOR(iodc_f32, float, int32_t)
IODC_DEFINE_VECTOR(iodc_f64, double, int64_t)

#define IODC_VECTOR_AT(t, address) (*(t##_unaligned *)(address))
#define IODC_CAST(t, x) __builtin_convertvector(x, t)
#define IODC_BITCAST(to, from, x) ((union { from in_; to out_; }){x}.out_)
/* Subtracting zero, unlike adding it, keeps the sign of -0. */
#define IODC_SPLAT(t, x) ((t##_scalar)(x) - (t){0})

IODC_INLINE iodc_f32 iodc_unsigned_to_float(iodc_u32 x_) {
#if IODC_REGISTER_BYTES == 64
    return IODC_CAST(iodc_f32, x_);
#else
    /* GCC's own conversion uses a fused multiply-add, and a build that has one is rejected. */
    iodc_f32 high_ = IODC_CAST(iodc_f32, (iodc_i32)(x_ >> 16));
    return high_ * 65536 + IODC_CAST(iodc_f32, (iodc_i32)(x_ & 0xffff));
#endif
}

/* Before AVX-512, x86 converts only signed 32-bit integers. These instead put each half of an
   integer in the significand of a large power of two, so that only the final sum is rounded. */
#if defined(__x86_64__) && IODC_REGISTER_BYTES < 64 && !defined(IODC_INEXACT)
IODC_INLINE iodc_f64 iodc_u32_to_double(iodc_u32 x_) {
    return (iodc_f64)(IODC_CAST(iodc_u64, x_) | 0x4330000000000000) - 0x1p52;
}
IODC_INLINE iodc_f64 iodc_join_halves(iodc_u64 x_, uint64_t high_bits_, double bias_) {
    iodc_f64 high_ = (iodc_f64)(x_ >> 32 ^ high_bits_) - bias_;
    return high_ + (iodc_f64)((x_ & 0xffffffff) | 0x4330000000000000);
}
#define iodc_u64_to_double(x) iodc_join_halves(x, 0x4530000000000000, 0x1p84 + 0x1p52)
#define iodc_i64_to_double(x) \
    iodc_join_halves((iodc_u64)(x), 0x4530000080000000, 0x1p84 + 0x1p63 + 0x1p52)
#else
#define iodc_u32_to_double(x) IODC_CAST(iodc_f64, x)
#define iodc_u64_to_double(x) IODC_CAST(iodc_f64, x)
#define iodc_i64_to_double(x) IODC_CAST(iodc_f64, x)
#endif

/* Splits a vector into register-sized parts. */
#define IODC_PARTS(t) (int)(sizeof(t) / sizeof(t##_part))
#define IODC_SPLIT(t) union { t all_; t##_part part_[IODC_PARTS(t)]; }
#define IODC_EACH_PART(t) IODC_UNROLL for (int p_ = 0; p_ < IODC_PARTS(t); p_++)

#define IODC_LIST8(f, s, n)                                                                \
    f(s, n), f(s, n + 1), f(s, n + 2), f(s, n + 3), f(s, n + 4), f(s, n + 5), f(s, n + 6), \
        f(s, n + 7)
#define IODC_LIST16(f, s, n) IODC_LIST8(f, s, n), IODC_LIST8(f, s, n + 8)
#define IODC_LIST32(f, s, n) IODC_LIST16(f, s, n), IODC_LIST16(f, s, n + 16)
#define IODC_LIST64(f, s, n) IODC_LIST32(f, s, n), IODC_LIST32(f, s, n + 32)
#define IODC_PASTE(a, b) a##b
#define IODC_LIST(count, f, s) IODC_PASTE(IODC_LIST, count)(f, s, 0)
#define IODC_TIMES(s, n) (s) * (n)
#define IODC_IOTA(step) ((iodc_i32){IODC_LIST(IODC_LANES, IODC_TIMES, step)})

#if defined(__clang__) && __clang_major__ >= 15
#define IODC_BOOLS
typedef _Bool iodc_bools IODC_VECTOR_OF(_Bool, IODC_LANES);
#endif

/* A mask has one bit per lane if the CPU has mask registers, and else a 32-bit 0 or -1. */
#if defined(IODC_BOOLS) && IODC_REGISTER_BYTES == 64
typedef iodc_bools iodc_mask;
#define IODC_WIDEN(t, m) (IODC_CAST(t##_signed_ext, m) != 0)
#else
typedef iodc_i32 iodc_mask;
#define IODC_WIDEN(t, m) IODC_CAST(t##_signed_ext, m)
#endif
#define IODC_MASK_NONE ((iodc_mask){0})
#define IODC_MASK_ALL (~IODC_MASK_NONE)
#define IODC_ALL_BITS (~0ull >> (64 - IODC_LANES))

#ifdef __clang__
#define IODC_COMPARE(t, a, op, b) IODC_CAST(iodc_mask, (a)op(b))
#define IODC_SELECT(t, m, a, b) ((t)(IODC_WIDEN(t, m) ? (t##_ext)(a) : (t##_ext)(b)))
#else
/* GCC compares one element at a time in a vector that is wider than a register. */
#define IODC_COMPARE(t, a, op, b)                                                       \
    ({                                                                                  \
        IODC_SPLIT(t) a_ = {a}, b_ = {b}, result_;                                      \
        IODC_EACH_PART(t) result_.part_[p_] = (t##_part)(a_.part_[p_] op b_.part_[p_]); \
        IODC_CAST(iodc_mask, (t##_signed)result_.all_);                                 \
    })
#define IODC_BLEND(t, ones, a, b)                                     \
    ({                                                                \
        t##_signed true_ = (t##_signed)(a), false_ = (t##_signed)(b); \
        (t)(((true_ ^ false_) & (ones)) ^ false_);                    \
    })
#define IODC_SELECT(t, m, a, b) IODC_BLEND(t, IODC_WIDEN(t, m), a, b)
#endif

/* With AVX2, Clang would pack a mask into bytes wherever it outlives a basic block. */
IODC_INLINE iodc_mask iodc_keep_mask(iodc_mask m_) {
#if defined(__clang__) && IODC_REGISTER_BYTES == 32
    IODC_SPLIT(iodc_i32) set_ = {m_};
    IODC_EACH_PART(iodc_i32) __asm__("" : "+x"(set_.part_[p_]));
    return set_.all_;
#else
    return m_;
#endif
}

#define iodc_splat_mask(condition) \
    ({ iodc_mask all_ = IODC_MASK_NONE; if (condition) all_ = IODC_MASK_ALL; all_; })
#define iodc_select_mask(m, a, b) ({ iodc_mask mask_ = (m); (mask_ & (a)) | (~mask_ & (b)); })
#define iodc_mask_to_bytes(m) IODC_SELECT(iodc_u8, m, IODC_SPLAT(iodc_u8, 1), (iodc_u8){0})
#define iodc_bytes_to_mask(bytes) IODC_COMPARE(iodc_u8, bytes, !=, (iodc_u8){0})

#ifdef IODC_BOOLS
IODC_INLINE uint64_t iodc_movemask(iodc_mask m_) {
#if IODC_REGISTER_BYTES == 64
    iodc_bools set_ = m_;
#else
    iodc_bools set_ = IODC_CAST(iodc_bools, m_ < 0);
#endif
    uint64_t bits_ = 0;
    __builtin_memcpy(&bits_, &set_, sizeof set_);
    return bits_;
}
#if IODC_REGISTER_BYTES == 32
IODC_INLINE int iodc_any(iodc_mask m_) {
    IODC_SPLIT(iodc_i32) set_ = {m_};
    iodc_i32_part union_ = {0};
    IODC_EACH_PART(iodc_i32) union_ |= set_.part_[p_];
    return !__builtin_ia32_vtestzps256((iodc_f32_part)union_, (iodc_f32_part)union_);
}
#else
#define iodc_any(m) (iodc_movemask(m) != 0)
#endif
#else
IODC_INLINE uint64_t iodc_sign_bits(iodc_i32_part part_) {
#if IODC_REGISTER_BYTES == 64 && IODC_LANES > 8
    return (uint16_t)__builtin_ia32_cvtd2mask512(part_);
#elif IODC_REGISTER_BYTES >= 32
    return __builtin_ia32_movmskps256((iodc_f32_part)part_);
#elif defined(__SSE2__)
    return __builtin_ia32_movmskps((iodc_f32_part)part_);
#else
    return (part_[0] & 1) | (part_[1] & 2) | (part_[2] & 4) | (part_[3] & 8);
#endif
}

IODC_INLINE uint64_t iodc_movemask(iodc_mask m_) {
    IODC_SPLIT(iodc_i32) set_ = {m_};
    uint64_t bits_ = 0;
    IODC_EACH_PART(iodc_i32)
        bits_ |= iodc_sign_bits(set_.part_[p_]) << p_ * sizeof(iodc_i32_part) / 4;
    return bits_;
}

IODC_INLINE int iodc_any(iodc_mask m_) {
    IODC_SPLIT(iodc_i32) set_ = {m_};
    iodc_i32_part union_ = {0};
    IODC_EACH_PART(iodc_i32) union_ |= set_.part_[p_];
    return iodc_sign_bits(union_) != 0;
}
#endif

/* Runs a statement for each set bit, lowest first, with the bit's index in iodc_lane. */
#define IODC_FOR_ACTIVE(bits)                   \
    for (uint64_t pending_ = (bits), iodc_lane; \
         pending_ && (iodc_lane = __builtin_ctzll(pending_), 1); pending_ &= pending_ - 1)

/* A vector as an array. */
#define IODC_ARRAY(t) union { t all_; t##_scalar at_[IODC_LANES]; }
#define IODC_EACH_LANE for (int l_ = 0; l_ < IODC_LANES; l_++)

/* IODC_REDUCE_MIN returns the minimum of an integer vector over the active lanes. */
#define IODC_TYPE_MAX(t) (t##_scalar)(~0ull >> (64 - 8 * sizeof(t##_scalar) + ((t##_scalar)-1 < 0)))
#if __has_builtin(__builtin_reduce_min)
#define IODC_REDUCE_MIN(t, x, m) \
    __builtin_reduce_min(IODC_SELECT(t, m, x, IODC_SPLAT(t, IODC_TYPE_MAX(t))))
#else
#define IODC_REDUCE_MIN(t, x, m)                                                         \
    ({                                                                                   \
        t##_scalar min_ = IODC_TYPE_MAX(t);                                              \
        IODC_ARRAY(t) values_ = {IODC_SELECT(t, m, x, IODC_SPLAT(t, IODC_TYPE_MAX(t)))}; \
        IODC_EACH_LANE min_ = IODC_MIN(values_.at_[l_], min_);                           \
        min_;                                                                            \
    })
#endif

#define IODC_GROUP_MAX(t, x, m) (~IODC_REDUCE_MIN(t, ~(x), m))

/* The minimum of all lanes if `op` is <, and the maximum if it is >. It is NaN if any lane is. */
#define IODC_FLOAT_BOUND(t, x, op)                                                               \
    ({                                                                                           \
        IODC_SPLIT(t) values_ = {x};                                                             \
        t##_part best_ = values_.part_[0];                                                       \
        IODC_EACH_PART(t) {                                                                      \
            __auto_type is_better_ = values_.part_[p_] op best_;                                 \
            best_ = (t##_part)((is_better_ & (__typeof__(is_better_))values_.part_[p_]) |        \
                               (~is_better_ & (__typeof__(is_better_))best_));                   \
        }                                                                                        \
        t##_scalar bound_ = best_[0];                                                            \
        IODC_UNROLL for (int l_ = 1; l_ < IODC_LANES / IODC_PARTS(t); l_++)                      \
            bound_ = best_[l_] op bound_ ? best_[l_] : bound_;                                   \
        iodc_any(IODC_COMPARE(t, values_.all_, !=, values_.all_)) ? __builtin_nanf("") : bound_; \
    })

/* Exact functions. `f` is the scalar one, for compilers that have no vector form. */
#define IODC_MAP(t, result, ...)                   \
    ({                                             \
        IODC_ARRAY(t) in_[] = {__VA_ARGS__}, out_; \
        IODC_EACH_LANE out_.at_[l_] = result;      \
        out_.all_;                                 \
    })
#define IODC_OPERAND(n) in_[n].at_[l_]
#if __has_builtin(__builtin_elementwise_sqrt) && __has_builtin(__builtin_elementwise_popcount)
#define IODC_EXACT(t, name, f, x) __builtin_elementwise_##name(x)
#else
#define IODC_EXACT(t, name, f, x) IODC_MAP(t, f(IODC_OPERAND(0)), {x})
#endif
#define IODC_SQRT(t, f, x) IODC_EXACT(t, sqrt, f, x)
#define IODC_FLOOR(t, f, x) IODC_EXACT(t, floor, f, x)
#define IODC_CEIL(t, f, x) IODC_EXACT(t, ceil, f, x)
#define IODC_TRUNC(t, f, x) IODC_EXACT(t, trunc, f, x)
#define IODC_RINT(t, f, x) IODC_EXACT(t, rint, f, x)
#define IODC_ROUND(t, f, x) IODC_EXACT(t, round, f, x)
#define IODC_POPCOUNT(t, f, x) IODC_EXACT(t, popcount, f, x)
#if __has_builtin(__builtin_elementwise_fma)
#define IODC_FMA(t, f, x, y, z) __builtin_elementwise_fma(x, y, z)
#else
#define IODC_FMA(t, f, x, y, z) \
    IODC_MAP(t, f(IODC_OPERAND(0), IODC_OPERAND(1), IODC_OPERAND(2)), {x}, {y}, {z})
#endif
/* An inactive lane may hold 0. Setting the lowest bit changes no other value's count. */
#define IODC_CLZ(t, f, x) IODC_MAP(t, f(IODC_OPERAND(0) | 1), {x})
#define IODC_CTZ(t, f, x) \
    IODC_POPCOUNT(t, __builtin_popcountll, ({ t low_ = (x); ~low_ & (low_ - 1); }))
#define IODC_SIGN(t) (t##_signed) IODC_SPLAT(t, -0.0)
#define IODC_FABS(t, f, x) ((t)((t##_signed)(x) & ~IODC_SIGN(t)))
#define IODC_COPYSIGN(t, f, x, y) \
    ((t)((t##_signed)IODC_FABS(t, f, x) | ((t##_signed)(y) & IODC_SIGN(t))))
