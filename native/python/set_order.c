/* The iteration order of sets, which is that of the slots of CPython's table.

   Most sets are only searched, counted or sorted. So a set records how its entries were inserted,
   and replays that into a replica of CPython's table only when the order is observed. */
#include "containers.h"

enum { MIN_SLOT_COUNT = 8, LINEAR_PROBES = 9, PERTURB_SHIFT = 5, MAX_STEP_DEPTH = 16 };

/* The entries from `start` to `end` came from `source`. Other entries were added one at a time. */
typedef struct py_set_step {
    struct py_set_step *previous;
    py_step_kind kind;
    py_set *source; /* it does not change; NULL for PY_STEP_RESERVE */
    int64_t source_size, start, end;
} py_set_step;

/* --- Bitmaps of slots. They need no initialized slots, and make most probes branch-free. --- */

PY_INLINE int64_t get_word_count(const py_set_order *order) { return order->mask / 64 + 2; }

PY_INLINE int64_t get_byte_count(const py_set_order *order) {
    return (order->mask + 1) * sizeof(py_set_slot) + 2 * get_word_count(order) * sizeof(uint64_t);
}

static void allocate_slots(py_context *cx, py_set_order *order) {
    order->slots = py_allocate(cx, get_byte_count(order));
    order->occupied = (uint64_t *)(order->slots + order->mask + 1);
    order->filled = order->occupied + get_word_count(order);
}

PY_INLINE void set_bit(uint64_t *bitmap, uint64_t index) {
    bitmap[index / 64] |= 1ull << index % 64;
}

/* Returns 64 bits from `index`. */
PY_INLINE uint64_t read_bits(const uint64_t *bitmap, uint64_t index) {
    return bitmap[index / 64] >> index % 64 | bitmap[index / 64 + 1] << 1 << (63 - index % 64);
}

#define FOR_EACH_SLOT(slot, order)                                                            \
    for (int64_t word_ = 0; word_ * 64 <= (order)->mask; word_++)                             \
        for (uint64_t bits_ = (order)->occupied[word_];                                       \
             bits_ && (slot = (order)->slots + word_ * 64 + __builtin_ctzll(bits_));          \
             bits_ &= bits_ - 1)

/* CPython probes a run of slots from `index`, and then jumps. */
typedef struct {
    uint64_t index, perturbation;
} probe_state;

/* Returns a bit for each slot of the current run. */
PY_INLINE uint64_t get_run_mask(const py_set_order *order, probe_state probe) {
    return (2u << LINEAR_PROBES * (probe.index + LINEAR_PROBES <= (uint64_t)order->mask)) - 1;
}

PY_INLINE void advance_probe(const py_set_order *order, probe_state *probe) {
    probe->perturbation >>= PERTURB_SHIFT;
    probe->index = (probe->index * 5 + 1 + probe->perturbation) & order->mask;
}

/* Returns the index for a new item: the last deleted slot before an empty one, or that one. */
PY_INLINE int64_t find_free_slot(const py_set_order *order, uint64_t hash) {
    int64_t deleted_index = -1;
    for (probe_state probe = {hash & order->mask, hash};; advance_probe(order, &probe)) {
        uint64_t run = get_run_mask(order, probe);
        uint64_t empty = run & ~read_bits(order->filled, probe.index);
        if (PY_UNLIKELY(order->fill != order->used)) {
            uint64_t before_empty = run & (empty - 1) & ~empty;
            uint64_t deleted = before_empty & ~read_bits(order->occupied, probe.index);
            if (deleted) deleted_index = probe.index + 63 - __builtin_clzll(deleted);
        }
        if (empty && deleted_index >= 0) return deleted_index;
        if (empty) return probe.index + __builtin_ctzll(empty);
    }
}

/* Returns the index of `item`, which must be the stored value itself. */
static int64_t find_item_slot(const py_set_order *order, py_value item, uint64_t hash) {
    for (probe_state probe = {hash & order->mask, hash};; advance_probe(order, &probe)) {
        uint64_t bits = get_run_mask(order, probe) & read_bits(order->occupied, probe.index);
        for (; bits; bits &= bits - 1) {
            int64_t index = probe.index + __builtin_ctzll(bits);
            if (!memcmp(&order->slots[index].item, &item, sizeof item)) return index;
        }
    }
}

