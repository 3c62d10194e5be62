"""Lowers calls: by inlining, or where that fails, as a scalar call for each lane."""

from contextlib import suppress
from functools import partial

from pycparser import c_ast

from iodc_spark.codegen import ir
from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.codegen.frontend.c import (
    builtins,
    c_types,
    declarations,
    expressions,
    intrinsics,
    libc_model,
    linkage,
    math_model,
    resolution,
    statements,
    symbol_index,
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
    VoidType,
)
from iodc_spark.codegen.frontend.c.context import VOID_VALUE, InlineFrame, LoweringContext, RValue
from iodc_spark.codegen.frontend.c.sequencing import UnsequencedOperands
from iodc_spark.codegen.frontend.c.translation_unit import Node, TranslationUnit, is_const

# Limits compile time, which the savings account pays for.
_MAX_INLINED_CALLS = 600
_MAX_MATH_MODELS = 64


def lower_call(context: LoweringContext, node: Node) -> RValue:
    """Lowers the call `node` of a user function, a libc function or a builtin."""
    builder, callee = context.builder, _resolve_callee(context, node.name)
    name, arg_nodes = libc_model.get_library_name(callee), node.args.exprs if node.args else []
    # A model that covers only some arguments calls the library's function for the others.
    if context.frames and context.frames[-1].function is _find_model(context, callee):
        return builtins.lower_builtin(context, callee, _lower_arguments(context, arg_nodes))
    function = _find_definition(context, callee)
    _reject_libc_override(context, callee, function)
    if function is None and name in libc_model.NORETURN_FUNCTIONS:
        if name == "iodc_fail" and isinstance(arg_nodes[0], c_ast.Constant):
            message = expressions.lower_rvalue(context, arg_nodes[0]).expr
            builder.emit_statement(ir.Call(None, name, (message,), builder.location, returns=False))
        else:
            builder.emit_statement(ir.ScalarFallback())
        return VOID_VALUE
    if libc_model.is_diagnostic(name) and not _is_user_function(context, callee, function):
        builder.emit_statement(ir.ScalarFallback())
        return RValue(ir.Const(ir.I32, 0), ir.I32)
    if name == "iodc_null":
        builder.set_null_flag(True)
        return VOID_VALUE
    args = _lower_arguments(context, arg_nodes)
    if intrinsics.is_intrinsic(callee):
        return intrinsics.lower_intrinsic(context, callee, args)
    if function is not None:
        return _lower_user_call(context, function, args)
    if callee != "iodc_append" and (
        unit := linkage.find_defining_unit(context, callee, excluded_unit=context.symbols.unit)
    ):
        return _lower_cross_unit_call(context, unit, callee, args)
    lower_libc_call = _lower_builtin if libc_model.is_builtin(callee) else _inline_model
    result = lower_libc_call(context, callee, args)
    if name not in libc_model.PARTLY_SPECIFIED:
        return result
    variable = builder.emit_variable(result.expr, name)
    builder.function.partly_specified[variable] = ir.PartlySpecified(
        libc_model.PARTLY_SPECIFIED[name], name, builder.location
    )
    return RValue(variable, result.type)


def inline_function(
    context: LoweringContext, function: Node, args: list[RValue], allows_fallback: bool = True
) -> RValue:
    """Lowers the body of `function` at the insertion point, and returns its result.

    Unless `allows_fallback`, an unsupported branch is an error and not a scalar fallback.
    """
    builder, name, call_location = context.builder, function.decl.name, context.builder.location
    context.inlined_call_count += 1
    if context.inlined_call_count > _MAX_INLINED_CALLS:
        raise UnsupportedConstructError("there are too many calls to inline")
    with context.symbols.enter_function_scope():
        c_type = resolution.resolve_type(context, function.decl.type.type)
        result = None if c_type == VOID else values.declare_variable(builder, name, c_type)
        exit_block = ir.Block(builder.create_name(f"end_of_{name}"))
        allows_fallback &= all(frame.allows_fallback for frame in context.frames)
        assigned_names, address_taken_names = context.find_modified_names(function)
        context.frames.append(
            InlineFrame(
                function, exit_block, result, assigned_names, address_taken_names, allows_fallback
            )
        )
        try:
            for parameter, arg in zip(_list_parameters(function.decl, args), args, strict=True):
                _bind_parameter(context, parameter, arg)
            with builder.insert_into(exit_block.body):
                statements.lower_function_body(context, function.body)
        finally:
            context.frames.pop()
    builder.emit_block(exit_block)
    builder.location = call_location
    return values.read_value(result) if result else VOID_VALUE


