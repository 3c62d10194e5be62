"""Emits loads and stores. An inactive lane never reads out of bounds or changes live memory."""

from iodc_spark.codegen import ir
from iodc_spark.codegen.ir_folding import offset_address
from iodc_spark.codegen.passes.memory_layout import Addressing, AliasSet
from iodc_spark.codegen.simd.addressing import (
    emit_load_check,
    emit_uniform_offset,
    emit_varying_offset,
)
from iodc_spark.codegen.simd.emit_context import EXECUTION_MASK, EmitContext, strip_parentheses
from iodc_spark.codegen.simd.expressions import emit_expression, is_varying
from iodc_spark.codegen.simd.gather import emit_table_gather
from iodc_spark.codegen.simd.operators import CValue


def emit_load(context: EmitContext, load: ir.Op) -> CValue:
    """Returns the value of `load`: a scalar load, a vector load or a gather."""
    address = load.args[0]
    alias_set, is_gather = context.memory.get_alias_set(address), is_varying(context, address)
    if context.is_interleaved(alias_set):
        if is_gather:
            emit_load_check(context, load)
        return _emit_arena_load(context, alias_set, address, load.type)
    if not is_gather:
        is_relative = alias_set.addressing is Addressing.RELATIVE
        if context.unguarded_ifs and is_relative and alias_set.objects[0].size:
            emit_load_check(context, load)  # the offset is clamped, so it cannot fault
        return CValue(_emit_scalar_lvalue(context, alias_set, address, load.type), load.type)
    if alias_set.addressing is Addressing.ABSOLUTE:
        context.require_active_lane()
        pointers = emit_expression(context, address).text
        text = f"IODC_GATHER_ABSOLUTE({load.type.vector_name}, {pointers}, {EXECUTION_MASK})"
    else:
        text = emit_table_gather(context, alias_set, load)
    return context.emit_temporary("gathered", CValue(text, load.type, is_varying=True))


def _emit_arena_load(
    context: EmitContext, arena: AliasSet, address: ir.Expr, value_type: ir.ScalarType
) -> CValue:
    """Returns a value from an interleaved arena. One wider than the interleave is read in parts."""
    vector_type, part_size = value_type.vector_name, arena.interleave_size
    if value_type.size > part_size:
        bits_type, parts = ir.UNSIGNED[value_type.size].vector_name, []
        for offset in range(0, value_type.size, part_size):
            part_address = offset_address(address, offset)
            part = _emit_arena_load(context, arena, part_address, ir.UNSIGNED[part_size])
            parts.append(f"IODC_CAST({bits_type}, {part.text}) << {8 * offset}")
        return CValue(f"({vector_type})({' | '.join(parts)})", value_type, is_varying=True)
    if not is_varying(context, address):
        row_offset = emit_uniform_offset(context, address, value_type.size)
        text = f"IODC_ARENA_ROW({vector_type}, {arena.name}, {row_offset})"
        return CValue(text, value_type, is_varying=True)
    last = arena.objects[-1]
    size = str(
        (arena.offsets[last] + context.memory.capacities[last]) // context.get_offset_scale(arena)
    )
    if arena.objects == [last] and last.storage is ir.Storage.COLUMN and last.size is None:
        size = f"{last.name}_size"
    offsets = emit_varying_offset(context, address)
    text = f"IODC_ARENA_GATHER({vector_type}, {arena.name}, {size}, {offsets}, {EXECUTION_MASK})"
    return context.emit_temporary("gathered", CValue(text, value_type, is_varying=True))


def _emit_scalar_lvalue(
    context: EmitContext, alias_set: AliasSet, address: ir.Expr, value_type: ir.ScalarType
) -> str:
    """Returns the C lvalue at a uniform `address` in memory that is not interleaved."""
    if alias_set.addressing is Addressing.ABSOLUTE:
        context.require_active_lane()
        base, offset = "0", strip_parentheses(emit_expression(context, address).text)
    else:
        base, offset = alias_set.name, emit_uniform_offset(context, address, value_type.size)
    return f"IODC_SCALAR_AT({value_type.c_name}, {base}, {offset})"


def needs_mask(context: EmitContext, store: ir.Store) -> bool:
    """Returns whether `store` must preserve the elements of inactive lanes."""
    # A lane that was already inactive when an object was declared never reads that object.
    return any(
        point not in context.declaration_stacks.get(obj, [])
        for obj in context.memory.get_alias_set(store.address).objects
        for point in context.reconvergence_stack
    )


def emit_store(context: EmitContext, store: ir.Store) -> None:
    """Emits `store` as a scalar store, a vector store or a scatter."""
    alias_set = context.memory.get_alias_set(store.address)
    value = emit_expression(context, store.value)
    is_masked = needs_mask(context, store)
    if is_masked or value.is_varying or is_varying(context, store.address):
        context.divergence.varying_arenas.add(alias_set)
    if alias_set in context.divergence.epilogue_arenas and not context.is_scalar:
        _update_used_size(context, alias_set, store)
    if not context.is_interleaved(alias_set):
        lvalue = _emit_scalar_lvalue(context, alias_set, store.address, value.type)
        context.emit_line(f"{lvalue} = {strip_parentheses(value.text)};")
    elif value.type.size <= alias_set.interleave_size:
        _emit_arena_store(context, alias_set, store.address, value, is_masked)
    else:
        bits_type, part_type = ir.UNSIGNED[value.type.size], ir.UNSIGNED[alias_set.interleave_size]
        bitcast = f"({bits_type.vector_name}){value.vector_text}"
        bits = context.emit_temporary("bits", CValue(bitcast, bits_type, is_varying=True))
        for offset in range(0, value.type.size, part_type.size):
            text = f"IODC_CAST({part_type.vector_name}, {bits.text} >> {8 * offset})"
            part, address = CValue(text, part_type, True), offset_address(store.address, offset)
            _emit_arena_store(context, alias_set, address, part, is_masked)


def _emit_arena_store(
    context: EmitContext, arena: AliasSet, address: ir.Expr, value: CValue, is_masked: bool
) -> None:
    destination, vector = f"{value.type.vector_name}, {arena.name}", value.vector_text
    if is_varying(context, address):
        offsets = emit_varying_offset(context, address)
        context.emit_line(f"IODC_SCATTER({destination}, {offsets}, {EXECUTION_MASK}, {vector});")
        return
    row = f"{destination}, {emit_uniform_offset(context, address, value.type.size)}"
    if is_masked:
        context.emit_line(f"IODC_MASKED_STORE({row}, {EXECUTION_MASK}, {vector});")
    else:
        context.emit_line(f"IODC_ARENA_ROW({row}) = {strip_parentheses(vector)};")


def _update_used_size(context: EmitContext, arena: AliasSet, store: ir.Store) -> None:
    """Tracks the end of the written bytes, so that the serial epilogue copies only those."""
    end, access_size = str(arena.size), store.value.type.size
    if not is_varying(context, store.address):
        end = f"{emit_uniform_offset(context, store.address, access_size)} + {access_size}"
    context.emit_line(f"IODC_UPDATE_MAX({arena.name}_used, {end});")
