"""The functions that lowering evaluates itself, because they inspect static or virtual objects."""

import collections
import operator
import types
from collections.abc import Callable
from functools import partial
from typing import Any

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.cfg import Constant, Value
from iodc_spark.codegen.frontend.python.constants import is_plain_namedtuple
from iodc_spark.codegen.frontend.python.errors import UnsupportedPathError
from iodc_spark.codegen.frontend.python.function_key import is_compiler_module
from iodc_spark.codegen.frontend.python.library import iteration, protocols
from iodc_spark.codegen.frontend.python.lowering import attributes, calls, iterators, operators
from iodc_spark.codegen.frontend.python.lowering.context import (
    Lowering,
    create_literal,
    describe_symbol,
)
from iodc_spark.codegen.frontend.python.lowering.symbols import (
    Shape,
    Static,
    Symbol,
    Virtual,
    is_iterator,
    is_virtual,
)

# Returns the result, or True once it has pushed it or entered a frame, or None to decline.
Macro = Callable[..., Symbol | bool | None]
_macros: dict[tuple[int, int], Macro] = {}  # by the function's id and the number of arguments


def expand_macro(
    lowering: Lowering, function: Any, arguments: list[Symbol], keywords: dict[str, Symbol]
) -> bool:
    """Lowers the call if `function` has a macro that applies. Returns whether it did."""
    stack = lowering.frame.stack
    result: Symbol | bool | None = None
    if isinstance(function, type) and issubclass(function, tuple) and function is not tuple:
        result = _build_record(lowering, function, arguments, keywords)
    elif not keywords and (macro := _macros.get((id(function), len(arguments)))):
        result = macro(lowering, *arguments)
    if result is not None and not isinstance(result, bool):
        stack.append(result)
    return bool(result)


def _define_macro(function: object, *argument_counts: int) -> Callable[[Macro], Macro]:
    def register_macro(macro: Macro) -> Macro:
        _macros.update({(id(function), count): macro for count in argument_counts})
        return macro

    return register_macro


_define_macro(isinstance, 2)(operators.test_instance)
_define_macro(operator.is_, 2)(operators.test_identity)


def _build_record(
    lowering: Lowering, cls: Any, arguments: list[Symbol], keywords: dict[str, Symbol]
) -> Symbol | None:
    """Returns a new `Row` or named tuple."""
    convert = lowering.capture.convert_object
    if cls is vt.find_kind_class("row") and not (arguments and keywords):
        names = convert(tuple(keywords) or None, is_bound=False)
        return lowering.emit_operation("build_row", names, *arguments, *keywords.values())
    if not is_plain_namedtuple(cls):
        return None
    values = dict(zip(cls._fields, arguments, strict=False))
    defaults = {name: convert(value) for name, value in cls._field_defaults.items()}
    is_valid = len(values) == len(arguments) and values.keys().isdisjoint(keywords)
    values = defaults | values | keywords
    if not is_valid or values.keys() != {*cls._fields}:
        return None
    prefix = (convert(each, is_bound=False) for each in (cls.__name__, cls._fields))
    return lowering.emit_operation(
        "build_namedtuple", *prefix, *map(values.__getitem__, cls._fields)
    )


@_define_macro(bool, 1)
def _test_truth(lowering: Lowering, symbol: Symbol) -> Symbol | bool:
    if not is_virtual(symbol, Shape.INSTANCE):
        return operators.test_truth(lowering, symbol)
    calls.inline_helper(lowering, protocols.convert_to_bool, symbol)
    return True


@_define_macro(iter, 1)
def _create_iterator(lowering: Lowering, iterable: Symbol) -> bool:
    iterators.create_iterator(lowering, iterable)
    return True


@_define_macro(len, 1)
def _get_length(lowering: Lowering, symbol: Symbol) -> Symbol | bool | None:
    if isinstance(symbol, Value):
        return None
    if (items := iterators.list_known_items(lowering, symbol)) is not None:
        return create_literal(len(items))
    return _call_conversion(lowering, symbol, "__len__", int)


def _call_conversion(lowering: Lowering, symbol: Symbol, name: str, cls: type) -> bool:
    """Lowers a built-in function that calls the method `name`, if `symbol` has it in Python."""
    method = getattr(operators.get_known_class(symbol), name, None)
    if is_python := isinstance(method, types.FunctionType):
        callee = Virtual(Shape.PARTIAL, [lowering.capture.convert_object(method), symbol])
        arguments = callee, Static(cls), create_literal(name == "__len__")
        calls.inline_helper(lowering, protocols.call_conversion, *arguments)
    return is_python


for _class in (str, int, float):
    _define_macro(_class, 1)(partial(_call_conversion, name=f"__{_class.__name__}__", cls=_class))


@_define_macro(reversed, 1)
def _reverse_sequence(lowering: Lowering, symbol: Symbol) -> Symbol | bool | None:
    if is_virtual(symbol, Shape.INSTANCE):
        return calls.call_special_method(lowering, "__reversed__", symbol)
    if isinstance(symbol, Value) or (items := iterators.list_known_items(lowering, symbol)) is None:
        return None
    return Virtual(Shape.ITEM_ITERATOR, items[::-1])


