"""Emits the serial epilogue for several records in lockstep. `record_jamming` plans it."""

from collections.abc import Iterator
from contextlib import contextmanager
from textwrap import indent

from iodc_spark.codegen import ir
from iodc_spark.codegen.passes.liveness import find_assigned_variables, find_variables
from iodc_spark.codegen.passes.memory_layout import AliasSet
from iodc_spark.codegen.simd.control_flow import StatementEmitter
from iodc_spark.codegen.simd.divergence import DivergenceInfo
from iodc_spark.codegen.simd.emit_context import (
    EXECUTION_MASK,
    LANE,
    VALID_LANES,
    EmitContext,
    sort_variables,
)
from iodc_spark.codegen.simd.scalarization import emit_lane_array

_RECORD_COUNT = 4
_RECORD = "iodc_record"
_FOR_EACH_RECORD = f"for (int {_RECORD} = 0; {_RECORD} < {_RECORD_COUNT}; {_RECORD}++)"


def emit_jammed_epilogue(context: EmitContext, epilogue: ir.SerialEpilogue) -> None:
    """Runs `epilogue` for most records of an unkeyed reduce, and marks their lanes as not valid."""
    plan = context.jammed_epilogue
    assert plan
    live_variables = sort_variables(context.liveness.live_in[epilogue])
    if context.varying_variables & {*live_variables} - plan.record_variables:
        return  # a variable that is later a counter
    alias_sets = _find_alias_sets(context, epilogue.body)
    parameters, arguments, gathers = [], [], []
    for var in live_variables:
        value = context.get_variable(var)
        if var not in plan.record_variables:  # a counter, which starts at a constant
            parameters.append(f"{var.type.c_name} {var.name}")
            arguments.append(value.text)
            continue
        parameters.append(f"{var.type.c_name} *__restrict {var.name}_all")
        arguments.append(f"{var.name}_all")
        context.emit_line(f"{var.type.c_name} {var.name}_all[{_RECORD_COUNT}];")
        gathers.append(f"{var.name}_all[{_RECORD}] = {emit_lane_array(context, value)}[{LANE}];")
    for alias_set in alias_sets:
        name, obj = alias_set.name, alias_set.objects[0]
        if not alias_set.is_arena:
            is_state = obj.storage is ir.Storage.STATE
            parameters.append(f"char *__restrict {name}")
            arguments.append(f"{obj.name}_rows[0]" if is_state else name)
            continue
        parameters.append(f"char **__restrict {name}_all")
        arguments.append(f"{name}_all")
        context.emit_line(f"char *{name}_all[{_RECORD_COUNT}];")
        gathers += _format_record_address(context, alias_set)
    active_lanes = f"(iodc_movemask({EXECUTION_MASK}) & {VALID_LANES})"
    has_enough = f"__builtin_popcountll{active_lanes} >= {_RECORD_COUNT}"
    with context.emit_block(f"while (!iodc_frame_->groups && {has_enough})"):
        with context.emit_block(f"IODC_SCALAR_LOOP {_FOR_EACH_RECORD}"):
            context.emit_line(f"int {LANE} = __builtin_ctzll{active_lanes};")
            for line in (f"{VALID_LANES} &= ~(1ull << {LANE});", *gathers):
                context.emit_line(line)
        context.emit_line(f"iodc_run_jammed_epilogue({', '.join(arguments)});")

    analyses = context.memory, context.ranges, context.liveness, DivergenceInfo()
    body_context = EmitContext(*analyses, is_scalar=True, jammed_epilogue=plan)
    for var in sort_variables(plan.record_variables - {*live_variables}):
        body_context.emit_line(f"{var.type.c_name} {var.name}_all[{_RECORD_COUNT}] = {{0}};")
    _JammedEmitter(body_context).emit_body(epilogue.body)
    for var in {*live_variables} - plan.record_variables:
        body_context.declared_types.pop(var.name, None)
    body = indent("\n".join(body_context.format_body()), "    ")
    header = f"static void iodc_run_jammed_epilogue({', '.join(parameters)})"
    context.definitions.append(f"{header} {{\n{body}\n}}")


def _find_alias_sets(context: EmitContext, body: ir.Body) -> list[AliasSet]:
    return list(dict.fromkeys(alias_set for alias_set, _ in context.memory.find_accesses(body)))


def _format_record_address(context: EmitContext, arena: AliasSet) -> list[str]:
    """Returns C that points the current record at a contiguous copy of its part of `arena`."""
    name, address = arena.name, f"{arena.name}_all[{_RECORD}]"
    if not arena.is_local:
        return [f"{address} = {arena.objects[0].name}_rows[{LANE}];"]
    context.emit_line(f"_Alignas(64) char {name}_copies[{_RECORD_COUNT}][{arena.size}];")
    return [
        f"{address} = {name}_copies[{_RECORD}];",
        f"iodc_copy_from_lane({address}, {name}, {name}_used, {arena.interleave_size}, {LANE});",
    ]


class _JammedEmitter(StatementEmitter):
    """Wraps each segment in a loop over the records, which the compiler unrolls."""

    def emit_body(self, body: ir.Body) -> bool:
        plan, index = self._context.jammed_epilogue, 0
        assert plan
        while index < len(body):
            if segment := plan.segments.get(body[index]):
                with self._repeat_for_records(segment, plan.record_variables):
                    super().emit_body(segment)
            elif not super().emit_body(body[index : index + 1]):
                return False
            index += len(segment) if segment else 1
        return True

    @contextmanager
    def _repeat_for_records(self, segment: ir.Body, variables: set[ir.Var]) -> Iterator[None]:
        context = self._context
        used = find_variables(*(*ir.get_operands(node) for node in segment))
        with context.emit_block(f"IODC_UNROLL {_FOR_EACH_RECORD}"):
            for arena in (each for each in _find_alias_sets(context, segment) if each.is_arena):
                context.emit_line(f"char *{arena.name} = {arena.name}_all[{_RECORD}];")
            for var in sort_variables(used & variables):
                context.emit_line(f"{context.get_variable(var).text} = {var.name}_all[{_RECORD}];")
            yield
            for var in sort_variables(find_assigned_variables(segment) & variables):
                context.emit_line(f"{var.name}_all[{_RECORD}] = {var.name};")
