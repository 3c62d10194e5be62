"""Chooses the form in which a loop is emitted, and emits the tests that it needs."""

from iodc_spark.codegen import ir
from iodc_spark.codegen.passes.liveness import find_assigned_variables, find_variables
from iodc_spark.codegen.simd.costs import estimate_cost
from iodc_spark.codegen.simd.emit_context import EXECUTION_MASK, RETRY_LABEL, EmitContext
from iodc_spark.codegen.simd.expressions import emit_expression, is_varying
from iodc_spark.codegen.simd.memory_access import needs_mask
from iodc_spark.codegen.simd.operators import CValue
from iodc_spark.codegen.simd.regrouping import record_deciding_value

_MAX_VERSIONED_COST = 100  # in a costlier loop, the stores' blends matter little


def has_unmasked_version(context: EmitContext, loop: ir.Loop, has_uniform_test: bool) -> bool:
    """Returns whether `loop` is a small innermost loop that is faster with all lanes active."""
    match loop.body[:1]:
        case [ir.If(exit_test, [ir.Jump()], [])] if context.loop_depth and not context.is_scalar:
            pass
        case _:
            return False
    statements = ir.walk_statements(loop.body[1:])
    return (
        (has_uniform_test or not is_varying(context, exit_test))
        and all(isinstance(node, ir.Assign | ir.Store | ir.If | ir.Check) for node in statements)
        and any(
            isinstance(node, ir.Store)
            and needs_mask(context, node)
            and not is_varying(context, node.address)
            for node in loop.body
        )
        and estimate_cost(loop.body) <= _MAX_VERSIONED_COST
    )


def has_invariant_load(context: EmitContext, loop: ir.Loop) -> bool:
    """Returns whether `loop` is innermost, and always reads the same element of a constant."""
    if any(isinstance(node, ir.Loop) for node in ir.walk_statements(loop.body)):
        return False
    assigned = find_assigned_variables(loop.body)
    return any(
        not context.memory.get_alias_set(load.args[0]).is_arena
        and assigned.isdisjoint(find_variables(load))
        for load in ir.find_loads(*(*ir.get_operands(node) for node in loop.body))
    )


def emit_deferral_test(context: EmitContext) -> None:
    """Counts an iteration. In an outermost loop, restarts the group if few lanes are left."""
    context.emit_line("iodc_progress.step_count_++;")
    if not context.loop_depth:
        context.has_deferral_test = True
        restart = context.format_fallback() if context.can_retry else f"goto {RETRY_LABEL}"
        test = f"iodc_try_deferral(&iodc_progress, {EXECUTION_MASK})"
        context.emit_line(f"if ({test}) {restart};")


def emit_uniform_loop_test(context: EmitContext, loop: ir.Loop) -> ir.Expr | None:
    """Returns a uniform condition under which no lane leaves `loop`, if there is one.

    It compares a uniform counter with the minimum of a varying, loop-invariant bound.
    """
    match loop.body[:1]:
        case [ir.If(ir.Op(op="!", args=(ir.Op(op="<" | "<=" | "!=") as test,)), [ir.Jump()], [])]:
            counter, bound = test.args
        case _:
            return None
    if (
        counter.type.is_float
        or ir.find_loads(test)
        or is_varying(context, counter)
        or not is_varying(context, bound)
        or find_variables(bound) & find_assigned_variables(loop.body)
    ):
        return None
    record_deciding_value(context, bound)
    bounds = emit_expression(context, bound).text
    minimum = f"IODC_REDUCE_MIN({bound.type.vector_name}, {bounds}, {EXECUTION_MASK})"
    min_bound = context.emit_temporary("min_bound", CValue(minimum, bound.type)).text
    operands = counter, ir.OpaqueExpr(bound.type, min_bound)
    return ir.Op(ir.BOOL, test.op.replace("!=", "<"), operands)
