"""Builds `map` on a DataFrame as a projection, so that filters on kept columns reach the source.

Spark pushes no filter through `mapInArrow`. It does through a UDF's projection, but there it also
copies the UDF into each filter on the result, and into later UDFs that take the result. So the
result passes through a generator of one row, which only filters on other columns can cross.
"""

from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructField

from iodc_spark.model.kernel_spec import KernelSpec
from iodc_spark.spark.application import create_payload
from iodc_spark.spark.cardinality import estimate_row_count
from iodc_spark.spark.data_source import (
    ColumnOrName,
    create_positional_names,
    get_column_label,
    locate_frame_columns,
    rename_by_position,
)
from iodc_spark.spark.kernel_types import check_input_count, check_input_types
from iodc_spark.spark.plan_sizes import choose_padding_type, get_row_bytes, get_value_bytes
from iodc_spark.spark.transport import encode_column
from iodc_spark.spark.udf import create_map_udf
from iodc_spark.worker.udf.spec import UdfSpec


def map_frame(
    spec: KernelSpec | UdfSpec,
    frame: DataFrame,
    columns: Sequence[ColumnOrName],
    passthrough: Sequence[ColumnOrName | int],
    result_index: int,
    result_field: StructField,
    result_bytes: int,
) -> DataFrame:
    """Returns the columns in `passthrough`, with the kernel's result at `result_index`.

    `result_bytes` is the size of one result, for Spark's size estimate.
    """
    labels = [get_column_label(column) for column in columns]
    check_input_count(spec, labels)
    extended_frame, indexes = locate_frame_columns(frame, [*columns, *passthrough])
    fields = extended_frame.schema.fields
    input_indexes, kept_indexes = indexes[: len(columns)], indexes[len(columns) :]
    input_types = [fields[index].dataType for index in input_indexes]
    check_input_types(spec, labels, input_types)
    payload = create_payload(frame.sparkSession, spec, estimate_row_count(frame), input_types)

    names = create_positional_names(len(fields))
    arguments = [encode_column(F.col(names[i]), fields[i].dataType) for i in input_indexes]
    result = create_map_udf(spec, payload, labels, is_column_form=False)(*arguments)
    kept_names = [names[index] for index in dict.fromkeys(kept_indexes)]
    mapped = rename_by_position(extended_frame, len(fields)).select(
        *kept_names, result.alias("result")
    )

    # Spark adds nothing for a UDF's result, and scales its estimate down for the dropped inputs.
    used_fields = [fields[index] for index in set(indexes)]
    factor = 1 + result_bytes / get_value_bytes(used_fields)
    factor *= get_row_bytes([*used_fields, result_field]) / get_row_bytes(mapped.schema)
    outputs = [F.col(names[index]).alias(fields[index].name) for index in kept_indexes]
    outputs.insert(result_index, F.col("generated").alias(result_field.name))
    return _generate_result(mapped, choose_padding_type(mapped, factor)).select(outputs)


def scale_result_estimate(mapped: DataFrame, name: str, factor: float) -> DataFrame:
    """Returns `mapped`, whose only column is `name`, with its size estimate times `factor`."""
    if not (padding_type := choose_padding_type(mapped, factor)):
        return mapped
    generated = _generate_result(mapped.toDF("result"), padding_type)
    return generated.select(F.col("generated").alias(name))


def _generate_result(mapped: DataFrame, padding_type: str | None) -> DataFrame:
    """Copies the column `result` to `generated`. Any padding adds to the size estimate."""
    values = "array(result)"
    if padding_type:
        # Spark would inline a constant padding, and prune one that the generator does not read.
        padding = f"if(result is null, cast(array() as {padding_type}), null) as padding"
        mapped, values = mapped.selectExpr("*", padding), f"if(size(padding) > 0, null, {values})"
    # From a generator that is not `outer`, Spark may infer a filter on its input.
    return mapped.selectExpr("*", f"explode_outer({values}) as generated")
