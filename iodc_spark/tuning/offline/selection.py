"""Selects one combination that performs well across data sets, as in the KDataSets paper.

A `matrix` holds speedups over the baseline, with a row for each combination and a column for each
data set. Its first row is the baseline.
"""

from enum import StrEnum

import numpy as np

from iodc_spark.model.kernel_spec import Array

MIN_SPEEDUP = 0.98  # on any data set
PERCENT_LEVELS: tuple[int, ...] = (85, 90, 95, 99)
_SUBSET_COUNT = 200
_EPSILON = 1e-9


class Criterion(StrEnum):
    """What a selection maximizes. A fraction is relative to the best speedup on the data set."""

    COMPROMISE = "compromise"
    MEAN_SPEEDUP = "mean-speedup"
    MIN_SPEEDUP = "min-speedup"
    MEAN_FRACTION = "mean-fraction"
    MIN_FRACTION = "min-fraction"


def compute_harmonic_mean(values: Array) -> Array:
    """Returns the harmonic mean along the last axis."""
    mean: Array = 1 / np.mean(1 / values, axis=-1)
    return mean


def compute_fractions(matrix: Array) -> Array:
    """Returns each speedup as a fraction of the best on its data set."""
    fractions_of_best: Array = matrix / matrix.max(axis=0)
    return fractions_of_best


def compute_scores(matrix: Array) -> dict[Criterion, Array]:
    """Returns each row's score under each criterion."""
    fractions_of_best = compute_fractions(matrix)
    scores = {
        Criterion.MEAN_SPEEDUP: compute_harmonic_mean(matrix),
        Criterion.MIN_SPEEDUP: matrix.min(axis=1),
        Criterion.MEAN_FRACTION: compute_harmonic_mean(fractions_of_best),
        Criterion.MIN_FRACTION: fractions_of_best.min(axis=1),
    }
    # The paper lowers P until some row is within P of the best under every criterion. That finds
    # the row whose lowest relative score is highest.
    relative_scores = np.array([score / score.max() for score in scores.values()])
    return {Criterion.COMPROMISE: relative_scores.min(axis=0), **scores}


def select_row(matrix: Array, criterion: Criterion = Criterion.COMPROMISE) -> int:
    """Returns the best row that slows no data set by over 2%. The mean speedup breaks ties."""
    scores = compute_scores(matrix)
    is_eligible = matrix.min(axis=1) >= MIN_SPEEDUP - _EPSILON
    eligible_scores = np.where(is_eligible, scores[criterion], -np.inf)
    is_best = eligible_scores >= eligible_scores.max() - _EPSILON
    return int(np.argmax(np.where(is_best, scores[Criterion.MEAN_SPEEDUP], -np.inf)))


def count_required_datasets(
    matrix: Array, criterion: Criterion, rng: np.random.Generator
) -> dict[int, int]:
    """Returns, for each of `PERCENT_LEVELS`, the size of a random subset that reaches it.

    The percentage compares the row selected on the subset with the row selected on all data sets,
    by their mean speedups on all data sets. It is averaged over `_SUBSET_COUNT` subsets.
    """
    dataset_count, means = matrix.shape[1], compute_harmonic_mean(matrix)
    best_mean = means[select_row(matrix, criterion)]
    required_sizes: dict[int, int] = {}
    size = 1
    while size < dataset_count and len(required_sizes) < len(PERCENT_LEVELS):
        subsets = (rng.choice(dataset_count, size, replace=False) for _ in range(_SUBSET_COUNT))
        mean = np.mean([means[select_row(matrix[:, subset], criterion)] for subset in subsets])
        for level in PERCENT_LEVELS:
            if 100 * mean / best_mean >= level:
                required_sizes.setdefault(level, size)
        size += 1 + size // 16
    return {level: required_sizes.get(level) or dataset_count for level in PERCENT_LEVELS}
