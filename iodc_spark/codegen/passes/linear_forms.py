"""Integer expressions as linear combinations, which is how addresses are compared and split."""

from collections import Counter

from iodc_spark.codegen import ir
from iodc_spark.codegen.ir_folding import build_binary, build_number, truncate_to_i32

Term = tuple[ir.Expr, int]  # an expression and its coefficient
ONE = ir.Const(ir.I32, 1)


def collect_terms(expr: ir.Expr, factor: int = 1) -> list[Term]:
    """Returns `factor * expr` as a linear combination, modulo 2 ** 32.

    An unsigned 32-bit product may wrap, so it remains one term.
    """
    if isinstance(expr, ir.Op):
        if expr.op in ("+", "-"):
            right_factor = factor if expr.op == "+" else -factor
            return collect_terms(expr.args[0], factor) + collect_terms(expr.args[1], right_factor)
        if expr.op == "cast" and expr.args[0].type.size >= 4 and not expr.args[0].type.is_float:
            if expr.type.size >= 4:
                return collect_terms(expr.args[0], factor)
        elif expr.op == "*" and expr.type is not ir.U32:
            for operand, multiplier in (expr.args, expr.args[::-1]):
                if isinstance(multiplier, ir.Const):
                    return collect_terms(operand, factor * multiplier.value)
    return [(expr, factor)]


def sum_terms(terms: list[Term]) -> ir.Expr:
    """Returns the linear combination `terms` as a 32-bit expression."""
    total: ir.Expr = ir.Const(ir.I32, 0)
    for expr, factor in terms:
        product = build_binary("*", truncate_to_i32(expr), build_number(ir.I32, factor))
        total = build_binary("+", product, total)
    return total


def get_coefficients(expr: ir.Expr) -> Counter[ir.Expr]:
    """Returns the coefficient of each distinct term of `expr`. That of `ONE` is the constant."""
    coefficients: Counter[ir.Expr] = Counter()
    for term, factor in collect_terms(expr):
        if isinstance(term, ir.Const):
            coefficients[ONE] += term.value * factor
        else:
            coefficients[term] += factor
    return coefficients


def divide_exactly(expr: ir.Expr, divisor: int) -> ir.Expr:
    """Returns `expr / divisor`, where `divisor` is a power of two that always divides `expr`."""
    if divisor == 1:
        return expr
    shift = build_binary(">>", expr, ir.Const(expr.type, divisor.bit_length() - 1))
    return _divide_coefficients(expr, divisor) or shift


def _divide_coefficients(expr: ir.Expr, divisor: int) -> ir.Expr | None:
    match expr:
        case ir.Const(value=value) if value % divisor == 0:
            return ir.Const(expr.type, value // divisor)
        case ir.Op(op="*", args=(left, right)) if scale := _divide_coefficients(right, divisor):
            return build_binary("*", left, scale)
        case ir.Op(op="+" | "-", args=(left, right)):
            first, second = (_divide_coefficients(arg, divisor) for arg in (left, right))
            return first and second and ir.Op(expr.type, expr.op, (first, second))
    return None
