/* Reductions and running totals, in the order of operations that NumPy uses. */
#include "array_support.h"

enum { PAIRWISE_BLOCK_SIZE = 128, UNROLL_COUNT = 8 };

#define DEFINE_PAIRWISE_SUM(name, type)                                                      \
    static type name(const type *values, int64_t count) {                                    \
        if (count > PAIRWISE_BLOCK_SIZE) {                                                   \
            int64_t half = count / 2 & -UNROLL_COUNT;                                        \
            return name(values, half) + name(values + half, count - half);                   \
        }                                                                                    \
        type total = 0, sums[UNROLL_COUNT];                                                  \
        int64_t i = 0;                                                                       \
        if (count >= UNROLL_COUNT) {                                                         \
            memcpy(sums, values, sizeof sums);                                               \
            for (i = UNROLL_COUNT; i + UNROLL_COUNT <= count; i += UNROLL_COUNT)             \
                _Pragma("GCC unroll 8") for (int j = 0; j < UNROLL_COUNT; j++)               \
                    sums[j] += values[i + j];                                                \
            total += ((sums[0] + sums[1]) + (sums[2] + sums[3])) +                           \
                     ((sums[4] + sums[5]) + (sums[6] + sums[7]));                            \
        }                                                                                    \
        for (; i < count; i++) total += values[i];                                           \
        return total;                                                                        \
    }
DEFINE_PAIRWISE_SUM(sum_doubles, double)
DEFINE_PAIRWISE_SUM(sum_floats, float)

/* In this file, `values` is a contiguous array of one dimension. NumPy sums it pairwise if it lies
   along the innermost axis in memory, and otherwise in sequence. */
static py_value compute_sum(py_context *cx, py_value values, bool is_pairwise) {
    py_tag dtype = py_get_dtype(values);
    int64_t count = py_get_array_length(values);
    if (!is_float_dtype(dtype)) {
        int64_t total = 0;
        for (int64_t i = 0; i < count; i++) total += get_element(values, i).integer;
        return py_make_np_int64(total);
    }
    py_value total = make_real(dtype, 0);
    if (!is_pairwise)
        for (int64_t i = 0; i < count; i++)
            total = make_real(dtype, total.real + get_element(values, i).real);
    else if (dtype == PY_NP_FLOAT64) total.real = sum_doubles(get_data(values), count);
    else total.real = sum_floats(get_data(values), count);
    check_total(cx, total, values);
    return total;
}

static py_value divide_total(py_context *cx, py_value total, int64_t count) {
    require(cx, count > 0);
    return make_real(py_get_tag(total), total.real / count);
}

static py_value compute_mean(py_context *cx, py_value values, bool is_pairwise) {
    int64_t count = py_get_array_length(values);
    if (is_float_dtype(py_get_dtype(values)))
        return divide_total(cx, compute_sum(cx, values, is_pairwise), count);
    /* NumPy converts integers in chunks, whose order is immaterial while the sum is exact. */
    double total = 0, magnitude = 0;
    for (int64_t i = 0; i < count; i++) {
        double value = get_element(values, i).integer;
        total += value, magnitude += fabs(value);
    }
    require(cx, magnitude < 0x1p53);
    return divide_total(cx, py_make_np_float64(total), count);
}

static py_value compute_variance(py_context *cx, py_value values, bool is_pairwise, int64_t ddof) {
    py_value mean = compute_mean(cx, values, is_pairwise);
    py_value deviations = py_np_apply_ufunc(cx, PY_NP_SUB, values, mean);
    py_value squares = py_np_apply_ufunc(cx, PY_NP_MUL, deviations, deviations);
    return divide_total(cx, compute_sum(cx, squares, is_pairwise), count_elements(values) - ddof);
}

