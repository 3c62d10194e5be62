"""Reads, writes, conversions and arithmetic on C values. Nothing here looks at a syntax tree."""

from functools import partial

from iodc_spark.codegen import ir
from iodc_spark.codegen.frontend.c import c_types, long_double, undefined_behavior
from iodc_spark.codegen.frontend.c.c_types import (
    VOID_POINTER,
    ArrayType,
    CType,
    FunctionType,
    PointerType,
    RecordType,
    UnsupportedConstructError,
    VoidType,
)
from iodc_spark.codegen.frontend.c.context import LValue, RValue
from iodc_spark.codegen.ir_builder import IRBuilder, build_load
from iodc_spark.codegen.ir_folding import build_binary, build_cast, build_number, offset_address
from iodc_spark.codegen.scalar_c import format_constant_expression

# A larger copy is emitted as a loop.
MAX_UNROLLED_BYTES = 256


def build_int(expr: ir.Expr) -> RValue:
    """Returns `expr` converted to C's `int`."""
    return RValue(build_cast(ir.I32, expr), ir.I32)


def build_size(c_type: CType) -> ir.Expr:
    """Returns `sizeof(c_type)`, which is not a constant for a variable-length array."""
    if isinstance(c_type, FunctionType):  # or a pointer that is known to point to it
        raise UnsupportedConstructError("the size of a function is not supported")
    if isinstance(c_type, ArrayType) and (c_type.dynamic_count or c_type.count is not None):
        count = c_type.dynamic_count or ir.Const(ir.U64, c_type.count or 0)
        return build_binary("*", count, build_size(c_type.element))
    return ir.Const(ir.U64, c_type.size)


def evaluate_once(builder: IRBuilder, expr: ir.Expr) -> ir.Expr:
    """Returns `expr` in a form that a check and its operation can share without recomputing it."""
    is_computed = isinstance(expr, ir.Op) and format_constant_expression(expr) is None
    return builder.emit_variable(expr) if is_computed else expr


def declare_local(builder: IRBuilder, stem: str, c_type: CType) -> LValue:
    """Declares a local object in memory."""
    c_types.reject_long_double(c_type)
    name, element_size = builder.create_name(stem), c_types.get_min_scalar_size(c_type)
    local = ir.MemoryObject(name, ir.Storage.LOCAL, c_type.size, element_size)
    builder.emit_statement(ir.Declare(local))
    return LValue(ir.Address(local), c_type)


def declare_variable(builder: IRBuilder, stem: str, c_type: CType) -> LValue:
    """Declares a local whose address is not taken: an IR variable, unless it is a record type."""
    if isinstance(c_type, RecordType):
        return declare_local(builder, stem, c_type)
    variable = ir.Var(c_types.get_scalar_type(c_type), builder.create_name(stem))
    return LValue(variable, c_type, is_in_memory=False)


def dereference_pointer(pointer: RValue) -> LValue:
    """Returns the object that `pointer` points to."""
    if not isinstance(pointer.type, PointerType):
        raise UnsupportedConstructError("a pointer to data was expected here")
    return LValue(pointer.expr, pointer.type.pointee)


def read_value(source: RValue | LValue) -> RValue:
    """Returns the value of `source`. An array decays to a pointer."""
    if isinstance(source, RValue):
        return source
    if isinstance(source.type, ArrayType):
        return RValue(source.expr, PointerType(source.type.element))
    if not source.is_in_memory or isinstance(source.type, RecordType | VoidType):
        return RValue(source.expr, source.type)
    return RValue(build_load(c_types.get_scalar_type(source.type), source.expr), source.type)


def write_value(builder: IRBuilder, target: LValue, value: RValue) -> None:
    """Converts `value` to the type of `target`, and assigns it."""
    if isinstance(target.type, RecordType):
        if not isinstance(value.type, RecordType):
            raise UnsupportedConstructError("a struct or union was expected here")
        copy_object(builder, target.expr, value.expr, target.type)
    elif target.is_in_memory:
        builder.emit_store(target.expr, convert_value(builder, value, target.type))
    else:
        assert isinstance(target.expr, ir.Var)
        builder.emit_statement(ir.Assign(target.expr, convert_value(builder, value, target.type)))


def copy_object(builder: IRBuilder, target: ir.Expr, source: ir.Expr | None, c_type: CType) -> None:
    """Copies a `c_type` from the address `source` to `target`, or zeroes it if `source` is None."""
    target, source = builder.capture_value(target), source and builder.capture_value(source)

    def copy_scalar(scalar: ir.ScalarType, offset: ir.Expr | int) -> None:
        expr = (
            build_load(scalar, offset_address(source, offset))
            if source
            else build_number(scalar, 0)
        )
        builder.emit_store(offset_address(target, offset), expr)

    if c_type.size <= MAX_UNROLLED_BYTES:
        for offset, scalar in c_types.iterate_scalars(c_type):
            copy_scalar(scalar, offset)
    else:
        scalar, size = ir.UNSIGNED[c_types.get_min_scalar_size(c_type)], c_type.size
        builder.emit_offset_loop(ir.Const(ir.I64, size), scalar.size, partial(copy_scalar, scalar))


