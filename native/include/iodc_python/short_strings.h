/* Access to short strings without a branch on their size, which differs from word to word. */
#ifndef IODC_PYTHON_SHORT_STRINGS_H
#define IODC_PYTHON_SHORT_STRINGS_H
#include <iodc_python.h>

/* Returns `bytes` if `is_readable`, and else constant bytes. A branch would be mispredicted. */
PY_INLINE const uint8_t *py_select_bytes(bool is_readable, const uint8_t *bytes) {
    uintptr_t other = (uintptr_t)py_ascii_chars + 8;
    return (const uint8_t *)(other ^ ((other ^ (uintptr_t)bytes) & -(uintptr_t)is_readable));
}

/* As py_copy_bytes, but it may write PY_MIN_COPY_SIZE bytes if `size` is less. */
enum { PY_MIN_COPY_SIZE = 4 };
PY_INLINE void py_copy_word(uint8_t *target, const uint8_t *source, int64_t size) {
    if ((uint64_t)size - 1 >= 16) {
        if (size) py_copy_bytes(target, source, size);
        return;
    }
    const uint8_t *parts = py_select_bytes(size >= 4, source);
    int64_t offset = size >> 3 << 2, last = (size - 4) & -(int64_t)(size >= 4);
    __builtin_memcpy(target, parts, 4), __builtin_memcpy(target + offset, parts + offset, 4);
    __builtin_memcpy(target + last - offset, parts + last - offset, 4);
    __builtin_memcpy(target + last, parts + last, 4);
    target[0] = source[0], target[size >> 1] = source[size >> 1];
    target[size - 1] = source[size - 1];
}
#endif
