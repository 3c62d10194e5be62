"""The partition functions that Spark's Python workers run. They import no driver module."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack

import pyarrow as pa
from pyspark.taskcontext import TaskContext

from iodc_spark.spark.coalesce import Columns
from iodc_spark.spark.gc_freeze import freeze_after_imports
from iodc_spark.spark.task_end import call_at_task_end
from iodc_spark.spark.task_payload import Payload
from iodc_spark.worker import aggregate, reduce
from iodc_spark.worker.arrow.arrays import flatten_lists
from iodc_spark.worker.call_frame import create_initial_states
from iodc_spark.worker.udf.tracebacks import TracebackTrimmer

BatchDecoder = Callable[[Iterable[pa.RecordBatch]], Iterator[Columns]]


def map_partition(
    payload: Payload,
    decoder: BatchDecoder,
    names: Sequence[str],
    batch_indexes: Sequence[int],
    result_index: int,
    batches: Iterable[pa.RecordBatch],
) -> Iterator[Columns]:
    """Yields the pass-through columns, with the kernel's result inserted at `result_index`.

    `batch_indexes` locates the kernel's columns in a decoded batch, then the pass-through ones.
    """
    with payload.open_task() as task:
        for decoded in payload.coalesce_batches(decoder(batches)):
            columns, start = [decoded[index] for index in batch_indexes], 0
            for result in task.map_columns(columns[: len(names)], names):
                passthrough = [column.slice(start, len(result)) for column in columns[len(names) :]]
                start += len(result)
                yield [*passthrough[:result_index], result, *passthrough[result_index:]]


def evaluate_udf_partition(
    payload: Payload,
    names: Sequence[str],
    batches: Iterable[pa.Array | tuple[pa.Array, ...]],
    *,
    is_column_form: bool,
) -> Iterator[pa.Array]:
    """Yields the results of a map that runs as a UDF. Checks types on the first batch."""
    with TracebackTrimmer(), payload.open_task() as task:
        task.is_column_form = is_column_form
        column_lists = (list(batch) if isinstance(batch, tuple) else [batch] for batch in batches)
        for batch_number, columns in enumerate(payload.coalesce_batches(column_lists)):
            if not batch_number:
                labels = _check_arguments(payload, names, columns)
            yield from task.map_columns(columns, labels)
    freeze_after_imports()


def aggregate_partition(
    payload: Payload, names: Sequence[str], batches: Iterable[pa.Array]
) -> Iterator[pa.Array]:
    """Yields the result for each list in `batches`, whose items are structs of the arguments."""
    with TracebackTrimmer(), payload.open_task() as task:
        column_lists = ([batch] for batch in batches)
        for batch_number, (lists,) in enumerate(payload.coalesce_batches(column_lists)):
            rows, offsets = flatten_lists(lists)
            columns = rows.flatten()
            if not batch_number:
                labels = _check_arguments(payload, names, columns)
            yield from aggregate.fold_groups(task, columns, labels, offsets)
    freeze_after_imports()


class FrameEvaluator:
    """Evaluates an aggregate UDF, which Spark calls for each frame. Each task unpickles its own."""

    def __init__(self, payload: Payload, names: Sequence[str]) -> None:
        self._payload, self._names = payload, names
        self._reducer: aggregate.FrameReducer | None = None

    def evaluate_frame(self, columns: Sequence[pa.Array]) -> pa.Scalar:
        """Returns the result for the rows of `columns`. The first call starts the task."""
        try:
            if self._reducer is None:
                self._stack = ExitStack()
                self._reducer = self._start_task(list(columns))
            return self._reducer.fold_frame(columns)
        except BaseException:
            with TracebackTrimmer(), self._stack:  # ends the task as a failed one
                raise

    def _start_task(self, columns: Columns) -> aggregate.FrameReducer:
        labels = _check_arguments(self._payload, self._names, columns)
        task = self._stack.enter_context(self._payload.open_task())
        # A Python function's task starts at its first batch, and takes the `TaskContext` then.
        empty_columns = [column.slice(0, 0) for column in columns]
        task.reduce_rows(empty_columns, labels, create_initial_states(task.state_spec), None)
        call_at_task_end(self._stack.close)
        return aggregate.FrameReducer(task, labels)


def _check_arguments(payload: Payload, names: Sequence[str], columns: Columns) -> Sequence[str]:
    """Checks the arguments of a UDF, and returns their labels. A SQL function has no `names`."""
    labels = names or [f"argument {number}" for number in range(1, len(columns) + 1)]
    payload.check_columns(labels, columns)
    return labels


def reduce_partition(
    payload: Payload,
    decoder: BatchDecoder,
    names: Sequence[str],
    batch_indexes: Sequence[int],
    batches: Iterable[pa.RecordBatch],
) -> Iterator[Columns]:
    """Yields the keys and the partial states of one partition.

    `batch_indexes` locates the kernel's columns in a decoded batch, then the keys.
    """
    context, is_keyed, has_rows = TaskContext.get(), len(batch_indexes) > len(names), False
    assert context
    with payload.open_task() as task:
        reducer = reduce.PartitionReducer(task, names, context.partitionId())
        for decoded in payload.coalesce_batches(decoder(batches)):
            columns, has_rows = [decoded[index] for index in batch_indexes], True
            if is_keyed:
                yield from reducer.add_keyed_rows(columns[len(names) :], columns[: len(names)])
            else:
                reducer.add_rows(columns)
        if is_keyed:
            yield from reducer.flush_keyed_states()
        elif has_rows:
            yield [reducer.serialize_partials()]


def merge_partition(
    payload: Payload, batches: Iterable[pa.RecordBatch], *, is_final: bool
) -> Iterator[Columns]:
    """Merges the sorted list of partial states in each row's last column.

    Yields the keys, and the state columns if `is_final`, or else one partial state.
    """
    spec, merge_states = payload.create_merger()
    for batch in batches:
        *keys, partials = batch.columns
        sort_keys, states = reduce.merge_partials(spec, merge_states, partials)
        merged = (
            reduce.to_state_arrays(spec, states)
            if is_final
            else [reduce.serialize_states(sort_keys, states)]
        )
        yield [*keys, *merged]
