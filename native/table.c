/* The open-addressing hash table that numbers the keys of a keyed reduce or a memoized function.

   A key's first bytes, its head, are hashed and compared without a branch on its size. */
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

enum { HEAD_SIZE = 16, SIZE_SHIFT = 27, BLOCK_ROWS = 64 };

typedef struct {
    uint64_t words[2]; /* padded with zeros */
} key_head;

typedef struct {
    uint32_t tag;   /* the hash, below the key's size or HEAD_SIZE + 1 if it is longer */
    uint32_t group; /* the group index plus one, or 0 in an empty bucket */
} table_bucket;

struct iodc_table {
    table_bucket *buckets;
    key_head *heads;
    int64_t *tail_starts; /* the rest of key g is tails[tail_starts[g]] up to that of key g + 1 */
    uint8_t *tails;
    int64_t capacity, count, tails_capacity, key_bytes;
};

iodc_table *iodc_table_new(void) { return calloc(1, sizeof(iodc_table)); }

void iodc_table_free(iodc_table *table) {
    free(table->buckets);
    free(table->heads);
    free(table->tail_starts);
    free(table->tails);
    free(table);
}

/* `limit` is the end of the memory that may be read. */
static inline key_head load_head(const uint8_t *key, int64_t size, const uint8_t *limit) {
    static const uint64_t masks[4] = {UINT64_MAX, UINT64_MAX, 0, 0};
    key_head head, mask;
    size = size < HEAD_SIZE ? size : HEAD_SIZE;
    if (limit - key >= HEAD_SIZE) memcpy(&head, key, HEAD_SIZE);
    else {
        uint8_t bytes[HEAD_SIZE] = {0};
        if (size) memcpy(bytes, key, size);
        memcpy(&head, bytes, HEAD_SIZE);
    }
    memcpy(&mask, (const char *)masks + HEAD_SIZE - size, HEAD_SIZE);
    return (key_head){{head.words[0] & mask.words[0], head.words[1] & mask.words[1]}};
}

