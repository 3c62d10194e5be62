/* Forms groups of rows, and moves their data between the batch and the lanes. */

/* A smaller group runs in the scalar loop. */
#define IODC_MIN_GROUP_SIZE (IODC_LANES / 8 + 1)
/* This many rows at a time are sorted by length, with a counting sort. */
#define IODC_SORT_WINDOW 2048
#define IODC_BUCKET_COUNT 256

/* Lane l holds row first_ + rows_[l]. The lanes from count_ on repeat the last row. */
typedef struct {
    int64_t first_;
    const uint16_t *rows_;
    int count_, in_order_;
} iodc_lane_group;

typedef struct {
    int64_t first_, end_;
    const iodc_slot *sort_slot_; /* null, or a column of IODC_SORT_KEY or of trip counts */
    int size_, position_, in_order_;
    uint16_t rows_[IODC_SORT_WINDOW + IODC_LANES];
    /* See iodc_group_progress. */
    int deferred_count_, is_deferred_;
    int64_t max_step_count_; /* of recent groups */
    uint16_t deferred_rows_[2 * IODC_LANES], remaining_rows_[IODC_LANES];
} iodc_row_queue;

IODC_INLINE void iodc_init_queue(iodc_row_queue *queue_, int64_t begin_, int64_t end_,
                                 const iodc_slot *sort_slot_) {
    queue_->sort_slot_ = sort_slot_;
    queue_->first_ = begin_;
    queue_->end_ = end_;
    queue_->size_ = queue_->position_ = queue_->deferred_count_ = queue_->max_step_count_ = 0;
}

/* Appends `bits_` bits of each row's length to its bucket. Returns whether the lengths differ. */
__attribute__((__noinline__, __unused__)) static int iodc_assign_buckets(
    uint8_t *buckets_, const int64_t *offsets_, int size_, int bits_) {
    int32_t min_ = INT32_MAX, max_ = 0;
    IODC_NO_UNROLL for (int i_ = 0; i_ < size_; i_++) {
        int32_t length_ = (offsets_[i_ + 1] - offsets_[i_]) & INT32_MAX;
        min_ = IODC_MIN(length_, min_);
        max_ = length_ > max_ ? length_ : max_;
    }
    /* A few very long rows must not push all the others into one bucket. */
    int64_t mean_ = (offsets_[size_] - offsets_[0]) / size_;
    int32_t range_ = IODC_MIN(max_ - min_, 4 * (mean_ - min_)), shift_ = 0;
    while (range_ >> shift_ >> bits_ > 0) shift_++;
    IODC_NO_UNROLL for (int i_ = 0; i_ < size_; i_++) {
        uint32_t bucket_ = (uint32_t)(offsets_[i_ + 1] - offsets_[i_] - min_) >> shift_;
        buckets_[i_] = buckets_[i_] << bits_ | IODC_MIN(bucket_, (1u << bits_) - 1);
    }
    return min_ != max_;
}

/* Writes the offsets that rows would have if their lengths were `counts_`. */
__attribute__((__noinline__, __unused__)) static void iodc_accumulate_counts(
    int64_t *offsets_, const iodc_slot *counts_, int64_t first_, int size_) {
    int64_t total_ = offsets_[0] = 0;
    IODC_SCALAR_LOOP for (int i_ = 0; i_ < size_; i_++) {
        uint64_t count_ = counts_->element_size == 4 ? ((int32_t *)counts_->values)[first_ + i_]
                                                     : ((int64_t *)counts_->values)[first_ + i_];
        offsets_[i_ + 1] = total_ += IODC_MIN(count_, 1 << 24);
    }
}

