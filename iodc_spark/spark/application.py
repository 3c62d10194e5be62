"""What the driver keeps for one Spark application: its runs, listener and accumulator."""

import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import msgspec
from pyspark.sql import SparkSession
from pyspark.sql.types import DataType

from iodc_spark.driver.kernel_info import describe_kernel, describe_udf
from iodc_spark.driver.listener import Listener
from iodc_spark.driver.run_directory import RunDirectory
from iodc_spark.driver.tuning_run import ApplicationInfo, RunRegistry, TuningRun
from iodc_spark.model.combination import compute_digest
from iodc_spark.model.framing import MAX_MESSAGE_BYTES, ListenerAddress
from iodc_spark.model.kernel_spec import Array, KernelSpec
from iodc_spark.model.messages import Plan, Report, RunRequest
from iodc_spark.model.settings import Settings, read_settings, select_job_conf
from iodc_spark.model.target import TargetInfo
from iodc_spark.spark.function_shipping import ShippedSpec
from iodc_spark.spark.run_handle import ReportAccumulatorParam, RunHandle
from iodc_spark.spark.session_conf import get_session_conf, is_remote
from iodc_spark.spark.stage_size import estimate_stage_size
from iodc_spark.spark.task_payload import TaskPayload
from iodc_spark.spark.udf_payload import UdfPayload
from iodc_spark.system.logging_setup import logger, warn_once
from iodc_spark.system.users import get_user_name
from iodc_spark.tuning.policy import KernelPolicy, ProgramPolicy, TuningPolicy
from iodc_spark.worker.udf.spec import UdfSpec

# Smaller constants go in the task's closure, which Spark sends with every task.
_MIN_BROADCAST_BYTES = 256 << 10
_MAX_REQUEST_SOURCE_BYTES = MAX_MESSAGE_BYTES // 4  # escapes and source lines add to it

_lock = threading.RLock()
_drivers: dict[str, SparkDriver] = {}


def connect_to_run(
    spark: SparkSession,
    key: str,
    describe_target: Callable[[], TargetInfo],
    policy: TuningPolicy,
    stage_records: int,
    expected_records: int = 0,
) -> RunHandle:
    """Returns the handle for one operation on the target with `key`, starting its run if new."""
    settings = read_settings(conf := get_session_conf(spark))
    logger.setLevel(settings.log_level)
    if not settings.enabled:
        return RunHandle.create_disabled(key, settings)
    if settings.master:
        request = _create_run_request(spark, describe_target(), policy, conf)
        run_name = compute_digest(request.app_id, key, settings.id)
        return RunHandle(run_name, key, settings, stage_records=stage_records, request=request)
    with _lock:
        driver = get_driver(spark)
        run = driver.registry.get_run(key, describe_target, policy, settings)
        return driver.create_handle(run, key, stage_records, expected_records)


def _create_run_request(
    spark: SparkSession, target: TargetInfo, policy: TuningPolicy, conf: Mapping[str, str]
) -> RunRequest:
    """Returns what tasks need in order to open the run at an `iodc master`."""
    if len(target.source_json) > _MAX_REQUEST_SOURCE_BYTES:
        detail = msgspec.json.decode(target.source_json)
        detail["source"]["files"] = dict.fromkeys(detail["source"]["files"])
        target = replace(target, source_json=msgspec.json.encode(detail).decode(), source_lines={})
    application = _get_app_id(spark), _get_app_name(spark), get_user_name()
    request = RunRequest.from_target(target, *application, select_job_conf(conf))
    build_seconds = policy.build_seconds if isinstance(policy, ProgramPolicy) else 0.0
    return msgspec.structs.replace(request, build_seconds=build_seconds)


def create_payload(
    spark: SparkSession,
    spec: KernelSpec | UdfSpec,
    stage_records: int = 0,
    column_types: Sequence[DataType] | None = None,
) -> TaskPayload | UdfPayload:
    """Returns everything that the tasks of one operation on a kernel need."""
    describe_target = (
        partial(describe_udf, spec) if isinstance(spec, UdfSpec) else partial(describe_kernel, spec)
    )
    handle = connect_to_run(
        spark, spec.key, describe_target, KernelPolicy(), stage_records, spec.expected_records
    )
    if isinstance(spec, UdfSpec):
        return UdfPayload(handle, ShippedSpec(spec), get_session_conf(spark), column_types)
    bound, broadcasts = dict(spec.bound), {}
    with _lock:
        for name, buffers in spec.bound.items():
            if buffers.values.nbytes > _MIN_BROADCAST_BYTES and not is_remote(spark):
                broadcasts[name] = get_driver(spark).broadcast_array(buffers.values)
                bound[name] = buffers._replace(values=buffers.values[:0].copy())
    return TaskPayload(handle, replace(spec, bound=bound), broadcasts)


