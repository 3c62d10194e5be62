/* Reads and writes the items, slices and selections of arrays. */
#include "array_support.h"

#define INDEXES (PY_BIT(PY_INT) | PY_BIT(PY_NP_INT32) | PY_BIT(PY_NP_INT64))

static py_value read_sparse_item(py_value vector, int64_t index) {
    const py_sparse_vector *sparse = vector.object;
    const int32_t *indices = (const int32_t *)sparse->indices.data;
    int64_t low = 0, high = sparse->indices.length;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (indices[middle] < index) low = middle + 1;
        else high = middle;
    }
    bool is_stored = low < sparse->indices.length && indices[low] == index;
    return py_make_np_float64(is_stored ? ((const double *)sparse->values.data)[low] : 0);
}

py_value py_read_array_item(py_context *cx, py_value array, int64_t index) {
    if (py_is(array, PY_SPARSE_VECTOR)) return read_sparse_item(array, index);
    if (!is_matrix(array)) return get_element(array, index);
    const py_array *layout = py_get_layout(array);
    int64_t stride = layout->column_stride;
    py_array row = {locate_element(layout, index, 0), layout->column_count, stride, 1, stride};
    return py_np_create_view(cx, array, false, row);
}

void py_write_array_item(py_context *cx, py_value array, int64_t index, py_value value) {
    if (is_matrix(array)) return py_np_assign(cx, py_read_array_item(cx, array, index), value);
    require(cx, is_number(value));
    py_tag dtype = py_get_dtype(array);
    uint8_t *address = locate_element(py_get_layout(array), index, 0);
    if (array.meta & PY_ARRAY_STATE) py_log_write(cx, address, py_get_element_size(dtype));
    store_element(address, py_np_cast_number(cx, value, dtype));
}

/* The lowest address of an array that is not empty, and the address after its highest. */
typedef struct {
    uint8_t *start, *end;
} address_range;

static address_range get_address_range(py_value array) {
    const py_array *layout = py_get_layout(array);
    address_range range = {layout->data, layout->data + py_get_element_size(py_get_dtype(array))};
    int64_t row_extent = (layout->length - 1) * layout->stride;
    int64_t column_extent = (layout->column_count - 1) * layout->column_stride;
    *(row_extent < 0 ? &range.start : &range.end) += row_extent;
    *(column_extent < 0 ? &range.start : &range.end) += column_extent;
    return range;
}

void py_np_assign(py_context *cx, py_value target, py_value value) {
    py_check_mutable(cx, target);
    /* `a[i:j] += x` ends by assigning the view to itself. */
    if (value.meta == target.meta && !memcmp(value.object, target.object, sizeof(py_array))) return;
    py_tag dtype = py_get_dtype(target);
    py_value source = py_np_convert_operand(cx, value, dtype);
    require(cx, is_matrix(target) || !is_matrix(source));
    py_array to = get_grid(target), from = py_np_broadcast(cx, source, to.length, to.column_count);
    if (!count_elements(target)) return;
    address_range range = get_address_range(target), source_range = get_address_range(source);
    if (range.start < source_range.end && source_range.start < range.end) {
        /* NumPy copies between overlapping arrays of one dimension in place, which is the same as
           through a temporary only if the strides are equal. */
        require(cx, to.column_stride == from.column_stride);
        return py_np_assign(cx, target, py_np_copy_array(cx, source, dtype));
    }
    if (target.meta & PY_ARRAY_STATE) py_log_write(cx, range.start, range.end - range.start);
    if (count_elements(source) == count_elements(target) && is_contiguous(source) &&
        is_contiguous(target))
        return py_copy_bytes(range.start, source_range.start, range.end - range.start);
    for (int64_t row = 0; row < to.length; row++)
        for (int64_t column = 0; column < to.column_count; column++)
            store_element(locate_element(&to, row, column),
                          load_element(dtype, locate_element(&from, row, column)));
}

static int64_t clamp_bound(py_value bound, int64_t length, bool is_reversed, int64_t fallback) {
    if (py_is(bound, PY_NONE)) return fallback;
    int64_t index = bound.integer < 0 ? bound.integer + length : bound.integer;
    if (index < 0) return -is_reversed;
    return index >= length ? length - is_reversed : index;
}

py_value py_np_get_slice(py_context *cx, py_value array, py_value start, py_value stop,
                         py_value step) {
    py_array layout = *py_get_layout(array);
    int64_t length = layout.length, delta = py_is(step, PY_NONE) ? 1 : step.integer;
    require(cx, delta && delta == (int32_t)delta);
    bool is_reversed = delta < 0;
    int64_t first = clamp_bound(start, length, is_reversed, is_reversed ? length - 1 : 0);
    int64_t end = clamp_bound(stop, length, is_reversed, is_reversed ? -1 : length);
    int64_t distance = is_reversed ? first - end : end - first, step_size = __builtin_llabs(delta);
    layout.length = distance <= 0 ? 0 : step_size == 1 ? distance : (distance - 1) / step_size + 1;
    if (layout.length) layout.data += first * layout.stride;
    if (layout.length > 1) layout.stride *= delta;
    return py_np_create_view(cx, array, is_matrix(array), layout);
}

