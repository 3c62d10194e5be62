"""Emits gathers from a uniform table. The form of the index and the table's size set the method."""

from iodc_spark.codegen import ir
from iodc_spark.codegen.ir_folding import build_binary, build_cast, build_number, truncate_to_i32
from iodc_spark.codegen.passes.linear_forms import Term, collect_terms, sum_terms
from iodc_spark.codegen.passes.memory_layout import Addressing, AliasSet
from iodc_spark.codegen.simd.addressing import build_offset, emit_load_check, emit_varying_offset
from iodc_spark.codegen.simd.emit_context import EXECUTION_MASK, EmitContext
from iodc_spark.codegen.simd.expressions import emit_expression, is_varying

# A table of up to this many bytes fits in registers.
_MAX_REGISTER_TABLE_BYTES = 1024
# So does one column of a table within these limits, once the table has been transposed.
_MAX_TRANSPOSED_ROWS = 256
_MAX_TRANSPOSED_BYTES = 16384


def emit_table_gather(context: EmitContext, alias_set: AliasSet, load: ir.Op) -> str:
    """Returns C for a vector in which each lane has read its own element of `alias_set`."""
    table, address, vector_type = alias_set.objects[0], load.args[0], load.type.vector_name
    static_size, offsets = alias_set.size or table.size, emit_varying_offset(context, address)
    if (static_size or 0) < load.type.size:
        context.require_active_lane()
    size = static_size or (table.dynamic_size and emit_expression(context, table.dynamic_size).text)
    is_aligned = context.memory.get_alignment(address, load.alignment) == load.type.size
    if not size or not is_aligned or (table.element_size == 1 and load.type.size > 1):
        emit_load_check(context, load)
        return f"IODC_GATHER({vector_type}, {alias_set.name}, {offsets}, {EXECUTION_MASK})"
    terms = collect_terms(build_offset(context, address))
    varying_terms = [term for term in terms if is_varying(context, term[0])]
    uniform_offset = sum_terms([term for term in terms if term not in varying_terms])
    has_start = not isinstance(uniform_offset, ir.Const)
    start = emit_expression(context, uniform_offset).text if has_start else "-1"
    window_args = f"{vector_type}, {alias_set.name}, {size}, {start}, {offsets}, {EXECUTION_MASK}"
    # The next two methods read a copy that is made once per batch.
    can_copy = alias_set.addressing is Addressing.RELATIVE and not table.may_change
    if can_copy and len(varying_terms) == 1 and _get_row_capacity(static_size, varying_terms[0][1]):
        column_args = _emit_transposed_index(context, load, str(size), terms, *varying_terms)
        return f"IODC_COLUMN_LOOKUP({column_args}, IODC_OUTLINED_LOOKUP({window_args}))"
    emit_load_check(context, load)
    window_lookup, max_size = f"IODC_WINDOW_LOOKUP({window_args})", _MAX_REGISTER_TABLE_BYTES
    if not can_copy or (static_size or 0) > max_size:
        return window_lookup
    copy = f"{table.name}_padded"
    context.table_setup[copy] = [
        f"_Alignas(64) char {copy}[{max_size}];",
        f"if ({size} <= {max_size}) __builtin_memcpy({copy}, {alias_set.name}, {size});",
    ]
    return f"IODC_PERMUTE_LOOKUP({vector_type}, {copy}, {size}, {offsets}, {window_lookup})"


def _emit_transposed_index(
    context: EmitContext, load: ir.Op, size: str, terms: list[Term], varying_term: Term
) -> str:
    """Emits a transposed copy of the table, and the varying row and uniform column of `load`.

    Returns the first five arguments of `IODC_COLUMN_LOOKUP`. `size` is C for the table's size.
    """
    alias_set, (index, stride) = context.memory.get_alias_set(load.args[0]), varying_term
    table, vector_type = alias_set.objects[0], load.type.vector_name
    copy, row_count = f"{table.name}_by_{stride}", f"({size} + {stride - 1}) / {stride}"
    row_capacity = _get_row_capacity(table.size, stride)
    context.table_setup[copy] = [
        f"_Alignas(64) uint32_t {copy}[{stride // 4}][{row_capacity}];",
        f"if ({row_count} <= {row_capacity})",
        f"    iodc_transpose_table({copy}, sizeof *{copy}, {alias_set.name}, {size}, {stride});",
    ]
    context.definitions.append(f"IODC_DEFINE_OUTLINED_LOOKUP({vector_type})")
    # Whole rows in the constant part of the offset move from the column to the row.
    constants = (expr.value * factor for expr, factor in terms if isinstance(expr, ir.Const))
    first_row = sum(constants) // stride
    uniform_offset = sum_terms([term for term in terms if term != varying_term])
    offset = build_binary("-", uniform_offset, build_number(ir.I32, first_row * stride))
    column_value = emit_expression(context, build_cast(ir.U32, offset))
    column = context.emit_temporary("column", column_value).text
    index = build_binary("+", truncate_to_i32(index), build_number(ir.I32, first_row))
    row = context.emit_temporary("row", emit_expression(context, index)).text
    # The row is often loop-invariant where the whole offset is not, so it is tested first.
    full_row_count = f"IODC_SPLAT(iodc_u32, {size} / {stride})"
    past_rows_mask = f"IODC_COMPARE(iodc_u32, (iodc_u32){row}, >=, {full_row_count})"
    is_past_rows = f"iodc_any({EXECUTION_MASK} & {past_rows_mask})"
    is_past_columns = f"{column} > {stride - load.type.size}"
    with context.emit_block(f"if (__builtin_expect({is_past_columns} || {is_past_rows}, 0))"):
        emit_load_check(context, load)
    return f"{vector_type}, {copy}, {row_count}, {column}, {row}"


def _get_row_capacity(table_size: int | None, stride: int) -> int:
    """Returns the row count of a transposed copy, or 0 if the table should not be transposed."""
    if stride < 8 or stride % 4:
        return 0
    capacity = min(_MAX_TRANSPOSED_ROWS, _MAX_TRANSPOSED_BYTES // stride) // 32 * 32
    return capacity if table_size is None or stride < table_size <= capacity * stride else 0
