"""Splits preprocessed C into file-scope declarations and functions, without parsing them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

QUOTED = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
DIRECTIVE = re.compile(r"\n#[^\n]*")
WORD = re.compile(r"[A-Za-z_]\w*")
_NOT_CODE = re.compile(rf"\n#[^\n]*|{QUOTED}")
_PUNCTUATION = re.compile(rf"[{{}};]|\n#[^\n]*|{QUOTED}")
_PARAMETERS_END = re.compile(r"\)[\s@]*(?:\[[^][]*\]\s*)*$")  # `int (*f(void))[3]` too
_OLD_STYLE_HEAD = re.compile(r"\w\s*\([\w\s,]+\)(?=\s*\w)")
_LINE_MARKER = re.compile(r'\n# (\d+) ("[^\n]*")(.*)')
_EXTERNAL = re.compile(r"(?:\s|#[^\n]*\n|__extension__)*+extern\b")
_BRACKET = re.compile(rf"[()]|{QUOTED}")
_ATTRIBUTE = re.compile(rf"{QUOTED}|(\b__attribute(?:__)?\b)")
_TYPE_DEFINITION = re.compile(r"\btypedef\b|\b(struct|union)\b[^;=]*\{")
# Attributes that change what the code means, and so cannot be dropped.
_SEMANTIC_ATTRIBUTE = re.compile(
    r"packed|vector_|mode\b|mode__|cleanup|storage_order|optimize|weak|alias"
)


class Chunk(NamedTuple):
    """One declaration or function at file scope."""

    start: int
    body_start: int  # the offset of a function's opening brace; 0 for a declaration
    end: int
    outline: str  # without a function's body, attributes or directives
    file: str
    line: int
    is_system: bool  # whether it is in a system header
    is_old_style: bool = False  # a function that declares its parameters after the list of names


def split_chunks(text: str) -> list[Chunk]:
    """Returns the chunks of `text`, which starts with a newline, except system `extern`s."""
    chunks: list[Chunk] = []
    for chunk in _split_at_punctuation(text):
        if chunk.body_start and not chunk.outline:  # each parameter has ended a chunk
            body = chunk
            while chunks and not chunks[-1].body_start:
                if match := _OLD_STYLE_HEAD.search((head := chunks.pop()).outline):
                    chunk = head._replace(outline=head.outline[: match.end()], is_old_style=True)
                    break
            chunk = chunk._replace(body_start=body.body_start, end=body.end)
        chunks.append(chunk)
    return chunks


def _split_at_punctuation(text: str) -> Iterator[Chunk]:
    depth = start = brace_start = 0
    marker = start_marker = (0, 0, '"?"')  # a line marker's end offset, line and file
    is_system = False
    for match in _PUNCTUATION.finditer(text):
        token = match.group()
        if token[0] == "\n":
            if fields := _LINE_MARKER.match(token):
                marker, is_system = (match.end(), int(fields[1]) - 1, fields[2]), "3" in fields[3]
            continue
        if token == "{":
            brace_start = brace_start if depth else match.start()
            depth += 1
            continue
        depth -= token == "}"
        if depth or token not in ("}", ";"):
            continue
        end, body_start = match.end(), brace_start if token == "}" else 0
        if not (is_system and _EXTERNAL.match(text, start)):
            outline = strip_attributes(DIRECTIVE.sub(" ", text[start : body_start or end])).strip()
            if body_start and outline and (not _PARAMETERS_END.search(outline) or "=" in outline):
                continue
            line = start_marker[1] + text.count("\n", start_marker[0], start)
            yield Chunk(start, body_start, end, outline, start_marker[2], line, is_system)
        start, start_marker = end, marker


def strip_literals(text: str) -> str:
    """Returns `text` without directives or quoted text."""
    return _NOT_CODE.sub(" ", text)


def replace_in_code(pattern: str, replacement: str, text: str) -> str:
    """Replaces `pattern` outside directives and quoted text."""
    regex = re.compile(rf"{_NOT_CODE.pattern}|({pattern})")
    return regex.sub(lambda match: replacement if match[1] else match[0], text)


def replace_function_name(body: str, name: str) -> str:
    """Keeps the value of `__func__` in a body that moves out of the function `name`."""
    return replace_in_code(r"\b__(?:func|FUNCTION|PRETTY_FUNCTION)__\b", f'"{name}"', body)


def strip_attributes(text: str) -> str:
    """Removes GNU attributes. One that affects semantics becomes `@`, which is a parse error."""
    if "__attribute" not in text:
        return text
    parts, position = [], 0
    for match in _ATTRIBUTE.finditer(text):
        if not match[1] or match.start() < position:
            continue
        depth, end = 0, len(text)
        for bracket in _BRACKET.finditer(text, match.end()):
            depth += {"(": 1, ")": -1}.get(bracket[0], 0)
            if not depth:
                end = bracket.end()
                break
        attribute = text[match.start() : end]
        affects_layout = "aligned" in attribute and _TYPE_DEFINITION.search(text)
        replacement = "@" if affects_layout or _SEMANTIC_ATTRIBUTE.search(attribute) else " "
        parts += [text[position : match.start()], replacement, "\n" * attribute.count("\n")]
        position = end
    return "".join([*parts, text[position:]])
