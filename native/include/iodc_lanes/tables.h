/* Lookups in a uniform table. Gathers are slow, so these permute registers where possible. */

/* One permute covers IODC_PERMUTE_WORDS 32-bit words. Up to IODC_MAX_WORDS, they beat a gather. */
#if IODC_REGISTER_BYTES == 64 && IODC_LANES > 8
#define IODC_PERMUTE_WORDS 32
#define IODC_MAX_WORDS 256
#elif IODC_REGISTER_BYTES >= 32
#define IODC_PERMUTE_WORDS 8
#define IODC_MAX_WORDS 64
#else
#define IODC_PERMUTE_WORDS 1
#define IODC_MAX_WORDS 0
#endif

/* Selects among the IODC_PERMUTE_WORDS words at `block_`. The second half of them is read only if
   `count_` reaches it. */
IODC_INLINE iodc_i32 iodc_permute(const char *block_, int count_, iodc_i32 index_) {
    typedef iodc_i32_part words_ __attribute__((__aligned__(1)));
    const words_ *table_ = (const words_ *)block_;
    IODC_SPLIT(iodc_i32) x_ = {index_};
    IODC_EACH_PART(iodc_i32) {
#if IODC_PERMUTE_WORDS == 32 && defined(__clang__)
        x_.part_[p_] = __builtin_ia32_vpermi2vard512(table_[0], x_.part_[p_], table_[count_ > 16]);
#elif IODC_PERMUTE_WORDS == 32
        x_.part_[p_] = __builtin_shuffle(table_[0], table_[count_ > 16], x_.part_[p_]);
#elif IODC_PERMUTE_WORDS == 8
        x_.part_[p_] = __builtin_ia32_permvarsi256(table_[0], x_.part_[p_]);
#endif
    }
    return x_.all_;
}

/* Returns word `index_` of a table of `count_` words. The table must be padded to 16 words, or to
   32 if `count_` is not a compile-time constant. */
IODC_INLINE iodc_i32 iodc_lookup_word(const char *table_, int count_, iodc_i32 index_) {
#define IODC_NEXT_WORDS(count)                                                                   \
    word_ = IODC_SELECT(iodc_i32, IODC_COMPARE(iodc_i32, index_, >=, IODC_SPLAT(iodc_i32, at_)), \
                        iodc_permute(table_ + 4 * at_, count, index_), word_)
    iodc_i32 word_ = iodc_permute(table_, __builtin_constant_p(count_) ? count_ : 32, index_);
    if (__builtin_constant_p(count_)) {
        IODC_UNROLL
        for (int at_ = IODC_PERMUTE_WORDS; at_ < IODC_MAX_WORDS; at_ += IODC_PERMUTE_WORDS)
            if (at_ < count_) IODC_NEXT_WORDS(count_ - at_);
    } else if (__builtin_expect(count_ > IODC_PERMUTE_WORDS, 0)) {
        IODC_SCALAR_LOOP
        for (int at_ = IODC_PERMUTE_WORDS; at_ < count_; at_ += IODC_PERMUTE_WORDS)
            IODC_NEXT_WORDS(32);
    }
    return word_;
}

