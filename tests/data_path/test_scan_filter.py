"""`scan.filter` gives Spark's rows, and reads only the partitions and row groups that may match."""

from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

import iodc_spark as iodc
from iodc_spark.spark.sampling import sample_table
from tests.data_path.helpers import (
    assert_frames_equal,
    is_read_by_pyarrow,
    read_ids,
    write_parquet,
)
from tests.support import create_c_kernel


@pytest.fixture(scope="module")
def table_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("filters")
    for part in range(3):
        ids = range(4 * part, 4 * part + 4)
        columns = {"id": ids, "name": ["a", "A", "b", None], "items": [[id] for id in ids]}
        write_parquet(directory / f"part={part}/f.parquet", columns)
    return directory


@pytest.fixture(scope="module")
def scan(shared_spark, table_path):
    return iodc.scan_parquet(shared_spark, table_path)


def test_only_one_partition_in_30_is_read(spark, tmp_path, doubling_kernel):
    for day in range(1, 31):
        ids = range(5000 * day, 5000 * day + 5000)
        write_parquet(tmp_path / f"t/day=2026-06-{day:02}/f.parquet", {"id": ids})
    scan = iodc.scan_parquet(spark, tmp_path / "t")
    for path in tmp_path.glob("t/*/f.parquet"):
        if path.parent.name != "day=2026-06-17":
            path.unlink()
    filtered = scan.filter(F.col("day") == date(2026, 6, 17))
    assert filtered.rows == 5000
    assert "5,000 rows in 1 files" in repr(filtered)
    mapped = doubling_kernel.map(filtered, "id")
    assert mapped.groupBy("day").agg(F.min("f"), F.count("f")).collect() == [
        (date(2026, 6, 17), 170_000, 5000)
    ]
    assert read_ids(scan.where("dayofmonth(day) = 17 and id < 85002")) == [85_000, 85_001]
    with pytest.raises(iodc.ColumnError, match="cannot read the files"):
        scan.to_df()


def test_only_one_row_group_in_30_is_read(spark, tmp_path):
    path = tmp_path / "t.parquet"
    columns = {"id": range(300), "key": [f"k{index:03}" for index in range(300)]}
    write_parquet(path, columns, row_group_size=10)
    content, metadata = bytearray(path.read_bytes()), pq.read_metadata(path)
    for group in set(range(30)) - {17}:
        for chunk in map(metadata.row_group(group).column, range(2)):
            start, size = chunk.dictionary_page_offset, chunk.total_compressed_size
            content[start : start + size] = b"\xff" * size
    path.write_bytes(content)
    scan = iodc.scan_parquet(spark, path, partitions=7)
    assert read_ids(scan.filter("id between 172 and 173")) == [172, 173]
    assert read_ids(scan.filter("key like 'k17%' or key is null")) == list(range(170, 180))
    with pytest.raises(iodc.ColumnError, match=r"t\.parquet"):
        read_ids(scan.filter("id between 172 and 180"))


def test_a_chained_filter_works_with_every_operation(scan, doubling_kernel):
    filtered = scan.filter(F.col("Part") > 0).where("NAME != 'A'").filter("part = 2 or id = 4")
    assert (read_ids(filtered), read_ids(scan)) == ([4, 8, 10], list(range(12)))
    assert filtered.rows == 0
    assert sorted(doubling_kernel.map(filtered, "id", keep=[]).collect()) == [(8,), (16,), (20,)]
    sum_kernel = create_c_kernel("void f(long x, long *total) { *total += x; }")
    reduced = sum_kernel.bind(total=iodc.State()).reduce(filtered, "id", by="part")
    assert sorted(reduced.collect()) == [(1, 4), (2, 18)]
    with iodc.pack(filtered) as packed:
        assert sorted(packed.to_df().collect())[-1] == (10, "b", [10], 2)
        assert packed.count() == 3
    sample, row_count = sample_table(doubling_kernel.spec, filtered, ["id"])
    assert (sorted(sample["id"].to_pylist()), row_count) == ([4, 8, 10], 3)


