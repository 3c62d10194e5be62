/* Synthetic services and batch jobs for the co-location benchmarks.

   workloads KIND SIZE STEPS COUNTER_FILE [PORT]

   Runs STEPS steps, or indefinitely if STEPS is 0, and writes the step count after each. SIZE is
   in KiB, or in keys for the Redis client. SIGUSR1 selects a light load, and SIGUSR2 a heavy one. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

enum {
    WORDS_PER_LINE = 8,
    STEP_SIZE = 8192,
    LIGHT_KEY_COUNT = 256,
    PIPELINE_DEPTH = 128,
    REPLY_BYTES = 5 + 64 + 2
};

static volatile sig_atomic_t is_light_load;
static uint64_t random_state = 1, size, line_count, *memory;
static int redis_socket;

static void set_load(int signal_number) { is_light_load = signal_number == SIGUSR1; }

/* Returns a pseudorandom integer in [0, limit). */
static uint64_t next_random(uint64_t limit) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (random_state >> 32) * limit >> 32;
}

static void initialize_memory(void) {
    uint64_t bytes = ((line_count * 64 >> 21) + 1) << 21;
    madvise(memory = aligned_alloc(1 << 21, bytes), bytes, MADV_HUGEPAGE);
    for (uint64_t i = 0; i < line_count; i++) memory[i * WORDS_PER_LINE] = i;
}

/* Binary searches over records of one cache line. A light load uses LIGHT_KEY_COUNT records. */
static void run_search_step(void) {
    for (int i = 0; i < STEP_SIZE / 8; i++) {
        uint64_t key = next_random(is_light_load ? LIGHT_KEY_COUNT : line_count), first = 0;
        /* The split is at 7/16, because halves of a power of two would map to one cache set. */
        for (uint64_t length = is_light_load ? LIGHT_KEY_COUNT : line_count, split; length > 1;) {
            split = length * 7 / 16 + (length < 3);
            if (memory[(first + split) * WORDS_PER_LINE] <= key) first += split, length -= split;
            else length = split;
        }
        random_state += first;
    }
}

static void run_stream_step(void) {
    static uint64_t line;
    for (int i = 0; i < 16 * STEP_SIZE; i++, line = line + 1 < line_count ? line + 1 : 0)
        ((volatile uint64_t *)memory)[line * WORDS_PER_LINE]++;
}

static void run_scatter_step(void) {
    for (int i = 0; i < 8 * STEP_SIZE; i++) memory[next_random(line_count) * WORDS_PER_LINE]++;
}

static void run_compute_step(void) {
    for (int i = 0; i < (is_light_load ? 1 : 32 * STEP_SIZE); i++)
        random_state ^= next_random(1000);
    if (is_light_load) usleep(2000);
}

static void run_redis_step(void) {
    static char buffer[PIPELINE_DEPTH * REPLY_BYTES];
    char *end = buffer;
    for (int i = 0; i < PIPELINE_DEPTH; i++) {
        int key = (int)next_random(is_light_load ? LIGHT_KEY_COUNT : size);
        end += sprintf(end, "*2\r\n$3\r\nGET\r\n$8\r\n%08d\r\n", key);
    }
    if (write(redis_socket, buffer, end - buffer) < 0) exit(1);
    if (recv(redis_socket, buffer, sizeof buffer, MSG_WAITALL) != sizeof buffer) exit(1);
}

int main(int argc, char **argv) {
    const char *kinds[] = {"search", "stream", "scatter", "compute", "redis"};
    void (*step_functions[])(void) = {
        run_search_step, run_stream_step, run_scatter_step, run_compute_step, run_redis_step};
    void (*run_step)(void) = NULL;
    for (int i = 0; i < 5; i++)
        if (!strcmp(argv[1], kinds[i])) run_step = step_functions[i];
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGUSR1, set_load), signal(SIGUSR2, set_load);
    size = atoll(argv[2]), line_count = size * 1024 / 64;
    if (run_step == run_redis_step) {
        struct sockaddr_in address = {AF_INET, htons(atoi(argv[5])), {htonl(INADDR_LOOPBACK)}};
        redis_socket = socket(AF_INET, SOCK_STREAM, 0);
        if (connect(redis_socket, (struct sockaddr *)&address, sizeof address)) return 1;
    } else {
        initialize_memory();
    }
    int counter_file = open(argv[4], O_WRONLY | O_CREAT, 0644);
    for (long step = 1, max_steps = atol(argv[3]); !max_steps || step <= max_steps; step++) {
        char text[24];
        run_step();
        if (pwrite(counter_file, text, sprintf(text, "%020ld\n", step), 0) < 0) return 1;
    }
    return 0;
}
