"""The control-flow graph of a Python function, in SSA form with block parameters.

Lowering fills blocks with `Operation`s, which have Python's meaning for operands of any type.
Selection turns those into `Instruction`s, the typed IR, each of which is one C expression.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from iodc_spark.codegen.frontend.python.library.registry import Entry
from iodc_spark.codegen.frontend.python.value_types import Representation, Type
from iodc_spark.model.udf_status import RowStatus


@dataclass(eq=False, slots=True)
class Value:
    """A function's argument, a block's parameter, or the result of `definition`."""

    type: Type = field(default_factory=Type)
    definition: Operation | None = None


@dataclass(eq=False, slots=True)
class Constant(Value):
    """A value that is known at translation. `...` stands for an unbound variable.

    If `is_bound` it comes from a captured value, and the generated C must not depend on it.
    """

    value: Any = None
    is_bound: bool = False
    encoded: bytes = b""  # set for any value that needed checking


@dataclass(eq=False, slots=True)
class Operation:
    """A call of the library entries `name`. The last `arguments` are passed as `keywords`."""

    name: str
    arguments: list[Value]
    site: int
    keywords: tuple[str, ...] = ()
    detail: Any = None  # an operand that is not a value, such as a mask of kinds
    handler: Block[Operation] | None = None  # if None, an exception makes the row fall back
    result: Value = field(init=False)

    def __post_init__(self) -> None:
        self.result = Value(definition=self)


@dataclass(eq=False, slots=True)
class Register:
    """A typed SSA value. `literal` is C for a constant, which needs no variable."""

    representation: Representation
    type: Type = field(default_factory=Type)
    literal: str = ""
    constant: Any = None  # the object that `literal` stands for


@dataclass(eq=False, slots=True)
class Instruction:
    """Evaluates `template`, a C expression in which `{0}` and so on stand for the `operands`.

    With a `status` it is a check: the row falls back if the expression is true.
    """

    result: Register | None
    template: str
    operands: tuple[Register, ...]
    site: int
    status: RowStatus | None = None
    entry: Entry | None = None  # if it calls or checks one; then `operands` are its parameters


@dataclass(eq=False, slots=True)
class Jump:
    target: Block[Any]
    arguments: list[Any]


@dataclass(eq=False, slots=True)
class Branch:
    """Neither target has parameters."""

    condition: Any
    if_true: Block[Any]
    if_false: Block[Any]


@dataclass(eq=False, slots=True)
class Return:
    value: Any


@dataclass(eq=False, slots=True)
class Fallback:
    status: RowStatus
    site: int


Terminator = Jump | Branch | Return | Fallback


@dataclass(eq=False, slots=True)
class Block[T: (Operation, Instruction)]:
    """A basic block. Its values are `Value`s with operations, and `Register`s with instructions."""

    parameters: list[Any] = field(default_factory=list)
    body: list[T] = field(default_factory=list)
    terminator: Terminator = field(init=False)

    def list_successors(self) -> list[Block[T]]:
        """Returns the exception handlers of the body, and then the terminator's targets."""
        handlers: list[Any] = [getattr(each, "handler", None) for each in self.body]
        match self.terminator:
            case Jump(target):
                handlers.append(target)
            case Branch(_, if_true, if_false):
                handlers += if_false, if_true
        return list(filter(None, handlers))


def list_blocks[T: (Operation, Instruction)](entry: Block[T]) -> list[Block[T]]:
    """Returns the blocks that `entry` reaches, in reverse postorder."""
    postorder: list[Block[T]] = []
    visited = {entry}
    stack: list[tuple[Block[T], Iterator[Block[T]]]] = [(entry, iter(entry.list_successors()))]
    while stack:
        for successor in stack[-1][1]:
            if successor not in visited:
                visited.add(successor)
                stack.append((successor, iter(successor.list_successors())))
                break
        else:
            postorder.append(stack.pop()[0])
    return postorder[::-1]


def list_terminator_operands(terminator: Terminator) -> list[Any]:
    match terminator:
        case Jump(_, arguments):
            return arguments
        case Branch(value) | Return(value):
            return [value]
    return []


def replace_values(blocks: list[Block[Operation]], replacements: dict[Value, Value]) -> None:
    """Replaces every use of a key of `replacements`, transitively."""

    def resolve_value(value: Value) -> Value:
        while value in replacements:
            value = replacements[value]
        return value

    for block in blocks:
        for operation in block.body:
            operation.arguments = list(map(resolve_value, operation.arguments))
        match terminator := block.terminator:
            case Jump():
                terminator.arguments = list(map(resolve_value, terminator.arguments))
            case Branch():
                terminator.condition = resolve_value(terminator.condition)
            case Return():
                terminator.value = resolve_value(terminator.value)
