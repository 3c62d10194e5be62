"""Generates the C tables of Unicode properties from the running interpreter."""

import sys
import unicodedata
from collections.abc import Iterable, Mapping
from unicodedata import unidata_version as UNICODE_VERSION

__all__ = ["UNICODE_VERSION", "generate_unicode_tables"]

_PAGE_SIZE = 1 << 7  # PY_UNICODE_PAGE_BITS
_CODE_POINT_COUNT = sys.maxunicode + 1
_HANGUL_SYLLABLES = range(0xAC00, 0xD7A4)  # native code composes and decomposes these by formula
_SIGMA, _FINAL_SIGMA = "\u03a3", "\u03c2"


def generate_unicode_tables() -> str:
    """Returns a C file that defines the tables of `iodc_python/unicode.h`."""
    decompositions = _find_decompositions()
    compositions = _find_compositions(decompositions)
    packed = (ord(a) << 42 | ord(b) << 21 | ord(c) for a, b, c in compositions)
    return "\n".join(
        [
            "#include <iodc_python/unicode.h>",
            *_format_records({second for _, second, _ in compositions}),
            *_format_decompositions(decompositions),
            _format_array("uint64_t", "compositions", sorted(packed)),
            f"const int32_t py_unicode_composition_count = {len(compositions)};\n",
        ]
    )


def _find_decompositions() -> dict[str, tuple[str, str]]:
    """Returns the NFD and the NFKD form of each character that has a decomposition."""
    return {
        char: (unicodedata.normalize("NFD", char), unicodedata.normalize("NFKD", char))
        for char in filter(unicodedata.decomposition, map(chr, range(_CODE_POINT_COUNT)))
        if ord(char) not in _HANGUL_SYLLABLES
    }


def _find_compositions(decompositions: Mapping[str, tuple[str, str]]) -> list[tuple[str, str, str]]:
    """Returns each pair of characters that NFC composes, with the result."""
    compositions = []
    for char, (canonical, _) in decompositions.items():
        if canonical != char and unicodedata.is_normalized("NFC", char):
            first, second = (chr(int(code, 16)) for code in unicodedata.decomposition(char).split())
            compositions.append((first, second, char))
    return compositions


def _get_flags(char: str, composing_chars: set[str]) -> tuple[bool, ...]:
    """Returns the `PY_UNICODE_*` flags. Those that no method exposes are observed indirectly."""
    return (
        char.isalpha(),
        char.isalnum(),
        char.isdecimal(),
        char.isdigit(),
        char.isnumeric(),
        char.isspace(),
        char.isprintable(),
        char.islower(),
        char.isupper(),
        char.istitle(),
        char.isidentifier(),
        f"a{char}".isidentifier(),
        f"{char}a".title()[-1] == "a",
        f"a{char}{_SIGMA}".lower()[-1] == _FINAL_SIGMA != f"{char}{_SIGMA}".lower()[-1],
        char.splitlines() != [char],
        char in composing_chars,
    )


def _pack_flags(flags: Iterable[bool]) -> int:
    return sum(flag << bit for bit, flag in enumerate(flags))


def _format_case_mappings(char: str) -> str:
    mappings = char.lower(), char.upper(), char.title(), char.casefold()
    if mappings.count(char) == len(mappings):
        return "{0}"
    return ",".join(
        f"{{{ord(first) - ord(char)},{{{','.join(str(ord(each)) for each in suffix) or 0}}}}}"
        for first, *suffix in map(list, mappings)
    )


def _format_records(composing_chars: set[str]) -> list[str]:
    records: dict[tuple[tuple[bool, ...], str], int] = {}
    # Unassigned, private-use and surrogate code points have no property but their category.
    category_indexes: dict[str, int] = {}
    indexes = []
    for char in map(chr, range(_CODE_POINT_COUNT)):
        category = unicodedata.category(char)
        if (index := category_indexes.get(category)) is None:
            numbers = f"{unicodedata.decimal(char, -1)},{unicodedata.combining(char)}"
            fields = f'{numbers},"{category}",{{{_format_case_mappings(char)}}}'
            index = records.setdefault((_get_flags(char, composing_chars), fields), len(records))
            if category in ("Cn", "Co", "Cs"):
                category_indexes[category] = index
        indexes.append(index)
    ascii_flags = (_pack_flags(_get_flags(chr(code), composing_chars)) for code in range(128))
    initializers = (f"{{{_pack_flags(flags)},{fields}}}" for flags, fields in records)
    return [
        _format_array("py_unicode_record", "records", initializers),
        _format_array("uint16_t", "ascii_flags", ascii_flags),
        *_format_two_level_table("record", indexes),
    ]


def _format_decompositions(decompositions: Mapping[str, tuple[str, str]]) -> list[str]:
    indexes, code_points = [0] * _CODE_POINT_COUNT, [0, 0]
    for char, forms in decompositions.items():
        indexes[ord(char)] = len(code_points)
        for form in forms:
            code_points += [0] if form == char else [*map(ord, form), 0]
    return [
        _format_array("int32_t", "decompositions", code_points),
        *_format_two_level_table("decomposition", indexes),
    ]


def _format_two_level_table(name: str, values: list[int]) -> list[str]:
    if max(values) > 0xFFFF:
        raise OverflowError(f"the {name} table of Unicode {UNICODE_VERSION} exceeds uint16_t")
    pages: dict[tuple[int, ...], int] = {}
    page_indexes = [
        pages.setdefault(tuple(values[start : start + _PAGE_SIZE]), len(pages))
        for start in range(0, len(values), _PAGE_SIZE)
    ]
    return [
        _format_array("uint16_t", f"{name}_pages", page_indexes),
        _format_array("uint16_t", f"{name}_values", (value for page in pages for value in page)),
    ]


def _format_array(item_type: str, name: str, items: Iterable[object]) -> str:
    return f"const {item_type} py_unicode_{name}[] = {{{','.join(map(str, items))}}};"
