"""`iodc replay`: a codelet's predicted time on the baseline and on production, or a debugger."""

import shlex
import signal
import statistics
import subprocess
from pathlib import Path

import click

from iodc_spark.analysis.formatting import choose_time_unit, format_combination
from iodc_spark.cli import output
from iodc_spark.driver.codelet import Codelet
from iodc_spark.driver.kernel_tuning import tune_kernel
from iodc_spark.errors import KernelError
from iodc_spark.model.combination import BASELINE, Combination
from iodc_spark.model.settings import Settings
from iodc_spark.store.log import ParquetLog
from iodc_spark.store.snapshot import StoreState
from iodc_spark.worker.tuning.kernel_target import KernelTarget
from iodc_spark.worker.tuning.target import TrialError

_REPEAT_COUNT = 3


def print_predictions(path: Path, settings: Settings, trial_count: int, format_: str) -> None:
    """Prints the predicted times of the baseline and production, after `trial_count` trials."""
    codelet = Codelet.read_file(path)
    target = codelet.create_target(settings)
    predictions = {BASELINE: _predict_seconds(target, codelet, BASELINE)}
    if trial_count:
        _tune_codelet(codelet, settings, trial_count)
    for state in StoreState(ParquetLog(settings.store_location)).get_tuning_states(
        codelet.spec.key
    ):
        if state.host_class == target.builder.host_class and state.production:
            production = Combination(state.production)
            predictions[production] = _predict_seconds(target, codelet, production)
    records: list[output.OutputRecord] = [
        {
            "build": combination.id,
            "combination": combination.flatten(),
            "predicted_seconds": seconds,
            "speedup": predictions[BASELINE] / seconds,
        }
        for combination, seconds in predictions.items()
    ]
    if format_ != "table":
        output.print_records(records, list(records[0]), format_)
        return
    strata = f"{codelet.stratum_count} performance class{'es' * (codelet.stratum_count != 1)}"
    output.print_line(
        f"{codelet.spec.name}: {len(codelet.table):,} records in {strata} stand for"
        f" {codelet.record_count:,}, with {settings.replay_cache} caches."
    )
    unit = choose_time_unit(*predictions.values())
    rows = [
        (
            format_combination(record["combination"], brief=True),
            unit.format_seconds(record["predicted_seconds"]),
            f"{record['speedup']:.2f}×",
        )
        for record in records
    ]
    output.print_table(rows, ("Build", "Predicted>", "Speedup>"))
    if len(predictions) == 1 and not trial_count:
        output.print_hint(
            "The store has no winner for it on this host class. To search for one, use --tune N."
        )


def run_debugger(path: Path, settings: Settings, debugger: str) -> int:
    """Runs an unoptimized build under `debugger`, stopped at the kernel. Returns its status."""
    codelet = Codelet.read_file(path)
    target, argv = codelet.create_target(settings), shlex.split(debugger)
    name, directory = codelet.spec.name, target.builder.get_source_directory()
    if not argv:
        raise click.UsageError("--debugger needs a command, such as gdb.")
    if "lldb" in Path(argv[0]).name:
        debugger_argv = [*argv, "-O", f"breakpoint set -n {name}", "--"]
    else:
        debugger_argv = [argv[0], "-ex", "set breakpoint pending on", "-ex", f"break {name}"]
        debugger_argv += [*argv[1:], "--args"]
    libraries = [target.build_for_debugger().path]
    with target.replayer.prepare_command(codelet.sample.batch, libraries) as (command, *files):
        signal.signal(signal.SIGINT, lambda *_: None)  # the debugger handles Ctrl-C
        descriptors = [file.fileno() for file in files]
        return subprocess.call([*debugger_argv, *command], pass_fds=descriptors, cwd=directory)


def _tune_codelet(codelet: Codelet, settings: Settings, trial_count: int) -> None:
    spec, table = codelet.spec, codelet.table
    fractions = (count / trial_count for count in range(1, trial_count + 1))
    with output.show_progress(f"Tuning {spec.name}") as set_progress:
        tune_kernel(
            spec,
            settings,
            table,
            table.column_names,
            trial_count,
            lambda: set_progress(next(fractions)),
        )


def _predict_seconds(target: KernelTarget, codelet: Codelet, combination: Combination) -> float:
    """Returns the median of `_REPEAT_COUNT` predictions of the time on all the captured data."""
    try:
        return statistics.median(
            target.predict_seconds(codelet.sample, combination) for _ in range(_REPEAT_COUNT)
        )
    except TrialError as error:
        raise KernelError(
            f"kernel {codelet.spec.name}, on {format_combination(combination)}: {error.detail}."
            " `--debugger gdb` stops there."
        ) from None
