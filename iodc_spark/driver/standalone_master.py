"""`iodc master`: the master of the applications that have no Python driver."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from iodc_spark.driver.listener import Listener
from iodc_spark.driver.run_directory import RunDirectory
from iodc_spark.driver.tuning_run import ApplicationInfo, RunRegistry, TuningRun
from iodc_spark.model.messages import RunRequest
from iodc_spark.model.settings import read_settings, select_job_conf
from iodc_spark.system.logging_setup import warn_once

# Nothing tells the master that a job has ended, so it goes by the time since the last report.
_FLUSH_AFTER_SECONDS, _CLOSE_AFTER_SECONDS = 2.0, 120.0
_MIN_FLUSH_INTERVAL_SECONDS = 15.0  # so that a stream does not write files at each trigger


@dataclass
class _Application:
    registry: RunRegistry
    open_time: float = field(default_factory=time.monotonic)  # of its latest run
    flush_time: float = -_MIN_FLUSH_INTERVAL_SECONDS


class StandaloneMaster:
    """Serves any number of applications from one store, each with its own budget and tags."""

    def __init__(self, conf: Mapping[str, str], host: str, port: int, key: bytes) -> None:
        """`conf` has the master's own settings. Raises `OSError` if it cannot bind."""
        self._conf, self._lock = conf, threading.Lock()
        self._applications: dict[str, _Application] = {}
        self._directory = RunDirectory(self._open_run)
        self._listener = Listener(
            host, host, port, self._directory.exchange_report, warn_once, key=key
        )
        self.port = self._listener.address.port

    def write_idle_applications(self) -> None:
        """Logs the applications that have stopped reporting, and later closes them."""
        now = time.monotonic()
        with self._lock:
            for app_id, application in list(self._applications.items()):
                runs = application.registry.list_runs()
                report_time = max([application.open_time, *(run.report_time for run in runs)])
                if now > report_time + _CLOSE_AFTER_SECONDS:
                    self._directory.remove_runs(runs)
                    self._applications.pop(app_id).registry.close()
                elif application.flush_time < report_time < now - _FLUSH_AFTER_SECONDS and (
                    now > application.flush_time + _MIN_FLUSH_INTERVAL_SECONDS
                ):
                    application.flush_time = now
                    application.registry.flush()

    def close(self) -> None:
        """Stops listening, and writes what is left."""
        self._listener.close()
        self._directory.wait_until_open()
        with self._lock:
            while self._applications:
                self._applications.popitem()[1].registry.close()

    def _open_run(self, request: RunRequest) -> TuningRun:
        settings = read_settings({**self._conf, **select_job_conf(request.conf)})
        with self._lock:
            for other in self._applications.values():  # so that the run starts from their winners
                other.registry.flush(request.key)
            if request.app_id not in self._applications:
                info = ApplicationInfo(
                    request.app_id, request.app_name, user_name=request.user_name
                )
                self._applications[request.app_id] = _Application(RunRegistry(info))
            application = self._applications[request.app_id]
            application.open_time = time.monotonic()
            return application.registry.get_requested_run(request, settings)
