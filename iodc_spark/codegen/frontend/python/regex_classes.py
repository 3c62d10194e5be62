"""Character classes of regular expressions, and the symbol masks that approximate them.

A mask has a bit for each ASCII character, one for each of four categories that partition the other
characters, and one for the end of the subject. Classes with disjoint masks are disjoint.
"""

import importlib
import re
from functools import cache, lru_cache
from typing import Any, NamedTuple

from iodc_spark.codegen.frontend.python.library.registry import UnsupportedConstantError

# These private modules have no type stubs.
_sre: Any = importlib.import_module("_sre")
sre_parser: Any = importlib.import_module("re._parser")
_sre_compiler: Any = importlib.import_module("re._compiler")

ASCII_SYMBOLS = (1 << 128) - 1
# The bits from 128, in the order of `get_category` in `native/python/regex_matcher.c`.
_DIGIT, _LETTER, _SPACE, _OTHER = (1 << bit for bit in range(128, 132))
WIDE_SYMBOLS = _DIGIT | _LETTER | _SPACE | _OTHER
END_SYMBOL = 1 << 132
ALL_SYMBOLS = ASCII_SYMBOLS | WIDE_SYMBOLS | END_SYMBOL
_CATEGORY_SYMBOLS = {"DIGIT": _DIGIT, "WORD": _DIGIT | _LETTER, "SPACE": _SPACE}
_ASCII_TEXT = "".join(map(chr, range(128)))
_CODE_POINT_LIMIT = 0x110000
_CASED_LIMIT = 0x20000  # the higher planes have no cased characters


class CharClass(NamedTuple):
    """A set of code points.

    One that is not ASCII is a member if it is in `categories` or within `bounds`. That is inverted
    if `is_negated`, and again if it is one of `exceptions`.
    """

    symbols: int  # exact for ASCII, and a superset otherwise
    categories: int = 0
    bounds: tuple[int, ...] = ()  # the start and the stop of each range, in increasing order
    is_negated: bool = False
    exceptions: tuple[int, ...] = ()  # code points whose membership IGNORECASE changes
    members: frozenset[int] = frozenset()  # listed only for a literal

    @property
    def has_all_wide_chars(self) -> bool:
        if self.exceptions:
            return False
        if self.is_negated:
            return not self.categories and not self.bounds
        return self.categories == WIDE_SYMBOLS or self.bounds == (128, _CODE_POINT_LIMIT)


def create_class(operator: Any, argument: Any, flags: int) -> CharClass:
    """Returns the class of a node of CPython's parser that matches one character."""
    if operator is sre_parser.LITERAL and not flags & re.IGNORECASE:
        return _create_literal(frozenset([argument]))
    return _create_class(
        operator, tuple(argument) if operator is sre_parser.IN else argument, flags
    )


@lru_cache(maxsize=4096)
def _create_literal(members: frozenset[int]) -> CharClass:
    wide_members = sorted(member for member in members if member >= 128)
    bounds = _merge_ranges([(member, member) for member in wide_members])
    return CharClass(sum(set(map(_get_symbol, members))), bounds=bounds, members=members)


@lru_cache(maxsize=1024)
def _create_class(operator: Any, argument: Any, flags: int) -> CharClass:
    exceptions: list[int] = []
    if flags & re.IGNORECASE:
        # Asking sre itself reproduces its case folding, with all of the special cases.
        folded = _find_members(operator, argument, flags, _get_cased_text())
        unfolded = _find_members(operator, argument, flags & ~re.IGNORECASE, _get_cased_text())
        if operator is sre_parser.LITERAL:
            return _create_literal(frozenset(folded | {argument}))
        exceptions = sorted(code_point for code_point in folded ^ unfolded if code_point >= 128)
    categories, ranges = 0, []
    is_negated = operator in (sre_parser.ANY, sre_parser.NOT_LITERAL)
    for kind, value in argument if operator is sre_parser.IN else [(operator, argument)]:
        match kind.name:
            case "NEGATE" | "ANY":
                is_negated = True
            case "LITERAL" | "NOT_LITERAL":
                ranges.append((value, value))
            case "RANGE":
                ranges.append(value)
            case "CATEGORY":
                categories |= _get_category_symbols(value.name, flags)
            case name:
                raise UnsupportedConstantError(f"a character class has the operator {name}")
    bounds = _merge_ranges(ranges)
    if is_negated:
        symbols = 0 if bounds == (128, _CODE_POINT_LIMIT) else WIDE_SYMBOLS & ~categories
    else:
        symbols = WIDE_SYMBOLS if bounds else categories
    for code_point in (*_find_members(operator, argument, flags, _ASCII_TEXT), *exceptions):
        symbols |= _get_symbol(code_point)
    return CharClass(symbols, categories, bounds, is_negated, tuple(exceptions))


def get_word_class(flags: int) -> CharClass:
    return create_class(sre_parser.IN, [(sre_parser.CATEGORY, sre_parser.CATEGORY_WORD)], flags)


def _get_category_symbols(name: str, flags: int) -> int:
    symbols = _CATEGORY_SYMBOLS.get(name.removeprefix("CATEGORY_").removeprefix("NOT_"))
    if symbols is None:
        raise UnsupportedConstantError(f"a character class has the category {name}")
    if flags & re.ASCII:
        symbols = 0
    return WIDE_SYMBOLS & ~symbols if "_NOT_" in name else symbols


def _get_symbol(code_point: int) -> int:
    if code_point < 128:
        return 1 << code_point
    char = chr(code_point)
    if char.isalnum():
        return _DIGIT if char.isdecimal() else _LETTER
    return _SPACE if char.isspace() else _OTHER


def _merge_ranges(ranges: list[tuple[int, int]]) -> tuple[int, ...]:
    """Returns the bounds of the code points from 128 in the inclusive `ranges`."""
    bounds: list[int] = []
    for first, last in sorted(ranges):
        if bounds and first <= bounds[-1]:
            bounds[-1] = max(bounds[-1], last + 1)
        elif last >= 128:
            bounds += max(first, 128), last + 1
    return tuple(bounds)


def _find_members(operator: Any, argument: Any, flags: int, text: str) -> set[int]:
    """Returns the code points of `text` that sre matches with this node."""
    node = operator, list(argument) if operator is sre_parser.IN else argument
    pattern = _sre_compiler.compile(sre_parser.SubPattern(sre_parser.State(), [node]), flags)
    return set(map(ord, pattern.findall(text)))


@cache
def _get_cased_text() -> str:
    """Returns every character whose matching can depend on IGNORECASE."""
    cased = set(filter(_sre.unicode_iscased, range(_CASED_LIMIT)))
    cased |= {*map(_sre.unicode_tolower, cased), *_sre_compiler._EXTRA_CASES}
    return "".join(map(chr, cased))
