/* Defines what a lanes form calls, for a group of one record. A form is then plain C, which
   compiles in a thirtieth of the time that its vector code takes. */
#include <iodc_frame.h>
#include <setjmp.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static const iodc_slot *slots;
static int64_t row;
static bool is_rerun;
static jmp_buf resume;

#define iodc_fall_back_if(condition) ((condition) ? _longjmp(resume, 1) : (void)0)
#define iodc_set_rerun(flag) (is_rerun = (flag))
#define iodc_sort_by_slot(index) (void)0
#define iodc_truncate_to_int32(value) ((int32_t)(value))
#define iodc_group_max(value) (value)
#define iodc_group_pick(value, key) (value)
#include <iodc_python/lanes_form.h>
#include <iodc_python/numbers.h>

typedef struct {
    int64_t size, values[1024];
    bool validity[1024];
    uint32_t status;
} form_result;

static bool get_bit(int slot, int64_t index) {
    return ((const uint8_t *)slots[slot].values)[index >> 3] >> (index & 7) & 1;
}

#define LOAD_VALUE(type, slot) ((const type *)slots[slot].values)[row]
bool iodc_vector_load_bit(int slot) { return get_bit(slot, row); }
int32_t iodc_vector_load_int32_t(int slot) { return LOAD_VALUE(int32_t, slot); }
int64_t iodc_vector_load_int64_t(int slot) { return LOAD_VALUE(int64_t, slot); }
double iodc_vector_load_double(int slot) { return LOAD_VALUE(double, slot); }

/* The generated columns have 32-bit offsets, and rows that are shorter than any capacity. */
#define ROW_START LOAD_VALUE(int32_t, offsets)
#define ROW_SIZE ((&ROW_START)[1] - ROW_START)

int32_t iodc_vector_count_items(int capacity, int offsets, int offset_size, int validity) {
    for (int32_t index = 0; index < ROW_SIZE; index++)
        if (!get_bit(validity, ROW_START + index)) return -1;
    return ROW_SIZE;
}

int32_t iodc_vector_load_items(void *target, int capacity, int offsets, int offset_size, int values,
                               int size) {
    memcpy(target, (const char *)slots[values].values + ROW_START * size, ROW_SIZE * size);
    return ROW_SIZE;
}

int32_t iodc_vector_load_text(void *target, int capacity, int offsets, int offset_size, int bytes,
                              int mode) {
    const uint8_t *text = (const uint8_t *)slots[bytes].values + ROW_START;
    bool is_decoded = mode == IODC_CODE_POINTS;
    int32_t count = 0, *codes = target;
    for (int32_t i = 0; i < ROW_SIZE; i += is_decoded ? py_get_sequence_size(text[i]) : 1)
        codes[count++] = is_decoded ? py_decode_char(text + i) : text[i];
    return count;
}

py_items iodc_scalar_get_constants(const uint8_t *encoded) {
    return py_open_context(encoded)->constants;
}

/* Returns whether `call` completes the row, which the scalar loop would otherwise run. */
bool run_form(void (*call)(form_result *), const iodc_frame *frame, int64_t index,
              form_result *result) {
    slots = frame->slots, row = index;
    memset(result, 0, sizeof *result);
    if (_setjmp(resume)) return false;
    call(result);
    return !is_rerun;
}
