/* copy.copy and copy.deepcopy. */
#include "containers.h"

#define MUTABLE_CONTAINERS (PY_BIT(PY_LIST) | PY_DICTS | PY_BIT(PY_SET))

py_value py_copy_shallow(py_context *cx, py_value value) {
    if (py_is(value, PY_LIST)) return py_list_create(cx, value);
    if (py_is_any(value, PY_DICTS)) return py_copy_dict(cx, py_get_tag(value), value);
    if (py_is(value, PY_SET)) return py_set_create(cx, value);
    if (py_get_tag(value) > PY_NAMEDTUPLE && !py_is(value, PY_FROZENSET))
        py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    return value;
}

/* Returns the key of `container` in the table of copies. Constants lose their identity when they
   are encoded, so any two of one kind and size have the same key. */
static py_value get_identity(py_value container) {
    if (!(container.meta & PY_SHARED)) return py_make_int(container.integer);
    int64_t size = py_is(container, PY_LIST) ? container.list->size : py_dict_get_size(container);
    return py_make_int(~(size << 8 | py_get_tag(container)));
}

static py_value copy_recursively(py_context *cx, py_value copies, py_value value);

static void copy_parts(py_context *cx, py_value copies, py_value *items, int64_t count) {
    for (int64_t i = 0; i < count; i++) items[i] = copy_recursively(cx, copies, items[i]);
}

static py_value copy_container(py_context *cx, py_value copies, py_value container) {
    py_value identity = get_identity(container), *known_copy = py_dict_find(cx, copies, identity);
    if (known_copy && container.meta & PY_SHARED) py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    if (known_copy) return *known_copy;
    /* A set is rebuilt from a list of its items, which changes its order. */
    py_value copy = py_is(container, PY_SET) ? py_set_create(cx, py_list_create(cx, container))
                                             : py_copy_shallow(cx, container);
    py_dict_set(cx, copies, identity, copy);
    if (py_is(copy, PY_LIST)) copy_parts(cx, copies, copy.list->items, copy.list->size);
    else
        for (int64_t i = 0; i < py_dict_get_size(copy); i++) {
            py_table_entry *entry = py_dict_get_entries(copy) + i;
            copy_recursively(cx, copies, entry->key); /* equal to the key, unless it falls back */
            if (!py_is(copy, PY_SET)) copy_parts(cx, copies, &entry->value, 1);
        }
    return copy;
}

static py_value copy_recursively(py_context *cx, py_value copies, py_value value) {
    if (py_get_tag(value) < PY_TUPLE) return value;
    py_enter(cx);
    if (py_is_any(value, PY_TUPLES)) {
        int64_t prefix_size = py_get_tag(value) - PY_TUPLE, size = prefix_size + py_get_size(value);
        py_value *parts = py_allocate_array(cx, size, sizeof *parts);
        py_copy_bytes(parts, value.items - prefix_size, size * sizeof *parts);
        value = py_make_object(py_get_tag(value), parts + prefix_size, py_get_size(value));
        copy_parts(cx, copies, value.items, py_get_size(value));
    } else if (py_is_any(value, MUTABLE_CONTAINERS)) value = copy_container(cx, copies, value);
    else py_fall_back(cx, PY_FALLBACK_UNSUPPORTED);
    py_leave(cx);
    return value;
}

py_value py_copy_deep(py_context *cx, py_value value) {
    return copy_recursively(cx, py_new_dict(cx, PY_DICT, 0), value);
}
