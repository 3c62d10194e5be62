"""Spark's size estimate for a result is near its decoded size, so a large one is not broadcast."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

import iodc_spark as iodc
from tests.support import create_c_kernel, make_list_array

ROW_COUNT, VECTOR_BYTES = 4000, 4096


@pytest.fixture(scope="module")
def table_path(tmp_path_factory):
    """The file is a few KiB, but `vector` and `text` each decode to 16 MB."""
    path = tmp_path_factory.mktemp("estimates") / "table.parquet"
    columns = {
        "id": np.arange(ROW_COUNT),
        "vector": make_list_array(np.ones((ROW_COUNT, VECTOR_BYTES // 4), np.float32)),
        "text": ["x" * VECTOR_BYTES] * ROW_COUNT,
    }
    pq.write_table(pa.table(columns), path)
    return path


@pytest.fixture(scope="module")
def wide_output_kernel(isolated_environment):
    kernel = create_c_kernel("void f(int64_t x, float *wide) { wide[1023] = x; }")
    return kernel.bind(wide=iodc.Out(VECTOR_BYTES // 4))


def assert_estimate(frame, row_bytes):
    estimate = int(str(frame._jdf.queryExecution().optimizedPlan().stats().sizeInBytes()))
    assert 1 / 3 <= estimate / (ROW_COUNT * row_bytes) <= 3


def is_broadcast(frame):
    joined = frame.join(frame.sparkSession.range(10**9), "id")
    return "BroadcastHashJoin" in joined._jdf.queryExecution().sparkPlan().toString()


def test_a_scan_is_broadcast_only_if_its_columns_in_use_are_small(
    spark, table_path, doubling_kernel
):
    scan = iodc.scan_parquet(spark, table_path)
    assert_estimate(scan.to_df(), 2 * VECTOR_BYTES)
    for name in ("vector", "text"):
        mapped = doubling_kernel.map(scan, "id", keep=["id", name])
        assert_estimate(mapped, VECTOR_BYTES)
        assert not is_broadcast(mapped)
    narrow = doubling_kernel.map(scan, "id", keep="id")
    assert_estimate(narrow, 24)
    assert is_broadcast(narrow)
    assert not is_broadcast(doubling_kernel.map(scan, F.col("id") + 1, keep=["id", "text"]))


def test_a_pack_estimate_uses_the_measured_size_of_each_column(spark, doubling_kernel):
    narrow = [f"tinyint(id % 2) as narrow{index}" for index in range(20)]
    frame = spark.range(0, ROW_COUNT, 1, 1)
    frame = frame.selectExpr("id", f"repeat('x', {VECTOR_BYTES}) as text", *narrow)
    with iodc.pack(frame) as packed:
        assert_estimate(packed.to_df(), VECTOR_BYTES)
        mapped = doubling_kernel.map(packed, "id", keep=["id", "text"])
        assert_estimate(mapped, VECTOR_BYTES)
        assert not is_broadcast(mapped)
        assert mapped.agg(F.sum("f")).first()[0] == ROW_COUNT * (ROW_COUNT - 1)


def test_the_estimate_includes_a_wide_output_for_every_source(
    spark, table_path, wide_output_kernel
):
    frame = spark.range(0, ROW_COUNT, 1, 1)
    with iodc.pack(frame) as packed:
        for source in (frame, packed, iodc.scan_parquet(spark, table_path)):
            mapped = wide_output_kernel.map(source, "id", keep="id", into="wide")
            assert not is_broadcast(mapped)
            assert mapped.where("wide[1023] = id").count() == ROW_COUNT
            assert_estimate(mapped, VECTOR_BYTES)


def test_the_estimate_of_a_keyed_reduce_includes_its_states(spark, table_path):
    kernel = create_c_kernel("void f(int64_t x, int64_t *bins) { bins[511] += x; }")
    kernel = kernel.bind(bins=iodc.State(VECTOR_BYTES // 8))
    for source in (spark.range(0, ROW_COUNT, 1, 1), iodc.scan_parquet(spark, table_path)):
        reduced = kernel.reduce(source, "id", by="id")
        assert_estimate(reduced, VECTOR_BYTES)
        assert not is_broadcast(reduced)
    assert reduced.where("bins[511] = id").count() == ROW_COUNT
    assert is_broadcast(kernel.reduce(source, "id").withColumn("id", F.col("bins")[511]))
