"""The Column and SQL forms of a map: wraps a kernel in an Arrow UDF."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.functions import arrow_udf

from iodc_spark.driver.determinism import is_deterministic
from iodc_spark.model.kernel_spec import KernelSpec
from iodc_spark.model.settings import Settings
from iodc_spark.spark.application import create_payload
from iodc_spark.spark.data_source import ColumnOrName
from iodc_spark.spark.kernel_types import check_arguments, get_spark_result_type
from iodc_spark.spark.task_payload import TaskPayload
from iodc_spark.spark.tasks import evaluate_udf_partition
from iodc_spark.spark.udf_payload import UdfPayload
from iodc_spark.worker.udf.spec import UdfSpec


def create_column(spec: KernelSpec | UdfSpec, columns: Sequence[ColumnOrName]) -> Column:
    """Returns a Column that applies the kernel to `columns`, in the active session."""
    if isinstance(spec, UdfSpec) and not columns:
        udf = _create_nullary_udf(spec)
    else:
        labels = check_arguments(spec, columns)
        udf = create_map_udf(spec, create_payload(SparkSession.active(), spec), labels)
    column: Column = udf(*columns)
    return column


def register_function(spec: KernelSpec | UdfSpec, spark: SparkSession, name: str) -> None:
    """Registers the kernel as the SQL function `name`."""
    if isinstance(spec, UdfSpec) and spec.is_nullary:
        spark.udf.register(name, _create_nullary_udf(spec))
    else:
        spark.udf.register(name, create_map_udf(spec, create_payload(spark, spec), []))


def _create_nullary_udf(spec: UdfSpec) -> Any:
    """Returns Spark's own UDF, since an Arrow UDF with no columns is not told the row count."""
    function = partial(spec.function, **spec.bound)
    function.__name__ = spec.name  # type: ignore[attr-defined]
    udf = F.udf(function, spec.return_type, useArrow=True)
    return udf if spec.is_deterministic else udf.asNondeterministic()


def create_map_udf(
    spec: KernelSpec | UdfSpec,
    payload: TaskPayload | UdfPayload,
    labels: Sequence[str],
    *,
    is_column_form: bool = True,
) -> Any:
    """Returns the Arrow UDF. `labels` name the arguments in errors, and are empty for SQL."""

    def apply_kernel(batches: Iterator[tuple[pa.Array, ...]]) -> Iterator[pa.Array]:
        return evaluate_udf_partition(payload, labels, batches, is_column_form=is_column_form)

    return create_arrow_udf(spec, spec.name, apply_kernel, payload.handle.settings)


def create_arrow_udf(
    spec: KernelSpec | UdfSpec, name: str, function: Callable[..., Any], settings: Settings
) -> Any:
    """Returns `function` as the UDF `name`, with the kernel's result type and determinism.

    Spark infers the UDF's evaluation type from the annotations of `function`.
    """
    function.__name__ = name
    # Spark's stubs have overloads only for an explicit `functionType`.
    udf = arrow_udf(function, get_spark_result_type(spec))  # type: ignore[call-overload]
    if isinstance(spec, UdfSpec):
        return udf if spec.is_deterministic else udf.asNondeterministic()
    return udf if is_deterministic(spec, settings) else udf.asNondeterministic()