/* Extracts a value from the word that holds it, or from that word and the next. */
#define IODC_FROM_WORDS(t, word, next, byte)                                                 \
    ((t)__builtin_choose_expr(                                                               \
        sizeof(t##_scalar) == 8,                                                             \
        IODC_CAST(iodc_u64, (iodc_u32)(word)) | IODC_CAST(iodc_u64, (iodc_u32)(next)) << 32, \
        IODC_CAST(t##_signed, sizeof(t##_scalar) == 4 ? (word) : (word) >> ((byte) & 3) * 8)))

#define IODC_PERMUTED(t, table, size, at)                                    \
    IODC_FROM_WORDS(t, iodc_lookup_word(table, ((size) + 3) / 4, (at) >> 2), \
                    iodc_lookup_word(table, ((size) + 3) / 4, (at) >> 2 | 1), at)
#define IODC_FITS(t, size) ((size) * (sizeof(t##_scalar) == 8 ? 2 : 1) <= 4 * IODC_MAX_WORDS)

/* Reads from a padded copy of a table if that fits in registers, and else evaluates `fallback`. */
#define IODC_PERMUTE_LOOKUP(t, copy, size, offsets, fallback)                                      \
    (IODC_FITS(t, size) ? ({ iodc_i32 offset_ = offsets; IODC_PERMUTED(t, copy, size, offset_); }) \
                        : fallback)

/* Reads from a large table, with permutes if all lanes fall in one small window, as in one tree of
   a forest. `start` is an estimate of the window's offset, or -1. Without one, a search for AVX2's
   small windows in a table of over 2 KB fails too often to pay. */
#define IODC_TRY_WINDOW(t, table, size, bytes, m)                           \
    (has_window_ && (size) >= (bytes) &&                                    \
     (low_ = IODC_MIN(start_, (size) - (bytes)) & -(int)sizeof(t##_scalar), \
      relative_ = offsets_ - low_,                                          \
      !iodc_any((m) & IODC_COMPARE(iodc_u32, (iodc_u32)relative_, >=,       \
          IODC_SPLAT(iodc_u32, bytes)))))                                   \
        ? IODC_PERMUTED(t, (table) + low_, bytes, relative_)
#define IODC_WINDOW_LOOKUP(t, table, size, start, offsets, m)               \
    ({                                                                      \
        iodc_i32 offsets_ = offsets, relative_;                             \
        uint32_t start_ = start;                                            \
        int32_t low_;                                                       \
        int has_window_ = IODC_MAX_WORDS > 64 ||                            \
            (IODC_MAX_WORDS && (start_ != -1u || (size) <= 2048));          \
        if (has_window_ && start_ == -1u)                                   \
            start_ = IODC_REDUCE_MIN(iodc_i32, offsets_, m);                \
        IODC_TRY_WINDOW(t, table, size, 4 * IODC_PERMUTE_WORDS * 2, m)      \
        : IODC_TRY_WINDOW(t, table, size,                                   \
            4 * IODC_MAX_WORDS / (sizeof(t##_scalar) == 8 ? 2 : 1), m)      \
        : IODC_GATHER(t, table, offsets_, m);                               \
    })

/* IODC_WINDOW_LOOKUP as an outlined function, for use on a cold path. */
#define IODC_DEFINE_OUTLINED_LOOKUP(t)                                                       \
    __attribute__((__noinline__, __unused__)) static void t##_lookup(                        \
        t *out_, char *table_, int64_t size_, int32_t hint_, iodc_i32 *at_, iodc_mask *m_) { \
        *out_ = IODC_WINDOW_LOOKUP(t, table_, size_, hint_, *at_, *m_);                      \
    }
#define IODC_OUTLINED_LOOKUP(t, table, size, start, offsets, m)    \
    ({                                                             \
        t result_;                                                 \
        iodc_i32 index_ = offsets;                                 \
        iodc_mask mask_ = m;                                       \
        t##_lookup(&result_, table, size, start, &index_, &mask_); \
        result_;                                                   \
    })

/* Copies a table with rows of `stride_` bytes, so that each column of words is contiguous. */
IODC_INLINE void iodc_transpose_table(void *copy_, int pitch_, const char *table_, int size_,
                                      int stride_) {
    IODC_SCALAR_LOOP for (int at_ = 0; at_ < size_; at_ += 4) {
        char *word_ = (char *)copy_ + at_ % stride_ / 4 * pitch_ + at_ / stride_ * 4;
        if (size_ - at_ >= 4) __builtin_memcpy(word_, table_ + at_, 4);
        else __builtin_memcpy(word_, table_ + at_, size_ - at_);
    }
}

/* Reads from a transposed copy, or else evaluates `fallback`. `byte` is the uniform offset in
   each lane's row. */
#define IODC_COLUMN_LOOKUP(t, columns, rows, byte, row, fallback)                                \
    (__builtin_expect((rows) <= IODC_MIN(IODC_MAX_WORDS, sizeof *(columns) / 4) &&               \
                      (byte) <= sizeof(columns) / sizeof *(columns) * 4 - sizeof(t##_scalar), 1) \
         ? IODC_FROM_WORDS(t, iodc_lookup_word((char *)(columns)[(byte) / 4], rows, row),        \
                           iodc_lookup_word((char *)(columns)[(byte) / 4 + 1], rows, row),       \
                           (int)(byte))                                                          \
         : fallback)
