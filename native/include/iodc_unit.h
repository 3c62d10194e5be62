/* Included first in every generated unit: the functions of <iodc.h>, and the loop's helpers. */
#include <iodc.h>
#include <iodc_frame.h>

#ifdef __cplusplus
#include <exception>
#define IODC_CATCH_EXCEPTIONS(call)                                                 \
    char iodc_message[400] = "an exception was thrown";                             \
    try { call; return; }                                                           \
    catch (const std::exception &error)                                             \
        { __builtin_strncpy(iodc_message, error.what(), sizeof iodc_message - 1); } \
    catch (...) {}                                                                  \
    iodc_fail(iodc_message)
#define IODC_EXPORT extern "C" __attribute__((visibility("default"), used))
/* Converts to the parameter's type, such as an enum, or long long where the slot holds long. */
template <class From> struct iodc_argument {
    From value;
    template <class To> operator To() const { return (To)value; }
};
template <class From> iodc_argument<From> iodc_convert(From value) { return {value}; }
#define IODC_VALUE(x) iodc_convert(x)
#define IODC_POINTER(x) iodc_convert((void *)(x))
typedef bool iodc_bool;
#else
#define IODC_CATCH_EXCEPTIONS(call) call
#define IODC_EXPORT __attribute__((visibility("default"), used, externally_visible))
#define IODC_VALUE(x) (x)
#define IODC_POINTER(x) ((void *)(x))
typedef _Bool iodc_bool;
#endif

#ifdef IODC_THREADS
#ifdef __cplusplus
extern "C"
#endif
void iodc_run_on_threads(iodc_entry loop, iodc_frame *frame, int64_t begin, int64_t end);
#define IODC_RUN(loop, ...) iodc_run_on_threads(loop, __VA_ARGS__)
#else
#define IODC_RUN(loop, ...) loop(__VA_ARGS__)
#endif

static __thread iodc_frame *iodc_current_frame;

void iodc_null(void) { iodc_current_frame->nulls[iodc_current_frame->row] = 1; }

void iodc_fail(const char *message) {
    iodc_current_frame->fail(message);
    __builtin_unreachable();
}

#ifdef IODC_TRACK_ROW /* rows with side effects cannot be rerun to locate a fault */
#define IODC_BEGIN_ROW(frame, index) (*(volatile int64_t *)&(frame)->row = (index))
#else
#define IODC_BEGIN_ROW(frame, index)
#endif

/* A call of memcpy or memset costs more than a few inline moves. */
#define IODC_FOR_EACH(count, statement)                                             \
    if ((count) > 4)                                                                \
        for (int64_t iodc_index = 0; iodc_index < (count); iodc_index++) statement; \
    else                                                                            \
        for (int iodc_index = 0; iodc_index < 4; iodc_index++)                      \
            if (iodc_index < (count)) statement

/* Hashes the two elements that adjoin `array`. A change to either one changes the hash. */
static inline uint64_t iodc_hash_neighbors(const void *array, int64_t byte_count,
                                           int element_size) {
    uint64_t before = 0, after = 0;
    __builtin_memcpy(&before, (const char *)array - element_size, element_size);
    __builtin_memcpy(&after, (const char *)array + byte_count, element_size);
    return before + 3 * after;
}

__attribute__((noreturn)) static inline void iodc_report_overrun(iodc_frame *frame,
                                                                 int64_t slot_index) {
    frame->report_overrun(slot_index);
    __builtin_unreachable();
}

static inline void iodc_reserve_values(iodc_slot *slot, int64_t bytes) {
    if (bytes > slot->values_capacity)
        slot->values = iodc_current_frame->grow(slot->values, &slot->values_capacity, bytes);
}

/* Returns `size` bytes that end at a guard page. */
static inline char *iodc_get_scratch(iodc_frame *frame, iodc_slot *slot, int64_t size) {
    if (size > slot->scratch_size) frame->reserve_scratch(slot, size);
    return slot->scratch_end - size;
}

static inline void iodc_store_bytes(iodc_slot *slot, int64_t start, const void *bytes,
                                    int64_t size) {
    iodc_reserve_values(slot, start + size);
    __builtin_memcpy((char *)slot->values + start, bytes, size);
}

void iodc_append(iodc_strings *strings, const char *text, int64_t length) {
    iodc_slot *slot = (iodc_slot *)strings->sink;
    int64_t index = slot->length++, start = slot->bounds[index];
    if (length < 0) iodc_fail("iodc_append was given a negative length");
    if ((index + 2) * 8 > slot->bounds_capacity)
        slot->bounds = (int64_t *)iodc_current_frame->grow(slot->bounds, &slot->bounds_capacity,
                                                           (index + 2) * 8);
    if (length) iodc_store_bytes(slot, start, text, length);
    slot->bounds[index + 1] = start + length;
    strings->count++;
}

#include <iodc_adapter.h>
