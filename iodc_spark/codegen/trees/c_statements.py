"""Splits a preprocessed function body into nested statements. Expressions stay text."""

import re
from enum import Enum, auto
from typing import NamedTuple

from iodc_spark.codegen.frontend.c.splitter import DIRECTIVE, QUOTED

_SPACE = r"(?:\s++|#[^\n]*+)*+"
_HEAD = re.compile(rf"{_SPACE}([{{}}]|(?:if|for|while|switch|do)\b|case\b[^:;]*:|\w+\s*:|)")
_ELSE = re.compile(rf"{_SPACE}else\b")
_BRACKET = re.compile(rf"[(){{}};]|{QUOTED}")
_PLAIN = r"""[^(){};"']*+"""
# These match the common cases in one step.
_FLAT_CONDITION = re.compile(rf"\s*\({_PLAIN}\)")
_FLAT_STATEMENT = re.compile(rf"{_PLAIN};")


class StatementSyntaxError(Exception):
    """The text is not a sequence of C statements."""


class Kind(Enum):
    SIMPLE = auto()  # a declaration, an expression or a jump; `text` is all of it
    BLOCK = auto()
    IF = auto()  # `text` is the condition, and there are one or two children
    OTHER = auto()  # a loop, a switch or a label; `text` is its header


class Statement(NamedTuple):
    """A statement, and its offsets in the unit. `text` has no directives."""

    kind: Kind
    start: int
    end: int
    text: str
    children: list[Statement]


def parse_statement(unit: str, position: int) -> Statement:
    """Returns the first statement at or after `position`."""
    head = _HEAD.match(unit, position)
    assert head
    keyword, start, end = head[1], head.start(1), head.end()
    if keyword == "{":
        children = []
        while (next_head := _HEAD.match(unit, end)) and next_head[1] != "}":
            children.append(parse_statement(unit, next_head.start(1)))
            end = children[-1].end
        assert next_head
        return Statement(Kind.BLOCK, start, next_head.end(), "", children)
    if keyword in ("", "}"):
        end = _find_end(unit, start, _FLAT_STATEMENT, ";")
        return Statement(Kind.SIMPLE, start, end, _get_code(unit, start, end), [])
    if keyword in ("if", "for", "while", "switch"):
        end = _find_end(unit, end, _FLAT_CONDITION, ")")
    text, children = _get_code(unit, head.end(), end), [parse_statement(unit, end)]
    if keyword == "if" and (else_keyword := _ELSE.match(unit, children[0].end)):
        children.append(parse_statement(unit, else_keyword.end()))
    end = children[-1].end
    if keyword == "do":
        end = _find_end(unit, end, _FLAT_STATEMENT, ";")
    return Statement(Kind.IF if keyword == "if" else Kind.OTHER, start, end, text, children)


def _find_end(unit: str, start: int, flat_pattern: re.Pattern[str], terminator: str) -> int:
    """Returns the offset after the first `terminator` that leaves no bracket open."""
    if match := flat_pattern.match(unit, start):
        return match.end()
    depth = 0
    for match in _BRACKET.finditer(unit, start):
        token = match[0]
        depth += (token in "({") - (token in ")}")
        if depth < 0:
            break
        if not depth and token == terminator:
            return match.end()
    raise StatementSyntaxError(f"expected `{terminator}` after offset {start}")


def _get_code(unit: str, start: int, end: int) -> str:
    text = unit[start:end]
    return DIRECTIVE.sub(" ", text) if "#" in text else text
