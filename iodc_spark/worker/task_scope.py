"""The start and the end of a kernel's task."""

from iodc_spark.model.messages import Report
from iodc_spark.worker.kernel_session import KernelSession, LoadedKernel
from iodc_spark.worker.session import TaskInfo
from iodc_spark.worker.task_metrics import TaskMetrics
from iodc_spark.worker.tuning.reporter import TaskReporter
lazy from iodc_spark.worker.colocation.throttling import ColocatedTaskMetrics


class TaskScope:
    """A task's metrics and reports. It reports to the master only once entered."""

    def __init__(self, session: KernelSession, info: TaskInfo, loaded: LoadedKernel) -> None:
        """`loaded` is the build to which time is attributed at first."""
        is_colocated = session.settings.flux or session.settings.dmi
        self.throttled = ColocatedTaskMetrics(session, loaded) if is_colocated else None
        self.metrics: TaskMetrics[LoadedKernel] = self.throttled or TaskMetrics(session, loaded)
        # A `KernelTask` replaces it with an agent, which also tunes.
        self.reporter = TaskReporter(session, info, self.metrics)
        self._session = session
        self.info, self._is_tuning = info, session.settings.enabled
        # A retry runs the plain baseline, in case an optimization was the cause.
        self.may_memoize = self._is_tuning and session.settings.memoize and not info.attempt
        self.closing_report: Report | None = None

    def start_task(self) -> None:
        if self.throttled:
            self.throttled.install_pause_hook()
        if self._is_tuning:
            self.reporter.start_task()

    def finish_task(self, succeeded: bool) -> None:
        if self.throttled:
            self.throttled.close()
        if self.info.partition is None:  # on Spark, the stage's next task reuses them
            self._session.clear_memoized_results()
        if self._is_tuning:
            self.closing_report = self.reporter.finish_task(succeeded)
