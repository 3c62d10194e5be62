/* Counts the branches of a Clang build that toolchain/branch_profile.py has instrumented. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>

static uint64_t counts[IODC_COUNTER_COUNT][2];

void iodc_count_branch(int32_t index, _Bool condition) { counts[index][condition]++; }

/* Writes the counts to the library's path, plus `.counts`. */
__attribute__((destructor)) static void write_counts(void) {
    Dl_info library;
    char path[4200];
    if (!dladdr(counts, &library)) return;
    snprintf(path, sizeof path, "%s.counts", library.dli_fname);
    FILE *file = fopen(path, "wb");
    if (!file) return;
    fwrite(counts, sizeof counts, 1, file);
    fclose(file);
}
