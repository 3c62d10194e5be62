"""Searches GCC's flags with OpenTuner.

The search space is that of OpenTuner's gccflags example: the optimization level, every switch that
GCC accepts, and every `--param` within a factor of four of its default. The search technique is
OpenTuner's default.

Three additions favor OpenTuner: it also chooses the instruction set and FMA contraction, it starts
from `-O3` and `-O3 -march=native`, and its fastest builds are timed again to select the winner. A
build whose output on the sample differs from that of `gcc -O3` is an error.
"""

import argparse
import contextlib
import functools
import logging
import math
import multiprocessing
import random
import re
import statistics
import subprocess
import tempfile
import time
import warnings
from collections import Counter

import opentuner
from opentuner.api import TuningRunManager
from opentuner.measurement.interface import DefaultMeasurementInterface
from opentuner.resultsdb.models import Result
from opentuner.search import manipulator

from benchmarks.kernels import gcc_loop

_RANGE_FACTOR = 4
_PAIR_COUNT, _FINAL_PAIR_COUNT, _FINALIST_COUNT = 5, 31, 5
_EARLY_STOP_RATIO = 1.3
_TRIAL_TIMEOUT_SECONDS = 5
_INSTRUCTION_SET_FLAGS = ["", "-march=native", "-march=native -mprefer-vector-width=512"]


def _read_gcc_help(topic):
    return subprocess.check_output(["gcc", "-O3", "-Q", f"--help={topic}"], text=True)


def _filter_accepted_flags(flags):
    """Returns the `flags` that GCC accepts without a diagnostic, found by bisection."""
    command = ["gcc", "-O3", *flags, "-fsyntax-only", "-xc", "-"]
    if not subprocess.run(command, input=b"", capture_output=True).stderr:
        return flags
    half = len(flags) // 2
    return (
        _filter_accepted_flags(flags[:half]) + _filter_accepted_flags(flags[half:]) if half else []
    )


@functools.cache
def _get_flag_groups():
    """Returns each group of mutually exclusive flags by name, with the default first."""
    names = re.findall(r"^  -f(?:no-)?([a-z0-9-]+)\s", _read_gcc_help("optimizers"), re.MULTILINE)
    # -flive-patching is not an optimization, and GCC rejects it with most -fipa-* flags.
    names = [name for name in names if name != "live-patching"]
    groups = {"target": _INSTRUCTION_SET_FLAGS, "contract": ["", "-ffp-contract=off"]}
    for prefix in ("-f", "-fno-"):
        for flag in _filter_accepted_flags([prefix + name for name in names]):
            groups.setdefault(f"-f{flag.removeprefix(prefix)}", [""]).append(flag)
    return groups


@functools.cache
def _get_parameter_ranges():
    """Returns the default, minimum and maximum of each `--param`, by name."""
    pattern = r"^  --param=([a-z0-9-]+)=(?:<(\d+),(\d+)>)?\s+(\d+)$"
    ranges = {}
    for name, min_value, max_value, default in re.findall(
        pattern, _read_gcc_help("params"), re.MULTILINE
    ):
        default = int(default)
        low = max(int(min_value or 0), default // _RANGE_FACTOR)
        high = min(int(max_value or 2**31 - 1), max(default, 1) * _RANGE_FACTOR)
        if low <= default <= high and low < high:
            ranges[name] = default, low, high
    return ranges


def _create_search_space():
    space = manipulator.ConfigurationManipulator([manipulator.IntegerParameter("level", 0, 3)])
    for name, flags in _get_flag_groups().items():
        space.add_parameter(manipulator.EnumParameter(name, flags))
    for name, (_, low, high) in _get_parameter_ranges().items():
        parameter_type = (
            manipulator.LogIntegerParameter if high > 128 else manipulator.IntegerParameter
        )
        if name == "l1-cache-line-size":  # GCC fails on any other value
            parameter_type = manipulator.PowerOfTwoParameter
        space.add_parameter(parameter_type(name, low, high))
    return space


def _to_flags(configuration):
    """Returns the GCC arguments for an OpenTuner `configuration`."""
    switches = " ".join(configuration[name] for name in _get_flag_groups()).split()
    changed = [
        name
        for name, (value, *_) in _get_parameter_ranges().items()
        if configuration[name] != value
    ]
    parameters = [f"--param={name}={configuration[name]}" for name in changed]
    return [f"-O{configuration['level']}", *switches, *parameters]


class _SeededInterface(DefaultMeasurementInterface):
    """Starts the search from `-O3` and from `-O3 -march=native`."""

    def seed_configurations(self):
        o3 = {"level": 3} | dict.fromkeys(_get_flag_groups(), "")
        o3 |= {name: default for name, (default, *_) in _get_parameter_ranges().items()}
        return [o3, o3 | {"target": "-march=native", "contract": "-ffp-contract=off"}]


def _compare_with_baseline(loop, baseline_runner, library, pair_count, connection):
    """Times `library` and the baseline alternately, and sends the result of `_run_trial`."""
    runners = baseline_runner, gcc_loop.create_runner(loop, library)
    if len({runner().tobytes() for runner in runners}) > 1:
        connection.send(("wrong", math.inf))
        return
    ratios = []
    while len(ratios) < pair_count and min(ratios, default=0) < _EARLY_STOP_RATIO:
        seconds = []
        for runner in runners:
            start = time.thread_time()
            runner()
            seconds.append(time.thread_time() - start)
        ratios.append(seconds[1] / seconds[0])
    connection.send(("timed", statistics.median(ratios)))


def _run_trial(loop, baseline_runner, flags, directory, pair_count=_PAIR_COUNT):
    """Returns a verdict, and the build's CPU time divided by the baseline's."""
    try:
        library = gcc_loop.build_library(loop, flags, directory)
    except subprocess.SubprocessError:
        return "not compiled", math.inf
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(
        target=_compare_with_baseline, args=(loop, baseline_runner, library, pair_count, sender)
    )
    child.start()
    child.join(_TRIAL_TIMEOUT_SECONDS)
    child.kill()
    return receiver.recv() if receiver.poll() else ("crashed or hung", math.inf)


def search_flags(case, table, trial_count):
    """Returns the fastest flags on `table`, which should take a few milliseconds to run."""
    random.seed(0)
    logging.getLogger("opentuner").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="opentuner")
    parser = argparse.ArgumentParser(parents=opentuner.argparsers())
    options = parser.parse_args(["--no-dups", "--database", "sqlite://"])
    loop, verdicts, measurements = gcc_loop.RecordLoop(case, table), Counter(), []
    # OpenTuner writes a log in the working directory.
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        baseline_runner = gcc_loop.create_runner(
            loop, gcc_loop.build_library(loop, ["-O3"], directory)
        )
        tuner = TuningRunManager(
            _SeededInterface(args=options, manipulator=_create_search_space()), options
        )
        while len(measurements) < trial_count:
            # There is no request if OpenTuner generated only duplicate configurations.
            if request := tuner.get_next_desired_result():
                flags = _to_flags(request.configuration.data)
                verdict, ratio = _run_trial(loop, baseline_runner, flags, directory)
                verdicts[verdict] += 1
                measurements.append((ratio, flags))
                state = "OK" if verdict == "timed" else "ERROR"
                tuner.report_result(request, Result(state=state, time=ratio))
        ratio, flags = min(
            (_run_trial(loop, baseline_runner, flags, directory, _FINAL_PAIR_COUNT)[1], flags)
            for _, flags in sorted(measurements)[:_FINALIST_COUNT]
        )
    return {"flags": flags, "speedup": 1 / ratio, "verdicts": verdicts}
