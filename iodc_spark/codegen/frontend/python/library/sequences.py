"""Lists, tuples, Rows and named tuples."""

from iodc_spark.codegen.frontend.python.library.registry import (
    EntryOptions,
    define_function,
    define_intrinsic,
    define_method,
    define_property,
)

_LIST_SIZE, _TUPLE_SIZE = "{a}.list->size", "py_get_size({a})"
_SLICE = "start: index | None, stop: index | None, step: index | None"
_CHECKED_MUTATION: EntryOptions = {"mutates": True, "raises": True}
# `list += array` calls the array's `__radd__`, so the in-place operator must not accept arrays.
_PLAIN_ITERABLES = (
    "sequence[T] | iterator[T] | anyset[T] | mapping[T] | dict_keys[T] | dict_values[T]"
    " | dict_items[T] | str[T] | bytes[T]"
)


def _define_item_access(kind: str, index_kind: str, items: str, size: str) -> None:
    define_function(
        f"operator.getitem(a: {kind}[T], b: {index_kind}, /) -> T",
        f"{items}[py_wrap_item_index({{b}}, {size})]",
        header="containers.h",
        checks={f"!py_is_index_valid({{b}}, {size})": "PY_INDEX_ERROR"},
    )


def _define_size(kind: str, size: str) -> None:
    define_function(f"builtins.len(a: {kind}, /) -> int", f"({size})")
    define_function(f"operator.truth(a: {kind}, /) -> bool", f"({size} != 0)")


# Items. A Row takes anything but an int, even a NumPy integer, for the name of a field.
_define_item_access("list", "index", "{a}.list->items", _LIST_SIZE)
_define_item_access("anytuple", "int", "{a}.items", _TUPLE_SIZE)
_define_item_access("tuple[T] | namedtuple", "index", "{a}.items", _TUPLE_SIZE)
define_function("operator.getitem(a: row[T], b, /) -> T", "py_row_get_field")
define_function(
    "operator.setitem(a: list[T], b: index, c: T, /) -> None",
    f"({{a}}.list->items[py_wrap_item_index({{b}}, {_LIST_SIZE})] = {{c}})",
    header="containers.h",
    mutates=True,
    checks={
        "{a}.meta & PY_SHARED": "PY_FALLBACK_MUTATION",
        f"!py_is_index_valid({{b}}, {_LIST_SIZE})": "PY_INDEX_ERROR",
    },
)
define_function(
    "operator.delitem(a: list, b: index, /) -> None", "py_list_delete_item", **_CHECKED_MUTATION
)
_define_size("list", _LIST_SIZE)
_define_size("anytuple", _TUPLE_SIZE)
define_function(
    "operator.contains(a: sequence | dict_values, b, /) -> bool", "py_sequence_contains"
)

# Construction.
define_function("builtins.list() -> list[T]", "py_new_list(cx, 0)")
define_function("builtins.list(iterable: iterable[T], /) -> list[T]", "py_list_create")
define_function("builtins.tuple() -> tuple[T, ...]", "py_new_tuple(cx, 0)")
define_function("builtins.tuple(iterable: iterable[T], /) -> tuple[T, ...]", "py_tuple_create")
for _operand, _result in [("list[T]", "list[T]"), ("anytuple[T]", "tuple[T, ...]")]:
    define_function(
        f"operator.add(a: {_operand}, b: {_operand}, /) -> {_result}", "py_sequence_concatenate"
    )
    define_function(f"operator.mul(a: {_operand}, b: index, /) -> {_result}", "py_sequence_repeat")
    define_function(
        f"operator.mul(a: int, b: {_operand}, /) -> {_result}", "py_sequence_repeat_reflected"
    )
    define_intrinsic(
        f"getslice(obj: {_operand}, {_SLICE}) -> {_result}", "py_sequence_get_slice", raises=True
    )

# Operations that change a list.
define_intrinsic(
    f"setslice(obj: list[T], {_SLICE}, value: iterable[T]) -> None",
    "py_list_set_slice",
    **_CHECKED_MUTATION,
)
define_intrinsic(
    f"delslice(obj: list, {_SLICE}) -> None", "py_list_delete_slice", **_CHECKED_MUTATION
)
define_function(
    f"operator.iadd(a: list[T], b: {_PLAIN_ITERABLES}, /) -> list[T]",
    "py_list_extend_in_place",
    mutates=True,
)
define_function(
    "operator.imul(a: list[T], b: int, /) -> list[T]", "py_list_repeat_in_place", mutates=True
)
_IF_SHARED = {"{self}.meta & PY_SHARED": "PY_FALLBACK_MUTATION"}
define_method(
    "list.append(self: list[T], item: T, /) -> None",
    "py_append(cx, {self}.list, {item})",
    mutates=True,
    checks=_IF_SHARED,
)
define_method(
    "list.pop(self: list[T], /) -> T",
    "{self}.list->items[--{self}.list->size]",
    mutates=True,
    checks=_IF_SHARED | {"!{self}.list->size": "PY_INDEX_ERROR"},
)
define_method("list.pop(self: list[T], index: index, /) -> T", "py_list_pop", **_CHECKED_MUTATION)
define_method(
    "list.extend(self: list[T], iterable: iterable[T], /) -> None", "py_list_extend", mutates=True
)
define_method(
    "list.insert(self: list[T], index: index, item: T, /) -> None", "py_list_insert", mutates=True
)
define_method("list.remove(self, value, /) -> None", "py_list_remove", **_CHECKED_MUTATION)
define_method("list.reverse(self, /) -> None", "py_list_reverse", mutates=True)
define_method(
    "list.clear(self, /) -> None", "({self}.list->size = 0)", mutates=True, checks=_IF_SHARED
)

# Other methods.
define_method("list.copy(self: list[T], /) -> list[T]", "py_list_create")
define_method("list.count(self: sequence, value, /) -> int", "py_sequence_count")
define_method(
    f"list.index(self: sequence, value, start: index = 0, stop: index = {2**63 - 1}, /) -> int",
    "py_sequence_index",
    raises=True,
)
define_method(
    "row.asDict(self: row[T]) -> dict[str, T]",
    "py_row_convert_to_dict(cx, {self}, false)",
    header="containers.h",
)
define_method(
    "row.asDict(self, recursive: bool) -> dict[str, any]",
    "py_row_convert_to_dict",
    rejects_none=False,
)
define_method(
    "namedtuple._asdict(self: namedtuple[T]) -> dict[str, T]",
    "py_row_convert_to_dict(cx, {self}, false)",
    header="containers.h",
)
define_property("namedtuple._fields(self) -> tuple[str, ...]", "{self}.items[-1]")
