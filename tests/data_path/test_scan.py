"""`scan_parquet` returns the same rows as Spark's reader, or raises an error with the cause."""

import struct
from datetime import date, datetime
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F
from pyspark.sql.types import LongType, StructField, StructType

import iodc_spark as iodc
from tests.data_path.helpers import EVERY_TYPE, assert_frames_equal, render_rows, write_parquet
from tests.support import create_c_kernel


def assert_scan_matches_spark(spark, path, **options):
    scan = iodc.scan_parquet(spark, path, partitions=2, **options)
    expected = spark.read.options(**options).parquet(str(path))
    assert_frames_equal(scan.to_df(), expected)
    return scan


def test_every_type_written_by_spark_matches(spark, tmp_path):
    frame = spark.range(0, 6, 1, 1).selectExpr(*EVERY_TYPE)
    frame.write.parquet(str(tmp_path / "t"))
    spark.conf.set("spark.sql.parquet.writeLegacyFormat", "true")
    spark.conf.set("spark.sql.parquet.outputTimestampType", "TIMESTAMP_MILLIS")
    frame.write.mode("append").parquet(str(tmp_path / "t"))
    spark.conf.set("spark.sql.session.timeZone", "America/Los_Angeles")
    assert assert_scan_matches_spark(spark, tmp_path / "t").rows == 12


def test_mllib_vectors_are_read(spark, tmp_path):
    rows = [(1, Vectors.dense(1, 2, 3)), (2, Vectors.sparse(3, {2: 5})), (3, None)]
    spark.createDataFrame(rows, ["id", "v"]).write.parquet(str(tmp_path / "t"))
    scan = iodc.scan_parquet(spark, tmp_path / "t")
    last_element_kernel = create_c_kernel(
        "double f(const double *v, int64_t v_len) { return v[v_len - 1]; }"
    )
    assert sorted(last_element_kernel.map(scan, "v").collect()) == [
        (*rows[0], 3),
        (*rows[1], 5),
        (3, None, None),
    ]


def test_the_stored_arrow_schema_is_ignored_as_in_spark(spark, tmp_path):
    unsigned_maxima = {f"u{n}": pa.array([2**n - 1, None], f"uint{n}") for n in (8, 16, 32, 64)}
    columns = unsigned_maxima | {
        "u_list": pa.array([[2**32 - 1], None], pa.list_(pa.uint32())),
        "large": pa.array(["a", None], pa.large_string()),
        "coded": pa.array(["a", None]).dictionary_encode(),
        "fixed": pa.array([b"ab", None], pa.binary(2)),
        "pair": pa.array([[1, 2], [3, None]], pa.list_(pa.float32(), 2)),
        "long": pa.array([[["x"], None], None], pa.large_list(pa.list_(pa.large_string()))),
        "seconds": pa.array([5, None], pa.timestamp("s")),
        "zoned": pa.array([-5, None], pa.timestamp("ms", "Asia/Tokyo")),
        "lasted": pa.array([5, None], pa.duration("ms")),
        "day": pa.array([date(1, 1, 1), date(9999, 12, 31)], pa.date64()),
        "price": pa.array([Decimal("-1.25"), None], pa.decimal256(5, 2)),
        "map": pa.array([[(1, {"a": 2})], None], pa.map_(pa.uint8(), pa.struct({"a": "uint16"}))),
        "nothing": pa.nulls(2),
        "a": [{"b": 1}, None],
        "a.b": [7, 8],
    }
    spark.conf.set("spark.sql.parquet.datetimeRebaseModeInRead", "CORRECTED")
    write_parquet(tmp_path / "t.parquet", columns)
    assert_scan_matches_spark(spark, tmp_path / "t.parquet")


def test_a_pandas_file_with_an_index_and_nanoseconds_matches(spark, tmp_path):
    columns = {
        "kind": pd.Categorical(["b", None, "a"]),
        "count": pd.array([1, None, 3], "Int32"),
        "month": pd.period_range("2020-01", periods=3, freq="M"),
        "at": pd.to_datetime([1, None, 2**60]),
        "v": [np.arange(3.0), None, np.zeros(0)],
    }
    pd.DataFrame(columns, index=["x", "y", "z"]).to_parquet(tmp_path / "t.parquet")
    spark.conf.set("spark.sql.legacy.parquet.nanosAsLong", "true")
    assert_scan_matches_spark(spark, tmp_path / "t.parquet")


