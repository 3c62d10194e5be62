"""Connects an input and an output to a program, however its spec takes them."""

import os
from stat import S_ISDIR, S_ISREG
lazy import shutil
lazy from collections.abc import Callable
lazy from contextlib import AbstractContextManager, ExitStack
lazy from pathlib import Path
lazy from typing import Self

from iodc_spark.errors import ProgramError
from iodc_spark.programs.invocation import Endpoint, Invocation


def read_contents(descriptor: int) -> bytes:
    """Returns all the bytes of an open file."""
    size = os.lseek(descriptor, 0, os.SEEK_END)
    data = os.pread(descriptor, size, 0) if size else b""
    while len(data) < size and (chunk := os.pread(descriptor, size - len(data), len(data))):
        data += chunk  # one call reads at most 2 GiB
    return data


class Streams:
    """One run's input and output.

    A stream that the program takes by name goes through a file in a temporary directory.
    `stdin` and `stdout` are None where the program does not use them for its data.
    """

    input = output = ""
    stdin: int | None = None
    stdout: int | None = None
    seekable_input: tuple[int, int, int] | None = None  # descriptor, offset, size
    _directory: str | None = None
    _cleanup: ExitStack | None = None

    def __init__(
        self,
        invocation: Invocation,
        create_directory: Callable[[], AbstractContextManager[Path]],
        owns_sink: bool,
        is_isolated: bool = False,
    ) -> None:
        """If `owns_sink`, the output can be truncated for a retry.

        If `is_isolated`, the temporary directory is also the working directory.
        """
        self._invocation, self._create_directory = invocation, create_directory
        self._owns_sink, self._is_isolated = owns_sink, is_isolated
        self._descriptors: list[int] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        try:
            for descriptor in self._descriptors:
                os.close(descriptor)
        finally:
            if self._cleanup:
                self._cleanup.close()

    def connect_endpoints(self, source: Endpoint, sink: Endpoint) -> None:
        """Opens or spools `source` and `sink`, as the program takes them."""
        invocation, self._source, self._sink = self._invocation, source, sink
        status = os.stat(source)
        self._output_existed = isinstance(sink, str) and os.path.lexists(sink)
        self._is_input_overwritten = (
            (self._output_existed or isinstance(sink, int))
            and S_ISREG(status.st_mode)
            and _is_same_file(status, sink)
        )
        if self._is_input_overwritten and not invocation.takes_output:
            raise ProgramError(f"{sink} is both input and output, and would be lost.")
        if invocation.takes_input and isinstance(source, int):
            spool_path = self._get_private_path("input" + self.suffixes[0])
            _copy_file(source, spool_path)
            source, status = spool_path, os.stat(spool_path)
        self._open_input(source, status)
        if not invocation.takes_output:
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
            self.stdout = self._open_file(sink, flags) if isinstance(sink, str) else sink
        elif isinstance(sink, str):
            self.output = sink
        else:
            self.output = self._get_private_path("output" + self.suffixes[1])

    @property
    def suffixes(self) -> tuple[str, str]:
        return self._invocation.get_suffixes(self._source, self._sink)

    @property
    def cwd(self) -> str | None:
        return self._get_private_path("") if self._is_isolated else None

    @property
    def writable_path(self) -> str:
        """The one file or directory that a retry may write to; empty if there is none."""
        path = self.cwd or self.output
        return os.path.realpath(path) if path else ""

    def make_argv(self, program: str) -> list[str]:
        """Returns the command that runs `program` on these streams."""
        if not self._is_isolated:
            return self._invocation.make_argv(program, self.input, self.output)
        # A program may print its files' names, which must then be the same in every task.
        return self._invocation.make_argv(
            program, os.path.basename(self.input), os.path.basename(self.output)
        )

    def rewind_input(self) -> bool:
        """Returns whether the input could be made readable again, for a retry."""
        if not self.seekable_input or self._is_input_overwritten:
            return False
        os.lseek(*self.seekable_input[:2], os.SEEK_SET)
        return not self.input or os.path.exists(self.input)

    def rewind_output(self) -> bool:
        """Returns whether the output could be removed, which it cannot if it may have been read."""
        if self.stdout is None:
            if not self._output_existed:
                Path(self.output).unlink(missing_ok=True)
            return not self._output_existed or Path(self.output).is_file()
        is_owned = self._owns_sink or isinstance(self._sink, str)
        if not is_owned or not S_ISREG(os.fstat(self.stdout).st_mode):
            return False
        os.ftruncate(self.stdout, os.lseek(self.stdout, 0, os.SEEK_SET))
        return True

    def discard_output(self) -> None:
        """Sends a retry's output nowhere."""
        if self.stdout is None:
            self.output = self._get_private_path("discarded" + self.suffixes[1])
        else:
            self.stdout = self._open_file(os.devnull, os.O_WRONLY)
        self._sink = ""

    def deliver_output(self) -> None:
        """Copies to the sink an output that went through a temporary file."""
        if self.stdout is None and isinstance(self._sink, int) and os.path.exists(self.output):
            _copy_file(self.output, self._sink)

    def _open_input(self, source: Endpoint, status: os.stat_result) -> None:
        is_regular, start = S_ISREG(status.st_mode), 0
        if isinstance(source, str):
            if not is_regular and S_ISDIR(status.st_mode):
                raise ProgramError(
                    f"The input {source} is a directory, but must be a file or a pipe."
                )
            if self._invocation.takes_input:
                self.input = source
                if not is_regular:  # opening a pipe would take it from the program
                    return
            source = self._open_file(source, os.O_RDONLY)
        elif is_regular:
            start = os.lseek(source, 0, os.SEEK_CUR)
        self.stdin = None if self.input else source
        if is_regular:
            self.seekable_input = source, start, max(status.st_size - start, 0)

    def _open_file(self, path: str, flags: int) -> int:
        self._descriptors.append(descriptor := os.open(path, flags, 0o666))
        return descriptor

    def _get_private_path(self, name: str) -> str:
        if self._directory is None:
            self._cleanup = ExitStack()
            self._directory = str(self._cleanup.enter_context(self._create_directory()))
        return os.path.join(self._directory, name)


def _copy_file(source: Endpoint, sink: Endpoint) -> None:
    with (
        open(source, "rb", closefd=isinstance(source, str)) as source_file,
        open(sink, "wb", closefd=isinstance(sink, str)) as sink_file,
    ):
        shutil.copyfileobj(source_file, sink_file)


def _is_same_file(status: os.stat_result, endpoint: Endpoint) -> bool:
    try:
        return os.path.samestat(status, os.stat(endpoint))
    except OSError:
        return False
