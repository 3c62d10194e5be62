"""Resolves names across a kernel's files, each of which is parsed as its own translation unit.

Vector code is compiled with the main file, so it reaches another file's symbols by `exports`.
"""

import re
from collections.abc import Sequence
from contextlib import suppress

from pycparser import c_ast

from iodc_spark.codegen import exports, ir
from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.codegen.frontend.c import c_types, declarations, resolution
from iodc_spark.codegen.frontend.c.c_types import UnsupportedConstructError
from iodc_spark.codegen.frontend.c.context import LoweringContext, LValue, Symbol
from iodc_spark.codegen.frontend.c.translation_unit import (
    Node,
    TranslationUnit,
    load_unit,
)


def find_defining_unit(
    context: LoweringContext, name: str, excluded_unit: TranslationUnit | None = None
) -> TranslationUnit | None:
    """Returns the unit with the external definition of a function or an initialized variable."""
    units = []
    for text in (text for text in context.files if name in text):
        unit = context.units.get(text) or context.units.setdefault(text, load_unit(text))
        node: Node = None if unit is excluded_unit else unit.find_declaration(name)
        declaration = node.decl if isinstance(node, c_ast.FuncDef) else node
        if _has_external_linkage(declaration) and (declaration is not node or node.init):
            units.append(unit)
    if len(units) > 1:
        raise UnsupportedConstructError(f"`{name}` is defined in several files")
    if units and units[0].has_arithmetic_pragma:
        raise UnsupportedConstructError(f"a pragma may change how the file of `{name}` rounds")
    return units[0] if units else None


def link_global(context: LoweringContext, node: Node) -> Symbol:
    """Returns the symbol of the file-scope variable that `node` declares in the current unit."""
    is_external = _has_external_linkage(node)
    unit = _find_owning_unit(context, node.name) if is_external else context.symbols.unit
    if unit is not context.symbols.unit:
        return _import_global(context, node, unit)
    symbol = declarations.lower_global(context, node)
    if context.is_in_main_unit or not isinstance(symbol, LValue):
        return symbol
    if "_Thread_local" in node.storage:
        raise UnsupportedConstructError(f"`{node.name}` is thread-local, and in another file")
    assert isinstance(symbol.expr, ir.Address)
    symbol.expr.object.base_address = export_symbol(context, node.name)
    return symbol


def export_symbol(context: LoweringContext, name: str) -> str:
    """Returns C for the address of `name`, which the current unit defines at file scope."""
    if context.is_in_main_unit:
        return f"&{name}"
    text = next(text for text, unit in context.units.items() if unit is context.symbols.unit)
    export_name = exports.get_export_name(context.files.index(text), name)
    context.builder.function.table_definitions.append(
        exports.format_export_declaration(export_name)
    )
    return export_name


def export_function(
    context: LoweringContext, name: str, return_type: str, parameter_types: Sequence[str]
) -> str:
    """Returns the name by which vector code calls the current unit's function `name`."""
    if context.is_in_main_unit:
        return name
    pointer_type = f"{return_type} (*)({', '.join(parameter_types) or 'void'})"
    pointer = f"(({pointer_type}){export_symbol(context, name)})"
    args = [f"iodc_arg{index}" for index in range(len(parameter_types))]
    parameters = ", ".join(map(" ".join, zip(parameter_types, args, strict=True))) or "void"
    wrapper, prefix = context.builder.create_name(name), "return " * (return_type != "void")
    context.builder.function.table_definitions.append(
        f"static inline {return_type} {wrapper}({parameters})"
        f" {{ {prefix}{pointer}({', '.join(args)}); }}"
    )
    return wrapper


def import_function(
    context: LoweringContext, name: str, return_type: str, parameter_types: Sequence[str]
) -> None:
    """Declares the libc function `name` for the main file, which may not include its header."""
    if context.is_in_main_unit or name.startswith("__builtin_"):
        return
    node, main_text = context.main_unit.find_declaration(name), context.main_unit.text
    if node and not (_has_external_linkage(node) and isinstance(node.type, c_ast.FuncDecl)):
        raise UnsupportedConstructError(f"`{name}` means something else in the main file")
    if node is None and not re.search(rf"\bextern\b[^;{{]*\b{name}\s*\(", main_text):
        parameters = ", ".join(parameter_types) or "void"
        context.builder.function.table_definitions.append(
            f"extern {return_type} ({name})({parameters});"
        )


def _find_owning_unit(context: LoweringContext, name: str) -> TranslationUnit:
    """Returns the same unit from every file, so that the variable `name` has one address."""
    main_unit = context.main_unit
    with (
        suppress(UnsupportedConstructError, VectorizationError),
        context.symbols.enter_file_scope(main_unit),
    ):
        node: Node = main_unit.find_declaration(name)
        if _has_external_linkage(node) and (
            node.init or resolution.resolve_type(context, node.type).size
        ):
            return main_unit
    if unit := find_defining_unit(context, name):
        return unit
    raise UnsupportedConstructError(f"no file defines `{name}` with an initializer")


def _import_global(context: LoweringContext, node: Node, unit: TranslationUnit) -> Symbol:
    with context.symbols.enter_file_scope(unit):
        symbol = resolution.resolve_name(context, node.name)
    assert symbol
    if not isinstance(symbol, LValue):
        return symbol
    # Not `symbol.type`, since each file has its own struct types.
    c_type = c_types.inherit_count(resolution.resolve_type(context, node.type), symbol.type)
    if c_types.get_layout_key(c_type) != c_types.get_layout_key(symbol.type):
        raise UnsupportedConstructError(f"the files disagree on the type of `{node.name}`")
    return LValue(symbol.expr, c_type)


def _has_external_linkage(declaration: Node | None) -> bool:
    return isinstance(declaration, c_ast.Decl) and "static" not in declaration.storage
