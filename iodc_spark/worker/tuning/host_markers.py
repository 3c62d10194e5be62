"""Small files through which the workers of one host share facts that the master may not have."""

from contextlib import suppress
from pathlib import Path

from iodc_spark.model.combination import Combination, compute_digest


class HostMarkers:
    """The markers of one target. They are best effort, so no I/O error is raised."""

    def __init__(self, scratch_directory: Path, target_key: str, scope: str) -> None:
        """Markers of different `scope`, such as a host class, are independent."""
        self._directory, self._target_key, self._scope = scratch_directory, target_key, scope

    def mark_incorrect(self, combination: Combination, stage_name: str) -> None:
        """Records a failed audit. A failing task has no other channel if the listener is down."""
        with suppress(OSError):
            self._get_path(combination, "wrong").write_text(stage_name)

    def find_incorrect_stage(self, combination: Combination) -> str | None:
        """Returns the `stage_name` that `mark_incorrect` recorded, if any."""
        with suppress(OSError):
            return self._get_path(combination, "wrong").read_text()
        return None

    def add_forgone_seconds(self, combination: Combination, seconds: float) -> float:
        """Adds to what this host would have saved with a winner that it lacks. Returns the sum."""
        path = self._get_path(combination, "forgone")
        with suppress(OSError, ValueError):
            seconds += float(path.read_text())
        with suppress(OSError):  # a concurrent update may be lost, which only delays the compile
            path.write_text(repr(seconds))
        return seconds

    def _get_path(self, combination: Combination, suffix: str) -> Path:
        name = compute_digest(self._target_key, self._scope, combination.id)
        return self._directory / f"{name}.{suffix}"
