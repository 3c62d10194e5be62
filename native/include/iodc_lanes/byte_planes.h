/* Lookups in a table with few rows and small values. A copy holds each column as two planes,
   of low bytes and of high bytes, so that one byte shuffle serves 32 lanes and 16 rows. */

#define IODC_MAX_PLANE_ELEMENTS 4096
#define IODC_MAX_PLANE_ROWS 256
#define IODC_INLINED_PLANE_ROWS 32
/* A lookup reads up to 32 bytes from the last row on. */
#define IODC_PLANE_PITCH(column_count) (IODC_MAX_PLANE_ELEMENTS / (column_count) + 33)
#define IODC_PLANES_SIZE(column_count) (2 * (column_count) * IODC_PLANE_PITCH(column_count))
/* 16384 is BOUND in small_integers.py. */
#define IODC_IS_SMALL(x) ((x) < 0 ? (x) >= -16384 : (x) < 16384)

/* Returns the offset of the low byte of the table's element `index_`. */
IODC_INLINE uint32_t iodc_get_plane_offset(uint32_t index_, int column_count_) {
    return index_ % column_count_ * 2 * IODC_PLANE_PITCH(column_count_) + index_ / column_count_;
}

#ifdef __AVX2__
typedef char iodc_bytes32 __attribute__((__vector_size__(32)));
typedef uint8_t iodc_unsigned32 __attribute__((__vector_size__(32)));
#define IODC_PLANE_PARTS ((IODC_LANES + 31) / 32)
/* Interleaving works within 16 bytes, so the middle quarters of its operands are swapped. */
#define IODC_SWAP_QUARTERS(s, n) ((n) / 8 % 2 * 16 + (n) / 16 * 8 + (n) % 8)
#define IODC_INTERLEAVE(s, n) ((n) % 2 * 32 + (n) / 16 * 16 + (n) % 16 / 2 + (s))

/* Returns byte `rows_` of `plane_` where that is among the 16 from `first_` on, and else 0. */
IODC_INLINE iodc_bytes32 iodc_shuffle_plane(const uint8_t *plane_, int first_, iodc_bytes32 rows_) {
    iodc_block block_ = *(const iodc_block *)(plane_ + first_);
    iodc_unsigned32 index_ = (iodc_unsigned32)rows_ - (uint8_t)first_;
    return __builtin_ia32_pshufb256(IODC_CONCAT(32, block_, block_),
                                    (iodc_bytes32)index_ | (iodc_bytes32)(index_ > 15));
}
#endif

/* Reads element `start_ + rows_ * column_count_`. Returns 0 instead if an active lane's element is
   not among the first `length_`, or its row is not below `row_count_`. */
IODC_INLINE int iodc_try_planes(iodc_i16 *result_, const uint8_t *planes_, int64_t length_,
                                int column_count_, uint32_t start_, iodc_u32 rows_,
                                uint32_t max_row_, uint32_t row_count_) {
#ifdef __AVX2__
    int64_t end_ = (max_row_ < row_count_) * (length_ - (int64_t)max_row_ * column_count_);
    if (start_ >= end_) return 0;
    const uint8_t *plane_ = planes_ + iodc_get_plane_offset(start_, column_count_);
    union { iodc_bytes32 part_[IODC_PLANE_PARTS]; iodc_u8 all_; } in_ = {0};
    union { iodc_bytes32 part_[2 * IODC_PLANE_PARTS]; iodc_i16 all_; } out_;
    in_.all_ = IODC_CAST(iodc_u8, rows_);
    IODC_UNROLL for (int p_ = 0; p_ < IODC_PLANE_PARTS; p_++) {
        iodc_bytes32 low_ = {0}, high_ = {0}, index_ = in_.part_[p_];
        index_ = __builtin_shufflevector(index_, index_, IODC_LIST(32, IODC_SWAP_QUARTERS, 0));
        for (uint32_t row_ = 0; row_ < row_count_; row_ += 16) {
            low_ |= iodc_shuffle_plane(plane_, row_, index_);
            high_ |= iodc_shuffle_plane(plane_ + IODC_PLANE_PITCH(column_count_), row_, index_);
        }
        out_.part_[2 * p_] =
            __builtin_shufflevector(low_, high_, IODC_LIST(32, IODC_INTERLEAVE, 0));
        out_.part_[2 * p_ + 1] =
            __builtin_shufflevector(low_, high_, IODC_LIST(32, IODC_INTERLEAVE, 8));
    }
    *result_ = out_.all_;
    return 1;
#else
    return 0;
#endif
}

