import pytest

from iodc_spark.codegen import ir
from iodc_spark.codegen.errors import VectorizationError
from tests.passes.ir_helpers import (
    LOCATION,
    X,
    Y,
    apply_op,
    build_load,
    build_store,
    create_array,
    run_pass,
    strip_margin,
)

STATE = create_array("sum", storage=ir.Storage.STATE)
CALL = ir.Call(Y, "f", (X,), LOCATION)
UPDATE = build_store(STATE, 0, Y)


def run_split(*body):
    return run_pass("reduction-split", *body, is_reduction=True)


def test_epilogue_starts_at_the_first_state_access():
    assert run_split(CALL, ir.Assign(X, build_load(STATE, 0)), UPDATE) == strip_margin("""
        y: i32 = call f(x)
        serial:
            block end_of_record_1:
                x: i32 = load.i32(&sum_0)
                store.i32 &sum_0, y
    """)


def test_epilogue_starts_inside_a_final_if_and_contains_its_jumps():
    block = ir.Block("return")
    block.body.append(ir.If(apply_op("<", X, 0), [CALL, UPDATE, ir.Jump(block)]))
    assert run_split(block) == strip_margin("""
        block return:
            if (x < 0):
                y: i32 = call f(x)
                serial:
                    block end_of_record_1:
                        store.i32 &sum_0, y
                        exit end_of_record_1
    """)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ([CALL], "must update its state"),
        ([UPDATE, CALL], "the state is updated before"),
        ([CALL, UPDATE, ir.ScalarFallback()], "after the state has been updated"),
    ],
)
def test_reduce_is_rejected(body, message):
    with pytest.raises(VectorizationError, match=message):
        run_split(*body)
