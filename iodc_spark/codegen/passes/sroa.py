"""Scalar replacement of aggregates (SROA): structs, out-parameters and small arrays."""

from collections import Counter, defaultdict
from itertools import pairwise

from iodc_spark.codegen import ir
from iodc_spark.codegen.ir_folding import build_bitcast, split_address

_MAX_FIELDS = 64


def replace_aggregates(function: ir.KernelFunction) -> None:
    """Replaces each local object that is only accessed at constant offsets by variables."""
    variables = {
        (obj, offset): ir.Var(field_type, function.create_name(obj.name.rpartition("_")[0]))
        for obj, fields in _find_replaceable_objects(function.body).items()
        for offset, field_type in fields.items()
    }

    def rewrite_expression(expr: ir.Expr) -> ir.Expr:
        if not isinstance(expr, ir.Op):
            return expr
        if expr.op == "load" and (field := _match_field(expr.args[0])) in variables:
            return build_bitcast(expr.type, variables[field])
        return ir.Op(expr.type, expr.op, tuple(map(rewrite_expression, expr.args)), expr.alignment)

    def rewrite_body(body: ir.Body) -> None:
        for index, statement in enumerate(body):
            operands = tuple(map(rewrite_expression, ir.get_operands(statement)))
            match statement:
                case ir.Store() if (field := _match_field(statement.address)) in variables:
                    var = variables[field]
                    body[index] = ir.Assign(var, build_bitcast(var.type, operands[1]))
                case ir.Store():
                    statement.address, statement.value = operands
                case ir.Assign():
                    statement.value = operands[0]
                case ir.Call():
                    statement.args = operands
                case ir.If():
                    statement.condition = operands[0]
                case ir.Check():
                    statement.conditions = operands
            for nested_body in ir.get_bodies(statement):
                rewrite_body(nested_body)

    if variables:
        rewrite_body(function.body)


def _match_field(address: ir.Expr) -> tuple[ir.MemoryObject, int] | None:
    """Returns the object and byte offset of `address`, if both are constant."""
    base, offset = split_address(address)
    if isinstance(base, ir.Address) and isinstance(offset, ir.Const):
        return base.object, offset.value
    return None


def _find_replaceable_objects(body: ir.Body) -> dict[ir.MemoryObject, dict[int, ir.ScalarType]]:
    """Returns the field types, by offset, of each local that is only used as disjoint fields."""
    use_counts = Counter[ir.MemoryObject]()
    fields_by_object: dict[ir.MemoryObject, list[tuple[int, ir.ScalarType]]] = defaultdict(list)
    for statement in ir.walk_statements(body):
        operands = ir.get_operands(statement)
        exprs = ir.walk_expressions(*operands)
        use_counts.update(expr.object for expr in exprs if isinstance(expr, ir.Address))
        accesses = [(load.args[0], load.type) for load in ir.find_loads(*operands)]
        if isinstance(statement, ir.Store):
            accesses.append((statement.address, statement.value.type))
        for address, access_type in accesses:
            if field := _match_field(address):
                fields_by_object[field[0]].append((field[1], access_type))
    return {
        # If an offset is accessed both as an integer and as a float, the float type is used.
        obj: dict(sorted(fields, key=lambda field: (field[0], field[1].is_float)))
        for obj, fields in fields_by_object.items()
        if len(fields) == use_counts[obj] and _is_replaceable(obj, fields)
    }


def _is_replaceable(obj: ir.MemoryObject, fields: list[tuple[int, ir.ScalarType]]) -> bool:
    """An object with an out-of-bounds access stays in memory, where its bounds are checked."""
    extents = sorted(
        {(offset, offset + scalar.size, scalar is ir.POINTER) for offset, scalar in fields}
    )
    return (
        obj.storage is ir.Storage.LOCAL
        and len(extents) <= _MAX_FIELDS
        and all(start >= 0 and end <= (obj.size or 0) for start, end, _ in extents)
        and all(end <= next_start for (_, end, _), (next_start, _, _) in pairwise(extents))
    )
