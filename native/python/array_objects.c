/* Creates arrays, and converts them from and to Python objects and other dtypes. */
#include "array_support.h"

#define SEQUENCES (PY_TUPLES | PY_BIT(PY_LIST))

static py_span get_sequence_items(py_value sequence) {
    if (py_is(sequence, PY_LIST)) return (py_span){sequence.list->items, sequence.list->size};
    return (py_span){sequence.items, py_get_size(sequence)};
}

py_value py_np_create_view(py_context *cx, py_value array, bool has_two_axes, py_array layout) {
    py_array *copy = py_allocate(cx, sizeof *copy);
    *copy = layout;
    uint64_t meta = array.meta & ~(uint64_t)(255 | PY_ARRAY_MATRIX);
    return py_make_object(meta | PY_NDARRAY | (has_two_axes ? PY_ARRAY_MATRIX : 0), copy, 0);
}

py_value py_np_create_grid(py_context *cx, py_tag dtype, bool has_two_axes, int64_t row_count,
                           int64_t column_count) {
    require(cx, (uint64_t)row_count <= PY_MAX_SIZE && (uint64_t)column_count <= PY_MAX_SIZE);
    py_value array = create_array(cx, dtype, row_count * column_count);
    if (!has_two_axes) return array;
    py_array *layout = array.object;
    layout->length = row_count, layout->column_count = column_count, layout->stride *= column_count;
    array.meta |= PY_ARRAY_MATRIX;
    return array;
}

py_value py_np_cast_number(py_context *cx, py_value number, py_tag dtype) {
    if (py_is(number, dtype)) return number;
    double real = py_np_get_real(number);
    if (dtype == PY_NP_FLOAT64) return py_make_np_float64(real);
    if (dtype == PY_NP_BOOL) return py_make_np_bool(real != 0);
    bool is_float = is_float_dtype(get_number_dtype(number));
    if (dtype == PY_NP_FLOAT32) {
        /* NumPy rounds a large integer once or twice, depending on where it comes from. */
        require(cx, is_float || fabs(real) < 0x1p53);
        return make_real(dtype, py_np_check_result(cx, (float)real, real, real));
    }
    require(cx, !is_float || fabs(real) < 0x1p63);
    int64_t integer = is_float ? (int64_t)real : number.integer;
    require(cx, dtype == PY_NP_INT64 || integer == (int32_t)integer);
    return py_make_inline(dtype, integer);
}

/* Writes the elements of `array` in C order, as `dtype`. */
static void write_elements(py_context *cx, uint8_t *target, py_value array, py_tag dtype) {
    py_array grid = get_grid(array);
    py_tag source_dtype = py_get_dtype(array);
    int64_t size = py_get_element_size(dtype);
    if (dtype == source_dtype && is_contiguous(array))
        return py_copy_bytes(target, grid.data, count_elements(array) * size);
    for (int64_t row = 0; row < grid.length; row++)
        for (int64_t column = 0; column < grid.column_count; column++, target += size) {
            py_value element = load_element(source_dtype, locate_element(&grid, row, column));
            if (dtype == PY_NP_FLOAT64) *(double *)target = py_np_get_real(element);
            else store_element(target, py_np_cast_number(cx, element, dtype));
        }
}

py_value py_np_copy_array(py_context *cx, py_value array, py_tag dtype) {
    py_array grid = get_grid(array);
    if (dtype == ANY_DTYPE) dtype = py_get_dtype(array);
    py_value copy = py_np_create_grid(cx, dtype, is_matrix(array), grid.length, grid.column_count);
    write_elements(cx, get_data(copy), array, dtype);
    return copy;
}

py_value py_np_transpose(py_context *cx, py_value array) {
    py_array layout = *py_get_layout(array);
    if (is_matrix(array))
        layout = (py_array){layout.data, layout.column_count, layout.column_stride, layout.length,
                            layout.stride};
    return py_np_create_view(cx, array, is_matrix(array), layout);
}

/* The order of a later sum depends on the layout, which `astype` and np.array preserve. */
static py_value copy_in_memory_order(py_context *cx, py_value array, py_tag dtype) {
    if (!is_column_major(array)) return py_np_copy_array(cx, array, dtype);
    return py_np_transpose(cx, py_np_copy_array(cx, py_np_transpose(cx, array), dtype));
}

