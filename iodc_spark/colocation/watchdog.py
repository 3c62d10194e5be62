"""A process that resumes the processes that its parent has stopped, if the parent dies or hangs.

Each line of its input is a timeout in seconds, then the PIDs that may stay stopped for that long.
This file runs as a script with `-I -S`, so it may import only the standard library.
"""

import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress

_GRACE_SECONDS = 1.5


class Watchdog:
    """Starts the watchdog process, and sends it the PIDs to watch."""

    def __init__(self) -> None:
        # It has its own session, so a signal to the parent's process group does not reach it.
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._pipe, self.pid = self._process.stdin, self._process.pid
        with self._process.stdout as stdout:
            if not stdout.read(1):
                raise OSError("the watchdog process, which resumes paused work, did not start")

    def watch_processes(self, pids: Iterable[int], timeout: float) -> bool:
        """Replaces the watched PIDs. Call it before stopping them.

        Returns False if the watchdog has been killed.
        """
        try:
            self._pipe.write(" ".join(map(str, (timeout, *pids))).encode() + b"\n")
            self._pipe.flush()
        except BrokenPipeError:
            return False
        return True

    def close(self) -> None:
        with suppress(BrokenPipeError):
            self._pipe.close()
        self._process.wait()


def main() -> None:
    """Resumes the latest PIDs whenever their timeout expires, and at the end of the input."""
    for signal_number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGQUIT):
        signal.signal(signal_number, signal.SIG_IGN)
    os.write(1, b"\n")  # tells the parent that start-up is complete
    buffer, timeout, pids = b"", 0.0, list[int]()
    while True:
        if not select.select([0], [], [], timeout + _GRACE_SECONDS if pids else None)[0]:
            _resume_processes(pids)  # `pids` is retained: a delayed parent may still stop them
            continue
        if not (data := os.read(0, 1 << 16)):
            return _resume_processes(pids)
        *lines, buffer = (buffer + data).split(b"\n")
        if lines:
            timeout_field, *pid_fields = lines[-1].split()
            timeout, pids = float(timeout_field), [int(field) for field in pid_fields]


def _resume_processes(pids: list[int]) -> None:
    for pid in reversed(pids):
        with suppress(OSError):
            os.kill(pid, signal.SIGCONT)


if __name__ == "__main__":
    main()
