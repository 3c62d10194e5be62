/* The functions of iodc_python/lanes_form.h that load a group's arguments and constants.
   An `int` argument such as `offsets_` is the index of the slot that has that Arrow buffer. */
#define IODC_DEFERS_ROWS
#include <iodc_lanes.h>
#include <iodc_python/columns.h>
#include <iodc_python/lanes_calls.h>

#define IODC_MAX_TEXT_SIZE 1024 /* PYTHON_LANES_CAPACITY */
#define IODC_BATCH const iodc_slot *slots_, iodc_lane_group group_
#define IODC_LANE_ROW (group_.first_ + group_.rows_[l_])
#define IODC_OUTLINED __attribute__((__noinline__, __unused__)) static

/* --- Scalar columns --- */

IODC_INLINE iodc_mask iodc_vector_load_bit(IODC_BATCH, int slot_) {
    const uint8_t *bitmap_ = slots_[slot_].values;
    int64_t first_ = group_.first_ + group_.rows_[0];
    uint64_t bits_ = 0;
    if (group_.in_order_ && first_ % 8 == 0)
        __builtin_memcpy(&bits_, bitmap_ + first_ / 8, IODC_LANES / 8);
    else IODC_SCALAR_LOOP IODC_EACH_LANE
        bits_ |= (uint64_t)py_get_bit(bitmap_, IODC_LANE_ROW) << l_;
    iodc_i32 lanes_ = IODC_IOTA(1), low_ = IODC_SPLAT(iodc_i32, bits_);
    iodc_i32 words_ = low_ ^ ((low_ ^ (int32_t)(bits_ >> 32)) & -(lanes_ >> 5));
    return IODC_COMPARE(iodc_i32, words_ << (31 - (lanes_ & 31)), <, (iodc_i32){0});
}

#define IODC_DEFINE_COLUMN_LOAD(t, type)                                      \
    IODC_INLINE t iodc_vector_load_##type(IODC_BATCH, int slot_) {            \
        type lanes_[IODC_LANES];                                              \
        iodc_load_column(lanes_, slots_[slot_].values, sizeof(type), group_); \
        return IODC_VECTOR_AT(t, lanes_);                                     \
    }
IODC_DEFINE_COLUMN_LOAD(iodc_i8, int8_t)
IODC_DEFINE_COLUMN_LOAD(iodc_i16, int16_t)
IODC_DEFINE_COLUMN_LOAD(iodc_i32, int32_t)
IODC_DEFINE_COLUMN_LOAD(iodc_i64, int64_t)
IODC_DEFINE_COLUMN_LOAD(iodc_u8, uint8_t)
IODC_DEFINE_COLUMN_LOAD(iodc_u16, uint16_t)
IODC_DEFINE_COLUMN_LOAD(iodc_u32, uint32_t)
IODC_DEFINE_COLUMN_LOAD(iodc_f32, float)
IODC_DEFINE_COLUMN_LOAD(iodc_f64, double)

/* --- Lists and strings. Each function returns the sizes, with -1 for a row that it rejects. --- */

IODC_DEFINE_TRANSPOSE(1)
IODC_DEFINE_TRANSPOSE(2)
IODC_DEFINE_TRANSPOSE(4)
IODC_DEFINE_TRANSPOSE(8)

typedef struct {
    char *rows_[IODC_LANES];
    int32_t sizes_[IODC_LANES];
    int32_t max_size_;
} iodc_lane_rows;

/* Finds each lane's elements of `size_` bytes, from `values_` on. */
IODC_INLINE void iodc_find_rows(iodc_lane_rows *found_, IODC_BATCH, int capacity_, int offsets_,
                                int offset_size_, char *values_, int size_) {
    const int32_t *narrow_ = slots_[offsets_].values;
    const int64_t *wide_ = slots_[offsets_].values;
    int64_t first_ = group_.first_;
    int64_t last_ = IODC_MIN(first_ + IODC_SORT_WINDOW, slots_[offsets_].length - 1);
    int64_t window_size_ =
        offset_size_ == 4 ? narrow_[last_] - narrow_[first_] : wide_[last_] - wide_[first_];
    int32_t max_size_ = 0;
    IODC_SCALAR_LOOP IODC_EACH_LANE {
        int64_t row_ = IODC_LANE_ROW, start_ = offset_size_ == 4 ? narrow_[row_] : wide_[row_];
        int64_t count_ = (offset_size_ == 4 ? narrow_[row_ + 1] : wide_[row_ + 1]) - start_;
        found_->rows_[l_] = (char *)((uintptr_t)values_ + start_ * size_);
        found_->sizes_[l_] = count_ > capacity_ ? -1 : count_;
        IODC_UPDATE_MAX(max_size_, found_->sizes_[l_]);
        /* Sorting and transposition defeat the hardware's prefetcher. Each row also fetches its
           share of the next window into the L2 cache. */
        IODC_SCALAR_LOOP for (int at_ = 0; values_ && at_ < found_->sizes_[l_] * size_; at_ += 64) {
            __builtin_prefetch(found_->rows_[l_] + at_);
            __builtin_prefetch(found_->rows_[l_] + at_ + window_size_ * size_, 0, 2);
        }
    }
    found_->max_size_ = max_size_;
}

