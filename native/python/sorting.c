/* Stable sorting, binary search and heaps.

   Keys that have a consistent order give one result with any stable sort, and raise TypeError in
   all or none. For other keys, such as NaN, the result depends on the sequence of comparisons,
   which is reproduced for the short lists that CPython sorts by binary insertion. */
#include "containers.h"

enum { MAX_INSERTION_SIZE = 63, RANK_BITS = 5, MAX_RANK_SIZE = 1 << RANK_BITS };

typedef struct {
    uint64_t prefix; /* if two prefixes differ, they order their keys */
    int64_t index;
} sort_record;

/* --- Sorting by comparison --- */

PY_INLINE bool is_key_less(py_context *cx, const py_value *keys, sort_record a, sort_record b) {
    return !cx->exception && py_compare(cx, keys[a.index], keys[b.index], PY_LT);
}

static void reverse_records(sort_record *records, int64_t count) {
    for (int64_t low = 0, high = count - 1; low < high; low++, high--) {
        sort_record record = records[low];
        records[low] = records[high], records[high] = record;
    }
}

static int64_t extend_run(py_context *cx, const py_value *keys, sort_record *records, int64_t count,
                          int64_t size) {
    while (size < count && !is_key_less(cx, keys, records[size], records[size - 1])) size++;
    return size;
}

/* Returns the size of the first ascending run, after reversing a descending one stably. */
static int64_t find_run(py_context *cx, const py_value *keys, sort_record *records, int64_t count) {
    int64_t size = extend_run(cx, keys, records, count, 1);
    if (size >= count || (size > 1 && is_key_less(cx, keys, records[0], records[size - 1])))
        return size;
    reverse_records(records, size);
    int64_t tie_start = size++;
    for (; size < count; size++)
        if (is_key_less(cx, keys, records[size], records[size - 1]))
            reverse_records(records + tie_start, size - tie_start), tie_start = size;
        else if (is_key_less(cx, keys, records[size - 1], records[size])) break;
    reverse_records(records + tie_start, size - tie_start);
    reverse_records(records, size);
    return extend_run(cx, keys, records, count, size);
}

static void sort_by_comparison(py_context *cx, const py_value *keys, sort_record *records,
                               sort_record *scratch, int64_t count) {
    if (count > MAX_INSERTION_SIZE) {
        int64_t middle = count / 2, left = 0, right = middle;
        sort_by_comparison(cx, keys, records, scratch, middle);
        sort_by_comparison(cx, keys, records + middle, scratch, count - middle);
        memcpy(scratch, records, middle * sizeof *records);
        for (sort_record *next = records; left < middle;)
            *next++ = right < count && is_key_less(cx, keys, records[right], scratch[left])
                          ? records[right++]
                          : scratch[left++];
        return;
    }
    for (int64_t size = find_run(cx, keys, records, count); size < count; size++) {
        sort_record record = records[size];
        int64_t low = 0;
        for (int64_t high = size; low < high;) {
            int64_t middle = (low + high) / 2;
            if (is_key_less(cx, keys, record, records[middle])) high = middle;
            else low = middle + 1;
        }
        memmove(records + low + 1, records + low, (size - low) * sizeof record);
        records[low] = record;
    }
}

/* --- Sorting by prefix, without unpredictable branches --- */

/* Writes `source` in order to `target`. The rank of a record is the number of smaller ones, counted
   in vectors from the most significant bits in which the prefixes differ. */
static void sort_by_rank(const sort_record *source, sort_record *target, int64_t count) {
    typedef int32_t lanes __attribute__((vector_size(16)));
    union {
        int32_t scalars[MAX_RANK_SIZE];
        lanes vectors[MAX_RANK_SIZE / 4];
    } keys;
    uint64_t min_prefix = UINT64_MAX, max_prefix = 0;
    for (int64_t i = 0; i < count; i++) {
        uint64_t prefix = source[i].prefix;
        min_prefix = prefix < min_prefix ? prefix : min_prefix;
        max_prefix = prefix > max_prefix ? prefix : max_prefix;
    }
    int shift = __builtin_clzll((max_prefix - min_prefix) | 1);
    keys.vectors[(count - 1) / 4] = (lanes){0};
    for (int64_t i = 0; i < count; i++)
        keys.scalars[i] =
            (source[i].prefix - min_prefix) << shift >> (33 + RANK_BITS) << RANK_BITS | i;
    for (int64_t start = 0; start < count; start += 4) {
        lanes group = keys.vectors[start / 4], ranks = {0};
#pragma GCC unroll 4
        for (int64_t i = 0; i < count; i++) ranks -= keys.scalars[i] < group;
        for (int64_t i = start; i < start + 4 && i < count; i++)
            target[ranks[i - start]] = source[i];
    }
    /* Only records that differ in none of those bits can still be out of order. */
    for (int64_t i = 1; i < count; i++)
        for (int64_t j = i; j && target[j].prefix < target[j - 1].prefix; j--)
            reverse_records(target + j - 1, 2);
}

