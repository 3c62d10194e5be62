/* Linked into a build that runs its OpenMP directives. toolchain/openmp.py defines its macros. */
#define _GNU_SOURCE
#include <iodc_frame.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>

enum { IODC_none, IODC_close, IODC_spread };

/* The sanitizer calls these. Only the task's own thread may trap, once the others have finished. */
static volatile int has_undefined_operation;
#define HANDLER(name) void __ubsan_handle_##name() { has_undefined_operation = 1; }
HANDLER(divrem_overflow) HANDLER(shift_out_of_bounds) HANDLER(float_cast_overflow)
HANDLER(invalid_builtin)

/* A forked child would wait for threads that it does not have. */
static void release_threads(void) { omp_pause_resource_all(omp_pause_hard); }

__attribute__((constructor)) static void register_fork_handler(void) {
    pthread_atfork(release_threads, NULL, NULL);
}

/* Pins each thread to a CPU. It counts from the current CPU, so that tasks use different ones. */
static void pin_threads(const cpu_set_t *allowed_cpus) {
    int cpus[CPU_SETSIZE], cpu_count = 0, current_cpu = sched_getcpu();
    for (int i = 0; i < CPU_SETSIZE; i++)
        if (CPU_ISSET((current_cpu + i) % CPU_SETSIZE, allowed_cpus))
            cpus[cpu_count++] = (current_cpu + i) % CPU_SETSIZE;
    int stride =
        IODC_AFFINITY == IODC_spread && cpu_count > IODC_THREADS ? cpu_count / IODC_THREADS : 1;
#pragma omp parallel
    {
        cpu_set_t cpu_set;
        CPU_ZERO(&cpu_set);
        CPU_SET(cpus[omp_get_thread_num() * stride % cpu_count], &cpu_set);
        sched_setaffinity(0, sizeof cpu_set, &cpu_set);
    }
}

/* Runs `loop` with this build's thread count, schedule and affinity. */
void iodc_run_on_threads(iodc_entry loop, iodc_frame *frame, int64_t begin, int64_t end) {
    cpu_set_t allowed_cpus;
    omp_sched_t previous_schedule;
    int previous_chunk_size, previous_thread_count = omp_get_max_threads();
    int is_pinned =
        IODC_AFFINITY != IODC_none && !sched_getaffinity(0, sizeof allowed_cpus, &allowed_cpus);
    omp_get_schedule(&previous_schedule, &previous_chunk_size);
    omp_set_num_threads(frame->threads = IODC_THREADS);
    omp_set_schedule(IODC_SCHEDULE, IODC_CHUNK);
    if (is_pinned) pin_threads(&allowed_cpus);
    loop(frame, begin, end);
    if (is_pinned) {
#pragma omp parallel
        sched_setaffinity(0, sizeof allowed_cpus, &allowed_cpus);
    }
    /* Other libraries in this process share the OpenMP runtime, so restore its settings. */
    omp_set_schedule(previous_schedule, previous_chunk_size);
    omp_set_num_threads(previous_thread_count);
    if (has_undefined_operation) {
        has_undefined_operation = frame->threads = 0;
        __builtin_trap();
    }
}
