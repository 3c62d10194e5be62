"""Lowers operators, deciding at translation those that involve static or virtual objects."""

import functools
import inspect
import types
from typing import Any

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.capture import get_package_name
from iodc_spark.codegen.frontend.python.cfg import Constant, Operation, Value
from iodc_spark.codegen.frontend.python.constants import find_class_kind
from iodc_spark.codegen.frontend.python.errors import UnsupportedPathError
from iodc_spark.codegen.frontend.python.function_key import is_compiler_module
from iodc_spark.codegen.frontend.python.library import protocols
from iodc_spark.codegen.frontend.python.library.registry import load_library
from iodc_spark.codegen.frontend.python.lowering import calls
from iodc_spark.codegen.frontend.python.lowering.context import (
    Lowering,
    create_literal,
    describe_symbol,
)
from iodc_spark.codegen.frontend.python.lowering.iterators import list_known_items
from iodc_spark.codegen.frontend.python.lowering.symbols import (
    Frame,
    Shape,
    Static,
    Symbol,
    Virtual,
    is_iterator,
    is_virtual,
)
from iodc_spark.model.udf_status import RowStatus

_MAX_UNROLLED_COMPARISONS = 8
_BOOLEAN_OPERATIONS = {"operator.truth", "has_kind", "negate", "is_identical", "match_exception"}
_SEQUENCE_CLASSES = {Shape.TUPLE: tuple, Shape.LIST: list, Shape.KEYWORDS: dict}


def is_literal(symbol: Symbol, *classes: type) -> bool:
    return isinstance(symbol, Constant) and not symbol.is_bound and type(symbol.value) in classes


def apply_binary(
    lowering: Lowering, name: str, left: Symbol, right: Symbol, is_in_place: bool
) -> None:
    """Pushes the result of the arithmetic operator `name`."""
    stack = lowering.frame.stack
    match name, left, right:
        case "add", Virtual(Shape.TUPLE) as head, Virtual(Shape.TUPLE) as tail:
            if head.detail or tail.detail:
                stack.append(Virtual(Shape.TUPLE, head.fields + tail.fields, True))
                return
    if name == "or_" and (get_known_class(left) is type or is_virtual(left, Shape.UNION)):
        stack.append(Virtual(Shape.UNION, [left, right]))
        return
    if name == "add" and is_in_place and is_iterator(right):
        calls.inline_helper(lowering, protocols.add_items_in_place, left, right)
        return
    if name == "pow" and isinstance(right, Constant) and is_literal(right, int) and right.value < 0:
        left = lowering.emit_operation("convert_power_base", left)
    match name, right:
        case "pow", Value(definition=Operation("operator.neg")) if not is_in_place:
            calls.inline_helper(lowering, protocols.raise_to_any_power, left, right)
            return
    in_place_name = f"operator.i{name.rstrip('_')}"
    is_distinct = is_in_place and in_place_name in load_library().entries
    is_constant = isinstance(left, Constant) and type(left.value) in (int, float, str)
    name = in_place_name if is_distinct and not is_constant else f"operator.{name}"
    stack.append(lowering.emit_operation(name, left, right))


def access_item(
    lowering: Lowering, action: str, container: Symbol, key: Symbol, *value: Symbol
) -> None:
    """Lowers `container[key]`. `action` is "get", which pushes the item, "set" or "del"."""
    if action != "get" and isinstance(container, Static):
        raise UnsupportedPathError(f"a change to {describe_symbol(container)}", RowStatus.MUTATION)
    if action == "get" and _lower_special_read(lowering, container, key):
        return
    if isinstance(key, Virtual) and key.shape is Shape.SLICE:
        result = lowering.emit_operation(f"{action}slice", container, *key.fields, *value)
    else:
        result = lowering.emit_operation(f"operator.{action}item", container, key, *value)
    lowering.frame.stack += [result] * (action == "get")


def _lower_special_read(lowering: Lowering, container: Symbol, key: Symbol) -> bool:
    """Lowers `container[key]` unless it is one operation. Returns whether it did."""
    if item := _find_known_item(lowering, container, key):
        lowering.frame.stack.append(item)
        return True
    match container, key:
        case Value(), Virtual(Shape.TUPLE, [Virtual(Shape.SLICE, bounds), Value() as index]):
            calls.inline_helper(lowering, protocols.select_column, container, index, *bounds)
        case (Static() | Virtual(Shape.KEYWORDS), _) if get_known_class(container) is dict:
            calls.inline_helper(lowering, protocols.find_static_item, container, key)
        case (Static() | Virtual(Shape.LIST), Value()) if get_known_class(container) in (
            list,
            tuple,
        ):
            calls.inline_helper(lowering, protocols.find_static_element, container, key)
        case _:
            return calls.call_special_method(lowering, "__getitem__", container, key)
    return True


