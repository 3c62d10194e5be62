"""Recognizes a nest of `if` statements whose leaves differ only in literals."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from iodc_spark.codegen.trees.c_conditions import (
    NUMBER,
    Conditions,
    get_literal_type,
    parse_literal,
)
from iodc_spark.codegen.trees.c_statements import Kind, Statement
from iodc_spark.codegen.trees.forest import MAX_DEPTH, MAX_LEAF_COUNT, Node, Tree, create_split

# A literal that is a whole value, so that a variable of its type can replace it.
_VALUE = re.compile(rf"(?:(?<=[=({{,])|(?<=\breturn)) ?(-?{NUMBER})(?= ?[;,)}}])")
_UNSUPPORTED_LEAF = re.compile(r"""["']|\b(?:static|enum|asm|__asm__|__builtin_\w+)\b""")
_ASSIGNMENT_PREFIX = re.compile(r"(?:^|;) ?(?:return|([\w\[\].>*-]*[\w\]]) ?([-+]?)=)$")


class SourceTree(NamedTuple):
    """A tree, and the C of its leaves."""

    tree: Tree
    leaf_parts: tuple[str, ...]  # the text before, between and after a leaf's values
    value_types: tuple[str, ...]
    assertions: tuple[str, ...] = ()  # constant expressions that the compiler must verify

    def format_leaf(self, values: Sequence[str]) -> str:
        """Returns the statements of a leaf, given C for each value as a double."""
        casts = [
            f" ({c_type}){value}" for c_type, value in zip(self.value_types, values, strict=True)
        ]
        return "".join(map(str.__add__, self.leaf_parts, [*casts, ""], strict=True))


class _NotATreeError(Exception):
    pass


def recognize_tree(statements: Sequence[Statement], conditions: Conditions) -> SourceTree | None:
    """Returns the tree that all of `statements` form, which may be a single leaf."""
    recognizer = _Recognizer(conditions)
    try:
        return recognizer.create_tree(recognizer.convert_statements(statements, 0))
    except _NotATreeError:
        return None


class _Recognizer:
    def __init__(self, conditions: Conditions) -> None:
        self._conditions = conditions
        self._parts: list[str] = []  # the text around the literals, which all leaves share
        self._literals: list[list[str]] = []  # by leaf

    def convert_statements(self, statements: Sequence[Statement], depth: int) -> Node:
        while len(statements) == 1 and statements[0].kind is Kind.BLOCK:
            statements = statements[0].children
        if not statements or depth > MAX_DEPTH:
            raise _NotATreeError
        if statements[0].kind is not Kind.IF:
            return self._add_leaf(statements)
        branches = statements[0].children
        comparison = self._conditions.parse_condition(statements[0].text)
        if not comparison or (len(branches) == 2 and len(statements) > 1):
            raise _NotATreeError
        if_true = self.convert_statements(branches[:1], depth + 1)
        # Without an `else`, the statements that follow are the other branch if this one returns.
        if len(branches) == 1 and not re.match(r"return\b", self._parts[0]):
            raise _NotATreeError
        if_false = self.convert_statements(branches[1:] or statements[1:], depth + 1)
        return create_split(comparison, if_true, if_false)

    def _add_leaf(self, statements: Sequence[Statement]) -> int:
        words = []
        for statement in statements:
            if statement.kind is not Kind.SIMPLE:
                raise _NotATreeError
            words += statement.text.split()
        pieces = _VALUE.split(text := " ".join(words))
        if not self._parts and not _UNSUPPORTED_LEAF.search(text):
            self._parts = pieces[::2]
        if pieces[::2] != self._parts or len(self._literals) == MAX_LEAF_COUNT:
            raise _NotATreeError
        self._literals.append(pieces[1::2])
        return len(self._literals) - 1

    def create_tree(self, root: Node) -> SourceTree:
        parts, types, columns, assertions = [self._parts[0]], [], [], []
        for index, literals in enumerate(zip(*self._literals, strict=True)):
            distinct, suffix = set(literals), self._parts[index + 1]
            if len(distinct) == 1:
                parts[-1] += f" {literals[0]}{suffix}"
                continue
            literal_types = set(map(get_literal_type, distinct))
            if len(literal_types) > 1:
                # A double gives the same result, if it is only converted, or added to a float.
                prefix = _ASSIGNMENT_PREFIX.search(self._parts[index])
                if not prefix or not suffix.lstrip().startswith(";"):
                    raise _NotATreeError
                assertions += [f"(__typeof__({prefix[1]}))0.5 == 0.5"] * bool(prefix[2])
            types.append(literal_types.pop() if len(literal_types) == 1 else "double")
            columns.append(list(map(parse_literal, literals)))
            parts.append(suffix)
        leaves = list(zip(*columns, strict=True)) or [()] * len(self._literals)
        return SourceTree(Tree(root, leaves), tuple(parts), tuple(types), tuple(assertions))
