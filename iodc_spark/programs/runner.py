"""Runs a program for `Program.run`, and keeps open between runs what each would reopen."""

import os
import time
from collections.abc import Callable

from iodc_spark.programs.directories import PrivateDirectories
from iodc_spark.programs.invocation import Endpoint
from iodc_spark.programs.launcher import ProcessLauncher, run_production
from iodc_spark.programs.state_directory import DeploymentState, StateDirectory
from iodc_spark.programs.state_snapshot import StateSnapshot
from iodc_spark.programs.streams import read_contents
from iodc_spark.system.logging_setup import logger
from iodc_spark.system.syscalls import create_memory_descriptor

type RunOutcome = tuple[int, bytes | None, bytes, bytes]  # status, output, stdout, stderr

_MAX_IDLE_RUNNERS = 8  # each holds the journal open, and may have a cleaner process


class ProgramRunner:
    """One run at a time, in the process that created it."""

    def __init__(self, directory: StateDirectory) -> None:
        self.pid = os.getpid()
        self._directory, self._journal = directory, directory.open_journal()
        self._temporary = PrivateDirectories(directory.temporary)
        self._descriptors: list[int] = []  # stdin, stdout and stderr
        self._snapshot: StateSnapshot | None = None
        self._unrecorded_seconds = 0.0  # the overhead that followed the last journal entry

    def run(
        self,
        input_: str | bytes | bytearray | memoryview,
        output_path: str | None,
        timeout: float | None,
        prepare_state: Callable[[], DeploymentState],
    ) -> RunOutcome:
        """Runs the program on a path or on bytes. After an exception, `close` the runner."""
        start_seconds, snapshot = time.thread_time(), self._snapshot
        if snapshot is None or not snapshot.is_current():
            if self._directory.read_state() is None:
                prepare_state()
                start_seconds = time.thread_time()  # the budget has paid for that
            snapshot = self._snapshot = StateSnapshot(self._directory, prepare_state)
            for notice in self._directory.take_notices():
                logger.warning("%s", notice)
        launcher = self._create_launcher()
        launcher.timeout = timeout
        launcher.charged_cpu_seconds = start_seconds - self._unrecorded_seconds
        source: Endpoint = input_ if isinstance(input_, str) else create_memory_descriptor(input_)
        sink: Endpoint = ""
        try:
            sink = create_memory_descriptor() if output_path is None else output_path
            status = run_production(
                snapshot, self._journal, source, sink, launcher, self._temporary.create_directory
            )
            output = read_contents(sink) if isinstance(sink, int) else None
        finally:
            for endpoint in (source, sink):
                if isinstance(endpoint, int):
                    os.close(endpoint)
        stdout, stderr = read_contents(self._descriptors[1]), read_contents(self._descriptors[2])
        self._close_descriptors()  # not reused, since a process that the program left may write
        self._unrecorded_seconds = launcher.take_overhead_seconds()
        return status, output, stdout, stderr

    def close(self) -> None:
        self._close_descriptors()
        self._journal.close()
        self._temporary.close()

    def __del__(self, get_pid: Callable[[], int] = os.getpid) -> None:
        if self.pid == get_pid():  # a forked child may have reused the descriptors' numbers
            self.close()

    def _create_launcher(self) -> ProcessLauncher:
        self._descriptors.append(os.open(os.devnull, os.O_RDWR))
        self._descriptors.extend(create_memory_descriptor() for _ in range(2))
        return ProcessLauncher(*self._descriptors)

    def _close_descriptors(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())


class RunnerPool:
    """The idle runners of one program. Threads and forked children may share it."""

    def __init__(self, directory: StateDirectory) -> None:
        self._directory = directory
        self._runners: list[ProgramRunner] = []

    def acquire_runner(self) -> ProgramRunner:
        """Returns a runner that no other thread or process uses."""
        try:
            while (runner := self._runners.pop()).pid != os.getpid():
                pass
        except IndexError:
            return ProgramRunner(self._directory)
        return runner

    def release_runner(self, runner: ProgramRunner) -> None:
        if len(self._runners) < _MAX_IDLE_RUNNERS:
            self._runners.append(runner)

    def __reduce__(self) -> tuple[type[RunnerPool], tuple[StateDirectory]]:
        return RunnerPool, (self._directory,)  # descriptors cannot be copied
