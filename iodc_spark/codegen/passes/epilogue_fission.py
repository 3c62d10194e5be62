"""Moves the part of a serial epilogue's loops that does not depend on the state back into lanes."""

from itertools import takewhile

from iodc_spark.codegen import ir
from iodc_spark.codegen.ir_folding import build_binary, build_cast, build_not, offset_address
from iodc_spark.codegen.passes.counted_loops import match_constant_loop, track_constants
from iodc_spark.codegen.passes.liveness import Liveness, find_assigned_variables, has_escaping_jump
from iodc_spark.codegen.passes.memory_layout import MemoryLayout
from iodc_spark.codegen.passes.rewriting import find_epilogue, substitute_expressions

_MAX_ELEMENT_COUNT = 1024  # of the arrays for one loop


def split_epilogue_loops(function: ir.KernelFunction, memory: MemoryLayout) -> bool:
    """Computes the start of each iteration before the epilogue, into arrays that the loop reads.

    Returns whether it has added arrays, which `memory` does not have.
    """
    if not (found := find_epilogue(function.body)):
        return False
    body, epilogue, constants = found
    if any(map(ir.is_group_exit, ir.walk_statements(epilogue.body))):  # it may guard a later load
        return False
    (record_block,) = epilogue.body
    splitter, hoisted = _LoopSplitter(function, memory, epilogue), list[ir.Statement]()
    for node in ir.get_bodies(record_block)[0]:
        if has_escaping_jump([node]):  # what follows may not run
            break
        if loop := match_constant_loop(node, constants):
            hoisted += splitter.split_loop(*loop)
        track_constants(node, constants)
    index = body.index(epilogue)
    body[index:index] = hoisted
    return bool(hoisted)


class _LoopSplitter:
    """Splits the outermost loops of one epilogue."""

    def __init__(
        self, function: ir.KernelFunction, memory: MemoryLayout, epilogue: ir.SerialEpilogue
    ) -> None:
        self._function, self._memory, self._epilogue = function, memory, epilogue
        self._liveness = Liveness(function.body, frozenset())
        self._assigned = find_assigned_variables(epilogue.body)
        statements = ir.walk_statements(epilogue.body)
        self._written = {
            memory.get_alias_set(operand)
            for node in statements
            if isinstance(node, ir.Store | ir.Call)
            for operand in ir.get_operands(node)
            if operand.type is ir.POINTER
        }

    def _is_independent(self, statement: ir.Statement) -> bool:
        """Returns whether `statement` only computes variables, from memory that does not change."""
        kinds = ir.Assign | ir.If | ir.Loop | ir.Block | ir.Jump | ir.Check
        return (
            all(isinstance(node, kinds) for node in ir.walk_statements([statement]))
            and not has_escaping_jump([statement])
            and not any(
                alias_set in self._written or alias_set.has_storage(ir.Storage.STATE)
                for alias_set, _ in self._memory.find_accesses([statement])
            )
        )

    def split_loop(self, body: ir.Body, counter: ir.Var, values: range) -> ir.Body:
        """Removes the independent start of the loop's `body`. Returns a loop that computes it."""
        prefix = list(takewhile(self._is_independent, body[1:-1]))
        while (
            prefix
            and isinstance(last := prefix[-1], ir.Assign)
            and isinstance(last.value, ir.Const)
        ):
            prefix.pop()  # a later loop's counter
        has_loop = any(isinstance(node, ir.Loop) for node in ir.walk_statements(prefix))
        if not has_loop:
            return []
        assigned = find_assigned_variables(prefix)
        outputs = assigned & self._liveness.live_out[prefix[-1]]
        inputs = Liveness(prefix, outputs).live_in[prefix[0]]
        if (
            inputs & self._assigned - {counter}
            or assigned & self._liveness.live_in[self._epilogue]
            or len(values) * len(outputs) > _MAX_ELEMENT_COUNT
            or any(var.type in (ir.BOOL, ir.POINTER) for var in outputs)
        ):
            return []
        create_name = self._function.create_name
        new_counter = ir.Var(counter.type, create_name("index"))
        for node in ir.walk_statements(prefix):
            substitute_expressions(node, {counter: new_counter})
        declarations, stores, loads = (list[ir.Statement]() for _ in range(3))
        for var in sorted(outputs, key=lambda var: var.name):
            size = var.type.size
            array = ir.MemoryObject(
                create_name("hoisted"), ir.Storage.LOCAL, len(values) * size, size
            )
            source, destination = (
                _build_address(array, index, values.start) for index in (counter, new_counter)
            )
            declarations.append(ir.Declare(array))
            stores.append(ir.Store(destination, var, size, self._epilogue.location))
            loads.append(ir.Assign(var, ir.Op(var.type, "load", (source,), size)))
        body[1 : 1 + len(prefix)] = loads
        loop = _build_loop(ir.Block(create_name("done")), new_counter, values, prefix + stores)
        return declarations + loop


def _is_constant_assignment(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Const)


def _build_address(array: ir.MemoryObject, counter: ir.Var, start: int) -> ir.Expr:
    index = build_binary("-", build_cast(ir.I64, counter), ir.Const(ir.I64, start))
    offset = build_binary("*", index, ir.Const(ir.I64, array.element_size))
    return offset_address(ir.Address(array), offset)


def _build_loop(block: ir.Block, counter: ir.Var, values: range, body: ir.Body) -> ir.Body:
    has_next = build_binary("<", counter, ir.Const(counter.type, values.stop))
    increment = ir.Assign(counter, build_binary("+", counter, ir.Const(counter.type, 1)))
    block.body.append(ir.Loop([ir.If(build_not(has_next), [ir.Jump(block)]), *body, increment]))
    return [ir.Assign(counter, ir.Const(counter.type, values.start)), block]