/* Defines the functions for a table of `length_` elements of the vector type `t`. Filling returns
   whether the planes hold the table. A lookup returns 0 if an active lane's element is outside the
   table, or is not small. */
#define IODC_DEFINE_PLANES(t)                                                                      \
    __attribute__((__noinline__)) static int t##_fill_planes(                                      \
        const char *table_, uint8_t *planes_, int64_t length_, int column_count_) {                \
        if (length_ > IODC_MAX_PLANE_ELEMENTS) return 0;                                           \
        IODC_SCALAR_LOOP for (int at_ = 0; at_ < length_; at_++) {                                 \
            t##_scalar value_ = IODC_SCALAR_AT(t##_scalar, table_, at_ * sizeof value_);           \
            if (!IODC_IS_SMALL(value_)) return 0;                                                  \
            uint8_t *low_ = planes_ + iodc_get_plane_offset(at_, column_count_);                   \
            low_[0] = value_;                                                                      \
            low_[IODC_PLANE_PITCH(column_count_)] = value_ >> 8;                                   \
        }                                                                                          \
        return 1;                                                                                  \
    }                                                                                              \
    __attribute__((__noinline__)) static int t##_lookup_any_row(                                   \
        iodc_i16 *result_, int is_filled_, const char *table_, const uint8_t *planes_,             \
        int64_t length_, int column_count_, uint32_t start_, const iodc_u32 *rows_,                \
        uint32_t max_row_, const iodc_mask *m_) {                                                  \
        if (iodc_try_planes(result_, planes_, is_filled_ * length_, column_count_, start_, *rows_, \
                            max_row_, IODC_MIN(max_row_ + 1, IODC_MAX_PLANE_ROWS)))                \
            return 1;                                                                              \
        IODC_FOR_ACTIVE(iodc_movemask(*m_)) {                                                      \
            uint32_t at_ = start_ + ((const uint32_t *)rows_)[iodc_lane] * column_count_;          \
            if (at_ >= length_) return 0;                                                          \
            t##_scalar value_ = IODC_SCALAR_AT(t##_scalar, table_, at_ * sizeof value_);           \
            if (!IODC_IS_SMALL(value_)) return 0;                                                  \
            ((int16_t *)result_)[iodc_lane] = value_;                                              \
        }                                                                                          \
        return 1;                                                                                  \
    }                                                                                              \
    IODC_INLINE int t##_lookup_planes(                                                             \
        iodc_i16 *result_, int is_filled_, const char *table_, const uint8_t *planes_,             \
        int64_t length_, int column_count_, uint32_t start_, iodc_u32 rows_, iodc_mask m_) {       \
        uint32_t max_row_ = IODC_GROUP_MAX(iodc_u32, rows_, m_);                                   \
        int needs_no_division_ = column_count_ == 1 || start_ < column_count_;                     \
        if (__builtin_expect(needs_no_division_ &&                                                 \
                iodc_try_planes(result_, planes_, is_filled_ * length_, column_count_, start_,     \
                                rows_, max_row_, IODC_INLINED_PLANE_ROWS), 1))                     \
            return 1;                                                                              \
        /* Only these copies have their address taken, so the originals stay in registers. */      \
        iodc_i16 values_ = {0};                                                                    \
        iodc_u32 index_ = rows_;                                                                   \
        iodc_mask mask_ = m_;                                                                      \
        int is_valid_ = t##_lookup_any_row(&values_, is_filled_, table_, planes_, length_,         \
                                           column_count_, start_, &index_, max_row_, &mask_);      \
        *result_ = values_;                                                                        \
        return is_valid_;                                                                          \
    }