/* Rejects a list that has a null. */
IODC_INLINE iodc_i32 iodc_vector_count_items(IODC_BATCH, int capacity_, int offsets_,
                                             int offset_size_, int validity_) {
    iodc_lane_rows found_;
    iodc_find_rows(&found_, slots_, group_, capacity_, offsets_, offset_size_, 0, 1);
    const uint8_t *bitmap_ = slots_[validity_].values;
    int64_t bitmap_size_ = slots_[validity_].length;
    IODC_SCALAR_LOOP IODC_EACH_LANE {
        int64_t at_ = (intptr_t)found_.rows_[l_], end_ = at_ + found_.sizes_[l_];
        uint64_t nulls_ = 0;
        IODC_SCALAR_LOOP for (; at_ < end_ && (at_ >> 3) + 8 <= bitmap_size_; at_ += 56)
            nulls_ |= ~py_load_word(bitmap_ + (at_ >> 3)) >> (at_ & 7)
                      << (64 - IODC_MIN(end_ - at_, 56));
        IODC_SCALAR_LOOP for (; at_ < end_; at_++) nulls_ |= !py_get_bit(bitmap_, at_);
        if (nulls_) found_.sizes_[l_] = -1;
    }
    return IODC_VECTOR_AT(iodc_i32, found_.sizes_);
}

/* It may write up to 15 bytes of each lane past `capacity_` elements. */
IODC_INLINE iodc_i32 iodc_vector_load_items(IODC_BATCH, char *target_, int capacity_, int offsets_,
                                            int offset_size_, int values_, int size_) {
    iodc_lane_rows found_;
    char *first_ = slots_[values_].values, *limit_ = first_ + slots_[values_].length * size_;
    iodc_find_rows(&found_, slots_, group_, capacity_, offsets_, offset_size_, first_, size_);
    (size_ == 8 ? iodc_transpose8 : size_ == 4 ? iodc_transpose4
     : size_ == 2 ? iodc_transpose2 : iodc_transpose1)(
        target_, found_.rows_, found_.max_size_ * size_, limit_);
    return IODC_VECTOR_AT(iodc_i32, found_.sizes_);
}

/* Returns the number of code points, which it stores in one lane unless `lane_` is null. */
IODC_OUTLINED int32_t iodc_decode_lane(int32_t *lane_, const uint8_t *bytes_, int32_t size_) {
    if (!py_is_valid_utf8(bytes_, size_)) return -1;
    if (!lane_) return size_;
    int32_t count_ = 0;
    for (int32_t at_ = 0; at_ < size_; at_ += py_get_sequence_size(bytes_[at_]))
        lane_[count_++ * IODC_LANES] = py_decode_char(bytes_ + at_);
    return count_;
}

/* Loads 32-bit elements. `mode_` is 0 for any bytes, 1 for valid UTF-8, and 2 for code points. */
IODC_INLINE iodc_i32 iodc_vector_load_text(IODC_BATCH, char *target_, int capacity_, int offsets_,
                                           int offset_size_, int bytes_, int mode_) {
    iodc_lane_rows found_;
    char *first_ = slots_[bytes_].values, *limit_ = first_ + slots_[bytes_].length;
    iodc_find_rows(&found_, slots_, group_, capacity_, offsets_, offset_size_, first_, 1);
    _Alignas(64) char rows_[(IODC_MAX_TEXT_SIZE + 16) * IODC_LANES];
    iodc_transpose1(rows_, found_.rows_, found_.max_size_, limit_);
    iodc_i32 sizes_ = IODC_VECTOR_AT(iodc_i32, found_.sizes_), bits_ = {0};
    IODC_SCALAR_LOOP for (int32_t at_ = 0; at_ < found_.max_size_; at_++) {
        iodc_i32 codes_ = IODC_CAST(iodc_i32, IODC_ARENA_ROW(iodc_u8, rows_, at_));
        IODC_ARENA_ROW(iodc_i32, target_, 4 * at_) = codes_;
        bits_ |= codes_ << 24 & (at_ - sizes_);
    }
    if (mode_)
        IODC_FOR_ACTIVE(iodc_movemask(IODC_COMPARE(iodc_i32, bits_, <, (iodc_i32){0})))
            found_.sizes_[iodc_lane] = iodc_decode_lane(
                mode_ == 2 ? (int32_t *)target_ + iodc_lane : 0,
                (const uint8_t *)found_.rows_[iodc_lane], found_.sizes_[iodc_lane]);
    return IODC_VECTOR_AT(iodc_i32, found_.sizes_);
}

