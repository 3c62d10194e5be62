/* Optional helpers for kernels: lists of strings, memory for results, null results and failing a job. */
#ifndef IODC_H
#define IODC_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An array<string>. Read a const one with iodc_count and iodc_get; fill one with iodc_append. */
typedef struct iodc_strings {
    int64_t count;
    const char *bytes;
    const int64_t *bounds;
    void *sink;
} iodc_strings;

static inline int64_t iodc_count(const iodc_strings *strings) { return strings->count; }

/* The string at index. It has no terminator; its length in bytes goes to *length. */
static inline const char *iodc_get(const iodc_strings *strings, int64_t index, int64_t *length) {
    *length = strings->bounds[index + 1] - strings->bounds[index];
    return strings->bytes + strings->bounds[index];
}

/* Copies length bytes of UTF-8 text to the end of a result. */
void iodc_append(iodc_strings *strings, const char *text, int64_t length);

/* Returns size bytes of zeros for a result to point to. They are freed after this row. */
void *iodc_allocate(int64_t size);

/* Makes this row's result null. It returns normally, so the kernel should then return. */
void iodc_null(void);

/* Fails the job with this message and the row. It does not return. */
__attribute__((noreturn)) void iodc_fail(const char *why);

#ifdef __cplusplus
}
#endif
#endif
