"""Emits loads of wide integers that are assumed to be small. A table is read by byte shuffles."""

from iodc_spark.codegen import ir
from iodc_spark.codegen.ir_folding import build_cast
from iodc_spark.codegen.passes.bounds_checks import get_object_size
from iodc_spark.codegen.passes.integer_narrowing import build_small_check
from iodc_spark.codegen.passes.linear_forms import Term, collect_terms, divide_exactly, sum_terms
from iodc_spark.codegen.passes.memory_layout import Addressing
from iodc_spark.codegen.passes.small_integers import I16
from iodc_spark.codegen.simd.addressing import build_offset
from iodc_spark.codegen.simd.emit_context import EXECUTION_MASK, EmitContext
from iodc_spark.codegen.simd.expressions import emit_check, emit_expression, is_varying
from iodc_spark.codegen.simd.operators import CValue

_MAX_COLUMN_COUNT = 256


def emit_small_load(context: EmitContext, load: ir.Op) -> CValue:
    """Returns the value of `load` in 16 bits, after checking that it is small."""
    if not (index := _match_table_row(context, load)):
        emit_check(context, build_small_check(load))
        return emit_expression(context, build_cast(I16, load))
    (row_expr, stride), start_expr = index
    alias_set, size = context.memory.get_alias_set(load.args[0]), load.type.size
    table = alias_set.objects[0]
    table_size = emit_expression(context, get_object_size(table)).text
    planes, column_count = f"{table.name}_{load.type.vector_name}_planes_{stride}", stride // size
    shape = f"{alias_set.name}, {planes}, {table_size} / {size}, {column_count}"
    context.definitions += (
        "#include <iodc_lanes/byte_planes.h>",
        f"IODC_DEFINE_PLANES({load.type.vector_name})",
    )
    context.table_setup[planes] = [
        f"uint8_t {planes}[IODC_PLANES_SIZE({column_count})];",
        f"const int {planes}_filled = {load.type.vector_name}_fill_planes({shape});",
    ]
    row = emit_expression(context, build_cast(ir.U32, row_expr)).text
    start = emit_expression(context, divide_exactly(start_expr, size)).text
    result = context.emit_temporary("small", CValue("{0}", I16, is_varying=True))
    arguments = f"&{result.text}, {planes}_filled, {shape}, {start}, {row}, {EXECUTION_MASK}"
    lookup = f"{load.type.vector_name}_lookup_planes({arguments})"
    context.require_active_lane()
    context.emit_line(f"if (__builtin_expect(!{lookup}, 0)) {context.format_fallback()};")
    return result


def _match_table_row(context: EmitContext, load: ir.Op) -> tuple[Term, ir.Expr] | None:
    """Returns the varying term and the uniform rest of the offset of a load from a constant."""
    address, size = load.args[0], load.type.size
    alias_set = context.memory.get_alias_set(address)
    if (
        alias_set.addressing is not Addressing.RELATIVE
        or alias_set.objects[0].may_change
        or not (alias_set.objects[0].size or alias_set.objects[0].dynamic_size)
        or not alias_set.has_storage(ir.Storage.UNIFORM)
        or context.memory.get_alignment(address, load.alignment) != size
    ):
        return None
    terms = collect_terms(build_offset(context, address))
    match [term for term in terms if is_varying(context, term[0])]:
        case [(_, stride) as row] if stride % size == 0 and 0 < stride <= _MAX_COLUMN_COUNT * size:
            return row, sum_terms([term for term in terms if term != row])
    return None
