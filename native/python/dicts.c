/* The methods of dict, defaultdict, Counter and OrderedDict. */
#include "containers.h"

/* --- Construction --- */

py_value py_copy_dict(py_context *cx, py_tag tag, py_value source) {
    py_table *table = py_allocate(cx, sizeof *table);
    *table = *(py_table *)source.object;
    py_detach_table(cx, table);
    return py_make_object(tag, table, 0);
}

py_value py_dict_copy(py_context *cx, py_value dict) {
    return py_copy_dict(cx, py_get_tag(dict), dict);
}

/* Returns the key and the value in an item of the argument of dict(), or NULL after raising. */
static const py_value *unpack_pair(py_context *cx, py_value item) {
    py_span pair = py_get_items(cx, item);
    if (pair.size != 2) py_raise(cx, PY_VALUE_ERROR);
    return cx->exception ? NULL : pair.items;
}

py_value py_dict_update_in_place(py_context *cx, py_value dict, py_value source) {
    py_check_mutable(cx, dict);
    py_table *table = dict.object;
    if (py_is_any(source, PY_DICTS)) {
        py_table_entry *entries = py_dict_get_entries(source);
        int64_t size = py_dict_get_size(source);
        if (size > table->capacity) py_reserve_table(cx, table, size);
        for (int64_t i = 0; i < size; i++) {
            py_value value = entries[i].value;
            py_insert_same_entry(cx, table, entries + i)->value = value;
        }
        return dict;
    }
    /* dict() takes any object with the attribute `keys` for a mapping. */
    if (py_is_any(source, PY_BIT(PY_ROW) | PY_BIT(PY_NAMEDTUPLE)) &&
        py_row_find_field(cx, source, PY_LITERAL("keys")) >= 0)
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    py_span items = py_get_items(cx, source);
    if (!table->size) py_reserve_table(cx, table, items.size);
    const py_value *pair;
    for (int64_t i = 0; i < items.size && (pair = unpack_pair(cx, items.items[i])); i++)
        py_dict_set(cx, dict, pair[0], pair[1]);
    return dict;
}

void py_dict_update(py_context *cx, py_value dict, py_value source, py_value keywords) {
    py_dict_update_in_place(cx, dict, source);
    if (!py_is(keywords, PY_UNBOUND) && !cx->exception) py_dict_update_in_place(cx, dict, keywords);
}

py_value py_create_dict(py_context *cx, py_tag tag, py_value source, py_value keywords) {
    py_value dict = py_is_any(source, PY_DICTS)
                        ? py_copy_dict(cx, tag, source)
                        : py_dict_update_in_place(cx, py_new_dict(cx, tag, 1), source);
    if (py_is(keywords, PY_UNBOUND) || cx->exception) return dict;
    return py_dict_update_in_place(cx, dict, keywords);
}

py_value py_dict_merge(py_context *cx, py_value a, py_value b) {
    return py_dict_update_in_place(cx, py_dict_copy(cx, a), b);
}

py_value py_create_dict_from_keys(py_context *cx, py_tag tag, py_value keys, py_value value) {
    py_span items = py_get_items(cx, keys);
    py_value dict = py_new_dict(cx, tag, py_estimate_distinct_count(items.size));
    for (int64_t i = 0; i < items.size; i++) py_dict_set(cx, dict, items.items[i], value);
    return dict;
}

/* --- Items --- */

py_value py_dict_get_item(py_context *cx, py_value dict, py_value key) {
    py_value *value = py_dict_find(cx, dict, key);
    return value ? *value : py_raise(cx, PY_KEY_ERROR);
}

py_value py_dict_set_default(py_context *cx, py_value dict, py_value key, py_value default_value) {
    py_check_mutable(cx, dict);
    py_value *value = &py_insert_entry(cx, dict.object, key)->value;
    return py_is(*value, PY_UNBOUND) ? *value = default_value : *value;
}

py_value py_dict_pop(py_context *cx, py_value dict, py_value key, py_value default_value) {
    py_table_entry *entry = py_find_entry(cx, dict.object, key);
    if (!entry)
        return py_is(default_value, PY_UNBOUND) ? py_raise(cx, PY_KEY_ERROR) : default_value;
    py_check_mutable(cx, dict);
    py_delete_entry(dict.object, entry);
    return entry->value;
}

