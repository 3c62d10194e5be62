"""Filters and size estimates around `map` on a DataFrame with kept columns."""

import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import iodc_spark as iodc
from tests.support import create_c_kernel


@pytest.fixture
def table(spark, tmp_path):
    """Has 30 partitions, of which all but the first and `day=3` are corrupt."""
    for day in range(30):
        (directory := tmp_path / f"table/day={day}").mkdir(parents=True)
        if day in (0, 3):
            pq.write_table(pa.table({"id": range(10), "x": range(10)}), directory / "f.parquet")
        else:
            (directory / "f.parquet").write_text("corrupt")
    return spark.read.parquet(str(tmp_path / "table"))


def get_plan_text(frame):
    return frame._jdf.queryExecution().executedPlan().toString()


def test_filters_on_kept_columns_reach_the_files_and_each_kernel_runs_once(table, doubling_kernel):
    mapped = doubling_kernel.map(doubling_kernel.map(table, "x"), "f", into="g")
    filtered = mapped.where("day = 3 and id > 5 and f < 16 and g > f")
    plan = get_plan_text(filtered)
    assert re.search(r"PushedFilters: \[[^]]*GreaterThan\(id,5\)", plan)
    assert re.findall(r"ArrowEvalPython \[f\((\w+)#", plan) == ["generated", "x"]
    assert filtered.collect() == [(6, 6, 3, 12, 24), (7, 7, 3, 14, 28)]


def test_a_wide_output_is_pruned_and_keeps_its_size_estimate(table):
    kernel = create_c_kernel("void f(int64_t x, float *wide) { wide[1023] = x; }")
    mapped = kernel.bind(wide=iodc.Out(1024)).map(table, "x", keep=["id", "day"])
    filtered, source = mapped.where("day = 3"), table.where("day = 3")
    mapped_bytes, source_bytes = (
        int(str(frame._jdf.queryExecution().optimizedPlan().stats().sizeInBytes()))
        for frame in (filtered, source)
    )
    assert 100 < mapped_bytes / source_bytes < 600  # from rows of 20 bytes to rows of 4108
    assert filtered.where("f[1023] = id").count() == 10


def test_a_kernel_does_not_get_the_rows_that_a_filter_removes(spark):
    kernel = create_c_kernel('int64_t f(int64_t x) { if (!x) iodc_fail("zero"); return 6 / x; }')
    frame = spark.range(0, 3, 1, 1)
    assert kernel.map(frame.where("id > 0"), "id").collect() == [(1, 6), (2, 3)]
    assert kernel.map(frame, "id").where("id > 0").collect() == [(1, 6), (2, 3)]
    with pytest.raises(Exception, match="failed on row 0 of partition 0: zero") as error:
        kernel.map(frame, "id").count()
    assert "F.when" not in str(error.value)
