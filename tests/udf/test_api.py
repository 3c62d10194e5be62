"""`iodc.udf`: its arguments, bindings and conversions. Most of these need no native code."""

import datetime as dt
import math
import operator
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import types as T
from pyspark.sql.pandas.types import to_arrow_type

import iodc_spark as iodc
from iodc_spark.spark.ddl import parse_return_type
from iodc_spark.worker.udf.merging import replace_rows
from tests.udf.support import run_rows

DDL_TYPES = [
    *("boolean", "TINYINT", "short", "Integer", "long", "real", "double", "string", "binary"),
    *("decimal", "decimal(5)", "numeric(38, 10)", "date", "timestamp", "timestamp_ntz", "void"),
    *("interval day to second", "interval hour", "variant", "array<array<int>>", "struct<>"),
    "map<string, array<double>>",
    "struct<a:int,`b ``c`: struct<d string not null comment 'text'>>",
    "date date, `int` int",
    "a: int",
]


@pytest.fixture
def interpreter_only(monkeypatch):
    monkeypatch.setenv("IODC_ENABLED", "false")


pytestmark = pytest.mark.usefixtures("interpreter_only")


def test_ddl_types_are_parsed_as_spark_parses_them(spark):
    for text in DDL_TYPES:
        assert parse_return_type(text) == T.DataType.fromDDL(text), text


@pytest.mark.parametrize("text", ["integr", "array<int", "map<int>", "int(3)", "decimal(39)", 3])
def test_an_invalid_return_type_is_rejected(text):
    with pytest.raises(iodc.KernelError, match="returnType"):
        iodc.udf(abs, text)


def test_it_takes_the_arguments_of_pyspark_udf():
    def add_one(x):
        return x + 1

    class AddOne:
        def __call__(self, x):
            return x + 1

    assert run_rows(iodc.udf(add_one), [1]) == ["2"]
    assert run_rows(iodc.udf()(add_one), [1]) == ["2"]
    for kernel in (
        iodc.udf(add_one, "int"),
        iodc.udf("int")(add_one),
        iodc.udf(T.IntegerType())(add_one),
        iodc.udf(returnType="int")(add_one),
        iodc.udf(f=AddOne(), returnType=T.IntegerType()),
        iodc.udf(partial(operator.add, 1), "int"),
    ):
        assert isinstance(kernel, iodc.Kernel)
        assert kernel.run({"x": [1]}, "x") == pa.array([2], pa.int32())
    with pytest.raises(iodc.KernelError, match="takes a callable"):
        iodc.udf(3)


def test_columns_fill_the_unbound_parameters_in_order():
    kernel = iodc.udf(lambda a, b, c, d=4, *, e=5: [a, b, c, d, e], "array<int>")
    assert run_rows(kernel.bind(a=1), [2], [3]) == [[1, 2, 3, 4, 5]]
    assert run_rows(kernel.bind(b=0).bind(b=2, e=6), [1], [3], [7]) == [[1, 2, 3, 7, 6]]


def test_invalid_bindings_and_columns_are_rejected(tmp_path):
    kernel = iodc.udf(lambda x, /, limit: x, "int")
    for values, message in [
        ({"limits": 1}, "Did you mean `limit`"),
        ({"x": 1}, "cannot be passed by name"),
        ({"limit": iodc.Out(2)}, "Return the result"),
        ({"limit": iodc.State(merge="product")}, "merge is 'product'"),
        ({"limit": iodc.State(merge=np.add)}, "with `identity=`"),
        ({"limit": iodc.State(dtype=str)}, "dtype must be"),
        ({"limit": iodc.State(0)}, "takes an integer from 1"),
    ]:
        with pytest.raises(iodc.KernelError, match=message):
            kernel.bind(**values)
    with pytest.raises(iodc.ColumnError, match="missing a required argument: 'limit'"):
        run_rows(kernel, [1])
    with pytest.raises(iodc.ColumnError, match=r"too many positional|multiple values"):
        run_rows(kernel.bind(limit=1), [1], [2])
    with pytest.raises(iodc.ColumnError, match="at least one column"):
        kernel.run({"x": [1]})
    with pytest.raises(iodc.KernelError, match="codelet"):
        kernel.capture({"x": [1]}, "x", path=tmp_path / "codelet")
    with pytest.raises(iodc.KernelError, match="is a reduce"):
        kernel.bind(limit=iodc.State()).map(None, "x")


def test_arguments_are_the_python_values_that_spark_passes():
    vector = pa.array([(1, None, None, [1.0, 2.0])], to_arrow_type(VectorUDT()))
    for column, expected in [
        (pa.array([None], pa.int32()), "None"),
        (pa.array([{"a": [1]}]), "Row(a=[1])"),
        (pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())), "{'k': 1}"),
        (pa.array(["a"]).dictionary_encode(), "'a'"),
        (pa.array(["a"], pa.string_view()), "'a'"),
        (pa.array([[255]], pa.list_(pa.uint8(), 1)), "[255]"),
        (pa.array([dt.datetime(2020, 1, 2)], pa.timestamp("ns")), repr(dt.datetime(2020, 1, 2))),
        (vector, "DenseVector([1.0, 2.0])"),
    ]:
        assert run_rows(iodc.udf(repr), column) == [expected]
    with pytest.raises(iodc.ColumnError, match="does not fit"):
        run_rows(iodc.udf(repr), pa.array([2**63], pa.uint64()))


def test_an_empty_table_gives_an_empty_result():
    assert iodc.udf(abs, "long").run({"x": pa.array([], pa.int8())}, "x") == pa.array(
        [], pa.int64()
    )


def test_states_take_their_type_from_dtype_or_identity():
    def accumulate_row(x, total, count, low, last):
        total[0] += x
        count[x % 2] += 1
        low[0] = min(low[0], x)
        last[0] = x

    kernel = iodc.udf(accumulate_row).bind(
        total=iodc.State(),
        count=iodc.State(2, dtype="int32"),
        low=iodc.State(merge="min"),
        last=iodc.State(merge=np.copyto, identity=-1),
    )
    states = kernel.run({"x": [3, 1, 2]}, "x")
    assert states.to_pylist() == [{"total": 6.0, "count": [1, 2], "low": 1.0, "last": 2}]
    assert states.schema.types == [pa.float64(), pa.list_(pa.int32()), pa.float64(), pa.int64()]


def test_merges_follow_spark_on_nan():
    kernel = iodc.udf(lambda x, low, high: None)
    spec = kernel.bind(low=iodc.State(merge="min"), high=iodc.State(merge="max")).spec
    states = {name: np.array([[2.0], [math.nan], [1.0], [5.0]]) for name in ("low", "high")}
    spec.merge_states(states, np.array([0, 0, 0, 3]))
    assert repr([states[name][[0, 3], 0].tolist() for name in states]) == "[[1.0, 5.0], [nan, 5.0]]"


@pytest.mark.parametrize("indexes", [[0], [299], [0, 1, 150], range(0, 300, 3), range(300)])
def test_replacing_rows_keeps_the_others(indexes):
    for create_value in (float, str, bool, lambda n: [n], lambda n: {"a": [str(n)]}):
        expected = [create_value(n) if n % 7 else None for n in range(1, 301)]
        array = pa.array(expected)
        replacements = [None if n % 5 == 4 else create_value(-n) for n in indexes]
        for index, value in zip(indexes, replacements, strict=True):
            expected[index] = value
        chunks = [pa.array(part, array.type) for part in (replacements[:1], replacements[1:])]
        assert replace_rows(array, np.array(indexes), chunks).to_pylist() == expected