static py_value convert_numbers(py_context *cx, py_span items, py_tag dtype) {
    /* Python floats are the rule, so one pass copies them and checks their tags. */
    if (items.size && py_is(items.items[0], PY_FLOAT) &&
        (dtype == ANY_DTYPE || dtype == PY_NP_FLOAT64)) {
        uint8_t *top = cx->top;
        py_value array = create_array(cx, PY_NP_FLOAT64, items.size);
        int64_t *words = get_data(array);
        uint64_t differences = 0;
#pragma GCC unroll 4
        for (int64_t i = 0; i < items.size; i++)
            words[i] = items.items[i].integer, differences |= items.items[i].meta ^ PY_FLOAT;
        if (!differences) return array;
        cx->top = top;
    }
    uint64_t tags = 0;
    for (int64_t i = 0; i < items.size; i++) tags |= PY_BIT(items.items[i].meta & 63);
    uint64_t allowed_tags = PYTHON_NUMBERS | PY_NP_SCALARS;
    require(cx, !(tags & ~(allowed_tags | (is_float_dtype(dtype) ? PY_BIT(PY_NONE) : 0))));
    if (dtype == ANY_DTYPE) {
        dtype = tags ? PY_NP_BOOL : PY_NP_FLOAT64;
        for (uint64_t rest = tags; rest; rest &= rest - 1) {
            py_value instance = py_make_inline(__builtin_ctzll(rest), 0);
            dtype = promote_dtypes(dtype, get_number_dtype(instance));
        }
    }
    py_value array = create_array(cx, dtype, items.size);
    if ((dtype == PY_NP_FLOAT64 && !(tags & ~(PY_BIT(PY_FLOAT) | PY_NP_FLOATS))) ||
        (dtype == PY_NP_INT64 && tags == PY_BIT(PY_INT))) {
        int64_t *words = get_data(array);
        for (int64_t i = 0; i < items.size; i++) words[i] = items.items[i].integer;
        return array;
    }
    for (int64_t i = 0; i < items.size; i++) {
        py_value item = py_is(items.items[i], PY_NONE) ? py_make_float(NAN) : items.items[i];
        set_element(array, i, py_np_cast_number(cx, item, dtype));
    }
    return array;
}

/* Converts each item to an array. Returns them, and stores their common dtype if it is open. */
static py_value *convert_parts(py_context *cx, py_span items, py_tag *dtype) {
    py_value *parts = py_allocate_array(cx, items.size, sizeof *parts);
    py_tag common_dtype = PY_NP_BOOL;
    py_enter(cx);
    for (int64_t i = 0; i < items.size; i++) {
        parts[i] = py_np_convert_array(cx, items.items[i], *dtype);
        common_dtype = promote_dtypes(common_dtype, py_get_dtype(parts[i]));
    }
    py_leave(cx);
    *dtype = common_dtype;
    return parts;
}

static py_value stack_rows(py_context *cx, py_span items, py_tag dtype) {
    py_value *rows = convert_parts(cx, items, &dtype);
    int64_t column_count = py_get_array_length(rows[0]);
    require(cx, column_count); /* an empty list does not count toward the dtype */
    py_value matrix = py_np_create_grid(cx, dtype, true, items.size, column_count);
    for (int64_t i = 0; i < items.size; i++) {
        require(cx, !is_matrix(rows[i]) && py_get_array_length(rows[i]) == column_count);
        write_elements(cx, locate_element(py_get_layout(matrix), i, 0), rows[i], dtype);
    }
    return matrix;
}

static py_value expand_sparse_vector(py_context *cx, py_value vector) {
    py_vector_parts parts = py_get_vector_parts(cx, vector);
    py_value array = create_array(cx, PY_NP_FLOAT64, parts.size);
    double *values = memset(get_data(array), 0, parts.size * sizeof *values);
    for (int64_t i = 0; i < parts.count; i++) values[parts.indices[i]] = parts.values[i];
    return array;
}

