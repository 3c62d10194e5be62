"""Measures the peak memory of a process that streams batches through a UDF. Linux only."""

import itertools
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.kernels.iodc_runner import use_store
from benchmarks.kernels.measure import TIMING_SEED
from benchmarks.tables import format_markdown_table
from benchmarks.udfs.cases import BATCH_ROW_COUNT, CASES

DEFAULT_NAMES = (
    "clean_text",
    "count_words",
    "extract_city",
    "parse_log_line",
    "compute_edit_distance",
)
_GROWTH_FACTOR, _DISTINCT_BATCH_COUNT = 10, 5


def measure_memory(cases, batch_count, store):
    """Returns a table of each case's peak memory over `batch_count` batches and ten times more."""
    rows = []
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for case in cases:
            small, large = pool.submit(_stream_batches, case.name, batch_count, store).result()
            rows.append([f"`{case.name}`", f"{small:.1f}", f"{large:.1f}", f"{large - small:+.1f}"])
    row_count = batch_count * BATCH_ROW_COUNT
    headings = ["UDF", f"{row_count:,} rows", f"{_GROWTH_FACTOR * row_count:,} rows", "Growth"]
    table = format_markdown_table(headings, rows)
    return f"Peak resident memory of a new process after compiling, in MiB.\n\n{table}"


def _stream_batches(name, batch_count, store):
    """Returns this process's peak MiB after `batch_count` batches, and after ten times as many."""
    case = CASES[name]
    kernel = case.create_kernel()
    table = case.generate_table(TIMING_SEED, _DISTINCT_BATCH_COUNT * BATCH_ROW_COUNT)
    batches = itertools.cycle(table.to_batches())

    def measure_peak(count):
        for batch in itertools.islice(batches, count):
            kernel.run(batch, *table.column_names)
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    with use_store(store):
        measure_peak(1)
        # Resets the peak, so that the compiler's cannot hide growth.
        Path("/proc/self/clear_refs").write_text("5")
        return measure_peak(batch_count), measure_peak((_GROWTH_FACTOR - 1) * batch_count)
