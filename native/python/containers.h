/* What the implementations of sequences, dicts and sets share. */
#ifndef CONTAINERS_H
#define CONTAINERS_H
#include <iodc_python/containers.h>
#include <iodc_python/short_strings.h>
#include <string.h>

#define PY_SET_VIEWS (PY_BIT(PY_DICT_KEYS) | PY_BIT(PY_DICT_ITEMS))
#define PY_SMALL_INTS (PY_BIT(PY_BOOL) | PY_BIT(PY_INT))

PY_INLINE py_value py_make_unbound(void) { return py_make_inline(PY_UNBOUND, 0); }

/* `*target = value`, a word at a time. A caller passes a third py_value on the stack as two words,
   and one vector load of those would stall until they are in the cache. */
PY_INLINE void py_store_value(py_value *target, py_value value) {
    __asm__("" : "+r"(value.integer), "+r"(value.meta));
    target->integer = value.integer, target->meta = value.meta;
}

PY_INLINE py_value py_make_pair(py_context *cx, py_value first, py_value second) {
    py_value pair = py_new_tuple(cx, 2);
    pair.items[0] = first, pair.items[1] = second;
    return pair;
}

/* Returns the items of a list or a tuple of any kind. */
PY_INLINE py_span py_get_span(py_value sequence) {
    if (py_is(sequence, PY_LIST)) return (py_span){sequence.list->items, sequence.list->size};
    return (py_span){sequence.items, py_get_size(sequence)};
}

/* Returns a list that takes ownership of `items`. */
PY_INLINE py_value py_wrap_items(py_context *cx, py_value *items, int64_t size) {
    py_list *list = py_allocate(cx, sizeof *list);
    *list = (py_list){items, size, size};
    return py_make_object(PY_LIST, list, 0);
}

typedef struct {
    uint64_t low, high;
} py_short_text;

/* Returns two words that, with `size`, identify up to 16 bytes. It does not branch on `size`. */
PY_INLINE py_short_text py_load_short_text(const uint8_t *bytes, int64_t size) {
    if (PY_UNLIKELY(!size)) return (py_short_text){0};
    const uint8_t *source = py_select_bytes(size >= 4, bytes), *last = source + size - 4;
    uint32_t parts[4];
    int64_t offset = size >> 3 << 2;
    memcpy(parts, source, 4), memcpy(parts + 1, source + offset, 4);
    memcpy(parts + 2, last, 4), memcpy(parts + 3, last - offset, 4);
    uint32_t sample = bytes[0] | bytes[size >> 1] << 8 | bytes[size - 1] << 16;
    return (py_short_text){(uint64_t)parts[0] << 32 | (parts[1] ^ (sample & -(uint32_t)(size < 4))),
                           (uint64_t)parts[2] << 32 | parts[3]};
}

/* Returns fewer than 8 bytes as a little-endian word. */
PY_INLINE uint64_t py_load_partial_word(const uint8_t *bytes, int size) {
    if (!size) return 0;
    const uint8_t *source = py_select_bytes(size >= 4, bytes);
    uint32_t low, high;
    memcpy(&low, source, 4), memcpy(&high, source + size - 4, 4);
    return ((low | (uint64_t)high << (8 * (size - 4) & 63)) & -(uint64_t)(size >= 4)) | bytes[0] |
           (uint64_t)bytes[size >> 1] << 8 * (size >> 1) |
           (uint64_t)bytes[size - 1] << 8 * (size - 1);
}

PY_INLINE bool py_are_blocks_equal(py_value a, py_value b) {
    int64_t size = py_get_size(a);
    if (size != py_get_size(b)) return false;
    if (size > 16) return !memcmp(a.bytes, b.bytes, size);
    py_short_text left = py_load_short_text(a.bytes, size);
    py_short_text right = py_load_short_text(b.bytes, size);
    return !((left.low ^ right.low) | (left.high ^ right.high));
}

