"""Runs a program in production, and falls back on the baseline if a tuned build crashes."""

import os
import time
lazy import select
lazy from collections.abc import Callable, Mapping
lazy from contextlib import AbstractContextManager
lazy from pathlib import Path
lazy from resource import struct_rusage
lazy from signal import Signals
lazy from subprocess import TimeoutExpired

from iodc_spark.programs.input_sampler import (
    compute_refresh_probability,
    create_sampler,
    draw_random,
)
from iodc_spark.programs.invocation import Endpoint
from iodc_spark.programs.journal import Journal, JournalEntry
from iodc_spark.programs.state_directory import DeploymentState
from iodc_spark.programs.state_snapshot import StateSnapshot
from iodc_spark.programs.streams import Streams
from iodc_spark.system.raw_signal import signal
from iodc_spark.system.spawn import kill_child, spawn_process
lazy from iodc_spark.system.syscalls import invoke_syscall

CRASH_SIGNALS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT}
SANDBOX_FAILURE = 125  # as in native/program_start.c


class ProcessResult:
    """How a process ended, and the time that it took."""

    def __init__(self, status: int, wall_seconds: float, cpu_seconds: float) -> None:
        self.status = status  # minus the signal's number, if one ended it
        self.wall_seconds, self.cpu_seconds = wall_seconds, cpu_seconds


class ProcessLauncher:
    """Starts a program and waits for it, in a process that has other work too."""

    owns_sink = True
    kills_child_on_exit = False  # whether the program must die with this process
    timeout: float | None = None
    # The reading of `time.thread_time` up to which overhead has been recorded.
    charged_cpu_seconds = 0.0

    def __init__(self, stdin: int | None, stdout: int | None, stderr: int | None) -> None:
        """`stdin` and `stdout` are for a program that does not use them for its data."""
        self._stdin, self._stdout, self._stderr = stdin, stdout, stderr
        self.forwarded_signals: set[int] = set()  # received from other processes

    def run(
        self,
        command: list[str],
        streams: Streams,
        variables: Mapping[str, str],
        on_start: Callable[[], None] | None = None,
    ) -> ProcessResult:
        """Runs `command` to its end. `on_start` is called once the process exists."""
        standard_streams = (
            self._stdin if streams.stdin is None else streams.stdin,
            self._stdout if streams.stdout is None else streams.stdout,
            self._stderr,
        )
        environment, start = self._make_environment(variables), time.monotonic()
        pid = spawn_process(command, standard_streams, environment, not self.kills_child_on_exit)
        try:
            status, usage = self._wait_for_child(pid, command, on_start)
        except BaseException:
            kill_child(pid)
            raise
        return ProcessResult(
            os.waitstatus_to_exitcode(status),
            time.monotonic() - start,
            usage.ru_utime + usage.ru_stime,
        )

    def truncate_diagnostics(self) -> None:
        """Empties the captured standard output and error, before a run is repeated."""
        for file in (self._stdout, self._stderr):
            if file is not None:
                os.ftruncate(file, os.lseek(file, 0, os.SEEK_SET))

    def take_overhead_seconds(self) -> float:
        """Returns the CPU time of this thread that has not been recorded yet."""
        previous_seconds, self.charged_cpu_seconds = self.charged_cpu_seconds, time.thread_time()
        return self.charged_cpu_seconds - previous_seconds

    def _make_environment(self, variables: Mapping[str, str]) -> Mapping[str, str] | None:
        return {**os.environ, **variables} if variables else None

    def _wait_for_child(
        self, pid: int, command: list[str], on_start: Callable[[], None] | None
    ) -> tuple[int, struct_rusage]:
        if on_start:
            on_start()
        if self.timeout is not None:
            process_descriptor = invoke_syscall("pidfd_open", pid, 0)
            try:
                poller = select.poll()
                poller.register(process_descriptor, select.POLLIN)
                if not poller.poll(1000 * max(self.timeout, 0)):
                    raise TimeoutExpired(command, self.timeout)
            finally:
                os.close(process_descriptor)
        return os.wait4(pid, 0)[1:]


def make_serve_prefix(launcher_path: str, streams: Streams) -> list[str]:
    """Returns a command prefix under which the program dies with this process."""
    return _make_prefix(launcher_path, streams, "serve")


def make_retry_prefix(launcher_path: str, streams: Streams) -> list[str]:
    """Returns a command prefix under which a retry repeats no side effect of the failed run."""
    return [*_make_prefix(launcher_path, streams, "retry"), streams.writable_path]


def _make_prefix(launcher_path: str, streams: Streams, mode: str) -> list[str]:
    return [launcher_path, *(("-C", streams.cwd) if streams.cwd else ()), mode, str(os.getpid())]


def run_production(
    snapshot: StateSnapshot,
    journal: Journal,
    source: Endpoint,
    sink: Endpoint,
    launcher: ProcessLauncher,
    create_directory: Callable[[], AbstractContextManager[Path]],
) -> int:
    """Runs the best known build, and returns its status."""
    directory, state, builds = snapshot.directory, snapshot.state, snapshot.builds
    build = builds[int(draw_random() * len(builds))] if len(builds) > 1 else builds[0]
    with Streams(state.invocation, create_directory, launcher.owns_sink) as streams:
        streams.connect_endpoints(source, sink)
        command = streams.make_argv(build.path)
        if launcher.kills_child_on_exit:
            command = make_serve_prefix(state.launcher_path, streams) + command
        sampler, succeeded = create_sampler(snapshot, streams), False
        try:
            on_start = sampler.start_copy if sampler else None
            result = launcher.run(command, streams, build.environment, on_start)
            succeeded = not result.status
        finally:
            if sampler:
                sampler.finish_copy(succeeded)
        status, fault = result.status, ""
        if status < 0 and build.choices and -status in CRASH_SIGNALS - launcher.forwarded_signals:
            status, fault = _retry_on_baseline(state, streams, launcher, status)
        streams.deliver_output()
    try:
        if fault:
            directory.mark_crashed(build)
        if state.max_input_bytes and draw_random() < compute_refresh_probability(
            snapshot.input_sizes, result.cpu_seconds
        ):
            directory.request_sample()
        if state.is_journaling:
            entry = JournalEntry(
                build.choices,
                build.binary,
                build.speedup,
                result.wall_seconds if state.is_threaded else result.cpu_seconds,
                streams.seekable_input[2] if streams.seekable_input else 0,
                launcher.take_overhead_seconds() + (sampler.thread_seconds if sampler else 0.0),
                len(builds) > 1 and succeeded,
                fault,
                result.cpu_seconds,
            )
            directory.record_run(journal, entry, snapshot.schedule)
    except OSError:  # tuning must never fail a run
        pass
    return status


def _retry_on_baseline(
    state: DeploymentState, streams: Streams, launcher: ProcessLauncher, status: int
) -> tuple[int, str]:
    """Returns the status for the caller and, if the tuned build is at fault, how it crashed."""
    fault, baseline = f"in production it ended with {Signals(-status).name}", state.builds[0]
    if not streams.rewind_input():
        return status, fault
    if is_repeatable := streams.rewind_output():
        launcher.truncate_diagnostics()
    else:  # too late for this caller, but it shows whether the build is at fault
        streams.discard_output()
    command = make_retry_prefix(state.launcher_path, streams) + streams.make_argv(baseline.path)
    retry_status = launcher.run(command, streams, baseline.environment).status
    return (
        retry_status if is_repeatable and retry_status != SANDBOX_FAILURE else status,
        "" if -retry_status in CRASH_SIGNALS else fault,
    )