/* Writes `source` in order to `target`, which must start with the same records. */
static void sort_by_prefix(sort_record *source, sort_record *target, int64_t count) {
    if (count <= MAX_RANK_SIZE) return sort_by_rank(source, target, count);
    sort_record *left = source, *middle = source + count / 2, *end = source + count;
    sort_record *right = middle;
    sort_by_prefix(target, source, count / 2);
    sort_by_prefix(target + count / 2, middle, end - middle);
    if (middle[-1].prefix > middle->prefix)
        while (left < middle && right < end) {
            bool is_right = right->prefix < left->prefix;
            *target++ = *(is_right ? right : left);
            right += is_right, left += !is_right;
        }
    while (left < middle) *target++ = *left++;
    while (right < end) *target++ = *right++;
}

#define FLOATS (PY_BIT(PY_FLOAT) | PY_BIT(PY_NP_FLOAT32) | PY_BIT(PY_NP_FLOAT64))
#define INTS (PY_SMALL_INTS | PY_BIT(PY_NP_BOOL) | PY_BIT(PY_NP_INT32) | PY_BIT(PY_NP_INT64))
#define PYTHON_NUMBERS (PY_SMALL_INTS | PY_BIT(PY_FLOAT) | PY_BIT(PY_BIGINT) | PY_BIT(PY_DECIMAL))

/* Returns the tags in `keys` and their items. PY_UNBOUND stands for a NaN. */
static uint64_t collect_tags(py_context *cx, py_span keys) {
    uint64_t tags = 0;
    py_enter(cx);
    for (int64_t i = 0; i < keys.size; i++) {
        py_value key = keys.items[i];
        tags |= PY_BIT(py_get_tag(key));
        if (py_is_any(key, PY_TUPLES | PY_BIT(PY_LIST))) tags |= collect_tags(cx, py_get_span(key));
        else if (py_is_any(key, FLOATS) ? key.real != key.real
                                        : py_is(key, PY_DECIMAL) && py_compare(cx, key, key, PY_NE))
            tags |= PY_BIT(PY_UNBOUND);
    }
    py_leave(cx);
    return tags;
}

static bool is_order_consistent(uint64_t tags) {
    /* NumPy rounds one operand to the type of the other, so a mixture is not transitive. */
    uint64_t numbers = tags & (FLOATS | INTS | PYTHON_NUMBERS);
    if (numbers & ~PYTHON_NUMBERS && numbers & (numbers - 1)) return false;
    return !(tags & PY_BIT(PY_UNBOUND)) && tags < PY_BIT(PY_DICT);
}

PY_INLINE uint64_t get_float_prefix(double value) {
    uint64_t bits = py_make_float(value + 0.0).integer; /* the sum turns -0.0 into 0.0 */
    return bits ^ ((int64_t)bits >> 63 | (uint64_t)1 << 63);
}

PY_INLINE uint64_t get_block_prefix(py_value block) {
    int64_t size = py_get_size(block);
    return __builtin_bswap64(size >= 8 ? py_load_word(block.bytes)
                                       : py_load_partial_word(block.bytes, size));
}

/* The low byte of a SIZED_PREFIX is a string's size, or 8 if the other bytes omit part of it. */
typedef enum { NO_PREFIX, PARTIAL_PREFIX, SIZED_PREFIX, EXACT_PREFIX } prefix_kind;

/* Sets each prefix in one pass if all keys have `tag`, which is that of int, float or str. */
PY_INLINE prefix_kind set_uniform_prefixes(const py_value *keys, sort_record *records,
                                           int64_t count, py_tag tag) {
    for (int64_t i = 0; i < count; i++) {
        py_value key = keys[records[i].index];
        if (!py_is(key, tag) || (tag == PY_FLOAT && key.real != key.real)) return NO_PREFIX;
        int64_t size = py_get_size(key) < 8 ? py_get_size(key) : 8;
        records[i].prefix = tag == PY_INT     ? key.integer ^ (uint64_t)1 << 63
                            : tag == PY_FLOAT ? get_float_prefix(key.real)
                                              : (get_block_prefix(key) & ~(uint64_t)255) | size;
    }
    return tag == PY_STR ? SIZED_PREFIX : EXACT_PREFIX;
}