py_value py_np_convert_array(py_context *cx, py_value value, py_tag dtype) {
    if (py_is_any(value, SEQUENCES)) {
        py_span items = get_sequence_items(value);
        bool is_nested = items.size && py_get_tag(items.items[0]) >= PY_TUPLE;
        return is_nested ? stack_rows(cx, items, dtype) : convert_numbers(cx, items, dtype);
    }
    if (py_is(value, PY_DENSE_VECTOR)) value = py_get_vector_values(value);
    else if (py_is(value, PY_SPARSE_VECTOR)) value = expand_sparse_vector(cx, value);
    require(cx, py_is(value, PY_NDARRAY));
    if (dtype == ANY_DTYPE || dtype == py_get_dtype(value)) return value;
    return copy_in_memory_order(cx, value, dtype);
}

py_value py_np_convert_operand(py_context *cx, py_value value, py_tag dtype) {
    if (!is_number(value)) return py_np_convert_array(cx, value, dtype);
    if (dtype == ANY_DTYPE) dtype = get_number_dtype(value);
    py_value array = create_array(cx, dtype, 1);
    set_element(array, 0, py_np_cast_number(cx, value, dtype));
    return array;
}

py_array py_np_broadcast(py_context *cx, py_value array, int64_t row_count, int64_t column_count) {
    py_array grid = get_grid(array);
    if (grid.length == 1) grid.length = row_count, grid.stride = 0;
    if (grid.column_count == 1) grid.column_count = column_count, grid.column_stride = 0;
    require(cx, grid.length == row_count && grid.column_count == column_count);
    return grid;
}

static py_tag parse_dtype(py_context *cx, py_value dtype, py_tag default_dtype) {
    static const struct {
        char name[8];
        py_tag dtype;
    } names[] = {
        {"float64", PY_NP_FLOAT64}, {"float", PY_NP_FLOAT64}, {"double", PY_NP_FLOAT64},
        {"float32", PY_NP_FLOAT32}, {"f", PY_NP_FLOAT32},     {"int64", PY_NP_INT64},
        {"int", PY_NP_INT64},       {"int32", PY_NP_INT32},   {"bool", PY_NP_BOOL},
    };
    if (py_is(dtype, PY_NONE)) return default_dtype;
    if (py_is(dtype, PY_TYPE)) {
        py_value instance = py_make_inline(dtype.integer, 0);
        require(cx, is_number(instance));
        return get_number_dtype(instance);
    }
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (py_get_size(dtype) == (int64_t)strlen(names[i].name) &&
            !memcmp(dtype.bytes, names[i].name, py_get_size(dtype)))
            return names[i].dtype;
    py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
}

py_value py_np_asarray(py_context *cx, py_value value, py_value dtype) {
    return py_np_convert_array(cx, value, parse_dtype(cx, dtype, ANY_DTYPE));
}

py_value py_np_array(py_context *cx, py_value value, py_value dtype) {
    if (!py_is(value, PY_NDARRAY) && !py_is(value, PY_DENSE_VECTOR))
        return py_np_asarray(cx, value, dtype);
    return copy_in_memory_order(cx, value, parse_dtype(cx, dtype, ANY_DTYPE));
}

static int64_t get_dimension(py_context *cx, py_value value) {
    require(cx, py_is_any(value, PY_BIT(PY_INT) | PY_BIT(PY_NP_INT32) | PY_BIT(PY_NP_INT64)));
    return value.integer;
}

/* Stores the shape of a grid, and returns whether it has two axes. */
static bool parse_shape(py_context *cx, py_value shape, int64_t *row_count, int64_t *column_count) {
    py_span items = py_is_any(shape, SEQUENCES) ? get_sequence_items(shape) : (py_span){&shape, 1};
    require(cx, items.size == 1 || items.size == 2);
    *row_count = items.size == 2 ? get_dimension(cx, items.items[0]) : 1;
    *column_count = get_dimension(cx, items.items[items.size - 1]);
    return items.size == 2;
}

py_value py_np_full(py_context *cx, py_value shape, py_value fill_value, py_value dtype) {
    int64_t row_count, column_count;
    bool has_two_axes = parse_shape(cx, shape, &row_count, &column_count);
    py_tag tag = parse_dtype(cx, dtype, get_number_dtype(fill_value));
    py_value array = py_np_create_grid(cx, tag, has_two_axes, row_count, column_count);
    if (fill_value.integer) py_np_assign(cx, array, py_np_cast_number(cx, fill_value, tag));
    else memset(get_data(array), 0, count_elements(array) * py_get_element_size(tag));
    return array;
}

