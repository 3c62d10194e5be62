"""The task side of a scan: reads an input split in batches of bounded size."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from iodc_spark.errors import ColumnError
from iodc_spark.spark.coalesce import Columns, coalesce_batches, split_batch
from iodc_spark.spark.parquet.footer import ParquetSource
from iodc_spark.spark.parquet.predicate import Predicate, evaluate_predicate
from iodc_spark.spark.parquet.row_group_pruning import RowGroupPruner
from iodc_spark.spark.parquet.row_groups import read_batches
from iodc_spark.spark.parquet.splits import FileRange, decode_split, resolve_uri
from iodc_spark.spark.parquet.type_conversion import (
    USE_SPARK_READER_HINT,
    ColumnConverter,
    ParquetMismatchError,
    ParquetReadOptions,
)
from iodc_spark.store.log import IO_ERRORS
from iodc_spark.worker.arrow.arrays import decode_array

_DICTIONARY_TYPES = pa.string(), pa.binary()


class ColumnRequest(NamedTuple):
    """A column to read, with its type in the table's schema."""

    name: str
    arrow_type: pa.DataType
    partition_index: int | None  # its index among the partition columns, or None
    default: pa.Array | None = None  # one value, for the files that lack the column


class ScanRequest(NamedTuple):
    """The columns that a task returns, the options to read them with, and the rows to keep."""

    columns: list[ColumnRequest]
    options: ParquetReadOptions
    predicate: Predicate | None = None
    filter_only_columns: Sequence[ColumnRequest] = ()  # read for `predicate`, and not returned
    dictionary_index: int | None = None  # of a column that may be returned dictionary-encoded

    @property
    def input_columns(self) -> list[ColumnRequest]:
        """Every column that is read. Those that are returned come first."""
        return [*self.columns, *self.filter_only_columns]


def read_splits(
    splits: Sequence[bytes], request: ScanRequest, batches: Iterable[pa.RecordBatch]
) -> Iterator[list[pa.Array]]:
    """Yields the requested columns of the splits whose indexes are the rows of `batches`."""
    for batch in batches:
        for index in batch[0].to_pylist():
            for file_range in decode_split(splits[index]):
                try:
                    file_batches = _filter_rows(_read_file_range(file_range, request), request)
                    yield from coalesce_batches(file_batches, target_seconds=math.inf)
                except (ParquetMismatchError, *IO_ERRORS) as error:
                    uri = unquote(file_range.file.uri)
                    raise ColumnError(
                        f"scan_parquet: {uri}: {error}\n{USE_SPARK_READER_HINT}"
                    ) from None


def _filter_rows(batches: Iterable[Columns], request: ScanRequest) -> Iterator[Columns]:
    """Yields the rows that satisfy the predicate, without the columns that only it uses."""
    if request.predicate is None:
        yield from batches
        return
    names = [column.name for column in request.input_columns]
    for columns in batches:
        columns_by_name = dict(zip(names, map(decode_array, columns), strict=True))
        mask = evaluate_predicate(request.predicate, columns_by_name, len(columns[0]))
        outputs = columns[: len(request.columns)]
        if mask.true_count:
            yield [column.filter(mask) for column in outputs] if mask.false_count else outputs


def _read_file_range(file_range: FileRange, request: ScanRequest) -> Iterator[Columns]:
    """Yields the input columns of the row groups that may match, in the types of the schema."""
    inputs = request.input_columns
    filesystem, path = resolve_uri(file_range.file.uri)
    with filesystem.open_input_file(path) as stream:
        if stream.size() != file_range.file.size:
            raise ParquetMismatchError(
                "the file has changed since scan_parquet listed it. Scan it again."
            )
        source = ParquetSource(stream)
        file_names = source.reader.schema_arrow.names
        stored_columns: dict[int, tuple[str, ColumnConverter]] = {}
        constants: dict[int, pa.Array] = {}
        for index, column in enumerate(inputs):
            file_index = (
                request.options.find_unique_index(file_names, column.name)
                if column.partition_index is None
                else None
            )
            if file_index is None:
                constants[index] = _get_constant(file_range, column)
            else:
                name = file_names[file_index]
                stored_columns[index] = name, ColumnConverter(request.options, source, name)
        column_leaves = sorted(source.find_leaves(name) for name, _ in stored_columns.values())
        constant_bytes = sum(constant.nbytes for constant in constants.values())
        groups: Collection[int] = range(source.metadata.num_row_groups)
        if request.predicate is not None:
            constants_by_name = {inputs[index].name: value for index, value in constants.items()}
            pruner = RowGroupPruner(source, request.options, constants_by_name)
            if not (groups := pruner.find_candidate_groups(request.predicate)):
                return
        dictionary_leaf = None
        if request.dictionary_index in stored_columns:
            index = request.dictionary_index
            name = stored_columns[index][0]
            if source.schema.field(name).type == inputs[index].arrow_type in _DICTIONARY_TYPES:
                (dictionary_leaf,) = source.find_leaves(name)
        batches = read_batches(
            source, file_range, groups, column_leaves, constant_bytes, dictionary_leaf
        )
        for row_count, batch in batches:
            columns = {index: _repeat_value(value, row_count) for index, value in constants.items()}
            for index, (name, converter) in stored_columns.items():
                columns[index] = converter.convert_array(batch[name], inputs[index].arrow_type)
            yield from split_batch([columns[index] for index in range(len(columns))])


def _get_constant(file_range: FileRange, column: ColumnRequest) -> pa.Array:
    """Returns the one value of a partition column, or of a column that the file lacks."""
    if column.partition_index is not None:
        return pa.array(
            [file_range.file.partition_values[column.partition_index]], column.arrow_type
        )
    return pa.nulls(1, column.arrow_type) if column.default is None else column.default


def _repeat_value(value: pa.Array, row_count: int) -> pa.Array:
    return pa.nulls(row_count, value.type) if value.null_count else pa.repeat(value[0], row_count)
