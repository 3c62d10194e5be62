"""Stratified sampling: groups timed ranges of records by cost, so that a few represent them all."""

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]

_MAX_LOG_COST_DEVIATION = 0.15  # a stratum with a lower standard deviation is not split
_MIN_SPLIT_SHARE = 0.002  # of the total time


def stratify_by_cost(
    record_seconds: FloatArray, seconds: FloatArray, max_count: int
) -> list[NDArray[np.intp]]:
    """Returns up to `max_count` strata, in descending order of total `seconds`.

    A stratum is an array of indexes, in ascending order of `record_seconds`.
    """
    costs, shares = np.log(record_seconds), seconds / seconds.sum()
    strata = [np.argsort(costs, kind="stable")]
    while len(strata) < max_count:
        splits = (_find_best_split(costs[members], shares[members]) for members in strata)
        gains, split_indexes = zip(*splits, strict=True)
        if not gains[best_index := int(np.argmax(gains))]:
            break
        strata += np.split(strata.pop(best_index), [split_indexes[best_index]])
    return sorted(strata, key=lambda members: -shares[members].sum())


def _find_best_split(costs: FloatArray, shares: FloatArray) -> tuple[float, int]:
    """Returns the variance that the best split of sorted `costs` removes (or 0), and its index."""
    total = shares.sum()
    deviations = costs - np.average(costs, weights=shares)
    variance = np.average(deviations**2, weights=shares)
    if len(costs) < 2 or total < _MIN_SPLIT_SHARE or variance < _MAX_LOG_COST_DEVIATION**2:
        return 0.0, 0
    left_shares = np.cumsum(shares)[:-1]
    share_products = np.maximum(left_shares * (total - left_shares), 1e-300)
    gains = np.cumsum(deviations * shares)[:-1] ** 2 * total / share_products
    return float(gains.max()), int(gains.argmax()) + 1


def select_representatives(
    strata: list[NDArray[np.intp]], seconds: FloatArray, count: int
) -> list[tuple[int, float]]:
    """Returns `count` indexes to replay, each with the seconds that it represents.

    Every stratum contributes its median. The remaining samples are allocated in proportion to
    time, and are the members nearest to the median.
    """
    totals = np.array([seconds[members].sum() for members in strata])
    sizes, quotas = np.array([len(members) for members in strata]), np.ones(len(strata), int)
    while quotas.sum() < min(count, sizes.sum()):
        quotas[np.argmax(np.where(quotas < sizes, totals / (quotas + 1), -1))] += 1
    return [
        (int(member), float(total / quota))
        for members, total, quota in zip(strata, totals, quotas, strict=True)
        for member in members[(len(members) - quota) // 2 :][:quota]
    ]
