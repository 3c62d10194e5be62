"""One task of a Python UDF: runs its batches in the tiers, with the results of the interpreter."""

import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self

import pyarrow as pa

from iodc_spark.model.fallbacks import Fallback, FallbackReason
from iodc_spark.model.messages import Report
from iodc_spark.model.settings import Settings
from iodc_spark.worker.map import slice_columns, split_columns
from iodc_spark.worker.session import TaskInfo
from iodc_spark.worker.udf.compilation import PendingRows
from iodc_spark.worker.udf.interpreter import Conversions, Interpreter
from iodc_spark.worker.udf.session import UdfSession
from iodc_spark.worker.udf.spec import UdfSpec
from iodc_spark.worker.udf.tiers import TierSelector
lazy from iodc_spark.model.kernel_spec import Array
lazy from iodc_spark.worker.arrow.arrays import take_rows
lazy from iodc_spark.worker.call_frame import CallFrame, get_state_bytes
lazy from iodc_spark.worker.udf.audit import find_fallback_indexes
lazy from iodc_spark.worker.udf.memoized_interpreter import MemoizedInterpreter
lazy from iodc_spark.worker.udf.merging import merge_fallback_rows
lazy from iodc_spark.worker.udf.native_batch import NativeBatch
lazy from iodc_spark.worker.udf.runner import NativeFaultError, NativeRunner

_MAX_NATIVE_ROWS = 1 << 18  # in one frame
_MIN_WINDOW_ROWS = 64
# The cost of resuming a reduce after a fallback, which includes a copy of its states.
_RESUME_SECONDS, _COPY_BYTE_SECONDS = 5e-5, 1e-10
# A task with many batches, such as a window's frames, interprets those that take less time than
# the fixed cost of a native call.
_MANY_BATCHES, _NATIVE_CALL_SECONDS = 100, 2e-4
_WHOLE_BATCH = Fallback(FallbackReason.RESULT, "the other rows of its batch")


class InterpretedTask:
    """Runs every row in the interpreter, and reports nothing. It needs no compiler."""

    def __init__(self, spec: UdfSpec, conversions: Conversions, settings: Settings) -> None:
        self.settings, self.state_spec = settings, spec.state_spec
        self._interpreter = Interpreter(spec, conversions)
        self._batch_row_count = conversions.batch_row_count
        self.closing_report: Report | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, /, *details: object) -> None:
        pass

    def map_columns(
        self, columns: Sequence[pa.Array], names: Sequence[str] = ()
    ) -> Iterator[pa.Array]:
        """Yields the results of one Arrow batch, in one or more chunks."""
        for batch in split_columns(columns, self._batch_row_count):
            yield self._convert_batch(self._interpreter.evaluate_rows(batch))

    def reduce_rows(
        self,
        columns: Sequence[pa.Array],
        names: Sequence[str],
        states: Mapping[str, Array],
        groups: Array | None,
    ) -> None:
        """Folds the rows into `states`; with keys, each into the state that `groups` selects."""
        row_count = len(columns[0])
        for begin in range(0, row_count, self._batch_row_count):
            end = min(begin + self._batch_row_count, row_count)
            self._reduce_range(columns, states, groups, begin, end)

    def _convert_batch(self, results: list[Any]) -> pa.Array:
        return self._interpreter.create_array(self._interpreter.convert_results(results))

    def _reduce_range(
        self,
        columns: Sequence[pa.Array],
        states: Mapping[str, Array],
        groups: Array | None,
        begin: int,
        end: int,
    ) -> None:
        range_groups = None if groups is None else groups[begin:end]
        self._interpreter.reduce_rows(slice_columns(columns, begin, end), states, range_groups)


