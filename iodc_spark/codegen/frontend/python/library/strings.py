"""The methods and operators of `str` and `bytes`, which share most of their C."""

from typing import Any

from iodc_spark.codegen.frontend.python.library.registry import (
    define_function,
    define_intrinsic,
    define_method,
    implement_function,
)

_HEADER = "strings.h"
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_RANGE = "start: index | None = None, end: index | None = None"
_SLICE = "start: index | None, stop: index | None, step: index | None"
# The predicates that are true of one character if it has the `PY_UNICODE_*` flag.
_CHAR_FLAGS = {
    "isalpha": "ALPHA",
    "isalnum": "ALNUM",
    "isdigit": "DIGIT",
    "isdecimal": "DECIMAL",
    "isnumeric": "NUMERIC",
    "isspace": "SPACE",
    "isprintable": "PRINTABLE",
    "islower": "LOWER",
    "isupper": "UPPER",
    "istitle": "TITLE",
    "isidentifier": "IDENTIFIER_START",
}


def _define_char_overloads() -> None:
    """Adds the overloads for unboxed characters, which must precede those for `str`."""
    for name, symbol in _COMPARISONS.items():
        define_function(f"operator.{name}(a: char, b: char, /) -> bool", f"{{a}} {symbol} {{b}}")
    for name, negation in ("eq", ""), ("ne", "!"):
        for parameters in "text: str, item: char", "item: char, text: str":
            define_function(
                f"operator.{name}({parameters}, /) -> bool",
                f"{negation}py_str_equals_char({{text}}, {{item}})",
                header=_HEADER,
            )
    define_function("operator.contains(a: char, b: char, /) -> bool", "{a} == {b}")
    define_function(
        "operator.contains(text: str, item: char, /) -> bool",
        "py_str_contains_char({text}, {item})",
        header=_HEADER,
    )
    define_function("operator.add(a: str, b: char, /) -> str", "py_str_add_char", header=_HEADER)
    define_function("builtins.ord(c: char, /) -> int", "(int64_t){c}")
    for name, flag in _CHAR_FLAGS.items():
        define_method(
            f"str.{name}(self: char, /) -> bool",
            f"py_unicode_has_flag({{self}}, PY_UNICODE_{flag})",
            header="unicode.h",
        )
    define_method("str.isascii(self: char, /) -> bool", "{self} < 0x80")
    for name in "lower", "upper":
        define_method(f"str.{name}(self: char, /) -> str", f"py_char_{name}", header=_HEADER)


def _define_operators(kind: str) -> None:
    operands = f"a: {kind}, b: {kind}, /"
    for name, symbol in _COMPARISONS.items():
        expression = {"eq": "py_str_equals({a}, {b})", "ne": "!py_str_equals({a}, {b})"}.get(
            name, f"py_str_order({{a}}, {{b}}) {symbol} 0"
        )
        define_function(f"operator.{name}({operands}) -> bool", expression, header=_HEADER)
    define_function(
        f"operator.contains({operands}) -> bool", "py_str_contains({a}, {b})", header=_HEADER
    )
    define_function(f"operator.truth(a: {kind}, /) -> bool", "py_get_size({a}) != 0")
    define_function(f"operator.add({operands}) -> {kind}", "py_str_add")
    for parameters in f"string: {kind}, count: int", f"count: int, string: {kind}":
        define_function(
            f"operator.mul({parameters}, /) -> {kind}",
            "py_str_repeat(cx, {string}, {count})",
            header=_HEADER,
        )
    define_intrinsic(
        f"getslice(obj: {kind}, {_SLICE}) -> {kind}",
        "py_str_get_slice",
        header=_HEADER,
        raises=True,
    )
    define_function(f"builtins.ord(c: {kind}, /) -> int", "py_str_get_ordinal", raises=True)


def _define_search_methods(kind: str) -> None:
    parameters = f"self, sub: {kind}, {_RANGE}, /"
    for name in "find", "rfind", "count":
        define_method(f"{kind}.{name}({parameters}) -> int", f"py_str_{name}")
    for name, search in ("index", "find"), ("rindex", "rfind"):
        define_method(
            f"{kind}.{name}({parameters}) -> int", f"py_str_{search}_required", raises=True
        )
    for name, affix in ("startswith", "prefix"), ("endswith", "suffix"):
        define_method(
            f"{kind}.{name}(self, affix: {kind}, /) -> bool",
            f"py_str_has_{affix}({{self}}, {{affix}})",
            header=_HEADER,
        )
        define_method(
            f"{kind}.{name}(self, affix: {kind} | anytuple, {_RANGE}, /) -> bool", f"py_str_{name}"
        )
        define_method(
            f"{kind}.remove{affix}(self, affix: {kind}, /) -> {kind}", f"py_str_remove{affix}"
        )
    for name in "partition", "rpartition":
        define_method(
            f"{kind}.{name}(self, sep: {kind}, /) -> tuple[{kind}, {kind}, {kind}]",
            f"py_str_{name}",
            raises=True,
        )
    define_method(
        f"{kind}.replace(self, old: {kind}, new: {kind}, /, count: index = -1) -> {kind}",
        "py_str_replace",
    )


