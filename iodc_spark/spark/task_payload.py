"""What Spark sends to each task of a kernel, and how the task starts from it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from cachetools import LRUCache

from iodc_spark.model.kernel_spec import Array, KernelSpec
from iodc_spark.model.layout import Form, Role
from iodc_spark.spark.coalesce import Columns, coalesce_batches
from iodc_spark.spark.run_handle import RunHandle
from iodc_spark.system.guarded_memory import copy_read_only
from iodc_spark.worker.arrow import inputs
from iodc_spark.worker.kernel_session import KernelSession
from iodc_spark.worker.reduce import ReducingTask, StateMerger
from iodc_spark.worker.session import TaskInfo
from iodc_spark.worker.task import KernelTask

# By run id. Spark reuses its Python workers, so a session outlives a task.
_sessions = LRUCache[str, KernelSession](32)


class PartitionTask(ReducingTask, Protocol):
    """Runs a C kernel or a Python UDF on the batches of one partition."""

    is_column_form: bool

    def map_columns(self, columns: Sequence[pa.Array], names: Sequence[str]) -> Iterator[pa.Array]:
        """Yields the results of one batch, in one or more chunks."""


class Payload(Protocol):
    """What the partition functions need of a C kernel or a Python UDF."""

    def open_task(self) -> AbstractContextManager[PartitionTask]:
        """Returns the context of a task that tunes and reports."""

    def coalesce_batches(self, batches: Iterable[Columns]) -> Iterable[Columns]:
        """Returns the same rows, in the batches that the task should get."""

    def check_columns(self, labels: Sequence[str], columns: Columns) -> None:
        """Raises `ColumnError` if a Column's arguments do not fit the parameters."""

    def create_merger(self) -> tuple[KernelSpec, StateMerger]:
        """Returns the layout of a reduce's states, and the function that merges them."""


@dataclass(frozen=True)
class TaskPayload:
    """A bound kernel and its run. The values of large constants are in `broadcasts`, not `spec`."""

    handle: RunHandle
    spec: KernelSpec
    broadcasts: dict[str, Any]

    def open_task(self) -> AbstractContextManager[KernelTask]:
        return self.handle.open_task(self.create_task)

    def coalesce_batches(self, batches: Iterable[Columns]) -> Iterable[Columns]:
        return coalesce_batches(batches)

    def check_columns(self, labels: Sequence[str], columns: Columns) -> None:
        inputs.check_column_count(self.spec.layout, labels)
        inputs.check_column_types(self.spec.layout, labels, [column.type for column in columns])

    def create_merger(self) -> tuple[KernelSpec, StateMerger]:
        task = self.create_task(self.handle, TaskInfo())  # a merge reports nothing
        return task.spec, task.merge_states

    def create_task(self, handle: RunHandle, info: TaskInfo) -> KernelTask:
        """Returns a task, which reports nothing until it is entered."""
        bound = dict(self.spec.bound)
        for slot in self.spec.layout.slots:
            if slot.name in self.broadcasts:
                values = _read_broadcast(self.broadcasts[slot.name], bound[slot.name].values.dtype)
            elif slot.role is Role.CONSTANT and slot.form is not Form.SCALAR:
                values = copy_read_only(bound[slot.name].values)
            else:
                continue
            bound[slot.name] = bound[slot.name]._replace(values=values)
        if (session := _sessions.get(handle.run_id)) is None:
            client = handle.create_client()
            session = KernelSession(handle.run_id, self.spec, handle.settings, client)
            _sessions[handle.run_id] = session
        session.apply_plan(handle.plan)
        return KernelTask(session, replace(self.spec, bound=bound), info)


def _read_broadcast(broadcast: Any, dtype: Any) -> Array:
    """Returns a guarded copy of the constant, which stays with the broadcast from task to task."""
    if isinstance(broadcast.value, bytes):
        broadcast._value = copy_read_only(np.frombuffer(broadcast.value, dtype))
    values: Array = broadcast.value
    return values
