"""Compares two builds on production runs, each of which used one of them at random."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from iodc_spark.tuning.statistics import SpeedupEstimate

MAX_AB_TEST_RUNS = 1000
_MIN_RUNS_PER_ARM = 15
# The test is repeated as runs arrive, so it uses 99% to keep the overall error rate near 5%.
_CRITICAL_Z = 2.7


class RunObservation(NamedTuple):
    """One production run during an A/B test."""

    is_challenger: bool
    input_bytes: int  # 0 if unknown
    seconds: float


def estimate_challenger_speedup(observations: Sequence[RunObservation]) -> SpeedupEstimate | None:
    """Returns the challenger's speedup, or None if either build has too few runs.

    No input is run twice, so a regression on input size removes the variance that it explains.
    """
    arms, sizes, seconds = np.array(observations, float).reshape(-1, 3).T
    if min(arms.sum(), len(arms) - arms.sum()) < _MIN_RUNS_PER_ARM:
        return None
    log_sizes = np.log1p(sizes) - np.log1p(sizes).mean()
    design = np.column_stack([arms, np.ones_like(arms), log_sizes, log_sizes**2])
    log_seconds, inverse = np.log(seconds + 1e-9), np.linalg.pinv(design)
    coefficients = inverse @ log_seconds
    residuals = log_seconds - design @ coefficients
    variance = np.square(residuals).sum() / (len(residuals) - design.shape[1])
    error = np.sqrt(variance * np.square(inverse[0]).sum())
    return SpeedupEstimate(
        *(float(np.exp(sign * _CRITICAL_Z * error - coefficients[0])) for sign in (0, -1, 1))
    )


def decide_outcome(gain: SpeedupEstimate | None, threshold: float) -> bool | None:
    """Returns True if the challenger has won, False if it has lost, and None if undecided."""
    if gain and gain.value > threshold and gain.low > 1:
        return True
    return False if gain and gain.high < threshold else None
