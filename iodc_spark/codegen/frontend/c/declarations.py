"""Lowers the declarations of locals, statics and globals."""

from pycparser import c_ast

from iodc_spark.codegen import ir
from iodc_spark.codegen.frontend.c import c_types, initializers, resolution, symbol_index, values
from iodc_spark.codegen.frontend.c.c_types import (
    ArrayType,
    CType,
    FunctionType,
    PointerType,
    RecordType,
    UnsupportedConstructError,
)
from iodc_spark.codegen.frontend.c.context import (
    VOID_VALUE,
    LoweringContext,
    LValue,
    RValue,
    TypeSymbol,
)
from iodc_spark.codegen.frontend.c.translation_unit import Node, is_const, walk_nodes
from iodc_spark.codegen.ir_builder import IRBuilder
from iodc_spark.codegen.ir_folding import build_number, offset_address, split_address
from iodc_spark.codegen.scalar_c import format_constant_expression

# Vector code indexes an object by 32-bit offsets.
_MAX_UNIFORM_OBJECT_BYTES = 2**31 - 1


def lower_declaration(context: LoweringContext, node: Node) -> None:
    """Lowers a block-scope declaration or typedef, and binds its name."""
    c_type, visible = resolution.resolve_type(context, node.type), context.symbols.visible
    if isinstance(node, c_ast.Typedef):
        visible[node.name] = TypeSymbol(c_type)
    elif node.name is None:
        if isinstance(node.type, c_ast.Struct | c_ast.Union) and node.type.decls is None:
            visible[f"struct {node.type.name}"] = TypeSymbol(RecordType())  # hides an outer tag
    elif isinstance(c_type, FunctionType):
        visible[node.name] = RValue(VOID_VALUE.expr, FunctionType(node.name))
    elif "extern" in node.storage:
        raise UnsupportedConstructError(f"`{node.name}` is not defined in this file")
    elif "static" in node.storage:
        visible[node.name] = LValue(ir.Const(ir.POINTER, 0), c_type)  # for its initializer
        visible[node.name] = _get_static_copy(context, node, c_type)
    elif isinstance(c_type, ArrayType | RecordType):
        visible[node.name] = define_aggregate(context, node.name, c_type, node.init, is_const(node))
    else:
        # The name is in scope in its own initializer, as in `T *p = malloc(sizeof *p)`.
        scalar = c_type if isinstance(c_type, ir.ScalarType) else c_types.get_scalar_type(c_type)
        visible[node.name] = RValue(build_number(scalar, 0), c_type)
        value = node.init and _lower_scalar_initializer(context, c_type, node.init)
        bind_variable(context, node.name, c_type, value)


def _lower_scalar_initializer(context: LoweringContext, c_type: CType, init: Node) -> RValue:
    return initializers.InitializerLowering(context).lower_initializer(c_type, init)[1][0][1]


def bind_variable(context: LoweringContext, name: str, c_type: CType, value: RValue | None) -> None:
    """Binds a local or parameter. One that is never modified is bound directly to `value`."""
    builder, frame = context.builder, context.frames[-1]
    if name in frame.address_taken_names:
        variable = values.declare_local(builder, name, c_type)
    elif not value or name in frame.assigned_names or isinstance(c_type, RecordType):
        variable = values.declare_variable(builder, name, c_type)
    else:
        if not isinstance(value.type, FunctionType):
            converted = values.convert_value(builder, value, c_type)
            value = RValue(builder.capture_value(converted, name), c_type)
        context.symbols.visible[name] = value
        return
    if value:
        values.write_value(builder, variable, value)
    context.symbols.visible[name] = variable


def lower_global(context: LoweringContext, node: Node) -> RValue | LValue:
    """Returns a file-scope variable of the current unit. A const integer folds to its value."""
    c_type, is_read_only = resolution.resolve_type(context, node.type), is_const(node)
    if "volatile" in node.quals:
        raise UnsupportedConstructError(f"`{node.name}` is volatile")
    if isinstance(c_type, ArrayType) and c_type.count is None and node.init:
        unexpanded = initializers.get_initializer_text(c_type, node.init)
        lowering = initializers.InitializerLowering(context)
        c_type, _ = unexpanded or lowering.lower_initializer(c_type, node.init)
    is_foldable = isinstance(c_type, ir.ScalarType) and c_type not in (ir.F32, ir.F64)
    if is_read_only and is_foldable and node.init:
        value = _lower_scalar_initializer(context, c_type, node.init)
        expr = values.convert_value(context.builder, value, c_type)
        is_address_taken = any(node.name in frame.address_taken_names for frame in context.frames)
        if (isinstance(expr, ir.Const) or c_type is ir.LONG_DOUBLE) and not is_address_taken:
            return RValue(expr, c_type)
    variable = _create_uniform_object(context.builder, node.name, c_type)
    variable.base_address = f"&{node.name}"
    variable.may_change = variable.is_writable = not is_read_only
    return LValue(ir.Address(variable), c_type)


def _create_uniform_object(builder: IRBuilder, name: str, c_type: CType) -> ir.MemoryObject:
    c_types.reject_long_double(c_type)
    if c_type.size > _MAX_UNIFORM_OBJECT_BYTES:
        raise UnsupportedConstructError(
            f"`{name}` is larger than {_MAX_UNIFORM_OBJECT_BYTES} bytes"
        )
    element_size = c_types.get_min_scalar_size(c_type)
    return ir.MemoryObject(builder.create_name(name), ir.Storage.UNIFORM, c_type.size, element_size)


