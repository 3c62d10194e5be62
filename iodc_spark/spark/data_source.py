"""Reads columns as Arrow batches from a DataFrame, a Parquet scan or a pack."""

import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructField, StructType

from iodc_spark.errors import ColumnError
from iodc_spark.spark.cardinality import estimate_row_count
from iodc_spark.spark.gc_freeze import freeze_after_imports
from iodc_spark.spark.plan_sizes import get_value_bytes, scale_estimate
from iodc_spark.spark.transport import (
    decode_column,
    encode_column,
    get_arrow_type,
    get_transport_type,
)
from iodc_spark.worker.arrow.arrays import find_field_index
from iodc_spark.worker.udf.tracebacks import TracebackTrimmer

# Re-exported for the annotations of the API, which may not import pyspark.
__all__ = ["Column", "DataFrame", "SparkSession"]

ColumnOrName = Column | str
Batches = Iterable[pa.RecordBatch]
# Runs in a task: converts the batches that Spark sends to lists of columns.
BatchDecoder = Callable[[Batches], Iterator[list[pa.Array]]]

# Matches the text of `*` and `colRegex`, which reference columns without naming them.
_WILDCARD_PATTERN = re.compile(r"\*\s*([,)]|$)|star|regex")


class DataSource(ABC):
    """A source whose rows reach tasks as Arrow, without conversion from Spark's row format."""

    spark: SparkSession
    schema: StructType
    rows: int  # an estimate, or 0
    partitions: int

    @abstractmethod
    def open_columns(
        self, indexes: Sequence[int], result_bytes: int | None = 0
    ) -> tuple[DataFrame, BatchDecoder]:
        """Returns a frame for `mapInArrow`, and a picklable decoder from its batches to columns.

        `indexes` are distinct indexes into `schema`; there is at least one. Each decoded array has
        the type that `get_arrow_type` returns for its column. Spark's size estimate for the frame
        covers those columns plus `result_bytes` per row, unless `result_bytes` is None.
        """

    @property
    def columns(self) -> list[str]:
        """The column names, in order."""
        return self.schema.names

    def to_df(self) -> DataFrame:
        """Returns the same rows as a lazy DataFrame."""
        return map_in_arrow(*self.open_columns(range(len(self.schema))), self.schema.fields)


SparkData = DataFrame | DataSource


class InputProjection(NamedTuple):
    """The requested columns of an input, ready for `map_in_arrow`."""

    frame: DataFrame
    decoder: BatchDecoder
    fields: list[StructField]  # of the requested columns, in the requested order
    batch_indexes: list[int]  # the index of each requested column in a decoded batch
    row_count: int  # an estimate, or 0 if unknown
    partition_count: int  # 0 if unknown


def get_column_names(data: SparkData) -> list[str]:
    """Returns the column names of `data`. Raises `ColumnError` if it is not Spark data."""
    if not isinstance(data, DataSource) and not hasattr(data, "sparkSession"):
        raise ColumnError(
            "Expected a Spark DataFrame, iodc.scan_parquet or iodc.pack, but got"
            f" {type(data).__name__}. For a pyarrow table, use `run`."
        )
    return data.columns


def project_columns(
    data: SparkData, columns: Sequence[ColumnOrName | int], result_bytes: int | None = 0
) -> InputProjection:
    """Returns a projection that reads each of `columns` once. An integer is a column index.

    `result_bytes` is the size that the operation adds to each row, for Spark's size estimate. None
    skips the correction of the estimate, for a result whose size does not depend on the data.
    """
    names = get_column_names(data)
    resolved = [resolve_column(names, item) for item in columns]
    indexes = list(dict.fromkeys(item for item in resolved if isinstance(item, int)))
    expressions = [item for item in resolved if not isinstance(item, int)]
    # A decoded batch has the distinct stored columns first, then the expressions.
    expression_indexes = iter(range(len(indexes), len(resolved)))
    batch_indexes = [
        indexes.index(item) if isinstance(item, int) else next(expression_indexes)
        for item in resolved
    ]
    if not isinstance(data, DataSource):
        return _project_frame(
            data, indexes, expressions, batch_indexes, estimate_row_count(data), result_bytes
        )
    if not expressions:
        fields = [data.schema[indexes[batch_index]] for batch_index in batch_indexes]
        return InputProjection(
            *data.open_columns(indexes, result_bytes),
            fields,
            batch_indexes,
            data.rows,
            data.partitions,
        )
    # Only Spark can evaluate an expression, so the columns it may use pass through the JVM.
    read_indexes = list(
        dict.fromkeys([*indexes, *_find_referenced_columns(names, expressions)])
    ) or [0]
    frame = map_in_arrow(
        *data.open_columns(read_indexes), [data.schema[index] for index in read_indexes]
    )
    projection = _project_frame(
        frame, list(range(len(indexes))), expressions, batch_indexes, data.rows, result_bytes
    )
    return projection._replace(partition_count=data.partitions)


def resolve_column(names: Sequence[str], column: ColumnOrName | int) -> ColumnOrName | int:
    """Returns the index of `column` if it is exactly one of `names`, or else `column` itself."""
    index = find_field_index(names, column) if isinstance(column, str) else None
    return column if index is None else index


