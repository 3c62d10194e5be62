"""Estimates interference: the fraction of its speed that a service loses beside running work."""

import math
import statistics
from collections import deque
from collections.abc import Sequence

import numpy as np

from iodc_spark.model.kernel_spec import Array

_MAX_SAMPLE_COUNT = 96
_MIN_DEVIATION, _PRIOR_DEVIATION = 0.002, 0.06
_MAX_SIDE_DIFFERENCE = 0.08
_MEDIAN_DIFFERENCE = 0.954  # of two normal samples, in standard deviations
_OUTLIER_Z_SCORE, _CHANGE_Z_SCORE = 2.5, 4.0
_MAX_OUTLIER_DISTANCE = 0.25  # so that no amount of noise hides harmful work after an alarm
_CHANGE_LENGTHS = (4, 8, 16, 32)
_MIN_DECREASE_LENGTH = 8
# Noise often gives two consecutive outliers, but rarely two that are this far from the median.
_DECISIVE_DISTANCE = 0.35
# The mean's clip is wide, because the outliers of work that interferes in bursts are real losses.
_MAX_DISTANCE_FROM_MEDIAN = 0.4


def compute_interference(solo_rate: float, corun_rate: float) -> float:
    """Returns `1 - corun_rate / solo_rate`, mirrored below 0 so that noise does not bias a mean."""
    return (solo_rate - corun_rate) / max(solo_rate, corun_rate)


class InterferenceEstimator:
    """Summarizes the samples since the last change point."""

    def __init__(self) -> None:
        self._samples = deque[float](maxlen=_MAX_SAMPLE_COUNT)
        # Successive differences measure noise even across a trend.
        self._differences = deque[float](maxlen=_MAX_SAMPLE_COUNT)
        self.mean = self.median = 0.0
        self.deviation = _MIN_DEVIATION  # of one sample
        self.outlier_count = 0  # of the last samples, which may be the start of an increase

    @property
    def sample_count(self) -> int:
        return len(self._samples)

    @property
    def standard_error(self) -> float:
        return self.deviation / math.sqrt(max(self.sample_count, 1))

    def combine_sides(self, sides: Sequence[float]) -> float | None:
        """Returns one sample from the interference measured on each side of a pause.

        Returns None if the sides contradict each other.
        """
        if max(sides) - min(sides) <= _MAX_SIDE_DIFFERENCE:
            return sum(sides) / len(sides)
        # The host's speed changed on one side. A real change in interference shows on both.
        if min(sides) < self.median < max(sides):
            return None  # a substitute value would make the estimate look more certain than it is
        return min(sides, key=lambda side: abs(side - self.median))

    def clear_samples(self) -> None:
        """Discards the samples, and keeps the estimate of their noise."""
        self._samples.clear()
        self.outlier_count = 0

    def add_sample(self, interference: float, is_change_likely: bool = False) -> None:
        """Adds a result of `compute_interference`, and discards any samples before a change.

        If `is_change_likely`, from other evidence, three consecutive high outliers are a change,
        and so are two very high ones.
        """
        distance = _OUTLIER_Z_SCORE * self._compute_deviation(is_robust=is_change_likely)
        if is_change_likely:
            distance = min(distance, _MAX_OUTLIER_DISTANCE)
        # Hysteresis: one probe that noise has lowered must not end the check of an increase.
        min_distance = distance / 2 if self.outlier_count else distance
        is_high = bool(self._samples) and interference > self.median + min_distance
        self.outlier_count = self.outlier_count + 1 if is_high else 0
        if self._samples:
            difference = abs(interference - self._samples[-1])
            self._differences.append(min(difference, _MAX_DISTANCE_FROM_MEDIAN))
        self._samples.append(interference)
        is_confirmed = is_change_likely and self._are_outliers_decisive(distance)
        if length := self.outlier_count if is_confirmed else self._find_change():
            self._samples = deque(list(self._samples)[-length:], _MAX_SAMPLE_COUNT)
            del self._differences[-min(length, len(self._differences))]  # it spans the change
            self.outlier_count = 0
        samples = np.array(self._samples)
        self.median = float(np.median(samples))
        # Batch work cannot speed up the service, so a negative mean is noise.
        self.mean = max(
            float(_clip_around(samples, self.median, _MAX_DISTANCE_FROM_MEDIAN).mean()), 0.0
        )
        self.deviation = self._compute_deviation()

    def _compute_deviation(self, excluded_count: int = 0, is_robust: bool = False) -> float:
        """Returns one sample's standard deviation, ignoring the last `excluded_count` samples."""
        differences = np.array(self._differences)[: -excluded_count or None]
        # A few samples can agree by chance, so the lower limit falls with their number.
        min_deviation = max(_PRIOR_DEVIATION / (differences.size + 1), _MIN_DEVIATION)
        if not differences.size:
            return min_deviation
        if is_robust:
            return max(float(np.median(differences)) / _MEDIAN_DIFFERENCE, min_deviation)
        return max(math.sqrt(np.square(differences).mean() / 2), min_deviation)

    def _are_outliers_decisive(self, outlier_distance: float) -> bool:
        if self.outlier_count < 2:
            return False
        outliers = list(self._samples)[-self.outlier_count :]
        distance = _DECISIVE_DISTANCE if len(outliers) == 2 else outlier_distance
        return statistics.median_low(outliers) > self.median + distance

    def _find_change(self) -> int:
        """Returns the number of recent samples that differ from the earlier ones, or 0."""
        samples = np.array(self._samples)
        for length in _CHANGE_LENGTHS:
            if (earlier_count := len(samples) - length) < length:
                break
            earlier_mean, deviation = samples[:-length].mean(), self._compute_deviation(length)
            # With this clip, two outliers alone cannot be significant.
            recent = _clip_around(samples[-length:], earlier_mean, _CHANGE_Z_SCORE * deviation)
            error = deviation * math.sqrt(1 / length + 1 / earlier_count)
            increase = max(recent.mean(), 0) - max(earlier_mean, 0)
            # A false decrease would end throttling, and one slow pause lowers two samples. A
            # decrease therefore needs more samples, and must show in three quarters of them.
            decrease = earlier_mean - max(float(np.quantile(recent, 0.75)), 0)
            change = max(increase, decrease if length >= _MIN_DECREASE_LENGTH else 0)
            if change > _CHANGE_Z_SCORE * error:
                return length
        return 0


def _clip_around(samples: Array, center: float, max_distance: float) -> Array:
    return np.clip(samples, center - max_distance, center + max_distance)
