"""Alignment analysis. A cast can give a pointer less alignment than its type implies."""

from collections.abc import Mapping

from iodc_spark.codegen import ir

MAX_ALIGNMENT = 8


def infer_alignments(body: ir.Body) -> dict[ir.Var, int]:
    """Returns the alignment of each assigned variable, as the greatest fixed point."""
    assignments = [
        statement
        for statement in ir.walk_statements(body)
        if isinstance(statement, ir.Assign) and not statement.var.type.is_float
    ]
    alignments = {assignment.var: MAX_ALIGNMENT for assignment in assignments}
    has_changed = True
    while has_changed:
        has_changed = False
        for assignment in assignments:
            alignment = get_alignment(assignment.value, alignments)
            if alignment < alignments[assignment.var]:
                alignments[assignment.var], has_changed = alignment, True
    return alignments


def get_alignment(expr: ir.Expr, alignments: Mapping[ir.Var, int]) -> int:
    """Returns the largest of 1, 2, 4 and 8 that always divides `expr`. Objects start at 0."""
    match expr:
        case ir.Const(value=value):
            return min(value & -value, MAX_ALIGNMENT) or MAX_ALIGNMENT
        case ir.Address():
            return MAX_ALIGNMENT
        case ir.Var():
            return alignments.get(expr, 1)
        case ir.Op(op="*", args=(left, right)):
            product = get_alignment(left, alignments) * get_alignment(right, alignments)
            return min(product, MAX_ALIGNMENT)
        case ir.Op(op="+" | "-" | "neg" | "cast" | "select") if not expr.args[0].type.is_float:
            return min(get_alignment(arg, alignments) for arg in expr.args[-2:])
    return 1
