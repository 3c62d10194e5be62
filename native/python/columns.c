/* The batch loop's recovery from fallbacks, and the rarer conversions of arguments and results. */
#include <iodc_python/arrays.h>
#include <iodc_python/columns.h>
#include <setjmp.h>
#include <stdlib.h>

#include "string_support.h"

/* Spark's strings and lists have 32-bit offsets. */
enum { MAX_OUTPUT_SIZE = 1 << 30, MIN_OUTPUT_CAPACITY = 32 << 10, STATUS_SITE_SHIFT = 8 };
enum { MAX_UNRELEASED_SIZE = 64 << 10 };

/* Gives rows a fallback's status, flags them as null, and discards whatever they have stored. */
static void abandon_rows(iodc_frame *frame, int64_t begin, int64_t end, uint32_t status) {
    uint32_t *statuses = frame->slots[frame->slot_count - 1].values;
    for (iodc_slot *slot = frame->slots; slot < frame->slots + frame->slot_count; slot++) {
        int64_t row_size = slot->length * slot->element_size;
        if (slot->kind == IODC_FIXED_OUTPUT)
            memset((char *)slot->values + begin * row_size, 0, (end - begin) * row_size);
        for (int64_t row = begin; row < end && slot->kind == IODC_GROWING_OUTPUT; row++)
            slot->offsets[row + 1] = slot->offsets[begin];
    }
    for (int64_t row = begin; row < end; row++) statuses[row] = status, frame->nulls[row] = 1;
}

/* Returns whether `loop` reached `end`. If not, `frame->row` has fallen back. */
static bool try_rows(py_context *cx, py_row_loop loop, iodc_frame *frame, int64_t begin,
                     int64_t end, const py_text_range *texts) {
    jmp_buf resume;
    cx->resume = &resume;
    if (_setjmp(resume)) return false;
    loop(cx, frame, begin, end, texts);
    return true;
}

static void run_rows(py_row_loop loop, iodc_frame *frame, int64_t begin, int64_t end,
                     const py_text_range *texts, bool is_reduction) {
    if (is_reduction && begin && frame->nulls[begin - 1])
        return abandon_rows(frame, begin, end, PY_FALLBACK_SKIPPED);
    py_context *cx = py_open_context(frame->slots[0].values);
    if (!cx) {
        abandon_rows(frame, begin, end, PY_FALLBACK_MEMORY);
        if (is_reduction) abandon_rows(frame, begin + 1, end, PY_FALLBACK_SKIPPED);
        return;
    }
    bool is_single_row = end - begin == 1;
    while (begin < end && !try_rows(cx, loop, frame, begin, end, texts)) {
        uint32_t site = cx->status == PY_FALLBACK_RESULT ? 0 : cx->site;
        begin = frame->row + 1;
        abandon_rows(frame, frame->row, begin, cx->status | site << STATUS_SITE_SHIFT);
        if (!is_reduction) continue;
        abandon_rows(frame, begin, end, PY_FALLBACK_SKIPPED);
        break;
    }
    /* A SIMD build reruns rows one at a time, and a system call would cost more than most do. */
    if (!is_single_row || cx->top - cx->arena > MAX_UNRELEASED_SIZE) py_close_context(cx);
}

void py_run_rows(py_row_loop loop, iodc_frame *frame, int64_t begin, int64_t end,
                 const py_text_range *texts, int text_count, bool is_reduction) {
    run_rows(loop, frame, begin, end, texts, is_reduction);
    for (int index = 0; index < text_count; index++) free(texts[index].wide_bits);
}

static bool is_ascii_range(const uint8_t *bytes, int64_t size) {
    for (; size >= CHUNK_SIZE; bytes += CHUNK_SIZE, size -= CHUNK_SIZE) {
        byte_block bits = {0};
#pragma GCC unroll 4
        for (int i = 0; i < CHUNK_SIZE; i += BLOCK_SIZE) bits |= load_block(bytes + i, BLOCK_SIZE);
        if (get_bit_mask(bits)) return false;
    }
    return py_scan_ascii(bytes, size);
}

PY_INLINE int64_t get_offset(const void *offsets, int offset_size, int64_t index) {
    return offset_size == 4 ? ((const int32_t *)offsets)[index] : ((const int64_t *)offsets)[index];
}

py_text_range py_scan_strings(const uint8_t *bytes, const void *offsets, int offset_size,
                              int64_t begin, int64_t end) {
    int64_t start = get_offset(offsets, offset_size, begin);
    int64_t stop = get_offset(offsets, offset_size, end), size = stop - start;
    if (size > PY_MAX_SIZE) return (py_text_range){0};
    if (is_ascii_range(bytes + start, size)) return (py_text_range){.is_ascii = true};
    int64_t mask_count = size / BLOCK_SIZE + 1;
    uint16_t *wide_bits = malloc(mask_count * sizeof *wide_bits + sizeof(uint64_t));
    if (!wide_bits) return (py_text_range){0};
    memset(wide_bits + mask_count, 0, sizeof(uint64_t)); /* py_read_wide_bits loads whole words */
    bool is_valid = py_validate_utf8(bytes + start, size, wide_bits);
    /* A part of valid text is valid unless it splits a character. */
    while (get_offset(offsets, offset_size, end - 1) == stop) end--;
#pragma GCC unroll 4
    for (int64_t index = begin; index < end; index++)
        is_valid &= !is_continuation(bytes[get_offset(offsets, offset_size, index)]);
    if (is_valid) return (py_text_range){false, start, (uint8_t *)wide_bits};
    free(wide_bits);
    return (py_text_range){0};
}

