"""The `math` module, against CPython."""

import math
from random import Random

import pytest

from tests.python.runtime.harness import check_entry
from tests.python.runtime.number_samples import (
    EDGE_FLOATS,
    draw_float,
    draw_int,
    draw_word,
    with_scales,
)


def parametrize_names(common_names, other_names):
    """Runs the tests of `other_names` only with the slow tests, since each name is compiled."""
    others = (pytest.param(name, marks=pytest.mark.slow) for name in other_names.split())
    return pytest.mark.parametrize("name", [*common_names.split(), *others])


@parametrize_names(
    "sqrt sin acos exp log radians floor",
    "cos tan asin atan sinh cosh tanh asinh acosh atanh exp2 expm1 log2 log10 log1p cbrt erf erfc"
    " fabs degrees ceil trunc isnan isinf isfinite isnormal issubnormal signbit ulp modf frexp",
)
def test_functions_of_one_float(name):
    random, is_integral = Random(name), name in ("floor", "ceil", "trunc")
    overflow_edge = [709.782712893384, math.nextafter(709.782712893384, 710)]
    values = [draw(random) for draw in (draw_float, draw_word) for _ in range(15)]
    for value in [*EDGE_FLOATS, *overflow_edge, *values, True]:
        check_entry(f"math.{name}", value, may_fall_back=is_integral and abs(value) >= 2**63)


@parametrize_names("pow log hypot", "atan2 fmod remainder copysign nextafter fmax fmin isclose")
@with_scales
def test_functions_of_two_floats(name, scale):
    random = Random(name)
    for index in range(100 * scale):
        x, y = (random.choice(EDGE_FLOATS) if index % 2 else draw_float(random) for _ in "xy")
        is_extreme = not 1e-300 < max(abs(x), abs(y)) < 1e300
        may_fall_back = is_extreme and name in ("hypot", "fmax", "fmin")
        check_entry(f"math.{name}", x, y, may_fall_back=may_fall_back)


@pytest.mark.slow
def test_uncommon_functions():
    random = Random(1)
    for _ in range(1000):
        x, y, z = (draw_float(random) for _ in range(3))
        check_entry("math.fma", x, y, z)
        check_entry("math.ldexp", x, draw_word(random) >> random.randrange(64))
        check_entry("math.isclose", x, x * 1.01, rel_tol=random.uniform(-0.001, 0.02), abs_tol=y)
        for name in ("math.gamma", "math.lgamma"):
            check_entry(name, x, may_fall_back=True)
            check_entry(name, random.choice([random.uniform(0, 171), random.randint(-3, 171)]))


def test_logarithms_of_bigints():
    for value in (2**64, 3**100, -(2**70), 2**1024 - 1, 7**500):
        check_entry("math.log", value, may_fall_back=value >= 2**1024)
        check_entry("math.log", value, 2, may_fall_back=value >= 2**1024)


@with_scales
def test_sums_and_distances(scale):
    random = Random(2)
    for _ in range(60 * scale):
        values = [draw_float(random) for _ in range(random.randrange(8))]
        check_entry("math.fsum", [*values, *(-value for value in values[:2]), 1])
        p, q = ([random.gauss() for _ in values] for _ in range(2))
        check_entry("math.dist", p, (*q,))
        check_entry("math.hypot", *p)
    for values in ([1e-16, 1, 1e16], [-1e-16, 1, 1e16], [1, None], [1e308, 1e308], [-0.0]):
        check_entry("math.fsum", values)
    check_entry("math.dist", [1], [1, 2])


@parametrize_names("gcd comb", "lcm perm isqrt factorial")
@with_scales
def test_integer_functions(name, scale):
    random = Random(name)
    for _ in range(40 * scale):
        if name in ("gcd", "lcm"):
            factor = draw_int(random)
            arguments = [factor * draw_int(random) for _ in range(random.randrange(4))]
        elif name == "isqrt":
            arguments = [draw_int(random) ** 2 - random.randrange(2)]
        else:
            arguments = [random.randint(-1, 90) for _ in range(1 if name == "factorial" else 2)]
        check_entry(f"math.{name}", *arguments, may_fall_back=-(2**63) in arguments)
