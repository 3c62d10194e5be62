/* Each thread's context: the arena, fallbacks, and the constants that are loaded. */
#define _GNU_SOURCE
#include <pthread.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "containers.h"

/* The arena is address space: only the pages that a row touches take memory. */
enum { ARENA_SIZE = 64 << 20, RETAINED_SIZE = 2 << 20, MAX_POOL_COUNT = 8 };
/* Bounds on the loaded size of constants: for each encoded byte, and in all. */
enum { POOL_BYTES_PER_BYTE = 16, MIN_POOL_SIZE = 1 << 16 };

/* The start of the bytes that encode_constants returns. The values follow, in preorder. */
typedef struct {
    uint64_t digest[2], hash_secret[2];
    int64_t size, count;
} pool_header;

typedef struct {
    uint64_t digest[2];
    uint8_t *memory;
    int64_t size;
    const py_value *constants;
} constant_pool;

typedef struct {
    py_context context;
    constant_pool pools[MAX_POOL_COUNT]; /* the most recently used first */
} thread_state;

static pthread_key_t state_key;

#define CHARS_4(n) n, n + 1, n + 2, n + 3
#define CHARS_16(n) CHARS_4(n), CHARS_4(n + 4), CHARS_4(n + 8), CHARS_4(n + 12)
#define CHARS_64(n) CHARS_16(n), CHARS_16(n + 16), CHARS_16(n + 32), CHARS_16(n + 48)
const uint8_t py_ascii_chars[128] = {CHARS_64(0), CHARS_64(64)};

static void unload_pool(constant_pool *pool) {
    if (pool->memory) munmap(pool->memory, pool->size);
    *pool = (constant_pool){0};
}

static void free_state(void *argument) {
    thread_state *state = argument;
    for (int index = 0; index < MAX_POOL_COUNT; index++) unload_pool(&state->pools[index]);
    munmap(state->context.arena, ARENA_SIZE);
    free(state);
}

__attribute__((constructor)) static void create_state_key(void) {
    pthread_key_create(&state_key, free_state);
}

