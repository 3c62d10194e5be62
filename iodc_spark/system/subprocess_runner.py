"""Runs child processes that cannot outlive their parent, a timeout or a time reservation.

The reservation, the memory limit and throttling are set per thread, and apply to every child that
the thread starts with `run_command` or `run_forked`.
"""

import gc
import math
import os
import pickle
import resource
import select
import signal
import subprocess
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from iodc_spark.errors import ReservationSpentError, ResourceError

# The leader of the child's process group. It kills the group when its stdin closes, which includes
# the death of this process. PR_SET_PDEATHSIG would miss grandchildren such as cc1.
_GROUP_LEADER_COMMAND = ("/bin/sh", "-c", "read _; kill -9 0")
# `ulimit` fails only where the inherited limit is lower already.
_DATA_LIMIT_WRAPPER = ("/bin/sh", "-c", 'ulimit -d "$0" 2>/dev/null; exec "$@"')
_THROTTLE_POLL_SECONDS = 0.005
_PIPE_READ_BYTES = 1 << 20


class _ThrottleState(threading.local):
    """A thread's throttling by the flux controller. `worker/colocation/throttling.py` sets it."""

    # Stops the process group with the given id for as long as the controller requests a pause.
    pause_process_group: Callable[[int], None] | None = None
    paused_seconds = 0.0


class _ChildLimits(threading.local):
    """The limits on every child that this thread starts."""

    deadline = math.inf  # on the scale of `read_clock`
    memory_bytes: int | None = None


throttle, limits = _ThrottleState(), _ChildLimits()


def read_clock() -> float:
    """Returns monotonic seconds, excluding this thread's pauses. Costs and deadlines use it."""
    return time.perf_counter() - throttle.paused_seconds


@contextmanager
def reserve_time(seconds: float) -> Iterator[None]:
    """Sets a deadline, after which a child is killed and `ReservationSpentError` is raised."""
    outer_deadline, limits.deadline = limits.deadline, read_clock() + seconds
    try:
        yield
    finally:
        limits.deadline = outer_deadline


def extend_reservation(seconds: float) -> None:
    """Postpones the deadline of the enclosing `reserve_time`."""
    limits.deadline += seconds


def get_reserved_seconds() -> float:
    """Returns the seconds until the deadline of the enclosing `reserve_time`."""
    return limits.deadline - read_clock()


def check_reservation() -> None:
    """Raises `ReservationSpentError` if the deadline of the enclosing `reserve_time` has passed."""
    if read_clock() >= limits.deadline:
        raise ReservationSpentError("the reserved time ran out")


@contextmanager
def limit_memory(memory_bytes: int | None) -> Iterator[None]:
    """Limits the heap of each compiler and forked child that starts in the block."""
    outer_bytes, limits.memory_bytes = limits.memory_bytes, memory_bytes
    try:
        yield
    finally:
        limits.memory_bytes = outer_bytes


def add_memory_limit(command: Sequence[str | Path]) -> Sequence[str | Path]:
    """Returns `command`, wrapped so that it runs under the enclosing `limit_memory`, if any."""
    if limits.memory_bytes is None:
        return command
    return [*_DATA_LIMIT_WRAPPER, str(limits.memory_bytes >> 10), *command]


def write_source(path: Path, text: str) -> None:
    """Writes text that `run_command` returned, restoring its exact bytes."""
    path.write_bytes(text.encode("utf-8", "surrogateescape"))


def replace_surrogates(text: str) -> str:
    """Returns `text` with U+FFFD for each undecodable byte, so that it can be JSON-encoded."""
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "replace")


def run_command(
    command: Sequence[str | Path],
    *,
    timeout: float,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    pass_fds: Sequence[int] = (),
) -> subprocess.CompletedProcess[str]:
    """Runs a command to completion, or raises `subprocess.TimeoutExpired`.

    `stdout` keeps every byte, for `write_source`. `stderr` is for messages and has no surrogates.
    """
    check_reservation()
    with (
        _start_process_group() as group_id,
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=cwd,
            env={**os.environ, "LC_ALL": "C", **(env or {})},
            pass_fds=pass_fds,
            process_group=group_id,
        ) as child,
    ):
        try:
            for wait_seconds in _schedule_waits(group_id, timeout):
                with suppress(subprocess.TimeoutExpired):
                    stdout, stderr = child.communicate(None, wait_seconds)
                    return subprocess.CompletedProcess(
                        command,
                        child.returncode,
                        stdout.decode("utf-8", "surrogateescape"),
                        stderr.decode("utf-8", "replace"),
                    )
            raise subprocess.TimeoutExpired(command, timeout)
        finally:
            child.kill()


