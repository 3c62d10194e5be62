"""A service's progress over time, and the effect of one burst of batch work on it."""

import statistics
from bisect import bisect_right
from collections import deque
from typing import NamedTuple

import numpy as np

_RECENT_INTERVAL_COUNT = 9


class ProgressTrace:
    """A time series of an increasing counter, with one point for each observed change."""

    def __init__(self, start: float) -> None:
        self._times, self._counts = [start], [0.0]
        self._intervals: deque[float] = deque(maxlen=_RECENT_INTERVAL_COUNT)
        self._last_reading: float | None = None
        self._has_decreased = False
        self.changed_at = start

    @property
    def update_interval(self) -> float:
        """The median time between changes, which is the trace's time resolution."""
        return statistics.median_low(self._intervals) if self._intervals else 0.0

    def add_reading(self, time: float, reading: float, is_sparse: bool = False) -> None:
        """Records the counter value `reading`, adding a point if it has increased.

        If `is_sparse`, readings are too far apart to measure `update_interval`.
        """
        previous = self._last_reading
        if previous is not None and reading < previous and not self._has_decreased:
            # One lower reading may be a torn write. A second means that the service restarted.
            self._has_decreased = True
            return
        self._last_reading, self._has_decreased = reading, False
        if previous is not None and reading > previous:
            if not is_sparse:
                self._intervals.append(time - self.changed_at)
            self._times.append(time)
            self._counts.append(self._counts[-1] + reading - previous)
            self.changed_at = time

    def compute_rate(self, start: float, end: float) -> float:
        """Returns the mean progress per second between the times `start` and `end`."""
        start_count, end_count = np.interp((start, end), self._times, self._counts)
        return float(end_count - start_count) / (end - start)

    def discard_before(self, time: float) -> None:
        """Drops the points that are not needed to interpolate from `time` on."""
        stale_count = max(bisect_right(self._times, time) - 1, 0)
        del self._times[:stale_count], self._counts[:stale_count]


class Burst(NamedTuple):
    """The measurements of one run phase between two pauses. Rates are progress per second."""

    run_seconds: float
    affected_seconds: float  # the run phase and the service's cache warm-up after it
    cycle_seconds: float  # the run phase and the whole pause
    rate_before: float  # the solo rate in the preceding pause
    rate_after: float  # the solo rate in the following pause
    affected_rate: float  # over `affected_seconds`
    steady_rate: float  # late in the run phase, when the interference has reached a steady state

    @property
    def solo_rate(self) -> float:
        return (self.rate_before + self.rate_after) / 2

    @property
    def lost_progress(self) -> float:
        """The progress that the burst cost. It is linear in the rates, so noise averages out."""
        return (self.solo_rate - self.affected_rate) * self.affected_seconds
