/* Runs a sample through several builds in a separate process. worker/tuning/replay.py starts it.

   replay SAMPLE_FD RESULT_FD MEMORY_BYTES TIMEOUT_SECONDS COLD FIRST_TOUCH MIN_TICKS CONFINEMENT
          SCREEN_FROM GUARD_SIZE LIBRARY...

   The sample and the results are sequences of blocks: a 64-byte header that holds the size, then
   the bytes, padded to a multiple of 64. Timings and faults go to stdout, one per line.

   By default the builds are timed, interleaved. If MIN_TICKS is not 0, each build is profiled for
   at least that many timer ticks instead. If SCREEN_FROM is 0 or more, the rows from there on run
   one at a time, and each that finishes is reported with a digest of its results. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "bounds.h"
#include "diagnostics.h"
#include "sandbox.h"

enum { READ_ONLY, WRITTEN };
enum { UNCONFINED, CONFINE_IF_POSSIBLE, CONFINE };
enum { LINE_SIZE = 64, PAGE_BYTES = 4096, STATE_MARGIN = 64 };
enum { FIRST_LIBRARY_ARGUMENT = 11, MAX_BUILDS = 8, MAX_REGIONS = 6 };
enum { MAX_STACK_DEPTH = 24, HANDLER_FRAMES = 2, MAX_TICKS = 1 << 14, TICK_NS = 40000 };
/* Timing stops early if the last build is this much slower in each of the first rounds. */
enum { EARLY_STOP_ROUNDS = 3 };
static const double EARLY_STOP_SLOWDOWN = 1.15;
static const double LONG_SLICE_SECONDS = 0.03;

typedef struct {
    iodc_entry entry;
    char *library_base;
    iodc_frame frame;
    int64_t (*sizes)[3]; /* the bytes of each slot's values, offsets and bounds */
    char **initial_values; /* each slot's values, as they are in the sample */
    double seconds, region_seconds[MAX_REGIONS];
} loaded_build;

typedef struct {
    int64_t kind, element_size, length;
} slot_header;

static FILE *report; /* the original stdout; a kernel's own output goes to stderr */
static char *cursor;  /* the next block of the sample */
static char *eviction_buffer; /* with COLD, walked before each run to evict the caches */
static int64_t slot_count, row_count, round_count, eviction_size, guard_size;
static int64_t (*slices)[2]; /* the range of rows of each round */
static int uses_first_touch;
static double timeout_seconds;

static int64_t pad_size(int64_t size) { return (size + LINE_SIZE - 1) / LINE_SIZE * LINE_SIZE; }

/* Returns the next block in place, and advances the cursor. */
static char *skip_block(int64_t *size) {
    char *block = cursor + LINE_SIZE;
    *size = *(int64_t *)cursor;
    cursor = block + pad_size(*size);
    return block;
}

/* Copies the next block so that it ends `margin` bytes before a guard page, as in a task. */
static char *copy_guarded_block(int64_t margin, int64_t *size) {
    char *block = skip_block(size), *copy = iodc_map_guarded(*size + 2 * margin, guard_size);
    if (!copy) _exit(1);
    return memcpy(copy + margin, block, *size);
}

static int is_written(const iodc_slot *slot) { return slot->kind >= IODC_RETURN_VALUE; }

/* Returns the next block, or a private copy of it if the kernel will write to it.

   On a NUMA host a page is allocated on the node of the thread that first touches it. As in a job,
   that is the main thread for inputs, and for results the thread that writes them. */
static void *read_block(int access, int64_t *size) {
    static const char zeros[PAGE_BYTES];
    char *block = skip_block(size);
    if (access == READ_ONLY && !uses_first_touch) return block;
    char *copy = aligned_alloc(LINE_SIZE, pad_size(*size + 1));
    int skips_zero_pages = uses_first_touch && access == WRITTEN;
    for (int64_t offset = 0; offset < *size; offset += PAGE_BYTES) {
        int64_t length = *size - offset < PAGE_BYTES ? *size - offset : PAGE_BYTES;
        /* Reading an untouched page does not allocate it. */
        if (!skips_zero_pages || memcmp(block + offset, zeros, length) ||
            memcmp(copy + offset, zeros, length))
            memcpy(copy + offset, block + offset, length);
    }
    return copy;
}

static void write_block(FILE *file, const void *block, int64_t size) {
    int64_t header[LINE_SIZE / 8] = {size}, zeros[LINE_SIZE / 8] = {0};
    fwrite(header, 1, LINE_SIZE, file);
    fwrite(block, 1, size, file);
    fwrite(zeros, 1, pad_size(size) - size, file);
}

