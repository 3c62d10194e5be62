from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest

import iodc_spark as iodc
from iodc_spark.model.log_schema import RunRow
from iodc_spark.store import compaction
from iodc_spark.store.compaction import compact_log
from iodc_spark.store.log import ParquetLog
from iodc_spark.store.schema import convert_to_table
from iodc_spark.store.snapshot import StoreState
from tests.store.rows import make_run_row, write_rows


@pytest.fixture
def log(store):
    log = ParquetLog(str(store))
    for _ in range(4):
        write_rows(log, make_run_row())
    return log


def get_record_count(log):
    return StoreState(log).get_tuning_states()[0].recent_runs["run-1"][0]


def test_each_date_becomes_one_file_with_the_same_rows(log):
    for name in "ab":
        log.publish_file(
            f"runs/date=2020-01-01/{name}.parquet", convert_to_table(RunRow, [make_run_row()])
        )
    before = log.read_table("runs")
    stats = compact_log(log)[0]
    assert (stats.files_before, stats.files_after) == (6, 2)
    assert log.read_table("runs") == before
    files = log.list_files("runs")
    compact_log(log)
    assert log.list_files("runs") == files


def test_large_files_are_not_merged_and_merges_are_bounded(log, monkeypatch):
    write_rows(log, *(make_run_row() for _ in range(2000)))
    sizes = log.list_file_sizes(log.list_date_directories("runs")[0])
    min_size, largest_name = min(sizes.values()), max(sizes, key=sizes.get)
    monkeypatch.setattr(compaction, "_MAX_INPUT_BYTES", sizes[largest_name])
    monkeypatch.setattr(compaction, "_MAX_MERGED_BYTES", 2.5 * min_size)
    assert compact_log(log)[0].files_after == 3
    assert largest_name in log.list_files("runs")


def test_unreadable_files_and_a_later_releases_columns_are_kept(log, store):
    directory = log.list_date_directories("runs")[0]
    (store / directory / "bad.parquet").write_bytes(b"PAR1")
    log.publish_file(
        f"{directory}/later.parquet",
        convert_to_table(RunRow, [make_run_row()]).append_column("new", [[7]]),
    )
    compact_log(log)
    corrupt_name, merged_name = log.list_files("runs")
    assert corrupt_name.endswith("bad.parquet")
    assert pq.read_table(store / merged_name)["new"].to_pylist() == [None] * 4 + [7]


def test_nothing_is_deleted_unless_the_merged_file_reads_back(log, store, monkeypatch):
    files = log.list_files("runs")
    monkeypatch.setattr(
        log, "publish_file", lambda name, table: (store / name).write_bytes(b"PAR1")
    )
    with pytest.raises(iodc.StoreError, match="is unchanged"):
        compact_log(log)
    assert log.list_files("runs") == files


def test_undeletable_files_count_once_and_the_next_compaction_removes_them(log, monkeypatch):
    StoreState(log).save_snapshot()
    with monkeypatch.context() as patch:
        patch.setattr(log, "delete_file", lambda name: None)
        with pytest.raises(iodc.StoreError, match="cannot be deleted"):
            compact_log(log)
    assert (len(log.list_files("runs")), get_record_count(log)) == (5, 400)
    compact_log(log)
    assert len(log.read_file(*log.list_files("runs"))) == 4


@pytest.mark.parametrize(
    "count_records", [get_record_count, lambda log: 100 * len(log.read_table("runs"))]
)
def test_a_reader_misses_no_row_if_its_listed_files_are_compacted(
    log, store, monkeypatch, count_records
):
    StoreState(log).save_snapshot()
    write_rows(log, make_run_row())
    list_files = log.list_files

    def list_then_compact(table, *since):
        names = list_files(table, *since)
        compact_log(ParquetLog(str(store)))
        return names

    monkeypatch.setattr(log, "list_files", list_then_compact)
    assert count_records(log) == 500
    assert log.skipped_files == {}


def test_concurrent_writers_and_compactions_lose_no_row(log, store):
    def write_separately(rows):
        for row in rows:
            write_rows(ParquetLog(str(store)), row)

    def compact_until_writers_finish():
        while not all(writer.done() for writer in writers):
            compact_log(ParquetLog(str(store)))

    with ThreadPoolExecutor(4) as pool:
        writers = [
            pool.submit(write_separately, [make_run_row() for _ in range(40)]) for _ in range(2)
        ]
        for future in [pool.submit(compact_until_writers_finish) for _ in range(2)] + writers:
            future.result()
    assert get_record_count(log) == 8400
    compact_log(log)
    assert sum(len(log.read_file(name)) for name in log.list_files("runs")) == 84
