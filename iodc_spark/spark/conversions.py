"""Gives the worker the conversions with which Spark runs an Arrow-optimized Python UDF."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import types as T
from pyspark.sql.conversion import ArrowTableToRowsConversion, LocalDataToArrowConversion
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_type
from pyspark.util import fail_on_stopiteration
lazy from pyspark.ml import linalg

from iodc_spark.errors import ColumnError, KernelError
from iodc_spark.spark.session_conf import (
    BATCH_ROW_COUNT,
    BINARY_AS_BYTES,
    CONVERSION_DEFAULTS,
    INT_TO_DECIMAL,
    SAFE_CAST,
)
from iodc_spark.spark.transport import contains_type
from iodc_spark.worker.arrow.column_trees import UDT_KEY, VECTOR_UDT
from iodc_spark.worker.udf.interpreter import Conversions
from iodc_spark.worker.udf.spec import UdfSpec

_UNLIMITED_ROW_COUNT = 2**31 - 1

# Arrow does not mark a user-defined type, so MLlib's are recognized by their fields.
_UDT_CLASS_NAMES = {
    ("type", "size", "indices", "values"): "VectorUDT",
    ("type", "numRows", "numCols", "colPtrs", "rowIndices", "values", "isTransposed"): "MatrixUDT",
}
_EQUIVALENT_TYPES = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.int64(),
    pa.float16(): pa.float32(),
    pa.string_view(): pa.large_string(),
    pa.binary_view(): pa.large_binary(),
    pa.date64(): pa.date32(),
}


def create_conversions(
    spec: UdfSpec,
    arrow_types: Sequence[pa.DataType],
    conf: Mapping[str, str],
    spark_types: Sequence[T.DataType] | None = None,
    has_large_types: bool = False,
) -> Conversions:
    """Returns the conversions of `spec` for columns of `arrow_types`, under Spark's `conf`.

    Without `spark_types`, the SQL types are inferred. If `has_large_types`, the result's
    strings have 64-bit offsets.
    """
    conf = {key: conf.get(key, value).strip().lower() for key, value in CONVERSION_DEFAULTS.items()}
    spark_types = spark_types or [infer_spark_type(arrow_type) for arrow_type in arrow_types]
    is_binary_bytes = conf[BINARY_AS_BYTES] == "true"
    readers = [create_column_reader(spark_type, is_binary_bytes) for spark_type in spark_types]
    result_field = convert_result = None
    if not spec.states:
        result_field = get_result_field(spec.name, spec.return_type, has_large_types)
        convert_result = LocalDataToArrowConversion._create_converter(
            spec.return_type,
            none_on_identity=True,
            int_to_decimal_coercion_enabled=conf[INT_TO_DECIMAL] == "true",
        )
    has_bytearrays = not is_binary_bytes and any(
        contains_type(t, T.BinaryType) for t in spark_types
    )
    pa.array([])  # its first call imports pandas, which must not be timed as a row
    return Conversions(
        [
            _mark_udts(pa.field(f"_{index}", arrow_type), spark_type)
            for index, (arrow_type, spark_type) in enumerate(
                zip(arrow_types, spark_types, strict=True)
            )
        ],
        result_field,
        spec.format_input_types(spark_types),
        lambda columns: [read(column) for read, column in zip(readers, columns, strict=True)],
        convert_result,
        fail_on_stopiteration,
        conf[SAFE_CAST] == "true",
        get_batch_row_count(conf),
        f"{BINARY_AS_BYTES} is false, so binary values are bytearrays" if has_bytearrays else "",
    )


def create_hook_conversions(
    spec: UdfSpec,
    arrow_types: Sequence[pa.DataType],
    spark_types: Sequence[T.DataType],
    runner_conf: Any,
) -> Conversions:
    """The same under the settings that Spark's worker has, for batches that are Spark's own."""
    conf = {
        BINARY_AS_BYTES: str(runner_conf.binary_as_bytes),
        SAFE_CAST: str(runner_conf.safecheck),
        INT_TO_DECIMAL: str(runner_conf.int_to_decimal_coercion_enabled),
        BATCH_ROW_COUNT: "0",
    }
    return create_conversions(spec, arrow_types, conf, spark_types, runner_conf.use_large_var_types)


def get_batch_row_count(conf: Mapping[str, str]) -> int:
    """Returns the number of rows in each of Spark's full batches."""
    row_count = int(conf.get(BATCH_ROW_COUNT, CONVERSION_DEFAULTS[BATCH_ROW_COUNT]))
    return row_count if row_count > 0 else _UNLIMITED_ROW_COUNT


