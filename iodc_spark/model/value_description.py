"""Builds the tree of a parameter, by matching each value with its companions."""

from collections.abc import Mapping
from dataclasses import replace

from iodc_spark.model.layout import (
    INT128,
    INTEGERS,
    STRINGS,
    Form,
    Parameter,
    Role,
    Slot,
)
from iodc_spark.model.value_tree import Value, ValueKind


def is_length_parameter(parameter: Parameter, length: Parameter) -> bool:
    """Returns whether the types allow `length` to be the length of the array `parameter`."""
    is_array = (parameter.pointer or parameter.extent) and parameter.element != STRINGS
    if not is_array or length.element not in INTEGERS or length.extent:
        return False
    return not length.pointer or not (parameter.const or length.const)


def _is_array(parameter: Parameter, length: Parameter | None) -> bool:
    """A pointer to a struct is an array only if it has a length."""
    is_array = parameter.extent or length or (parameter.pointer and not parameter.members)
    return bool(is_array) and parameter.element != STRINGS


def _find_companions(
    parameter: Parameter,
    length: Parameter | None,
    siblings: Mapping[str, Parameter],
    is_out_parameter: bool = False,
) -> dict[str, Parameter]:
    """Returns those of `siblings` that describe `parameter`, by suffix."""
    candidates = {
        "null": ("bool", True),
        "nulls": ("bool", _is_array(parameter, length) and parameter.element != "char"),
        "scale": ("int32_t", parameter.element in ("int64_t", INT128)),
    }
    companions = {}
    for suffix, (element, is_applicable) in candidates.items():
        other = siblings.get(f"{parameter.name}_{suffix}")
        if not (is_applicable and other and other.element == element):
            continue
        is_pointer = bool(other.pointer or other.extent)
        if is_pointer != (is_out_parameter or suffix == "nulls"):
            continue
        if not is_out_parameter:
            companions[suffix] = other
        elif not other.const:
            extent = parameter.extent if suffix == "nulls" else 0
            companions[suffix] = replace(other, pointer=suffix == "nulls", extent=extent)
    return companions


def _get_slot_value(slot: Slot) -> tuple[Parameter, Parameter | None]:
    """Returns the type and the length of a slot's value, which an out-parameter points to."""
    parameter = slot.parameter
    if not slot.is_out_parameter or slot.form is Form.GROWING:
        return parameter, slot.length
    if slot.form is Form.SCALAR:
        pointee = parameter.item or replace(parameter, pointer=False)
        return replace(pointee, name=parameter.name), None
    return parameter, None


def find_slot_companions(slot: Slot, siblings: Mapping[str, Parameter]) -> dict[str, Parameter]:
    """Returns those of the parameters in `siblings` that describe `slot`, by suffix."""
    if slot.returned or slot.role is Role.STATE:
        return {}
    return _find_companions(*_get_slot_value(slot), siblings, slot.is_out_parameter)


def _describe_value(
    parameter: Parameter,
    role: Role,
    label: str,
    path: str,
    depth: int = 0,
    length: Parameter | None = None,
    companions: Mapping[str, Parameter] | None = None,
) -> Value:
    """Returns the tree of `parameter`."""
    children: tuple[Value, ...] = ()
    if parameter.element == STRINGS:
        kind = ValueKind.STRINGS
    elif _is_array(parameter, length):
        item = parameter.item or Parameter("", parameter.element, members=parameter.members)
        kind = ValueKind.ARRAY
        children = (_describe_value(item, role, label, f"{path}_0", depth + 1),)
    elif parameter.members:
        kind, children = ValueKind.STRUCT, _describe_members(parameter, role, label, path, depth)
    else:
        kind = ValueKind.NUMBER
    described = {
        suffix: _describe_value(
            other,
            role,
            f"{label}_{suffix}",
            f"{path}_{suffix}",
            depth,
            length if suffix == "nulls" else None,
        )
        for suffix, other in (companions or {}).items()
    }
    return Value(parameter, kind, role, label, path, depth, False, children, length, **described)


def _describe_members(
    struct: Parameter, role: Role, label: str, path: str, depth: int
) -> tuple[Value, ...]:
    unclaimed, values = {member.name: member for member in struct.members}, {}
    for index, member in sorted(enumerate(struct.members), key=lambda pair: len(pair[1].name)):
        if not unclaimed.pop(member.name, None):
            continue
        length = unclaimed.get(f"{member.name}_len")
        if length and (length.pointer or not is_length_parameter(member, length)):
            length = None
        companions = _find_companions(member, length, unclaimed)
        for other in filter(None, [length, *companions.values()]):
            del unclaimed[other.name]
        member_label = f"{label}.{member.name}"
        values[index] = _describe_value(
            member, role, member_label, f"{path}_{index}", depth, length, companions
        )
    return tuple(value for _, value in sorted(values.items()))


def describe_slot(slot: Slot, path: str, unclaimed: Mapping[str, Parameter]) -> Value:
    """Returns the tree of a parameter, or of the return value."""
    (parameter, length), companions = _get_slot_value(slot), find_slot_companions(slot, unclaimed)
    root = _describe_value(parameter, slot.role, slot.name, path, 0, length, companions)
    if root.is_result:
        is_plain = slot.parameter.is_plain and not (slot.returned and parameter.pointer)
        is_direct = is_plain and (not companions or root.kind is ValueKind.STRINGS)
        return _name_slot(root, is_direct) if is_direct else root
    inputs = [
        _name_slot(each, each.is_zero_copy or not each.children)
        if each.parameter.is_plain
        else each
        for each in (root, *root.companions)
    ]
    return replace(inputs[0], **dict(zip(companions, inputs[1:], strict=True)))  # type: ignore[arg-type]


def _name_slot(value: Value, is_direct: bool) -> Value:
    """Returns a plain parameter's value, with a slot that has the parameter's name."""
    if value.kind is not ValueKind.ARRAY:
        return replace(value, path=value.name, is_direct=is_direct)
    return replace(value, children=(replace(value.item, path=value.name),), is_direct=is_direct)
