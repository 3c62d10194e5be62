"""Python code that lowering inlines in place of an instruction that may call or loop."""

from dataclasses import dataclass
from typing import Any

from iodc_spark.codegen.frontend.python.library.registry import Intrinsic
from iodc_spark.codegen.frontend.python.value_types import get_mask

# `macros` evaluates these.
has_kind = Intrinsic("has_kind")
has_method = Intrinsic("has_method")
fall_back = Intrinsic("fall_back")
is_virtual_iterator = Intrinsic("is_virtual_iterator")
release_tuple = Intrinsic("release_tuple")  # lets a tuple of arguments be built at run time
list_pairs = Intrinsic("list_pairs")  # of a static dict, or of keyword arguments
create_range_iterator = Intrinsic("create_range_iterator")


@dataclass(frozen=True)
class KindSet:
    """The second argument of `has_kind`."""

    mask: int


_ARRAYS = KindSet(get_mask("ndarray"))


def call_udf(function: Any, arguments: Any, keywords: Any) -> Any:
    return function(*arguments, **keywords)


def call_with_items(function: Any, iterable: Any, /, **keywords: Any) -> Any:
    """Returns `function(*iterable, **keywords)`, with a call for each short length."""
    items = list(iterable)
    arguments = pack_arguments()
    for index in pack_arguments(0, 1, 2, 3, 4, 5, 6, 7, 8):
        if len(items) == index:
            return function(*arguments, **keywords)
        arguments += pack_arguments(items[index])
    return fall_back("`*` with over 8 items")


def pack_arguments(*items: Any) -> Any:
    """Returns a tuple whose length is known at translation, so that a loop over it is unrolled."""
    return items


def format_with_mapping(template: Any, mapping: Any) -> Any:
    """Returns `template.format(**mapping)`."""
    if type(mapping) is not dict or not all(type(key) is str for key in mapping):
        fall_back("`**` with this object")
    try:
        return template.format_map(mapping)
    except ValueError:  # `format` raises IndexError for a positional field
        return fall_back("this template")


def dispatch_method(
    cases: Any, call_entry: Any, receiver: Any, /, *args: Any, **kwargs: Any
) -> Any:
    for kinds, implementation in cases:
        if has_kind(receiver, kinds):
            return implementation(receiver, *args, **kwargs)
    return call_entry(receiver, *args, **kwargs)


def add_items_in_place(target: Any, iterator: Any) -> Any:
    if type(target) is not list:
        fall_back("`+=` with an iterator")
    target.extend(iterator)
    return target


def raise_to_any_power(base: Any, exponent: Any) -> Any:
    """Returns `base ** exponent`, without assuming that the power of an int is an int."""
    if type(base) is int and type(exponent) is int and exponent < 0:
        return pow(float(base), exponent)
    return pow(base, exponent)


def search_items(iterable: Any, expected: Any, is_negated: bool) -> bool:
    for item in iterable:
        if isinstance(item, float) and item != item:  # `in` would test its identity
            fall_back("a search for NaN")
        if item == expected:
            return not is_negated
    return is_negated


def call_contains(container: Any, item: Any, is_negated: bool) -> bool:
    return bool(container.__contains__(item)) != is_negated


def call_conversion(method: Any, cls: Any, is_length: bool) -> Any:
    result = method()
    if type(result) is not cls or (is_length and result < 0):
        fall_back("this result of a special method")
    return result


def convert_to_bool(instance: Any) -> bool:
    if has_method(instance, "__bool__"):
        result = instance.__bool__()
        return result if type(result) is bool else fall_back("this `__bool__`")
    return not has_method(instance, "__len__") or len(instance) != 0


def initialize_object(self: Any, /) -> None:
    """Stands for `object.__init__`."""


def match_class(subject: Any, cls: Any, captures: Any) -> Any:
    return captures if isinstance(subject, cls) else None


def get_attribute_or_default(owner: Any, name: str, default: Any) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        return default


def has_attribute(owner: Any, name: str) -> bool:
    try:
        getattr(owner, name)
    except AttributeError:
        return False
    return True


def select_items(keys: Any, container: Any, /) -> Any:
    """Calls an `operator.itemgetter` of `keys`."""
    if len(keys) == 1:
        return container[keys[0]]
    items = pack_arguments()
    for key in keys:
        items += pack_arguments(container[key])
    return release_tuple(items)


def select_column(matrix: Any, index: Any, start: Any, stop: Any, step: Any) -> Any:
    """Returns `matrix[start:stop:step, index]`."""
    if not has_kind(matrix, _ARRAYS) or matrix.ndim != 2 or type(index) is not int:
        fall_back("this kind of index")
    return matrix.T[index][start:stop:step]


def _check_key(key: Any) -> None:
    if key is not None and not isinstance(key, (str, int)):
        fall_back("this kind of key in a dict of functions or objects")


# These serve containers that native code cannot hold. Each loop is unrolled.
def find_static_item(mapping: Any, expected: Any) -> Any:
    _check_key(expected)
    for key, value in list_pairs(mapping):
        if key == expected:
            return value
    raise KeyError(expected)


def find_static_element(sequence: Any, index: Any) -> Any:
    if type(index) is not int:
        fall_back("this kind of index in a list of functions or objects")
    position = index + len(sequence) if index < 0 else index
    for element in sequence:
        if position == 0:
            return element
        position -= 1
    raise IndexError


def get_static_item(mapping: Any, expected: Any, default: Any = None, /) -> Any:
    _check_key(expected)
    for key, value in list_pairs(mapping):
        if key == expected:
            return value
    return default


def list_static_keys(mapping: Any) -> Any:
    return StaticView(pack_arguments(*mapping))


def list_static_values(mapping: Any) -> Any:
    values = pack_arguments()
    for _, value in list_pairs(mapping):
        values += pack_arguments(value)
    return StaticView(values)


def list_static_items(mapping: Any) -> Any:
    return StaticView(list_pairs(mapping))


class StaticView:
    """A view of such a dict, which supports only iteration."""

    def __init__(self, items: Any) -> None:
        self._items = items

    def __iter__(self) -> Any:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)
