"""The `statistics` entries give CPython's correctly rounded results."""

import random

import pytest

from tests.python.runtime.harness import check_entry

NAMES = ("mean", "fmean", "variance", "pvariance", "stdev", "pstdev")


def create_data(seed):
    generator = random.Random(seed)
    creators = generator.sample(
        [
            lambda: generator.randint(-3, 3),
            lambda: generator.choice((True, 2**63 - 1, -(2**63))),
            lambda: generator.choice((0.0, -0.0, 0.1, 3.0, 2.0**70)),
            lambda: round(generator.uniform(0, 100), 2),
            lambda: generator.gauss() * 10.0 ** generator.randint(-30, 30),
        ],
        generator.randint(1, 2),
    )
    return [generator.choice(creators)() for _ in range(generator.randint(2, 12))]


@pytest.mark.parametrize("call_count", [40, pytest.param(2000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", NAMES)
def test_results_match_cpython(name, call_count):
    for seed in range(call_count):
        check_entry(f"statistics.{name}", create_data(seed))
    for data in ([], [1.5], [1.0, float("nan")], [1e308, 1e308], [5e-324, 0], [1, None], "12"):
        check_entry(f"statistics.{name}", data, may_fall_back=True)
