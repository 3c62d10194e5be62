/* NumPy scalars, arrays of one or two dimensions, and MLlib vectors.

   A dtype is the tag of its scalars. Whatever makes NumPy emit a RuntimeWarning falls back. */
#ifndef IODC_PYTHON_ARRAYS_H
#define IODC_PYTHON_ARRAYS_H
#include <iodc_python.h>

/* The layout of an ndarray or a dense vector, with strides in bytes. It never changes. An array of
   one dimension has one column. */
typedef struct {
    uint8_t *data;
    int64_t length, stride, column_count, column_stride;
} py_array;

typedef struct {
    py_array values, indices; /* both contiguous */
    int64_t size;
} py_sparse_vector;

/* An array's `meta` has these flags and its dtype, so that one test selects a fast path. A view
   inherits PY_SHARED and PY_ARRAY_STATE. */
enum { PY_ARRAY_STATE = 1 << 10, PY_ARRAY_MATRIX = 1 << 11, PY_DTYPE_SHIFT = 16 };

#define PY_NP_FLOATS (PY_BIT(PY_NP_FLOAT32) | PY_BIT(PY_NP_FLOAT64))
#define PY_NP_SCALARS \
    (PY_BIT(PY_NP_BOOL) | PY_BIT(PY_NP_INT32) | PY_BIT(PY_NP_INT64) | PY_NP_FLOATS)

/* The comparisons are in the order of py_comparison. */
typedef enum {
    PY_NP_LT, PY_NP_LE, PY_NP_EQ, PY_NP_NE, PY_NP_GT, PY_NP_GE,
    PY_NP_ADD, PY_NP_SUB, PY_NP_MUL, PY_NP_TRUEDIV, PY_NP_FLOORDIV, PY_NP_MOD, PY_NP_POW,
    PY_NP_AND, PY_NP_OR, PY_NP_XOR, PY_NP_LSHIFT, PY_NP_RSHIFT, PY_NP_MAXIMUM, PY_NP_MINIMUM,
    PY_NP_LOGICAL_AND, PY_NP_LOGICAL_OR, PY_NP_ARCTAN2, PY_NP_HYPOT,
} py_np_binary;

/* From PY_NP_SQRT, the result is a float. From PY_NP_EXP, it is computed by libm. */
typedef enum {
    PY_NP_ISNAN, PY_NP_ISINF, PY_NP_ISFINITE, PY_NP_LOGICAL_NOT,
    PY_NP_NEG, PY_NP_POS, PY_NP_ABS, PY_NP_INVERT, PY_NP_SQUARE, PY_NP_SIGN, PY_NP_NAN_TO_NUM,
    PY_NP_FLOOR, PY_NP_CEIL, PY_NP_TRUNC,
    PY_NP_SQRT, PY_NP_RINT, PY_NP_FABS, PY_NP_RADIANS, PY_NP_DEGREES,
    PY_NP_EXP, PY_NP_EXPM1, PY_NP_LOG, PY_NP_LOG2, PY_NP_LOG10, PY_NP_LOG1P,
    PY_NP_SIN, PY_NP_COS, PY_NP_TAN, PY_NP_ARCSIN, PY_NP_ARCCOS, PY_NP_ARCTAN,
} py_np_unary;

typedef enum {
    PY_NP_SUM, PY_NP_NANSUM, PY_NP_PROD, PY_NP_MEAN, PY_NP_NANMEAN, PY_NP_VAR, PY_NP_STD,
    PY_NP_MEDIAN, PY_NP_MIN, PY_NP_MAX, PY_NP_NANMIN, PY_NP_NANMAX, PY_NP_ARGMIN, PY_NP_ARGMAX,
    PY_NP_ANY, PY_NP_ALL, PY_NP_COUNT_NONZERO,
} py_np_reduction;

/* --- For the rest of the runtime --- */

bool py_compare_array(py_context *cx, py_value a, py_value b, py_comparison comparison);
int64_t py_hash_array(py_context *cx, py_value value);
bool py_is_array_truthy(py_context *cx, py_value value);
void py_write_array_str(py_context *cx, py_buffer *buffer, py_value value);
void py_write_array_repr(py_context *cx, py_buffer *buffer, py_value value);
void py_write_array_formatted(py_context *cx, py_buffer *buffer, py_value value, py_value spec);
/* Raises TypeError for a NumPy scalar. */
py_span py_get_array_items(py_context *cx, py_value array);

/* py_load_* and py_wrap_* do not copy their buffers, and their results last for one row. Writing to
   a loaded vector falls back, and so do indices that SparseVector rejects. */
py_value py_load_sparse_vector(py_context *cx, int64_t size, const int32_t *indices,
                               const double *values, int64_t count);

PY_INLINE int64_t py_get_element_size(py_tag dtype) {
    return dtype == PY_NP_BOOL ? 1 : dtype == PY_NP_INT32 || dtype == PY_NP_FLOAT32 ? 4 : 8;
}

