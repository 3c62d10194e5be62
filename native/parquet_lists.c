/* Converts the levels and values of a Parquet list column to Arrow's buffers, a run at a time.
   Levels and dictionary indexes are in Parquet's hybrid of run-length encoding and bit packing.
   No byte of a page is trusted. */
#include "parquet_lists.h"

#include <string.h>

/* For a function whose `value_bytes` must be a constant, so that each copy is one instruction. */
#define SPECIALIZED static inline __attribute__((always_inline))

/* An 8-byte load at any bit offset has at least this many bits of the stream. */
enum { WORD_BITS = 56, MAX_MIXED_LEVELS = WORD_BITS / 2 };

static inline int64_t min_count(int64_t left, int64_t right) { return left < right ? left : right; }

/* Returns the bits from `bit_offset`, which is at most the section's end. Those past it are 0. */
static inline uint64_t load_bits(const iodc_section *section, int64_t bit_offset) {
    uint64_t word = 0;
    int64_t offset = bit_offset >> 3;
    if (offset + 8 <= section->size)
        memcpy(&word, section->data + offset, 8);
    else
        for (int64_t i = section->size - 1; i >= offset; i--) word = word << 8 | section->data[i];
    return word >> (bit_offset & 7);
}

/* Reads the next run's header if the current run is consumed. Returns 0 if there is no value. */
static inline int load_run(iodc_section *section) {
    if (section->run_length) return 1;
    uint64_t header = 0;
    for (int shift = 0;; shift += 7) {
        if (section->offset >= section->size || shift > 28) return 0;
        uint8_t byte = section->data[section->offset++];
        header |= (uint64_t)(byte & 127) << shift;
        if (byte < 128) break;
    }
    int64_t count = header >> 1, width = section->bit_width;
    int64_t available_bytes = section->size - section->offset;
    section->is_packed = header & 1;
    if (section->is_packed) {
        /* A writer may omit the padding of the last group of 8 values. */
        int is_truncated = count * width > available_bytes;
        section->run_length = is_truncated ? available_bytes * 8 / width : count * 8;
        section->bit_offset = section->offset * 8;
        section->offset += is_truncated ? available_bytes : count * width;
    } else {
        int64_t value_bytes = (width + 7) >> 3;
        if (value_bytes > available_bytes) return 0;
        uint64_t mask = (UINT64_C(1) << 8 * value_bytes) - 1;
        section->repeated_value = load_bits(section, section->offset * 8) & mask;
        section->run_length = count;
        section->offset += value_bytes;
    }
    return section->run_length > 0;
}

static inline void advance_run(iodc_section *section, int64_t count) {
    section->run_length -= count;
    section->bit_offset += count * section->bit_width;
}

/* Sets `*level` to the next level, of 1 or 2 bits, and counts some consecutive equal ones. */
static inline int64_t peek_equal_levels(const iodc_section *section, uint32_t *level) {
    if (!section->is_packed) {
        *level = section->repeated_value;
        return section->run_length;
    }
    int is_wide = section->bit_width == 2;
    uint64_t word = load_bits(section, section->bit_offset);
    *level = word & (is_wide ? 3 : 1);
    uint64_t differences = word ^ *level * (is_wide ? UINT64_MAX / 3 : UINT64_MAX);
    int equal_bits = __builtin_ctzll(differences | UINT64_C(1) << WORD_BITS);
    return min_count(equal_bits >> is_wide, section->run_length);
}

/* Returns a count of consecutive elements, null or not, given that the next level is a null one.
   Sets a bit of `*valid_mask` for each that is not null. */
static inline int64_t peek_mixed_elements(const iodc_list_chunk *chunk, uint32_t *valid_mask) {
    const iodc_section *levels = &chunk->definition_levels;
    int64_t count = min_count(levels->run_length, MAX_MIXED_LEVELS);
    if (!levels->is_packed) return count;
    uint64_t word = load_bits(levels, levels->bit_offset);
    for (int64_t i = 0; i < count; i++, word >>= 2) {
        uint32_t is_valid = (word & 3) - (chunk->value_level - 1);
        if (is_valid > 1) return i;
        *valid_mask |= is_valid << i;
    }
    return count;
}

/* Consumes up to `count` repetition levels, and starts a row at each 0. `stride` is the number of
   elements per level: 1, or 0 for empty and null lists. Stops before a row that exceeds the batch's
   capacity. Returns the number of levels consumed, or -1 if they are corrupt. */
static inline int64_t start_rows(iodc_list_chunk *chunk, iodc_list_batch *batch, int64_t count,
                                 int stride) {
    iodc_section *levels = &chunk->repetition_levels;
    int64_t consumed = 0;
    while (consumed < count) {
        if (!load_run(levels)) return -1;
        int64_t step = min_count(count - consumed, levels->run_length);
        uint64_t starts = 0, step_mask = 1; /* `starts` has a bit for each level that is 0 */
        if (levels->is_packed || levels->repeated_value == 0) {
            step = min_count(step, WORD_BITS);
            uint64_t word = levels->is_packed ? load_bits(levels, levels->bit_offset) : 0;
            step_mask = (UINT64_C(1) << step) - 1;
            starts = ~word & step_mask;
        } else if (levels->repeated_value != 1) {
            return -1;
        }
        /* Only an element can continue a row, and only after another element. */
        if (stride ? !chunk->is_row_open && !(starts & 1) : starts != step_mask) return -1;
        for (; starts && batch->row_count < batch->row_capacity; starts &= starts - 1)
            batch->offsets[batch->row_count++] =
                batch->element_count + (consumed + __builtin_ctzll(starts)) * stride;
        if (starts) step = __builtin_ctzll(starts);
        if (step) chunk->is_row_open = stride;
        advance_run(levels, step);
        consumed += step;
        if (starts) break;
    }
    return consumed;
}

