"""What the UDFs of one Spark task share: the settings, and the channels to their master."""

import os
import re
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import msgspec
from cachetools import TTLCache
from pyspark.taskcontext import TaskContext

from iodc_spark.model.combination import compute_digest
from iodc_spark.model.messages import Report, RunRequest
from iodc_spark.model.settings import SPARK_PREFIX, read_settings, select_job_conf
from iodc_spark.spark.hook.discovery import describe_discovered_udf
from iodc_spark.spark.hook.driver_info import DriverInfo
from iodc_spark.system.users import get_user_name
from iodc_spark.worker.session import TaskInfo
from iodc_spark.worker.tuning.listener_client import ListenerClient
from iodc_spark.worker.udf.session import UdfSession
from iodc_spark.worker.udf.spec import UdfSpec
from iodc_spark_hook import DRIVER_VARIABLE, send_to_driver

# Spark reuses its Python workers, so a session outlives a task. It may hold a large function.
_sessions: TTLCache[Hashable, tuple[UdfSession, RunRequest], float] = TTLCache(256, ttl=600)
_CONNECT_TAG = re.compile(r"SparkConnect_OperationTag_User_(.*?)_Session_([\da-f-]{36})")


@lru_cache(maxsize=1)
def _decode_driver_info(text: str) -> DriverInfo | None:
    return msgspec.json.decode(text, type=DriverInfo) if text else None


class TaskSetup:
    """Reads the current task's context. Raises `SettingError` for an invalid setting."""

    def __init__(self) -> None:
        context: Any = TaskContext.get()
        self._properties: dict[str, str] = context._localProperties
        self._driver = driver = _decode_driver_info(os.environ.get(DRIVER_VARIABLE, ""))
        conf = {key: text for key, text in self._properties.items() if key.startswith(SPARK_PREFIX)}
        if driver:
            has_session = "spark.sql.execution.id" in self._properties
            conf = driver.environment_conf | ({} if has_session else driver.startup_conf) | conf
        self._conf, self.settings = conf, read_settings(conf)
        self.info = TaskInfo(context.stageId(), context.partitionId(), context.attemptNumber())
        self._requests: dict[str, RunRequest] = {}  # by run

    def find_session(self, spec: UdfSpec, input_types: str) -> UdfSession:
        """Returns this worker's session for `spec`, which starts on first use."""
        app_id, app_name, user_name = self._identify_application()
        run_name = compute_digest(app_id, spec.key, self.settings.id)
        # A session's totals are those of one sender, so each copy within a task has its own.
        key = run_name, input_types, spec.copy_index
        if (entry := _sessions.get(key)) is None:
            conf, target = select_job_conf(self._conf), describe_discovered_udf(spec)
            request = RunRequest.from_target(target, app_id, app_name, user_name, conf)
            client = self._create_client(request)
            entry = UdfSession(run_name, spec, input_types, self.settings, client), request
        _sessions[key] = entry
        session, self._requests[run_name] = entry
        return session

    def send_report(self, report: Report | None) -> None:
        """Sends a successful task's closing report, unless its client already has."""
        if report and self._driver and not self.settings.master:
            request = self._requests[report.run]
            send_to_driver(
                msgspec.json.encode(msgspec.structs.replace(report, run_request=request))
            )

    def _create_client(self, request: RunRequest) -> ListenerClient:
        if self.settings.master:
            return ListenerClient.from_settings(self.settings, request)
        return ListenerClient.from_address(self._driver.address if self._driver else None, request)

    def _identify_application(self) -> tuple[str, str, str]:
        """Returns the id, the name and the user of the application, or of the Connect session."""
        get_property = self._properties.get
        user_name = os.environ.get("SPARK_USER") or get_user_name()
        if self._driver:
            return self._driver.app_id, self._driver.app_name, user_name
        app_name = get_property("spark.app.name", "")
        if tag := _CONNECT_TAG.search(get_property("spark.job.tags", "")):
            return tag[2], app_name, tag[1] or user_name
        return get_property("spark.app.id", "unknown"), app_name, user_name