PY_INLINE py_value py_wrap_buffer(py_context *cx, uint64_t tag_and_flags, const void *data,
                                  int64_t length, py_tag dtype) {
    int64_t stride = py_get_element_size(dtype);
    py_array *layout = py_allocate(cx, sizeof *layout);
    *layout = (py_array){(uint8_t *)data, length, stride, 1, stride};
    return py_make_object(tag_and_flags | dtype << PY_DTYPE_SHIFT, layout, 0);
}

PY_INLINE py_value py_load_dense_vector(py_context *cx, const double *values, int64_t size) {
    return py_wrap_buffer(cx, PY_DENSE_VECTOR | PY_SHARED, values, size, PY_NP_FLOAT64);
}

/* `element` is the tag of a NumPy scalar. */
PY_INLINE py_value py_wrap_state(py_context *cx, void *values, int64_t size, py_tag element) {
    return py_wrap_buffer(cx, PY_NDARRAY | PY_ARRAY_STATE, values, size, element);
}

/* The contiguous contents of a vector. `indices` is NULL if it is dense. */
typedef struct {
    int64_t size, count;
    const int32_t *indices;
    const double *values;
} py_vector_parts;
py_vector_parts py_get_vector_parts(py_context *cx, py_value vector);

/* --- Scalars --- */

PY_INLINE py_value py_make_np_bool(bool value) { return py_make_inline(PY_NP_BOOL, value); }
PY_INLINE py_value py_make_np_int64(int64_t value) { return py_make_inline(PY_NP_INT64, value); }
PY_INLINE py_value py_make_np_float64(double value) {
    return (py_value){.real = value, .meta = PY_NP_FLOAT64};
}

/* `number` is a bool, an int, a float or a NumPy scalar. */
PY_INLINE double py_np_get_real(py_value number) {
    return py_is_any(number, PY_NP_FLOATS | PY_BIT(PY_FLOAT)) ? number.real : number.integer;
}

/* Returns `result`, unless computing it from `a` and `b` set a floating-point error flag. */
PY_INLINE double py_np_check_result(py_context *cx, double result, double a, double b) {
    if (PY_UNLIKELY(!__builtin_isfinite(result)) &&
        (result != result ? a == a && b == b : __builtin_isfinite(a) && __builtin_isfinite(b)))
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return result;
}

/* `operation` is a constant from PY_NP_ADD to PY_NP_MOD, other than PY_NP_TRUEDIV. */
PY_INLINE py_value py_np_apply_int64(py_context *cx, py_np_binary operation, int64_t a, int64_t b) {
    int64_t result = 0;
    bool has_warning;
    if (operation == PY_NP_ADD) has_warning = __builtin_add_overflow(a, b, &result);
    else if (operation == PY_NP_SUB) has_warning = __builtin_sub_overflow(a, b, &result);
    else if (operation == PY_NP_MUL) has_warning = __builtin_mul_overflow(a, b, &result);
    else if (!(has_warning = !b || (b == -1 && a == INT64_MIN))) {
        bool is_rounded_up = a % b && (a ^ b) < 0;
        result = operation == PY_NP_MOD ? a % b + (is_rounded_up ? b : 0) : a / b - is_rounded_up;
    }
    if (PY_UNLIKELY(has_warning)) py_fall_back(cx, PY_FALLBACK_OVERFLOW);
    return py_make_np_int64(result);
}

/* --- Conversions (array_objects.c) --- */

/* Returns a number as a scalar of `dtype`. Falls back if it is out of range. */
py_value py_np_cast_number(py_context *cx, py_value number, py_tag dtype);
/* np.asarray(value, dtype), for a value that is not a number. */
py_value py_np_convert_array(py_context *cx, py_value value, py_tag dtype);

/* --- Elementwise operations (array_unary.c, array_operators.c) on numbers or array-likes --- */

py_value py_np_apply_unary(py_context *cx, py_np_unary operation, py_value x);
py_value py_np_apply_ufunc(py_context *cx, py_np_binary operation, py_value a, py_value b);
/* On two scalars it differs from the ufunc in integer overflow and in `**`. */
py_value py_np_apply_operator(py_context *cx, py_np_binary operation, py_value a, py_value b);
py_value py_np_apply_in_place(py_context *cx, py_np_binary operation, py_value array, py_value b);
/* a ** b, where either is a float64 scalar. */
py_value py_np_compute_power(py_context *cx, double a, double b);
bool py_np_array_equal(py_context *cx, py_value a, py_value b);
/* Returns whether NumPy computes a power with this exponent without calling `pow`. */
bool py_np_is_simple_exponent(py_value exponent);

/* --- Reductions (array_reductions.c) and sorting (array_sorting.c) --- */

py_value py_np_reduce(py_context *cx, py_np_reduction reduction, py_value a, py_value axis,
                      int64_t ddof);
py_value py_np_compute_quantile(py_context *cx, py_value a, py_value q, bool is_percentage);

