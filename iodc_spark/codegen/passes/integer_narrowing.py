"""Stores and computes small integers in 16 bits, so that a register holds more lanes."""

from collections import defaultdict

from iodc_spark.codegen import ir
from iodc_spark.codegen.ir_folding import build_binary, build_cast
from iodc_spark.codegen.passes.liveness import find_assigned_variables
from iodc_spark.codegen.passes.memory_layout import AliasSet, MemoryLayout
from iodc_spark.codegen.passes.range_analysis import is_within
from iodc_spark.codegen.passes.rewriting import rewrite_arguments, rewrite_operands
from iodc_spark.codegen.passes.small_integers import (
    ASSUME_SMALL,
    BOUND,
    I16,
    Location,
    SmallIntegers,
    find_leaves,
    find_reachable,
    get_small_range,
    get_summands,
    is_wide_integer,
)

LOAD_SMALL = "load_small"  # an operation that checks that a wide load is small, and truncates it
# A value in this range is small if its low 16 bits are.
_UNAMBIGUOUS_RANGE = -3 * BOUND, 3 * BOUND - 1
_ZERO = ir.Const(I16, 0)


def narrow_integers(function: ir.KernelFunction, memory: MemoryLayout) -> dict[AliasSet, int]:
    """Narrows arrays and variables, and adds checks that their values are small.

    Addresses do not change. Returns the factor by which each narrowed arena's elements have shrunk.
    """
    small_integers = SmallIntegers(function, memory)
    arenas = [each for each in small_integers.locations if isinstance(each, AliasSet)]
    scales = {arena: arena.interleave_size // I16.size for arena in arenas}
    if arenas:
        _Narrower(function, memory, small_integers).narrow_body(function.body)
    for arena in arenas:
        arena.interleave_size = I16.size
    return scales


class _Narrower:
    """Rewrites statements. Its methods take expressions in their original types."""

    def __init__(
        self, function: ir.KernelFunction, memory: MemoryLayout, small_integers: SmallIntegers
    ) -> None:
        self._create_name, self._memory, self._small = function.create_name, memory, small_integers
        self._ranges = small_integers.mark_assumptions()
        self._variables = {var: ir.Var(I16, var.name) for var in self._choose_variables()}
        self._output: ir.Body = []  # the statements before the current one
        # In a block whose checks are made after it: negative if one of them has failed.
        self._failure_bits: ir.Var | None = None

    def _choose_variables(self) -> list[ir.Var]:
        """Returns the variables that fit in 16 bits, and need no wide vector to be computed."""
        small = self._small
        variables = [each for each in small.candidates if isinstance(each, ir.Var)]
        users: dict[Location, list[Location]] = defaultdict(list)
        wide: list[Location] = [var for var in variables if not self._fits_16_bits(var)]
        for var in (var for var in variables if var not in small.locations):
            for leaf in (*find_leaves(node.value) for node in small.definitions[var]):
                if isinstance(leaf, ir.Var) and leaf in small.candidates:
                    users[leaf].append(var)
                elif not self._is_narrow_leaf(leaf):
                    wide.append(var)
        excluded = set(find_reachable(wide, users))
        return [var for var in variables if var not in excluded]

    def _fits_16_bits(self, expr: ir.Expr) -> bool:
        return is_within(self._ranges.get_range(expr), I16.limits)

    def _is_narrow_leaf(self, leaf: ir.Expr) -> bool:
        """Returns whether the low 16 bits of `leaf` are available without a wide vector."""
        match leaf:
            case ir.Op(op="cast", args=(source,)) if source.type.size <= I16.size:
                return True
            case ir.Op(op=op) if op == ASSUME_SMALL:
                return True
        is_small = self._small.get_location(leaf) in self._small.locations
        return is_small or not self._small.is_derived(leaf)

    def narrow_body(self, body: ir.Body) -> None:
        """Rewrites `body` in place."""
        statements, body[:] = list(body), []
        for node in statements:
            self._output = body
            if isinstance(node, ir.Assign) and node.var in self._variables:
                node.var, node.value = self._variables[node.var], self._truncate_value(node.value)
            elif isinstance(node, ir.Store) and self._is_narrow_address(node.address):
                node.address = self._rewrite_value(node.address)
                node.value = self._truncate_value(node.value)
            else:
                rewrite_operands(node, self._rewrite_value)
            if not self._failure_bits and self._small.can_defer_checks(node):
                body += self._narrow_with_deferred_checks(node)
                continue
            body.append(node)
            for nested_body in ir.get_bodies(node):
                self.narrow_body(nested_body)

    def _narrow_with_deferred_checks(self, node: ir.Statement) -> ir.Body:
        """Rewrites the bodies of `node`. Returns `node` with one check for all of them after it."""
        self._failure_bits = bits = ir.Var(I16, self._create_name("failure_bits"))
        for nested_body in ir.get_bodies(node):
            self.narrow_body(nested_body)
        self._failure_bits = None
        if bits not in find_assigned_variables([node]):
            return [node]
        return [ir.Assign(bits, _ZERO), node, _build_sign_check(bits)]

    def _is_narrow_address(self, address: ir.Expr) -> bool:
        return self._memory.get_alias_set(address) in self._small.locations

    def _is_narrow(self, expr: ir.Expr) -> bool:
        """Returns whether `expr` is itself held in 16 bits."""
        if isinstance(expr, ir.Op):
            is_load = expr.op == "load" and self._is_narrow_address(expr.args[0])
            return is_load or expr.op == ASSUME_SMALL
        return expr in self._variables

    def _rewrite_value(self, expr: ir.Expr) -> ir.Expr:
        """Returns an expression with the value and the type of `expr`."""
        if self._is_narrow(expr):
            return build_cast(expr.type, self._truncate_value(expr))
        if isinstance(expr, ir.Op) and expr.op in ir.COMPARISONS:
            leaves = [*find_leaves(arg) for arg in expr.args]
            if (
                all(is_wide_integer(arg.type) and self._fits_16_bits(arg) for arg in expr.args)
                and all(self._is_narrow(leaf) or self._is_narrow_leaf(leaf) for leaf in leaves)
                and self._small.is_derived(expr)
            ):
                return rewrite_arguments(expr, self._truncate_value)
        return rewrite_arguments(expr, self._rewrite_value)

    def _truncate_value(self, expr: ir.Expr) -> ir.Expr:
        """Returns the low 16 bits of `expr`."""
        if isinstance(expr, ir.Var) and expr in self._variables:
            return self._variables[expr]
        if isinstance(expr, ir.Op) and expr.op == ASSUME_SMALL:
            return self._check_value(expr.args[0])
        if isinstance(expr, ir.Op) and self._is_narrow(expr):
            return ir.Op(I16, "load", (self._rewrite_value(expr.args[0]),), I16.size)
        if isinstance(expr, ir.Op) and (summands := get_summands(expr)):
            conditions = map(self._rewrite_value, expr.args[: -len(summands)])
            args = *conditions, *map(self._truncate_value, summands)
            return args[0] if expr.op == "cast" else ir.Op(I16, expr.op, args)
        if isinstance(expr, ir.Op) and expr.op == "cast" and not expr.args[0].type.is_float:
            expr = expr.args[0]
        return build_cast(I16, self._rewrite_value(expr))

    def _check_value(self, expr: ir.Expr) -> ir.Expr:
        """Returns the low 16 bits of `expr`, after adding a check that `expr` is small."""
        value_range = self._ranges.get_range(expr)
        if is_within(value_range, get_small_range(expr.type)):
            return self._truncate_value(expr)
        if not is_within(value_range, _UNAMBIGUOUS_RANGE):
            wide = self._rewrite_value(expr)
            if isinstance(wide, ir.Op) and wide.op == "load":
                return self._emit_variable(ir.Op(I16, LOAD_SMALL, (wide,)))
            if self._small.is_derived(expr):  # a loop-invariant check stays hoistable
                wide = self._emit_variable(wide)
            self._output.append(build_small_check(wide))
            return build_cast(I16, wide)
        narrow = self._emit_variable(self._truncate_value(expr))
        bits = build_binary("+", narrow, ir.Const(I16, BOUND))
        if not expr.type.is_signed:
            bits = build_binary("|", bits, narrow)
        if failure_bits := self._failure_bits:
            self._output.append(ir.Assign(failure_bits, build_binary("|", failure_bits, bits)))
        else:
            self._output.append(_build_sign_check(bits))
        return narrow

    def _emit_variable(self, value: ir.Expr) -> ir.Var:
        var = ir.Var(value.type, self._create_name("checked"))
        self._output.append(ir.Assign(var, value))
        return var


def _build_sign_check(bits: ir.Expr) -> ir.Check:
    return ir.Check((build_binary("<", bits, _ZERO),))


def build_small_check(value: ir.Expr) -> ir.Check:
    """Returns a check that the wide integer `value` is small."""
    unsigned, (low, high) = ir.UNSIGNED[value.type.size], get_small_range(value.type)
    biased = build_binary("+", build_cast(unsigned, value), ir.Const(unsigned, -low))
    return ir.Check((build_binary(">=", biased, ir.Const(unsigned, high - low + 1)),))
