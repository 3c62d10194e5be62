"""Lowers attribute access. On a static object, the lookup happens at translation."""

import inspect
import types
from typing import Any

from iodc_spark.codegen.frontend.python.capture import find_library_name, is_precomputed_attribute
from iodc_spark.codegen.frontend.python.cfg import Operation, Value
from iodc_spark.codegen.frontend.python.errors import UnsupportedPathError
from iodc_spark.codegen.frontend.python.function_key import is_compiler_module, is_library_module
from iodc_spark.codegen.frontend.python.library import protocols
from iodc_spark.codegen.frontend.python.lowering.context import Lowering, describe_symbol
from iodc_spark.codegen.frontend.python.lowering.symbols import (
    Shape,
    Static,
    Symbol,
    Virtual,
    is_virtual,
)
from iodc_spark.codegen.frontend.python.snapshot import MISSING
from iodc_spark.model.udf_status import RowStatus
lazy from iodc_spark.codegen.frontend.python.lowering import calls, operators

_STATIC_DICT_METHODS = {
    "get": protocols.get_static_item,
    "items": protocols.list_static_items,
    "keys": protocols.list_static_keys,
    "values": protocols.list_static_values,
}


def load_attribute(lowering: Lowering, owner: Symbol, name: str, is_method: bool) -> None:
    """Pushes the attribute `name` of `owner`. If `is_method`, it is about to be called."""
    stack = lowering.frame.stack
    match owner:
        case Value(definition=Operation("builtins.type", [value])) if name == "__name__":
            stack.append(lowering.emit_operation("get_class_name", value))
        case Value() if name == "__class__":
            stack.append(lowering.emit_operation("builtins.type", owner))
        case Virtual(Shape.KEYWORDS) | Static(dict()) if _is_static_dict_method(owner, name):
            stack.append(Virtual(Shape.PARTIAL, [Static(_STATIC_DICT_METHODS[name]), owner]))
        case Value() | Virtual(Shape.TUPLE | Shape.KEYWORDS) if is_method:
            receiver = lowering.materialize_symbol(owner)
            lowering.emit_operation("require_attribute", receiver, detail=name)
            stack.append(Virtual(Shape.METHOD, [receiver], name))
        case Value():
            stack.append(lowering.emit_operation(f"@{name}", owner))
        case Static(types.ModuleType() as module):
            value = lowering.capture.read_field(module, name)
            if value is MISSING:
                raise UnsupportedPathError(f"the missing attribute `{name}`")
            is_bound = not is_library_module(module.__name__)
            stack.append(lowering.capture.convert_object(value, is_bound))
        case Static(value) if is_precomputed_attribute(value, name):
            stack.append(lowering.capture.convert_object(lowering.capture.read_field(value, name)))
        case Static(type() as cls):
            stack.append(_load_class_attribute(lowering, cls, name))
        case Static() | Virtual(Shape.INSTANCE):
            _load_instance_attribute(lowering, owner, name)
        case _:
            raise UnsupportedPathError(f"the attribute `{name}` of {describe_symbol(owner)}")


def _is_static_dict_method(owner: Symbol, name: str) -> bool:
    is_dict = not isinstance(owner, Static) or type(owner.value) is dict
    return is_dict and name in _STATIC_DICT_METHODS


def _load_class_attribute(lowering: Lowering, cls: type, name: str) -> Symbol:
    capture = lowering.capture
    member = capture.look_up_attribute(cls, name)
    is_plain = isinstance(member, types.FunctionType | staticmethod | classmethod)
    has_python_getter = isinstance(getattr(type(member), "__get__", None), types.FunctionType)
    if member is MISSING or (has_python_getter and not is_library_module(type(member).__module__)):
        raise UnsupportedPathError(f"the attribute `{cls.__name__}.{name}`")
    value = getattr(cls, name)
    if is_plain and find_library_name(value):
        return capture.convert_object(value)
    return capture.convert_object(value, not is_library_module(cls.__module__))


def _load_instance_attribute(lowering: Lowering, owner: Static | Virtual, name: str) -> None:
    capture, stack = lowering.capture, lowering.frame.stack
    cls: Any = type(owner.value) if isinstance(owner, Static) else owner.detail[0]
    description = f"the attribute `{name}` of {describe_symbol(owner)}"
    caller_name = lowering.frame.globals.get("__name__")
    is_private = name[0] == "_" and name[-1] != "_" and caller_name != cls.__module__
    has_hook = isinstance(inspect.getattr_static(cls, "__getattribute__"), types.FunctionType)
    if has_hook or (is_private and is_compiler_module(cls.__module__)):
        raise UnsupportedPathError(description)
    member = capture.look_up_attribute(cls, name)
    if isinstance(member, property):
        calls.call_symbol(lowering, capture.convert_object(member.fget), [owner], {})
        return
    if isinstance(owner, Virtual):
        if name in owner.detail[1]:
            stack.append(owner.fields[owner.detail[1].index(name)])
            return
    elif type(member).__name__ in ("member_descriptor", "_tuplegetter"):
        member = capture.read_field(owner.value, name)
        if member is not MISSING:
            stack.append(capture.convert_object(member))
            return
    elif (value := capture.look_up_attribute(owner.value, name)) is not member:
        stack.append(capture.convert_object(value))
        return
    if isinstance(member, types.FunctionType):
        stack.append(Virtual(Shape.PARTIAL, [capture.convert_object(member), owner]))
    elif isinstance(member, staticmethod | classmethod):
        stack.append(_load_class_attribute(lowering, cls, name))
    elif member is MISSING or hasattr(type(member), "__get__"):
        raise UnsupportedPathError(description)
    else:
        stack.append(capture.convert_object(member))


def load_inherited_method(lowering: Lowering, cls: Symbol, owner: Symbol, name: str) -> Symbol:
    """Returns `super(cls, owner).name`."""
    if isinstance(cls, Static) and isinstance(owner, Static | Virtual):
        classes = inspect.getmro(operators.get_known_class(owner) or object)
        for base in classes[classes.index(cls.value) + 1 :] if cls.value in classes else ():
            if (member := vars(base).get(name)) is object.__init__:
                member = protocols.initialize_object
            if isinstance(member, types.FunctionType):
                return Virtual(Shape.PARTIAL, [lowering.capture.convert_object(member), owner])
            if member is not None:
                break
    raise UnsupportedPathError(f"`super().{name}`")


def store_attribute(owner: Symbol, name: str, value: Symbol, is_direct: bool = False) -> None:
    """Sets an attribute of an object that the function has created.

    If `is_direct`, the `__setattr__` of its class does not apply.
    """
    if isinstance(owner, Static):
        raise UnsupportedPathError(f"the assignment to `.{name}`", RowStatus.MUTATION)
    if isinstance(owner, Virtual) and is_virtual(owner, Shape.INSTANCE):
        cls, names = owner.detail
        member = inspect.getattr_static(cls, name, None)
        is_slot = isinstance(member, types.MemberDescriptorType)
        is_plain = is_slot or (cls.__dictoffset__ and not hasattr(type(member), "__set__"))
        if is_plain and (is_direct or cls.__setattr__ is object.__setattr__):
            fields = dict(zip(names, owner.fields, strict=True)) | {name: value}
            owner.detail, owner.fields = (cls, tuple(fields)), list(fields.values())
            return
    raise UnsupportedPathError(f"the assignment to `.{name}`")
