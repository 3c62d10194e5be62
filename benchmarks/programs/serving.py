"""Serves a program at default settings, from an empty store, and records the CPU time of all."""

import itertools
import os
import time
import zlib
from collections import deque
from contextlib import suppress

import numpy as np

import iodc_spark as iodc
from benchmarks.programs.measure import run_executable
from iodc_spark.programs.build_job import get_cpu_seconds
from iodc_spark.programs.state_directory import find_state_directories
from iodc_spark.system.syscalls import set_child_subreaper
from iodc_spark.toolchain.build_cache import find_scratch_directory

REFERENCE_INTERVAL = 10  # `gcc -O3` runs on one input in this many
_CORPUS_SIZE, _RENEWAL_INTERVAL = 8, 40
_MIN_SPLICED_BYTES = 1 << 16


def generate_inputs(case, path):
    """Writes a new input to `path` before each yield.

    Generating a large input costs as much as a run. So each joins windows of two of the most
    recently generated ones, and no pair of windows is used twice.
    """
    rng = np.random.default_rng(zlib.crc32(f"{case.name} served".encode()))
    corpus = deque(((-i, case.generate_input(rng)) for i in range(_CORPUS_SIZE)), _CORPUS_SIZE)
    used_keys = set()

    def draw_window():
        source_id, content = corpus[rng.integers(_CORPUS_SIZE)]
        record_count = len(content) // case.record_bytes // 2
        start = case.record_bytes * int(rng.integers(record_count))
        return (source_id, start), memoryview(content)[start:][: case.record_bytes * record_count]

    is_spliced = len(corpus[0][1]) >= _MIN_SPLICED_BYTES
    for index in itertools.count(1):
        if not is_spliced:
            parts = key = (case.generate_input(rng),)
        else:
            if index % _RENEWAL_INTERVAL == 0:
                corpus.append((index, case.generate_input(rng)))
            key, parts = zip(draw_window(), draw_window(), strict=True)
        if hash(key) not in used_keys:
            used_keys.add(hash(key))
            yield case.write_input(path, *parts)


def serve_program(case, directory, running_seconds):
    """Calls `Program.run` until its runs have taken `running_seconds`, and returns the timings.

    The environment must name an empty store and scratch directory.
    """
    # Background tuners become children of this process, so reaping them yields their CPU time.
    set_child_subreaper(True)
    manifest_path, start = case.write_manifest(directory), get_cpu_seconds()
    reference = case.build_reference(directory, is_cached=False)
    reference_build_seconds, start = get_cpu_seconds() - start, get_cpu_seconds()
    program = iodc.Program(manifest_path)
    setup_seconds = get_cpu_seconds() - start
    rows, total_seconds, builds = [], 0.0, "first run"
    for index, input_path in enumerate(generate_inputs(case, directory / f"{case.name}-input")):
        row = _serve_input(case, program, reference, input_path, index)
        rows.append(row | {"builds": builds})
        if row["tuner"] or not index:
            builds = _read_deployed_builds()
        if (total_seconds := total_seconds + row["run"]) >= running_seconds:
            break
    trials = iodc.read_log("trials").to_pylist()
    return {
        "reference_build": reference_build_seconds,
        "setup": setup_seconds,
        "rows": rows,
        "trial_seconds": [row["cost_seconds"] for row in trials if row["cost_seconds"]],
        "winner": (_read_state().builds[1:] or _read_state().builds)[0].choices,
        "identical": all(row.get("identical", True) for row in rows),
    }


def _serve_input(case, program, reference, input_path, index):
    """Returns the CPU seconds of one run, of any tuning that it started, and of `gcc -O3`."""
    (output_path := input_path.with_name(f"{case.name}-served")).unlink(missing_ok=True)
    row = {}
    # The second run finds the input in the CPU's cache, so the order alternates.
    reference_position = {0: "last", REFERENCE_INTERVAL: "first"}.get(
        index % (2 * REFERENCE_INTERVAL)
    )
    if reference_position == "first":
        row["reference"], expected = run_executable(case, reference, input_path)
    start, own_start = get_cpu_seconds(), time.process_time()
    program.run(input_path, output_path, check=True)
    own_seconds, row["run"] = time.process_time() - own_start, get_cpu_seconds() - start
    row["program"], row["tuner"] = row["run"] - own_seconds, 0.0
    with suppress(ChildProcessError):
        while os.wait():
            row["tuner"] = get_cpu_seconds() - start - row["run"]
    if reference_position == "last":
        row["reference"], expected = run_executable(case, reference, input_path)
    if reference_position:
        row["identical"] = output_path.read_bytes() == expected
    return row


def _read_state():
    (state_directory,) = find_state_directories(find_scratch_directory(os.environ["IODC_SCRATCH"]))
    return state_directory.read_state()


def _read_deployed_builds():
    """Returns a name for the builds that runs now use."""
    builds = _read_state().builds
    return " ".join(build.binary for build in builds[1:] or builds)
