"""A reduce kernel as an aggregate: in `agg`, over windows, and in SQL."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from pyspark.sql import Window
from pyspark.sql import functions as F

import iodc_spark as iodc
from tests.support import create_c_kernel

EXIT_SCRIPT = """
from pyspark.sql import SparkSession
import iodc_spark as iodc

spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
kernel = iodc.kernel(source="void f(long x, long *sum) { *sum += x; }", function="f")
kernel.bind(sum=iodc.State()).register(spark)
assert spark.sql("select f(id), count(*) from range(4)").collect() == [(6, 4)]
"""


@pytest.fixture(scope="module")
def sum_kernel(isolated_environment):
    source = 'void f(int64_t x, int64_t *sum) { if (x < 0) iodc_fail("negative"); *sum += x; }'
    return create_c_kernel(source).bind(sum=iodc.State())


@pytest.fixture(scope="module")
def python_kernel():
    def count_nulls(x, weight, nulls, sums):
        if x is None:
            nulls[0] += 1
        else:
            sums[x % 2] += weight * x

    return iodc.udf(count_nulls).bind(
        nulls=iodc.State(dtype="int64"), sums=iodc.State(2, dtype="int64")
    )


@pytest.fixture
def frame(spark):
    """`x` is null in some rows, and in all those whose `k` is 2."""
    return spark.range(0, 30, 1, 1).selectExpr(
        "id", "id % 3 as k", "if(id % 3 = 2 or id % 7 = 0, null, id) as x"
    )


@pytest.fixture
def ordered(spark):
    return Window.partitionBy("k").orderBy("id")


def sum_in_spark(column, window=None):
    return F.coalesce(F.sum(column).over(window) if window else F.sum(column), F.lit(0))


def count_nulls_in_spark(window=None):
    """Returns the result of `python_kernel` with a weight of 2."""
    terms = ["int(x is null)", "if(x % 2 = 0, 2 * x, 0)", "if(x % 2 = 1, 2 * x, 0)"]
    nulls, *sums = (sum_in_spark(F.expr(term), window) for term in terms)
    return F.struct(nulls, F.array(*sums))


def assert_column_pairs_equal(frame, row_count):
    """Checks that each column at an even index equals the next one."""
    rows = frame.collect()
    assert len(rows) == row_count
    assert [row[::2] for row in rows] == [row[1::2] for row in rows]


def test_aggregates_match_built_in_ones_in_the_same_rollup(frame, sum_kernel, python_kernel):
    aggregated = frame.rollup("k").agg(
        sum_kernel("x"),
        sum_in_spark("x"),
        python_kernel("x", weight=F.lit(2)),
        count_nulls_in_spark(),
    )
    assert aggregated.dtypes[1] == ("f(x)", "bigint")
    assert aggregated.dtypes[3] == ("count_nulls(x, 2)", "struct<nulls:bigint,sums:array<bigint>>")
    assert_column_pairs_equal(aggregated.drop("k"), 4)


def test_empty_input_gives_the_identities(frame, sum_kernel, python_kernel):
    empty_frame = frame.where("id * id = 3")
    aggregates = sum_kernel("x") + 1, python_kernel("x", "id")
    assert empty_frame.select(*aggregates).collect() == [(1, (0, [0, 0]))]


def test_the_column_is_named_after_the_call(frame, sum_kernel, doubling_kernel):
    aggregated = frame.agg(sum_kernel(frame.x), sum_kernel(doubling_kernel("x")))
    assert aggregated.columns == ["f(x)", "f(f(x))"]


def test_a_pivot_aggregates_each_cell(frame, sum_kernel):
    pivoted = frame.groupBy((F.col("id") < 9).alias("early")).pivot("k", [0, 1, 2, 3])
    assert sorted(pivoted.agg(sum_kernel("x")).collect()) == [
        (False, 105, 105, 0, None),
        (True, 9, 5, 0, None),
    ]


def test_every_kind_of_frame_matches_spark(frame, ordered, sum_kernel, python_kernel):
    windows = [
        ordered,
        Window.partitionBy("k"),
        Window.partitionBy("k").orderBy(F.expr("id div 7")),  # rows with equal frames
        ordered.rowsBetween(Window.unboundedPreceding, -2),  # which starts with empty frames
        ordered.rowsBetween(1, Window.unboundedFollowing),
        ordered.rangeBetween(-7, 3),
        ordered.rowsBetween(-2, -1),
    ]
    columns = [(sum_kernel("x").over(window), sum_in_spark("x", window)) for window in windows]
    columns += [
        (python_kernel("x", F.lit(2)).over(window), count_nulls_in_spark(window))
        for window in (windows[0], windows[3])
    ]
    assert_column_pairs_equal(frame.select(*(column for pair in columns for column in pair)), 30)


def test_only_a_short_rows_frame_is_collected(frame, ordered, sum_kernel):
    def is_collected(window):
        windowed = frame.select(sum_kernel("x").over(window))
        assert windowed.columns == ["f(x)"]
        return "collect_list" in windowed._jdf.queryExecution().analyzed().toString()

    assert is_collected(ordered.rowsBetween(-255, 0))
    assert not is_collected(ordered.rowsBetween(-256, 0))
    assert not is_collected(ordered.rowsBetween(0, Window.unboundedFollowing))
    assert not is_collected(ordered.rangeBetween(-2, 0))


def test_a_running_frame_folds_and_reports_each_row_once(spark, sum_kernel):
    def add_value(x, total):
        total[0] += x

    spark.conf.set("spark.iodc.listener_port", "none")  # so only the accumulator reports
    kernels = sum_kernel, iodc.udf(add_value).bind(total=iodc.State())
    columns = [kernel("id").over(Window.orderBy("id")) for kernel in kernels]
    rows = spark.range(0, 300, 1, 1).select(*columns).collect()
    assert rows == [(n * (n + 1) // 2,) * 2 for n in range(300)]
    assert [kernel.results()[-1].records for kernel in kernels] == [300, 300]


def test_errors_name_their_cause(frame, ordered, sum_kernel, python_kernel):
    with pytest.raises(iodc.ColumnError, match="columns given are `x`, `id`"):
        sum_kernel("x", "id")
    with pytest.raises(iodc.ColumnError, match="weight"):
        python_kernel("x")
    with pytest.raises(Exception, match=r"parameter `x` is `int64_t`, but column .* is string"):
        frame.agg(sum_kernel(F.col("x").cast("string"))).collect()
    with pytest.raises(Exception, match=r"kernel f failed on .*: negative"):
        frame.select(sum_kernel(5 - F.col("x")).over(ordered)).collect()


def test_sql_has_the_aggregate_beside_built_in_ones(spark, frame, sum_kernel, python_kernel):
    sum_kernel.register(spark, "total")
    python_kernel.register(spark)
    query = """select k, total(x), count(*), count_nulls(x, 1).nulls from {frame}
        group by k having total(x) > 0 order by total(x)"""
    result = spark.sql(query, frame=frame)
    assert result.columns[1] == "total(x)"
    assert result.collect() == [(1, 110, 10, 2), (0, 114, 10, 2)]


def test_sql_windows_resolve_in_views_with_substitutions_and_in_threads(spark, sum_kernel):
    sum_kernel.register(spark, "total")
    spark.sql(
        """create or replace temp view running_totals as
        select '😀😀' as text, id, total(id) over w as running from range(0, 4, 1, 1)
        window w as (order by id)"""
    )
    query = """select :label, total(total(running + :n)) /* ) */ over (order by id)
        from running_totals group by id"""
    with ThreadPoolExecutor() as pool:
        result = pool.submit(spark.sql, query, {"label": "a long text", "n": 100}).result()
    assert [row[1] for row in result.collect()] == [100, 201, 304, 410]
    spark.conf.set("offset", "1000")
    assert spark.sql("select ${offset}, total(id) over () from range(1)").collect() == [(1000, 0)]
    spark.catalog.dropTempView("running_totals")


def test_an_invalid_sql_call_is_rejected_when_the_query_is_built(spark, sum_kernel):
    sum_kernel.register(spark, "total")
    for call, message in [
        ("total('a')", "parameter `x` is `int64_t`, but column .* is string"),
        ("total(id, id) over ()", "the parameters that take columns are `int64_t x`"),
        ("total(distinct id)", "total takes neither DISTINCT nor FILTER"),
        ("total(id) filter (where id > 0)", "total takes neither DISTINCT nor FILTER"),
        ("total(x => id)", "pass the arguments of total by position"),
    ]:
        with pytest.raises(Exception, match=message):
            spark.sql(f"select {call} from range(3)")


@pytest.mark.slow
def test_a_process_that_registered_an_aggregate_exits(tmp_path):
    process = subprocess.run([sys.executable, "-c", EXIT_SCRIPT], cwd=tmp_path, timeout=150)
    assert process.returncode == 0
