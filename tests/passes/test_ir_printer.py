import pytest

from iodc_spark.codegen import ir
from iodc_spark.codegen.ir_folding import build_cast, build_not, build_select
from iodc_spark.codegen.ir_printer import format_expression, format_function
from iodc_spark.codegen.simd.pipeline import PASSES, trace_passes
from tests.passes.ir_helpers import (
    LOCATION,
    P,
    X,
    Y,
    apply_op,
    build_counted_loop,
    build_load,
    build_store,
    create_array,
    create_context,
    strip_margin,
)

ARRAY = create_array("a")


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (apply_op("*", apply_op("+", X, -1), Y), "((x + -1) * y)"),
        (build_not(apply_op("<", X, Y)), "!(x < y)"),
        (build_select(apply_op("<", X, Y), X, Y), "select.i32((x < y), x, y)"),
        (build_cast(ir.F64, X), "cast.f64(x)"),
        (ir.OpaqueExpr(ir.F32, "1.5f"), "1.5f"),
        (build_load(ARRAY, 2), "load.i32((&a_0 + 8))"),
        (ir.Capacity(ARRAY), "capacity(a_0)"),
    ],
)
def test_expression_is_printed_in_infix_form(expr, expected):
    assert format_expression(expr) == expected


def test_function_with_every_statement_type_is_printed():
    function = create_context(
        ir.Declare(ARRAY),
        ir.Assign(P, ir.Address(ARRAY)),
        build_counted_loop(X, ir.Check((apply_op(">", X, 0), apply_op("==", Y, 0)))),
        ir.If(apply_op("<", X, 0), [ir.ScalarFallback("a reason")], [ir.ScalarFallback()]),
        ir.Call(Y, "max", (X, Y), LOCATION),
        ir.SerialEpilogue([build_store(P, 0, Y)], LOCATION),
        ir.Call(None, "abort", (), LOCATION, returns=False),
        results=[Y],
    ).function
    function.inputs["x"], function.null_flag = X, ir.Var(ir.BOOL, "is_null")
    function.objects["row"] = ir.MemoryObject("row_0", ir.Storage.COLUMN, None, 4)
    assert format_function(function) == strip_margin("""
        function at kernel.c:1:
            input x: i32
            column row_0[? bytes]
            local a_0[16 bytes]
            p: ptr = &a_0
            block done:
                loop:
                    if !(i < x):
                        exit done
                    fallback if (x > 0) and (y == 0)
                    i: i32 = (i + 1)
            if (x < 0):
                fallback  # a reason
            else:
                fallback
            y: i32 = call max(x, y)
            serial:
                store.i32 p, y
            call noreturn abort()
            result y = y
            null if is_null
    """)


def test_trace_prints_the_function_after_each_pass():
    context = create_context(build_store(ARRAY, 0, X))
    trace = dict(trace_passes(context))
    assert list(trace) == list(PASSES)
    assert "store.i32 &a_0, x" in trace["reject-unsequenced"]
    assert "a_1: i32 = x" in trace["sroa"]
    assert trace["dead-assignments"] == "function at kernel.c:1:"