def _get_static_copy(context: LoweringContext, node: Node, c_type: CType) -> LValue:
    """Returns a copy of a static local, which vector code cannot name."""
    if node not in context.static_copies:
        context.static_copies[node] = _copy_static(context, node, c_type)
    copy = context.static_copies[node]
    # Not `copy.type`, since each inlined call has its own struct types.
    return LValue(copy.expr, c_types.inherit_count(c_type, copy.type))


def _copy_static(context: LoweringContext, node: Node, c_type: CType) -> LValue:
    builder = context.builder
    text: str | None = ""
    if node.init and (unexpanded := initializers.get_initializer_text(c_type, node.init)):
        c_type, text = unexpanded
    elif node.init:
        with builder.insert_into([]):  # the compiler evaluates it, so it has no run-time checks
            lowering = initializers.InitializerLowering(context)
            c_type, items = lowering.lower_initializer(c_type, node.init)
            text = _format_initializer(builder, items)
    if text is None:
        raise UnsupportedConstructError(
            f"the initializer of `{node.name}` is not made of numbers and addresses of data"
        )
    function = context.frames[-1].function
    is_writable = not (is_const(node) or symbol_index.is_only_read(function, node.name, c_type))
    if is_writable:
        builder.function.fallback_error = (
            f"{builder.location}: `{node.name}` keeps its value between records"
        )
        if "constructor" in context.symbols.unit.text:
            raise UnsupportedConstructError(f"a constructor may write to `{node.name}`")
    return _define_table(builder, node.name, c_type, text, is_writable)


def _format_initializer(builder: IRBuilder, items: list[initializers.InitialValue]) -> str | None:
    """Returns a C initializer list for `items`, or None unless they are all constants."""
    texts = []
    for subobject, value in items:
        is_data = not isinstance(value.type, FunctionType)
        if not (is_data and isinstance(subobject.type, ir.ScalarType | PointerType)):
            return None
        expr = values.convert_value(builder, value, subobject.type)
        if (text := format_constant_expression(expr) or _format_table_address(expr)) is None:
            return None
        texts.append(f"{subobject.designator} = {text}" if subobject.designator else text)
    return f"{{{', '.join(texts)}}}"


def _format_table_address(address: ir.Expr) -> str | None:
    """Returns C for `address` if the linker can compute it, and the memory there is read-only."""
    base, offset = split_address(address)
    if not (isinstance(base, ir.Address) and isinstance(offset, ir.Const)):
        return None
    table = base.object
    if table.is_writable or not table.base_address.startswith(("&", '"')):
        return None
    return f"(int64_t)((char *){table.base_address} + {offset.value})"


def _define_table(
    builder: IRBuilder, name: str, c_type: CType, initializer: str, is_writable: bool = False
) -> LValue:
    """Defines a file-scope static in the generated C. With no `initializer`, it is zero."""
    table = _create_uniform_object(builder, name, c_type)
    table.base_address, table.is_writable = f"&{table.name}", is_writable
    declaration = c_types.format_declaration(c_type, table.name)
    # Without `const`, a table of zeros takes no space in the library.
    definition = f"const {declaration} = {initializer}" if initializer else declaration
    builder.function.table_definitions.append(f"static {definition};")
    return LValue(ir.Address(table), c_type)


def define_aggregate(
    context: LoweringContext,
    name: str | None,
    c_type: CType,
    init: Node | None,
    is_read_only: bool = False,
) -> LValue:
    """Defines a local array or struct, or a compound literal if `name` is None."""
    builder, stem = context.builder, name or "literal"
    element_size = c_types.get_min_scalar_size(c_type)
    if init is None:
        local = builder.allocate_object(stem, values.build_size(c_type), element_size)
        builder.emit_statement(ir.Declare(local))
        return LValue(ir.Address(local), c_type)
    has_pointers = c_types.has_pointers(c_type)
    if not has_pointers and (unexpanded := initializers.get_initializer_text(c_type, init)):
        table = _define_table(builder, stem, *unexpanded)
        if is_read_only:
            return table
        copy = values.declare_local(builder, stem, table.type)
        values.copy_object(builder, copy.expr, table.expr, table.type)
        return copy
    local = ir.MemoryObject(builder.create_name(stem), ir.Storage.LOCAL, None, element_size)
    address, lowering = ir.Address(local), initializers.InitializerLowering(context)
    if name and any(isinstance(node, c_ast.ID) and node.name == name for node in walk_nodes(init)):
        # The name is in scope in its own initializer, which may take its address.
        context.symbols.visible[name], is_read_only = LValue(address, c_type), False
        lowering.operands.add_write(local)
    c_type, items = lowering.lower_initializer(c_type, init)
    is_table = is_read_only and isinstance(c_type, ArrayType)
    if is_table and (text := _format_initializer(builder, items)):
        return _define_table(builder, stem, c_type, text)
    local.size = c_type.size
    builder.emit_statement(ir.Declare(local))
    if sum(subobject.type.size for subobject, _ in items) != c_type.size:
        values.copy_object(builder, address, None, c_type)
    for subobject, value in items:
        target = LValue(offset_address(address, subobject.offset), subobject.type)
        values.write_value(builder, target, value)
    return LValue(address, c_type)