def get_driver(spark: SparkSession) -> SparkDriver:
    """Returns the state of the session's application, creating it on first use."""
    app_id = _get_app_id(spark)
    with _lock:
        if app_id not in _drivers:
            # A process has one SparkContext at a time, so any earlier one has stopped.
            for other_id, driver in list(_drivers.items()):
                if driver.context and not is_remote(spark):
                    _drivers.pop(other_id).close()
            _drivers[app_id] = SparkDriver(spark, app_id)
        return _drivers[app_id]


def end_application(spark: SparkSession) -> None:
    """Ends its runs, as the end of the process would. The next operation reads the store again."""
    with _lock:
        if driver := _drivers.pop(_get_app_id(spark), None):
            driver.close()


def _get_app_id(spark: SparkSession) -> str:
    return str(spark.client._session_id if is_remote(spark) else spark.sparkContext.applicationId)


def _get_app_name(spark: SparkSession) -> str:
    return spark.conf.get("spark.app.name", "") or ""


class SparkDriver:
    """The runs of one Spark application, and the channels by which its tasks report."""

    def __init__(self, spark: SparkSession, app_id: str) -> None:
        self.context = None if is_remote(spark) else spark.sparkContext
        # Each UDF of a stage has a run that asks.
        get_stage_size = lru_cache(maxsize=32)(partial(estimate_stage_size, spark))
        self.registry = RunRegistry(
            ApplicationInfo(app_id, _get_app_name(spark), get_stage_size, self._cancel_stage)
        )
        self._directory = RunDirectory(self._open_requested_run)
        self._spark, self._conf = spark, get_session_conf(spark)
        self._listeners: dict[int, Listener | None] = {}
        self._broadcasts: dict[int, Any] = {}
        self._accumulator = (
            self.context.accumulator(self, ReportAccumulatorParam()) if self.context else None
        )

    def create_handle(
        self, run: TuningRun, key: str, stage_records: int, expected_records: int
    ) -> RunHandle:
        """Returns the handle by which the tasks of one operation reach `run`."""
        if self._directory.add_run(run):
            self._check_store(run.settings)
        plan = run.create_opening_plan(expected_records, receives_reports=self.context is not None)
        address = self.start_listener(run.settings)
        return RunHandle(run.id, key, run.settings, plan, address, self._accumulator, stage_records)

    def start_listener(self, settings: Settings) -> ListenerAddress | None:
        """Returns the listener's address, or None if it is off or cannot bind."""
        port = settings.listener_port
        if self.context is None or port is None:
            return None
        if port not in self._listeners:
            self._listeners[port] = None
            conf = self.context.getConf()
            host = conf.get("spark.driver.host") or "localhost"
            bind_host = conf.get("spark.driver.bindAddress") or host
            if str(self.context.master).partition("[")[0] == "local":  # no other machine takes part
                host = bind_host = "127.0.0.1"
            try:
                self._listeners[port] = Listener(
                    bind_host, host, port, self._exchange_report, self._log_warning
                )
            except OSError as error:
                self._log_warning(
                    f"the listener cannot bind ({error}), so tuning is from run to run only"
                )
        listener = self._listeners[port]
        return listener.address if listener else None

    def extend(self, reports: Iterable[bytes]) -> None:
        """Accepts reports from the accumulator. An exception here would stop the SparkContext."""
        for encoded in reports:
            try:
                self._directory.accept_report(msgspec.json.decode(encoded, type=Report))
            except Exception as error:
                warn_once(f"A task's closing report was dropped: {error!r}")

    def close(self) -> None:
        for listener in filter(None, self._listeners.values()):
            listener.close()
        self._directory.wait_until_open()
        self.registry.close()

    def _open_requested_run(self, request: RunRequest) -> TuningRun:
        """Opens the run of a UDF that the hook has found."""
        with suppress(Exception):  # the context may have stopped since the task reported
            self._conf = get_session_conf(SparkSession._activeSession or self._spark)
            self._check_store(read_settings(self._conf))
        settings = read_settings(self._conf | select_job_conf(request.conf))
        return self.registry.get_requested_run(request, settings)

    def _check_store(self, settings: Settings) -> None:
        conf = self.context.getConf() if self.context else None
        if conf and not settings.store and conf.get("spark.submit.deployMode") == "cluster":
            warn_once(
                f"The store is {settings.store_location}, on a driver that the cluster will"
                " discard, so every run will start from nothing. Set spark.iodc.store to a shared"
                " location."
            )

    def broadcast_array(self, values: Array) -> Any:
        """Returns the broadcast of `values`, which all operations on that array share."""
        assert self.context
        if id(values) not in self._broadcasts:
            self._broadcasts[id(values)] = self.context.broadcast(values.tobytes())
            weakref.finalize(values, self._broadcasts.pop, id(values))
        return self._broadcasts[id(values)]

    def _exchange_report(self, report: Report) -> Plan:
        return self._directory.exchange_report(report)

    def _log_warning(self, detail: str) -> None:
        for run in self._directory.list_runs()[-1:]:
            run.log_warning(detail)

    def _cancel_stage(self, stage: int, reason: str) -> None:
        with suppress(Exception):
            assert self.context
            self.context._jsc.sc().cancelStage(stage, reason)
