"""Records the state outside a function that a translation has read, to detect a change in it."""

import operator
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain, islice, starmap
from typing import Any, NamedTuple

import numpy as np

MISSING: Any = object()
_IMMUTABLE_CLASSES = {str, int, float, bool, bytes, type(None)}


class _Binding(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]
    value: Any


class Snapshot:
    """Variables and attributes, and the contents of the containers that they refer to."""

    def __init__(self) -> None:
        self._bindings: list[_Binding] = []
        self._visited: dict[int, object] = {}
        self._arrays: list[tuple[Any, Any]] = []  # each with its copy
        # A large table may have a container for each entry, so these are scanned in bulk.
        self._containers: list[Any] = []
        self._dicts: list[dict[Any, Any]] = []
        self._sizes: list[int] = []
        self._items: list[Any] = []  # of all containers; of a dict, the keys
        self._values: list[Any] = []  # of all dicts

    def record_binding(self, read: Callable[[], Any], write: Callable[[Any], object]) -> Any:
        """Returns what `read` gives now, which is `MISSING` for a variable without a value."""
        self._bindings.append(_Binding(read, write, value := read()))
        return value

    def record_contents(self, value: Any) -> None:
        """Records every mutable container that `value` is or contains."""
        pending = [value]
        while pending:
            if id(container := pending.pop()) in self._visited:
                continue
            self._visited[id(container)] = container
            if isinstance(container, np.ndarray):
                self._arrays.append((container, container.copy()))
            elif type(container).__module__ == "pyspark.ml.linalg":
                pending.append(vars(container))
            elif isinstance(container, list | dict | set | tuple):
                parts = list(container)
                if not isinstance(container, tuple):
                    self._containers.append(container)
                    self._sizes.append(len(parts))
                    self._items += parts
                if isinstance(container, dict):
                    self._dicts.append(container)
                    self._values += (parts := list(dict.values(container)))
                pending += (part for part in parts if type(part) not in _IMMUTABLE_CLASSES)

    def has_changed(self) -> bool:
        return (
            any(binding.read() is not binding.value for binding in self._bindings)
            or not all(starmap(_are_arrays_equal, self._arrays))
            or list(map(len, self._containers)) != self._sizes
            or not _are_identical(chain.from_iterable(self._containers), self._items)
            or not _are_identical(chain.from_iterable(map(dict.values, self._dicts)), self._values)
        )

    def restore_values(self) -> None:
        """Undoes every change."""
        for read, write, value in self._bindings:
            if read() is not value:
                with suppress(AttributeError, TypeError):  # it was replaced by a read-only one
                    write(value)
        for array, copy in self._arrays:
            if not _are_arrays_equal(array, copy):
                array[...] = copy
        all_items, all_values = iter(self._items), iter(self._values)
        for container, size in zip(self._containers, self._sizes, strict=True):
            items = list(islice(all_items, size))
            if isinstance(container, dict):
                entries = list(zip(items, islice(all_values, size), strict=True))
                if not _are_identical(container, items):
                    container.clear()
                for key, value in entries:
                    container[key] = value
            elif not _are_identical(container, items):
                container.clear()
                (container.update if isinstance(container, set) else container.extend)(items)


def _are_arrays_equal(array: Any, copy: Any) -> bool:
    return (array.shape, array.tobytes()) == (copy.shape, copy.tobytes())


def _are_identical(objects: Iterable[Any], expected: list[Any]) -> bool:
    """Compares by identity, which tells 1 from 1.0 and calls no method of the objects."""
    current = list(objects)
    return len(current) == len(expected) and all(map(operator.is_, current, expected, strict=True))
