"""Lowers iteration. Iterators are virtual, so a loop keeps only their fields."""

from functools import partial
from typing import Any

from iodc_spark.codegen.frontend.python.cfg import Constant
from iodc_spark.codegen.frontend.python.errors import UnsupportedPathError
from iodc_spark.codegen.frontend.python.library import iteration
from iodc_spark.codegen.frontend.python.lowering.context import (
    Lowering,
    create_literal,
    describe_symbol,
)
from iodc_spark.codegen.frontend.python.lowering.symbols import (
    FINISHED,
    Continuation,
    Frame,
    Shape,
    Static,
    Symbol,
    Virtual,
    is_iterator,
    is_plain_tuple,
)
lazy from iodc_spark.codegen.frontend.python.lowering import calls, operators

_MAX_UNROLLED_COUNT = 64


def list_known_items(lowering: Lowering, symbol: Symbol) -> list[Symbol] | None:
    """Returns the items of a sequence whose length is part of the program, or else None."""
    convert = lowering.capture.convert_object
    match symbol:
        case Virtual(Shape.TUPLE | Shape.LIST, items):
            return list(items)
        case Virtual(Shape.KEYWORDS, _, names):
            return list(map(create_literal, names))
        case Constant(value=tuple() as items, is_bound=False):
            return [convert(item, is_bound=False) for item in items]
        case Static(items) if type(items) in (tuple, list, dict):
            if len(items) <= _MAX_UNROLLED_COUNT:
                return list(map(convert, items))
    return None


def create_iterator(lowering: Lowering, iterable: Symbol) -> None:
    """Pushes `iter(iterable)`."""
    stack, emit = lowering.frame.stack, lowering.emit_operation
    if is_iterator(iterable):
        stack.append(iterable)
    elif not isinstance(iterable, Static | Virtual) or is_plain_tuple(iterable):
        container = lowering.materialize_symbol(iterable)
        position = emit("begin_iteration", container)
        version = emit("get_version", container, may_raise=False)
        stack.append(Virtual(Shape.CONTAINER_ITERATOR, [container, position, version]))
    elif (items := list_known_items(lowering, iterable)) is not None:
        stack.append(Virtual(Shape.ITEM_ITERATOR, items))
    elif not calls.call_special_method(lowering, "__iter__", iterable):
        cls = operators.get_known_class(iterable)
        if hasattr(cls, "__iter__") or not hasattr(cls, "__getitem__"):
            raise UnsupportedPathError(f"iteration over {describe_symbol(iterable)}")
        calls.inline_helper(lowering, iteration.generate_by_index, iterable)


def advance_iterator(lowering: Lowering, iterator: Symbol) -> None:
    """Pushes the next item on one path, and leaves the loop on another."""
    stack, emit = lowering.frame.stack, partial(lowering.emit_operation, may_raise=False)
    match iterator:
        case Frame(continuation=None) if iterator.index >= 0:
            iterator.continuation = Continuation.ITERATE
            iterator.stack.append(create_literal(None))
            lowering.frames.append(iterator)
        case Frame() if iterator.index == FINISHED:
            exit_loop(lowering)
        case Virtual(Shape.ITEM_ITERATOR, []):
            exit_loop(lowering)
        case Virtual(Shape.ITEM_ITERATOR, items):
            stack.append(items.pop(0))
        case Virtual(Shape.RANGE_ITERATOR, [number, _, step] as fields):
            if lowering.branch_on(
                emit("is_in_range", *fields), False, partial(exit_loop, lowering)
            ):
                stack.append(number)
                fields[0] = emit("advance_range", number, step)
        case Virtual(Shape.CONTAINER_ITERATOR, [container, position, _] as fields):
            if lowering.branch_on(
                emit("has_item", *fields), False, partial(_exhaust_iterator, lowering)
            ):
                stack.append(emit("get_current_item", container, position))
                fields[1] = emit("advance_position", container, position)
        case _:
            raise UnsupportedPathError(f"iteration over {describe_symbol(iterator)}")


def _exhaust_iterator(lowering: Lowering) -> None:
    """Leaves the loop. The iterator stays exhausted, even if its list grows later."""
    iterator = next(each for each in reversed(lowering.frame.stack) if isinstance(each, Virtual))
    iterator.shape, iterator.fields = Shape.ITEM_ITERATOR, []
    exit_loop(lowering)


def exit_loop(lowering: Lowering, result: Symbol | None = None) -> None:
    """Jumps to the end of the current FOR_ITER or SEND, with a generator's `result`."""
    frame = lowering.frame
    frame.stack.append(result or create_literal(None))
    frame.index = frame.code.instructions[frame.index - 1].argument


def substitute_symbol(symbols: list[Any], old: Symbol, new: Symbol) -> bool:
    """Replaces the last `old` in `symbols` or in their packed arguments. Returns whether it did."""
    for index, symbol in reversed(list(enumerate(symbols))):
        if symbol is old:
            symbols[index] = new
            return True
        if isinstance(symbol, Virtual) and symbol.shape in (Shape.TUPLE, Shape.KEYWORDS):
            copy = Virtual(symbol.shape, symbol.fields.copy(), symbol.detail)
            if substitute_symbol(copy.fields, old, new):
                symbols[index] = copy
                return True
    return False
