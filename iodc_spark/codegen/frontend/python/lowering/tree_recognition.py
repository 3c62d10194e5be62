"""Finds decision trees in decoded bytecode, and replaces them by lookups in a forest's tables.

The replacement has three instructions of its own, which `tree_instructions` lowers.
"""

import dis
import opcode
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import accumulate
from typing import NamedTuple

from iodc_spark.codegen.frontend.python.lowering.bytecode import Bytecode
from iodc_spark.codegen.trees import forest
from iodc_spark.codegen.trees.encoding import encode_forest

# Tables read every feature, so they cause more fallbacks than code. They replace only code that
# would be slow to compile.
MIN_SPLIT_COUNT = 200
_SUBSCRIPT = next(
    each.arg for each in dis.get_instructions(lambda x: x[0]) if each.opname == "BINARY_OP"
)
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT")
_DATA = (int, float, str, tuple, type(None))
_ORDERINGS = {0: "<", 1: "<=", 4: ">", 5: ">="}  # by the argument of COMPARE_OP, shifted right
_BRANCHES = ("POP_JUMP_IF_FALSE", "POP_JUMP_IF_TRUE")
_LOADS = ("LOAD_FAST", "LOAD_FAST_CHECK")
_DISPLAYS = {"BUILD_LIST", "BUILD_TUPLE", "LIST_EXTEND"}
_PURE = {*_LOADS, *_DISPLAYS, "LOAD_CONST", "STORE_FAST", "BINARY_OP"}


class Feature(NamedTuple):
    """A local variable, or its item at a constant index or key."""

    variable: int
    subscript: int | str | None


class ForestCall(NamedTuple):
    """The value of FIND_LEAVES, which pushes the values of all trees' leaves."""

    tables: bytes
    stride: int  # the largest number of values in a leaf
    features: list[Feature]


class LeafValue(NamedTuple):
    """The value of GET_LEAF_VALUE, which replaces those values by the one at `position`."""

    position: int
    constants: tuple[object, ...]  # unless empty, the tables hold an index into these


class _BytecodeTree(NamedTuple):
    tree: forest.Tree
    indexes: list[int]  # of all its instructions, with the root's first
    leaf: list[Bytecode]  # any of its leaves, which ends in JUMP or RETURN_VALUE
    constants: dict[int, tuple[object, ...]]  # by each position in `leaf` whose constant varies
    features: dict[str, Feature]


class _NotATreeError(Exception):
    pass


def replace_trees(
    code: list[Bytecode], jumps: Collection[int], boundaries: Collection[int], variable: int
) -> dict[int, list[Bytecode]]:
    """Returns what replaces each instruction of a tree, by index. A JUMP has an old index.

    `jumps` are the indexes of the jumps, and `boundaries` those that the exception table names.
    The replacements keep the leaves in the local `variable`.
    """
    replacements: dict[int, list[Bytecode]] = {}
    if len(jumps) < MIN_SPLIT_COUNT:
        return replacements
    for run in _Recognizer(code, jumps, boundaries).find_runs():
        if sum(len(each.tree.leaves) - 1 for each in run) < MIN_SPLIT_COUNT:
            continue
        if not (encoded := encode_forest([each.tree for each in run])):
            continue
        stride = max(len(each.constants) for each in run)
        for index, each in enumerate(run):
            replacements |= {old_index: [] for old_index in each.indexes}
            is_last = each is run[-1]
            replacements[each.indexes[0]] = [*_emit_leaf(each, index * stride, variable, is_last)]
        features = {**each.features for each in run}
        call = ForestCall(encoded.data, stride, [features[name] for name in encoded.features])
        line = code[start := run[0].indexes[0]].line
        # The loads keep the features' variables live.
        variables = sorted({feature.variable for feature in call.features})
        replacements[start][:0] = [
            *(Bytecode("LOAD_FAST", each, None, line) for each in variables),
            Bytecode("FIND_LEAVES", len(variables), call, line),
            Bytecode("STORE_FAST", variable, None, line),
        ]
    return replacements


