/* Iterates over rows so that those of equal length are consecutive, which makes branches on a
   length predictable. Unlike SIMD groups, this needs no sort: one pass builds a linked list. */

#define IODC_WINDOW_ROWS 512
#define IODC_LIST_COUNT 256
#define IODC_CACHE_LINE_BYTES 64
#define IODC_MAX_PREFETCHED_LINES 8 /* per row; the hardware prefetches within longer rows */

typedef struct {
    /* The index in the window of each row's successor. The heads of the lists follow. */
    uint16_t successors_[IODC_WINDOW_ROWS + IODC_LIST_COUNT];
    int64_t prefetch_step_, prefetch_count_;
    uintptr_t prefetch_address_;
} iodc_row_window;

/* Links the rows of the window that starts at `first_`, and returns the index of the first. The
   last one's successor is IODC_WINDOW_ROWS. */
__attribute__((__noinline__)) static int iodc_link_rows(iodc_row_window *window_,
                                                        const iodc_slot *column_, int64_t first_,
                                                        int64_t end_) {
    int row_count_ = end_ - first_ < IODC_WINDOW_ROWS ? end_ - first_ : IODC_WINDOW_ROWS;
    const int64_t *offsets_ = column_->offsets + first_;
    uint16_t *successors_ = window_->successors_, tails_[IODC_LIST_COUNT];
    for (int list_ = 0; list_ < IODC_LIST_COUNT; list_++) tails_[list_] = IODC_WINDOW_ROWS + list_;
    for (int row_ = 0; row_ < row_count_; row_++) {
        uint16_t *tail_ = tails_ + (uint8_t)(offsets_[row_ + 1] - offsets_[row_]);
        successors_[*tail_] = row_;
        *tail_ = row_;
    }
    int head_ = IODC_WINDOW_ROWS;
    for (int list_ = IODC_LIST_COUNT; list_--;) {
        successors_[tails_[list_]] = head_;
        head_ = successors_[IODC_WINDOW_ROWS + list_];
    }
    /* This order defeats the hardware prefetcher, so each row prefetches a part of the next
       window, which is assumed to have the same size. */
    int64_t row_bytes_ = (offsets_[row_count_] - offsets_[0]) * column_->element_size / row_count_;
    int64_t count_ = row_bytes_ / IODC_CACHE_LINE_BYTES + 1;
    window_->prefetch_step_ = row_bytes_ / count_ + 1;
    window_->prefetch_count_ =
        count_ <= IODC_MAX_PREFETCHED_LINES && column_->kind == IODC_ARRAY_COLUMN ? count_ : 0;
    window_->prefetch_address_ =
        (uintptr_t)column_->values + offsets_[row_count_] * column_->element_size;
    return head_;
}

static inline void iodc_prefetch_next_window(iodc_row_window *window_) {
    uintptr_t address_ = window_->prefetch_address_;
    for (int64_t count_ = window_->prefetch_count_; count_--; address_ += window_->prefetch_step_)
        __builtin_prefetch((const void *)address_);
    window_->prefetch_address_ = address_;
}

/* The head of a loop that declares `row`. `column` points to the slot whose lengths are compared. */
#define IODC_FOR_ROWS_BY_LENGTH(row, begin, end, column)                                        \
    iodc_row_window iodc_window;                                                                \
    for (int64_t iodc_first = begin; iodc_first < end; iodc_first += IODC_WINDOW_ROWS)          \
        for (int64_t iodc_next = iodc_link_rows(&iodc_window, column, iodc_first, end), row;    \
             row = iodc_first + iodc_next, iodc_next != IODC_WINDOW_ROWS;                       \
             iodc_next = iodc_window.successors_[iodc_next], iodc_prefetch_next_window(&iodc_window))