#ifdef IODC_SORT_KEY
/* Divides the range of most of `keys_` into equal buckets. Returns whether it is not empty. */
__attribute__((__noinline__)) static int iodc_assign_key_buckets(
    uint8_t *buckets_, const IODC_SORT_KEY *keys_, int size_) {
    /* The extremes of a sample are cheap, and rarely include an outlier. */
    double min_ = __builtin_inf(), max_ = -min_;
    IODC_SCALAR_LOOP for (int i_ = 0; i_ < size_; i_ += 1 + size_ / 64) {
        min_ = IODC_MIN((double)keys_[i_], min_);
        max_ = (double)keys_[i_] > max_ ? (double)keys_[i_] : max_;
    }
    double scale_ = (IODC_BUCKET_COUNT - 1) / (max_ - min_);
    IODC_NO_UNROLL for (int i_ = 0; i_ < size_; i_++) {
        double bucket_ = IODC_MIN((keys_[i_] - min_) * scale_, IODC_BUCKET_COUNT - 1);
        buckets_[i_] = (int32_t)(bucket_ > 0 ? bucket_ : 0);
    }
    return min_ < max_;
}
#endif

IODC_INLINE void iodc_refill_queue(iodc_row_queue *queue_, const int64_t *key1_,
                                   const int64_t *key2_) {
    int64_t first_ = queue_->first_ += queue_->size_;
    int size_ = queue_->size_ = IODC_MIN(queue_->end_ - first_, IODC_SORT_WINDOW), is_ragged_ = 0;
    uint16_t *rows_ = queue_->rows_;
    uint8_t buckets_[IODC_SORT_WINDOW] = {0};
    queue_->position_ = 0;
    if (size_ <= 0) return;
#ifdef IODC_SORT_KEY
    const IODC_SORT_KEY *keys_ = (const IODC_SORT_KEY *)queue_->sort_slot_->values;
    is_ragged_ = iodc_assign_key_buckets(buckets_, keys_ + first_, size_);
#else
    if (!key1_ && queue_->sort_slot_) {
        int64_t offsets_[IODC_SORT_WINDOW + 1];
        iodc_accumulate_counts(offsets_, queue_->sort_slot_, first_, size_);
        is_ragged_ = iodc_assign_buckets(buckets_, offsets_, size_, 8);
    }
#endif
    if (key1_) is_ragged_ = iodc_assign_buckets(buckets_, key1_ + first_, size_, key2_ ? 4 : 8);
    if (key2_) is_ragged_ |= iodc_assign_buckets(buckets_, key2_ + first_, size_, 4);
    if (is_ragged_) {
        uint16_t starts_[IODC_BUCKET_COUNT + 1] = {0};
        IODC_SCALAR_LOOP for (int i_ = 0; i_ < size_; i_++) starts_[buckets_[i_] + 1]++;
        IODC_SCALAR_LOOP for (int c_ = 0, sum_ = 0; c_ < IODC_BUCKET_COUNT; c_++)
            starts_[c_] = sum_ += starts_[c_];
        IODC_SCALAR_LOOP for (int i_ = 0; i_ < size_; i_++) rows_[starts_[buckets_[i_]]++] = i_;
    } else {
        IODC_NO_UNROLL for (int i_ = 0; i_ < size_; i_++) rows_[i_] = i_;
    }
    IODC_VECTOR_AT(iodc_u16, rows_ + size_) = IODC_SPLAT(iodc_u16, rows_[size_ - 1]);
    queue_->in_order_ = !is_ragged_;
}

IODC_INLINE iodc_lane_group iodc_take_deferred_rows(iodc_row_queue *queue_) {
    int count_ = IODC_MIN(queue_->deferred_count_, IODC_LANES);
    uint16_t *rows_ = queue_->deferred_rows_ + (queue_->deferred_count_ -= count_);
    IODC_SCALAR_LOOP for (int l_ = count_; l_ < IODC_LANES; l_++) rows_[l_] = rows_[count_ - 1];
    return (iodc_lane_group){queue_->first_, rows_, count_, 0};
}

/* Returns the next group. `key1_` and `key2_` are null, or the offsets of columns to sort by. */
IODC_INLINE iodc_lane_group iodc_next_group(iodc_row_queue *queue_, const int64_t *key1_,
                                            const int64_t *key2_) {
#ifdef IODC_DEFERS_ROWS
    int min_count_ = queue_->position_ == queue_->size_ ? 1 : IODC_LANES;
    queue_->is_deferred_ = queue_->deferred_count_ >= min_count_;
    if (queue_->is_deferred_) return iodc_take_deferred_rows(queue_);
#endif
    if (queue_->position_ == queue_->size_) iodc_refill_queue(queue_, key1_, key2_);
    int position_ = queue_->position_, count_ = IODC_MIN(queue_->size_ - position_, IODC_LANES);
    queue_->position_ += count_;
    return (iodc_lane_group){queue_->first_, queue_->rows_ + position_, count_,
                             count_ == IODC_LANES && queue_->in_order_};
}

