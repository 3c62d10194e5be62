"""Parses the declarators of a preprocessed declaration, without knowing its typedef names."""

import re
from collections.abc import Iterator
from itertools import groupby, takewhile
from typing import NamedTuple

from iodc_spark.codegen.frontend.c.splitter import QUOTED, WORD

_TOKEN = re.compile(rf"{QUOTED}|\w+|\.\.\.|\+\+|--|\S")
_QUALIFIER = re.compile(r"(?:__)?(const|volatile|restrict)(?:__)?|_Atomic")
_STORAGE = re.compile(
    r"static|extern|typedef|register|auto|constexpr|thread_local|_Thread_local|__thread|_Noreturn"
    r"|inline|__inline(__)?|__extension__|@"
)
_BASIC_TYPE = re.compile(
    r"void|char|short|int|long|float|double|(un|__)?signed(__)?|_Bool|_Complex|__complex__"
    r"|__int128|__auto_type"
)
_TYPE_OPERATOR = re.compile(r"(__)?typeof(_unqual)?(__)?|_Atomic|_BitInt")


class Declarator(NamedTuple):
    """One name that a declaration introduces."""

    name: str
    is_function: bool
    is_read_only: bool  # the object itself, not what it points to
    parameters: str  # a function's parameter list, without its parentheses


class Declaration(NamedTuple):
    """The result of `parse_declaration`."""

    specifiers: frozenset[str]  # its storage classes and qualifiers
    declarators: list[Declarator]


class _TokenTree(NamedTuple):
    """A token, or a bracketed group with `text` as its opening bracket."""

    text: str
    children: list[_TokenTree]


def parse_declaration(text: str) -> Declaration:
    """Parses `text`, which has no directives or attributes, up to its first top-level `;`."""
    items = list(takewhile(lambda item: item.text != ";", _iterate_items(_TOKEN.finditer(text))))
    specifiers, end = _parse_specifiers(items)
    is_const = _is_read_only(specifiers)
    parsed = (_parse_declarator(part, is_const) for part in _split_at_commas(items[end:]))
    return Declaration(frozenset(specifiers), list(filter(None, parsed)))


def split_parameters(parameters: str) -> list[str]:
    """Returns the text of each declaration in the parameter list `parameters`."""
    items = list(_iterate_items(_TOKEN.finditer(parameters)))
    return [text for part in _split_at_commas(items) if (text := _format_items(part)) != "void"]


def _iterate_items(tokens: Iterator[re.Match[str]]) -> Iterator[_TokenTree]:
    for token in tokens:
        if token[0] in (")", "]", "}"):
            return
        children = list(_iterate_items(tokens)) if token[0] in ("(", "[", "{") else []
        yield _TokenTree(token[0], children)


def _split_at_commas(items: list[_TokenTree]) -> list[list[_TokenTree]]:
    groups = groupby(items, lambda item: item.text == ",")
    return [list(group) for is_comma, group in groups if not is_comma]


def _format_items(items: list[_TokenTree]) -> str:
    closing = {"(": ")", "[": "]", "{": "}"}
    return " ".join(
        f"{item.text}{_format_items(item.children)}{closing.get(item.text, '')}" for item in items
    )


def _parse_specifiers(items: list[_TokenTree]) -> tuple[list[str], int]:
    """Returns the storage classes and qualifiers, and the index of the first declarator."""
    texts = [*(item.text for item in items), ";", ";"]
    specifiers, index, has_type = [], 0, False
    while True:
        text, following = texts[index], texts[index + 1]
        if text in ("struct", "union", "enum"):
            has_type = True
            while texts[index + 1] == "@":
                index += 1
            index += bool(WORD.fullmatch(texts[index + 1]))
            index += texts[index + 1] == "{"
        elif text in ("_Alignas", "alignas"):
            index += 1
        elif _TYPE_OPERATOR.fullmatch(text) and following == "(":
            index, has_type = index + 1, True
        elif _QUALIFIER.fullmatch(text) or _STORAGE.fullmatch(text):
            specifiers.append(text)
        elif _BASIC_TYPE.fullmatch(text):
            has_type = True
        elif (
            has_type or not WORD.fullmatch(text) or _is_implicit_int_declarator(items[index + 1 :])
        ):
            return specifiers, index
        else:
            has_type = True  # a typedef name
        index += 1


def _is_implicit_int_declarator(following: list[_TokenTree]) -> bool:
    """Returns whether the word before `following` is a declarator, as in `static count;`."""
    if following and following[0].text == "(":
        inner = [item.text for item in following[0].children]
        return inner[:1] != ["*"] and not (following[1:] and following[1].text in ("(", "[", "="))
    return not following or following[0].text in (",", "=", "[")


def _parse_declarator(items: list[_TokenTree], is_const: bool) -> Declarator | None:
    """Parses one declarator, whose base type is read-only if `is_const`."""
    prefix = [item.text for item in takewhile(_is_pointer_prefix, items)]
    if "*" in prefix:
        is_const = _is_read_only(list(takewhile("*".__ne__, reversed(prefix))))
    if not (rest := items[len(prefix) :]):
        return None
    name = rest[0]
    while name.text == "(" and len(name.children) == 1:
        name = name.children[0]
    if name.text == "(":
        return _parse_declarator(name.children, is_const)
    if not WORD.fullmatch(name.text):
        return None
    is_function = len(rest) > 1 and rest[1].text == "("
    parameters = _format_items(rest[1].children) if is_function else ""
    return Declarator(name.text, is_function, is_const, parameters)


def _is_pointer_prefix(item: _TokenTree) -> bool:
    return item.text in ("*", "@") or bool(_QUALIFIER.fullmatch(item.text))


def _is_read_only(qualifiers: list[str]) -> bool:
    names = {word.strip("_") for word in qualifiers}
    return "const" in names and "volatile" not in names
