"""The types in which columns cross between the JVM and a Python worker.

PySpark has no Arrow type for a year-month or calendar interval, or for a non-nullable `void`, as in
`array()` and `map()`. Such a column is cast to a transport type on the way in and back on the way
out: months as an integer, a calendar interval as text, and `void` as nullable.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import to_arrow_type

from iodc_spark.errors import ColumnError

INTERVAL_TYPES = (T.YearMonthIntervalType, T.CalendarIntervalType)
_MONTH_INTERVAL_TYPE = T.YearMonthIntervalType(T.YearMonthIntervalType.MONTH)


def _iterate_types(data_type: T.DataType) -> Iterator[T.DataType]:
    """Yields `data_type` and every type nested in it."""
    yield data_type
    match data_type:
        case T.StructType():
            for field in data_type:
                yield from _iterate_types(field.dataType)
        case T.ArrayType():
            yield from _iterate_types(data_type.elementType)
        case T.MapType():
            yield from _iterate_types(data_type.keyType)
            yield from _iterate_types(data_type.valueType)
        case T.UserDefinedType():
            yield from _iterate_types(data_type.sqlType())


def find_structs(data_type: T.DataType) -> list[T.StructType]:
    """Returns every struct type in `data_type`, including itself."""
    return [nested for nested in _iterate_types(data_type) if isinstance(nested, T.StructType)]


def contains_type(data_type: T.DataType, classes: type | tuple[type, ...]) -> bool:
    """Returns whether `data_type` or a type nested in it is an instance of `classes`."""
    return any(isinstance(nested, classes) for nested in _iterate_types(data_type))


def get_transport_type(data_type: T.DataType) -> T.DataType:
    """Returns the Spark type in which a column of `data_type` is passed as Arrow."""
    if not contains_type(data_type, (*INTERVAL_TYPES, T.NullType)):
        return data_type
    transport_type = _replace_leaves(data_type, _get_transport_leaf)
    if _has_void_keys(transport_type):  # an Arrow map's keys cannot be nullable
        assert isinstance(transport_type, T.MapType)
        return T.MapType(T.IntegerType(), transport_type.valueType)
    return transport_type


def get_arrow_type(field: T.StructField) -> pa.DataType:
    """Returns the Arrow type of a column in a worker, or raises an error that names the column."""
    if all(len(set(struct.names)) == len(struct) for struct in find_structs(field.dataType)):
        with suppress(PySparkException, ValueError):
            return to_arrow_type(get_transport_type(field.dataType), timezone="UTC")
    raise ColumnError(
        f"Column `{field.name}` is {field.dataType.simpleString()}, which Spark cannot pass as"
        " Arrow.\nCast it, or leave it out: `map` takes only the columns in `keep`."
    )


def encode_column(column: Column, data_type: T.DataType) -> Column:
    """Casts `column` from `data_type` to its transport type."""
    if (transport_type := get_transport_type(data_type)) == data_type:
        return column
    return column.cast(_replace_leaves(data_type, _get_month_leaf)).cast(transport_type)


def decode_column(column: Column, data_type: T.DataType) -> Column:
    """Casts `column` from its transport type to `data_type`. Nested values become nullable."""
    if get_transport_type(data_type) == data_type:
        return column
    if _has_void_keys(data_type):  # the map is empty, but Spark has no cast to void
        column = F.transform_keys(column, lambda key, value: F.lit(None))
    in_months = column.cast(_replace_leaves(data_type, _get_month_leaf))
    return in_months.cast(_replace_leaves(data_type, lambda leaf: leaf))


def _has_void_keys(data_type: T.DataType) -> bool:
    return isinstance(data_type, T.MapType) and isinstance(data_type.keyType, T.NullType)


def _get_month_leaf(leaf: T.DataType) -> T.DataType:
    """Normalizes year-month intervals to months, the unit that Parquet stores.

    A cast to an integer counts the interval's last field, which might otherwise be years.
    """
    return _MONTH_INTERVAL_TYPE if isinstance(leaf, T.YearMonthIntervalType) else leaf


def _get_transport_leaf(leaf: T.DataType) -> T.DataType:
    if isinstance(leaf, T.YearMonthIntervalType):
        return T.IntegerType()
    return T.StringType() if isinstance(leaf, T.CalendarIntervalType) else leaf


def _replace_leaves(
    data_type: T.DataType, map_leaf: Callable[[T.DataType], T.DataType]
) -> T.DataType:
    """Applies `map_leaf` to each atomic type, and makes every nested value nullable."""
    match data_type:
        case T.StructType():
            return T.StructType(
                [
                    T.StructField(
                        field.name, _replace_leaves(field.dataType, map_leaf), True, field.metadata
                    )
                    for field in data_type
                ]
            )
        case T.ArrayType():
            return T.ArrayType(_replace_leaves(data_type.elementType, map_leaf))
        case T.MapType():
            key_type = _replace_leaves(data_type.keyType, map_leaf)
            return T.MapType(key_type, _replace_leaves(data_type.valueType, map_leaf))
    return map_leaf(data_type)
