"""Type inference: a forward analysis that finds each value's kinds and each reachable block."""

import operator
import pkgutil
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, reduce
from typing import Any, NamedTuple

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.cfg import (
    Block,
    Branch,
    Constant,
    Jump,
    Operation,
    Value,
    list_blocks,
    list_terminator_operands,
)
from iodc_spark.codegen.frontend.python.constant_types import infer_constant_type
from iodc_spark.codegen.frontend.python.overloads import Case, Dispatch, resolve_operation
from iodc_spark.codegen.frontend.python.result_types import Heap, find_field_index
from iodc_spark.codegen.frontend.python.value_types import Type

UntypedBlock = Block[Operation]
Facts = dict[Value, int]  # the kinds to which tests on this path have narrowed a value
_CONSTANT_RESULTS = {"(bool)1": True, "(bool)0": False, "(bool)true": True, "!true": False}
_CONSTANT_RESULTS |= {"(bool)false": False, "!false": True}


class TypedOperation(NamedTuple):
    """What inference found for one operation."""

    argument_types: list[Type]
    dispatch: Dispatch
    case_types: list[Type]  # the result's type for each of `dispatch.calls`


def can_raise(case: Case) -> bool:
    if case.overload is None:
        return True
    entry = case.overload.entry
    return entry.raises or any("FALLBACK" not in outcome for outcome in entry.checks.values())


@cache
def _list_runtime_exceptions() -> list[type]:
    return list(map(pkgutil.resolve_name, vt.EXCEPTION_CLASSES.values()))


