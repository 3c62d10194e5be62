"""Merges the small files of each date directory, concurrently with readers and writers.

A file is deleted only after a merged file with all of its rows has been synced and read back. A
crash or a concurrent compaction can therefore duplicate a row, which readers tolerate, but cannot
lose one.
"""

import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from iodc_spark.errors import StoreError
from iodc_spark.model.log_schema import TABLES
from iodc_spark.store.log import COMPACTED_PREFIX, IO_ERRORS, ParquetLog, deduplicate_rows
from iodc_spark.store.snapshot import StoreState

# Sizes on disk. Files are merged in memory, where rows take about ten times as much.
_MAX_INPUT_BYTES, _MAX_MERGED_BYTES = 8 << 20, 32 << 20


@dataclass
class CompactionStats:
    """The file count and size of one table, before and after a compaction."""

    table: str
    files_before: int = 0
    files_after: int = 0
    bytes_before: int = 0
    bytes_after: int = 0


def compact_log(
    log: ParquetLog, report_progress: Callable[[float], None] = lambda _: None
) -> list[CompactionStats]:
    """Compacts every table, and reports the completed fraction after each date directory."""
    stats_by_table = {table: CompactionStats(table) for table in TABLES}
    directories = [
        (table, directory) for table in TABLES for directory in log.list_date_directories(table)
    ]
    has_merged = False
    for completed_count, (table, directory) in enumerate(directories, 1):
        sizes_before = log.list_file_sizes(directory)
        for names in _group_small_files(sizes_before):
            has_merged |= _merge_files(log, table, directory, names)
        sizes_after, stats = log.list_file_sizes(directory), stats_by_table[table]
        stats.files_before += len(sizes_before)
        stats.files_after += len(sizes_after)
        stats.bytes_before += sum(sizes_before.values())
        stats.bytes_after += sum(sizes_after.values())
        report_progress(completed_count / len(directories))
    if has_merged:  # a merge invalidates snapshots, so the next driver would read the whole log
        StoreState(log).save_snapshot()
    return list(stats_by_table.values())


def _group_small_files(file_sizes: dict[str, int]) -> Iterator[list[str]]:
    """Yields groups of file names whose total size is at most `_MAX_MERGED_BYTES`."""
    group: list[str] = []
    group_bytes = 0
    for name, size in file_sizes.items():
        if size >= _MAX_INPUT_BYTES:
            continue
        if group_bytes + size > _MAX_MERGED_BYTES:
            yield group
            group, group_bytes = [], 0
        group.append(name)
        group_bytes += size
    yield group


def _merge_files(log: ParquetLog, table: str, directory: str, names: list[str]) -> bool:
    """Replaces the files `names` with one file. Returns False if fewer than two are readable."""
    inputs = log.read_files(table, names) if len(names) > 1 else {}
    if len(inputs) < 2:
        return False
    merged_name = f"{directory}/{COMPACTED_PREFIX}{uuid.uuid4().hex[:16]}.parquet"
    try:
        # Not conformed to the current schema, which would drop the columns of a later release.
        rows = deduplicate_rows(pa.concat_tables(inputs.values(), promote_options="permissive"))
        log.publish_file(merged_name, rows)
        log.sync_file(merged_name)
        if not log.read_file(merged_name)["id"].equals(rows["id"]):
            raise ValueError("the row ids read from the merged file differ from those written")
    except FileNotFoundError:  # a concurrent compaction has already merged the new file
        return True
    except IO_ERRORS as error:
        log.delete_file(merged_name)
        raise StoreError(
            f"{directory} in the store {log.name} cannot be compacted, and is unchanged: {error}"
        ) from None
    for name in inputs:
        log.delete_file(name)
    if undeleted_names := sorted(inputs.keys() & log.list_file_sizes(directory).keys()):
        raise StoreError(
            f"{undeleted_names[0]} in the store {log.name} cannot be deleted, so its rows are now"
            f" also in {merged_name}. Compact again as a user with permission to delete it."
        )
    return True
