"""Rejects a kernel whose result could depend on behavior that C leaves unspecified."""

from iodc_spark.codegen import ir
from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.codegen.passes.alias_analysis import AliasAnalysis


def reject_unsequenced_accesses(function: ir.KernelFunction) -> None:
    """Raises VectorizationError if a pair in `function.unsequenced` may alias."""
    if not function.unsequenced:
        return
    aliases = AliasAnalysis(function.body)
    for location, written, accessed in function.unsequenced:
        if aliases.find_representative(written) is aliases.find_representative(accessed):
            raise VectorizationError(
                f"{location}: one operand modifies what another reads or writes, and C leaves their"
                " order unspecified; evaluate them in separate statements"
            )


def reject_unspecified_values(function: ir.KernelFunction) -> None:
    """Raises VectorizationError unless partly specified values are only copied or compared to 0."""
    tainted = dict(function.partly_specified)
    previous: dict[ir.Var, ir.PartlySpecified] = {}
    while tainted != previous:
        previous = dict(tainted)
        for statement in ir.walk_statements(function.body):
            for operand in ir.get_operands(statement):
                if not (taint := _get_taint(operand, tainted)):
                    continue
                if not isinstance(statement, ir.Assign):
                    raise _create_misuse_error(taint)
                tainted[statement.var] = min(taint, tainted.get(statement.var, taint))
    for result in function.results.values():
        if result in tainted:
            raise _create_misuse_error(tainted[result])


def _get_taint(
    expr: ir.Expr, tainted: dict[ir.Var, ir.PartlySpecified]
) -> ir.PartlySpecified | None:
    """Returns the partly specified value that flows into `expr`. Raises if `expr` misuses one."""
    if not isinstance(expr, ir.Op):
        return tainted.get(expr) if isinstance(expr, ir.Var) else None
    taint = min(filter(None, [_get_taint(arg, tainted) for arg in expr.args]), default=None)
    if taint is None:
        return None
    is_widening = expr.op == "cast" and expr.type.is_signed and expr.type.size >= 4
    if expr.op == "select" or is_widening or (expr.op == "neg" and taint.has_sign):
        return taint
    if expr.op == "|":
        return taint._replace(has_sign=False)
    is_comparison = expr.op in (ir.COMPARISONS if taint.has_sign else ("==", "!="))
    if is_comparison and ir.Const(expr.args[0].type, 0) in expr.args:
        return None
    raise _create_misuse_error(taint)


def _create_misuse_error(taint: ir.PartlySpecified) -> VectorizationError:
    return VectorizationError(
        f"{taint.location}: the result of `{taint.function}` is used as a number, whose value"
        " differs between compilers; compare it with 0"
    )
