"""Converts the type of a C kernel's result between Spark's form and Arrow's."""

from contextlib import suppress

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_type
from pyspark.sql.types import DataType, StructField, StructType

from iodc_spark.errors import KernelError
from iodc_spark.spark.ddl import parse_return_type


def parse_result_type(kernel_name: str, returns: object) -> pa.DataType:
    """Returns the Arrow type for the `returns` of `iodc.kernel`. Every field is nullable."""
    schema = StructType([StructField("result", parse_return_type(returns, "returns"))])
    spark_type = schema.toNullable()[0].dataType
    with suppress(PySparkException, ValueError):
        arrow_type = to_arrow_type(spark_type, timezone="UTC")
        if to_spark_type(arrow_type).simpleString() == spark_type.simpleString():
            return arrow_type
    raise KernelError(
        f"kernel {kernel_name}: `returns` is {spark_type.simpleString()}, which a C kernel cannot"
        " return. Name a plainer type, and cast the result."
    )


def to_spark_type(arrow_type: pa.DataType) -> DataType:
    return from_arrow_type(arrow_type, prefer_timestamp_ntz=True)
