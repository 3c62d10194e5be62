"""Runs kernels in this process, without Spark, on the best known build."""

import itertools
import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow as pa
from cachetools import LRUCache

from iodc_spark.driver.kernel_info import describe_kernel, describe_udf
from iodc_spark.driver.tuning_run import ApplicationInfo, RunRegistry, TuningRun
from iodc_spark.model.kernel_spec import KernelSpec
from iodc_spark.model.log_schema import Origin
from iodc_spark.model.settings import Settings
from iodc_spark.model.target import TargetInfo
from iodc_spark.tuning.policy import KernelPolicy
from iodc_spark.worker.arrow.outputs import MAX_BATCH_BYTES, get_result_fields, get_result_type
from iodc_spark.worker.kernel_session import KernelSession
from iodc_spark.worker.reduce import PartitionReducer, ReducingTask, to_state_arrays
from iodc_spark.worker.session import TaskInfo
from iodc_spark.worker.task import KernelTask
from iodc_spark.worker.tuning.listener_client import ListenerClient
from iodc_spark.worker.udf.interpreter import Conversions
from iodc_spark.worker.udf.session import UdfSession, find_or_create_session
from iodc_spark.worker.udf.spec import UdfSpec
from iodc_spark.worker.udf.task import InterpretedTask, create_udf_task

type _Batches = Iterator[list[pa.Array]]

_MAX_SESSIONS = 64
_GROUP_BYTES = 32 << 20


class _ThreadState(threading.local):
    """A session is not thread-safe, so each thread has its own."""

    def __init__(self) -> None:
        self.sessions = LRUCache[str, KernelSession](_MAX_SESSIONS)
        self.udf_sessions = LRUCache[Hashable, UdfSession](_MAX_SESSIONS)


_registry = RunRegistry(ApplicationInfo("", Path(sys.argv[0]).name))
_stage_ids = itertools.count()
_thread_state = _ThreadState()


def run_kernel(
    spec: KernelSpec, settings: Settings, table: pa.Table, names: Sequence[str]
) -> pa.Array | pa.Table:
    """Returns a map's results or a reduce's states. `table` has the kernel's columns, in order."""
    with open_task(spec, settings, Origin.RUN) as (task, _):
        if spec.layout.is_reduction:
            return _reduce_batches(task, _iterate_batches(table), names)
        return _map_batches(task, _iterate_batches(table), names, partial(get_result_type, spec))


def run_udf(
    spec: UdfSpec, conversions: Conversions, settings: Settings, table: pa.Table
) -> pa.Array | pa.Table:
    """The equivalent of `run_kernel` for a Python function."""
    batches = _regroup_batches(table, conversions.batch_row_count)
    with open_udf_task(spec, conversions, settings, Origin.RUN) as (task, _):
        if conversions.result_field is None:
            return _reduce_batches(task, batches, ())
        result_type = conversions.result_field.type
        return _map_batches(task, batches, (), lambda: result_type)


def _iterate_batches(table: pa.Table) -> _Batches:
    return (batch.columns for batch in table.to_batches() if batch.num_rows)


def _regroup_batches(table: pa.Table, batch_row_count: int) -> _Batches:
    """Yields multiples of `batch_row_count` rows, however the table is divided into chunks."""
    group_count = max(table.get_total_buffer_size() // _GROUP_BYTES, 1)
    size = max(-(-len(table) // (group_count * batch_row_count)), 1) * batch_row_count
    for start in range(0, len(table), size):
        yield from _iterate_batches(table.slice(start, size).combine_chunks())


def _map_batches(
    task: KernelTask | InterpretedTask,
    batches: _Batches,
    names: Sequence[str],
    get_type: Callable[[], pa.DataType],
) -> pa.Array:
    chunks = [chunk for columns in batches for chunk in task.map_columns(columns, names)]
    if len(chunks) == 1:
        return chunks[0]
    results = pa.chunked_array(chunks, get_type())
    return results if results.nbytes > MAX_BATCH_BYTES else results.combine_chunks()


def _reduce_batches(task: ReducingTask, batches: _Batches, names: Sequence[str]) -> pa.Table:
    reducer = PartitionReducer(task, names)
    for columns in batches:
        reducer.add_rows(columns)
    names = [field.name for field in get_result_fields(task.state_spec)]
    return pa.table(to_state_arrays(task.state_spec, reducer.states), names)


@contextmanager
def open_task(
    spec: KernelSpec, settings: Settings, origin: Origin
) -> Iterator[tuple[KernelTask, TuningRun | None]]:
    """Yields a task whose master is in this process, and its run, or None if tuning is off."""
    run = _find_run(spec.key, partial(describe_kernel, spec), settings)
    key = run.id if run else f"{settings.id} {spec.key}"
    if (session := _thread_state.sessions.get(key)) is None:
        session = KernelSession(run.id if run else "", spec, settings, _create_client(run))
        _thread_state.sessions[key] = session
    _set_origin(run, session, origin)
    with _enter_task(KernelTask(session, spec, TaskInfo(next(_stage_ids))), run) as task:
        yield task, run


@contextmanager
def open_udf_task(
    spec: UdfSpec, conversions: Conversions, settings: Settings, origin: Origin
) -> Iterator[tuple[InterpretedTask, TuningRun | None]]:
    """The equivalent of `open_task` for a Python function."""
    run = _find_run(spec.key, partial(describe_udf, spec), settings)
    session = find_or_create_session(
        _thread_state.udf_sessions,
        run.id if run else "",
        spec,
        conversions.input_types,
        settings,
        partial(_create_client, run),
    )
    if session:
        _set_origin(run, session, origin)
    info = TaskInfo(next(_stage_ids))
    with _enter_task(create_udf_task(session, spec, conversions, settings, info), run) as task:
        yield task, run


def _find_run(
    key: str, describe_target: Callable[[], TargetInfo], settings: Settings
) -> TuningRun | None:
    if not settings.enabled:
        return None
    return _registry.get_run(key, describe_target, KernelPolicy(), settings)


def _create_client(run: TuningRun | None) -> ListenerClient:
    return ListenerClient(run.exchange_report if run else None, in_process=True)


def _set_origin(run: TuningRun | None, session: KernelSession, origin: Origin) -> None:
    if run and session.origin != origin:
        with run as master:  # entering first accepts the deferred report, under its own origin
            master.set_origin(origin)
        session.origin = origin.value


@contextmanager
def _enter_task[T: KernelTask | InterpretedTask](task: T, run: TuningRun | None) -> Iterator[T]:
    try:
        with task:
            yield task
    finally:
        if run and task.closing_report:
            run.defer_report(task.closing_report)


def close_runs() -> None:
    """Ends every run, as the end of the process would. The next call reads the store again."""
    _registry.close()
