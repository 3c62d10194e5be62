import pytest

from iodc_spark.codegen import ir
from tests.passes.ir_helpers import (
    INDEX,
    X,
    Y,
    apply_op,
    build_counted_loop,
    build_load,
    build_store,
    create_array,
    run_pass,
)

ARRAY = create_array("a", 100)
RECURRENCE = apply_op("+", build_load(ARRAY, apply_op("-", INDEX, 1)), X)


def test_a_load_in_a_condition_and_its_branch_is_made_once():
    load = build_load(ARRAY, INDEX)
    output = run_pass("load-reuse", ir.If(apply_op("<", load, X), [ir.Assign(X, load)]))
    assert output.count("load.i32") == 1
    assert output.endswith("if (loaded_1 < x):\n    x: i32 = loaded_1")


def test_the_previous_iteration_forwards_its_store():
    loop = build_counted_loop(Y, build_store(ARRAY, INDEX, RECURRENCE))
    before_loop, in_loop = run_pass("store-forwarding", loop).split("loop:")
    assert "load" in before_loop
    assert "load" not in in_loop


@pytest.mark.parametrize(
    ("index", "first_statement"),
    [
        pytest.param(apply_op("+", INDEX, 1), ir.Assign(X, X), id="distance of two"),
        pytest.param(INDEX, build_store(ARRAY, X, Y), id="second store"),
        pytest.param(INDEX, ir.Check((apply_op(">", INDEX, X),)), id="guarded load"),
    ],
)
def test_a_store_is_not_forwarded(index, first_statement):
    loop = build_counted_loop(Y, first_statement, build_store(ARRAY, index, RECURRENCE))
    assert "carried" not in run_pass("store-forwarding", loop)
