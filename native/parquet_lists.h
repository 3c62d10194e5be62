/* Decodes the data pages of a Parquet list column. Python parses these declarations with cffi. */
#include <stdint.h>

/* The results of iodc_decode_lists. All but the first three mean that the page is corrupt. */
enum {
    IODC_ROWS_COMPLETE,
    IODC_PAGE_CONSUMED,
    IODC_ELEMENTS_FULL,
    IODC_BAD_REPETITION_LEVELS,
    IODC_BAD_DEFINITION_LEVELS,
    IODC_BAD_DICTIONARY_INDEXES,
    IODC_TRUNCATED_VALUES
};

/* A position in a page's section. The caller sets the first three fields and zeroes the others. */
typedef struct iodc_section {
    const uint8_t *data;
    int64_t size;
    int64_t bit_width;  /* 0 to 32; unused for plain values */
    int64_t offset;     /* of the next run's header, or of the next plain value */
    int64_t run_length; /* the values that remain in the current run */
    int64_t is_packed;
    int64_t bit_offset;      /* of the next value, in a bit-packed run */
    uint32_t repeated_value; /* of a run-length encoded run */
} iodc_section;

/* A position in a column chunk whose maximum repetition level is 1. */
typedef struct iodc_list_chunk {
    int64_t value_bytes;    /* 4 or 8 */
    uint32_t empty_level;   /* the definition level of an empty list; a null list's is lower */
    uint32_t value_level;   /* that of a non-null element, which is the maximum */
    int64_t is_row_open;    /* whether the previous level was an element, so that more may follow */
    const uint8_t *dictionary;
    int64_t dictionary_length;
    /* The current page. */
    int64_t level_count; /* the levels that remain */
    int64_t is_dictionary_encoded;
    iodc_section repetition_levels, definition_levels, values;
} iodc_list_chunk;

/* The buffers of an Arrow list array. The caller sets every validity bit, and the last offset. */
typedef struct iodc_list_batch {
    int64_t row_count, row_capacity, null_row_count;
    int64_t element_count, element_capacity, null_element_count;
    int32_t *offsets;
    uint8_t *row_validity, *element_validity, *elements;
} iodc_list_batch;

/* Appends the current page to `batch`, and returns why it stopped. The rows are complete only once
   the start of a row beyond `row_capacity` is seen, since a row may continue on the next page. */
int iodc_decode_lists(iodc_list_chunk *chunk, iodc_list_batch *batch);
