"""Test data and assertions for the data path."""

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import functions as F

from iodc_spark.spark.parquet.splits import ListedFile

_JSON_OPTIONS = {
    "timestampFormat": "G yyyy-MM-dd HH:mm:ss.SSSSSS",
    "timestampNTZFormat": "G yyyy-MM-dd HH:mm:ss.SSSSSS",
    "ignoreNullFields": "false",
}

# Every type that Spark passes as Arrow. Rows 0 and 3 are all null.
EVERY_TYPE = [
    f"if(id % 3 = 0, null, {value}) as {name}"
    for name, value in {
        "flag": "id > 2",
        "tiny": "tinyint(-id)",
        "small": "smallint(id)",
        "whole": "int(id)",
        "big": "id * 1000000000000",
        "single": "float(if(id = 1, double('nan'), id / 3))",
        "real": "if(id = 1, double('-0.0'), id / 7)",
        "cents": "cast(id / 4 as decimal(7, 2))",
        "money": "cast(id / 4 as decimal(15, 2))",
        "huge": "cast(id / 3 as decimal(38, 9))",
        "text": "repeat('é😀', int(id) - 1)",
        "bytes": "unhex(repeat('ff00', int(id) - 1))",
        "day": "date_add(date'1969-12-29', int(id))",
        "instant": "timestamp_micros(id * 1234567891 - 2000000001)",
        "clock": "cast(timestamp_micros(id * 1234567891) as timestamp_ntz)",
        "span": "make_dt_interval(int(id), 1, 2, 3.000004)",
        "floats": "array_repeat(float(id), int(id) - 1)",
        "nested": "array(array(id, null), null, array())",
        "record": "named_struct('a', if(id = 1, null, id), 'b', named_struct('t', timestamp(id)))",
        "records": "array(named_struct('a', id, 's', string(id)), null)",
        "pairs": "map(string(id), array(id), 'none', null)",
    }.items()
]


def render_rows(frame):
    """Returns the rows as sorted JSON. The JVM formats them, so Python's date range is no limit."""
    renamed = frame.toDF(*(f"c{index}" for index in range(len(frame.columns))))
    return sorted(
        row[0] for row in renamed.select(F.to_json(F.struct("*"), _JSON_OPTIONS)).collect()
    )


def write_parquet(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)


def read_ids(scan):
    """Returns the sorted `id` column of a scan that pyarrow reads, without a Spark job."""
    assert is_read_by_pyarrow(scan)
    _, decoder = scan.open_columns([scan.columns.index("id")], None)
    batches = decoder([pa.record_batch({"index": range(scan.partitions)})])
    return sorted(value for (ids,) in batches for value in ids.to_pylist())


def is_read_by_pyarrow(scan):
    return scan._files is not None


def describe_file(path):
    return ListedFile(path.as_uri(), path.stat().st_size, ())


def assert_frames_equal(actual, expected):
    assert [(field.name, field.dataType.simpleString()) for field in actual.schema] == [
        (field.name, field.dataType.simpleString()) for field in expected.schema
    ]
    assert render_rows(actual) == render_rows(expected)
