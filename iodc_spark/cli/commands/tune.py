"""`iodc tune` and `iodc build`."""

from collections.abc import Sequence
from pathlib import Path

from iodc_spark.analysis.formatting import format_combination
from iodc_spark.cli import output
from iodc_spark.model.combination import INSTRUCTION_SET
from iodc_spark.model.settings import Settings
from iodc_spark.programs import manifest, offline_tuning
from iodc_spark.programs.deployment import BuildDeployer
from iodc_spark.tuning.offline.selection import Criterion

_MAX_TABLE_ROWS = 20
_COLUMNS = "input", "speedup", "best_speedup", "fraction"


def run_tune(
    spec: str,
    inputs: Sequence[str],
    trial_count: int,
    criterion: str,
    should_prune: bool,
    settings: Settings,
    format_: str,
) -> None:
    """Tunes a program, and prints the result for each input."""
    with output.show_progress("Building the baseline") as set_progress:
        result = offline_tuning.tune_program(
            BuildDeployer(manifest.read_program(spec), settings),
            inputs,
            trial_count,
            Criterion(criterion),
            should_prune,
            lambda step, fraction: set_progress(fraction, step),
        )
    records = _list_input_records(result)
    if format_ == "json":
        output.print_json(result)
    elif format_ == "csv":
        output.print_records(records, _COLUMNS, format_)
    else:
        output.print_line(result)
        if records:
            _print_input_table(records)


def run_build(spec: str, inputs: Sequence[str], path: Path, settings: Settings) -> None:
    """Writes a program's production build to `path`, and prints its run-time requirements."""
    with output.show_progress("Building"):
        deployer = BuildDeployer(manifest.read_program(spec), settings)
        winner, environment = offline_tuning.export_program(deployer, path, inputs)
    output.print_line(f"Wrote {path}: {format_combination(winner)}.")
    if not winner:
        output.print_hint("That is the baseline. `iodc tune` searches for a faster build.")
    parts = winner, *winner.regions.values()
    if instruction_sets := {part[INSTRUCTION_SET] for part in parts if INSTRUCTION_SET in part}:
        cpu_model = deployer.builder.host.cpu_model
        requirement = "AVX2" if instruction_sets == {"avx2"} else f"the instructions of {cpu_model}"
        output.print_hint(
            f"It needs {requirement}. To run it on other CPUs, set `targets` in the spec."
        )
    if environment:
        assignments = " ".join(f"{name}={value}" for name, value in environment.items())
        output.print_hint(f"Run it with {assignments}.")


def _list_input_records(result: offline_tuning.ProgramTuningResult) -> list[output.OutputRecord]:
    """Returns each input's speedup on the selected build and on its best, and their ratio."""
    if not (selection := result.selection):
        return []
    speedups, best_speedups = selection.speedups[selection.chosen], selection.matrix.max(axis=0)
    rows = zip(result.inputs, speedups, best_speedups.tolist(), selection.fractions, strict=True)
    return [dict(zip(_COLUMNS, row, strict=True)) for row in rows]


def _print_input_table(records: Sequence[output.OutputRecord]) -> None:
    """Prints the inputs, starting with those that the selected build suits least."""
    rows = [
        (
            record["input"],
            f"{record['speedup']:.2f}×",
            f"{record['best_speedup']:.2f}×",
            f"{record['fraction']:.1%}",
        )
        for record in sorted(records, key=lambda record: record["fraction"])
    ]
    output.print_line()
    output.print_table(rows[:_MAX_TABLE_ROWS], ("Input", "Speedup>", "Its best>", "Fraction>"))
    if omitted_rows := rows[_MAX_TABLE_ROWS:]:
        output.print_line(f"and {len(omitted_rows)} more, which --format csv lists", "dim")
