"""Python functions in Spark, compared with Spark's own Arrow-optimized UDFs."""

import math
import pickle
import re

import pyarrow as pa
import pytest
from pyspark import cloudpickle
from pyspark.errors import PythonException
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql import functions as F

import iodc_spark as iodc
from iodc_spark.spark import function_shipping
from iodc_spark.spark.application import end_application
from iodc_spark.spark.coalesce import coalesce_batches
from iodc_spark.worker.udf.compilation import find_unsupported_reason
from tests.support import read_log_rows


def build_in_advance(kernel, frame, *columns):
    """Builds the kernel on this host, so that even a short job starts native."""
    kernel.run(frame.select(*columns).limit(100).toArrow(), *columns)


def count_job_records():
    """Returns the total and the interpreted number of records in Spark jobs."""
    rows = read_log_rows("runs", origin="job")
    return sum(row["records"] for row in rows), sum(row["interpreted_records"] for row in rows)


@pytest.fixture
def spark(spark):
    yield spark
    end_application(spark)


@pytest.fixture
def words(spark):
    text = "if(id % 7 = 0, null, concat(if(id % 5 = 0, 'É', 'w'), id % 50)) as word"
    return spark.range(0, 3000, 1, 2).selectExpr("id", text)


def test_every_form_gives_sparks_results_natively(spark, words, tmp_path):
    suffixes = spark.sparkContext.broadcast({"w1": "!"})
    errors = spark.sparkContext.accumulator(0)

    def describe_word(prefix, word, number):
        if number % 1000 == 999:
            errors.add(1)
        return word and (prefix + word.lower() + suffixes.value.get(word, ""), [number])

    return_type = "struct<text: string, numbers: array<long>>"
    reference = F.udf(describe_word, return_type, useArrow=True)(F.lit(">"), "word", "id")
    expected = words.select(reference).collect()
    kernel = iodc.udf(describe_word, return_type).bind(prefix=">")
    build_in_advance(kernel, words, "word", "id")
    kernel.register(spark, "describe_word")
    words.write.parquet(path := str(tmp_path / "words"))
    assert words.select(kernel("word", number="id")).collect() == expected
    assert words.selectExpr("describe_word(word, id)").collect() == expected
    assert kernel.map(words, "word", "id", keep=[]).collect() == expected
    scanned = kernel.map(iodc.scan_parquet(spark, path), "word", "id", keep="id")
    assert scanned.orderBy("id").drop("id").collect() == expected
    assert errors.value == 5 * 3
    # Only a worker's first task is native, since an accumulator requires a translation for each.
    records, interpreted_records = count_job_records()
    assert 4 * 3 <= interpreted_records < records == 4 * 3000


def test_a_short_job_compiles_nothing_but_uses_a_cached_build(spark, words):
    kernel = iodc.udf(lambda word: word and word.upper() + "?")
    expected = [(word and word.upper() + "?",) for (word,) in words.select("word").collect()]
    assert words.select(kernel("word")).collect() == expected
    assert count_job_records() == (3000, 3000)
    build_in_advance(kernel, words, "word")
    end_application(spark)
    assert words.select(kernel("word")).collect() == expected
    assert kernel.map(iodc.pack(words), "word", keep=[]).collect() == expected
    assert count_job_records() == (9000, 3000)


def test_a_long_job_compiles_after_interpreting_its_first_rows(spark):
    def hash_repeatedly(state):
        for _ in range(20_000):
            state = state * 48271 % 2147483647
        return state

    column = iodc.udf(hash_repeatedly, "long")("id")
    results = spark.range(0, 4000, 1, 1).select(column).collect()
    assert [row[0] for row in results] == [
        n * pow(48271, 20_000, 2147483647) % 2147483647 for n in range(4000)
    ]
    records, interpreted_records = count_job_records()
    assert records == 4000
    assert 0 < interpreted_records < 2000


def test_reduce_merges_partitions_in_order(words):
    def count_word(word, number, counts, last):
        counts[len(word or "")] += 1
        last[0] = number

    def keep_later(into, other):
        into[:] = other

    kernel = iodc.udf(count_word).bind(
        counts=iodc.State(4, dtype="int64"), last=iodc.State(merge=keep_later, identity=-1)
    )
    build_in_advance(kernel, words, "word", "id")
    lengths = [len(row.word or "") for row in words.collect()]

    def count_lengths(lengths):
        return [lengths.count(length) for length in range(4)]

    assert kernel.reduce(words, "word", "id").collect() == [(count_lengths(lengths), 2999)]
    assert sorted(kernel.reduce(words, "word", "id", by=F.col("id") % 2).collect()) == [
        (key, count_lengths(lengths[key::2]), 2998 + key) for key in range(2)
    ]
    assert count_job_records() == (6000, 0)


def test_an_exception_has_only_the_users_frames(words):
    def get_length(word):
        return len(word)

    kernel = iodc.udf(get_length, "int")
    build_in_advance(kernel, words.dropna(), "word")
    frame = words.coalesce(1)
    for results in (frame.select(kernel("word")), kernel.map(frame, "word")):
        with pytest.raises(PythonException, match="TypeError") as raised:
            results.collect()
        assert re.findall(r'File ".*", line \d+, in (\w+)', str(raised.value)) == ["get_length"]


def test_vectors_and_session_settings_are_as_in_spark(spark):
    spark.conf.set("spark.sql.execution.pyspark.binaryAsBytes", "false")
    frame = spark.createDataFrame([(Vectors.sparse(2, [1], [3.0]), b"a")], ["v", "b"]).coalesce(1)
    describe = iodc.udf(lambda v, b: f"{v!r} {b!r}")
    double = iodc.udf(lambda v: Vectors.dense(v.toArray() * 2), VectorUDT())
    columns = describe("v", "b"), iodc.udf(lambda: 7, "int")()
    assert double.map(frame, "v", into="w").select("w", *columns).collect() == [
        (Vectors.dense(0, 6), "SparseVector(2, {1: 3.0}) bytearray(b'a')", 7)
    ]


def test_coalescing_keeps_the_boundaries_of_sparks_batches():
    batches = [[pa.array(range(size))] for size in (4, 4, 4, 2, 4, 9, 4, 4)]
    coalesced = coalesce_batches(batches, target_seconds=math.inf, full_row_count=4)
    assert [len(column) for (column,) in coalesced] == [14, 4, 9, 8]


def test_a_worker_reuses_a_function_only_while_it_equals_a_new_copy():
    calls = []

    def record_call(x):
        if x:
            calls.append(x)

    data = cloudpickle.dumps(function_shipping.ShippedSpec(iodc.udf(record_call).spec))
    function_shipping.keep_for_reuse(first := pickle.loads(data).spec)
    find_unsupported_reason(first)
    for _ in range(100):
        first.function(None)
    assert pickle.loads(data).spec is first
    function_shipping.keep_for_reuse(first)
    first.function(1)
    assert pickle.loads(data).spec is not first
