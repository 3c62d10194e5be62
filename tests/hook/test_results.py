"""UDFs of jobs that never import the package give stock Spark's results and errors."""

import datetime
import random
from decimal import Decimal
from functools import partial

import pytest
from pyspark.ml.linalg import DenseVector, Vectors, VectorUDT
from pyspark.mllib import linalg as old_linalg
from pyspark.sql import Row
from pyspark.sql import functions as F

from tests.hook import shared_state
from tests.hook.support import assert_same_as_stock, collect_rows, count_records, list_reasons


@pytest.fixture
def words(spark):
    word = "if(id % 7 = 0, null, concat(if(id % 5 = 0, 'É', 'w'), id % 50)) as word"
    return spark.range(0, 1200, 1, 1).selectExpr("id", word, "array(id % 3, 2, id % 5) as numbers")


def test_every_form_of_udf_runs_natively(spark, words, use_arrow):
    suffixes = spark.sparkContext.broadcast({"w1": "!"})
    error_count = spark.sparkContext.accumulator(0)

    def describe_word(word, number=0, *, prefix=">"):
        if number % 500 == 499:
            error_count.add(1)
        return word and (prefix + word.lower() + suffixes.value.get(word, ""), [number])

    def count_items(items):
        return len(items)

    def double_number(number):
        return 2 * number

    describe = F.udf(describe_word, "struct<text: string, ids: array<int>>", useArrow=use_arrow)
    count = F.udf(count_items, "int", useArrow=use_arrow)
    double = F.udf(double_number, "long", useArrow=use_arrow)
    spark.udf.register("shout", F.udf(lambda word: f"{word}!".upper(), useArrow=use_arrow))
    get_constant = F.udf(lambda: 7, "int", useArrow=use_arrow)
    columns = describe("word", prefix=F.lit("<"), number="id"), double(count("numbers"))
    others = double("id"), double(F.col("id") + 1), F.expr("shout(word)"), get_constant()
    assert_same_as_stock(spark, lambda: words.select(*columns, *others))
    assert error_count.value == 2 * 2
    assert count_records() == {
        "describe_word": (1198, 1200),
        "double_number(count_items)": (1200, 1200),
        "double_number": (2400, 2400),
        "<lambda>": (1200, 2400),
    }
    assert "it takes no arguments" in list_reasons("<lambda>")


def test_results_of_other_types_are_converted_as_in_spark(spark, use_arrow):
    results = [1, 2.5, "3", True, None, 2**40, (1, 2), [3], {"a": 4}, b"x", Decimal("2.345")]
    results += [datetime.date(2020, 1, 2), datetime.datetime(2021, 3, 4, 5, 6), Decimal("2.5")]
    # Arrow raises for what it cannot convert, where the pickled path gives null.
    arrow_indexes = {"double": [0, 1, 3, 4], "string": [0, 1, 2, 3, 4, 6], "int": [0, 1, 4]}
    arrow_indexes |= {"decimal(5,2)": [10, 13, 4], "date": [11, 12], "array<int>": [6, 7]}
    all_indexes = list(range(len(results)))
    pickled_indexes = dict.fromkeys(("double", "int", "array<int>"), all_indexes[:11])
    pickled_indexes |= {"string": [0, 1, 2, 3, 4], "decimal(5,2)": [0, 1, 10, 13], "date": [11, 12]}
    pickled_indexes |= {"timestamp": [12, 4], "map<string,int>": all_indexes[:11]}

    def select_result(index):
        return results[index]

    columns = [
        F.udf(select_result, name, useArrow=use_arrow)(F.lit(indexes)[F.col("id") % len(indexes)])
        for name, indexes in (arrow_indexes if use_arrow else pickled_indexes).items()
    ]
    rows = assert_same_as_stock(spark, lambda: spark.range(0, 11, 1, 1).select(*columns))
    assert len(rows) == 11
    assert count_records()["select_result"][0] > 2 * len(columns)