__attribute__((__noinline__)) static void iodc_run_scalar_row(iodc_frame *frame_, int64_t row_) {
    iodc_scalar_loop(frame_, row_, row_ + 1);
}

__attribute__((__noinline__)) static void iodc_run_scalar_fallback(iodc_frame *frame_,
                                                                   iodc_lane_group group_) {
    IODC_SCALAR_LOOP for (int l_ = 0; l_ < group_.count_; l_++)
        iodc_run_scalar_row(frame_, group_.first_ + group_.rows_[l_]);
}

/* The state of a group that can be restarted without some of its lanes. A step is an iteration of
   any loop.

   If most lanes finish early and the others do not, as in a test for primes, a group would take as
   long as its slowest lane. So the lanes that are still running at a checkpoint are deferred, if
   they are few, and later run together. */
typedef struct {
    int attempt_count_;
    int64_t step_count_, checkpoint_;
    uint64_t deferred_bits_;
} iodc_group_progress;

#define IODC_MAX_ATTEMPTS 4
#define IODC_MIN_CHECKPOINT 3

IODC_INLINE uint64_t iodc_get_record_bits(iodc_lane_group group_) {
    return IODC_ALL_BITS >> (IODC_LANES - group_.count_);
}

IODC_INLINE iodc_group_progress iodc_begin_group(const iodc_row_queue *queue_) {
    int64_t checkpoint_ = queue_->max_step_count_ / 20;
    int may_defer_ = !queue_->is_deferred_ && checkpoint_ >= IODC_MIN_CHECKPOINT;
    return (iodc_group_progress){0, 0, may_defer_ ? checkpoint_ : INT64_MAX, 0};
}

/* Returns whether to run a group, of which only the lanes in `retained_` are left. */
IODC_INLINE int iodc_may_retry(iodc_mask retained_, int attempt_count_) {
    return !attempt_count_ || (attempt_count_ < IODC_MAX_ATTEMPTS &&
                               __builtin_popcountll(iodc_movemask(retained_)) >= IODC_LANES / 4);
}

/* Returns whether the lanes of `m_` are deferred. */
IODC_INLINE int iodc_try_deferral(iodc_group_progress *progress_, iodc_mask m_) {
    if (__builtin_expect(progress_->step_count_ < progress_->checkpoint_, 1)) return 0;
    uint64_t bits_ = iodc_movemask(m_);
    int is_early_ = progress_->step_count_ < 3 * progress_->checkpoint_;
    progress_->checkpoint_ = INT64_MAX;
    if (!is_early_ || __builtin_popcountll(bits_) > IODC_LANES * 5 / 8) return 0;
    progress_->deferred_bits_ = bits_;
    return 1;
}

/* Queues the deferred records. Returns a bit for each other record that is not in `retained_`. */
IODC_INLINE uint64_t iodc_end_group(iodc_row_queue *queue_, iodc_lane_group group_,
                                    iodc_group_progress progress_, iodc_mask retained_) {
    uint64_t records_ = iodc_get_record_bits(group_);
    IODC_FOR_ACTIVE(progress_.deferred_bits_ & records_)
        queue_->deferred_rows_[queue_->deferred_count_++] = group_.rows_[iodc_lane];
    if (progress_.attempt_count_ == 1) {
        int64_t decayed_ = queue_->max_step_count_ - queue_->max_step_count_ / 16;
        queue_->max_step_count_ =
            progress_.step_count_ > decayed_ ? progress_.step_count_ : decayed_;
    }
    return ~iodc_movemask(retained_) & ~progress_.deferred_bits_ & records_;
}

/* Begins an attempt of a group that has no mask of retained lanes. Queues the deferred records, and
   returns a group of the others. */
