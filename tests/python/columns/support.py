"""Kernels whose `iodc_udf` is C, random columns, and Spark's own conversions to compare with."""

import math
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from types import SimpleNamespace
from unittest import mock

import pyarrow as pa
from pyspark.ml.linalg import DenseVector, SparseVector, VectorUDT
from pyspark.sql import types as T
from pyspark.sql.conversion import ArrowTableToRowsConversion, LocalDataToArrowConversion
from pyspark.sql.pandas.types import to_arrow_type

from iodc_spark.codegen.frontend.python.constants import encode_constants
from iodc_spark.toolchain.kernel_builder import KernelBuilder
from iodc_spark.worker.call_frame import CallFrame
from iodc_spark.worker.native import DONE, KernelLibrary
from iodc_spark.worker.udf import native_function
from iodc_spark.worker.udf.native_function import UDT_KEY, VECTOR_UDT
from tests.support import get_host

LEAF_VALUES = {
    T.NullType(): [None],
    T.BooleanType(): [False, True],
    T.ByteType(): [-128, 0, 127],
    T.ShortType(): [-(2**15), 5, 2**15 - 1],
    T.IntegerType(): [-(2**31), 7, 2**31 - 1],
    T.LongType(): [-(2**63), 9, 2**63 - 1],
    T.FloatType(): [-0.0, 1.5, math.inf, math.nan],
    T.DoubleType(): [-0.0, 0.1, -math.inf, math.nan],
    T.DecimalType(38, 4): [Decimal(0), Decimal("-1.25"), Decimal("9" * 34 + ".9999")],
    T.StringType(): ["", "a", "plain text " * 9, "é", "中文😀 and more"],
    T.BinaryType(): [b"", b"\0\xff", b"x" * 40],
    T.DateType(): [date.min, date(2024, 2, 29), date.max],
    T.TimestampType(): [datetime(1969, 7, 20, 1, 2, 3, 4, UTC), datetime(2024, 6, 1, tzinfo=UTC)],
    T.TimestampNTZType(): [datetime.min, datetime(2024, 3, 10, 2, 30), datetime.max],
    T.TimeType(): [time(), time(1, 2, 3, 4), time.max],
    T.DayTimeIntervalType(): [timedelta(), timedelta(-3, 4, 5), timedelta(100_000)],
}
VECTORS = [DenseVector([]), DenseVector([1, -2.5]), SparseVector(9, [1, 8], [3, 4])]


@dataclass
class CTranslation:
    """Stands in for the translation of a Python function."""

    c_text: str
    constants: list
    imports = frozenset()
    literals = (77,)
    sites = ()
    function = SimpleNamespace(constants=(), blocks=())

    def encode_constants(self):
        return encode_constants(self.constants)


def create_c_function(body, fields, result_field, constants=None, states={}):  # noqa: B006
    """Returns a `NativeFunction` whose `iodc_udf` has `body` and parameters `a0`, `a1`, ..."""
    parameters = "".join(f", py_value a{index}" for index in range(len(fields) + len(states)))
    text = "#include <iodc_python/arrays.h>\n" if states else "#include <iodc_python.h>\n"
    text += f"PY_INLINE py_value iodc_udf(py_context *cx{parameters}) {{ {body} }}"
    translation = CTranslation(text, constants or [])
    with mock.patch.object(native_function, "translate_function", return_value=translation):
        return native_function.create_native_function(
            "f", print, fields, result_field, states=states, key="key"
        )


def load_baseline(function):
    builder = KernelBuilder(get_host(), function.spec.source, function.spec.layout)
    return KernelLibrary(builder.host, builder.build_library().path)


def run_function(function, columns, library=None, rows_per_step=0):
    """Returns the result column and the statuses."""
    batch = function.create_batch(columns)
    frame = CallFrame(function.spec, batch.inputs, batch.row_count)
    library = library or load_baseline(function)
    outcome = library.call_entry(frame.c_frame, 0, batch.row_count, rows_per_step=rows_per_step)
    assert outcome.status == DONE, str(outcome)
    array, statuses = function.read_results(batch, frame)
    array.validate(full=True)
    return array, statuses


def to_field(spark_type, has_large_offsets=False):
    """Returns the Arrow field of a Spark type, with the marks of its vectors."""
    arrow_type = to_arrow_type(spark_type, timezone="UTC", prefers_large_types=has_large_offsets)
    return _mark_vectors(pa.field("column", arrow_type))


def _mark_vectors(field):
    if field.type == to_arrow_type(VectorUDT()):
        return field.with_metadata({UDT_KEY: VECTOR_UDT})
    if pa.types.is_map(field.type):
        return field.with_type(pa.map_(field.type.key_field, _mark_vectors(field.type.item_field)))
    if pa.types.is_list(field.type):
        return field.with_type(pa.list_(_mark_vectors(field.type.value_field)))
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct(map(_mark_vectors, field.type)))
    return field


def convert_to_python(array, spark_type):
    """Returns the arguments that Spark passes to a UDF for `array`."""
    return list(map(ArrowTableToRowsConversion._create_converter(spark_type), array.to_pylist()))


def convert_to_arrow(values, spark_type, arrow_type):
    """Returns the column that Spark makes of a UDF's results, unless it has to infer their type."""
    convert = LocalDataToArrowConversion._create_converter(spark_type)
    return pa.array(list(map(convert, values)), arrow_type)


def create_random_type(rng, depth):
    """Returns a Spark type that is nested up to `depth` levels."""
    shape = rng.choice(["leaf", "array", "map", "struct", "struct"]) if depth else "leaf"
    if shape == "leaf":
        return rng.choice([*LEAF_VALUES, T.StringType(), VectorUDT()])

    def create_child():
        child = create_random_type(rng, depth - 1)
        return child, child == T.NullType() or rng.random() < 0.7

    if shape == "array":
        return T.ArrayType(*create_child())
    if shape == "map":
        return T.MapType(rng.choice([T.StringType(), T.LongType(), T.DateType()]), *create_child())
    names = rng.sample(["a", "b.c", 'q"??/', "é"], rng.randint(1, 3))
    return T.StructType([T.StructField(name, *create_child()) for name in names])


def create_random_value(rng, spark_type, is_nullable=True):
    if is_nullable and rng.random() < 0.2:
        return None
    size = range(rng.choice([0, 1, 2, 5]))
    match spark_type:
        case T.ArrayType(elementType=item_type, containsNull=has_nulls):
            return [create_random_value(rng, item_type, has_nulls) for _ in size]
        case T.MapType(keyType=key_type, valueType=value_type, valueContainsNull=has_nulls):
            keys = (create_random_value(rng, key_type, False) for _ in size)
            return {key: create_random_value(rng, value_type, has_nulls) for key in keys}
        case T.StructType(fields=fields):
            return tuple(create_random_value(rng, each.dataType, each.nullable) for each in fields)
    return rng.choice(VECTORS if spark_type == VectorUDT() else LEAF_VALUES[spark_type])


def create_random_column(rng, spark_type, arrow_type, row_count):
    """Returns a slice of an array that has been through Spark's converter."""
    start = rng.choice([0, 3, 8, 13])
    values = [create_random_value(rng, spark_type) for _ in range(start + row_count + 2)]
    return convert_to_arrow(values, spark_type, arrow_type).slice(start, row_count)


def assert_same_values(actual, expected):
    assert actual.type == expected.type
    assert repr(actual.to_pylist()) == repr(expected.to_pylist())  # NaN equals NaN; 0.0 not -0.0