def _find_known_item(lowering: Lowering, container: Symbol, key: Symbol) -> Symbol | None:
    bounds: list[Any] = (
        key.fields if isinstance(key, Virtual) and key.shape is Shape.SLICE else [key]
    )
    if isinstance(container, Value) or not all(isinstance(each, Constant) for each in bounds):
        return None
    index: Any = bounds[0].value if len(bounds) == 1 else slice(*(each.value for each in bounds))
    try:
        match container:
            case Static(items) if type(items) in (tuple, list, dict):
                return lowering.capture.convert_object(items[index])
            case Virtual(Shape.KEYWORDS, values, names):
                return dict(zip(names, values, strict=True))[index]  # type: ignore[no-any-return]
            case Virtual(Shape.TUPLE | Shape.LIST, items, detail) if len(bounds) > 1:
                return Virtual(container.shape, items[index], detail)
            case Virtual(Shape.TUPLE | Shape.LIST, items):
                return items[index]  # type: ignore[no-any-return]
    except LookupError, TypeError, ValueError:
        pass
    return None


def negate_if(lowering: Lowering, flag: Value, is_negated: bool) -> Value:
    return lowering.emit_operation("negate", flag, may_raise=False) if is_negated else flag


def test_kind(lowering: Lowering, value: Value, mask: int) -> Value:
    """Returns whether `value` has one of the kinds in `mask`."""
    if isinstance(value, Constant) and value.value is None:
        return create_literal(bool(mask & vt.NONE))
    mask |= (vt.CHAR if mask & vt.STR else 0) | (vt.UINT | vt.BIGINT if mask & vt.INT else 0)
    return lowering.emit_operation("has_kind", value, detail=mask, may_raise=False)


def test_truth(lowering: Lowering, symbol: Symbol) -> Value:
    match symbol:
        case Value(definition=Operation(name)) if name in _BOOLEAN_OPERATIONS:
            return symbol
        case Value():
            return lowering.emit_operation("operator.truth", symbol)
        case Virtual(Shape.TUPLE | Shape.LIST | Shape.KEYWORDS, items):
            return create_literal(bool(items))
    cls = get_known_class(symbol)
    if cls in (tuple, list, dict) and isinstance(symbol, Static):
        return create_literal(bool(symbol.value))
    if cls and (hasattr(cls, "__bool__") or hasattr(cls, "__len__")):
        raise UnsupportedPathError(f"the truth of {describe_symbol(symbol)}")
    return create_literal(True)


def get_known_class(symbol: Symbol) -> type | None:
    """Returns the class of a static or virtual object, unless it is an iterator or a function."""
    match symbol:
        case Static(value):
            return type(value)
        case Virtual(Shape.INSTANCE, _, (cls, _)):
            return cls  # type: ignore[no-any-return]
        case Virtual(shape):
            return _SEQUENCE_CLASSES.get(shape)
    return None


def compare_symbols(lowering: Lowering, name: str, left: Symbol, right: Symbol) -> Value:
    # Classes, members of a plain enumeration and most other objects are equal only to themselves.
    has_identity = [
        isinstance(each, Static)
        and inspect.getattr_static(type(each.value), "__eq__") is object.__eq__
        for each in (left, right)
    ]
    is_identity = all(has_identity) or (
        any(has_identity) and any(isinstance(each, Value) for each in (left, right))
    )
    if is_identity and name in ("eq", "ne"):
        return negate_if(lowering, test_identity(lowering, left, right), name == "ne")
    return lowering.emit_operation(f"operator.{name}", left, right)


def test_identity(lowering: Lowering, left: Symbol, right: Symbol) -> Value:
    """Returns `left is right`."""
    if not isinstance(left, Value) or is_literal(left, types.NoneType):
        left, right = right, left
    match left, right:
        case Value(), Constant(value=None):
            return test_kind(lowering, left, vt.NONE)
        case Value(definition=Operation("builtins.type", [value])), Static(type() as cls):
            if (kind := find_class_kind(cls)) and kind != "namedtuple":
                return test_kind(lowering, value, vt.get_mask(kind))
        case Static(first), Static(second):
            return create_literal(first is second)
    if isinstance(right, Static) and isinstance(right.value, type) and isinstance(left, Value):
        right = lowering.materialize_symbol(right)
    if isinstance(left, Value) and isinstance(right, Value):
        return lowering.emit_operation("is_identical", left, right, may_raise=False)
    is_other_class = isinstance(left, Static) or is_literal(left, types.NoneType)
    if is_virtual(right, Shape.TUPLE, Shape.METHOD, Shape.PARTIAL) and not is_other_class:
        raise UnsupportedPathError(f"the identity of {describe_symbol(right)}")
    return create_literal(left is right)


