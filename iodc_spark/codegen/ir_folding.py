"""Builds IR expressions, with constants folded and identities removed."""

import operator
import re
from collections.abc import Callable

from iodc_spark.codegen.ir import (
    BOOL,
    COMPARISONS,
    I32,
    I64,
    POINTER,
    Address,
    Const,
    Expr,
    Op,
    OpaqueExpr,
    ScalarType,
    Storage,
)

_EVALUATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1),
    "%": lambda a, b: abs(a) % abs(b) * (-1 if a < 0 else 1),
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def build_number(scalar_type: ScalarType, value: int) -> Expr:
    """Returns the integer `value` as a constant of `scalar_type`."""
    if scalar_type.is_float:
        # C has no negative literals, and 2 ** 63 does not fit a signed one.
        digits = f"({value + 1}ll - 1)" if value < 0 else f"{value}ull"
        return OpaqueExpr(scalar_type, f"({scalar_type.c_name}){digits}")
    return Const(scalar_type, scalar_type.wrap_value(value))


def _match_widened_bool(expr: Expr) -> Expr | None:
    """Returns the operand of `expr` if `expr` is a cast from BOOL."""
    if isinstance(expr, Op) and expr.op == "cast" and expr.args[0].type is BOOL:
        return expr.args[0]
    return None


def _match_whole_number(expr: Expr) -> str | None:
    """Returns the digits of `expr` if it is a floating-point constant such as 2.0."""
    pattern = r"(?:\((?:double|float)\))?(\d{1,6})(?:ull|\.0*[fF]?)"
    match = re.fullmatch(pattern, expr.text) if isinstance(expr, OpaqueExpr) else None
    return match[1] if match else None


def build_cast(scalar_type: ScalarType, expr: Expr) -> Expr:
    """Returns `expr` converted to `scalar_type` by C's rules."""
    if expr.type is scalar_type:
        return expr
    if isinstance(expr, Const):
        return build_number(scalar_type, expr.value)
    if condition := _match_widened_bool(expr):
        return build_cast(scalar_type, condition)
    if scalar_type is BOOL:
        return build_binary("!=", expr, build_number(expr.type, 0))
    return Op(scalar_type, "cast", (expr,))


def build_bitcast(scalar_type: ScalarType, expr: Expr) -> Expr:
    """Returns the bytes of `expr` reinterpreted as `scalar_type`, which has the same size."""
    if scalar_type.is_float == expr.type.is_float:
        return build_cast(scalar_type, expr)
    return Op(scalar_type, "bits", (expr,))


def _is_defined(op: str, left: Const, right: Const) -> bool:
    if op in ("/", "%"):
        return right.value != 0 and (left.value, right.value) != (left.type.limits[0], -1)
    return op not in ("<<", ">>") or 0 <= right.value < 8 * left.type.size


def _is_local_address(expr: Expr) -> bool:
    base, offset = split_address(expr) if expr.type is POINTER else (expr, expr)
    is_local = isinstance(base, Address) and base.object.storage is Storage.LOCAL
    return is_local and isinstance(offset, Const) and offset.value >= 0


def build_binary(op: str, left: Expr, right: Expr) -> Expr:
    """Returns `left op right`, with constants folded.

    The operands have the same type, except that the offset added to a pointer is an I64.
    """
    result_type = BOOL if op in COMPARISONS else left.type
    if isinstance(right, Const):
        if isinstance(left, Const) and _is_defined(op, left, right):
            return build_number(result_type, int(_EVALUATORS[op](left.value, right.value)))
        if (op, right.value) in (("+", 0), ("-", 0), ("*", 1), ("/", 1), ("<<", 0), (">>", 0)):
            return left
        if op in ("==", "!=") and right.value == 0 and _is_local_address(left):
            return Const(BOOL, int(op == "!="))
    if op == "==" and (value := _match_whole_number(left)) and value == _match_whole_number(right):
        return Const(BOOL, 1)  # <math.h> tests the exponent of `pow` like this
    left_bool, right_bool = _match_widened_bool(left), _match_widened_bool(right)
    if op in ("&", "|", "^") and left_bool and right_bool:
        return build_cast(result_type, Op(BOOL, op, (left_bool, right_bool)))
    return Op(result_type, op, (left, right))


def build_not(condition: Expr) -> Expr:
    """Returns the logical negation of `condition`."""
    if isinstance(condition, Const):
        return Const(BOOL, 1 - condition.value)
    if isinstance(condition, Op) and condition.op == "!":
        return condition.args[0]
    return Op(BOOL, "!", (condition,))


def build_select(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    """Returns `condition ? if_true : if_false`. Both values may be evaluated."""
    if isinstance(condition, Const):
        return if_true if condition.value else if_false
    if if_false == Const(BOOL, 0):
        return Op(BOOL, "&", (condition, if_true))
    if if_true == Const(BOOL, 1):
        return Op(BOOL, "|", (condition, if_false))
    return Op(if_true.type, "select", (condition, if_true, if_false))


def offset_address(address: Expr, offset: Expr | int) -> Expr:
    """Returns `address` plus `offset` bytes."""
    return build_binary("+", address, Const(I64, offset) if isinstance(offset, int) else offset)


def split_address(address: Expr) -> tuple[Expr, Expr]:
    """Returns the base pointer of `address` and the byte offset that is added to it."""
    if isinstance(address, Op) and address.op == "+":
        base, offset = split_address(address.args[0])
        return base, build_binary("+", address.args[1], offset)
    return address, Const(I64, 0)


def truncate_to_i32(expr: Expr) -> Expr:
    """Returns the low 32 bits of an integer, computed in 32 bits where that gives the same."""
    if isinstance(expr, Op) and expr.type.size == 8:
        if expr.op in ("+", "-", "*"):
            return build_binary(expr.op, *map(truncate_to_i32, expr.args))
        if expr.op == "cast" and not expr.args[0].type.is_float:
            return truncate_to_i32(expr.args[0])
    return build_cast(I32, expr)
