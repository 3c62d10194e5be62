"""Finds the serial epilogues in which several records may run in lockstep.

That is unroll-and-jam of the loop over records: each element of the state is then loaded and stored
once for all of them. It keeps the order of an element's updates if a record makes them in one go.
"""

from dataclasses import dataclass, field
from itertools import groupby, pairwise
from math import prod

from iodc_spark.codegen import ir
from iodc_spark.codegen.passes.counted_loops import (
    match_constant_loop,
    match_counted_loop,
    track_constants,
)
from iodc_spark.codegen.passes.linear_forms import ONE, get_coefficients
from iodc_spark.codegen.passes.liveness import find_assigned_variables, find_variables
from iodc_spark.codegen.passes.memory_layout import Addressing, AliasSet, MemoryLayout
from iodc_spark.codegen.passes.rewriting import find_epilogue

_MIN_UPDATE_COUNT = 256  # for each record; fewer do not repay the compile time
_Counters = dict[ir.Expr, range]  # the values of each enclosing loop's counter


@dataclass
class JammedEpilogue:
    """An epilogue whose control flow and state addresses are the same for all records.

    A segment is a run of statements that depend on the record. It is repeated for each record.
    """

    record_variables: set[ir.Var]
    segments: dict[ir.Statement, ir.Body] = field(default_factory=dict)  # by first statement


def plan_jamming(function: ir.KernelFunction, memory: MemoryLayout) -> JammedEpilogue | None:
    """Returns the plan for the epilogue of `function`, if it has one that qualifies."""
    if not (found := find_epilogue(function.body)):
        return None
    _, epilogue, constants = found
    return _Planner(epilogue, memory, constants).create_plan()


class _Planner:
    """Proves that no two executions of segments access the same element of a state."""

    def __init__(
        self, epilogue: ir.SerialEpilogue, memory: MemoryLayout, constants: dict[ir.Var, int]
    ) -> None:
        self._body, self._memory, self._constants = epilogue.body, memory, constants
        statements = list(ir.walk_statements(epilogue.body))
        used = find_variables(*(*ir.get_operands(node) for node in statements))
        self._plan = JammedEpilogue(set(used - self._find_counters(statements)))
        self._extents: dict[AliasSet, list[tuple[int, int]]] = {}  # in bytes, for each segment
        self._update_count = 0

    @staticmethod
    def _find_counters(statements: ir.Body) -> set[ir.Var]:
        """Returns the loops' counters, with the copies that their increments read."""
        loops = (node.body for node in statements if isinstance(node, ir.Loop))
        increments = [body[-1] for body in loops if match_counted_loop(body)]
        operands = (*ir.get_operands(node) for node in increments)
        return {*find_assigned_variables(increments), *find_variables(*operands)}

    def create_plan(self) -> JammedEpilogue | None:
        """Returns the plan, or None if jamming might reorder an element's updates."""
        if not self._visit_body(self._body, {}, self._constants):
            return None
        neighbors = (*pairwise(sorted(extents)) for extents in self._extents.values())
        is_disjoint = all(first[1] <= second[0] for first, second in neighbors)
        return self._plan if is_disjoint and self._update_count >= _MIN_UPDATE_COUNT else None

    def _depends_on_record(self, node: ir.Statement) -> bool:
        if isinstance(node, ir.Assign):
            return node.var in self._plan.record_variables
        return isinstance(node, ir.Store | ir.Check)

    def _visit_body(self, body: ir.Body, counters: _Counters, constants: dict[ir.Var, int]) -> bool:
        for is_segment, group in groupby(body, self._depends_on_record):
            statements = list(group)
            if is_segment and not self._visit_segment(statements, counters):
                return False
            for node in () if is_segment else statements:
                if not self._visit_shared_statement(node, counters, dict(constants)):
                    return False
                track_constants(node, constants)
        return True

    def _visit_shared_statement(
        self, node: ir.Statement, counters: _Counters, constants: dict[ir.Var, int]
    ) -> bool:
        if isinstance(node, ir.Assign):
            is_shared = find_variables(node.value).isdisjoint(self._plan.record_variables)
            return is_shared and not ir.find_loads(node.value)
        if loop := match_constant_loop(node, constants):
            body, counter, values = loop
            checks = ir.get_bodies(node)[0][:-1]
            return self._visit_body(checks, counters, {}) and self._visit_body(
                body[1:], counters | {counter: values}, {}
            )
        return isinstance(node, ir.Block) and self._visit_body(node.body, counters, constants)

    def _visit_segment(self, segment: ir.Body, counters: _Counters) -> bool:
        self._plan.segments[segment[0]] = segment
        loads = ir.find_loads(*(*ir.get_operands(node) for node in segment))
        stores = [(node.address, node.value.type) for node in segment if isinstance(node, ir.Store)]
        state_accesses = {}
        for address, value_type in [*stores, *((load.args[0], load.type) for load in loads)]:
            alias_set = self._memory.get_alias_set(address)
            if len(alias_set.objects) != 1 or alias_set.addressing is Addressing.ABSOLUTE:
                return False
            if alias_set.has_storage(ir.Storage.STATE):
                state_accesses[address, value_type] = alias_set
        return all(store in state_accesses for store in stores) and all(
            self._add_extent(state, address, value_type.size, counters)
            for (address, value_type), state in state_accesses.items()
        )

    def _add_extent(
        self, state: AliasSet, address: ir.Expr, size: int, counters: _Counters
    ) -> bool:
        """Records the bytes that `address` covers. Returns whether it never repeats one."""
        strides = get_coefficients(address)
        start = strides[ONE] + sum(strides[each] * counters[each].start for each in counters)
        if strides.keys() - {ONE, ir.Address(state.objects[0]), *counters}:
            return False
        for counter in sorted(counters, key=strides.__getitem__):
            if len(counters[counter]) > 1 and strides[counter] < size:
                return False
            size += strides[counter] * (len(counters[counter]) - 1)
        self._extents.setdefault(state, []).append((start, start + size))
        self._update_count += prod(map(len, counters.values()))
        return 0 <= start <= start + size <= (state.objects[0].size or 0)