bool py_is_valid_utf8(const uint8_t *bytes, int64_t size) {
    return py_validate_utf8(bytes, size, NULL);
}

py_value py_load_long_str(py_context *cx, const uint8_t *bytes, int64_t start, int64_t size,
                          const py_text_range *text) {
    if (PY_LIKELY(text->wide_bits)) {
        int64_t last = start + size - PY_MAX_WIDE_BIT_COUNT;
        uint64_t bits = py_read_wide_bits(text, last, PY_MAX_WIDE_BIT_COUNT);
        for (int64_t offset = start; offset < last; offset += PY_MAX_WIDE_BIT_COUNT)
            bits |= py_read_wide_bits(text, offset, PY_MAX_WIDE_BIT_COUNT);
        return py_make_str(bytes + start, size, !bits);
    }
    if (size > PY_MAX_SIZE) py_fall_back(cx, PY_FALLBACK_MEMORY);
    bool is_ascii = py_scan_ascii(bytes + start, size);
    if (!is_ascii && !py_is_valid_utf8(bytes + start, size))
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return py_make_str(bytes + start, size, is_ascii);
}

void py_grow_output(py_context *cx, iodc_slot *slot, int64_t size) {
    /* The capacity never exceeds the limit, so a row falls back whatever the earlier growth was. */
    int64_t capacity = size < (1 << 20) ? 4 * size + MIN_OUTPUT_CAPACITY : 2 * size;
    if (capacity > MAX_OUTPUT_SIZE) capacity = MAX_OUTPUT_SIZE;
    void *values = size <= capacity ? realloc(slot->values, capacity) : NULL;
    if (!values) py_fall_back(cx, PY_FALLBACK_MEMORY);
    slot->values = values, slot->values_capacity = capacity;
}

int64_t py_coerce_int_result(py_context *cx, py_value value) {
    if (py_is_any(value, PY_NP_SCALARS & ~PY_NP_FLOATS)) return value.integer;
    double real = py_check_result(cx, value, PY_BIT(PY_FLOAT) | PY_NP_FLOATS).real;
    if (!(real >= -0x1p63 && real < 0x1p63)) py_fall_back(cx, PY_FALLBACK_RESULT);
    return (int64_t)real;
}

double py_coerce_float_result(py_context *cx, py_value value, int significand_bits) {
    if (py_is(value, PY_NP_FLOAT32)) return value.real;
    uint64_t tags = PY_BIT(PY_BOOL) | PY_BIT(PY_INT) | PY_BIT(PY_NP_INT32) | PY_BIT(PY_NP_INT64);
    int64_t integer = py_check_result(cx, value, tags).integer;
    int64_t max = (int64_t)1 << significand_bits;
    if (integer < -max || integer > max) py_fall_back(cx, PY_FALLBACK_RESULT);
    return integer;
}

py_value py_coerce_str_result(py_context *cx, py_value value) {
    if (py_is(value, PY_BOOL)) return value.integer ? PY_LITERAL("true") : PY_LITERAL("false");
    py_buffer buffer = {0};
    py_write_str(cx, &buffer, value);
    if (cx->exception) py_fall_back(cx, PY_FALLBACK_RESULT);
    return py_make_str(buffer.bytes, buffer.size, false);
}

py_span py_coerce_list_result(py_context *cx, py_value value) {
    uint64_t tags = PY_TUPLES | PY_BIT(PY_SET) | PY_BIT(PY_DICT_VALUES) | PY_BIT(PY_NDARRAY);
    if (py_is(value, PY_NDARRAY) && value.meta & PY_ARRAY_MATRIX) tags = 0;
    return py_get_items(cx, py_check_result(cx, value, tags));
}

const py_value *py_coerce_struct_result(py_context *cx, py_value value, const py_value *names,
                                        int64_t count) {
    py_check_result(cx, value, PY_DICTS);
    py_value *fields = py_new_tuple(cx, count).items;
    for (int64_t index = 0; index < count; index++) {
        const py_value *field = py_dict_find(cx, value, names[index]);
        fields[index] = field ? *field : py_make_none();
    }
    if (cx->exception) py_fall_back(cx, PY_FALLBACK_RESULT);
    return fields;
}

const py_value *py_convert_vector_result(py_context *cx, py_value value) {
    py_check_result(cx, value, PY_BIT(PY_DENSE_VECTOR) | PY_BIT(PY_SPARSE_VECTOR));
    py_vector_parts parts = py_get_vector_parts(cx, value);
    bool is_dense = py_is(value, PY_DENSE_VECTOR);
    py_value *fields = py_new_tuple(cx, 4).items;
    fields[0] = py_make_int(is_dense);
    fields[1] = is_dense ? py_make_none() : py_make_int(parts.size);
    fields[2] = is_dense ? py_make_none() : py_new_list(cx, parts.count);
    fields[3] = py_new_list(cx, parts.count);
    for (int64_t index = 0; index < parts.count; index++) {
        if (!is_dense) py_append(cx, fields[2].list, py_make_int(parts.indices[index]));
        py_append(cx, fields[3].list, py_make_float(parts.values[index]));
    }
    return fields;
}
