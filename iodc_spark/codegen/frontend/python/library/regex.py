"""The `re` module. A compiled pattern is a constant, whose program native code interprets."""

import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from iodc_spark.codegen.frontend.python.library.registry import (
    Encoding,
    define_encoder,
    define_function,
    define_intrinsic,
    define_method,
    define_property,
    implement_function,
    implement_method,
)
from iodc_spark.codegen.frontend.python.regex_program import compile_program

# A `string` of any kind is accepted, so that native code raises TypeError with its message.
_RANGE = f"string, pos: index = 0, endpos: index = {sys.maxsize}"
_GROUP = "index | str"


@define_encoder("pattern")
def encode_pattern(pattern: re.Pattern[str]) -> Encoding:
    return Encoding(compile_program(pattern))


for _name, _function in {
    "search": "py_pattern_search",
    "match": "py_pattern_prefixmatch",
    "prefixmatch": "py_pattern_prefixmatch",
    "fullmatch": "py_pattern_fullmatch",
}.items():
    define_method(f"pattern.{_name}(self, /, {_RANGE}) -> match | None", _function, raises=True)
define_method(
    f"pattern.findall(self, /, {_RANGE}) -> list[str | tuple[str, ...]]",
    "py_pattern_findall",
    raises=True,
)
define_method(
    "pattern.split(self, /, string, maxsplit: index = 0) -> list[str | None]",
    "py_pattern_split",
    raises=True,
)
define_property("pattern.pattern(self) -> str", "py_pattern_get_source")
define_property("pattern.groups(self) -> int", "py_pattern_get_group_count")
define_property("pattern.flags(self) -> int", "py_pattern_get_flags")

define_method("match.group(self, /) -> str", "py_match_get_text")
define_method(
    f"match.group(self, group: {_GROUP}, /) -> str | None",
    "py_match_group",
    raises=True,
    rejects_none=False,
)
define_method(
    f"match.group(self, /, *groups: {_GROUP}) -> tuple[str | None, ...]",
    "py_match_select_groups",
    raises=True,
    rejects_none=False,
)
define_function(
    f"operator.getitem(match: match, group: {_GROUP}, /) -> str | None",
    "py_match_group",
    raises=True,
    rejects_none=False,
)
define_method("match.groups(self, /, default: D = None) -> tuple[str | D, ...]", "py_match_groups")
define_method(
    "match.groupdict(self, /, default: D = None) -> dict[str, str | D]", "py_match_groupdict"
)
for _name, _result in {"start": "int", "end": "int", "span": "tuple[int, int]"}.items():
    define_method(
        f"match.{_name}(self, group: {_GROUP} = 0, /) -> {_result}",
        f"py_match_{_name}",
        raises=True,
        rejects_none=False,
    )
define_method("match.expand(self, /, template: str) -> str", "py_match_expand")
define_property("match.lastindex(self) -> int | None", "py_match_get_lastindex")
define_property("match.lastgroup(self) -> str | None", "py_match_get_lastgroup")
define_property("match.string(self) -> str", "py_match_get_string")
define_function("operator.truth(value: match | pattern, /) -> bool", "(true)")
define_function("re.escape(pattern: str) -> str", "py_regex_escape")

_TEMPLATE_PARAMETERS = "pattern: pattern, repl: str, string, count: index"
_replace_matches = define_intrinsic(
    f"replace_matches({_TEMPLATE_PARAMETERS}) -> str", "py_pattern_sub", raises=True
)
_replace_and_count_matches = define_intrinsic(
    f"replace_and_count_matches({_TEMPLATE_PARAMETERS}) -> tuple[str, int]",
    "py_pattern_subn",
    raises=True,
)
_find_next_match = define_intrinsic(
    "find_next_match(match: match) -> match | None", "py_match_find_next"
)
# The text since the previous match, and the text up to the end of the subject.
_get_text_before = define_intrinsic(
    "get_text_before_match(match: match) -> str", "py_match_get_text_before"
)
_get_text_after = define_intrinsic(
    "get_text_after_match(match: match) -> str", "py_match_get_text_after"
)


def _iterate_matches(match: Any) -> Iterator[Any]:
    while match is not None:
        yield match
        match = _find_next_match(match)


@implement_method("pattern", "finditer")
def find_matches(self: Any, /, string: Any, pos: Any = 0, endpos: Any = sys.maxsize) -> Any:
    # The first search is outside the generator, since a `string` that is no str raises at once.
    return _iterate_matches(self.search(string, pos, endpos))


def _replace_with_callback(pattern: Any, repl: Callable[..., Any], string: Any, count: Any) -> Any:
    parts = []
    total, rest = 0, string
    match = pattern.search(string)
    while match is not None and (count == 0 or total < count):
        parts.append(_get_text_before(match))
        replacement = repl(match)
        if replacement is not None:
            parts.append(replacement)
        total += 1
        rest = _get_text_after(match)
        match = None if total == count else _find_next_match(match)
    parts.append(rest)
    return "".join(parts), total


@implement_method("pattern", "sub")
def substitute_matches(self: Any, /, repl: Any, string: Any, count: Any = 0) -> Any:
    if callable(repl):
        return _replace_with_callback(self, repl, string, count)[0]
    return _replace_matches(self, repl, string, count)


@implement_method("pattern", "subn")
def substitute_and_count(self: Any, /, repl: Any, string: Any, count: Any = 0) -> Any:
    if callable(repl):
        return _replace_with_callback(self, repl, string, count)
    return _replace_and_count_matches(self, repl, string, count)


@implement_function("re.search")
def call_search(pattern: Any, string: Any, flags: Any = 0) -> Any:
    return re.compile(pattern, flags).search(string)


@implement_function("re.match", "re.prefixmatch")
def call_prefixmatch(pattern: Any, string: Any, flags: Any = 0) -> Any:
    return re.compile(pattern, flags).match(string)


@implement_function("re.fullmatch")
def call_fullmatch(pattern: Any, string: Any, flags: Any = 0) -> Any:
    return re.compile(pattern, flags).fullmatch(string)


@implement_function("re.findall")
def call_findall(pattern: Any, string: Any, flags: Any = 0) -> Any:
    return re.compile(pattern, flags).findall(string)


@implement_function("re.finditer")
def call_finditer(pattern: Any, string: Any, flags: Any = 0) -> Any:
    return re.compile(pattern, flags).finditer(string)


@implement_function("re.split")
def call_split(pattern: Any, string: Any, maxsplit: Any = 0, flags: Any = 0) -> Any:
    return re.compile(pattern, flags).split(string, maxsplit)


@implement_function("re.sub")
def call_sub(pattern: Any, repl: Any, string: Any, count: Any = 0, flags: Any = 0) -> Any:
    return re.compile(pattern, flags).sub(repl, string, count)


@implement_function("re.subn")
def call_subn(pattern: Any, repl: Any, string: Any, count: Any = 0, flags: Any = 0) -> Any:
    return re.compile(pattern, flags).subn(repl, string, count)
