"""Assigns a role to each parameter of a C kernel, and builds the kernel's layout."""

import difflib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from iodc_spark.api.binding import Out, State, bind_result
from iodc_spark.api.constants import convert_constant
from iodc_spark.errors import KernelError
from iodc_spark.model.kernel_spec import Buffers, CSource
from iodc_spark.model.kernel_values import KernelValues
from iodc_spark.model.layout import (
    MERGES,
    RESULT,
    STRINGS,
    Declaration,
    Form,
    Layout,
    Parameter,
    Role,
    Signature,
    Slot,
)
from iodc_spark.model.value_description import find_slot_companions, is_length_parameter
from iodc_spark.model.value_tree import ValueKind

# By parameter name: its declared slot, and the data of its slots in a call frame.
ParameterBindings = dict[str, tuple[Slot, dict[str, Buffers]]]


def _create_default_slots(signature: Signature) -> dict[str, Slot]:
    """Returns a slot for each parameter but a `v_len`. It is an output if it is writable."""
    parameters_by_name = {parameter.name: parameter for parameter in signature.parameters}
    slots, length_names = {}, set()
    for parameter in sorted(signature.parameters, key=lambda parameter: len(parameter.name)):
        if parameter.name in length_names:
            continue
        length = parameters_by_name.get(f"{parameter.name}_len")
        if length and is_length_parameter(parameter, length):
            length_names.add(length.name)
        else:
            length = None
        role = Role.OUTPUT if parameter.pointer and not parameter.const else Role.COLUMN
        form = Form.ARRAY if parameter.pointer else Form.SCALAR
        if parameter.element == STRINGS:
            form = Form.STRINGS
        elif length and length.pointer:
            form = Form.GROWING
        slots[parameter.name] = Slot(parameter, role, form, length)
    return {name: slots[name] for name in parameters_by_name if name in slots}


def declare_slots(signature: Signature, bindings: ParameterBindings) -> list[Slot]:
    """Returns the slot of each parameter that is neither a length nor an unbound companion."""
    slots, unbound = _create_default_slots(signature), {}
    for name, slot in slots.items():
        if name in bindings:
            slots[name] = bindings[name][0]
        elif slot.form is Form.ARRAY:
            slots[name] = replace(slot, role=Role.COLUMN)
        if name not in bindings and not slot.length:
            unbound[name] = slot.parameter
    for name in sorted(slots, key=len):
        for companion in (
            find_slot_companions(slots[name], unbound).values() if name in slots else ()
        ):
            del slots[companion.name]
    return list(slots.values())


def bind_parameters(
    source: CSource, signature: Signature, bindings: ParameterBindings, values: Mapping[str, Any]
) -> ParameterBindings:
    """Returns `bindings` with each entry of `values`. Raises `KernelError` if one is invalid."""
    slots, bindings, constant_names = _create_default_slots(signature), dict(bindings), []
    for name, value in values.items():
        if name not in slots:
            reason = _describe_unknown_parameter(name, signature, slots)
            raise KernelError(f"kernel {signature.function}: {reason}")
        slot, error_prefix = slots[name], f"kernel {signature.function}: `{slots[name].parameter}`"
        if isinstance(value, Out | State):
            slot, buffers = bind_result(slot, value, error_prefix)
            _check_merge(source, slot, error_prefix)
            bindings[name] = slot, {name: buffers}
        elif slot.role is Role.OUTPUT and slot.form is not Form.ARRAY:
            raise KernelError(
                f"{error_prefix} is a variable-length result, so it cannot take a constant."
            )
        else:
            bindings[name] = replace(slot, role=Role.CONSTANT), {}
            constant_names.append(name)
    # A constant's tree depends on which of its companions are bound.
    declaration = Declaration(signature, tuple(declare_slots(signature, bindings)))
    trees = {value.name: value for value in KernelValues(declaration).roots}
    for name in constant_names:
        slot = bindings[name][0]
        bindings[name] = slot, convert_constant(signature.function, slot, trees[name], values[name])
    return bindings


