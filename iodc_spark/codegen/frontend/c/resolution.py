"""Resolves names and types. A file-scope declaration is lowered when it is first used."""

from contextlib import suppress

from pycparser import c_ast

from iodc_spark.codegen import ir
from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.codegen.frontend.c import c_types, expressions, linkage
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
    RValue,
    Symbol,
    TypeSymbol,
)
from iodc_spark.codegen.frontend.c.translation_unit import Node
from iodc_spark.codegen.ir_folding import build_cast


def resolve_name(context: LoweringContext, name: str) -> Symbol | None:
    """Returns the symbol of an identifier, or of a tag written as `struct name` or `enum name`."""
    symbols = context.symbols
    if name not in symbols.visible and (node := symbols.unit.find_declaration(name)) is not None:
        with symbols.enter_file_scope(), context.builder.insert_into([]):
            if isinstance(node, c_ast.Typedef):
                symbols.visible[name] = TypeSymbol(resolve_type(context, node.type))
            elif isinstance(node, c_ast.FuncDef):
                symbols.visible[name] = RValue(VOID_VALUE.expr, FunctionType(name))
            elif not isinstance(node, c_ast.Decl):
                resolve_type(context, node)  # binds the tag and any enumerators
            elif not isinstance(node.type, c_ast.FuncDecl):
                symbols.visible[name] = linkage.link_global(context, node)
    return symbols.visible.get(name)


def resolve_type(context: LoweringContext, node: Node) -> CType:
    """Returns the type that the declarator or specifier `node` describes."""
    if "_Atomic" in (getattr(node, "quals", None) or ()):
        raise UnsupportedConstructError("an atomic type has no vector form")
    match node:
        case c_ast.TypeDecl() | c_ast.Typename():
            return resolve_type(context, node.type)
        case c_ast.PtrDecl():
            return PointerType(resolve_object_type(context, node.type))
        case c_ast.FuncDecl():
            return FunctionType()
        case c_ast.ArrayDecl():
            element = resolve_object_type(context, node.type)
            if node.dim is None:
                return ArrayType(element, None)
            count = build_cast(ir.U64, expressions.lower_rvalue(context, node.dim).expr)
            if isinstance(count, ir.Const):
                return ArrayType(element, count.value)
            return ArrayType(element, None, context.builder.capture_value(count))
        case c_ast.IdentifierType(names=["bool"]) if (
            "bool" in context.symbols.visible or "bool" in context.symbols.unit.typedef_names
        ):
            return _resolve_type_name(context, "bool")
        case c_ast.IdentifierType():
            basic_type = c_types.parse_basic_type(node.names)
            return basic_type or _resolve_type_name(context, node.names[0])
        case c_ast.Struct() | c_ast.Union():
            return _resolve_record(context, node)
        case c_ast.Enum():
            return _resolve_enum(context, node)
    if type(node).__name__ == "TypeOf":
        return expressions.get_operand_type(context, node.expr)
    raise UnsupportedConstructError("this type has no vector form")


def resolve_object_type(context: LoweringContext, node: Node) -> CType:
    """Returns `resolve_type(context, node)` for an object in memory."""
    c_types.reject_long_double(c_type := resolve_type(context, node))
    return c_type


def _resolve_type_name(context: LoweringContext, name: str) -> CType:
    symbol = resolve_name(context, name)
    if not isinstance(symbol, TypeSymbol):
        raise UnsupportedConstructError(f"the type `{name}` has no vector form")
    return symbol.type


def _resolve_record(context: LoweringContext, node: Node) -> CType:
    tag, visible = f"struct {node.name}", context.symbols.visible
    if node.decls is None:
        return symbol.type if (symbol := resolve_name(context, tag)) else RecordType()
    # Declarators share one node. Each inlined copy has its own type, as array lengths may differ.
    definition_key = f"definition {id(node)}"
    if definition_key not in visible:
        record = RecordType(isinstance(node, c_ast.Union))
        visible[definition_key] = visible[tag] = TypeSymbol(record)
        # On failure the type stays incomplete, which still allows pointers to it.
        with suppress(UnsupportedConstructError, VectorizationError):
            _add_members(context, record, node.decls)
    return visible[definition_key].type


def _add_members(context: LoweringContext, record: RecordType, members: list[Node]) -> None:
    for member in members:
        if not isinstance(member, c_ast.Decl) or member.bitsize or member.align:
            return
        c_type = resolve_object_type(context, member.type)
        is_record = isinstance(member.type, c_ast.Struct | c_ast.Union)
        if member.name or (is_record and not member.type.name):
            record.add_member(member.name, c_type)
    record.is_complete = not context.symbols.unit.has_layout_pragma


def _resolve_enum(context: LoweringContext, node: Node) -> CType:
    if node.values is None:
        return _resolve_type_name(context, f"enum {node.name}")
    if getattr(node, "underlying_type", None):
        raise UnsupportedConstructError("an enum with a fixed underlying type is not supported")
    value, enum_type = -1, ir.U32
    for item in node.values.enumerators:
        value = expressions.evaluate_constant(context, item.value) if item.value else value + 1
        if ir.I32.wrap_value(value) != value:
            raise UnsupportedConstructError(f"the enumerator `{item.name}` does not fit an int")
        context.symbols.visible[item.name] = RValue(ir.Const(ir.I32, value), ir.I32)
        enum_type = ir.I32 if value < 0 else enum_type
    context.symbols.visible[f"enum {node.name}"] = TypeSymbol(enum_type)
    return enum_type
