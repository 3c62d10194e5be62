/* Comparison, truth and iteration of values of any kind. */
#include "containers.h"
#include <iodc_python/arrays.h>
#include <iodc_python/datetimes.h>
#include <iodc_python/decimals.h>
#include <iodc_python/hashes.h>
#include <iodc_python/numbers.h>

#define TAG_RANGE(first, last) (2 * PY_BIT(last) - PY_BIT(first))
#define NUMBERS (PY_INTEGERS | PY_BIT(PY_FLOAT))
#define ARRAYS TAG_RANGE(PY_NDARRAY, PY_SPARSE_VECTOR)
#define NUMPY_SCALARS TAG_RANGE(PY_NP_BOOL, PY_NP_FLOAT64)
#define NAN_KINDS (PY_BIT(PY_FLOAT) | TAG_RANGE(PY_NP_FLOAT32, PY_NP_FLOAT64) | PY_BIT(PY_DECIMAL))
/* The equality of these depends on an identity that native values do not keep. */
#define IDENTITY_KINDS \
    (PY_BIT(PY_PATTERN) | PY_BIT(PY_DICT_VALUES) | PY_BIT(PY_MATCH) | PY_BIT(PY_HASH) | \
     PY_BIT(PY_EXCEPTION) | PY_BIT(PY_ITERATOR))

PY_INLINE bool is_equality(py_comparison comparison) {
    return comparison == PY_EQ || comparison == PY_NE;
}

bool py_is_same_or_equal(py_context *cx, py_value a, py_value b) {
    if (py_get_tag(a) == py_get_tag(b)) {
        if (py_is(a, PY_STR)) return py_are_blocks_equal(a, b);
        if (py_is(a, PY_INT)) return a.integer == b.integer;
        if (py_is_any(a, PY_BIT(PY_LIST) | PY_DICTS | PY_SETS) && a.object == b.object) return true;
        if (py_is_any(a, ARRAYS)) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    }
    if (py_compare(cx, a, b, PY_EQ)) return true;
    /* Two NaNs may be one object. */
    if (py_get_tag(a) == py_get_tag(b) && py_is_any(a, NAN_KINDS) &&
        py_compare(cx, a, a, PY_NE) && py_compare(cx, b, b, PY_NE))
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    /* Callers do not expect an exception, such as that of an array's ambiguous truth value. */
    if (cx->exception) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return false;
}

static bool compare_spans(py_context *cx, py_span a, py_span b, py_comparison comparison) {
    int64_t index = 0, common_size = a.size < b.size ? a.size : b.size;
    while (index < common_size && py_is_same_or_equal(cx, a.items[index], b.items[index])) index++;
    if (index == common_size)
        return py_test_order((a.size > b.size) - (a.size < b.size), comparison);
    if (is_equality(comparison)) return comparison == PY_NE;
    return py_compare(cx, a.items[index], b.items[index], comparison);
}

/* Returns whether `a` OPERATOR `b` holds for the counts of all keys, which are 0 by default. */
static bool compare_all_counts(py_context *cx, py_value a, py_value b, py_comparison comparison) {
    py_value counters[2] = {a, b}, zero = py_make_int(0);
    for (int side = 0; side < 2; side++)
        for (int64_t i = 0; i < py_dict_get_size(counters[side]); i++) {
            py_value key = py_dict_key_at(counters[side], i);
            py_value *left = py_dict_find(cx, a, key), *right = py_dict_find(cx, b, key);
            if (!py_compare(cx, left ? *left : zero, right ? *right : zero, comparison))
                return false;
        }
    return true;
}

static bool compare_counters(py_context *cx, py_value a, py_value b, py_comparison comparison) {
    if (comparison == PY_NE) return !compare_all_counts(cx, a, b, PY_EQ);
    if (comparison != PY_LT && comparison != PY_GT) return compare_all_counts(cx, a, b, comparison);
    return compare_all_counts(cx, a, b, comparison == PY_LT ? PY_LE : PY_GE) &&
           !compare_all_counts(cx, a, b, PY_EQ);
}

