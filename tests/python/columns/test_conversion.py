"""Arguments and results are what Spark's converters give."""

import itertools
import math
import random
from collections import Counter, namedtuple
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Row
from pyspark.sql import types as T

from iodc_spark.errors import ColumnError
from iodc_spark.model.udf_status import RowStatus
from iodc_spark.worker.arrow.column_trees import UDT_KEY, describe_field
from tests.python.columns.support import (
    LEAF_VALUES,
    VECTORS,
    assert_same_values,
    convert_to_arrow,
    convert_to_python,
    create_c_function,
    create_random_column,
    create_random_type,
    load_baseline,
    run_function,
    to_field,
)

EVERY_LEAF = T.StructType(
    [T.StructField(f"f{index}", each) for index, each in enumerate([*LEAF_VALUES, VectorUDT()])]
)
Pair = namedtuple("Pair", "b a")


def check_identity(rng, spark_type):
    field = to_field(spark_type, has_large_offsets=rng.random() < 0.3)
    function = create_c_function("return a0;", [field], field)
    library = load_baseline(function)
    for row_count in (0, 1, 70):
        column = create_random_column(rng, spark_type, field.type, row_count)
        actual, statuses = run_function(function, [column], library, rng.choice([0, 1, 9]))
        assert statuses.tolist() == column.is_null().to_pylist()
        arguments = convert_to_python(column, spark_type)
        assert_same_values(actual, convert_to_arrow(arguments, spark_type, field.type))


@pytest.mark.parametrize("spark_type", [EVERY_LEAF, T.ArrayType(EVERY_LEAF)], ids=["row", "list"])
def test_identity_of_every_leaf_type(spark_type):
    check_identity(random.Random(0), spark_type)


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 60))]
)
def test_identity_of_random_nested_types(seed):
    rng = random.Random(seed)
    check_identity(rng, create_random_type(rng, depth=3))


def test_arguments_have_the_classes_that_spark_gives():
    fields = [field for field in EVERY_LEAF if field.dataType != VectorUDT()]
    spark_type = T.MapType(T.StringType(), T.ArrayType(T.StructType(fields)))
    field = to_field(spark_type)
    column = create_random_column(random.Random(1), spark_type, field.type, 30).drop_null()
    function = create_c_function("return a0;", [field], to_field(T.StringType()))
    actual, _ = run_function(function, [column])
    assert actual.to_pylist() == list(map(str, convert_to_python(column, spark_type)))


RESULTS = [
    *(None, True, 0, -129, 2**24 + 1, 2**31, -(2**53), 2**53 + 1, 2**63, 1.5, -0.9, 1e30, math.nan),
    *(np.True_, np.int32(3), np.int64(2**60), np.float32(0.1), np.float64(2.5), "12", "é", b"x"),
    *(Decimal("1.005"), Decimal("1E9"), date(2020, 1, 2), time(3), timedelta(1)),
    *(datetime(2020, 1, 2, 3), datetime(2020, 1, 2, 23, tzinfo=timezone(timedelta(hours=-5)))),
    *([], [1, None], [1, 2.5], ["x", 1], (1, "x"), (1, 2), (None, "x"), (1,), Pair(1, 2), {3}),
    *(Row(b=1, a=2), {"a": 1, "z": 0}, {"b": "x"}, {None: 1}, Counter("aab"), frozenset([3])),
    *(np.array([1.5, 2]), np.array([1, 2]), np.zeros((1, 1)), *VECTORS, time(3, tzinfo=UTC)),
]
PAIR_TYPE = T.StructType().add("a", "long", nullable=False).add("b", "string")


@pytest.mark.parametrize(
    ("spark_type", "native_values"),
    [
        (T.BooleanType(), [True, np.True_]),
        (T.ByteType(), [0, 1.5, -0.9, np.int32(3)]),
        (T.LongType(), [-(2**53), np.int64(2**60), np.float64(2.5)]),
        (T.FloatType(), [True, -129, 1e30, np.float32(0.1)]),
        (T.DoubleType(), [-(2**53), math.nan, np.int32(3)]),
        (T.DecimalType(5, 2), [Decimal("1.005")]),
        (T.StringType(), [True, 2**63, 1.5, "é", b"x", ["x", 1], date(2020, 1, 2)]),
        (T.DateType(), [date(2020, 1, 2), datetime(2020, 1, 2, 3)]),
        (T.TimestampType(), [datetime(2020, 1, 2, 3)]),
        (T.ArrayType(T.DoubleType()), [[1, None], (1, 2), {3}, np.array([1.5, 2])]),
        (T.ArrayType(T.LongType(), containsNull=False), [[], [1, 2.5]]),
        (T.MapType(T.StringType(), T.LongType()), [{"a": 1, "z": 0}, Counter("aab")]),
        (PAIR_TYPE, [(1, "x"), Pair(1, 2), Row(b=1, a=2), {"a": 1, "z": 0}]),
        (VectorUDT(), VECTORS),
    ],
    ids=lambda value: value.simpleString() if isinstance(value, T.DataType) else "",
)
def test_a_result_is_converted_as_in_spark_or_falls_back(spark_type, native_values):
    field, indexes = to_field(spark_type), pa.array(range(len(RESULTS)))
    body = "return cx->constants[a0.integer];"
    function = create_c_function(body, [pa.field("i", indexes.type)], field, RESULTS)
    actual, statuses = run_function(function, [indexes])
    is_native = statuses <= RowStatus.NULL
    values = [value if keep else None for value, keep in zip(RESULTS, is_native, strict=True)]
    assert_same_values(actual, convert_to_arrow(values, spark_type, field.type))
    assert set(map(repr, native_values)) <= set(map(repr, values))


