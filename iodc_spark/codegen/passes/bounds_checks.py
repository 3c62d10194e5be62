"""Inserts bounds checks. Objects share an arena, so an unchecked store could corrupt another."""

from iodc_spark.codegen import ir
from iodc_spark.codegen.ir_folding import (
    build_binary,
    build_cast,
    build_select,
    split_address,
    truncate_to_i32,
)
from iodc_spark.codegen.passes.memory_layout import MemoryLayout

_ZERO = ir.Const(ir.I64, 0)


def insert_store_checks(function: ir.KernelFunction, memory: MemoryLayout) -> None:
    """Inserts a bounds check before each store to an arena."""
    _StoreChecker(function, memory).insert_checks(function.body)


def build_bounds_check(
    offset: ir.Expr, access_size: int, object_size: ir.Expr, *, truncate_index: bool
) -> ir.Check:
    """Returns a check that `access_size` bytes at `offset` lie within `object_size` bytes.

    With `truncate_index`, an index that is computed in 64 bits is compared modulo 2 ** 32.
    """
    index, scale, displacement = _decompose_offset(offset)
    if 0 <= displacement <= scale - access_size:
        padding = ir.Const(ir.I64, scale - access_size - displacement)
        padded_size = build_binary("+", object_size, padding)
        limit = build_binary("/", padded_size, ir.Const(ir.I64, scale))
    else:
        index = offset
        limit = build_binary("-", object_size, ir.Const(ir.I64, access_size - 1))
        limit = build_select(build_binary("<", limit, _ZERO), _ZERO, limit)
    if truncate_index and isinstance(index, ir.Op) and index.op in ("+", "-", "*"):
        index = truncate_to_i32(index)
    unsigned_type = ir.U64 if index.type.size == 8 else ir.U32
    index, limit = build_cast(unsigned_type, index), build_cast(unsigned_type, limit)
    return ir.Check((build_binary(">=", index, limit),))


def get_object_size(obj: ir.MemoryObject) -> ir.Expr:
    """Returns the size in bytes of `obj`, which is not a column."""
    if obj.size is not None:
        return ir.Const(ir.I64, obj.size)
    assert obj.dynamic_size
    return obj.dynamic_size


def _decompose_offset(offset: ir.Expr) -> tuple[ir.Expr, int, int]:
    """Returns the terms of `offset` = index * scale + displacement."""
    match offset:
        case ir.Op(ir.I64, "+", (ir.Const(value=value), term) | (term, ir.Const(value=value))):
            index, scale, displacement = _decompose_offset(term)
            return index, scale, displacement + value
        case ir.Op(ir.I64, "*", (term, ir.Const(value=value))):
            index, scale, displacement = _decompose_offset(term)
            return index, scale * value, displacement * value
        case ir.Op(ir.I64, "cast", (index,)) if not index.type.is_float:
            return index, 1, 0
    return offset, 1, 0


class _StoreChecker:
    """Tracks the bounds of each pointer, and checks stores against them.

    A pointer that may refer to several objects carries its bounds in two shadow variables.
    Dead assignment elimination later removes those that no check reads.
    """

    def __init__(self, function: ir.KernelFunction, memory: MemoryLayout) -> None:
        self._create_name, self._memory = function.create_name, memory
        self._shadow_variables: dict[ir.Var, tuple[ir.Var, ir.Var]] = {}

    def insert_checks(self, body: ir.Body) -> None:
        """Adds the checks, and the assignments to shadow variables, to `body` in place."""
        statements, body[:] = list(body), []
        for statement in statements:
            if isinstance(statement, ir.Store) and self._needs_check(statement):
                statement.address = self._hoist_loads(statement.address, body)
                base, offset = split_address(statement.address)
                start, size = self._get_bounds(base)
                if base != start:
                    offset = build_binary("+", ir.Op(ir.I64, "-", (base, start)), offset)
                access_size = statement.value.type.size
                body.append(build_bounds_check(offset, access_size, size, truncate_index=False))
            elif isinstance(statement, ir.Assign) and self._has_shadow_variables(statement.var):
                pairs = zip(*map(self._get_bounds, (statement.var, statement.value)), strict=True)
                body += [ir.Assign(var, bound) for var, bound in pairs if isinstance(var, ir.Var)]
            body.append(statement)
            for nested_body in ir.get_bodies(statement):
                self.insert_checks(nested_body)

    def _needs_check(self, store: ir.Store) -> bool:
        return not store.is_initialization and self._is_in_arena(store.address)

    def _is_in_arena(self, pointer: ir.Expr) -> bool:
        return self._memory.get_alias_set(pointer).is_arena

    def _has_shadow_variables(self, var: ir.Var) -> bool:
        if var.type is not ir.POINTER or not self._is_in_arena(var):
            return False
        first, *others = self._memory.get_alias_set(var).objects
        return bool(others) or (first.size is None and first.storage is ir.Storage.LOCAL)

    def _get_bounds(self, pointer: ir.Expr) -> tuple[ir.Expr, ...]:
        """Returns the address and the writable size in bytes of the referent of `pointer`."""
        match pointer:
            case ir.Address(obj):
                is_read_only = obj.is_read_only or obj.storage is ir.Storage.COLUMN
                return pointer, _ZERO if is_read_only else get_object_size(obj)
            case ir.Var() if self._has_shadow_variables(pointer):
                if pointer not in self._shadow_variables:
                    self._shadow_variables[pointer] = (
                        ir.Var(ir.POINTER, self._create_name("start")),
                        ir.Var(ir.I64, self._create_name("size")),
                    )
                return self._shadow_variables[pointer]
            case ir.Var():
                return self._get_bounds(ir.Address(self._memory.get_alias_set(pointer).objects[0]))
            case ir.Op(op="select", args=(condition, if_true, if_false)):
                true_bounds, false_bounds = self._get_bounds(if_true), self._get_bounds(if_false)
                if true_bounds == false_bounds:
                    return true_bounds
                pairs = zip(true_bounds, false_bounds, strict=True)
                return tuple(build_select(condition, *pair) for pair in pairs)
            case ir.Op(op="+"):
                return self._get_bounds(pointer.args[0])
        return pointer, _ZERO  # a null pointer

    def _hoist_loads(self, expr: ir.Expr, body: ir.Body) -> ir.Expr:
        """Returns `expr` with each load replaced by a variable that is assigned in `body`.

        The check and the store both evaluate the address, and a second gather would be costly.
        """
        if not isinstance(expr, ir.Op):
            return expr
        if expr.op != "load":
            args = tuple(self._hoist_loads(arg, body) for arg in expr.args)
            return ir.Op(expr.type, expr.op, args)
        var = ir.Var(expr.type, self._create_name("index"))
        body.append(ir.Assign(var, expr))
        return var