def _bind_parameter(context: LoweringContext, parameter: Node, arg: RValue) -> None:
    # An array parameter is a pointer, but its length is still evaluated on entry.
    length = parameter.type.dim if isinstance(parameter.type, c_ast.ArrayDecl) else None
    if length and not isinstance(length, c_ast.ID | c_ast.Constant):
        expressions.lower_rvalue(context, length)
    c_type = _resolve_parameter_type(context, parameter)
    declarations.bind_variable(context, parameter.name or "unused", c_type, arg)


def _is_user_function(context: LoweringContext, callee: str, function: Node | None) -> bool:
    return bool(function or linkage.find_defining_unit(context, callee, context.symbols.unit))


def _find_model(context: LoweringContext, callee: str) -> Node | None:
    """Returns the definition of `callee` in the C source of `libc_model`, if it has one."""
    node = context.libc_unit.find_declaration(libc_model.get_library_name(callee))
    return node if isinstance(node, c_ast.FuncDef) else None


def _is_modeled(context: LoweringContext, callee: str) -> bool:
    return libc_model.is_builtin(callee) or _find_model(context, callee) is not None


def _lower_builtin(context: LoweringContext, callee: str, args: list[RValue]) -> RValue:
    """Inlines a math function's model, which is optional and so has its own limit."""
    is_nested = context.symbols.unit is context.libc_unit
    is_affordable = is_nested or context.math_model_count < _MAX_MATH_MODELS
    if not (is_affordable and _find_model(context, callee)):
        return builtins.lower_builtin(context, callee, args)
    context.math_model_count += not is_nested
    call_count, context.inlined_call_count = context.inlined_call_count, 0
    try:
        return _inline_model(context, callee, args)
    finally:
        context.inlined_call_count = call_count


def _inline_model(context: LoweringContext, callee: str, args: list[RValue]) -> RValue:
    if (function := _find_model(context, callee)) is None:
        raise UnsupportedConstructError(f"`{callee}` may have side effects")
    if function.decl.name in libc_model.TYPE_GENERIC_MODELS:
        types = [c_types.get_scalar_type(arg.type) for arg in args]
        scalar = c_types.get_common_type(types[0], types[-1])
        args = [RValue(values.convert_value(context.builder, arg, scalar), scalar) for arg in args]
    if function.decl.name in math_model.PROBED_MODELS:
        context.builder.function.table_definitions.append(f"#include <{math_model.PROBE_HEADER}>")
    with context.symbols.enter_file_scope(context.libc_unit):
        return inline_function(context, function, args)


def _reject_libc_override(context: LoweringContext, callee: str, function: Node | None) -> None:
    """Rejects an external definition of a libc function: a compiler may use its builtin instead."""
    name = callee.removeprefix("__builtin_")
    is_libc = _is_modeled(context, name) or libc_model.UNMODELED_BUILTIN.fullmatch(name)
    if context.symbols.unit is context.libc_unit or not is_libc:
        return
    if name != callee:
        is_overridden = _find_definition(context, name) is not None
    else:
        is_overridden = function is not None and "static" not in function.decl.storage
    if is_overridden:
        raise UnsupportedConstructError(f"this file replaces the C library's `{name}`")


def _resolve_callee(context: LoweringContext, node: Node) -> str:
    """Returns the name of the function that the expression `node` designates."""
    is_global = isinstance(node, c_ast.ID) and node.name not in context.symbols.visible
    if is_global and not _is_global_variable(context, node.name):
        return str(node.name)
    c_type = expressions.lower_rvalue(context, node).type
    if not isinstance(c_type, FunctionType) or not c_type.name:
        raise UnsupportedConstructError("a function is called through a pointer")
    return c_type.name


