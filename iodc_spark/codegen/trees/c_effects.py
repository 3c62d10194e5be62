"""Finds what a C statement may write, so that features can be read ahead of it."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum, auto

from iodc_spark.codegen.frontend.c.splitter import WORD

_TYPE_WORD = r"(?:const|signed|unsigned|char|short|int|long|float|double|_Bool|u?int\d+_t|size_t)\b"
ARITHMETIC_TYPE = rf"(?:{_TYPE_WORD}\s*)+"
_KEYWORD = re.compile(rf"{_TYPE_WORD}|for|while|if|else|return|break|continue|sizeof|void")
_DECLARATOR = r"[A-Za-z_]\w*\s*(?:\[\s*\d+\s*\]\s*)?"
_DECLARATION = re.compile(rf"{ARITHMETIC_TYPE}({_DECLARATOR}(?:,\s*{_DECLARATOR})*);")
_INITIALIZER = re.compile(r"=(?:[^,;(){}]|\((?:[^()]|\([^()]*\))*\)|\{[^{}]*\})*+")
_ANY_DECLARATION = re.compile(r"\(?\s*(?!return\b)[A-Za-z_]\w*(?:[\s*]+[A-Za-z_({]|\s*\(\s*\*)")
_ASSIGNMENT = re.compile(r"(\*\s*\w+|\w+(?:\[\w+\]|->\w+)?)\s*[-+*/|&^]?=(?!=)([^;]*);")
_SIDE_EFFECT = re.compile(r"""\+\+|--|(?<![=!<>])=(?!=)|<<=|>>=|["']|[\w)\]](?<!\bsizeof)\s*\(""")
_CALL = re.compile(r"(\w+)\s*\(([^;]*)\)\s*;")
_IDENTIFIER = re.compile(r"(?<![\w.])[A-Za-z_]\w*")


class Variable(Enum):
    PARAMETER = auto()  # never assigned and its address never taken, so it points to no local
    LOCAL = auto()  # a number or an array of numbers


type Scope = dict[str, Variable]


@dataclass
class Effects:
    """The writes of some statements."""

    names: set[str] = field(default_factory=set)  # locals that are written or declared
    lvalues: list[str] = field(default_factory=list)  # written through a parameter


def create_scope(parameters: Collection[str], body: str) -> Scope:
    """Returns the scope at the start of a function."""
    return {name: Variable.PARAMETER for name in parameters if not _may_be_modified(name, body)}


def _may_be_modified(name: str, body: str) -> bool:
    # The name is first in the pattern, since a search for a literal prefix is fast.
    for match in re.finditer(
        rf"{name}\b(?![\[.]|->)(?:[\s)]*((?:[-+*/%|&^]|<<|>>)?=(?!=)|\+\+|--))?", body
    ):
        before = body[max(match.start() - 80, 0) : match.start()]
        is_suffix, before = WORD.match(before[-1:]), before.rstrip("( \t\n")
        if is_suffix or (before.endswith("*") and match[1] and match[1].endswith("=")):
            continue  # a store through it; `update_scope` handles a pointer's declaration
        if match[1] or (before.endswith(("&", "++", "--")) and not before.endswith("&&")):
            return True
    return False


def update_scope(scope: Scope, text: str) -> None:
    """Applies the declarations in the statement or loop header `text`."""
    if not _ANY_DECLARATION.match(text):
        return
    declaration = _INITIALIZER.sub("", text)
    if match := _DECLARATION.fullmatch(declaration):
        scope |= dict.fromkeys(_IDENTIFIER.findall(match[1]), Variable.LOCAL)
        return
    for name in WORD.findall(declaration.partition(";")[0]):  # any of them may be hidden
        scope.pop(name, None)


def is_pure(expression: str) -> bool:
    """Returns whether `expression` has no assignment and no call."""
    return not _SIDE_EFFECT.search(expression)


def find_effects(text: str, scope: Scope, closed_functions: Collection[str]) -> Effects | None:
    """Returns the writes of the simple statements in `text`, or None if they are not known."""
    effects = Effects()
    for statement in (f"{part.strip()};" for part in text.split(";")[:-1]):
        if match := _DECLARATION.fullmatch(_INITIALIZER.sub("", statement)):
            if not is_pure(statement.partition("=")[2]):
                return None
            effects.names.update(_IDENTIFIER.findall(match[1]))
        elif (match := _ASSIGNMENT.fullmatch(statement)) and is_pure(match[2]):
            name = WORD.findall(match[1])[0]
            if name not in scope:
                return None
            if scope[name] is Variable.LOCAL:
                effects.names.add(name)
            else:
                effects.lvalues.append(match[1])
        elif (match := _CALL.fullmatch(statement)) and match[1] in closed_functions:
            names = {name for name in _IDENTIFIER.findall(match[2]) if not _KEYWORD.fullmatch(name)}
            if not is_pure(match[2]) or any(
                scope.get(name) is not Variable.LOCAL for name in names
            ):
                return None
            effects.names |= names
        else:
            return None
    return effects


def is_closed_function(parameters: Collection[str], body: str, global_names: set[str]) -> bool:
    """Returns whether a function names only its own variables, so writes only to its arguments."""
    declared = set(re.findall(rf"\b{ARITHMETIC_TYPE}(\w+)", body)) - global_names
    names = set(_IDENTIFIER.findall(body)) - declared - set(parameters)
    has_pointer_cast = re.search(r"\*\s*\)", body)
    return all(map(_KEYWORD.fullmatch, names)) and not has_pointer_cast
