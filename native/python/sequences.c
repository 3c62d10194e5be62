/* Lists, tuples and Rows. */
#include "containers.h"

PY_INLINE void copy_items(py_value *target, const py_value *source, int64_t count) {
    if (count > 4) memcpy(target, source, count * sizeof *target);
    else
        for (int64_t i = 0; i < count; i++) py_copy_bytes(target + i, source + i, sizeof *target);
}

PY_INLINE py_value *join_spans(py_context *cx, py_span first, py_span second) {
    py_value *items = py_allocate_array(cx, first.size + second.size, sizeof *items);
    copy_items(items, first.items, first.size);
    copy_items(items + first.size, second.items, second.size);
    return items;
}

/* Returns a list of `items` if `model` is a list, and else a tuple. */
PY_INLINE py_value wrap_like(py_context *cx, py_value model, py_value *items, int64_t size) {
    return py_is(model, PY_LIST) ? py_wrap_items(cx, items, size)
                                 : py_make_object(PY_TUPLE, items, size);
}

py_value py_list_create(py_context *cx, py_value iterable) {
    py_span span = py_get_items(cx, iterable);
    bool is_borrowed = py_is_any(iterable, PY_TUPLES | PY_BIT(PY_ITERATOR) | PY_BIT(PY_LIST));
    py_value *items = is_borrowed ? join_spans(cx, span, (py_span){0}) : (py_value *)span.items;
    return py_wrap_items(cx, items, span.size);
}

py_value py_tuple_create(py_context *cx, py_value iterable) {
    py_span span = py_get_items(cx, iterable);
    if (py_is(iterable, PY_LIST)) span.items = join_spans(cx, span, (py_span){0});
    return py_make_object(PY_TUPLE, span.items, span.size);
}

py_value py_sequence_concatenate(py_context *cx, py_value a, py_value b) {
    py_span first = py_get_span(a), second = py_get_span(b);
    return wrap_like(cx, a, join_spans(cx, first, second), first.size + second.size);
}

py_value py_sequence_repeat(py_context *cx, py_value sequence, int64_t count) {
    py_span span = py_get_span(sequence);
    if (count < 0 || !span.size) count = 0;
    py_value *items = py_allocate_array(cx, count, span.size * sizeof *items);
    if (span.size == 1) {
        typedef uint64_t value_bits __attribute__((vector_size(16), aligned(8)));
        value_bits item = {span.items->integer, span.items->meta};
#pragma GCC unroll 4
        for (int64_t i = 0; i < count; i++) ((value_bits *)items)[i] = item;
    } else
        for (int64_t i = 0; i < count; i++)
            copy_items(items + i * span.size, span.items, span.size);
    return wrap_like(cx, sequence, items, count * span.size);
}

py_value py_sequence_repeat_reflected(py_context *cx, int64_t count, py_value sequence) {
    return py_sequence_repeat(cx, sequence, count);
}

py_value py_list_repeat_in_place(py_context *cx, py_value list, int64_t count) {
    py_check_mutable(cx, list);
    *list.list = *py_sequence_repeat(cx, list, count).list;
    return list;
}

/* --- Slices --- */

typedef struct {
    int64_t start, step, count;
} slice_range;

PY_INLINE int64_t clamp_index(int64_t index, int64_t size, int64_t low, int64_t high) {
    index = py_wrap_item_index(index, size);
    return index < low ? low : index > high ? high : index;
}

/* Returns false, and raises, if `step` is 0. */
PY_INLINE bool resolve_slice(py_context *cx, slice_range *range, int64_t size, py_value start,
                             py_value stop, py_value step) {
    int64_t stride = py_is(step, PY_NONE) ? 1 : step.integer;
    if (!stride)
        return py_raise_message(cx, PY_VALUE_ERROR, PY_LITERAL("slice step cannot be zero")), false;
    int64_t low = stride < 0 ? -1 : 0, high = size + low;
    int64_t first = stride < 0 ? high : low, end = stride < 0 ? low : high;
    if (!py_is(start, PY_NONE)) first = clamp_index(start.integer, size, low, high);
    if (!py_is(stop, PY_NONE)) end = clamp_index(stop.integer, size, low, high);
    int64_t count = stride < 0 ? first - end : end - first;
    if (count <= 0) count = 0;
    else if (stride != 1)
        count = (count - 1) / (stride < 0 ? -(uint64_t)stride : (uint64_t)stride) + 1;
    *range = (slice_range){first, stride, count};
    return true;
}

py_value py_sequence_get_slice(py_context *cx, py_value sequence, py_value start, py_value stop,
                               py_value step) {
    py_span span = py_get_span(sequence);
    slice_range range;
    if (!resolve_slice(cx, &range, span.size, start, stop, step)) return py_make_none();
    if (range.step == 1 && !py_is(sequence, PY_LIST))
        return py_make_object(PY_TUPLE, span.items + range.start, range.count);
    py_value *items = py_allocate_array(cx, range.count, sizeof *items);
    if (range.step == 1) copy_items(items, span.items + range.start, range.count);
    else
        for (int64_t i = 0; i < range.count; i++)
            items[i] = span.items[range.start + i * range.step];
    return wrap_like(cx, sequence, items, range.count);
}

