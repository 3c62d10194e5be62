"""Traversals and substitutions that the optimization passes share."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from iodc_spark.codegen import ir
from iodc_spark.codegen.passes.counted_loops import track_constants

Rewriter = Callable[[ir.Expr], ir.Expr]


def rewrite_arguments(expr: ir.Expr, rewrite: Rewriter) -> ir.Expr:
    """Returns `expr` with `rewrite` applied to each of its direct arguments."""
    return replace(expr, args=tuple(map(rewrite, expr.args))) if isinstance(expr, ir.Op) else expr


def rewrite_operands(statement: ir.Statement, rewrite: Rewriter) -> None:
    """Applies `rewrite`, in place, to each expression that `statement` itself evaluates."""
    match statement:
        case ir.Assign():
            statement.value = rewrite(statement.value)
        case ir.Store():
            statement.address, statement.value = map(rewrite, (statement.address, statement.value))
        case ir.If():
            statement.condition = rewrite(statement.condition)
        case ir.Check():
            statement.conditions = tuple(map(rewrite, statement.conditions))
        case ir.Call():
            statement.args = tuple(map(rewrite, statement.args))


def substitute_expressions(statement: ir.Statement, values: Mapping[ir.Expr, ir.Expr]) -> None:
    """Replaces each key of `values` in the operands of `statement`."""

    def substitute_value(expr: ir.Expr) -> ir.Expr:
        return values.get(expr) or rewrite_arguments(expr, substitute_value)

    rewrite_operands(statement, substitute_value)


def walk_bodies(body: ir.Body) -> Iterator[ir.Body]:
    """Yields `body` and the statement lists nested in it, except in a serial epilogue.

    The caller may change a list before it asks for the next.
    """
    pending = [body]
    while pending:
        yield (current := pending.pop())
        for statement in reversed(current):
            if not isinstance(statement, ir.SerialEpilogue):
                pending += ir.get_bodies(statement)


def find_epilogue(body: ir.Body) -> tuple[ir.Body, ir.SerialEpilogue, dict[ir.Var, int]] | None:
    """Returns the serial epilogue's parent list, the epilogue, and known values on its entry."""
    for statements in walk_bodies(body):
        for index, node in enumerate(statements):
            if isinstance(node, ir.SerialEpilogue):
                constants: dict[ir.Var, int] = {}
                for preceding in statements[:index]:
                    track_constants(preceding, constants)
                return statements, node, constants
    return None
