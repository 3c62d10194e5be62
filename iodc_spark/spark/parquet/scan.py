"""`iodc.scan_parquet`: Spark lists the files and infers the schema, and pyarrow reads them."""

import copy
import os
from collections.abc import Collection, Iterable, Sequence
from functools import partial

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import GeographyType, GeometryType, StructField, VariantType

from iodc_spark.errors import ColumnError
from iodc_spark.spark.data_source import BatchDecoder, DataSource, open_frame_columns
from iodc_spark.spark.parquet.catalog import (
    check_parquet_table,
    find_padded_columns,
    is_table_name,
    open_table_files,
)
from iodc_spark.spark.parquet.file_set import FileSet
from iodc_spark.spark.parquet.filter_planning import RowFilter, plan_filter
from iodc_spark.spark.parquet.listing import find_relation, list_path_files, list_relation_files
from iodc_spark.spark.parquet.reader import ColumnRequest, ScanRequest, read_splits
from iodc_spark.spark.parquet.type_conversion import USE_SPARK_READER_HINT, ParquetReadOptions
from iodc_spark.spark.plan_sizes import ROW_OVERHEAD_BYTES, create_partition_indexes
from iodc_spark.spark.transport import contains_type, encode_column, find_structs, get_arrow_type

Location = str | os.PathLike[str]

_SUPPORTED_OPTIONS = (
    "basePath",
    "mergeSchema",
    "modifiedAfter",
    "modifiedBefore",
    "pathGlobFilter",
    "recursiveFileLookup",
)
_UNSUPPORTED_SETTINGS = ("int96TimestampConversion", "fieldId.read.enabled")
# The key of the field metadata that holds, as SQL, the value for files that lack the column.
_DEFAULT_KEY = "EXISTS_DEFAULT"
# Spark rebuilds a variant from its shredded columns, and validates a geometry as it reads it.
_SPARK_DECODED_TYPES = (VariantType, GeometryType, GeographyType)
# For the columns that Spark reads, so that a corrupt or missing file is an error there too.
_STRICT_OPTIONS = {
    "ignoreCorruptFiles": "false",
    "ignoreMissingFiles": "false",
    "parquet.page.verify-checksum.enabled": "true",
}


