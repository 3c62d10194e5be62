"""The task side of a scan, without Spark."""

from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import fs

import iodc_spark as iodc
from iodc_spark.spark import cardinality
from iodc_spark.spark.parquet import splits
from iodc_spark.spark.parquet.reader import ColumnRequest, ScanRequest, read_splits
from iodc_spark.spark.parquet.splits import ListedFile, create_splits, decode_split
from iodc_spark.spark.parquet.type_conversion import ParquetReadOptions
from tests.data_path.helpers import describe_file

SPARK_VERSION_KEY = "org.apache.spark.version"


def read_column(files, arrow_type, split_count=1, read_options=None):
    """Returns the batches of column `x`, from all splits in order."""
    request = ScanRequest(
        [ColumnRequest("x", arrow_type, None)], read_options or ParquetReadOptions()
    )
    index_batches = [pa.record_batch({"id": range(split_count)})]
    return [
        batch[0] for batch in read_splits(create_splits(files, split_count), request, index_batches)
    ]


@settings(max_examples=40)
@given(
    shapes=st.lists(st.tuples(st.integers(0, 3000), st.integers(50, 3000)), max_size=4),
    split_count=st.integers(1, 40),
)
def test_each_row_is_read_once_and_in_order(tmp_path_factory, shapes, split_count):
    directory, files, total_rows = tmp_path_factory.mktemp("splits"), [], 0
    for index, (row_count, group_rows) in enumerate(shapes):
        path = directory / f"{index}.parquet"
        pq.write_table(
            pa.table({"x": np.arange(total_rows, total_rows + row_count)}), path, group_rows
        )
        files.append(describe_file(path))
        total_rows += row_count
    batches = read_column(files, pa.int64(), split_count)
    assert all(len(batch) for batch in batches)
    assert pa.chunked_array(batches, pa.int64()).to_pylist() == list(range(total_rows))


