"""Runs builds on a sample in another process. `native/replay.c` is the other side.

The sample lives in an anonymous memory file, so no crash can leave users' records on a disk.
"""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np

from iodc_spark.errors import ResourceError
from iodc_spark.model.kernel_spec import Array, Buffers, KernelSpec
from iodc_spark.system import subprocess_runner
from iodc_spark.system.guarded_memory import get_guard_size
from iodc_spark.system.syscalls import create_memory_file
from iodc_spark.toolchain.host import BASELINE_TIMEOUT_SECONDS, Host
from iodc_spark.toolchain.reproducibility import find_impure_symbols, may_have_side_effects
from iodc_spark.worker.call_frame import (
    CallFrame,
    CallResults,
    create_initial_states,
    finalize_result,
)
from iodc_spark.worker.native import CRASHED, DONE, OUT_OF_BOUNDS, TIMED_OUT, CallOutcome
from iodc_spark.worker.tuning.sampling import Slices
lazy from iodc_spark.worker.arrow.input_batch import InputBatch
lazy from iodc_spark.worker.tuning.synthetic import SyntheticRecords

_CACHE_LINE_BYTES = 64
# A build may take this long on a slice, beyond twenty times what the baseline took.
_GRACE_SECONDS = 0.25
_UNCONFINED, _CONFINE_IF_POSSIBLE, _CONFINE = range(3)
_MAX_SCREEN_RESTARTS = 8
NULL_ROW_DIGEST = 1  # in a screening


type Records = InputBatch | SyntheticRecords


@dataclass
class ReplayResult:
    """The timings and results of one replay. Lists are in the order of the libraries."""

    library_count: int
    solo_seconds: list[float] = field(default_factory=list)  # on the first slice, before the rounds
    round_seconds: list[list[float]] = field(default_factory=list)
    stage_seconds: list[Array] = field(default_factory=list)  # by round, library and stage
    results: list[CallResults] = field(default_factory=list)
    # Of the profiled library, at even intervals: addresses in it, the innermost first.
    stacks: list[list[int]] = field(default_factory=list)
    fault: CallOutcome | None = None
    faulting_index: int = -1


@dataclass
class Screening:
    """What `screen_rows` found."""

    digests: dict[int, int] = field(default_factory=dict)  # of each row that ran without a fault
    has_side_effect: bool = False
    has_memory_error: bool = False


@dataclass(frozen=True)
class KernelReplayer:
    """Starts the replay process for builds of one kernel."""

    host: Host
    spec: KernelSpec
    memory_bytes: int
    is_cache_cold: bool = False
    first_touch: bool = field(default_factory=Path("/sys/devices/system/node/node1").exists)

    def replay_builds(
        self,
        sample: Records,
        libraries: Sequence[Path],
        timeout: float,
        slices: Slices | None = None,
        tick_count: int = 0,
        *,
        state_count: int | None = None,
        is_confined: bool = True,
    ) -> ReplayResult:
        """Times `libraries` on each slice in turn, and returns their results.

        The first is trusted. The replay ends early if the last is clearly slower than the one
        before it.

        With `tick_count`, a single library is profiled instead, for that many ticks. With
        `state_count`, a reduce's rows take that many states in turn. A confined library that
        attempts a side effect crashes with SIGSYS.
        """
        with self.prepare_command(
            sample, libraries, slices, tick_count, state_count=state_count, is_confined=is_confined
        ) as (command, input_file, output_file):
            try:
                process = self._run_replayer(command, input_file, output_file, timeout)
            except subprocess.TimeoutExpired:
                return ReplayResult(len(libraries), fault=CallOutcome(TIMED_OUT))
            result, row_count = _parse_output(process.stdout, len(libraries))
            if result.fault:
                return result
            # The crash handler itself has failed.
            if process.returncode < 0 and process.returncode != -9:
                return ReplayResult(len(libraries), fault=CallOutcome(CRASHED, -process.returncode))
            if not process.stdout.endswith("done\n"):
                status = subprocess_runner.describe_exit_status(process.returncode)
                cause = process.stdout.partition("error ")[2] or process.stderr
                raise ResourceError(f"The replay ended with {status}. {cause.strip()[:400]}")
            output_file.seek(0)
            blocks = _split_blocks(np.fromfile(output_file, np.uint8))
        result.results = (
            [] if tick_count else [_read_results(blocks, self.spec, row_count) for _ in libraries]
        )
        return result

    def screen_rows(
        self, records: Records, library: Path, row_timeout: float, heap_fill: int = 0
    ) -> Screening:
        """Runs each row alone between guard pages. Row 0 also runs first, with no timeout.

        A `row_timeout` of 0 is none. A `heap_fill` other than 0 changes uninitialized heap memory.
        """
        screening, next_row = Screening(), 0
        for _ in range(_MAX_SCREEN_RESTARTS):  # a fault may take the process with it
            with self.prepare_command(
                records, [library], is_confined=True, screen_from=next_row, timeout=row_timeout
            ) as (command, input_file, output_file):
                timeout = (
                    10 + 2 * row_timeout * records.row_count
                    if row_timeout
                    else BASELINE_TIMEOUT_SECONDS
                )
                process = self._run_replayer(command, input_file, output_file, timeout, heap_fill)
            for line in process.stdout.splitlines():
                if line.startswith("row "):
                    row, status, signal, digest = map(int, line.split()[1:])
                    screening.has_side_effect |= CallOutcome(status, signal).is_side_effect
                    screening.has_memory_error |= status == OUT_OF_BOUNDS
                    next_row = row + 1
                    if status == DONE:
                        screening.digests[row] = digest
            next_row += 1
            if next_row >= records.row_count:
                break
        return screening

    @contextmanager
    def prepare_command(
        self,
        sample: Records,
        libraries: Sequence[Path],
        slices: Slices | None = None,
        tick_count: int = 0,
        *,
        state_count: int | None = None,
        is_confined: bool = False,
        screen_from: int = -1,
        timeout: float = _GRACE_SECONDS,
    ) -> Iterator[tuple[list[str], BinaryIO, BinaryIO]]:
        """Yields the replay's command line, and the two files that it must inherit."""
        groups = np.arange(sample.row_count) % state_count if state_count else None
        states = create_initial_states(self.spec, state_count)
        frame = CallFrame(self.spec, sample.inputs, sample.row_count, states, groups)
        confinement = self._get_confinement() if is_confined else _UNCONFINED
        with create_memory_file() as input_file, create_memory_file() as output_file:
            _write_sample(input_file, frame, slices or [(0, sample.row_count)])
            modes = (
                int(self.is_cache_cold and not tick_count),
                int(self.first_touch),
                tick_count,
                confinement,
            )
            numbers = input_file.fileno(), output_file.fileno(), self.memory_bytes, timeout, *modes
            command = self.host.build_replay_runner(), *numbers, screen_from, get_guard_size()
            yield list(map(str, [*command, *libraries])), input_file, output_file

    def _get_confinement(self) -> int:
        """Returns the sandbox mode: mandatory only if the kernel may have side effects."""
        # An impure kernel is never tuned, so its user has asked for this replay.
        if find_impure_symbols(self.spec.source):
            return _UNCONFINED
        return _CONFINE if may_have_side_effects(self.spec.source) else _CONFINE_IF_POSSIBLE

    def _run_replayer(
        self,
        command: list[str],
        input_file: BinaryIO,
        output_file: BinaryIO,
        timeout: float,
        heap_fill: int = 0,
    ) -> subprocess.CompletedProcess[str]:
        return subprocess_runner.run_command(
            command,
            timeout=timeout,
            pass_fds=(input_file.fileno(), output_file.fileno()),
            cwd=self.host.cache.scratch_directory,
            env={"MALLOC_PERTURB_": str(heap_fill)},
        )