void py_np_set_slice(py_context *cx, py_value array, py_value start, py_value stop, py_value step,
                     py_value value) {
    py_np_assign(cx, py_np_get_slice(cx, array, start, stop, step), value);
}

static py_value find_nonzero_indices(py_context *cx, py_value array) {
    require(cx, !is_matrix(array));
    int64_t length = py_get_array_length(array), count = 0;
    py_value result = create_array(cx, PY_NP_INT64, length);
    int64_t *indices = get_data(result);
    for (int64_t i = 0; i < length; i++)
        indices[count] = i, count += is_nonzero(get_element(array, i));
    ((py_array *)result.object)->length = count;
    return result;
}

py_value py_np_flatnonzero(py_context *cx, py_value value) {
    return find_nonzero_indices(cx, py_np_ravel(cx, value));
}

py_value py_np_nonzero(py_context *cx, py_value value) {
    py_value result = py_new_tuple(cx, 1);
    result.items[0] = find_nonzero_indices(cx, py_np_convert_array(cx, value, ANY_DTYPE));
    return result;
}

/* Returns a new array of the nonnegative indices that a mask or a list of indices selects. */
static py_value resolve_selection(py_context *cx, py_value key, int64_t length) {
    if (py_is(key, PY_TUPLE) && py_get_size(key) == 1) key = key.items[0];
    require(cx, py_is(key, PY_LIST) || py_is(key, PY_NDARRAY));
    bool is_empty_list = py_is(key, PY_LIST) && !key.list->size;
    key = py_np_convert_array(cx, key, is_empty_list ? PY_NP_INT64 : ANY_DTYPE);
    require(cx, !is_matrix(key) && !is_float_dtype(py_get_dtype(key)));
    if (py_get_dtype(key) == PY_NP_BOOL) {
        require(cx, py_get_array_length(key) == length);
        return find_nonzero_indices(cx, key);
    }
    key = py_np_copy_array(cx, key, PY_NP_INT64);
    int64_t *indices = get_data(key);
    for (int64_t i = 0; i < py_get_array_length(key); i++) {
        if (indices[i] < 0) indices[i] += length;
        require(cx, (uint64_t)indices[i] < (uint64_t)length);
    }
    return key;
}

static bool is_index_pair(py_value array, py_value key) {
    return is_matrix(array) && py_is(key, PY_TUPLE) && py_get_size(key) == 2 &&
           py_is_any(key.items[0], INDEXES) && py_is_any(key.items[1], INDEXES);
}

py_value py_np_select(py_context *cx, py_value array, py_value key) {
    const py_array *layout = py_get_layout(array);
    py_tag dtype = py_get_dtype(array);
    if (is_index_pair(array, key)) {
        int64_t row = key.items[0].integer, column = key.items[1].integer;
        if (!py_resolve_array_index(cx, layout->length, &row) ||
            !py_resolve_array_index(cx, layout->column_count, &column))
            return py_make_none();
        return load_element(dtype, locate_element(layout, row, column));
    }
    py_value selection = resolve_selection(cx, key, layout->length);
    const int64_t *indices = get_data(selection), count = py_get_array_length(selection);
    py_value result = is_matrix(array)
                          ? py_np_create_grid(cx, dtype, true, count, layout->column_count)
                          : create_array(cx, dtype, count);
    for (int64_t i = 0; i < count; i++)
        for (int64_t column = 0; column < layout->column_count; column++)
            store_element(locate_element(py_get_layout(result), i, column),
                          load_element(dtype, locate_element(layout, indices[i], column)));
    return result;
}

void py_np_assign_selection(py_context *cx, py_value array, py_value key, py_value value) {
    py_check_mutable(cx, array);
    if (is_index_pair(array, key)) {
        py_value row = py_index_array(cx, array, key.items[0].integer);
        if (!cx->exception) py_set_array_item(cx, row, key.items[1].integer, value);
        return;
    }
    require(cx, !is_matrix(array));
    py_value selection = resolve_selection(cx, key, py_get_array_length(array));
    const int64_t *indices = get_data(selection), count = py_get_array_length(selection);
    if (py_is(value, PY_NDARRAY) || py_is(value, PY_DENSE_VECTOR)) {
        /* With a mask, NumPy does not copy a source that overlaps the target. */
        address_range range = get_address_range(array), source_range = get_address_range(value);
        require(cx, range.end <= source_range.start || source_range.end <= range.start);
    }
    py_value values = create_array(cx, py_get_dtype(array), count);
    py_np_assign(cx, values, value);
    for (int64_t i = 0; i < count; i++)
        py_write_array_item(cx, array, indices[i], get_element(values, i));
}
