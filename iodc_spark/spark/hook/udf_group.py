"""Shares one task's time among its UDFs, so that their totals in the log can be summed."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from iodc_spark.model.fallbacks import Fallback, FallbackReason
from iodc_spark.spark.function_shipping import keep_for_reuse
from iodc_spark.spark.hook.discovery import DiscoveredUdf
from iodc_spark.spark.hook.task_setup import TaskSetup
from iodc_spark.worker.udf.tiers import TierSelector

NO_ARGUMENTS_REASON = "it takes no arguments"
SHARED_ARGUMENT = Fallback(
    FallbackReason.NOT_COMPILED, "it shares a list or a map with a UDF that may change it"
)


class UdfGroup:
    """Each UDF is charged its own time, and an equal part of the time of Spark's I/O."""

    def __init__(self, setup: TaskSetup, udf_count: int) -> None:
        self._setup, self._udf_count = setup, udf_count
        self._open_tiers: list[TierSelector] = []
        self._io_start_time = time.perf_counter()

    def start_udf(self, tiers: TierSelector) -> None:
        tiers.scope.start_task()
        self._open_tiers.append(tiers)

    @contextmanager
    def evaluate_batch(self, shares_io_time: bool = True) -> Iterator[None]:
        """Encloses the work of all UDFs on one batch. The time outside it counts as I/O."""
        if shares_io_time:
            self._share_io_time()
        yield
        self._io_start_time = time.perf_counter()

    def finish_task(self, succeeded: bool) -> None:
        self._share_io_time()
        for tiers in self._open_tiers:
            tiers.scope.metrics.resume_timing(0.0)
            report = tiers.finish_task(succeeded)
            if succeeded:
                self._setup.send_report(report)
                if tiers.state.native:
                    keep_for_reuse(tiers.state.spec)

    def _share_io_time(self) -> None:
        seconds = time.perf_counter() - self._io_start_time
        for tiers in self._open_tiers:
            tiers.scope.metrics.resume_timing(seconds / self._udf_count)
            tiers.scope.metrics.record_task_time()


@contextmanager
def charge_time(tiers: TierSelector, earlier_seconds: float = 0.0) -> Iterator[None]:
    """Counts the enclosed time, and `earlier_seconds`, as task time of one UDF."""
    tiers.scope.metrics.resume_timing(earlier_seconds)
    yield
    tiers.scope.metrics.record_task_time()


def find_shared_offsets(udfs: Sequence[DiscoveredUdf]) -> set[int]:
    """Returns the columns that are passed more than once. Spark passes the same objects."""
    offsets = [offset for udf in udfs for offset in udf.offsets]
    return {offset for offset in offsets if offsets.count(offset) > 1}