def _parse_output(output: str, library_count: int) -> tuple[ReplayResult, int]:
    """Returns what the replay process printed, and the number of rows that have results."""
    result, row_count = ReplayResult(library_count), 0
    for record_type, *values in filter(None, map(str.split, output.splitlines())):
        if record_type == "alone":
            result.solo_seconds.append(float(values[1]))
        elif record_type == "round":
            row_count = int(values[0])
            result.round_seconds.append([float(value) for value in values[1:]])
        elif record_type == "laps":
            result.stage_seconds.append(np.array(values, float).reshape(library_count, -1))
        elif record_type == "tick":
            result.stacks.append([int(value) for value in values[1:]])
        elif record_type == "fault":
            result.faulting_index, status, signal, address = map(int, values)
            result.fault = CallOutcome(status, signal, address=address)
    return result, row_count


def _write_sample(file: BinaryIO, frame: CallFrame, slices: Slices) -> None:
    """Writes each buffer as its size and then its bytes, both padded to a cache line."""
    slots = frame.c_frame.slots[0 : frame.c_frame.slot_count]
    fields = [field for slot in slots for field in (slot.kind, slot.element_size, slot.length)]
    header = np.array([len(slots), frame.row_count, *fields], np.int64)
    bounds = np.array(slices, np.int64).ravel()
    parts = (part for buffers in frame.buffers for part in buffers[:3])
    for array in (header, bounds, frame.groups, *parts):
        block = memoryview(b"") if array is None else array.view(np.uint8).data
        file.write(np.int64(len(block)).tobytes().ljust(_CACHE_LINE_BYTES, b"\0"))
        file.write(block)
        file.write(bytes(-len(block) % _CACHE_LINE_BYTES))
    file.flush()


def _split_blocks(data: Array) -> Iterator[Array]:
    """Yields the buffers of a file in the format of `_write_sample`."""
    offset = 0
    while offset < len(data):
        size = int(data[offset : offset + 8].view(np.int64)[0])
        yield data[offset + _CACHE_LINE_BYTES : offset + _CACHE_LINE_BYTES + size]
        offset += _CACHE_LINE_BYTES + size + -size % _CACHE_LINE_BYTES


def _read_results(blocks: Iterator[Array], spec: KernelSpec, row_count: int) -> CallResults:
    nulls, results = next(blocks)[:row_count], {}
    for slot in spec.layout.results:
        length = spec.bound[slot.name].length if slot.name in spec.bound else 0
        buffers = Buffers(next(blocks), next(blocks), next(blocks), length)
        results[slot.name] = finalize_result(slot, buffers, row_count)
    return CallResults(nulls, results)
