"""Lowers the instructions for the stack, variables, operators and calls."""

import dis
import importlib
import opcode
import sys
from typing import Any

from iodc_spark.codegen.frontend.python.cfg import Value
from iodc_spark.codegen.frontend.python.errors import (
    UnsupportedPathError,
)
from iodc_spark.codegen.frontend.python.function_key import is_library_module
from iodc_spark.codegen.frontend.python.lowering import (
    attributes,
    calls,
    iterators,
    operators,
)
from iodc_spark.codegen.frontend.python.lowering.bytecode import Bytecode
from iodc_spark.codegen.frontend.python.lowering.context import (
    Lowering,
    create_literal,
)
from iodc_spark.codegen.frontend.python.lowering.handlers import (
    handle_instructions,
    pop_items,
)
from iodc_spark.codegen.frontend.python.lowering.symbols import (
    NULL,
    Shape,
    Static,
    Symbol,
    Virtual,
)
from iodc_spark.model.udf_status import RowStatus

_FUNCTION_FIELDS = {1: 2, 2: 3, 8: 4}  # by the flag of SET_FUNCTION_ATTRIBUTE
_BINARY_NAMES = "add and_ floordiv lshift matmul mul mod or_ pow rshift sub truediv xor".split()  # noqa: SIM905
_COMPARISON_NAMES = ("lt", "le", "eq", "ne", "gt", "ge")
_CONVERSION_NAMES = {1: "builtins.str", 2: "builtins.repr", 3: "builtins.ascii"}


