/* The methods of set and frozenset, and the operators of dict views.

   Each inserts and deletes items in the sequence that CPython does, since the order depends on it.
   A result is a PY_SET until it is complete, because a frozenset is assumed never to change. */
#include "containers.h"

PY_INLINE py_value finish_set(py_value set, py_value model) {
    return py_make_object(py_get_tag(model), set.object, 0);
}

void py_set_add(py_context *cx, py_value set, py_value item) {
    py_check_mutable(cx, set);
    py_insert_entry(cx, set.object, item);
}

static void insert_entries(py_context *cx, py_table *table, py_value source) {
    int64_t size = py_dict_get_size(source);
    py_table_entry *entries = py_dict_get_entries(source);
    if (!table->size) py_reserve_table(cx, table, size);
    for (int64_t i = 0; i < size; i++) py_insert_same_entry(cx, table, entries + i);
}

py_value py_set_update_in_place(py_context *cx, py_value value, py_value source) {
    py_check_mutable(cx, value);
    py_set *set = value.object;
    int64_t start = set->table.size;
    if (py_is_any(source, PY_SETS)) {
        if (source.object == set || !py_set_get_size(source)) return value;
        insert_entries(cx, &set->table, source);
        py_record_step(cx, set, PY_STEP_MERGE, source, start);
    } else if (py_is(source, PY_DICT)) {
        py_record_step(cx, set, PY_STEP_RESERVE, source, start);
        insert_entries(cx, &set->table, source);
    } else {
        py_span items = py_get_items(cx, source);
        if (!start) py_reserve_table(cx, &set->table, py_estimate_distinct_count(items.size));
        for (int64_t i = 0; i < items.size; i++) py_insert_entry(cx, &set->table, items.items[i]);
    }
    return value;
}

py_value py_set_create(py_context *cx, py_value iterable) {
    return py_set_update_in_place(cx, py_new_set(cx, PY_SET, 0), iterable);
}

py_value py_frozenset_create(py_context *cx, py_value iterable) {
    if (py_is(iterable, PY_FROZENSET)) return iterable;
    return py_make_object(PY_FROZENSET, py_set_create(cx, iterable).object, 0);
}

/* Returns whether `item` was in `set`. */
static bool discard_item(py_context *cx, py_value set, py_value item) {
    py_check_mutable(cx, set);
    py_table_entry *entry = py_find_entry(cx, set.object, item);
    if (entry) py_delete_set_entry(set.object, entry);
    return entry;
}

void py_set_discard(py_context *cx, py_value set, py_value item) { discard_item(cx, set, item); }

void py_set_remove(py_context *cx, py_value set, py_value item) {
    if (!discard_item(cx, set, item)) py_raise(cx, PY_KEY_ERROR);
}

py_value py_set_pop(py_context *cx, py_value set) {
    py_check_mutable(cx, set);
    if (!py_set_get_size(set)) return py_raise(cx, PY_KEY_ERROR);
    py_set_order *order = py_update_order(set.object);
    int64_t slot = py_set_find_slot(set, order->finger & order->mask);
    if (slot < 0) slot = py_set_find_slot(set, 0);
    py_value item = py_set_item_at(set, slot);
    discard_item(cx, set, item);
    order->finger = slot + 1;
    return item;
}

/* Moves the items of `source` to `target`. CPython keeps the index at which pop() resumes. */
static py_value replace_items(py_context *cx, py_value target, py_value source) {
    py_check_mutable(cx, target);
    py_set *set = target.object;
    int64_t finger = set->order.finger, version = set->table.version;
    *set = *(py_set *)source.object;
    set->order.finger = finger, set->table.version = version + 1;
    return target;
}

void py_set_clear(py_context *cx, py_value set) {
    replace_items(cx, set, py_new_set(cx, PY_SET, 0));
}

/* Returns the items of the set `source` whose presence in the table `filter` is `is_present`. */
static py_value filter_set(py_context *cx, py_value source, py_value filter, bool is_present) {
    int64_t size = py_set_get_size(source);
    py_value result = py_new_set(cx, PY_SET, py_estimate_distinct_count(size));
    py_table_entry *entries = py_dict_get_entries(source);
    for (int64_t i = 0; i < size; i++)
        if (!py_find_same_entry(cx, filter.object, entries + i) != is_present)
            py_insert_same_entry(cx, result.object, entries + i);
    py_record_step(cx, result.object, PY_STEP_VISIT, source, 0);
    return result;
}

/* Returns the items of `iterable` that are in `container`. */
static py_value select_members(py_context *cx, py_value iterable, py_value container) {
    py_value result = py_new_set(cx, PY_SET, 0);
    py_span items = py_get_items(cx, iterable);
    for (int64_t i = 0; i < items.size; i++)
        if (py_has_member(cx, container, items.items[i])) py_set_add(cx, result, items.items[i]);
    return result;
}

/* --- Binary operations. `a` is a set or a frozenset, and `b` is any iterable. --- */

py_value py_set_intersect(py_context *cx, py_value a, py_value b) {
    py_value result;
    if (!py_is_any(b, PY_SETS)) result = select_members(cx, b, a);
    else if (a.object == b.object) result = py_set_create(cx, a);
    else if (py_set_get_size(b) > py_set_get_size(a)) result = filter_set(cx, a, b, true);
    else result = filter_set(cx, b, a, true);
    return finish_set(result, a);
}

py_value py_set_intersect_in_place(py_context *cx, py_value a, py_value b) {
    return replace_items(cx, a, py_set_intersect(cx, a, b));
}