def create_column_reader(
    spark_type: T.DataType, is_binary_bytes: bool
) -> Callable[[pa.Array], list[Any]]:
    """Returns a function that gives a column's Python values, as Spark passes them to a UDF."""
    read_values = ArrowTableToRowsConversion._to_pylist
    convert = ArrowTableToRowsConversion._create_converter(
        spark_type, none_on_identity=True, binary_as_bytes=is_binary_bytes
    )
    if convert is None:
        return read_values
    return lambda column: [convert(value) for value in read_values(column)]


def get_result_field(name: str, return_type: T.DataType, has_large_types: bool = False) -> pa.Field:
    """Returns the Arrow field of the results of the function `name`, or raises `KernelError`."""
    try:
        arrow_type = to_arrow_type(return_type, timezone="UTC", prefers_large_types=has_large_types)
    except PySparkException, ValueError:
        raise KernelError(
            f"kernel {name}: returnType is {return_type.simpleString()}, which Spark cannot pass"
            " as Arrow."
        ) from None
    return _mark_udts(pa.field("result", arrow_type), return_type)


def _mark_udts(field: pa.Field, spark_type: T.DataType) -> pa.Field:
    """Returns `field`, with metadata on each field in it that has a user-defined type."""
    if not contains_type(spark_type, T.UserDefinedType):
        return field
    arrow_type = field.type
    match spark_type:
        case T.ArrayType():
            create_list = pa.large_list if pa.types.is_large_list(arrow_type) else pa.list_
            arrow_type = create_list(_mark_udts(arrow_type.value_field, spark_type.elementType))
        case T.MapType():
            key_field = _mark_udts(arrow_type.key_field, spark_type.keyType)
            arrow_type = pa.map_(key_field, _mark_udts(arrow_type.item_field, spark_type.valueType))
        case T.StructType():
            arrow_type = pa.struct(
                map(_mark_udts, arrow_type, (f.dataType for f in spark_type), strict=True)
            )
        case _:
            is_vector = type(spark_type) is linalg.VectorUDT
            return field.with_metadata({UDT_KEY: VECTOR_UDT if is_vector else b"other"})
    return field.with_type(arrow_type)


def infer_spark_type(arrow_type: pa.DataType) -> T.DataType:
    """Returns the SQL type of a column of which only the Arrow type is known."""
    try:
        return _restore_udts(from_arrow_type(arrow_type))
    except PySparkException:
        raise ColumnError(f"Spark has no type for a column of {arrow_type}. Cast it.") from None


def _restore_udts(data_type: T.DataType) -> T.DataType:
    match data_type:
        case T.ArrayType():
            return T.ArrayType(_restore_udts(data_type.elementType))
        case T.MapType():
            return T.MapType(_restore_udts(data_type.keyType), _restore_udts(data_type.valueType))
        case T.StructType():
            if class_name := _UDT_CLASS_NAMES.get(tuple(data_type.names)):
                udt: T.UserDefinedType = getattr(linalg, class_name)()
                if udt.sqlType().simpleString() == data_type.simpleString():
                    return udt
            return T.StructType(
                [T.StructField(f.name, _restore_udts(f.dataType)) for f in data_type]
            )
    return data_type


def get_spark_equivalent(arrow_type: pa.DataType) -> pa.DataType:
    """Returns the type to which a column must be cast so that Spark could have sent it."""
    types = pa.types
    if types.is_dictionary(arrow_type):
        return get_spark_equivalent(arrow_type.value_type)
    if types.is_timestamp(arrow_type):
        return pa.timestamp("us", arrow_type.tz)
    if types.is_duration(arrow_type):
        return pa.duration("us")
    if types.is_time(arrow_type):
        return pa.time64("ns")
    if types.is_fixed_size_binary(arrow_type):
        return pa.binary()
    if types.is_map(arrow_type):
        return pa.map_(*map(_get_equivalent_field, (arrow_type.key_field, arrow_type.item_field)))
    if types.is_struct(arrow_type):
        return pa.struct(map(_get_equivalent_field, arrow_type))
    if hasattr(arrow_type, "value_field"):
        create_list = pa.large_list if types.is_large_list(arrow_type) else pa.list_
        return create_list(_get_equivalent_field(arrow_type.value_field))
    return _EQUIVALENT_TYPES.get(arrow_type, arrow_type)


def _get_equivalent_field(field: pa.Field) -> pa.Field:
    return field.with_type(get_spark_equivalent(field.type))
