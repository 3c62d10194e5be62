/* A faster malloc for a kernel's small blocks. The linker's --wrap redirects the kernel's calls.

   Blocks have power-of-two sizes and a free list for each size. The pool needs no lock, because it
   serves only the first thread that allocates. Anything else is passed to the C library. */
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

void *__real_malloc(size_t), *__real_calloc(size_t, size_t), *__real_realloc(void *, size_t);
void __real_free(void *);

/* A block's size includes its header. As in glibc, that has 8 bytes, and the least size is 32. */
enum { HEADER_SIZE = 8, MIN_SIZE_LOG2 = 5, MAX_SIZE_LOG2 = 17, POOL_SIZE = 1 << 20 };
#define MAX_REQUEST (((size_t)1 << MAX_SIZE_LOG2) - HEADER_SIZE)
#define ALLOCATED_TAG 0xA110CA7Eu

typedef struct block {
    uint32_t size_log2, tag;
    struct block *next_free; /* overlaps the user's data */
} block;

static _Alignas(64) char pool[POOL_SIZE];
static size_t used_size = 16 - HEADER_SIZE; /* so that the user's data is aligned to 16 bytes */
static block *free_lists[MAX_SIZE_LOG2 + 1];
static uintptr_t owner_thread;

static inline uintptr_t get_thread_id(void) {
#if defined __clang__ || __GNUC__ >= 11
    return (uintptr_t)__builtin_thread_pointer();
#else
    return (uintptr_t)pthread_self();
#endif
}

/* Returns whether this thread owns the pool. It becomes the owner if there is none. */
static inline int acquire_pool(void) {
    uintptr_t owner = __atomic_load_n(&owner_thread, __ATOMIC_RELAXED), thread = get_thread_id();
    return __builtin_expect(owner == thread, 1) ||
           (!owner && __sync_bool_compare_and_swap(&owner_thread, 0, thread));
}

/* Returns NULL if the pool cannot serve the request. */
static inline void *allocate_block(size_t size) {
    if (size > MAX_REQUEST || !acquire_pool()) return NULL;
    unsigned size_log2 = 32 - __builtin_clz((size + HEADER_SIZE - 1) | ((1 << MIN_SIZE_LOG2) - 1));
    block *result = free_lists[size_log2];
    if (__builtin_expect(result != NULL, 1)) {
        free_lists[size_log2] = result->next_free;
    } else {
        if (used_size + (1u << size_log2) > POOL_SIZE) return NULL;
        result = (block *)(pool + used_size);
        used_size += 1u << size_log2;
        result->size_log2 = size_log2;
    }
    result->tag = ALLOCATED_TAG;
    return (char *)result + HEADER_SIZE;
}

/* Returns NULL if `data` is not in the pool. Traps if it is not allocated, so that the baseline
   runs the row, and the C library reports the error. */
static inline block *find_block(void *data) {
    if ((uintptr_t)data - (uintptr_t)pool >= POOL_SIZE) return NULL;
    block *result = (block *)((char *)data - HEADER_SIZE);
    if (result->tag != ALLOCATED_TAG) __builtin_trap();
    return result;
}

void *__wrap_malloc(size_t size) {
    void *data = allocate_block(size);
    return data ? data : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t element_size) {
    enum { MIN_CAPACITY = (1 << MIN_SIZE_LOG2) - HEADER_SIZE };
    size_t size;
    void *data = __builtin_mul_overflow(count, element_size, &size) ? NULL : allocate_block(size);
    if (!data) return __real_calloc(count, element_size);
    /* A constant size needs no call. */
    return size <= MIN_CAPACITY ? memset(data, 0, MIN_CAPACITY) : memset(data, 0, size);
}

void __wrap_free(void *data) {
    block *freed = find_block(data);
    if (!freed) {
        if (data) __real_free(data);
        return;
    }
    freed->tag = 0;
    if (!acquire_pool()) return; /* another thread must not touch the lists, so the block leaks */
    freed->next_free = free_lists[freed->size_log2];
    free_lists[freed->size_log2] = freed;
}

void *__wrap_realloc(void *data, size_t size) {
    if (!data) return __wrap_malloc(size);
    block *resized = find_block(data);
    if (!resized) return __real_realloc(data, size);
    size_t capacity = ((size_t)1 << resized->size_log2) - HEADER_SIZE;
    if (size && size <= capacity) return data;
    /* For the size 0, C libraries differ in whether they return NULL. */
    void *copy = size ? __wrap_malloc(size) : __real_realloc(__real_malloc(1), 0);
    if (size && !copy) return NULL;
    if (size) memcpy(copy, data, capacity);
    __wrap_free(data);
    return copy;
}