def convert_value(builder: IRBuilder, value: RValue, c_type: CType) -> ir.Expr:
    """Returns `value` as `c_type`. A conversion from floating point to integer is range-checked."""
    if c_type is ir.LONG_DOUBLE:
        return build_cast(c_type, value.expr)
    if value.type is ir.LONG_DOUBLE:
        return _narrow_long_double(builder, value.expr, c_types.get_scalar_type(c_type))
    source, target = c_types.get_scalar_type(value.type), c_types.get_scalar_type(c_type)
    expr = value.expr
    is_pointer_cast = (source is ir.POINTER) != (target is ir.POINTER) and target is not ir.BOOL
    if is_pointer_cast and not (isinstance(expr, ir.Const) and expr.value == 0):
        raise UnsupportedConstructError("a pointer is converted to or from a number")
    if source.is_float and not target.is_float and target is not ir.BOOL:
        expr = evaluate_once(builder, expr)
        builder.emit_checks(undefined_behavior.build_conversion_check(target, expr))
    return build_cast(target, expr)


def _narrow_long_double(builder: IRBuilder, expr: ir.Expr, target: ir.ScalarType) -> ir.Expr:
    if target.is_float or target is ir.BOOL:
        return long_double.emit_conversion(builder, target, expr)
    # Below 2 ** 53 the integer part is exact as a double, and a larger one fails a check.
    integer_part = long_double.build_operation("trunc", [expr])
    real = builder.capture_value(long_double.emit_conversion(builder, ir.F64, integer_part))
    if target.size == 8:
        magnitude, limit = ir.Op(ir.F64, "fabs", (real,)), build_number(ir.F64, 2**53)
        builder.emit_checks(ir.Check((build_binary(">=", magnitude, limit),)))
    return convert_value(builder, RValue(real, ir.F64), target)


def apply_operator(builder: IRBuilder, op: str, left: RValue, right: RValue) -> RValue:
    """Returns `left op right`, with C's conversions and checks for undefined behavior."""
    if isinstance(left.type, PointerType) or isinstance(right.type, PointerType):
        return _apply_pointer_operator(builder, op, left, right)
    if ir.LONG_DOUBLE in (left.type, right.type):
        if op in ir.COMPARISONS:
            return build_int(long_double.emit_comparison(builder, op, left.expr, right.expr))
        return RValue(long_double.build_operation(op, [left.expr, right.expr]), ir.LONG_DOUBLE)
    left_type, right_type = c_types.get_scalar_type(left.type), c_types.get_scalar_type(right.type)
    is_shift = op in ("<<", ">>")
    scalar = c_types.get_common_type(left_type, left_type if is_shift else right_type)
    first, second = build_cast(scalar, left.expr), build_cast(scalar, right.expr)
    if is_shift:
        shift_count = evaluate_once(builder, right.expr)
        builder.emit_checks(undefined_behavior.build_shift_check(scalar, shift_count))
        second = build_cast(scalar, shift_count)
    elif (
        op in ("/", "%")
        and not scalar.is_float
        and ir.may_fault(ir.Op(scalar, op, (first, second)))
    ):
        first, second = evaluate_once(builder, first), evaluate_once(builder, second)
        builder.emit_checks(*undefined_behavior.build_division_checks(first, second))
    expr = build_binary(op, first, second)
    return build_int(expr) if op in ir.COMPARISONS else RValue(expr, scalar)


def _apply_pointer_operator(builder: IRBuilder, op: str, left: RValue, right: RValue) -> RValue:
    if op in ir.COMPARISONS:
        operands = (convert_value(builder, operand, VOID_POINTER) for operand in (left, right))
        return build_int(build_binary(op, *operands))
    if not isinstance(left.type, PointerType):
        left, right = right, left
    assert isinstance(left.type, PointerType)
    size = build_cast(ir.I64, build_size(left.type.pointee))
    if isinstance(right.type, PointerType):
        distance = ir.Op(ir.I64, "-", (left.expr, right.expr))
        return apply_operator(builder, "/", RValue(distance, ir.I64), RValue(size, ir.I64))
    stride = size if op == "+" else build_binary("*", size, ir.Const(ir.I64, -1))
    offset = build_binary("*", build_cast(ir.I64, right.expr), stride)
    return RValue(offset_address(left.expr, offset), left.type)