def test_a_partitioned_duckdb_table_matches(spark, tmp_path):
    duckdb.sql(f"""
        copy (select i % 2 as part, i::utinyint as u, i::ubigint as big, [[i], null] as lists,
              {{'a': i, 'b': [i::varchar]}} as record, map {{'k': i}} as pairs,
              (i / 4)::decimal(9, 2) as cents, timestamp '2020-01-01' + to_days(i::int) as clock,
              timestamptz '2020-01-01 00:00:00+02' as instant, 'ab'::blob as bytes,
              if(i > 2, 'x', null)::enum('x') as kind from range(5) t(i))
        to '{tmp_path / "t"}' (format parquet, partition_by part)""")
    assert_scan_matches_spark(spark, tmp_path / "t")


def test_int96_timestamps_from_year_1_to_9999_match(spark, tmp_path):
    times = [datetime(1, 1, 1), datetime(1582, 10, 10), datetime(9999, 12, 31, 1, 2, 3, 4), None]
    columns = {"at": times, "inside": [[time] for time in times]}
    write_parquet(tmp_path / "t.parquet", columns, use_deprecated_int96_timestamps=True)
    spark.conf.set("spark.sql.parquet.int96RebaseModeInRead", "CORRECTED")
    assert_scan_matches_spark(spark, tmp_path / "t.parquet")


def test_int96_round_trips_over_the_range_of_a_long(spark, tmp_path):
    julian_epoch = -2_440_588 * 86_400_000_000
    boundary_values = [
        2**63 - 1,
        1 - 2**63,
        2**63 - 1 + julian_epoch,
        julian_epoch,
        julian_epoch - 1,
        -1,
        0,
    ]
    values = boundary_values + np.random.default_rng(0).integers(-(2**63), 2**63, 200).tolist()
    frame = spark.sql(f"select explode(array({', '.join(f'{value}L' for value in values)})) as n")
    frame = frame.selectExpr("n", "timestamp_micros(n) as at")
    frame.selectExpr("*", "map(1, array(at, null)) as nested").write.parquet(str(tmp_path / "t"))
    scanned = iodc.scan_parquet(spark, tmp_path / "t").to_df()
    rows = scanned.selectExpr("n", "unix_micros(at)", "unix_micros(nested[1][0])").collect()
    assert sorted(rows) == [(value,) * 3 for value in sorted(values)]


def test_defaults_fill_only_the_files_that_lack_the_column(spark, tmp_path):
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    spark.sql(f"create table defaults (id int) using parquet location '{tmp_path / 't'}'")
    try:
        spark.sql("insert into defaults values (1)")
        spark.sql("""alter table defaults add columns (
            quantity int default 42, label string default 'it\\'s', price decimal(5, 2) default 1.5,
            at timestamp default timestamp'2020-01-01 10:00:00', day date default date'0000-01-01',
            sizes array<float> default array(1.5F),
            point struct<x: int, y: string> default named_struct('x', 1, 'y', 'b'),
            term interval year default interval '2' year, absent int default null,
            code char(3) default 'a')""")
        spark.sql("alter table defaults alter column quantity set default 7")
        spark.sql("insert into defaults (id, label) values (2, null)")
    finally:
        spark.sql("drop table defaults")
    scan = assert_scan_matches_spark(spark, tmp_path / "t", mergeSchema=True)
    int_doubling_kernel = create_c_kernel("int f(int x) { return 2 * x; }")
    assert sorted(
        int_doubling_kernel.map(scan, "quantity", keep="label").collect(), key=lambda row: row.f
    ) == [
        (None, 14),
        ("it's", 84),
    ]


@pytest.mark.parametrize("vectorized", [True, False])
def test_the_default_of_a_nested_field_matches(spark, tmp_path, vectorized):
    field = StructField("y", LongType(), metadata={"EXISTS_DEFAULT": "5"})
    schema = StructType().add("s", StructType([StructField("x", LongType()), field]))
    metadata = {"org.apache.spark.sql.parquet.row.metadata": schema.json()}
    pq.write_table(pa.table({"s": [{"x": 1}]}, metadata=metadata), tmp_path / "f.parquet")
    spark.conf.set("spark.sql.parquet.enableVectorizedReader", vectorized)
    assert_scan_matches_spark(spark, tmp_path / "f.parquet")


