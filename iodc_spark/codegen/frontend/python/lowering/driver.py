"""Runs the abstract interpreter over every path through a function."""

from collections.abc import Mapping, Sequence

from iodc_spark.codegen.frontend.python.errors import (
    UnsupportedFunctionError,
    UnsupportedPathError,
)
from iodc_spark.codegen.frontend.python.library import iteration, protocols
from iodc_spark.codegen.frontend.python.lowering import (  # noqa: F401 (they add handlers)
    calls,
    control_flow,
    displays,
    instructions,
    recursion,
    tree_instructions,
)
from iodc_spark.codegen.frontend.python.lowering.bytecode import Bytecode
from iodc_spark.codegen.frontend.python.lowering.context import (
    DrainRequest,
    Lowering,
    create_literal,
)
from iodc_spark.codegen.frontend.python.lowering.handlers import HANDLERS
from iodc_spark.codegen.frontend.python.lowering.iterators import substitute_symbol
from iodc_spark.codegen.frontend.python.lowering.symbols import (
    Continuation,
    Shape,
    Symbol,
    Virtual,
)

# These take all items before they look at any.
_EAGER_CONSUMERS = {"builtins.list", "builtins.tuple", "sort_iterable", ".join", "unpack"}
MAX_INSTRUCTION_COUNT = 40_000  # after inlining; it bounds the time to translate and to compile


def lower_call(
    lowering: Lowering,
    function: Symbol,
    arguments: Sequence[Symbol],
    keywords: Mapping[str, Symbol],
) -> None:
    """Fills the graph of `lowering` with a call of `function` that returns its result."""
    packed_arguments = Virtual(Shape.TUPLE, list(arguments), True)
    packed_keywords = Virtual(Shape.KEYWORDS, list(keywords.values()), tuple(keywords))
    calls.inline_helper(lowering, protocols.call_udf, function, packed_arguments, packed_keywords)
    for _ in range(MAX_INSTRUCTION_COUNT):
        if lowering.block:
            _lower_next_instruction(lowering)
            continue
        if not lowering.pending:
            recursion.link_call_sites(lowering)
        if not lowering.pending:
            return
        lowering.block, lowering.frames = lowering.pending.pop()
        _merge_if_needed(lowering)
    reason = f"with its callees inlined, it has over {MAX_INSTRUCTION_COUNT:,} instructions"
    raise UnsupportedFunctionError(reason, next(iter(lowering.sites)))


def _lower_next_instruction(lowering: Lowering) -> None:
    frame = lowering.frame
    instruction, saved_stack = frame.code.instructions[frame.index], frame.stack.copy()
    frame.index += 1
    try:
        try:
            handler = HANDLERS.get(instruction.name)
            if handler is None:
                raise UnsupportedPathError(f"the instruction {instruction.name}")
            handler(lowering, frame.stack, instruction)
        except DrainRequest as request:
            if not substitute_symbol(saved_stack.copy(), request.iterable, request.iterable):
                raise UnsupportedPathError("an iterator inside another object") from None
            frame.stack[:] = [*saved_stack, request.iterable]
            _drain_iterable(lowering, request, instruction)
            lowering.frame.continuation = Continuation.RETRY
    except UnsupportedPathError as error:
        lowering.fall_back(error.operation, error.status)
    _merge_if_needed(lowering)


def _drain_iterable(lowering: Lowering, request: DrainRequest, instruction: Bytecode) -> None:
    if instruction.name == "UNPACK_SEQUENCE":
        count = create_literal(instruction.argument)
        calls.inline_helper(lowering, iteration.take_items, request.iterable, count)
    elif request.operation in _EAGER_CONSUMERS or not lowering.is_in_try():
        calls.inline_helper(lowering, iteration.drain_iterable, request.iterable)
    else:
        calls.inline_helper(lowering, iteration.drain_unless_raising, request.iterable)


def _merge_if_needed(lowering: Lowering) -> None:
    if lowering.block and lowering.frame.index in lowering.frame.code.merge_points:
        lowering.merge_path()