/* Constants are shared with `first`, the build that was read first. */
static void read_sample(loaded_build *build, const loaded_build *first, char *sample) {
    int64_t size;
    cursor = sample;
    int64_t *header = read_block(READ_ONLY, &size);
    const slot_header *headers = (const slot_header *)(header + 2);
    slot_count = header[0], row_count = header[1];
    slices = read_block(READ_ONLY, &size);
    round_count = size / sizeof *slices;
    build->frame = (iodc_frame){.slots = calloc(slot_count + 1, sizeof(iodc_slot)),
                                .nulls = calloc(row_count, 1),
                                .slot_count = slot_count,
                                .guard_size = guard_size};
    build->frame.groups = read_block(READ_ONLY, &size);
    if (!size) build->frame.groups = NULL;
    build->sizes = calloc(slot_count + 1, sizeof *build->sizes);
    build->initial_values = calloc(slot_count + 1, sizeof *build->initial_values);
    for (int64_t index = 0; index < slot_count; index++) {
        iodc_slot *slot = &build->frame.slots[index];
        build->initial_values[index] = cursor + LINE_SIZE;
        slot->kind = headers[index].kind, slot->element_size = headers[index].element_size;
        slot->length = headers[index].length;
        int access = is_written(slot) ? WRITTEN : READ_ONLY;
        if (slot->kind == IODC_STATE) {
            int64_t margin = build->frame.groups ? STATE_MARGIN : 0;
            slot->values = copy_guarded_block(margin, build->sizes[index]);
        } else if (slot->kind != IODC_ARRAY_CONSTANT) {
            slot->values = read_block(access, build->sizes[index]);
        } else if (build == first) {
            slot->values = copy_guarded_block(0, build->sizes[index]);
            int64_t page_offset = (uintptr_t)slot->values % getpagesize();
            mprotect((char *)slot->values - page_offset, page_offset + build->sizes[index][0],
                     PROT_READ);
        } else {
            skip_block(build->sizes[index]);
            slot->values = first->frame.slots[index].values;
        }
        slot->offsets = read_block(access, &build->sizes[index][1]);
        slot->bounds = read_block(access, &build->sizes[index][2]);
        slot->values_capacity = build->sizes[index][0];
        slot->bounds_capacity = build->sizes[index][2];
    }
}

/* Restores the states, so that a record is never added twice. */
static void reset_states(loaded_build *build) {
    for (int64_t index = 0; index < slot_count; index++)
        if (build->frame.slots[index].kind == IODC_STATE)
            memcpy(build->frame.slots[index].values, build->initial_values[index],
                   build->sizes[index][0]);
}

static void write_results(loaded_build *build, FILE *file) {
    write_block(file, build->frame.nulls, row_count);
    for (int64_t index = 0; index < slot_count; index++) {
        iodc_slot *slot = &build->frame.slots[index];
        if (!is_written(slot)) continue;
        write_block(file, slot->values, slot->values_capacity);
        write_block(file, slot->offsets, build->sizes[index][1]);
        write_block(file, slot->bounds, slot->bounds_capacity);
    }
}

/* Runs a slice on `builds[index]` and returns its seconds. On a fault, reports it and exits. */
static double time_slice(loaded_build *builds, int index, const int64_t *slice) {
    loaded_build *build = &builds[index];
    iodc_outcome outcome;
    for (int64_t offset = 0; offset < eviction_size; offset += LINE_SIZE)
        ((volatile char *)eviction_buffer)[offset]++;
    build->frame.region_seconds = memset(build->region_seconds, 0, sizeof build->region_seconds);
    /* The first build is the baseline, which has no timeout. */
    iodc_call(build->entry, &build->frame, slice[0], slice[1], slice[1] - slice[0],
              index ? timeout_seconds + 20 * builds[0].seconds : 0, &outcome);
    if (outcome.status != IODC_DONE) {
        fprintf(report, "fault %d %d %d %lld\n", index, outcome.status, outcome.signal,
                (long long)outcome.address);
        fflush(report);
        _exit(0);
    }
    return build->seconds = outcome.seconds;
}

static timer_t tick_timer;
static void *stacks[MAX_TICKS][MAX_STACK_DEPTH];
static volatile int tick_count, is_sampling;

/* The timer is rearmed after each tick, so that the handler's own time is not counted. */
static void arm_tick_timer(void) {
    timer_settime(tick_timer, 0, &(struct itimerspec){{0, 0}, {0, TICK_NS}}, NULL);
}

static void record_stack(int signal_number) {
    (void)signal_number;
    if (!is_sampling || tick_count == MAX_TICKS) return;
    backtrace(stacks[tick_count++], MAX_STACK_DEPTH);
    arm_tick_timer();
}

