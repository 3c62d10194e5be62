"""Sets and frozensets, whose iteration order is CPython's."""

import ctypes
import struct
from typing import Any

import numpy as np

from iodc_spark.codegen.frontend.python.library.registry import (
    Encoding,
    UnsupportedConstantError,
    define_encoder,
    define_function,
    define_method,
)

_VIEW = "dict_keys[T] | dict_items[T]"

define_function("builtins.set() -> set[T]", "py_new_set(cx, PY_SET, 8)", header="containers.h")
define_function(
    "builtins.frozenset() -> frozenset[T]", "py_new_set(cx, PY_FROZENSET, 0)", header="containers.h"
)
define_method("set.add(self: set[T], item: T, /) -> None", "py_set_add", mutates=True)
define_method("set.discard(self, item, /) -> None", "py_set_discard", mutates=True)
define_method("set.remove(self, item, /) -> None", "py_set_remove", mutates=True, raises=True)
define_method("set.pop(self: set[T], /) -> T", "py_set_pop", mutates=True, raises=True)
define_method("set.clear(self, /) -> None", "py_set_clear", mutates=True)
for _name, _parameters in [
    ("update", "*others: iterable[T]"),
    ("intersection_update", "*others: iterable[T]"),
    ("difference_update", "*others: iterable"),
    ("symmetric_difference_update", "other: iterable[T], /"),
]:
    define_method(
        f"set.{_name}(self: set[T], {_parameters}) -> None", f"py_set_{_name}", mutates=True
    )
for _name in ("subset", "superset"):
    define_method(f"set.is{_name}(self: anyset, other: iterable, /) -> bool", f"py_set_is_{_name}")
define_method(
    "set.isdisjoint(self: anyset | dict_keys, other: iterable, /) -> bool", "py_set_is_disjoint"
)

for _kind in ("set", "frozenset"):
    _set = f"{_kind}[T]"
    define_function(f"builtins.{_kind}(iterable: iterable[T], /) -> {_set}", f"py_{_kind}_create")
    define_method(f"{_kind}.copy(self: {_set}, /) -> {_set}", f"py_{_kind}_create")
    for _name, _parameters in [
        ("union", "*others: iterable[T]"),
        ("intersection", "*others: iterable[T]"),
        ("difference", "*others: iterable"),
        ("symmetric_difference", "other: iterable[T], /"),
    ]:
        define_method(f"{_kind}.{_name}(self: {_set}, {_parameters}) -> {_set}", f"py_set_{_name}")

for _name, _operation, _mutation in [
    ("or_", "unite", "update"),
    ("and_", "intersect", "intersect"),
    ("sub", "subtract", "subtract"),
    ("xor", "symmetric_difference", "toggle"),
]:
    for _set in ("set[T]", "frozenset[T]"):
        define_function(
            f"operator.{_name}(a: {_set}, b: anyset[T], /) -> {_set}", f"py_set_{_operation}"
        )
    for _operands in (
        f"a: {_VIEW}, b: anyset[T] | sequence[T] | {_VIEW}",
        f"a: anyset[T] | sequence[T], b: {_VIEW}",
    ):
        define_function(f"operator.{_name}({_operands}, /) -> set[T]", f"py_view_{_operation}")
    define_function(
        f"operator.i{_name.rstrip('_')}(a: set[T], b: anyset[T], /) -> set[T]",
        f"py_set_{_mutation}_in_place",
        mutates=True,
    )


class _SetObject(ctypes.Structure):
    """The members of CPython's `PySetObject` that follow the object header."""

    _fields_ = tuple(
        (name, ctypes.c_ssize_t) for name in ("fill", "used", "mask", "table", "hash", "finger")
    )


@define_encoder("set", "frozenset")
def _encode_set(value: Any) -> Encoding:
    """Returns the arguments of `py_load_set`, read from the interpreter's table."""
    if any(isinstance(item, np.floating) and item != item for item in value):
        raise UnsupportedConstantError("a set has a NumPy NaN")
    header = _SetObject.from_address(id(value) + object.__basicsize__)
    slot_count = header.mask + 1
    words = memoryview(ctypes.string_at(header.table, 16 * slot_count)).cast("q")
    hashes = words[1::2]
    filled = [index for index, key in enumerate(words[::2]) if key]
    filled.sort(key=lambda index: hashes[index] == -1)  # the deleted slots come last
    parts = [part for index in filled for part in (index, hashes[index])]
    slots = struct.pack(f"{len(parts) + 1}q", *parts, header.finger)
    return Encoding([slots, slot_count, len(filled), *value])
