"""A scan decodes a bounded number of bytes at a time, however the sizes of rows are skewed."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from iodc_spark.spark.coalesce import BATCH_BYTES
from iodc_spark.spark.parquet import batch_sizing
from iodc_spark.spark.parquet.reader import ColumnRequest, ScanRequest, read_splits
from iodc_spark.spark.parquet.splits import create_splits
from iodc_spark.spark.parquet.type_conversion import ParquetReadOptions
from tests.data_path.helpers import describe_file

# Each file decodes to 128 MiB, all in one read if the size is extrapolated from the first rows.
LARGE_ROW_COUNT, LARGE_ROW_BYTES, SMALL_ROW_COUNT = 2048, 64 << 10, 10_000
TEXTS = pa.array(["", "x" * LARGE_ROW_BYTES])
VECTORS = pa.array([[], np.ones(LARGE_ROW_BYTES // 8)], pa.list_(pa.float64()))
PREFIX_ENCODED = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
CASES = {
    "vectors": (VECTORS, {}),
    "vectors in several row groups": (VECTORS, {"row_group_size": SMALL_ROW_COUNT}),
    "plain strings": (TEXTS, {"use_dictionary": False}),
    "dictionary-encoded strings": (TEXTS, {}),
    "prefix-encoded strings": (TEXTS, PREFIX_ENCODED),
    "strings in a list": (pa.array([[], [TEXTS[1].as_py()]]), {}),
    "strings in a struct": (pa.StructArray.from_arrays([TEXTS], ["text"]), {}),
    "strings in a map": (
        pa.array([[], [(1, TEXTS[1].as_py())]], pa.map_(pa.int32(), pa.string())),
        {},
    ),
    "a stored dictionary type": (TEXTS.dictionary_encode(), {}),
}


def read_column(path, column):
    index_batches = [pa.record_batch({"id": [0]})]
    splits = create_splits([describe_file(path)], 1)
    return (
        batch[0]
        for batch in read_splits(splits, ScanRequest([column], ParquetReadOptions()), index_batches)
    )


@pytest.mark.parametrize("name", CASES)
def test_reads_are_bounded_when_large_rows_follow_null_and_small_rows(tmp_path, monkeypatch, name):
    values, options = CASES[name]
    half = SMALL_ROW_COUNT // 2
    indexes = [None] * half + [0] * half + [1] * LARGE_ROW_COUNT + [0] * SMALL_ROW_COUNT
    pq.write_table(pa.table({"x": values.take(indexes)}), tmp_path / "f", **options)
    decoded_sizes, record_batch = [], batch_sizing.ReadSizer.record_batch

    def record_size(sizer, batch):
        decoded_sizes.append(batch.nbytes)
        record_batch(sizer, batch)

    monkeypatch.setattr(batch_sizing.ReadSizer, "record_batch", record_size)
    arrow_type = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    row_count = 0
    for batch in read_column(tmp_path / "f", ColumnRequest("x", arrow_type, None)):
        assert batch.nbytes <= 1.5 * BATCH_BYTES
        assert batch.get_total_buffer_size() <= 40 << 20  # what the slice keeps alive
        assert batch == values.cast(arrow_type).take(
            pa.array(indexes[row_count:][: len(batch)], "int32")
        )
        row_count += len(batch)
    assert row_count == len(indexes)
    assert max(decoded_sizes) <= 40 << 20


def test_a_large_default_is_repeated_a_batch_at_a_time(tmp_path):
    pq.write_table(pa.table({"other": np.arange(1000)}), tmp_path / "f")
    batches = list(read_column(tmp_path / "f", ColumnRequest("x", pa.string(), None, TEXTS[1:])))
    assert sum(map(len, batches)) == 1000
    assert max(batch.get_total_buffer_size() for batch in batches) <= 1.5 * BATCH_BYTES
