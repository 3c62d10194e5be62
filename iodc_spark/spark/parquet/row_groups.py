"""Decodes the row groups of one Parquet file in batches of bounded size."""

import itertools
from collections.abc import Container, Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from iodc_spark.spark.coalesce import BATCH_BYTES
from iodc_spark.spark.parquet.batch_sizing import (
    MAX_BATCH_ROWS,
    ReadSizer,
    has_compact_dictionary,
    plan_row_group_runs,
)
from iodc_spark.spark.parquet.footer import ParquetSource
from iodc_spark.spark.parquet.list_decoder import open_list_decoder
from iodc_spark.spark.parquet.splits import FileRange
from iodc_spark.spark.parquet.type_conversion import ParquetMismatchError


def read_batches(
    source: ParquetSource,
    file_range: FileRange,
    candidate_groups: Container[int],
    column_leaves: list[list[int]],
    constant_bytes: int,
    dictionary_leaf: int | None = None,
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yields row counts and batches, from the row groups of `file_range` in `candidate_groups`.

    A batch is None if no column is stored in the file, and then no row group is skipped.
    `dictionary_leaf` stays dictionary-encoded where that is compact.
    """
    footer = source.metadata
    group_row_counts = (footer.row_group(group).num_rows for group in range(footer.num_row_groups))
    group_offsets = [0, *itertools.accumulate(group_row_counts)]
    rows = file_range.get_row_range(group_offsets)
    if not column_leaves:
        step = min(max(BATCH_BYTES // max(constant_bytes, 1), 1), MAX_BATCH_ROWS)
        yield from ((min(step, rows.stop - start), None) for start in rows[::step])
        return
    groups = [
        group
        for group, (start, end) in enumerate(itertools.pairwise(group_offsets))
        if max(start, rows.start) < min(end, rows.stop) and group in candidate_groups
    ]
    for run in plan_row_group_runs(source, groups, column_leaves):
        run_groups = [size.group_index for size in run]
        start, end = group_offsets[run_groups[0]], group_offsets[run_groups[-1] + 1]
        run_rows = range(max(rows.start - start, 0), min(rows.stop, end) - start)
        sizer = ReadSizer(run, constant_bytes)
        reader = source.reader
        if dictionary_leaf is not None and has_compact_dictionary(
            source, run_groups, dictionary_leaf
        ):
            reader = source.open_reader([dictionary_leaf])
        batch_reader = _BatchReader(source, reader, run_groups, column_leaves)
        for batch in _read_row_groups(batch_reader, run_groups, sizer, run_rows):
            yield len(batch), batch


def _read_row_groups(
    reader: _BatchReader,
    groups: list[int],
    sizer: ReadSizer,
    rows: range,
) -> Iterator[pa.RecordBatch]:
    """Yields `rows` of `groups`. No decoder can seek, so earlier rows are decoded and dropped."""
    row_index = 0
    while row_index < rows.stop:
        boundary = rows.start if row_index < rows.start else rows.stop
        batch = reader.read_batch(min(sizer.choose_row_count(), boundary - row_index))
        if batch is None:
            raise ParquetMismatchError(
                f"row groups {groups} end after {row_index} rows, fewer than in the footer."
            )
        if row_index >= rows.start:
            yield batch
        row_index += len(batch)
        sizer.record_batch(batch)


class _BatchReader:
    """Reads each column with a `ListDecoder` if one applies, and the others with pyarrow."""

    def __init__(
        self,
        source: ParquetSource,
        reader: pq.ParquetReader,
        groups: list[int],
        column_leaves: list[list[int]],
    ) -> None:
        self._reader, self._groups = reader, groups
        self._names = [source.leaf_paths[leaves[0]][0] for leaves in column_leaves]
        self._decoders = [open_list_decoder(source, groups, leaves) for leaves in column_leaves]
        self._pyarrow_leaves = [
            leaf
            for leaves, decoder in zip(column_leaves, self._decoders, strict=True)
            if decoder is None
            for leaf in leaves
        ]
        self._pyarrow_batches: Iterator[pa.RecordBatch] | None = None

    def read_batch(self, max_rows: int) -> pa.RecordBatch | None:
        """Returns up to `max_rows` of the remaining rows, or None if pyarrow's columns end."""
        row_count, pyarrow_columns = max_rows, iter(())
        if self._pyarrow_leaves:
            batch = self._read_pyarrow_batch(max_rows)
            if batch is None or not any(self._decoders):
                return batch
            row_count, pyarrow_columns = len(batch), iter(batch.columns)
        columns = [
            decoder.read_rows(row_count) if decoder else next(pyarrow_columns)
            for decoder in self._decoders
        ]
        return pa.RecordBatch.from_arrays(columns, self._names)

    def _read_pyarrow_batch(self, max_rows: int) -> pa.RecordBatch | None:
        self._reader.set_batch_size(max_rows)
        self._pyarrow_batches = self._pyarrow_batches or self._reader.iter_batches(
            max_rows, self._groups, self._pyarrow_leaves, use_threads=False
        )
        return next(self._pyarrow_batches, None)
