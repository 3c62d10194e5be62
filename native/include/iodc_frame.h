/* The layout of a batch as generated code sees it. Python parses these declarations with cffi. */
#ifndef IODC_FRAME_H
#define IODC_FRAME_H
#include <stdint.h>

enum iodc_slot_kind {
    IODC_SCALAR_COLUMN,
    IODC_ARRAY_COLUMN,
    IODC_STRINGS_COLUMN,
    IODC_SCALAR_CONSTANT,
    IODC_ARRAY_CONSTANT,
    IODC_STRINGS_CONSTANT,
    IODC_SCRATCH,      /* no data; an adapter builds an argument in its scratch buffer */
    IODC_RETURN_VALUE, /* the kernel writes this kind and those after it */
    IODC_FIXED_OUTPUT,
    IODC_GROWING_OUTPUT,
    IODC_STRINGS_OUTPUT,
    IODC_STATE
};

/* The data of one parameter. Rows with a null input are removed before a frame is created.

   scalar column, scalar result   values[row]
   scalar constant                values[0]
   array column                   values[offsets[row]] up to values[offsets[row + 1]]
   array constant                 values[0] up to values[length]
   fixed result                   values[row * length] up to values[(row + 1) * length], zeroed
   state                          as a fixed result, with groups[row] (or 0) for row
   growing result                 as an array column; rows are written in order
   strings                        offsets index bounds, and bounds index the bytes in values */
typedef struct iodc_slot {
    void *values;
    int64_t *offsets;
    int64_t *bounds;
    int64_t length;
    int64_t values_capacity; /* the bytes allocated for `values` */
    int64_t bounds_capacity; /* the bytes allocated for `bounds` of a growing result */
    int64_t kind; /* an iodc_slot_kind */
    int64_t element_size;
    int64_t element_kind;   /* 'i', 'u' or 'f', as in NumPy */
    int64_t may_be_written; /* a const column that is not proved read-only, and so is copied */
    /* The kernel writes each record's output into a scratch buffer that ends at a guard page. */
    char *scratch_end;
    int64_t scratch_size;
} iodc_slot;

typedef struct iodc_frame {
    iodc_slot *slots;
    const int64_t *groups; /* in a keyed reduce, the index of the state that each row updates */
    uint8_t *nulls;        /* one flag per row, set by iodc_null */
    int64_t row;           /* the current row, updated only for iodc_null and IODC_TRACK_ROW */
    void (*fail)(const char *message);
    void *(*grow)(void *block, int64_t *capacity, int64_t required_size); /* like realloc */
    int64_t threads; /* the thread count, set by a multithreaded build; otherwise 0 */
    /* Unless this is NULL, a loop fission build adds each region's CPU seconds to it. */
    double *region_seconds;
    void (*reserve_scratch)(iodc_slot *slot, int64_t size);
    void (*report_overrun)(int64_t slot_index);
    int64_t slot_count;
    int64_t guard_size; /* inaccessible bytes on each side of a guarded buffer */
    /* Guarded rows run one at a time, on copies of their data that adjoin guard pages. */
    int64_t guarded_prefix_end;  /* every row before this one is guarded */
    const int64_t *guarded_rows; /* further guarded rows, ascending */
    int64_t guarded_row_count;
    int64_t repeatable; /* a guarded row may run twice, to check both ends of its arrays */
} iodc_frame;

typedef void (*iodc_entry)(iodc_frame *frame, int64_t begin, int64_t end);
#endif
