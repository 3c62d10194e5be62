/* Sorting, and the order statistics of arrays. NumPy's default sort is unstable and depends on the
   instruction set, so a result in which ties would show falls back. */
#include "array_support.h"

enum { INSERTION_SORT_SIZE = 16 };

typedef struct {
    int64_t key, index;
} sort_record;

/* Returns an integer in the order of `scalar`: NaN is last, and both zeros are equal. */
static int64_t get_sort_key(py_value scalar) {
    if (!py_is_any(scalar, PY_NP_FLOATS)) return scalar.integer;
    if (isnan(scalar.real)) return INT64_MAX;
    return scalar.integer < 0 ? INT64_MIN - scalar.integer : scalar.integer;
}

/* A stable merge sort. `scratch` has room for half of the records. */
static void sort_records(sort_record *records, sort_record *scratch, int64_t count) {
    if (count <= INSERTION_SORT_SIZE) {
        for (int64_t i = 1, j; i < count; i++) {
            sort_record next = records[i];
            for (j = i; j && records[j - 1].key > next.key; j--) records[j] = records[j - 1];
            records[j] = next;
        }
        return;
    }
    int64_t half = count / 2;
    sort_records(records, scratch, half);
    sort_records(records + half, scratch, count - half);
    const sort_record *left = memcpy(scratch, records, half * sizeof *records);
    const sort_record *right = records + half, *end = records + count;
    while (left < scratch + half && right < end) {
        bool takes_right = right->key < left->key;
        *records++ = *(takes_right ? right : left);
        right += takes_right, left += !takes_right;
    }
    memcpy(records, left, (scratch + half - left) * sizeof *records);
}

static const sort_record *find_order(py_context *cx, py_value array) {
    require(cx, !is_matrix(array));
    int64_t count = py_get_array_length(array);
    sort_record *records = py_allocate_array(cx, count + count / 2, sizeof *records);
    for (int64_t i = 0; i < count; i++)
        records[i] = (sort_record){get_sort_key(get_element(array, i)), i};
    sort_records(records, records + count, count);
    return records;
}

py_value py_np_sort(py_context *cx, py_value value) {
    py_value array = py_np_convert_array(cx, value, ANY_DTYPE);
    const sort_record *records = find_order(cx, array);
    py_value result = create_array(cx, py_get_dtype(array), py_get_array_length(array));
    for (int64_t i = 0; i < py_get_array_length(array); i++) {
        py_value element = get_element(array, records[i].index);
        if (i && !records[i].key && !records[i - 1].key)
            require(cx, element.integer == get_element(result, i - 1).integer);
        set_element(result, i, element);
    }
    return result;
}

void py_np_sort_in_place(py_context *cx, py_value array) {
    py_np_assign(cx, array, py_np_sort(cx, array));
}

static bool is_text_equal(py_value text, const char *expected) {
    return py_is(text, PY_STR) && py_get_size(text) == (int64_t)strlen(expected) &&
           !memcmp(text.bytes, expected, strlen(expected));
}

py_value py_np_argsort(py_context *cx, py_value value, py_value kind) {
    bool is_stable = is_text_equal(kind, "stable") || is_text_equal(kind, "mergesort");
    require(cx, is_stable || py_is(kind, PY_NONE));
    py_value array = py_np_convert_array(cx, value, ANY_DTYPE);
    const sort_record *records = find_order(cx, array);
    py_value result = create_array(cx, PY_NP_INT64, py_get_array_length(array));
    for (int64_t i = 0; i < py_get_array_length(array); i++) {
        require(cx, is_stable || !i || records[i].key != records[i - 1].key);
        set_element(result, i, py_make_np_int64(records[i].index));
    }
    return result;
}

