"""Converts addresses to offsets within their alias sets, and checks or clamps those offsets."""

from iodc_spark.codegen import ir
from iodc_spark.codegen.ir_folding import build_binary, split_address, truncate_to_i32
from iodc_spark.codegen.passes.bounds_checks import build_bounds_check, get_object_size
from iodc_spark.codegen.passes.linear_forms import divide_exactly
from iodc_spark.codegen.passes.memory_layout import BLOCK_BYTES, POINTER_BIAS
from iodc_spark.codegen.simd.emit_context import EmitContext, strip_parentheses
from iodc_spark.codegen.simd.expressions import emit_check, emit_expression


def build_offset(context: EmitContext, address: ir.Expr) -> ir.Expr:
    """Returns the byte offset of `address` from the start of its alias set."""
    base, offset = split_address(address)
    if not isinstance(base, ir.Address):
        return ir.Op(ir.I64, "-", (address, ir.Const(ir.I64, POINTER_BIAS)))
    object_offset = context.memory.get_alias_set(address).offsets.get(base.object, 0)
    return build_binary("+", offset, ir.Const(ir.I64, object_offset))


def emit_varying_offset(context: EmitContext, address: ir.Expr) -> str:
    """Returns C for each lane's offset. Alias sets are smaller than 2 GB, so it has 32 bits."""
    offset = truncate_to_i32(build_offset(context, address))
    scale = context.get_offset_scale(context.memory.get_alias_set(address))
    return emit_expression(context, divide_exactly(offset, scale)).vector_text


def emit_uniform_offset(context: EmitContext, address: ir.Expr, access_size: int) -> str:
    """Returns C for the offset of a uniform `address`.

    Where the execution mask may be empty the offset is clamped, which costs less than a guard.
    """
    alias_set = context.memory.get_alias_set(address)
    scale = context.get_offset_scale(alias_set)
    offset = divide_exactly(build_offset(context, address), scale)
    text = strip_parentheses(emit_expression(context, offset).text)
    max_offset = (alias_set.size or alias_set.objects[0].size or 0) // scale - access_size
    is_in_bounds = isinstance(offset, ir.Const) and 0 <= offset.value <= max_offset
    if is_in_bounds or not context.unguarded_ifs:
        return text
    if max_offset < 0:
        context.require_active_lane()
    return f"iodc_clamp({text}, {max_offset})"


def emit_load_check(context: EmitContext, load: ir.Op) -> None:
    """Emits a bounds check for `load`.

    Without it, a permute, a blend or a clamp would turn an invalid index into a valid element.
    """
    alias_set = context.memory.get_alias_set(load.args[0])
    base, offset = split_address(load.args[0])
    obj = base.object if isinstance(base, ir.Address) else alias_set.objects[0]
    size: ir.Expr
    if not isinstance(base, ir.Address):
        offset = build_offset(context, load.args[0])
    if not isinstance(base, ir.Address) and len(alias_set.objects) > 1:
        size = ir.Const(ir.I64, alias_set.size - BLOCK_BYTES)
    elif obj.size is None and obj.storage is ir.Storage.LOCAL:
        size = ir.Const(ir.I64, context.memory.capacities[obj])
    elif obj.size is None and obj.storage is ir.Storage.COLUMN:
        size = ir.OpaqueExpr(ir.I64, f"{obj.name}_size")  # of the group's longest row
    elif obj.size is None and obj.dynamic_size is None:
        return  # the header of an `iodc_strings`
    else:
        size = get_object_size(obj)
    emit_check(context, build_bounds_check(offset, load.type.size, size, truncate_index=True))