def test_geometry_geography_and_shredded_variants_match(spark, tmp_path):
    point = "X'" + struct.pack("<BIdd", 1, 1, 3.0, 4.0).hex() + "'"
    spark.range(0, 3, 1, 1).selectExpr(
        "id",
        f"if(id = 0, null, st_geomfromwkb({point}, 4326)) as geometry",
        f"array(st_geogfromwkb({point})) as geographies",
        """parse_json(array('{"a":1,"b":[1.5]}', '{"a":"x","c":null}', null)[id]) as variant""",
    ).write.parquet(str(tmp_path / "t"))
    assert "typed_value" in str(pq.read_metadata(next(tmp_path.glob("t/*.parquet"))).schema)
    scan = iodc.scan_parquet(spark, tmp_path / "t")
    mapped = create_c_kernel("long f(long x) { return 2 * x; }").map(scan, "id")
    expected = spark.read.parquet(str(tmp_path / "t")).selectExpr("*", "2 * id as f")
    shapes = ["st_asbinary(geometry)", "st_srid(geometry)", "st_asbinary(geographies[0])"]
    assert mapped.dtypes == expected.dtypes
    assert_frames_equal(
        *(frame.selectExpr(*shapes, "variant", "f") for frame in (mapped, expected))
    )


def test_a_flipped_bit_in_a_page_that_spark_wrote_is_an_error(spark, tmp_path):
    spark.range(0, 1000, 1, 1).write.parquet(str(tmp_path / "t"), compression="none")
    path = next(tmp_path.glob("t/*.parquet"))
    scan, content = iodc.scan_parquet(spark, tmp_path / "t"), bytearray(path.read_bytes())
    content[2000] ^= 1
    path.write_bytes(content)
    with pytest.raises(Exception, match=f"{path.name}: .*checksum"):
        scan.to_df().collect()


@pytest.mark.parametrize(
    "directory",
    [
        "table/day=0000-01-01/_metadata=1/at=0000-01-01 00%3A00%3A00/v=__HIVE_DEFAULT_PARTITION__",
        "table/Length=5/path=7/%3D=1/content=2020-01-01/modificationTime=1.5",
        "length=5/table/part=1",
    ],
)
def test_unusual_partition_columns_and_values_match(spark, tmp_path, directory):
    write_parquet(tmp_path / directory / "f.parquet", {"id": [1, 2], "length": [7, 8]})
    assert_scan_matches_spark(spark, next(tmp_path.rglob("table")))


def test_a_legacy_calendar_is_rejected_only_for_values_that_differ(spark, tmp_path):
    spark.conf.set("spark.sql.parquet.datetimeRebaseModeInWrite", "LEGACY")
    frame = spark.sql("select date'2000-01-01' as new, array(date'1000-01-01') as old")
    frame.write.parquet(str(tmp_path / "t"))
    scan, identity_kernel = (
        iodc.scan_parquet(spark, tmp_path / "t"),
        create_c_kernel("int f(int x) { return x; }"),
    )
    assert identity_kernel.map(scan, "new", keep=[]).collect() == [(10957,)]
    with pytest.raises(Exception, match=r"`old` has dates before 1582 .* legacy calendar"):
        scan.to_df().collect()


def test_files_may_differ_in_columns_order_and_case(spark, tmp_path):
    write_parquet(tmp_path / "t/0.parquet", {"id": [1], "Name": ["a"], "s": [{"x": 1, "y": 2}]})
    write_parquet(
        tmp_path / "t/1.parquet", {"s": [{"Y": 3, "z": 4}], "NAME": ["b"], "extra": [1.5]}
    )
    write_parquet(tmp_path / "t/2.parquet", {"other": [1, 2, 3]})
    assert_scan_matches_spark(spark, tmp_path / "t")
    spark.conf.set("spark.sql.caseSensitive", "true")
    (tmp_path / "t/1.parquet").unlink()
    write_parquet(tmp_path / "t/3.parquet", {"NAME": ["c"]})
    assert "NAME" in assert_scan_matches_spark(spark, tmp_path / "t", mergeSchema=True).columns