def _check_merge(source: CSource, slot: Slot, error_prefix: str) -> None:
    if slot.merge and slot.merge not in MERGES and source.merges.get(slot.merge) != slot.element:
        raise KernelError(
            f"{error_prefix}: {source.units[0]} must define `void {slot.merge}"
            f"({slot.element} *into, const {slot.element} *from, int64_t n)`."
        )


def _describe_unknown_parameter(name: str, signature: Signature, slots: Mapping[str, Slot]) -> str:
    if any(parameter.name == name for parameter in signature.parameters):
        return f"`{name}` is filled in from `{name.removesuffix('_len')}`, and cannot be bound."
    close_matches = difflib.get_close_matches(name, slots, 1)
    hint = f" Did you mean `{close_matches[0]}`?" if close_matches else ""
    return f"there is no parameter `{name}` in `{signature}`.{hint}"


def build_layout(
    source: CSource, signature: Signature, bindings: ParameterBindings
) -> tuple[Layout, dict[str, Buffers]]:
    """Returns the kernel's layout, and the buffers of its constants, states and fixed outputs.

    Raises `KernelError` if the kernel cannot be called with these `bindings`.
    """
    slots = [_make_const_if_read_only(source, slot) for slot in declare_slots(signature, bindings)]
    if signature.returns:
        name = f"{RESULT}_" if any(slot.name == RESULT for slot in slots) else RESULT
        parameter = replace(signature.result or Parameter(RESULT, signature.returns), name=name)
        slots.append(Slot(parameter, Role.OUTPUT, Form.SCALAR, returned=True))
    values = KernelValues(Declaration(signature, tuple(slots)))
    layout = values.create_layout(source.is_nullable)
    _check_layout(layout)
    buffers = {name: each for _, data in bindings.values() for name, each in data.items()}
    # A companion that was bound on its own keeps that value.
    buffers |= {name: data[name] for name, (_, data) in bindings.items() if name in data}
    for slot in layout.get_slots(Role.OUTPUT):
        if slot.form is Form.SCALAR:
            buffers[slot.name] = Buffers(np.zeros(0), length=1)
    return layout, {slot.name: buffers[slot.name] for slot in layout.slots if slot.name in buffers}


def _make_const_if_read_only(source: CSource, slot: Slot) -> Slot:
    """Spares an input its private copy. The proof holds only for the baseline's tunables."""
    is_input = slot.role in (Role.COLUMN, Role.CONSTANT) and slot.parameter.pointer
    if is_input and slot.name in source.read_only_parameters and not source.tunables:
        return replace(slot, parameter=replace(slot.parameter, const=True))
    return slot


def _check_layout(layout: Layout) -> None:
    prefix, values = f"kernel {layout.signature.function}", layout.values
    for slot in layout.slots:
        if slot.length and slot.form is Form.GROWING and "int8" in slot.length.element:
            raise KernelError(
                f"{prefix}: `{slot.length}` cannot hold the capacity of"
                f" `{slot.length.name.removesuffix('_len')}`. Declare it as `int64_t *`."
            )
    nodes = [node for root in values.results if not root.is_direct for node in root.walk_nodes()]
    null_arrays = {node.nulls for node in nodes}
    for node in nodes:
        has_length = node.length or node.parameter.extent or node.is_text or node in null_arrays
        if node.kind is ValueKind.ARRAY and not has_length:
            raise KernelError(
                f"{prefix}: result `{node.label}` is `{node.parameter.c_type}`, of unknown length."
                "\nReturn it in a struct, beside a member with the suffix `_len`."
            )
    if not layout.results:
        writable = [
            each for each in layout.declared.signature.parameters if each.pointer and not each.const
        ]
        hint = "Return a value, or add an output pointer."
        if writable:
            hint = f"If `{writable[-1]}` is one, bind it to iodc.Out(n) or iodc.State(n)."
        raise KernelError(f"{prefix} has no result. {hint}")
    if layout.is_reduction and (layout.get_slots(Role.OUTPUT) or layout.nullable):
        raise KernelError(
            f"{prefix} has a State, so it is a reduce, with no per-row result.\n"
            "Make it return void, with no Out and no call of iodc_null."
        )
    if not layout.columns:
        raise KernelError(f"{prefix}: every parameter is bound. Leave one to take a column.")
