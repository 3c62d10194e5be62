"""What runs read from a state directory, cached for as long as the directory does not change."""

import os
import time
lazy from collections.abc import Callable

from iodc_spark.programs.state_directory import DeploymentState, StateDirectory

# Bounds how long a change by another tool, such as a temporary-file cleaner, goes unnoticed.
_MAX_AGE_SECONDS = 30.0
# Two changes this close together may have the same modification time.
_FINE_RESOLUTION_NS, _COARSE_RESOLUTION_NS = 20_000_000, 2_000_000_000


class StateSnapshot:
    """A program's builds, schedule and pool at one time."""

    def __init__(
        self, directory: StateDirectory, prepare_state: Callable[[], DeploymentState]
    ) -> None:
        """`prepare_state` is called if `directory` has no published state."""
        self.directory = directory
        self._expiry_time = time.monotonic() + _MAX_AGE_SECONDS
        self._modified_time = _read_settled_time(directory.root)  # first, to miss no change
        self.state = directory.read_state() or prepare_state()
        baseline, *tuned = self.state.builds
        self.builds = [build for build in tuned if build.is_usable] or [baseline]
        self.schedule = directory.read_schedule()
        self.input_sizes = directory.list_input_sizes()
        self.has_sample_request = directory.has_sample_request

    def is_current(self) -> bool:
        """Returns whether a new snapshot would be the same."""
        try:
            if os.stat(self.directory.root).st_mtime_ns != self._modified_time:
                return False
        except OSError:
            return False
        for build in self.builds:
            if not os.access(build.path, os.X_OK):
                return False
        return time.monotonic() < self._expiry_time


def _read_settled_time(path: str) -> int | None:
    """Returns the modification time, or None if another change could leave it the same."""
    try:
        modified_time = os.stat(path).st_mtime_ns
    except OSError:
        return None
    resolution = _FINE_RESOLUTION_NS if modified_time % 10**9 else _COARSE_RESOLUTION_NS
    return modified_time if abs(time.time_ns() - modified_time) > resolution else None