def run_forked[T](function: Callable[[], T], *, timeout: float) -> T:
    """Calls a pure Python function in a forked child, under the same limits as a compiler.

    Its result or exception comes back pickled, and its side effects are lost. That includes
    imports, so resolve lazy ones first. Raises `subprocess.TimeoutExpired` after `timeout`.
    """
    check_reservation()
    with _start_process_group() as group_id:
        read_fd, write_fd = os.pipe()
        with os.fdopen(read_fd, "rb", buffering=0) as pipe:
            try:
                with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                    pid = os.fork()  # it warns about threads, but the child takes no locks
                if not pid:
                    _run_child(function, group_id, write_fd)
            finally:
                os.close(write_fd)
            try:
                payload = _read_until_closed(pipe.fileno(), group_id, timeout)
            except BaseException:
                os.kill(pid, signal.SIGKILL)
                raise
            finally:
                status = _wait_for_exit(pid)
    if status or not payload:
        raise ResourceError(f"the translator's process ended with {describe_exit_status(status)}")
    result: T
    result, error = pickle.loads(payload)
    if error is not None:
        raise error
    return result


def describe_exit_status(status: int) -> str:
    """Returns "exit status N", or "signal NAME" if `status` is negative."""
    return f"signal {signal.Signals(-status).name}" if status < 0 else f"exit status {status}"


@contextmanager
def _start_process_group() -> Iterator[int]:
    """Yields the id of a new process group, which is killed when the block exits."""
    with subprocess.Popen(
        _GROUP_LEADER_COMMAND, stdin=subprocess.PIPE, process_group=0
    ) as group_leader:
        yield group_leader.pid


def _schedule_waits(group_id: int, timeout: float) -> Iterator[float]:
    """Yields wait durations until `timeout`. Between waits, throttling may pause the group."""
    deadline = min(read_clock() + timeout, limits.deadline)
    while (remaining_seconds := deadline - read_clock()) > 0:
        yield (
            _THROTTLE_POLL_SECONDS if throttle.pause_process_group else min(remaining_seconds, 3600)
        )
        if throttle.pause_process_group:
            throttle.pause_process_group(group_id)
    check_reservation()


def _read_until_closed(fd: int, group_id: int, timeout: float) -> bytearray:
    payload, poller = bytearray(), select.poll()
    poller.register(fd, select.POLLIN)
    for wait_seconds in _schedule_waits(group_id, timeout):
        if poller.poll(1000 * wait_seconds):
            if not (chunk := os.read(fd, _PIPE_READ_BYTES)):
                return payload
            payload += chunk
    raise subprocess.TimeoutExpired("the translator", timeout)


def _wait_for_exit(pid: int) -> int:
    try:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    except ChildProcessError:  # SIGCHLD is ignored, so the kernel has reaped it
        return 0


def _run_child(function: Callable[[], object], group_id: int, result_fd: int) -> NoReturn:
    status = 1
    try:
        os.setpgid(0, group_id)
        # Neither collect the parent's objects nor keep its locks, sockets and pipes open.
        gc.freeze()
        os.closerange(3, result_fd)
        os.closerange(result_fd + 1, os.sysconf("SC_OPEN_MAX"))
        payload = _pickle_outcome(function)
        with os.fdopen(result_fd, "wb") as pipe:
            pipe.write(payload)
        status = 0
    finally:
        os._exit(status)


def _pickle_outcome(function: Callable[[], object]) -> bytes:
    """Calls `function`, and returns the pickle of `(result, None)` or `(None, exception)`."""
    # Pickled in advance, since nothing can be allocated at the limit.
    out_of_memory = pickle.dumps((None, MemoryError("the translator exceeded trial_memory")))
    try:
        if limits.memory_bytes is not None:
            _limit_heap_growth(limits.memory_bytes)
        return pickle.dumps((function(), None))
    except MemoryError:
        return out_of_memory
    except Exception as error:
        error.add_note("".join(traceback.format_tb(error.__traceback__, -8)))
        try:
            pickle.loads(payload := pickle.dumps((None, error)))
        except Exception:  # its constructor does not accept the exception's `args`
            return pickle.dumps((None, RuntimeError(repr(error))))
        return payload


def _limit_heap_growth(memory_bytes: int) -> None:
    """Limits further heap growth to `memory_bytes`.

    RLIMIT_AS is unusable here, because guard pages take gibibytes of address space.
    """
    mapped_pages = int(Path("/proc/self/statm").read_bytes().split()[5])
    limit_bytes = mapped_pages * resource.getpagesize() + memory_bytes
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    if soft_limit == resource.RLIM_INFINITY or limit_bytes < soft_limit:
        resource.setrlimit(resource.RLIMIT_DATA, (limit_bytes, hard_limit))
