"""Lowers calls of the libc functions and compiler builtins that have no C model to inline."""

from functools import partial

from iodc_spark.codegen import ir
from iodc_spark.codegen.frontend.c import (
    c_types,
    calls,
    expressions,
    libc_model,
    linkage,
    long_double,
    values,
)
from iodc_spark.codegen.frontend.c.c_types import (
    VOID,
    VOID_POINTER,
    ArrayType,
    CType,
    FunctionType,
    PointerType,
    UnsupportedConstructError,
)
from iodc_spark.codegen.frontend.c.context import VOID_VALUE, LoweringContext, RValue
from iodc_spark.codegen.ir_builder import IRBuilder, build_load
from iodc_spark.codegen.ir_folding import build_binary, build_bitcast, build_cast, offset_address
from iodc_spark.codegen.passes.alignment import get_alignment

_MAX_OBJECT_BYTES = ir.Const(ir.U64, 2**31)  # exclusive


def lower_builtin(context: LoweringContext, callee: str, args: list[RValue]) -> RValue:
    """Lowers a call of a function for which `libc_model.is_builtin` holds."""
    builder, name = context.builder, callee.removeprefix("__builtin_")
    if name in libc_model.EXACT_FUNCTIONS:
        op, scalar = libc_model.EXACT_FUNCTIONS[name]
        operands = tuple(values.convert_value(builder, arg, scalar) for arg in args)
        return RValue(ir.Op(scalar, op, operands), scalar)
    if name in libc_model.PURE_SIGNATURES:
        return _lower_pure_call(context, callee, name, args)
    if name in libc_model.LONG_DOUBLE_FUNCTIONS:
        return _lower_long_double_call(context, callee, name, args)
    if name in libc_model.CONSTANT_TYPES:
        scalar = libc_model.CONSTANT_TYPES[name]
        if args and args[0].expr != expressions.intern_string(context, b"").expr:
            raise UnsupportedConstructError("a NaN with a payload is not supported")
        text = f'__builtin_{name}("")' if "nan" in name else f"__builtin_{name}()"
        return RValue(ir.OpaqueExpr(scalar, text), scalar)
    if match := libc_model.BIT_COUNT_FUNCTION.fullmatch(name):
        word = values.convert_value(builder, args[0], ir.U64 if match[2] else ir.U32)
        if match[1] in ("clz", "ctz"):  # undefined for 0
            word = values.evaluate_once(builder, word)
            builder.emit_checks(ir.Check((build_binary("==", word, ir.Const(word.type, 0)),)))
        bit_count = ir.Op(word.type, match[1].replace("parity", "popcount"), (word,))
        parity = build_binary("&", bit_count, ir.Const(word.type, 1))
        return values.build_int(parity if match[1] == "parity" else bit_count)
    if name in libc_model.CTYPE_TABLES:
        return _get_ctype_table(context, name)
    if name.startswith("signbit"):
        real = values.convert_value(builder, args[0], ir.F32 if args[0].type is ir.F32 else ir.F64)
        bits = build_bitcast(ir.SIGNED[real.type.size], real)
        return values.build_int(build_binary("<", bits, ir.Const(bits.type, 0)))
    if name in libc_model.ALLOCATION_FUNCTIONS:
        return _lower_allocation(context, name, args)
    if name in libc_model.MEMORY_FUNCTIONS:
        return _lower_memory_call(builder, name, args)
    return VOID_VALUE  # `free`, `prefetch` and `assume`


def convert_scalar_argument(context: LoweringContext, arg: RValue, c_type: CType | None) -> ir.Expr:
    """Returns `arg` as an argument of type `c_type` for a scalarized call."""
    if isinstance(arg.type, FunctionType):
        if not calls.is_self_contained(context, arg.type.name):
            raise UnsupportedConstructError(f"`{arg.type.name}` may have side effects")
        address = linkage.export_symbol(context, arg.type.name)
        return ir.OpaqueExpr(ir.POINTER, f"(int64_t){address}")
    if isinstance(arg.type, PointerType) and c_types.has_pointers(arg.type.pointee):
        raise UnsupportedConstructError("a pointer to a pointer is passed to scalar code")
    assert c_type
    c_types.reject_long_double(c_type)
    return values.convert_value(context.builder, arg, c_type)


