"""The throttled workload: a child command, running processes, and this host's Spark kernels."""

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from iodc_spark.colocation.duty_cycle import Throttle
from iodc_spark.colocation.process_tree import ProcessTrees
from iodc_spark.errors import LaunchError
from iodc_spark.system.syscalls import set_child_subreaper
from iodc_spark.worker.colocation.pause_file import PauseFileWriter

_TERMINATION_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


def to_exit_status(returncode: int) -> int:
    """Converts `Popen.returncode` to a shell's exit status, which is 128 + N for signal N."""
    return returncode if returncode >= 0 else 128 - returncode


class SignalForwarder:
    """Forwards termination signals to the process groups of children, and records the last one."""

    def __init__(self) -> None:
        self._children: list[subprocess.Popen[bytes]] = []
        self.last_signal = 0

    @contextmanager
    def handle_signals(self) -> Iterator[None]:
        """Handles each termination signal that is not already ignored, as by nohup."""
        with ExitStack() as stack:
            for signal_number in _TERMINATION_SIGNALS:
                if signal.getsignal(signal_number) != signal.SIG_IGN:
                    previous = signal.signal(
                        signal_number, lambda number, _: self.send_signal(number)
                    )
                    stack.callback(signal.signal, signal_number, previous)
            yield

    def add_child(self, child: subprocess.Popen[bytes]) -> None:
        """Registers a session leader, and forwards any signal that arrived while it started."""
        self._children.append(child)
        if self.last_signal:
            self.send_signal(self.last_signal)

    def send_signal(self, signal_number: int) -> None:
        """Records `signal_number` as `last_signal`, and sends it to each running child's group."""
        self.last_signal = signal_number
        for child in self._children:
            if child.returncode is None:  # the PID of a reaped child may have been reused
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal_number)


class BatchWorkload(SignalForwarder):
    """Pauses and resumes `command`, the trees of `pids`, and the readers of `pause_file_path`.

    Entering the context starts `command`. Inside it, termination signals are forwarded to the
    command. A PID whose tree contains `service_pid` is rejected.
    """

    def __init__(
        self,
        command: Sequence[str] = (),
        pids: Sequence[int] = (),
        pause_file_path: str | None = None,
        service_pid: int | None = None,
    ) -> None:
        super().__init__()
        self._command, self._pids = command, pids
        self._pause_file_path, self._service_pid = pause_file_path, service_pid
        self._child: subprocess.Popen[bytes] | None = None
        self._throttles: list[Throttle] = []
        self._is_attached = bool(pids)
        self.is_started = False

    def __enter__(self) -> BatchWorkload:
        with ExitStack() as stack:
            if self._pause_file_path:
                self._throttles.append(stack.enter_context(PauseFileWriter(self._pause_file_path)))
            self._trees = ProcessTrees(self._pids, bool(self._command), self._service_pid)
            stack.callback(self._trees.close)
            self._throttles.append(self._trees)
            stack.enter_context(self.handle_signals())
            if self._command:
                set_child_subreaper(True)  # keeps daemonized descendants in the tree
                stack.callback(set_child_subreaper, False)
                self._start_command()
            self._stack, self.is_started = stack.pop_all(), True
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stack.close()

    def pause_work(self, timeout: float) -> None:
        for throttle in self._throttles:
            throttle.pause_work(timeout)

    def resume_work(self) -> None:
        for throttle in self._throttles:
            throttle.resume_work()

    def refresh_processes(self) -> None:
        """Finds new processes and reaps adopted ones that have exited. Call it once a cycle."""
        self._is_attached = bool(self._trees.refresh_members() and self._pids)
        if self._child:
            self._trees.reap_orphans(excluded_pid=self._child.pid)

    def is_finished(self) -> bool:
        """Returns whether throttling can end. With only a pause file, it ends on a signal."""
        if self._child and self._child.poll() is None:
            return False
        is_spark_only = bool(self._pause_file_path) and not self._command and not self._pids
        return bool(self.last_signal) or not (self._is_attached or is_spark_only)

    def wait_for_exit(self) -> int:
        """Resumes the workload, waits for the command, and returns its exit status."""
        self.resume_work()
        return to_exit_status(self._child.wait()) if self._child else 0

    def _start_command(self) -> None:
        try:
            # If it shared this session, the exit of this process would orphan its stopped process
            # group, and the kernel would send that group SIGHUP. It inherits open descriptors,
            # such as those of `<(...)` and of make's jobserver.
            self._child = subprocess.Popen(self._command, start_new_session=True, close_fds=False)
        except OSError as error:
            raise LaunchError(self._command[0], error) from None
        self.add_child(self._child)
