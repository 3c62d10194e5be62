"""`iodc pin`, `iodc unpin` and `iodc forget`."""

import os
from collections.abc import Sequence

import click

from iodc_spark.analysis.log_view import find_tuning_states
from iodc_spark.cli import output
from iodc_spark.cli.commands.config import resolve_settings
from iodc_spark.driver.overrides import forget_tuning, format_target, pin_combination, remove_pins
from iodc_spark.errors import IodcError
from iodc_spark.model.combination import Combination
from iodc_spark.programs.state_directory import find_state_directories
from iodc_spark.store.log import ParquetLog
from iodc_spark.toolchain.build_cache import find_scratch_directory
from iodc_spark.tuning.state import TuningState

_SCOPE_NOTICE = "This applies to applications that start from now on."


def pin_kernel(log: ParquetLog, kernel: str, host: str | None, id_prefix: str | None) -> None:
    """Pins each match to the combination `id_prefix`, or if that is None to its production."""
    states = find_tuning_states(log, kernel, host)
    events = pin_combination(log, states, id_prefix)
    _invalidate_state_directories(states)
    for event in events:
        output.print_line(f"Pinned {format_target(event)} to {Combination(event.combination)}.")
    output.print_line(_SCOPE_NOTICE)


def unpin_kernel(log: ParquetLog, kernel: str, host: str | None) -> None:
    """Unpins each match that is pinned."""
    states = find_tuning_states(log, kernel, host)
    unpinned = remove_pins(log, states)
    _invalidate_state_directories(unpinned)
    for state in unpinned:
        output.print_line(f"Unpinned {format_target(state)}.")
    output.print_line(_SCOPE_NOTICE if unpinned else f"{states[0].kernel} is not pinned.")


def forget_kernel(log: ParquetLog, kernel: str, host: str | None, is_confirmed: bool) -> None:
    """Resets each match to the baseline. Prompts first, unless `is_confirmed`."""
    states = find_tuning_states(log, kernel, host)
    if not is_confirmed:
        output.print_hint("\n".join(map(format_target, states)))
        click.confirm("Forget the winners, trials and quarantines of these?", abort=True, err=True)
    forget_tuning(log, states)
    _invalidate_state_directories(states, reset=True)
    for state in states:
        output.print_line(f"Forgot {format_target(state)}.")
    output.print_line(f"{_SCOPE_NOTICE} The log keeps its rows.")


def _invalidate_state_directories(states: Sequence[TuningState], reset: bool = False) -> None:
    """Makes the next run on this host of each program in `states` read the store.

    If `reset`, also deletes its sampled inputs, background tuner state and quarantine markers.
    """
    try:
        scratch_directory = find_scratch_directory(resolve_settings().scratch)
    except IodcError:  # a host that cannot build can still write to a store
        return
    for state in states:
        for state_directory in find_state_directories(scratch_directory, state.kernel_key):
            state_directory.expire_state()
            if reset:
                state_directory.trim_pool(0)
                root = state_directory.path
                for path in (root / "tuner-state", *root.glob("bin/*.crashed")):
                    path.unlink(missing_ok=True)
                os.utime(root)  # or a run may keep a snapshot that has the markers