/* Replaces `count` items of `list` from `start`. `items` must not be in `list`. */
static void splice_list(py_context *cx, py_list *list, int64_t start, int64_t count,
                        py_span items) {
    int64_t size = list->size - count + items.size, tail_size = list->size - start - count;
    if (size > list->capacity) py_reserve_list(cx, list, size);
    if (!start && !items.size) list->items += count, list->capacity -= count; /* a queue's pop(0) */
    else if (count != items.size)
        memmove(list->items + start + items.size, list->items + start + count,
                tail_size * sizeof(py_value));
    copy_items(list->items + start, items.items, items.size);
    list->size = size;
}

void py_list_set_slice(py_context *cx, py_value list, py_value start, py_value stop, py_value step,
                       py_value iterable) {
    py_check_mutable(cx, list);
    slice_range range;
    if (!resolve_slice(cx, &range, list.list->size, start, stop, step)) return;
    py_span items = py_get_items(cx, iterable);
    if (iterable.object == list.object) items.items = join_spans(cx, items, (py_span){0});
    if (range.step == 1) splice_list(cx, list.list, range.start, range.count, items);
    else if (items.size != range.count) py_raise(cx, PY_VALUE_ERROR);
    else
        for (int64_t i = 0; i < range.count; i++)
            list.list->items[range.start + i * range.step] = items.items[i];
}

void py_list_delete_slice(py_context *cx, py_value value, py_value start, py_value stop,
                          py_value step) {
    py_check_mutable(cx, value);
    py_list *list = value.list;
    slice_range range;
    if (!resolve_slice(cx, &range, list->size, start, stop, step)) return;
    if (range.step == 1) return splice_list(cx, list, range.start, range.count, (py_span){0});
    for (int64_t i = 0; i < range.count; i++)
        list->items[range.start + i * range.step] = py_make_unbound();
    int64_t size = 0;
    for (int64_t i = 0; i < list->size; i++)
        if (!py_is(list->items[i], PY_UNBOUND)) list->items[size++] = list->items[i];
    list->size = size;
}

/* --- Searches --- */

#define PLAIN_SCALARS (PY_BIT(PY_NONE) | PY_SMALL_INTS | PY_BIT(PY_FLOAT) | PY_BIT(PY_STR))

/* Returns the index of the first `item` in `span` from `start`, or -1. */
PY_INLINE int64_t find_item(py_context *cx, py_span span, py_value item, int64_t start) {
    int64_t size = py_get_size(item);
    uint8_t first_byte = py_is(item, PY_STR) && size ? item.bytes[0] : 0;
    for (int64_t i = start; i < span.size; i++) {
        py_value other = span.items[i];
        if (py_is(item, PY_STR) && py_is(other, PY_STR)) {
            /* The size and the first byte share one branch, which is then predictable. */
            int64_t other_size = py_get_size(other);
            if (other_size && ((size ^ other_size) | (other.bytes[0] ^ first_byte))) continue;
            if (py_are_blocks_equal(other, item)) return i;
        } else if (py_is(item, PY_INT) && py_is(other, PY_INT)) {
            if (other.integer == item.integer) return i;
        } else if ((py_is(item, PY_NONE) && py_is_any(other, PLAIN_SCALARS)) ||
                   (py_is(other, PY_NONE) && py_is_any(item, PLAIN_SCALARS))) {
            if (py_get_tag(other) == py_get_tag(item)) return i;
        } else if (py_is_same_or_equal(cx, other, item))
            return i;
    }
    return -1;
}

/* The item before the first of an indexed constant is a dict whose keys are its items. */
enum { INDEXED = 1 << 10, MIN_INDEXED_SIZE = 8 };

py_value py_load_sequence(py_context *cx, py_tag tag, py_span parts) {
    py_value *items = (py_value *)parts.items;
    bool is_indexed = parts.size >= MIN_INDEXED_SIZE && parts.size <= 1 << 20;
    for (int64_t i = 0; is_indexed && i < parts.size; i++)
        is_indexed = py_is(items[i], PY_STR) || py_is(items[i], PY_NONE) ||
                     (py_is(items[i], PY_INT) && parts.size < 4096);
    if (is_indexed) {
        py_value index = py_new_dict(cx, PY_DICT, parts.size);
        for (int64_t i = 0; i < parts.size; i++) py_dict_set(cx, index, items[i], py_make_none());
        items = join_spans(cx, (py_span){&index, 1}, parts) + 1;
    }
    py_value sequence = wrap_like(cx, py_make_inline(tag, 0), items, parts.size);
    sequence.meta |= (is_indexed ? INDEXED : 0) | (tag == PY_LIST ? PY_SHARED : 0);
    return sequence;
}