@handle_instructions("POP_TOP", "END_FOR")
def _pop_top(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    stack.pop()


@handle_instructions("POP_ITER")
def _pop_iterator(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    pop_items(stack, 2)


@handle_instructions("PUSH_NULL")
def _push_null(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    stack.append(NULL)


@handle_instructions("COPY")
def _copy_item(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    stack.append(stack[-instruction.argument])


@handle_instructions("SWAP")
def _swap_items(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    stack[-1], stack[-instruction.argument] = stack[-instruction.argument], stack[-1]


@handle_instructions("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT")
def _load_constant(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    value = instruction.value
    if instruction.name == "LOAD_COMMON_CONSTANT":
        value = opcode._common_constants[instruction.argument]  # type: ignore[attr-defined]
    stack.append(lowering.capture.convert_object(value, is_bound=False))


@handle_instructions("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_AND_CLEAR", "DELETE_FAST")
def _load_variable(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    variables, index = lowering.frame.variables, instruction.argument
    if instruction.name in ("LOAD_FAST_CHECK", "DELETE_FAST"):
        _check_bound(lowering, variables[index], "check_local")
    if instruction.name != "DELETE_FAST":
        stack.append(variables[index])
    if instruction.name in ("LOAD_FAST_AND_CLEAR", "DELETE_FAST"):
        variables[index] = create_literal(...)


def _check_bound(lowering: Lowering, symbol: Symbol, name: str) -> None:
    if isinstance(symbol, Value) and not symbol.definition:
        lowering.emit_operation(name, symbol)


@handle_instructions("STORE_FAST")
def _store_variable(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    lowering.frame.variables[instruction.argument] = stack.pop()


@handle_instructions("MAKE_CELL")
def _make_cell(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    variables = lowering.frame.variables
    variables[instruction.argument] = Virtual(Shape.CELL, [variables[instruction.argument]])


@handle_instructions("LOAD_DEREF")
def _load_cell(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    cell = lowering.frame.variables[instruction.argument]
    if isinstance(cell, Static):
        stack.append(lowering.capture.read_cell(cell.value))
    else:
        _check_bound(lowering, cell.fields[0], "check_cell")
        stack.append(cell.fields[0])


@handle_instructions("STORE_DEREF", "DELETE_DEREF")
def _store_cell(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    cell = lowering.frame.variables[instruction.argument]
    if isinstance(cell, Static):
        _store_global(lowering, stack, instruction)
    cell.fields[0] = stack.pop() if instruction.name == "STORE_DEREF" else create_literal(...)


@handle_instructions("LOAD_GLOBAL")
def _load_global(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    stack.append(lowering.capture.read_global(lowering.frame.globals, instruction.value))
    stack += [NULL] * (instruction.argument & 1)


@handle_instructions("STORE_GLOBAL", "DELETE_GLOBAL")
def _store_global(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    raise UnsupportedPathError(f"the assignment to `{instruction.value}`", RowStatus.MUTATION)


@handle_instructions("LOAD_ATTR")
def _load_attribute(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    owner, is_method = stack.pop(), bool(instruction.argument & 1)
    if is_method:  # the call accepts NULL on either side of the callable
        stack.append(NULL)
    attributes.load_attribute(lowering, owner, instruction.value, is_method)


@handle_instructions("LOAD_SUPER_ATTR")
def _load_inherited_method(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    function, cls, owner = pop_items(stack, 3)
    if not isinstance(function, Static) or function.value is not super:
        raise UnsupportedPathError("a redefined `super`")
    stack.append(attributes.load_inherited_method(lowering, cls, owner, instruction.value))
    stack += [NULL] * (instruction.argument & 1)


@handle_instructions("STORE_ATTR")
def _store_attribute(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    attributes.store_attribute(stack.pop(), instruction.value, stack.pop())


@handle_instructions("IMPORT_NAME")
def _import_module(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    level, names = (constant.value for constant in pop_items(stack, 2))
    name = instruction.value
    # An import on a path that may never run could be slow, or have side effects.
    is_safe = name in sys.modules or is_library_module(name) or lowering.block is lowering.entry
    try:
        if level or not is_safe:
            raise ImportError
        module = importlib.__import__(name, fromlist=names or ())
    except Exception:
        raise UnsupportedPathError(f"the import of `{name}`") from None
    stack.append(lowering.capture.convert_object(module))


@handle_instructions("IMPORT_FROM")
def _import_attribute(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    attributes.load_attribute(lowering, stack[-1], instruction.value, is_method=False)


@handle_instructions("BINARY_OP")
def _apply_binary_operator(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    left, right = pop_items(stack, 2)
    form, index = divmod(instruction.argument, len(_BINARY_NAMES))
    if form == 2:
        operators.access_item(lowering, "get", left, right)
    else:
        operators.apply_binary(lowering, _BINARY_NAMES[index], left, right, is_in_place=form == 1)


@handle_instructions("STORE_SUBSCR", "DELETE_SUBSCR", "BINARY_SLICE", "STORE_SLICE")
def _access_item(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    prefix, _, suffix = instruction.name.partition("_")
    if suffix == "SLICE":
        stack.append(Virtual(Shape.SLICE, [*pop_items(stack, 2), create_literal(None)]))
    container, key = pop_items(stack, 2)
    action = {"STORE": "set", "DELETE": "del", "BINARY": "get"}[prefix]
    operators.access_item(lowering, action, container, key, *pop_items(stack, action == "set"))


@handle_instructions("COMPARE_OP")
def _compare_values(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    name = _COMPARISON_NAMES[instruction.argument >> 5]
    result = operators.compare_symbols(lowering, name, *pop_items(stack, 2))
    stack.append(operators.test_truth(lowering, result) if instruction.argument & 16 else result)


@handle_instructions("IS_OP")
def _test_identity(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    result = operators.test_identity(lowering, *pop_items(stack, 2))
    stack.append(operators.negate_if(lowering, result, bool(instruction.argument)))


@handle_instructions("CONTAINS_OP")
def _test_membership(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    item, container = pop_items(stack, 2)
    operators.test_membership(lowering, item, container, bool(instruction.argument))


@handle_instructions("TO_BOOL")
def _test_truth(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    calls.call_symbol(lowering, Static(bool), [stack.pop()], {})


@handle_instructions(
    "UNARY_NOT", "UNARY_NEGATIVE", "UNARY_INVERT", "FORMAT_SIMPLE", "CONVERT_VALUE"
)
def _apply_unary_operator(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    names = {
        "UNARY_NOT": "negate",
        "UNARY_NEGATIVE": "operator.neg",
        "UNARY_INVERT": "operator.invert",
        "FORMAT_SIMPLE": "builtins.format",
    }
    name = names.get(instruction.name) or _CONVERSION_NAMES[instruction.argument]
    stack.append(lowering.emit_operation(name, stack.pop()))


@handle_instructions("FORMAT_WITH_SPEC")
def _format_value(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    stack.append(lowering.emit_operation("builtins.format", *pop_items(stack, 2)))


@handle_instructions("CALL_INTRINSIC_1")
def _call_intrinsic(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    operand = stack.pop()
    match dis._intrinsic_1_descs[instruction.argument]:  # type: ignore[attr-defined]
        case "INTRINSIC_UNARY_POSITIVE":
            stack.append(lowering.emit_operation("operator.pos", operand))
        case "INTRINSIC_LIST_TO_TUPLE" if isinstance(operand, Virtual):
            stack.append(Virtual(Shape.TUPLE, operand.fields, True))
        case "INTRINSIC_LIST_TO_TUPLE":
            stack.append(lowering.emit_operation("builtins.tuple", operand))
        case "INTRINSIC_STOPITERATION_ERROR":
            lowering.emit_operation("reject_stop_iteration", operand, may_raise=False)
            stack.append(operand)
        case name:
            raise UnsupportedPathError(f"the instruction {name}")


@handle_instructions("MAKE_FUNCTION")
def _make_function(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    fields = [stack.pop(), Static(lowering.frame.globals), NULL, NULL, NULL]
    stack.append(Virtual(Shape.FUNCTION, fields))


@handle_instructions("SET_FUNCTION_ATTRIBUTE")
def _set_function_attribute(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    value, function = pop_items(stack, 2)
    if instruction.argument == 2:
        value = calls.merge_keywords(lowering, value, NULL)
    elif instruction.argument in _FUNCTION_FIELDS:
        value = Virtual(Shape.TUPLE, iterators.list_known_items(lowering, value) or [], True)
    if instruction.argument in _FUNCTION_FIELDS:
        function.fields[_FUNCTION_FIELDS[instruction.argument]] = value
    stack.append(function)


@handle_instructions("CALL", "CALL_KW")
def _call_function(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    names = ()
    if instruction.name == "CALL_KW":
        stack.pop()  # the same names, but no longer a constant if the instruction is being retried
        names = lowering.frame.get_previous_instruction().value
    operands = pop_items(stack, instruction.argument + 2)
    function, *arguments = (each for each in operands if each is not NULL)
    keywords = dict(zip(names, pop_items(arguments, len(names)), strict=True))
    calls.call_symbol(lowering, function, arguments, keywords)


@handle_instructions("CALL_FUNCTION_EX")
def _call_with_unpacking(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    first, second, iterable, mapping = pop_items(stack, 4)
    if lowering.frame.is_after_display():
        mapping = calls.merge_keywords(lowering, mapping, NULL)
    calls.call_with_unpacking(lowering, second if first is NULL else first, iterable, mapping)
