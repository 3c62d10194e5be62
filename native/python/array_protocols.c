/* Comparison, hashing, truth and text of NumPy scalars, arrays and vectors. */
#include "array_support.h"
#include <iodc_python/numbers.h>

#define VECTORS (PY_BIT(PY_DENSE_VECTOR) | PY_BIT(PY_SPARSE_VECTOR))
#define WRITE_LITERAL(text) py_write_bytes(cx, buffer, text, sizeof text - 1)

static bool is_vector_equal(py_context *cx, py_value a, py_value b) {
    if (!py_is(a, PY_SPARSE_VECTOR) || !py_is(b, PY_SPARSE_VECTOR))
        return py_np_array_equal(cx, a, b);
    /* An explicit zero makes two sparse vectors differ. */
    py_vector_parts first = py_get_vector_parts(cx, a), second = py_get_vector_parts(cx, b);
    return first.size == second.size &&
           py_np_array_equal(cx, py_get_vector_values(a), py_get_vector_values(b)) &&
           !memcmp(first.indices, second.indices, first.count * sizeof *first.indices);
}

bool py_compare_array(py_context *cx, py_value a, py_value b, py_comparison comparison) {
    if (is_number(a) && is_number(b))
        return py_np_apply_operator(cx, (py_np_binary)comparison, a, b).integer;
    require(cx, comparison == PY_EQ || comparison == PY_NE);
    if (py_is_any(a, VECTORS) && py_is_any(b, VECTORS))
        return is_vector_equal(cx, a, b) == (comparison == PY_EQ);
    uint64_t unrelated = PY_BIT(PY_NONE) | PY_BIT(PY_STR);
    require(cx, py_is_any(a, unrelated) || py_is_any(b, unrelated));
    require(cx, !py_is(a, PY_NDARRAY) && !py_is(b, PY_NDARRAY));
    return comparison == PY_NE;
}

bool py_np_contains(py_context *cx, py_value array, py_value item) {
    py_value matches = py_np_apply_ufunc(cx, PY_NP_EQ, array, item);
    return memchr(get_data(matches), true, count_elements(matches));
}

int64_t py_hash_array(py_context *cx, py_value value) {
    require(cx, is_number(value));
    return py_hash_number(cx, py_np_convert_to_python(cx, value));
}

bool py_is_array_truthy(py_context *cx, py_value value) {
    if (is_number(value)) return is_nonzero(value);
    if (py_is_any(value, VECTORS)) return py_get_array_length(value);
    if (count_elements(value) != 1) return py_raise(cx, PY_VALUE_ERROR), false;
    return is_nonzero(load_element(py_get_dtype(value), get_data(value)));
}

static void write_float32(py_context *cx, py_buffer *buffer, double value) {
    if (value == 0 || !isfinite(value)) return py_write_float_repr(cx, buffer, value);
    /* Outside this range NumPy uses scientific notation. Within it, `value * scale` is exact. */
    require(cx, fabs(value) >= 1e-4 && fabs(value) < 1e6);
    double scale = 1, shortest;
    while ((float)(shortest = rint(value * scale) / scale) != value) scale *= 10;
    py_write_float_repr(cx, buffer, shortest);
}

static void write_bracketed_items(py_context *cx, py_buffer *buffer, py_value array) {
    WRITE_LITERAL("[");
    for (int64_t i = 0; i < py_get_array_length(array); i++) {
        if (i) WRITE_LITERAL(",");
        py_write_array_str(cx, buffer, get_element(array, i));
    }
    WRITE_LITERAL("]");
}

void py_write_array_str(py_context *cx, py_buffer *buffer, py_value value) {
    switch (py_get_tag(value)) {
    case PY_NP_BOOL: return value.integer ? WRITE_LITERAL("True") : WRITE_LITERAL("False");
    case PY_NP_INT32:
    case PY_NP_INT64: return py_write_int(cx, buffer, value.integer);
    case PY_NP_FLOAT32: return write_float32(cx, buffer, value.real);
    case PY_NP_FLOAT64: return py_write_float_repr(cx, buffer, value.real);
    case PY_DENSE_VECTOR: return write_bracketed_items(cx, buffer, value);
    case PY_SPARSE_VECTOR:
        WRITE_LITERAL("("), py_write_int(cx, buffer, py_get_array_length(value));
        WRITE_LITERAL(","), write_bracketed_items(cx, buffer, py_get_vector_indices(value));
        WRITE_LITERAL(","), write_bracketed_items(cx, buffer, py_get_vector_values(value));
        return WRITE_LITERAL(")");
    default: py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    }
}

void py_write_array_repr(py_context *cx, py_buffer *buffer, py_value value) {
    static const char *const prefixes[] = {"np.", "np.int32(", "np.int64(", "np.float32(",
                                           "np.float64("};
    require(cx, is_number(value));
    const char *prefix = prefixes[py_get_tag(value) - PY_NP_BOOL];
    py_write_bytes(cx, buffer, prefix, strlen(prefix));
    py_write_array_str(cx, buffer, value);
    py_write_byte(cx, buffer, py_is(value, PY_NP_BOOL) ? '_' : ')');
}

void py_write_array_formatted(py_context *cx, py_buffer *buffer, py_value value, py_value spec) {
    if (is_number(value))
        return py_write_formatted(cx, buffer, py_np_convert_to_python(cx, value), spec);
    require(cx, !py_get_size(spec));
    py_write_array_str(cx, buffer, value);
}
