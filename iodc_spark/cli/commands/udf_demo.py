"""`iodc demo`: an unmodified PySpark job, submitted with `spark.iodc.udfs` off and then on."""

import json
import os
import shlex
import timeit
from pathlib import Path

import click
from rich.text import Text

from iodc_spark.analysis.formatting import choose_time_unit, format_count, format_duration
from iodc_spark.analysis.log_view import LogView
from iodc_spark.cli import output
from iodc_spark.cli.commands.config import resolve_settings
from iodc_spark.cli.commands.status import print_status
from iodc_spark.spark import udf_demo_job
from iodc_spark.spark.diagnostics import submit_local_job
from iodc_spark.store.log import ParquetLog

_MAX_CORES, _MIN_ROW_COUNT = 8, 1000


def run_demo(seconds: float, store: str | None) -> None:
    """Runs a job whose query takes about `seconds` in stock Spark, and compares the two runs."""
    core_count = min(len(os.sched_getaffinity(0)), _MAX_CORES)
    record_seconds = min(timeit.repeat(lambda: udf_demo_job.match_city("Edinburg"), number=20)) / 20
    row_count = max(int(seconds * core_count / record_seconds), _MIN_ROW_COUNT)
    log, script = (
        ParquetLog(location := resolve_settings(store).store_location),
        udf_demo_job.__file__,
    )
    output.print_line(
        f"An ordinary PySpark job corrects the city and parses the date of {row_count:,} orders,"
        f" on {format_count(core_count, 'core')}.\nIt has two Python UDFs, and does not import"
        f" iodc_spark: {script}\n"
    )
    results = []
    for number, mode in enumerate(("false", "true"), 1):
        output.print_line(f"{number}. spark-submit --conf spark.iodc.udfs={mode}", "bold")
        conf = {"spark.iodc.udfs": mode, "spark.iodc.store": location}
        with output.show_progress("Running the job"):
            stdout = submit_local_job(Path(script), [str(row_count)], core_count, conf)
        results.append(json.loads(stdout.splitlines()[-1]))
        output.print_line(f"   {format_duration(results[-1]['seconds'])}")
    stock, hooked = results
    if stock["checksum"] != hooked["checksum"]:
        raise click.ClickException("The two outputs have different checksums. Please report this.")
    format_time = choose_time_unit(stock["seconds"], hooked["seconds"]).format_seconds
    times = f"{format_time(stock['seconds'])} off, {format_time(hooked['seconds'])} on"
    speedup = f"{stock['seconds'] / hooked['seconds']:.2f}× ({times}, including compilation)"
    output.print_line()
    output.print_table(
        [
            ("Speedup", Text(speedup, "bold")),
            ("Outputs", f"equal: {row_count:,} rows, checksum {hooked['checksum']:016x}"),
            ("Log", log.name),
        ]
    )
    output.print_line()
    print_status(LogView(log), "table")
    store_argument = f" --store {shlex.quote(log.name)}" if store else ""
    output.print_line(f"\nFor details: iodc explain match_city{store_argument}")