def _define_layout_methods(kind: str, space: str | bytes) -> None:
    for name in "split", "rsplit":
        define_method(
            f"{kind}.{name}(self, sep: {kind} | None = None, maxsplit: index = -1) -> list[{kind}]",
            f"py_str_{name}",
            raises=True,
        )
    define_method(
        f"{kind}.splitlines(self, keepends: int = 0) -> list[{kind}]",
        "py_str_splitlines",
        rejects_none=False,
    )
    define_method(
        f"{kind}.join(self, iterable: iterable[T], /) -> {kind}", "py_str_join", raises=True
    )
    for name in "strip", "lstrip", "rstrip":
        define_method(
            f"{kind}.{name}(self, chars: {kind} | None = None, /) -> {kind}", f"py_str_{name}"
        )
    for name in "ljust", "rjust", "center":
        define_method(
            f"{kind}.{name}(self, width: index, fillchar: {kind} = {space!r}, /) -> {kind}",
            f"py_str_{name}",
            raises=True,
        )
    define_method(f"{kind}.zfill(self, width: index, /) -> {kind}", "py_str_zfill")
    define_method(f"{kind}.expandtabs(self, tabsize: index = 8) -> {kind}", "py_str_expandtabs")


def _define_case_methods(kind: str) -> None:
    for name in "lower", "upper", "title", "capitalize", "swapcase":
        define_method(f"{kind}.{name}(self, /) -> {kind}", f"py_str_{name}")
    for name in "islower", "isupper", "istitle":
        define_method(f"{kind}.{name}(self, /) -> bool", f"py_str_{name}")
    text_predicates = ("isdecimal", "isnumeric", "isspace", "isprintable") if kind == "str" else ()
    for name in "isalpha", "isalnum", "isdigit", *text_predicates:
        define_method(
            f"{kind}.{name}(self, /) -> bool",
            f"py_str_has_flag({{self}}, PY_UNICODE_{_CHAR_FLAGS[name]})",
            header=_HEADER,
        )
    define_method(
        f"{kind}.isascii(self, /) -> bool",
        "(py_is_ascii({self}) || py_scan_ascii({self}.bytes, py_get_size({self})))",
    )


_define_char_overloads()
for _kind, _space in ("str", " "), ("bytes", b" "):
    _define_operators(_kind)
    _define_search_methods(_kind)
    _define_layout_methods(_kind, _space)
    _define_case_methods(_kind)

define_intrinsic("concat(*parts: str) -> str", "py_str_concat")
define_function("builtins.len(obj: str, /) -> int", "py_str_length", header=_HEADER)
define_function(
    "operator.getitem(a: str, b: index, /) -> char", "py_str_get_item", header=_HEADER, raises=True
)
define_function(
    "builtins.chr(i: index, /) -> char",
    "(int32_t){i}",
    checks={
        "(uint64_t){i} > 0x10FFFF": "PY_VALUE_ERROR",
        "{i} >> 11 == 0xD800 >> 11": "PY_FALLBACK_UNSUPPORTED",  # a surrogate
    },
)
define_method("str.casefold(self, /) -> str", "py_str_casefold")
define_method("str.isidentifier(self, /) -> bool", "py_str_isidentifier")
# Other mappings may have `__missing__`. An empty string accepts any table, even None.
define_method(
    "str.translate(self, table: dict | ordereddict, /) -> str",
    "py_str_translate",
    rejects_none=False,
)
define_function(
    "builtins.str.maketrans(x: str, y: str, z: str = '', /) -> dict[int, int | None]",
    "py_str_maketrans",
    raises=True,
)
define_function("builtins.str.maketrans(x: dict[K, V], /) -> dict[int, V]", "py_str_maketrans_dict")

define_function("builtins.len(obj: bytes, /) -> int", "py_get_size({obj})")
define_function(
    "operator.getitem(a: bytes, b: index, /) -> int",
    "py_bytes_get_item",
    header=_HEADER,
    raises=True,
)
define_function(
    "operator.contains(a: bytes, b: int, /) -> bool",
    "py_find_bytes({a}.bytes, py_get_size({a}), (uint8_t[]){{{b}}}, 1) >= 0",
    header=_HEADER,
    checks={"(uint64_t){b} > 255": "PY_VALUE_ERROR"},
)
define_method("bytes.isspace(self, /) -> bool", "py_bytes_isspace")


@implement_function("string.capwords")
def capitalize_words(s: Any, sep: Any = None) -> Any:
    words = [word.capitalize() for word in s.split(sep)]
    return " ".join(words) if sep is None else sep.join(words)
