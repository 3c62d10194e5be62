"""Evaluates the Arrow-optimized UDFs of a task: one batch at a time, and one UDF after another."""

import pickle
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import pyarrow as pa
from pyspark.sql import types as T

from iodc_spark.spark.conversions import create_column_reader, create_hook_conversions
from iodc_spark.spark.function_shipping import find_translated_copy
from iodc_spark.spark.hook.discovery import DiscoveredUdf
from iodc_spark.spark.hook.task_setup import TaskSetup
from iodc_spark.spark.hook.udf_group import (
    NO_ARGUMENTS_REASON,
    SHARED_ARGUMENT,
    UdfGroup,
    charge_time,
    find_shared_offsets,
)
from iodc_spark.spark.hook.value_types import is_mutable_type
from iodc_spark.worker.udf.compilation import PendingRows
from iodc_spark.worker.udf.interpreter import Conversions
from iodc_spark.worker.udf.task import TieredTask
lazy from iodc_spark.model.kernel_spec import Array
lazy from iodc_spark.worker.udf.runner import NativeRunner


class _SharedBatch:
    """A batch whose columns are converted to Python values at most once, as in Spark."""

    def __init__(
        self,
        batch: pa.RecordBatch,
        readers: Sequence[Callable[[pa.Array], list[Any]]],
        may_continue: bool,
    ) -> None:
        self.columns, self.row_count = batch.columns, batch.num_rows
        self._readers, self.may_continue = readers, may_continue
        self._values: dict[int, list[Any]] = {}

    def read_values(self, offset: int) -> list[Any]:
        if offset not in self._values:
            self._values[offset] = self._readers[offset](self.columns[offset])
        return self._values[offset]

    def has_changed(self, offset: int) -> bool:
        """Returns whether a function may have changed the column's Python values."""
        if offset not in self._values:
            return False
        original = self._readers[offset](self.columns[offset])
        return pickle.dumps(original) != pickle.dumps(self._values[offset])


class _ArrowUdf(TieredTask):
    """One UDF's task. It interprets the values that it shares with the other UDFs."""

    def __init__(
        self,
        setup: TaskSetup,
        udf: DiscoveredUdf,
        conversions: Conversions,
        aliased_offsets: set[int],
    ) -> None:
        """`aliased_offsets` are the columns of mutable values that are passed more than once."""
        spec = find_translated_copy(udf.spec)
        session = setup.find_session(spec, conversions.input_types)
        super().__init__(session, spec, conversions, setup.info)
        self._offsets, self._aliased_offsets = udf.offsets, aliased_offsets & set(udf.offsets)
        self._may_memoize &= not self._aliased_offsets  # a call that is skipped may change them
        self._batch: _SharedBatch
        self.checked_row_count = 0  # the interpreted rows of the task, at the last check

    def evaluate_batch(self, batch: _SharedBatch) -> pa.Array:
        self._batch = batch
        try:
            columns = [batch.columns[offset] for offset in self._offsets]
            results = list(self.map_columns(columns or [pa.nulls(batch.row_count)]))
        finally:
            del self._batch
        return results[0] if results else pa.nulls(0, self._interpreter.result_type)

    def _select_runner(self, columns: Sequence[pa.Array]) -> NativeRunner | None:
        tiers = self.tiers
        runner = tiers.select_runner(PendingRows.from_columns(columns, self._batch.may_continue))
        if runner and self._aliased_offsets:
            with tiers.count_check_time():
                is_mutating = runner.native.translation.may_mutate_arguments
                if is_mutating or any(map(self._batch.has_changed, self._aliased_offsets)):
                    tiers.task_reason = SHARED_ARGUMENT
                    return self._select_runner(columns)
        return runner

    def _evaluate_range(self, columns: Sequence[pa.Array], begin: int, end: int) -> list[Any]:
        if not self._offsets:
            return self._interpreter.evaluate_without_arguments(end - begin)
        values = [self._batch.read_values(offset)[begin:end] for offset in self._offsets]
        return self._interpreter.evaluate_values(values)

    def _evaluate_indexes(self, columns: Sequence[pa.Array], indexes: Array) -> list[Any]:
        if not self._aliased_offsets:
            return super()._evaluate_indexes(columns, indexes)
        rows = indexes.tolist()
        all_values = map(self._batch.read_values, self._offsets)
        return self._interpreter.evaluate_values([[each[r] for r in rows] for each in all_values])


class ArrowEvaluator:
    """The `Evaluator` of Spark's eval type SQL_ARROW_BATCHED_UDF."""

    def __init__(
        self,
        setup: TaskSetup,
        udfs: Sequence[DiscoveredUdf],
        runner_conf: Any,
        input_type: T.StructType,
    ) -> None:
        self._setup, self._udfs, self._runner_conf = setup, udfs, runner_conf
        self._types = [field.dataType for field in input_type]
        self._readers = [create_column_reader(t, runner_conf.binary_as_bytes) for t in self._types]
        self._group = UdfGroup(setup, len(udfs))
        self._tasks: list[_ArrowUdf] = []
        self._pending_batches: list[pa.RecordBatch] = []  # read, but without output

    def evaluate_input(self, data: Iterator[pa.RecordBatch]) -> Generator[pa.RecordBatch]:
        names = [f"_{index}" for index in range(len(self._udfs))]
        # The second batch is read early, to tell a small input from the start of a large one.
        pending = self._pending_batches = list(islice(data, 2))
        may_continue = len(pending) == 2
        while pending:
            self._tasks = self._tasks or [self._start_udf(udf, pending[0]) for udf in self._udfs]
            batch = _SharedBatch(pending[0], self._readers, may_continue)
            with self._group.evaluate_batch():
                arrays = [self._evaluate_udf(task, batch) for task in self._tasks]
            output = pa.RecordBatch.from_arrays(arrays, names)
            del pending[0], batch
            yield output
            if not pending:
                pending += islice(data, 1)

    def resume_input(self, data: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch] | None:
        return chain(self._pending_batches, data) if self._pending_batches else None

    def finish_task(self, succeeded: bool) -> None:
        self._group.finish_task(succeeded)

    def _start_udf(self, udf: DiscoveredUdf, batch: pa.RecordBatch) -> _ArrowUdf:
        conversions = create_hook_conversions(
            udf.spec,
            [batch.schema.types[offset] for offset in udf.offsets],
            [self._types[offset] for offset in udf.offsets],
            self._runner_conf,
        )
        if not udf.offsets:
            conversions = replace(conversions, unsupported_reason=NO_ARGUMENTS_REASON)
        shared_offsets = find_shared_offsets(self._udfs)
        aliased_offsets = {each for each in shared_offsets if is_mutable_type(self._types[each])}
        task = _ArrowUdf(self._setup, udf, conversions, aliased_offsets)
        self._group.start_udf(task.tiers)
        return task

    def _evaluate_udf(self, task: _ArrowUdf, batch: _SharedBatch) -> pa.Array:
        with charge_time(task.tiers):
            # The other UDFs may have changed a module or a broadcast that this one reads.
            row_count = sum(
                each.tiers.interpreted_row_count for each in self._tasks if each is not task
            )
            if row_count != task.checked_row_count:
                task.checked_row_count = row_count
                task.tiers.stop_on_outside_change()
            return task.evaluate_batch(batch)
