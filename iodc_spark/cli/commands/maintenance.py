"""`iodc cache` and `iodc compact`."""

from dataclasses import asdict, fields
from datetime import UTC, datetime

from iodc_spark.analysis.build_reproduction import read_cached_build
from iodc_spark.analysis.formatting import (
    format_combination,
    format_count,
    format_size,
    format_timestamp,
)
from iodc_spark.analysis.log_view import describe_empty_store, find_tuning_states
from iodc_spark.cli import output
from iodc_spark.model.messages import Verdict
from iodc_spark.model.settings import Settings
from iodc_spark.store import compaction
from iodc_spark.store.log import ParquetLog
from iodc_spark.toolchain.build_cache import BuildCache, find_scratch_directory

_MAX_TABLE_ROWS = 20
_CACHE_COLUMNS = "binary", "kernel", "combination", "production", "bytes", "last_used", "folder"


def print_cache(settings: Settings, format_: str) -> None:
    """Prints this host's cached builds. A build has a kernel name if the store has its trial."""
    cache = _open_cache(settings)
    trials_by_binary = {
        stats.binary: (state.kernel, stats.choices, combination_id == state.production_id)
        for state in find_tuning_states(ParquetLog(settings.store_location))
        for combination_id, stats in state.stats.items()
        if stats.verdict != Verdict.DUPLICATE
    }
    entries, records = cache.list_entries(), []
    for last_used, byte_count, directory in reversed(entries):
        if build := read_cached_build(directory):
            trial = trials_by_binary.get(build.binary, ("", {}, False))
            values = (
                build.binary,
                *trial,
                byte_count,
                datetime.fromtimestamp(last_used, UTC),
                str(directory),
            )
            records.append(dict(zip(_CACHE_COLUMNS, values, strict=True)))
    if format_ != "table":
        output.print_records(records, _CACHE_COLUMNS, format_)
        return
    if named_records := [record for record in records if record["kernel"]]:
        named_records.sort(key=lambda record: not record["production"])
        rows = [_format_cache_row(record) for record in named_records[:_MAX_TABLE_ROWS]]
        output.print_table(rows, ("Binary", "Kernel", "Combination", "Size>", "Last used"))
        omitted_count = len(records) - len(rows)
        output.print_line(
            f"and {omitted_count} more, which --format json lists\n" if omitted_count else "", "dim"
        )
    total_bytes = sum(byte_count for _, byte_count, _ in entries)
    output.print_line(
        f"{cache.root} holds {format_count(len(records), 'build')} with their sources and runtime:"
        f" {format_size(total_bytes)}, of at most {format_size(cache.capacity_bytes)}."
    )


def clear_cache(settings: Settings) -> None:
    """Evicts every entry of the build cache that was not used in the last minute."""
    cache = _open_cache(settings)
    initial_bytes = sum(byte_count for _, byte_count, _ in cache.list_entries())
    # This marker rate-limits eviction.
    (cache.scratch_directory / "trimmed").unlink(missing_ok=True)
    cache.evict_entries(0)
    remaining_bytes = sum(byte_count for _, byte_count, _ in cache.list_entries())
    notice = f" {format_size(remaining_bytes)} may be in use by a job; try again in a minute."
    output.print_line(
        f"Freed {format_size(max(initial_bytes - remaining_bytes, 0))} in {cache.root}."
        f"{notice if remaining_bytes else ''}"
    )


def compact_log(log: ParquetLog, format_: str) -> None:
    """Compacts `log`, and prints each table's file count and size before and after."""
    with output.show_progress("Compacting") as set_progress:
        results = compaction.compact_log(log, set_progress)
    if format_ != "table":
        columns = [field.name for field in fields(compaction.CompactionStats)]
        output.print_records([asdict(result) for result in results], columns, format_)
    elif not any(result.files_before for result in results):
        output.print_hint(describe_empty_store(log))
    else:
        output.print_table(
            [
                (
                    result.table,
                    result.files_before,
                    result.files_after,
                    format_size(result.bytes_before),
                    format_size(result.bytes_after),
                )
                for result in results
            ],
            ("Table", "Files before>", "after>", "Size before>", "after>"),
        )


def _open_cache(settings: Settings) -> BuildCache:
    return BuildCache(find_scratch_directory(settings.scratch), settings.cache_size)


def _format_cache_row(record: output.OutputRecord) -> list[object]:
    return [
        record["binary"],
        record["kernel"],
        format_combination(record["combination"], brief=True)
        + (" (production)" if record["production"] else ""),
        format_size(record["bytes"]),
        format_timestamp(record["last_used"]),
    ]
