"""Starts a child process at a fraction of the cost of `subprocess.Popen`."""

import os
lazy import fcntl
lazy from collections.abc import Mapping, Sequence

from iodc_spark.system.raw_signal import signal

_RESTORED_SIGNALS = signal.SIGPIPE, signal.SIGXFSZ  # which Python ignores
_CLOSE_FROM: int | None = getattr(os, "POSIX_SPAWN_CLOSEFROM", None)  # portable builds lack it


def spawn_process(
    command: Sequence[str],
    standard_streams: Sequence[int | None],
    environment: Mapping[str, str] | None,
    close_descriptors: bool,
) -> int:
    """Starts `command`, and returns its process id.

    The child inherits each of its three `standard_streams`, and its `environment`, that is None.
    It inherits no other descriptor if `close_descriptors`.
    """
    actions: list[tuple[int, ...]] = []
    duplicates = []
    try:
        for target, source in enumerate(standard_streams):
            if source is not None:
                if source < target:  # an earlier action may overwrite it
                    duplicates.append(source := fcntl.fcntl(source, fcntl.F_DUPFD_CLOEXEC, 3))
                actions.append((os.POSIX_SPAWN_DUP2, source, target))
        if close_descriptors:
            actions += _list_close_actions()
        return os.posix_spawnp(
            command[0], [*command], environment, file_actions=actions, setsigdef=_RESTORED_SIGNALS
        )
    finally:
        for descriptor in duplicates:
            os.close(descriptor)


def kill_child(pid: int) -> None:
    """Kills and reaps the child `pid`, unless it has been reaped already."""
    try:
        if not os.waitpid(pid, os.WNOHANG)[0]:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    except ChildProcessError:
        pass


def _list_close_actions() -> list[tuple[int, int]]:
    if _CLOSE_FROM is not None:
        return [(_CLOSE_FROM, 3)]
    descriptors = map(int, os.listdir("/proc/self/fd"))
    return [(os.POSIX_SPAWN_CLOSE, descriptor) for descriptor in descriptors if descriptor > 2]
