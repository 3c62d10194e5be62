"""Tracks which other kernels are running on this host, through one lease file for each worker."""

import os
import time
from contextlib import suppress
from pathlib import Path

_SCAN_INTERVAL_SECONDS = 0.1
_LEASE_GRACE_SECONDS, _LEASE_RETENTION_SECONDS = 0.5, 3600
_KEY_PREFIX_LENGTH, _MAX_NAME_LENGTH = 8, 64


def format_corunner_name(kernel: str, kernel_key: str) -> str:
    """Returns a kernel's name in the log's comma-separated lists of co-runners."""
    return f"{kernel[:_MAX_NAME_LENGTH]}@{kernel_key[:_KEY_PREFIX_LENGTH]}"


class CoRunnerRegistry:
    """This worker's lease, and a view of the others. A lease file's mtime is its expiry time.

    Other tasks of the same kernel belong to the same job, so they are not co-runners.
    """

    def __init__(self, scratch_directory: Path, kernel: str, kernel_key: str) -> None:
        self._name = format_corunner_name(kernel, kernel_key)
        self._lease_path = scratch_directory / "running" / f"{self._name} {os.getpid()}"
        self._scanned_at = -_SCAN_INTERVAL_SECONDS
        self.corunners = ""  # sorted and comma-separated, as of the last scan

    def renew_lease(self, busy_seconds: float) -> None:
        """Declares that this kernel will run for `busy_seconds`, and updates `corunners`."""
        if (now := time.monotonic()) - self._scanned_at >= _SCAN_INTERVAL_SECONDS:
            self._scanned_at = now
            with suppress(OSError):  # a full disk must not fail the task
                self._lease_path.parent.mkdir(exist_ok=True)
                self._lease_path.touch()
                expiry = time.time() + _LEASE_GRACE_SECONDS + busy_seconds
                os.utime(self._lease_path, (expiry, expiry))
                self.corunners = ",".join(sorted(self._scan_leases() - {self._name}))

    def release_lease(self) -> None:
        with suppress(OSError):
            self._lease_path.unlink()

    def _scan_leases(self) -> set[str]:
        """Returns the kernels with a current lease, and deletes leases that expired long ago."""
        names, now = set(), time.time()
        for path in self._lease_path.parent.iterdir():
            with suppress(FileNotFoundError):
                if (expiry := path.stat().st_mtime) > now:
                    names.add(path.name.rpartition(" ")[0])
                elif expiry < now - _LEASE_RETENTION_SECONDS:
                    path.unlink()
        return names
