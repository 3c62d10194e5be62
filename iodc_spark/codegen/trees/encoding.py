"""Encodes a forest as the `iodc_forest` of `native/include/iodc_trees.h`, which has the layout."""

import struct
from array import array
from collections import defaultdict
from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

from iodc_spark.codegen.trees.forest import Key, Node, Split, Tree, walk_splits

INTERLEAVE = 8  # the number of searches, or of trees, that advance together
_MAX_RANK = 0xFFFF
_MAX_FEATURE_COUNT = 4096  # their values and keys are on the stack
_BYTE_RANKS, _MAX_BYTE_KEY_COUNT = 255, 4096
_EACH_BYTE = 0x01010101


class EncodedForest(NamedTuple):
    """The tables, and the features in the order in which the tables expect their values."""

    data: bytes
    features: list[str]


def encode_forest(trees: Sequence[Tree], is_for_lanes: bool = False) -> EncodedForest | None:
    """Returns the tables of `trees`, or None if they have too many features or thresholds."""
    thresholds = defaultdict[str, set[float]](set)
    keys: dict[Key, int] = {}
    for tree in trees:
        for split in walk_splits(tree.root):
            thresholds[split.key.feature].add(split.threshold)
            keys.setdefault(split.key, len(keys))
    # Searches that advance together should have similar lengths.
    searched = sorted(thresholds, key=lambda feature: -len(thresholds[feature]))
    features = list(dict.fromkeys([*searched, *(key.guard for key in keys if key.guard)]))
    if len(features) > _MAX_FEATURE_COUNT or len(thresholds[searched[0]]) > _MAX_RANK:
        return None
    encoder = _Encoder({name: sorted(thresholds[name]) for name in searched}, keys, is_for_lanes)
    return EncodedForest(encoder.encode_tables(trees, features), features)


class _Encoder:
    def __init__(
        self, thresholds: dict[str, list[float]], keys: dict[Key, int], is_for_lanes: bool
    ) -> None:
        self._thresholds, self._keys, self._is_for_lanes = thresholds, keys, is_for_lanes
        self._ranks = {
            feature: {threshold: rank for rank, threshold in enumerate(values)}
            for feature, values in thresholds.items()
        }
        self._nodes, self._byte_nodes, self._values = array("H"), array("I"), array("d")
        self._byte_keys: dict[tuple[int, int], int] = {}  # by key and first rank

    def encode_tables(self, trees: Sequence[Tree], features: list[str]) -> bytes:
        # Trees that advance together should have similar depths.
        entries = sorted((self._add_tree(tree, index) for index, tree in enumerate(trees)))
        entries += entries[-1:] * (-len(entries) % INTERLEAVE)
        search_lengths, thresholds = array("I"), array("d")
        for group in batched(self._thresholds.values(), INTERLEAVE, strict=False):
            search_lengths.append(length := len(group[0]))
            for values in (*group, *[[]] * (INTERLEAVE - len(group))):
                thresholds.extend(values + [float("inf")] * (length - len(values)))
        indexes = {feature: index for index, feature in enumerate(features)}
        keys = array("H")
        for feature, is_nan_high, guard, is_missing_high in self._keys:
            keys.extend((indexes[feature], indexes.get(guard, _MAX_RANK)))
            keys.extend((is_nan_high * _MAX_RANK, is_missing_high * _MAX_RANK))
        counts = len(self._thresholds), len(self._keys), len(trees), len(self._byte_keys)
        tables: list[array[int] | array[float]] = [
            *(search_lengths, thresholds, keys, array("I", [*entry for entry in entries])),
            *(self._nodes, self._values),
            *(array("H", [*byte_key for byte_key in self._byte_keys]), self._byte_nodes),
        ]
        header_format = f"={len(counts) + len(tables)}I"
        data, offsets = bytearray(struct.calcsize(header_format)), []
        for table in tables:
            data += bytes(-len(data) % 64)
            offsets.append(len(data))
            data += table.tobytes()
        struct.pack_into(header_format, data, 0, *counts, *offsets)
        return bytes(data)

    def _add_tree(self, tree: Tree, index: int) -> tuple[int, ...]:
        """Appends the nodes and values of `tree`, and returns its `iodc_tree`."""
        root_index, first_byte_node = len(self._nodes) // 4, len(self._byte_nodes) // 4
        first_value, max_depth = len(self._values), 0
        fields = [0] * 4 * (2 * len(tree.leaves) - 1)
        pending: list[tuple[Node, int, int]] = [(tree.root, 0, 0)]
        node_count, leaf_count = 1, 0
        while pending:  # siblings are adjacent, and leaves are numbered from low to high
            node, position, depth = pending.pop()
            if isinstance(node, Split):
                rank, distance = self._get_rank(node), node_count - position
                fields[4 * position : 4 * position + 3] = self._keys[node.key], rank, distance
                pending += (node.high, node_count + 1, depth + 1), (node.low, node_count, depth + 1)
                node_count += 2
            else:
                fields[4 * position + 1], fields[4 * position + 3] = _MAX_RANK, leaf_count
                self._values.extend(tree.leaves[node])
                leaf_count, max_depth = leaf_count + 1, max(max_depth, depth)
        self._nodes.extend(fields)
        has_capacity = len(self._byte_keys) < _MAX_BYTE_KEY_COUNT
        if self._is_for_lanes and leaf_count <= 256 and has_capacity:
            self._add_byte_nodes(tree.root, 0)
        byte_nodes = first_byte_node, len(self._byte_nodes) // 4 - first_byte_node
        return max_depth, root_index, index, first_value, len(tree.leaves[0]), *byte_nodes

    def _add_byte_nodes(self, node: Node, first_leaf: int) -> int:
        """Appends the splits under `node` in preorder. Returns the number of its leaves."""
        if not isinstance(node, Split):
            return 1
        chunk, rank = divmod(self._get_rank(node), _BYTE_RANKS)
        byte_key = self._keys[node.key], chunk * _BYTE_RANKS
        key_index = self._byte_keys.setdefault(byte_key, len(self._byte_keys))
        self._byte_nodes.extend((key_index, (rank ^ 128) * _EACH_BYTE, first_leaf * _EACH_BYTE, 0))
        last_field = len(self._byte_nodes) - 1
        low_count = self._add_byte_nodes(node.low, first_leaf)
        self._byte_nodes[last_field] = low_count * _EACH_BYTE
        return low_count + self._add_byte_nodes(node.high, first_leaf + low_count)

    def _get_rank(self, split: Split) -> int:
        return self._ranks[split.key.feature][split.threshold]
