/* Loads and stores. Offsets are in bytes, and those of inactive lanes are arbitrary.

   An arena holds one array per lane, interleaved: the lanes' elements at one offset form a row,
   which is a vector. A table is ordinary memory that is uniform across lanes. */

#define IODC_SCALAR_AT(type, base, offset) \
    (((struct __attribute__((__packed__)) { type value_; } *)((char *)(base) + (offset)))->value_)
#define IODC_ARENA_ROW(t, arena, offset) IODC_VECTOR_AT(t, (arena) + (int64_t)(offset) * IODC_LANES)

/* Clang would turn a blend into AVX2's masked store, which is many times slower on AMD's cores. */
#if defined(__clang__) && IODC_REGISTER_BYTES == 32
#define IODC_OPAQUE(t, x)                                            \
    ({                                                               \
        IODC_SPLIT(t) opaque_ = {x};                                 \
        if (sizeof(t##_scalar) >= 4)                                 \
            IODC_EACH_PART(t) __asm__("" : "+x"(opaque_.part_[p_])); \
        opaque_.all_;                                                \
    })
#else
#define IODC_OPAQUE(t, x) (x)
#endif
#define IODC_MASKED_STORE(t, arena, offset, m, x)                \
    do {                                                         \
        t##_unaligned *row_ = &IODC_ARENA_ROW(t, arena, offset); \
        *row_ = IODC_OPAQUE(t, IODC_SELECT(t, m, x, *row_));     \
    } while (0)
#define IODC_UPDATE_MAX(maximum, x) ((maximum) = (x) > (maximum) ? (x) : (maximum))

IODC_INLINE int64_t iodc_clamp(uint64_t offset_, uint64_t last_) {
    return IODC_MIN(offset_, last_);
}

/* Returns the machine address of an IR pointer. 64 is POINTER_BIAS in memory_layout.py. */
IODC_INLINE void *iodc_resolve_pointer(char *base_, int64_t pointer_) {
    return pointer_ ? base_ + (pointer_ - 64) : 0;
}

/* Copy between one lane of an arena, interleaved every `step_` bytes, and a contiguous array. */
IODC_INLINE void iodc_copy_from_lane(char *array_, const char *arena_, int64_t size_, int step_,
                                     int lane_) {
    for (int64_t at_ = 0; at_ < size_; at_ += step_)
        __builtin_memcpy(array_ + at_, arena_ + at_ * IODC_LANES + lane_ * step_, step_);
}

IODC_INLINE void iodc_copy_to_lane(char *arena_, const char *array_, int64_t size_, int step_,
                                   int lane_) {
    for (int64_t at_ = 0; at_ < size_; at_ += step_)
        __builtin_memcpy(arena_ + at_ * IODC_LANES + lane_ * step_, array_ + at_, step_);
}

/* The 16 bytes after a contiguous copy detect scalar code that writes past its end. */
#define IODC_CANARY "\xa5\xc3\x96\xe1\xb4\xd2\x87\xf0\x9a\xbc\xde\x8f\xa9\xcb\xed\x91"
#define iodc_set_canary(end) __builtin_memcpy(end, IODC_CANARY, 16)
#define iodc_is_canary_intact(end) !__builtin_memcmp(end, IODC_CANARY, 16)

#define IODC_SCATTER(t, arena, offsets, m, x)                                      \
    do {                                                                           \
        IODC_ARRAY(iodc_i32) to_ = {offsets};                                      \
        IODC_ARRAY(t) values_ = {x};                                               \
        IODC_FOR_ACTIVE(iodc_movemask(m))                                          \
        ((t##_scalar *)&IODC_ARENA_ROW(t, arena, to_.at_[iodc_lane]))[iodc_lane] = \
            values_.at_[iodc_lane];                                                \
    } while (0)

/* Inactive lanes read at offset 0. */
#define IODC_MASK_OFFSETS(offsets, m) IODC_SELECT(iodc_i32, m, offsets, (iodc_i32){0})
#define IODC_LOAD_LANES(t, base, index, offsets)                                        \
    ({                                                                                  \
        IODC_ARRAY(index) from_ = {offsets};                                            \
        IODC_ARRAY(t) read_;                                                            \
        IODC_EACH_LANE read_.at_[l_] = IODC_SCALAR_AT(t##_scalar, base, from_.at_[l_]); \
        read_.all_;                                                                     \
    })
#define IODC_GATHER_BY_LANE(t, table, offsets, m) \
    IODC_LOAD_LANES(t, table, iodc_i32, IODC_MASK_OFFSETS(offsets, m))

/* Zen 3's gather instruction beats eight loads. On older cores, and on many of Intel's since their
   microcode updates, it does not. */
#if defined(__znver3__) && IODC_REGISTER_BYTES == 32
#ifdef __clang__
#define IODC_GATHER_INSTRUCTION __builtin_ia32_gatherd_d256
#else
#define IODC_GATHER_INSTRUCTION __builtin_ia32_gathersiv8si
#endif
IODC_INLINE iodc_i32 iodc_gather_words(const char *table_, iodc_i32 offsets_, iodc_mask m_) {
    IODC_SPLIT(iodc_i32) words_ = {offsets_}, active_ = {m_};
    IODC_EACH_PART(iodc_i32) words_.part_[p_] = IODC_GATHER_INSTRUCTION(
        (iodc_i32_part){0}, (const int *)table_, words_.part_[p_], active_.part_[p_], 1);
    return words_.all_;
}
#define IODC_GATHER(t, table, offsets, m)                                                  \
    __builtin_choose_expr(sizeof(t##_scalar) == 4,                                         \
                          IODC_BITCAST(t, iodc_i32, iodc_gather_words(table, offsets, m)), \
                          IODC_GATHER_BY_LANE(t, table, offsets, m))
#else
#define IODC_GATHER IODC_GATHER_BY_LANE
#endif

/* Gathers from machine addresses. Inactive lanes read a zero. */
#define IODC_GATHER_ABSOLUTE(t, addresses, m)                                           \
    ({                                                                                  \
        static const int64_t zero_;                                                     \
        iodc_i64 unused_ = IODC_SPLAT(iodc_i64, (intptr_t)&zero_);                      \
        IODC_LOAD_LANES(t, 0, iodc_i64, IODC_SELECT(iodc_i64, m, addresses, unused_));  \
    })

#ifdef __clang__
#define IODC_SELECT_ZERO(t, x, a, b) ((t)((t##_signed_ext)(x) == 0 ? (t##_ext)(a) : (t##_ext)(b)))
#else
#define IODC_SELECT_ZERO(t, x, a, b) \
    IODC_BLEND(t, ~((x) | -(x)) >> (8 * sizeof(t##_scalar) - 1), a, b)
#endif

/* Each lane reads its own array. If `offsets` span few rows, a blend per row beats a gather. */
#define IODC_MAX_BLEND_SPAN(t)                                                     \
    (IODC_MIN(2 * IODC_REGISTER_BYTES / (int)sizeof(t##_scalar), 2 * IODC_LANES) * \
        (int)sizeof(t##_scalar))
#define IODC_ARENA_GATHER(t, arena, size, offsets, m)                                          \
    ({                                                                                         \
        iodc_i32 offsets_ = offsets;                                                           \
        int32_t low_ = 0, high_ = (size) - 1;                                                  \
        if (high_ >= IODC_MAX_BLEND_SPAN(t) / (sizeof(t##_scalar) == 1 ? 2 : 1)) {             \
            low_ = IODC_REDUCE_MIN(iodc_i32, offsets_, m);                                     \
            high_ = ~IODC_REDUCE_MIN(iodc_i32, ~offsets_, m);                                  \
        }                                                                                      \
        t result_ = {0};                                                                       \
        if ((int64_t)high_ - low_ < IODC_MAX_BLEND_SPAN(t)) {                                  \
            t##_signed delta_ = IODC_CAST(t##_signed, offsets_ - low_);                        \
            for (int32_t at_ = low_; at_ <= high_; at_ += sizeof(t##_scalar)) {                \
                result_ = IODC_SELECT_ZERO(t, delta_, IODC_ARENA_ROW(t, arena, at_), result_); \
                delta_ -= (int8_t)sizeof(t##_scalar);                                          \
            }                                                                                  \
        } else {                                                                               \
            result_ = IODC_GATHER(t, arena,                                                    \
                offsets_ * IODC_LANES + IODC_IOTA(sizeof(t##_scalar)), m);                     \
        }                                                                                      \
        result_;                                                                               \
    })
