"""Checks for the operations that C leaves undefined, and on which targets differ."""

from iodc_spark.codegen import ir
from iodc_spark.codegen.ir_folding import build_binary, build_cast, build_not, build_number

_SIGNIFICAND_BITS = {ir.F32: 24, ir.F64: 53}


def build_division_checks(dividend: ir.Expr, divisor: ir.Expr) -> list[ir.Check]:
    """Returns checks for division by zero, and for the overflow of the minimum divided by -1."""
    scalar = divisor.type
    checks = [ir.Check((build_binary("==", divisor, ir.Const(scalar, 0)),))]
    if scalar.is_signed:
        is_minimum = build_binary("==", dividend, ir.Const(scalar, scalar.limits[0]))
        checks.append(ir.Check((build_binary("==", divisor, ir.Const(scalar, -1)), is_minimum)))
    return checks


def build_shift_check(scalar: ir.ScalarType, count: ir.Expr) -> ir.Check:
    """Returns a range check of `count`, which must not have been truncated to `scalar`."""
    unsigned = ir.U64 if count.type.size == 8 else ir.U32
    width = ir.Const(unsigned, 8 * scalar.size)
    return ir.Check((build_binary(">=", build_cast(unsigned, count), width),))


def build_conversion_check(scalar: ir.ScalarType, value: ir.Expr) -> ir.Check:
    """Returns a check that `value`, truncated, fits the integer type `scalar`. NaN fails it."""
    minimum, maximum = scalar.limits
    if -minimum < 2 ** _SIGNIFICAND_BITS[value.type]:
        lower = build_binary(">", value, build_number(value.type, minimum - 1))
    else:  # `minimum - 1` would round to `minimum`
        lower = build_binary(">=", value, build_number(value.type, minimum))
    upper = build_binary(
        "<", value, ir.OpaqueExpr(value.type, f"({value.type.c_name})0x1p{maximum.bit_length()}")
    )
    return ir.Check((build_not(ir.Op(ir.BOOL, "&", (lower, upper))),))