def _is_global_variable(context: LoweringContext, name: str) -> bool:
    node = context.symbols.unit.find_supported_declaration(name)
    if not isinstance(node, c_ast.Decl) or isinstance(node.type, c_ast.FuncDecl):
        return False
    with context.symbols.enter_file_scope():
        return not isinstance(resolution.resolve_type(context, node.type), FunctionType)


def _find_definition(context: LoweringContext, name: str) -> Node | None:
    """Returns the current unit's definition of the function `name`, except those of <iodc.h>."""
    if name in ("iodc_fail", "iodc_null", "iodc_append"):
        return None
    try:
        node = context.symbols.unit.find_declaration(name)
    except VectorizationError:
        if libc_model.is_builtin(name) and not context.symbols.unit.get_prototype_error(name):
            return None
        raise
    return node if isinstance(node, c_ast.FuncDef) else None


def _lower_arguments(context: LoweringContext, nodes: list[Node]) -> list[RValue]:
    """Lowers `nodes` in the order that the build's compiler uses, which C leaves unspecified."""
    step = -1 if context.is_gcc else 1
    operands = UnsequencedOperands(context)
    return [operands.lower_operand(expressions.lower_rvalue, n) for n in nodes[::step]][::step]


def _resolve_parameter_type(context: LoweringContext, parameter: Node) -> CType:
    if isinstance(parameter.type, c_ast.ArrayDecl):
        return PointerType(resolution.resolve_object_type(context, parameter.type.type))
    c_type = resolution.resolve_type(context, parameter.type)
    return PointerType(c_type.element) if isinstance(c_type, ArrayType) else c_type


def _lower_cross_unit_call(
    context: LoweringContext, unit: TranslationUnit, name: str, args: list[RValue]
) -> RValue:
    """Lowers a call of the function `name`, which the other file `unit` defines."""
    prototype, function = context.symbols.unit.find_declaration(name), unit.find_declaration(name)
    if _is_modeled(context, name):  # a compiler may call it, or use its builtin
        raise UnsupportedConstructError(f"another file replaces the C library's `{name}`")
    if not isinstance(prototype, c_ast.Decl) or not isinstance(function, c_ast.FuncDef):
        raise UnsupportedConstructError(f"`{name}` has no prototype at file scope")
    if any(isinstance(arg.type, FunctionType) for arg in args):
        raise UnsupportedConstructError(
            f"a function is passed to `{name}`, which is in another file"
        )
    with context.symbols.enter_file_scope():
        return_type = resolution.resolve_type(context, prototype.type.type)
        prototype_key = _get_signature_key(context, prototype, args)
    with context.symbols.enter_file_scope(unit):
        if _get_signature_key(context, function.decl, args) != prototype_key:
            raise UnsupportedConstructError(f"the files disagree on the type of `{name}`")
        return RValue(_lower_user_call(context, function, args).expr, return_type)


def _get_signature_key(
    context: LoweringContext, declaration: Node, args: list[RValue]
) -> list[object]:
    """Returns the layout keys of a function's return type and parameter types."""
    signature = [resolution.resolve_type(context, declaration.type.type)]
    if declaration.type.args is None:  # `double f();` passes its arguments promoted
        return list(map(c_types.get_layout_key, [*signature, *map(_promote_argument, args)]))
    for parameter in _list_parameters(declaration, args):
        is_pointer = isinstance(parameter.type, c_ast.ArrayDecl | c_ast.PtrDecl)
        signature.append(
            VOID_POINTER if is_pointer else _resolve_parameter_type(context, parameter)
        )
    return list(map(c_types.get_layout_key, signature))


def _promote_argument(arg: RValue) -> CType:
    if not isinstance(arg.type, ir.ScalarType):
        return arg.type
    return ir.F64 if arg.type is ir.F32 else c_types.promote_integer(arg.type)