/* --- Constants --- */

IODC_INLINE int64_t iodc_scalar_get_constants(const void *encoded_) {
    py_context *context_ = py_open_context(encoded_);
    return context_ ? (intptr_t)context_->constants : 0;
}


/* --- Results --- */

/* The rows of a window append to a growing output in the order in which they run. Their elements
   are moved into the order of the rows before the next window. */
typedef struct {
    iodc_slot *slot_;
    int64_t origin_, end_; /* of the window's elements */
    int is_shuffled_, row_count_;
    int32_t starts_[IODC_SORT_WINDOW], sizes_[IODC_SORT_WINDOW];
} iodc_output_window;

#define IODC_WINDOWS iodc_output_window *windows_, int count_
#define IODC_EACH_WINDOW for (iodc_output_window *w_ = windows_; w_ < windows_ + count_; w_++)

IODC_INLINE void iodc_open_window(iodc_output_window *w_, iodc_slot *slot_, int64_t first_row_) {
    w_->slot_ = slot_, w_->origin_ = w_->end_ = slot_->offsets[first_row_];
    w_->is_shuffled_ = w_->row_count_ = 0;
}

/* A row takes its start from a slot's offsets, and leaves its end there. */
IODC_INLINE void iodc_begin_outputs(IODC_WINDOWS, iodc_lane_group group_, int l_) {
    IODC_EACH_WINDOW w_->slot_->offsets[IODC_LANE_ROW] = w_->end_;
}

IODC_INLINE void iodc_end_outputs(IODC_WINDOWS, iodc_lane_group group_, int l_) {
    IODC_EACH_WINDOW {
        int64_t end_ = w_->slot_->offsets[IODC_LANE_ROW + 1], index_ = group_.rows_[l_];
        w_->is_shuffled_ |= index_ != w_->row_count_++;
        w_->starts_[index_] = w_->end_ - w_->origin_, w_->sizes_[index_] = end_ - w_->end_;
        w_->end_ = end_;
    }
}

IODC_OUTLINED void iodc_reorder_window(iodc_output_window *w_, int64_t first_row_) {
    int64_t size_ = w_->slot_->element_size, total_ = (w_->end_ - w_->origin_) * size_;
    iodc_reserve_values(w_->slot_, w_->end_ * size_ + total_ + 1);
    char *values_ = w_->slot_->values, *copy_ = values_ + w_->end_ * size_;
    __builtin_memcpy(copy_, values_ + w_->origin_ * size_, total_);
    int64_t *offsets_ = w_->slot_->offsets + first_row_, at_ = offsets_[0] = w_->origin_;
    IODC_SCALAR_LOOP for (int i_ = 0; i_ < w_->row_count_; i_++) {
        py_copy_bytes(values_ + at_ * size_, copy_ + w_->starts_[i_] * size_,
                      w_->sizes_[i_] * size_);
        offsets_[i_ + 1] = at_ += w_->sizes_[i_];
    }
}

/* Runs the records of `bits_` in the scalar loop, and closes the windows after their last row. */
IODC_OUTLINED void iodc_finish_group(iodc_frame *frame_, const iodc_row_queue *queue_, IODC_WINDOWS,
                                     iodc_lane_group group_, uint64_t bits_) {
    IODC_FOR_ACTIVE(bits_ & iodc_get_record_bits(group_)) {
        iodc_begin_outputs(windows_, count_, group_, iodc_lane);
        iodc_run_scalar_row(frame_, group_.first_ + group_.rows_[iodc_lane]);
        iodc_end_outputs(windows_, count_, group_, iodc_lane);
    }
    IODC_EACH_WINDOW if (w_->row_count_ == queue_->size_) {
        if (w_->is_shuffled_) iodc_reorder_window(w_, queue_->first_);
        iodc_open_window(w_, w_->slot_, queue_->first_ + queue_->size_);
    }
}