def test_escaped_paths_marker_files_and_empty_files_match(spark, tmp_path):
    root = tmp_path / "k=v" / "a b%20+é#"
    for index, text in enumerate(["a b", "x%2Fy%3D%25", "é+&?", "__HIVE_DEFAULT_PARTITION__"]):
        directory = (
            f"_n={index}/text={text}/day=2020-01-0{index + 1}/at=2020-11-01 01%3A30%3A0{index}"
        )
        directory = root / directory / f"big=1{'0' * 20}/real=1.{index}/ID={index}"
        write_parquet(directory / "part %41.parquet", {"id": [7, 8], "x": [index, None]})
    write_parquet(
        directory / "rowless.parquet", {"id": pa.array([], "int64"), "x": pa.array([], "int64")}
    )
    (directory / "zero.parquet").touch()
    for ignored_file in (root / "_SUCCESS", directory / ".part.crc", directory / "_started_1"):
        ignored_file.write_text("not Parquet")
    write_parquet(root / "_temporary/0/part.parquet", {"id": [9], "x": [9]})
    spark.conf.set("spark.sql.session.timeZone", "America/Los_Angeles")
    scan = assert_scan_matches_spark(spark, root)
    count_kernel = create_c_kernel("void f(int x, int64_t *n) { *n += 1; }").bind(n=iodc.State())
    assert count_kernel.reduce(scan, "_n").collect()[0][0] in (8, [8])


def test_globs_path_lists_and_empty_tables_are_read(spark, tmp_path):
    for part in range(3):
        write_parquet(tmp_path / f"t/p={part}/f.parquet", {"x": pa.array(range(part), "int64")})
    paths = [tmp_path / "t/p=[0]", f"file://{tmp_path}/t/p=2"]
    scan = iodc.scan_parquet(spark, paths, basePath=str(tmp_path / "t"))
    assert sorted(scan.to_df().collect()) == [(0, 2), (1, 2)]
    assert iodc.scan_parquet(spark, paths[0]).to_df().collect() == []


def test_one_row_group_is_split_evenly_and_in_order(spark, tmp_path):
    write_parquet(tmp_path / "t.parquet", {"x": np.arange(30_000)})
    scan = iodc.scan_parquet(spark, tmp_path / "t.parquet")
    split_stats = scan.to_df().groupBy(F.spark_partition_id()).agg(F.min("x"), F.count("x"))
    assert sorted(split_stats.collect()) == [(0, 0, 15_000), (1, 15_000, 15_000)]
    assert scan.rows == 30_000


def test_unused_columns_are_not_read(spark, tmp_path, doubling_kernel):
    write_parquet(tmp_path / "t/0.parquet", {"x": [1], "y": [1]})
    write_parquet(tmp_path / "t/1.parquet", {"x": [2], "y": ["two"]})
    scan = iodc.scan_parquet(spark, tmp_path / "t")
    assert render_rows(doubling_kernel.map(scan, "x", keep=[])) == ['{"c0":2}', '{"c0":4}']
    assert sorted(doubling_kernel.map(scan, F.col("x") + 1, keep="x").collect()) == [(1, 4), (2, 6)]
    with pytest.raises(Exception, match=r"1\.parquet: column `y` has string here, but int64"):
        scan.to_df().collect()


@pytest.mark.parametrize("marker, name", [("_delta_log", "Delta"), (".hoodie", "Hudi")])
def test_table_formats_are_rejected(spark, tmp_path, marker, name):
    write_parquet(tmp_path / "t/p=1/f.parquet", {"x": [1]})
    (tmp_path / "t" / marker).mkdir()
    with pytest.raises(iodc.ColumnError, match=f"{name} format"):
        iodc.scan_parquet(spark, tmp_path / ("t" if name == "Delta" else "t/p=1"))


def test_an_iceberg_table_is_detected_by_its_metadata_files(spark, tmp_path):
    write_parquet(tmp_path / "t/data/p=1/f.parquet", {"x": [1]})
    (tmp_path / "t/metadata").mkdir()
    (tmp_path / "t/metadata/notes.metadata.json").touch()
    assert iodc.scan_parquet(spark, tmp_path / "t/data").rows == 1
    (tmp_path / "t/metadata/00001-9c12d441-03fe-4693-9a96-a0705ddf69c1.metadata.json").touch()
    with pytest.raises(iodc.ColumnError, match="Iceberg format"):
        iodc.scan_parquet(spark, tmp_path / "t/data")


def test_errors_name_the_cause(spark, tmp_path):
    with pytest.raises(iodc.ColumnError, match="no option ignoreCorruptFiles"):
        iodc.scan_parquet(spark, tmp_path, ignoreCorruptFiles=True)
    with pytest.raises(iodc.ColumnError, match="partitions is 0"):
        iodc.scan_parquet(spark, tmp_path, partitions=0)
    with pytest.raises(Exception, match="PATH_NOT_FOUND"):
        iodc.scan_parquet(spark, tmp_path / "absent")
    spark.conf.set("spark.sql.parquet.fieldId.read.enabled", "true")
    with pytest.raises(iodc.ColumnError, match="fieldId"):
        iodc.scan_parquet(spark, tmp_path)