@given(
    sizes=st.lists(st.integers(10**7, 10**11), min_size=1, max_size=30),
    split_count=st.integers(1, 64),
)
def test_splits_are_balanced_for_any_file_sizes(sizes, split_count):
    encoded_splits = create_splits(
        [ListedFile(str(index), size, ()) for index, size in enumerate(sizes)], split_count
    )
    row_counts = [
        sum(
            len(file_range.get_row_range([0, file_range.file.size // 3, file_range.file.size]))
            for file_range in decode_split(split)
        )
        for split in encoded_splits
    ]
    assert sum(row_counts) == sum(sizes)
    assert max(row_counts) <= 1.08 * sum(sizes) / split_count


def test_batches_are_bounded_when_a_dictionary_expands(tmp_path):
    dictionary_array = pa.DictionaryArray.from_arrays(np.zeros(4000, np.int32), ["x" * 20_000])
    pq.write_table(pa.table({"x": dictionary_array}), tmp_path / "f", store_schema=False)
    pq.write_table(pa.table({"x": dictionary_array}), tmp_path / "g")
    batches = read_column(
        [describe_file(tmp_path / "f"), describe_file(tmp_path / "g")], pa.string()
    )
    assert sum(map(len, batches)) == 8000
    assert max(batch.nbytes for batch in batches) < 10 << 20


@pytest.mark.parametrize(
    "metadata, is_int96, read_options, is_rejected",
    [
        ({}, False, ParquetReadOptions(), False),
        ({}, False, ParquetReadOptions(rebases_dates=True), True),
        ({}, True, ParquetReadOptions(rebases_dates=True), False),
        ({}, True, ParquetReadOptions(rebases_int96=True), True),
        ({SPARK_VERSION_KEY: "2.4.8"}, False, ParquetReadOptions(), True),
        ({SPARK_VERSION_KEY: "3.0.1"}, False, ParquetReadOptions(), False),
        ({SPARK_VERSION_KEY: "3.0.1"}, True, ParquetReadOptions(), True),
        ({SPARK_VERSION_KEY: "3.5.0"}, True, ParquetReadOptions(rebases_int96=True), False),
        (
            {SPARK_VERSION_KEY: "3.5.0", "org.apache.spark.legacyINT96": ""},
            True,
            ParquetReadOptions(),
            True,
        ),
        (
            {SPARK_VERSION_KEY: "3.5.0", "org.apache.spark.legacyDateTime": ""},
            False,
            ParquetReadOptions(),
            True,
        ),
    ],
)
def test_the_legacy_calendar_is_detected_as_in_spark(
    tmp_path, metadata, is_int96, read_options, is_rejected
):
    old_timestamps = pa.array([datetime(1899, 1, 1), None], pa.timestamp("us", "UTC"))
    table = pa.table({"x": old_timestamps}, metadata=metadata)
    pq.write_table(table, tmp_path / "f", use_deprecated_int96_timestamps=is_int96)
    if is_rejected:
        with pytest.raises(iodc.ColumnError, match="times before 1900"):
            read_column(
                [describe_file(tmp_path / "f")], old_timestamps.type, read_options=read_options
            )
    else:
        assert read_column(
            [describe_file(tmp_path / "f")], old_timestamps.type, read_options=read_options
        ) == [old_timestamps]


@pytest.mark.parametrize(
    "columns, arrow_type, message",
    [
        ({"x": [1], "X": [2]}, pa.int64(), "could be any of x, X"),
        ({"x": [1]}, pa.int32(), "has int64 here, but int32"),
        ({"x": [[1.5]]}, pa.list_(pa.float32()), "has double here, but float"),
        ({"x": [date(2000, 1, 1)]}, pa.int32(), "has date32"),
        ({"x": pa.array([1], pa.timestamp("ns"))}, pa.timestamp("us"), r"timestamp\[ns\] here"),
        ({"x": [{"a": 1}]}, pa.struct({"b": "int64"}), "has struct<a"),
    ],
)
def test_a_file_that_does_not_match_the_schema_is_an_error(tmp_path, columns, arrow_type, message):
    pq.write_table(pa.table(columns), tmp_path / "f")
    with pytest.raises(iodc.ColumnError, match=message):
        read_column([describe_file(tmp_path / "f")], arrow_type)


def test_a_changed_corrupt_or_deleted_file_is_an_error(tmp_path):
    path = tmp_path / "f"
    pq.write_table(pa.table({"x": [1]}), path)
    file = describe_file(path)
    for content, message in [(b"x", "has changed"), (bytes(file.size), "magic bytes")]:
        path.write_bytes(content)
        with pytest.raises(iodc.ColumnError, match=f"{path}.*{message}"):
            read_column([file], pa.int64())
    path.unlink()
    with pytest.raises(iodc.ColumnError, match="No such file"):
        read_column([file], pa.int64())


@pytest.mark.parametrize("use_dictionary", [False, True])
def test_every_flipped_bit_of_a_value_is_an_error(tmp_path, use_dictionary):
    path, values = tmp_path / "f", np.arange(1000, 1004)
    options = {"compression": "none", "use_dictionary": use_dictionary, "write_statistics": False}
    pq.write_table(pa.table({"x": values}), path, write_page_checksum=True, **options)
    content = path.read_bytes()
    for bit in range(8 * values.nbytes):
        corrupt = bytearray(content)
        corrupt[content.index(values.tobytes()) + bit // 8] ^= 1 << bit % 8
        path.write_bytes(corrupt)
        with pytest.raises(iodc.ColumnError, match="checksum"):
            read_column([describe_file(path)], pa.int64())


@given(st.lists(st.none() | st.integers(-(2**57), 2**62), min_size=1), st.booleans())
@settings(max_examples=25)
def test_int96_round_trips(tmp_path_factory, values, use_dictionary):
    path, column = (
        tmp_path_factory.mktemp("int96") / "f",
        pa.array(values, pa.timestamp("us", "UTC")),
    )
    table = pa.table({"before": [{"id": 1}] * len(values), "x": column})
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, use_dictionary=use_dictionary)
    assert read_column([describe_file(path)], column.type) == [column]


def test_other_file_systems_are_opened_once_at_their_root(tmp_path, monkeypatch):
    (tmp_path / "bucket/a b").mkdir(parents=True)
    pq.write_table(pa.table({"x": [1, 2]}), path := tmp_path / "bucket/a b/%.parquet")
    opened_uris = []

    def open_location(uri):
        opened_uris.append(uri)
        return fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()), "bucket"

    monkeypatch.setattr(splits, "open_location", open_location)
    file = ListedFile("fake://bucket/a%20b/%25.parquet", path.stat().st_size, ())
    assert read_column([file, file], pa.int64()) == [pa.array([1, 2])] * 2
    assert opened_uris == ["fake://bucket/"]


def test_rows_are_estimated_from_a_few_footers(monkeypatch):
    sizes, read_uris = [1000 * (1 + index % 7) for index in range(5000)], []
    monkeypatch.setattr(
        cardinality, "_read_row_count", lambda uri: read_uris.append(uri) or int(uri) // 10
    )
    assert cardinality.estimate_parquet_row_count(list(map(str, sizes)), sizes) == sum(sizes) // 10
    assert len(read_uris) <= 16
