"""Liveness analysis, dead assignment elimination, and queries about control flow."""

from iodc_spark.codegen import ir

VarSet = frozenset[ir.Var]


def find_variables(*exprs: ir.Expr) -> VarSet:
    """Returns the variables that `exprs` read."""
    return frozenset(expr for expr in ir.walk_expressions(*exprs) if isinstance(expr, ir.Var))


def find_assigned_variables(body: ir.Body) -> VarSet:
    """Returns the variables that `body` may assign."""
    destinations = (
        statement.var if isinstance(statement, ir.Assign) else statement.result
        for statement in ir.walk_statements(body)
        if isinstance(statement, ir.Assign | ir.Call)
    )
    return frozenset(filter(None, destinations))


def can_fall_through(body: ir.Body) -> bool:
    """Returns whether control may reach the end of `body`."""
    return not any(
        isinstance(node, ir.Jump | ir.Loop)
        or ir.is_group_exit(node)
        or (isinstance(node, ir.If) and not any(map(can_fall_through, ir.get_bodies(node))))
        for node in body
    )


def has_escaping_jump(body: ir.Body) -> bool:
    """Returns whether `body` has a jump to a block that is outside `body`."""
    statements = set(ir.walk_statements(body))
    return any(isinstance(node, ir.Jump) and node.block not in statements for node in statements)


class Liveness:
    """The variables that are live on entry to each statement, and on exit from it.

    `results` are live at the end of `body`. The operands of a dead assignment are not uses.
    """

    def __init__(self, body: ir.Body, results: VarSet) -> None:
        self.live_in: dict[ir.Statement, VarSet] = {}
        self.live_out: dict[ir.Statement, VarSet] = {}
        self._uses = {
            statement: find_variables(*ir.get_operands(statement))
            for statement in ir.walk_statements(body)
        }
        self._propagate_backward(body, results)

    def _propagate_backward(self, body: ir.Body, live: VarSet) -> VarSet:
        """Returns the variables live at the start of `body`, given those `live` at its end."""
        for statement in reversed(body):
            self.live_out[statement], uses = live, self._uses[statement]
            match statement:
                case ir.Assign(var):
                    live = live - {var} | uses if var in live else live
                case ir.Call(result):
                    live = live - {result} | uses
                case ir.If(_, then_body, else_body):
                    then_live = self._propagate_backward(then_body, live)
                    live = then_live | self._propagate_backward(else_body, live) | uses
                case ir.Loop(loop_body):
                    live = self.live_in.get(statement, frozenset())
                    while not (header_live := self._propagate_backward(loop_body, live)) <= live:
                        live |= header_live
                case ir.Jump(block):
                    live = self.live_out[block]
                case ir.Block() | ir.SerialEpilogue():
                    live = self._propagate_backward(statement.body, live)
                case _:
                    live |= uses
            self.live_in[statement] = live
        return live


def remove_dead_assignments(body: ir.Body, liveness: Liveness) -> None:
    """Removes each assignment to a variable that is not live after it."""
    body[:] = [
        statement
        for statement in body
        if not isinstance(statement, ir.Assign) or statement.var in liveness.live_out[statement]
    ]
    for nested_body in (*ir.get_bodies(statement) for statement in body):
        remove_dead_assignments(nested_body, liveness)