void py_dict_delete_item(py_context *cx, py_value dict, py_value key) {
    py_dict_pop(cx, dict, key, py_is(dict, PY_COUNTER) ? py_make_none() : py_make_unbound());
}

py_value py_dict_pop_item(py_context *cx, py_value dict, bool is_last) {
    py_check_mutable(cx, dict);
    py_table *table = dict.object;
    if (!table->size) return py_raise(cx, PY_KEY_ERROR);
    py_table_entry *entry = table->entries + (is_last ? table->end - 1 : table->start);
    py_value pair = py_make_pair(cx, entry->key, entry->value);
    py_delete_entry(table, entry);
    return pair;
}

py_value py_dict_pop_last_item(py_context *cx, py_value dict) {
    return py_dict_pop_item(cx, dict, true);
}

void py_dict_clear(py_context *cx, py_value dict) {
    py_check_mutable(cx, dict);
    py_clear_table(cx, dict.object);
}

void py_dict_move_to_end(py_context *cx, py_value dict, py_value key, bool is_last) {
    py_check_mutable(cx, dict);
    py_table *table = dict.object;
    py_table_entry *entry = py_find_entry(cx, table, key);
    if (!entry) return (void)py_raise(cx, PY_KEY_ERROR);
    py_table_entry moved = *entry;
    py_delete_entry(table, entry);
    py_value others = is_last ? py_make_none() : py_dict_copy(cx, dict);
    if (!is_last) py_clear_table(cx, table);
    py_insert_same_entry(cx, table, &moved)->value = moved.value;
    if (!is_last) py_dict_update_in_place(cx, dict, others);
}

/* --- defaultdict --- */

py_value py_defaultdict_create(py_context *cx, py_value factory, py_value sample) {
    py_value dict = py_new_dict(cx, PY_DEFAULTDICT, 0);
    ((py_table *)dict.object)->factory = py_is(factory, PY_NONE) ? PY_NONE : factory.integer;
    return dict;
}

/* `parts` has the tag of the default values, and then each key and value. */
py_value py_load_defaultdict(py_context *cx, py_span parts) {
    py_value dict = py_new_dict(cx, PY_DEFAULTDICT, parts.size / 2);
    ((py_table *)dict.object)->factory = parts.items[0].integer;
    for (int64_t i = 1; i < parts.size; i += 2)
        py_dict_set(cx, dict, parts.items[i], parts.items[i + 1]);
    return dict;
}

static py_value create_default(py_context *cx, py_tag tag) {
    switch (tag) {
    case PY_BOOL: case PY_INT: case PY_FLOAT: return py_make_inline(tag, 0);
    case PY_STR: return PY_LITERAL("");
    case PY_TUPLE: return py_new_tuple(cx, 0);
    case PY_LIST: return py_new_list(cx, 4);
    case PY_DICT: case PY_COUNTER: case PY_ORDEREDDICT: return py_new_dict(cx, tag, 1);
    case PY_SET: return py_new_set(cx, tag, 1);
    default: py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    }
}

py_value py_defaultdict_get_item(py_context *cx, py_value dict, py_value key) {
    py_table *table = dict.object;
    if (table->factory == PY_NONE) return py_dict_get_item(cx, dict, key);
    if (dict.meta & PY_SHARED) {
        py_value *value = py_dict_find(cx, dict, key);
        if (!value) py_fall_back(cx, PY_FALLBACK_MUTATION);
        return *value;
    }
    py_value *value = &py_insert_entry(cx, table, key)->value;
    return py_is(*value, PY_UNBOUND) ? *value = create_default(cx, table->factory) : *value;
}

/* --- Counter --- */

/* Returns a + sign * b. Only ints in 64 bits and floats are modeled. */
static py_value add_counts(py_context *cx, py_value a, py_value b, int sign) {
    if (py_is_any(a, PY_SMALL_INTS) && py_is_any(b, PY_SMALL_INTS)) {
        __int128 sum = a.integer + (__int128)sign * b.integer;
        return sum == (int64_t)sum ? py_make_int(sum) : py_box_wide_int(cx, sum);
    }
    uint64_t numbers = PY_SMALL_INTS | PY_BIT(PY_FLOAT);
    if (!py_is_any(a, numbers) || !py_is_any(b, numbers)) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    double left = py_is(a, PY_FLOAT) ? a.real : a.integer;
    double right = py_is(b, PY_FLOAT) ? b.real : b.integer;
    return py_make_float(sign > 0 ? left + right : left - right);
}