/* Sets each prefix from the key, or from its first item if `is_nested`. */
PY_INLINE prefix_kind set_prefixes(const py_value *keys, sort_record *records, int64_t count,
                                   bool is_nested) {
    uint64_t tags = 0;
    for (int64_t i = 0; i < count; i++) {
        if (is_nested && !(py_is_any(keys[i], PY_TUPLES) && py_get_size(keys[i]))) return NO_PREFIX;
        tags |= PY_BIT(py_get_tag(is_nested ? keys[i].items[0] : keys[i]));
    }
    bool is_block = tags == PY_BIT(PY_STR) || tags == PY_BIT(PY_BYTES);
    if (!is_block && tags & ~(INTS | FLOATS)) return NO_PREFIX;
    bool is_exact = !is_nested && !is_block && !(tags & INTS && tags & FLOATS);
    for (int64_t i = 0; i < count; i++) {
        py_value key = is_nested ? keys[records[i].index].items[0] : keys[records[i].index];
        uint64_t prefix = key.integer ^ (uint64_t)1 << 63;
        if (is_block) prefix = get_block_prefix(key);
        else if (tags & FLOATS)
            prefix = get_float_prefix(py_is_any(key, FLOATS) ? key.real : (double)key.integer);
        records[i].prefix = prefix;
    }
    return is_exact ? EXACT_PREFIX : PARTIAL_PREFIX;
}

/* Returns a list of `items` in the order of `keys`. If those have no consistent order, it falls
   back for over `max_inconsistent_size` items. */
static py_value sort_items(py_context *cx, py_span items, const py_value *keys, bool is_reversed,
                           int64_t max_inconsistent_size) {
    int64_t count = items.size;
    sort_record *records = py_allocate_array(cx, count, sizeof *records);
    sort_record *scratch = py_allocate_array(cx, count, sizeof *records);
    for (int64_t i = 0; i < count; i++)
        records[i] = (sort_record){0, is_reversed ? count - 1 - i : i};
    py_tag tag = count > 1 ? py_get_tag(keys[0]) : PY_NONE;
    prefix_kind kind = tag == PY_STR     ? set_uniform_prefixes(keys, records, count, PY_STR)
                       : tag == PY_INT   ? set_uniform_prefixes(keys, records, count, PY_INT)
                       : tag == PY_FLOAT ? set_uniform_prefixes(keys, records, count, PY_FLOAT)
                                         : NO_PREFIX;
    if (kind == NO_PREFIX && count > 1) {
        if (is_order_consistent(collect_tags(cx, (py_span){keys, count})))
            kind = py_is_any(keys[0], PY_TUPLES) ? set_prefixes(keys, records, count, true)
                                                 : set_prefixes(keys, records, count, false);
        else if (count > max_inconsistent_size) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    }
    if (kind != NO_PREFIX)
        sort_by_prefix(memcpy(scratch, records, count * sizeof *records), records, count);
    else if (count > 1) sort_by_comparison(cx, keys, records, scratch, count);
    for (int64_t start = 0; (kind == PARTIAL_PREFIX || kind == SIZED_PREFIX) && start < count - 1;
         start++) {
        uint64_t prefix = records[start].prefix, is_exact = kind == SIZED_PREFIX && !(prefix & 8);
        if ((records[start + 1].prefix ^ prefix) | is_exact) continue;
        int64_t end = start + 2;
        while (end < count && records[end].prefix == prefix) end++;
        sort_by_comparison(cx, keys, records + start, scratch, end - start);
        start = end - 1;
    }
    py_value *result = (py_value *)scratch;
    for (int64_t i = 0; i < count; i++)
        result[is_reversed ? count - 1 - i : i] = items.items[records[i].index];
    return py_wrap_items(cx, result, count);
}

/* --- Entries. `keys` is a list with a key for each item, or None if the items are the keys. --- */

static py_value sort_iterable(py_context *cx, py_value iterable, py_value keys, bool is_reversed,
                              int64_t max_inconsistent_size) {
    bool has_keys = !py_is(keys, PY_NONE);
    py_span items = has_keys ? py_get_items(cx, iterable) : py_get_unordered_items(cx, iterable);
    /* The items of a set are distinct, so a consistent order does not depend on the set's own. */
    if (!has_keys && py_is_any(iterable, PY_SETS) && !is_order_consistent(collect_tags(cx, items)))
        items = py_get_items(cx, iterable);
    return sort_items(cx, items, has_keys ? keys.list->items : items.items, is_reversed,
                      max_inconsistent_size);
}

py_value py_sort_iterable(py_context *cx, py_value iterable, py_value keys, bool is_reversed) {
    return sort_iterable(cx, iterable, keys, is_reversed, MAX_INSERTION_SIZE);
}

/* An exception would leave the list partly sorted, so it falls back. */
void py_list_sort(py_context *cx, py_value list, py_value keys, bool is_reversed) {
    py_check_mutable(cx, list);
    *list.list = *py_sort_iterable(cx, list, keys, is_reversed).list;
    if (cx->exception) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
}

