"""Predicts the decoded size of Parquet columns, and chooses how many rows to decode at a time.

pyarrow decodes a given number of rows whatever their size, and a file does not record the size of
each row. It does give each column chunk's value count, uncompressed size and dictionary.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from iodc_spark.spark.coalesce import BATCH_BYTES
from iodc_spark.spark.parquet.footer import ParquetSource

MAX_BATCH_ROWS = 1 << 18
# The limit for one read, even if the row sizes are as skewed as the footer permits.
_MAX_READ_BYTES = 32 << 20
# The row count of a read when the metadata shows that larger rows remain.
_SKEWED_READ_ROWS = 32
# DELTA_BYTE_ARRAY stores a repeated prefix once, so the footer does not bound the decoded size.
_PREFIX_ENCODED_READ_ROWS = 256
# Batches of dictionary indexes are sized without their entries, so those must be short.
_MAX_ENCODED_ENTRY_BYTES, _MIN_ROWS_PER_ENTRY, _MAX_INDEX_BYTES = 256, 4, 3
_OFFSET_BYTES = 4
_VALUE_BYTES = {"BOOLEAN": 1 / 8, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8}
_DECIMAL_BYTES = 16


class _ColumnChunk(NamedTuple):
    """The size metadata of one leaf column in one row group."""

    metadata: pq.ColumnChunkMetaData
    stored_bytes: float  # the decoded size, except that a dictionary entry counts once
    is_repeated: bool
    has_dictionary: bool  # of variable-length values
    is_prefix_encoded: bool

    def estimate_bytes(self, mean_entry_bytes: float) -> float:
        """Estimates the decoded size, for dictionary entries of `mean_entry_bytes`."""
        return max(self.stored_bytes, self.metadata.num_values * mean_entry_bytes)


def _describe_chunk(source: ParquetSource, group: int, leaf: int) -> _ColumnChunk:
    chunk, column = source.get_chunk(group, leaf), source.metadata.schema[leaf]
    value_count, is_repeated = chunk.num_values, column.max_repetition_level > 0
    if column.physical_type == "BYTE_ARRAY":
        stored_bytes = max(chunk.total_uncompressed_size, value_count * _OFFSET_BYTES)
        has_dictionary = any("DICTIONARY" in encoding for encoding in chunk.encodings)
        is_prefix_encoded = "DELTA_BYTE_ARRAY" in chunk.encodings
        return _ColumnChunk(chunk, stored_bytes, is_repeated, has_dictionary, is_prefix_encoded)
    if column.logical_type.type == "DECIMAL":
        value_bytes: float = _DECIMAL_BYTES
    elif column.converted_type in ("INT_8", "UINT_8", "INT_16", "UINT_16"):
        value_bytes = 1 if column.converted_type.endswith("8") else 2
    else:
        value_bytes = _VALUE_BYTES.get(column.physical_type, column.length)
    return _ColumnChunk(chunk, value_count * value_bytes, is_repeated, False, False)


def _measure_dictionary(source: ParquetSource, group: int, leaf: int) -> tuple[float, int]:
    """Returns the mean and the maximum length of the entries of a chunk's dictionary page."""
    reader = source.open_reader([leaf])
    # The whole dictionary is loaded with the first value, which empty lists may precede.
    for batch in reader.iter_batches(1, [group], [leaf], use_threads=False):
        values = batch[0]
        while pa.types.is_nested(values.type):
            values = values.field(0) if pa.types.is_struct(values.type) else values.values
        if not pa.types.is_dictionary(values.type):  # a decimal, which decodes to a fixed width
            return _DECIMAL_BYTES, _DECIMAL_BYTES
        if len(values.dictionary):
            lengths = pc.binary_length(values.dictionary)
            return pc.mean(lengths).as_py(), pc.max(lengths).as_py()
        reader.set_batch_size(_SKEWED_READ_ROWS)
    return 0, 0


def _count_non_null_values(chunk: pq.ColumnChunkMetaData) -> int:
    null_count = chunk.statistics.null_count if chunk.is_stats_set else None
    return int(chunk.num_values - (null_count or 0))


def _can_expand(source: ParquetSource, chunk: _ColumnChunk) -> bool:
    """Returns whether repeated dictionary entries could decode to over `_MAX_READ_BYTES`."""
    if not chunk.has_dictionary:
        return False
    # No entry is longer than the chunk.
    max_repeats = _MAX_READ_BYTES / max(chunk.metadata.total_uncompressed_size, 1)
    value_count = _count_non_null_values(chunk.metadata)
    if value_count <= max_repeats:
        return False
    # Nearly unique values cannot expand much, and their dictionary is expensive to read.
    return not 0 <= value_count - source.count_dictionary_entries(chunk.metadata) <= max_repeats


def estimate_decoded_bytes(source: ParquetSource, leaf: int) -> float:
    """Estimates a leaf's size in the whole file. Reads the dictionary of its largest chunk."""
    groups = range(source.metadata.num_row_groups)
    chunks = [_describe_chunk(source, group, leaf) for group in groups]
    dictionary_groups = [
        group
        for group, chunk in enumerate(chunks)
        if chunk.has_dictionary and _count_non_null_values(chunk.metadata)
    ]
    entry_bytes = 0.0
    if dictionary_groups:
        largest_group = max(dictionary_groups, key=lambda group: chunks[group].stored_bytes)
        entry_bytes, _ = _measure_dictionary(source, largest_group, leaf)
    return sum(chunk.estimate_bytes(entry_bytes) for chunk in chunks)