/* Prints call stacks, as offsets into the library, taken at even intervals over the slices. */
static void profile_build(loaded_build *build, int index, int min_tick_count) {
    memset(stacks, 0, tick_count * sizeof *stacks);
    for (tick_count = 0; tick_count < min_tick_count;) {
        reset_states(build);
        is_sampling = 1;
        arm_tick_timer();
        for (int round = 0; round < round_count; round++) time_slice(build, 0, slices[round]);
        is_sampling = 0;
    }
    for (int tick = 0; tick < tick_count; tick++) {
        fprintf(report, "tick %d", index);
        for (int depth = HANDLER_FRAMES; depth < MAX_STACK_DEPTH && stacks[tick][depth]; depth++)
            fprintf(report, " %lld",
                    (long long)((char *)stacks[tick][depth] - build->library_base));
        fprintf(report, "\n");
    }
}

/* Times the builds, in an order that alternates between rounds. `warmup_builds` are the same
   libraries with separate results, for the runs that are not part of a round. */
static void time_builds(loaded_build *builds, loaded_build *warmup_builds, int build_count) {
    int last = build_count - 1, slow_round_count = 0;
    /* In order, so each build is also timed before any later one has run. */
    for (int i = 0; i < build_count && round_count > 1; i++)
        fprintf(report, "alone %d %.9f\n", i, time_slice(warmup_builds, i, slices[0]));

    /* The first build to run a slice loads its records and table entries into the cache for the
       others. So the baseline runs it once more first, unless the slice is too long to benefit. */
    int is_primed = last && round_count > 1 && !eviction_size &&
                    warmup_builds[0].seconds < LONG_SLICE_SECONDS;

    /* Each round takes new records, because branch predictors learn a repeated sample. */
    for (int round = 0; round < round_count && slow_round_count < EARLY_STOP_ROUNDS; round++) {
        for (int i = 0; i < build_count && round && !slices[round][0]; i++)
            reset_states(&builds[i]);
        if (is_primed && !slices[round][0]) reset_states(warmup_builds);
        builds[0].seconds = time_slice(is_primed ? warmup_builds : builds, 0, slices[round]);
        for (int i = !is_primed; i < build_count; i++)
            time_slice(builds, round % 2 ? last + !is_primed - i : i, slices[round]);
        fprintf(report, "round %lld", (long long)slices[round][1]);
        for (int i = 0; i < build_count; i++) fprintf(report, " %.9f", builds[i].seconds);
        fprintf(report, "\nlaps");
        for (int i = 0; i < build_count; i++)
            for (int region = 0; region < MAX_REGIONS; region++)
                fprintf(report, " %.9f", builds[i].region_seconds[region]);
        fprintf(report, "\n");
        if (last && slow_round_count == round)
            slow_round_count +=
                builds[last].seconds > EARLY_STOP_SLOWDOWN * builds[last - 1].seconds;
    }
}

/* FNV-1a. */
static uint64_t add_to_digest(uint64_t digest, const void *bytes, int64_t size) {
    for (int64_t i = 0; i < size; i++)
        digest = (digest ^ ((const uint8_t *)bytes)[i]) * 0x100000001B3u;
    return digest;
}

/* Hashes the results of a row whose growing results start at offset 0. */
static uint64_t digest_row(const iodc_frame *frame, int64_t row) {
    uint64_t digest = 1;
    for (const iodc_slot *slot = frame->slots; slot < frame->slots + slot_count; slot++) {
        int64_t size = slot->length * slot->element_size, start = row * size;
        if (!is_written(slot) || frame->nulls[row]) continue;
        if (slot->kind == IODC_STATE) start = 0;
        if (slot->kind == IODC_GROWING_OUTPUT)
            start = 0, size = slot->offsets[row + 1] * slot->element_size;
        if (slot->kind == IODC_STRINGS_OUTPUT) {
            start = 0, size = slot->bounds[slot->offsets[row + 1]];
            digest = add_to_digest(digest, slot->bounds, 8 * slot->offsets[row + 1]);
        }
        digest = add_to_digest(digest, (char *)slot->values + start, size);
    }
    return digest;
}

