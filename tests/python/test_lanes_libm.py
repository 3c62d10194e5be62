"""The vector math functions give CPython's results in a Python function's lanes form."""

import math

import numpy as np
import pyarrow as pa

from tests.python.lanes_support import run_in_lanes


def test_math_functions_match_cpython():
    def combine_functions(x, y):
        angle = math.atan2(math.sin(x), math.cos(y)) + math.asin(math.tanh(x))
        return angle * math.exp(y) + math.log(abs(x)) * abs(x) ** y

    x, y = np.random.default_rng(0).normal(size=(2, 4096)) * 2
    outcome = run_in_lanes(combine_functions, [pa.array(x), pa.array(y)], pa.float64())
    expected = list(map(combine_functions, x.tolist(), y.tolist(), strict=True))
    assert outcome.results.to_pylist() == expected
    assert outcome.scalar_row_count == 0