def test_membership(lowering: Lowering, item: Symbol, container: Symbol, is_negated: bool) -> None:
    """Pushes `item in container`, or its negation."""
    members: list[Any] = []
    if isinstance(container, Constant) and is_literal(container, tuple):
        members = list_known_items(lowering, container) or []
    if 0 < len(members) <= _MAX_UNROLLED_COMPARISONS and all(
        is_literal(member, str, int, bool, types.NoneType) for member in members
    ):
        item = lowering.materialize_symbol(item)
        tests = [test_truth(lowering, compare_symbols(lowering, "eq", item, m)) for m in members]
        result = functools.reduce(functools.partial(lowering.emit_operation, "operator.or_"), tests)
    elif isinstance(container, Value) or (
        isinstance(container, Virtual)
        and container.shape is Shape.TUPLE
        and all(isinstance(member, Value) for member in container.fields)
    ):
        result = lowering.emit_operation("operator.contains", container, item)
    else:
        has_method = is_virtual(container, Shape.INSTANCE) or isinstance(container, Static)
        cls = get_known_class(container)
        is_searched = cls in (tuple, list, dict) or not has_method
        helper = protocols.search_items if is_searched else protocols.call_contains
        calls.inline_helper(lowering, helper, container, item, create_literal(is_negated))
        return
    lowering.frame.stack.append(negate_if(lowering, result, is_negated))


def list_classes(lowering: Lowering, symbol: Symbol) -> tuple[type, ...]:
    """Returns the classes that the second argument of `isinstance` names."""
    match symbol:
        case Virtual(Shape.UNION, members):
            none = Static(types.NoneType)
            members = [none if is_literal(each, types.NoneType) else each for each in members]
            return list_classes(lowering, Virtual(Shape.TUPLE, members))
        case Static(type() as cls):
            return (cls,)
        case Static(types.UnionType() as union):
            return union.__args__
        case Constant(value=tuple() as classes) if all(isinstance(c, type) for c in classes):
            return classes
        case Value(definition=Operation("builtins.type", [Constant(value=value)])):
            return (type(value),)
    if (
        get_known_class(symbol) is not tuple
        or (items := list_known_items(lowering, symbol)) is None
    ):
        raise UnsupportedPathError("a class that is computed at run time")
    return tuple(cls for item in items for cls in list_classes(lowering, item))


def match_exception(lowering: Lowering, exception: Symbol, classes: tuple[type, ...]) -> Value:
    return lowering.emit_operation("match_exception", exception, detail=classes, may_raise=False)


def test_instance(lowering: Lowering, symbol: Symbol, class_info: Symbol) -> Value:
    """Returns `isinstance(symbol, class_info)`."""
    classes = list_classes(lowering, class_info)
    if any(get_package_name(type(cls)) not in ("builtins", "abc", "enum") for cls in classes):
        raise UnsupportedPathError("`isinstance` with a metaclass")
    if not isinstance(symbol, Value):
        cls = get_known_class(symbol)
        if cls and not is_compiler_module(cls.__module__):
            return create_literal(issubclass(cls, classes))
        if isinstance(symbol, Frame | Virtual) and all(map(find_class_kind, classes)):
            return create_literal(False)
        raise UnsupportedPathError(f"the class of {describe_symbol(symbol)}")
    if all(issubclass(cls, BaseException) for cls in classes):
        return match_exception(lowering, symbol, classes)
    # The kinds `namedtuple` and `exception` stand for many classes.
    ambiguous_mask = 0
    for cls in classes:
        if issubclass(cls, BaseException):
            ambiguous_mask |= vt.get_mask("exception")
        elif issubclass(cls, tuple) and cls is not tuple:
            ambiguous_mask |= vt.get_mask("namedtuple") * (find_class_kind(cls) != "row")
    allowed_mask = vt.OBJECTS & ~ambiguous_mask | vt.get_mask("char uint iterator")
    lowering.emit_operation("require_kind", symbol, detail=allowed_mask, may_raise=False)
    return test_kind(lowering, symbol, get_subclass_mask(classes))


def get_subclass_mask(classes: tuple[type, ...]) -> int:
    """Returns the kinds whose instances are instances of `classes`."""
    mask = 0
    for kind in vt.list_kinds(vt.OBJECTS):
        cls = vt.find_kind_class(kind)
        mask |= vt.get_mask(kind) if cls and issubclass(cls, classes) else 0
    return mask
