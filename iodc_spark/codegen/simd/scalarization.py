"""Emits the code that runs one lane at a time: scalar calls, and the serial epilogue's call."""

from textwrap import indent

from iodc_spark.codegen import ir
from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.codegen.passes.memory_layout import Addressing, AliasSet
from iodc_spark.codegen.simd.addressing import emit_uniform_offset
from iodc_spark.codegen.simd.emit_context import (
    EXECUTION_MASK,
    LANE,
    VALID_LANES,
    EmitContext,
    sort_variables,
)
from iodc_spark.codegen.simd.expressions import emit_expression, is_varying
from iodc_spark.codegen.simd.operators import CValue


def emit_call(context: EmitContext, call: ir.Call) -> None:
    """Emits `call` once if its arguments are uniform, and otherwise once per active lane."""
    if call.is_vector:
        _emit_vector_call(context, call)
        return
    pointers = (arg for arg in call.args if arg.type is ir.POINTER)
    alias_sets = dict.fromkeys(map(context.memory.get_alias_set, pointers))
    arenas = [alias_set for alias_set in alias_sets if alias_set.is_arena and not context.is_scalar]
    is_uniform = not arenas and not any(is_varying(context, arg) for arg in call.args)
    if call.has_vector_fast_path and call.result and not is_uniform:
        _emit_libm_call(context, call, call.result)
        return
    args = [_emit_argument(context, arg) for arg in call.args]
    # The parentheses prevent a second expansion of a function that is also a macro, such as `pow`.
    function = call.function if call.function.startswith("__") else f"({call.function})"
    text = f"{function}({', '.join(args)})"
    if is_uniform and call.result:
        context.emit_assignment(call.result, CValue(text, call.result.type))
        return
    if is_uniform:
        context.emit_line(f"{text};")
        return
    context.notes.append(f"{call.location}: {call.reason}")
    copied_arenas = [arena for arena in arenas if not _is_single_column(arena)]
    if any(obj.size is None for arena in copied_arenas for obj in arena.objects):
        raise VectorizationError(
            f"{call.location}: `{call.function}` is passed a dynamically sized array;"
            " give the array a constant size"
        )
    context.divergence.varying_arenas.update(copied_arenas)
    lane_bits = _format_active_lane_bits(context)
    if call.result:
        results = context.create_name("results")
        context.emit_line(f"{call.result.type.c_name} {results}[IODC_LANES] = {{0}};")
        text = f"{results}[{LANE}] = {text}"
    with context.emit_block(f"IODC_FOR_ACTIVE({lane_bits})"):
        _emit_call_on_copies(context, text, copied_arenas)
    if call.result:
        context.emit_assignment(call.result, load_lane_array(call.result.type, results))


def _emit_libm_call(context: EmitContext, call: ir.Call, result: ir.Var) -> None:
    """Emits one call of `native/libm/` for all active lanes."""
    args = ", ".join(emit_expression(context, arg).vector_text for arg in call.args)
    function, lane_bits = f"iodc_libm_{call.function}", _format_active_lane_bits(context)
    text = f"IODC_CALL_LIBM({result.type.vector_name}, {function}, {lane_bits}, {args})"
    context.emit_assignment(result, CValue(text, result.type, is_varying=True))


def _emit_vector_call(context: EmitContext, call: ir.Call) -> None:
    """Emits a call that takes the batch and the group, and for a pointer, all lanes' arrays."""
    assert call.result
    args = ["iodc_slots", "iodc_group"]
    for arg in call.args:
        assert not is_varying(context, arg)
        if arg.type is ir.POINTER:
            context.divergence.varying_arenas.add(arena := context.memory.get_alias_set(arg))
            args.append(f"{arena.name} + ({emit_uniform_offset(context, arg, 1)}) * IODC_LANES")
        else:
            args.append(emit_expression(context, arg).text)
    text = f"{call.function}({', '.join(args)})"
    context.emit_assignment(call.result, CValue(text, call.result.type, is_varying=True))


def _emit_call_on_copies(context: EmitContext, call_text: str, arenas: list[AliasSet]) -> None:
    """Emits one lane's call on contiguous copies of `arenas`, with a canary after each object."""
    for arena in arenas:
        _emit_lane_copy(context, arena, str(arena.size))
    canaries = [
        f"{arena.name}_copy + {arena.offsets[obj] + context.memory.capacities[obj]}"
        for arena in arenas
        for obj in arena.objects
    ]
    for canary in canaries:
        context.emit_line(f"iodc_set_canary({canary});")
    context.emit_line(f"{call_text};")
    for canary in canaries:
        context.emit_line(f"if (!iodc_is_canary_intact({canary})) {context.format_fallback()};")
    for arena in arenas:
        name, size, step = arena.name, arena.size, arena.interleave_size
        context.emit_line(f"iodc_copy_to_lane({name}, {name}_copy, {size}, {step}, {LANE});")
        if arena in context.divergence.epilogue_arenas:
            context.emit_line(f"{name}_used = {size};")


