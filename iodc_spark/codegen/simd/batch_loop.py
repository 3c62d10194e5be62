"""Emits the SIMD batch loop, which groups rows, transposes them into lanes and stores results."""

from textwrap import indent

from iodc_spark.codegen import ir
from iodc_spark.codegen.passes.memory_layout import Addressing
from iodc_spark.codegen.simd.control_flow import StatementEmitter
from iodc_spark.codegen.simd.emit_context import (
    EXECUTION_MASK,
    FALLBACK_LABEL,
    LANE,
    RETAINED_LANES,
    RETRY_LABEL,
    VALID_LANES,
    EmitContext,
)
from iodc_spark.codegen.simd.operators import CValue, format_blend
from iodc_spark.codegen.simd.regrouping import choose_sort_input
from iodc_spark.codegen.simd.scalarization import emit_lane_array, load_lane_array
from iodc_spark.model.layout import Form, Layout, ResumedSlot, Role, Slot, Specialization

_LOOP_TEMPLATE = """\
#define IODC_LANES {lane_count}
{macros}#include <{header}>

{definitions}
static void iodc_simd_loop(iodc_frame *iodc_frame_, int64_t iodc_begin, int64_t iodc_end) {{
    iodc_slot *iodc_slots = iodc_frame_->slots;
{setup}
    iodc_row_queue iodc_queue;
    iodc_init_queue(&iodc_queue, iodc_begin, iodc_end, {sort_slot});
    for (iodc_lane_group iodc_group; (iodc_group = iodc_next_group(&iodc_queue, {keys})).count_;) {{
{group_body}
        continue;
    {fallback_label}:
        {fallback}
    }}
}}
"""
_ROW = f"iodc_group.first_ + iodc_group.rows_[{LANE}]"
_FOR_EACH_LANE = f"for (int {LANE} = 0; {LANE} < IODC_LANES; {LANE}++)"
_FOR_EACH_RECORD = f"for (int {LANE} = 0; {LANE} < iodc_group.count_; {LANE}++)"


