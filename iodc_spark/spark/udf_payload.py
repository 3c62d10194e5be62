"""What Spark sends to each task of a Python UDF, and how the task starts from it."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
from cachetools import LRUCache
from pyspark.sql.types import DataType
from pyspark.taskcontext import TaskContext

from iodc_spark.model.kernel_spec import Array, KernelSpec
from iodc_spark.spark.coalesce import BATCH_BYTES, Columns, coalesce_batches
from iodc_spark.spark.conversions import (
    create_conversions,
    get_batch_row_count,
)
from iodc_spark.spark.function_shipping import ShippedSpec, keep_for_reuse
from iodc_spark.spark.run_handle import RunHandle
from iodc_spark.spark.session_conf import CONVERSION_DEFAULTS
from iodc_spark.worker.reduce import StateMerger
from iodc_spark.worker.session import TaskInfo
from iodc_spark.worker.udf.session import UdfSession, find_or_create_session
from iodc_spark.worker.udf.task import InterpretedTask, TieredTask, create_udf_task

# Spark reuses its Python workers, so a session outlives a task.
_sessions = LRUCache[Hashable, UdfSession](32)


@dataclass(frozen=True)
class UdfPayload:
    """A function and its run. `spark_types` are those of its columns, if the driver knows them."""

    handle: RunHandle
    shipped: ShippedSpec
    conf: Mapping[str, str]
    spark_types: Sequence[DataType] | None

    @contextmanager
    def open_task(self) -> Iterator[_DeferredTask]:
        with ExitStack() as stack:
            yield (deferred := _DeferredTask(self, stack))
        if isinstance(deferred.task, TieredTask) and deferred.task.tiers.state.native:
            keep_for_reuse(self.shipped.spec)

    def coalesce_batches(self, batches: Iterable[Columns]) -> Iterable[Columns]:
        """Keeps the boundaries of `batches`, which can affect how Spark converts results."""
        row_count = get_batch_row_count(self._read_conf())
        return coalesce_batches(batches, BATCH_BYTES, full_row_count=row_count)

    def check_columns(self, labels: Sequence[str], columns: Columns) -> None:
        """Checks nothing, so that a wrong number of arguments raises Python's TypeError."""

    def create_merger(self) -> tuple[KernelSpec, StateMerger]:
        return self.shipped.spec.state_spec, self.shipped.spec.merge_states

    def create_task(
        self, arrow_types: Sequence[pa.DataType], handle: RunHandle, info: TaskInfo
    ) -> InterpretedTask:
        """Returns a task for columns of `arrow_types`, which reports nothing until entered."""
        spec = self.shipped.spec
        if spec.positional_names:  # a SQL function learns its number of arguments only here
            spec = replace(spec, keywords=spec.find_keywords(len(arrow_types)))
        conversions = create_conversions(spec, arrow_types, self._read_conf(), self.spark_types)
        session = find_or_create_session(
            _sessions,
            handle.run_id,
            spec,
            conversions.input_types,
            handle.settings,
            handle.create_client,
        )
        if session:
            session.apply_plan(handle.plan)
        return create_udf_task(session, spec, conversions, handle.settings, info)

    def _read_conf(self) -> dict[str, str]:
        """Prefers the action's settings, which may be newer than those of the DataFrame's plan."""
        context = TaskContext.get()
        assert context
        return {
            key: value
            for key in CONVERSION_DEFAULTS
            if (value := context.getLocalProperty(key) or self.conf.get(key))
        }


class _DeferredTask:
    """Starts the task at its first batch, which gives the types of the columns."""

    def __init__(self, payload: UdfPayload, stack: ExitStack) -> None:
        self._payload, self._stack = payload, stack
        self.settings, self.state_spec = payload.handle.settings, payload.shipped.spec.state_spec
        self.is_column_form = False
        self.task: InterpretedTask | None = None

    def map_columns(self, columns: Sequence[pa.Array], names: Sequence[str]) -> Iterator[pa.Array]:
        return self._get_task(columns).map_columns(columns)

    def reduce_rows(
        self,
        columns: Sequence[pa.Array],
        names: Sequence[str],
        states: Mapping[str, Array],
        groups: Array | None,
    ) -> None:
        self._get_task(columns).reduce_rows(columns, names, states, groups)

    def _get_task(self, columns: Sequence[pa.Array]) -> InterpretedTask:
        if self.task is None:
            create_task = partial(self._payload.create_task, [column.type for column in columns])
            self.task = self._stack.enter_context(self._payload.handle.open_task(create_task))
        return self.task
