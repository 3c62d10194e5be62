"""Iteration over containers, `range`, and the functions that return lazy iterators.

An iterator's constructor must call `iter` at once, so each of these returns a separate generator.
"""

from collections.abc import Generator, Iterator
from typing import Any

from iodc_spark.codegen.frontend.python.library.protocols import (
    create_range_iterator,
    fall_back,
    is_virtual_iterator,
    pack_arguments,
    release_tuple,
)
from iodc_spark.codegen.frontend.python.library.registry import define_intrinsic, implement_function

OMITTED: Any = object()
UNFINISHED: Any = object()  # returned by a generator that must not be resumed
_DICTS = "mapping | dict_keys | dict_values | dict_items"
_ARRAYS = "ndarray | dense_vector | sparse_vector"
_CONTAINERS: Any = {"header": "containers.h"}

# A container's iterator is a position, and a version that detects a change of size.
define_intrinsic("begin_iteration(a: anyset, /) -> int", "py_set_find_slot({a}, 0)", **_CONTAINERS)
define_intrinsic("begin_iteration(a: iterable, /) -> int", "(int64_t)0")
for _kinds, _noun, _condition in (
    (_DICTS, "dict", "{i} < py_dict_get_size({a})"),
    ("anyset", "set", "{i} >= 0"),
):
    _version = f"py_{_noun}_get_version({{a}})"
    define_intrinsic(f"get_version(a: {_kinds}, /) -> int", _version, **_CONTAINERS)
    define_intrinsic(
        f"has_item(a: {_kinds}, i: int, version: int, /) -> bool",
        _condition,
        checks={f"(int64_t){_version} != {{version}}": "PY_FALLBACK_UNSUPPORTED"},
        **_CONTAINERS,
    )
define_intrinsic("get_version(a: iterable, /) -> int", "(int64_t)0")
for _kinds, _size, _header in (
    ("list", "{a}.list->size", ""),
    ("anytuple | iterator | str | bytes", "py_get_size({a})", ""),
    (_ARRAYS, "py_get_array_length({a})", "arrays.h"),
):
    define_intrinsic(
        f"has_item(a: {_kinds}, i: int, version: int, /) -> bool",
        f"{{i}} < {_size}",
        header=_header,
    )
for _kinds, _result, _item, _header in (
    ("list[T]", "T", "{a}.list->items[{i}]", ""),
    ("anytuple[T] | iterator[T]", "T", "{a}.items[{i}]", ""),
    ("str", "char", "py_decode_char({a}.bytes + {i})", ""),
    ("bytes", "int", "{a}.bytes[{i}]", ""),
    ("mapping[T, V] | dict_keys[T]", "T", "py_dict_key_at({a}, {i})", "containers.h"),
    ("dict_values[T]", "T", "py_dict_value_at({a}, {i})", "containers.h"),
    (
        "dict_items[T]",
        "T",
        "py_pack_tuple(cx, 2,"
        " (py_value[]){{py_dict_key_at({a}, {i}), py_dict_value_at({a}, {i})}})",
        "containers.h",
    ),
    ("anyset[T]", "T", "py_set_item_at({a}, {i})", "containers.h"),
    (
        "ndarray[T] | dense_vector[T] | sparse_vector[T]",
        "T",
        "py_get_array_item(cx, {a}, {i})",
        "arrays.h",
    ),
):
    define_intrinsic(
        f"get_current_item(a: {_kinds}, i: int, /) -> {_result}", _item, header=_header
    )
define_intrinsic(
    "advance_position(a: str, i: int, /) -> int",
    "{i} + (PY_LIKELY({a}.bytes[{i}] < 0x80) ? 1 : py_get_sequence_size({a}.bytes[{i}]))",
)
define_intrinsic(
    "advance_position(a: anyset, i: int, /) -> int", "py_set_find_slot({a}, {i} + 1)", **_CONTAINERS
)
define_intrinsic("advance_position(a: iterable, i: int, /) -> int", "{i} + 1")

define_intrinsic(
    "is_in_range(i: int, stop: int, step: int, /) -> bool",
    "{step} > 0 ? {i} < {stop} : {i} > {stop}",
)
define_intrinsic(
    "advance_range(i: int, step: int, /) -> int",
    "{i} + {step}",
    checks={"{step} != 1 && {step} != -1 && py_sum_overflows({i}, {step})": "PY_FALLBACK_OVERFLOW"},
)
convert_index = define_intrinsic("convert_index(a: index, /) -> int", "({a})")
define_intrinsic("convert_index(a: float | str, /) -> int", "0", checks={"true": "PY_TYPE_ERROR"})
_mark_drained = define_intrinsic(
    "mark_drained(a: list[T], /) -> iterator[T]",
    "py_make_object(PY_ITERATOR, {a}.list->items, {a}.list->size)",
)


def collect_items(iterable: Any) -> list[Any]:
    return [item for item in iterable]  # noqa: C416 (this is what `list` calls)


def generate_by_index(sequence: Any) -> Iterator[Any]:
    """Iterates over an object that has `__getitem__` but no `__iter__`."""
    index = 0
    while True:
        try:
            item = sequence[index]
        except IndexError, StopIteration:
            return
        yield item
        index += 1


def drain_iterable(iterable: Any) -> Any:
    return _mark_drained(collect_items(iterable))


def drain_unless_raising(iterable: Any) -> Any:
    """For a consumer that might have rejected an item before the iterator raised."""
    items = []
    try:
        for item in iterable:
            items.append(item)
    except Exception:
        if items:
            fall_back("an exception in the middle of this iteration")
        raise
    return _mark_drained(items)


