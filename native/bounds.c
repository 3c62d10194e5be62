/* Detects accesses outside a kernel's parameters. docs/memory-checks.md lists what is detected.

   Constants, unkeyed states and the scratch buffers of outputs always end at guard pages. Columns
   are read in place, except in a guarded row or if the kernel may write to them. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bounds.h"

enum { CANARY = 0xA5, CANARY_SIZE = 256, MIN_ARENA_SIZE = 64 << 10, MAX_RETAINED_SIZE = 32 << 20 };
enum { MAX_COPIED_CONSTANT_SIZE = 64 << 10 };
/* A copy should stay in the L2 cache, but SIMD code needs many rows to sort by length. */
enum { WINDOW_ROWS = 2048, MIN_WINDOW_SIZE = 256 << 10, MAX_WINDOW_SIZE = 8 << 20 };
typedef enum { AT_END, AT_START } placement;

typedef struct {
    char *start;
    int64_t size;
} span;

/* A reusable mapping between guard pages. It now holds `copy`, a copy of `original`. */
typedef struct {
    span mapping, copy;
    char *original;
    int64_t guard_size;
} guarded_arena;

typedef struct {
    guarded_arena values, bounds;
    void *saved_values, *saved_bounds;
} slot_arenas;

typedef struct {
    slot_arenas *slots;
    int64_t capacity;
    int is_redirected; /* the frame points into the arenas */
    const int64_t *saved_groups;
} thread_arenas;

static __thread thread_arenas arenas;
static pthread_key_t cleanup_key;

static int64_t round_to_pages(int64_t size) {
    int64_t page_size = getpagesize();
    return (size + page_size - 1) / page_size * page_size;
}

