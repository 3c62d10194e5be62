"""The decoder of list columns equals pyarrow's reader, and rejects corrupt pages."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import iodc_spark as iodc
from iodc_spark.spark.parquet import batch_sizing, list_decoder, list_library, pages, row_groups
from iodc_spark.spark.parquet.footer import ParquetSource
from iodc_spark.spark.parquet.reader import ColumnRequest, ScanRequest, read_splits
from iodc_spark.spark.parquet.splits import create_splits
from iodc_spark.spark.parquet.type_conversion import ParquetReadOptions
from tests.data_path.helpers import describe_file

DTYPES = ["float32", "float64", "int32", "int64"]


@pytest.fixture
def decoded_rows(monkeypatch):
    """Counts the rows that the list decoder returns, by column."""
    counts, read_rows = Counter(), list_decoder.ListDecoder.read_rows

    def count_rows(decoder, row_count):
        counts[decoder._field.name] += row_count
        return read_rows(decoder, row_count)

    monkeypatch.setattr(list_decoder.ListDecoder, "read_rows", count_rows)
    return counts


@pytest.fixture
def no_minimum_sizes(monkeypatch):
    monkeypatch.setattr(list_decoder, "_MIN_CHUNK_VALUES", 0)
    monkeypatch.setattr(list_decoder, "_MIN_PAGE_VALUES", 0)


def scan_file(path, schema, split_count=1):
    request = ScanRequest(
        [ColumnRequest(field.name, field.type, None) for field in schema], ParquetReadOptions()
    )
    splits = create_splits([describe_file(path)], split_count)
    batches = read_splits(splits, request, [pa.record_batch({"id": range(split_count)})])
    table = pa.Table.from_batches([pa.record_batch(batch, schema) for batch in batches], schema)
    table.validate(full=True)
    return table


def create_random_mask(rng, length, is_nullable):
    """Returns a mask with single nulls or runs of them, for both kinds of runs of levels."""
    density, run_length = rng.choice([0, 0.05, 0.5, 1], p=[0.3] * 3 + [0.1]), rng.choice([1, 40])
    return np.repeat(rng.random(length) < density * is_nullable, run_length)[:length]


def create_random_lists(rng, name, row_count, max_lengths=(1, 3, 32, 300)):
    """Returns a field and a column of that type."""
    is_nullable, has_nullable_elements = (bool(flag) for flag in rng.random(2) < 0.7)
    max_length = rng.choice(max_lengths)
    lengths = rng.integers(rng.choice([0, max_length]), max_length + 1, row_count)
    row_mask = create_random_mask(rng, row_count, is_nullable)
    lengths[row_mask | create_random_mask(rng, row_count, rng.random() < 0.3)] = 0
    dtype, element_count = rng.choice(DTYPES), lengths.sum()
    entries = rng.integers(-(2**62), 2**62, rng.choice([1, 2, 100, 5000])).astype(dtype)
    values = np.repeat(rng.choice(entries, element_count), rng.choice([1, 20]))[:element_count]
    elements = pa.array(values, mask=create_random_mask(rng, element_count, has_nullable_elements))
    list_type = pa.list_(pa.field("element", elements.type, has_nullable_elements))
    offsets = pa.array(np.cumsum([0, *lengths]), pa.int32())
    column = pa.ListArray.from_arrays(offsets, elements, list_type, mask=pa.array(row_mask))
    return pa.field(name, list_type, is_nullable), column


def choose_writer_options(rng):
    choices = {
        "compression": ["none", "snappy", "zstd"],
        "data_page_version": ["1.0", "2.0"],
        "version": ["1.0", "2.6"],
        "use_dictionary": [False, True],
        "dictionary_pagesize_limit": [200, 1 << 20],
        "data_page_size": [100, 3000, 1 << 20],
        "write_batch_size": [50, 1024],
        "write_page_checksum": [False, True],
        "write_page_index": [False, True],
        "write_statistics": [False, True],
    }
    return {name: values[rng.integers(len(values))] for name, values in choices.items()}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("no_minimum_sizes")
def test_random_files_equal_pyarrow(tmp_path, monkeypatch, decoded_rows, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "f"
    for _ in range(30):
        row_count = int(rng.integers(1, 400))
        columns = [create_random_lists(rng, name, row_count) for name in ("x", "y.z")]
        if rng.random() < 0.5:
            text = pa.array(map(str, range(row_count)))
            columns.insert(rng.integers(3), (pa.field("text", text.type), text))
        fields, arrays = zip(*columns, strict=True)
        options = choose_writer_options(rng)
        table = pa.table(list(arrays), pa.schema(fields))
        pq.write_table(table, path, row_group_size=rng.choice([70, 400]), **options)
        monkeypatch.setattr(batch_sizing, "MAX_BATCH_ROWS", int(rng.choice([7, 64, 1000])))
        decoded_rows.clear()
        actual = scan_file(path, table.schema, int(rng.integers(1, 4)))
        assert actual.equals(pq.ParquetFile(path).read()), options
        assert min(decoded_rows["x"], decoded_rows["y.z"]) >= row_count


def encode_integers(*values):
    """Encodes the 32-bit fields of a Thrift struct, with IDs from 1 and values below 64."""
    return b"".join(bytes([0x15, value << 1]) for value in values)


def create_page(value_count, repetition_levels, definition_levels, values, encoding=pages.PLAIN):
    """Returns an uncompressed v1 page with its header."""
    levels = (repetition_levels, definition_levels)
    body = b"".join(len(part).to_bytes(4, "little") + part for part in levels) + values
    return (
        encode_integers(pages.DATA_PAGE, len(body), len(body))
        + b"\x2c"
        + encode_integers(value_count, encoding, pages.RLE, pages.RLE)
        + b"\0\0"
        + body
    )


def encode_runs(*runs):
    return b"".join(bytes([count << 1, level]) for count, level in runs)


def encode_values(*values):
    return np.array(values, "<i4").tobytes()


def scan_pages(path, *page_list):
    """Scans a file whose footer gives 2 rows and 6 values, with its pages replaced."""
    table = pa.table({"x": pa.array([[0] * 5, [0]], pa.list_(pa.int32()))})
    options = {"data_page_size": 1, "write_batch_size": 1, "use_dictionary": False}
    pq.write_table(table, path, compression="none", **options)
    content, replacement = bytearray(path.read_bytes()), b"".join(page_list)
    assert len(replacement) <= pq.read_metadata(path).row_group(0).column(0).total_compressed_size
    content[4 : 4 + len(replacement)] = replacement
    path.write_bytes(content)
    return scan_file(path, table.schema)["x"].to_pylist()


@pytest.mark.usefixtures("no_minimum_sizes")
def test_a_row_spans_three_pages(tmp_path, monkeypatch, decoded_rows):
    monkeypatch.setattr(batch_sizing, "MAX_BATCH_ROWS", 1)
    rows = scan_pages(
        tmp_path / "f",
        create_page(2, encode_runs((1, 0), (1, 1)), encode_runs((2, 3)), encode_values(1, 2)),
        create_page(1, encode_runs((1, 1)), encode_runs((1, 2)), b""),
        # A bit-packed group of 3, 3 and 1, without its second byte of padding.
        create_page(3, encode_runs((2, 1), (1, 0)), b"\x03\x1f", encode_values(4, 5)),
    )
    assert rows == [[1, 2, None, 4, 5], []]
    assert decoded_rows["x"] == 2


VALID_PAGE = {
    "value_count": 6,
    "repetition_levels": encode_runs((1, 0), (4, 1), (1, 0)),
    "definition_levels": encode_runs((6, 3)),
    "values": encode_values(*range(6)),
}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"repetition_levels": encode_runs((4, 1), (2, 0))}, "invalid repetition levels"),
        ({"repetition_levels": encode_runs((2, 0), (4, 2))}, "invalid repetition levels"),
        ({"repetition_levels": encode_runs((2, 0))}, "invalid repetition levels"),
        ({"definition_levels": encode_runs((1, 0), (5, 3))}, "invalid repetition levels"),
        ({"definition_levels": encode_runs((1, 3), (5, 1))}, "invalid repetition levels"),
        ({"definition_levels": encode_runs((6, 4))}, "invalid definition levels"),
        ({"definition_levels": encode_runs((0, 3), (6, 3))}, "invalid definition levels"),
        ({"definition_levels": b"\xff" * 12}, "invalid definition levels"),
        ({"repetition_levels": encode_runs((6, 0))}, "more rows than the footer"),
        ({"repetition_levels": encode_runs((1, 0), (5, 1))}, "fewer rows than the footer"),
        ({"value_count": 7}, "more values than the footer"),
        ({"values": encode_values(*range(5))}, "fewer values than its levels"),
        ({"encoding": pages.RLE_DICTIONARY, "values": b"\x01\x0c\x00"}, "invalid dictionary index"),
        ({"encoding": pages.RLE_DICTIONARY, "values": b"\x21"}, "indexes of 33 bits"),
        ({"encoding": 5}, "an encoding that the footer does not list"),
    ],
)
@pytest.mark.usefixtures("no_minimum_sizes")
def test_an_invalid_page_is_an_error_that_names_the_cause(tmp_path, changes, cause):
    assert scan_pages(tmp_path / "f", create_page(**VALID_PAGE)) == [[0, 1, 2, 3, 4], [5]]
    with pytest.raises(iodc.ColumnError, match=f"`x` is corrupt in row group 0: .*{cause}"):
        scan_pages(tmp_path / "f", create_page(**VALID_PAGE | changes))


@pytest.mark.parametrize("has_checksums", [False, True])
@pytest.mark.usefixtures("no_minimum_sizes")
def test_corrupt_bytes_raise_or_agree_with_pyarrow(tmp_path, has_checksums):
    rng, path, outcomes = np.random.default_rng(has_checksums), tmp_path / "f", Counter()
    for _ in range(15):
        field, column = create_random_lists(rng, "x", 40, (1, 3, 12))
        table = pa.table([column], pa.schema([field]))
        options = choose_writer_options(rng) | {"write_page_checksum": has_checksums}
        pq.write_table(table, path, **options)
        content = path.read_bytes()
        chunk_bytes = pq.read_metadata(path).row_group(0).column(0).total_compressed_size
        for _ in range(20):
            corrupt = bytearray(content)
            corrupt[4 + rng.integers(chunk_bytes)] ^= rng.choice([1 << rng.integers(8), 255])
            path.write_bytes(corrupt)
            try:
                actual = scan_file(path, table.schema)
            except iodc.ColumnError:
                outcomes["raised"] += 1
                continue
            try:
                expected = table if has_checksums else pq.ParquetFile(path).read()
            except OSError, pa.ArrowException:  # pyarrow also checks fields that are unused here
                expected = table
            assert repr(actual.to_pylist()) == repr(expected.to_pylist())  # NaNs are equal as text
            outcomes["agreed"] += 1
    assert outcomes["raised"] > 60
    assert outcomes["agreed"] > 0


def write_vectors(path, dtype="float32", **options):
    values = np.random.default_rng(0).integers(100, size=1 << 17).astype(dtype)
    table = pa.table({"x": pa.ListArray.from_arrays(np.arange(0, len(values) + 1, 32), values)})
    pq.write_table(table, path, **options)
    return table


def test_a_page_that_fails_its_checksum_is_an_error(tmp_path, decoded_rows):
    table = write_vectors(path := tmp_path / "f", write_page_checksum=True)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(iodc.ColumnError, match=f"{path}: column `x`.*checksum"):
        scan_file(path, table.schema)
    assert decoded_rows


@pytest.mark.parametrize(
    ("original", "corrupt", "cause"),
    [
        (b"\x07element\x15\x02", b"\x07element\x15\x40", "codec"),
        # A required element has one definition level fewer than the chunk's histogram.
        (b"\x25\x02\x18\x07element", b"\x25\x00\x18\x07element", "histogram"),
    ],
)
def test_invalid_chunk_metadata_is_an_error(tmp_path, original, corrupt, cause):
    table = write_vectors(path := tmp_path / "f")
    path.write_bytes(path.read_bytes().replace(original, corrupt))
    with pytest.raises(iodc.ColumnError, match=cause):
        scan_file(path, table.schema)


@pytest.mark.parametrize(
    ("options", "is_decoded"),
    [
        ({}, True),
        ({"compression": "gzip"}, False),
        ({"use_dictionary": False, "use_byte_stream_split": True}, False),
        ({"use_dictionary": False, "data_page_size": 4096}, False),
        ({"row_group_size": 1000}, False),
        ({"dtype": "int16"}, False),
    ],
)
def test_pyarrow_reads_the_other_chunks(tmp_path, decoded_rows, options, is_decoded):
    table = write_vectors(tmp_path / "f", **options)
    assert scan_file(tmp_path / "f", table.schema).equals(table)
    assert bool(decoded_rows) == is_decoded


@pytest.mark.usefixtures("no_minimum_sizes")
def test_pyarrow_reads_the_other_nested_types(tmp_path):
    values = {"nested": [[[1]]], "records": [[{"a": 1}]], "record": [{"a": [1]}], "texts": [["a"]]}
    pq.write_table(pa.table(values), tmp_path / "f")
    with pa.OSFile(str(tmp_path / "f")) as stream:
        source = ParquetSource(stream)
        for name in values:
            assert row_groups.open_list_decoder(source, [0], source.find_leaves(name)) is None


def test_pyarrow_reads_lists_on_a_host_without_a_compiler(tmp_path, monkeypatch, decoded_rows):
    monkeypatch.setenv("CC", str(tmp_path / "missing"))
    uncached_loader = list_library.load_list_library.__wrapped__
    monkeypatch.setattr(list_decoder, "load_list_library", uncached_loader)
    table = write_vectors(tmp_path / "f")
    assert scan_file(tmp_path / "f", table.schema).equals(table)
    assert not decoded_rows


@pytest.mark.parametrize("is_legacy_format", [False, True])
@pytest.mark.usefixtures("no_minimum_sizes")
def test_files_that_spark_wrote_equal_pyarrow(spark, tmp_path, decoded_rows, is_legacy_format):
    spark.conf.set("spark.sql.parquet.writeLegacyFormat", is_legacy_format)
    # The dictionary is useful at first, and then overflows.
    indexes = "slice(sequence(id div 500 * id, id div 500 * id + 40), 1, int(id % 41))"
    frame = spark.range(0, 2000, 1, 1).selectExpr(
        f"if(id % 7 = 0, null, transform({indexes}, i -> if(i % 9 = 0, null, float(i)))) as x",
        f"{indexes} as y",
    )
    options = {"parquet.page.size": 4096, "parquet.dictionary.page.size": 4096}
    frame.write.options(**options).parquet(str(tmp_path / "table"))
    (path,) = (tmp_path / "table").glob("*.parquet")
    expected = pq.ParquetFile(path).read()
    assert scan_file(path, expected.schema).equals(expected)
    assert decoded_rows == {"x": 2000, "y": 2000}