@_define_macro(list, 1)
def _build_list(lowering: Lowering, symbol: Symbol) -> bool:
    if is_lazy := not isinstance(symbol, Value) and not is_virtual(symbol, Shape.TUPLE):
        calls.inline_helper(lowering, iteration.collect_items, symbol)
    return is_lazy


@_define_macro(slice, 1, 2, 3)
def _build_slice(lowering: Lowering, *bounds: Symbol) -> Symbol:
    padding = [create_literal(None)]
    return Virtual(Shape.SLICE, [*padding * (len(bounds) == 1), *bounds, *padding][:3])


@_define_macro(object.__setattr__, 3)
def _store_attribute(lowering: Lowering, owner: Symbol, name: Symbol, value: Symbol) -> Symbol:
    """A frozen dataclass sets its fields this way."""
    attributes.store_attribute(owner, _get_attribute_name(name), value, is_direct=True)
    return create_literal(None)


@_define_macro(callable, 1)
def _test_callable(lowering: Lowering, symbol: Symbol) -> Symbol:
    if isinstance(symbol, Value):
        return operators.test_kind(lowering, symbol, vt.get_mask("method type row"))
    if isinstance(symbol, Static):
        return create_literal(callable(symbol.value))
    if (cls := operators.get_known_class(symbol)) is not None:
        return create_literal(issubclass(cls, collections.abc.Callable))  # type: ignore[arg-type]
    return create_literal(is_virtual(symbol, Shape.FUNCTION, Shape.METHOD, Shape.PARTIAL))


@_define_macro(type, 1)
def _get_class(lowering: Lowering, symbol: Symbol) -> Symbol | None:
    cls = type(None) if operators.is_literal(symbol, types.NoneType) else None
    cls = cls or operators.get_known_class(symbol)
    if cls and not is_compiler_module(cls.__module__):
        return Static(cls)
    if not isinstance(symbol, Value):
        raise UnsupportedPathError(f"the class of {describe_symbol(symbol)}")
    return None


def _get_attribute_name(symbol: Symbol) -> str:
    if isinstance(symbol, Constant) and type(symbol.value) is str and symbol.value.isidentifier():
        return symbol.value
    raise UnsupportedPathError("an attribute whose name is computed at run time")


@_define_macro(getattr, 2, 3)
def _get_attribute(lowering: Lowering, owner: Symbol, name: Symbol, *default: Symbol) -> bool:
    if default:
        calls.inline_helper(lowering, protocols.get_attribute_or_default, owner, name, *default)
    elif isinstance(owner, Value) and not operators.is_literal(name, str):
        lowering.frame.stack.append(lowering.emit_operation("get_field", owner, name))
    else:
        attributes.load_attribute(lowering, owner, _get_attribute_name(name), is_method=False)
    return True


@_define_macro(hasattr, 2)
def _test_attribute(lowering: Lowering, owner: Symbol, name: Symbol) -> bool:
    calls.inline_helper(lowering, protocols.has_attribute, owner, name)
    return True


@_define_macro(protocols.has_kind, 2)
def _test_kind(lowering: Lowering, value: Value, kinds: Static) -> Symbol:
    return operators.test_kind(lowering, value, kinds.value.mask)


@_define_macro(protocols.has_method, 2)
def _test_method(lowering: Lowering, instance: Virtual, name: Constant) -> Symbol:
    return create_literal(hasattr(instance.detail[0], name.value))


@_define_macro(protocols.fall_back, 1)
def _fall_back(lowering: Lowering, operation: Constant) -> None:
    raise UnsupportedPathError(operation.value)


@_define_macro(protocols.is_virtual_iterator, 1)
def _test_iterator(lowering: Lowering, symbol: Symbol) -> Symbol:
    return create_literal(is_iterator(symbol))


@_define_macro(protocols.release_tuple, 1)
def _release_tuple(lowering: Lowering, items: Virtual) -> Symbol:
    return Virtual(Shape.TUPLE, items.fields, False)


@_define_macro(protocols.list_pairs, 1)
def _list_pairs(lowering: Lowering, mapping: Static | Virtual) -> Symbol:
    keys = iterators.list_known_items(lowering, mapping)
    if keys is None:
        raise UnsupportedPathError("a large dict of functions or objects")
    convert = lowering.capture.convert_object
    values = (
        mapping.fields if isinstance(mapping, Virtual) else map(convert, mapping.value.values())
    )
    pairs = [Virtual(Shape.TUPLE, [*pair], False) for pair in zip(keys, values, strict=True)]
    return Virtual(Shape.TUPLE, pairs, True)


@_define_macro(protocols.create_range_iterator, 3)
def _create_range_iterator(lowering: Lowering, *fields: Symbol) -> Symbol:
    return Virtual(Shape.RANGE_ITERATOR, list(fields))
