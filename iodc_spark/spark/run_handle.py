"""What a task of any kind of target needs in order to take part in a tuning run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import msgspec
from pyspark.accumulators import AccumulatorParam
from pyspark.taskcontext import TaskContext

from iodc_spark.model.combination import compute_digest
from iodc_spark.model.framing import ListenerAddress
from iodc_spark.model.messages import Plan, Report, RunRequest
from iodc_spark.model.settings import SPARK_PREFIX, Settings
from iodc_spark.worker.session import TaskInfo
from iodc_spark.worker.tuning.listener_client import ListenerClient


class ReportingTask(Protocol):
    """A task that has a `closing_report` after its `with` block, if tuning is on."""

    @property
    def closing_report(self) -> Report | None: ...

    def __enter__(self) -> object: ...

    def __exit__(self, error_type: type[BaseException] | None, /, *details: object) -> None: ...


@dataclass(frozen=True)
class RunHandle:
    """The run's opening plan, and the two channels back to its master. It is sent with tasks."""

    run_id: str
    target_key: str
    settings: Settings
    plan: Plan = field(default_factory=Plan)
    address: ListenerAddress | None = None
    accumulator: Any = None
    stage_records: int = 0
    request: RunRequest | None = None  # if the master is an `iodc master`

    @classmethod
    def create_disabled(cls, target_key: str, settings: Settings) -> RunHandle:
        """Returns a handle whose tasks run the baseline and report nothing."""
        settings = replace(settings, enabled=False)
        return cls(compute_digest(target_key, settings.id), target_key, settings)

    def create_client(self) -> ListenerClient:
        """Returns a new connection to the run's master."""
        if self.request is None:
            return ListenerClient.from_address(self.address)
        # A Connect server hides a setting with "secret" in its name from clients, but not tasks.
        context = TaskContext.get()
        path = context.getLocalProperty(f"{SPARK_PREFIX}master_secret_file") if context else None
        settings = replace(self.settings, master_secret_file=path) if path else self.settings
        return ListenerClient.from_settings(settings, self.request)

    @contextmanager
    def open_task[T: ReportingTask](
        self, create_task: Callable[[RunHandle, TaskInfo], T]
    ) -> Iterator[T]:
        """Yields a task for the current Spark task, and sends its closing report."""
        context = TaskContext.get()
        assert context
        position = context.stageId(), context.partitionId(), context.attemptNumber()
        info = TaskInfo(*position, self.stage_records, _has_setting(context, "frozen", "true"))
        is_disabled = _has_setting(context, "enabled", "false")
        handle = self.create_disabled(self.target_key, self.settings) if is_disabled else self
        with (task := create_task(handle, info)):
            yield task
        if task.closing_report and self.accumulator:
            self.accumulator.add([msgspec.json.encode(task.closing_report)])


def _has_setting(context: TaskContext, name: str, value: str) -> bool:
    """Checks the action's settings, which may be newer than those of the DataFrame's plan."""
    return (context.getLocalProperty(SPARK_PREFIX + name) or "").strip().lower() == value


class ReportAccumulatorParam(AccumulatorParam[Any]):
    """In a task the value is a list. On the driver it is the `SparkDriver`, which keeps nothing."""

    def zero(self, value: Any) -> list[bytes]:
        return []

    def addInPlace(self, value1: Any, value2: list[bytes]) -> Any:
        value1.extend(value2)
        return value1
