"""`map`, and the Column and SQL forms."""

import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

import iodc_spark as iodc
from tests.data_path.helpers import EVERY_TYPE, assert_frames_equal
from tests.support import create_c_kernel

UPPERCASE_SOURCE = """
void f(const char *s, int64_t s_len, int32_t n, char *text, int64_t *text_len, float *halves) {
    int64_t capacity = *text_len;
    *text_len = s_len * n;
    for (int64_t i = 0; *text_len <= capacity && i < *text_len; i++) text[i] = s[i % s_len] & ~32;
    halves[0] = n / 2.0f;
}"""


@pytest.fixture(scope="module")
def uppercase_kernel(isolated_environment):
    return create_c_kernel(UPPERCASE_SOURCE).bind(halves=iodc.Out(2))


@pytest.fixture(scope="module")
def weighted_sum_kernel(isolated_environment):
    return create_c_kernel("""double f(const double *v, int64_t v_len) {
        double sum = 0;
        for (int64_t i = 0; i < v_len; i++) sum += (i + 1) * v[i];
        return sum;
    }""")


def test_keep_and_into_select_the_output_columns(spark, doubling_kernel):
    frame = spark.range(1, 2, 1, 1).selectExpr("id as x", "id + 1 as y", "named_struct('z', 5) s")
    assert doubling_kernel.map(frame, "x").columns == ["x", "y", "s", "f"]
    assert doubling_kernel.map(frame, "X", keep=[], into="a.b c").columns == ["a.b c"]
    assert doubling_kernel.map(frame, "x", keep="y").columns == ["y", "f"]
    assert doubling_kernel.map(frame, "y", into="X").columns == ["X", "y", "s"]
    mapped = doubling_kernel.map(frame, "s.z", keep=["y", "x", "y", "s.z"], into="x")
    assert mapped.columns == ["y", "x", "y", "z"]
    assert mapped.collect() == [(2, 10, 2, 5)]
    spark.conf.set("spark.sql.caseSensitive", "true")
    assert doubling_kernel.map(frame, "y", into="X").columns == ["x", "y", "s", "X"]


def test_column_names_may_be_dotted_or_duplicated(spark, doubling_kernel):
    frame = spark.range(1, 2, 1, 1).selectExpr("id", "2", "3", "4").toDF("a.b", "n", "n", "`c0")
    assert doubling_kernel.map(doubling_kernel.map(frame, "a.b"), "`a.b`", into="g").collect() == [
        (1, 2, 3, 4, 2, 2)
    ]
    assert doubling_kernel.map(frame, "`c0").columns == ["a.b", "n", "n", "`c0", "f"]
    with pytest.raises(Exception, match="AMBIGUOUS_REFERENCE"):
        doubling_kernel.map(frame, "n").collect()


def test_column_arguments_resolve_after_a_join(spark, uppercase_kernel):
    left = spark.sql("select 1 as id, 'ab' as s")
    right = spark.sql("select 1 as id, 'cd' as s")
    mapped = uppercase_kernel.map(left.join(right, "id"), right["s"], F.col("id") + 1)
    assert mapped.collect() == [(1, "ab", "cd", ("CDCD", [1, 0]))]


@pytest.mark.parametrize("has_large_offsets", [False, True])
def test_columns_of_every_type_pass_through(spark, uppercase_kernel, has_large_offsets):
    spark.conf.set("spark.sql.execution.arrow.useLargeVarTypes", has_large_offsets)
    spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", 4)
    spark.conf.set("spark.sql.session.timeZone", "Asia/Kolkata")
    extra_columns = ["null as void", "if(id = 2, null, 'ab') as s", "int(id) as n"]
    if spark.version >= "4":
        extra_columns += [
            "parse_json(string(id)) as variant",
            "string(id) collate utf8_lcase as folded",
        ]
    frame = spark.range(0, 6, 1, 1).selectExpr(*EVERY_TYPE, *extra_columns)
    result = "named_struct('text', repeat(upper(s), n), 'halves', array(float(n / 2), float(0)))"
    expected = frame.selectExpr("*", f"if(s is null, null, {result}) as f")
    assert_frames_equal(uppercase_kernel.map(frame, "s", "n"), expected)


