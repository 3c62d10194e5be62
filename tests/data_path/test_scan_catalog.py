"""`scan_parquet` takes the files, types and partition values of a table from the catalog."""

import pytest

import iodc_spark as iodc
from tests.data_path.helpers import (
    assert_frames_equal,
    is_read_by_pyarrow,
    read_ids,
    write_parquet,
)


@pytest.fixture(autouse=True)
def database(spark):
    spark.sql("create database shop")
    yield
    spark.sql("drop database shop cascade")


def test_partitions_come_from_the_catalog(spark, tmp_path):
    for index, directory in enumerate(["t/code=007", "t/code=unregistered", "other", "corrupt"]):
        write_parquet(tmp_path / directory / "f.parquet", {"id": [index]})
    spark.sql(f"""create table shop.sales (id bigint, code string) using parquet
        partitioned by (code) location '{tmp_path}/t'""")
    spark.sql(f"""alter table shop.sales add partition (code = '007') partition (code = 'empty')
        partition (code = 'a') location '{tmp_path}/other'
        partition (code = 'b') location '{tmp_path}/other'""")
    scan = iodc.scan_parquet(spark, "shop.sales")
    assert sorted(scan.to_df().collect()) == [(0, "007"), (2, "a"), (2, "b")]

    (tmp_path / "corrupt/f.parquet").write_text("not Parquet")
    spark.sql(f"alter table shop.sales add partition (code = 'c') location '{tmp_path}/corrupt'")
    filtered = iodc.scan_parquet(spark, table="shop.sales").filter("code < 'b' and id > 0")
    assert (read_ids(filtered), filtered.filter("id = 2").columns) == ([2], ["id", "code"])


@pytest.mark.slow
def test_declared_types_defaults_and_buckets_match(spark):
    spark.sql("""create table shop.typed (id int, code char(3), length decimal(5, 2), open boolean,
        at timestamp, tag varchar(4), term interval year, raw binary, kind char(2)) using parquet
        partitioned by (length, open, at, tag, term, raw, kind) clustered by (id) into 2 buckets""")
    spark.sql("""insert into shop.typed values
        (1, 'a', 1.5, true, timestamp'2020-01-01 10:00:00', 'x', interval '2' year, X'61', 'k'),
        (2, null, null, null, null, null, null, null, null)""")
    spark.sql("alter table shop.typed add column quantity int default 7")
    scan, table = iodc.scan_parquet(spark, table="shop.typed"), spark.table("shop.typed")
    assert_frames_equal(scan.to_df(), table)
    kernel = iodc.kernel(source="int f(int x) { return x; }", function="f")
    names = ["length", "open", "at", "tag", "term", "raw"]
    mapped = kernel.map(scan, "quantity", keep=names)
    assert "FileScan" not in mapped._jdf.queryExecution().sparkPlan().toString()
    assert_frames_equal(mapped, table.selectExpr(*names, "quantity as f"))
    for condition in ("length > 1 and open", "tag = 'x'", "kind = 'k'", "id = 1 and quantity = 7"):
        assert read_ids(scan.filter(condition)) == [1], condition


def test_char_padding_and_rebase_options_use_the_reader_of_spark(spark, tmp_path):
    write_parquet(tmp_path / "t/f.parquet", {"id": [1], "code": ["a"]})
    location = f"location '{tmp_path}/t'"
    spark.sql(f"create table shop.padded (id bigint, code char(3)) using parquet {location}")
    scan = iodc.scan_parquet(spark, table="shop.padded")
    assert scan.to_df().collect() == [(1, "a  ")]
    assert not is_read_by_pyarrow(scan.filter("code = 'a'"))
    options = "options (datetimeRebaseMode 'LEGACY')"
    spark.sql(f"create table shop.legacy (id bigint) using parquet {options} {location}")
    assert not is_read_by_pyarrow(iodc.scan_parquet(spark, table="shop.legacy"))


def test_errors_name_the_cause(spark):
    spark.sql("create table shop.text (Provider string) using csv")
    spark.sql("create view shop.summary as select 1 as id")
    spark.range(1).createOrReplaceTempView("temporary_rows")
    cases = [
        ({"table": "shop.text"}, "shop.text has the format csv"),
        ({"path": "shop.summary"}, "shop.summary is a view"),
        ({"table": "temporary_rows"}, "temporary_rows is a view"),
        ({"table": "shop.absent"}, "TABLE_OR_VIEW_NOT_FOUND"),
        ({"table": "shop.text", "mergeSchema": True}, "mergeSchema applies only to a path"),
        ({"table": "shop.text", "path": "t"}, "exactly one of path and table"),
        ({}, "exactly one of path and table"),
    ]
    for arguments, cause in cases:
        with pytest.raises(iodc.ColumnError, match=cause):
            iodc.scan_parquet(spark, **arguments)
    spark.catalog.dropTempView("temporary_rows")
    with pytest.raises(Exception, match="PATH_NOT_FOUND"):
        iodc.scan_parquet(spark, "no such-file.parquet")
