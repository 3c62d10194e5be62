"""Moves the values of a pickled UDF to Arrow for native code, and its results back.

The JVM converts these results itself, so native code must return the very objects that the
function does. Only results that need no coercion are native.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import types as T
from pyspark.sql.conversion import LocalDataToArrowConversion
from pyspark.sql.pandas.types import to_arrow_type

from iodc_spark.spark.conversions import create_column_reader, create_conversions
from iodc_spark.spark.hook.value_types import InexactValuesError, map_leaf_types
from iodc_spark.spark.transport import contains_type
from iodc_spark.worker.udf.spec import UdfSpec

_EXACT_CLASSES: dict[type[T.DataType], tuple[type, ...]] = {
    T.BooleanType: (bool,),
    T.LongType: (int,),
    T.DoubleType: (float,),
    T.StringType: (str,),
    T.ArrayType: (list, tuple),
    T.MapType: (dict,),
}


class PickledConversions:
    """The conversions of one function, for columns of `input_types`."""

    def __init__(self, spec: UdfSpec, input_types: Sequence[T.DataType]) -> None:
        self._arrow_types = [to_arrow_type(each, timezone="UTC") for each in input_types]
        self._input_converters = [
            LocalDataToArrowConversion._create_converter(each)
            if contains_type(each, T.UserDefinedType)
            else None
            for each in input_types
        ]
        result_type = map_leaf_types(spec.return_type, _get_lossless_type)
        conversions = create_conversions(
            replace(spec, return_type=result_type), self._arrow_types, {}, input_types
        )
        convert = conversions.convert_result or (lambda value: value)

        def check_and_convert(value: Any) -> Any:
            _check_exact_type(value, result_type)
            return convert(value)

        # Only audits use `convert_result`.
        self.conversions = replace(conversions, convert_result=check_and_convert, is_strict=True)
        self.read_results = _create_result_reader(spec.return_type, result_type)

    def create_arrays(self, columns: Sequence[Sequence[Any]]) -> list[pa.Array]:
        """Returns `columns` as Arrow arrays, or raises `InexactValuesError`."""
        parts = zip(columns, self._input_converters, self._arrow_types, strict=True)
        try:
            return [
                pa.array(list(map(convert, values)) if convert else values, arrow_type)
                for values, convert, arrow_type in parts
            ]
        except pa.ArrowException, OverflowError, UnicodeError:
            raise InexactValuesError("a value that Arrow cannot hold") from None


def _get_lossless_type(data_type: T.DataType) -> T.DataType:
    """Returns a type that holds a result unchanged, where Arrow would round or shift it."""
    match data_type:
        case T.IntegralType():
            return T.LongType()
        case T.FloatType():
            return T.DoubleType()
        case T.TimestampType():
            return T.TimestampNTZType()
    return data_type


def _create_result_reader(
    return_type: T.DataType, result_type: T.DataType
) -> Callable[[pa.Array], list[Any]]:
    """Returns a function that gives each result as `return_type.toInternal` would."""
    if isinstance(return_type, T.StructType) and isinstance(result_type, T.StructType):
        fields = zip(return_type, result_type, strict=True)
        readers = [_create_result_reader(f.dataType, lossless.dataType) for f, lossless in fields]
        return partial(_read_structs, readers)
    read_column = create_column_reader(result_type, is_binary_bytes=True)
    if return_type.needConversion():
        return lambda array: list(map(return_type.toInternal, read_column(array)))
    return read_column


def _read_structs(readers: Sequence[Callable[[pa.Array], list[Any]]], array: pa.Array) -> list[Any]:
    """Skips the `Row` of each struct, which would take longer than most functions."""
    fields = (read(field) for read, field in zip(readers, array.flatten(), strict=True))
    rows = list(zip(*fields, strict=True))
    if array.null_count:
        return [
            row if ok else None for row, ok in zip(rows, array.is_valid().to_pylist(), strict=True)
        ]
    return rows


def _check_exact_type(value: Any, data_type: T.DataType) -> None:
    """Raises `TypeError` if Arrow would hide that `value` has another type than `data_type`."""
    if value is None:
        return
    if type(value) not in _EXACT_CLASSES.get(type(data_type), (type(value),)):
        raise TypeError(f"the result is not a {data_type.typeName()}")
    match data_type:
        case T.ArrayType():
            parts = [(item, data_type.elementType) for item in value]
        case T.MapType():
            parts = [(key, data_type.keyType) for key in value]
            parts += [(item, data_type.valueType) for item in value.values()]
        case T.StructType():
            items = map(value.get, data_type.names) if isinstance(value, dict) else value
            parts = [(item, f.dataType) for item, f in zip(items, data_type, strict=True)]
        case _:
            parts = []
    for item, item_type in parts:
        _check_exact_type(item, item_type)