class TypeInference:
    """Sets the `type` of each value that `entry` reaches. Its parameters must have theirs.

    An operation whose result has no kind always raises or falls back, and so ends its block.
    """

    def __init__(self, entry: UntypedBlock, exception_classes: Iterable[type]) -> None:
        self.heap = Heap()
        self.operations: dict[Operation, TypedOperation] = {}
        # For each block that runs to its end, the types of the terminator's operands.
        self.terminator_types: dict[UntypedBlock, list[Type]] = {}
        self.branch_outcomes: dict[UntypedBlock, set[bool]] = {}
        self.blocks: list[UntypedBlock] = []  # those that are reachable
        self._exceptions = list(dict.fromkeys([*_list_runtime_exceptions(), *exception_classes]))
        self._all_blocks = list_blocks(entry)
        self._order = {block: index for index, block in enumerate(self._all_blocks)}
        self._loop_types: dict[UntypedBlock, list[list[Type]]] = {}  # from jumps backward
        self._saved_types: dict[Operation, Type] = {}
        self._loop_facts: dict[UntypedBlock, Facts] = {}
        self._refuted_facts: set[tuple[UntypedBlock, Value]] = set()
        self._incoming: defaultdict[UntypedBlock, list[tuple[Facts, list[Type]]]] = defaultdict(
            list
        )
        self.heap.is_changed = True
        while self.heap.is_changed:
            self.heap.is_changed = False
            self._visit_blocks(entry)

    def _visit_blocks(self, entry: UntypedBlock) -> None:
        self.operations, self.terminator_types, self.blocks = {}, {}, []
        self._incoming.clear()
        self._incoming[entry].append(({}, [parameter.type for parameter in entry.parameters]))
        for block in self._all_blocks:
            edges = self._incoming[block]
            if not edges and block not in self._loop_types:
                continue
            self.blocks.append(block)
            facts = self._merge_edges(block, edges)
            if all(self._visit_operation(block, operation, facts) for operation in block.body):
                self._visit_terminator(block, facts)

    def _merge_edges(self, block: UntypedBlock, edges: list[tuple[Facts, list[Type]]]) -> Facts:
        """Sets the types of the block's parameters, and returns what holds on all `edges`."""
        is_loop = block in self._loop_types
        type_lists = [types for _, types in edges] + self._loop_types.get(block, [])
        for parameter, types in zip(block.parameters, zip(*type_lists, strict=True), strict=True):
            # A 64-bit hash usually starts from a small seed. A negative one falls back.
            is_unsigned = is_loop and {each.mask for each in types} == {vt.INT, vt.UINT}
            parameter.type = Type(vt.UINT) if is_unsigned else vt.join_types(types)
        facts = {
            value: reduce(operator.or_, (each[value] for each, _ in edges))
            for value in (edges[0][0] if edges else ())
            if all(value in each for each, _ in edges) and (block, value) not in self._refuted_facts
        }
        self._loop_facts[block] = facts
        return facts.copy()

    def _add_edge(
        self, source: UntypedBlock, target: UntypedBlock, facts: Facts, types: list[Type]
    ) -> None:
        if self._order[target] > self._order[source]:
            self._incoming[target].append((facts, types))
            return
        type_lists = self._loop_types.setdefault(target, [])
        if types not in type_lists:
            type_lists.append(types)
            self.heap.is_changed = True
        for value, mask in self._loop_facts.get(target, {}).items():
            if facts.get(value, value.type.mask) & ~mask:
                self._refuted_facts.add((target, value))
                self.heap.is_changed = True

    def _get_type(self, value: Value, facts: Facts) -> Type:
        if isinstance(value, Constant) and not value.type.mask:
            value.type = infer_constant_type(value)
        return value.type.narrow_kinds(facts[value]) if value in facts else value.type

    def _visit_operation(self, block: UntypedBlock, operation: Operation, facts: Facts) -> bool:
        """Sets the result's type, and updates `facts`. Returns whether the operation can return."""
        types = [self._get_type(argument, facts) for argument in operation.arguments]
        if operation.name == "has_kind":
            self.operations[operation] = TypedOperation(types, Dispatch((), True), [])
            operation.result.type = Type(vt.BOOL)
            return True
        if operation.name in ("save", "restore"):
            self.operations[operation] = TypedOperation(types, Dispatch((), True), [])
            # The result of `save` stands for the saved value, and is not otherwise used.
            save = operation.detail or operation
            old_type = self._saved_types.get(save, vt.NEVER)
            operation.result.type = self._saved_types[save] = vt.join_types([old_type, *types])
            self.heap.is_changed |= operation.result.type != old_type
            return bool(operation.result.type.mask)
        masks = tuple(each.mask for each in types)
        detail = self._resolve_detail(operation, types)
        dispatch = resolve_operation(operation.name, operation.keywords, detail, masks)
        if operation.handler and any(map(can_raise, dispatch.cases)):
            self._add_edge(block, operation.handler, facts.copy(), [])
        calls, case_types = dispatch.calls, []
        for case in calls:
            assert case.overload
            narrowed = list(map(Type.narrow_kinds, types, case.masks, strict=True))
            is_certain_error = "true" in case.overload.entry.checks
            result = self.heap.infer_result(operation, case.overload, narrowed)
            case_types.append(Type() if is_certain_error else result)
        self.operations[operation] = TypedOperation(types, dispatch, case_types)
        operation.result.type = vt.join_types(case_types)
        for index, argument in enumerate(operation.arguments):
            mask = reduce(operator.or_, (case.masks[index] for case in calls), 0)
            if mask != masks[index]:
                facts[argument] = facts.get(argument, mask) & mask
        return bool(operation.result.type.mask)

    def _resolve_detail(self, operation: Operation, types: list[Type]) -> Any:
        """Returns the operation's `detail` in the form that native code needs."""
        name, detail = operation.name, operation.detail
        if name == "create_exception":
            return self._exceptions.index(detail) + 1
        if name == "match_exception":
            return sum(2 << i for i, cls in enumerate(self._exceptions) if issubclass(cls, detail))
        if name == "get_class_name":
            return tuple(cls.__name__ for cls in self._exceptions)
        if name[0] == "@":
            return max(
                (find_field_index(cell, name[1:]) or 0 for cell in types[0].cells), default=0
            )
        return detail

    def _visit_terminator(self, block: UntypedBlock, facts: Facts) -> None:
        terminator = block.terminator
        types = [self._get_type(value, facts) for value in list_terminator_operands(terminator)]
        self.terminator_types[block] = types
        if isinstance(terminator, Jump):
            self._add_edge(block, terminator.target, facts, types)
        elif isinstance(terminator, Branch):
            outcomes = self.branch_outcomes[block] = set()
            for outcome, target in ((True, terminator.if_true), (False, terminator.if_false)):
                if self._assume_outcome(terminator.condition, outcome, narrowed := facts.copy()):
                    outcomes.add(outcome)
                    self._add_edge(block, target, narrowed, [])

    def _assume_outcome(self, condition: Value, outcome: bool, facts: Facts) -> bool:
        """Adds what `condition` implies to `facts`. Returns whether `outcome` is possible."""
        operation = condition.definition
        if operation not in self.operations:
            return True
        assert operation
        name, arguments = operation.name, operation.arguments
        if name == "has_kind":
            subject, mask = arguments[0], operation.detail if outcome else ~operation.detail
        elif name in ("negate", "operator.truth") and arguments[0].type.mask == vt.BOOL:
            return self._assume_outcome(arguments[0], outcome != (name == "negate"), facts)
        elif arguments:
            # An overload with a constant result, such as the truth of None, rules out its kinds.
            cases = [
                case
                for case in self.operations[operation].dispatch.calls
                if _CONSTANT_RESULTS.get(case.overload.entry.implementation) is not (not outcome)  # type: ignore[union-attr]
            ]
            subject, mask = arguments[0], reduce(operator.or_, (case.masks[0] for case in cases), 0)
        else:
            return True
        old_mask = self._get_type(subject, facts).mask
        if old_mask & ~mask:
            facts[subject] = old_mask & mask
        return bool(old_mask & mask)