IODC_INLINE iodc_lane_group iodc_remove_deferred_rows(
    iodc_row_queue *queue_, iodc_lane_group group_, iodc_group_progress *progress_) {
    if (!progress_->attempt_count_++) return group_;
    uint64_t remaining_ = iodc_end_group(queue_, group_, *progress_, IODC_MASK_NONE);
    uint16_t *rows_ = queue_->remaining_rows_;
    int count_ = 0;
    IODC_FOR_ACTIVE(remaining_) rows_[count_++] = group_.rows_[iodc_lane];
    IODC_SCALAR_LOOP for (int l_ = count_; count_ && l_ < IODC_LANES; l_++)
        rows_[l_] = rows_[count_ - 1];
    progress_->deferred_bits_ = 0;
    return (iodc_lane_group){group_.first_, rows_, count_, 0};
}

/* Copy a group's values between a scalar column and an array with one element per lane. */
IODC_INLINE void iodc_load_column(void *lanes_, const char *values_, int size_,
                                  iodc_lane_group group_) {
    values_ += group_.first_ * size_;
    if (group_.in_order_)
        __builtin_memcpy(lanes_, values_ + group_.rows_[0] * size_, IODC_LANES * size_);
    else IODC_SCALAR_LOOP IODC_EACH_LANE
        __builtin_memcpy((char *)lanes_ + l_ * size_, values_ + group_.rows_[l_] * size_, size_);
}

IODC_INLINE void iodc_store_column(char *values_, const void *lanes_, int size_,
                                   iodc_lane_group group_) {
    values_ += group_.first_ * size_;
    if (group_.in_order_)
        __builtin_memcpy(values_ + group_.rows_[0] * size_, lanes_, IODC_LANES * size_);
    else IODC_SCALAR_LOOP for (int l_ = 0; l_ < group_.count_; l_++)
        __builtin_memcpy(values_ + group_.rows_[l_] * size_, (const char *)lanes_ + l_ * size_,
            size_);
}

/* Appends a row of `length_` elements to a growing output, and returns its address. */
IODC_INLINE char *iodc_reserve_row(iodc_slot *slot_, int64_t row_, int64_t length_, int size_) {
    slot_->offsets[row_ + 1] = slot_->offsets[row_] + length_;
    iodc_reserve_values(slot_, slot_->offsets[row_ + 1] * size_);
    return (char *)slot_->values + slot_->offsets[row_] * size_;
}

IODC_INLINE iodc_strings iodc_strings_at(const iodc_slot *slot_, int64_t row_) {
    const int64_t *at_ = slot_->offsets + row_;
    return (iodc_strings){at_[1] - at_[0], slot_->values, slot_->bounds + at_[0], 0};
}

/* Finds each lane's row of an array column. Returns the size in bytes of the longest. */
IODC_INLINE int64_t iodc_locate_rows(char **rows_, int32_t *lengths_, const iodc_slot *slot_,
                                     int size_, iodc_lane_group group_) {
    const int64_t *offsets_ = slot_->offsets + group_.first_;
    char *values_ = slot_->values;
    int64_t max_length_ = 0;
    IODC_SCALAR_LOOP IODC_EACH_LANE {
        const int64_t *at_ = offsets_ + group_.rows_[l_], length_ = at_[1] - at_[0];
        rows_[l_] = values_ + at_[0] * size_;
        lengths_[l_] = length_;
        max_length_ = length_ > max_length_ ? length_ : max_length_;
    }
    return max_length_ * size_;
}

/* Transposition works on 16-byte blocks. A register holds one block from each of several rows, and
   rounds of unpack instructions, which work within 16 bytes, put the elements in lane order. */
typedef char iodc_block __attribute__((__vector_size__(16), __aligned__(1)));
typedef char iodc_blocks __attribute__((__vector_size__(IODC_REGISTER_BYTES)));
#define IODC_IDENTITY(s, n) (n)
#define IODC_CONCAT(count, a, b) __builtin_shufflevector(a, b, IODC_LIST(count, IODC_IDENTITY, 0))
#define IODC_BLOCK(j) (*(iodc_block *)(from_[(lane_ + (j) * count_ + k_) % IODC_LANES] + at_))
#if IODC_REGISTER_BYTES == 64
#define IODC_BLOCKS                                                \
    IODC_CONCAT(64, IODC_CONCAT(32, IODC_BLOCK(0), IODC_BLOCK(1)), \
        IODC_CONCAT(32, IODC_BLOCK(2), IODC_BLOCK(3)))