class BatchLoopEmitter:
    """One emission pass over `function`, with the code that moves its slots' data."""

    def __init__(self, context: EmitContext, function: ir.KernelFunction, layout: Layout) -> None:
        self._context, self._function, self._layout = context, function, layout
        self._slots = [(slot, f"iodc_slots[{index}]") for index, slot in enumerate(layout.slots)]
        self._setup: list[str] = []  # runs once per batch
        self._growing_slots = [c_slot for slot, c_slot in self._slots if slot.form is Form.GROWING]
        self._windows = f"iodc_windows, {len(self._growing_slots)}, iodc_group"

    def emit_loop(
        self, lane_count: int, specialization: Specialization, header: str = "iodc_lanes.h"
    ) -> tuple[str, list[str]]:
        """Returns the definition of `iodc_simd_loop`, and the notes on scalarized calls."""
        context, function = self._context, self._function
        fallback = "iodc_run_scalar_fallback(iodc_frame_, iodc_group);"
        if context.can_retry:
            fallback = self._format_group_end("IODC_ALL_BITS")
            self._setup.append(f"iodc_output_window iodc_windows[{len(self._growing_slots) or 1}];")
            for index, c_slot in enumerate(self._growing_slots):
                self._setup.append(
                    f"iodc_open_window(iodc_windows + {index}, &{c_slot}, iodc_begin);"
                )
        sort_keys = self._list_sort_keys(specialization)
        context.can_regroup = self._may_reorder_rows() and not (sort_keys or context.can_retry)
        self._emit_group_body()
        macros, sort_slot = self._plan_regrouping()
        # Memory that lives for one group only is easier for a compiler to keep in registers.
        setup, group_arenas = self._setup, []
        for alias_set in context.memory.alias_sets:
            name, first = alias_set.name, alias_set.objects[0]
            if context.is_interleaved(alias_set):
                group_arenas.append(f"_Alignas(64) char {name}[{alias_set.size} * IODC_LANES];")
            elif alias_set.is_arena:
                setup.append(f"_Alignas(64) char {name}[{alias_set.size}];")
            elif (alias_set.addressing, first.storage) == (Addressing.RELATIVE, ir.Storage.UNIFORM):
                setup.append(f"char *{name} = (char *)({first.base_address});")
        setup += [*lines for lines in context.table_setup.values()]
        definitions = dict.fromkeys([*function.table_definitions, *context.definitions])
        text = _LOOP_TEMPLATE.format(
            lane_count=lane_count,
            macros="".join(f"#define {macro}\n" for macro in macros),
            header=header,
            definitions="".join(f"{definition}\n" for definition in definitions),
            setup=indent("\n".join(setup), "    "),
            keys=", ".join([*sort_keys, "0", "0"][:2]),
            group_body=indent("\n".join(group_arenas + context.format_body()), " " * 8),
            fallback_label=FALLBACK_LABEL,
            fallback=fallback,
            sort_slot="0" if sort_slot is None else f"iodc_slots + {sort_slot}",
        )
        return text, context.notes

    def _plan_regrouping(self) -> tuple[list[str], int | None]:
        """Returns the macros that configure `groups.h`, and the scalar slot to sort rows by."""
        context, function = self._context, self._function
        if not context.can_regroup:
            return [], function.trip_count_slot
        macros = ["IODC_DEFERS_ROWS"] * context.has_deferral_test
        name = choose_sort_input(context, function)
        for index, slot in enumerate(self._layout.slots):
            if slot.name == name and slot.role is Role.COLUMN:
                return [*macros, f"IODC_SORT_KEY {function.inputs[slot.name].type.c_name}"], index
        return macros, None

    def _emit_group_body(self) -> None:
        context = self._context
        context.emit_line(f"if (iodc_group.count_ < IODC_MIN_GROUP_SIZE) goto {FALLBACK_LABEL};")
        if context.can_retry:
            context.emit_line(f"iodc_mask {RETAINED_LANES} = IODC_MASK_ALL;")
            context.emit_line("iodc_group_progress iodc_progress = iodc_begin_group(&iodc_queue);")
            context.emit_line(f"{RETRY_LABEL}:")
            may_retry = f"iodc_may_retry({RETAINED_LANES}, iodc_progress.attempt_count_++)"
            context.emit_line(f"if (!{may_retry}) goto {FALLBACK_LABEL};")
        for index, (slot, c_slot) in enumerate(self._slots):
            self._emit_input(slot, c_slot)
            if slot.role is Role.STATE:
                context.state_slots[self._function.objects[slot.name]] = index
        initial_mask = RETAINED_LANES if context.can_retry else "IODC_MASK_ALL"
        context.emit_line(f"iodc_mask {EXECUTION_MASK} = {initial_mask};")
        if self._layout.is_reduction:
            valid_lanes = "IODC_ALL_BITS >> (IODC_LANES - iodc_group.count_)"
            context.emit_line(f"uint64_t {VALID_LANES} = {valid_lanes};")
        for alias_set in context.memory.alias_sets:
            if alias_set in context.divergence.epilogue_arenas:
                context.emit_line(f"int64_t {alias_set.name}_used = 0;")
        context.emit_line("")
        if (
            StatementEmitter(context).emit_body(self._function.body)
            and not self._layout.is_reduction
        ):
            context.emit_line("")
            self._emit_results()
        if context.has_deferral_test and not context.can_retry:
            context.lines[:0] = (
                "iodc_group_progress iodc_progress = iodc_begin_group(&iodc_queue);",
                f"{RETRY_LABEL}:",
                "iodc_group = iodc_remove_deferred_rows(&iodc_queue, iodc_group, &iodc_progress);",
            )
            context.emit_line(
                "iodc_end_group(&iodc_queue, iodc_group, iodc_progress, IODC_MASK_ALL);"
            )

    def _may_reorder_rows(self) -> bool:
        # A branch that falls back may have side effects, so it must see the rows in order.
        return not self._layout.needs_row_order and not any(
            isinstance(node, ir.ScalarFallback) and node.reason
            for node in ir.walk_statements(self._function.body)
        )

    def _list_sort_keys(self, specialization: Specialization) -> list[str]:
        """Returns C for the offsets of the ragged columns, if rows may be sorted by length."""
        if not self._may_reorder_rows():
            return []
        ragged_slots = self._layout.get_sort_columns(specialization)
        return [f"{c_slot}.offsets" for slot, c_slot in self._slots if slot in ragged_slots]

    def _emit_input(self, slot: Slot, c_slot: str) -> None:
        """Initializes the variable and the object of `slot`, whose C expression is `c_slot`."""
        context = self._context
        var, obj = self._function.inputs.get(slot.name), self._function.objects.get(slot.name)
        if context.can_retry and slot.role is Role.COLUMN:
            return  # a lanes form reads the batch through vector calls, and only sorts by these
        if obj is None and var and slot.role is Role.CONSTANT:
            context.emit_assignment(var, CValue(f"*({var.type.c_name} *){c_slot}.values", var.type))
        elif obj is None and var:
            name, size = context.create_name(slot.name), var.type.size
            context.emit_line(f"{var.type.c_name} {name}[IODC_LANES];")
            context.emit_line(f"iodc_load_column({name}, {c_slot}.values, {size}, iodc_group);")
            context.emit_assignment(var, load_lane_array(var.type, name))
        elif obj and slot.form is Form.STRINGS:
            self._emit_strings(obj, c_slot)
        elif obj and slot.role is Role.COLUMN:
            self._emit_array_column(obj, c_slot, var)
        elif obj:
            self._emit_fixed_length_array(slot, obj, c_slot)
            if var:
                context.emit_assignment(var, CValue(f"{c_slot}.length", var.type))

    def _emit_strings(self, obj: ir.MemoryObject, c_slot: str) -> None:
        context, name = self._context, obj.name
        if obj.storage is ir.Storage.UNIFORM:
            self._setup.append(f"iodc_strings {name}[] = {{iodc_strings_at(&{c_slot}, 0)}};")
            return
        context.emit_line(f"iodc_strings {name}[IODC_LANES];")
        context.emit_line(f"char *{name}_rows[IODC_LANES];")
        with context.emit_block(_FOR_EACH_LANE):
            context.emit_line(f"{name}[{LANE}] = iodc_strings_at(&{c_slot}, {_ROW});")
            context.emit_line(f"{name}_rows[{LANE}] = (char *)&{name}[{LANE}];")

    def _emit_array_column(self, obj: ir.MemoryObject, c_slot: str, length: ir.Var | None) -> None:
        context, name, element_size = self._context, obj.name, obj.element_size
        context.emit_line(f"char *{name}_rows[IODC_LANES];")
        context.emit_line(f"int32_t {name}_lengths[IODC_LANES];")
        arguments = f"{name}_rows, {name}_lengths, &{c_slot}, {element_size}, iodc_group"
        max_size = f"iodc_locate_rows({arguments})"
        size = max_size if obj.size is None else f"({max_size}, {obj.size})"
        context.emit_line(f"int64_t {name}_size = {size};")
        if obj.size is None:
            self._emit_capacity_check(obj)
        if length:
            context.emit_assignment(length, load_lane_array(length.type, f"{name}_lengths"))
        if context.memory.get_alias_set(ir.Address(obj)).is_arena:
            start, step = self._locate_in_arena(obj)
            context.definitions.append(f"IODC_DEFINE_TRANSPOSE({step})")
            end = f"(char *){c_slot}.values + {c_slot}.offsets[iodc_end] * {element_size}"
            context.emit_line(f"iodc_transpose{step}({start}, {name}_rows, {name}_size, {end});")

    def _emit_fixed_length_array(self, slot: Slot, obj: ir.MemoryObject, c_slot: str) -> None:
        """Sets up a constant, a state or an output, which has the same length for every record."""
        context, name, values = self._context, obj.name, f"(char *){c_slot}.values"
        size = f"{c_slot}.length * {obj.element_size}" if obj.size is None else obj.size
        self._setup.append(f"const int64_t {name}_size = {size};")
        if slot.role is Role.CONSTANT:
            self._setup.append(f"char *{name} = {c_slot}.values;")
        if slot.role is Role.STATE:
            state_index = f"(iodc_frame_->groups ? iodc_frame_->groups[{_ROW}] : 0)"
            context.emit_line(f"char *{name}_rows[IODC_LANES];")
            context.emit_line(_FOR_EACH_LANE)
            context.emit_line(f"    {name}_rows[{LANE}] = {values} + {state_index} * {name}_size;")
        elif obj.size is None or obj.size >= 2**31:
            self._emit_capacity_check(obj)
        if isinstance(slot, ResumedSlot):
            start, step = self._locate_in_arena(obj)
            arguments = f"{start}, {values} + ({_ROW}) * {name}_size, {name}_size, {step}, {LANE}"
            context.emit_line(f"{_FOR_EACH_LANE} iodc_copy_to_lane({arguments});")
        elif slot.role is Role.OUTPUT and not context.can_retry:  # a lanes form writes it all
            start, _ = self._locate_in_arena(obj)
            context.emit_line(f"__builtin_memset({start}, 0, {name}_size * IODC_LANES);")

    def _emit_capacity_check(self, obj: ir.MemoryObject) -> None:
        capacity = self._context.memory.capacities.get(obj, "INT32_MAX")
        self._context.emit_line(f"if ({obj.name}_size > {capacity}) goto {FALLBACK_LABEL};")

    def _locate_in_arena(self, obj: ir.MemoryObject) -> tuple[str, int]:
        """Returns C for the address of `obj` in its arena, and the arena's interleave size."""
        arena = self._context.memory.get_alias_set(ir.Address(obj))
        offset = arena.offsets[obj]
        address = f"{arena.name} + {offset} * IODC_LANES" if offset else arena.name
        return address, arena.interleave_size

    def _emit_results(self) -> None:
        context, function, nulls = self._context, self._function, None
        if function.null_flag:
            nulls = emit_lane_array(context, context.get_variable(function.null_flag))
            context.emit_line(f"{_FOR_EACH_RECORD} iodc_frame_->nulls[{_ROW}] |= {nulls}[{LANE}];")
        if function.rerun_flag:
            reruns = context.get_variable(function.rerun_flag).vector_text
            context.emit_line(f"{RETAINED_LANES} &= ~{reruns};")
        arrays = []
        for slot, c_slot in self._slots:
            if slot.parameter.const:
                continue
            var, obj = function.results.get(slot.name), function.objects.get(slot.name)
            values = self._emit_result_array(var) if var else None
            if var and not obj:
                arguments = f"{c_slot}.values, {values}, {var.type.size}, iodc_group"
                context.emit_line(f"iodc_store_column({arguments});")
            elif obj and slot.role is Role.OUTPUT:
                arrays.append((obj, c_slot, values))
        if arrays and context.can_retry:
            lane_bits = f"iodc_movemask({RETAINED_LANES}) & iodc_get_record_bits(iodc_group)"
            with context.emit_block(f"IODC_FOR_ACTIVE({lane_bits})"):
                context.emit_line(f"iodc_begin_outputs({self._windows}, {LANE});")
                for obj, c_slot, lengths in arrays:
                    with context.emit_block(""):
                        self._emit_array_output(obj, c_slot, lengths, nulls)
                context.emit_line(f"iodc_end_outputs({self._windows}, {LANE});")
        for obj, c_slot, lengths in () if context.can_retry else arrays:
            with context.emit_block(_FOR_EACH_RECORD):
                self._emit_array_output(obj, c_slot, lengths, nulls)
        if context.can_retry:
            rerun_bits = f"iodc_end_group(&iodc_queue, iodc_group, iodc_progress, {RETAINED_LANES})"
            context.emit_line(self._format_group_end(rerun_bits))

    def _format_group_end(self, rerun_bits: str) -> str:
        return f"iodc_finish_group(iodc_frame_, &iodc_queue, {self._windows}, {rerun_bits});"

    def _emit_result_array(self, var: ir.Var) -> str:
        """Returns an array of each lane's `var`. The scalar loop expects zeros for its records."""
        context, value = self._context, self._context.get_variable(var)
        if context.can_retry:
            blend = format_blend(RETAINED_LANES, value, CValue("0", var.type))
            value = CValue(blend, var.type, is_varying=True)
        return emit_lane_array(context, value)

    def _emit_array_output(
        self, obj: ir.MemoryObject, c_slot: str, lengths: str | None, nulls: str | None
    ) -> None:
        """Copies one record's array to the batch. `lengths` is given for a growing output."""
        size = f"{obj.name}_size"
        row = f"(char *){c_slot}.values + ({_ROW}) * {size}"
        if lengths:
            length = f"{nulls}[{LANE}] ? 0 : {lengths}[{LANE}]" if nulls else f"{lengths}[{LANE}]"
            self._context.emit_line(f"int64_t iodc_length = {length};")
            row = f"iodc_reserve_row(&{c_slot}, {_ROW}, iodc_length, {obj.element_size})"
            size = f"iodc_length * {obj.element_size}"
        start, step = self._locate_in_arena(obj)
        self._context.emit_line(f"iodc_copy_from_lane({row}, {start}, {size}, {step}, {LANE});")