py_value py_np_zeros(py_context *cx, py_value shape, py_value dtype) {
    return py_np_full(cx, shape, py_make_float(0), dtype);
}

py_value py_np_ones(py_context *cx, py_value shape, py_value dtype) {
    return py_np_full(cx, shape, py_make_float(1), dtype);
}

py_value py_np_get_shape(py_context *cx, py_value array) {
    py_value shape = py_new_tuple(cx, 1 + is_matrix(array));
    shape.items[0] = py_make_int(py_get_layout(array)->length);
    if (is_matrix(array)) shape.items[1] = py_make_int(py_get_layout(array)->column_count);
    return shape;
}

py_value py_np_zeros_like(py_context *cx, py_value value, py_value dtype) {
    py_value array = py_np_convert_array(cx, value, ANY_DTYPE);
    require(cx, !is_column_major(array));
    py_value zero = py_make_inline(py_get_dtype(array), 0);
    return py_np_full(cx, py_np_get_shape(cx, array), zero, dtype);
}

py_value py_np_arange(py_context *cx, py_value start, py_value stop, py_value step) {
    if (py_is(stop, PY_NONE)) stop = start, start = py_make_int(0);
    double first = py_np_get_real(start), last = py_np_get_real(stop), delta = py_np_get_real(step);
    /* Within these bounds, a double holds the arithmetic of integer arguments exactly. */
    require(cx, fabs(first) < 0x1p50 && fabs(last) < 0x1p50 && fabs(delta) < 0x1p50 && delta != 0);
    double quotient = (last - first) / delta;
    require(cx, fabs(quotient) < PY_MAX_SIZE && (quotient != 0 || first == last));
    bool is_float = py_is(start, PY_FLOAT) || py_is(stop, PY_FLOAT) || py_is(step, PY_FLOAT);
    py_tag dtype = is_float ? PY_NP_FLOAT64 : PY_NP_INT64;
    int64_t length = quotient > 0 ? (int64_t)ceil(quotient) : 0;
    py_value array = create_array(cx, dtype, length);
    double second = first + delta;
    for (int64_t i = 0; i < length; i++) {
        double value = i == 0 ? first : i == 1 ? second : first + i * (second - first);
        set_element(array, i, is_float ? py_make_np_float64(value) : py_make_np_int64(value));
    }
    return array;
}

py_value py_np_ravel(py_context *cx, py_value value) {
    py_value array = py_np_convert_operand(cx, value, ANY_DTYPE);
    if (!is_contiguous(array)) array = py_np_copy_array(cx, array, ANY_DTYPE);
    if (!is_matrix(array)) return array;
    int64_t size = py_get_element_size(py_get_dtype(array));
    py_array layout = {get_data(array), count_elements(array), size, 1, size};
    return py_np_create_view(cx, array, false, layout);
}

py_value py_np_copy(py_context *cx, py_value array) {
    return py_np_copy_array(cx, array, ANY_DTYPE);
}

py_value py_np_flatten(py_context *cx, py_value array) {
    return py_np_ravel(cx, py_np_copy(cx, array));
}

py_value py_np_reshape(py_context *cx, py_value value, py_value shape) {
    if (py_is(shape, PY_TUPLE) && py_get_size(shape) == 1) shape = shape.items[0];
    py_value array = py_np_convert_array(cx, value, ANY_DTYPE);
    int64_t row_count, column_count, count = count_elements(array);
    bool has_two_axes = parse_shape(cx, shape, &row_count, &column_count);
    if (row_count == -1 && column_count > 0) row_count = count / column_count;
    else if (column_count == -1 && row_count > 0) column_count = count / row_count;
    require(cx, (uint64_t)row_count <= PY_MAX_SIZE && (uint64_t)column_count <= PY_MAX_SIZE);
    require(cx, row_count * column_count == count && is_contiguous(array));
    int64_t size = py_get_element_size(py_get_dtype(array));
    py_array layout = {get_data(array), count, size, 1, size};
    if (has_two_axes)
        layout = (py_array){layout.data, row_count, column_count * size, column_count, size};
    return py_np_create_view(cx, array, has_two_axes, layout);
}