static py_value compute_product(py_context *cx, py_value values) {
    py_tag dtype = py_get_dtype(values);
    py_value product = is_float_dtype(dtype) ? make_real(dtype, 1) : py_make_np_int64(1);
    for (int64_t i = 0; i < py_get_array_length(values); i++)
        product = py_np_apply_ufunc(cx, PY_NP_MUL, product, get_element(values, i));
    return product;
}

static py_value sum_without_nans(py_context *cx, py_value values, bool is_pairwise, bool is_mean) {
    py_tag dtype = py_get_dtype(values);
    if (!is_float_dtype(dtype)) return (is_mean ? compute_mean : compute_sum)(cx, values, true);
    values = py_np_copy_array(cx, values, dtype);
    int64_t count = py_get_array_length(values);
    for (int64_t i = 0; i < py_get_array_length(values); i++)
        if (isnan(get_element(values, i).real))
            set_element(values, i, make_real(dtype, 0)), count--;
    py_value total = compute_sum(cx, values, is_pairwise);
    return is_mean ? divide_total(cx, total, count) : total;
}

#define IS_MORE_EXTREME(a, b) (is_maximum ? (a) > (b) : (a) < (b))

/* Returns the index of the first NaN, unless `skips_nans`, or else of the first extreme value. */
static int64_t find_extreme(py_context *cx, py_value values, bool is_maximum, bool skips_nans) {
    int64_t count = py_get_array_length(values), best_index = 0;
    if (!is_float_dtype(py_get_dtype(values))) {
        const int64_t *integers = get_data(py_np_convert_array(cx, values, PY_NP_INT64));
        for (int64_t i = 1, best = integers[0]; i < count; i++)
            if (IS_MORE_EXTREME(integers[i], best)) best = integers[i], best_index = i;
        return best_index;
    }
    const double *reals = get_data(py_np_convert_array(cx, values, PY_NP_FLOAT64));
    while (skips_nans && best_index < count - 1 && isnan(reals[best_index])) best_index++;
    double best = reals[best_index];
    /* A branch on each new extreme would be mispredicted. Negation makes a minimum a maximum. */
    double sign = is_maximum ? 1 : -1;
    best *= sign;
    for (int64_t i = best_index; i < count; i++) {
        double value = reals[i] * sign;
        if (PY_UNLIKELY(isnan(value)) && !skips_nans) return i;
        best_index += (i - best_index) & -(int64_t)(value > best);
        best = value > best ? value : best;
    }
    return best_index;
}

static py_value compute_extreme(py_context *cx, py_value values, bool is_maximum, bool skips_nans) {
    py_value best = get_element(values, find_extreme(cx, values, is_maximum, skips_nans));
    if (!is_float_dtype(py_get_tag(best))) return best;
    require(cx, !skips_nans || !isnan(best.real));
    /* Which of 0.0 and -0.0 wins depends on the instruction set. */
    for (int64_t i = 0; best.real == 0 && i < py_get_array_length(values); i++) {
        py_value next = get_element(values, i);
        require(cx, next.real != 0 || next.integer == best.integer);
    }
    return best;
}

static int64_t count_nonzero(py_value values) {
    int64_t count = 0;
    for (int64_t i = 0; i < py_get_array_length(values); i++)
        count += is_nonzero(get_element(values, i));
    return count;
}

