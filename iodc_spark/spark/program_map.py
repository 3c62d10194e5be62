"""`Program.map` as a Spark plan. The caller supplies the task that processes each row."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Protocol

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import BinaryType, StringType, StructField

from iodc_spark.errors import ColumnError
from iodc_spark.model.messages import Plan
from iodc_spark.model.settings import Settings
from iodc_spark.model.target import TargetInfo
from iodc_spark.spark.application import connect_to_run
from iodc_spark.spark.data_source import (
    BatchDecoder,
    Batches,
    ColumnOrName,
    SparkData,
    get_column_label,
    map_in_arrow,
    project_columns,
)
from iodc_spark.spark.operators import plan_output_columns
from iodc_spark.spark.run_handle import ReportingTask, RunHandle
from iodc_spark.tuning.policy import TuningPolicy
from iodc_spark.worker.session import TaskInfo
from iodc_spark.worker.tuning.listener_client import ListenerClient

# Results are sent as they are ready, so that a `limit` ends early and outputs do not accumulate.
_MAX_BUFFERED_BYTES, _MAX_BUFFERED_SECONDS = 16 << 20, 0.5


class RowTask(ReportingTask, Protocol):
    """A task that maps bytes to bytes."""

    def process_row(self, row: bytes | None) -> bytes | None: ...


TaskFactory = Callable[[str, Settings, Callable[[], ListenerClient], Plan, TaskInfo], RowTask]


def map_rows(
    target: TargetInfo,
    policy: TuningPolicy,
    create_task: TaskFactory,
    data: SparkData,
    column: ColumnOrName,
    into: str,
    keep: Sequence[str] | None,
) -> DataFrame:
    """Returns the `keep` columns of `data`, with the program's output for `column` as `into`."""
    kept_names, result_index = plan_output_columns(data, into, keep)
    name, source = get_column_label(column), project_columns(data, [column, *kept_names])
    input_field, *fields = source.fields
    if not isinstance(input_field.dataType, BinaryType | StringType):
        raise ColumnError(
            f"program {target.name}: column `{name}` is {input_field.dataType.simpleString()}, but"
            " a program takes binary or string.\nCast it, or encode it: F.to_json, for example."
        )
    fields.insert(result_index, StructField(into, BinaryType()))
    spark = source.frame.sparkSession
    handle = connect_to_run(spark, target.key, lambda: target, policy, source.row_count)
    arguments = handle, create_task, source.decoder, source.batch_indexes, result_index
    return map_in_arrow(source.frame, partial(_map_partition, *arguments), fields)


def _map_partition(
    handle: RunHandle,
    create_task: TaskFactory,
    decode: BatchDecoder,
    column_indexes: Sequence[int],
    result_index: int,
    batches: Batches,
) -> Iterator[list[pa.Array]]:
    """`column_indexes` locates the program's input, and then the kept columns."""

    def start_task(run: RunHandle, info: TaskInfo) -> RowTask:
        return create_task(run.run_id, run.settings, run.create_client, run.plan, info)

    with handle.open_task(start_task) as task:
        for decoded in decode(batches):
            rows, *other_columns = (decoded[index] for index in column_indexes)
            outputs: list[bytes | None] = []
            byte_count, start_time = 0, time.monotonic()
            for end, row in enumerate(rows, 1):
                outputs.append(task.process_row(row.as_buffer() if row.is_valid else None))
                byte_count += len(outputs[-1] or b"")
                is_overdue = time.monotonic() > start_time + _MAX_BUFFERED_SECONDS
                if end == len(rows) or byte_count > _MAX_BUFFERED_BYTES or is_overdue:
                    columns = [each[end - len(outputs) : end] for each in other_columns]
                    columns.insert(result_index, pa.array(outputs, pa.binary()))
                    yield columns
                    outputs, byte_count, start_time = [], 0, time.monotonic()