#elif IODC_REGISTER_BYTES == 32
#define IODC_BLOCKS IODC_CONCAT(32, IODC_BLOCK(0), IODC_BLOCK(1))
#else
#define IODC_BLOCKS IODC_BLOCK(0)
#endif
#define IODC_LOW(s, n) \
    ((n) / (s) % 2 * IODC_REGISTER_BYTES + (n) / 16 * 16 + (n) % 16 / (2 * (s)) * (s) + (n) % (s))
#define IODC_HIGH(s, n) (IODC_LOW(s, n) + 8)
#define IODC_UNPACK(half, s) \
    __builtin_shufflevector(in_[k_], in_[k_ + count_ / 2], IODC_LIST(IODC_REGISTER_BYTES, half, s))

/* Copies each block that would cross `limit_`, the end of the column. Reading past the end of a
   row is otherwise safe. */
__attribute__((__noinline__, __unused__)) static void iodc_pad_last_blocks(
    char **padded_, char padding_[][16], char **rows_, int64_t at_, const char *limit_) {
    IODC_SCALAR_LOOP IODC_EACH_LANE {
        int64_t remaining_ = limit_ - rows_[l_] - at_;
        padded_[l_] = remaining_ >= 16 ? rows_[l_] : (char *)((uintptr_t)padding_[l_] - at_);
        if (remaining_ > 0 && remaining_ < 16)
            __builtin_memcpy(padding_[l_], rows_[l_] + at_, remaining_);
    }
}

#define IODC_DEFINE_TRANSPOSE(s)                                                                 \
    __attribute__((__noinline__, __unused__)) static void iodc_transpose##s(                     \
        char *__restrict arena_, char **rows_, int64_t size_, const char *limit_) {              \
        enum { count_ = 16 / s };                                                                \
        char *padded_[IODC_LANES], padding_[IODC_LANES][16];                                     \
        int64_t safe_size_ =                                                                     \
            IODC_REDUCE_MIN(iodc_i64, (int64_t)limit_ - IODC_VECTOR_AT(iodc_i64, rows_),         \
                            IODC_MASK_ALL);                                                      \
        IODC_SCALAR_LOOP for (int64_t at_ = 0; at_ < size_; at_ += 16) {                         \
            char **from_ = at_ + 16 <= safe_size_ ? rows_ : padded_;                             \
            if (from_ == padded_) iodc_pad_last_blocks(padded_, padding_, rows_, at_, limit_);   \
            IODC_SCALAR_LOOP for (unsigned lane_ = 0; lane_ < IODC_LANES; lane_ +=               \
                IODC_REGISTER_BYTES / s) {                                                       \
                iodc_blocks in_[count_], out_[count_];                                           \
                IODC_UNROLL for (int k_ = 0; k_ < count_; k_++) in_[k_] = IODC_BLOCKS;           \
                IODC_UNROLL for (int round_ = 1; round_ < count_; round_ *= 2) {                 \
                    IODC_UNROLL for (int k_ = 0; k_ < count_ / 2; k_++) {                        \
                        out_[2 * k_] = IODC_UNPACK(IODC_LOW, s);                                 \
                        out_[2 * k_ + 1] = IODC_UNPACK(IODC_HIGH, s);                            \
                    }                                                                            \
                    IODC_UNROLL for (int k_ = 0; k_ < count_; k_++) in_[k_] = out_[k_];          \
                }                                                                                \
                IODC_UNROLL for (int k_ = 0; k_ < count_; k_++)                                  \
                    __builtin_memcpy(arena_ + (at_ + k_ * s) * IODC_LANES + lane_ * s, &in_[k_], \
                                     IODC_MIN(IODC_REGISTER_BYTES, IODC_LANES * s));             \
            }                                                                                    \
        }                                                                                        \
    }
