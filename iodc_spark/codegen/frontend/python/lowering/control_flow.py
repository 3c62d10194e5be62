"""Lowers the instructions of patterns, jumps, loops, generators and exceptions."""

from functools import partial
from typing import Any

from iodc_spark.codegen.frontend.python import cfg
from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.cfg import Value
from iodc_spark.codegen.frontend.python.errors import (
    UnsupportedPathError,
)
from iodc_spark.codegen.frontend.python.library import iteration, protocols
from iodc_spark.codegen.frontend.python.lowering import calls, iterators, operators, recursion
from iodc_spark.codegen.frontend.python.lowering.bytecode import Bytecode
from iodc_spark.codegen.frontend.python.lowering.context import Lowering, create_literal
from iodc_spark.codegen.frontend.python.lowering.handlers import handle_instructions, pop_items
from iodc_spark.codegen.frontend.python.lowering.symbols import (
    ABANDONED,
    FINISHED,
    NULL,
    Continuation,
    Shape,
    Static,
    Virtual,
    is_plain_tuple,
)


@handle_instructions("GET_LEN")
def _get_length(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    calls.call_symbol(lowering, Static(len), [stack[-1]], {})


@handle_instructions("MATCH_SEQUENCE")
def _match_sequence(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    classes = Virtual(Shape.TUPLE, [Static(list), Static(tuple)], True)
    if not isinstance(stack[-1], Value) and not is_plain_tuple(stack[-1]):
        raise UnsupportedPathError("a sequence pattern on this object")
    stack.append(operators.test_instance(lowering, stack[-1], classes))


@handle_instructions("MATCH_CLASS")
def _match_class(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    subject, cls, names = pop_items(stack, 3)
    is_builtin = isinstance(cls, Static) and cls.value in (bool, int, float, str, list, tuple, dict)
    if names.value or instruction.argument > is_builtin:
        raise UnsupportedPathError("a class pattern with attributes")
    captures = Virtual(Shape.TUPLE, [subject] * instruction.argument, True)
    calls.inline_helper(lowering, protocols.match_class, subject, cls, captures)


@handle_instructions("JUMP")
def _jump_to_target(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    lowering.jump_to(instruction.argument)


@handle_instructions(
    "POP_JUMP_IF_TRUE", "POP_JUMP_IF_FALSE", "POP_JUMP_IF_NONE", "POP_JUMP_IF_NOT_NONE"
)
def _jump_if(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    if instruction.name.endswith("NONE"):
        condition = operators.test_identity(lowering, stack.pop(), create_literal(None))
    else:  # patterns leave a comparison's result unconverted
        condition = operators.test_truth(lowering, stack.pop())
    expected = instruction.name in ("POP_JUMP_IF_TRUE", "POP_JUMP_IF_NONE")
    lowering.branch_on(condition, expected, partial(lowering.jump_to, instruction.argument))


@handle_instructions("GET_ITER")
def _get_iterator(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    iterable = stack.pop()
    stack.append(NULL)  # CPython's index; FOR_ITER accepts it on either side of the iterator
    iterators.create_iterator(lowering, iterable)


@handle_instructions("FOR_ITER", "SEND")
def _advance_iterator(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    if instruction.name == "SEND":  # nothing but None is ever sent
        stack.pop()
    iterators.advance_iterator(lowering, stack[-2] if stack[-1] is NULL else stack[-1])


@handle_instructions("END_SEND")
def _end_delegation(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    del stack[-3:-1]


@handle_instructions("RETURN_GENERATOR")
def _create_generator(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    generator = lowering.frames.pop()
    generator.continuation = None
    lowering.frame.stack.append(generator)


@handle_instructions("YIELD_VALUE")
def _yield_value(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    if lowering.frame.code.is_in_try(lowering.frame.index - 1):  # closing it would run the handler
        raise UnsupportedPathError("`yield` inside `try`")
    item, generator = stack.pop(), lowering.frames.pop()
    generator.continuation = None
    lowering.frame.stack.append(item)


@handle_instructions("RETURN_VALUE")
def _return_value(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    result = stack.pop()
    if len(lowering.frames) == 1:
        lowering.end_block(cfg.Return(lowering.materialize_symbol(result)))
        return
    if lowering.frame.activation is not NULL:
        result = recursion.return_to_call_sites(lowering, result)
        if result is None:
            return
    frame = lowering.frames.pop()
    frame.index, caller = FINISHED, lowering.frame
    if isinstance(result, Static) and result.value is iteration.UNFINISHED:
        frame.index, result = ABANDONED, create_literal(None)
    match frame.continuation:
        case Continuation.PUSH:
            caller.stack.append(result)
        case Continuation.ITERATE:
            iterators.exit_loop(lowering, result)
        case Continuation.RETRY:
            iterators.substitute_symbol(caller.stack, caller.stack.pop(), result)
            caller.index -= 1
            return
    frame.continuation = None
    if len(frame.code.returns) > 1 or frame.code.is_generator:
        lowering.merge_path()


@handle_instructions("RAISE_VARARGS", "RERAISE")
def _raise_exception(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    count = 1 if instruction.name == "RERAISE" else instruction.argument
    handled = [frame.exception for frame in lowering.frames if frame.exception is not NULL]
    exception, *cause = pop_items(stack, count) or handled[-1:] or [NULL]
    for each in cause:
        mask = vt.get_mask("exception None")
        lowering.emit_operation("require_kind", each, detail=mask, may_raise=False)
    if isinstance(exception, Static):
        exception = calls.create_exception(lowering, exception.value, [], {})
    value = lowering.materialize_symbol(exception)
    lowering.emit_operation("require_kind", value, detail=vt.get_mask("exception"), may_raise=False)
    lowering.raise_exception(value)


@handle_instructions("PUSH_EXC_INFO")
def _enter_handler(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    stack.insert(-1, lowering.frame.exception)
    lowering.frame.exception = stack[-1]


@handle_instructions("POP_EXCEPT")
def _exit_handler(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    lowering.frame.exception = stack.pop()


@handle_instructions("CHECK_EXC_MATCH")
def _match_exception(lowering: Lowering, stack: list[Any], instruction: Bytecode) -> None:
    classes = operators.list_classes(lowering, stack.pop())
    if not all(issubclass(cls, BaseException) for cls in classes):
        raise UnsupportedPathError("`except` with a class that is not an exception")
    stack.append(operators.match_exception(lowering, stack[-1], classes))
