"""Infers SQL types from the values of a pickled UDF, for which Spark sends no types."""

import datetime
from collections.abc import Callable, Sequence
from decimal import Decimal
from itertools import chain
from types import NoneType
from typing import Any

from pyspark.sql import types as T
lazy from pyspark.ml.linalg import VectorUDT

_LEAF_TYPES: dict[type, T.DataType] = {
    bool: T.BooleanType(),
    int: T.LongType(),
    float: T.DoubleType(),
    str: T.StringType(),
    bytes: T.BinaryType(),
    datetime.date: T.DateType(),
    datetime.datetime: T.TimestampNTZType(),  # so that no time zone takes part
    datetime.time: T.TimeType(),
    datetime.timedelta: T.DayTimeIntervalType(),
}
_VECTOR_CLASSES = {"pyspark.ml.linalg.DenseVector", "pyspark.ml.linalg.SparseVector"}
_MAX_PRECISION = 38
UNKNOWN: T.DataType = T.NullType()


class InexactValuesError(Exception):
    """No Arrow array would give these values back. The message has none of them."""


def infer_type(values: Sequence[Any], known: T.DataType = UNKNOWN) -> T.DataType:
    """Returns the type of a column's `values`. Where they are all None, it is as in `known`."""
    classes = set(map(type, values))
    if not (value_classes := classes - {NoneType}):
        return known
    if NoneType in classes and not value_classes <= {bool, int, float, str}:
        values = [value for value in values if value is not None]
    if {f"{each.__module__}.{each.__name__}" for each in value_classes} <= _VECTOR_CLASSES:
        return VectorUDT()
    if len(value_classes) > 1:
        raise InexactValuesError("values of several types")
    cls = value_classes.pop()
    if cls in (datetime.datetime, datetime.time) and any(v.fold or v.tzinfo for v in values):
        raise InexactValuesError("a time that is repeated or has a time zone")
    if cls in _LEAF_TYPES:
        return _LEAF_TYPES[cls]
    if cls is Decimal:
        return _infer_decimal_type(values)
    if cls is list:
        items = list(chain.from_iterable(values))
        return T.ArrayType(infer_type(items, getattr(known, "elementType", UNKNOWN)))
    if cls is dict:
        keys = list(chain.from_iterable(values))
        items = list(chain.from_iterable(map(dict.values, values)))
        key_type = infer_type(keys, getattr(known, "keyType", T.StringType()))
        return T.MapType(key_type, infer_type(items, getattr(known, "valueType", UNKNOWN)))
    if cls is T.Row:
        return _infer_struct_type(values, known)
    raise InexactValuesError(f"a `{cls.__name__}` object")


def _infer_decimal_type(values: Sequence[Decimal]) -> T.DataType:
    exponent = values[0].as_tuple().exponent
    is_scale = isinstance(exponent, int) and 0 <= -exponent <= _MAX_PRECISION
    if not (is_scale and all(map(values[0].same_quantum, values))):
        raise InexactValuesError("decimals of several scales")
    return T.DecimalType(_MAX_PRECISION, -int(exponent))


def _infer_struct_type(rows: Sequence[T.Row], known: T.DataType) -> T.DataType:
    names = getattr(rows[0], "__fields__", None)
    if not names or any(getattr(row, "__fields__", None) != names for row in rows):
        raise InexactValuesError("rows with other fields")
    if len(set(names)) < len(names):
        raise InexactValuesError("a row with a repeated field name")
    known_types = {field.name: field.dataType for field in getattr(known, "fields", ())}
    fields = zip(names, zip(*rows, strict=True), strict=True)
    return T.StructType(
        [
            T.StructField(name, infer_type(each, known_types.get(name, UNKNOWN)))
            for name, each in fields
        ]
    )


def map_leaf_types(
    data_type: T.DataType, convert: Callable[[T.DataType], T.DataType]
) -> T.DataType:
    """Returns `data_type` with `convert` applied to each type in it that has no children."""
    match data_type:
        case T.ArrayType():
            return T.ArrayType(map_leaf_types(data_type.elementType, convert))
        case T.MapType():
            parts = data_type.keyType, data_type.valueType
            key_type, value_type = (map_leaf_types(part, convert) for part in parts)
            return T.MapType(key_type, value_type)
        case T.StructType():
            return T.StructType(
                [T.StructField(f.name, map_leaf_types(f.dataType, convert)) for f in data_type]
            )
    return convert(data_type)


def is_mutable_type(data_type: T.DataType) -> bool:
    """Returns whether a function could change a Python value of `data_type`."""
    if isinstance(data_type, T.StructType):
        return any(is_mutable_type(field.dataType) for field in data_type)
    return isinstance(data_type, T.ArrayType | T.MapType | T.UserDefinedType)