PY_INLINE void add_to_count(py_context *cx, py_value *count, py_value increment, int sign) {
    *count = add_counts(cx, py_is(*count, PY_UNBOUND) ? py_make_int(0) : *count, increment, sign);
}

/* Adds `sign` times the counts in `source`, which is a dict, an iterable or None. */
static void add_source(py_context *cx, py_value counter, py_value source, int sign) {
    py_check_mutable(cx, counter);
    py_table *table = counter.object;
    if (py_is_any(source, PY_DICTS)) {
        py_table_entry *entries = py_dict_get_entries(source);
        for (int64_t i = 0; i < py_dict_get_size(source); i++)
            add_to_count(cx, &py_insert_same_entry(cx, table, entries + i)->value, entries[i].value,
                         sign);
    } else if (!py_is(source, PY_NONE)) {
        py_span items = py_get_items(cx, source);
        if (!table->size) py_reserve_table(cx, table, py_estimate_distinct_count(items.size));
        for (int64_t i = 0; i < items.size; i++) {
            py_value *count = &py_insert_entry(cx, table, items.items[i])->value;
            /* An unbound value has the payload 0. */
            if (py_is_any(*count, PY_BIT(PY_INT) | PY_BIT(PY_UNBOUND)) &&
                count->integer != INT64_MAX && count->integer != INT64_MIN)
                *count = py_make_int(count->integer + sign);
            else add_to_count(cx, count, py_make_int(1), sign);
        }
    }
}

void py_counter_update(py_context *cx, py_value counter, py_value source) {
    if (py_is_any(source, PY_DICTS) && !py_dict_get_size(counter))
        py_dict_update_in_place(cx, counter, source);
    else add_source(cx, counter, source, 1);
}

void py_counter_subtract(py_context *cx, py_value counter, py_value source) {
    add_source(cx, counter, source, -1);
}

py_value py_counter_create(py_context *cx, py_value source) {
    py_value counter = py_new_dict(cx, PY_COUNTER, !py_is(source, PY_NONE));
    py_counter_update(cx, counter, source);
    return counter;
}

static bool is_less(py_context *cx, py_value a, py_value b) {
    bool result = py_compare(cx, a, b, PY_LT);
    if (cx->exception) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return result;
}

/* Returns `a` OPERATOR `b` and stores it in `a`, where `symbol` is one of + - | &. */
py_value py_update_counter(py_context *cx, py_value a, py_value b, char symbol) {
    py_check_mutable(cx, a);
    py_value zero = py_make_int(0), keys = symbol == '&' ? a : b;
    if (symbol == '+' || symbol == '-') add_source(cx, a, b, symbol == '+' ? 1 : -1);
    else
        for (int64_t i = 0; i < py_dict_get_size(keys); i++) {
            py_value key = py_dict_key_at(keys, i);
            py_value count = py_dict_get(cx, a, key, zero), other = py_dict_get(cx, b, key, zero);
            if (symbol == '&' ? is_less(cx, other, count) : is_less(cx, count, other))
                py_dict_set(cx, a, key, other);
        }
    py_table_entry *entries = py_dict_get_entries(a);
    for (int64_t i = 0, size = py_dict_get_size(a); i < size; i++)
        if (!is_less(cx, zero, entries[i].value)) py_delete_entry(a.object, entries + i);
    return a;
}

static void check_int_counts(py_context *cx, py_value counter) {
    for (int64_t i = 0; i < py_dict_get_size(counter); i++)
        if (!py_is(py_dict_value_at(counter, i), PY_INT)) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
}

/* For ints, the binary operators agree with the in-place ones; for 1 and 1.0 they do not. */
py_value py_combine_counters(py_context *cx, py_value a, py_value b, char symbol) {
    check_int_counts(cx, a), check_int_counts(cx, b);
    return py_update_counter(cx, py_dict_copy(cx, a), b, symbol);
}
