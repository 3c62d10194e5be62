/* The interface of the runtime library. Python parses these declarations with cffi. */
#include <iodc_frame.h>

enum {
    IODC_DONE,
    IODC_FAILED,
    IODC_CRASHED,
    IODC_TIMED_OUT,
    IODC_OUT_OF_BOUNDS,
    IODC_INPUT_WRITTEN
};

typedef struct iodc_outcome {
    int status;
    int signal;
    int64_t row;     /* the first row of the step that did not finish */
    int64_t address; /* of the fault, within the kernel's library; 0 if not known */
    double seconds;  /* of this thread's CPU time; of wall time for a multithreaded build */
    int64_t slot_index; /* of the parameter that a memory error concerns */
    int64_t has_offset; /* whether byte_offset and byte_count are known */
    int64_t byte_offset, byte_count; /* of the access within that parameter's data, and its size */
    char message[512];
} iodc_outcome;

/* Runs rows `begin` up to `end`, `rows_per_step` at a time. A crash, a memory error, iodc_fail or
   the timeout (0 for none) is reported in `outcome`. */
void iodc_call(iodc_entry entry, iodc_frame *frame, int64_t begin, int64_t end,
               int64_t rows_per_step, double timeout_seconds, iodc_outcome *outcome);
/* Loads a library. On failure, returns NULL and sets `outcome->message`. */
void *iodc_open_library(const char *path, iodc_outcome *outcome);
iodc_entry iodc_find_entry(void *library, const char *name);
void iodc_close_library(void *library);

/* Finds rows whose lengths or values are more extreme than those in `ranges`, and widens `ranges`.
   Both arrays have IODC_MAX_EXTREMES elements; an unused range is {INT64_MAX, INT64_MIN}.
   Returns the number of rows found, which may repeat and are in no order. */
enum { IODC_MAX_EXTREMES = 256 };
int64_t iodc_find_extreme_rows(const iodc_frame *frame, int64_t row_count, int64_t *ranges,
                               int64_t *rows);

/* A hash table that gives each distinct key a group index, in order of first appearance. */
typedef struct iodc_table iodc_table;
iodc_table *iodc_table_new(void);
void iodc_table_free(iodc_table *table);
/* Writes each row's group index to `groups`. It stops before a new key would take the table past
   `budget_bytes`, so the position of a flush depends only on the rows. Returns the number of rows
   assigned, or -1 if an allocation failed. */
int64_t iodc_table_assign(iodc_table *table, const uint8_t *keys, const int64_t *offsets,
                          int64_t row_count, int64_t bytes_per_key, int64_t budget_bytes,
                          int64_t *groups);
/* Writes the first row of each group from `group_count` on. Returns the number of those rows. */
int64_t iodc_find_first_rows(const int64_t *groups, int64_t row_count, int64_t group_count,
                             int64_t *rows);
/* Concatenates each row's keys from `column_count` columns, with 4 bytes of length between them. */
void iodc_join_keys(const uint8_t **keys, const int64_t **offsets, int64_t column_count,
                    int64_t row_count, uint8_t *joined_keys, int64_t *joined_offsets);