class RowGroupSize(NamedTuple):
    """The size metadata of one row group, for the columns that are read."""

    group_index: int
    row_count: int
    column_bytes: list[float]  # expected; each dictionary entry of a flat column counts once
    max_read_rows: int


def _measure_row_group(
    source: ParquetSource, group: int, column_leaves: Sequence[Sequence[int]]
) -> RowGroupSize:
    """Returns the size of a row group, reading only the dictionaries that could expand."""
    row_count = source.metadata.row_group(group).num_rows
    column_bytes, max_read_rows = [0.0] * len(column_leaves), MAX_BATCH_ROWS
    max_row_bytes = 0.0  # if every value were its dictionary's longest entry
    for index, leaves in enumerate(column_leaves):
        for leaf in leaves:
            chunk, mean_bytes = _describe_chunk(source, group, leaf), 0.0
            if chunk.is_prefix_encoded:
                max_read_rows = _PREFIX_ENCODED_READ_ROWS
            if _can_expand(source, chunk):
                mean_bytes, max_bytes = _measure_dictionary(source, group, leaf)
                max_row_bytes += max_bytes * chunk.metadata.num_values / row_count
            elif chunk.has_dictionary:  # bounded in this row group, but not in a run of them
                max_read_rows = min(max_read_rows, row_count)
            # With one value a row, the longest entry already bounds a read.
            column_bytes[index] += chunk.estimate_bytes(mean_bytes if chunk.is_repeated else 0)
    max_read_rows = min(max_read_rows, int(_MAX_READ_BYTES / max(max_row_bytes, 1)))
    return RowGroupSize(group, row_count, column_bytes, max_read_rows)


def has_compact_dictionary(source: ParquetSource, groups: Sequence[int], leaf: int) -> bool:
    """Returns whether a flat leaf of strings is all indexes into small dictionaries of them."""
    for group in groups:
        chunk = _describe_chunk(source, group, leaf)
        if chunk.is_repeated or not chunk.has_dictionary:
            return False
        entry_count, value_count = (
            source.count_dictionary_entries(chunk.metadata),
            chunk.metadata.num_values,
        )
        if not 0 < entry_count * _MIN_ROWS_PER_ENTRY <= value_count:
            return False
        mean_bytes, max_bytes = _measure_dictionary(source, group, leaf)
        dictionary_bytes = entry_count * (mean_bytes + _OFFSET_BYTES)
        # A larger chunk has plain pages too, whose values the reader would add to the dictionary.
        index_bytes = chunk.metadata.total_uncompressed_size - dictionary_bytes
        if index_bytes > _MAX_INDEX_BYTES * value_count or dictionary_bytes > BATCH_BYTES / 2:
            return False
        if max_bytes > _MAX_ENCODED_ENTRY_BYTES:
            return False
    return True


def plan_row_group_runs(
    source: ParquetSource, groups: Iterable[int], column_leaves: Sequence[Sequence[int]]
) -> Iterator[list[RowGroupSize]]:
    """Yields runs of consecutive row groups to read together: small groups, or a single one.

    `column_leaves` has the leaf indexes of each top-level column, in the file's order.
    """
    run: list[RowGroupSize] = []
    run_bytes = 0.0
    for group in groups:
        size = _measure_row_group(source, group, column_leaves)
        is_full = run_bytes + sum(size.column_bytes) > BATCH_BYTES
        if run and (is_full or group != run[-1].group_index + 1):
            yield run
            run, run_bytes = [], 0
        run.append(size)
        run_bytes += sum(size.column_bytes)
    if run:
        yield run


class ReadSizer:
    """Chooses the row count of each read from a run of row groups.

    `constant_bytes` is the size per row of the partition and default values that are added later.
    """

    def __init__(self, run: Sequence[RowGroupSize], constant_bytes: int) -> None:
        self._row_count = sum(size.row_count for size in run)
        self._max_rows = min(size.max_read_rows for size in run)
        self._constant_bytes = constant_bytes
        by_column = zip(*(size.column_bytes for size in run), strict=True)
        self._expected_bytes: list[float] = [sum(sizes) for sizes in by_column]
        self._decoded_rows = 0
        self._decoded_bytes = [0] * len(self._expected_bytes)
        self._last_row_bytes = [0.0] * len(self._expected_bytes)

    def record_batch(self, batch: pa.RecordBatch) -> None:
        """Updates the size estimates with a batch that was just decoded."""
        self._decoded_rows += len(batch)
        for index, column in enumerate(batch.columns):
            size = column.get_total_buffer_size()
            self._decoded_bytes[index] += size
            self._last_row_bytes[index] = size / len(batch)

    def choose_row_count(self) -> int:
        """Returns the number of rows to decode next, for about `BATCH_BYTES`."""
        remaining_rows = max(self._row_count - self._decoded_rows, 1)
        row_bytes, excess_bytes = float(self._constant_bytes), 0.0
        columns = zip(self._expected_bytes, self._decoded_bytes, self._last_row_bytes, strict=True)
        for expected_bytes, decoded_bytes, last_row_bytes in columns:
            remaining_bytes = expected_bytes - decoded_bytes
            row_bytes += max(last_row_bytes, remaining_bytes / remaining_rows)
            # Bytes that typical rows do not account for could all be in the next few rows.
            typical_bytes = min(last_row_bytes, decoded_bytes / max(self._decoded_rows, 1))
            excess_bytes += max(remaining_bytes - typical_bytes * remaining_rows, 0)
        row_count = min(int(BATCH_BYTES / max(row_bytes, 1)), self._max_rows)
        if excess_bytes > _MAX_READ_BYTES:
            row_count = min(row_count, _SKEWED_READ_ROWS)
        return max(row_count, 1)