def take_items(iterator: Any, count: int) -> Any:
    """Returns what unpacking into `count` variables would take from `iterator`."""
    items = []
    for item in iterator:
        items.append(item)
        if len(items) > count:
            break
    return items


@implement_function("builtins.range")
class Range:
    """`range`, as a virtual object."""

    def __init__(self, first: Any, /, *rest: Any) -> None:
        self.start = convert_index(first) if rest else 0
        self.stop = convert_index(rest[0] if rest else first)
        self.step = convert_index(rest[1]) if len(rest) > 1 else 1
        if len(rest) > 2:
            raise TypeError
        if self.step == 0:
            raise ValueError("range() arg 3 must not be zero")

    def __iter__(self) -> Any:
        return create_range_iterator(self.start, self.stop, self.step)

    def __len__(self) -> Any:
        return max(0, -((self.start - self.stop) // self.step))

    def __getitem__(self, index: Any) -> Any:
        position = convert_index(index) + (len(self) if index < 0 else 0)
        if not 0 <= position < len(self):
            raise IndexError("range object index out of range")
        return self.start + position * self.step

    def __reversed__(self) -> Any:
        last = self.start + (len(self) - 1) * self.step
        return create_range_iterator(last, self.start - self.step, -self.step)

    def __contains__(self, item: Any) -> Any:
        if item is None or isinstance(item, str):
            return False
        if not isinstance(item, (int, float)):
            fall_back("this kind of item in a range")
        is_inside = (
            self.start <= item < self.stop if self.step > 0 else self.stop < item <= self.start
        )
        return is_inside and item == int(item) and (int(item) - self.start) % self.step == 0


@implement_function("builtins.next")
def _get_next(iterator: Any, default: Any = OMITTED, /) -> Any:
    if not is_virtual_iterator(iterator):
        fall_back("`next` of this object")
    for item in iterator:
        return item
    if default is OMITTED:
        raise StopIteration
    return default


@implement_function("builtins.enumerate")
def _enumerate_items(iterable: Any, start: Any = 0) -> Any:
    index = convert_index(start)
    return _generate_numbered(iter(iterable), index)


def _generate_numbered(iterator: Any, index: Any) -> Iterator[Any]:
    for item in iterator:
        yield index, item
        index += 1


def _create_iterators(iterables: Any) -> Any:
    iterators = pack_arguments()
    for iterable in iterables:
        iterators += pack_arguments(iter(iterable))
    return iterators


@implement_function("builtins.zip")
def _zip_iterables(*iterables: Any, strict: Any = False) -> Any:
    return _generate_zipped(_release_arguments, _create_iterators(iterables), strict)


@implement_function("builtins.map")
def _map_iterables(function: Any, first: Any, /, *rest: Any, strict: Any = False) -> Any:
    return _generate_zipped(function, _create_iterators(pack_arguments(first) + rest), strict)


def _release_arguments(*items: Any) -> Any:
    return release_tuple(items)


def _generate_zipped(function: Any, iterators: Any, is_strict: Any) -> Generator[Any, None, Any]:
    while iterators:
        items = pack_arguments()
        for iterator in iterators:
            for item in iterator:
                items += pack_arguments(item)
                break
            else:
                if is_strict:
                    _check_exhausted(iterators, bool(items))
                return UNFINISHED if items else None  # it would take another item each time
        yield function(*items)
    return None


def _check_exhausted(iterators: Any, has_extra_item: bool) -> None:
    if has_extra_item:
        fall_back("`strict=True` with unequal lengths")
    for iterator in iterators[1:]:
        for _ in iterator:
            fall_back("`strict=True` with unequal lengths")


@implement_function("builtins.filter")
def _filter_items(function: Any, iterable: Any, /) -> Any:
    return (item for item in iterable if (item if function is None else function(item)))


@implement_function("builtins.reversed")
def _reverse_items(sequence: Any, /) -> Any:
    if isinstance(sequence, str):
        return iter(sequence[::-1])
    if sequence is None:
        raise TypeError
    if not isinstance(sequence, (list, tuple, bytes)):
        fall_back("`reversed` of this object")
    return _generate_reversed(sequence, len(sequence) - 1)


def _generate_reversed(sequence: Any, index: int) -> Iterator[Any]:
    while 0 <= index < len(sequence):
        yield sequence[index]
        index -= 1


def _extend_list(target: Any, iterator: Any, /) -> None:
    for item in iterator:
        target.append(item)


def _update_set(target: Any, iterator: Any, /) -> None:
    for item in iterator:
        target.add(item)


def _update_dict(target: Any, iterator: Any, /) -> None:
    for key, value in iterator:
        target[key] = value


def _update_counter(target: Any, iterator: Any, /) -> None:
    for item in iterator:
        target[item] = target.get(item, 0) + 1


def _test_disjoint(target: Any, iterator: Any, /) -> bool:
    return not any(item in target for item in iterator)


def _test_superset(target: Any, iterator: Any, /) -> bool:
    return all(item in target for item in iterator)


# For an iterator argument, which may read the container while it grows, or be left unfinished.
LAZY_METHODS: dict[str, dict[str, Any]] = {
    "isdisjoint": {"set frozenset dict_keys": _test_disjoint},
    "issuperset": {"set frozenset": _test_superset},
    "extend": {"list": _extend_list},
    "update": {
        "set": _update_set,
        "dict defaultdict ordereddict": _update_dict,
        "counter": _update_counter,
    },
}