class TieredTask(InterpretedTask):
    """Runs rows natively where it can. It reports to the master only once entered."""

    def __init__(
        self, session: UdfSession, spec: UdfSpec, conversions: Conversions, info: TaskInfo
    ) -> None:
        super().__init__(spec, conversions, session.settings)
        self.tiers = TierSelector(
            session,
            spec,
            lambda: self._interpreter,
            info,
            conversions.unsupported_reason,
            conversions.schema_id,
        )
        self._reduced_batch_count = 0
        self._spec = spec
        self._memoized: MemoizedInterpreter | None = None
        self._may_memoize = self.tiers.scope.may_memoize and not conversions.unsupported_reason

    def __enter__(self) -> Self:
        self.tiers.scope.start_task()
        return self

    def __exit__(self, error_type: type[BaseException] | None, /, *details: object) -> None:
        self.closing_report = self.tiers.finish_task(succeeded=error_type is None)

    def map_columns(
        self, columns: Sequence[pa.Array], names: Sequence[str] = ()
    ) -> Iterator[pa.Array]:
        tiers, row_count, batch_row_count = self.tiers, len(columns[0]), self._batch_row_count
        native_row_count = max(_MAX_NATIVE_ROWS // batch_row_count, 1) * batch_row_count
        # `start` is at a boundary of Spark's batches, and the rows after it have `first_results`.
        start, first_results = 0, list[Any]()
        while start < row_count:
            begin, array = start + len(first_results), None
            if runner := self._select_runner(slice_columns(columns, begin, row_count)):
                end = min(start + native_row_count, row_count)
                array = self._map_natively(
                    runner, slice_columns(columns, start, end), first_results
                )
            else:
                end = min(start + batch_row_count, row_count)
                stop = min(begin + (tiers.choose_interpreted_row_count() or row_count), end)
                rows = columns, begin, stop
                interpret = partial(self._interpret_rows, *rows, first_results, stop == end)
                array = tiers.run_interpreter(stop - begin, interpret)
            if array is not None:
                start, first_results = end, []
                if start == row_count:
                    tiers.finish_batch()
                yield array

    def _select_runner(self, columns: Sequence[pa.Array]) -> NativeRunner | None:
        return self.tiers.select_runner(PendingRows.from_columns(columns))

    def _evaluate_range(self, columns: Sequence[pa.Array], begin: int, end: int) -> list[Any]:
        return self._interpreter.evaluate_rows(slice_columns(columns, begin, end))

    def _evaluate_indexes(self, columns: Sequence[pa.Array], indexes: Array) -> list[Any]:
        return self._interpreter.evaluate_rows(take_rows(columns, indexes))

    def _evaluate_distinct_rows(
        self, columns: Sequence[pa.Array], begin: int, end: int
    ) -> list[Any]:
        """Returns the results of `_evaluate_range`, memoized if that is exact and pays."""
        tiers = self.tiers
        if not (self._may_memoize and tiers.is_left_to_interpreter) or tiers.state.is_pure is False:
            return self._evaluate_range(columns, begin, end)

        def evaluate_indexes(indexes: range | Array) -> list[Any]:
            if isinstance(indexes, range):
                return self._evaluate_range(columns, begin + indexes.start, begin + indexes.stop)
            return self._evaluate_indexes(columns, begin + indexes)

        self._memoized = self._memoized or MemoizedInterpreter(tiers, self._spec)
        return self._memoized.evaluate_rows(slice_columns(columns, begin, end), evaluate_indexes)

    def _interpret_rows(
        self,
        columns: Sequence[pa.Array],
        begin: int,
        end: int,
        results: list[Any],
        completes_batch: bool,
    ) -> pa.Array | None:
        """Appends to `results`, and returns them as an array if that `completes_batch`."""
        new_results = self._evaluate_distinct_rows(columns, begin, end)
        if completes_batch:
            return self._convert_batch(results + new_results if results else new_results)
        results += new_results
        return None

    def _map_natively(
        self, runner: NativeRunner, columns: Sequence[pa.Array], first_results: list[Any]
    ) -> pa.Array | None:
        """Returns the results of `columns`, or None if `select_runner` must decide again."""
        rows = slice_columns(columns, len(first_results), len(columns[0]))
        if (batch := NativeBatch.run_rows(self.tiers, runner, rows)) is None:
            return None
        array, seconds, cpu_seconds = batch.results, 0.0, 0.0
        if batch.fallbacks or first_results:
            start, cpu_start = time.perf_counter(), time.thread_time()
            evaluate_indexes = partial(self._evaluate_indexes, columns)
            try:
                array, repeated_count = merge_fallback_rows(
                    self._interpreter,
                    evaluate_indexes,
                    first_results,
                    array,
                    batch.fallback_indexes,
                )
            except Exception:
                # After a change, an earlier native row may be the first to raise.
                if batch.discard_if_changed():
                    return None
                batch.record_error()
                raise
            if batch.discard_if_changed():
                return None
            if repeated_count:
                batch.fallbacks[_WHOLE_BATCH] = repeated_count
            if batch.fallbacks:
                seconds, cpu_seconds = time.perf_counter() - start, time.thread_time() - cpu_start
        batch.accept_results(seconds, cpu_seconds)
        return array

    def reduce_rows(
        self,
        columns: Sequence[pa.Array],
        names: Sequence[str],
        states: Mapping[str, Array],
        groups: Array | None,
    ) -> None:
        tiers, begin, row_count = self.tiers, 0, len(columns[0])
        self._reduced_batch_count += 1
        is_short = (
            self._reduced_batch_count > _MANY_BATCHES
            and 0 < row_count * tiers.state.record_seconds < _NATIVE_CALL_SECONDS
        )
        while begin < row_count:
            end = min(begin + _MAX_NATIVE_ROWS, row_count)
            rows = slice_columns(columns, begin, end)
            if not is_short and (runner := self._select_runner(rows)):
                row_groups = None if groups is None else groups[begin:end]
                if tiers.check_states(runner, rows):
                    begin += self._reduce_natively(runner, rows, states, row_groups)
            else:
                size = min(tiers.choose_interpreted_row_count() or row_count, self._batch_row_count)
                end = min(begin + size, row_count)
                interpret = partial(self._reduce_range, columns, states, groups, begin, end)
                tiers.run_interpreter(end - begin, interpret)
                begin = end
        tiers.finish_batch()

    def _reduce_natively(
        self,
        runner: NativeRunner,
        columns: Sequence[pa.Array],
        states: Mapping[str, Array],
        groups: Array | None,
    ) -> int:
        """Folds the leading rows, until `select_runner` must decide again. Returns their number.

        Native code skips the rest of a call after a fallback, so each call is limited to a multiple
        of the rows that the previous one completed, which keeps the total time linear.
        """
        tiers, batch = self.tiers, runner.create_batch(columns)
        frame = CallFrame(runner.spec, batch.inputs, batch.row_count, states, groups)
        begin, window_size = 0, batch.row_count
        resume_seconds = _RESUME_SECONDS + _COPY_BYTE_SECONDS * get_state_bytes(self.state_spec)
        while begin < batch.row_count and tiers.can_continue(runner):
            limit = min(begin + window_size, batch.row_count)
            try:
                statuses = runner.reduce_sub_batch(batch, frame, begin, limit)
            except NativeFaultError as error:
                tiers.handle_fault(error)
                break
            indexes = find_fallback_indexes(statuses)[:1]
            fallbacks = tiers.describe_fallbacks(runner, statuses[indexes])
            row_count = int(indexes[0]) + 1 if fallbacks else len(statuses)
            tiers.discard_native_rows(len(statuses) - row_count)
            begin, window_size = begin + row_count, max(4 * row_count, _MIN_WINDOW_ROWS)
            seconds = cpu_seconds = 0.0
            if fallbacks:
                start, cpu_start = time.perf_counter(), time.thread_time()
                self._reduce_range(columns, states, groups, begin - 1, begin)
                seconds, cpu_seconds = time.perf_counter() - start, time.thread_time() - cpu_start
            tiers.record_native_rows(row_count, fallbacks, seconds, cpu_seconds)
            if not (tiers.stop_on_mutation(fallbacks) or tiers.stop_on_change(fallbacks)):
                tiers.learn_patterns(runner, fallbacks)
            tiers.judge_rows(row_count, len(indexes), len(indexes) * resume_seconds)
        return begin


def create_udf_task(
    session: UdfSession | None,
    spec: UdfSpec,
    conversions: Conversions,
    settings: Settings,
    info: TaskInfo,
) -> InterpretedTask:
    """Returns a task that uses the tiers of `session`, or without one, only the interpreter."""
    if session is None:
        return InterpretedTask(spec, conversions, settings)
    return TieredTask(session, spec, conversions, info)
