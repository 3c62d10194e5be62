"""Evaluates the pickled UDFs of a task.

Spark calls every UDF on one row before it takes the next. Native code has no side effects, so it
runs first, on a slice of rows. The calls that remain are then made in Spark's order.
"""

import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import chain, islice, product, repeat
from typing import Any

from pyspark.util import fail_on_stopiteration

from iodc_spark.spark.hook.discovery import DiscoveredUdf
from iodc_spark.spark.hook.pickled_udf import PickledUdf
from iodc_spark.spark.hook.task_setup import TaskSetup
from iodc_spark.spark.hook.udf_group import (
    SHARED_ARGUMENT,
    UdfGroup,
    charge_time,
    find_shared_offsets,
)
from iodc_spark.worker.udf.tracebacks import is_raised_by_function, mark_call_loop

_SPARK_BATCH_ROWS = 100
# Native code has a fixed cost for each slice. The interpreter is faster on rows that are still in
# the CPU's cache, and that are freed before the garbage collector runs.
_NATIVE_CHUNK_ROWS, _INTERPRETER_CHUNK_ROWS = 4000, 400
_MAX_READ_SECONDS = 0.02  # which also bounds the memory of a chunk


class PickledEvaluator:
    """The `Evaluator` of Spark's eval type SQL_BATCHED_UDF."""

    def __init__(self, setup: TaskSetup, udfs: Sequence[DiscoveredUdf]) -> None:
        self._group, shared_offsets = UdfGroup(setup, len(udfs)), find_shared_offsets(udfs)
        self._udfs = [PickledUdf(setup, self._group, udf, shared_offsets) for udf in udfs]
        self._pending_rows: list[Any] = []  # read, but without output

    def evaluate_input(self, data: Iterator[Any]) -> Generator[Any]:
        """Yields the output of each slice, as an iterable of rows."""
        may_continue, max_row_count = True, _NATIVE_CHUNK_ROWS
        while may_continue:
            self._pending_rows, may_continue = _read_chunk(data, max_row_count)
            while rows := self._pending_rows:
                row_slice = None
                try:
                    with self._group.evaluate_batch():
                        row_count = self._select_tiers(rows, may_continue)
                        row_slice = _RowSlice(self._udfs, rows[:row_count])
                        row_slice.evaluate_rows()
                except Exception as error:
                    # With a `limit`, Spark may stop reading before it reaches the error.
                    if row_slice and is_raised_by_function(error):
                        yield row_slice.list_outputs()
                    raise
                self._pending_rows = rows[row_count:]
                yield row_slice.list_outputs()
            is_native = any(udf.is_native for udf in self._udfs)
            max_row_count = _NATIVE_CHUNK_ROWS if is_native else _INTERPRETER_CHUNK_ROWS

    def resume_input(self, data: Iterator[Any]) -> Iterator[Any] | None:
        return chain(self._pending_rows, data) if self._pending_rows else None

    def finish_task(self, succeeded: bool) -> None:
        self._group.finish_task(succeeded)

    def _select_tiers(self, rows: Sequence[Any], may_continue: bool) -> int:
        """Returns the number of rows in the next slice."""
        row_count = len(rows)
        for udf in self._udfs:
            udf.update_types(rows)
            with charge_time(udf.tiers):
                row_count = min(row_count, udf.select_tier(rows, may_continue) or row_count)
        return row_count


def _read_chunk(data: Iterator[Any], max_row_count: int) -> tuple[list[Any], bool]:
    """Returns the rows that arrive in a short time, and whether more may follow."""
    rows: list[Any] = []
    deadline = time.perf_counter() + _MAX_READ_SECONDS
    while True:
        expected_count = len(rows) + _SPARK_BATCH_ROWS
        rows += islice(data, _SPARK_BATCH_ROWS)
        if len(rows) < expected_count:
            return rows, False
        if len(rows) >= max_row_count or time.perf_counter() > deadline:
            return rows, True


