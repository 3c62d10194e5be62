"""Lowers recursion to jumps, with a stack of the values that each suspended call will need.

A recursive call saves the frames from the function's own upward, and jumps to its start. A return
at a depth above 0 pops the index of a call site, and jumps back to it.
"""

import sys
from dataclasses import dataclass, field
from functools import partial
from itertools import dropwhile
from types import CodeType
from typing import Any, NamedTuple

from iodc_spark.codegen.frontend.python.cfg import Block, Constant, Operation, Value
from iodc_spark.codegen.frontend.python.errors import UnsupportedPathError
from iodc_spark.codegen.frontend.python.lowering.context import Lowering, create_literal
from iodc_spark.codegen.frontend.python.lowering.symbols import (
    NULL,
    Frame,
    Shape,
    StateCopier,
    Symbol,
    Virtual,
    is_plain_tuple,
)
from iodc_spark.model.udf_status import RowStatus

# The interpreter must not be close to its RecursionError where native code returns a result.
_MAX_DEPTH, _RESERVED_DEPTH = 800, 200


class RecursionFound(Exception):
    """`code` calls itself, so lowering must start again with it in `recursive_codes`."""

    def __init__(self, code: CodeType) -> None:
        self.code = code


class _CallSite(NamedTuple):
    """A copy of the suspended frames. They refer to the `shared` objects of the frames below."""

    key: tuple[Any, ...]
    shared: list[Virtual | Frame]
    frames: list[Frame]
    saves: list[Operation]


@dataclass
class _Return:
    """The end of a chain of tests of `site_index`, which grows as call sites are found."""

    block: Block[Operation]
    frames: list[Frame]
    site_index: Value
    tested_count: int = 0


@dataclass
class RecursionState:
    """The call sites and returns of the functions in `codes`."""

    codes: set[CodeType]
    call_sites: list[_CallSite] = field(default_factory=list)
    returns: list[_Return] = field(default_factory=list)


def _copy_outer_state(frames: list[Frame], own_frame: Frame) -> StateCopier:
    """Returns a copier that has visited all that every level of a recursion can reach."""
    copier = StateCopier(lambda value: value, maps_tuples=False)
    copier.copy_callers(frames)
    copier.copy_symbols(own_frame.activation.fields[1:])
    return copier


def enter_recursive_frame(lowering: Lowering, frame: Frame) -> None:
    """Calls a function that is recursive, for the first time or not."""
    emit = partial(lowering.emit_operation, may_raise=False)
    closure = frame.variables[len(frame.variables) - len(frame.code.code.co_freevars) :]
    start = next((i for i, each in enumerate(lowering.frames) if each.code is frame.code), None)
    if start is None:
        frame.activation = Virtual(Shape.TUPLE, [create_literal(0), *closure], True)
    else:
        outer, own = lowering.frames[:start], lowering.frames[start:]
        copier = _copy_outer_state(outer, own[0])
        key, shared = tuple(copier.key), copier.copies.copy()
        is_passable = (
            not isinstance(each, Virtual | Frame) or each in shared or is_plain_tuple(each)
            for each in frame.variables
        )
        # An exception does not pop the stack, so it must end every recursion that is in progress.
        active = dropwhile(lambda each: each.activation is NULL, lowering.frames)
        if not all(is_passable) or any(each.code.is_in_try(each.index - 1) for each in active):
            raise UnsupportedPathError(f"this recursive call of `{frame.code.code.co_name}`")
        depth, *roots = own[0].activation.fields
        limit = min(_MAX_DEPTH, sys.getrecursionlimit() - _RESERVED_DEPTH)
        depth = emit("increase_depth", depth, *map(create_literal, (len(own), limit)))
        saves: list[Operation] = []

        def save_value(value: Value) -> Value:
            if isinstance(value, Constant):
                return value
            saved = emit("save", value)
            assert saved.definition
            saves.append(saved.definition)
            return saved

        copier.map_value = save_value
        call_sites = lowering.recursion.call_sites
        call_sites.append(_CallSite(key, [*shared.values()], copier.copy_callers(own), saves))
        emit("save_call_site", create_literal(len(call_sites) - 1))
        frame.activation = Virtual(Shape.TUPLE, [depth, *roots], True)
        frame.continuation, lowering.frames = own[0].continuation, outer
    lowering.frames.append(frame)
    lowering.merge_path()


def return_to_call_sites(lowering: Lowering, result: Symbol) -> Symbol | None:
    """Lowers a return to another level. Returns the outermost call's result, if its path is new."""
    frame = lowering.frame
    frame.stack, frame.index = [lowering.materialize_symbol(result)], frame.code.returns[0]
    lowering.merge_path()
    if not lowering.block:
        return None
    depth = lowering.frame.activation.fields[0]

    def open_dispatch() -> None:
        assert lowering.block
        site_index = lowering.emit_operation("restore_call_site", may_raise=False)
        lowering.recursion.returns.append(_Return(lowering.block, lowering.frames, site_index))
        lowering.fall_back("this recursion", RowStatus.UNSUPPORTED)

    is_nested = lowering.emit_operation("operator.truth", depth, may_raise=False)
    lowering.branch_on(is_nested, True, open_dispatch)
    return lowering.frame.stack.pop()  # type: ignore[no-any-return]


def link_call_sites(lowering: Lowering) -> None:
    """Adds a pending path from each return to each call site that it does not yet lead to."""
    call_sites = lowering.recursion.call_sites
    for each in lowering.recursion.returns:
        key = tuple(_copy_outer_state(each.frames[:-1], each.frames[-1]).key)
        for index in range(each.tested_count, len(call_sites)):
            if call_sites[index].key != key:
                continue
            lowering.block, lowering.frames = each.block, each.frames
            operands = each.site_index, create_literal(index)
            is_match = lowering.emit_operation("operator.eq", *operands, may_raise=False)
            lowering.branch_on(is_match, True, partial(_resume_call, lowering, call_sites[index]))
            each.block = lowering.block
            lowering.fall_back("this recursion", RowStatus.UNSUPPORTED)
        each.tested_count = len(call_sites)


def _resume_call(lowering: Lowering, site: _CallSite) -> None:
    *outer, callee = lowering.frames
    restored = {
        save.result: lowering.emit_operation("restore", detail=save, may_raise=False)
        for save in reversed(site.saves)
    }
    current_objects = _copy_outer_state(outer, callee).copies
    copier = StateCopier(lambda value: restored.get(value, value), maps_tuples=False)
    copier.copies.update(zip(site.shared, current_objects, strict=True))
    lowering.frames = outer + copier.copy_callers(site.frames)
    lowering.frame.stack.append(callee.stack[0])
