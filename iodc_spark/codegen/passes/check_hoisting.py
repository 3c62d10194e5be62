"""Hoists checks out of counted loops, where a second exit would prevent unrolling."""

from iodc_spark.codegen import ir
from iodc_spark.codegen.ir_folding import build_binary, build_cast
from iodc_spark.codegen.passes.counted_loops import CountedLoop, match_counted_loop

# Below this, the product of a trip count and a stride cannot wrap. No arena is as large.
_MAX_SPAN = 1 << 24


def hoist_checks(body: ir.Body) -> None:
    """Replaces each invariant or linear check in a counted loop by checks before the loop."""
    statements, body[:] = list(body), []
    for statement in statements:
        for nested_body in ir.get_bodies(statement):
            hoist_checks(nested_body)
        if isinstance(statement, ir.Loop) and (loop := match_counted_loop(statement.body)):
            for check in [node for node in statement.body if isinstance(node, ir.Check)]:
                if entry_checks := _build_entry_checks(check, loop):
                    statement.body.remove(check)
                    body += entry_checks
        body.append(statement)


def _build_entry_checks(check: ir.Check, loop: CountedLoop) -> list[ir.Check]:
    """Returns checks that fail on entry to `loop` if `check` would fail in some iteration.

    The list is empty if `check` cannot be hoisted.
    """
    if all(map(loop.is_invariant, check.conditions)):
        return [ir.Check((loop.condition, *check.conditions))]
    match check.conditions:
        case (ir.Op(op=">=", args=(index, limit)),) if loop.is_invariant(limit):
            last_index = _substitute_last_value(index, loop)
        case _:
            return []
    if last_index is None:
        return []
    unsigned_type = ir.UNSIGNED[loop.last_value.type.size]
    first, last = (build_cast(unsigned_type, expr) for expr in (loop.counter, loop.last_value))
    span = build_binary("-", last, first)
    failures = (
        check.conditions[0],
        build_binary(">=", last_index, limit),
        build_binary(">=", span, ir.Const(unsigned_type, _MAX_SPAN)),
    )
    return [ir.Check((loop.condition, failure)) for failure in failures]


def _substitute_last_value(expr: ir.Expr, loop: CountedLoop) -> ir.Expr | None:
    """Returns the value of `expr` in the last iteration, if it is linear in the counter."""
    if expr is loop.counter:
        return build_cast(expr.type, loop.last_value)
    if not isinstance(expr, ir.Op) or expr.type.is_float or expr.type.size < 4:
        return None
    if expr.op == "*":
        stride = expr.args[1]
        is_small = isinstance(stride, ir.Const) and 0 < abs(stride.value) < _MAX_SPAN
        is_linear = is_small and expr.type is ir.I64
    else:
        is_linear = expr.op in ("+", "-", "cast")
    variant = [arg for arg in expr.args if not loop.is_invariant(arg)]
    if not is_linear or len(variant) != 1 or not (last := _substitute_last_value(variant[0], loop)):
        return None
    return ir.Op(expr.type, expr.op, tuple(last if arg is variant[0] else arg for arg in expr.args))