class _RowSlice:
    """Consecutive rows, and each UDF's results for them."""

    def __init__(self, udfs: Sequence[PickledUdf], rows: Sequence[Any]) -> None:
        self._udfs, self._rows = udfs, rows
        self._results: list[list[Any]] = [[] for _ in udfs]
        self._seconds = [0.0] * len(udfs)  # of each UDF's interpreted calls
        self._cpu_seconds = 0.0
        self._finished_row_count = 0

    def list_outputs(self) -> Iterable[Any]:
        """Returns the output of each finished row: a result, or a tuple if there are several."""
        outputs = self._results[0] if len(self._udfs) == 1 else zip(*self._results, strict=False)
        return islice(outputs, self._finished_row_count)

    def evaluate_rows(self) -> None:
        udfs = self._udfs
        self._interpret_aliasing_udfs()
        for index, udf in enumerate(udfs):
            with charge_time(udf.tiers):
                self._results[index] = udf.run_natively(self._rows) or []
        self._interpret_aliasing_udfs()
        self._interpret_until_stable(range(len(udfs)))
        cpu_share = self._cpu_seconds / (sum(self._seconds) or 1)
        for udf, seconds in zip(udfs, self._seconds, strict=True):
            with charge_time(udf.tiers, seconds):
                udf.record_slice(len(self._rows), seconds, cpu_share * seconds)

    def _interpret_aliasing_udfs(self) -> None:
        """An interpreted call may change its arguments, so all UDFs that share them join it."""
        while True:
            offsets = {offset for udf in self._udfs if udf.may_interpret for offset in udf.offsets}
            affected = [udf for udf in self._udfs if udf.is_aliasing(offsets)]
            if not affected:
                return
            for udf in affected:
                udf.interpret_slice(SHARED_ARGUMENT)

    def _interpret_until_stable(self, indexes: Sequence[int]) -> None:
        """Makes the remaining calls, and repeats those of a UDF whose captured values changed."""
        udfs = self._udfs
        try:
            has_calls = self._interpret_rows(indexes)
        except Exception:
            # After a change, an earlier native row may be the first to raise.
            if not self._discard_changed_results():
                raise
            self._interpret_until_stable(range(len(udfs)))
        else:
            if has_calls and (repeated_indexes := self._discard_changed_results()):
                self._interpret_until_stable(repeated_indexes)

    def _discard_changed_results(self) -> Sequence[int]:
        """Undoes each change to a native UDF's captured values. Returns the UDFs to run again."""
        indexes, is_from_outside = [], False
        for index, udf in enumerate(self._udfs):
            if batch := udf.native_batch:
                with charge_time(udf.tiers):
                    if batch.fallbacks:
                        is_changed = udf.tiers.stop_on_change(batch.fallbacks, should_restore=True)
                    else:
                        is_changed = udf.tiers.stop_on_outside_change(should_restore=True)
                if is_changed:
                    is_from_outside |= not batch.fallbacks
                    indexes.append(index)
                    udf.interpret_slice(udf.tiers.state.interpreter_reason)
        return range(len(self._udfs)) if is_from_outside else indexes

    def _interpret_rows(self, indexes: Sequence[int]) -> bool:
        """Makes these UDFs' calls that have no native result. Returns whether there were any."""
        row_count = len(self._rows)
        pending_rows: dict[int, Sequence[int]] = {}
        for index in indexes:
            if (batch := self._udfs[index].native_batch) is None:
                self._results[index], pending_rows[index] = [None] * row_count, range(row_count)
            elif batch.fallbacks:
                pending_rows[index] = batch.fallback_indexes.tolist()
        if has_calls := bool(pending_rows):
            cpu_start = time.thread_time()
            if len(pending_rows) == 1:
                fail_on_stopiteration(self._call_one_udf)(*pending_rows.popitem())
            else:
                fail_on_stopiteration(self._call_udfs)(pending_rows)
            self._cpu_seconds += time.thread_time() - cpu_start
        self._finished_row_count = row_count
        return has_calls

    def _list_arguments(self, index: int, row_indexes: Sequence[int]) -> Iterator[Sequence[Any]]:
        is_whole = len(row_indexes) == len(self._rows)
        rows = self._rows if is_whole else [self._rows[each] for each in row_indexes]
        columns = self._udfs[index].read_columns(rows)
        return zip(*columns, strict=True) if columns else repeat((), len(rows))

    @mark_call_loop
    def _call_one_udf(self, index: int, row_indexes: Sequence[int]) -> None:
        start, row = time.perf_counter(), 0
        function, results = self._udfs[index].evaluate_row, self._results[index]
        try:
            for row, arguments in zip(
                row_indexes, self._list_arguments(index, row_indexes), strict=True
            ):
                results[row] = function(*arguments)
        finally:
            self._finished_row_count = row
        self._seconds[index] += time.perf_counter() - start

    @mark_call_loop
    def _call_udfs(self, pending_rows: dict[int, Sequence[int]]) -> None:
        calls: Iterable[tuple[int, int]] = product(range(len(self._rows)), pending_rows)
        if any(len(rows) < len(self._rows) for rows in pending_rows.values()):
            calls = sorted((row, index) for index, rows in pending_rows.items() for row in rows)
        functions = [udf.evaluate_row for udf in self._udfs]
        arguments = {
            index: self._list_arguments(index, rows) for index, rows in pending_rows.items()
        }
        results, seconds, read_clock = self._results, self._seconds, time.perf_counter
        start, row = read_clock(), 0
        try:
            for row, index in calls:
                results[index][row] = functions[index](*next(arguments[index]))
                seconds[index] += (end := read_clock()) - start
                start = end
        finally:
            self._finished_row_count = row
