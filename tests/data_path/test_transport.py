"""Columns whose types PySpark cannot pass as Arrow."""

import pytest

import iodc_spark as iodc
from tests.data_path.helpers import assert_frames_equal
from tests.support import create_c_kernel

YEAR_MONTH_COLUMNS = [
    "if(id = 0, null, make_ym_interval(int(id % 2), -5)) as months",
    "array(named_struct('years', interval '2' year, 'id', id % 2)) as nested",
]
CALENDAR_AND_VOID_COLUMNS = [
    "make_interval(1, -2, 0, int(id % 2), -4, 0, 1.000001) as calendar",
    "array() as no_items",
    "array(array()) as no_nested_items",
    "map() as no_pairs",
]


@pytest.fixture(scope="module")
def sum_kernel(isolated_environment):
    return create_c_kernel("void f(int64_t x, int64_t *total) { *total += x; }").bind(
        total=iodc.State()
    )


def test_transported_types_pass_through_map_and_pack(spark, doubling_kernel):
    frame = spark.range(0, 4, 1, 1).selectExpr(
        "id", *YEAR_MONTH_COLUMNS, *CALENDAR_AND_VOID_COLUMNS
    )
    expected = frame.selectExpr("*", "2 * id as f")
    assert_frames_equal(doubling_kernel.map(frame, "id"), expected)
    with iodc.pack(frame) as packed:
        assert_frames_equal(doubling_kernel.map(packed, "id"), expected)


def test_transported_types_can_be_reduce_keys(spark, sum_kernel):
    frame = spark.range(0, 6, 1, 1).selectExpr(
        "id", *YEAR_MONTH_COLUMNS, *CALENDAR_AND_VOID_COLUMNS
    )
    keys = frame.columns[1:]
    expected = frame.groupBy(*keys).sum("id").withColumnRenamed("sum(id)", "total")
    assert_frames_equal(sum_kernel.reduce(frame, "id", by=keys), expected)


def test_intervals_are_scanned(spark, tmp_path):
    frame = spark.range(0, 4, 1, 1).selectExpr(*YEAR_MONTH_COLUMNS)
    frame.write.parquet(str(tmp_path / "t"))
    assert_frames_equal(iodc.scan_parquet(spark, tmp_path / "t").to_df(), frame)


@pytest.mark.parametrize(
    "value", ["named_struct('a', 1, 'a', 2)", "array(map())", "parse_json('1')"]
)
def test_the_error_names_an_unsupported_key(spark, sum_kernel, value):
    with pytest.raises(iodc.ColumnError, match="`period` is "):
        sum_kernel.reduce(spark.range(1).selectExpr("id", f"{value} as period"), "id", by="period")


def test_an_interval_is_not_a_kernel_input(spark, doubling_kernel):
    with pytest.raises(iodc.ColumnError, match="`months` is interval year to month"):
        doubling_kernel.map(spark.range(1).selectExpr(*YEAR_MONTH_COLUMNS), "months")
