import pytest

from iodc_spark.codegen import ir
from iodc_spark.codegen.ir_folding import build_cast, build_select
from iodc_spark.codegen.passes.range_analysis import RangeAnalysis
from tests.passes.ir_helpers import X, Y, apply_op, build_int, run_pass

BYTE = build_cast(ir.I32, ir.Var(ir.U8, "byte"))


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (BYTE, (0, 255)),
        (apply_op("&", X, 7), (0, 7)),
        (apply_op("%", BYTE, 10), (0, 9)),
        (apply_op(">>", BYTE, 4), (0, 15)),
        (apply_op("|", BYTE, 1), (1, 255)),
        (apply_op("*", BYTE, -2), (-510, 0)),
        (build_select(apply_op("<", X, 0), BYTE, build_int(-1)), (-1, 255)),
        pytest.param(apply_op("%", X, 10), ir.I32.limits, id="signed remainder"),
        pytest.param(apply_op("<<", BYTE, 24), ir.I32.limits, id="overflow"),
    ],
)
def test_range_of_expression(expr, expected):
    assert RangeAnalysis([]).get_range(expr) == expected


def test_a_loop_carried_variable_has_a_narrow_range_only_if_it_is_bounded():
    start, increment = ir.Assign(X, BYTE), apply_op("+", X, 1)
    assert RangeAnalysis([start, ir.Assign(X, increment)]).get_range(X) == ir.I32.limits
    masked = ir.Assign(X, apply_op("&", increment, 1023))
    assert RangeAnalysis([start, masked]).get_range(X) == (0, 1023)


def test_the_range_of_a_variable_contains_all_of_its_values():
    assignment = ir.Assign(X, BYTE)
    assert RangeAnalysis([assignment]).get_range(X) == (0, 255)
    assert RangeAnalysis([assignment, ir.Assign(X, Y)]).get_range(X) == ir.I32.limits


@pytest.mark.parametrize("name", ["early-check-elimination", "check-elimination"])
def test_only_the_check_that_cannot_fail_is_removed(name):
    checks = [ir.Check((apply_op(">=", Y, limit),)) for limit in (7, 8)]
    output = run_pass(name, ir.Assign(Y, apply_op("&", X, 7)), *checks)
    assert output == "y: i32 = (x & 7)\nfallback if (y >= 7)"