char *iodc_map_guarded(int64_t size, int64_t guard_size) {
    int64_t mapped_size = round_to_pages(size);
    char *start =
        mmap(NULL, mapped_size + 2 * guard_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return NULL;
    if (!mprotect(start + guard_size, mapped_size, PROT_READ | PROT_WRITE))
        return start + guard_size + mapped_size - size;
    munmap(start, mapped_size + 2 * guard_size);
    return NULL;
}

static void unmap_arena(guarded_arena *arena) {
    if (arena->mapping.start)
        munmap(arena->mapping.start - arena->guard_size,
               arena->mapping.size + 2 * arena->guard_size);
    *arena = (guarded_arena){0};
}

static void unmap_arenas_above(int64_t size) {
    for (int64_t index = 0; index < arenas.capacity; index++) {
        if (arenas.slots[index].values.mapping.size > size)
            unmap_arena(&arenas.slots[index].values);
        if (arenas.slots[index].bounds.mapping.size > size)
            unmap_arena(&arenas.slots[index].bounds);
    }
}

static void free_thread_arenas(void *unused) {
    (void)unused;
    unmap_arenas_above(0);
    free(arenas.slots);
    arenas = (thread_arenas){0};
}

__attribute__((constructor)) static void create_cleanup_key(void) {
    pthread_key_create(&cleanup_key, free_thread_arenas);
}

static void reserve_slots(iodc_frame *frame) {
    if (frame->slot_count <= arenas.capacity) return;
    free_thread_arenas(NULL);
    arenas.slots = calloc(frame->slot_count, sizeof *arenas.slots);
    if (!arenas.slots) frame->fail("there is not enough memory for the kernel's buffers");
    arenas.capacity = frame->slot_count;
    pthread_setspecific(cleanup_key, &arenas);
}

/* Returns `size` bytes of the arena that adjoin a guard page. */
static char *allocate_in_arena(iodc_frame *frame, guarded_arena *arena, int64_t size,
                               placement side) {
    if (size + CANARY_SIZE > arena->mapping.size) {
        int64_t mapped_size = round_to_pages(size + size / 4 + MIN_ARENA_SIZE);
        unmap_arena(arena);
        char *start = iodc_map_guarded(mapped_size, frame->guard_size);
        if (!start) frame->fail("there is not enough memory for the kernel's buffers");
        *arena = (guarded_arena){.mapping = {start, mapped_size}, .guard_size = frame->guard_size};
    }
    int64_t offset = side == AT_END ? arena->mapping.size - size : 0;
    arena->copy = (span){arena->mapping.start + offset, size};
    /* An empty copy goes inside the guard, so that an access on either side faults. */
    if (!size) arena->copy.start += arena->guard_size / 2 * (side == AT_END);
    return arena->copy.start;
}

/* Copies bytes `first` to `last` of `base`. Returns a base for the copy, with the same offsets. */
static void *copy_to_arena(iodc_frame *frame, guarded_arena *arena, void *base, int64_t first,
                           int64_t last, placement side) {
    char *copy = allocate_in_arena(frame, arena, last - first, side);
    arena->original = (char *)base + first;
    if (last > first) memcpy(copy, arena->original, last - first);
    return (void *)((uintptr_t)copy - first);
}

void iodc_reserve_scratch(iodc_frame *frame, iodc_slot *slot, int64_t size) {
    guarded_arena *arena = &arenas.slots[slot - frame->slots].values;
    slot->scratch_end = allocate_in_arena(frame, arena, size, AT_END) + size;
    slot->scratch_size = arena->mapping.size;
}

static int64_t get_fixed_size(const iodc_slot *slot) { return slot->length * slot->element_size; }

/* Returns the byte offset in `values` at which a row of an array or strings slot starts. */
static int64_t get_row_start(const iodc_slot *slot, int64_t row) {
    if (slot->kind == IODC_ARRAY_COLUMN) return slot->offsets[row] * slot->element_size;
    return slot->bounds[slot->offsets[row]];
}

/* Points a slot at a guarded copy of its rows from `begin` up to `end`. */
static void redirect_rows(iodc_frame *frame, int64_t index, int64_t begin, int64_t end,
                          placement side) {
    iodc_slot *slot = &frame->slots[index];
    slot->values = copy_to_arena(frame, &arenas.slots[index].values, slot->values,
                                 get_row_start(slot, begin), get_row_start(slot, end), side);
    if (slot->kind != IODC_ARRAY_COLUMN)
        slot->bounds = copy_to_arena(frame, &arenas.slots[index].bounds, slot->bounds,
                                     slot->offsets[begin] * 8, (slot->offsets[end] + 1) * 8, side);
}

static void save_pointers(iodc_frame *frame) {
    for (int64_t index = 0; index < frame->slot_count; index++) {
        arenas.slots[index].saved_values = frame->slots[index].values;
        arenas.slots[index].saved_bounds = frame->slots[index].bounds;
    }
    arenas.saved_groups = frame->groups;
    arenas.is_redirected = 1;
}

static void restore_pointers(iodc_frame *frame) {
    if (!arenas.is_redirected) return;
    for (int64_t index = 0; index < frame->slot_count; index++) {
        slot_arenas *copies = &arenas.slots[index];
        if (copies->values.original) frame->slots[index].values = copies->saved_values;
        if (copies->bounds.original) frame->slots[index].bounds = copies->saved_bounds;
        copies->values.original = copies->bounds.original = NULL;
    }
    frame->groups = arenas.saved_groups;
    arenas.is_redirected = 0;
}

void iodc_end_checks(iodc_frame *frame) {
    restore_pointers(frame);
    unmap_arenas_above(MAX_RETAINED_SIZE);
}

/* Reports the first copied input that differs from its original, with the row that holds it. */
static void verify_inputs(iodc_frame *frame, int64_t begin, int64_t end, iodc_outcome *outcome) {
    for (int64_t index = 0; index < frame->slot_count; index++) {
        const iodc_slot *slot = &frame->slots[index];
        const guarded_arena *arena = &arenas.slots[index].values;
        if (!arena->original || slot->kind == IODC_STATE) continue;
        if (!arena->copy.size || !memcmp(arena->copy.start, arena->original, arena->copy.size))
            continue;
        int64_t byte_index = 0, row = begin;
        while (arena->copy.start[byte_index] == arena->original[byte_index]) byte_index++;
        while (row + 1 < end &&
               get_row_start(slot, row + 1) <= get_row_start(slot, begin) + byte_index)
            row++;
        outcome->status = IODC_INPUT_WRITTEN, outcome->slot_index = index, outcome->row = row;
        return;
    }
}

/* With AT_START the state's update is discarded, since the row then runs again with AT_END. */
static void run_guarded_row(iodc_entry entry, iodc_frame *frame, int64_t row, placement side,
                            iodc_outcome *outcome) {
    save_pointers(frame);
    for (int64_t index = 0; index < frame->slot_count; index++) {
        iodc_slot *slot = &frame->slots[index];
        guarded_arena *arena = &arenas.slots[index].values;
        int64_t size = get_fixed_size(slot);
        if (slot->kind == IODC_ARRAY_COLUMN || slot->kind == IODC_STRINGS_COLUMN)
            redirect_rows(frame, index, row, row + 1, side);
        else if (slot->kind == IODC_STATE && (frame->groups || side == AT_START)) {
            char *state = (char *)slot->values + (frame->groups ? frame->groups[row] * size : 0);
            slot->values = copy_to_arena(frame, arena, state, 0, size, side);
        } else if (slot->kind == IODC_ARRAY_CONSTANT && side == AT_START &&
                   size <= MAX_COPIED_CONSTANT_SIZE)
            slot->values = copy_to_arena(frame, arena, slot->values, 0, size, side);
        else if (slot->kind == IODC_STRINGS_CONSTANT && 8 * slot->length < MAX_COPIED_CONSTANT_SIZE)
            slot->bounds = copy_to_arena(frame, &arenas.slots[index].bounds, slot->bounds, 0,
                                         8 * slot->length + 8, side);
    }
    frame->groups = NULL;
    entry(frame, row, row + 1);
    verify_inputs(frame, row, row + 1, outcome);
    for (int64_t index = 0; index < frame->slot_count && side == AT_END; index++) {
        const guarded_arena *arena = &arenas.slots[index].values;
        if (frame->slots[index].kind == IODC_STATE && arena->original)
            memcpy(arena->original, arena->copy.start, arena->copy.size);
    }
    restore_pointers(frame);
}

static int64_t get_window_size(const iodc_frame *frame, int64_t begin, int64_t end) {
    int64_t size = 0;
    for (const iodc_slot *slot = frame->slots; slot < frame->slots + frame->slot_count; slot++)
        if (slot->may_be_written) size += get_row_start(slot, end) - get_row_start(slot, begin);
    return size;
}

/* Runs rows from `begin` on copies of the columns that may be written. Returns the next row. */
static int64_t run_window(iodc_entry entry, iodc_frame *frame, int64_t begin, int64_t end,
                          iodc_outcome *outcome) {
    for (int64_t size; end - begin > 1; end = begin + (end - begin) / 2) {
        size = get_window_size(frame, begin, end);
        if (size <= (end - begin < 2 * WINDOW_ROWS ? MAX_WINDOW_SIZE : MIN_WINDOW_SIZE)) break;
    }
    save_pointers(frame);
    for (int64_t index = 0; index < frame->slot_count; index++)
        if (frame->slots[index].may_be_written) redirect_rows(frame, index, begin, end, AT_END);
    entry(frame, begin, end);
    verify_inputs(frame, begin, end, outcome);
    restore_pointers(frame);
    return end;
}

/* Returns the accessible bytes just before a fixed output's scratch buffer or an unkeyed state. */
static span get_canary(const iodc_frame *frame, const iodc_slot *slot) {
    if (slot->kind == IODC_FIXED_OUTPUT)
        return (span){slot->scratch_end - get_fixed_size(slot) - CANARY_SIZE, CANARY_SIZE};
    if (slot->kind != IODC_STATE || frame->groups) return (span){0};
    int64_t size = (uintptr_t)slot->values % getpagesize();
    return (span){(char *)slot->values - size, size};
}

/* Returns the first guarded row from `begin` on, or `end` if there is none. */
static int64_t find_guarded_row(const iodc_frame *frame, int64_t begin, int64_t end) {
    if (begin < frame->guarded_prefix_end) return begin;
    for (int64_t i = 0; i < frame->guarded_row_count && frame->guarded_rows[i] < end; i++)
        if (frame->guarded_rows[i] >= begin) return frame->guarded_rows[i];
    return end;
}

void iodc_run_checked(iodc_entry entry, iodc_frame *frame, int64_t begin, int64_t end,
                      iodc_outcome *outcome) {
    reserve_slots(frame);
    for (iodc_slot *slot = frame->slots; slot < frame->slots + frame->slot_count; slot++) {
        slot->scratch_size = 0;
        if (slot->kind == IODC_FIXED_OUTPUT)
            iodc_reserve_scratch(frame, slot, get_fixed_size(slot));
        span canary = get_canary(frame, slot);
        if (canary.size) memset(canary.start, CANARY, canary.size);
    }
    for (int64_t row = begin; row < end && outcome->status == IODC_DONE;) {
        int64_t guarded_row = find_guarded_row(frame, row, end);
        outcome->row = frame->row = row;
        if (row < guarded_row) {
            row = run_window(entry, frame, row, guarded_row, outcome);
            continue;
        }
        if (frame->repeatable) run_guarded_row(entry, frame, row, AT_START, outcome);
        if (outcome->status == IODC_DONE) run_guarded_row(entry, frame, row, AT_END, outcome);
        row++;
    }
    for (int64_t index = 0; index < frame->slot_count && outcome->status == IODC_DONE; index++) {
        span canary = get_canary(frame, &frame->slots[index]);
        if (!canary.size) continue;
        if (*canary.start == (char)CANARY &&
            !memcmp(canary.start, canary.start + 1, canary.size - 1))
            continue;
        outcome->status = IODC_OUT_OF_BOUNDS, outcome->slot_index = index;
        outcome->row = end - begin == 1 ? begin : -1;
    }
}

/* Returns whether `address` is in `mapping` or in one of its guards. */
static int is_in_guarded_range(span mapping, int64_t guard_size, const char *address) {
    char *page = mapping.start - (uintptr_t)mapping.start % getpagesize();
    return mapping.start && page - guard_size <= address &&
           address < mapping.start + mapping.size + guard_size;
}

void iodc_attribute_fault(const iodc_frame *frame, const char *address, iodc_outcome *outcome) {
    for (int64_t index = 0; index < frame->slot_count && index < arenas.capacity; index++) {
        const iodc_slot *slot = &frame->slots[index];
        const guarded_arena *values = &arenas.slots[index].values;
        const guarded_arena *bounds = &arenas.slots[index].bounds;
        span data = {0}, original = {slot->values, get_fixed_size(slot)};
        int is_constant = slot->kind == IODC_ARRAY_CONSTANT || slot->kind == IODC_STRINGS_CONSTANT;
        if (slot->kind == IODC_STRINGS_CONSTANT) original.size = slot->values_capacity;
        if (is_in_guarded_range(values->mapping, values->guard_size, address)) {
            if (slot->kind != IODC_GROWING_OUTPUT && slot->kind != IODC_SCRATCH)
                data = values->copy;
        } else if ((is_constant || slot->kind == IODC_STATE) && !values->original &&
                   is_in_guarded_range(original, frame->guard_size, address)) {
            if (is_constant || !frame->groups) data = original;
        } else if (!is_in_guarded_range(bounds->mapping, bounds->guard_size, address))
            continue;
        int is_inside = data.start <= address && address < data.start + data.size;
        outcome->status = is_inside ? IODC_INPUT_WRITTEN : IODC_OUT_OF_BOUNDS;
        outcome->slot_index = index;
        outcome->has_offset = data.start && slot->kind != IODC_STRINGS_COLUMN &&
                              slot->kind != IODC_STRINGS_CONSTANT;
        outcome->byte_offset = address - data.start, outcome->byte_count = data.size;
        return;
    }
}
