/* What the array_*.c files and vectors.c share. */
#ifndef ARRAY_SUPPORT_H
#define ARRAY_SUPPORT_H
#include <iodc_python/arrays.h>
#include <math.h>
#include <string.h>

#define PYTHON_NUMBERS (PY_BIT(PY_BOOL) | PY_BIT(PY_INT) | PY_BIT(PY_FLOAT))
#define ANY_DTYPE PY_NONE

PY_INLINE void require(py_context *cx, bool condition) {
    if (PY_UNLIKELY(!condition)) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
}

PY_INLINE bool is_number(py_value value) {
    return py_is_any(value, PYTHON_NUMBERS | PY_NP_SCALARS);
}
PY_INLINE bool is_float_dtype(py_tag dtype) { return dtype >= PY_NP_FLOAT32; }
PY_INLINE bool is_matrix(py_value array) { return array.meta & PY_ARRAY_MATRIX; }
PY_INLINE bool is_negative_zero(double value) { return value == 0 && signbit(value); }
PY_INLINE bool is_nonzero(py_value number) { return py_np_get_real(number) != 0; }

PY_INLINE int64_t count_elements(py_value array) {
    return py_get_layout(array)->length * py_get_layout(array)->column_count;
}

/* The dtype of np.array(number). */
PY_INLINE py_tag get_number_dtype(py_value number) {
    py_tag tag = py_get_tag(number);
    if (tag > PY_FLOAT) return tag;
    return tag == PY_FLOAT ? PY_NP_FLOAT64 : tag == PY_INT ? PY_NP_INT64 : PY_NP_BOOL;
}

/* np.promote_types. */
PY_INLINE py_tag promote_dtypes(py_tag a, py_tag b) {
    py_tag low = a < b ? a : b, high = a < b ? b : a;
    bool needs_double = high == PY_NP_FLOAT32 && (low == PY_NP_INT32 || low == PY_NP_INT64);
    return needs_double ? PY_NP_FLOAT64 : high;
}

PY_INLINE py_value make_real(py_tag dtype, double value) {
    return (py_value){.real = dtype == PY_NP_FLOAT32 ? (float)value : value, .meta = dtype};
}

PY_INLINE py_value load_element(py_tag dtype, const uint8_t *address) {
    if (dtype == PY_NP_FLOAT32) return make_real(dtype, *(const float *)address);
    if (dtype == PY_NP_INT32) return py_make_inline(dtype, *(const int32_t *)address);
    if (dtype == PY_NP_BOOL) return py_make_np_bool(*address);
    return py_make_inline(dtype, *(const int64_t *)address);
}

/* `scalar` must have the dtype of the array that contains `address`. */
PY_INLINE void store_element(uint8_t *address, py_value scalar) {
    if (py_is(scalar, PY_NP_FLOAT32)) *(float *)address = scalar.real;
    else if (py_is(scalar, PY_NP_INT32)) *(int32_t *)address = scalar.integer;
    else if (py_is(scalar, PY_NP_BOOL)) *address = scalar.integer;
    else *(int64_t *)address = scalar.integer;
}

PY_INLINE uint8_t *locate_element(const py_array *layout, int64_t row, int64_t column) {
    return layout->data + row * layout->stride + column * layout->column_stride;
}

/* For an array of one dimension. */
PY_INLINE py_value get_element(py_value array, int64_t index) {
    return load_element(py_get_dtype(array), locate_element(py_get_layout(array), index, 0));
}
PY_INLINE void set_element(py_value array, int64_t index, py_value scalar) {
    store_element(locate_element(py_get_layout(array), index, 0), scalar);
}

PY_INLINE void *get_data(py_value array) { return py_get_layout(array)->data; }

/* Returns an uninitialized array of one dimension. */
PY_INLINE py_value create_array(py_context *cx, py_tag dtype, int64_t length) {
    void *data = py_allocate_array(cx, length, py_get_element_size(dtype));
    return py_wrap_buffer(cx, PY_NDARRAY, data, length, dtype);
}

/* The layout with the last axis as the columns, as broadcasting aligns them. */
PY_INLINE py_array get_grid(py_value array) {
    const py_array *layout = py_get_layout(array);
    if (is_matrix(array)) return *layout;
    return (py_array){layout->data, 1, 0, layout->length, layout->stride};
}

/* Whether the array is C-contiguous. */
PY_INLINE bool is_contiguous(py_value array) {
    py_array grid = get_grid(array);
    int64_t size = py_get_element_size(py_get_dtype(array));
    return (grid.column_count <= 1 || grid.column_stride == size) &&
           (grid.length <= 1 || grid.stride == size * grid.column_count);
}

/* Whether NumPy, which follows the order in memory, would traverse the array by columns. */
PY_INLINE bool is_column_major(py_value array) {
    const py_array *layout = py_get_layout(array);
    return layout->length > 1 && layout->column_count > 1 &&
           __builtin_llabs(layout->stride) < __builtin_llabs(layout->column_stride);
}

/* --- array_objects.c --- */

/* Returns an uninitialized C-contiguous array. If not `has_two_axes`, `row_count` must be 1. */
py_value py_np_create_grid(py_context *cx, py_tag dtype, bool has_two_axes, int64_t row_count,
                           int64_t column_count);
py_value py_np_create_view(py_context *cx, py_value array, bool has_two_axes, py_array layout);
/* As py_np_convert_array, but a number becomes an array of length 1. */
py_value py_np_convert_operand(py_context *cx, py_value value, py_tag dtype);
/* Returns a C-contiguous copy. */
py_value py_np_copy_array(py_context *cx, py_value array, py_tag dtype);
py_value py_np_zeros(py_context *cx, py_value shape, py_value dtype);
py_value py_np_transpose(py_context *cx, py_value array);
py_value py_np_ravel(py_context *cx, py_value value);
/* Returns the grid of `array`, stretched to this shape. Falls back if it does not broadcast. */
py_array py_np_broadcast(py_context *cx, py_value array, int64_t row_count, int64_t column_count);
py_value py_np_convert_to_python(py_context *cx, py_value value);

/* --- array_indexing.c --- */

/* target[...] = value. */
void py_np_assign(py_context *cx, py_value target, py_value value);
/* array[key], for a key that is a tuple, a list or an array. */
py_value py_np_select(py_context *cx, py_value array, py_value key);

/* --- array_sorting.c --- */

py_value py_np_compute_median(py_context *cx, py_value array);
py_value py_np_argsort(py_context *cx, py_value value, py_value kind);

/* Returns a number unchanged, and anything else as an ndarray. */
PY_INLINE py_value convert_array_like(py_context *cx, py_value value) {
    return is_number(value) ? value : py_np_convert_array(cx, value, ANY_DTYPE);
}

PY_INLINE py_tag get_operand_dtype(py_value operand) {
    return is_number(operand) ? get_number_dtype(operand) : py_get_dtype(operand);
}

/* Falls back if a sum or a dot product that is not finite may have set an error flag, and did not
   just propagate a NaN from `values`. */
PY_INLINE void check_total(py_context *cx, py_value total, py_value values) {
    if (PY_LIKELY(isfinite(total.real))) return;
    double limit = py_is(total, PY_NP_FLOAT32) ? 1e12 : 1e100;
    values = py_np_ravel(cx, values);
    for (int64_t i = 0; i < count_elements(values); i++)
        require(cx, !(fabs(py_np_get_real(get_element(values, i))) > limit));
}
#endif