static bool are_dicts_equal(py_context *cx, py_value a, py_value b) {
    if (py_dict_get_size(a) != py_dict_get_size(b)) return false;
    bool is_ordered = py_is(a, PY_ORDEREDDICT) && py_is(b, PY_ORDEREDDICT);
    py_table_entry *entries = py_dict_get_entries(a), *other_entries = py_dict_get_entries(b);
    for (int64_t i = 0; i < py_dict_get_size(a); i++) {
        py_table_entry *other = py_find_same_entry(cx, b.object, entries + i);
        if (!other || (is_ordered && other != other_entries + i)) return false;
        if (!py_is_same_or_equal(cx, entries[i].value, other->value)) return false;
    }
    return true;
}

bool py_has_member(py_context *cx, py_value container, py_value item) {
    if (PY_LIKELY(!py_is(container, PY_DICT_ITEMS))) return py_dict_find(cx, container, item);
    if (!py_is_any(item, PY_TUPLES) || py_get_size(item) != 2) return false;
    py_value *value = py_dict_find(cx, container, item.items[0]);
    return value && py_is_same_or_equal(cx, *value, item.items[1]);
}

bool py_is_subset(py_context *cx, py_value a, py_value b) {
    int64_t size = py_dict_get_size(a);
    if (size > py_dict_get_size(b)) return false;
    if (py_is(a, PY_DICT_ITEMS) || py_is(b, PY_DICT_ITEMS)) {
        py_span items = py_get_items(cx, a);
        for (int64_t i = 0; i < size; i++)
            if (!py_has_member(cx, b, items.items[i])) return false;
        return true;
    }
    py_table_entry *entries = py_dict_get_entries(a);
    for (int64_t i = 0; i < size; i++)
        if (!py_find_same_entry(cx, b.object, entries + i)) return false;
    return true;
}

static bool compare_sets(py_context *cx, py_value a, py_value b, py_comparison comparison) {
    if (comparison == PY_NE) return !compare_sets(cx, a, b, PY_EQ);
    int64_t a_size = py_dict_get_size(a), b_size = py_dict_get_size(b);
    if (!py_test_order((a_size > b_size) - (a_size < b_size), comparison)) return false;
    return comparison >= PY_GT ? py_is_subset(cx, b, a) : py_is_subset(cx, a, b);
}

PY_INLINE bool are_both(py_value a, py_value b, uint64_t tag_bits) {
    return py_is_any(a, tag_bits) && py_is_any(b, tag_bits);
}

static bool compare_objects(py_context *cx, py_value a, py_value b, py_comparison comparison) {
    if (are_both(a, b, PY_TUPLES))
        return compare_spans(cx, py_get_span(a), py_get_span(b), comparison);
    if (are_both(a, b, PY_BIT(PY_LIST))) {
        if (is_equality(comparison) && a.list->size != b.list->size) return comparison == PY_NE;
        return compare_spans(cx, py_get_span(a), py_get_span(b), comparison);
    }
    if (are_both(a, b, PY_SETS | PY_SET_VIEWS)) return compare_sets(cx, a, b, comparison);
    if (are_both(a, b, PY_BIT(PY_COUNTER))) return compare_counters(cx, a, b, comparison);
    uint64_t tags = PY_BIT(py_get_tag(a)) | PY_BIT(py_get_tag(b));
    if (tags & (ARRAYS | NUMPY_SCALARS)) return py_compare_array(cx, a, b, comparison);
    if (tags & PY_BIT(PY_DECIMAL)) return py_compare_decimal(cx, a, b, comparison);
    if (tags & TAG_RANGE(PY_DATE, PY_TIMEZONE)) return py_compare_datetime(cx, a, b, comparison);
    if (tags & PY_BIT(PY_UUID)) return py_compare_uuid(cx, a, b, comparison);
    if (!is_equality(comparison)) return py_raise(cx, PY_TYPE_ERROR), false;
    bool is_equal = false;
    if (are_both(a, b, PY_DICTS)) is_equal = are_dicts_equal(cx, a, b);
    else if (py_get_tag(a) == py_get_tag(b)) {
        if (tags & IDENTITY_KINDS) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
        is_equal = py_is(a, PY_NONE) || a.integer == b.integer;
    }
    return is_equal == (comparison == PY_EQ);
}