py_value py_np_concatenate(py_context *cx, py_value arrays) {
    py_span items = get_sequence_items(arrays);
    require(cx, items.size);
    py_tag dtype = ANY_DTYPE;
    py_value *parts = convert_parts(cx, items, &dtype);
    bool has_two_axes = is_matrix(parts[0]);
    int64_t length = 0, column_count = py_get_layout(parts[0])->column_count;
    for (int64_t i = 0; i < items.size; i++) {
        require(cx, is_matrix(parts[i]) == has_two_axes && !is_column_major(parts[i]));
        require(cx, py_get_layout(parts[i])->column_count == column_count);
        length += py_get_array_length(parts[i]);
    }
    py_value result = has_two_axes ? py_np_create_grid(cx, dtype, true, length, column_count)
                                   : create_array(cx, dtype, length);
    for (int64_t i = 0, row = 0; i < items.size; row += py_get_array_length(parts[i++]))
        write_elements(cx, locate_element(py_get_layout(result), row, 0), parts[i], dtype);
    return result;
}

py_value py_np_append(py_context *cx, py_value array, py_value values) {
    py_value parts[] = {py_np_ravel(cx, array), py_np_ravel(cx, values)};
    return py_np_concatenate(cx, py_make_object(PY_TUPLE, parts, 2));
}

py_span py_get_array_items(py_context *cx, py_value array) {
    if (is_number(array)) return py_raise(cx, PY_TYPE_ERROR), (py_span){NULL, 0};
    array = py_np_convert_array(cx, array, ANY_DTYPE);
    int64_t length = py_get_array_length(array);
    py_value *items = py_allocate_array(cx, length, sizeof *items);
    for (int64_t i = 0; i < length; i++) items[i] = py_get_array_item(cx, array, i);
    return (py_span){items, length};
}

static py_value convert_scalar_to_python(py_value scalar) {
    py_tag tag = py_get_tag(scalar);
    return py_make_inline(is_float_dtype(tag) ? PY_FLOAT : tag == PY_NP_BOOL ? PY_BOOL : PY_INT,
                          scalar.integer);
}

/* value.tolist(). */
py_value py_np_convert_to_python(py_context *cx, py_value value) {
    if (is_number(value)) return convert_scalar_to_python(value);
    int64_t length = py_get_array_length(value);
    py_value list = py_new_list(cx, length), *items = list.list->items;
    list.list->size = length;
    if (py_is_flat_array(value, PY_NP_FLOAT64, 0)) {
        py_array layout = *py_get_layout(value);
#pragma GCC unroll 4
        for (int64_t i = 0; i < length; i++)
            items[i] = py_make_float(*(const double *)(layout.data + i * layout.stride));
        return list;
    }
    for (int64_t i = 0; i < length; i++) {
        py_value item = py_get_array_item(cx, value, i);
        items[i] = is_matrix(value) ? py_np_convert_to_python(cx, item)
                                    : convert_scalar_to_python(item);
    }
    return list;
}

py_value py_np_get_only_item(py_context *cx, py_value array) {
    require(cx, count_elements(array) == 1);
    return convert_scalar_to_python(load_element(py_get_dtype(array), get_data(array)));
}

/* The parts are those of the encoders in library/arrays.py and library/vectors.py. */
py_value py_load_array_object(py_context *cx, py_tag tag, py_span parts) {
    const py_value *part = parts.items;
    if (tag == PY_SPARSE_VECTOR)
        return py_load_sparse_vector(cx, part[0].integer, get_data(part[1]), get_data(part[2]),
                                     py_get_array_length(part[1]));
    if (tag == PY_DENSE_VECTOR)
        return py_load_dense_vector(cx, get_data(part[0]), py_get_array_length(part[0]));
    py_tag dtype = part[1].integer;
    int64_t count = py_get_size(part[0]) / py_get_element_size(dtype);
    py_value array = py_wrap_buffer(cx, PY_NDARRAY, part[0].bytes, count, dtype);
    array = py_np_reshape(cx, array, part[2]);
    return part[3].integer ? py_np_transpose(cx, array) : array;
}
