/* Loads a function's arguments from Arrow buffers, and stores its result as Spark converts it.

   A store accepts only values that Spark's converter and `pyarrow.array(type=...)` accept. Spark
   converts a batch with any other value by different rules, so such a row falls back. */
#ifndef IODC_PYTHON_COLUMNS_H
#define IODC_PYTHON_COLUMNS_H
#include <iodc_frame.h>
#include <iodc_python/short_strings.h>

/* What is known of the strings that a call's rows have in one buffer. */
typedef struct {
    bool is_ascii;
    int64_t start; /* the offset of the first string */
    /* The top bit of each byte from `start`. NULL if `is_ascii`, or if a string may be invalid. */
    uint8_t *wide_bits;
} py_text_range;

/* Runs rows in order, and sets `frame->row` before each. `texts` has an element for each buffer of
   strings. */
typedef void (*py_row_loop)(py_context *cx, iodc_frame *frame, int64_t begin, int64_t end,
                            const py_text_range *texts);

/* Calls `loop`, and resumes it after each row that falls back. The frame's first slot has the
   encoded constants, and its last has the statuses. It frees the memory of `texts`. */
void py_run_rows(py_row_loop loop, iodc_frame *frame, int64_t begin, int64_t end,
                 const py_text_range *texts, int text_count, bool is_reduction);

/* --- Arguments --- */

PY_INLINE bool py_get_bit(const uint8_t *bitmap, int64_t index) {
    return bitmap[index >> 3] >> (index & 7) & 1;
}

bool py_is_valid_utf8(const uint8_t *bytes, int64_t size);
/* Validates and classifies the strings from index `begin` up to `end`. `offset_size` is 4 or 8. */
py_text_range py_scan_strings(const uint8_t *bytes, const void *offsets, int offset_size,
                              int64_t begin, int64_t end);
/* The slow path of py_load_str. Falls back unless the bytes are valid UTF-8. */
py_value py_load_long_str(py_context *cx, const uint8_t *bytes, int64_t start, int64_t size,
                          const py_text_range *text);

PY_INLINE py_value py_load_bytes(py_context *cx, const uint8_t *bytes, int64_t size) {
    if (PY_UNLIKELY(size > PY_MAX_SIZE)) py_fall_back(cx, PY_FALLBACK_MEMORY);
    return py_make_object(PY_BYTES, bytes, size);
}

/* Returns `count` of the `wide_bits` of `text`, from the byte at `offset`. */
enum { PY_MAX_WIDE_BIT_COUNT = 56 };
PY_INLINE uint64_t py_read_wide_bits(const py_text_range *text, int64_t offset, int count) {
    uint64_t index = offset - text->start;
    return py_load_word(text->wide_bits + index / 8) >> index % 8 & (((uint64_t)1 << count) - 1);
}

PY_INLINE py_value py_load_str(py_context *cx, const uint8_t *bytes, int64_t start, int64_t size,
                               const py_text_range *text) {
    if (text->is_ascii) return py_make_str(bytes + start, size, true);
    if (!text->wide_bits || size > PY_MAX_WIDE_BIT_COUNT)
        return py_load_long_str(cx, bytes, start, size, text);
    uint64_t is_ascii = !py_read_wide_bits(text, start, size);
    return py_make_object(PY_STR | is_ascii * PY_ASCII, bytes + start, size);
}

/* Returns a Row whose `size` fields are uninitialized. */
PY_INLINE py_value py_allocate_row(py_context *cx, const py_value *names, int64_t size) {
    py_value *items = py_allocate(cx, (size + 1) * sizeof *items);
    items[0] = py_make_object(PY_TUPLE, names, size);
    return py_make_object(PY_ROW, items + 1, size);
}

/* --- Results. Each conversion has its usual case inline, and the others in a function. --- */

PY_COLD void py_grow_output(py_context *cx, iodc_slot *slot, int64_t size);

/* Returns the values of a growing output, with a capacity of at least `size` bytes. */
PY_INLINE void *py_reserve_output(py_context *cx, iodc_slot *slot, int64_t size) {
    if (PY_UNLIKELY(size > slot->values_capacity)) py_grow_output(cx, slot, size);
    return slot->values;
}

/* Copies a str or bytes to offset `start` of a growing output, and returns the offset after it. The
   size of an element of a list, unlike that of a whole result, is seldom predictable. */
PY_INLINE int64_t py_append_output(py_context *cx, iodc_slot *slot, int64_t start, py_value block,
                                   bool is_element) {
    int64_t size = py_get_size(block);
    uint8_t *values = py_reserve_output(cx, slot, start + size + PY_MIN_COPY_SIZE);
    if (is_element) py_copy_word(values + start, block.bytes, size);
    else py_copy_bytes(values + start, block.bytes, size);
    return start + size;
}

/* Returns `value` if its tag is in `tag_bits`. */
PY_INLINE py_value py_check_result(py_context *cx, py_value value, uint64_t tag_bits) {
    if (PY_UNLIKELY(!py_is_any(value, tag_bits))) py_fall_back(cx, PY_FALLBACK_RESULT);
    return value;
}

int64_t py_coerce_int_result(py_context *cx, py_value value);
PY_INLINE int64_t py_convert_int_result(py_context *cx, py_value value, int64_t min, int64_t max) {
    int64_t integer = py_is(value, PY_INT) ? value.integer : py_coerce_int_result(cx, value);
    if (PY_UNLIKELY(integer < min || integer > max)) py_fall_back(cx, PY_FALLBACK_RESULT);
    return integer;
}

/* An integer is accepted up to 2 ** `significand_bits`. */
double py_coerce_float_result(py_context *cx, py_value value, int significand_bits);
PY_INLINE double py_convert_float_result(py_context *cx, py_value value, int significand_bits) {
    if (py_is_any(value, PY_BIT(PY_FLOAT) | PY_BIT(PY_NP_FLOAT64))) return value.real;
    return py_coerce_float_result(cx, value, significand_bits);
}

py_value py_coerce_str_result(py_context *cx, py_value value);
PY_INLINE py_value py_convert_str_result(py_context *cx, py_value value) {
    return py_is(value, PY_STR) ? value : py_coerce_str_result(cx, value);
}

/* Spark's converter takes only a list. If the items need none, pyarrow takes other sequences. */
py_span py_coerce_list_result(py_context *cx, py_value value);
PY_INLINE py_span py_convert_list_result(py_context *cx, py_value value, bool has_converter) {
    if (PY_LIKELY(py_is(value, PY_LIST))) return (py_span){value.list->items, value.list->size};
    if (has_converter) py_fall_back(cx, PY_FALLBACK_RESULT);
    return py_coerce_list_result(cx, value);
}

/* Returns the `count` fields of a tuple, or the values that a dict has for `names`. */
const py_value *py_coerce_struct_result(py_context *cx, py_value value, const py_value *names,
                                        int64_t count);
PY_INLINE const py_value *py_convert_struct_result(py_context *cx, py_value value,
                                                   const py_value *names, int64_t count) {
    if (py_is_any(value, PY_TUPLES) && py_get_size(value) == count) return value.items;
    return py_coerce_struct_result(cx, value, names, count);
}

/* Returns the four fields that VectorUDT.serialize does. */
const py_value *py_convert_vector_result(py_context *cx, py_value value);
#endif
