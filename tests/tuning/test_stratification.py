import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from iodc_spark.tuning.stratification import select_representatives, stratify_by_cost


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.tuples(st.floats(1e-9, 1), st.integers(1, 10**6)), min_size=1, max_size=60),
    st.integers(1, 16),
)
def test_weights_of_representatives_sum_to_the_total_time(ranges, count):
    costs, record_counts = np.array(ranges).T
    strata = stratify_by_cost(costs, costs * record_counts, max(count // 2, 1))
    samples = select_representatives(strata, costs * record_counts, count)
    assert sorted(np.concatenate(strata)) == list(range(len(costs)))
    assert len({index for index, _ in samples}) == min(count, len(costs))
    assert sum(seconds for _, seconds in samples) == pytest.approx((costs * record_counts).sum())


def test_records_of_similar_cost_form_one_stratum():
    costs = np.random.default_rng(0).lognormal(-10, 0.05, 200)
    assert len(stratify_by_cost(costs, costs, 5)) == 1
    costs[:3] *= 100
    assert sorted(stratify_by_cost(costs, costs, 5)[0]) == [0, 1, 2]
