"""Copies an input for the pool while the program runs. A copy that is late is dropped."""

import os
import time
lazy import select
lazy import threading
lazy from collections.abc import Callable
lazy from contextlib import suppress

from iodc_spark.programs.state_directory import POOL_SIZE, StateDirectory
from iodc_spark.programs.state_snapshot import StateSnapshot
from iodc_spark.programs.streams import Streams

POOL_REFRESH_PROBABILITY = 1 / 16
_MAX_COPY_SHARE = 0.0002  # of the running time, once the pool is full
# The CPU time of a copy, with the deletion of the oldest input and the snapshots that it expires.
_COPY_SECONDS, _COPY_SECONDS_PER_BYTE = 0.003, 1e-9
_CHUNK_BYTES = 1 << 20
_LAST_CHUNK_SECONDS = 0.005


def draw_random() -> float:
    """Returns a number in [0, 1). It has no state that a seed or a fork could repeat."""
    return int.from_bytes(os.urandom(6)) / (1 << 48)


def compute_refresh_probability(input_sizes: list[int], run_seconds: float) -> float:
    """Returns the probability that a run of `run_seconds` requests a new input for the pool."""
    copy_seconds = _COPY_SECONDS + _COPY_SECONDS_PER_BYTE * sum(input_sizes) / POOL_SIZE
    return min(POOL_REFRESH_PROBABILITY, _MAX_COPY_SHARE * run_seconds / copy_seconds)


def create_sampler(snapshot: StateSnapshot, streams: Streams) -> InputSampler | None:
    """Returns a sampler if this run is to copy its input."""
    directory, max_bytes = snapshot.directory, snapshot.state.max_input_bytes
    try:
        if max_bytes and (
            len(snapshot.input_sizes) < POOL_SIZE
            or (snapshot.has_sample_request and directory.take_sample_request())
        ):
            return InputSampler(directory, streams, max_bytes)
    except OSError:  # the run continues without a copy
        pass
    return None


class InputSampler:
    """Create it before the program starts, as it may replace `streams.stdin` with a pipe."""

    def __init__(self, state_directory: StateDirectory, streams: Streams, max_bytes: int) -> None:
        self._state_directory, self._streams, self._max_bytes = state_directory, streams, max_bytes
        self._copy_path = f"{state_directory.temporary_root}/input-{os.urandom(8).hex()}"
        self._thread: threading.Thread | None = None
        self._is_complete = self._is_cancelled = False
        self._pipe_reader: int | None = None
        self.thread_seconds = 0.0  # the CPU time of the copying thread
        self._choose_method()

    def _choose_method(self) -> None:
        """Prepares to copy a file, or to duplicate what passes through a pipe."""
        state_directory, streams, max_bytes = self._state_directory, self._streams, self._max_bytes
        if streams.seekable_input and streams.seekable_input[2] > max_bytes:
            state_directory.add_notice(
                "some inputs are too large to tune on; see `pool_size` in the spec"
            )
        elif streams.seekable_input:
            file, start, size = streams.seekable_input
            self._create_thread(self._copy_file, os.dup(file), start, size)
        elif streams.stdin is not None and not os.isatty(streams.stdin):
            source, (self._pipe_reader, pipe_writer) = os.dup(streams.stdin), os.pipe()
            self._create_thread(self._tee_pipe, source, pipe_writer)
            streams.stdin = self._pipe_reader

    def start_copy(self) -> None:
        """Starts the copy. Call it once the program has started."""
        if self._pipe_reader is not None:
            os.close(self._pipe_reader)
        if self._thread:
            self._thread.start()

    def finish_copy(self, succeeded: bool) -> None:
        """Adds the copy to the pool if it is complete and the run `succeeded`."""
        if self._thread is None:
            return
        if self._thread.ident is None:  # the program never started, and the thread closes the files
            self._is_cancelled = True
            self.start_copy()
        self._thread.join(_LAST_CHUNK_SECONDS)
        self._is_cancelled = True
        with suppress(OSError):
            if succeeded and self._is_complete:
                self._state_directory.add_input(self._copy_path, *self._streams.suffixes)
        with suppress(OSError):
            os.unlink(self._copy_path)

    def _create_thread(self, function: Callable[..., None], *arguments: int) -> None:
        self._file = os.open(self._copy_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self._thread = threading.Thread(target=function, args=arguments, daemon=True)

    def _copy_file(self, source: int, start: int, size: int) -> None:
        with suppress(OSError):
            modified_time, end = os.fstat(source).st_mtime_ns, start + size
            while start < end and not self._is_cancelled:
                sent_bytes = os.sendfile(self._file, source, start, min(_CHUNK_BYTES, end - start))
                start += sent_bytes or end
                self.thread_seconds = time.thread_time()
            self._is_complete = start == end and os.fstat(source).st_mtime_ns == modified_time
        os.close(source)
        os.close(self._file)

    def _tee_pipe(self, source: int, pipe_writer: int) -> None:
        remaining_bytes = self._max_bytes
        with suppress(OSError), open(pipe_writer, "wb") as program:
            while not self._is_cancelled and (chunk := _read_blocking(source)):
                program.write(chunk)
                program.flush()
                remaining_bytes -= len(chunk)
                try:
                    if remaining_bytes >= 0 and os.write(self._file, chunk) < len(chunk):
                        remaining_bytes = -1
                except OSError:  # a full disk must not cut the program's input short
                    remaining_bytes = -1
                self.thread_seconds = time.thread_time()
            self._is_complete = remaining_bytes >= 0 and not self._is_cancelled
        os.close(source)
        os.close(self._file)


def _read_blocking(source: int) -> bytes:
    while True:
        try:
            return os.read(source, _CHUNK_BYTES)
        except BlockingIOError:
            select.select([source], [], [])
