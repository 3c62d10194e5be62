"""The state of the abstract interpreter that turns bytecode into a control-flow graph.

Every Python call is inlined, generators included. A block is identified by the whole call stack,
with its virtual objects, so a generator's position is known in each block and needs no variable.
`handlers` has the meaning of each bytecode instruction.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from types import CodeType
from typing import Any

from iodc_spark.codegen.frontend.python import cfg
from iodc_spark.codegen.frontend.python.capture import Capture
from iodc_spark.codegen.frontend.python.cfg import Block, Constant, Operation, Value
from iodc_spark.codegen.frontend.python.constants import encode_value, find_class_kind
from iodc_spark.codegen.frontend.python.errors import UnsupportedPathError
from iodc_spark.codegen.frontend.python.folding import fold_operation
from iodc_spark.codegen.frontend.python.function_key import is_compiler_module
from iodc_spark.codegen.frontend.python.lowering.symbols import (
    ABANDONED,
    FINISHED,
    Frame,
    Shape,
    StateCopier,
    Static,
    Symbol,
    Virtual,
    is_iterator,
)
from iodc_spark.model.udf_status import FallbackSite, RowStatus
lazy from iodc_spark.codegen.frontend.python.lowering.recursion import RecursionState


class DrainRequest(Exception):
    """An operation needs the items of `iterable`, so its instruction must run again with them."""

    def __init__(self, iterable: Symbol) -> None:
        self.iterable = iterable
        self.operation = ""


class Lowering:
    """The block that is being filled, the call stack there, and the paths that remain."""

    def __init__(self, first_site: FallbackSite, recursive_codes: Iterable[CodeType] = ()) -> None:
        self.capture = Capture()
        self.recursion = RecursionState(set(recursive_codes))
        self.entry = Block[Operation]()
        self.block: Block[Operation] | None = self.entry  # None once the current path has ended
        self.frames: list[Frame] = []
        self.pending: list[tuple[Block[Operation], list[Frame]]] = []
        self.sites = {first_site: 0}
        self.exception_classes: dict[type, None] = {}  # those that the function raises itself
        self._merge_blocks: dict[Hashable, Block[Operation]] = {}

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def create_site(self, operation: str) -> int:
        """Returns the index of `operation` at the innermost line of the user's code."""
        file, line, _ = next(iter(self.sites))
        for frame in reversed(self.frames):
            if not is_compiler_module(frame.globals.get("__name__")):
                file = frame.code.code.co_filename
                line = frame.code.instructions[max(frame.index - 1, 0)].line
                break
        return self.sites.setdefault(FallbackSite(file, line, operation), len(self.sites))

    def emit_operation(
        self,
        name: str,
        *arguments: Symbol,
        keywords: Sequence[str] = (),
        detail: Any = None,
        may_raise: bool = True,
    ) -> Value:
        """Appends an operation, unless it folds to an immutable constant. Returns its result."""
        try:
            values = list(map(self.materialize_symbol, arguments))
        except DrainRequest as request:
            request.operation = name
            raise
        site = self.create_site(describe_operation(name))
        operation = Operation(name, values, site, tuple(keywords), detail)
        if constant := fold_operation(operation, allows_mutable=False):
            return constant
        assert self.block
        self.block.body.append(operation)
        if may_raise and self.is_in_try():
            operation.handler = self.fork_path(self._catch_exception)
        return operation.result

    def materialize_symbol(self, symbol: Symbol) -> Value:
        """Returns `symbol` as a run-time value."""
        match symbol:
            case Value():
                return symbol
            case Static(type() as cls) if find_class_kind(cls):
                return Constant(value=cls, encoded=encode_value(cls))
            case Virtual(Shape.TUPLE, items):
                return self.emit_operation("build_tuple", *items, may_raise=False)
            case Virtual(Shape.KEYWORDS, values, names):
                pairs = zip(map(create_literal, names), values, strict=True)
                parts = [part for pair in pairs for part in pair]
                # Each use builds another dict, so none may be changed.
                return self.emit_operation("freeze", self.emit_operation("build_dict", *parts))
            case Virtual(Shape.INSTANCE, _, (cls, _)) if is_compiler_module(cls.__module__):
                raise DrainRequest(symbol)
        if is_iterator(symbol):
            raise DrainRequest(symbol)
        raise UnsupportedPathError(f"{describe_symbol(symbol)} as a value")

    def end_block(self, terminator: cfg.Terminator) -> None:
        assert self.block
        self.block.terminator, self.block = terminator, None

    def fall_back(self, operation: str, status: RowStatus) -> None:
        self.end_block(cfg.Fallback(status, self.create_site(operation)))

    def fork_path(self, start_path: Callable[[], object]) -> Block[Operation]:
        """Returns a new block, in which `start_path` has run on a copy of the call stack."""
        block, frames, new_block = self.block, self.frames, Block[Operation]()
        self.block = new_block
        self.frames = StateCopier(lambda value: value, maps_tuples=False).copy_callers(frames)
        start_path()
        if self.block:
            self.pending.append((self.block, self.frames))
        self.block, self.frames = block, frames
        return new_block

    def branch_on(self, condition: Value, expected: bool, start_path: Callable[[], object]) -> bool:
        """Runs `start_path` where `condition` is `expected`. Returns whether a path remains."""
        if isinstance(condition, Constant) and not condition.is_bound:
            if condition.value is expected:
                start_path()
            return condition.value is not expected
        taken, other = self.fork_path(start_path), Block[Operation]()
        self.end_block(cfg.Branch(condition, *((taken, other) if expected else (other, taken))))
        self.block = other
        return True

    def jump_to(self, index: int) -> None:
        self.frame.index = index

    def merge_path(self) -> None:
        """Jumps to the block for the current call stack, and continues there if it is new."""
        arguments: list[Value] = []
        parameters: list[Value] = []

        def add_parameter(symbol: Symbol) -> Value:
            arguments.append(self.materialize_symbol(symbol))
            parameters.append(Value())
            return parameters[-1]

        copier = StateCopier(add_parameter, maps_tuples=True)
        frames = copier.copy_frames(self.frames)
        new_block = Block[Operation](parameters)
        target = self._merge_blocks.setdefault(tuple(copier.key), new_block)
        if target is self.block and not target.body:  # this path has only just been merged
            return
        self.end_block(cfg.Jump(target, arguments))
        if target is new_block:
            self.block, self.frames = target, frames

    def raise_exception(self, exception: Value) -> None:
        """Unwinds to the innermost handler, or falls back if nothing can catch `exception`."""
        if not self.is_in_try():
            self.fall_back("`raise`", RowStatus.EXCEPTION)
            return
        while not (handler := self.frame.code.handlers[self.frame.index - 1]):
            # Unlike a generator, `map` and the like go on after an exception.
            frame = self.frames.pop()
            frame.index = (
                ABANDONED if is_compiler_module(frame.globals.get("__name__")) else FINISHED
            )
        stack = self.frame.stack
        del stack[handler.stack_depth :]
        stack += [create_literal(None)] * handler.pushes_offset + [exception]
        self.frame.index = handler.target
        self.merge_path()

    def _catch_exception(self) -> None:
        self.raise_exception(self.emit_operation("catch_exception", may_raise=False))

    def is_in_try(self) -> bool:
        return any(frame.code.is_in_try(frame.index - 1) for frame in self.frames)


def create_literal(value: object) -> Constant:
    return Constant(value=value)


def describe_operation(name: str) -> str:
    """Returns the name of an entry as a fallback's reason gives it."""
    if name[0] in ".@":
        return f"the {'method' if name[0] == '.' else 'attribute'} `{name[1:]}`"
    return f"`{name.removeprefix('builtins.')}`"


def describe_symbol(symbol: Symbol) -> str:
    """Returns a name for `symbol` that gives away no data."""
    match symbol:
        case Static(value) if isinstance(name := getattr(value, "__qualname__", None), str):
            module = str(getattr(value, "__module__", None))
            is_plain = module in ("builtins", "None", "__main__")
            return f"`{name}`" if is_plain else f"`{module}.{name}`"
        case Static(value):
            return f"a `{type(value).__name__}` object"
        case Virtual(Shape.INSTANCE, _, (cls, _)):
            return f"a `{cls.__name__}` object"
        case Virtual(Shape.FUNCTION | Shape.METHOD | Shape.PARTIAL):
            return "a function"
        case Virtual(shape):
            return f"a {shape.name.lower().replace('_', ' ')}"
    return "a generator" if isinstance(symbol, Frame) else "a computed value"
