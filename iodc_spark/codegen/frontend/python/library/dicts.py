"""dict, defaultdict, Counter, OrderedDict and their views."""

from collections.abc import Iterator
from typing import Any

from iodc_spark.codegen.frontend.python.library.registry import (
    Encoding,
    define_encoder,
    define_function,
    define_intrinsic,
    define_method,
    implement_function,
    implement_method,
)
from iodc_spark.codegen.frontend.python.value_types import TAGS

_DICT, _NOT_COUNTER = "mapping[K, V]", "dict[K, V] | defaultdict[K, V] | ordereddict[K, V]"
# What dict() accepts. A pair may be a list, as in `dict(text.split("=") for text in parts)`.
_SOURCES = (_DICT, "iterable[anytuple[K, V] | list[K | V]]")
_UNBOUND = "py_make_inline(PY_UNBOUND, 0)"

# Items.
define_function(
    "operator.getitem(a: dict[K, V] | ordereddict[K, V], b, /) -> V",
    "py_dict_get_item",
    raises=True,
)
define_function(
    "operator.getitem(a: counter[K, V], b, /) -> V | int",
    "py_dict_get(cx, {a}, {b}, py_make_int(0))",
    header="containers.h",
)
define_function(
    "operator.getitem(a: defaultdict[K, V], b: K, /) -> V",
    "py_defaultdict_get_item",
    mutates=True,
    raises=True,
)
define_function(f"operator.setitem(a: {_DICT}, b: K, c: V, /) -> None", "py_dict_set", mutates=True)
define_function(
    "operator.delitem(a: mapping, b, /) -> None", "py_dict_delete_item", mutates=True, raises=True
)
define_method(
    f"dict.get(self: {_DICT}, key, default: D = None, /) -> V | D",
    "py_dict_get",
    header="containers.h",
)
define_method(
    f"dict.setdefault(self: {_DICT}, key: K, default: V = None, /) -> V",
    "py_dict_set_default",
    mutates=True,
)
define_method(
    f"dict.pop(self: {_DICT}, key, default: D = ..., /) -> V | D",
    "py_dict_pop",
    mutates=True,
    raises=True,
)
define_method(
    f"dict.popitem(self: {_DICT}, /) -> tuple[K, V]",
    "py_dict_pop_last_item",
    mutates=True,
    raises=True,
)
define_method("dict.clear(self: mapping, /) -> None", "py_dict_clear", mutates=True)
for _name, _item in [("keys", "K"), ("values", "V"), ("items", "tuple[K, V]")]:
    define_method(
        f"dict.{_name}(self: {_DICT}, /) -> dict_{_name}[{_item}]",
        f"py_make_view(PY_DICT_{_name.upper()}, {{self}})",
        header="containers.h",
    )

# Construction and merging.
for _kind in ("dict", "defaultdict", "counter", "ordereddict"):
    define_method(f"dict.copy(self: {_kind}[K, V], /) -> {_kind}[K, V]", "py_dict_copy")
for _path, _kind in [("builtins.dict", "dict"), ("collections.OrderedDict", "ordereddict")]:
    _tag = f"PY_{_kind.upper()}"
    define_function(f"{_path}() -> {_kind}[K, V]", f"py_new_dict(cx, {_tag}, 0)")
    define_function(
        f"{_path}(**kwargs: V) -> {_kind}[str, V]",
        f"py_create_dict(cx, {_tag}, {{kwargs}}, {_UNBOUND})",
        header="containers.h",
    )
    for _source in _SOURCES:
        define_function(
            f"{_path}(source: {_source}, /) -> {_kind}[K, V]",
            f"py_create_dict(cx, {_tag}, {{source}}, {_UNBOUND})",
            raises=True,
            header="containers.h",
        )
        define_function(
            f"{_path}(source: {_source}, /, **kwargs: V) -> {_kind}[K | str, V]",
            f"py_create_dict(cx, {_tag}, {{source}}, {{kwargs}})",
            raises=True,
            header="containers.h",
        )
    define_function(
        f"{_path}.fromkeys(iterable: iterable[K], value: V = None, /) -> {_kind}[K, V]",
        f"py_create_dict_from_keys(cx, {_tag}, {{iterable}}, {{value}})",
        header="containers.h",
    )
    define_function(
        f"operator.or_(a: {_kind}[K, V], b: dict[K, V] | {_kind}[K, V], /) -> {_kind}[K, V]",
        "py_dict_merge",
    )