PY_INLINE void store_slot(py_set_order *order, uint64_t index, py_set_slot slot) {
    order->fill += ~order->filled[index / 64] >> index % 64 & 1, order->used++;
    set_bit(order->occupied, index), set_bit(order->filled, index);
    order->slots[index] = slot;
}

PY_INLINE void insert_slot(py_set_order *order, py_set_slot slot) {
    store_slot(order, find_free_slot(order, slot.hash), slot);
}

/* --- CPython's algorithms --- */

static void resize_order(py_context *cx, py_set_order *order, int64_t min_used) {
    py_set_order old = *order, new = {.mask = MIN_SLOT_COUNT - 1, .finger = old.finger};
    while (new.mask < min_used) new.mask = 2 * new.mask + 1;
    if (new.mask < MIN_SLOT_COUNT && new.mask == old.mask && old.fill == old.used) return;
    allocate_slots(cx, &new);
    memset(new.occupied, 0, 2 * get_word_count(&new) * sizeof(uint64_t));
    const py_set_slot *slot;
    if (old.used) FOR_EACH_SLOT(slot, &old) insert_slot(&new, *slot);
    *order = new;
}

static void grow_order(py_context *cx, py_set_order *order) {
    resize_order(cx, order, order->used * (order->used > 50000 ? 2 : 4));
}

PY_INLINE void add_slot(py_context *cx, py_set_order *order, py_set_slot slot) {
    int64_t old_fill = order->fill;
    insert_slot(order, slot);
    if (order->fill > old_fill && order->fill * 5 >= order->mask * 3) grow_order(cx, order);
}

static void replay_additions(py_set *set, int64_t end) {
    /* Hashes are computed in batches, so that a mispredicted probe does not wait for one. */
    int64_t hashes[32];
    while (set->order.used < end) {
        const py_table_entry *entries = set->table.entries + set->order.used;
        int64_t count = end - set->order.used < 32 ? end - set->order.used : 32;
        for (int64_t i = 0; i < count; i++) {
            py_value key = entries[i].key;
            bool is_small_int = py_is(key, PY_INT) && py_is_own_hash(key.integer);
            hashes[i] = is_small_int ? key.integer : py_hash_value(set->cx, key);
        }
        for (int64_t i = 0; i < count; i++)
            add_slot(set->cx, &set->order, (py_set_slot){entries[i].key, hashes[i]});
    }
}

static void replay_step(py_set *set, const py_set_step *step) {
    py_context *cx = set->cx;
    py_set_order *order = &set->order;
    if (step->kind != PY_STEP_VISIT && (order->fill + step->source_size) * 5 >= order->mask * 3)
        resize_order(cx, order, (order->used + step->source_size) * 2);
    if (step->kind == PY_STEP_RESERVE || step->start == step->end) return;
    const py_set_order *source = py_update_order(step->source);
    bool is_copy = step->kind == PY_STEP_MERGE && !order->fill;
    if (is_copy && order->mask == source->mask && source->fill == source->used) {
        memcpy(order->slots, source->slots, get_byte_count(order));
        order->fill = order->used = source->used;
        return;
    }
    const py_set_slot *slot;
    FOR_EACH_SLOT(slot, source) {
        if (is_copy) {
            insert_slot(order, *slot);
            continue;
        }
        py_table_entry *entry = py_find_entry(cx, &set->table, slot->item);
        int64_t index = entry ? entry - set->table.entries : -1;
        if (index >= step->start && index < step->end) add_slot(cx, order, *slot);
    }
}

py_set_order *py_update_order(py_set *set) {
    if (!set->order.slots) resize_order(set->cx, &set->order, 0);
    if (set->steps) {
        /* Snapshots share the steps, so the list cannot be reversed in place. */
        int64_t count = 0;
        for (py_set_step *step = set->steps; step; step = step->previous) count++;
        py_set_step **steps = py_allocate_array(set->cx, count, sizeof *steps), **next = steps;
        for (py_set_step *step = set->steps; step; step = step->previous) *next++ = step;
        while (count--) replay_additions(set, steps[count]->start), replay_step(set, steps[count]);
        set->steps = NULL, set->depth = 0;
    }
    replay_additions(set, set->table.size);
    return &set->order;
}

