/* The hash table under dicts and sets. */
#include "containers.h"
#include <iodc_python/datetimes.h>

/* A table that starts empty is filled by a loop as a rule, so it grows to FIRST_CAPACITY. */
enum { MIN_CAPACITY = 4, FIRST_CAPACITY = 16, SLOTS_PER_ENTRY = 4, MAX_CAPACITY = 1 << 28 };

PY_INLINE uint64_t mix_words(uint64_t a, uint64_t b) {
    unsigned __int128 product =
        (unsigned __int128)(a ^ 0x9E3779B97F4A7C15) * (b ^ 0xD6E8FEB86659FD93);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

enum { MAX_TINY_SIZE = 8, MAX_SHORT_SIZE = 16 };

/* Each step is invertible, so two blocks of one size have the same hash only if they are equal. */
PY_INLINE uint64_t hash_tiny_block(py_value block) {
    int64_t size = py_get_size(block);
    if (PY_UNLIKELY(!size)) return 0;
    const uint8_t *bytes = block.bytes, *source = py_select_bytes(size >= 4, bytes);
    uint32_t first, last, sample = bytes[0] | bytes[size >> 1] << 8 | bytes[size - 1] << 16;
    memcpy(&first, source, 4), memcpy(&last, source + size - 4, 4);
    first ^= sample & -(uint32_t)(size < 4);
    uint64_t product = ((uint64_t)last << 32 | (uint32_t)(first + 0x85EBCA6B * (last + size))) *
                       0x9E3779B97F4A7C15;
    return product ^ product >> 40 ^ product >> 24;
}

/* For blocks from 8 to MAX_SHORT_SIZE bytes. */
PY_INLINE uint64_t hash_short_block(py_value block) {
    uint64_t size = py_get_size(block);
    return mix_words(py_load_word(block.bytes), py_load_word(block.bytes + size - 8) ^ size << 56);
}

PY_INLINE bool are_short_blocks_equal(const uint8_t *a, const uint8_t *b, int64_t size) {
    return py_load_word(a) == py_load_word(b) &&
           py_load_word(a + size - 8) == py_load_word(b + size - 8);
}

PY_INLINE uint64_t hash_long_block(py_value block) {
    const uint8_t *bytes = block.bytes, *last = bytes + py_get_size(block) - 16;
    uint64_t state = (uint64_t)py_get_size(block) << 56;
    for (; bytes < last; bytes += 16)
        state = mix_words(py_load_word(bytes), py_load_word(bytes + 8) ^ state);
    return mix_words(py_load_word(last), py_load_word(last + 8) ^ state);
}

PY_INLINE uint64_t hash_block(py_value block) {
    if (py_get_size(block) <= MAX_TINY_SIZE) return hash_tiny_block(block);
    return py_get_size(block) <= MAX_SHORT_SIZE ? hash_short_block(block) : hash_long_block(block);
}

uint64_t py_hash_key(py_context *cx, py_value key) {
    if (py_is(key, PY_STR) || py_is(key, PY_BYTES)) return hash_block(key);
    if (py_is(key, PY_INT) && py_is_own_hash(key.integer)) return mix_words(key.integer, 0);
    uint64_t hash = 1;
    if (py_is_any(key, PY_TUPLES)) {
        py_enter(cx);
        for (int64_t i = 0; i < py_get_size(key); i++)
            hash = mix_words(py_hash_key(cx, key.items[i]), hash);
        py_leave(cx);
    } else if (py_is(key, PY_FROZENSET))
        for (int64_t i = 0; i < py_set_get_size(key); i++) hash += py_dict_get_entries(key)[i].hash;
    else if (py_is_any(key, PY_DATETIMES)) hash = mix_words(py_get_utc_micros(key), 2);
    else if (py_is(key, PY_TYPE)) hash = mix_words(key.integer, 1);
    else if (!py_is(key, PY_FLOAT) || key.real == key.real) /* NaNs collide, and then fall back */
        hash = mix_words(py_hash_value(cx, key), 0);
    return hash;
}

/* The common keys have their own copies of the loops, which make no calls. */
typedef enum { TINY_STR_KEY, SHORT_STR_KEY, INT_KEY, ANY_KEY } key_class;

/* Returns the slot of `key`, or the empty slot for it. Unless `class` is ANY_KEY, it returns NULL
   on meeting another entry with the same hash, which may be an equal key of another kind. */
PY_INLINE uint32_t *probe_slots(py_context *cx, const py_table *table, py_value key, uint64_t hash,
                                key_class class) {
    for (uint32_t index = hash;; index++) {
        uint32_t *slot = table->slots + (index & table->mask);
        if (!*slot) return slot;
        const py_table_entry *entry = table->entries + *slot - 1;
        if (entry->hash != hash) continue;
        if (class <= SHORT_STR_KEY) {
            if ((entry->key.meta ^ key.meta) & ~(uint64_t)PY_ASCII) return NULL;
            if (class == TINY_STR_KEY) return slot;
            return are_short_blocks_equal(key.bytes, entry->key.bytes, py_get_size(key)) ? slot
                                                                                         : NULL;
        }
        if (class == INT_KEY)
            return py_is(entry->key, PY_INT) && entry->key.integer == key.integer ? slot : NULL;
        if (py_is(key, PY_STR) && py_is(entry->key, PY_STR)
                ? py_are_blocks_equal(entry->key, key)
                : py_is_same_or_equal(cx, entry->key, key))
            return slot;
    }
}

/* Returns the slot of a common `key` as probe_slots does, and NULL for any other. */
PY_INLINE uint32_t *probe_common_key(const py_table *table, py_value key, uint64_t *hash) {
    if (PY_LIKELY(py_is(key, PY_STR))) {
        if (py_get_size(key) <= MAX_TINY_SIZE)
            return probe_slots(NULL, table, key, *hash = hash_tiny_block(key), TINY_STR_KEY);
        if (py_get_size(key) <= MAX_SHORT_SIZE)
            return probe_slots(NULL, table, key, *hash = hash_short_block(key), SHORT_STR_KEY);
    } else if (py_is(key, PY_INT) && py_is_own_hash(key.integer))
        return probe_slots(NULL, table, key, *hash = mix_words(key.integer, 0), INT_KEY);
    return NULL;
}

PY_INLINE py_table_entry *get_entry(const py_table *table, const uint32_t *slot) {
    return *slot ? table->entries + *slot - 1 : NULL;
}

/* Returns the first slot for `hash` that holds `number`. */
PY_INLINE uint32_t *find_numbered_slot(const py_table *table, uint64_t hash, uint32_t number) {
    uint32_t index = hash;
    while (table->slots[index & table->mask] != number) index++;
    return table->slots + (index & table->mask);
}

PY_INLINE py_table_entry *append_entry(py_table *table, uint32_t *slot, py_value key,
                                       uint64_t hash) {
    py_table_entry *entry = table->entries + table->end;
    *slot = ++table->end, table->size++, table->version++;
    *entry = (py_table_entry){key, py_make_unbound(), hash};
    return entry;
}

PY_INLINE py_table_entry *insert_hashed_key(py_context *cx, py_table *table, py_value key,
                                            uint64_t hash) {
    uint32_t *slot = probe_slots(cx, table, key, hash, ANY_KEY);
    if (*slot) return get_entry(table, slot);
    if (table->end == table->capacity) {
        int64_t size = table->size;
        bool is_small = size < 64 && size == table->end;
        int64_t capacity = is_small ? 4 * size : size * 3 / 2 + 1;
        py_reserve_table(cx, table, size ? capacity : FIRST_CAPACITY);
        slot = find_numbered_slot(table, hash, 0);
    }
    return append_entry(table, slot, key, hash);
}

PY_INLINE void allocate_table(py_context *cx, py_table *table, int64_t min_capacity) {
    if (PY_UNLIKELY(min_capacity > MAX_CAPACITY)) py_fall_back(cx, PY_FALLBACK_MEMORY);
    int64_t capacity = MIN_CAPACITY;
    while (capacity < min_capacity) capacity *= 2;
    int64_t slot_count = capacity * SLOTS_PER_ENTRY;
    table->slots =
        py_allocate(cx, slot_count * sizeof(uint32_t) + capacity * sizeof(py_table_entry));
    table->entries = (py_table_entry *)(table->slots + slot_count);
    table->capacity = capacity, table->mask = slot_count - 1;
}

PY_INLINE void clear_slots(py_table *table) {
    enum { MIN_SIZE = MIN_CAPACITY * SLOTS_PER_ENTRY * sizeof(uint32_t) };
    uint8_t *bytes = (uint8_t *)table->slots;
    uint64_t size = (table->mask + 1ull) * sizeof(uint32_t);
    if (size > 2 * MIN_SIZE) memset(bytes, 0, size);
    else memset(bytes, 0, MIN_SIZE), memset(bytes + size - MIN_SIZE, 0, MIN_SIZE); /* no call */
}

/* Fills `table` with the entries at `source` that are not deleted. They may be its own. */
static void rebuild_table(py_table *table, const py_table_entry *source) {
    clear_slots(table);
    uint32_t size = 0;
    for (uint32_t index = table->start; index < table->end; index++) {
        if (py_is(source[index].key, PY_UNBOUND)) continue;
        table->entries[size++] = source[index];
        *find_numbered_slot(table, source[index].hash, 0) = size;
    }
    table->start = 0, table->end = size;
}

void py_compact_table(py_table *table) {
    uint32_t size = 0;
    for (uint32_t index = table->start; index < table->end; index++) {
        py_table_entry entry = table->entries[index];
        if (py_is(entry.key, PY_UNBOUND)) continue;
        table->entries[size++] = entry;
        *find_numbered_slot(table, entry.hash, index + 1) = size;
    }
    table->start = 0, table->end = size;
}

void py_init_table(py_context *cx, py_table *table, int64_t capacity) {
    static const uint32_t empty_slot;
    *table = (py_table){.slots = (uint32_t *)&empty_slot};
    if (!capacity) return;
    allocate_table(cx, table, capacity);
    clear_slots(table);
}

void py_reserve_table(py_context *cx, py_table *table, int64_t capacity) {
    if (capacity - table->size <= (int64_t)table->capacity - table->end) return;
    const py_table_entry *entries = table->entries;
    if (capacity > table->capacity) allocate_table(cx, table, capacity);
    rebuild_table(table, entries);
}

void py_detach_table(py_context *cx, py_table *table) {
    py_table source = *table;
    allocate_table(cx, table, source.size);
    if (table->capacity != source.capacity) return rebuild_table(table, source.entries);
    memcpy(table->slots, source.slots,
           (uint8_t *)(source.entries + source.end) - (uint8_t *)source.slots);
}

void py_clear_table(py_context *cx, py_table *table) {
    if (!table->size) return;
    if (table->capacity > 64) allocate_table(cx, table, 0);
    table->size = table->start = table->end = 0, table->version++;
    clear_slots(table);
}

/* Strings of any size are hashed without a call. */
PY_INLINE uint64_t hash_any_key(py_context *cx, py_value key) {
    bool is_long = py_is(key, PY_STR) && py_get_size(key) > MAX_SHORT_SIZE;
    return is_long ? hash_long_block(key) : py_hash_key(cx, key);
}

static __attribute__((noinline)) py_table_entry *find_any_key(py_context *cx, const py_table *table,
                                                              py_value key) {
    return get_entry(table, probe_slots(cx, table, key, hash_any_key(cx, key), ANY_KEY));
}

static __attribute__((noinline)) py_table_entry *insert_any_key(py_context *cx, py_table *table,
                                                                py_value key) {
    return insert_hashed_key(cx, table, key, hash_any_key(cx, key));
}

PY_INLINE py_table_entry *find_entry(py_context *cx, const py_table *table, py_value key) {
    uint64_t hash;
    uint32_t *slot = probe_common_key(table, key, &hash);
    return PY_LIKELY(slot) ? get_entry(table, slot) : find_any_key(cx, table, key);
}

PY_INLINE py_table_entry *insert_entry(py_context *cx, py_table *table, py_value key) {
    uint64_t hash;
    uint32_t *slot = probe_common_key(table, key, &hash);
    if (PY_UNLIKELY(!slot || table->end == table->capacity) && !(slot && *slot))
        return insert_any_key(cx, table, key);
    return *slot ? get_entry(table, slot) : append_entry(table, slot, key, hash);
}

py_table_entry *py_find_entry(py_context *cx, const py_table *table, py_value key) {
    return find_entry(cx, table, key);
}

py_table_entry *py_find_same_entry(py_context *cx, const py_table *table,
                                   const py_table_entry *source) {
    return get_entry(table, probe_slots(cx, table, source->key, source->hash, ANY_KEY));
}

py_table_entry *py_insert_entry(py_context *cx, py_table *table, py_value key) {
    return insert_entry(cx, table, key);
}

py_table_entry *py_insert_same_entry(py_context *cx, py_table *table,
                                     const py_table_entry *source) {
    return insert_hashed_key(cx, table, source->key, source->hash);
}

/* Empties the slot of `entry`, and moves back the slots whose probe sequences passed over it. */
static void release_slot(py_table *table, const py_table_entry *entry) {
    uint32_t *slots = table->slots, mask = table->mask;
    uint32_t gap = find_numbered_slot(table, entry->hash, entry - table->entries + 1) - slots;
    for (uint32_t index = (gap + 1) & mask; slots[index]; index = (index + 1) & mask) {
        uint32_t first_index = table->entries[slots[index] - 1].hash;
        if (((index - first_index) & mask) >= ((index - gap) & mask))
            slots[gap] = slots[index], gap = index;
    }
    slots[gap] = 0, table->size--, table->version++;
}

void py_delete_entry(py_table *table, py_table_entry *entry) {
    release_slot(table, entry);
    entry->key = py_make_unbound();
    if (!table->size) return (void)(table->start = table->end = 0);
    while (py_is(table->entries[table->start].key, PY_UNBOUND)) table->start++;
    while (py_is(table->entries[table->end - 1].key, PY_UNBOUND)) table->end--;
}

void py_delete_unordered_entry(py_table *table, py_table_entry *entry) {
    release_slot(table, entry);
    py_table_entry *last = table->entries + --table->end;
    if (entry == last) return;
    *find_numbered_slot(table, last->hash, table->end + 1) = entry - table->entries + 1;
    *entry = *last;
}

py_value py_new_dict(py_context *cx, py_tag tag, int64_t capacity) {
    py_table *table = py_allocate(cx, sizeof *table);
    py_init_table(cx, table, capacity);
    return py_make_object(tag, table, 0);
}

void py_dict_set(py_context *cx, py_value dict, py_value key, py_value value) {
    py_check_mutable(cx, dict);
    py_store_value(&insert_entry(cx, dict.object, key)->value, value);
}

py_value *py_dict_find(py_context *cx, py_value dict, py_value key) {
    py_table_entry *entry = find_entry(cx, dict.object, key);
    return entry ? &entry->value : NULL;
}
