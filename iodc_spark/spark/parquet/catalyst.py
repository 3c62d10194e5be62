"""Access through py4j to the plans and expressions of Spark's optimizer, Catalyst."""

import json
from functools import lru_cache
from typing import Any

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql.types import DataType, _parse_datatype_json_value

type JvmObject = Any


@lru_cache(32)
def get_sql_class(spark: SparkSession, name: str) -> JvmObject:
    """Returns the JVM class `name`, relative to Spark SQL's package."""
    return getattr(spark._jvm, f"org.apache.spark.sql.{name}")


def get_empty_option(spark: SparkSession) -> JvmObject:
    """Returns Scala's `None`."""
    return getattr(spark._jvm, "scala.Option").empty()


def to_list(sequence: JvmObject) -> list[JvmObject]:
    """Returns the elements of a Scala sequence."""
    return [sequence.apply(index) for index in range(sequence.size())]


def to_sequence(spark: SparkSession, *items: JvmObject) -> JvmObject:
    """Returns a Scala sequence of `items`."""
    jvm: JvmObject = spark._jvm
    return jvm.PythonUtils.toSeq(list(items))


def get_data_type(expression: JvmObject) -> DataType:
    """Returns the type of a Catalyst expression."""
    return _parse_datatype_json_value(json.loads(expression.dataType().json()))


def evaluate_literals(spark: SparkSession, literals: JvmObject) -> pa.Array:
    """Returns the values of a Scala sequence of literals of one type."""
    array = get_sql_class(spark, "catalyst.expressions.CreateArray")(literals, False)
    element_type = array.dataType().elementType()
    return transfer_values(spark, array.eval(None).toSeq(element_type), element_type)


def transfer_values(spark: SparkSession, values: JvmObject, element_type: JvmObject) -> pa.Array:
    """Copies a Scala sequence of Catalyst's internal values, exactly and with no call for each."""
    array = get_sql_class(spark, "catalyst.util.GenericArrayData")(values)
    row = get_sql_class(spark, "catalyst.InternalRow").fromSeq(to_sequence(spark, array))
    array_type = get_sql_class(spark, "types.ArrayType")(element_type, True)
    schema = get_sql_class(spark, "types.StructType")().add("values", array_type)
    converters = getattr(get_sql_class(spark, "execution.arrow.ArrowConverters$"), "MODULE$")
    batches = converters.toBatchWithSchemaIterator(
        to_sequence(spark, row).iterator(), schema, 0, 0, "UTC", True, False
    )
    try:
        return pa.ipc.open_stream(batches.next()).read_next_batch()[0].flatten()
    finally:
        batches.close()
