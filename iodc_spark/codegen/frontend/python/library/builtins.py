"""The built-in functions that consume an iterable, and those of `functools` and `operator`."""

import ast
from collections.abc import Iterator
from typing import Any

from iodc_spark.codegen.frontend.python import value_types as vt
from iodc_spark.codegen.frontend.python.library.iteration import OMITTED, convert_index
from iodc_spark.codegen.frontend.python.library.protocols import (
    KindSet,
    fall_back,
    has_kind,
    pack_arguments,
    select_items,
)
from iodc_spark.codegen.frontend.python.library.registry import define_intrinsic, implement_function

_PLAIN_NUMBERS = KindSet(vt.get_mask("bool int float"))
_get_rounding_error = define_intrinsic(
    "get_rounding_error(total: float, item: number, /) -> float",
    "py_get_rounding_error({total}, {item})",
)
_compensate_sum = define_intrinsic(
    "compensate_sum(total: float, error: float, /) -> float",
    "({error} != 0) & ({error} - {error} == 0) ? {total} + {error} : {total}",
)
_is_bigint = define_intrinsic("is_bigint(a: bigint, /) -> bool", "(bool)1")
define_intrinsic("is_bigint(a, /) -> bool", "(bool)0")


@implement_function("builtins.sum")
def _sum_items(iterable: Any, /, start: Any = 0) -> Any:
    """CPython compensates for rounding for as long as the total is a float."""
    iterator, total, error = iter(iterable), start, 0.0
    if isinstance(start, (str, bytes, bool)):
        fall_back("`sum` with this `start`")
    # After a big int, CPython no longer compensates.
    is_compensated = not _is_bigint(start)
    for item in iterator:
        if type(total) is float and has_kind(item, _PLAIN_NUMBERS):
            if not is_compensated:
                fall_back("`sum` of floats and large ints")
            error += _get_rounding_error(total, item)
        elif type(total) is float:
            total, error = _compensate_sum(total, error), 0.0
        else:
            is_compensated &= not _is_bigint(item)
        total = total + item
    return _compensate_sum(total, error) if type(total) is float else total


def _select_extreme(is_better: Any, arguments: Any, key: Any, default: Any) -> Any:
    if len(arguments) != 1 and (not arguments or default is not OMITTED):
        raise TypeError
    iterator = iter(arguments[0] if len(arguments) == 1 else arguments)
    for best in iterator:  # noqa: B007
        break
    else:
        if default is OMITTED:
            raise_empty_error()
        return default
    if key is None:
        for item in iterator:
            if is_better(item, best):
                best = item
        return best
    best_key = key(best)
    for item in iterator:
        item_key = key(item)
        if is_better(item_key, best_key):
            best, best_key = item, item_key
    return best


raise_empty_error = define_intrinsic(
    "raise_empty_error() -> None", "(void)0", checks={"true": "PY_VALUE_ERROR"}
)


@implement_function("builtins.min")
def _find_minimum(*arguments: Any, key: Any = None, default: Any = OMITTED) -> Any:
    return _select_extreme(_is_less, arguments, key, default)


@implement_function("builtins.max")
def _find_maximum(*arguments: Any, key: Any = None, default: Any = OMITTED) -> Any:
    return _select_extreme(_is_greater, arguments, key, default)


def _is_less(left: Any, right: Any) -> Any:
    return left < right


def _is_greater(left: Any, right: Any) -> Any:
    return left > right


@implement_function("builtins.any")
def _test_any(iterable: Any, /) -> bool:
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


@implement_function("builtins.all")
def _test_all(iterable: Any, /) -> bool:
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True


@implement_function("builtins.divmod")
def _divide_with_remainder(dividend: Any, divisor: Any, /) -> Any:
    return dividend // divisor, dividend % divisor


@implement_function("builtins.eval")
def _evaluate_literal(source: Any, /) -> Any:
    """Rows with anything but a literal fall back."""
    if source is None:
        raise TypeError
    if type(source) is not str:
        fall_back("`eval` of this object")
    return ast.literal_eval(source)


@implement_function("operator.not_")
def _negate_truth(value: Any, /) -> bool:
    return not value


@implement_function("operator.itemgetter")
def _create_item_getter(first: Any, /, *rest: Any) -> Any:
    keys = pack_arguments(first) + rest
    return lambda container, /: select_items(keys, container)


@implement_function("operator.attrgetter")
def _create_attribute_getter(name: Any, /) -> Any:
    if "." in name:
        fall_back("`attrgetter` with a dotted name")
    return lambda owner, /: getattr(owner, name)


@implement_function("functools.partial")
def _bind_arguments(function: Any, /, *first: Any, **keywords: Any) -> Any:
    return lambda *rest: function(*first + rest, **keywords)


@implement_function("functools.reduce")
def _reduce_items(function: Any, iterable: Any, /, initial: Any = OMITTED) -> Any:
    iterator, result = iter(iterable), initial
    if initial is OMITTED:
        for result in iterator:  # noqa: B007
            break
        else:
            raise TypeError("reduce() of empty iterable with no initial value")
    for item in iterator:
        result = function(result, item)
    return result


@implement_function("collections.deque")
class Deque:
    """`deque`, as a virtual object. The items are those of a list from `_start` on."""

    def __init__(self, iterable: Any = (), maxlen: Any = None) -> None:
        if maxlen is not None and (type(maxlen) is not int or maxlen < 0):
            fall_back("`deque` with this `maxlen`")
        self._items: list[Any] = []
        self._start, self._version, self.maxlen = 0, 0, maxlen
        self.extend(iterable)

    def __len__(self) -> int:
        return len(self._items) - self._start

    def __getitem__(self, index: Any) -> Any:
        position = convert_index(index) + (len(self) if index < 0 else 0)
        if not 0 <= position < len(self):
            raise IndexError
        return self._items[self._start + position]

    def __contains__(self, item: Any) -> bool:
        return item in self._items[self._start :]

    def __iter__(self) -> Iterator[Any]:
        return self._generate_items(self._version)

    def _generate_items(self, version: int) -> Iterator[Any]:
        index = self._start
        while version == self._version and index < len(self._items):
            yield self._items[index]
            index += 1
        if version != self._version:
            fall_back("a change to a `deque` during iteration")

    def append(self, item: Any, /) -> None:
        self._items.append(item)
        self._version += 1
        if self.maxlen is not None and len(self) > self.maxlen:
            self._start += 1

    def extend(self, iterable: Any, /) -> None:
        for item in iterable:
            self.append(item)

    def pop(self) -> Any:
        self._check_removal()
        return self._items.pop()

    def popleft(self) -> Any:
        self._check_removal()
        self._start += 1
        return self._items[self._start - 1]

    def _check_removal(self) -> None:
        if not len(self):
            raise IndexError("pop from an empty deque")
        self._version += 1
