"""Estimates how many records a run has yet to process."""

from collections.abc import Callable
from dataclasses import dataclass, field

from iodc_spark.model.messages import Report
from iodc_spark.tuning.budget import StageSize
from iodc_spark.tuning.reports import ReportDelta

_STAGE_TIMEOUT_SECONDS = 5.0  # with no report, after which a stage counts as finished
_MAX_STAGES = 32
_MIN_QUERY_AGE_SECONDS = 0.3  # a shorter stage is not worth the time of a query to Spark


@dataclass
class _StageProgress:
    started_at: float
    reported_at: float = 0.0
    total_records: int = 0  # according to the workers; 0 if unknown
    processed_records: int = 0
    finished_task_count: int = 0
    finished_task_records: int = 0
    max_running_task_records: int = 0
    size: StageSize | None = None  # None until Spark has been queried


@dataclass
class RemainingWorkEstimator:
    """Extrapolates from the running stages, the size that the user declared, or earlier runs."""

    get_stage_size: Callable[[int], StageSize]
    earlier_records: int = 0  # in the smallest recent run
    expected_records: int = 0  # from `Kernel.expect`
    record_count: int = 0  # processed so far
    _stages: dict[int, _StageProgress] = field(default_factory=dict)
    _has_finished_task: bool = False

    def add_report(self, report: Report, delta: ReportDelta, now: float) -> None:
        """Updates the progress of the report's stage. `delta` holds the report's increments."""
        if report.stage not in self._stages and len(self._stages) >= _MAX_STAGES:
            del self._stages[min(self._stages, key=lambda id_: self._stages[id_].reported_at)]
        record_count = sum(usage.records for usage in delta.usage)
        stage = self._stages.setdefault(report.stage, _StageProgress(now))
        stage.reported_at, stage.total_records = now, report.stage_records
        stage.processed_records += record_count
        stage.finished_task_count += delta.finished_task_count
        stage.finished_task_records += record_count - delta.current_task_records
        stage.max_running_task_records = max(
            stage.max_running_task_records, report.current_task_records
        )
        self.record_count += record_count
        self._has_finished_task |= delta.finished_task_count > 0

    def estimate_records(self, now: float, poll_seconds: float) -> float:
        """Returns the number of records left. It may query Spark."""
        cutoff = now - max(_STAGE_TIMEOUT_SECONDS, 3 * poll_seconds)
        stages = self._stages = {i: s for i, s in self._stages.items() if s.reported_at > cutoff}
        in_stages = sum(self._estimate_stage(id_, stage, now) for id_, stage in stages.items())
        has_stage_sizes = self._has_finished_task or any(s.total_records for s in stages.values())
        total_records = self.expected_records or (0 if has_stage_sizes else self.earlier_records)
        return max(in_stages, total_records - self.record_count)

    @property
    def is_size_known(self) -> bool:
        """Whether the estimate is based on a count, and is not a lower bound that will grow."""
        return bool(self.expected_records) or any(
            stage.total_records
            or (stage.size and (stage.size.record_count or stage.finished_task_count))
            for stage in self._stages.values()
        )

    def _estimate_stage(self, stage_id: int, stage: _StageProgress, now: float) -> float:
        is_worth_query = now > stage.started_at + _MIN_QUERY_AGE_SECONDS
        if not stage.total_records and stage.size is None and is_worth_query:
            stage.size = self.get_stage_size(stage_id)
        size = stage.size or StageSize()
        task_records = (
            stage.finished_task_records / stage.finished_task_count
            if stage.finished_task_count
            else stage.max_running_task_records
        )
        total_records = stage.total_records or size.record_count or task_records * size.task_count
        return max(total_records - stage.processed_records, 0)
