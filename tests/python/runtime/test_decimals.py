"""Compares the entries of `decimal.Decimal` with CPython."""

import decimal
import random
from decimal import Decimal

import pytest

from iodc_spark.codegen.frontend.python.constants import encode_constants
from iodc_spark.codegen.frontend.python.library.decimals import is_default_context
from iodc_spark.codegen.frontend.python.library.registry import UnsupportedConstantError
from tests.python.runtime.harness import check_entry
from tests.python.runtime.protocols import check_expression, check_protocols

ROUNDING_MODES = [None, *(name for name in dir(decimal) if name.startswith("ROUND_"))]
SPECS = ["", "f", ".2f", ",.2f", ",", ".0f", "+.1%", "%", "12.3f", "*^14,f", "<9", "010.2f", "=+9F"]


@pytest.fixture(params=[1, pytest.param(30, marks=pytest.mark.slow)])
def scale(request):
    """The factor on the number of cases, which is also the seed."""
    return request.param


@pytest.fixture
def rng(scale):
    return random.Random(scale)


def create_integer(rng):
    limit = 10 ** rng.choice([1, 2, 4, 7, 18, 19, 20, 27, 28, 29, 38, 45])
    edges = [limit, limit - 1, limit // 2, 0, 2 ** rng.choice([63, 64, 128]) - rng.randint(0, 1)]
    magnitude = rng.choice([rng.choice(edges), rng.randrange(limit), rng.randrange(2000)])
    return magnitude * rng.choice([1, 1, -1])


def create_decimal(rng):
    exponent = rng.choice([0, -2, -2, -18, rng.randint(-8, 2), rng.randint(-40, 30)])
    return Decimal(f"{rng.choice('+-')}{abs(create_integer(rng))}E{exponent}")


def test_constructor(rng, scale):
    for _ in range(100 * scale):
        value = create_decimal(rng)
        for argument in (value, str(value), f"{value:f}", create_integer(rng), float(value)):
            check_entry("decimal.Decimal", argument)
        text = "".join(rng.choices("0011259..eE+-_ \xa0٣é,\0", k=rng.randint(0, 5)))
        check_entry("decimal.Decimal", text)
    for argument in ("NaN", " -inf", "sNaN1", "1e99999", float("inf")):
        assert not check_entry("decimal.Decimal", argument, may_fall_back=True)


def test_arithmetic(rng, scale):
    for _ in range(250 * scale):
        other = rng.choice([create_decimal(rng), create_decimal(rng), create_integer(rng), True])
        a, b = rng.sample([value := create_decimal(rng), other], 2)
        for name in ("add", "sub", "mul", "truediv", "lt", "eq", "ge"):
            check_entry(f"operator.{name}", a, b)
        for name in ("floordiv", "mod"):
            check_entry(f"operator.{name}", a, b, may_fall_back=not b)
        if value:
            check_entry("operator.truediv", decimal.Context(99).multiply(value, other), value)
        check_entry("operator.sub", value, value)
        check_entry("operator.pow", value, rng.randint(0, 4), may_fall_back=True)
    check_entry("operator.pow", Decimal("1.05"), 3)


def test_rounding_and_conversions(rng, scale):
    names = "operator.neg operator.pos operator.truth builtins.abs builtins.int builtins.float"
    names += " builtins.round math.floor math.ceil .normalize .is_zero .is_signed .is_nan"
    for _ in range(100 * scale):
        value = create_decimal(rng)
        for name in names.split():
            check_entry(name, value)
        check_entry("builtins.round", value, rng.randint(-3, 8))
        check_entry(".to_integral_value", value, rng.choice(ROUNDING_MODES))
        exponent = rng.choice([-2, value.as_tuple().exponent + rng.choice([-1, 1, 1, 2, 19, 21])])
        for mode in ROUNDING_MODES:
            check_entry(".quantize", value, Decimal(f"1E{exponent}"), rounding=mode)


def test_comparison_hash_and_text(rng, scale):
    for _ in range(200 * scale):
        value = create_decimal(rng)
        others = [float(value), int(value), value.normalize(), create_decimal(rng), None, "1"]
        others.append(rng.choice([float("nan"), float("inf"), -float("inf")]))
        check_protocols(value, rng.choice(others), rng.choice(SPECS))


def test_store_rounds_as_spark_does(rng, scale):
    expression = """({ __int128 unscaled;
        py_store_decimal(cx, a, b.integer, c.integer, &unscaled)
            ? py_load_decimal(cx, unscaled, c.integer) : py_make_none(); })"""
    for _ in range(200 * scale):
        value = create_decimal(rng)
        precision, digit_count = rng.choice([(10, 0), (10, 2), (20, 2), (38, 18), (38, 0)])
        try:
            expected = value.quantize(
                Decimal(f"1E-{digit_count}"), None, decimal.Context(precision)
            )
            expected = expected or expected.copy_abs()  # Arrow has no negative zero
        except decimal.InvalidOperation:
            expected = None
        check_expression(expression, expected, value, precision, digit_count)


def test_unrepresentable_constants_are_rejected():
    for text in ("NaN", "Infinity", "1E10000", "1" * 500):
        with pytest.raises(UnsupportedConstantError):
            encode_constants([Decimal(text)])


def test_default_context_is_recognized():
    assert is_default_context(decimal.Context(flags=[decimal.Inexact]))
    for changes in ({"prec": 10}, {"rounding": decimal.ROUND_UP}, {"traps": []}, {"capitals": 0}):
        assert not is_default_context(decimal.Context(**changes))
