"""Lowers the instructions that build and unpack containers."""

import dis
from typing import Any

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.cfg import Constant, Value
from iodc_spark.codegen.frontend.python.lowering import (
    calls,
    iterators,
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
    Shape,
    Symbol,
    Virtual,
    is_virtual,
)

_LIST_TO_TUPLE = dis._intrinsic_1_descs.index("INTRINSIC_LIST_TO_TUPLE")  # type: ignore[attr-defined]


@handle_instructions("BUILD_SLICE")
def _build_slice(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    bounds = [*pop_items(stack, instruction.argument), create_literal(None)]
    stack.append(Virtual(Shape.SLICE, bounds[:3]))


@handle_instructions("BUILD_STRING")
def _build_string(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    parts = pop_items(stack, instruction.argument)
    stack.append(lowering.emit_operation("concat", *parts, may_raise=False))


@handle_instructions("BUILD_TUPLE")
def _build_tuple(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    stack.append(Virtual(Shape.TUPLE, pop_items(stack, instruction.argument), False))


def _is_data(symbol: Symbol) -> bool:
    if isinstance(symbol, Virtual) and symbol.shape is Shape.TUPLE:
        return all(map(_is_data, symbol.fields))
    return isinstance(symbol, Value)


@handle_instructions("BUILD_LIST")
def _build_list(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    items = pop_items(stack, instruction.argument)
    if all(map(_is_data, items)):
        stack.append(lowering.emit_operation("build_list", *items, may_raise=False))
    else:
        stack.append(Virtual(Shape.LIST, items))


@handle_instructions("BUILD_SET")
def _build_set(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    items = Virtual(Shape.TUPLE, pop_items(stack, instruction.argument), False)
    stack.append(lowering.emit_operation("builtins.set", *[items] * bool(items.fields)))


@handle_instructions("BUILD_MAP")
def _build_dict(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    parts = pop_items(stack, 2 * instruction.argument)
    if not all(map(_is_data, parts)) and (keywords := calls.pair_keywords(parts)):
        stack.append(keywords)
    else:
        stack.append(lowering.emit_operation("build_dict", *parts))


def _is_display(lowering: Lowering, symbol: Symbol, name: str) -> bool:
    """Returns whether an operation `name` in this block built `symbol`, and may be moved."""
    assert lowering.block
    operation = symbol.definition if isinstance(symbol, Value) else None
    if not operation or operation.name != name or operation not in lowering.block.body:
        return False
    if any(symbol in each.arguments for each in lowering.block.body):  # as in `{**a, "b": 1}`
        return False
    # Another key could be unhashable, and then its exception would move too.
    return name != "build_dict" or all(isinstance(k, Constant) for k in operation.arguments[::2])


def _take_display(lowering: Lowering, display: Value) -> list[Value]:
    """Removes the operation that built `display`, and returns its arguments.

    CPython builds a long display in steps. As one operation, it may become a constant.
    """
    assert lowering.block and display.definition
    lowering.block.body.remove(display.definition)
    return display.definition.arguments


@handle_instructions("LIST_APPEND", "SET_ADD")
def _add_item(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    item = stack.pop()
    container = stack[-instruction.argument]
    if is_virtual(container, Shape.LIST):
        container.fields.append(item)
    else:
        name = ".add" if instruction.name == "SET_ADD" else ".append"
        lowering.emit_operation(name, container, item, may_raise=name == ".add")


@handle_instructions("LIST_EXTEND")
def _extend_list(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    iterable, frame = stack.pop(), lowering.frame
    following = frame.code.instructions[frame.index]
    items = iterators.list_known_items(lowering, iterable)
    if items is not None and is_virtual(stack[-1], Shape.LIST):
        stack[-1].fields += items
    elif items is None or not _is_display(lowering, stack[-1], "build_list"):
        lowering.emit_operation(".extend", stack[-1], iterable)
    elif following[:2] == ("CALL_INTRINSIC_1", _LIST_TO_TUPLE) or not all(map(_is_data, items)):
        stack[-1] = Virtual(Shape.LIST, [*_take_display(lowering, stack[-1]), *items])
    else:
        items = [*_take_display(lowering, stack[-1]), *items]
        stack[-1] = lowering.emit_operation("build_list", *items, may_raise=False)


@handle_instructions("SET_UPDATE")
def _update_set(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    iterable, operation = stack.pop(), stack[-1].definition
    is_empty = isinstance(iterable, Constant) and operation and not operation.arguments
    if is_empty and _is_display(lowering, stack[-1], "builtins.set"):
        _take_display(lowering, stack[-1])
        stack[-1] = lowering.emit_operation("builtins.set", iterable)
    else:
        lowering.emit_operation(".update", stack[-1], iterable)


@handle_instructions("MAP_ADD")
def _add_entry(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    key, value = pop_items(stack, 2)
    is_simple = instruction.argument == 1 and isinstance(key, Constant) and _is_data(value)
    if is_simple and _is_display(lowering, stack[-1], "build_dict"):
        parts = _take_display(lowering, stack[-1])
        stack[-1] = lowering.emit_operation("build_dict", *parts, key, value)
    else:
        lowering.emit_operation("operator.setitem", stack[-instruction.argument], key, value)


@handle_instructions("DICT_UPDATE", "DICT_MERGE")
def _update_dict(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    mapping = stack.pop()
    if instruction.name == "DICT_MERGE":
        stack[-1] = calls.merge_keywords(lowering, stack[-1], mapping)
        return
    if lowering.frame.is_after_display() and all(
        _is_display(lowering, each, "build_dict") for each in (stack[-1], mapping)
    ):
        parts = [*_take_display(lowering, each) for each in (stack[-1], mapping)]
        stack[-1] = lowering.emit_operation("build_dict", *parts)
        return
    lowering.emit_operation("require_kind", mapping, detail=vt.MAPPINGS)
    lowering.emit_operation(".update", stack[-1], mapping)


@handle_instructions("UNPACK_SEQUENCE", "UNPACK_EX")
def _unpack_sequence(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    sequence, has_star = stack.pop(), instruction.name == "UNPACK_EX"
    after, before = divmod(instruction.argument, 256) if has_star else (0, instruction.argument)
    items = iterators.list_known_items(lowering, sequence)
    if items is None or len(items) != before or has_star:
        emit, count = lowering.emit_operation, create_literal(before + after)
        sequence = emit("unpack", sequence, count, create_literal(has_star))
        indexes = map(create_literal, [*range(before), *range(-after, 0)])
        items = [emit("load_item", sequence, index, may_raise=False) for index in indexes]
        if has_star:
            items.insert(before, emit("load_rest", sequence, *map(create_literal, (before, after))))
    stack += reversed(items)