class ParquetScan(DataSource):
    """Parquet files that tasks read directly into Arrow. Create one with `iodc.scan_parquet`.

    Attributes:
        schema: the Spark schema, including partition columns.
    """

    def __init__(
        self,
        frame: DataFrame,
        files: FileSet | None,
        read_options: ParquetReadOptions,
        partitions: int | None,
        padded_columns: Collection[str] = (),
    ) -> None:
        """`frame` reads the same rows with Spark's reader, which is used if `files` is None."""
        self.spark, self.schema = frame.sparkSession, frame.schema
        self._frame, self._files, self._read_options = frame, files, read_options
        self._requested_partitions = partitions
        self._spark_columns = {
            *padded_columns,
            *(field.name for field in self.schema if _needs_spark_reader(field)),
        }
        self._row_filter: RowFilter | None = None
        self._dictionary_index: int | None = None  # in the schema
        self._defaults: dict[str, pa.Array] = {}

    @property
    def rows(self) -> int:  # type: ignore[override]
        """The number of rows, estimated from at most 16 footers, or 0 if it is unknown."""
        # An overestimate would grant too large a tuning budget.
        return 0 if self._files is None or self._row_filter else self._files.row_count

    @property
    def partitions(self) -> int:  # type: ignore[override]
        """The number of tasks, or 0 if Spark's reader chooses it."""
        return self._requested_partitions or (self._files.default_split_count if self._files else 0)

    def filter(self, condition: Column | str) -> ParquetScan:
        """Returns a scan of the rows for which `condition` is true, as `DataFrame.filter` does.

        The new scan skips the partition directories and the row groups that cannot match. It uses
        Spark's reader if only Spark can evaluate `condition`.

        Args:
            condition: a boolean `Column`, such as `F.col("day") >= start`, or SQL text.

        Raises:
            ColumnError: Spark cannot parse or resolve `condition`, or it is not boolean.
        """
        scan = copy.copy(self)
        try:
            scan._frame = self._frame.filter(condition)
            _ = scan._frame.select("*").schema  # Spark Connect analyzes a plan only on demand
            plan = self._files and plan_filter(scan._frame, self._files, self._spark_columns)
        except PySparkException as error:
            raise ColumnError(f"scan_parquet: the filter's condition is invalid: {error}") from None
        scan._files, scan._row_filter = plan or (None, None)
        return scan

    where = filter

    def keep_dictionary(self, index: int) -> ParquetScan:
        """Returns a scan whose `open_columns` may leave this column dictionary-encoded."""
        scan = copy.copy(self)
        scan._dictionary_index = index
        return scan

    def open_columns(
        self, indexes: Sequence[int], result_bytes: int | None = 0
    ) -> tuple[DataFrame, BatchDecoder]:
        fields = [self.schema[index] for index in indexes]
        names, files, partitions = [field.name for field in fields], self._files, self.partitions
        if files is None or not self._spark_columns.isdisjoint(names):
            frame = self._frame.coalesce(partitions) if partitions else self._frame
            return open_frame_columns(frame, indexes, result_bytes)
        predicate, filter_names = self._row_filter or (None, ())
        request = ScanRequest(
            [self._create_column_request(files, field) for field in fields],
            self._read_options,
            predicate,
            [
                self._create_column_request(files, self.schema[name])
                for name in filter_names
                if name not in names
            ],
            next((i for i, index in enumerate(indexes) if index == self._dictionary_index), None),
        )
        decoder: BatchDecoder = partial(read_splits, files.get_splits(partitions), request)
        if result_bytes is None:
            return self.spark.range(0, partitions, 1, partitions), decoder
        # As in Spark, a row filter does not reduce the estimate: it may keep every row.
        row_bytes = ROW_OVERHEAD_BYTES + result_bytes
        row_bytes += sum(
            column.default.nbytes for column in request.columns if column.default is not None
        )
        estimated_bytes = files.estimate_bytes(fields, self._read_options)
        estimated_bytes += files.row_count * row_bytes
        return create_partition_indexes(self.spark, partitions, decoder, estimated_bytes)

    def _create_column_request(self, files: FileSet, field: StructField) -> ColumnRequest:
        arrow_type, partition_names = get_arrow_type(field), files.listing.partition_names
        if indexes := self._read_options.find_name_indexes(partition_names, field.name):
            return ColumnRequest(field.name, arrow_type, indexes[0])
        return ColumnRequest(field.name, arrow_type, None, self._evaluate_default(field))

    def _evaluate_default(self, field: StructField) -> pa.Array | None:
        """Returns the field's default value as an array of one element, or None if it has none."""
        if (sql := field.metadata.get(_DEFAULT_KEY)) is None:
            return None
        if field.name not in self._defaults:
            value = encode_column(F.expr(sql).cast(field.dataType), field.dataType)
            table = self.spark.sql("select 1").select(value.alias("value")).toArrow()
            self._defaults[field.name] = table[0].combine_chunks().cast(get_arrow_type(field))
        return self._defaults[field.name]

    def __repr__(self) -> str:
        if self._files is None:
            return f"<Scan by Spark's reader: {self.schema.simpleString()}>"
        return (
            f"<{'Filtered scan' if self._row_filter else 'Scan'} of about"
            f" {self._files.row_count:,} rows in {len(self._files.listing.files):,} files:"
            f" {self.schema.simpleString()}>"
        )


