/* Dot products and norms. Their rounding depends on the BLAS kernel for this CPU, so they call the
   library that NumPy calls, with the same arguments. */
#include "array_support.h"
#include <dlfcn.h>
#include <stdatomic.h>

enum { ROW_MAJOR = 101, COLUMN_MAJOR = 102, NO_TRANSPOSE = 111, TRANSPOSE = 112 };
typedef enum { DDOT, SDOT, DGEMV, SGEMV, ROUTINE_COUNT } blas_routine;

#define DOT_TYPE(type) type (*)(int64_t, const void *, int64_t, const void *, int64_t)
#define GEMV_TYPE(type)                                                                     \
    void (*)(int, int, int64_t, int64_t, type, const void *, int64_t, const void *, int64_t, \
             type, void *, int64_t)

/* A process has one NumPy, so threads that race here store the same address. */
static void *find_routine(py_context *cx, const char *blas_path, blas_routine routine) {
    static const char *const names[] = {"scipy_cblas_ddot64_", "scipy_cblas_sdot64_",
                                        "scipy_cblas_dgemv64_", "scipy_cblas_sgemv64_"};
    static _Atomic(void *) addresses[ROUTINE_COUNT];
    void *address = atomic_load_explicit(&addresses[routine], memory_order_acquire);
    if (PY_LIKELY(address)) return address;
    void *library = *blas_path ? dlopen(blas_path, RTLD_LAZY) : NULL;
    require(cx, library && (address = dlsym(library, names[routine])));
    atomic_store_explicit(&addresses[routine], address, memory_order_release);
    return address;
}

static int64_t get_increment(py_value vector) {
    return py_get_layout(vector)->stride / py_get_element_size(py_get_dtype(vector));
}

/* `a` and `b` have one dimension, positive strides, and the same dtype and length. */
static py_value multiply_vectors(py_context *cx, const char *blas_path, py_value a, py_value b) {
    py_tag dtype = py_get_dtype(a);
    int64_t count = py_get_array_length(a);
    if (!is_float_dtype(dtype)) {
        py_value products = py_np_apply_ufunc(cx, PY_NP_MUL, a, b);
        py_value sum = py_np_reduce(cx, PY_NP_SUM, products, py_make_none(), 0);
        return py_np_cast_number(cx, sum, dtype);
    }
    py_value total = make_real(dtype, 0);
    bool is_double = dtype == PY_NP_FLOAT64;
    void *dot = find_routine(cx, blas_path, is_double ? DDOT : SDOT);
    int64_t a_increment = get_increment(a), b_increment = get_increment(b);
    const void *x = get_data(a), *y = get_data(b);
    total.real += is_double ? ((DOT_TYPE(double))dot)(count, x, a_increment, y, b_increment)
                            : ((DOT_TYPE(float))dot)(count, x, a_increment, y, b_increment);
    check_total(cx, total, a), check_total(cx, total, b);
    return total;
}

static py_value multiply_matrix_by_vector(py_context *cx, const char *blas_path, py_value matrix,
                                          py_value vector) {
    const py_array *layout = py_get_layout(matrix);
    py_tag dtype = py_get_dtype(matrix);
    int64_t row_count = layout->length, column_count = layout->column_count;
    require(cx, column_count > 1 && row_count);
    py_value result = create_array(cx, dtype, row_count);
    if (row_count == 1 || !is_float_dtype(dtype)) {
        for (int64_t i = 0; i < row_count; i++) {
            py_value row = py_np_ravel(cx, py_read_array_item(cx, matrix, i));
            set_element(result, i, multiply_vectors(cx, blas_path, row, vector));
        }
        return result;
    }
    int order = is_contiguous(matrix) ? ROW_MAJOR : COLUMN_MAJOR;
    int64_t leading_size = order == ROW_MAJOR ? column_count : row_count;
    void *output = memset(get_data(result), 0, row_count * py_get_element_size(dtype));
    if (dtype == PY_NP_FLOAT64)
        ((GEMV_TYPE(double))find_routine(cx, blas_path, DGEMV))(
            order, NO_TRANSPOSE, row_count, column_count, 1, layout->data, leading_size,
            get_data(vector), get_increment(vector), 0, output, 1);
    else
        ((GEMV_TYPE(float))find_routine(cx, blas_path, SGEMV))(
            order, NO_TRANSPOSE, row_count, column_count, 1, layout->data, leading_size,
            get_data(vector), get_increment(vector), 0, output, 1);
    for (int64_t i = 0; i < row_count; i++) require(cx, isfinite(get_element(result, i).real));
    return result;
}

