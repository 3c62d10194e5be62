"""Recognizes loops whose trip count is known on entry."""

from dataclasses import dataclass

from iodc_spark.codegen import ir
from iodc_spark.codegen.ir_builder import is_jump_to
from iodc_spark.codegen.ir_folding import build_binary
from iodc_spark.codegen.passes import liveness


@dataclass(frozen=True)
class CountedLoop:
    """A loop with one exit, whose last statement increments `counter` by 1."""

    counter: ir.Var
    last_value: ir.Expr  # of the counter, in the type of the comparison
    condition: ir.Op
    assigned_variables: liveness.VarSet

    def is_invariant(self, expr: ir.Expr) -> bool:
        """Returns whether `expr` can be evaluated before the loop, with the same value."""
        operations = (node for node in ir.walk_expressions(expr) if isinstance(node, ir.Op))
        is_constant = liveness.find_variables(expr).isdisjoint(self.assigned_variables)
        return is_constant and not any(map(ir.may_fault, operations))


def match_counted_loop(body: ir.Body) -> CountedLoop | None:
    """Returns the loop whose statements are `body`, if it is a counted loop."""
    match body:
        case [
            ir.If(ir.Op(op="!", args=(ir.Op(op="<" | "<=") as condition,)), [ir.Jump()], []),
            *middle,
            ir.Assign(counter, ir.Op(op="+", args=(previous, ir.Const(value=1)))),
        ]:
            pass
        case _:
            return None
    compared, bound = condition.args
    is_widened = compared == ir.Op(bound.type, "cast", (counter,)) and bound.type is ir.I64
    if not (compared is counter or (is_widened and counter.type.size == 4)):
        return None
    match middle[-1:]:
        case [ir.Assign(copy, original)] if copy is previous and original is counter:
            pass  # a postfix increment
        case _ if previous is not counter:
            return None
    assigned = liveness.find_assigned_variables(middle)
    if counter in assigned or liveness.has_escaping_jump(middle):
        return None
    last_value = build_binary("-", bound, ir.Const(bound.type, int(condition.op == "<")))
    loop = CountedLoop(counter, last_value, condition, assigned | {counter})
    return loop if loop.is_invariant(bound) else None


def track_constants(node: ir.Statement, constants: dict[ir.Var, int]) -> None:
    """Updates `constants`, the known values of variables, to those after `node`."""
    for var in liveness.find_assigned_variables([node]):
        constants.pop(var, None)
    if isinstance(node, ir.Assign) and isinstance(node.value, ir.Const):
        constants[node.var] = node.value.value


def match_constant_loop(
    node: ir.Statement, constants: dict[ir.Var, int]
) -> tuple[ir.Body, ir.Var, range] | None:
    """Returns the body, the counter and its values, if `node` is a loop with constant bounds.

    Only checks may precede the loop in its block.
    """
    match node:
        case ir.Block(body=[*checks, ir.Loop([ir.If(then_body=[jump]), *_] as body)]) if (
            loop := match_counted_loop(body)
        ):
            start, last = constants.get(loop.counter, -1), loop.last_value
            if (
                isinstance(last, ir.Const)
                and 0 <= start <= last.value < loop.counter.type.limits[1]
                and is_jump_to(jump, node)
                and all(isinstance(check, ir.Check) for check in checks)
            ):
                return body, loop.counter, range(start, last.value + 1)
    return None