def test_a_filter_may_leave_no_file(scan, doubling_kernel):
    for condition in ("1 = 2", "part = 7"):
        filtered = scan.filter(condition).filter("id > 0")
        assert (filtered.rows, filtered.partitions, read_ids(filtered)) == (0, 1, [])
    assert doubling_kernel.map(filtered, "id").collect() == []


def test_other_conditions_use_the_reader_of_spark(spark, scan, table_path):
    conditions = [
        "id % 5 = 0 and part = 1",
        "name collate utf8_lcase = 'a'",
        "items = array(3L)",
        "cast(id as tinyint) = 3",
        "part = (select max(id) from range(2))",
        "date_add(current_date(), part) > current_date()",
        "_metadata.row_index = 1",
        "rand(1) < 2 * part",
    ]
    scans = [scan.filter(condition).filter("id > 0") for condition in conditions]
    assert not any(map(is_read_by_pyarrow, scans))
    assert {(filtered.rows, filtered.partitions) for filtered in scans} == {(0, 0)}
    expected = spark.read.parquet(str(table_path)).filter(conditions[0])
    assert_frames_equal(scans[0].to_df(), expected)


@pytest.mark.slow
def test_a_condition_on_a_variant_or_a_collated_column_matches(spark, tmp_path):
    spark.sql("""select id, parse_json(string(id)) as variant, array('a', 'A', 'b')[id]
        collate utf8_lcase as name, make_dt_interval(int(id)) as span
        from range(3)""").write.parquet(str(tmp_path / "t"))
    scan = iodc.scan_parquet(spark, tmp_path / "t")
    for condition in ("variant::int < 2", "name = 'a'", "name in ('a', 'c')", "name like 'A%'"):
        assert sorted(scan.filter(condition).to_df().select("id").collect()) == [(0,), (1,)]
    assert read_ids(scan.filter("span > interval 1 hour")) == [1, 2]


@pytest.mark.slow
def test_long_lists_and_chains_are_translated(scan):
    assert read_ids(scan.filter(F.col("id").isin(list(range(10, 5000))))) == [10, 11]
    assert read_ids(scan.filter(" or ".join(f"id = {id}" for id in range(10, 110)))) == [10, 11]


@pytest.mark.slow
def test_a_python_udf_and_a_cached_plan_use_the_reader_of_spark(spark, scan, table_path):
    is_odd = F.udf(lambda value: value % 2 == 1, "boolean")
    assert sorted(row.id for row in scan.filter(is_odd("part")).to_df().collect()) == [4, 5, 6, 7]
    cached = spark.read.parquet(str(table_path)).cache()
    try:
        assert sorted(row.id for row in scan.filter("id < 2").to_df().collect()) == [0, 1]
    finally:
        cached.unpersist()


def test_int96_with_statistics_is_filtered(spark, tmp_path):
    frame = spark.range(0, 3, 1, 1).selectExpr("id", "timestamp(id) as instant")
    frame.write.parquet(str(tmp_path / "t"))
    assert read_ids(iodc.scan_parquet(spark, tmp_path / "t").filter("instant > timestamp(1)")) == [
        2
    ]


def test_a_default_value_is_filtered_like_a_stored_one(spark, tmp_path):
    field = '{"name":"%s","type":"long","nullable":true,"metadata":{"EXISTS_DEFAULT":"5"}}'
    schema = f'{{"type":"struct","fields":[{field % "id"},{field % "quantity"}]}}'
    metadata = {"org.apache.spark.sql.parquet.row.metadata": schema}
    pq.write_table(pa.table({"id": [1]}, metadata=metadata), tmp_path / "f.parquet")
    scan = iodc.scan_parquet(spark, tmp_path / "f.parquet")
    assert read_ids(scan.filter("quantity = 5")) == [1]
    assert read_ids(scan.filter("quantity is null")) == []


@pytest.mark.parametrize(
    "condition, cause",
    [
        ("absent > 1", "`absent` cannot be resolved"),
        ("id >", "PARSE_SYNTAX_ERROR"),
        (F.col, "Column or str"),
        ("id + 1", "FILTER_NOT_BOOLEAN"),
        ("id = 'one'", "CAST_INVALID_INPUT"),
    ],
)
def test_a_bad_condition_raises_at_filter(scan, condition, cause):
    with pytest.raises(iodc.ColumnError, match=cause):
        scan.filter(condition)