static inline uint64_t mix_words(key_head block, uint64_t seed) {
    uint64_t first = block.words[0] ^ 0x9E3779B97F4A7C15u ^ seed;
    __uint128_t product = (__uint128_t)first * (block.words[1] ^ 0xD6E8FEB86659FD93u);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint32_t compute_tag(key_head head, const uint8_t *key, int64_t size) {
    uint64_t hash = mix_words(head, 0);
    if (size > HEAD_SIZE) {
        key_head block;
        for (int64_t start = HEAD_SIZE; start < size - HEAD_SIZE; start += HEAD_SIZE) {
            memcpy(&block, key + start, HEAD_SIZE);
            hash = mix_words(block, hash);
        }
        memcpy(&block, key + size - HEAD_SIZE, HEAD_SIZE);
        hash = mix_words(block, hash + size), size = HEAD_SIZE + 1;
    }
    return size << SIZE_SHIFT | hash * 0xD6E8FEB86659FD93u >> (64 - SIZE_SHIFT);
}

static inline int has_key(const iodc_table *table, int64_t group, key_head head, const uint8_t *key,
                          int64_t size) {
    const key_head *stored = &table->heads[group];
    if ((stored->words[0] ^ head.words[0]) | (stored->words[1] ^ head.words[1])) return 0;
    if (size <= HEAD_SIZE) return 1;
    const int64_t *span = &table->tail_starts[group];
    return span[1] - span[0] == size - HEAD_SIZE &&
           !memcmp(table->tails + span[0], key + HEAD_SIZE, size - HEAD_SIZE);
}

/* A small table is kept sparse, since a second probe costs a mispredicted branch. */
static inline int64_t get_max_count(int64_t capacity) {
    return capacity / (capacity < 32768 ? 16 : capacity < 524288 ? 4 : 2);
}

/* Doubles the capacity. Returns 0 if an allocation fails. */
static int grow_table(iodc_table *table) {
    int64_t capacity = table->capacity ? 2 * table->capacity : 4096;
    int64_t max_count = get_max_count(capacity) + BLOCK_ROWS;
    int64_t *tail_starts = realloc(table->tail_starts, (max_count + 1) * sizeof *tail_starts);
    if (!tail_starts) return 0;
    (table->tail_starts = tail_starts)[0] = 0;
    key_head *heads = realloc(table->heads, max_count * sizeof *heads);
    if (!heads) return 0;
    table->heads = heads;
    table_bucket *buckets = calloc(capacity, sizeof *buckets);
    if (!buckets) return 0;
    for (int64_t i = 0; i < table->capacity; i++) {
        if (!table->buckets[i].group) continue;
        int64_t index = table->buckets[i].tag & (capacity - 1);
        while (buckets[index].group) index = (index + 1) & (capacity - 1);
        buckets[index] = table->buckets[i];
    }
    free(table->buckets);
    table->buckets = buckets;
    table->capacity = capacity;
    return 1;
}

/* Stores a new key, but not its bucket. Returns 0 if an allocation fails. */
static int append_key(iodc_table *table, key_head head, const uint8_t *key, int64_t size) {
    int64_t tail_size = size > HEAD_SIZE ? size - HEAD_SIZE : 0;
    int64_t end = table->tail_starts[table->count] + tail_size;
    if (end > table->tails_capacity) {
        uint8_t *tails = realloc(table->tails, 2 * end);
        if (!tails) return 0;
        table->tails = tails, table->tails_capacity = 2 * end;
    }
    if (tail_size) memcpy(table->tails + end - tail_size, key + HEAD_SIZE, tail_size);
    table->heads[table->count] = head;
    table->tail_starts[++table->count] = end;
    table->key_bytes += size;
    return 1;
}

int64_t iodc_table_assign(iodc_table *table, const uint8_t *keys, const int64_t *offsets,
                          int64_t row_count, int64_t bytes_per_key, int64_t budget_bytes,
                          int64_t *groups) {
    const uint8_t *limit = keys + offsets[row_count];
    /* A block is hashed first, so that its cache misses overlap. */
    for (int64_t begin = 0; begin < row_count; begin += BLOCK_ROWS) {
        if (table->count >= get_max_count(table->capacity) && !grow_table(table)) return -1;
        int64_t end = row_count - begin < BLOCK_ROWS ? row_count : begin + BLOCK_ROWS;
        int64_t mask = table->capacity - 1;
        table_bucket *buckets = table->buckets;
        key_head heads[BLOCK_ROWS];
        uint32_t tags[BLOCK_ROWS];
        for (int64_t row = begin; row < end; row++) {
            int64_t size = offsets[row + 1] - offsets[row];
            key_head head = heads[row - begin] = load_head(keys + offsets[row], size, limit);
            uint32_t tag = tags[row - begin] = compute_tag(head, keys + offsets[row], size);
            __builtin_prefetch(&buckets[tag & mask]);
        }
        for (int64_t row = begin; row < end; row++) {
            const uint8_t *key = keys + offsets[row];
            int64_t size = offsets[row + 1] - offsets[row];
            uint32_t tag = tags[row - begin];
            table_bucket *bucket = &buckets[tag & mask];
            for (; bucket->group; bucket = &buckets[(bucket - buckets + 1) & mask])
                if (bucket->tag == tag &&
                    has_key(table, bucket->group - 1, heads[row - begin], key, size))
                    break;
            if (!bucket->group) {
                /* Each key is stored here and in Arrow, and either may double in capacity. */
                int64_t bytes = (table->count + 1) * bytes_per_key + 3 * (table->key_bytes + size);
                if (table->count && bytes > budget_bytes) return row;
                if (!append_key(table, heads[row - begin], key, size)) return -1;
                *bucket = (table_bucket){tag, table->count};
            }
            groups[row] = bucket->group - 1;
        }
    }
    return row_count;
}

int64_t iodc_find_first_rows(const int64_t *groups, int64_t row_count, int64_t group_count,
                             int64_t *rows) {
    int64_t count = 0;
    for (int64_t row = 0; row < row_count; row++) {
        rows[count] = row;
        count += groups[row] == group_count + count;
    }
    return count;
}

/* Two moves that may overlap are faster than a call, for the sizes of most keys. */
static inline void copy_key(uint8_t *target, const uint8_t *key, int64_t size) {
    if (8 <= size && size <= 16) {
        memcpy(target, key, 8);
        memcpy(target + size - 8, key + size - 8, 8);
    } else if (4 <= size && size < 8) {
        memcpy(target, key, 4);
        memcpy(target + size - 4, key + size - 4, 4);
    } else if (size)
        memcpy(target, key, size);
}

void iodc_join_keys(const uint8_t **keys, const int64_t **offsets, int64_t column_count,
                    int64_t row_count, uint8_t *joined_keys, int64_t *joined_offsets) {
    int64_t end = joined_offsets[0] = 0;
    for (int64_t row = 0; row < row_count; joined_offsets[++row] = end)
        for (int64_t column = 0; column < column_count; column++) {
            int64_t start = offsets[column][row], size = offsets[column][row + 1] - start;
            if (column + 1 < column_count) { /* the last key ends where the row does */
                uint32_t length = size;
                memcpy(joined_keys + end, &length, sizeof length);
                end += sizeof length;
            }
            copy_key(joined_keys + end, keys[column] + start, size);
            end += size;
        }
}
