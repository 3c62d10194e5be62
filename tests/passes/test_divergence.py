import pytest

from iodc_spark.codegen import ir
from iodc_spark.codegen.simd.control_flow import StatementEmitter
from iodc_spark.codegen.simd.divergence import DivergenceInfo, solve_divergence
from iodc_spark.codegen.simd.pipeline import PASSES
from tests.passes.ir_helpers import (
    INDEX,
    X,
    Y,
    apply_op,
    build_counted_loop,
    build_int,
    build_load,
    build_store,
    create_array,
    create_context,
)

ARRAY = create_array("a")


def analyze_body(*body):
    """Returns the DivergenceInfo and the variables that end up varying. Only `x` starts varying."""
    context = create_context(*body, results=[Y, INDEX])
    PASSES["arena-allocation"](context)

    def run_emitter(divergence):
        emit_context = context.create_emit_context(divergence)
        emit_context.varying_variables.add(X)
        StatementEmitter(emit_context).emit_body(context.function.body)
        return emit_context.varying_variables - {X}

    return solve_divergence(run_emitter)


def test_uniform_loop_has_no_divergence():
    assert analyze_body(build_counted_loop(9, ir.Assign(Y, INDEX))) == (DivergenceInfo(), set())


def test_varying_value_propagates_along_the_back_edge():
    copy = ir.Var(ir.I32, "copy")
    block = build_counted_loop(9, ir.Assign(Y, copy), ir.Assign(copy, X))
    divergence, varying = analyze_body(block)
    assert {(block.body[0], Y), (block.body[0], copy)} <= divergence.varying_at_join
    assert varying == {Y}
    assert not divergence.divergent_blocks


def test_counter_with_a_varying_bound_is_varying_only_after_the_loop():
    block = build_counted_loop(X)
    divergence, varying = analyze_body(block)
    assert divergence.divergent_blocks == {block}
    assert (block.body[0], INDEX) not in divergence.varying_at_join
    assert varying == {INDEX}


@pytest.mark.parametrize(("operand", "expected"), [(X, {Y}), (INDEX, set())])
def test_constant_assignment_is_varying_only_under_a_varying_condition(operand, expected):
    _, varying = analyze_body(ir.If(apply_op("<", operand, 0), [ir.Assign(Y, build_int(1))]))
    assert varying == expected


@pytest.mark.parametrize(("op", "is_guarded"), [("/", True), ("+", False)])
def test_branch_is_guarded_only_if_it_may_fault(op, is_guarded):
    branch = ir.If(apply_op("<", X, 0), [ir.Assign(Y, apply_op(op, Y, INDEX))])
    divergence, _ = analyze_body(branch)
    assert (branch in divergence.guarded_ifs) == is_guarded


@pytest.mark.parametrize(("value", "expected"), [(X, {Y}), (INDEX, set())])
def test_local_array_is_varying_only_if_a_varying_value_is_stored(value, expected):
    body = ir.Declare(ARRAY), build_store(ARRAY, 0, value), ir.Assign(Y, build_load(ARRAY, 1))
    divergence, varying = analyze_body(*body)
    assert (len(divergence.varying_arenas), varying) == (len(expected), expected)