/* Orders two strs or two bytes objects. UTF-8 sorts as its code points do. */
PY_INLINE int py_order_blocks(py_value a, py_value b) {
    int64_t a_size = py_get_size(a), b_size = py_get_size(b);
    int64_t common_size = a_size < b_size ? a_size : b_size;
    if (common_size && a.bytes[0] != b.bytes[0]) return a.bytes[0] < b.bytes[0] ? -1 : 1;
    int order = common_size ? memcmp(a.bytes, b.bytes, common_size) : 0;
    return order ? (order > 0) - (order < 0) : (a_size > b_size) - (a_size < b_size);
}

/* Whether hash(value) is `value`. Numbers of all kinds must agree, so they use CPython's hash. */
PY_INLINE bool py_is_own_hash(int64_t value) { return (uint64_t)value < ((uint64_t)1 << 61) - 1; }

/* Returns the capacity of a table for `item_count` items, many of which may be equal. */
PY_INLINE int64_t py_estimate_distinct_count(int64_t item_count) {
    return item_count < 128 ? item_count : 128;
}

/* Returns the capacity of a constant's table. With few collisions, few probes are mispredicted. */
PY_INLINE int64_t py_get_constant_capacity(int64_t size) {
    return size > 4 && size < 4096 ? 2 * size : size;
}

py_value py_list_create(py_context *cx, py_value iterable);
py_value py_set_create(py_context *cx, py_value iterable);
py_value py_copy_dict(py_context *cx, py_tag tag, py_value source);

/* --- hash_tables.c --- */

/* Returns the hash that py_table uses. */
uint64_t py_hash_key(py_context *cx, py_value key);
void py_init_table(py_context *cx, py_table *table, int64_t capacity);
void py_reserve_table(py_context *cx, py_table *table, int64_t capacity);
/* Gives `table` its own copy of its entries and slots. */
void py_detach_table(py_context *cx, py_table *table);
void py_clear_table(py_context *cx, py_table *table);
/* Return the entry of `key`, or NULL. `source` is an entry of another table. */
py_table_entry *py_find_entry(py_context *cx, const py_table *table, py_value key);
py_table_entry *py_find_same_entry(py_context *cx, const py_table *table,
                                   const py_table_entry *source);
/* Return the entry of `key`. If it is new, its value is unbound, and the caller must set it. */
py_table_entry *py_insert_entry(py_context *cx, py_table *table, py_value key);
py_table_entry *py_insert_same_entry(py_context *cx, py_table *table, const py_table_entry *source);
/* Deletes `entry`, and keeps the order of the others. */
void py_delete_entry(py_table *table, py_table_entry *entry);
/* Deletes `entry`, and moves the last entry to its index. */
void py_delete_unordered_entry(py_table *table, py_table_entry *entry);

/* --- set_order.c --- */

/* How CPython inserts the items of one container in a set. */
typedef enum {
    PY_STEP_MERGE,   /* from a set, after making room for all its items */
    PY_STEP_VISIT,   /* from a set, one at a time */
    PY_STEP_RESERVE, /* only makes room */
} py_step_kind;

/* Records that the entries of `set` from index `start` were inserted from `source`. */
void py_record_step(py_context *cx, py_set *set, py_step_kind kind, py_value source, int64_t start);
/* Returns the order of `set`, with all its items. */
py_set_order *py_update_order(py_set *set);
py_span py_get_set_items(py_context *cx, py_value set);
/* Deletes `entry` of `set`. */
void py_delete_set_entry(py_set *set, py_table_entry *entry);
/* Rebuilds the order of `set` if it has many deleted slots, as CPython does after a difference. */
void py_purge_order(py_set *set);

/* --- comparison.c --- */

/* As py_get_items, but the order of a set's items is arbitrary. */
py_span py_get_unordered_items(py_context *cx, py_value iterable);
/* `item in container`, for a dict, a set, or a view of keys or items. */
bool py_has_member(py_context *cx, py_value container, py_value item);
/* Returns whether all items of `a` are in `b`. Each is a set, or a view of keys or items. */
bool py_is_subset(py_context *cx, py_value a, py_value b);
#endif
