"""Replaces loads by variables that already hold their values."""

from iodc_spark.codegen import ir
from iodc_spark.codegen.ir_folding import build_number
from iodc_spark.codegen.passes.counted_loops import CountedLoop, match_counted_loop
from iodc_spark.codegen.passes.linear_forms import ONE, get_coefficients
from iodc_spark.codegen.passes.liveness import find_variables
from iodc_spark.codegen.passes.memory_layout import MemoryLayout
from iodc_spark.codegen.passes.rewriting import substitute_expressions, walk_bodies


def reuse_condition_loads(function: ir.KernelFunction) -> None:
    """Loads once what both a condition and the first assignment of its branch load.

    `if (a[i] < best) best = a[i];` then needs no clamped address, and compiles to a minimum.
    """
    for body in walk_bodies(function.body):
        statements, body[:] = list(body), []
        for node in statements:
            if isinstance(node, ir.If) and (loads := ir.find_loads(node.condition)):
                branches = ir.get_bodies(node)
                users = [each[0] for each in branches if each and isinstance(each[0], ir.Assign)]
                repeated = ir.find_loads(*(user.value for user in users))
                values: dict[ir.Expr, ir.Expr] = {}
                for load in dict.fromkeys(load for load in loads if load in repeated):
                    values[load] = var = ir.Var(load.type, function.create_name("loaded"))
                    body.append(ir.Assign(var, load))
                for statement in list[ir.Statement]([node, *users]) if values else ():
                    substitute_expressions(statement, values)
            body.append(node)


def forward_stores(function: ir.KernelFunction, memory: MemoryLayout) -> None:
    """Carries in a variable each element that one iteration stores and the next one loads.

    In a recurrence such as `a[j] = f(a[j - 1])`, the load's latency would bound the loop.
    """
    for body in walk_bodies(function.body):
        statements, body[:] = list(body), []
        for node in statements:
            if isinstance(node, ir.Loop) and (loop := match_counted_loop(node.body)):
                for store in _list_sole_stores(node.body, memory):
                    body += _forward_store(function, node.body, loop, store)
            body.append(node)


def _list_sole_stores(body: ir.Body, memory: MemoryLayout) -> list[ir.Store]:
    """Returns the unconditional stores of `body` that are its only writes to their arenas."""
    statements = list(ir.walk_statements(body))
    if any(isinstance(node, ir.Call | ir.Declare) for node in statements):
        return []
    arenas = {
        node: memory.get_alias_set(node.address)
        for node in statements
        if isinstance(node, ir.Store)
    }
    written = list(arenas.values())
    return [
        node
        for node in body
        if isinstance(node, ir.Store) and arenas[node].is_arena and written.count(arenas[node]) == 1
    ]


def _forward_store(
    function: ir.KernelFunction, body: ir.Body, loop: CountedLoop, store: ir.Store
) -> ir.Body:
    """Forwards `store` within the loop's `body`. Returns the statements to put before the loop."""
    previous_address = get_coefficients(store.address)
    invariant_terms = (term for term in previous_address if term is not loop.counter)
    if loop.counter.type.size < 4 or not all(map(loop.is_invariant, invariant_terms)):
        return []
    previous_address[ONE] -= previous_address[loop.counter]
    store_index = body.index(store)
    # The first iteration's load moves before the loop, so nothing may guard it.
    users: ir.Body = []
    for node in body[1 : store_index + 1]:
        if _has_guard(node):
            break
        users.append(node)
    loads = [
        load
        for load in ir.find_loads(*(*ir.get_operands(node) for node in users))
        if load.type is store.value.type
        and get_coefficients(load.args[0]) == previous_address
        and find_variables(load) & loop.assigned_variables <= {loop.counter}
    ]
    if not loads:
        return []
    carried = ir.Var(store.value.type, function.create_name("carried"))
    for node in users:
        substitute_expressions(node, dict.fromkeys(loads, carried))
    stored = ir.Var(carried.type, function.create_name("stored"))
    body[store_index : store_index + 1] = (
        ir.Assign(stored, store.value),
        store,
        ir.Assign(carried, stored),
    )
    store.value = stored
    first_load = ir.If(loop.condition, [ir.Assign(carried, loads[0])])
    return [ir.Assign(carried, build_number(carried.type, 0)), first_load]


def _has_guard(statement: ir.Statement) -> bool:
    """Returns whether `statement` may keep the statements after it from running."""
    nested = ir.walk_statements([statement])
    return not all(isinstance(node, ir.Assign | ir.Store | ir.If) for node in nested)
