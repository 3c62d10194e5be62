"""Times a cheap map and reduce over one array column from a DataFrame, a scan and a pack."""

import time
from functools import partial

from pyspark.sql import functions as F

import iodc_spark as iodc
from benchmarks.interfaces.harness import (
    format_milliseconds,
    get_kernel,
    print_table,
    time_interleaved,
    write_array_files,
)

_ARRAY_WIDTH, _FILE_COUNT = 32, 8
_BASELINE = "spark.read.parquet"


def _run_map(source):
    totals = get_kernel("array", "total").map(source, "x", into="total", keep=[])
    return totals.agg(F.sum("total")).collect()[0]


def _run_reduce(source):
    return get_kernel("array", "fold").reduce(source, "x").collect()[0]


_OPERATIONS = {"`map`, then sum": _run_map, "`reduce`": _run_reduce}


def measure_sources(spark, directory, row_count, round_count):
    """Prints the time to create each data source, and the time of each operation on it."""
    pyarrow_path = write_array_files(directory / "pyarrow", row_count, _ARRAY_WIDTH, _FILE_COUNT)
    spark.read.parquet(pyarrow_path).write.parquet(spark_path := str(directory / "spark"))
    # The first run warms up the JVM and the workers. Every other must give the same result.
    expected_results = {
        operation: run_operation(iodc.scan_parquet(spark, pyarrow_path))
        for operation, run_operation in _OPERATIONS.items()
    }
    rows = [
        [writer, *row]
        for writer, path in {"Spark": spark_path, "pyarrow": pyarrow_path}.items()
        for row in _measure_files(spark, path, expected_results, round_count)
    ]
    print_table(
        "Sources",
        f"Cheap kernels over {row_count:,} arrays of {_ARRAY_WIDTH} floats"
        f" ({row_count * _ARRAY_WIDTH * 4 / 1e6:,.0f} MB), in Parquet files with each writer's"
        f" default settings. Milliseconds, planning included; best of {round_count}.",
        ["Writer", "Source", "Creation, once"]
        + [heading for operation in _OPERATIONS for heading in (operation, "Speedup")],
        rows,
    )


def _measure_files(spark, path, expected_results, round_count):
    """Returns a table row for each source of the files in `path`."""
    factories = {
        _BASELINE: lambda: spark.read.parquet(path),
        "scan_parquet": lambda: iodc.scan_parquet(spark, path),
        "pack": lambda: iodc.pack(sources["scan_parquet"]),
    }
    sources, rows = {}, {}
    for name, create_source in factories.items():
        start = time.perf_counter()
        sources[name] = create_source()
        rows[name] = [f"`{name}`", format_milliseconds(time.perf_counter() - start)]

    def check_result(operation, name):
        result, expected = _OPERATIONS[operation](sources[name]), expected_results[operation]
        if result != expected:
            raise SystemExit(f"{operation} on {name} of {path} gave {result}, not {expected}.")

    for operation in _OPERATIONS:
        actions = {name: partial(check_result, operation, name) for name in sources}
        times = time_interleaved(actions, round_count)
        for name, seconds in times.items():
            rows[name] += [format_milliseconds(seconds), f"{times[_BASELINE] / seconds:.1f}×"]
    sources["pack"].unpersist()
    return list(rows.values())