def scan_parquet(
    spark: SparkSession,
    path: Location | Iterable[Location] | None = None,
    *,
    table: str | None = None,
    partitions: int | None = None,
    **options: str | bool,
) -> ParquetScan:
    """Returns the rows of Parquet files or of a Parquet table as a source that bypasses the JVM.

    Spark lists the files of `path` now, and those of `table` when they are first needed. Tasks read
    only the columns in use, with pyarrow. A task fails if a file is corrupt, has changed, or cannot
    be read as Spark reads it.

    Args:
        spark: the session.
        path: a file, directory or glob, or a list of them. Both Spark and `pyarrow.fs` must be
            able to read it, on the driver and on every executor. If no such path exists, it may
            be the name of a table.
        table: the name of a Parquet table in the catalog, in place of `path`.
        partitions: the number of tasks. By default, the smallest multiple of the core count that
            gives a task at most 256 MiB of files, or fewer for a very small table.
        **options: `basePath`, `mergeSchema`, `modifiedAfter`, `modifiedBefore`, `pathGlobFilter`
            and `recursiveFileLookup`, as for Spark's reader. A table takes none.

    Returns:
        A source for `Kernel.map`, `Kernel.reduce` and `iodc.pack`. Its `filter` selects rows, and
        its `to_df` gives a DataFrame.

    Raises:
        ColumnError: an argument is invalid, `table` is not a Parquet table, pyarrow cannot read the
            files, they belong to a Delta, Hudi or Iceberg table, or the session has an unsupported
            Parquet setting.
    """
    for name in options:
        if name.lower() not in map(str.lower, _SUPPORTED_OPTIONS):
            raise ColumnError(
                f"scan_parquet has no option {name}. It takes partitions,"
                f" {', '.join(_SUPPORTED_OPTIONS)}."
            )
    if partitions is not None and (not isinstance(partitions, int) or partitions < 1):
        raise ColumnError(f"scan_parquet: partitions is {partitions!r}, but must be 1 or more.")
    option_texts = {name: str(value) for name, value in options.items()}
    if table is not None and path is None:
        return _scan_table(spark, table, partitions, option_texts)
    if table is not None or path is None:
        raise ColumnError("scan_parquet takes exactly one of path and table.")
    if isinstance(path, str) and is_table_name(spark, path):
        return _scan_table(spark, path, partitions, option_texts)
    paths = [os.fspath(item) for item in ([path] if isinstance(path, str | os.PathLike) else path)]
    if not paths:
        raise ColumnError("scan_parquet: path is empty. Pass at least one file or directory.")
    return _scan_paths(spark, paths, partitions, option_texts)


def _scan_paths(
    spark: SparkSession, paths: list[str], partitions: int | None, options: dict[str, str]
) -> ParquetScan:
    read_options = _get_read_options(spark)
    frame = spark.read.options(**options, **_STRICT_OPTIONS).parquet(*paths)
    relation = find_relation(frame)
    files = FileSet(
        spark,
        partial(list_path_files, spark, paths, options)
        if relation is None
        else partial(list_relation_files, spark, relation),
    )
    _ = files.listing  # reports an unreadable location now
    return ParquetScan(frame, files, read_options, partitions)


def _scan_table(
    spark: SparkSession, name: str, partitions: int | None, options: dict[str, str]
) -> ParquetScan:
    if options:
        raise ColumnError(
            f"scan_parquet: option {next(iter(options))} applies only to a path. The catalog"
            f" determines the files of table {name}."
        )
    read_options = _get_read_options(spark)
    check_parquet_table(spark, name)
    frame = spark.read.options(**_STRICT_OPTIONS).table(name)
    files, padded_columns = open_table_files(frame), find_padded_columns(frame.schema)
    return ParquetScan(frame, files, read_options, partitions, padded_columns)


def _needs_spark_reader(field: StructField) -> bool:
    """Returns whether only Spark's own Parquet reader gives the correct values for `field`."""
    # Whether Spark applies a nested field's default depends on which of its readers it chooses.
    has_nested_default = any(
        _DEFAULT_KEY in child.metadata
        for struct in find_structs(field.dataType)
        for child in struct
    )
    return has_nested_default or contains_type(field.dataType, _SPARK_DECODED_TYPES)


def _get_read_options(spark: SparkSession) -> ParquetReadOptions:
    """Returns the session's Parquet settings. Raises `ColumnError` for an unsupported one."""

    def get_setting(name: str) -> str:
        return str(spark.conf.get(f"spark.sql.{name}")).lower()

    for name in _UNSUPPORTED_SETTINGS:
        if get_setting(f"parquet.{name}") == "true":
            raise ColumnError(
                f"scan_parquet does not support spark.sql.parquet.{name}.\n{USE_SPARK_READER_HINT}"
            )
    return ParquetReadOptions(
        case_sensitive=get_setting("caseSensitive") == "true",
        rebases_dates=get_setting("parquet.datetimeRebaseModeInRead") != "corrected",
        rebases_int96=get_setting("parquet.int96RebaseModeInRead") != "corrected",
    )
