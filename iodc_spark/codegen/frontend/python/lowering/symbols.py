"""What a variable holds during lowering: an SSA value, or an object that exists only then."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from iodc_spark.codegen.frontend.python.cfg import Value
from iodc_spark.codegen.frontend.python.lowering.bytecode import Bytecode, DecodedCode


@dataclass(eq=False, slots=True)
class Static:
    """An object that native code cannot hold, such as a function, a class or a module."""

    value: Any


class Shape(Enum):
    """The kinds of `Virtual` object, each with its `detail` and its `fields`."""

    TUPLE = auto()  # whether it stays virtual at merges; the items
    LIST = auto()  # None; items that are not all values
    KEYWORDS = auto()  # the names; the values
    UNION = auto()  # None; two classes, unions or None
    SLICE = auto()  # None; start, stop and step
    CELL = auto()  # None; the contents
    FUNCTION = auto()  # None; code, globals, defaults, keyword defaults and closure
    METHOD = auto()  # a library method's name; the receiver
    PARTIAL = auto()  # None; a callable and its first arguments
    INSTANCE = auto()  # the class and the attributes' names; their values
    ITEM_ITERATOR = auto()  # None; the symbols that remain
    RANGE_ITERATOR = auto()  # None; the next number, stop and step
    CONTAINER_ITERATOR = auto()  # None; the container, the position and the version


@dataclass(eq=False, slots=True)
class Virtual:
    """An object that the function creates, and that lowering replaces by its `fields`."""

    shape: Shape
    fields: list[Any]
    detail: Any = None


class Continuation(Enum):
    """What the caller does when a frame returns or yields."""

    PUSH = auto()
    DISCARD = auto()  # of `__init__`, whose instance is already on the stack
    ITERATE = auto()  # the caller is at FOR_ITER or SEND
    RETRY = auto()  # substitutes the result for the symbol on top of the stack, and runs again


NULL = Static(object())
# The `index` of a generator that has ended, and of one that does not model what would come next.
FINISHED, ABANDONED = -1, -2


@dataclass(eq=False, slots=True)
class Frame:
    """A call that is being inlined. As a symbol, it is a generator."""

    code: DecodedCode
    globals: dict[str, Any]
    variables: list[Any]
    stack: list[Any] = field(default_factory=list)
    index: int = 0  # of the next instruction
    continuation: Continuation | None = None  # None while a generator is suspended
    exception: Any = NULL  # the one that is being handled
    activation: Any = NULL  # of a recursive function: its depth, and the cells of its closure

    def get_previous_instruction(self) -> Bytecode:
        """Returns the instruction before the one that is being lowered."""
        return self.code.instructions[self.index - 2]

    def is_after_display(self) -> bool:
        """Returns whether the top of the stack is a dict that no variable can refer to yet."""
        is_built = self.get_previous_instruction().name in ("BUILD_MAP", "MAP_ADD")
        return is_built and self.index - 1 not in self.code.merge_points


Symbol = Value | Static | Virtual | Frame
_ITERATOR_SHAPES = (Shape.ITEM_ITERATOR, Shape.RANGE_ITERATOR, Shape.CONTAINER_ITERATOR)


def is_virtual(symbol: object, *shapes: Shape) -> bool:
    return isinstance(symbol, Virtual) and symbol.shape in shapes


def is_iterator(symbol: Symbol) -> bool:
    return isinstance(symbol, Frame) or is_virtual(symbol, *_ITERATOR_SHAPES)


def is_plain_tuple(symbol: Symbol) -> bool:
    """Returns whether `symbol` is a virtual tuple that may as well be built at run time."""
    return (
        isinstance(symbol, Virtual)
        and symbol.shape is Shape.TUPLE
        and not symbol.detail
        and all(isinstance(item, Value) or is_plain_tuple(item) for item in symbol.fields)
    )


class StateCopier:
    """Copies a call stack, with its aliasing and without its dead variables.

    `map_value` replaces each SSA value, and each plain tuple if `maps_tuples`. Afterwards `key` is
    equal for call stacks that differ only in those.
    """

    def __init__(self, map_value: Callable[[Any], Value], maps_tuples: bool) -> None:
        self.map_value, self._maps_tuples = map_value, maps_tuples
        self.copies: dict[Virtual | Frame, Any] = {}
        self.key: list[Hashable] = []
        self._indexes: dict[Virtual | Frame, int] = {}
        self._callers: list[Frame] = []

    def copy_frames(self, frames: list[Frame]) -> list[Frame]:
        """Copies a call stack whose top frame is between two instructions."""
        self._callers = frames[:-1]
        return self.copy_symbols(frames)

    def copy_callers(self, frames: list[Frame]) -> list[Frame]:
        """Copies frames that are inside an instruction, which may still raise or jump."""
        self._callers = frames
        return self.copy_symbols(frames)

    def copy_symbols(self, symbols: list[Any]) -> list[Any]:
        self.key.append(("count", len(symbols)))
        return list(map(self._copy_symbol, symbols))

    def _copy_symbol(self, symbol: Any) -> Any:
        if isinstance(symbol, Value) or (self._maps_tuples and is_plain_tuple(symbol)):
            self.key.append("value")
            return self.map_value(symbol)
        if isinstance(symbol, Static):
            self.key.append(("static", id(symbol.value)))
            return symbol
        self.key.append(self._indexes.setdefault(symbol, len(self._indexes)))
        if symbol in self.copies:
            return self.copies[symbol]
        if isinstance(symbol, Frame):
            return self._copy_frame(symbol)
        copy = self.copies[symbol] = Virtual(symbol.shape, [], symbol.detail)
        self.key.append((symbol.shape, symbol.detail))
        copy.fields = self.copy_symbols(symbol.fields)
        return copy

    def _copy_frame(self, frame: Frame) -> Frame:
        copy = Frame(frame.code, frame.globals, [], [], frame.index, frame.continuation)
        self.copies[frame] = copy
        self.key.append((frame.code, id(frame.globals), frame.index, frame.continuation))
        if frame.index >= 0:
            live = frame.code.live_variables[frame.index - (frame in self._callers)]
            variables = [each if live >> i & 1 else NULL for i, each in enumerate(frame.variables)]
            copy.variables, copy.stack = map(self.copy_symbols, (variables, frame.stack))
            copy.exception, copy.activation = self.copy_symbols([frame.exception, frame.activation])
        return copy