def test_the_error_names_a_column_that_arrow_cannot_represent(spark, doubling_kernel):
    frame = spark.range(1).selectExpr("id", "named_struct('a', 1, 'a', 2) as duplicates")
    with pytest.raises(iodc.ColumnError, match="`duplicates`"):
        doubling_kernel.map(frame, "duplicates")
    assert doubling_kernel.map(frame, "id").collect() == [(0, (1, 2), 0)]  # it stays in the JVM


def test_dense_and_sparse_mllib_vectors_are_array_inputs(spark, weighted_sum_kernel):
    vectors = [Vectors.dense(1, 2, 3), Vectors.sparse(4, {1: 5, 3: 1}), None, Vectors.sparse(2, {})]
    frame = spark.createDataFrame(list(enumerate(vectors)), ["id", "v"]).coalesce(1)
    expected = list(zip(range(4), vectors, [14, 14, None, 0], strict=True))
    assert weighted_sum_kernel.map(frame, "v").collect() == expected
    with iodc.pack(frame) as packed:
        assert weighted_sum_kernel.map(packed, "v").collect() == expected
    assert frame.withColumn("f", weighted_sum_kernel("v")).collect() == expected


def test_map_is_lazy_and_reads_its_input_once(spark, doubling_kernel, tmp_path):
    def record_reads(batches):
        for batch in batches:
            with (tmp_path / "reads").open("a") as reads:
                reads.write("x" * batch.num_rows)
            yield batch

    mapped = doubling_kernel.map(spark.range(0, 5, 1, 1).mapInArrow(record_reads, "id long"), "id")
    assert not (tmp_path / "reads").exists()
    assert mapped.collect() == [(n, 2 * n) for n in range(5)]
    assert (tmp_path / "reads").read_text() == "xxxxx"


def test_empty_input_gives_no_rows(spark, doubling_kernel):
    mapped = doubling_kernel.map(spark.range(0, 4, 1, 2).where("id * id = 3"), "id")
    assert mapped.collect() == []
    assert mapped.schema.simpleString() == "struct<id:bigint,f:bigint>"


def test_invalid_arguments_are_rejected_on_the_driver(spark, doubling_kernel):
    frame = spark.range(1).selectExpr("id", "'a' as s")
    for data, columns, message in [
        (frame, ["s"], "column `s` is string"),
        (frame, ["id", "id"], "columns given are `id`, `id`"),
        (frame, ["*"], "a single column"),
        (frame, [0], "got int"),
        (frame, [["id"]], "got list"),
        (frame, [np.zeros(2)], "bind"),
        (pa.table({"id": [1]}), ["id"], "use `run`"),
    ]:
        with pytest.raises(iodc.ColumnError, match=message):
            doubling_kernel.map(data, *columns)


@pytest.mark.parametrize("has_large_offsets", [False, True])
def test_column_form_nests_and_filters(spark, doubling_kernel, uppercase_kernel, has_large_offsets):
    spark.conf.set("spark.sql.execution.arrow.useLargeVarTypes", has_large_offsets)
    frame = spark.range(0, 3, 1, 1).selectExpr("id", "if(id = 2, null, 'a') as s")
    actual = frame.where(doubling_kernel("id") > 0).select(
        uppercase_kernel("s", doubling_kernel(F.col("id")))
    )
    assert actual.collect() == [(("AA", [1, 0]),), (None,)]


def test_the_type_of_a_resolved_column_is_checked_at_the_call(spark, uppercase_kernel):
    frame = spark.range(1).selectExpr("'a' as s", "interval 1 year as months")
    with pytest.raises(iodc.ColumnError, match=r"parameter `n` .* column `s` is string"):
        uppercase_kernel("s", frame.s)
    with pytest.raises(iodc.ColumnError, match="`months` is interval year"):
        uppercase_kernel(frame["s"], frame["months"])
    assert frame.select(uppercase_kernel(frame.s, F.length(frame.s))).first()[0].text == "A"


def test_a_registered_kernel_is_callable_from_sql(spark, doubling_kernel):
    doubling_kernel.register(spark, "twice")
    query = "select sum(twice(id)), max(twice(null)) from range(0, 4, 1, 1)"
    assert spark.sql(query).collect() == [(12, None)]
    with pytest.raises(Exception, match="column `argument 1` is string"):
        spark.sql("select twice('a')").collect()