def test_arguments_of_every_type_arrive_as_in_spark(spark, use_arrow):
    generator = random.Random(1)

    def create_row(index):
        def choose_value(*values):
            return None if index < 70 else generator.choice([None, *values])

        moment = datetime.datetime(2021, 11, 7, 1, 30, 0, index)
        return (
            choose_value(0.1, -0.0, float("nan")),
            choose_value(Decimal("1.50"), Decimal("-0.01")),
            choose_value(moment),
            choose_value([], [moment.date(), None]),
            choose_value({}, {2: "é", 1: None}),
            choose_value(Row(a=b"\0", b=[True]), Row(a=None, b=None)),
            choose_value(Vectors.dense(1, 2), Vectors.sparse(3, [1], [4.0])),
        )

    ddl = "f float, d decimal(9,2), t timestamp, l array<date>, m map<int,string>"
    schema = spark.createDataFrame([], f"{ddl}, s struct<a: binary, b: array<boolean>>").schema
    rows = spark.createDataFrame(map(create_row, range(150)), schema.add("v", VectorUDT()))

    def format_values(*values):
        *others, vector = values
        return f"{others!r} {None if vector is None else vector.size}"

    format_all = F.udf(format_values, useArrow=use_arrow)
    assert_same_as_stock(spark, lambda: rows.coalesce(1).select(format_all(*rows.columns)))
    native_count, row_count = count_records()["format_values"]
    assert row_count == 150
    assert native_count == 150 or not use_arrow


def test_a_user_defined_type_keeps_its_class(spark, use_arrow):
    is_new_vector = F.udf(lambda vector: isinstance(vector, DenseVector), useArrow=use_arrow)
    for vectors, expected in ((Vectors, "true"), (old_linalg.Vectors, "false")):
        rows = spark.createDataFrame([(vectors.dense(1, 2),)] * 2, ["vector"])
        texts = assert_same_as_stock(spark, partial(rows.select, is_new_vector("vector")))
        assert expected in texts[0]


def test_the_first_error_is_sparks_with_its_traceback(spark, words, use_arrow):
    def divide_late(number):
        return 1 // (number - 900)

    def parse_early(number):
        return int("x") if number == 700 else next(iter([number] if number < 1100 else []))

    divide, parse = (F.udf(each, "long", useArrow=use_arrow) for each in (divide_late, parse_early))
    error = assert_same_as_stock(spark, lambda: words.select(divide("id"), parse("id")))
    assert ("ZeroDivisionError" if use_arrow else "ValueError") in error
    stop = collect_rows(spark, lambda: words.where("id > 800").select(parse("id")), "eager")
    assert "in parse_early" in stop
    assert "STOP_ITERATION_OCCURRED" in stop
    if not use_arrow:
        assert len(assert_same_as_stock(spark, lambda: words.select(divide("id")).limit(5))) == 5


def test_udfs_see_each_others_changes(spark, words, use_arrow):
    def sort_argument(numbers):
        numbers.sort()
        return numbers

    def append_rarely(numbers, number):
        if number == 600:
            exec("numbers.insert(0, 9)", {"numbers": numbers})
        return len(numbers)

    def get_first(numbers):
        return numbers[0]

    def create_udf(function, return_type="long"):
        return F.udf(function, return_type, useArrow=use_arrow)

    sort, first = create_udf(sort_argument, "array<long>"), create_udf(get_first)
    store, add = create_udf(shared_state.store_value), create_udf(shared_state.add_stored_value)
    queries = [
        (first("numbers"), sort("numbers"), create_udf(lambda each: each[0])("numbers")),
        (create_udf(append_rarely)("numbers", "id"), first("numbers")),
        (store("id"), add("id")),
    ]
    for columns in queries:
        assert_same_as_stock(spark, lambda columns=columns: words.select(*columns))
    assert "shares a list" in list_reasons("sort_argument")


def test_a_stateful_udf_is_interpreted_in_order(spark, words, use_arrow):
    seen = set()

    def count_distinct(word):
        seen.add(word)
        return len(seen)

    count = F.udf(count_distinct, "int", useArrow=use_arrow)
    assert_same_as_stock(spark, lambda: words.select(count("word"), count(F.col("id") % 3)))
    assert count_records() == {"count_distinct": (0, 2400)}


def test_worker_logs_name_the_udf(spark):
    class Greeter:
        def __call__(self, number):
            print("hello")
            return number

    spark.conf.set("spark.sql.pyspark.worker.logging.enabled", "true")
    greet = F.udf(Greeter(), "long", useArrow=False)
    assert_same_as_stock(spark, lambda: spark.range(0, 1, 1, 1).select(greet("id")))
    contexts = [row.context for row in spark.tvf.python_worker_logs().collect()]
    assert contexts == [{"func_name": "__call__", "class_name": "Greeter"}] * 2
