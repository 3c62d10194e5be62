"""Corrects the size that Spark's optimizer estimates for the result of `mapInArrow`.

Spark gives that result the size of its input, and broadcasts it in a join if that is small. There
is no API to set a size, but a projection scales one by the ratio of the rows' default widths. So
the input gets a padding column that is always empty and has a wide type.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

ROW_OVERHEAD_BYTES = 8
_VARIANT_BYTES, _BINARY_BYTES, _LONG_BYTES = 2048, 100, 8
# `DataType.defaultSize` in the JVM. Other atomic types have about `_LONG_BYTES`.
_DEFAULT_BYTES: dict[type, int] = {
    **dict.fromkeys((T.NullType, T.BooleanType, T.ByteType), 1),
    **dict.fromkeys((T.IntegerType, T.FloatType, T.DateType), 4),
    **dict.fromkeys((T.VariantType, T.GeometryType, T.GeographyType), _VARIANT_BYTES),
    T.ShortType: 2,
    T.StringType: 20,
    T.BinaryType: _BINARY_BYTES,
}
# Padding costs an offset in each row and an empty vector for each field in each batch.
_MIN_FACTOR, _MAX_PADDING_FIELDS = 3, 256
_PADDING_TYPES = {_VARIANT_BYTES: "variant", _BINARY_BYTES: "binary", _LONG_BYTES: "bigint"}
# One variant field scales the estimate of a range by this, so the range can be that much shorter.
_RANGE_FACTOR = 1 + _VARIANT_BYTES / (ROW_OVERHEAD_BYTES + _LONG_BYTES)

type BatchFunction[R] = Callable[[Iterable[pa.RecordBatch]], R]


def get_default_bytes(data_type: T.DataType) -> int:
    """Returns the size that Spark assumes for a value of `data_type`."""
    match data_type:
        case T.StructType():
            return sum(get_default_bytes(field.dataType) for field in data_type)
        case T.ArrayType():
            return get_default_bytes(data_type.elementType)
        case T.MapType():
            return get_default_bytes(data_type.keyType) + get_default_bytes(data_type.valueType)
        case T.UserDefinedType():
            return get_default_bytes(data_type.sqlType())
    return _DEFAULT_BYTES.get(type(data_type), _LONG_BYTES)


def get_value_bytes(fields: Iterable[T.StructField]) -> int:
    """Returns Spark's minimum size for a row of `fields`: some leaf plans add no overhead."""
    return max(sum(get_default_bytes(field.dataType) for field in fields), 1)


def get_row_bytes(fields: Iterable[T.StructField]) -> int:
    """Returns Spark's size for a row of `fields` in a projection, including overhead."""
    return ROW_OVERHEAD_BYTES + get_value_bytes(fields)


def scale_estimate[R](
    frame: DataFrame, function: BatchFunction[R], factor: float
) -> tuple[DataFrame, BatchFunction[R]]:
    """Returns `frame` with its estimate multiplied by `factor`, and `function` adapted to it.

    Both are returned unchanged if `factor` is below `_MIN_FACTOR`.
    """
    if not (padding_type := choose_padding_type(frame, factor)):
        return frame, function
    padded = frame.selectExpr("*", _format_padding(padding_type))
    return padded, partial(_call_without_padding, function)


def choose_padding_type(frame: DataFrame, factor: float) -> str | None:
    """Returns the type of a column that multiplies the estimate of `frame` by `factor`.

    Returns None if `factor` is below `_MIN_FACTOR`.
    """
    if factor < _MIN_FACTOR:
        return None
    return _format_padding_type((factor - 1) * get_row_bytes(frame.schema))


def _format_padding(padding_type: str) -> str:
    # The JVM's Arrow writer is many times slower on a list column that is all null.
    return f"cast(array() as {padding_type}) as padding"


def _format_padding_type(padding_bytes: float) -> str:
    """Returns the SQL of an array type whose default size is about `padding_bytes`."""
    field_bytes = max(size for size in _PADDING_TYPES if size <= padding_bytes)
    field_count = min(math.ceil(padding_bytes / field_bytes), _MAX_PADDING_FIELDS)
    fields = ",".join(f"f{index}:{_PADDING_TYPES[field_bytes]}" for index in range(field_count))
    return f"array<struct<{fields}>>"


def _call_without_padding[R](function: BatchFunction[R], batches: Iterable[pa.RecordBatch]) -> R:
    return function(batch.remove_column(batch.num_columns - 1) for batch in batches)


def create_partition_indexes[R](
    spark: SparkSession, partition_count: int, function: BatchFunction[R], estimated_bytes: float
) -> tuple[DataFrame, BatchFunction[R]]:
    """Returns a frame whose partition i has the single row i, and `function` adapted to it.

    Spark estimates the frame's size as `estimated_bytes`.
    """
    stride = max(math.ceil(estimated_bytes / (_RANGE_FACTOR * _LONG_BYTES * partition_count)), 1)
    padding = _format_padding(_format_padding_type(_VARIANT_BYTES))
    # Spark estimates a range by its length, and does not reduce that for a filter.
    indexes = spark.sql(
        f"select id div {stride} as id, {padding}"
        f" from range(0, {partition_count * stride}, 1, {partition_count}) where id % {stride} = 0"
    )
    return indexes, partial(_call_without_padding, function)
