"""The benchmark's cases. Each returns a kernel or a Python function, and its table."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

import iodc_spark as iodc
from benchmarks.kernels.cases import CASES as KERNEL_CASES
from benchmarks.libm import functions
from benchmarks.third_party.cases import CASES as THIRD_PARTY_CASES

_SOURCE_PATH = Path(__file__).with_name("kernels.c")
_COORDINATE_RANGES = [(-60, 60), (-180, 180)] * 2
_OPTION_RANGES = [(50, 150), (50, 150), (0.1, 3), (0.1, 0.6)]
_FEATURE_RANGES = [(-2, 2)] * 4
_ARGUMENT_RANGES = {
    "exp exp2": [(-10, 10)],
    "log log2": [(0.1, 10)],
    "pow": [(0.1, 5), (-3, 3)],
    "sin cos atan tanh": [(-3, 3)],
    "asin acos": [(-1, 1)],
    "atan2": [(-3, 3), (-3, 3)],
}
_FLOAT_FUNCTIONS = ("exp", "exp2", "log", "pow", "sin", "cos", "tanh")


def _generate_table(ranges, row_count=200_000, dtype=np.float64):
    """Returns a uniformly distributed column for each of `ranges`."""
    rng = np.random.default_rng(0)
    columns = [rng.uniform(low, high, row_count).astype(dtype) for low, high in ranges]
    return pa.table(columns, names=[f"column_{index}" for index in range(len(columns))])


def _create_function_case(name, ranges, dtype):
    c_type, arguments = "double" if dtype is np.float64 else "float", "xy"[: len(ranges)]
    parameters = ", ".join(f"{c_type} {argument}" for argument in arguments)
    source = f"{c_type} f({parameters}) {{ return {name}({', '.join(arguments)}); }}"
    kernel = iodc.kernel(source=f"#include <math.h>\n{source}", function="f")
    return kernel, _generate_table(ranges, dtype=dtype)


def _create_perceptron_case(function, dtype):
    weights = np.ravel(functions.WEIGHTS).astype(dtype)
    kernel = iodc.kernel(_SOURCE_PATH, function).bind(weights=weights)
    return kernel, _generate_table(_FEATURE_RANGES, 20_000, dtype)


def _create_c_case(function, ranges):
    return iodc.kernel(_SOURCE_PATH, function), _generate_table(ranges)


def _create_python_case(function, *table_arguments):
    return function, _generate_table(*table_arguments)


def _create_shared_case(case):
    return case.create_kernel(), case.generate_table(0, case.row_count // 10)


CASES = {
    name + suffix: partial(_create_function_case, name + suffix, ranges, dtype)
    for suffix, dtype in (("", np.float64), ("f", np.float32))
    for names, ranges in _ARGUMENT_RANGES.items()
    for name in names.split()
    if not suffix or name in _FLOAT_FUNCTIONS
}
CASES |= {
    "haversine": partial(_create_c_case, "compute_haversine", _COORDINATE_RANGES),
    "black_scholes": partial(_create_c_case, "price_call", _OPTION_RANGES),
    "perceptron": partial(_create_perceptron_case, "score_perceptron", np.float64),
    "float_perceptron": partial(_create_perceptron_case, "score_float_perceptron", np.float32),
    "track_km": partial(_create_shared_case, KERNEL_CASES["track_km"]),
    **{
        name: partial(_create_shared_case, THIRD_PARTY_CASES[name])
        for name in ("svr", "great_circle", "galactic")
    },
    "python_haversine": partial(
        _create_python_case, functions.compute_haversine, _COORDINATE_RANGES
    ),
    "python_black_scholes": partial(_create_python_case, functions.price_call, _OPTION_RANGES),
    "python_perceptron": partial(
        _create_python_case, functions.score_perceptron, _FEATURE_RANGES, 20_000
    ),
}