def emit_scalar_call(
    builder: IRBuilder,
    callee: str,
    return_type: ir.ScalarType | None,
    args: tuple[ir.Expr, ...],
    reason: str,
    written_args: tuple[int, ...],
    has_fast_path: bool = False,
) -> RValue:
    """Emits a call that runs once for each active lane. `reason` goes to the build's notes."""
    result = ir.Var(return_type, builder.create_name(callee.strip("_"))) if return_type else None
    builder.emit_statement(
        ir.Call(
            result,
            callee,
            args,
            builder.location,
            reason,
            has_vector_fast_path=has_fast_path,
            written_args=written_args,
        )
    )
    return RValue(result, result.type) if result else VOID_VALUE


def _lower_pure_call(
    context: LoweringContext, callee: str, name: str, args: list[RValue]
) -> RValue:
    return_type, *parameter_types = libc_model.PURE_SIGNATURES[name]
    operands = tuple(
        map(partial(convert_scalar_argument, context), args, parameter_types, strict=False)
    )
    if name.startswith("strto") and not isinstance(operands[1], ir.Const):
        raise UnsupportedConstructError("a pointer to a pointer is passed to scalar code")
    parameter_texts = list(map(format_type, parameter_types))
    linkage.import_function(context, callee, format_type(return_type), parameter_texts)
    reason = f"`{name}` is called lane by lane"
    if context.symbols.unit is context.libc_unit:
        reason += ", for rare arguments"
    has_fast_path = callee in libc_model.VECTOR_FAST_PATHS
    written_args = libc_model.WRITTEN_ARGS.get(name, ())
    return emit_scalar_call(
        context.builder, callee, return_type, operands, reason, written_args, has_fast_path
    )


def _lower_long_double_call(
    context: LoweringContext, callee: str, name: str, args: list[RValue]
) -> RValue:
    op = name.removesuffix("l")
    if op not in libc_model.EXACT_FUNCTIONS:
        linkage.import_function(context, callee, "long double", ["long double"] * len(args))
        op = f"({callee})"
    return RValue(long_double.build_operation(op, [arg.expr for arg in args]), ir.LONG_DOUBLE)


def _get_ctype_table(context: LoweringContext, name: str) -> RValue:
    scalar = libc_model.CTYPE_TABLES[name]
    if name not in context.ctype_tables:
        linkage.import_function(context, name, f"const {scalar.c_name} **", [])
        table_name, base = context.builder.create_name("ctype"), f"*{name}() - 128"
        table = ir.MemoryObject(
            table_name, ir.Storage.UNIFORM, 384 * scalar.size, scalar.size, base
        )
        # The caller expects a pointer to a pointer. A pointer to an array dereferences alike.
        origin = offset_address(ir.Address(table), 128 * scalar.size)
        context.ctype_tables[name] = RValue(origin, PointerType(ArrayType(scalar, 256)))
    return context.ctype_tables[name]


def _lower_allocation(context: LoweringContext, name: str, args: list[RValue]) -> RValue:
    builder = context.builder
    factors = [values.convert_value(builder, arg, ir.U64) for arg in args]
    if context.loop_depth:
        raise UnsupportedConstructError(f"`{name}` is called in a loop")
    if name == "calloc":  # it returns NULL if the product overflows
        factors = [builder.capture_value(factor) for factor in factors]
        builder.emit_checks(*map(_build_size_check, factors))
    size = builder.capture_value(build_binary("*", *factors) if name == "calloc" else factors[0])
    address = ir.Address(builder.allocate_object("heap", size, 8))
    if name == "calloc":
        target = RValue(address, PointerType(ir.UNSIGNED[get_alignment(size, {})]))
        _emit_memset(builder, target, ir.Const(ir.U8, 0), build_cast(ir.I64, size))
    return RValue(address, VOID_POINTER)


