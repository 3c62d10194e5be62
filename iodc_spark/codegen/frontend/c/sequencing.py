"""Finds the side effects of operands whose order of evaluation C leaves unspecified."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import product

from iodc_spark.codegen import ir
from iodc_spark.codegen.frontend.c.c_types import RecordType
from iodc_spark.codegen.frontend.c.context import LoweringContext, LValue, RValue
from iodc_spark.codegen.frontend.c.translation_unit import Node
from iodc_spark.codegen.passes.alias_analysis import UNKNOWN_OBJECT, PointerRoot, find_roots

_Interval = tuple[float, float]  # of byte offsets, with the end excluded
_Accesses = defaultdict[PointerRoot, set[_Interval]]


class _AccessSet:
    """The variables and memory that some operands access. The reads include the writes."""

    def __init__(self) -> None:
        self.read_variables: set[ir.Var] = set()
        self.written_variables: set[ir.Var] = set()
        self.reads: _Accesses = defaultdict(set)
        self.writes: _Accesses = defaultdict(set)

    def merge_effects(self, other: _AccessSet) -> None:
        """Adds the accesses of `other` to this set."""
        self.read_variables |= other.read_variables
        self.written_variables |= other.written_variables
        for accesses, added in ((self.reads, other.reads), (self.writes, other.writes)):
            for root, intervals in added.items():
                accesses[root] |= intervals


class UnsequencedOperands:
    """The operands of one operator, call or initializer list.

    Possible conflicts go to the function's `unsequenced` list, since aliases are known only later.
    """

    def __init__(self, context: LoweringContext) -> None:
        self._context, self._effects = context, _AccessSet()
        self._pure_results: list[RValue | LValue] = []  # not yet in `_effects`
        self._has_statements = False

    def lower_operand[T: RValue | LValue](
        self, lower_node: Callable[[LoweringContext, Node], T], node: Node
    ) -> T:
        """Returns `lower_node(context, node)`, and records conflicts with earlier operands."""
        start = len(self._context.builder.body)
        result = lower_node(self._context, node)
        statements = self._context.builder.body[start:]
        if statements or self._has_statements:
            self._add_effects(self._collect_effects(statements, [result]))
        else:
            self._pure_results.append(result)
        return result

    def add_write(self, target: ir.MemoryObject) -> None:
        """Adds an operand that writes all of `target`."""
        effects = _AccessSet()
        self._add_access(effects, ir.Address(target), math.inf, is_write=True)
        self._add_effects(effects)

    def _add_effects(self, effects: _AccessSet) -> None:
        if not self._has_statements:
            self._effects = self._collect_effects([], self._pure_results)
            self._has_statements = True
        builder = self._context.builder
        for writer, reader in ((effects, self._effects), (self._effects, effects)):
            for written, accessed in _find_conflicts(writer, reader):
                if written is not builder.function.null_flag:  # all writes store true
                    builder.function.unsequenced.append((builder.location, written, accessed))
        self._effects.merge_effects(effects)

    def _collect_effects(self, statements: ir.Body, results: list[RValue | LValue]) -> _AccessSet:
        effects, expressions = _AccessSet(), []
        for result in results:
            if isinstance(result, RValue) or result.is_in_memory:
                expressions.append(result.expr)
            if isinstance(result, RValue) and isinstance(result.type, RecordType):
                self._add_access(effects, result.expr, result.type.size, is_write=False)
        for statement in ir.walk_statements(statements):
            expressions += ir.get_operands(statement)
            if isinstance(statement, ir.Assign):
                effects.written_variables.add(statement.var)
            elif isinstance(statement, ir.Store):
                self._add_access(effects, statement.address, statement.value.type.size, True)
            elif isinstance(statement, ir.Call):
                for index, arg in enumerate(statement.args):
                    if arg.type is ir.POINTER:
                        self._add_access(effects, arg, math.inf, index in statement.written_args)
        effects.read_variables |= effects.written_variables
        for expr in ir.walk_expressions(*expressions):
            if isinstance(expr, ir.Var):
                effects.read_variables.add(expr)
            elif isinstance(expr, ir.Op) and expr.op == "load":
                self._add_access(effects, expr.args[0], expr.type.size, is_write=False)
        return effects

    def _add_access(
        self, effects: _AccessSet, address: ir.Expr, size: float, is_write: bool
    ) -> None:
        low, high = 0.0, 0.0
        while isinstance(address, ir.Op) and address.op == "+":
            _, max_offset = self._context.max_offsets.get(id(address), (address, math.inf))
            address, offset = address.args
            if isinstance(offset, ir.Const):
                low, high = low + offset.value, high + offset.value
            else:
                high += max_offset
        high += size
        if high == math.inf or isinstance(address, ir.Op):
            low, high = -math.inf, math.inf
        for root in find_roots(address):
            effects.reads[root].add((low, high))
            if is_write:
                effects.writes[root].add((low, high))


def _find_conflicts(
    writer: _AccessSet, reader: _AccessSet
) -> Iterator[tuple[PointerRoot, PointerRoot]]:
    """Yields pairs that conflict if they alias. A definite conflict pairs a root with itself."""
    yield from ((var, var) for var in writer.written_variables & reader.read_variables)
    for written, accessed in product(writer.writes, reader.reads):
        if written is accessed:
            intervals = product(writer.writes[written], reader.reads[accessed])
            if any(left[0] < right[1] and right[0] < left[1] for left, right in intervals):
                yield written, accessed
        elif not (_is_distinct_object(written) and _is_distinct_object(accessed)):
            yield written, accessed


def _is_distinct_object(root: PointerRoot) -> bool:
    return isinstance(root, ir.MemoryObject) and root is not UNKNOWN_OBJECT
