"""Lowers checked arithmetic, and the intrinsics that a Python function's lanes form calls.

| Intrinsic | Meaning |
| --- | --- |
| `iodc_fall_back_if(condition)` | A run-time check |
| `iodc_set_rerun(flag)` | Sets whether the scalar loop must run this record instead |
| `iodc_sort_by_slot(index)` | Names an integer column that is a loop's trip count |
| `iodc_truncate_to_int32(x)` | Converts a double that is known to be in range, without a check |
| `iodc_square(x)`, `iodc_squaref(x)` | `pow(x, 2)`, which is exempt from the inlining limit |
| `iodc_group_max(x)` | The maximum over the active lanes, which is uniform |
| `iodc_group_pick(x, key)` | `iodc_group_max(x)` if `key` is uniform, and otherwise `x` |
| `iodc_scalar_NAME(...)` | A call of a pure function, once for each lane |
| `iodc_vector_NAME(...)` | One call for the whole group, with uniform arguments |
"""

import re

from pycparser import c_ast

from iodc_spark.codegen import ir
from iodc_spark.codegen.frontend.c import builtins, c_types, resolution, values
from iodc_spark.codegen.frontend.c.c_types import PointerType, UnsupportedConstructError
from iodc_spark.codegen.frontend.c.context import VOID_VALUE, LoweringContext, RValue
from iodc_spark.codegen.ir_builder import IRBuilder
from iodc_spark.codegen.ir_folding import build_binary, build_cast, build_number

_INTRINSIC = re.compile(
    r"iodc_(fall_back_if|set_rerun|sort_by_slot|truncate_to_int32|group_(max|pick)|squaref?"
    r"|(scalar|vector)_\w+)"
)
_OPERATORS = {"add": "+", "sub": "-", "mul": "*"}
OVERFLOW_BUILTIN = re.compile(r"__builtin_(?:[su](?=\w{3}l{0,2}_))?(add|sub|mul)l{0,2}_overflow")


def is_intrinsic(callee: str) -> bool:
    return bool(_INTRINSIC.fullmatch(callee) or OVERFLOW_BUILTIN.fullmatch(callee))


def lower_intrinsic(context: LoweringContext, callee: str, args: list[RValue]) -> RValue:
    """Lowers a call of a function for which `is_intrinsic` holds."""
    builder, name = context.builder, callee.removeprefix("iodc_")
    if match := OVERFLOW_BUILTIN.fullmatch(callee):
        return _lower_checked_arithmetic(builder, match[1], callee[10:13] != match[1], args)
    if name == "fall_back_if":
        builder.emit_checks(ir.Check((values.convert_value(builder, args[0], ir.BOOL),)))
        return VOID_VALUE
    if name == "set_rerun":
        builder.set_rerun_flag(values.convert_value(builder, args[0], ir.BOOL))
        return VOID_VALUE
    if name == "sort_by_slot" and isinstance(args[0].expr, ir.Const):
        builder.function.trip_count_slot = args[0].expr.value
        return VOID_VALUE
    if name == "truncate_to_int32":
        return RValue(build_cast(ir.I32, args[0].expr), ir.I32)
    if name.startswith("square"):
        real = ir.F32 if name == "squaref" else ir.F64
        base = values.evaluate_once(builder, values.convert_value(builder, args[0], real))
        return RValue(build_binary("*", base, base), real)
    if name.startswith("group_"):
        operation = ir.Op(args[0].expr.type, name, tuple(arg.expr for arg in args))
        return RValue(builder.emit_variable(operation), args[0].type)
    declaration = context.symbols.unit.find_declaration(callee)
    prototype = declaration.decl if isinstance(declaration, c_ast.FuncDef) else declaration
    if prototype is None:
        raise UnsupportedConstructError(f"`{callee}` has no prototype")
    with context.symbols.enter_file_scope():
        c_type = resolution.resolve_type(context, prototype.type.type)
    scalar, operands = c_types.get_scalar_type(c_type), tuple(arg.expr for arg in args)
    if name.startswith("vector_"):
        result = ir.Var(scalar, builder.create_name(name))
        builder.emit_statement(ir.Call(result, callee, operands, builder.location, is_vector=True))
        return RValue(result, c_type)
    reason = f"`{name.removeprefix('scalar_')}` is called lane by lane"
    call = builtins.emit_scalar_call(builder, callee, scalar, operands, reason, ())
    return RValue(call.expr, c_type)