def _lower_memory_call(builder: IRBuilder, name: str, args: list[RValue]) -> RValue:
    target = RValue(builder.capture_value(args[0].expr), args[0].type)
    size = builder.capture_value(build_cast(ir.I64, values.convert_value(builder, args[2], ir.U64)))
    builder.emit_checks(_build_size_check(size))
    if name == "memset":
        byte = builder.capture_value(values.convert_value(builder, args[1], ir.U8))
        _emit_memset(builder, target, byte, size)
    else:
        source = RValue(builder.capture_value(args[1].expr), args[1].type)
        _emit_memcpy(builder, target, source, size, may_overlap=name == "memmove")
    return RValue(target.expr, VOID_POINTER)


def _build_size_check(size: ir.Expr) -> ir.Check:
    return ir.Check((build_binary(">=", build_cast(ir.U64, size), _MAX_OBJECT_BYTES),))


def _emit_memset(builder: IRBuilder, target: RValue, byte: ir.Expr, size: ir.Expr) -> None:
    element = _get_element_type(target)
    if byte == ir.Const(ir.U8, 0) and (array_type := _find_unrolled_type(element, size)):
        values.copy_object(builder, target.expr, None, array_type)
        return
    scalar = ir.UNSIGNED[min(c_types.get_min_scalar_size(element), get_alignment(size, {}))]
    word = build_binary("*", build_cast(ir.U64, byte), ir.Const(ir.U64, 0x0101010101010101))
    pattern = build_cast(scalar, word)
    builder.emit_offset_loop(
        size,
        scalar.size,
        lambda offset: builder.emit_store(offset_address(target.expr, offset), pattern),
    )


def _emit_memcpy(
    builder: IRBuilder, target: RValue, source: RValue, size: ir.Expr, may_overlap: bool
) -> None:
    target_type, source_type = _get_element_type(target), _get_element_type(source)
    is_typed_copy = not may_overlap and target_type == source_type
    if is_typed_copy and (array_type := _find_unrolled_type(target_type, size)):
        values.copy_object(builder, target.expr, source.expr, array_type)
        return
    target_alignment = c_types.get_min_scalar_size(target_type)
    source_alignment = c_types.get_min_scalar_size(source_type)
    step = min(max(target_alignment, source_alignment), get_alignment(size, {}))

    def copy_scalar(offset: ir.Expr) -> None:
        expr = build_load(ir.UNSIGNED[step], offset_address(source.expr, offset), source_alignment)
        builder.emit_store(offset_address(target.expr, offset), expr, target_alignment)

    if size == ir.Const(ir.I64, step):
        copy_scalar(ir.Const(ir.I64, 0))
    elif not may_overlap:
        builder.emit_offset_loop(size, step, copy_scalar)
    else:
        last = build_binary("-", size, ir.Const(ir.I64, step))
        branch = ir.If(build_binary("<=", target.expr, source.expr), [], [])
        with builder.insert_into(branch.then_body):
            builder.emit_offset_loop(size, step, copy_scalar)
        with builder.insert_into(branch.else_body):
            builder.emit_offset_loop(
                size, step, lambda offset: copy_scalar(build_binary("-", last, offset))
            )
        builder.emit_statement(branch)


def format_type(scalar: ir.ScalarType | None) -> str:
    """Returns the C type of a scalarized call's parameter or result."""
    return "void" if scalar is None else "void *" if scalar is ir.POINTER else scalar.c_name


def _get_element_type(pointer: RValue) -> CType:
    """Returns the type that `pointer` points to, with bytes for `void`."""
    pointee = pointer.type.pointee if isinstance(pointer.type, PointerType) else VOID
    return ir.U8 if pointee == VOID else pointee


def _find_unrolled_type(element: CType, size: ir.Expr) -> CType | None:
    """Returns the array of `element` that has `size` bytes, if copying it should be unrolled."""
    if isinstance(size, ir.Const) and 0 < size.value <= values.MAX_UNROLLED_BYTES and element.size:
        count, remainder = divmod(size.value, element.size)
        if not remainder and (count == 1 or element.size > 1):
            return ArrayType(element, count)
    return None
