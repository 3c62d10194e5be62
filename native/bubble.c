/* The bubble, which loads the cache and memory, and the reporter, whose speed measures that load.

   bubble press CPU BYTES FD      sweeps the first N of its BYTES; N is the 64-bit word in file FD
   bubble report CPU BYTES FD     reads at random, and writes its read count to FD as text

   Each prints a line once its memory is initialized. colocation/bubble.py starts them. */
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { LINE_SIZE = 64, LINE_WORDS = LINE_SIZE / 8, HUGE_PAGE_SIZE = 2 << 20 };
enum { RANGE_COUNT = 6, READS_PER_REPORT = 2048 };

static void exit_with_error(const char *message) {
    perror(message);
    exit(1);
}

static void run_bubble(volatile uint64_t *memory, uint64_t line_count,
                       const volatile uint64_t *active_bytes) {
    for (;;) {
        uint64_t active_lines = *active_bytes / LINE_SIZE;
        uint64_t end = (active_lines < line_count ? active_lines : line_count) * LINE_WORDS;
        /* A write uses memory bandwidth twice: for the line fill, and for the write-back. */
        for (uint64_t word = 0; word < end; word += LINE_WORDS) memory[word]++;
    }
}

/* Reads are spread equally over all of the memory, its first half, its first quarter, and so on,
   so the rate falls gradually as cache is lost. Each read depends on the previous one. */
static void run_reporter(const volatile uint64_t *memory, uint64_t line_count, int descriptor) {
    uint64_t state = 1;
    for (unsigned long long read_count = 0;; read_count += READS_PER_REPORT) {
        char text[24];
        if (pwrite(descriptor, text, sprintf(text, "%020llu\n", read_count), 0) < 0)
            exit_with_error("cannot write the read count");
        for (int i = 0; i < READS_PER_REPORT; i++) {
            uint64_t line = (state >> 32) * (line_count >> i % RANGE_COUNT) >> 32;
            state = state * 6364136223846793005u + memory[line * LINE_WORDS];
        }
    }
}

int main(int argc, char **argv) {
    if (argc != 5) return 2;
    int cpu = atoi(argv[2]), descriptor = atoi(argv[4]);
    uint64_t bytes = strtoull(argv[3], NULL, 10);
    uint64_t allocated_bytes = (bytes / HUGE_PAGE_SIZE + 1) * HUGE_PAGE_SIZE;
    /* This process may be stopped when its parent dies, so Linux must kill it. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    cpu_set_t *cpus = CPU_ALLOC(cpu + 1);
    CPU_ZERO_S(CPU_ALLOC_SIZE(cpu + 1), cpus);
    CPU_SET_S(cpu, CPU_ALLOC_SIZE(cpu + 1), cpus);
    if (sched_setaffinity(0, CPU_ALLOC_SIZE(cpu + 1), cpus))
        exit_with_error("cannot set the CPU affinity");
    uint64_t *memory = aligned_alloc(HUGE_PAGE_SIZE, allocated_bytes);
    if (!memory) exit_with_error("cannot allocate the buffer");
    madvise(memory, allocated_bytes, MADV_HUGEPAGE); /* to load the cache, and not the TLB */
    memset(memory, 1, allocated_bytes);
    if (write(1, "\n", 1) != 1) return 1; /* the parent died before the prctl */
    if (!strcmp(argv[1], "report")) run_reporter(memory, bytes / LINE_SIZE, descriptor);
    uint64_t *size = mmap(NULL, sizeof *size, PROT_READ, MAP_SHARED, descriptor, 0);
    if (size == MAP_FAILED) exit_with_error("cannot map the size file");
    run_bubble(memory, bytes / LINE_SIZE, size);
}
