"""The Column form of a reduce kernel: an aggregate, in `agg` or over a window.

Spark rejects a Python aggregate function beside a built-in one. So Spark collects each group with
`collect_list`, and a scalar UDF folds the lists.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import chain
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, SparkSession, WindowSpec
from pyspark.sql import functions as F

from iodc_spark.model.kernel_spec import KernelSpec
from iodc_spark.spark import tasks
from iodc_spark.spark.application import create_payload
from iodc_spark.spark.data_source import ColumnOrName, create_positional_names, get_column_label
from iodc_spark.spark.kernel_types import check_arguments
from iodc_spark.spark.session_conf import is_remote
from iodc_spark.spark.udf import create_arrow_udf
from iodc_spark.worker.udf.spec import UdfSpec

# Collecting a frame of this many rows still costs less than a separate call of the kernel.
_MAX_COLLECTED_FRAME_ROWS = 256
# The text of a bounded ROWS frame, in classic Spark and in Connect.
_ROWS_FRAME_PATTERN = re.compile(
    r"(?:ROWS BETWEEN|ROW_FRAME,) (-?\d+|CURRENT ROW)(?: AND|,) (-?\d+|CURRENT ROW)\)+$"
)


class KernelAggregate:
    """The two UDFs of a reduce kernel. `labels` name the arguments in errors, if they are known."""

    def __init__(
        self, spec: KernelSpec | UdfSpec, spark: SparkSession, name: str, labels: Sequence[str] = ()
    ) -> None:
        self.spec, self.name, self._labels = spec, name, labels
        self._spark, self._payload = spark, create_payload(spark, spec)

    @cached_property
    def list_udf(self) -> Any:
        """The scalar UDF that folds the list in each row."""
        payload, labels = self._payload, self._labels

        def fold_lists(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
            return tasks.aggregate_partition(payload, labels, batches)

        return create_arrow_udf(self.spec, self.name, fold_lists, payload.handle.settings)

    @cached_property
    def frame_udf(self) -> Any:
        """The aggregate UDF that folds the rows of one window frame, or of one group."""
        evaluator = tasks.FrameEvaluator(self._payload, self._labels)

        def fold_frame(*columns: pa.Array) -> Any:
            return evaluator.evaluate_frame(columns)

        return create_arrow_udf(self.spec, self.name, fold_frame, self._payload.handle.settings)

    def format_call(self, columns: Sequence[ColumnOrName]) -> str:
        """Returns the name of the result column, in the style of Spark's own: `name(x, y)`."""
        return f"{self.name}({', '.join(map(self._format_argument, columns))})"

    def _format_argument(self, column: ColumnOrName) -> str:
        if isinstance(column, str) or is_remote(self._spark):
            return get_column_label(column)
        # In classic Spark, the label of a UDF's Column has the addresses of JVM objects.
        jvm: Any = self._spark._jvm
        expression = self._spark._jsparkSession.expression(column._jc)
        return str(jvm.org.apache.spark.sql.catalyst.util.package.toPrettySQL(expression, False))

    def aggregate_group(self, columns: Sequence[ColumnOrName]) -> Column:
        """Returns the aggregate of `columns` in each group."""
        column: Column = self.list_udf(_collect_rows(columns))
        return column

    def aggregate_window(self, columns: Sequence[ColumnOrName], window: WindowSpec) -> Column:
        """Returns the aggregate of `columns` in each row's frame of `window`."""
        # Collecting copies a frame for each row, which is quadratic if frames are unbounded.
        lists = _collect_rows(columns).over(window)
        column: Column = (
            self.list_udf(lists)
            if _has_short_frame(lists)
            else self.frame_udf(*columns).over(window)
        )
        return column


def create_column(spec: KernelSpec | UdfSpec, columns: Sequence[ColumnOrName]) -> Column:
    """Returns a Column that aggregates `columns`, in the active session, and supports `over`."""
    labels = check_arguments(spec, columns)
    aggregate = KernelAggregate(spec, SparkSession.active(), spec.name, labels)
    name = aggregate.format_call(columns)
    column = aggregate.aggregate_group(columns).alias(name)
    column.__class__ = _create_column_class(type(column))  # type: ignore[arg-type]
    vars(column)["_aggregate_window"] = partial(aggregate.aggregate_window, columns)
    vars(column)["_name"] = name
    return column


@cache
def _create_column_class(base: type[Column]) -> type[Column]:
    """Returns a subclass of classic Spark's Column class, or of Connect's, with its own `over`."""

    def over(self: Any, window: WindowSpec) -> Column:
        """Returns the aggregate of each row's frame of `window`."""
        column: Column = self._aggregate_window(window)
        return column.alias(self._name)

    return type("AggregateColumn", (base,), {"over": over})


def _collect_rows(columns: Sequence[ColumnOrName]) -> Column:
    """Returns the list of a group's rows. Each is a struct, since `collect_list` drops nulls."""
    # With aliases instead of literal names, Spark would not match equal calls in HAVING and SELECT.
    fields = zip(map(F.lit, create_positional_names(len(columns))), columns, strict=True)
    return F.collect_list(F.named_struct(*chain.from_iterable(fields)))


def _has_short_frame(window_column: Column) -> bool:
    """Returns whether the text of `window_column` ends in a ROWS frame of only a few rows."""
    if not (match := _ROWS_FRAME_PATTERN.search(get_column_label(window_column))):
        return False
    start, end = (0 if bound == "CURRENT ROW" else int(bound) for bound in match.groups())
    return end - start < _MAX_COLLECTED_FRAME_ROWS
