"""`iodc demo --language c`: one job on local Spark, with tuning off and then on."""

import math
import os
import shlex
import time
from functools import partial
from importlib import resources

import click
import numpy as np
from rich.text import Text

from iodc_spark.analysis.formatting import (
    choose_time_unit,
    format_combination,
    format_count,
    format_duration,
)
from iodc_spark.api.binding import Out
from iodc_spark.api.c_kernel import kernel
from iodc_spark.api.kernel import Kernel, read_current_settings
from iodc_spark.cli import output
from iodc_spark.driver.store_writer import close_all
from iodc_spark.driver.tuning_run import RunSummary
from iodc_spark.model.settings import SPARK_PREFIX
from iodc_spark.spark.diagnostics import open_session
from iodc_spark.spark.kernel_demo import PICTURE_COLUMNS, DemoResult, run_pendulum_job
from iodc_spark.store.log import ParquetLog

_SIMULATION_STEPS = 3000
_MAX_CORES = 8
# The job is so short that the default of 1% would not pay for one trial.
_OPENING_PERCENT = 5
_ENABLED_PROPERTY = f"{SPARK_PREFIX}enabled"
_MAGNET_COLORS, _MAGNET_CHARACTERS = ("#2563eb", "#f59e0b", "#10b981"), "#+."


def run_demo(seconds: float, store: str | None) -> None:
    """Runs a job that takes about `seconds` untuned, with tuning off and on, and compares them."""
    core_count = min(len(os.sched_getaffinity(0)), _MAX_CORES)
    conf = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.sql.shuffle.partitions": "1",
        _ENABLED_PROPERTY: "false",
        f"{SPARK_PREFIX}opening_percent": str(_OPENING_PERCENT),
        f"{SPARK_PREFIX}log_level": "info",
    } | ({f"{SPARK_PREFIX}store": store} if store else {})
    output.print_line(
        "An iron pendulum swings over three magnets. Which one catches it?\n"
        "A plain C function computes that for one starting point, and Spark runs it for many.\n"
        f"Starting Spark on {format_count(core_count, 'core')}.\n"
    )
    with open_session("iodc demo", f"local[{core_count}]", conf) as spark:
        with output.show_progress("Warming up") as set_progress:
            pendulum = _create_pendulum_kernel()
            run_job = partial(run_pendulum_job, spark, apply=pendulum.map)
            run_job(PICTURE_COLUMNS, progress=set_progress)  # excludes startup from both timings
            grid_size = math.isqrt(int(seconds * core_count / _measure_record_seconds(pendulum)))
            grid_size = max(grid_size, PICTURE_COLUMNS)
        output.print_line(
            f"1. Tuning off: {grid_size**2:,} pendulums on the baseline, at -O3.", "bold"
        )
        with output.show_progress("Tuning off") as set_progress:
            untuned = run_job(grid_size, progress=set_progress)
        output.print_line(f"   {format_duration(untuned.seconds)}")
        output.print_line(
            "2. Tuning on: the same job, which tries other builds while it runs.", "bold"
        )
        spark.conf.set(_ENABLED_PROPERTY, "true")
        with output.show_progress("Tuning on") as set_progress:
            tuned = run_job(grid_size, progress=set_progress)
        close_all()
        output.print_line(f"   {format_duration(tuned.seconds)}\n")
        summary, log = pendulum.results()[0], ParquetLog(read_current_settings().store_location)
    _print_picture(tuned.picture)
    _print_comparison(untuned, tuned, summary, log.name, store)


def _create_pendulum_kernel() -> Kernel:
    angles = np.radians([80, 200, 320])
    magnets = np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32)
    with resources.as_file(resources.files("iodc_spark") / "native" / "demo.c") as path:
        return kernel(path, "pendulum").bind(magnets=magnets, steps=_SIMULATION_STEPS, heat=Out())


def _measure_record_seconds(pendulum: Kernel) -> float:
    """Returns the CPU time per record on this host, from which the job is sized."""
    coordinates = np.linspace(-2, 2, 4000)
    pendulum.run({"x": coordinates[:1], "y": coordinates[:1]}, "x", "y")
    start = time.thread_time()
    pendulum.run({"x": coordinates, "y": coordinates[::-1]}, "x", "y")
    return (time.thread_time() - start) / len(coordinates)


def _print_picture(picture: list[int]) -> None:
    """Prints a grid of magnet indices, two rows per line."""
    terminal = output.create_console()
    rows = [
        picture[start : start + PICTURE_COLUMNS]
        for start in range(0, len(picture), PICTURE_COLUMNS)
    ]
    for upper, lower in zip(rows[::2], rows[1::2], strict=True):
        if terminal.color_system and not terminal.no_color:
            styles = (
                f"{_MAGNET_COLORS[top]} on {_MAGNET_COLORS[bottom]}"
                for top, bottom in zip(upper, lower, strict=True)
            )
            terminal.print(Text.assemble(*(("▀", style) for style in styles)))
        else:
            terminal.print("".join(_MAGNET_CHARACTERS[magnet] for magnet in upper))
    output.print_line("Each starting point, marked by the magnet that caught it.\n", "dim")


def _print_comparison(
    untuned: DemoResult, tuned: DemoResult, summary: RunSummary, log_name: str, store: str | None
) -> None:
    """Prints the speedup and its cost. Raises `ClickException` if the outputs differ."""
    if (untuned.row_count, untuned.checksum) != (tuned.row_count, tuned.checksum):
        raise click.ClickException(
            f"The outputs differ: checksum {untuned.checksum:x} with tuning off, and"
            f" {tuned.checksum:x} with {format_combination(summary.production)}."
            " Please report this."
        )
    store_argument = f" --store {shlex.quote(log_name)}" if store else ""
    format_time = choose_time_unit(untuned.seconds, tuned.seconds).format_seconds
    times = f"{format_time(untuned.seconds)} off, {format_time(tuned.seconds)} on"
    speedup = untuned.seconds / tuned.seconds
    style = "bold green" if speedup > 1 and summary.production else "bold"
    build = format_combination(summary.production, brief=True)
    winner = f"{build}, {summary.speedup:.2f}× in the kernel alone"
    output.print_table(
        [
            ("Speedup", Text(f"{speedup:.2f}× ({times}, including tuning)", style)),
            ("Outputs", f"equal: {tuned.row_count:,} rows, checksum {tuned.checksum % 2**64:016x}"),
            ("Build", winner if summary.production else "the baseline; nothing promoted yet"),
            (
                "Tuning cost",
                f"{format_time(summary.tuning_seconds)} of task time, with the savings account"
                f" opened at {_OPENING_PERCENT}% because the job is short",
            ),
            ("Log", log_name),
        ]
    )
    output.print_line(
        f"\nThe next run starts from this build. For details: iodc explain pendulum{store_argument}"
    )
