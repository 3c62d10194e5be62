"""Estimates the rows and bytes of a DataFrame or of Parquet files, without reading the rows."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from pyspark.sql import DataFrame

from iodc_spark.model.kernel_spec import Array
from iodc_spark.spark.parquet.batch_sizing import estimate_decoded_bytes
from iodc_spark.spark.parquet.footer import ParquetSource
from iodc_spark.spark.parquet.splits import resolve_uri
from iodc_spark.spark.parquet.type_conversion import ParquetReadOptions
from iodc_spark.store.log import IO_ERRORS

_ROW_PRESERVING_OPERATORS = ("Project", "Repartition", "RepartitionByExpression", "Sort")
_MAX_SAMPLED_FILES = 16


def estimate_row_count(frame: DataFrame) -> int:
    """Returns the row count of `frame` from its optimized plan, or 0 if it is unknown.

    An overestimate would grant too large a tuning budget, so filters and joins give 0.
    """
    with suppress(Exception):  # Spark Connect and streams have no accessible plan
        plan: Any = frame._jdf.queryExecution().optimizedPlan()
        while (operator := plan.nodeName()) in _ROW_PRESERVING_OPERATORS:
            plan = plan.child()
        if operator in ("Range", "InMemoryRelation", "LocalRelation"):
            return int(str(plan.stats().rowCount().get()))
        if operator == "LogicalRelation" and plan.relation().toString().lower() == "parquet":
            files = frame.inputFiles()
            # For a remote file system, pyarrow lacks Spark's credentials and may be slow.
            return (
                estimate_parquet_row_count(files, [1] * len(files))
                if files[0].startswith("file:")
                else 0
            )
    return 0


def estimate_parquet_row_count(uris: Sequence[str], file_sizes: Sequence[int]) -> int:
    """Estimates the row count from a sample of footers. It is exact for up to 16 files."""
    return int(_extrapolate_sum(_read_row_count, uris, file_sizes))


def estimate_column_bytes(
    uris: Sequence[str],
    file_sizes: Sequence[int],
    names: Sequence[str],
    options: ParquetReadOptions,
) -> list[int]:
    """Estimates the decoded size of each column in `names`, from a sample of the files."""
    totals = _extrapolate_sum(partial(_measure_columns, names, options), uris, file_sizes)
    return [int(total) for total in np.broadcast_to(totals, len(names))]


def _extrapolate_sum(
    measure: Callable[[str], Any], uris: Sequence[str], file_sizes: Sequence[int]
) -> Any:
    """Sums `measure` over a sample of the files, and scales the sum by total file size."""
    step = max(-(-len(uris) // _MAX_SAMPLED_FILES), 1)
    with ThreadPoolExecutor(_MAX_SAMPLED_FILES) as pool:
        total = sum(pool.map(measure, uris[::step]))
    return total * sum(file_sizes) // max(sum(file_sizes[::step]), 1)


def _measure_columns(names: Sequence[str], options: ParquetReadOptions, uri: str) -> Array:
    """Returns the estimated decoded size of each column in `names`, in the file at `uri`."""
    column_bytes = np.zeros(len(names))
    with suppress(*IO_ERRORS):  # the task that reads the file reports the error
        filesystem, path = resolve_uri(uri)
        with filesystem.open_input_file(path) as stream:
            source = ParquetSource(stream)
            for leaf, leaf_path in enumerate(source.leaf_paths):
                if indexes := options.find_name_indexes(names, leaf_path[0]):
                    column_bytes[indexes] += estimate_decoded_bytes(source, leaf)
    return column_bytes


def _read_row_count(uri: str) -> int:
    filesystem, path = resolve_uri(uri)
    return int(pq.read_metadata(path, filesystem=filesystem).num_rows)