def _emit_leaf(
    tree: _BytecodeTree, first_value: int, variable: int, is_last: bool
) -> Iterator[Bytecode]:
    has_operator = any(each.name == "BINARY_OP" for each in tree.leaf)
    for position, instruction in enumerate(tree.leaf):
        if position in tree.constants:
            offset = list(tree.constants).index(position)
            value = LeafValue(first_value + offset, tree.constants[position])
            yield Bytecode("LOAD_FAST", variable, None, instruction.line)
            yield Bytecode("GET_LEAF_VALUE", 0, value, instruction.line)
            continue
        yield instruction
        if instruction.name in _LOADS and has_operator and not is_last:
            yield Bytecode("REQUIRE_IMMUTABLE", 0, None, instruction.line)


def _is_pure(instructions: list[Bytecode]) -> bool:
    """Returns whether they change no object, provided that any operator gets immutable values."""
    names = {each.name for each in instructions}
    has_subscript = any(each[:2] == ("BINARY_OP", _SUBSCRIPT) for each in instructions)
    if "BINARY_OP" not in names:
        return names <= _PURE
    # A value that is already on the stack, as in `total += 1 if ... else 2`, would go unchecked.
    depths = accumulate(1 if each.name.startswith("LOAD") else -1 for each in instructions)
    pairs = zip(instructions, depths, strict=True)
    has_own_operands = all(depth >= (each.name == "BINARY_OP") for each, depth in pairs)
    return names <= _PURE - _DISPLAYS and has_own_operands and not has_subscript


def _normalize_constant(instruction: Bytecode) -> Bytecode:
    """Makes the loads of any two constants differ only in `value`."""
    name, argument, value, line = instruction
    if name == "LOAD_COMMON_CONSTANT":
        value = opcode._common_constants[argument]  # type: ignore[attr-defined]
    return Bytecode("LOAD_CONST", 0, value, line) if name in _CONSTANTS else instruction


