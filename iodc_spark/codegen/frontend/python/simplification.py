"""Passes over the untyped graph: redundant parameters, constants, and calls of bound methods."""

from collections import defaultdict
from collections.abc import Callable

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.capture import create_symbol
from iodc_spark.codegen.frontend.python.cfg import (
    Block,
    Branch,
    Constant,
    Jump,
    Operation,
    Value,
    list_blocks,
    list_terminator_operands,
    replace_values,
)
from iodc_spark.codegen.frontend.python.folding import fold_operation

UntypedBlock = Block[Operation]


def simplify_graph(
    entry: UntypedBlock, may_share: Callable[[Operation], bool] = lambda _: False
) -> bool:
    """Simplifies until nothing changes. Returns whether any operation became a constant.

    A mutable result is folded only if `may_share` says that all rows can use one object.
    """
    has_folded = False
    while True:
        blocks = list_blocks(entry)
        _remove_redundant_parameters(blocks)
        if not _fold_constants(blocks, may_share):
            _remove_unused_values(blocks)
            return has_folded
        has_folded = True


def _collect_jumps(blocks: list[UntypedBlock]) -> dict[UntypedBlock, list[Jump]]:
    jumps = defaultdict(list)
    for block in blocks:
        if isinstance(block.terminator, Jump):
            jumps[block.terminator.target].append(block.terminator)
    return jumps


def _remove_parameters(
    jumps: dict[UntypedBlock, list[Jump]], is_kept: Callable[[Value], bool]
) -> None:
    for block, incoming in jumps.items():
        indexes = [index for index, each in enumerate(block.parameters) if is_kept(each)]
        block.parameters = [block.parameters[index] for index in indexes]
        for jump in incoming:
            jump.arguments = [jump.arguments[index] for index in indexes]


def _is_same_value(first: Value, second: Value) -> bool:
    if isinstance(first, Constant) and isinstance(second, Constant):
        return first.value is second.value and first.is_bound == second.is_bound
    return first is second


def _remove_redundant_parameters(blocks: list[UntypedBlock]) -> None:
    """Replaces each parameter that can only receive one value, even by way of nested loops."""
    jumps = _collect_jumps(blocks)
    necessary: set[Value] = set()
    while True:
        # Assumes that each jump backward passes what the first jump forward does.
        sources: dict[Value, Value] = {}
        visited: set[UntypedBlock] = set()
        necessary_count = len(necessary)
        for block in blocks:
            if not isinstance(jump := block.terminator, Jump):
                continue
            for parameter, argument in zip(jump.target.parameters, jump.arguments, strict=True):
                if parameter in necessary:
                    continue
                value = sources.get(argument, argument)
                if jump.target not in visited:
                    sources[parameter] = value
                elif not _is_same_value(sources[parameter], value):
                    necessary.add(parameter)
                    del sources[parameter]
            visited.add(jump.target)
        if len(necessary) == necessary_count:
            break
    _remove_parameters(jumps, necessary.__contains__)
    replace_values(blocks, sources)


def _remove_unused_values(blocks: list[UntypedBlock]) -> None:
    """Removes unused parameters, and each `type(x)` that lowering has replaced by a test."""
    jumps = _collect_jumps(blocks)
    inputs = {
        parameter: [jump.arguments[index] for jump in incoming]
        for block, incoming in jumps.items()
        for index, parameter in enumerate(block.parameters)
    }
    pending = [value for block in blocks for each in block.body for value in each.arguments]
    for block in blocks:
        if not isinstance(block.terminator, Jump):
            pending += list_terminator_operands(block.terminator)
    used = set()
    while pending:
        if (value := pending.pop()) not in used:
            used.add(value)
            pending += inputs.get(value, ())
    _remove_parameters(jumps, used.__contains__)
    for block in blocks:
        block.body = [op for op in block.body if op.result in used or not _is_type_call(op)]


def _is_type_call(operation: Operation) -> bool:
    return operation.name == "builtins.type" and len(operation.arguments) == 1


def _fold_constants(blocks: list[UntypedBlock], may_share: Callable[[Operation], bool]) -> bool:
    replacements: dict[Value, Value] = {}
    has_branch_folded = False
    for block in blocks:
        for operation in block.body:
            operation.arguments = [replacements.get(each, each) for each in operation.arguments]
            if operation.name == "call_value":
                _resolve_call(operation)
            if constant := fold_operation(operation, may_share(operation)):
                replacements[operation.result] = constant
        block.body = [each for each in block.body if each.result not in replacements]
        if isinstance(branch := block.terminator, Branch):
            condition = replacements.get(branch.condition, branch.condition)
            if isinstance(condition, Constant) and not condition.is_bound:
                block.terminator = Jump(branch.if_true if condition.value else branch.if_false, [])
                has_branch_folded = True
    replace_values(blocks, replacements)
    return has_branch_folded or bool(replacements)


def _resolve_call(operation: Operation) -> None:
    """Turns the call of a run-time value into that of a method, or of a `Row` of field names."""
    callee, *arguments = operation.arguments
    if callee.definition and callee.definition.name[0] == "@":
        name = callee.definition.name[1:]
        is_subscript = name == "__getitem__" and len(arguments) == 1 and not operation.keywords
        operation.name = "operator.getitem" if is_subscript else f".{name}"
        operation.arguments[0] = callee.definition.arguments[0]
    elif isinstance(callee, Constant) and type(callee.value) is vt.find_kind_class("row"):
        names = create_symbol(tuple(callee.value), callee.is_bound)
        is_valid = {str}.issuperset(map(type, callee.value)) and len(callee.value) == len(arguments)
        if is_valid and not operation.keywords and isinstance(names, Constant):
            operation.name, operation.arguments[0] = "build_row", names
