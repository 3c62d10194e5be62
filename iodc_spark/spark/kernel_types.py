"""The SQL type of a kernel's result, and the checks of its columns when a query is built."""

from collections.abc import Sequence
from contextlib import suppress
from typing import cast

from pyspark.errors import PySparkException
from pyspark.sql.types import DataType, NullType, StructField, _parse_datatype_json_string

from iodc_spark.errors import ColumnError
from iodc_spark.model.kernel_spec import KernelSpec
from iodc_spark.spark.data_source import ColumnOrName, get_column_label
from iodc_spark.spark.result_types import to_spark_type
from iodc_spark.spark.transport import INTERVAL_TYPES, contains_type, get_arrow_type
from iodc_spark.worker.arrow import inputs
from iodc_spark.worker.arrow.outputs import get_result_type
from iodc_spark.worker.udf.spec import UdfSpec


def get_spark_result_type(spec: KernelSpec | UdfSpec) -> DataType:
    """Returns the SQL type of a map's result, or of an aggregate's."""
    if isinstance(spec, UdfSpec):
        if not spec.states:
            return cast("DataType", spec.return_type)
        spec = spec.state_spec
    return to_spark_type(get_result_type(spec))


def check_input_count(spec: KernelSpec | UdfSpec, labels: Sequence[str]) -> None:
    """Raises `ColumnError` unless the kernel can take one column for each of `labels`."""
    if isinstance(spec, KernelSpec):
        inputs.check_column_count(spec.layout, labels)
    elif not labels:
        raise ColumnError(f"kernel {spec.name} needs at least one column.")


def check_input_types(
    spec: KernelSpec | UdfSpec, labels: Sequence[str], data_types: Sequence[DataType]
) -> None:
    """Raises `ColumnError` unless columns of `data_types` can be passed to the kernel."""
    fields = [StructField(*pair) for pair in zip(labels, data_types, strict=True)]
    for field in fields:
        if contains_type(field.dataType, INTERVAL_TYPES):  # its transport type might pass the check
            language = "C" if isinstance(spec, KernelSpec) else "Python"
            raise ColumnError(
                f"kernel {spec.name}: column `{field.name}` is {field.dataType.simpleString()},"
                f" which has no {language} type.\n"
                "Cast it to a number, or pass its parts with F.extract."
            )
    arrow_types = [get_arrow_type(field) for field in fields]
    if isinstance(spec, KernelSpec):
        inputs.check_column_types(spec.layout, labels, arrow_types)


def check_arguments(spec: KernelSpec | UdfSpec, columns: Sequence[ColumnOrName]) -> list[str]:
    """Checks the arguments of a call as far as their types are known, and returns their labels."""
    labels = [get_column_label(column) for column in columns]
    check_input_count(spec, labels)
    if isinstance(spec, KernelSpec):
        check_input_types(spec, labels, [_get_resolved_type(column) for column in columns])
    return labels


def _get_resolved_type(column: ColumnOrName) -> DataType:
    """Returns the type of a Column such as `df.x`, or else `void`, which every parameter takes."""
    # `getattr` on a Connect Column would select a field.
    if not isinstance(column, str) and (java_column := vars(column).get("_jc")):
        node = java_column.node()
        if node.productPrefix() == "ExpressionColumnNode" and node.expression().resolved():
            with suppress(PySparkException):  # a user-defined type may have no Python class
                return _parse_datatype_json_string(node.expression().dataType().json())
    return NullType()
