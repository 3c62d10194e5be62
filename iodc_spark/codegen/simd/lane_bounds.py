"""Scalar tests that rule out a varying condition, from the extremes of a variable across lanes.

The extremes of a loop-invariant variable are computed once, before the loop.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from iodc_spark.codegen import ir
from iodc_spark.codegen.ir_folding import build_not
from iodc_spark.codegen.passes.liveness import find_assigned_variables
from iodc_spark.codegen.simd.emit_context import EXECUTION_MASK, EmitContext, sort_variables
from iodc_spark.codegen.simd.expressions import is_varying, match_boolean_equality
from iodc_spark.codegen.simd.operators import CValue

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_UNKNOWN = ir.Const(ir.BOOL, 1)


@contextmanager
def track_lane_bounds(context: EmitContext, loop: ir.Loop) -> Iterator[None]:
    """Emits the extremes that the tests in `loop` have asked for, and offers them within `with`."""
    outer_loop, outer_bounds = context.innermost_loop, context.lane_bounds
    context.innermost_loop, context.lane_bounds = loop, dict(outer_bounds)
    requested = {var for owner, var in context.divergence.bounded_variables if owner is loop}
    invariants = context.varying_variables - find_assigned_variables(loop.body)
    for var in sort_variables(requested & invariants):
        arguments = f"{var.type.vector_name}, {context.get_variable(var).text}"
        texts = [f"IODC_FLOAT_BOUND({arguments}, {op})" for op in "<>"]
        if not var.type.is_float:
            macros = "IODC_REDUCE_MIN", "IODC_GROUP_MAX"
            texts = [f"{macro}({arguments}, {EXECUTION_MASK})" for macro in macros]
        context.lane_bounds[var] = [
            ir.OpaqueExpr(var.type, context.emit_temporary("bound", CValue(text, var.type)).text)
            for text in texts
        ]
    yield
    context.innermost_loop, context.lane_bounds = outer_loop, outer_bounds


def build_pretest(context: EmitContext, condition: ir.Expr) -> ir.Expr | None:
    """Returns a uniform condition that holds if `condition` does in any active lane."""
    if not context.innermost_loop or not is_varying(context, condition):
        return None
    pretest = _build_possibility(context, condition, True)
    return None if pretest == _UNKNOWN else pretest


def _build_possibility(context: EmitContext, condition: ir.Expr, outcome: bool) -> ir.Expr:
    """Returns a uniform expression that is true if `condition` may equal `outcome`."""
    if not is_varying(context, condition):
        return condition if outcome else build_not(condition)
    match match_boolean_equality(condition) or condition:
        case ir.Op(op="!", args=(operand,)):
            return _build_possibility(context, operand, not outcome)
        case ir.Op(op="&" | "|" as op, args=operands):
            left, right = (_build_possibility(context, each, outcome) for each in operands)
            return (_build_and if (op == "&") == outcome else _build_or)(left, right)
        case ir.Op(op="^", args=(left, right)) if _is_comparison(left) and _is_comparison(right):
            cases = (
                _build_and(
                    _build_possibility(context, left, value),
                    _build_possibility(context, right, value != outcome),
                )
                for value in (True, False)
            )
            return _build_or(*cases)
        case ir.Op(op=op, args=(left, right)) if op in _MIRRORED:
            if is_varying(context, right):
                op, left, right = _MIRRORED[op], right, left
            if not is_varying(context, right) and (bounds := _get_bounds(context, left)):
                # A NaN must make this true, so it negates the test that excludes `outcome`.
                excluding_op = _NEGATED[op] if outcome else op
                bound = bounds[excluding_op[0] == "<"]
                return build_not(ir.Op(ir.BOOL, excluding_op, (bound, right)))
    return _UNKNOWN


def _is_comparison(expr: ir.Expr) -> bool:
    return isinstance(expr, ir.Op) and expr.op in ir.COMPARISONS


def _get_bounds(context: EmitContext, var: ir.Expr) -> list[ir.Expr] | None:
    """Returns the minimum and the maximum of `var`. If unknown, asks the next pass for them."""
    if not isinstance(var, ir.Var):
        return None
    if context.innermost_loop and var not in context.lane_bounds:
        context.divergence.bounded_variables.add((context.innermost_loop, var))
    return context.lane_bounds.get(var)


def _build_and(left: ir.Expr, right: ir.Expr) -> ir.Expr:
    known = [each for each in (left, right) if each != _UNKNOWN] or [_UNKNOWN]
    return ir.Op(ir.BOOL, "&", (left, right)) if len(known) == 2 else known[0]


def _build_or(left: ir.Expr, right: ir.Expr) -> ir.Expr:
    return _UNKNOWN if _UNKNOWN in (left, right) else ir.Op(ir.BOOL, "|", (left, right))
