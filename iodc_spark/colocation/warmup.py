"""Estimates the time that a service needs to regain its solo speed after batch work pauses.

This is the cache warm-up time, whose minimum is the `--refill` option. A solo rate that is
measured before the warm-up ends is too low, which makes the QoS estimate too high.
"""

from collections import deque

import numpy as np

from iodc_spark.colocation.trace import ProgressTrace

_CANDIDATE_COUNT = 5
_MIN_SAMPLE_COUNT, _MAX_SAMPLE_COUNT = 3, 48
_TOLERANCE, _Z_SCORE, _SUGGESTIVE_T_STATISTIC = 0.003, 2.5, 1.5
# Only a long pause can reveal a slow warm-up. These are the cycles between such probes; the last
# value repeats.
_PROBE_INTERVALS = (2, 2, 2, 4, 4, 8, 16)
_PROBE_FACTOR = 8  # the length of a probe, in warm-up times


class WarmupEstimator:
    """Sets `seconds` to twice the longest candidate time after which the rate still increases."""

    def __init__(self, min_seconds: float) -> None:
        self.seconds = min_seconds
        # For each candidate warm-up time: the relative increases in the rate after that time.
        self._increases = {
            min_seconds * 2**exponent: deque[float](maxlen=_MAX_SAMPLE_COUNT)
            for exponent in range(_CANDIDATE_COUNT)
        }
        self._probe_count = self._cycles_since_probe = 0

    @property
    def long_pause_seconds(self) -> float:
        """The length of a pause that tests the estimate, or 0 if that is at its maximum."""
        return _PROBE_FACTOR * self.seconds if self.seconds in self._increases else 0.0

    @property
    def needs_long_pause(self) -> bool:
        """Whether the samples suggest a longer warm-up, but are too few to establish it."""
        increases = self._increases.get(self.seconds, deque())
        return _compute_t_statistic(increases) > _SUGGESTIVE_T_STATISTIC

    def choose_pause(self, planned_seconds: float) -> float:
        """Returns `planned_seconds`, or periodically a pause long enough to test the estimate."""
        self._cycles_since_probe += 1
        interval = _PROBE_INTERVALS[min(self._probe_count, len(_PROBE_INTERVALS) - 1)]
        if not self.long_pause_seconds or self._cycles_since_probe < interval:
            return planned_seconds
        self._probe_count, self._cycles_since_probe = self._probe_count + 1, 0
        return max(planned_seconds, self.long_pause_seconds)

    def observe_pause(self, trace: ProgressTrace, start: float, end: float) -> None:
        """Updates the estimate from a pause, from `start` to `end`, that followed a run phase."""
        for candidate, increases in self._increases.items():
            if candidate >= trace.update_interval and start + 3.5 * candidate <= end:
                early_rate = trace.compute_rate(start + candidate, start + 2 * candidate)
                late_rate = trace.compute_rate(
                    start + 2 * candidate, min(start + _PROBE_FACTOR * candidate, end)
                )
                if early_rate + late_rate:
                    increases.append(2 * (late_rate - early_rate) / (late_rate + early_rate))
        too_short = [time for time, samples in self._increases.items() if _is_significant(samples)]
        seconds = 2 * max(too_short) if too_short else min(self._increases)
        if seconds > self.seconds:
            self._probe_count = 0
        self.seconds = seconds


def _compute_t_statistic(increases: deque[float]) -> float:
    """Returns by how many standard errors the mean of `increases` exceeds the tolerance."""
    if len(increases) < _MIN_SAMPLE_COUNT:
        return 0.0
    standard_error = np.std(increases, ddof=1) / np.sqrt(len(increases))
    return float((np.mean(increases) - _TOLERANCE) / max(standard_error, 1e-12))


def _is_significant(increases: deque[float]) -> bool:
    """Applies a one-sided t-test, since few samples of a noisy rate often agree by chance."""
    degrees = max(len(increases) - 1, 1)
    quantile = _Z_SCORE + 4.5 / degrees + 15 / degrees**2  # approximates Student's
    return _compute_t_statistic(increases) > quantile
