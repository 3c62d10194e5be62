/* Preloaded into a program in a trial, to sample its program counter or to locate a trap.

   PROGRAM_PROBE holds a descriptor, the microseconds between samples (0 for none), and the inode
   of the program, which may be one command of several. The descriptor is a file of 64-bit words:
   the number of samples, the address of a trap, then the address at each sample. */
#define _GNU_SOURCE
#include <link.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <ucontext.h>

static uint64_t *words, word_count, load_address;

/* Returns the program counter, relative to the program's load address. */
static uint64_t get_code_offset(const ucontext_t *context) {
#if defined(__x86_64__)
    return context->uc_mcontext.gregs[REG_RIP] - load_address;
#elif defined(__aarch64__)
    return context->uc_mcontext.pc - load_address;
#else
    return 0;
#endif
}

static void record_sample(int signal_number, siginfo_t *info, void *context) {
    uint64_t index = 2 + __atomic_fetch_add(words, 1, __ATOMIC_RELAXED);
    if (index < word_count) words[index] = get_code_offset(context);
}

static void record_trap(int signal_number, siginfo_t *info, void *context) {
    words[1] = get_code_offset(context);
    raise(signal_number);
}

static int find_load_address(struct dl_phdr_info *object, size_t size, void *unused) {
    load_address = object->dlpi_addr;
    return 1; /* the first object is the program */
}

static void install_handler(int signal_number, void (*handler)(int, siginfo_t *, void *),
                            int flags) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
    sigaction(signal_number, &action, NULL);
}

__attribute__((constructor)) static void start_probe(void) {
    const char *options = getenv("PROGRAM_PROBE");
    int descriptor, microseconds;
    unsigned long long inode;
    struct stat status;
    if (!options || sscanf(options, "%d %d %llu", &descriptor, &microseconds, &inode) != 3) return;
    if (stat("/proc/self/exe", &status) || status.st_ino != inode) return;
    if (fstat(descriptor, &status)) return;
    words = mmap(NULL, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (words == MAP_FAILED) return;
    word_count = status.st_size / sizeof *words;
    dl_iterate_phdr(find_load_address, NULL);
    install_handler(SIGILL, record_trap, SA_RESETHAND);
    install_handler(SIGTRAP, record_trap, SA_RESETHAND);
    if (!microseconds) return;

    /* Timers on CPU time fire only at the scheduler's tick, which is too coarse for a short run. */
    install_handler(SIGPROF, record_sample, SA_RESTART);
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGPROF};
    struct timespec period = {microseconds / 1000000, microseconds % 1000000 * 1000L};
    timer_t timer;
    if (!timer_create(CLOCK_MONOTONIC, &event, &timer))
        timer_settime(timer, 0, &(struct itimerspec){period, period}, NULL);
}
