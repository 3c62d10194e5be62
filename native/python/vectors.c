/* DenseVector and SparseVector of pyspark.ml.linalg. Their failed assertions fall back. */
#include "array_support.h"

py_value py_load_sparse_vector(py_context *cx, int64_t size, const int32_t *indices,
                               const double *values, int64_t count) {
    static const int64_t empty_buffer;
    bool is_valid = size >= 0 && (!count || (indices[0] >= 0 && indices[count - 1] < size));
    for (int64_t i = 1; i < count; i++) is_valid &= indices[i - 1] < indices[i];
    require(cx, is_valid);
    py_sparse_vector *vector = py_allocate(cx, sizeof *vector);
    uint8_t *empty = (uint8_t *)&empty_buffer; /* a column without values may have no buffers */
    vector->values = (py_array){count ? (uint8_t *)values : empty, count, 8, 1, 8};
    vector->indices = (py_array){count ? (uint8_t *)indices : empty, count, 4, 1, 4};
    vector->size = size;
    return py_make_object(PY_SPARSE_VECTOR | PY_SHARED, vector, 0);
}

py_vector_parts py_get_vector_parts(py_context *cx, py_value vector) {
    py_value values = py_np_ravel(cx, py_get_vector_values(vector));
    const int32_t *indices =
        py_is(vector, PY_SPARSE_VECTOR) ? get_data(py_get_vector_indices(vector)) : NULL;
    return (py_vector_parts){py_get_array_length(vector), count_elements(values), indices,
                             get_data(values)};
}

/* DenseVector(values), which shares a float64 ndarray and copies anything else. */
py_value py_create_dense_vector(py_context *cx, py_value values) {
    py_value array = py_is(values, PY_DENSE_VECTOR)
                         ? py_np_copy_array(cx, values, PY_NP_FLOAT64)
                         : py_np_convert_array(cx, values, PY_NP_FLOAT64);
    require(cx, !is_matrix(array));
    array.meta += PY_DENSE_VECTOR - PY_NDARRAY;
    return array;
}

/* Vectors.dense(*elements). */
py_value py_create_dense_vector_from_elements(py_context *cx, py_value elements) {
    bool is_sequence = py_get_size(elements) == 1 &&
                       !py_is_any(elements.items[0], PYTHON_NUMBERS | PY_BIT(PY_NP_FLOAT64));
    return py_create_dense_vector(cx, is_sequence ? elements.items[0] : elements);
}

py_value py_create_zero_vector(py_context *cx, py_value size) {
    require(cx, py_is(size, PY_INT));
    return py_create_dense_vector(cx, py_np_zeros(cx, size, py_make_none()));
}

py_value py_create_sparse_vector(py_context *cx, int64_t size, py_value indices, py_value values) {
    indices = py_np_copy_array(cx, py_np_convert_array(cx, indices, PY_NP_INT32), ANY_DTYPE);
    values = py_np_copy_array(cx, py_np_convert_array(cx, values, PY_NP_FLOAT64), ANY_DTYPE);
    int64_t count = py_get_array_length(indices);
    require(cx, !is_matrix(indices) && !is_matrix(values) && count == py_get_array_length(values));
    py_value vector = py_load_sparse_vector(cx, size, get_data(indices), get_data(values), count);
    vector.meta &= ~(uint64_t)PY_SHARED;
    return vector;
}

py_value py_create_sparse_vector_from_pairs(py_context *cx, int64_t size, py_value pairs) {
    if (py_is_any(pairs, PY_DICTS)) pairs = py_make_object(PY_DICT_ITEMS, pairs.object, 0);
    py_span items = py_get_items(cx, pairs);
    py_value indices = py_new_tuple(cx, items.size), values = py_new_tuple(cx, items.size);
    for (int64_t i = 0; i < items.size; i++) {
        py_value pair = items.items[i];
        require(cx, py_is(pair, PY_TUPLE) && py_get_size(pair) == 2);
        indices.items[i] = pair.items[0], values.items[i] = pair.items[1];
    }
    indices = py_np_convert_array(cx, indices, PY_NP_INT32);
    values = py_np_convert_array(cx, values, PY_NP_FLOAT64);
    py_value order = py_np_argsort(cx, indices, py_make_none());
    return py_create_sparse_vector(cx, size, py_np_select(cx, indices, order),
                                   py_np_select(cx, values, order));
}

