"""Decides how to form groups of records that take similar paths, if no length predicts that."""

from collections import Counter

from iodc_spark.codegen import ir
from iodc_spark.codegen.passes.counted_loops import match_counted_loop
from iodc_spark.codegen.passes.liveness import find_variables
from iodc_spark.codegen.simd.emit_context import EmitContext


def has_unpredictable_exit(context: EmitContext, loop: ir.Statement) -> bool:
    """Returns whether lanes leave `loop` at different times, which are unknown on entry."""
    (body,) = ir.get_bodies(loop)
    statements = set(ir.walk_statements(body))
    exits = {node.block for node in statements if isinstance(node, ir.Jump)} - statements
    is_divergent = not exits.isdisjoint(context.divergence.divergent_blocks)
    return is_divergent and not match_counted_loop(body)


def record_deciding_value(context: EmitContext, expr: ir.Expr) -> None:
    """Records that `expr` decides whether lanes have work to do."""
    context.deciding_variables.append(find_variables(expr) & context.varying_variables)


def choose_sort_input(context: EmitContext, function: ir.KernelFunction) -> str | None:
    """Returns the name of the input that alone decides the most branches, if any does."""
    statements = ir.walk_statements(function.body)
    assignments = [node for node in statements if isinstance(node, ir.Assign)]
    assignment_counts = Counter(node.var for node in assignments)
    origins = {var: name for name, var in function.inputs.items() if name not in function.objects}
    for node in assignments:
        value = node.value
        while isinstance(value, ir.Op) and value.op == "cast":
            value = value.args[0]
        if assignment_counts[node.var] == 1 and isinstance(value, ir.Var) and value in origins:
            origins[node.var] = origins[value]
    candidates = ({origins.get(var) for var in each} for each in context.deciding_variables)
    votes = Counter(name for names in candidates if len(names) == 1 for name in names if name)
    return max(votes, key=votes.__getitem__, default=None)
