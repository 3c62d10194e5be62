import pytest

from iodc_spark.codegen import ir
from iodc_spark.codegen.ir_printer import format_body
from tests.passes.ir_helpers import (
    INDEX,
    LOCATION,
    P,
    X,
    Y,
    apply_op,
    build_load,
    build_store,
    create_array,
    run_pass,
    strip_margin,
)

ARRAY = create_array("a")


def test_elements_at_constant_indexes_become_variables():
    total = apply_op("+", build_load(ARRAY, 0), build_load(ARRAY, 3))
    body = build_store(ARRAY, 0, X), build_store(ARRAY, 3, Y), ir.Assign(X, total)
    assert run_pass("sroa", *body) == strip_margin("""
        a_1: i32 = x
        a_2: i32 = y
        x: i32 = (a_1 + a_2)
    """)


def test_type_punning_becomes_a_bitcast():
    load = ir.Op(ir.F32, "load", (ir.Address(ARRAY),), 4)
    body = build_store(ARRAY, 0, X), ir.Assign(ir.Var(ir.F32, "f"), load)
    assert run_pass("sroa", *body) == "a_1: f32 = bits.f32(x)\nf: f32 = a_1"


@pytest.mark.parametrize(
    "statement",
    [
        pytest.param(ir.Assign(Y, build_load(ARRAY, INDEX)), id="variable index"),
        pytest.param(ir.Assign(Y, build_load(ARRAY, 4)), id="out of bounds"),
        pytest.param(ir.Assign(P, ir.Address(ARRAY)), id="escaping address"),
        pytest.param(ir.Store(ir.Address(ARRAY), ir.Const(ir.U8, 1), 1, LOCATION), id="overlap"),
    ],
)
def test_object_stays_in_memory(statement):
    body = [build_store(ARRAY, 0, X), statement]
    expected = format_body(body)
    assert run_pass("sroa", *body) == expected


def test_output_stays_in_memory():
    output = create_array("out", storage=ir.Storage.OUTPUT)
    assert run_pass("sroa", build_store(output, 0, X)) == "store.i32 &out_0, x"
