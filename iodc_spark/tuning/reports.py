"""Converts workers' cumulative reports to increments, and limits the rate of reports."""

from collections import Counter
from typing import NamedTuple

import msgspec
from cachetools import FIFOCache

from iodc_spark.model.fallbacks import Fallback
from iodc_spark.model.messages import USAGE_COUNTERS, BuildUsage, Report

MAX_REPORTS_PER_SECOND = 200
_MAX_SENDERS = 50_000


class ReportDelta(NamedTuple):
    """The change in a sender's counters since its previous report."""

    usage: list[BuildUsage]
    finished_task_count: int
    current_task_records: int
    native_records: int  # of a Python UDF
    fallbacks: Counter[Fallback]


class ReportTracker:
    """Keeps each sender's latest report, and sets the interval between reports."""

    def __init__(self, min_poll_seconds: float) -> None:
        self._latest_reports = FIFOCache[str, Report](_MAX_SENDERS)
        self._last_poll_times: dict[str, float] = {}  # by sender
        self._expired_at = 0.0
        self.poll_seconds = self._min_poll_seconds = min_poll_seconds

    def compute_delta(self, report: Report) -> ReportDelta | None:
        """Records `report` and returns its increments, or None if it is repeated or late."""
        previous: Report | None = self._latest_reports.get(report.sender)
        if previous and report.sequence <= previous.sequence:
            return None
        self._latest_reports[report.sender] = msgspec.structs.replace(
            report, space=None, trials=[], run_request=None
        )
        increments = []
        # A worker lists its builds in order of first use, so indexes match between reports.
        for index, total in enumerate(report.usage):
            old = previous.usage[index] if previous and index < len(previous.usage) else None
            old = old or BuildUsage({})
            if total != old:
                changes = (getattr(total, name) - getattr(old, name) for name in USAGE_COUNTERS)
                increments.append(BuildUsage(total.choices, total.binary, *changes))
        return ReportDelta(
            increments,
            report.finished_task_count - (previous.finished_task_count if previous else 0),
            report.current_task_records - (previous.current_task_records if previous else 0),
            _count_native_records(report) - _count_native_records(previous),
            _count_fallbacks(report) - _count_fallbacks(previous),
        )

    def skip_counted_totals(self, report: Report) -> None:
        """Counts a new sender from `report` on, since an earlier master has logged its totals."""
        if report.sender not in self._latest_reports:
            earlier = msgspec.structs.replace(report, sequence=report.sequence - 1)
            self._latest_reports[report.sender] = earlier

    def record_poll(self, sender: str, now: float) -> None:
        """Updates `poll_seconds`, so that the active senders stay within the maximum rate."""
        self._last_poll_times[sender] = now
        if now - self._expired_at > self.poll_seconds:
            cutoff = now - 3 * self.poll_seconds
            self._last_poll_times = {s: t for s, t in self._last_poll_times.items() if t > cutoff}
            self._expired_at = now
        rate_limit_seconds = len(self._last_poll_times) / MAX_REPORTS_PER_SECOND
        self.poll_seconds = max(self._min_poll_seconds, rate_limit_seconds)


def _count_native_records(report: Report | None) -> int:
    return report.udf.native_records if report and report.udf else 0


def _count_fallbacks(report: Report | None) -> Counter[Fallback]:
    counts = report.udf.fallbacks if report and report.udf else []
    return Counter({count.fallback: count.records for count in counts})
