"""`sorted`, `list.sort`, `heapq` and `bisect`."""

from typing import Any

from iodc_spark.codegen.frontend.python.library.registry import (
    define_function,
    define_intrinsic,
    implement_function,
    implement_method,
)

# `keys` has a key for each item, or is None if the items are their own keys.
_ORDER = "keys: list | None, reverse: bool"
_sort_iterable = define_intrinsic(
    f"sort_iterable(iterable: iterable[T], {_ORDER}) -> list[T]", "py_sort_iterable", raises=True
)
_sort_list = define_intrinsic(
    f"sort_list(items: list, {_ORDER}) -> None", "py_list_sort", mutates=True
)
_select_first = define_intrinsic(
    f"select_first(iterable: iterable[T], {_ORDER}, count: int) -> list[T]", "py_select_first"
)
_detach_items = define_intrinsic(
    "detach_items(target: list[T]) -> list[T]", "py_list_detach_items", mutates=True
)
_restore_items = define_intrinsic(
    "restore_items(target: list, items: list) -> None", "py_list_restore_items", mutates=True
)


@implement_function("builtins.sorted")
def sort_iterable(iterable: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    if key is None:
        return _sort_iterable(iterable, None, bool(reverse))
    is_reversed, items = bool(reverse), list(iterable)
    return _sort_iterable(items, [key(item) for item in items], is_reversed)


@implement_method("list", "sort")
def sort_list(self: Any, /, *, key: Any = None, reverse: Any = False) -> None:
    is_reversed = bool(reverse)
    if key is None:
        _sort_list(self, None, is_reversed)
        return
    items = _detach_items(self)  # `key` must see an empty list
    try:
        keys = [key(item) for item in items]
    finally:
        _restore_items(self, items)
    _sort_list(self, keys, is_reversed)


def _select_items(count: Any, iterable: Any, key: Any, is_reversed: bool) -> Any:
    if count <= 0:
        iter(iterable)  # CPython checks it, but takes no item
        return _select_first((), None, is_reversed, count)
    if key is None:
        return _select_first(iterable, None, is_reversed, count)
    items = list(iterable)
    return _select_first(items, [key(item) for item in items], is_reversed, count)


@implement_function("heapq.nsmallest")
def select_smallest(n: Any, iterable: Any, key: Any = None) -> Any:
    return _select_items(n, iterable, key, False)


@implement_function("heapq.nlargest")
def select_largest(n: Any, iterable: Any, key: Any = None) -> Any:
    return _select_items(n, iterable, key, True)


define_function("heapq.heapify(heap: list, /) -> None", "py_heapify", mutates=True)
define_function("heapq.heappush(heap: list[T], item: T, /) -> None", "py_heap_push", mutates=True)
for _text, _implementation in [
    ("heappop(heap: list[T], /)", "py_heap_pop"),
    ("heapreplace(heap: list[T], item: T, /)", "py_heap_replace"),
    ("heappushpop(heap: list[T], item: T, /)", "py_heap_push_pop"),
]:
    define_function(f"heapq.{_text} -> T", _implementation, mutates=True, raises=True)

# `bisect.bisect` and `bisect.insort` are the same objects as their `_right` forms.
for _side, _is_right in [("left", "false"), ("right", "true")]:
    _bounds = "lo: index = 0, hi: index | None = None"
    _search = f"py_bisect(cx, {{a}}, {{x}}, {{lo}}, {{hi}}, {_is_right})"
    define_function(
        f"bisect.bisect_{_side}(a: sequence, x, {_bounds}) -> int",
        _search,
        header="containers.h",
        raises=True,
        rejects_none=False,
    )
    define_function(
        f"bisect.insort_{_side}(a: list[T], x: T, {_bounds}) -> None",
        f"py_list_insert(cx, {{a}}, {_search}, {{x}})",
        header="containers.h",
        raises=True,
        mutates=True,
        rejects_none=False,
    )