def test_invalid_utf8_falls_back_unless_it_is_under_a_null():
    invalid = [b"\xff", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe0\x9f\xbf", b"\x80"]
    invalid += [b"eight or more \xe4\xb8", b"\xc3("]
    valid = ["\ud7ff\ue000\U0010ffff\x80".encode(), b"a" * 100]
    data = pa.array([b"\xfe", *invalid, *valid])
    buffers = [pa.py_buffer(b"\xfe\xff"), *data.buffers()[1:]]
    column = pa.Array.from_buffers(pa.string(), len(data), buffers)
    field = pa.field("text", pa.string())
    actual, statuses = run_function(create_c_function("return a0;", [field], field), [column])
    assert statuses.tolist() == [1, *[RowStatus.UNSUPPORTED] * len(invalid), 0, 0]
    assert actual.drop_null().to_pylist() == [text.decode() for text in valid]


def test_strings_are_validated_and_classified_at_any_offset():
    rng, field = random.Random(0), pa.field("text", pa.string())
    function = create_c_function(
        "return py_make_bool(py_is_ascii(a0));", [field], pa.field("is_ascii", pa.bool_())
    )
    edge_bytes = b"a\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xe0\xed\xef\xf0\xf4\xf5"
    for _ in range(400):
        weights = [rng.choice([5, 300]), 1, 1, 1, 1, 1, 1]
        size = rng.choice([3, 15, 16, 32, 70, 200, 5000])
        text = "".join(rng.choices("aé\u0800\ud7ff\uffff\U00010000\U0010ffff", weights, k=size))
        data = bytearray(text.encode())
        if rng.random() < 0.5:
            indexes = [index for index, byte in enumerate(data) if byte > 127] or [0]
            data[rng.choice(indexes)] = rng.choice(edge_bytes)
        offsets = [0, *sorted(rng.choices(range(len(data) + 1), k=3)), len(data)]
        values = [bytes(data[start:end]) for start, end in itertools.pairwise(offsets)]
        actual, _ = run_function(function, [pa.array(values).view(pa.string())])
        expected = [
            value.isascii() if value.decode(errors="ignore").encode() == value else None
            for value in values
        ]
        assert actual.to_pylist() == expected, values


def test_a_nan_keeps_its_sign_and_payload():
    bits = np.array([0xFFF8000000000123, 0x7FF8000000000000], np.uint64)
    field = pa.field("x", pa.float64())
    function = create_c_function("return a0;", [field], field)
    actual, _ = run_function(function, [pa.array(bits.view(np.float64))])
    assert actual.to_numpy().view(np.uint64).tolist() == bits.tolist()


def test_types_that_spark_never_sends_are_read():
    columns = [
        pa.array([1, 2**64 - 1, None], pa.uint64()),
        pa.array(["a", "é", None]).dictionary_encode(),
        pa.array(["a", "more than twelve bytes", None], pa.string_view()),
        pa.array([b"ab", b"cd", None], pa.binary(2)),
        pa.array([[1, 2], None, [3, None]], pa.list_(pa.uint8(), 2)),
        pa.array([["a"], None, ["b", None]], pa.list_view(pa.string())),
        pa.array([1, None, 86_400], pa.timestamp("s")),
        pa.array([1, None, 86_399], pa.time32("s")),
    ]
    column = pa.StructArray.from_arrays(columns, list("abcdefgh")).slice(1)
    field = pa.field("row", column.type)
    function = create_c_function("return a0;", [field], pa.field("text", pa.string()))
    actual, _ = run_function(function, [column])
    assert actual.to_pylist() == [str(Row(**row)) for row in column.to_pylist()]


@pytest.mark.parametrize(
    "field",
    [
        to_field(T.VariantType()),
        to_field(VectorUDT()).with_metadata({UDT_KEY: b"other"}),
        pa.field("x", pa.list_(pa.timestamp("ns"))),
        pa.field("x", pa.struct([("a", pa.int8()), ("a", pa.int8())])),
        pa.field("x", pa.uuid()),
    ],
)
def test_a_type_that_is_not_modeled_is_rejected(field):
    with pytest.raises(ColumnError, match="supported"):
        describe_field(field, "x", allows_casts=True)


def test_a_batch_of_other_types_is_rejected():
    field = pa.field("x", pa.int64())
    with pytest.raises(ColumnError, match=r"types \(int64\), but a batch has \(int32\)"):
        create_c_function("return a0;", [field], field).create_batch([pa.array([1], pa.int32())])
