/* The layouts of dicts and sets, and the inline operations on containers. */
#ifndef IODC_PYTHON_CONTAINERS_H
#define IODC_PYTHON_CONTAINERS_H
#include <iodc_python.h>

/* --- Comparison and hashing --- */

/* Returns `order` OPERATOR 0, where `order` is -1, 0, 1, or 2 for unordered operands. */
PY_INLINE bool py_test_order(int order, py_comparison comparison) {
    return 0x64D231 >> (4 * comparison + order + 1) & 1;
}

/* `a is b or a == b`, which is how containers compare their items. */
bool py_is_same_or_equal(py_context *cx, py_value a, py_value b);
/* hash(value). Falls back if `value` is unhashable, or its hash depends on its address. */
int64_t py_hash_value(py_context *cx, py_value value);
/* hash() of a bytes object. */
int64_t py_hash_bytes(py_context *cx, const void *bytes, int64_t size);

/* --- Sequences --- */

PY_INLINE bool py_is_index_valid(int64_t index, int64_t size) {
    return (uint64_t)(index < 0 ? index + size : index) < (uint64_t)size;
}
PY_INLINE int64_t py_wrap_item_index(int64_t index, int64_t size) {
    return index < 0 ? index + size : index;
}

/* sorted(iterable, reverse=is_reversed). `keys` has the key of each item, or is None. */
py_value py_sort_iterable(py_context *cx, py_value iterable, py_value keys, bool is_reversed);

/* Returns the index of the field `name` of a Row or a named tuple, or -1. */
int64_t py_row_find_field(py_context *cx, py_value row, py_value name);

py_value py_row_convert_to_dict(py_context *cx, py_value row, bool is_recursive);
/* Does nothing if an exception is set. */
void py_list_insert(py_context *cx, py_value list, int64_t index, py_value item);
/* bisect_left or bisect_right. `bound` is an int or None. */
int64_t py_bisect(py_context *cx, py_value sequence, py_value item, int64_t low, py_value bound,
                  bool is_right);

/* --- Dicts --- */

typedef struct {
    py_value key, value; /* `key` is unbound in a deleted entry */
    uint64_t hash;       /* not CPython's, which is slower */
} py_table_entry;

/* A hash table with linear probing, whose entries are in insertion order. */
typedef struct {
    py_table_entry *entries;
    uint32_t *slots; /* 1 + the index of an entry, or 0 */
    uint32_t mask, capacity;
    uint32_t size, end; /* the number of entries without and with the deleted ones */
    uint32_t start;     /* all entries before this index are deleted */
    uint32_t factory;   /* of a defaultdict: the tag of its default values, or PY_NONE */
    int64_t version;
} py_table;

/* Removes the deleted entries. */
void py_compact_table(py_table *table);

/* These accept views too. The version changes when keys are added, removed or reordered. */
PY_INLINE int64_t py_dict_get_size(py_value dict) { return ((py_table *)dict.object)->size; }
PY_INLINE int64_t py_dict_get_version(py_value dict) { return ((py_table *)dict.object)->version; }
PY_INLINE py_table_entry *py_dict_get_entries(py_value dict) {
    py_table *table = dict.object;
    if (PY_UNLIKELY(table->size != table->end)) py_compact_table(table);
    return table->entries;
}
PY_INLINE py_value py_dict_key_at(py_value dict, int64_t index) {
    return py_dict_get_entries(dict)[index].key;
}
PY_INLINE py_value py_dict_value_at(py_value dict, int64_t index) {
    return py_dict_get_entries(dict)[index].value;
}

PY_INLINE py_value py_dict_get(py_context *cx, py_value dict, py_value key,
                               py_value default_value) {
    const py_value *value = py_dict_find(cx, dict, key);
    return value ? *value : default_value;
}

/* A view keeps the tag of its dict in its size bits. */
PY_INLINE py_value py_make_view(py_tag tag, py_value dict) {
    return py_make_object(tag, dict.object, py_get_tag(dict));
}
PY_INLINE py_tag py_get_viewed_tag(py_value view) { return (py_tag)py_get_size(view); }

/* dict(), update() and fromkeys(). `keywords` is a dict, or unbound. */
py_value py_create_dict(py_context *cx, py_tag tag, py_value source, py_value keywords);
void py_dict_update(py_context *cx, py_value dict, py_value source, py_value keywords);
py_value py_create_dict_from_keys(py_context *cx, py_tag tag, py_value keys, py_value value);
/* The in-place and the binary operators of Counter. `symbol` is one of + - | &. */
py_value py_update_counter(py_context *cx, py_value a, py_value b, char symbol);
py_value py_combine_counters(py_context *cx, py_value a, py_value b, char symbol);

/* --- Sets --- */

typedef struct {
    py_value item;
    int64_t hash; /* CPython's */
} py_set_slot;

/* A replica of CPython's table, which determines the iteration order. */
typedef struct {
    py_set_slot *slots; /* NULL until the order is first needed */
    uint64_t *occupied, *filled; /* bitmaps; a slot that is only filled had its item deleted */
    int64_t mask, fill, used, finger;
} py_set_order;

/* Membership uses `table`. Insertions reach `order` only when the order is observed. */
typedef struct py_set {
    py_table table;
    py_set_order order;
    struct py_set_step *steps; /* bulk insertions that are not in `order` yet, the last first */
    int64_t depth;             /* of the sets that `steps` refer to */
    py_context *cx;
} py_set;

py_value py_new_set(py_context *cx, py_tag tag, int64_t capacity);
PY_INLINE int64_t py_set_get_size(py_value set) { return py_dict_get_size(set); }
PY_INLINE int64_t py_set_get_version(py_value set) { return py_dict_get_version(set); }
/* Returns the index of the first occupied slot from `slot`, or -1. */
int64_t py_set_find_slot(py_value set, int64_t slot);
PY_INLINE py_value py_set_item_at(py_value set, int64_t slot) {
    return ((py_set *)set.object)->order.slots[slot].item;
}
#endif