bool py_compare(py_context *cx, py_value a, py_value b, py_comparison comparison) {
    if (py_get_tag(a) == py_get_tag(b) && (py_is(a, PY_STR) || py_is(a, PY_BYTES)))
        return is_equality(comparison) ? py_are_blocks_equal(a, b) == (comparison == PY_EQ)
                                       : py_test_order(py_order_blocks(a, b), comparison);
    if (are_both(a, b, PY_SMALL_INTS))
        return py_test_order((a.integer > b.integer) - (a.integer < b.integer), comparison);
    if (are_both(a, b, NUMBERS)) return py_test_order(py_order_numbers(cx, a, b), comparison);
    py_enter(cx);
    bool result = compare_objects(cx, a, b, comparison);
    py_leave(cx);
    return result;
}

bool py_is_truthy(py_context *cx, py_value value) {
    switch (py_get_tag(value)) {
    case PY_NONE: return false;
    case PY_BOOL: case PY_INT: return value.integer;
    case PY_FLOAT: return value.real != 0;
    case PY_STR: case PY_BYTES: case PY_TUPLE ... PY_NAMEDTUPLE: return py_get_size(value);
    case PY_LIST: return value.list->size;
    case PY_DICT ... PY_FROZENSET: return py_dict_get_size(value);
    case PY_DATE ... PY_TIMEZONE: return py_is_datetime_truthy(cx, value);
    case PY_DECIMAL: return py_is_decimal_truthy(cx, value);
    case PY_NP_BOOL ... PY_NP_FLOAT64:
    case PY_NDARRAY ... PY_SPARSE_VECTOR: return py_is_array_truthy(cx, value);
    default: return true;
    }
}

static py_span get_chars(py_context *cx, py_value text) {
    int64_t size = py_get_size(text), count = 0;
    py_value *items = py_allocate_array(cx, size, sizeof *items);
    for (int64_t i = 0, width; i < size; i += width) {
        width = py_get_sequence_size(text.bytes[i]);
        items[count++] = py_make_str(text.bytes + i, width, width == 1);
    }
    return (py_span){items, count};
}

/* Returns the keys, the values or the items of a dict, or the items of a set in any order. */
static py_span get_table_items(py_context *cx, py_value container) {
    int64_t size = py_dict_get_size(container);
    py_table_entry *entries = py_dict_get_entries(container);
    py_value *items = py_allocate_array(cx, size, sizeof *items);
    if (py_is(container, PY_DICT_ITEMS))
        for (int64_t i = 0; i < size; i++)
            items[i] = py_make_pair(cx, entries[i].key, entries[i].value);
    else if (py_is(container, PY_DICT_VALUES))
        for (int64_t i = 0; i < size; i++) items[i] = entries[i].value;
    else
        for (int64_t i = 0; i < size; i++) items[i] = entries[i].key;
    return (py_span){items, size};
}

py_span py_get_items(py_context *cx, py_value iterable) {
    switch (py_get_tag(iterable)) {
    case PY_TUPLE ... PY_LIST: return py_get_span(iterable);
    case PY_STR: return get_chars(cx, iterable);
    case PY_DICT ... PY_DICT_ITEMS: return get_table_items(cx, iterable);
    case PY_SET: case PY_FROZENSET:
        return py_set_get_size(iterable) > 1 ? py_get_set_items(cx, iterable)
                                             : get_table_items(cx, iterable);
    case PY_NDARRAY ... PY_SPARSE_VECTOR: return py_get_array_items(cx, iterable);
    case PY_BYTES: {
        py_value tuple = py_new_tuple(cx, py_get_size(iterable));
        for (int64_t i = 0; i < py_get_size(tuple); i++)
            tuple.items[i] = py_make_int(iterable.bytes[i]);
        return py_get_span(tuple);
    }
    default: py_raise(cx, PY_TYPE_ERROR); return (py_span){(py_value *)cx->top, 0};
    }
}

py_span py_get_unordered_items(py_context *cx, py_value iterable) {
    if (py_is_any(iterable, PY_SETS)) return get_table_items(cx, iterable);
    return py_get_items(cx, iterable);
}

int64_t py_row_find_field(py_context *cx, py_value row, py_value name) {
    py_value names = row.items[-1];
    for (int64_t index = 0; index < py_get_size(names); index++)
        if (py_is(names.items[index], PY_STR) && py_are_blocks_equal(names.items[index], name))
            return index;
    return -1;
}
