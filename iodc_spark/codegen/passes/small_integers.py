"""Chooses the local arrays whose integers are assumed to be small, and marks the assumptions.

Scores, distances and counts are sums, minima and maxima of small numbers, whatever their C type.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from iodc_spark.codegen import ir
from iodc_spark.codegen.ir_folding import build_cast
from iodc_spark.codegen.passes.liveness import has_escaping_jump
from iodc_spark.codegen.passes.memory_layout import AliasSet, MemoryLayout
from iodc_spark.codegen.passes.range_analysis import Interval, RangeAnalysis, is_within

# A small integer is at least -BOUND and below BOUND, so the sum of two fits in 16 bits.
BOUND = 1 << 14
ASSUME_SMALL = "assume_small"  # an operation that returns its argument, which must be checked
I16 = ir.SIGNED[2]
_HASH_OPERATORS = ("*", "^", "|", "<<")

Location = ir.Var | AliasSet
Definition = ir.Assign | ir.Store


def get_small_range(scalar_type: ir.ScalarType) -> Interval:
    """Returns the range of the small integers of `scalar_type`."""
    return -BOUND * scalar_type.is_signed, BOUND - 1


def is_wide_integer(scalar_type: ir.ScalarType) -> bool:
    """Returns whether `scalar_type` is an integer type of 32 or 64 bits."""
    return scalar_type in (ir.I32, ir.U32, ir.I64, ir.U64)


def get_summands(expr: ir.Expr) -> tuple[ir.Expr, ...]:
    """Returns the arguments whose low 16 bits determine those of `expr`, if it is additive."""
    if not isinstance(expr, ir.Op) or expr.op not in ("+", "-", "neg", "select", "cast"):
        return ()
    summands = expr.args[-2:]
    return summands if all(is_wide_integer(each.type) for each in summands) else ()


def find_leaves(expr: ir.Expr) -> Iterator[ir.Expr]:
    """Yields the values that `expr` adds, subtracts or selects among."""
    if summands := get_summands(expr):
        yield from (*find_leaves(summand) for summand in summands)
    else:
        yield expr


def find_reachable[T](roots: Iterable[T], successors: dict[T, list[T]]) -> list[T]:
    """Returns `roots` and all that they lead to, in a reproducible order."""
    reached = list(dict.fromkeys(roots))
    visited = set(reached)
    for node in reached:
        for successor in successors.get(node, ()):
            if successor not in visited:
                visited.add(successor)
                reached.append(successor)
    return reached


class SmallIntegers:
    """The arenas that are assumed to hold small integers, and the variables that feed them."""

    def __init__(self, function: ir.KernelFunction, memory: MemoryLayout) -> None:
        self._body, self._memory = function.body, memory
        self._statements = list(ir.walk_statements(function.body))
        self.definitions: dict[Location, list[Definition]] = defaultdict(list)
        for node in self._statements:
            if isinstance(node, Definition) and (location := self._get_destination(node)):
                self.definitions[location].append(node)
        self.element_types = self._find_integer_arenas()
        self._derived = self._find_derived_locations()
        fixed = {node.result for node in self._statements if isinstance(node, ir.Call)}
        fixed |= {*function.results.values(), *function.inputs.values()}
        # Only these may change their type. Counters, which are mostly uniform, are not among them.
        self.candidates: set[Location] = set(self.element_types) | {
            var
            for var in self._derived
            if isinstance(var, ir.Var) and is_wide_integer(var.type) and var not in fixed
        }
        self.locations = self._choose_locations()

    def get_location(self, expr: ir.Expr) -> Location | None:
        """Returns the variable or the alias set that `expr` reads, if it is only a read."""
        if isinstance(expr, ir.Op) and expr.op == "load":
            return self._memory.get_alias_set(expr.args[0])
        return expr if isinstance(expr, ir.Var) else None

    def is_derived(self, expr: ir.Expr) -> bool:
        """Returns whether `expr` is computed from the contents of an arena."""
        return not self._derived.isdisjoint(self._list_sources(expr))

    def mark_assumptions(self) -> RangeAnalysis:
        """Inserts ASSUME_SMALL where a large value could enter `locations`. Returns the ranges."""
        for location in self.locations:
            for node in self.definitions[location]:
                node.value = self._mark_leaves(node.value)
                if isinstance(node, ir.Store):
                    node.value = _assume_small(self._get_stored_value(node, location))
        ranges = _AssumedRanges(self._body, self)
        for var in self.locations:
            if isinstance(var, ir.Var) and not is_within(ranges.get_range(var), I16.limits):
                for node in self.definitions[var]:
                    node.value = _assume_small(node.value)
        return _AssumedRanges(self._body, self)

    def can_defer_checks(self, block: ir.Statement) -> bool:
        """Returns whether `block` may run to its end with wrong values after a failed assumption.

        It may if no such value can reach an address, an operation that can fault, or a jump.
        """
        if not isinstance(block, ir.Block) or has_escaping_jump([block]):
            return False
        users: dict[Location, list[Location]] = defaultdict(list)
        written, sensitive = [], list[ir.Expr]()
        for node in ir.walk_statements(block.body):
            if isinstance(node, ir.Call):
                return False
            operands = ir.get_operands(node)
            controlled: ir.Body = [node]
            sensitive += (*each.args for each in _find_faulting_operations(*operands))
            if isinstance(node, ir.Store):
                sensitive.append(node.address)
            elif isinstance(node, ir.If):
                controlled = [*node.then_body, *node.else_body]
                sensitive += () if all(map(_is_speculatable, controlled)) else operands
            for location in filter(None, map(self._get_destination, controlled)):
                written.append(location)
                for source in self._list_sources(*operands):
                    users[source].append(location)
        tainted = find_reachable((each for each in written if each in self.locations), users)
        return set(tainted).isdisjoint(self._list_sources(*sensitive))

    def _get_destination(self, node: ir.Statement) -> Location | None:
        if isinstance(node, ir.Store):
            return self._memory.get_alias_set(node.address)
        return node.var if isinstance(node, ir.Assign) else None

    def _list_sources(self, *exprs: ir.Expr) -> list[Location]:
        return list(filter(None, map(self.get_location, ir.walk_expressions(*exprs))))

    def _mark_leaves(self, expr: ir.Expr) -> ir.Expr:
        if isinstance(expr, ir.Op) and (summands := get_summands(expr)):
            conditions = expr.args[: -len(summands)]
            return ir.Op(expr.type, expr.op, (*conditions, *map(self._mark_leaves, summands)))
        is_known = isinstance(expr, ir.Const) or self.get_location(expr) in self.locations
        return expr if is_known else _assume_small(expr)

    def _get_stored_value(self, node: Definition, location: Location) -> ir.Expr:
        """Returns the value of `node`. An initializer may have stored it with the other sign."""
        if isinstance(location, ir.Var):
            return node.value
        return build_cast(self.element_types[location], node.value)

    def _find_integer_arenas(self) -> dict[AliasSet, ir.ScalarType]:
        """Returns the type of each local arena that is accessed only as whole, wide integers."""
        load_types: dict[AliasSet, set[ir.ScalarType]] = defaultdict(set)
        excluded: set[AliasSet] = set()
        for node in self._statements:
            for load in ir.find_loads(*ir.get_operands(node)):
                load_types[self._memory.get_alias_set(load.args[0])].add(load.type)
            if isinstance(node, ir.Call):
                pointers = (arg for arg in node.args if arg.type is ir.POINTER)
                excluded.update(map(self._memory.get_alias_set, pointers))
        element_types = {}
        for arena, (load_type, *other_types) in load_types.items():
            store_types = (node.value.type for node in self.definitions[arena])
            if (
                arena.is_arena
                and arena.is_local
                and not (other_types or arena in excluded)
                and all(
                    is_wide_integer(each) and each.size == arena.interleave_size
                    for each in (load_type, *store_types)
                )
            ):
                element_types[arena] = load_type
        return element_types

    def _find_derived_locations(self) -> set[Location]:
        users: dict[Location, list[Location]] = defaultdict(list)
        for var, nodes in self.definitions.items():
            if isinstance(var, ir.Var):
                for operand in self._list_sources(*(node.value for node in nodes)):
                    users[operand].append(var)
        arenas: list[Location] = [each for each in self._memory.alias_sets if each.is_arena]
        return set(find_reachable(arenas, users))

    def _choose_locations(self) -> dict[Location, None]:
        """Returns the arenas that accumulate sums of plausibly small values, with their sources."""
        ranges = RangeAnalysis(self._body)
        sources: dict[Location, list[Location]] = defaultdict(list)
        users: dict[Location, list[Location]] = defaultdict(list)
        large, sums = [], []
        for location in self.candidates:
            for node in self.definitions[location]:
                value = self._get_stored_value(node, location)
                for leaf in find_leaves(value):
                    if (source := self.get_location(leaf)) and source in self.candidates:
                        sources[location].append(source)
                        users[source].append(location)
                        sums += [location] * _has_addition(value)
                    elif _is_probably_large(leaf, ranges):
                        large.append(location)
        roots = set(find_reachable(sums, users)) - set(find_reachable(large, users))
        arenas: list[Location] = [arena for arena in self.element_types if arena in roots]
        return dict.fromkeys(find_reachable(arenas, sources))


class _AssumedRanges(RangeAnalysis):
    """The ranges that hold as long as no check of an assumption has failed."""

    def __init__(self, body: ir.Body, small_integers: SmallIntegers) -> None:
        self._small_integers = small_integers
        super().__init__(body)

    def get_range(self, expr: ir.Expr) -> Interval:
        if not isinstance(expr, ir.Op):
            return super().get_range(expr)
        small_range = get_small_range(expr.type)
        if expr.op == ASSUME_SMALL:
            known_range = self.get_range(expr.args[0])
            return known_range if is_within(known_range, small_range) else small_range
        if self._small_integers.get_location(expr) in self._small_integers.locations:
            return small_range
        return super().get_range(expr)


def _assume_small(expr: ir.Expr) -> ir.Expr:
    return ir.Op(expr.type, ASSUME_SMALL, (expr,))


def _find_faulting_operations(*exprs: ir.Expr) -> list[ir.Op]:
    operations = (each for each in ir.walk_expressions(*exprs) if isinstance(each, ir.Op))
    return list(filter(ir.may_fault, operations))


def _is_speculatable(node: ir.Statement) -> bool:
    return isinstance(node, ir.Assign) and not _find_faulting_operations(node.value)


def _has_addition(expr: ir.Expr) -> bool:
    summands = get_summands(expr)
    is_addition = bool(summands) and isinstance(expr, ir.Op) and expr.op in ("+", "-")
    return is_addition or any(map(_has_addition, summands))


def _is_probably_large(leaf: ir.Expr, ranges: RangeAnalysis) -> bool:
    """Returns whether `leaf` is a large constant, or mixes bits as a hash does."""
    low, high = ranges.get_range(leaf)
    if is_within((low, high), get_small_range(leaf.type)):
        return False
    is_hash = isinstance(leaf, ir.Op) and leaf.op in _HASH_OPERATORS and not leaf.type.is_signed
    return low == high or is_hash