/* --- Products (array_products.c). `blas_path` is that of the OpenBLAS in NumPy's wheel. --- */

py_value py_np_dot(py_context *cx, const char *blas_path, py_value a, py_value b);
py_value py_np_matmul(py_context *cx, const char *blas_path, py_value a, py_value b);
py_value py_np_compute_norm(py_context *cx, const char *blas_path, py_value x, py_value order,
                            py_value axis);

/* --- Vectors (vectors.c) --- */

py_value py_create_dense_vector(py_context *cx, py_value values);
py_value py_vector_dot(py_context *cx, const char *blas_path, py_value vector, py_value other);
py_value py_vector_compute_squared_distance(py_context *cx, const char *blas_path, py_value vector,
                                            py_value other);

/* --- Indexing --- */

PY_INLINE py_tag py_get_dtype(py_value array) { return (uint8_t)(array.meta >> PY_DTYPE_SHIFT); }
PY_INLINE const py_array *py_get_layout(py_value array) { return array.object; }

/* Returns whether `array` has one dimension, `dtype`, and none of `excluded_flags`. */
PY_INLINE bool py_is_flat_array(py_value array, py_tag dtype, uint64_t excluded_flags) {
    uint64_t mask = 255 << PY_DTYPE_SHIFT | PY_ARRAY_MATRIX | excluded_flags;
    return (array.meta & mask) == (uint64_t)dtype << PY_DTYPE_SHIFT;
}

/* The values of a dense or sparse vector, as an ndarray that shares them. */
PY_INLINE py_value py_get_vector_values(py_value vector) {
    uint64_t flags = vector.meta & (PY_SHARED | PY_ARRAY_STATE);
    return py_make_object(PY_NDARRAY | flags | PY_NP_FLOAT64 << PY_DTYPE_SHIFT, vector.object, 0);
}

/* The indices of a sparse vector. Writing to them falls back, since they must stay valid. */
PY_INLINE py_value py_get_vector_indices(py_value vector) {
    const py_array *indices = &((const py_sparse_vector *)vector.object)->indices;
    return py_make_object(PY_NDARRAY | PY_SHARED | PY_NP_INT32 << PY_DTYPE_SHIFT, indices, 0);
}

/* len() of an ndarray or a vector. */
PY_INLINE int64_t py_get_array_length(py_value array) {
    if (py_is(array, PY_SPARSE_VECTOR)) return ((const py_sparse_vector *)array.object)->size;
    return py_get_layout(array)->length;
}

py_value py_read_array_item(py_context *cx, py_value array, int64_t index);
void py_write_array_item(py_context *cx, py_value array, int64_t index, py_value value);

/* `index` must be from 0 to the length. A sparse vector's `meta` has no dtype. */
PY_INLINE py_value py_get_array_item(py_context *cx, py_value array, int64_t index) {
    const py_array *layout = py_get_layout(array);
    if (PY_LIKELY(py_is_flat_array(array, PY_NP_FLOAT64, 0)))
        return py_make_np_float64(*(double *)(layout->data + index * layout->stride));
    if (py_is_flat_array(array, PY_NP_INT64, 0))
        return py_make_np_int64(*(int64_t *)(layout->data + index * layout->stride));
    return py_read_array_item(cx, array, index);
}

/* Makes `index` nonnegative and returns true, or raises IndexError. */
PY_INLINE bool py_resolve_array_index(py_context *cx, int64_t length, int64_t *index) {
    if (*index < 0) *index += length;
    if (PY_LIKELY((uint64_t)*index < (uint64_t)length)) return true;
    return py_raise(cx, PY_INDEX_ERROR), false;
}

PY_INLINE py_value py_index_array(py_context *cx, py_value array, int64_t index) {
    if (!py_resolve_array_index(cx, py_get_array_length(array), &index))
        return py_make_np_float64(0);
    return py_get_array_item(cx, array, index);
}

PY_INLINE void py_set_array_item(py_context *cx, py_value array, int64_t index, py_value value) {
    const py_array *layout = py_get_layout(array);
    /* A read-only array raises ValueError before its index is checked. */
    py_check_mutable(cx, array);
    if (!py_resolve_array_index(cx, layout->length, &index)) return;
    uint64_t integers = PY_BIT(PY_BOOL) | PY_BIT(PY_INT) | PY_BIT(PY_NP_INT64);
    if (py_is_flat_array(array, PY_NP_FLOAT64, 0) &&
        py_is_any(value, integers | PY_BIT(PY_FLOAT) | PY_NP_FLOATS))
        value.real = py_np_get_real(value);
    else if (!py_is_flat_array(array, PY_NP_INT64, 0) || !py_is_any(value, integers))
        return py_write_array_item(cx, array, index, value);
    int64_t *address = (int64_t *)(layout->data + index * layout->stride);
    if (array.meta & PY_ARRAY_STATE) py_log_write(cx, address, sizeof *address);
    *address = value.integer;
}
#endif