/* Runs each row alone between guard pages, from the initial states, and continues after a fault. */
static void screen_rows(loaded_build *build, int64_t first_row) {
    iodc_outcome outcome;
    /* With no timeout, since a kernel's first call may fill a table. */
    iodc_call(build->entry, &build->frame, 0, 1, 1, 0, &outcome);
    build->frame.guarded_prefix_end = row_count, build->frame.repeatable = 1;
    for (int64_t row = first_row; row < row_count; row++) {
        reset_states(build);
        for (iodc_slot *slot = build->frame.slots; slot < build->frame.slots + slot_count; slot++)
            if (slot->kind == IODC_GROWING_OUTPUT || slot->kind == IODC_STRINGS_OUTPUT)
                slot->offsets[row] = 0;
        if (row) build->frame.nulls[row - 1] = 0; /* or a Python reduce would skip this row */
        iodc_call(build->entry, &build->frame, row, row + 1, 1, timeout_seconds, &outcome);
        uint64_t digest = outcome.status == IODC_DONE ? digest_row(&build->frame, row) : 0;
        fprintf(report, "row %lld %d %d %llu\n", (long long)row, outcome.status, outcome.signal,
                (unsigned long long)digest);
    }
}

static int report_error(const char *message) {
    fprintf(report, "error %s\n", message);
    fflush(report);
    return 1;
}

int main(int argc, char **argv) {
    loaded_build builds[MAX_BUILDS], warmup_builds[MAX_BUILDS];
    struct stat sample_status;
    iodc_outcome outcome;
    int build_count = argc - FIRST_LIBRARY_ARGUMENT, min_tick_count = atoi(argv[7]);
    timeout_seconds = atof(argv[4]);
    uses_first_touch = atoi(argv[6]);
    guard_size = atoll(argv[10]);
    int confinement = atoi(argv[8]);
    int64_t screen_from = atoll(argv[9]);
    report = fdopen(dup(STDOUT_FILENO), "w");
    dup2(STDERR_FILENO, STDOUT_FILENO);
    if (atoi(argv[5])) {
        int64_t cache_size = sysconf(_SC_LEVEL3_CACHE_SIZE);
        eviction_size = 2 * (cache_size > 0 ? cache_size : 32 << 20);
        eviction_buffer = calloc(eviction_size, 1);
    }
    if (!min_tick_count) setvbuf(report, NULL, _IOLBF, 0);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}); /* a core file would hold users' records */
    fstat(atoi(argv[1]), &sample_status);
    char *sample =
        mmap(NULL, sample_status.st_size, PROT_READ, MAP_SHARED | MAP_POPULATE, atoi(argv[1]), 0);
    FILE *results = fdopen(atoi(argv[2]), "w");
    if (sample == MAP_FAILED || !results || (eviction_size && !eviction_buffer)) return 1;
    /* Before any library is loaded, since its constructors run too. */
    if (confinement != UNCONFINED && iodc_deny_side_effects(fileno(report), fileno(results)) &&
        confinement == CONFINE)
        return report_error("seccomp is unavailable, so side effects cannot be ruled out");
    for (int i = 0; i < build_count; i++) {
        struct link_map *map;
        void *library = iodc_open_library(argv[FIRST_LIBRARY_ARGUMENT + i], &outcome);
        if (!library) return report_error(outcome.message);
        dlinfo(library, RTLD_DI_LINKMAP, &map);
        builds[i].library_base = (char *)map->l_addr;
        warmup_builds[i].entry = builds[i].entry = iodc_find_entry(library, "iodc_batch");
        void (*set_diagnostic_mode)(int) = dlsym(library, "iodc_set_diagnostic_mode");
        if (set_diagnostic_mode && confinement != UNCONFINED) set_diagnostic_mode(IODC_MUTE);
        read_sample(&builds[i], builds, sample);
        read_sample(&warmup_builds[i], builds, sample);
    }
    rlim_t memory_bytes =
        atoll(argv[3]) + eviction_size + (rlim_t)(2 * build_count + 1) * sample_status.st_size;
    /* Guard pages do not count toward this limit. */
    setrlimit(RLIMIT_DATA, &(struct rlimit){memory_bytes, memory_bytes});

    if (screen_from >= 0) {
        screen_rows(builds, screen_from);
    } else if (min_tick_count) {
        struct sigaction action = {.sa_handler = record_stack, .sa_flags = SA_RESTART};
        sigaction(SIGALRM, &action, NULL);
        if (timer_create(CLOCK_MONOTONIC, NULL, &tick_timer)) return 1;
        for (int i = 0; i < build_count; i++) profile_build(&builds[i], i, min_tick_count);
    } else {
        time_builds(builds, warmup_builds, build_count);
        for (int i = 0; i < build_count; i++) write_results(&builds[i], results);
    }
    if (fclose(results)) return 1;
    if (screen_from < 0) fflush(NULL); /* a library's buffered output is a side effect too */
    fprintf(report, "done\n");
    fflush(report);
    if (confinement != UNCONFINED) _exit(0); /* destructors are needed only to write a profile */
    return 0;
}