def _lower_user_call(context: LoweringContext, function: Node, args: list[RValue]) -> RValue:
    """Inlines `function`. If that fails and it is self-contained, scalarizes the call."""
    name = function.decl.name
    # A library has branches for inputs that a job never has, so there a fallback is preferred.
    allows_fallback = not (context.is_in_main_unit and is_self_contained(context, name))
    try:
        return _inline_or_discard(context, function, args, allows_fallback)
    except (UnsupportedConstructError, VectorizationError) as error:
        if is_self_contained(context, name):
            with suppress(UnsupportedConstructError):
                return _scalarize_call(context, function, args, str(error))
        if allows_fallback or not context.frames[-1].allows_fallback:
            raise
    return _inline_or_discard(context, function, args, allows_fallback=True)


def _inline_or_discard(
    context: LoweringContext, function: Node, args: list[RValue], allows_fallback: bool
) -> RValue:
    """Inlines `function`, and emits nothing if that fails."""
    builder, call_location = context.builder, context.builder.location
    if any(frame.function is function for frame in context.frames):
        raise UnsupportedConstructError(f"`{function.decl.name}` is recursive")
    try:
        with builder.insert_into([]) as body:
            result = inline_function(context, function, args, allows_fallback)
    finally:
        builder.location = call_location
    builder.body += body
    return result


def _scalarize_call(
    context: LoweringContext, function: Node, args: list[RValue], inlining_error: str
) -> RValue:
    name = function.decl.name
    with context.symbols.enter_function_scope():
        c_type = resolution.resolve_object_type(context, function.decl.type.type)
        parameters = _list_parameters(function.decl, args)
        parameter_types = [_resolve_parameter_type(context, node) for node in parameters]
    if not isinstance(c_type, ir.ScalarType | VoidType):
        raise UnsupportedConstructError(f"`{name}` does not return a number")
    operands = tuple(
        map(partial(builtins.convert_scalar_argument, context), args, parameter_types, strict=False)
    )
    return_type = c_type if isinstance(c_type, ir.ScalarType) else None
    written_args = tuple(
        index
        for index, (parameter, arg) in enumerate(zip(parameters, args, strict=True))
        if isinstance(arg.type, PointerType) and not _is_pointer_to_const(parameter)
    )
    reason = f"`{name}` is called lane by lane ({inlining_error})"
    parameter_texts = [builtins.format_type(operand.type) for operand in operands]
    name = linkage.export_function(
        context, name, builtins.format_type(return_type), parameter_texts
    )
    return builtins.emit_scalar_call(
        context.builder, name, return_type, operands, reason, written_args
    )


def is_self_contained(context: LoweringContext, name: str) -> bool:
    """Returns whether the current unit's function `name` can be called for each lane."""
    unit = context.symbols.unit
    if (unit, name) not in context.self_containment:
        context.self_containment[unit, name] = symbol_index.is_self_contained(
            unit, name, partial(_is_modeled, context), partial(_may_have_pointers, context)
        )
    return context.self_containment[unit, name]


def _may_have_pointers(context: LoweringContext, declaration: Node) -> bool:
    try:
        with context.symbols.enter_file_scope(), context.builder.insert_into([]):
            return c_types.has_pointers(resolution.resolve_type(context, declaration.type))
    except UnsupportedConstructError, VectorizationError:
        return True


def _list_parameters(declaration: Node, args: list[RValue]) -> list[Node]:
    """Returns the parameter of the function `declaration` for each of `args`."""
    parameters = list(declaration.type.args or ()) if args else []
    is_prototyped = all(isinstance(node, c_ast.Decl | c_ast.Typename) for node in parameters)
    if not is_prototyped or len(parameters) != len(args):
        raise UnsupportedConstructError(f"`{declaration.name}` has no fixed list of parameters")
    return parameters


def _is_pointer_to_const(parameter: Node) -> bool:
    return isinstance(parameter.type, c_ast.PtrDecl | c_ast.ArrayDecl) and is_const(parameter.type)
