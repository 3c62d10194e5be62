"""Kernels that fail only in some builds, and queries on the log."""

import numpy as np
import pyarrow as pa
import pytest

from tests.support import create_c_kernel, get_host, read_log_rows

NATIVE = {"target": "native"}
# Settings under which even a short job can afford trials.
LARGE_BUDGET = {"opening_percent": 100, "poll_interval": "50ms"}


def create_kernel(tuned_code="", common_code="", spin_count=1000, tuned_spin_count=None):
    """Returns a kernel that computes 2x + 1 in about `spin_count` nanoseconds.

    `common_code` runs in every build. Builds with AVX2, which the baseline lacks, also run
    `tuned_code`, and use `tuned_spin_count` if it is given. Skips the test without AVX2.
    """
    if "avx2" not in get_host().cpu_features:
        pytest.skip("needs AVX2, which distinguishes tuned builds from the baseline")
    return create_c_kernel(
        f"""#include <signal.h>
        #include <stdlib.h>
        #include <string.h>
        #include <unistd.h>
        static void spin(uint64_t count) {{
            for (uint64_t s = 3; count--;) {{ s *= s; __asm__ volatile("" : "+r"(s)); }}
        }}
        int64_t f(int64_t x) {{
            {common_code}
        #ifdef __AVX2__
            spin({spin_count if tuned_spin_count is None else tuned_spin_count});
            {tuned_code}
        #else
            spin({spin_count});
        #endif
            return 2 * x + 1;
        }}"""
    )


def get_expected_sum(row_count):
    """Returns the sum of 2x + 1 over `range(row_count)`."""
    return row_count * row_count


def create_table(row_count):
    return pa.table({"x": np.arange(row_count)})


def has_correct_results(kernel, row_count):
    """Runs `kernel` on `range(row_count)` and returns whether each result is 2x + 1."""
    return np.array_equal(kernel.run(create_table(row_count), "x"), 2 * np.arange(row_count) + 1)


def read_event_details(kind, store=None):
    """Returns the `detail` of each logged event of this `kind`, one per line."""
    return "\n".join(row["detail"] for row in read_log_rows("events", store, kind=kind))


def count_tuned_records(store=None):
    """Returns how many logged records ran on a build other than the baseline."""
    return sum(row["records"] for row in read_log_rows("runs", store) if row["combination"])


def count_records(store=None, **column_values):
    """Returns the total record count of the `runs` rows that match `column_values`."""
    return sum(row["records"] for row in read_log_rows("runs", store, **column_values))


# Fault name: (C code, expected verdict, expected fragment of the logged detail).
BUILD_FAULTS = {
    "crashes": ("*(volatile int *)8 = 1;", "crashed", "SIGSEGV"),
    "hangs": ('for (;;) __asm__ volatile("");', "timeout", "did not finish"),
    "exhausts memory": ("for (;;) *(volatile char *)malloc(1 << 26) = 1;", "crashed", "SIGSEGV"),
    "is wrong": ("return x;", "mismatch", "another value"),
}
# Fault name: (shell commands, expected verdict, expected fragment of the logged detail).
COMPILER_FAULTS = {
    "hangs": ("sleep 987", "timeout", "compiler did not finish"),
    "crashes": ("kill -SEGV $$", "rejected", "SIGSEGV"),
    "rejects a flag": ('set -- -fno-such-flag "$@"', "rejected", "-fno-such-flag"),
    "has no memory": ("ulimit -d 4000", "resource", "spark.executor.pyspark.memory"),
}
