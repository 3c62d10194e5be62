/* Linked into a program with `pages=huge`, where the linker's --wrap sends its allocations here.

   Blocks keep the addresses and contents that the allocator gives them. Large ones are marked for
   transparent huge pages, which saves page faults and TLB misses. */
#define _GNU_SOURCE
#include <errno.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>

#define HUGE_PAGE_BYTES ((uintptr_t)2 << 20)
/* A huge page is resident as a whole, so this bounds the growth of a sparsely used heap. */
#define MAX_ADVISED_BYTES ((uintptr_t)256 << 20)

static uintptr_t advised_bytes;

static void *advise_block(void *block, size_t size) {
    if (size < HUGE_PAGE_BYTES || !block) return block;
    uintptr_t start = ((uintptr_t)block + HUGE_PAGE_BYTES - 1) & -HUGE_PAGE_BYTES;
    uintptr_t end = ((uintptr_t)block + size) & -HUGE_PAGE_BYTES;
    if (start >= end) return block;
    uintptr_t previous_bytes = __atomic_fetch_add(&advised_bytes, end - start, __ATOMIC_RELAXED);
    if (previous_bytes >= MAX_ADVISED_BYTES) return block;
    uintptr_t remaining_bytes = MAX_ADVISED_BYTES - previous_bytes;
    int saved_errno = errno;
    madvise((void *)start, end - start < remaining_bytes ? end - start : remaining_bytes,
            MADV_HUGEPAGE);
    errno = saved_errno;
    return block;
}

/* Weak, so that a program's own wrapper takes precedence. */
#define WRAP(name, size, arguments, ...) \
    void *__real_##name(__VA_ARGS__);    \
    __attribute__((weak)) void *__wrap_##name(__VA_ARGS__) { \
        return advise_block(__real_##name arguments, size);  \
    }

WRAP(malloc, size, (size), size_t size)
WRAP(calloc, count * size, (count, size), size_t count, size_t size)
WRAP(aligned_alloc, size, (alignment, size), size_t alignment, size_t size)
#ifdef IODC_CXX /* operator new and new[] */
WRAP(_Znwm, size, (size), size_t size)
WRAP(_Znam, size, (size), size_t size)
#endif

int __real_posix_memalign(void **block, size_t alignment, size_t size);

__attribute__((weak)) int __wrap_posix_memalign(void **block, size_t alignment, size_t size) {
    int error = __real_posix_memalign(block, alignment, size);
    if (!error) advise_block(*block, size);
    return error;
}
