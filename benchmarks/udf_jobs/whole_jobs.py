"""Times the jobs in `jobs/` as stock Spark runs them, and with the one setting."""

import shutil
import statistics
from pathlib import Path
from random import Random
from typing import NamedTuple

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.tables import format_markdown_table
from benchmarks.udf_jobs.submission import check_equal_outputs, submit_script
from benchmarks.udfs import data

_DIRECTORY = Path(__file__).parent
_FILE_COUNT = 8
_DISTINCT_ROW_COUNT = 200_000  # of each column; rows combine them at random
_LATITUDE = data.create_uniform_column(40.55, 40.85)
_LONGITUDE = data.create_uniform_column(-74.15, -73.7)
_REVIEW_COLUMNS = {"text": data.TEXT, "author": data.NAME}
_TRIP_COLUMNS = {
    "pickup_lat": _LATITUDE,
    "pickup_lon": _LONGITUDE,
    "dropoff_lat": _LATITUDE,
    "dropoff_lon": _LONGITUDE,
    "fare": data.AMOUNT,
}


class Job(NamedTuple):
    """A script, and the columns of its input. Without columns, its argument is `row_count`."""

    name: str
    row_count: int
    columns: dict[str, data.Column]

    @property
    def script(self):
        return _DIRECTORY / "jobs" / f"{self.name}.py"


JOBS = [
    Job(
        "clean_logs",
        4_000_000,
        {"line": data.LOG_LINE, "referrer": data.URL, "agent": data.USER_AGENT},
    ),
    Job("text_features", 1_500_000, _REVIEW_COLUMNS),
    Job("enrich_trips", 4_000_000, _TRIP_COLUMNS),
]
OVERHEAD_JOBS = [Job("uncompilable", 4_000_000, _REVIEW_COLUMNS), Job("tiny_tasks", 2000, {})]


class _JobRunner:
    """Runs one job on its generated input, and checks each output against the first."""

    def __init__(self, job, scale, directory):
        self._job, self._directory = job, directory / job.name
        self.row_count = max(int(job.row_count * scale), _FILE_COUNT)
        self._argument = self._directory / "input" if job.columns else str(self.row_count)
        shutil.rmtree(self._directory, ignore_errors=True)
        if job.columns:
            _write_input(job.columns, self.row_count, self._argument)

    def time_run(self, state_name, mode, has_null_udfs=False):
        expected, actual = self._directory / "expected", self._directory / "actual"
        output = actual if expected.exists() or has_null_udfs else expected
        scripts = [_DIRECTORY / "null_udfs.py"] * has_null_udfs + [self._job.script]
        arguments = [*scripts[1:], self._argument, output]
        seconds = submit_script(scripts[0], arguments, self._directory / state_name, mode)
        click.echo(f"{self._job.name}, {state_name}: {seconds:.1f} s", err=True)
        if output == actual and not has_null_udfs:
            check_equal_outputs(self._job.name, expected, actual)
        shutil.rmtree(actual, ignore_errors=True)
        return seconds


def _write_input(columns, row_count, directory):
    rng, generator = Random(1), np.random.default_rng(1)
    distinct_count = min(row_count, _DISTINCT_ROW_COUNT)
    pools = {name: column.generate_array(rng, distinct_count) for name, column in columns.items()}
    directory.mkdir(parents=True)
    for index, ids in enumerate(np.array_split(np.arange(row_count), _FILE_COUNT)):
        arrays = {
            name: pool.take(generator.integers(distinct_count, size=len(ids)))
            for name, pool in pools.items()
        }
        pq.write_table(pa.table({"id": ids, **arrays}), directory / f"{index}.parquet")


def measure_jobs(jobs, scale, directory):
    """Returns a table of each job's speedups: first run, second run, and limit."""
    rows, all_speedups = [], []
    for job in jobs:
        runner = _JobRunner(job, scale, directory)
        stock_seconds = runner.time_run("stock", "false")
        seconds = [runner.time_run("on", "true"), runner.time_run("on", "true")]
        seconds.append(runner.time_run("limit", "false", has_null_udfs=True))
        all_speedups.append([stock_seconds / each for each in seconds])
        cells = (f"{each:.1f} s, {stock_seconds / each:.1f}×" for each in seconds)
        rows.append([job.name, f"{runner.row_count:,}", f"{stock_seconds:.1f} s", *cells])
    means = (f"{statistics.geometric_mean(each):.1f}×" for each in zip(*all_speedups, strict=True))
    headings = ["Job", "Rows", "Stock", "First run", "Second run", "Limit"]
    return format_markdown_table(headings, [*rows, ["Geometric mean", "", "", *means]])


def measure_overhead(jobs, scale, round_count, directory):
    """Returns a table of first runs of jobs with nothing to gain, alternating with stock Spark."""
    rows = []
    for job in jobs:
        runner, stock_seconds, changes = _JobRunner(job, scale, directory), [], []
        for index in range(round_count):
            modes = ("false", "true")[:: -1 if index % 2 else 1]
            seconds = {mode: runner.time_run(f"{mode}-{index}", mode) for mode in modes}
            stock_seconds.append(seconds["false"])
            changes.append(seconds["true"] / seconds["false"] - 1)
        spread = f"{min(changes):+.1%} to {max(changes):+.1%}"
        median = f"{statistics.median(changes):+.1%}"
        rows.append([job.name, f"{statistics.median(stock_seconds):.1f} s", median, spread])
    return format_markdown_table(["Job", "Stock", "Median change in time", "Range"], rows)
