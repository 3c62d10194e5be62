"""Estimates speedups from paired timings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_RESAMPLE_COUNT = 400
_CLOCK_RESOLUTION_SECONDS = 1e-9
_SIGN_TEST_Z = 2.5  # one-sided, 99%
_MAX_PAIRS = 60
_MIN_RETRY_GAIN = 1.1  # a candidate is retimed only if its confidence interval reaches this


class SpeedupEstimate(NamedTuple):
    """A speedup and its confidence interval."""

    value: float
    low: float
    high: float


def estimate_speedup(
    before: Sequence[float], after: Sequence[float], rng: np.random.Generator
) -> SpeedupEstimate:
    """Returns the ratio of total times, with a 95% bootstrap-t interval over the pairs.

    Slices may differ in cost, so each pair is weighted by its time. Studentizing keeps the
    interval's coverage with the few pairs that a trial can afford.
    """
    pairs = np.array([before, after]) + _CLOCK_RESOLUTION_SECONDS
    pair_count = pairs.shape[1]
    value, error = compute_log_ratio(pairs[0], pairs[1])
    if pair_count < 3:
        return SpeedupEstimate(float(np.exp(value)), 0.0, float("inf"))
    indexes = rng.integers(pair_count, size=(_RESAMPLE_COUNT, pair_count))
    values, errors = compute_log_ratio(pairs[0][indexes], pairs[1][indexes])
    pivots = np.abs(values - value) / np.maximum(errors, 1e-12)
    # A resample of few pairs often repeats one pair and has no variance, so the quantile is
    # clipped to between one and two times that of Student's t.
    t_quantile = 1.96 + 2.4 / (pair_count - 1) + 4.6 / (pair_count - 1) ** 2
    half_width = error * np.clip(np.quantile(pivots, 0.95), t_quantile, 2 * t_quantile)
    return SpeedupEstimate(*(float(np.exp(value + sign * half_width)) for sign in (0, -1, 1)))


def compare_with_incumbent(
    pairs: Sequence[tuple[float, float]], threshold: float, rng: np.random.Generator
) -> tuple[SpeedupEstimate, bool, bool]:
    """Returns the candidate's gain, whether it wins, and whether it should be timed again.

    Each pair holds the incumbent's and the candidate's time on one slice.
    """
    before, after = zip(*pairs, strict=True)
    gain = estimate_speedup(before, after, rng)
    # Bursts of load from other processes defeat the t-test, but hardly affect the sign test.
    sign_z = np.sign(np.subtract(before, after)).sum() / np.sqrt(len(pairs))
    is_win = gain.value > threshold and (gain.low > 1 or sign_z > _SIGN_TEST_Z)
    # Only noise makes the interval this wide, so an idle host spends nothing on retiming.
    may_win = (gain.value > threshold or sign_z > 1) and gain.high > _MIN_RETRY_GAIN
    return gain, bool(is_win), bool(may_win and not is_win and len(pairs) < _MAX_PAIRS)


def compute_log_ratio(before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the log of the ratio of sums along the last axis, and its standard error."""
    count = before.shape[-1]
    before_sum, after_sum = before.sum(-1, keepdims=True), after.sum(-1, keepdims=True)
    variance = np.square(before / before_sum - after / after_sum).sum(-1)
    return np.log(before_sum / after_sum)[..., 0], np.sqrt(variance * count / max(count - 1, 1))