bool py_sequence_contains(py_context *cx, py_value container, py_value item) {
    if (container.meta & INDEXED && (py_is(container, PY_TUPLE) || container.meta & PY_SHARED) &&
        (py_is(item, PY_STR) || py_is(item, PY_INT)))
        return py_dict_find(cx, py_get_span(container).items[-1], item);
    if (py_is(container, PY_ROW) && !py_is(container.items[-1], PY_NONE))
        container = container.items[-1];
    py_span span =
        py_is(container, PY_DICT_VALUES) ? py_get_items(cx, container) : py_get_span(container);
    return find_item(cx, span, item, 0) >= 0;
}

int64_t py_sequence_count(py_context *cx, py_value sequence, py_value item) {
    int64_t count = 0;
    for (int64_t i = -1; (i = find_item(cx, py_get_span(sequence), item, i + 1)) >= 0;) count++;
    return count;
}

int64_t py_sequence_index(py_context *cx, py_value sequence, py_value item, int64_t start,
                          int64_t stop) {
    py_span span = py_get_span(sequence);
    start = clamp_index(start, span.size, 0, span.size);
    span.size = clamp_index(stop, span.size, 0, span.size);
    int64_t index = find_item(cx, span, item, start);
    if (index < 0) py_raise(cx, PY_VALUE_ERROR);
    return index;
}

/* --- Methods that change a list --- */

py_value py_list_extend_in_place(py_context *cx, py_value value, py_value iterable) {
    py_check_mutable(cx, value);
    py_list *list = value.list;
    py_span items = py_get_items(cx, iterable); /* these stay valid if the list moves */
    if (list->size + items.size > list->capacity)
        py_reserve_list(cx, list, list->size + items.size);
    copy_items(list->items + list->size, items.items, items.size);
    list->size += items.size;
    return value;
}

void py_list_extend(py_context *cx, py_value list, py_value iterable) {
    py_list_extend_in_place(cx, list, iterable);
}

void py_list_insert(py_context *cx, py_value list, int64_t index, py_value item) {
    py_check_mutable(cx, list);
    if (cx->exception) return;
    int64_t size = list.list->size;
    splice_list(cx, list.list, clamp_index(index, size, 0, size), 0, (py_span){&item, 1});
}

py_value py_list_pop(py_context *cx, py_value list, int64_t index) {
    py_check_mutable(cx, list);
    if (!py_is_index_valid(index, list.list->size)) return py_raise(cx, PY_INDEX_ERROR);
    index = py_wrap_item_index(index, list.list->size);
    py_value item = list.list->items[index];
    splice_list(cx, list.list, index, 1, (py_span){0});
    return item;
}

void py_list_delete_item(py_context *cx, py_value list, int64_t index) {
    py_list_pop(cx, list, index);
}

void py_list_remove(py_context *cx, py_value list, py_value item) {
    int64_t index = py_sequence_index(cx, list, item, 0, INT64_MAX);
    if (index >= 0) py_list_pop(cx, list, index);
}

void py_list_reverse(py_context *cx, py_value list) {
    py_check_mutable(cx, list);
    py_value *items = list.list->items;
    for (int64_t low = 0, high = list.list->size - 1; low < high; low++, high--) {
        py_value item = items[low];
        items[low] = items[high], items[high] = item;
    }
}

/* --- Rows and named tuples --- */

/* A missing field raises PySpark's own exception class, so it falls back. */
py_value py_row_get_field(py_context *cx, py_value row, py_value name) {
    int64_t index = py_is(name, PY_STR) ? py_row_find_field(cx, row, name) : -1;
    if (index < 0 || index >= py_get_size(row)) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return row.items[index];
}

static py_value convert_rows(py_context *cx, py_value value);

py_value py_row_convert_to_dict(py_context *cx, py_value row, bool is_recursive) {
    py_value names = row.items[-1];
    if (py_is(names, PY_NONE)) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    py_value dict = py_new_dict(cx, PY_DICT, py_get_size(row));
    for (int64_t i = 0; i < py_get_size(names) && i < py_get_size(row); i++)
        py_dict_set(cx, dict, names.items[i],
                    is_recursive ? convert_rows(cx, row.items[i]) : row.items[i]);
    return dict;
}

/* Returns `value` with a dict for each Row in it. */
static py_value convert_rows(py_context *cx, py_value value) {
    py_enter(cx);
    if (py_is(value, PY_ROW)) value = py_row_convert_to_dict(cx, value, true);
    else if (py_is(value, PY_LIST)) {
        value = py_list_create(cx, value);
        for (int64_t i = 0; i < value.list->size; i++)
            value.list->items[i] = convert_rows(cx, value.list->items[i]);
    } else if (py_is_any(value, PY_DICTS)) {
        value = py_copy_dict(cx, PY_DICT, value);
        py_table_entry *entries = py_dict_get_entries(value);
        for (int64_t i = 0; i < py_dict_get_size(value); i++)
            entries[i].value = convert_rows(cx, entries[i].value);
    }
    py_leave(cx);
    return value;
}
