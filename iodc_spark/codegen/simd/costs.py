"""Estimates the run time of statements, in vector operations."""

from iodc_spark.codegen import ir

_OPERATION_COSTS = {"/": 4, "%": 4, "sqrt": 4, "cast": 0}  # any other operation costs 1


def estimate_cost(body: ir.Body) -> int:
    """Returns the cost of one execution of each statement of `body`, except for its checks."""
    statements = (node for node in ir.walk_statements(body) if not isinstance(node, ir.Check))
    exprs = (*ir.walk_expressions(*ir.get_operands(statement)) for statement in statements)
    return sum(_OPERATION_COSTS.get(expr.op, 1) for expr in exprs if isinstance(expr, ir.Op))
