"""Collects a uniform sample of a kernel's input columns on the driver."""

import heapq
import random
from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa
from pyspark.sql import Observation
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType, DoubleType, LongType, StructField

from iodc_spark.model.kernel_spec import KernelSpec
from iodc_spark.spark.coalesce import split_batch
from iodc_spark.spark.data_source import (
    BatchDecoder,
    Batches,
    ColumnOrName,
    SparkData,
    map_in_arrow,
)
from iodc_spark.spark.operators import project_kernel_columns
from iodc_spark.spark.transport import get_arrow_type

_WINDOW_BYTES, _MAX_WINDOW_ROWS, _MAX_WINDOW_COUNT = 256 << 10, 2048, 256
_SAMPLE_FIELDS = [
    StructField("priority", DoubleType()),
    StructField("window", BinaryType()),
    StructField("row_count", LongType()),
]


def sample_table(
    spec: KernelSpec, data: SparkData, columns: Sequence[ColumnOrName]
) -> tuple[pa.Table, int]:
    """Returns random windows of consecutive rows, and the row count of `data`. Runs one pass."""
    projection, labels = project_kernel_columns(spec, data, columns, (), None)
    schema = pa.schema(zip(labels, map(get_arrow_type, projection.fields), strict=True))
    function = partial(_sample_partition, projection.decoder, projection.batch_indexes, schema)
    observation = Observation()
    windows = map_in_arrow(projection.frame, function, _SAMPLE_FIELDS).observe(
        observation, F.sum("row_count").alias("total")
    )
    sampled_rows = windows.orderBy("priority").limit(_MAX_WINDOW_COUNT).collect()
    batches = [pa.ipc.read_record_batch(row["window"], schema) for row in sampled_rows]
    return pa.Table.from_batches(batches, schema), observation.get["total"] if sampled_rows else 0


def _split_windows(columns: list[pa.Array]) -> Iterator[list[pa.Array]]:
    for start in range(0, len(columns[0]), _MAX_WINDOW_ROWS):
        window = [column.slice(start, _MAX_WINDOW_ROWS) for column in columns]
        yield from split_batch(window, _WINDOW_BYTES)


def _sample_partition(
    decoder: BatchDecoder, batch_indexes: list[int], schema: pa.Schema, batches: Batches
) -> Iterator[list[pa.Array]]:
    """Reservoir sampling: yields the windows that have the lowest random priorities."""
    reservoir: list[tuple[float, bytes]] = []  # a heap of negated priorities and windows
    row_count, rng = 0, random.SystemRandom()
    for arrays in decoder(batches):
        row_count += len(arrays[0])
        for window in _split_windows([arrays[index] for index in batch_indexes]):
            priority, is_full = rng.random(), len(reservoir) == _MAX_WINDOW_COUNT
            if not is_full or priority < -reservoir[0][0]:
                batch = pa.RecordBatch.from_arrays(window, schema=schema)
                entry = -priority, batch.serialize().to_pybytes()
                (heapq.heapreplace if is_full else heapq.heappush)(reservoir, entry)
    if reservoir:
        yield [
            pa.array(-negated_priority for negated_priority, _ in reservoir),
            pa.array(window_bytes for _, window_bytes in reservoir),
            pa.array([row_count] + [0] * (len(reservoir) - 1)),  # the driver sums this column
        ]
