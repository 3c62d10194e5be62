/* Calls generated code, and converts a crash, a timeout or iodc_fail into an iodc_outcome. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <fenv.h>
#include <link.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "bounds.h"

#define ALARM SIGXCPU
enum { SIGNAL_COUNT = 8, MAX_BACKTRACE_DEPTH = 32 };
enum { MAX_DEFERRED_ALARMS = 200, WALL_TIME_FACTOR = 10 };
static const int handled_signals[SIGNAL_COUNT] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL,
                                                  SIGTRAP, SIGABRT, SIGSYS, ALARM};
static struct sigaction previous_actions[SIGNAL_COUNT];
static pthread_mutex_t handler_lock = PTHREAD_MUTEX_INITIALIZER;
static int call_count; /* of calls in progress, on all threads */

typedef struct {
    sigjmp_buf resume;
    iodc_outcome *outcome;
    iodc_frame *frame;
    uintptr_t entry, library_base, code_start, code_end;
    double cpu_deadline, wall_deadline; /* for a build that spins, and for one that blocks */
    int deferred_alarm_count;
} call_state;

static __thread call_state *volatile active_call;

static uintptr_t get_program_counter(ucontext_t *context) {
#if defined(__x86_64__)
    return context->uc_mcontext.gregs[REG_RIP];
#else
    return context->uc_mcontext.pc;
#endif
}

static int is_in_kernel(call_state *call, uintptr_t address) {
    return call->code_start <= address && address < call->code_end;
}

static double read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static double read_cpu_seconds(void) { return read_clock(CLOCK_THREAD_CPUTIME_ID); }

static double read_wall_seconds(void) { return read_clock(CLOCK_MONOTONIC); }

static int is_past_deadline(call_state *call) {
    return read_cpu_seconds() > call->cpu_deadline || read_wall_seconds() > call->wall_deadline;
}

/* A JVM takes SIGSEGV routinely, and its handler needs the fault's address and registers. */
static void forward_signal(const struct sigaction *action, int signal_number, siginfo_t *info,
                           void *context) {
    int is_fault = info->si_code > 0;
    if (action->sa_handler == SIG_IGN && !is_fault) return;
    if (action->sa_handler == SIG_DFL || action->sa_handler == SIG_IGN) {
        signal(signal_number, SIG_DFL);
        raise(signal_number);
        return;
    }
    sigset_t mask = action->sa_mask; /* Linux restores the mask when this handler returns */
    if (!(action->sa_flags & SA_NODEFER)) sigaddset(&mask, signal_number);
    pthread_sigmask(SIG_BLOCK, &mask, NULL);
    if (action->sa_flags & SA_SIGINFO) action->sa_sigaction(signal_number, info, context);
    else action->sa_handler(signal_number);
}

static void handle_signal(int signal_number, siginfo_t *info, void *context) {
    call_state *call = active_call;
    /* Forward a signal from a thread that is not in a call. Do the same in a multithreaded build,
       whose other threads would keep writing after this one had jumped out. */
    if (!call || call->frame->threads) {
        if (signal_number == ALARM && info->si_code == SI_TIMER) return;
        for (int i = 0; i < SIGNAL_COUNT; i++)
            if (handled_signals[i] == signal_number)
                forward_signal(&previous_actions[i], signal_number, info, context);
        return;
    }
    uintptr_t address = get_program_counter(context);
    if (signal_number == ALARM && !is_past_deadline(call)) return;
    /* Jumping out of malloc would leave its lock held, so wait until the kernel's code runs. */
    if (signal_number == ALARM && !is_in_kernel(call, address) &&
        ++call->deferred_alarm_count < MAX_DEFERRED_ALARMS)
        return;
    if (call->outcome->status == IODC_DONE) { /* else the backtrace below hit a corrupt stack */
        call->outcome->status = signal_number == ALARM ? IODC_TIMED_OUT : IODC_CRASHED;
        call->outcome->signal = signal_number;
        if (signal_number == SIGSEGV && info->si_code == SEGV_ACCERR)
            iodc_attribute_fault(call->frame, info->si_addr, call->outcome);
        void *frames[MAX_BACKTRACE_DEPTH];
        int depth = is_in_kernel(call, address) ? 0 : backtrace(frames, MAX_BACKTRACE_DEPTH);
        for (int i = 0; i < depth && !is_in_kernel(call, address); i++)
            address = (uintptr_t)frames[i] - 1;
        if (is_in_kernel(call, address)) call->outcome->address = address - call->library_base;
    }
    siglongjmp(call->resume, 1);
}

/* Adds `delta` to `call_count`. The handlers are installed only while it is positive, since Python
   and other libraries install their own between calls. */
static void update_call_count(int delta) {
    struct sigaction action = {.sa_sigaction = handle_signal};
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESTART;
    pthread_mutex_lock(&handler_lock);
    for (int i = 0; i < SIGNAL_COUNT; i++) {
        if (call_count == 0) sigaction(handled_signals[i], &action, &previous_actions[i]);
        if (call_count + delta > 0) continue;
        struct sigaction current; /* a JVM that started during the call keeps its handler */
        sigaction(handled_signals[i], &previous_actions[i], &current);
        if (current.sa_sigaction != handle_signal) sigaction(handled_signals[i], &current, NULL);
    }
    call_count += delta;
    pthread_mutex_unlock(&handler_lock);
}