/* Returns the first `count` items in sorted order. CPython compares other pairs, in a heap. */
py_value py_select_first(py_context *cx, py_value iterable, py_value keys, bool is_reversed,
                         int64_t count) {
    py_value list = sort_iterable(cx, iterable, keys, is_reversed, 1);
    if (cx->exception) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    if (count < list.list->size) list.list->size = count < 0 ? 0 : count;
    return list;
}

py_value py_counter_get_most_common(py_context *cx, py_value counter, py_value count) {
    py_value items = py_make_view(PY_DICT_ITEMS, counter);
    py_value counts = py_list_create(cx, py_make_view(PY_DICT_VALUES, counter));
    int64_t limit = py_is(count, PY_NONE) ? INT64_MAX : count.integer;
    return py_select_first(cx, items, counts, true, limit);
}

/* CPython's list is empty while its keys are computed. Returns a list of the items that it had. */
py_value py_list_detach_items(py_context *cx, py_value list) {
    py_check_mutable(cx, list);
    py_value items = py_wrap_items(cx, list.list->items, list.list->size);
    list.list->size = list.list->capacity = 0, list.list->items = (py_value *)items.list;
    return items;
}

void py_list_restore_items(py_context *cx, py_value list, py_value items) {
    if (list.list->items != (py_value *)items.list) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    *list.list = *items.list;
}

PY_INLINE bool is_item_less(py_context *cx, py_value a, py_value b) {
    if (py_is(a, PY_FLOAT) && py_is(b, PY_FLOAT)) return a.real < b.real;
    if (py_is(a, PY_INT) && py_is(b, PY_INT)) return a.integer < b.integer;
    return py_compare(cx, a, b, PY_LT);
}

int64_t py_bisect(py_context *cx, py_value sequence, py_value item, int64_t low, py_value bound,
                  bool is_right) {
    py_span span = py_get_span(sequence);
    int64_t high = py_is(bound, PY_NONE) ? span.size : bound.integer;
    if (low < 0 || high < 0 || high > span.size) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    while (low < high && !cx->exception) {
        int64_t middle = (low + high) / 2;
        bool is_before = is_right ? is_item_less(cx, item, span.items[middle])
                                  : !is_item_less(cx, span.items[middle], item);
        high = is_before ? middle : high, low = is_before ? low : middle + 1;
    }
    return low;
}

/* Stores `item` at `index` of a heap, or at an ancestor of it up to `root`. */
static void sift_to_root(py_context *cx, py_value *heap, int64_t root, int64_t index,
                         py_value item) {
    for (; index > root && is_item_less(cx, item, heap[(index - 1) / 2]); index = (index - 1) / 2)
        heap[index] = heap[(index - 1) / 2];
    heap[index] = item;
    if (cx->exception) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
}

/* Replaces the item at `root` with `item`, which sinks to a leaf and then rises, as in CPython. */
static void replace_root(py_context *cx, py_list *list, int64_t root, py_value item) {
    py_value *heap = list->items;
    int64_t index = root;
    for (int64_t child; (child = 2 * index + 1) < list->size && !cx->exception; index = child) {
        if (child + 1 < list->size) child += !is_item_less(cx, heap[child], heap[child + 1]);
        heap[index] = heap[child];
    }
    if (cx->exception) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    sift_to_root(cx, heap, root, index, item);
}

void py_heap_push(py_context *cx, py_value heap, py_value item) {
    py_check_mutable(cx, heap);
    py_append(cx, heap.list, item);
    sift_to_root(cx, heap.list->items, 0, heap.list->size - 1, item);
}

py_value py_heap_replace(py_context *cx, py_value heap, py_value item) {
    py_check_mutable(cx, heap);
    if (!heap.list->size) return py_raise(cx, PY_INDEX_ERROR);
    py_value smallest = heap.list->items[0];
    replace_root(cx, heap.list, 0, item);
    return smallest;
}

py_value py_heap_pop(py_context *cx, py_value heap) {
    py_check_mutable(cx, heap);
    if (!heap.list->size) return py_raise(cx, PY_INDEX_ERROR);
    py_value last = heap.list->items[--heap.list->size];
    return heap.list->size ? py_heap_replace(cx, heap, last) : last;
}

py_value py_heap_push_pop(py_context *cx, py_value heap, py_value item) {
    if (!heap.list->size || !is_item_less(cx, heap.list->items[0], item)) return item;
    return py_heap_replace(cx, heap, item);
}

void py_heapify(py_context *cx, py_value heap) {
    py_check_mutable(cx, heap);
    for (int64_t root = heap.list->size / 2 - 1; root >= 0; root--)
        replace_root(cx, heap.list, root, heap.list->items[root]);
}