/* `dot` copies a reversed vector, whereas `matmul` does not use the BLAS for it. */
static py_value convert_vector(py_context *cx, py_value vector, py_tag dtype, bool is_matmul) {
    vector = py_np_convert_array(cx, vector, dtype);
    if (py_get_layout(vector)->stride > 0) return vector;
    require(cx, !is_matmul);
    return py_np_copy_array(cx, vector, dtype);
}

static py_value multiply(py_context *cx, const char *blas_path, py_value a, py_value b,
                         bool is_matmul) {
    a = py_np_convert_array(cx, a, ANY_DTYPE), b = py_np_convert_array(cx, b, ANY_DTYPE);
    /* An empty list does not count toward the dtype. */
    require(cx, count_elements(a) || py_get_dtype(a) == py_get_dtype(b));
    if (get_grid(a).column_count != py_get_array_length(b)) return py_raise(cx, PY_VALUE_ERROR);
    py_tag dtype = promote_dtypes(py_get_dtype(a), py_get_dtype(b));
    if (is_matrix(b)) {
        require(cx, !is_matrix(a));
        py_value vector = a;
        a = py_np_transpose(cx, b), b = vector;
    }
    if (is_matrix(a)) {
        /* `dot` and `matmul` cast a column-major matrix to different layouts. */
        require(cx, is_contiguous(a) || is_contiguous(py_np_transpose(cx, a)));
        require(cx, !is_matmul || py_get_dtype(a) == dtype);
    }
    b = convert_vector(cx, b, dtype, is_matmul);
    if (is_matrix(a))
        return multiply_matrix_by_vector(cx, blas_path, py_np_convert_array(cx, a, dtype), b);
    a = convert_vector(cx, a, dtype, is_matmul);
    if (!is_matmul && py_get_array_length(a) == 1) /* keeps the sign of a zero */
        return py_np_apply_ufunc(cx, PY_NP_MUL, get_element(a, 0), get_element(b, 0));
    return multiply_vectors(cx, blas_path, a, b);
}

py_value py_np_dot(py_context *cx, const char *blas_path, py_value a, py_value b) {
    return multiply(cx, blas_path, a, b, false);
}

py_value py_np_matmul(py_context *cx, const char *blas_path, py_value a, py_value b) {
    return multiply(cx, blas_path, a, b, true);
}

py_value py_np_compute_norm(py_context *cx, const char *blas_path, py_value x, py_value order,
                            py_value axis) {
    bool is_scalar = py_get_tag(x) < PY_TUPLE;
    require(cx, !is_scalar || (py_is(order, PY_NONE) && py_is(axis, PY_NONE)));
    x = py_np_convert_operand(cx, x, ANY_DTYPE);
    if (!is_float_dtype(py_get_dtype(x))) x = py_np_convert_array(cx, x, PY_NP_FLOAT64);
    double p = py_is(order, PY_NONE) ? 2 : py_np_get_real(order);
    bool has_axis = !py_is(axis, PY_NONE);
    require(cx, has_axis || !is_matrix(x) || (py_is(order, PY_NONE) && is_contiguous(x)));
    if (p == 2 && !has_axis) {
        x = py_np_ravel(cx, x);
        return py_np_apply_unary(cx, PY_NP_SQRT, multiply_vectors(cx, blas_path, x, x));
    }
    if (p == 2) {
        py_value squares = py_np_apply_ufunc(cx, PY_NP_MUL, x, x);
        return py_np_apply_unary(cx, PY_NP_SQRT, py_np_reduce(cx, PY_NP_SUM, squares, axis, 0));
    }
    require(cx, p == 1 || (p == INFINITY && count_elements(x)));
    py_value magnitudes = py_np_apply_unary(cx, PY_NP_ABS, x);
    return py_np_reduce(cx, p == 1 ? PY_NP_SUM : PY_NP_MAX, magnitudes, axis, 0);
}
