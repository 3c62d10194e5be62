"""The command line of `scripts/benchmark udf-jobs`."""

import re
import statistics
import subprocess
import sys

import click

from benchmarks.results import add_results_option, create_results_directory
from benchmarks.udf_jobs import single_udfs, whole_jobs

_SECTIONS = "jobs", "single", "overhead", "startup"
_NAMES = [*(job.name for job in whole_jobs.JOBS + whole_jobs.OVERHEAD_JOBS), *single_udfs.NAMES]
_SINGLE_ROW_COUNT = 2_000_000


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice(_SECTIONS))
@click.option(
    "--only",
    "names",
    multiple=True,
    type=click.Choice(_NAMES),
    metavar="NAME",
    help="A job or a UDF.",
)
@click.option(
    "--scale", type=click.FloatRange(0, min_open=True), default=1.0, help="Of each input."
)
@click.option("--rounds", type=click.IntRange(1), default=3, help="For `single` and `overhead`.")
@add_results_option("inputs, outputs and stores")
def main(sections, names, scale, rounds, results_directory):
    """Times unmodified jobs through spark-submit, with spark.iodc.udfs off and on.

    \b
    jobs      three jobs: stock, first run, second run, and with UDFs that do nothing
    single    each everyday UDF alone, on a second run
    overhead  jobs with nothing to gain
    startup   what the hook adds to the start of any Python process

    A first run has an empty store and an empty build cache. The exit status is 1 if an output
    differs from stock Spark's.
    """
    directory, sections = create_results_directory(results_directory), sections or _SECTIONS
    jobs, overhead_jobs = (
        [job for job in each if not names or job.name in names]
        for each in (whole_jobs.JOBS, whole_jobs.OVERHEAD_JOBS)
    )
    udf_names = [name for name in single_udfs.NAMES if not names or name in names]
    if "jobs" in sections and jobs:
        click.echo(whole_jobs.measure_jobs(jobs, scale, directory) + "\n")
    if "single" in sections and udf_names:
        row_count = int(scale * _SINGLE_ROW_COUNT)
        click.echo(single_udfs.measure_single_udfs(udf_names, row_count, rounds, directory) + "\n")
    if "overhead" in sections and overhead_jobs:
        click.echo(whole_jobs.measure_overhead(overhead_jobs, scale, rounds, directory) + "\n")
    if "startup" in sections:
        milliseconds = statistics.median(_measure_import_microseconds() for _ in range(21)) / 1000
        click.echo(f"Importing the hook takes {milliseconds:.2f} ms.")


def _measure_import_microseconds():
    command = [sys.executable, "-X", "importtime", "-c", "pass"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return int(re.search(r"(\d+) \| +iodc_spark_hook$", output, re.MULTILINE)[1])


if __name__ == "__main__":
    main()
