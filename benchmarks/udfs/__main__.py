"""The command line of `scripts/benchmark udfs`."""

import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import click

from benchmarks.udfs import measure, memory, report
from benchmarks.udfs.cases import CASES, GROUPS
from iodc_spark.model.combination import Combination

_CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}


@click.command(epilog=f"The UDFs are {', '.join(CASES)}.")
@click.argument(
    "names", nargs=-1, type=click.Choice(["memory", *CASES]), metavar="[memory] [UDF]..."
)
@click.option("--group", type=click.Choice(GROUPS), help="Run only the UDFs of this group.")
@click.option(
    "--trials",
    "trial_count",
    type=click.IntRange(0),
    help="Tuning trials for each UDF, or 0 for no tuning. By default 12.",
)
@click.option("--tune-everyday", is_flag=True, help="Tune the everyday UDFs as well as the loops.")
@click.option("--rounds", type=click.IntRange(1), help="Timings of each variant. By default 5.")
@click.option("--clock", type=click.Choice(list(_CLOCKS)), default="wall", show_default=True)
@click.option("--quick", is_flag=True, help="Smoke test with few trials, rows and rounds.")
def main(names, group, trial_count, tune_everyday, rounds, clock, quick):
    """Times Python UDFs in PySpark's own loop, compiled, tuned on other data, and in Numba.

    The compile time is that of a first call on one row with an empty build cache: translating,
    compiling, loading and auditing. The exit status is 1 if an output differs from PySpark's.

    With `memory`, it measures peak memory as the input grows tenfold instead.
    """
    is_memory_mode = "memory" in names
    default_names = memory.DEFAULT_NAMES if is_memory_mode else CASES
    names = dict.fromkeys(name for name in names if name in CASES) or default_names
    if not (cases := [CASES[name] for name in names if group in (None, CASES[name].group)]):
        raise click.UsageError(f"none of the named UDFs is in the group `{group}`.")
    if trial_count is None:
        trial_count = 3 if quick else 12
    with (
        tempfile.TemporaryDirectory(prefix="iodc-benchmark-") as directory_name,
        mock.patch.dict(os.environ, IODC_SCRATCH=directory_name),
    ):
        directory = Path(directory_name)
        if is_memory_mode:
            click.echo(memory.measure_memory(cases, 2 if quick else 100, directory / "store"))
            return
        measure.load_compiler(directory / "store")
        measurements = []
        for case in cases:
            measurement = measure.measure_case(
                case,
                directory / case.name,
                trial_count if tune_everyday or case.group == "loops" else 0,
                rounds or (2 if quick else 5),
                0.03 if quick else 0.35,
                _CLOCKS[clock],
            )
            measurements.append(measurement)
            _print_progress(measurement)
    click.echo(report.format_report(measurements))
    if mismatches := [f"{m.name} ({variant})" for m in measurements for variant in m.mismatches]:
        raise click.ClickException(f"the output differs from PySpark's: {', '.join(mismatches)}.")


def _print_progress(measurement):
    times = ", ".join(f"{name} {ns:,.0f} ns" for name, ns in measurement.row_nanoseconds.items())
    winner = f"; {Combination(measurement.combination)}" if measurement.combination else ""
    click.echo(f"{measurement.name}: {times}{winner}", err=True)


if __name__ == "__main__":
    main(prog_name="scripts/benchmark udfs")