def _find_referenced_columns(
    names: Sequence[str], expressions: Sequence[ColumnOrName]
) -> list[int]:
    """Returns a superset of the indexes of the columns that `expressions` reference."""
    texts = [get_column_label(expression).lower().replace("`", "") for expression in expressions]
    return [
        index
        for index, name in enumerate(names)
        if any(
            name.lower().replace("`", "") in text or _WILDCARD_PATTERN.search(text)
            for text in texts
        )
    ]


def _project_frame(
    frame: DataFrame,
    indexes: list[int],
    expressions: list[ColumnOrName],
    batch_indexes: list[int],
    row_count: int,
    result_bytes: int | None,
) -> InputProjection:
    """Returns the projection of the columns at `indexes` of `frame`, and of `expressions`."""
    extended_frame = _append_expressions(frame, expressions)
    all_fields = extended_frame.schema.fields
    indexes = [*indexes, *range(len(frame.schema), len(all_fields))]
    fields = [all_fields[indexes[batch_index]] for batch_index in batch_indexes]
    return InputProjection(
        *open_frame_columns(extended_frame, indexes, result_bytes),
        fields,
        batch_indexes,
        row_count,
        0,
    )


def locate_frame_columns(
    frame: DataFrame, columns: Sequence[ColumnOrName | int]
) -> tuple[DataFrame, list[int]]:
    """Returns `frame` with the expressions among `columns` appended, and the index of each."""
    names = frame.columns
    resolved = [resolve_column(names, item) for item in columns]
    expressions = [item for item in resolved if not isinstance(item, int)]
    new_indexes = count(len(names))
    indexes = [item if isinstance(item, int) else next(new_indexes) for item in resolved]
    return _append_expressions(frame, expressions), indexes


def _append_expressions(frame: DataFrame, expressions: Sequence[ColumnOrName]) -> DataFrame:
    """Lets columns be selected by index, since names may have dots, or repeat after a join."""
    extended_frame = frame.select("*", *expressions) if expressions else frame
    if len(extended_frame.schema) != len(frame.schema) + len(expressions):
        raise ColumnError("Each argument must be a single column; `*` and generators give several.")
    return extended_frame


def open_frame_columns(
    frame: DataFrame, indexes: Sequence[int], result_bytes: int | None
) -> tuple[DataFrame, BatchDecoder]:
    """The equivalent of `DataSource.open_columns` for a DataFrame."""
    fields = frame.schema.fields
    columns = []
    for index in indexes:
        get_arrow_type(fields[index])  # raises while the column still has the caller's name
        name = f"c{index}"
        columns.append(encode_column(F.col(name), fields[index].dataType).alias(name))
    selected = rename_by_position(frame, len(fields)).select(*columns)
    input_bytes = get_value_bytes(fields[index] for index in indexes)
    return scale_estimate(selected, _iterate_columns, 1 + (result_bytes or 0) / input_bytes)


def get_column_label(column: ColumnOrName) -> str:
    """Returns the name or the expression text of `column`. Raises if it is not a column."""
    if isinstance(column, str):
        return column
    if not isinstance(column, Column):
        raise ColumnError(
            f"Expected a column or its name, but got {type(column).__name__}."
            " Pass columns one by one, and set constants with bind()."
        )
    return repr(column).removeprefix("Column<'").removesuffix("'>")


def create_positional_names(column_count: int) -> list[str]:
    """Returns the column names `c0`, `c1` and so on."""
    return [f"c{index}" for index in range(column_count)]


def rename_by_position(frame: DataFrame, column_count: int) -> DataFrame:
    """Returns `frame` with its `column_count` columns renamed `c0`, `c1` and so on."""
    return frame.toDF(*create_positional_names(column_count))


def _iterate_columns(batches: Batches) -> Iterator[list[pa.Array]]:
    return (batch.columns for batch in batches if batch.num_rows)


def map_in_arrow(
    frame: DataFrame, function: BatchDecoder, fields: Sequence[StructField]
) -> DataFrame:
    """Applies `mapInArrow` with a `function` that yields a list of arrays for each batch.

    The result has `fields`, which may have duplicate names, and types that need a transport type.
    """
    for field in fields:
        get_arrow_type(field)  # raises if Arrow cannot represent the field
    output_names = [field.name for field in fields]
    transport_types = [get_transport_type(field.dataType) for field in fields]
    is_encoded = transport_types != [field.dataType for field in fields]
    names = (
        create_positional_names(len(fields))
        if is_encoded or len(set(output_names)) < len(output_names)
        else output_names
    )
    schema = StructType(
        [
            StructField(name, data_type, True, field.metadata)
            for name, data_type, field in zip(names, transport_types, fields, strict=True)
        ]
    )
    with warnings.catch_warnings():
        # Spark warns about pandas 3 here, though no record passes through pandas.
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
        mapped = frame.mapInArrow(partial(_yield_record_batches, function, names), schema)
    if is_encoded:
        return mapped.select(
            [
                decode_column(F.col(name), field.dataType).alias(
                    field.name, metadata=field.metadata
                )
                for name, field in zip(names, fields, strict=True)
            ]
        )
    return mapped if names == output_names else mapped.toDF(*output_names)


def _yield_record_batches(
    function: BatchDecoder, names: list[str], batches: Batches
) -> Iterator[pa.RecordBatch]:
    """Runs in a task: yields the output of `function` as record batches."""
    with TracebackTrimmer():
        for arrays in function(batches):
            yield pa.RecordBatch.from_arrays(arrays, names)
    freeze_after_imports()
