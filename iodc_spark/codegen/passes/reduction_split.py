"""Splits a reduce kernel at its first state access. The rest becomes a serial epilogue."""

from iodc_spark.codegen import ir
from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.codegen.passes.memory_layout import MemoryLayout


def split_reduction(function: ir.KernelFunction, memory: MemoryLayout) -> None:
    """Moves the statements from the first state access onward into a SerialEpilogue."""

    def has_state_access(body: ir.Body) -> bool:
        accesses = memory.find_accesses(body)
        return any(alias_set.has_storage(ir.Storage.STATE) for alias_set, _ in accesses)

    def has_effect(body: ir.Body) -> bool:
        statements = ir.walk_statements(body)
        may_exit = any(ir.is_group_exit(node) or isinstance(node, ir.Check) for node in statements)
        return may_exit or has_state_access(body)

    if function.null_flag or not has_state_access(function.body):
        raise VectorizationError(
            f"{function.location}: a reduce must update its state, and must not call iodc_null"
        )
    body, has_parallel_work = function.body, False
    while True:
        split_index = next(index for index, node in enumerate(body) if has_state_access([node]))
        preceding = ir.walk_statements(body[:split_index])
        has_parallel_work |= any(isinstance(node, ir.Loop | ir.Call) for node in preceding)
        first = body[split_index]
        nested_bodies = list(filter(has_effect, ir.get_bodies(first)))
        if (
            isinstance(first, ir.Loop)
            or len(nested_bodies) != 1
            or has_effect(body[split_index + 1 :])
            or (isinstance(first, ir.If) and has_state_access([ir.If(first.condition, [])]))
        ):
            break
        # Nothing after `first` has an effect, so the epilogue can start inside it.
        del body[split_index + 1 :]
        body = nested_bodies[0]

    epilogue = ir.Block(function.create_name("end_of_record"), body[split_index:])
    statements = list(ir.walk_statements(epilogue.body))
    stores = (node for node in statements if isinstance(node, ir.Store))
    location = next((store.location for store in stores), function.location)
    if not has_parallel_work:
        raise VectorizationError(
            f"{location}: the state is updated before any loop or call that could be vectorized;"
            " compute first and update the state last"
        )
    epilogue_statements = set(statements)
    for statement in statements:
        if isinstance(statement, ir.ScalarFallback):
            raise VectorizationError(
                statement.reason
                or f"{location}: this may need the scalar loop after the state has been updated"
            )
        if isinstance(statement, ir.Jump) and statement.block not in epilogue_statements:
            statement.block = epilogue
    body[split_index:] = [ir.SerialEpilogue([epilogue], location)]
