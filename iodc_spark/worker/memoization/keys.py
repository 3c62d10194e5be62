"""Numbers the distinct rows of some columns, which compare by their bytes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from iodc_spark.model.kernel_spec import Array
from iodc_spark.worker.arrow.arrays import (
    get_null_flags,
    is_binary_type,
    is_string_type,
    read_words,
    take_rows,
)
from iodc_spark.worker.arrow.group_keys import KeyTable, encode_keys, join_keys
from iodc_spark.worker.memoization.policy import KeySample

_BYTES_PER_KEY = 48  # its buckets, its first bytes and its offset
_MAX_ENTRIES_PER_ROW = 8


class KeyIndex:
    """Gives each distinct row an index, in order of first appearance, within `max_bytes`."""

    def __init__(self, runtime: Any, max_bytes: int) -> None:
        self._runtime, self._table = runtime, KeyTable(runtime, _BYTES_PER_KEY, max_bytes)
        self._key_count = 0
        self._dictionary: pa.Array | None = None
        self._entry_indexes = np.zeros(0, np.int64)  # of its entries, and last of null; or -1

    def assign_indexes(self, columns: Sequence[pa.Array]) -> tuple[Array, Array]:
        """Returns the index of each row, and the rows at which new keys first appear.

        It covers only the leading rows if the table becomes full.
        """
        if len(columns) == 1 and _has_small_dictionary(columns[0]):
            indexes = self._assign_by_dictionary(columns[0])
        else:
            indexes = self._table.assign_groups(*self._encode_rows(columns))
        first_rows = self._table.find_first_rows(indexes, self._key_count)
        self._key_count += len(first_rows)
        return indexes, first_rows

    def sample_keys(self, columns: Sequence[pa.Array]) -> KeySample:
        """Returns how often the rows repeat. The index must be new."""
        keys, offsets = self._encode_rows(columns)
        indexes = self._table.assign_groups(keys, offsets)
        counts = np.bincount(indexes)
        singleton_count, doubleton_count = (int(np.count_nonzero(counts == n)) for n in (1, 2))
        key_bytes = int(offsets[len(indexes)])
        return KeySample(len(indexes), singleton_count, doubleton_count, len(columns), key_bytes)

    def _assign_by_dictionary(self, column: pa.DictionaryArray) -> Array:
        """Hashes only the rows whose entries this dictionary has not been used for yet."""
        dictionary = column.dictionary
        if self._dictionary is None or not dictionary.equals(self._dictionary):
            self._dictionary, self._entry_indexes = dictionary, np.full(len(dictionary) + 1, -1)
        entries = read_words(column.indices, str(column.type.index_type))
        if column.null_count:
            entries = np.where(get_null_flags(column), len(dictionary), entries.astype(np.int64))
        indexes = self._entry_indexes.take(entries)
        if len(rows := np.flatnonzero(indexes < 0)):
            assigned = self._table.assign_groups(*encode_keys(take_rows([column], rows)))
            if len(assigned) < len(rows):
                indexes, rows = indexes[: rows[len(assigned)]], rows[: len(assigned)]
            indexes[rows] = self._entry_indexes[entries[rows]] = assigned
        return indexes

    def _encode_rows(self, columns: Sequence[pa.Array]) -> tuple[Array, Array]:
        return join_keys(self._runtime, [encode_keys([column]) for column in columns])


def _has_small_dictionary(column: pa.Array) -> bool:
    """Returns whether `column` has a dictionary of text or bytes that is cheap to compare."""
    if not pa.types.is_dictionary(column.type):
        return False
    value_type = column.type.value_type
    has_bytes = is_string_type(value_type) or is_binary_type(value_type)
    return has_bytes and len(column.dictionary) <= _MAX_ENTRIES_PER_ROW * len(column)
