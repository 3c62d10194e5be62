"""The file, named by the `flux_gate` setting, through which a flux controller pauses kernels.

It contains the pause's deadline on the monotonic clock, so kernels resume if the controller dies.
It is a text file that is reopened for every read, so it is safe to truncate or delete.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

from iodc_spark.errors import ResourceError
from iodc_spark.system.files import try_lock
from iodc_spark.system.logging_setup import warn_once

_FILE_BYTES = 24
_MAX_PAUSE_SECONDS = 60.0  # a later deadline predates a reboot, or was not written by a controller


def read_remaining_pause(path: str) -> float | None:
    """Returns the seconds until the pause ends, or None if the host has no controller."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            remaining_seconds = float(os.read(descriptor, _FILE_BYTES)) - time.monotonic()
        finally:
            os.close(descriptor)
    except OSError, ValueError:
        return None
    return remaining_seconds if 0 < remaining_seconds < _MAX_PAUSE_SECONDS else 0.0


class PauseFileWriter:
    """The controller's side of the pause file. A lock allows one writer at a time."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)

    def __enter__(self) -> PauseFileWriter:
        self._descriptor = self._open_file()
        self.resume_work()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._write_deadline(0)
        with suppress(OSError):
            if self._is_linked():
                self._path.unlink()
        os.close(self._descriptor)

    def pause_work(self, timeout: float) -> None:
        self._publish_deadline(time.monotonic() + timeout)

    def resume_work(self) -> None:
        self._publish_deadline(0)

    def _publish_deadline(self, deadline: float) -> None:
        """Writes `deadline`, first recreating the file if it has been deleted."""
        if not self._is_linked():  # systemd deletes a user's files from /dev/shm at logout
            try:
                stale_descriptor, self._descriptor = self._descriptor, self._open_file()
                os.close(stale_descriptor)
            except ResourceError as error:
                warn_once(f"{error} Kernels are not paused until it can be created again.")
        self._write_deadline(deadline)

    def _write_deadline(self, deadline: float) -> None:
        os.pwrite(self._descriptor, f"{deadline:{_FILE_BYTES - 1}.6f}\n".encode(), 0)

    def _is_linked(self) -> bool:
        """Returns whether the path still refers to the open file."""
        with suppress(OSError):
            return os.path.samestat(self._path.lstat(), os.fstat(self._descriptor))
        return False

    def _open_file(self) -> int:
        """Opens or creates the file, and returns its locked descriptor."""
        try:
            descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644)
        except OSError as error:
            raise self._make_error(f"it cannot be opened ({error.strerror})") from None
        try:
            self._acquire_file(descriptor)
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor

    def _acquire_file(self, descriptor: int) -> None:
        """Locks the file, and checks that it is safe to overwrite."""
        if not try_lock(descriptor):
            raise self._make_error("another controller holds its lock")
        status = os.fstat(descriptor)
        if status.st_uid != os.geteuid():
            raise self._make_error("another user owns it")
        if status.st_size and (
            status.st_size != _FILE_BYTES or read_remaining_pause(str(self._path)) is None
        ):
            raise self._make_error("it contains other data")
        os.fchmod(descriptor, 0o644)  # executors may run as other users

    def _make_error(self, reason: str) -> ResourceError:
        return ResourceError(
            f"{self._path} cannot be the pause file: {reason}. The flux_gate setting is its path."
        )
