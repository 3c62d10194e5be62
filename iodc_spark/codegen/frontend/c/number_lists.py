"""Keeps long initializer lists of numbers as text, since parsing them is slow."""

import re
from collections.abc import Iterator

from iodc_spark.codegen.frontend.c.splitter import QUOTED

PLACEHOLDER = "iodc_number_list_"
_MIN_LIST_CHARACTERS = 4096
_CANDIDATE = re.compile(rf"{QUOTED}|=\s*(\{{(?:[-+\s,{{}}\w.]++|#[^\n]*+)*+)")
_BRACE = re.compile(r"#[^\n]*|[{}]")
_DIRECTIVE = re.compile(r"#[^\n]*")
_IDENTIFIER_OR_DESIGNATOR = re.compile(r"(?<![\w.])\.?[^\W\d]")


def extract_number_lists(text: str) -> tuple[str, list[str]]:
    """Replaces each list by `PLACEHOLDER` and its index. Returns the new text and the lists."""
    parts, lists, position = [], list[str](), 0
    for match in _CANDIDATE.finditer(text):
        if match.end(1) - match.start(1) < _MIN_LIST_CHARACTERS:
            continue
        length = next((end for end, depth in _scan_braces(match[1]) if depth == 0), 0)
        original = match[1][:length]
        numbers = _DIRECTIVE.sub("", original)
        if length < _MIN_LIST_CHARACTERS or _IDENTIFIER_OR_DESIGNATOR.search(numbers):
            continue
        # The last line marker, and the newlines after it, keep later line numbers right.
        markers = list(_DIRECTIVE.finditer(original))
        marker, marker_end = (f"\n{markers[-1][0]}", markers[-1].end()) if markers else ("", 0)
        newlines = "\n" * original.count("\n", marker_end)
        parts += [text[position : match.start(1)], f"{PLACEHOLDER}{len(lists)}", marker, newlines]
        lists.append(numbers)
        position = match.start(1) + length
    return "".join([*parts, text[position:]]), lists


def count_items(numbers: str) -> tuple[int, int]:
    """Returns the number of top-level items in the list, and how many of them are in braces."""
    top_level, braced_count, start, outer_depth = [], 0, 0, 0
    for end, depth in _scan_braces(numbers):
        if outer_depth == 1:
            top_level.append(numbers[start:end])
            braced_count += depth == 2
        start, outer_depth = end, depth
    outline = "".join(top_level)[:-1].rstrip()
    return outline.count(",") + (not outline.endswith(",")), braced_count


def _scan_braces(text: str) -> Iterator[tuple[int, int]]:
    """Yields the end offset of each brace, with the nesting depth after it."""
    depth = 0
    for match in _BRACE.finditer(text):
        if match[0] in "{}":
            depth += 1 if match[0] == "{" else -1
            yield match.end(), depth