/* Returns the distinct values and their counts. All NaNs count as one value. */
py_value py_np_count_unique(py_context *cx, py_value value) {
    py_value values = py_np_sort(cx, py_np_ravel(cx, value)), result = py_new_tuple(cx, 2);
    py_value counts = create_array(cx, PY_NP_INT64, py_get_array_length(values));
    int64_t *count_data = get_data(counts), length = 0;
    for (int64_t i = 0; i < py_get_array_length(values); i++) {
        py_value element = get_element(values, i);
        if (!length || get_sort_key(element) != get_sort_key(get_element(values, length - 1)))
            count_data[length] = 0, set_element(values, length++, element);
        count_data[length - 1]++;
    }
    ((py_array *)values.object)->length = ((py_array *)counts.object)->length = length;
    result.items[0] = values, result.items[1] = counts;
    return result;
}

py_value py_np_searchsorted(py_context *cx, py_value sorted, py_value value, py_value side) {
    bool is_right = is_text_equal(side, "right");
    require(cx, is_right || is_text_equal(side, "left"));
    py_value array = py_np_convert_array(cx, sorted, ANY_DTYPE);
    require(cx, !is_matrix(array));
    py_tag dtype = promote_dtypes(py_get_dtype(array), get_number_dtype(value));
    int64_t key = get_sort_key(py_np_cast_number(cx, value, dtype));
    int64_t index = 0, previous = INT64_MIN;
    /* The scan also checks the order, without which the result depends on NumPy's algorithm. */
    for (int64_t i = 0; i < py_get_array_length(array); i++) {
        int64_t next = get_sort_key(py_np_cast_number(cx, get_element(array, i), dtype));
        require(cx, previous <= next);
        index += is_right ? next <= key : next < key, previous = next;
    }
    return py_make_np_int64(index);
}

py_value py_np_compute_median(py_context *cx, py_value array) {
    int64_t count = py_get_array_length(array);
    require(cx, count);
    array = py_np_sort(cx, array);
    py_array middle = *py_get_layout(array);
    middle.data += (count - 1) / 2 * middle.stride, middle.length = 2 - count % 2;
    py_value view = py_np_create_view(cx, array, false, middle);
    py_value mean = py_np_reduce(cx, PY_NP_MEAN, view, py_make_none(), 0);
    py_value last = get_element(array, count - 1);
    return isnan(py_np_get_real(last)) ? last : mean;
}

static double interpolate_quantile(py_context *cx, const double *sorted, int64_t count, double q) {
    require(cx, q >= 0 && q <= 1);
    if (isnan(sorted[count - 1])) return sorted[count - 1];
    double position = (count - 1) * q;
    int64_t index = position;
    double low = sorted[index], high = sorted[index + (index < count - 1)];
    double weight = position - index, difference = high - low;
    require(cx, !is_negative_zero(low) && !is_negative_zero(high));
    return weight >= 0.5 ? high - difference * (1 - weight) : low + difference * weight;
}

/* The default method, "linear". */
py_value py_np_compute_quantile(py_context *cx, py_value a, py_value q, bool is_percentage) {
    py_value values = py_np_sort(cx, py_np_ravel(cx, a));
    py_value fractions = py_np_convert_operand(cx, q, ANY_DTYPE);
    py_tag dtype = py_get_dtype(values), q_dtype = py_get_dtype(fractions);
    int64_t count = py_get_array_length(values);
    require(cx, count && dtype != PY_NP_BOOL && dtype != PY_NP_FLOAT32 && !is_matrix(fractions));
    require(cx, q_dtype == PY_NP_FLOAT64 || (is_percentage && q_dtype == PY_NP_INT64));
    const double *sorted = get_data(py_np_convert_array(cx, values, PY_NP_FLOAT64));
    /* NumPy subtracts neighbors in their own dtype, which must neither overflow nor round. */
    double limit = dtype == PY_NP_INT32 ? 0x1p30 : dtype == PY_NP_INT64 ? 0x1p52 : 0x1p1022;
    for (int64_t i = 0; i < count; i++) require(cx, !(fabs(sorted[i]) >= limit));
    py_value result = py_np_copy_array(cx, fractions, PY_NP_FLOAT64);
    double *results = get_data(result), divisor = is_percentage ? 100 : 1;
    for (int64_t i = 0; i < py_get_array_length(result); i++)
        results[i] = interpolate_quantile(cx, sorted, count, results[i] / divisor);
    return is_number(q) ? get_element(result, 0) : result;
}
