"""Measures the peak memory of Spark's Python workers as the input grows. Linux only."""

import re
from pathlib import Path

import psutil

import iodc_spark as iodc
from benchmarks.interfaces.harness import (
    CORE_COUNT,
    get_kernel,
    print_table,
    start_session,
    write_array_files,
    write_to_noop,
)
from iodc_spark.model.settings import read_settings

_ARRAY_WIDTH, _SMALL_ROW_COUNT = 64, 1000


def measure_memory(directory, max_row_count, max_key_count):
    """Prints each job's peak memory on a small input, on a tenth of the maximum, and on all."""
    map_kernel, fold_kernel = get_kernel("array", "map"), get_kernel("array", "fold")
    # One row group per file, so that a task's row group grows with the input.
    paths = {
        row_count: write_array_files(
            directory / str(row_count), row_count, _ARRAY_WIDTH, CORE_COUNT
        )
        for row_count in (_SMALL_ROW_COUNT, max_row_count // 10, max_row_count)
    }

    def plan_dataframe_map(spark, row_count):
        return map_kernel.map(spark.read.parquet(paths[row_count]), "x")

    def plan_scan_map(spark, row_count):
        return map_kernel.map(iodc.scan_parquet(spark, paths[row_count]), "x")

    def plan_packed_reduce(spark, row_count):
        return fold_kernel.reduce(iodc.pack(iodc.scan_parquet(spark, paths[row_count])), "x")

    def plan_keyed_reduce(spark, row_count):
        return get_kernel("scalar", "fold").reduce(spark.range(row_count), "id", by="id")

    cases = {
        "`map`, DataFrame": (max_row_count, plan_dataframe_map),
        "`map`, scan": (max_row_count, plan_scan_map),
        "`reduce`, pack": (max_row_count, plan_packed_reduce),
        "keyed `reduce`, one key per row": (max_key_count, plan_keyed_reduce),
    }
    table_rows = []
    for name, (max_count, create_plan) in cases.items():
        with start_session() as spark:
            peaks = []
            for count in (_SMALL_ROW_COUNT, max_count // 10, max_count):
                write_to_noop(create_plan(spark, count))
                peaks.append(_get_peak_worker_mib())
        growth = [f"{peak - peaks[0]:+,.0f}" for peak in peaks[1:]]
        table_rows.append([name, f"{max_count:,}", f"{peaks[0]:,.0f}", *growth])
    print_table(
        "Memory",
        "The highest resident memory of any Python worker, in MiB, and its growth over that with"
        f" {_SMALL_ROW_COUNT:,} rows. Arrays have {_ARRAY_WIDTH} floats. The cap on keyed state is"
        f" {read_settings().state_memory >> 20} MiB.",
        ["Job", "Rows", f"With {_SMALL_ROW_COUNT:,} rows", "With a tenth", "With all"],
        table_rows,
    )


def _get_peak_worker_mib():
    """Returns the highest peak resident set size among the Python workers, in MiB."""
    children = psutil.Process().children(recursive=True)
    workers = [
        child
        for child in children
        if child.status() != "zombie" and "pyspark.daemon" in child.cmdline()
    ]
    statuses = "".join(Path(f"/proc/{worker.pid}/status").read_text() for worker in workers)
    return max(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses))) / 1024