def _lower_checked_arithmetic(
    builder: IRBuilder, name: str, converts_operands: bool, args: list[RValue]
) -> RValue:
    """Stores the wrapped result, and returns whether it differs from the exact one."""
    scalar = args[2].type.pointee if isinstance(args[2].type, PointerType) else None
    if not isinstance(scalar, ir.ScalarType) or scalar.is_float or scalar is ir.BOOL:
        raise UnsupportedConstructError(f"`__builtin_{name}_overflow` needs an integer result")
    address = builder.capture_value(args[2].expr)
    left, right = (
        builder.capture_value(
            values.convert_value(builder, arg, scalar) if converts_operands else arg.expr
        )
        for arg in args[:2]
    )
    result, overflows = _emit_checked_operation(builder, _OPERATORS[name], left, right, scalar)
    flag = builder.emit_variable(overflows, "overflows")
    builder.emit_store(address, result)
    return RValue(flag, ir.BOOL)


def _emit_checked_operation(
    builder: IRBuilder, op: str, left: ir.Expr, right: ir.Expr, scalar: ir.ScalarType
) -> tuple[ir.Expr, ir.Expr]:
    """Returns `left op right` wrapped to `scalar`, and the condition that it overflows."""
    build = build_binary

    def apply_in(work_type: ir.ScalarType) -> ir.Var:
        operands = (build_cast(work_type, operand) for operand in (left, right))
        return builder.emit_variable(build(op, *operands))

    if op != "*" and scalar.size >= 4 and _fits_type(left, scalar) and _fits_type(right, scalar):
        result, a, b = apply_in(scalar), build_cast(scalar, left), build_cast(scalar, right)
        if not scalar.is_signed:
            return result, build("<", result, a) if op == "+" else build("<", a, b)
        other = build("^", b, result if op == "+" else a)
        return result, build("<", build("&", build("^", a, result), other), ir.Const(scalar, 0))
    word = apply_in(ir.I64)
    result = builder.emit_variable(build_cast(scalar, word))
    is_truncated = build("!=", build_cast(ir.I64, result), word)
    if scalar is not ir.U64 and _fits_type(left, ir.I32) and _fits_type(right, ir.I32):
        return result, is_truncated
    # A result that is right modulo 2 ** 64 is either exact, or too far off for rounding to hide.
    estimate = build(op, build_cast(ir.F64, left), build_cast(ir.F64, right))
    error = ir.Op(ir.F64, "fabs", (build("-", estimate, build_cast(ir.F64, result)),))
    is_far = build(">", error, build_number(ir.F64, 2**62))
    overflows = builder.emit_variable(is_truncated if scalar.size < 8 else ir.Const(ir.BOOL, 0))
    # Conversions are costly, and operands from 0 to 2 ** 31 need none, unless they are subtracted.
    bits = build("|", build_cast(ir.U64, left), build_cast(ir.U64, right))
    is_large = build("!=", build(">>", bits, ir.Const(ir.U64, 31)), ir.Const(ir.U64, 0))
    update = ir.Assign(overflows, ir.Op(ir.BOOL, "|", (overflows, is_far)))
    builder.emit_statement(update if op == "-" else ir.If(is_large, [update], is_rare=True))
    return result, overflows


def _fits_type(expr: ir.Expr, scalar: ir.ScalarType) -> bool:
    low, high = (expr.value, expr.value) if isinstance(expr, ir.Const) else expr.type.limits
    return scalar.limits[0] <= low and high <= scalar.limits[1]
