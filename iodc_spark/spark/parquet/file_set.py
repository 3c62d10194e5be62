"""The files of a scan, with their input splits and size estimates."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from pyspark.sql import SparkSession
from pyspark.sql.types import StructField

from iodc_spark.errors import ColumnError
from iodc_spark.spark.cardinality import estimate_column_bytes, estimate_parquet_row_count
from iodc_spark.spark.parquet.listing import Listing, get_core_count
from iodc_spark.spark.parquet.splits import create_splits, resolve_uri
from iodc_spark.spark.parquet.table_formats import reject_table_formats
from iodc_spark.spark.parquet.type_conversion import USE_SPARK_READER_HINT, ParquetReadOptions
from iodc_spark.spark.plan_sizes import get_default_bytes
from iodc_spark.store.log import IO_ERRORS

# A Python task has a fixed cost, so a scan has one per core, within these bounds on its input.
_MAX_TASK_BYTES, _MIN_TASK_BYTES = 256 << 20, 16 << 10


class FileSet:
    """Lists files and reads their footers on first use, so a filter can exclude them before."""

    def __init__(self, spark: SparkSession, list_files: Callable[[], Listing]) -> None:
        self._spark, self._list_files = spark, list_files
        self._column_bytes: dict[str, int] = {}
        self._splits: dict[int, list[bytes]] = {}

    @cached_property
    def listing(self) -> Listing:
        """The files. Raises `ColumnError` if a scan cannot read their location."""
        listing = self._list_files()
        if listing.files:
            with _report_read_errors():
                filesystem, path = resolve_uri(listing.files[0].uri)
                filesystem.open_input_file(path).close()
        reject_table_formats(listing.files)
        return listing

    @cached_property
    def row_count(self) -> int:
        """The number of rows, estimated from a sample of the footers."""
        uris, sizes = self._get_uris_and_sizes()
        with _report_read_errors():
            return estimate_parquet_row_count(uris, sizes)

    @cached_property
    def default_split_count(self) -> int:
        """The number of tasks, unless the user sets it."""
        core_count = get_core_count(self._spark)
        total_bytes = sum(file.size for file in self.listing.files)
        tasks_per_core = math.ceil(total_bytes / (core_count * _MAX_TASK_BYTES))
        return max(min(core_count * tasks_per_core, total_bytes // _MIN_TASK_BYTES), 1)

    def get_splits(self, split_count: int) -> list[bytes]:
        """Returns the cached result of `create_splits`."""
        if split_count not in self._splits:
            self._splits[split_count] = create_splits(self.listing.files, split_count)
        return self._splits[split_count]

    def estimate_bytes(self, fields: Sequence[StructField], options: ParquetReadOptions) -> int:
        """Estimates the total decoded size of `fields`. Caches the size of each column."""
        if names := [field.name for field in fields if field.name not in self._column_bytes]:
            sizes = estimate_column_bytes(*self._get_uris_and_sizes(), names, options)
            self._column_bytes.update(zip(names, sizes, strict=True))
        # A partition column, or one that the sampled files lack, has no size in their footers.
        return sum(
            self._column_bytes[field.name] or self.row_count * get_default_bytes(field.dataType)
            for field in fields
        )

    def _get_uris_and_sizes(self) -> tuple[list[str], list[int]]:
        files = self.listing.files
        return [file.uri for file in files], [file.size for file in files]


@contextmanager
def _report_read_errors() -> Iterator[None]:
    try:
        yield
    except IO_ERRORS as error:
        raise ColumnError(
            f"scan_parquet: pyarrow cannot read the files: {error}\n{USE_SPARK_READER_HINT}"
        ) from None
