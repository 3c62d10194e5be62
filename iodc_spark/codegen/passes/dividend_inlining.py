"""Substitutes a product for the variable that holds it, where that is a remainder's dividend.

The emitter recognizes a modular product only within one expression.
"""

from functools import partial

from iodc_spark.codegen import ir
from iodc_spark.codegen.passes.liveness import find_variables
from iodc_spark.codegen.passes.rewriting import rewrite_arguments, rewrite_operands, walk_bodies

_MAX_DISTANCE = 8  # in statements, from the product to the remainder


def inline_dividends(function: ir.KernelFunction) -> None:
    """Substitutes within each run of assignments and checks."""
    for body in walk_bodies(function.body):
        for index, node in enumerate(body):
            preceding = body[max(index - _MAX_DISTANCE, 0) : index]
            rewrite_operands(node, partial(_inline_dividend, preceding))


def _inline_dividend(preceding: ir.Body, expr: ir.Expr) -> ir.Expr:
    match expr:
        case ir.Op(ir.I64 | ir.U64, "%", (ir.Var() as dividend, divisor)):
            if product := _find_product(dividend, preceding):
                return ir.Op(expr.type, "%", (product, divisor))
    return rewrite_arguments(expr, partial(_inline_dividend, preceding))


def _find_product(var: ir.Expr, preceding: ir.Body) -> ir.Expr | None:
    """Returns a product, or a sum with one, that has the value of `var` after `preceding`."""
    overwritten = set()
    for node in reversed(preceding):
        if isinstance(node, ir.Check):
            continue
        if not isinstance(node, ir.Assign):
            break
        overwritten.add(node.var)
        if node.var is not var:
            continue
        if not isinstance(value := node.value, ir.Op) or overwritten & find_variables(value):
            break
        terms = value.args if value.op == "+" else [value]
        return value if any(isinstance(each, ir.Op) and each.op == "*" for each in terms) else None
    return None
