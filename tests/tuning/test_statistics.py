import numpy as np
import pytest

from iodc_spark.tuning.statistics import estimate_speedup


@pytest.mark.parametrize("pair_count", [3, 5, 10])
def test_interval_covers_the_true_speedup_on_skewed_noisy_slices(pair_count):
    rng = np.random.default_rng(pair_count)
    covered_count = 0
    for _ in range(400):
        slice_costs = rng.lognormal(0, 0.5, pair_count)
        before, after = (
            slice_costs * rng.lognormal(0, 0.05, pair_count) / speed for speed in (1, 1.3)
        )
        _, low, high = estimate_speedup(before, after, rng)
        covered_count += low <= 1.3 <= high
    assert covered_count >= 0.92 * 400


def test_speedup_is_a_ratio_of_total_times():
    assert estimate_speedup([1, 1, 8], [1, 1, 2], np.random.default_rng(0)).value == pytest.approx(
        2.5
    )


def test_two_pairs_give_an_unbounded_interval():
    assert estimate_speedup([2, 2], [1, 1], np.random.default_rng(0)).low == 0
