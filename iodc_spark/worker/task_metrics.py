"""Attributes a task's time and records to the build that it runs, and sizes its sub-batches."""

import time

from iodc_spark.model.messages import BuildUsage
from iodc_spark.worker.session import UNMEASURED_RELATIVE_ERROR, LoadedBuild, WorkerSession

SUB_BATCH_SECONDS = 0.025
# The work between sub-batches takes about 0.1 ms, which comes out of the first trial's budget.
_UNTUNED_SUB_BATCH_SECONDS = 0.1


class TaskMetrics[L: LoadedBuild]:
    """Time inside `with metrics:` counts as tuning overhead, and the rest as task time."""

    def __init__(self, session: WorkerSession, loaded: L) -> None:
        self._session, self.loaded = session, loaded
        self.record_count, self.kernel_cpu_seconds = 0, 0.0
        self._checkpoint_time = time.perf_counter()

    def __enter__(self) -> None:
        self.record_task_time()

    def __exit__(self, *error: object) -> None:
        self.loaded.usage.overhead_seconds += self.take_elapsed_seconds()

    def take_elapsed_seconds(self) -> float:
        """Returns the time since the last call, which the caller must then account for."""
        previous_time, self._checkpoint_time = self._checkpoint_time, time.perf_counter()
        return self._checkpoint_time - previous_time

    def resume_timing(self, kept_seconds: float) -> None:
        """Discards all but `kept_seconds` of the elapsed time, in which other UDFs ran."""
        self._checkpoint_time = time.perf_counter() - kept_seconds

    def record_task_time(self) -> None:
        """Counts the elapsed time as task time of the current build."""
        seconds = self.take_elapsed_seconds()
        self.loaded.usage.task_seconds += seconds
        self._session.task_seconds += seconds

    def choose_row_count(self, seconds: float = 0.0) -> int:
        """Returns the size of the next sub-batch, which is to take `seconds` if that is given."""
        loaded = self.loaded
        seconds = seconds or (
            SUB_BATCH_SECONDS if self._session.winner else _UNTUNED_SUB_BATCH_SECONDS
        )
        row_count = int(seconds / loaded.record_seconds) if loaded.record_seconds else 1
        # An estimate from a few records is trusted only for a few more.
        row_count = min(max(row_count, 1), 16 * loaded.usage.records + 1)
        return -(-row_count // loaded.lanes) * loaded.lanes

    def record_rows(self, loaded: L, row_count: int, seconds: float, cpu_seconds: float) -> None:
        """Adds a completed sub-batch to the totals of `loaded`."""
        session, usage = self._session, loaded.usage
        speedup, speedup_error = loaded.estimate_speedup(session.production.speedup)
        weight = min(cpu_seconds / SUB_BATCH_SECONDS + row_count / (usage.records + row_count), 1)
        latest_seconds = max(cpu_seconds, 1e-9) / row_count
        loaded.record_seconds += weight * (latest_seconds - loaded.record_seconds)
        session.record_seconds = loaded.record_seconds * speedup
        usage.binary = loaded.binary
        usage.records += row_count
        usage.kernel_seconds += seconds
        usage.kernel_cpu_seconds += cpu_seconds
        usage.saved_seconds += cpu_seconds * (speedup - 1)
        usage.saved_error_seconds += cpu_seconds * speedup_error
        self.record_count += row_count
        self.kernel_cpu_seconds += cpu_seconds

    def record_lookups(self, hit_count: int, saved_seconds: float, overhead_seconds: float) -> None:
        """Adds rows that memoization spared the current build, which would have taken longer."""
        usage = self.loaded.usage
        speedup, _ = self.loaded.estimate_speedup(self._session.production.speedup)
        record_memoized_rows(usage, hit_count, saved_seconds * speedup, overhead_seconds)
        usage.records += hit_count
        usage.kernel_seconds += overhead_seconds
        usage.kernel_cpu_seconds += overhead_seconds
        self.record_count += hit_count


def record_memoized_rows(
    usage: BuildUsage, hit_count: int, saved_seconds: float, overhead_seconds: float
) -> None:
    """Adds the net savings of `hit_count` rows to `usage`."""
    usage.memoized_records += hit_count
    usage.memoized_saved_seconds += saved_seconds - overhead_seconds
    usage.saved_seconds += saved_seconds - overhead_seconds
    usage.saved_error_seconds += UNMEASURED_RELATIVE_ERROR * saved_seconds