class _Recognizer:
    def __init__(
        self, code: list[Bytecode], jumps: Collection[int], boundaries: Collection[int]
    ) -> None:
        self._code, self._jumps = list(map(_normalize_constant, code)), set(jumps)
        self._predecessor_counts = Counter([0, *(code[index].argument for index in jumps)])
        for index in self._predecessor_counts:
            ends_path = ("JUMP", "RETURN_VALUE", "RAISE_VARARGS", "RERAISE")
            self._predecessor_counts[index] += index > 0 and code[index - 1].name not in ends_path
        self._predecessor_counts.update(dict.fromkeys(boundaries, len(code)))
        # Of the tree that is being read.
        self._indexes: list[int] = []
        self._leaves: list[list[Bytecode]] = []
        self._features: dict[str, Feature] = {}

    def find_runs(self) -> Iterator[list[_BytecodeTree]]:
        """Yields each sequence of trees that always run together, on unchanged features."""
        visited: set[int] = set()
        for start in range(len(self._code)):
            tree = None if start in visited else self._read_tree(start)
            run, stored_variables = list[_BytecodeTree](), set[int]()
            while tree and tree.indexes[0] not in visited:
                if any(feature.variable in stored_variables for feature in tree.features.values()):
                    break
                successor = self._join_successor(tree)
                run.append(tree)
                visited.update(tree.indexes)
                stored_variables |= {each.argument for each in tree.leaf if each[0] == "STORE_FAST"}
                tree = successor
            if run:
                yield run

    def _join_successor(self, tree: _BytecodeTree) -> _BytecodeTree | None:
        """Returns the next tree, if only `tree` leads to it. Code before it joins `tree.leaf`."""
        start = end = (jump := tree.leaf[-1]).argument
        if jump.name != "JUMP" or self._predecessor_counts[start] != len(tree.tree.leaves):
            return None
        while self._code[end].name in _PURE and not self._match_test(end):
            end += 1
            if self._is_merge_point(end):
                return None
        leaf = [*tree.leaf[:-1], *self._code[start:end]]
        if not _is_pure(leaf) or not (successor := self._read_tree(end)):
            return None
        tree.leaf[:] = [*leaf, jump._replace(argument=end)]
        tree.indexes.extend(range(start, end))
        return successor

    def _read_tree(self, start: int) -> _BytecodeTree | None:
        self._indexes, self._leaves, self._features = [], [], {}
        if not self._match_test(start):
            return None
        try:
            root = self._read_node(start, 0)
        except _NotATreeError:
            return None
        constants, columns = {}, []
        for position, instructions in enumerate(zip(*self._leaves, strict=True)):
            values = tuple(each.value for each in instructions)
            if instructions[0].name == "LOAD_CONST" and any(v is not values[0] for v in values):
                if not all(isinstance(value, _DATA) for value in values):
                    return None
                has_only_floats = all(type(value) is float for value in values)
                constants[position] = () if has_only_floats else values
                columns.append(values if has_only_floats else range(len(values)))
        leaves = list(zip(*columns, strict=True)) or [()] * len(self._leaves)
        tree = forest.Tree(root, leaves)
        return _BytecodeTree(tree, self._indexes, self._leaves[0], constants, self._features)

    def _read_node(self, start: int, depth: int) -> forest.Node:
        if depth > forest.MAX_DEPTH or len(self._leaves) == forest.MAX_LEAF_COUNT:
            raise _NotATreeError
        if not (test := self._match_test(start)):
            return self._read_leaf(start)
        if depth and self._is_merge_point(start):
            raise _NotATreeError
        feature, operator, literal, end = test
        self._indexes += range(start, end)
        self._features[name := repr(feature)] = feature
        branch = self._code[end - 1]
        children = [self._read_node(index, depth + 1) for index in (end, branch.argument)]
        if_true, if_false = children[::-1] if branch.name == "POP_JUMP_IF_TRUE" else children
        comparison = forest.normalize_comparison(name, operator, literal)
        return forest.create_split(comparison, if_true, if_false)

    def _match_test(self, start: int) -> tuple[Feature, str, float, int] | None:
        """Matches a branch on `feature operator literal`. The last item is the index after it."""
        if self._code[start].name != "LOAD_FAST" or len(self._code) - start < 6:
            return None
        load, key, operation, *_ = window = self._code[start : start + 6]
        has_subscript = operation[:2] == ("BINARY_OP", _SUBSCRIPT)
        if has_subscript and not (key.name == "LOAD_CONST" and type(key.value) in (int, str)):
            return None
        literal, comparison, branch = window[3:] if has_subscript else window[1:4]
        end = start + (6 if has_subscript else 4)
        is_test = (
            (comparison.name, branch.name in _BRANCHES) == ("COMPARE_OP", True)
            and comparison.argument >> 5 in _ORDERINGS
            and literal.name == "LOAD_CONST"
            and type(literal.value) in (int, float)
            and abs(literal.value) < 2**53  # an int then compares as its nearest float does
            and not any(map(self._is_merge_point, range(start + 1, end)))
        )
        if not is_test:
            return None
        feature = Feature(load.argument, key.value if has_subscript else None)
        return feature, _ORDERINGS[comparison.argument >> 5], float(literal.value), end

    def _read_leaf(self, index: int) -> int:
        leaf: list[Bytecode] = []
        while not leaf or leaf[-1].name not in ("JUMP", "RETURN_VALUE"):
            instruction = self._code[index]
            if self._is_merge_point(index) and leaf:
                leaf.append(Bytecode("JUMP", index, None, instruction.line))
                break
            is_branch = index in self._jumps and instruction.name != "JUMP"
            if is_branch or self._is_merge_point(index) or "RAISE" in instruction.name:
                raise _NotATreeError
            leaf.append(instruction)
            self._indexes.append(index)
            index += 1
        if self._leaves and [each[:2] for each in leaf] != [each[:2] for each in self._leaves[0]]:
            raise _NotATreeError
        self._leaves.append(leaf)
        return len(self._leaves) - 1

    def _is_merge_point(self, index: int) -> bool:
        return self._predecessor_counts.get(index, 0) > 1