/* A dl_iterate_phdr callback that finds the segment with the entry point. */
static int find_code_segment(struct dl_phdr_info *object, size_t size, void *argument) {
    call_state *call = argument;
    (void)size;
    call->library_base = object->dlpi_addr;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        if (object->dlpi_phdr[i].p_type != PT_LOAD) continue;
        call->code_start = call->library_base + object->dlpi_phdr[i].p_vaddr;
        call->code_end = call->code_start + object->dlpi_phdr[i].p_memsz;
        if (is_in_kernel(call, call->entry)) return 1;
    }
    return 0;
}

static void fail_call(const char *message) {
    iodc_outcome *outcome = active_call->outcome;
    snprintf(outcome->message, sizeof outcome->message, "%s", message ? message : "");
    outcome->status = IODC_FAILED;
    siglongjmp(active_call->resume, 1);
}

static void report_overrun(int64_t slot_index) {
    active_call->outcome->status = IODC_OUT_OF_BOUNDS;
    active_call->outcome->slot_index = slot_index;
    siglongjmp(active_call->resume, 1);
}

static void reserve_scratch(iodc_slot *slot, int64_t size) {
    iodc_reserve_scratch(active_call->frame, slot, size);
}

enum { HUGE_PAGE_THRESHOLD = 4 << 20 };

static void *grow_buffer(void *block, int64_t *capacity, int64_t required_size) {
    int64_t size = required_size > 2 * *capacity ? required_size : 2 * *capacity;
    void *grown = realloc(block, size);
    if (!grown) fail_call("there is not enough memory for the result");
    *capacity = size;
    if (size >= HUGE_PAGE_THRESHOLD) { /* faults on small pages would take as long as a cheap kernel */
        uintptr_t page_offset = (uintptr_t)grown % getpagesize();
        madvise((char *)grown - page_offset, page_offset + size + 1, MADV_HUGEPAGE);
    }
    return grown;
}

/* Sends ALARM to this thread after `seconds`, then periodically. Returns whether it started. */
static int start_alarm(timer_t *timer, double seconds) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = ALARM};
    event._sigev_un._tid = syscall(SYS_gettid);
    long interval_ns = (seconds < 0.01 ? seconds : 0.01) * 1e9;
    struct itimerspec schedule = {{0, interval_ns}, {seconds, (seconds - (time_t)seconds) * 1e9}};
    if (timer_create(CLOCK_MONOTONIC, &event, timer)) return 0;
    timer_settime(*timer, 0, &schedule, NULL);
    return 1;
}

void iodc_call(iodc_entry entry, iodc_frame *frame, int64_t begin, int64_t end,
               int64_t rows_per_step, double timeout_seconds, iodc_outcome *outcome) {
    char signal_stack_memory[1 << 16]; /* for the handler, in case the kernel overflows the stack */
    stack_t signal_stack = {.ss_sp = signal_stack_memory, .ss_size = sizeof signal_stack_memory};
    stack_t previous_stack;
    call_state call = {.outcome = outcome, .frame = frame, .entry = (uintptr_t)entry};
    timer_t timer;
    memset(outcome, 0, sizeof *outcome);
    frame->fail = fail_call;
    frame->grow = grow_buffer;
    frame->reserve_scratch = reserve_scratch;
    frame->report_overrun = report_overrun;
    frame->threads = 0;
    dl_iterate_phdr(find_code_segment, &call);
    sigaltstack(&signal_stack, &previous_stack);
    update_call_count(+1);
    const volatile int has_timer = timeout_seconds > 0 && start_alarm(&timer, timeout_seconds);
    const volatile double cpu_start = read_cpu_seconds(), wall_start = read_wall_seconds();
    call.cpu_deadline = cpu_start + timeout_seconds;
    /* The 0.1 s allows for a few scheduler time slices. */
    call.wall_deadline = wall_start + WALL_TIME_FACTOR * timeout_seconds + 0.1;
    if (!sigsetjmp(call.resume, 0)) {
        active_call = &call;
        for (int64_t row = begin; row < end && outcome->status == IODC_DONE; row += rows_per_step) {
            int64_t step_end = end - row > rows_per_step ? row + rows_per_step : end;
            iodc_run_checked(entry, frame, row, step_end, outcome);
        }
    }
    active_call = NULL;
    iodc_end_checks(frame);
#ifdef IODC_AVX
    /* Dirty upper halves of the vector registers make later SSE code several times slower. */
    __asm__ volatile("vzeroupper");
#endif
    outcome->seconds =
        frame->threads ? read_wall_seconds() - wall_start : read_cpu_seconds() - cpu_start;
    if (has_timer) timer_delete(timer);
    update_call_count(-1);
    sigaltstack(&previous_stack, NULL);
}

/* Preserves the floating-point environment, since a library that was linked with fast-math enables
   flush-to-zero for the whole thread as it loads. */
void *iodc_open_library(const char *path, iodc_outcome *outcome) {
    fenv_t environment;
    void *frame;
    backtrace(&frame, 1); /* its first call allocates, which a signal handler must not */
    fegetenv(&environment);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    fesetenv(&environment);
    if (!library) snprintf(outcome->message, sizeof outcome->message, "%s", dlerror());
    return library;
}

iodc_entry iodc_find_entry(void *library, const char *name) {
    return (iodc_entry)dlsym(library, name);
}
void iodc_close_library(void *library) { dlclose(library); }
