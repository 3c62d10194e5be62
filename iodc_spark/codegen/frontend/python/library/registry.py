"""The table of library functions, methods and operators that compile.

An entry is a signature in Python's syntax, and its implementation:

    define_method("str.zfill(self, width: index, /) -> str", "py_str_zfill")
    define_function("math.isnan(x: real, /) -> bool", "{x} != {x}")

A name is a function of `native/python/`, which takes the context and then each parameter. Any other
text is a C expression. `signatures` lists the types, and the C type of each.

Entries of one name are overloads. The first that accepts the arguments' kinds runs, so the order of
`_MODULES` matters. If none does, the row falls back; but None for a parameter that does not accept
it raises TypeError, unless an entry has `rejects_none=False`.

`implement_function` and `implement_method` register Python code instead, which is inlined. It suits
functions that call back or are lazy, and may call the entries of `define_intrinsic`.
"""

import importlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple, TypedDict, Unpack

from iodc_spark.codegen.frontend.python.library.signatures import EntrySignature, parse_signature

_MODULES = (
    "operators",
    "iteration",
    "builtins",
    "iterator_tools",
    "numbers",
    "strings",
    "formatting",
    "containers",
    "regex",
    "datetimes",
    "decimals",
    "json_text",
    "hashes",
    "codecs",
    "arrays",
    "vectors",
    "statistics",
    "trees",
    "generic",
)


class EntryOptions(TypedDict, total=False):
    """The optional fields of an `Entry`."""

    raises: bool
    mutates: bool
    header: str
    checks: Mapping[str, str]
    rejects_none: bool


@dataclass(eq=False)
class Entry:
    """One overload."""

    text: str
    implementation: str
    raises: bool = False  # the implementation may set `cx->exception`
    mutates: bool = False  # it changes its first argument
    header: str = ""  # under `iodc_python/`; it defines what `implementation` names
    # C conditions that are tested first, each with the `PY_*_ERROR` or `PY_FALLBACK_*` it causes.
    checks: Mapping[str, str] = field(default_factory=dict)
    rejects_none: bool = True

    @cached_property
    def signature(self) -> EntrySignature:
        return parse_signature(self.text)


class Encoding(NamedTuple):
    """A constant as native code receives it. The `py_tag` of its kind says which form applies."""

    payload: int | float | bytes | list[Any]  # an inline value, a block, or a container's parts
    meta: int = 0  # bits 8 and up of `py_value.meta`, without a block's or a container's size


class UnsupportedConstantError(Exception):
    """An encoder cannot represent a value exactly. The message must not quote the value."""


@dataclass(frozen=True)
class Intrinsic:
    """Stands for the entries named `name` in the code of a Python implementation."""

    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{self.name} exists only in compiled code")


@dataclass
class Library:
    """By name: `math.sqrt` for a function, `.split` for a method, `@day` for a property."""

    entries: defaultdict[str, list[Entry]] = field(default_factory=lambda: defaultdict(list))
    functions: dict[str, Callable[..., Any]] = field(default_factory=dict)
    # By method name, then by the kinds of the receiver.
    methods: defaultdict[str, dict[str, Callable[..., Any]]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    encoders: dict[str, Callable[[Any], Encoding]] = field(default_factory=dict)


_library = Library()


@cache
def load_library() -> Library:
    """Returns the table, with the entries of every module."""
    for name in _MODULES:
        importlib.import_module(f"{__package__}.{name}")
    return _library


def define_function(text: str, implementation: str, **options: Unpack[EntryOptions]) -> None:
    """Adds an overload of a function or a class by its import path. `a + b` is `operator.add`."""
    _library.entries[text.partition("(")[0]].append(Entry(text, implementation, **options))


def define_method(text: str, implementation: str, **options: Unpack[EntryOptions]) -> None:
    """Adds an overload of `KIND.NAME`. Unless it is annotated, `self` has that kind."""
    name = text.partition("(")[0].partition(".")[2]
    _library.entries[f".{name}"].append(Entry(text, implementation, **options))


def define_property(text: str, implementation: str, **options: Unpack[EntryOptions]) -> None:
    """Adds an attribute, which is written as a method without arguments."""
    name = text.partition("(")[0].partition(".")[2]
    _library.entries[f"@{name}"].append(Entry(text, implementation, **options))


def define_intrinsic(text: str, implementation: str, **options: Unpack[EntryOptions]) -> Intrinsic:
    """Adds an overload of an operation that only the compiler and Python implementations use."""
    define_function(text, implementation, **options)
    return Intrinsic(text.partition("(")[0])


def implement_function[F: Callable[..., Any]](*paths: str) -> Callable[[F], F]:
    """Registers the decorated function as the implementation of those with these import paths."""

    def register_function(function: F) -> F:
        _library.functions |= dict.fromkeys(paths, function)
        return function

    return register_function


def implement_method[F: Callable[..., Any]](kinds: str, name: str) -> Callable[[F], F]:
    """Registers the decorated function as the method `name` of `kinds`, separated by spaces."""

    def register_method(function: F) -> F:
        _library.methods[name][kinds] = function
        return function

    return register_method


def define_encoder[F: Callable[[Any], Encoding]](*kinds: str) -> Callable[[F], F]:
    """Registers the decorated function as the encoder of constants of these kinds."""

    def register_encoder(function: F) -> F:
        _library.encoders |= dict.fromkeys(kinds, function)
        return function

    return register_encoder