for _source in _SOURCES:
    define_method(
        f"dict.update(self: {_NOT_COUNTER}, source: {_source}, /) -> None",
        f"py_dict_update(cx, {{self}}, {{source}}, {_UNBOUND})",
        header="containers.h",
        mutates=True,
        raises=True,
    )
    for _kind in ("dict", "defaultdict", "ordereddict"):
        define_function(
            f"operator.ior(a: {_kind}[K, V], b: {_source}, /) -> {_kind}[K, V]",
            "py_dict_update_in_place",
            mutates=True,
            raises=True,
        )
define_method(
    f"dict.update(self: dict[K | str, V], source: {_DICT} | tuple = (), /, **kwargs: V) -> None",
    "py_dict_update",
    mutates=True,
    raises=True,
)

# OrderedDict.
define_method(
    "ordereddict.popitem(self: ordereddict[K, V], last: bool) -> tuple[K, V]",
    "py_dict_pop_item",
    rejects_none=False,
    mutates=True,
    raises=True,
)
define_method(
    "ordereddict.move_to_end(self, key, last: bool = True) -> None",
    "py_dict_move_to_end",
    rejects_none=False,
    mutates=True,
    raises=True,
)

# defaultdict. `sample` is a default value, which only gives type inference the type of the values.
_create_defaultdict = define_intrinsic(
    "create_defaultdict(factory: type | None, sample: V) -> defaultdict[K, V]",
    "py_defaultdict_create",
)
_FACTORY_TAGS = {cls: TAGS[cls.__name__] for cls in (bool, int, float, str, tuple, list, dict, set)}


@implement_function("collections.defaultdict")
def create_defaultdict(default_factory: Any = None, source: Any = (), /) -> Any:
    sample = 0 if default_factory is None else default_factory()
    result = _create_defaultdict(default_factory, sample)
    result.update(source)
    return result


@define_encoder("defaultdict")
def _encode_defaultdict(value: Any) -> Encoding:
    """Returns the parts of `py_load_defaultdict`. An unknown factory falls back if it is needed."""
    factory = value.default_factory
    is_known = type(factory) is type and factory in _FACTORY_TAGS
    tag = _FACTORY_TAGS[factory] if is_known else TAGS["None" if factory is None else "unbound"]
    return Encoding([tag, *(part for item in value.items() for part in item)])


# Counter.
for _parameter, _count in [(_DICT, "V"), ("iterable[K] | None = None", "int")]:
    define_function(
        f"collections.Counter(source: {_parameter}, /) -> counter[K, {_count}]", "py_counter_create"
    )
    for _name in ("update", "subtract"):
        define_method(
            f"counter.{_name}(self: counter[K, V | int], source: {_parameter}, /) -> None",
            f"py_counter_{_name}",
            mutates=True,
        )
define_method(
    "counter.most_common(self: counter[K, V], n: int | None = None) -> list[tuple[K, V]]",
    "py_counter_get_most_common",
)
for _name, _symbol in [("add", "+"), ("sub", "-"), ("or_", "|"), ("and_", "&")]:
    define_function(
        f"operator.{_name}(a: counter[K, V], b: counter[K, V], /) -> counter[K, int]",
        f"py_combine_counters(cx, {{a}}, {{b}}, '{_symbol}')",
        header="containers.h",
    )
    define_function(
        f"operator.i{_name.rstrip('_')}(a: counter[K, V], b: counter[K, V], /) -> counter[K, V]",
        f"py_update_counter(cx, {{a}}, {{b}}, '{_symbol}')",
        mutates=True,
        header="containers.h",
    )


@implement_method("counter", "total")
def sum_counts(self: Any) -> Any:
    return sum(self.values())


@implement_method("counter", "elements")
def iterate_elements(self: Any) -> Iterator[Any]:
    for item, count in self.items():
        for _ in range(count):
            yield item
