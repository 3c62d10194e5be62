"""Times the UDFs that Spark's own code evaluates, such as pandas UDFs, for the log."""

import operator
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NoReturn

from iodc_spark.model.fallbacks import Fallback, FallbackReason
from iodc_spark.spark.hook.discovery import DiscoveredUdf, is_own_function
from iodc_spark.spark.hook.task_setup import TaskSetup
from iodc_spark.spark.hook.udf_group import UdfGroup, charge_time
from iodc_spark.worker.udf.tiers import TierSelector
from iodc_spark.worker.udf.tracebacks import mark_call_loop
from iodc_spark_hook import warn_of_failure

_RECORD_INTERVAL_SECONDS = 0.1


class CallTimers:
    """Measures how several UDFs share a task. A task's only UDF is left as it is."""

    def __init__(self, udf_infos: Sequence[Any]) -> None:
        self._seconds = [0.0] * len(udf_infos)
        self._udf_indexes = (index for index, info in enumerate(udf_infos) for _ in info.udfs)

    def wrap_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Takes the task's functions in order."""
        if len(self._seconds) == 1:
            return function
        index, seconds = next(self._udf_indexes), self._seconds

        @mark_call_loop
        def call_and_time(*arguments: Any, **keywords: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments, **keywords)
            seconds[index] += time.perf_counter() - start
            return result

        return call_and_time

    def get_shares(self) -> list[float]:
        """Returns each UDF's fraction of the time so far."""
        total = sum(self._seconds)
        return [each / total if total else 1 / len(self._seconds) for each in self._seconds]


class StockEvaluator:
    """An `Evaluator` that only observes. A UDF's time includes Spark's conversions and I/O."""

    def __init__(
        self,
        setup: TaskSetup,
        udfs: Sequence[DiscoveredUdf],
        run_stock: Callable[[Iterator[Any]], Iterator[Any]],
        timers: CallTimers,
        reason: str,
        is_pickled: bool,
    ) -> None:
        self._run_stock, self._timers, self._is_pickled = run_stock, timers, is_pickled
        self._reason = Fallback(FallbackReason.NOT_COMPILED, reason)
        self._group = UdfGroup(setup, len(udfs))
        self._tiers: dict[int, TierSelector] = {}
        for index, (spec, _) in enumerate(udfs):
            if not is_own_function(spec.function):
                session = setup.find_session(spec, "")
                self._tiers[index] = TierSelector(
                    session, spec, _refuse_interpreter, setup.info, reason
                )
                self._group.start_udf(self._tiers[index])
        self._row_count = 0
        self._start_times = time.perf_counter(), time.process_time()

    @mark_call_loop
    def evaluate_input(self, data: Iterator[Any]) -> Generator[Any]:
        outputs = self._run_stock(self._count_rows(data))
        try:
            for output in outputs:
                if time.perf_counter() > self._start_times[0] + _RECORD_INTERVAL_SECONDS:
                    self._record_work()
                yield output
        finally:
            if hasattr(outputs, "close"):
                outputs.close()
        self._record_work()

    def resume_input(self, data: Iterator[Any]) -> None:
        return None

    def finish_task(self, succeeded: bool) -> None:
        self._group.finish_task(succeeded)

    def _count_rows(self, items: Iterator[Any]) -> Iterator[Any]:
        """Yields `items`: pickled rows, batches, or groups of batches, which may be read lazily."""
        for item in items:
            if self._is_pickled:
                self._row_count += 1
            elif isinstance(item, Iterator):
                item = self._count_rows(item)
            else:
                self._row_count += _count_batch_rows(item)
            yield item

    def _record_work(self) -> None:
        times, shares = (time.perf_counter(), time.process_time()), self._timers.get_shares()
        seconds, cpu_seconds = map(operator.sub, times, self._start_times, strict=True)
        row_count, self._row_count, self._start_times = self._row_count, 0, times
        try:
            with self._group.evaluate_batch(shares_io_time=False):
                for index, tiers in self._tiers.items():
                    own_seconds = shares[index] * seconds, shares[index] * cpu_seconds
                    with charge_time(tiers, own_seconds[0]):
                        tiers.record_interpreted_rows(row_count, *own_seconds, self._reason)
                        tiers.scope.reporter.poll_master()
        except Exception as error:
            warn_of_failure(error)


def _count_batch_rows(item: Any) -> int:
    if isinstance(item, list | tuple):
        return sum(map(_count_batch_rows, item))
    return int(getattr(item, "num_rows", 0))


def _refuse_interpreter() -> NoReturn:
    raise AssertionError("a UDF that Spark evaluates has no native code to audit")
