"""Simplifies the tree of CPython's regular expression parser, and analyzes what can match next."""

import re
from dataclasses import dataclass, field
from enum import IntEnum
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

from iodc_spark.codegen.frontend.python.library.registry import UnsupportedConstantError
from iodc_spark.codegen.frontend.python.regex_classes import (
    ALL_SYMBOLS,
    ASCII_SYMBOLS,
    END_SYMBOL,
    CharClass,
    create_class,
    get_word_class,
    sre_parser,
)

UNBOUNDED = 2**31 - 1  # no subject is longer

type Node = (
    CharClass
    | Anchor
    | Boundary
    | Mark
    | Repeat
    | Branch
    | Atomic
    | Lookaround
    | Backreference
    | Conditional
)


class Anchor(IntEnum):
    """The values are those of `regex_anchor` in `native/python/regex.h`."""

    TEXT_START = 0
    LINE_START = 1
    TEXT_END = 2
    LINE_END = 3
    LAST_LINE_END = 4


class Boundary(NamedTuple):
    """A word boundary, or its negation."""

    word: CharClass
    is_negated: bool


class Mark(NamedTuple):
    """The start of group `register // 2` if `register` is even, and otherwise its end."""

    register: int


class Repeat(NamedTuple):
    """A quantifier."""

    body: list[Node]
    min_count: int
    max_count: int
    is_lazy: bool = False
    is_possessive: bool = False  # only if `body` is one class

    @property
    def char_class(self) -> CharClass | None:
        """The class that is the whole body, if there is one."""
        return self.body[0] if len(self.body) == 1 and isinstance(self.body[0], CharClass) else None


class Branch(NamedTuple):
    """Alternatives, which are tried in order."""

    alternatives: list[list[Node]]


class Atomic(NamedTuple):
    """A group whose first match is final."""

    body: list[Node]


class Lookaround(NamedTuple):
    """An assertion that `body` matches from `distance` code points before the position."""

    body: list[Node]
    distance: int
    is_negated: bool


class Backreference(NamedTuple):
    """The text of an earlier group."""

    group: int
    flags: int


class Conditional(NamedTuple):
    """A choice that depends on whether `group` has matched."""

    group: int
    if_matched: list[Node]
    otherwise: list[Node]


_ANCHORS = {  # without MULTILINE, and with it
    "AT_BEGINNING": (Anchor.TEXT_START, Anchor.LINE_START),
    "AT_BEGINNING_STRING": (Anchor.TEXT_START, Anchor.TEXT_START),
    "AT_END": (Anchor.LAST_LINE_END, Anchor.LINE_END),
    "AT_END_STRING": (Anchor.TEXT_END, Anchor.TEXT_END),
}


@dataclass
class TreeBuilder:
    """Converts the parser's nodes. Groups become marks, and flags become part of each node."""

    reads_groups: bool = False  # the pattern has a backreference or a conditional
    _open_groups: set[int] = field(default_factory=set)

    def convert_sequence(self, items: Any, flags: int) -> list[Node]:
        return [node for item in items for node in self._convert_node(*item, flags=flags)]

    def _convert_node(self, operator: Any, argument: Any, *, flags: int) -> list[Node]:
        match operator.name:
            case "LITERAL" | "NOT_LITERAL" | "ANY" | "IN":
                return [create_class(operator, argument, flags)]
            case "AT" if argument.name in _ANCHORS:
                return [_ANCHORS[argument.name][bool(flags & re.MULTILINE)]]
            case "AT" if argument.name in ("AT_BOUNDARY", "AT_NON_BOUNDARY"):
                word = get_word_class(flags & (re.ASCII | re.UNICODE))
                return [Boundary(word, argument.name == "AT_NON_BOUNDARY")]
            case "SUBPATTERN":
                return self._convert_group(*argument, flags=flags)
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                return self._convert_repeat(operator.name, *argument, flags=flags)
            case "BRANCH":
                return _factor_branch([self.convert_sequence(item, flags) for item in argument[1]])
            case "ATOMIC_GROUP":
                return [Atomic(self.convert_sequence(argument, flags))]
            case "ASSERT" | "ASSERT_NOT":
                direction, items = argument
                distance = min(items.getwidth()[0], UNBOUNDED) if direction < 0 else 0
                body = self.convert_sequence(items, flags)
                return [Lookaround(body, distance, operator is sre_parser.ASSERT_NOT)]
            case "FAILURE":
                return [CharClass(0)]
            case "GROUPREF":
                self.reads_groups = True
                return [Backreference(argument, flags)]
            # For an open group, sre's result depends on the marks that failed attempts left.
            case "GROUPREF_EXISTS" if argument[0] not in self._open_groups:
                self.reads_groups = True
                bodies = (self.convert_sequence(items or (), flags) for items in argument[1:])
                return [Conditional(argument[0], *bodies)]
        raise UnsupportedConstantError(f"a regular expression has an unsupported {operator.name}")

    def _convert_group(
        self, group: int | None, added_flags: int, removed_flags: int, items: Any, *, flags: int
    ) -> list[Node]:
        if added_flags & sre_parser.TYPE_FLAGS & ~flags:
            # sre's search ignores such a flag when it tests the first character.
            raise UnsupportedConstantError("a group of a regular expression changes re.ASCII")
        flags = (flags | added_flags) & ~removed_flags
        if group is None:
            return self.convert_sequence(items, flags)
        self._open_groups.add(group)
        body = self.convert_sequence(items, flags)
        self._open_groups.remove(group)
        return [Mark(2 * group), *body, Mark(2 * group + 1)]

    def _convert_repeat(
        self, name: str, min_count: int, max_count: int, items: Any, *, flags: int
    ) -> list[Node]:
        body = self.convert_sequence(items, flags)
        counts = min(min_count, UNBOUNDED), min(max_count, UNBOUNDED)
        repeat = Repeat(body, *counts, is_lazy=name == "MIN_REPEAT")
        if name != "POSSESSIVE_REPEAT":
            return [repeat]
        if repeat.char_class:
            return [repeat._replace(is_possessive=True)]
        # sre does not backtrack into an earlier iteration, even to reach `min_count`.
        return [Atomic([repeat._replace(body=[Atomic(body)])])]