/* Returns `set` as it is now, unaffected by later changes. */
static py_set *take_snapshot(py_context *cx, py_value value) {
    py_set *set = value.object;
    if (set->depth >= MAX_STEP_DEPTH) py_update_order(set);
    if (value.meta & PY_SHARED || py_is(value, PY_FROZENSET)) return set;
    py_set *snapshot = py_allocate(cx, sizeof *snapshot);
    *snapshot = *set;
    py_detach_table(cx, &snapshot->table);
    if (set->order.slots) {
        allocate_slots(cx, &snapshot->order);
        memcpy(snapshot->order.slots, set->order.slots, get_byte_count(&set->order));
    }
    return snapshot;
}

void py_record_step(py_context *cx, py_set *set, py_step_kind kind, py_value source,
                    int64_t start) {
    int64_t end = set->table.size;
    if (kind == PY_STEP_VISIT && end - start < 2) return;
    py_set *snapshot = kind == PY_STEP_RESERVE || start == end ? NULL : take_snapshot(cx, source);
    py_set_step *step = py_allocate(cx, sizeof *step);
    *step = (py_set_step){set->steps, kind, snapshot, py_dict_get_size(source), start, end};
    set->steps = step;
    if (snapshot && snapshot->depth >= set->depth) set->depth = snapshot->depth + 1;
}

void py_delete_set_entry(py_set *set, py_table_entry *entry) {
    py_set_order *order = py_update_order(set);
    uint64_t index = find_item_slot(order, entry->key, py_hash_value(set->cx, entry->key));
    order->occupied[index / 64] ^= 1ull << index % 64, order->used--;
    py_delete_unordered_entry(&set->table, entry);
}

void py_purge_order(py_set *set) {
    py_set_order *order = &set->order;
    if (order->fill == order->used) return; /* a deletion would have updated `order` */
    py_update_order(set);
    if (order->fill - order->used > order->mask / 4) grow_order(set->cx, order);
}

int64_t py_set_find_slot(py_value value, int64_t slot) {
    py_set *set = value.object;
    py_set_order *order = &set->order;
    if (!set->table.size) return -1;
    if (set->steps || order->used != set->table.size) py_update_order(set);
    for (uint64_t bits; slot <= order->mask; slot += 64)
        if ((bits = read_bits(order->occupied, slot))) return slot + __builtin_ctzll(bits);
    return -1;
}

py_span py_get_set_items(py_context *cx, py_value set) {
    const py_set_order *order = py_update_order(set.object);
    py_value *items = py_allocate_array(cx, order->used, sizeof *items), *next = items;
    const py_set_slot *slot;
    FOR_EACH_SLOT(slot, order) *next++ = slot->item;
    return (py_span){items, order->used};
}

py_value py_new_set(py_context *cx, py_tag tag, int64_t capacity) {
    py_set *set = py_allocate(cx, sizeof *set);
    py_init_table(cx, &set->table, capacity);
    set->order = (py_set_order){0}, set->steps = NULL, set->depth = 0, set->cx = cx;
    return py_make_object(tag, set, 0);
}

/* `slots` has an index and a hash for each item and then each deleted slot, and last the finger. */
py_value py_load_set(py_context *cx, py_tag tag, py_span items, const int64_t *slots,
                     int64_t slot_count, int64_t fill) {
    py_value value = py_new_set(cx, tag, py_get_constant_capacity(items.size));
    py_set *set = value.object;
    resize_order(cx, &set->order, slot_count - 1);
    for (int64_t i = 0; i < fill; i++) {
        if (i < items.size) {
            store_slot(&set->order, slots[2 * i], (py_set_slot){items.items[i], slots[2 * i + 1]});
            py_insert_entry(cx, &set->table, items.items[i]);
        } else set_bit(set->order.filled, slots[2 * i]);
    }
    set->order.fill = fill, set->order.finger = slots[2 * fill];
    return value;
}