def emit_epilogue(
    context: EmitContext, epilogue: ir.SerialEpilogue, body_context: EmitContext
) -> None:
    """Defines `iodc_run_epilogue`, and calls it for each active record in order.

    `body_context` is the scalar context in which `epilogue.body` has been emitted.
    """
    statements = ir.walk_statements(epilogue.body)
    exprs = (*ir.walk_expressions(*ir.get_operands(statement)) for statement in statements)
    alias_sets = dict.fromkeys(
        context.memory.get_alias_set(expr) for expr in exprs if expr.type is ir.POINTER
    )
    arguments = {}  # by the declaration of the parameter
    for var in sort_variables(context.liveness.live_in[epilogue]):
        value = context.get_variable(var)
        arguments[f"{var.type.c_name} {var.name}"] = _emit_lane_value(context, value)
        body_context.declared_types.pop(var.name, None)
    lane_bits = f"{_format_active_lane_bits(context)} & {VALID_LANES}"
    with context.emit_block(f"IODC_FOR_ACTIVE({lane_bits})"):
        for alias_set in alias_sets:
            arguments |= _emit_memory_arguments(context, alias_set)
        _emit_state_update(context, f"iodc_run_epilogue({', '.join(arguments.values())});")
    context.has_updated_state = True
    body, parameters = indent("\n".join(body_context.format_body()), "    "), ", ".join(arguments)
    # It is a function because only on parameters does every compiler honor `restrict`.
    context.definitions.append(f"static void iodc_run_epilogue({parameters}) {{\n{body}\n}}")


def _emit_state_update(context: EmitContext, call_text: str) -> None:
    """Emits `call_text` with an overrun check, which protects the states of adjacent keys."""
    fingerprints = {}
    for state in context.state_slots:
        array = f"{_format_lane_address(state)}, {state.name}_size, {state.element_size}"
        fingerprints[state] = f"(iodc_frame_->groups ? iodc_hash_neighbors({array}) : 0)"
        context.emit_line(f"uint64_t {state.name}_neighbors = {fingerprints[state]};")
    context.emit_line(call_text)
    for state, slot_index in context.state_slots.items():
        context.emit_line(f"if ({state.name}_neighbors != {fingerprints[state]})")
        context.emit_line(f"    iodc_report_overrun(iodc_frame_, {slot_index});")


def _emit_memory_arguments(context: EmitContext, alias_set: AliasSet) -> dict[str, str]:
    """Returns the arguments through which the epilogue reaches `alias_set`, by parameter."""
    if alias_set.addressing is Addressing.ABSOLUTE:
        objects = (obj for obj in alias_set.objects if obj.base_address)
        return {f"char *{obj.name}_address": _format_lane_address(obj) for obj in objects}
    name, parameter = alias_set.name, f"char *__restrict {alias_set.name}"
    if not alias_set.is_arena or _is_single_column(alias_set):
        return {parameter: _format_lane_address(alias_set.objects[0])}
    context.divergence.epilogue_arenas.add(alias_set)
    context.divergence.varying_arenas.add(alias_set)
    size = f"{name}_used" if alias_set.is_local else str(alias_set.size)
    _emit_lane_copy(context, alias_set, size)
    return {parameter: f"{name}_copy"}


def _emit_lane_copy(context: EmitContext, arena: AliasSet, size: str) -> None:
    """Emits a contiguous copy of the current lane's first `size` bytes in `arena`."""
    name, step = arena.name, arena.interleave_size
    context.emit_line(f"_Alignas(64) char {name}_copy[{arena.size}];")
    context.emit_line(f"iodc_copy_from_lane({name}_copy, {name}, {size}, {step}, {LANE});")


def _emit_argument(context: EmitContext, arg: ir.Expr) -> str:
    """Returns C for the current lane's `arg`. A pointer becomes a machine address."""
    text = _emit_lane_value(context, emit_expression(context, arg))
    if arg.type is not ir.POINTER:
        return text
    alias_set = context.memory.get_alias_set(arg)
    if alias_set.addressing is Addressing.ABSOLUTE:
        return f"(void *){text}"
    base = alias_set.name
    if alias_set.is_arena and not context.is_scalar:
        is_column = _is_single_column(alias_set)
        base = _format_lane_address(alias_set.objects[0]) if is_column else f"{base}_copy"
    return f"iodc_resolve_pointer({base}, {text})"


def _emit_lane_value(context: EmitContext, value: CValue) -> str:
    return f"{emit_lane_array(context, value)}[{LANE}]" if value.is_varying else value.text


def _format_lane_address(obj: ir.MemoryObject) -> str:
    """Returns C for the address of the current lane's `obj`, outside any arena."""
    is_uniform = obj.storage is ir.Storage.UNIFORM
    return f"(char *)({obj.base_address})" if is_uniform else f"{obj.name}_rows[{LANE}]"


def _format_active_lane_bits(context: EmitContext) -> str:
    may_be_partial = context.reconvergence_stack or context.can_retry
    return f"iodc_movemask({EXECUTION_MASK})" if may_be_partial else "IODC_ALL_BITS"


def _is_single_column(alias_set: AliasSet) -> bool:
    """Scalar code reads such a set from the batch, so it needs no copy."""
    return [obj.storage for obj in alias_set.objects] == [ir.Storage.COLUMN]


def emit_lane_array(context: EmitContext, value: CValue) -> str:
    """Stores `value` in a new C array with one element per lane, and returns the array's name."""
    name = context.create_name("lane_values")
    if value.type is ir.BOOL:
        value = CValue(f"iodc_mask_to_bytes({value.vector_text})", ir.U8, is_varying=True)
    context.emit_line(f"{value.type.c_name} {name}[IODC_LANES];")
    context.emit_line(f"IODC_VECTOR_AT({value.type.vector_name}, {name}) = {value.vector_text};")
    return name


def load_lane_array(value_type: ir.ScalarType, name: str) -> CValue:
    """Returns the C array `name`, which has one element per lane, as a vector."""
    if value_type is ir.BOOL:
        return CValue(f"iodc_bytes_to_mask(IODC_VECTOR_AT(iodc_u8, {name}))", ir.BOOL, True)
    return CValue(f"IODC_VECTOR_AT({value_type.vector_name}, {name})", value_type, is_varying=True)
