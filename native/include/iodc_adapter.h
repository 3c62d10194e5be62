/* The part of <iodc_unit.h> for nested values: an adapter's helpers, and iodc_allocate. */

/* Returns the address of `count` new elements at the end of an appended output. */
static inline void *iodc_extend_output(iodc_slot *slot, int64_t count, int64_t element_size) {
    slot->length += count;
    iodc_reserve_values(slot, slot->length * element_size);
    return (char *)slot->values + (slot->length - count) * element_size;
}

static inline void iodc_append_elements(iodc_slot *slot, const void *elements, int64_t count,
                                        int64_t element_size) {
    if (count)
        __builtin_memcpy(iodc_extend_output(slot, count, element_size), elements,
                         count * element_size);
}

/* Returns the length of the text in an array of `capacity` bytes, which may have no NUL. */
static inline int64_t iodc_find_text_length(const char *text, int64_t capacity) {
    const char *end = (const char *)__builtin_memchr(text, 0, capacity);
    return end ? end - text : capacity;
}

typedef struct __attribute__((aligned(16))) iodc_heap_block {
    struct iodc_heap_block *previous;
    int64_t capacity, used_size; /* of the bytes that follow this header */
} iodc_heap_block;

enum { IODC_MIN_BLOCK_SIZE = 64 << 10, IODC_MAX_RETAINED_BLOCK_SIZE = 8 << 20 };
static __thread iodc_heap_block *iodc_last_block;

void *iodc_allocate(int64_t size) {
    if ((uint64_t)size > INT32_MAX)
        iodc_fail("iodc_allocate was given a size below 0 or above 2147483647");
    size = (size + 15) / 16 * 16;
    iodc_heap_block *block = iodc_last_block;
    if (!block || size > block->capacity - block->used_size) {
        int64_t capacity = size + (block ? 2 * block->capacity : (int64_t)IODC_MIN_BLOCK_SIZE);
        block = (iodc_heap_block *)__builtin_malloc(sizeof *block + capacity);
        if (!block) iodc_fail("there is not enough memory for iodc_allocate");
        block->previous = iodc_last_block, block->capacity = capacity, block->used_size = 0;
        iodc_last_block = block;
    }
    block->used_size += size;
    return __builtin_memset((char *)(block + 1) + block->used_size - size, 0, size);
}

/* Frees what the previous row allocated, and keeps one block for the next. */
static inline void iodc_free_allocations(void) {
    iodc_heap_block *block = iodc_last_block;
    while (block && (block->previous || block->capacity > IODC_MAX_RETAINED_BLOCK_SIZE)) {
        iodc_last_block = block->previous;
        __builtin_free(block);
        block = iodc_last_block;
    }
    if (block) block->used_size = 0;
}