static py_value convert_other(py_context *cx, py_value vector, py_value other) {
    if (!py_is(other, PY_SPARSE_VECTOR)) other = py_np_convert_array(cx, other, ANY_DTYPE);
    require(cx, py_get_array_length(vector) == py_get_array_length(other) && !is_matrix(other));
    return other;
}

static py_value multiply_sparse_vectors(py_context *cx, const char *blas_path, py_value a,
                                        py_value b) {
    py_vector_parts x = py_get_vector_parts(cx, a), y = py_get_vector_parts(cx, b);
    double *left = py_allocate_array(cx, 2 * x.count, sizeof *left), *right = left + x.count;
    int64_t count = 0;
    for (int64_t i = 0, j = 0; i < x.count && j < y.count;) {
        int32_t x_index = x.indices[i], y_index = y.indices[j];
        left[count] = x.values[i], right[count] = y.values[j];
        count += x_index == y_index, i += x_index <= y_index, j += y_index <= x_index;
    }
    return py_np_dot(cx, blas_path, py_load_dense_vector(cx, left, count),
                     py_load_dense_vector(cx, right, count));
}

py_value py_vector_dot(py_context *cx, const char *blas_path, py_value vector, py_value other) {
    if (py_is(vector, PY_DENSE_VECTOR) && py_is(other, PY_NDARRAY)) {
        require(cx, !is_matrix(other) || py_get_array_length(vector) == py_get_array_length(other));
        return py_np_dot(cx, blas_path, vector, other);
    }
    other = convert_other(cx, vector, other);
    if (py_is(other, PY_SPARSE_VECTOR))
        return py_is(vector, PY_SPARSE_VECTOR)
                   ? multiply_sparse_vectors(cx, blas_path, vector, other)
                   : py_vector_dot(cx, blas_path, other, vector);
    if (py_is(vector, PY_SPARSE_VECTOR))
        other = py_np_select(cx, other, py_get_vector_indices(vector));
    return py_np_dot(cx, blas_path, py_get_vector_values(vector), other);
}

static py_value compute_sparse_distance(py_context *cx, py_value a, py_value b) {
    py_vector_parts x = py_get_vector_parts(cx, a), y = py_get_vector_parts(cx, b);
    if (!x.count && !y.count) return py_make_float(0);
    double total = 0;
    for (int64_t i = 0, j = 0; i < x.count || j < y.count;) {
        int64_t x_index = i < x.count ? x.indices[i] : INT64_MAX;
        int64_t y_index = j < y.count ? y.indices[j] : INT64_MAX;
        double difference =
            (x_index <= y_index ? x.values[i++] : 0) - (y_index <= x_index ? y.values[j++] : 0);
        total += difference * difference;
    }
    require(cx, isfinite(total));
    return py_make_np_float64(total);
}

py_value py_vector_compute_squared_distance(py_context *cx, const char *blas_path, py_value vector,
                                            py_value other) {
    bool is_ndarray = py_is(other, PY_NDARRAY);
    other = convert_other(cx, vector, other);
    if (py_is(other, PY_SPARSE_VECTOR))
        return py_is(vector, PY_SPARSE_VECTOR)
                   ? compute_sparse_distance(cx, vector, other)
                   : py_vector_compute_squared_distance(cx, blas_path, other, vector);
    if (py_is(vector, PY_DENSE_VECTOR)) {
        py_value differences = py_np_apply_ufunc(cx, PY_NP_SUB, vector, other);
        return py_np_dot(cx, blas_path, differences, differences);
    }
    /* PySpark adds two dot products: one over the stored indices, and one over the rest. */
    if (!is_ndarray) other = py_np_convert_array(cx, other, PY_NP_FLOAT64);
    py_vector_parts parts = py_get_vector_parts(cx, vector);
    py_value stored = py_np_select(cx, other, py_get_vector_indices(vector));
    py_value differences = py_np_apply_ufunc(cx, PY_NP_SUB, stored, py_get_vector_values(vector));
    py_value rest = create_array(cx, py_get_dtype(other), parts.size - parts.count);
    for (int64_t i = 0, j = 0; i < parts.size; i++)
        if (j < parts.count && parts.indices[j] == i) j++;
        else set_element(rest, i - j, get_element(other, i));
    return py_np_apply_ufunc(cx, PY_NP_ADD, py_np_dot(cx, blas_path, differences, differences),
                             py_np_dot(cx, blas_path, rest, rest));
}