py_value py_set_subtract_in_place(py_context *cx, py_value a, py_value b) {
    py_check_mutable(cx, a);
    if (a.object == b.object) return py_set_clear(cx, a), a;
    if (py_is_any(b, PY_SETS) && py_set_get_size(b) > py_set_get_size(a))
        b = filter_set(cx, a, b, true);
    py_span items = py_get_unordered_items(cx, b);
    for (int64_t i = 0; i < items.size; i++) discard_item(cx, a, items.items[i]);
    py_purge_order(a.object);
    return a;
}

py_value py_set_subtract(py_context *cx, py_value a, py_value b) {
    if (py_is_any(b, PY_SETS | PY_BIT(PY_DICT)) && py_set_get_size(a) >> 2 <= py_dict_get_size(b))
        return finish_set(filter_set(cx, a, b, false), a);
    return finish_set(py_set_subtract_in_place(cx, py_set_create(cx, a), b), a);
}

py_value py_set_toggle_in_place(py_context *cx, py_value a, py_value b) {
    py_check_mutable(cx, a);
    if (a.object == b.object) return py_set_clear(cx, a), a;
    if (!py_is_any(b, PY_SETS | PY_BIT(PY_DICT))) b = py_set_create(cx, b);
    py_span items = py_get_items(cx, b);
    for (int64_t i = 0; i < items.size; i++)
        if (!discard_item(cx, a, items.items[i])) py_set_add(cx, a, items.items[i]);
    return a;
}

void py_set_symmetric_difference_update(py_context *cx, py_value a, py_value b) {
    py_set_toggle_in_place(cx, a, b);
}

py_value py_set_symmetric_difference(py_context *cx, py_value a, py_value b) {
    return finish_set(py_set_toggle_in_place(cx, py_set_create(cx, b), a), a);
}

py_value py_set_union(py_context *cx, py_value set, py_value others) {
    py_value result = py_set_create(cx, set);
    for (int64_t i = 0; i < py_get_size(others); i++)
        if (!py_is_any(others.items[i], PY_SETS) || others.items[i].object != set.object)
            py_set_update_in_place(cx, result, others.items[i]);
    return finish_set(result, set);
}

py_value py_set_unite(py_context *cx, py_value a, py_value b) {
    return py_set_union(cx, a, py_make_object(PY_TUPLE, &b, 1));
}

bool py_set_is_disjoint(py_context *cx, py_value a, py_value b) {
    if (py_is_any(a, PY_SETS) && py_is_any(b, PY_SETS) && py_set_get_size(b) > py_set_get_size(a))
        return py_set_is_disjoint(cx, b, a);
    py_span items = py_get_unordered_items(cx, b);
    for (int64_t i = 0; i < items.size; i++)
        if (py_has_member(cx, a, items.items[i])) return false;
    return true;
}

bool py_set_is_subset(py_context *cx, py_value a, py_value b) {
    return py_is_subset(cx, a, py_is_any(b, PY_SETS) ? b : py_set_create(cx, b));
}

bool py_set_is_superset(py_context *cx, py_value a, py_value b) {
    return py_is_subset(cx, py_is_any(b, PY_SETS) ? b : py_set_create(cx, b), a);
}

/* --- Methods that take a tuple of iterables --- */

void py_set_update(py_context *cx, py_value set, py_value others) {
    for (int64_t i = 0; i < py_get_size(others); i++)
        py_set_update_in_place(cx, set, others.items[i]);
}

py_value py_set_intersection(py_context *cx, py_value set, py_value others) {
    if (!py_get_size(others)) return py_set_union(cx, set, others);
    for (int64_t i = 0; i < py_get_size(others); i++)
        set = py_set_intersect(cx, set, others.items[i]);
    return set;
}

void py_set_intersection_update(py_context *cx, py_value set, py_value others) {
    replace_items(cx, set, py_set_intersection(cx, set, others));
}

void py_set_difference_update(py_context *cx, py_value set, py_value others) {
    for (int64_t i = 0; i < py_get_size(others); i++)
        py_set_subtract_in_place(cx, set, others.items[i]);
}

py_value py_set_difference(py_context *cx, py_value set, py_value others) {
    int64_t count = py_get_size(others);
    if (!count) return py_set_union(cx, set, others);
    py_value result = py_set_subtract(cx, set, others.items[0]);
    py_set_difference_update(cx, py_make_object(PY_SET, result.object, 0),
                             py_make_object(PY_TUPLE, others.items + 1, count - 1));
    return result;
}

/* --- Operators of views. One operand is a view of keys or items, and the other is iterable. --- */

static py_value convert_operand(py_context *cx, py_value operand) {
    bool is_plain_dict = py_is(operand, PY_DICT_KEYS) && py_get_viewed_tag(operand) == PY_DICT;
    return py_set_create(cx, is_plain_dict ? py_make_object(PY_DICT, operand.object, 0) : operand);
}

py_value py_view_unite(py_context *cx, py_value a, py_value b) {
    return py_set_update_in_place(cx, convert_operand(cx, a), b);
}

py_value py_view_subtract(py_context *cx, py_value a, py_value b) {
    return py_set_subtract_in_place(cx, convert_operand(cx, a), b);
}

py_value py_view_symmetric_difference(py_context *cx, py_value a, py_value b) {
    if (py_is(a, PY_DICT_ITEMS) && py_is(b, PY_DICT_ITEMS))
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return py_set_toggle_in_place(cx, convert_operand(cx, a), b);
}

py_value py_view_intersect(py_context *cx, py_value a, py_value b) {
    py_value view = py_is_any(a, PY_SET_VIEWS) ? a : b, other = py_is_any(a, PY_SET_VIEWS) ? b : a;
    int64_t size = py_dict_get_size(view);
    if (py_is(other, PY_SET) ? size <= py_set_get_size(other)
                             : py_is_any(other, PY_SET_VIEWS) && size < py_dict_get_size(other))
        return select_members(cx, view, other);
    return select_members(cx, other, view);
}
