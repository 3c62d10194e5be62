"""Global and keyed `reduce`, compared with `groupBy().agg()`."""

import pytest
from pyspark.sql import functions as F

import iodc_spark as iodc
from iodc_spark.spark import operators
from tests.data_path.helpers import EVERY_TYPE, assert_frames_equal
from tests.support import create_c_kernel

# Joining digits is associative but not commutative, so the result shows the order of the rows.
JOIN_DIGITS_SOURCE = """
void join(int64_t *into, const int64_t *from, int64_t n) {
    into[0] = into[0] * from[1] + from[0];
    into[1] *= from[1];
}
void f(int64_t digit, int64_t *number) { join(number, (int64_t[]){digit, 10}, 2); }
"""


@pytest.fixture(scope="module")
def count_sum_kernel(isolated_environment):
    kernel = create_c_kernel("void f(int64_t x, int64_t *n, int64_t *sum) { *n += 1; *sum += x; }")
    return kernel.bind(n=iodc.State(), sum=iodc.State())


def aggregate_in_spark(frame, *keys):
    return frame.groupBy(*keys).agg(
        F.count("x").alias("n"), F.coalesce(F.sum("x"), F.lit(0)).alias("sum")
    )


def test_a_global_reduce_matches_spark_and_empty_input_gives_the_identity(spark, count_sum_kernel):
    frame = spark.range(0, 50, 1, 2).selectExpr("if(id % 7 = 0, null, id) as x", "id % 2 as k")
    empty_frame = frame.where("x * x = 3")
    assert_frames_equal(count_sum_kernel.reduce(frame, "x"), aggregate_in_spark(frame))
    assert count_sum_kernel.reduce(empty_frame, "x").collect() == [(0, 0)]
    assert count_sum_kernel.reduce(frame.limit(0), "x").collect() == [(0, 0)]
    assert count_sum_kernel.reduce(empty_frame, "x", by="k").collect() == []


def test_null_nan_signed_zero_and_nested_keys_match_spark(spark, count_sum_kernel):
    special_double = "double(element_at(array('0.0', '-0.0', 'nan', null, '1'), int(id % 5) + 1))"
    frame = spark.range(0, 60, 1, 2).selectExpr(
        f"{special_double} * if(id % 2 = 0, 1, -1) as `the.key`",
        "if(id % 5 = 4, null, id) as x",  # so that some keys have no row to fold
        f"if(id % 3 = 0, null, array(named_struct('a', float({special_double})))) as nested",
    )
    keys = ["`the.key`", "nested", (F.col("x") > 30).alias("late")]
    assert_frames_equal(
        count_sum_kernel.reduce(frame, "x", by=keys), aggregate_in_spark(frame, *keys)
    )


def test_keys_of_every_type_match_spark(spark, count_sum_kernel):
    source = spark.range(0, 12, 1, 2).selectExpr("id % 6 as id", "id as x")
    frame = source.selectExpr("x", *EVERY_TYPE, "null as void")
    keys = [key for key in frame.columns[1:] if key != "pairs" or spark.version >= "4"]
    assert_frames_equal(
        count_sum_kernel.reduce(frame, "x", by=keys), aggregate_in_spark(frame, *keys)
    )


def test_keys_follow_their_collation(spark, count_sum_kernel):
    frame = spark.range(0, 4, 1, 1).selectExpr("id x", "if(id < 1, 'a', 'A') collate utf8_lcase k")
    assert [row[1:] for row in count_sum_kernel.reduce(frame, "x", by="k").collect()] == [(4, 6)]


def test_a_custom_merge_preserves_row_order_across_flushes_and_tree_levels(spark, monkeypatch):
    digits_kernel = create_c_kernel(JOIN_DIGITS_SOURCE).bind(
        number=iodc.State(2, merge="join", identity=[0, 1])
    )
    frame = spark.range(0, 18, 1, 6).selectExpr("id div 2 + 1 as digit", "id % 2 as k")
    spark.conf.set("spark.iodc.state_memory", "1")
    monkeypatch.setattr(operators, "_MAX_MERGE_BYTES", 1)
    monkeypatch.setattr(operators, "_DEFAULT_PARTITION_COUNT", 6)
    assert digits_kernel.reduce(frame, "digit").collect() == [([112233445566778899, 10**18],)]
    keyed = digits_kernel.reduce(frame, "digit", by="k")
    assert sorted(keyed.collect()) == [(k, [123456789, 10**9]) for k in (0, 1)]


def test_results_are_bit_identical_for_any_batch_size(spark):
    sum_kernel = create_c_kernel("void f(double x, float *sum) { *sum += x; }").bind(
        sum=iodc.State()
    )
    frame = spark.range(0, 4000, 1, 2).selectExpr("exp(9 * sin(id)) x", "pmod(hash(id), 40) k")
    spark.conf.set("spark.iodc.state_memory", "2k")
    results = []
    for batch_rows in (37, 10_000):
        spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", batch_rows)
        keyed = sorted(sum_kernel.reduce(frame, "x", by="k").collect())
        results.append((sum_kernel.reduce(frame, "x").collect(), keyed))
    assert results[0] == results[1]
    assert len(results[0][1]) == 40


def test_reduce_is_lazy_and_merges_on_executors(spark, count_sum_kernel):
    failing_frame = spark.range(0, 4, 1, 2).selectExpr(
        "if(id < 9, raise_error('was read'), id) as x"
    )
    reduced = count_sum_kernel.reduce(failing_frame, "x")
    assert reduced.columns == ["n", "sum"]
    with pytest.raises(Exception, match="was read"):
        reduced.write.format("noop").mode("overwrite").save()
