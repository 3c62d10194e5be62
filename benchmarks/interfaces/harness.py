"""Kernels, Spark sessions, timing and table output that the benchmark's parts share."""

import sys
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

import iodc_spark as iodc
from benchmarks.tables import format_markdown_table

CORE_COUNT = 2
MIX_ROUNDS_BY_COST = {"cheap": 1, "costly": 64}
_OUTPUTS = {"array": iodc.Out(4), "decimal": iodc.Out(), "structs": iodc.Out(2)}


@cache
def get_kernel(shape, form, cost="cheap") -> iodc.Kernel:
    """Returns the kernel for a column `shape`. `form` is "map", "fold" or, for arrays, "total"."""
    source = Path(__file__).with_name("kernels.c")
    returns = "decimal(14,2)" if (shape, form) == ("decimal", "map") else None
    defines = {"ROUNDS": MIX_ROUNDS_BY_COST[cost]}
    kernel = iodc.kernel(source, f"{shape}_{form}", defines=defines, returns=returns)
    if form == "fold":
        return kernel.bind(sum=iodc.State())
    return kernel.bind(out=_OUTPUTS[shape]) if form == "map" and shape in _OUTPUTS else kernel


@contextmanager
def start_session():
    """Yields a new SparkSession, which has new Python workers."""
    spark = (
        SparkSession.builder.master(f"local[{CORE_COUNT}]")
        .config("spark.driver.memory", "3g")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.log.level", "ERROR")
        .config("spark.sql.shuffle.partitions", CORE_COUNT)
        .getOrCreate()
    )
    try:
        yield spark
    finally:
        spark.stop()


def write_to_noop(frame):
    """Computes all rows of `frame` and discards them."""
    frame.write.format("noop").mode("overwrite").save()


def _time_action(name, action):
    start = time.perf_counter()
    action()
    elapsed = time.perf_counter() - start
    print(f"{elapsed:7.3f} s  {name}", file=sys.stderr, flush=True)
    return elapsed


def time_interleaved(actions, round_count):
    """Returns each action's minimum time. Interleaving spreads host noise over all actions."""
    times = [
        {name: _time_action(name, action) for name, action in actions.items()}
        for _ in range(round_count)
    ]
    return {name: min(round_times[name] for round_times in times) for name in actions}


def write_array_files(directory, row_count, width, file_count):
    """Writes identical Parquet files to `directory`, and returns its path as a string.

    They have one `array<float>` column, `x`, and pyarrow's default settings.
    """
    directory.mkdir()
    rows_per_file = row_count // file_count
    values = np.random.default_rng(0).random(rows_per_file * width, np.float32)
    column = pa.ListArray.from_arrays(np.arange(rows_per_file + 1) * width, values)
    pq.write_table(pa.table({"x": column}), first_path := directory / "0.parquet")
    for index in range(1, file_count):
        (directory / f"{index}.parquet").write_bytes(first_path.read_bytes())
    return str(directory)


def print_table(title, note, headings, rows):
    print(f"### {title}\n\n{note}\n\n{format_markdown_table(headings, rows)}\n", flush=True)


def format_milliseconds(seconds):
    return f"{seconds * 1e3:,.{0 if seconds >= 0.01 else 2}f}"