/* Copies the dictionary's entries for `count` indexes. Returns 0 if the indexes are corrupt. */
SPECIALIZED int gather_values(iodc_list_chunk *chunk, uint8_t *output, int64_t count,
                              int value_bytes) {
    const uint8_t *dictionary = chunk->dictionary;
    const uint64_t length = chunk->dictionary_length;
    while (count) {
        if (!load_run(&chunk->values)) return 0;
        const iodc_section run = chunk->values; /* a copy, which `output` cannot alias */
        const uint64_t mask = (UINT64_C(1) << run.bit_width) - 1;
        int64_t step = min_count(count, run.run_length);
        for (int64_t i = 0; i < step; i++, output += value_bytes) {
            uint64_t index = run.is_packed
                                 ? load_bits(&run, run.bit_offset + i * run.bit_width) & mask
                                 : run.repeated_value;
            if (index >= length) return 0;
            memcpy(output, dictionary + index * value_bytes, value_bytes);
        }
        advance_run(&chunk->values, step);
        count -= step;
    }
    return 1;
}

/* Writes the next `count` non-null values to `output`. Returns 0 if they are corrupt. */
static inline int copy_values(iodc_list_chunk *chunk, uint8_t *output, int64_t count) {
    if (chunk->is_dictionary_encoded)
        return chunk->value_bytes == 4 ? gather_values(chunk, output, count, 4)
                                       : gather_values(chunk, output, count, 8);
    iodc_section *values = &chunk->values;
    int64_t size = count * chunk->value_bytes;
    if (size > values->size - values->offset) return 0;
    memcpy(output, values->data + values->offset, size);
    values->offset += size;
    return 1;
}

/* Writes `count` elements, with zeroes for the null ones. Returns 0 if the values are corrupt. */
SPECIALIZED int scatter_values(iodc_list_chunk *chunk, iodc_list_batch *batch, int64_t count,
                               uint32_t valid_mask, int value_bytes) {
    uint8_t values[MAX_MIXED_LEVELS * 8 + 8] = {0};
    uint8_t *output = batch->elements + batch->element_count * value_bytes;
    uint32_t count_mask = (UINT32_C(1) << count) - 1;
    int valid_count = __builtin_popcount(valid_mask & count_mask);
    if (!copy_values(chunk, values + value_bytes, valid_count)) return 0;
    for (int64_t i = 0, index = 0; i < count; i++) { /* without a branch, which would mispredict */
        int64_t is_valid = valid_mask >> i & 1;
        index += is_valid;
        memcpy(output + i * value_bytes, values + (index & -is_valid) * value_bytes, value_bytes);
    }
    uint8_t *validity = batch->element_validity + (batch->element_count >> 3);
    uint64_t null_mask = (uint64_t)(~valid_mask & count_mask) << (batch->element_count & 7);
    for (; null_mask; null_mask >>= 8) *validity++ &= ~null_mask;
    batch->null_element_count += count - valid_count;
    return 1;
}

int iodc_decode_lists(iodc_list_chunk *chunk, iodc_list_batch *batch) {
    while (chunk->level_count) {
        uint32_t level, valid_mask = 0;
        if (!load_run(&chunk->definition_levels)) return IODC_BAD_DEFINITION_LEVELS;
        int64_t max_count = peek_equal_levels(&chunk->definition_levels, &level);
        if (level > chunk->value_level) return IODC_BAD_DEFINITION_LEVELS;
        int is_element = level > chunk->empty_level;
        if (is_element) {
            if (level < chunk->value_level) max_count = peek_mixed_elements(chunk, &valid_mask);
            max_count = min_count(max_count, batch->element_capacity - batch->element_count);
            if (!max_count) return IODC_ELEMENTS_FULL;
        }
        max_count = min_count(max_count, chunk->level_count);

        int64_t count = start_rows(chunk, batch, max_count, is_element);
        if (count < 0) return IODC_BAD_REPETITION_LEVELS;
        int has_values = 1;
        if (level == chunk->value_level) {
            uint8_t *output = batch->elements + batch->element_count * chunk->value_bytes;
            has_values = copy_values(chunk, output, count);
        } else if (is_element) {
            has_values = chunk->value_bytes == 4
                             ? scatter_values(chunk, batch, count, valid_mask, 4)
                             : scatter_values(chunk, batch, count, valid_mask, 8);
        } else if (level < chunk->empty_level) {
            for (int64_t row = batch->row_count - count; row < batch->row_count; row++)
                batch->row_validity[row >> 3] &= ~(1 << (row & 7));
            batch->null_row_count += count;
        }
        if (!has_values)
            return chunk->is_dictionary_encoded ? IODC_BAD_DICTIONARY_INDEXES
                                                : IODC_TRUNCATED_VALUES;
        batch->element_count += is_element ? count : 0;
        advance_run(&chunk->definition_levels, count);
        chunk->level_count -= count;
        if (count < max_count) return IODC_ROWS_COMPLETE;
    }
    return IODC_PAGE_CONSUMED;
}
