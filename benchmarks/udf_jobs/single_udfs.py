"""Times each everyday UDF alone in a query, in an application that follows the one that built it.

Usage, under spark-submit: single_udfs.py DIRECTORY ROUND_COUNT NAME...
"""

import json
import statistics
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from benchmarks.tables import format_markdown_table
from benchmarks.udf_jobs.null_udfs import create_null_udf
from benchmarks.udf_jobs.submission import CORE_COUNT, submit_script
from benchmarks.udfs.cases import BATCH_ROW_COUNT, CASES

_SETTING = "spark.iodc.udfs"
_SMALL_ROW_BYTES, _PICKLED_DIVISOR = 40, 4
# The do-nothing UDF would get a vector as a struct, and the real function cannot read that.
NAMES = [
    name
    for name, case in CASES.items()
    if case.group == "everyday" and not any("indices" in str(each.type) for each in case.columns)
]


def measure_single_udfs(names, row_count, round_count, directory):
    """Returns a table of each UDF's time over its limit on Arrow, and its speedup when pickled."""
    directory = directory / "single_udfs"
    for name in names:
        _write_inputs(CASES[name], row_count, directory / name)
    script = Path(__file__)
    submit_script(script, [directory, "0", *names], directory, "eager")
    submit_script(script, [directory, str(round_count), *names], directory, "true")
    seconds = json.loads((directory / "seconds.json").read_text())
    ratios = {
        name: (each["arrow"] / each["limit"], each["stock pickled"] / each["pickled"])
        for name, each in seconds.items()
    }
    columns = list(zip(*ratios.values(), strict=True))
    ratios["Geometric mean"] = tuple(map(statistics.geometric_mean, columns))
    ratios["Worst"] = max(columns[0]), min(columns[1])
    rows = [[name, f"{arrow:.2f}×", f"{pickled:.2f}×"] for name, (arrow, pickled) in ratios.items()]
    return format_markdown_table(["UDF", "Arrow: time over the limit", "Pickled: speedup"], rows)


def _write_inputs(case, row_count, directory):
    """Writes fewer rows where they are large, and fewer still for the much slower pickled path."""
    row_bytes = case.generate_table(1, BATCH_ROW_COUNT).nbytes / BATCH_ROW_COUNT
    row_count = int(row_count / max(row_bytes / _SMALL_ROW_BYTES, 1))
    for path_name, count in (("arrow", row_count), ("pickled", row_count // _PICKLED_DIVISOR)):
        (directory / path_name).mkdir(parents=True, exist_ok=True)
        table = case.generate_table(1, count // CORE_COUNT)
        for index in range(CORE_COUNT):
            pq.write_table(table, directory / path_name / f"{index}.parquet")


def _time_variants(spark, case, directory, round_count):
    """Returns each variant's minimum time. With no rounds, it only has the function built."""
    mode, arguments = spark.conf.get(_SETTING), (case.function, case.return_type)
    inputs = {name: spark.read.parquet(f"{directory}/{name}") for name in ("arrow", "pickled")}
    variants = {
        "arrow": (F.udf(*arguments, useArrow=True), inputs["arrow"], mode),
        "pickled": (F.udf(*arguments, useArrow=False), inputs["pickled"], mode),
    }
    if round_count:
        variants["limit"] = create_null_udf(*arguments, useArrow=True), inputs["arrow"], "false"
        variants["stock pickled"] = *variants["pickled"][:2], "false"
    timings = {name: [] for name in variants}
    for index in range(round_count or 1):
        for name, (udf, rows, variant_mode) in list(variants.items())[:: -1 if index % 2 else 1]:
            rows = rows if round_count else rows.limit(1000)
            spark.conf.set(_SETTING, variant_mode)
            start = time.perf_counter()
            rows.select(udf(*rows.columns)).write.format("noop").mode("overwrite").save()
            timings[name].append(time.perf_counter() - start)
    spark.conf.set(_SETTING, mode)
    return {name: min(each) for name, each in timings.items()}


def _time_udfs(directory, round_count, *names):
    spark = SparkSession.builder.getOrCreate()
    seconds = {
        name: _time_variants(spark, CASES[name], f"{directory}/{name}", int(round_count))
        for name in names
    }
    Path(directory, "seconds.json").write_text(json.dumps(seconds, indent=1))


if __name__ == "__main__":
    _time_udfs(*sys.argv[1:])
