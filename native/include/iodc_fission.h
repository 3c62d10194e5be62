/* Support code for the generated driver that runs the stages of loop fission. */
#include <iodc_frame.h>
#include <time.h>

#define IODC_EXPORT __attribute__((visibility("default")))

typedef void iodc_stage_entry(iodc_frame *frame, int64_t begin, int64_t end);

/* Returns a slot for `buffer`, which holds `row_bytes` for each row from `begin` on. The pointer is
   biased by `begin`, since a stage indexes by absolute row. */
static inline iodc_slot iodc_create_live_slot(char *buffer, int64_t begin, int64_t row_bytes,
                                              int64_t length) {
    return (iodc_slot){.values = (void *)((uintptr_t)buffer - begin * row_bytes), .length = length};
}

static inline double iodc_get_thread_cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

/* Runs `stage` on `slots`. If the frame has region timers, adds the CPU time to `region_index`. */
static inline void iodc_run_stage(iodc_stage_entry *stage, const iodc_frame *frame,
                                  iodc_slot *slots, int region_index, int64_t begin, int64_t end) {
    iodc_frame stage_frame = *frame;
    stage_frame.slots = slots;
    double *region_seconds = frame->region_seconds;
    double start_seconds = region_seconds ? iodc_get_thread_cpu_seconds() : 0;
    stage(&stage_frame, begin, end);
    if (region_seconds)
        region_seconds[region_index] += iodc_get_thread_cpu_seconds() - start_seconds;
}
