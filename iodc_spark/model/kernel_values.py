"""The value trees of one kernel, and the layout that has their flat slots."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from iodc_spark.model.layout import (
    Declaration,
    Form,
    Layout,
    Parameter,
    Role,
    Signature,
    Slot,
)
from iodc_spark.model.value_description import describe_slot
from iodc_spark.model.value_tree import Part, Value, ValueKind


class SlotOwner(NamedTuple):
    """What a slot is a part of."""

    parameter: Value
    value: Value  # an array, in place of its item
    is_derived: bool  # it holds lengths or scales, which other slots must agree with


class KernelValues:
    """The trees of a kernel's parameters and return value, in the order of `Declaration.slots`."""

    def __init__(self, declaration: Declaration) -> None:
        self._declaration, slots = declaration, declaration.slots
        parameters = {each.name: each for each in declaration.signature.parameters}
        indexes = {name: index for index, name in enumerate(parameters)}
        for slot in slots:
            parameters.pop(slot.name, None)
            parameters.pop(slot.length.name if slot.length else "", None)
        self.roots = [
            describe_slot(slot, f"iodc_value{indexes.get(slot.name, '')}", parameters)
            for slot in slots
        ]
        self.columns = [value for value in self.roots if value.role is Role.COLUMN]
        self.results = [value for value in self.roots if value.is_result]

    @cached_property
    def owners(self) -> dict[str, SlotOwner]:
        """The owner of each slot, by the slot's name."""
        owners = {}
        scales = {node.scale for root in self.roots for node in root.walk_nodes()}
        for parameter in self._list_parameters():
            arrays = {}
            for node in parameter.walk_nodes():
                if node.kind is ValueKind.ARRAY:
                    arrays[node.item] = node
                owners[node.get_slot_name(Part.SCRATCH)] = SlotOwner(parameter, node, False)
                for part in node.parts:
                    is_derived = part is Part.LENGTHS or node in scales
                    value = arrays.get(node, node) if node.kind is ValueKind.NUMBER else node
                    owners[node.get_slot_name(part)] = SlotOwner(parameter, value, is_derived)
        return owners

    def _list_parameters(self) -> list[Value]:
        return [each for root in self.roots for each in (root, *root.companions)]

    def create_layout(self, is_nullable: bool) -> Layout:
        """Returns the layout with the slots of all values."""
        has_adapter = not all(each.is_direct for each in self._list_parameters())
        declaration, slots = replace(self._declaration, has_adapter=has_adapter), list[Slot]()
        for slot, root in zip(declaration.slots, self.roots, strict=True):
            for value in (root, *root.companions):
                if not value.is_direct:
                    slots += _list_slots(value)
                elif value is root:
                    slots.append(replace(slot, parameter=replace(slot.parameter, extent=0)))
                else:
                    form = Form.ARRAY if value.children else Form.SCALAR
                    slots.append(Slot(value.parameter, value.role, form))
            if root.is_growing and not root.is_direct:
                # It stays empty, but the batch loop retries a record that needs more capacity.
                request = Parameter(root.get_slot_name(Part.CAPACITY), "uint8_t", pointer=True)
                slots.append(Slot(request, Role.OUTPUT, Form.GROWING, root.length))
        signature = declaration.signature
        if has_adapter:
            signature = _create_adapter_signature(signature.function, slots)
        is_plain = not has_adapter and len(slots) == len(self.roots)
        return Layout(signature, tuple(slots), is_nullable, None if is_plain else declaration)


def _list_slots(root: Value) -> Iterator[Slot]:
    """Yields the slots of a parameter that the adapter passes, without its companions' slots."""
    nodes = [root, *(node for child in root.children for node in child.walk_nodes())]
    counted = {node.item.first_slot_name for node in nodes if node.kind is ValueKind.ARRAY}
    for node in nodes:
        for part, element in node.parts.items():
            name = node.get_slot_name(part)
            if root.is_result:
                form = Form.APPENDED if node.depth else Form.SCALAR
                yield Slot(Parameter(name, element, pointer=True), root.role, form)
            elif node.depth:
                length = Parameter(f"iodc_count_{name}", "int64_t") if name in counted else None
                yield Slot(Parameter(name, element, True, True), root.role, Form.ARRAY, length)
            else:
                yield Slot(Parameter(name, element), root.role, Form.SCALAR)
        if _needs_scratch(node, is_root=node is root):
            scratch = Parameter(node.get_slot_name(Part.SCRATCH), "uint8_t", pointer=True)
            yield Slot(scratch, Role.SCRATCH, Form.ARRAY)


def _needs_scratch(node: Value, is_root: bool) -> bool:
    """Returns whether the adapter allocates the memory that `node` points to."""
    if node.is_result:
        return is_root and node.parameter.pointer and bool(node.parameter.extent or node.is_growing)
    is_local = node.kind is ValueKind.STRUCT and not node.depth
    return node.parameter.pointer and not node.is_zero_copy and not is_local


def _create_adapter_signature(function: str, slots: Sequence[Slot]) -> Signature:
    passed = [s for s in slots if s.role is not Role.SCRATCH and s.form is not Form.APPENDED]
    parameters = [(slot.parameter, slot.length) for slot in passed if not slot.returned]
    returns = slots[-1].element if slots[-1].returned else None
    return Signature(function, tuple(filter(None, (*pair for pair in parameters))), returns)
