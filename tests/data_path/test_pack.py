"""`pack`, and jobs that iterate over one."""

import numpy as np
import pyarrow as pa
import pytest
from pyspark.sql import functions as F

import iodc_spark as iodc
from iodc_spark.spark import arrow_cache
from tests.data_path.helpers import EVERY_TYPE, assert_frames_equal
from tests.support import create_c_kernel, get_host

LOOKUP_SOURCE = "void f(int64_t x, const double *table, double *sum) { *sum += table[x]; }"


def test_a_pack_holds_every_type(spark):
    frame = spark.range(0, 6, 1, 2).selectExpr(*EVERY_TYPE, "id as `a.b`", "-id as `a.b`")
    with iodc.pack(frame) as packed:
        assert (packed.count(), packed.partitions, packed.columns) == (6, 2, frame.columns)
        assert_frames_equal(packed.to_df(), frame)


def test_a_pack_reads_once_until_it_is_unpersisted(spark, tmp_path, doubling_kernel):
    def record_reads(batches):
        with (tmp_path / "reads").open("a") as reads:
            reads.write("x")
        yield from batches

    packed = iodc.pack(spark.range(0, 2, 1, 1).mapInArrow(record_reads, "id long"))
    assert doubling_kernel.map(packed, F.col("id") + 1).collect() == [(0, 2), (1, 4)]
    assert (tmp_path / "reads").read_text() == "x"
    assert doubling_kernel.map(packed.unpersist(blocking=True), "id").collect() == [(0, 0), (1, 2)]
    assert (tmp_path / "reads").read_text() == "xx"


def test_an_empty_pack_reduces_to_the_identity(spark):
    sum_kernel = create_c_kernel(LOOKUP_SOURCE).bind(table=np.ones(1), sum=iodc.State())
    with iodc.pack(spark.range(0)) as packed:
        assert packed.count() == 0
        assert sum_kernel.reduce(packed, "id").collect() == [(0,)]


def test_a_new_constant_never_recompiles(spark):
    spark.conf.set("spark.iodc.frozen", "true")
    kernel, builds = create_c_kernel(LOOKUP_SOURCE).bind(sum=iodc.State()), []
    with iodc.pack(spark.range(0, 4, 1, 1)) as packed:
        for step in range(3):  # large enough to be broadcast
            reduced = kernel.bind(table=np.full(100_000, step + 0.5)).reduce(packed, "id")
            assert reduced.collect() == [(4 * step + 2,)]
            builds.append(set(get_host().cache.scratch_directory.rglob("*.so")))
    assert builds[0] and builds[0] == builds[-1]


def test_a_large_constant_is_broadcast_once(spark, monkeypatch):
    if not hasattr(spark, "_jsc"):
        pytest.skip("Spark Connect has no broadcasts")
    broadcast_values, broadcast = [], spark.sparkContext.broadcast
    monkeypatch.setattr(
        spark.sparkContext, "broadcast", lambda v: broadcast_values.append(v) or broadcast(v)
    )
    sum_kernel = create_c_kernel(LOOKUP_SOURCE).bind(table=np.arange(300_000.0), sum=iodc.State())
    frame = spark.range(0, 4, 1, 1)
    sum_kernel.reduce(frame, "id", by="id")
    assert sum_kernel.reduce(frame, "id").collect() == [(6,)]
    assert [len(value) for value in broadcast_values] == [2_400_000]


def test_blocks_are_bounded_when_row_sizes_are_skewed(monkeypatch):
    monkeypatch.setattr(arrow_cache, "_BLOCK_BYTES", 8000)
    values = pa.array([""] * 5000 + ["x" * 2000] * 100)
    blocks = [
        pa.record_batch(row[:1], ["c0"]) for row in arrow_cache._encode_blocks(iter, 0, [[values]])
    ]
    decoded = [columns[0] for columns in arrow_cache._decode_blocks(blocks)]
    assert pa.concat_arrays(decoded) == values
    assert max(block.nbytes for block in decoded) <= 12_000


def test_block_size_is_independent_of_input_batch_size(monkeypatch):
    monkeypatch.setattr(arrow_cache, "_BLOCK_BYTES", 8000)
    values = pa.array(np.arange(10_500))
    batches = [[values[start : start + 100]] for start in range(0, 3000, 100)] + [[values[3000:]]]
    blocks = [
        pa.record_batch(row[:1], ["c0"]) for row in arrow_cache._encode_blocks(iter, 3, batches)
    ]
    decoded = [columns[0] for columns in arrow_cache._decode_blocks(blocks)]
    assert pa.concat_arrays(decoded) == values
    assert all(500 <= len(block) <= 2000 for block in decoded)
