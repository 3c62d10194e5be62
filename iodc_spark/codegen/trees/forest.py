"""Decision trees in a normal form, in which every test is `value > threshold` on doubles."""

import math
from collections.abc import Iterator
from typing import NamedTuple

# Limits of one tree. A node's distance to its children has 16 bits.
MAX_LEAF_COUNT, MAX_DEPTH = 1 << 15, 100


class Key(NamedTuple):
    """A feature, with the branch to take where it has no ordered value.

    Features are named by the front end. `guard`, unless empty, names a second feature: where that
    is 0, the first is missing.
    """

    feature: str
    is_nan_high: bool
    guard: str = ""
    is_missing_high: bool = False


class Comparison(NamedTuple):
    """A condition, which equals `is_true_high` exactly where `key` is above `threshold`."""

    key: Key
    threshold: float
    is_true_high: bool


class Split(NamedTuple):
    """Selects `high` if `key` is above `threshold`, and otherwise `low`."""

    key: Key
    threshold: float
    low: Node
    high: Node


# A leaf is an index into its tree's `leaves`. They are numbered in any order.
type Node = Split | int


class Tree(NamedTuple):
    """A tree whose leaves each hold the same number of values."""

    root: Node
    leaves: list[tuple[float, ...]]


def normalize_comparison(feature: str, operator: str, literal: float) -> Comparison:
    """Returns `feature operator literal`, for a finite `literal` and one of <, <=, > and >=."""
    threshold = math.nextafter(literal, -math.inf) if operator in ("<", ">=") else literal
    is_true_high = operator[0] == ">"
    return Comparison(Key(feature, is_nan_high=not is_true_high), threshold, is_true_high)


def mirror_operator(operator: str) -> str:
    """Returns the operator that gives the same result with its operands exchanged."""
    return operator.translate({ord("<"): ">", ord(">"): "<"})


def create_split(comparison: Comparison, if_true: Node, if_false: Node) -> Split:
    key, threshold, is_true_high = comparison
    if is_true_high:
        return Split(key, threshold, if_false, if_true)
    return Split(key, threshold, if_true, if_false)


def walk_splits(root: Node) -> Iterator[Split]:
    """Yields the splits under `root`, in preorder."""
    pending = [root]
    while pending:
        if isinstance(node := pending.pop(), Split):
            yield node
            pending += node.high, node.low
