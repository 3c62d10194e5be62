/* Finds the rows of a batch that are most likely to cause an out-of-bounds access: those with
   an extreme length or value, or an extreme difference between a length and another of these. */
#include <string.h>

#include "runtime.h"

/* These loops see every row, and the rest of the runtime is compiled with -O1. */
#ifndef __clang__
#pragma GCC optimize("O2", "tree-vectorize")
#ifdef IODC_AVX2
#pragma GCC target("avx2")
#endif
#endif

enum { BLOCK_ROWS = 512, MAX_FEATURES = 12 };

typedef struct {
    int64_t *ranges, *rows;
    int64_t next; /* the index of the next range's minimum; its maximum follows */
} range_scan;

#define LOAD(type, expression)                                       \
    for (int64_t i = 0; i < count; i++) {                            \
        type value = ((const type *)slot->values)[first + i];        \
        keys[i] = expression;                                        \
    }                                                                \
    return

/* Loads `count` values as integer keys that have the same order as the values. */
static void load_values(const iodc_slot *slot, int64_t first, int64_t count,
                        int64_t *restrict keys) {
    int is_float = slot->element_kind == 'f', is_signed = slot->element_kind == 'i';
    switch (slot->element_size) {
    case 1: LOAD(uint8_t, is_signed ? (int8_t)value : value);
    case 2: LOAD(uint16_t, is_signed ? (int16_t)value : value);
    case 4:
        if (is_float) { LOAD(int32_t, value < 0 ? value ^ INT32_MAX : value); }
        LOAD(uint32_t, is_signed ? (int64_t)(int32_t)value : value);
    default: LOAD(int64_t, is_float && value < 0 ? value ^ INT64_MAX : value);
    }
}

/* Widens the next range to hold `keys`, whose indexes start at `first`. */
static void widen_range(range_scan *scan, const int64_t *keys, int64_t first, int64_t count) {
    int64_t *range = scan->ranges + scan->next, *rows = scan->rows + scan->next;
    int64_t low = range[0], high = range[1], is_outside = 0;
    scan->next += 2;
    for (int64_t i = 0; i < count; i++) is_outside |= (keys[i] < low) | (keys[i] > high);
    for (int64_t i = 0; i < count && is_outside; i++) {
        if (keys[i] < low) low = keys[i], rows[0] = first + i;
        if (keys[i] > high) high = keys[i], rows[1] = first + i;
    }
    range[0] = low, range[1] = high;
}

/* Tracks each feature (a scalar column or a length), and its differences from the lengths. */
static void scan_rows(range_scan *scan, const iodc_slot **features, int feature_count,
                      int64_t first, int64_t count) {
    int64_t keys[MAX_FEATURES][BLOCK_ROWS], differences[BLOCK_ROWS];
    for (int feature = 0; feature < feature_count; feature++) {
        const int64_t *offsets = features[feature]->offsets;
        int is_length = features[feature]->kind != IODC_SCALAR_COLUMN;
        if (!is_length) load_values(features[feature], first, count, keys[feature]);
        for (int64_t i = 0; i < count && is_length; i++)
            keys[feature][i] = offsets[first + i + 1] - offsets[first + i];
        widen_range(scan, keys[feature], first, count);
        for (int other = 0; other < feature; other++) {
            const iodc_slot *scalar = is_length ? features[other] : features[feature];
            if (!is_length && features[other]->kind == IODC_SCALAR_COLUMN) continue;
            if (scalar->kind == IODC_SCALAR_COLUMN && scalar->element_kind == 'f') continue;
            for (int64_t i = 0; i < count; i++)
                differences[i] = (uint64_t)keys[feature][i] - keys[other][i];
            widen_range(scan, differences, first, count);
        }
    }
}

/* An element may index a keyed state, whose only other check is of its two neighbors. */
static void scan_elements(range_scan *scan, const iodc_slot *slot, int64_t row_count) {
    int64_t keys[BLOCK_ROWS], start = scan->next, end = slot->offsets[row_count];
    for (int64_t first = slot->offsets[0]; first < end; first += BLOCK_ROWS) {
        int64_t count = end - first < BLOCK_ROWS ? end - first : BLOCK_ROWS;
        load_values(slot, first, count, keys);
        scan->next = start;
        widen_range(scan, keys, first, count);
    }
    scan->next = start + 2;
    for (int64_t *index = scan->rows + start; index < scan->rows + scan->next; index++) {
        int64_t row = 0;
        while (*index >= 0 && slot->offsets[row + 1] <= *index) row++;
        if (*index >= 0) *index = row;
    }
}

int64_t iodc_find_extreme_rows(const iodc_frame *frame, int64_t row_count, int64_t *ranges,
                               int64_t *rows) {
    _Static_assert(MAX_FEATURES * (MAX_FEATURES + 3) <= IODC_MAX_EXTREMES, "too many ranges");
    const iodc_slot *features[MAX_FEATURES];
    int feature_count = 0;
    for (int64_t index = 0; index < frame->slot_count && feature_count < MAX_FEATURES; index++)
        if (frame->slots[index].kind <= IODC_STRINGS_COLUMN)
            features[feature_count++] = frame->slots + index;
    range_scan scan = {ranges, memset(rows, -1, IODC_MAX_EXTREMES * sizeof *rows), 0};
    for (int64_t first = 0; first < row_count; first += BLOCK_ROWS) {
        scan.next = 0;
        scan_rows(&scan, features, feature_count, first,
                  row_count - first < BLOCK_ROWS ? row_count - first : BLOCK_ROWS);
    }
    for (int feature = 0; feature < feature_count && frame->groups; feature++)
        if (features[feature]->kind == IODC_ARRAY_COLUMN)
            scan_elements(&scan, features[feature], row_count);
    int64_t extreme_count = 0;
    for (int64_t i = 0; i < scan.next; i++)
        if (rows[i] >= 0) rows[extreme_count++] = rows[i];
    return extreme_count;
}
