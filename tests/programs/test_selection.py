"""The KDataSets paper's methods, on synthetic speedup matrices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from iodc_spark.model.combination import Combination, SearchSpace, create_hybrid
from iodc_spark.tuning.offline.dataset_coverage import compute_coverage
from iodc_spark.tuning.offline.minimization import minimize_combination
from iodc_spark.tuning.offline.selection import (
    Criterion,
    compute_fractions,
    compute_scores,
    count_required_datasets,
    select_row,
)

# The baseline, then comb1 to comb3, on D1 and D2.
TABLE_3A = np.array([[1, 1], [1.20, 1.10], [1.30, 1.07], [1.25, 1.05]])
TABLE_3B = np.array([[1, 1], [1.20, 1.01], [1.30, 0.98], [1.25, 0.99]])

matrices = arrays(
    float, st.tuples(st.integers(1, 6), st.integers(1, 6)), elements=st.floats(0.5, 3)
).map(lambda rows: np.vstack([np.ones(rows.shape[1]), rows]))


@pytest.mark.parametrize(
    ("table", "min_fractions"),
    [(TABLE_3A, [0.77, 0.92, 0.97, 0.95]), (TABLE_3B, [0.77, 0.92, 0.97, 0.96])],
)
def test_table_3_selects_comb2_by_min_fraction(table, min_fractions):
    assert compute_fractions(table).min(axis=1).round(2).tolist() == min_fractions
    assert select_row(table, Criterion.MIN_FRACTION) == 2


def test_the_criteria_disagree_on_table_3():
    def select_by_each_criterion(table):
        return [select_row(table, criterion) for criterion in Criterion]

    # The compromise, mean and minimum speedup, and mean and minimum fraction.
    assert select_by_each_criterion(TABLE_3A) == [2, 2, 1, 2, 2]
    assert select_by_each_criterion(TABLE_3B) == [3, 2, 1, 2, 2]


def test_a_slowdown_just_over_two_percent_excludes_comb2():
    table = TABLE_3B.copy()
    table[2, 1] = 0.979
    assert select_row(table, Criterion.MIN_FRACTION) == 3


@given(matrices, st.sampled_from(Criterion))
def test_no_criterion_ever_slows_a_data_set(matrix, criterion):
    assert matrix[select_row(matrix, criterion)].min() >= 0.98 - 1e-9


@given(matrices)
def test_the_compromise_matches_the_papers_decreasing_threshold(matrix):
    matrix = np.maximum(matrix, 1)
    criterion_scores = [
        scores for name, scores in compute_scores(matrix).items() if name != Criterion.COMPROMISE
    ]
    for percent in range(100, 0, -1):
        eligible_sets = [
            set(np.flatnonzero(m >= m.max() * percent / 100 - 1e-6)) for m in criterion_scores
        ]
        if eligible := set.intersection(*eligible_sets):
            break
    assert select_row(matrix) in eligible


def test_more_data_sets_are_needed_where_they_disagree():
    rng = np.random.default_rng(0)
    similar_speedups = np.array([[1] * 12, [1.5] * 12, [1.2] * 12])
    assert count_required_datasets(similar_speedups, Criterion.COMPROMISE, rng) == {
        85: 1,
        90: 1,
        95: 1,
        99: 1,
    }
    divergent_speedups = np.array([[1] * 12, [2] * 6 + [0.6] * 6, [0.6] * 6 + [2] * 6, [1.5] * 12])
    required_counts = count_required_datasets(divergent_speedups, Criterion.COMPROMISE, rng)
    assert (
        1
        < required_counts[85]
        <= required_counts[90]
        <= required_counts[95]
        < required_counts[99]
        <= 7
    )


def test_coverage_separates_data_sets_with_different_speedups():
    result = compute_coverage(np.array([[1, 1, 1, 1], [2, 2, 1, 1], [1.1, 1.1, 1.5, 1.5]]))
    first, second, third, _ = result.points
    assert first == pytest.approx(second)
    assert abs(first[0] - third[0]) == pytest.approx(np.hypot(np.log(2), np.log(1.5 / 1.1)))
    assert result.explained == pytest.approx((1, 0))


@given(matrices)
def test_coverage_is_defined_for_any_matrix(matrix):
    result = compute_coverage(matrix)
    assert np.isfinite(result.points).all()
    assert len(result.points) == matrix.shape[1]
    assert 0 <= result.explained[1] <= result.explained[0] <= 1 + 1e-9


FLAGS = {f"gcc:f{index}": ["default", "on"] for index in range(100)}
SPACE = SearchSpace(
    {"compiler": ["gcc"], "target": ["generic", "native"], **FLAGS}, allows_regions=True
)


@given(st.integers(0, 99))
def test_pruning_finds_the_one_flag_in_a_hundred_that_matters(index):
    flag = f"gcc:f{index}"
    winner = Combination({"target": "native", **dict.fromkeys(FLAGS, "on")})
    pruned, report = minimize_combination(
        winner, SPACE, lambda c: (0.8, 1)[flag in c] * (0.5, 1)["target" in c]
    )
    assert dict(pruned) == {"target": "native", flag: "on"}
    assert [choice.gain for choice in report.kept] == [2, 1.25]
    assert len(report.dropped) == 99


def test_pruning_bounds_the_cumulative_slowdown():
    winner = Combination(dict.fromkeys(list(FLAGS)[:8], "on"))
    pruned, _ = minimize_combination(winner, SPACE, lambda c: 0.996 ** (8 - len(c)))
    assert len(pruned) == 6


def test_a_hybrid_is_pruned_region_by_region():
    combination = Combination({"target": "native", "gcc:f1": "on"})
    winner = create_hybrid({}, {"hot.c": combination, "cold.c": combination})
    pruned, _ = minimize_combination(
        winner, SPACE, lambda c: 1 if "target" in c.regions.get("hot.c", {}) else 0.5
    )
    assert pruned == create_hybrid({}, {"hot.c": Combination({"target": "native"})})