static uint8_t *map_memory(int64_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

static void use_memory(py_context *cx, uint8_t *memory, int64_t size) {
    cx->top = memory, cx->limit = memory + size - PY_SLACK;
}

static py_value load_value(py_context *cx, const uint8_t **cursor);

static py_value *load_values(py_context *cx, const uint8_t **cursor, int64_t count) {
    py_value *values = py_allocate_array(cx, count, sizeof *values);
    for (int64_t index = 0; index < count; index++) values[index] = load_value(cx, cursor);
    return values;
}

/* Each value starts as a py_value. A block's bytes, or a container's `size` parts, follow it. */
static py_value load_value(py_context *cx, const uint8_t **cursor) {
    py_value value;
    memcpy(&value, *cursor, sizeof value);
    *cursor += sizeof value;
    py_tag tag = py_get_tag(value);
    int64_t size = py_get_size(value);
    if (tag < PY_STR) return value;
    if (tag < PY_TUPLE) {
        value.object = memcpy(py_allocate(cx, size), *cursor, size);
        *cursor += size;
        return value;
    }
    py_value *parts = load_values(cx, cursor, size);
    if (tag == PY_TUPLE || tag == PY_LIST) return py_load_sequence(cx, tag, (py_span){parts, size});
    if (py_is_any(value, PY_TUPLES)) {
        int64_t prefix_size = tag - PY_TUPLE;
        return py_make_object(tag, parts + prefix_size, size - prefix_size);
    }
    if (tag == PY_DEFAULTDICT)
        value = py_load_defaultdict(cx, (py_span){parts, size});
    else if (py_is_any(value, PY_DICTS)) {
        value = py_new_dict(cx, tag, py_get_constant_capacity(size / 2));
        for (int64_t index = 0; index < size; index += 2)
            py_dict_set(cx, value, parts[index], parts[index + 1]);
    } else if (py_is_any(value, PY_SETS))
        value = py_load_set(cx, tag, (py_span){parts + 3, size - 3}, parts[0].object,
                            parts[1].integer, parts[2].integer);
    else
        value = py_load_array_object(cx, tag, (py_span){parts, size});
    value.meta |= PY_SHARED;
    return value;
}

static bool load_pool(py_context *cx, constant_pool *pool, const pool_header *header,
                      const uint8_t *values) {
    jmp_buf resume;
    unload_pool(pool);
    pool->size = MIN_POOL_SIZE + POOL_BYTES_PER_BYTE * header->size;
    if (!(pool->memory = map_memory(pool->size))) return false;
    use_memory(cx, pool->memory, pool->size);
    cx->resume = &resume;
    if (_setjmp(resume)) {
        unload_pool(pool);
        return false;
    }
    const uint8_t *cursor = values;
    pool->constants = load_values(cx, &cursor, header->count);
    memcpy(pool->digest, header->digest, sizeof pool->digest);
    return true;
}

static thread_state *get_thread_state(void) {
    thread_state *state = pthread_getspecific(state_key);
    if (state) return state;
    if (!(state = calloc(1, sizeof *state))) return NULL;
    if (!(state->context.arena = map_memory(ARENA_SIZE))) return free(state), NULL;
    pthread_setspecific(state_key, state);
    return state;
}

py_context *py_open_context(const uint8_t *encoded_constants) {
    thread_state *state = get_thread_state();
    if (!state) return NULL;
    pool_header header;
    memcpy(&header, encoded_constants, sizeof header);
    py_context *cx = &state->context;
    *cx = (py_context){.arena = cx->arena};
    memcpy(cx->hash_secret, header.hash_secret, sizeof cx->hash_secret);
    int index = 0;
    while (index < MAX_POOL_COUNT - 1 && memcmp(state->pools[index].digest, header.digest, 16))
        index++;
    constant_pool pool = state->pools[index];
    memmove(state->pools + 1, state->pools, index * sizeof pool);
    state->pools[0] = pool;
    if (memcmp(pool.digest, header.digest, 16) &&
        !load_pool(cx, state->pools, &header, encoded_constants + sizeof header))
        return NULL;
    cx->constants = state->pools[0].constants, cx->str_indexes = NULL;
    use_memory(cx, cx->arena, ARENA_SIZE);
    return cx;
}

void py_close_context(py_context *cx) {
    madvise(cx->arena + RETAINED_SIZE, ARENA_SIZE - RETAINED_SIZE, MADV_DONTNEED);
}

void py_fall_back(py_context *cx, py_status status) {
    for (py_undo_record *record = cx->undo_log; record; record = record->previous)
        memcpy(record->address, record->bytes, record->size);
    cx->undo_log = NULL, cx->status = status, cx->exception = cx->depth = 0;
    _longjmp(*(jmp_buf *)cx->resume, 1);
}

void py_log_write(py_context *cx, void *address, int64_t size) {
    py_undo_record *record = py_allocate(cx, sizeof *record + size);
    record->previous = cx->undo_log, record->address = address, record->size = size;
    py_copy_bytes(record->bytes, address, size);
    cx->undo_log = record;
}

void *py_reallocate(py_context *cx, void *block, uint64_t old_size, uint64_t new_size) {
    if ((uintptr_t)block + old_size == (uintptr_t)cx->top &&
        new_size <= (uint64_t)(cx->limit - (uint8_t *)block)) {
        cx->top = (uint8_t *)block + new_size;
        return block;
    }
    void *copy = py_allocate(cx, new_size);
    py_copy_bytes(copy, block, old_size < new_size ? old_size : new_size);
    return copy;
}

void py_reserve_list(py_context *cx, py_list *list, int64_t capacity) {
    if (capacity <= list->capacity) return;
    if (capacity > PY_MAX_SIZE) py_fall_back(cx, PY_FALLBACK_MEMORY);
    int64_t min_capacity = (list->capacity < 64 ? 4 : 2) * list->capacity + 8;
    if (capacity < min_capacity) capacity = min_capacity;
    list->items = py_reallocate(cx, list->items, list->capacity * sizeof(py_value),
                                capacity * sizeof(py_value));
    list->capacity = capacity;
}

void py_grow_buffer(py_context *cx, py_buffer *buffer, int64_t extra_size) {
    if ((uint64_t)extra_size > PY_MAX_SIZE) py_fall_back(cx, PY_FALLBACK_MEMORY);
    int64_t capacity = 2 * buffer->size + extra_size + 64;
    buffer->bytes = py_reallocate(cx, buffer->bytes, buffer->capacity, capacity);
    buffer->capacity = capacity;
}

py_value py_raise_message(py_context *cx, py_exception_class exception, py_value message) {
    if (cx->exception) return py_make_none();
    py_value *copy = py_allocate(cx, sizeof *copy);
    *copy = message;
    cx->exception = exception, cx->exception_message = copy;
    return py_make_none();
}

int py_encode_char(uint8_t *bytes, int32_t code_point) {
    if (code_point < 0x80) return *bytes = code_point, 1;
    int size = code_point < 0x800 ? 2 : code_point < 0x10000 ? 3 : 4;
    for (int index = size - 1; index; index--, code_point >>= 6)
        bytes[index] = 0x80 | (code_point & 63);
    bytes[0] = (0xF00 >> size) | code_point;
    return size;
}

py_value py_box_wide_char(py_context *cx, int32_t code_point) {
    uint8_t *bytes = py_allocate(cx, 4);
    return py_make_str(bytes, py_encode_char(bytes, code_point), false);
}