def _factor_branch(alternatives: list[list[Node]]) -> list[Node]:
    """Returns a trie of `alternatives`, if they all start with literals that allow reordering."""
    if len(alternatives) == 1:
        return alternatives[0]
    tails: dict[CharClass, list[list[Node]]] = {}
    for nodes in alternatives:
        if not nodes or not isinstance(head := nodes[0], CharClass) or not head.members:
            return [Branch(alternatives)]
        tails.setdefault(head, []).append(nodes[1:])
    members = [member for head in tails for member in head.members]
    if len(set(members)) < len(members):
        return [Branch(alternatives)]
    factored: list[list[Node]] = [[head, *_factor_branch(tails[head])] for head in tails]
    return factored[0] if len(factored) == 1 else [Branch(factored)]


def get_first_symbols(nodes: list[Node], follow: int) -> int:
    """Returns the symbols at which `nodes`, and then a continuation, can match.

    `follow` has the symbols at which the continuation can.
    """
    first, allowed = 0, ALL_SYMBOLS
    for node in nodes:
        match node:
            case CharClass():
                return first | node.symbols & allowed
            case Anchor.TEXT_END:
                allowed &= END_SYMBOL
            case Anchor.LINE_END | Anchor.LAST_LINE_END:
                allowed &= END_SYMBOL | 1 << ord("\n")
            case Lookaround(body, 0, False):
                allowed &= get_first_symbols(body, ALL_SYMBOLS)
            case Backreference():
                return first | allowed
            case _ if bodies := _get_bodies(node):
                for body in bodies:
                    first |= get_first_symbols(body, 0) & allowed
                if not can_match_empty([node]):
                    return first
    return first | follow & allowed


def get_previous_symbols(nodes: list[Node]) -> int:
    """Returns the symbols that can precede a match of `nodes`."""
    match next((node for node in nodes if not isinstance(node, Mark)), None):
        case Boundary(word, False) if not get_first_symbols(nodes, ALL_SYMBOLS) & ~word.symbols:
            return ALL_SYMBOLS & ~(word.symbols & ASCII_SYMBOLS)
        case Anchor.LINE_START:
            return 1 << ord("\n")
        case Lookaround([CharClass() as char_class], 1, False):
            return char_class.symbols
    return ALL_SYMBOLS


def get_prefix_symbols(nodes: list[Node], length: int) -> list[int]:
    """Returns the possible symbols at each index of a match, which has `length` or more.

    `nodes` must have no backreference.
    """
    prefix, all_indexes = [0] * length, (1 << length) - 1

    def visit_sequence(nodes: list[Node], indexes: int) -> int:
        """Returns the bit set of the indexes at which `nodes` can end, if they start at these."""
        for node in nodes:
            if not indexes:
                break
            if isinstance(node, CharClass):
                for index in range(length):
                    prefix[index] |= node.symbols * (indexes >> index & 1)
                indexes = indexes << 1 & all_indexes
            elif isinstance(node, Repeat):
                ends = 0
                # After `length` iterations, a further one can reach no new index.
                for count in range(min(node.max_count, length)):
                    ends |= indexes if count >= node.min_count else 0
                    previous, indexes = indexes, visit_sequence(node.body, indexes)
                    if indexes == previous:
                        break
                indexes |= ends
            elif bodies := _get_bodies(node):
                indexes = reduce(or_, [visit_sequence(body, indexes) for body in bodies])
        return indexes

    visit_sequence(nodes, 1)
    return prefix


def can_match_empty(nodes: list[Node]) -> bool:
    """Returns False only if every match of `nodes` consumes a character."""
    for node in nodes:
        if isinstance(node, CharClass):
            return False
        is_optional = isinstance(node, Repeat) and not node.min_count
        if not is_optional and not any(map(can_match_empty, _get_bodies(node) or [[]])):
            return False
    return True


def _get_bodies(node: Node) -> list[list[Node]]:
    """Returns the sequences in `node` that can consume characters."""
    match node:
        case Repeat(body) | Atomic(body):
            return [body]
        case Branch(alternatives):
            return alternatives
        case Conditional(_, if_matched, otherwise):
            return [if_matched, otherwise]
    return []
