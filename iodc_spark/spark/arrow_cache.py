"""`iodc.pack`: caches whole Arrow batches in Spark, for jobs that read their data many times."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, BinaryType, LongType, StructField

from iodc_spark.errors import ColumnError
from iodc_spark.spark.coalesce import coalesce_batches, split_batch
from iodc_spark.spark.data_source import (
    BatchDecoder,
    Batches,
    DataSource,
    SparkData,
    create_positional_names,
    get_column_names,
    map_in_arrow,
    project_columns,
)
from iodc_spark.spark.plan_sizes import get_row_bytes, scale_estimate

# The size at which Spark's in-memory cache starts a new batch.
_BLOCK_BYTES = 4 << 20
_MAX_SPACER_ROWS = 20_000
_CACHED_NULL_BYTES = 4


class Pack(DataSource):
    """A dataset that is cached as Arrow blocks. Create one with `iodc.pack`.

    It is a context manager that calls `unpersist` on exit.

    Attributes:
        schema: the Spark schema.
        rows: the exact number of rows.
        partitions: the number of partitions.
    """

    def __init__(self, data: SparkData) -> None:
        if getattr(data, "isStreaming", False):
            raise ColumnError(
                "pack cannot cache a stream. Call it on each micro-batch, inside foreachBatch."
            )
        projection = project_columns(data, range(len(get_column_names(data))))
        self._selected_frames: dict[tuple[int, ...], DataFrame] = {}
        self.spark, self.schema = projection.frame.sparkSession, data.schema
        # A cached row is one batch: an Arrow IPC block for each column, and the batch's sizes.
        fields = [
            StructField(name, BinaryType()) for name in create_positional_names(len(self.schema))
        ]
        fields += [StructField("rows", LongType()), StructField("bytes", ArrayType(LongType()))]
        # Spark sends a worker `maxRecordsPerBatch` cached rows at a time, and that many blocks
        # are slow to copy and use much memory. Null spacer rows after each cached row limit a
        # transfer to a few blocks.
        batch_rows = int(self.spark.conf.get("spark.sql.execution.arrow.maxRecordsPerBatch") or 0)
        spacers_per_block = min(max(batch_rows, 0), _MAX_SPACER_ROWS) // len(self.schema)
        blocks = map_in_arrow(
            projection.frame,
            partial(_encode_blocks, projection.decoder, spacers_per_block),
            fields,
        )
        self._blocks = blocks.persist(StorageLevel.MEMORY_AND_DISK_DESER)
        totals = self._blocks.select("rows", "bytes", F.spark_partition_id().alias("partition"))
        aggregates = ["sum(rows)", "max(partition)", "count_if(rows is null)"]
        aggregates += [f"sum(bytes[{index}])" for index in range(len(self.schema))]
        try:
            row_count, last_partition, total_spacer_count, *column_sums = totals.selectExpr(
                *aggregates
            ).collect()[0]
        except BaseException:
            self.unpersist()
            raise
        self.rows, self.partitions = row_count or 0, (last_partition or 0) + 1
        self._column_bytes: list[int] = [size or 0 for size in column_sums]
        spacer_bytes = total_spacer_count * len(fields) * _CACHED_NULL_BYTES
        self._cached_bytes: int = sum(self._column_bytes) + spacer_bytes

    def open_columns(
        self, indexes: Sequence[int], result_bytes: int | None = 0
    ) -> tuple[DataFrame, BatchDecoder]:
        if (key := tuple(indexes)) not in self._selected_frames:  # `select` takes milliseconds
            self._selected_frames[key] = self._blocks.select(*(f"c{index}" for index in indexes))
        frame = self._selected_frames[key]
        if result_bytes is None:
            return frame, _decode_blocks
        # Spark knows the size of the cache, but splits it among columns by their default sizes.
        fraction = get_row_bytes(frame.schema) / get_row_bytes(self._blocks.schema)
        assumed_bytes = max(fraction * self._cached_bytes, 1)
        actual_bytes = sum(self._column_bytes[index] for index in indexes)
        actual_bytes += self.rows * result_bytes
        return scale_estimate(frame, _decode_blocks, actual_bytes / assumed_bytes)

    def count(self) -> int:
        """Returns the number of rows, without running a job."""
        return self.rows

    def unpersist(self, blocking: bool = False) -> Pack:
        """Frees the cache and returns this pack, which from then on reads its source again.

        Args:
            blocking: whether to wait until every executor has deleted its blocks.
        """
        self._blocks.unpersist(blocking)
        return self

    def __enter__(self) -> Pack:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.unpersist()

    def __repr__(self) -> str:
        return f"<Pack of {self.rows:,} rows: {self.schema.simpleString()}>"


def pack(data: SparkData) -> Pack:
    """Reads `data` now, and caches it as Arrow blocks, in memory and then on disk.

    Every column is cached, so select the required columns first.

    Args:
        data: a batch DataFrame, or the result of `iodc.scan_parquet`.

    Returns:
        A source for `Kernel.map` and `Kernel.reduce`. To free the cache, call its `unpersist`, or
        use it in a `with` statement.

    Raises:
        ColumnError: `data` is a stream or is not Spark data, or a column cannot be passed as Arrow.
    """
    return Pack(data)


def _encode_blocks(
    decoder: BatchDecoder, spacer_count: int, batches: Batches
) -> Iterator[list[pa.Array]]:
    """Yields a cached row for each block of input rows, followed by `spacer_count` null rows."""
    for columns in coalesce_batches(decoder(batches), _BLOCK_BYTES, math.inf):
        for slices in split_batch(columns, _BLOCK_BYTES):
            sizes = pa.array([[values.nbytes for values in slices]])
            row = [*map(_serialize_column, slices), pa.array([len(slices[0])]), sizes]
            yield row
            if spacer_count:
                yield [pa.nulls(spacer_count, column.type) for column in row]


def _serialize_column(column: pa.Array) -> pa.Array:
    """Returns a binary array whose one value is `column` as an Arrow IPC stream."""
    batch, sink = pa.record_batch([column], ["values"]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    block = sink.getvalue()
    offsets = pa.array([0, block.size], pa.int32()).buffers()[1]
    return pa.Array.from_buffers(pa.binary(), 1, [None, offsets, block])


def _decode_blocks(batches: Batches) -> Iterator[list[pa.Array]]:
    """Yields the columns that each cached row holds, and skips the spacer rows."""
    for batch in batches:
        for row_index in pc.indices_nonzero(batch[0].is_valid()).to_pylist():
            blocks = (column[row_index].as_buffer() for column in batch.columns)
            yield [pa.ipc.open_stream(block).read_next_batch()[0] for block in blocks]
