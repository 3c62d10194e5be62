"""The measurements. Run times are user plus system CPU time, read from the OS and not the log."""

import os
import subprocess
import sys
import time
import zlib
from pathlib import Path

import numpy as np

import iodc_spark as iodc
from iodc_spark.model.combination import Combination
from iodc_spark.model.settings import read_settings
from iodc_spark.programs import manifest
from iodc_spark.programs.build_job import get_cpu_seconds
from iodc_spark.programs.deployment import BuildDeployer
from iodc_spark.programs.program_target import ProgramTarget
from iodc_spark.programs.state_directory import ProgramInput

_TUNING_INPUT_COUNT, _HELD_OUT_INPUT_COUNT = 6, 8
_CANDIDATE_COUNT, _ROUND_COUNT = 8, 3


def _write_input(case, directory, purpose, index):
    """Writes an input that `case`, `purpose` and `index` determine, and returns its path."""
    rng = np.random.default_rng([zlib.crc32(f"{case.name} {purpose}".encode()), index])
    return case.write_input(directory / f"{case.name}-{purpose}-{index}", case.generate_input(rng))


def _write_tuning_inputs(case, directory):
    return [_write_input(case, directory, "tuning", index) for index in range(_TUNING_INPUT_COUNT)]


def _spawn_executable(case, executable, input_path, output_path):
    argv = [
        argument.format(program=executable, input=input_path, output=output_path)
        for argument in case.run_command
    ]
    stdout_path = Path(os.devnull) if "{output}" in case.run_command else output_path
    with input_path.open("rb") as stdin, stdout_path.open("wb") as stdout:
        subprocess.run(argv, stdin=stdin, stdout=stdout, check=True)


def run_executable(case, executable, input_path):
    """Runs `executable`, and returns its CPU seconds, including the spawn, and its output."""
    (output_path := input_path.with_name(f"{case.name}-output")).unlink(missing_ok=True)
    start = get_cpu_seconds()
    _spawn_executable(case, executable, input_path, output_path)
    return get_cpu_seconds() - start, output_path.read_bytes()


def tune_program(case, directory, trial_count):
    """Tunes the program offline, builds the winner in `directory`, and returns the results."""
    program, start = iodc.Program(case.write_manifest(directory)), time.perf_counter()
    summary = program.tune(_write_tuning_inputs(case, directory), trials=trial_count)
    program.build(directory / f"{case.name}-tuned")
    trials = [row for row in iodc.read_log("trials").to_pylist() if row["kernel"] == case.name]
    return {
        "production": summary.production,
        "summary": str(summary),
        "seconds": time.perf_counter() - start,
        "needed": summary.selection and summary.selection.needed,
        "timed": [(dict(row["combination"]), row["speedup"]) for row in trials if row["speedup"]],
    }


def time_held_out_inputs(case, directory, tuning_result):
    """Times `gcc -O3`, the winner and the fastest candidates on inputs that tuning did not see.

    For each input, the result has the winner's speedup over `gcc -O3`, and its speed as a fraction
    of the fastest build's.
    """
    deployer = BuildDeployer(manifest.read_program(case.write_manifest(directory)), read_settings())
    tuning_inputs = [ProgramInput(path) for path in _write_tuning_inputs(case, directory)]
    target = ProgramTarget(deployer.builder, deployer.settings, tuning_inputs)
    trials = sorted(tuning_result["timed"], key=lambda trial: -trial[1])
    combinations = list(dict.fromkeys(Combination(choices) for choices, _ in trials))
    candidates = [
        target.build_combination(combination).path
        for combination in combinations[:_CANDIDATE_COUNT]
    ]
    # The code below relies on this order: `gcc -O3` has index 0, and the winner index 1.
    executables = [case.build_reference(directory), directory / f"{case.name}-tuned", *candidates]
    speedups, fractions, is_identical = [], [], True
    for index in range(_HELD_OUT_INPUT_COUNT):
        input_path = _write_input(case, directory, "held-out", index)
        rounds = [
            [run_executable(case, executable, input_path) for executable in executables]
            for _ in range(_ROUND_COUNT)
        ]
        _, expected = rounds[0][0]
        is_identical &= all(runs[1][1] == expected for runs in rounds)
        medians = np.median([[seconds for seconds, _ in runs] for runs in rounds], axis=0)
        speedups.append(medians[0] / medians[1])
        fractions.append(medians.min() / medians[1])
        input_path.unlink()
    return {"speedups": speedups, "fractions": fractions, "identical": is_identical}


def measure_launch_overhead(case, directory, iodc_command, round_count=200):
    """Returns what each interface adds to a run of the same executable, in each round.

    For `Program.run` that is the caller's CPU time. For the commands it is wall time.
    """
    manifest_path = case.write_manifest(directory)
    input_path = _write_input(case, directory, "launch", 0)
    program = iodc.Program(manifest_path)
    program.build(executable := directory / f"{case.name}-launched")
    output_path = input_path.with_name(f"{case.name}-output")
    argv = [*iodc_command, "run", manifest_path, "--input", input_path, "--output", output_path]

    def time_call(function, *arguments):
        output_path.unlink(missing_ok=True)
        start = np.array([time.process_time(), time.perf_counter()])
        function(*arguments)
        return (time.process_time(), time.perf_counter()) - start

    overheads = {"`Program.run`": [], "`iodc run`": [], "Python's start-up alone": []}
    for _ in range(round_count + 1):
        direct = time_call(_spawn_executable, case, executable, input_path, output_path)
        added_seconds = (
            (time_call(program.run, input_path, output_path) - direct)[0],
            (time_call(subprocess.check_call, argv) - direct)[1],
            time_call(subprocess.check_call, [sys.executable, "-c", ""])[1],
        )
        for values, seconds in zip(overheads.values(), added_seconds, strict=True):
            values.append(seconds)
    # The first round includes the program's one-time setup.
    return {name: values[1:] for name, values in overheads.items()}
