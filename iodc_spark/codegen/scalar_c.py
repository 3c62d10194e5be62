"""Formats IR constants and operations as scalar C. The front end and the SIMD emitter use it."""

from collections.abc import Sequence

from iodc_spark.codegen import ir

_LITERAL_SUFFIXES = {ir.I32: "", ir.U32: "u", ir.I64: "L", ir.U64: "UL", ir.POINTER: "L"}


def format_literal(const: ir.Const) -> str:
    """Returns a C constant with the value and type of `const`."""
    value, suffix = const.value, _LITERAL_SUFFIXES.get(const.type)
    if suffix is not None and value > -(2**31):
        digits = f"{value:#x}" if value > 99_999 else str(value)
        return f"({digits}{suffix})" if value < 0 else digits + suffix
    return f"({const.type.c_name}){value if abs(value) < 2**31 else hex(value % 2**64)}"


def format_constant_expression(expr: ir.Expr) -> str | None:
    """Returns C for `expr` if it is valid in a static initializer, and otherwise None."""
    if isinstance(expr, ir.Const):
        return format_literal(expr)
    if isinstance(expr, ir.OpaqueExpr):
        return expr.text
    if not isinstance(expr, ir.Op) or expr.op not in ("neg", "cast", "+", "-", "*", "/"):
        return None
    operands = [format_constant_expression(arg) or "" for arg in expr.args]
    return format_operation(expr, operands) if all(operands) else None


def get_builtin_name(expr: ir.Op) -> str:
    """Returns the compiler builtin that computes the exact function `expr.op` for its type."""
    suffix = {ir.F32: "f", ir.LONG_DOUBLE: "l", ir.U64: "ll"}.get(expr.type, "")
    return f"__builtin_{expr.op}{suffix}"


def format_operation(expr: ir.Op, operands: Sequence[str]) -> str:
    """Returns C for `expr`, which is not a load. `operands` holds the C for `expr.args`."""
    op, type_name = expr.op, expr.type.c_name
    if op == "cast":
        return f"({type_name}){operands[0]}"
    if op == "bits":
        return f"IODC_BITCAST({type_name}, {expr.args[0].type.c_name}, {operands[0]})"
    if op == "select":
        return f"({operands[0]} ? {operands[1]} : {operands[2]})"
    if op in ("neg", "!"):
        return f"({'!' if op == '!' else '-'}{operands[0]})"
    if op in ("popcount", "clz", "ctz"):
        return f"({type_name}){get_builtin_name(expr)}({operands[0]})"
    if op.isalpha():
        return f"{get_builtin_name(expr)}({', '.join(operands)})"
    return f"({operands[0]} {op} {operands[1]})"
