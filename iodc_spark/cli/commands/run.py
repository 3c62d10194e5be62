"""`iodc run`. It imports nothing heavy unless the program has to be set up."""

import os
import sys
import time
lazy from pathlib import Path
lazy from typing import NoReturn

from iodc_spark.errors import IodcError
from iodc_spark.programs import launcher
from iodc_spark.programs.lookup_cache import LookupCache
from iodc_spark.programs.signal_proxy import SignalProxy, exit_with_status
from iodc_spark.programs.state_directory import DeploymentState, StateDirectory
from iodc_spark.programs.state_snapshot import StateSnapshot
from iodc_spark.system.raw_signal import signal
lazy from iodc_spark.cli.output import escape_controls
lazy from iodc_spark.programs.directories import create_private_directory

LAUNCHER_FAILURE = 125  # as in env(1) and timeout(1), to differ from the program's statuses
# The parameter of `run_program` that each option sets.
_PARAMETERS = {
    "-i": "input_",
    "--input": "input_",
    "-o": "output",
    "--output": "output",
    "--store": "store",
}


def run_if_simple(argv: list[str]) -> None:
    """Runs the program if `argv` can be parsed without click, which is slow to import."""
    values, remaining = dict[str, str](), iter(argv)
    for argument in remaining:
        if argument.startswith("--") and "=" in argument:
            option, value = argument.split("=", 1)
            name = _PARAMETERS.get(option)
        elif argument.startswith("-"):
            name, value = _PARAMETERS.get(argument), next(remaining, "")
        else:
            name, value = "spec", argument
        if not name or not value or name in values:
            return
        values[name] = value
    if "spec" in values:
        run_program(**values)


def run_program(
    spec: str, input_: str = "-", output: str = "-", store: str | None = None
) -> NoReturn:
    """Runs a program in production, and exits with the program's status."""
    signal_proxy = SignalProxy()
    try:
        cache = LookupCache(spec, store)
        directory = cache.find_state_directory()
        state = directory.read_state() if directory else None
        if directory is None or state is None:
            directory, state = _prepare_program(cache, spec, output, store)
            signal_proxy.charged_cpu_seconds = time.thread_time()
        for notice in directory.take_notices():
            _print_error(f"WARNING iodc: {notice}")
        endpoints = 0 if input_ == "-" else input_, 1 if output == "-" else output
        snapshot, journal = StateSnapshot(directory, lambda: state), directory.open_journal()
        status = launcher.run_production(
            snapshot,
            journal,
            *endpoints,
            signal_proxy,
            lambda: create_private_directory(directory.temporary),
        )
    except BrokenPipeError:
        status = -signal.SIGPIPE
    except (IodcError, OSError) as error:
        _print_error(f"Error: {error}")
        status = LAUNCHER_FAILURE
    exit_with_status(status)


def _prepare_program(
    cache: LookupCache, spec: str, output: str, store: str | None
) -> tuple[StateDirectory, DeploymentState]:
    """Reads the spec, builds the baseline, publishes the first state, and caches the lookup."""
    # These imports start threads, which inherit the mask. Only the main thread may get signals.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    from iodc_spark.cli.commands import config
    from iodc_spark.programs import manifest
    from iodc_spark.programs.deployment import BuildDeployer
    from iodc_spark.system.logging_setup import warn_once

    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    cache.watch_files([config.find_spark_defaults_file()])
    program = manifest.read_program(spec)
    deployer = BuildDeployer(program, config.resolve_settings(store))
    cache.watch_files(compiler.command[0] for compiler in deployer.builder.host.compilers.values())
    state = deployer.prepare_state(0.0)
    cache.write_entry(
        deployer.state_directory, program.manifest.sources, program.manifest.exclude, program.stamps
    )
    if output != "-" and os.path.relpath(output, Path(program.path).parent) in program.stamps:
        warn_once(
            f"{output} is among the sources of {program.name}, so each run starts its tuning again."
            " Add it to `exclude`."
        )
    return deployer.state_directory, state


def _print_error(text: str) -> None:
    print(escape_controls(text), file=sys.stderr, flush=True)