static py_value reduce_values(py_context *cx, py_np_reduction reduction, py_value values,
                              bool is_pairwise, int64_t ddof) {
    int64_t count = py_get_array_length(values);
    if (!count && reduction >= PY_NP_MIN && reduction <= PY_NP_ARGMAX)
        return py_raise(cx, PY_VALUE_ERROR);
    switch (reduction) {
    case PY_NP_SUM: return compute_sum(cx, values, is_pairwise);
    case PY_NP_NANSUM: return sum_without_nans(cx, values, is_pairwise, false);
    case PY_NP_PROD: return compute_product(cx, values);
    case PY_NP_MEAN: return compute_mean(cx, values, is_pairwise);
    case PY_NP_NANMEAN: return sum_without_nans(cx, values, is_pairwise, true);
    case PY_NP_VAR: return compute_variance(cx, values, is_pairwise, ddof);
    case PY_NP_STD:
        return py_np_apply_unary(cx, PY_NP_SQRT, compute_variance(cx, values, is_pairwise, ddof));
    case PY_NP_MEDIAN: return py_np_compute_median(cx, values);
    case PY_NP_MIN: return compute_extreme(cx, values, false, false);
    case PY_NP_MAX: return compute_extreme(cx, values, true, false);
    case PY_NP_NANMIN: return compute_extreme(cx, values, false, true);
    case PY_NP_NANMAX: return compute_extreme(cx, values, true, true);
    case PY_NP_ARGMIN: return py_make_np_int64(find_extreme(cx, values, false, false));
    case PY_NP_ARGMAX: return py_make_np_int64(find_extreme(cx, values, true, false));
    case PY_NP_ANY: return py_make_np_bool(count_nonzero(values));
    case PY_NP_ALL: return py_make_np_bool(count_nonzero(values) == count);
    default: return py_make_np_int64(count_nonzero(values));
    }
}

py_value py_np_reduce(py_context *cx, py_np_reduction reduction, py_value a, py_value axis,
                      int64_t ddof) {
    py_value array = py_np_convert_operand(cx, a, ANY_DTYPE);
    bool has_axis = !py_is(axis, PY_NONE);
    int64_t axis_count = is_number(a) ? 0 : 1 + is_matrix(array);
    require(cx, !has_axis || (axis.integer >= -axis_count && axis.integer < axis_count));
    /* The order in which NumPy traverses other matrices depends on its buffering. */
    if (is_matrix(array) && !is_contiguous(array) && reduction < PY_NP_MEDIAN)
        require(cx, has_axis && is_contiguous(py_np_transpose(cx, array)));
    if (!has_axis || !is_matrix(array))
        return reduce_values(cx, reduction, py_np_ravel(cx, array), true, ddof);
    if (!(axis.integer & 1)) array = py_np_transpose(cx, array);
    require(cx, count_elements(array));
    bool is_pairwise = !is_column_major(array);
    py_value result = py_make_none();
    for (int64_t row = 0; row < py_get_array_length(array); row++) {
        py_value values = py_np_ravel(cx, py_read_array_item(cx, array, row));
        py_value element = reduce_values(cx, reduction, values, is_pairwise, ddof);
        if (!row) result = create_array(cx, py_get_tag(element), py_get_array_length(array));
        set_element(result, row, element);
    }
    return result;
}

py_value py_np_cumsum(py_context *cx, py_value value) {
    py_value values = py_np_ravel(cx, value);
    py_tag dtype = is_float_dtype(py_get_dtype(values)) ? py_get_dtype(values) : PY_NP_INT64;
    values = py_np_copy_array(cx, values, dtype);
    for (int64_t i = 1; i < py_get_array_length(values); i++) {
        py_value total = get_element(values, i - 1), next = get_element(values, i);
        if (is_float_dtype(dtype)) {
            double sum = make_real(dtype, total.real + next.real).real;
            total.real = py_np_check_result(cx, sum, total.real, next.real);
        } else
            total.integer += next.integer;
        set_element(values, i, total);
    }
    return values;
}

py_value py_np_diff(py_context *cx, py_value value) {
    py_value array = py_np_convert_array(cx, value, ANY_DTYPE);
    require(cx, !is_matrix(array));
    py_array earlier = *py_get_layout(array);
    if (earlier.length) earlier.length--;
    py_array later = earlier;
    later.data += later.stride;
    return py_np_apply_ufunc(cx, py_get_dtype(array) == PY_NP_BOOL ? PY_NP_NE : PY_NP_SUB,
                             py_np_create_view(cx, array, false, later),
                             py_np_create_view(cx, array, false, earlier));
}
