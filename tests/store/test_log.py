import os
import shutil
import stat
import traceback

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import iodc_spark as iodc
from iodc_spark.model.log_schema import FORMAT_VERSION, TABLES, TUNING_TABLES, RunRow
from iodc_spark.model.redaction import redact_uri
from iodc_spark.store import log as log_module
from iodc_spark.store.log import ParquetLog, open_location
from iodc_spark.store.schema import convert_to_rows, convert_to_table, get_arrow_schema
from iodc_spark.store.snapshot import StoreState
from tests.store.rows import FORMAT1_STORE, make_event_row, make_run_row, make_trial_row, write_rows


@pytest.fixture
def log(store):
    return ParquetLog(str(store))


def get_date_directory(store, table="runs"):
    return next((store / table).iterdir())


def test_rows_round_trip_in_time_order(log):
    rows = [
        make_run_row({"lanes": "8"}, tags={"team": "é\n'"}),
        make_run_row(),
        make_trial_row({"lanes": "8"}, 2.0, baseline_seconds=[0.1, 0.2]),
        make_event_row("warning", detail="reason"),
    ]
    for row in reversed(rows):
        write_rows(log, row)
    assert [
        row
        for name, row_type in TABLES.items()
        for row in convert_to_rows(row_type, log.read_table(name))
    ] == rows


def test_a_missing_store_reads_as_empty_and_is_not_created(log, store):
    assert log.read_table("runs").schema == get_arrow_schema(RunRow)
    assert len(log.read_table("runs")) == 0
    assert StoreState(log).get_tuning_states() == []
    assert not store.exists()


def test_a_repeated_write_counts_once(log):
    row = make_run_row()
    write_rows(log, row)
    write_rows(log, row, make_run_row())
    assert len(log.read_table("runs")) == 2


def test_a_file_is_published_under_its_date_with_the_format_version(log, store):
    write_rows(log, make_run_row())
    (file,) = [path for path in store.rglob("*") if path.is_file()]
    assert file.match("runs/date=????-??-??/*.parquet")
    assert pq.read_schema(file).metadata[b"iodc.format_version"] == b"%d" % FORMAT_VERSION


def write_newer_format(path):
    table = convert_to_table(RunRow, [make_run_row()])
    pq.write_table(table.replace_schema_metadata({"iodc.format_version": "99"}), path)


BAD_FILE_WRITERS = {
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(next(path.parent.iterdir()).read_bytes()[:-20]),
    "another table": lambda path: pq.write_table(pa.table({"x": [1]}), path),
    "another type": lambda path: pq.write_table(pa.table({"id": [[1]]}), path),
    "a newer format": write_newer_format,
}


@pytest.mark.parametrize("write_bad_file", BAD_FILE_WRITERS.values(), ids=BAD_FILE_WRITERS)
def test_an_unreadable_file_is_skipped_with_one_warning(log, store, caplog, write_bad_file):
    write_rows(log, make_run_row(records=7))
    write_bad_file(get_date_directory(store) / "bad.parquet")
    assert log.read_table("runs")["records"].to_pylist() == [7]
    assert StoreState(log).get_tuning_states()[0].recent_runs["run-1"][0] == 7
    assert ["bad.parquet" in message for message in caplog.messages] == [True]


def test_temporary_and_unrelated_files_are_ignored_without_a_warning(log, store, caplog):
    write_rows(log, make_run_row())
    (get_date_directory(store) / ".half.parquet.tmp").write_bytes(b"PAR1")
    (get_date_directory(store) / "_SUCCESS").touch()
    (get_date_directory(store) / "gone.parquet").symlink_to("nowhere")
    (store / "runs" / "notes.txt").touch()
    (store / "runs" / "old").mkdir()
    assert len(log.read_table("runs")) == 1
    assert caplog.messages == []


def test_columns_may_be_missing_or_new(log, store):
    write_rows(log, make_run_row())
    table = (
        convert_to_table(RunRow, [make_run_row(audits=3)])
        .drop_columns("audits")
        .append_column("new", [[1]])
    )
    pq.write_table(table, get_date_directory(store) / "other.parquet")
    assert log.read_table("runs")["audits"].to_pylist() == [0, None]
    assert [row.audits for row in convert_to_rows(RunRow, log.read_table("runs"))] == [0, 0]


def test_an_unwritable_store_raises_store_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(iodc.StoreError, match="cannot be written"):
        write_rows(ParquetLog(str(tmp_path / "file" / "store")), make_run_row())


@pytest.mark.parametrize("template", ["{}", "file://{}", "file:{}"])
def test_local_paths_accept_sparks_uri_forms(tmp_path, template):
    assert open_location(template.format(tmp_path))[1] == str(tmp_path)


def test_passwords_are_redacted_from_messages():
    assert redact_uri("s3://key:se/cr@t@bucket/iodc?token=x") == "s3://bucket/iodc"
    assert redact_uri("s3://key:secret@bucket/a?endpoint_override=http://h") == "s3://bucket/a"
    with pytest.raises(iodc.StoreError) as raised:
        ParquetLog("nothing://key:secret@bucket/iodc")
    assert "secret" not in str(raised.value)


LOOPBACK_OPTIONS = "region=us-east-1&endpoint_override=127.0.0.1:1&scheme=http"


@pytest.mark.parametrize("password", ["hun/ter", "123/hunter", "hun ter", "hun@ter", "hun?ter#"])
@pytest.mark.parametrize("scheme", ["s3a://", "s3:/", "unknown://"])
def test_passwords_are_redacted_from_tracebacks(scheme, password):
    location = f"{scheme}KEY:{password}@bucket/iodc?{LOOPBACK_OPTIONS}"
    with pytest.raises(iodc.StoreError, match="cannot be opened") as raised:
        ParquetLog(location)
    traceback_text = "".join(traceback.format_exception(raised.value.__context__, limit=0))
    assert "hun" not in traceback_text + str(raised.value)


def test_an_unencoded_password_is_rejected_with_advice_to_encode_it():
    with pytest.raises(iodc.StoreError, match=r"s3a://bucket/iodc .* Percent-encode"):
        ParquetLog(f"s3a://KEY:123/abc@bucket/iodc?{LOOPBACK_OPTIONS}")
    assert (
        ParquetLog(f"s3a://KEY:123%2Fabc@bucket/iodc?{LOOPBACK_OPTIONS}").name
        == "s3a://bucket/iodc"
    )


class FlatNamespaceHandler(fs.FSSpecHandler):
    """Local files behind the interface of an Azure account with no hierarchical namespace."""

    error = None

    def __init__(self):
        self.local = fs.LocalFileSystem()

    def get_type_name(self):
        return "abfs"

    def create_dir(self, path, recursive):
        self.local.create_dir(path)

    def delete_file(self, path):
        self.local.delete_file(path)

    def get_file_info_selector(self, selector):
        return self.local.get_file_info(selector)

    def open_input_file(self, path):
        if self.error:
            raise self.error
        return self.local.open_input_file(path)

    def open_output_stream(self, path, metadata):
        if self.error:
            raise self.error
        return self.local.open_output_stream(path)

    def move(self, source, destination):
        raise pa.ArrowNotImplementedError("FileSystem::Move() is not implemented")


@pytest.fixture
def azure_handler(store, monkeypatch):
    handler = FlatNamespaceHandler()
    monkeypatch.setattr(
        log_module, "open_location", lambda _: (fs.PyFileSystem(handler), str(store))
    )
    return handler


def test_a_filesystem_without_move_is_written_directly(azure_handler, store, caplog):
    log = ParquetLog("abfs://account/container")
    write_rows(log, make_run_row(records=1))
    write_rows(log, make_run_row(records=2))
    assert [path.suffix for path in get_date_directory(store).iterdir()] == [".parquet", ".parquet"]
    (get_date_directory(store) / "uncommitted.parquet").touch()
    assert log.read_table("runs")["records"].to_pylist() == [1, 2]
    assert caplog.messages == []


def test_a_filesystems_errors_are_redacted(azure_handler, caplog):
    log = ParquetLog("abfs://account:hun%2Fter@host/container?sv=1&sig=t0ken")
    write_rows(log, make_run_row())
    azure_handler.error = OSError(
        "failed for 'https://host/container/x?sv=1&sig=t0ken' with key hun/ter"
    )
    assert len(log.read_table("runs")) == 0
    assert caplog.messages[0].endswith("failed for 'https://host/container/x' with key ***")
    azure_handler.error = OSError(13, "signature t0ken is refused")
    with pytest.raises(iodc.StoreError, match=r"signature \*\*\* is refused"):
        write_rows(log, make_run_row())


@pytest.mark.parametrize("mode", [0o777, 0o2770, 0o1777, 0o750, 0o700], ids=oct)
@pytest.mark.parametrize("umask", [0o022, 0o077], ids=oct)
def test_new_entries_take_the_roots_permissions(log, store, mode, umask):
    store.mkdir()
    if os.geteuid() == 0:
        os.chown(store, 1234, 5678)
    store.chmod(mode)
    previous_umask = os.umask(umask)
    try:
        write_rows(log, make_run_row())
        StoreState(log).save_snapshot()
    finally:
        os.umask(previous_umask)
    entries = [(path.is_dir(), path.stat()) for path in store.rglob("*")]
    modes = {(is_directory, stat.S_IMODE(status.st_mode)) for is_directory, status in entries}
    assert modes == {(True, mode), (False, mode & 0o666)}
    owners = {(status.st_uid, status.st_gid) for _, status in entries}
    assert owners == {(store.stat().st_uid, store.stat().st_gid)}


def test_format_1_keeps_every_column_and_its_type():
    for table, row_type in TUNING_TABLES.items():
        stored_schema = pq.read_schema(next((FORMAT1_STORE / table).glob("*/*")))
        assert [
            field.name
            for field in stored_schema
            if not get_arrow_schema(row_type).field(field.name).equals(field)
        ] == []


def test_format_1_restores_the_tuning_states_of_its_runs(log, store):
    shutil.copytree(FORMAT1_STORE, store)
    states = {state.kernel: state for state in StoreState(log).get_tuning_states()}
    assert log.skipped_files == {}
    assert (states["nearest"].production["lanes"], states["nearest"].trial_count) == ("32", 8)
    assert states["nearest"].speedup == pytest.approx(10.38, abs=0.01)
    assert states["neh"].space.parameters["compiler"] == ["gcc", "clang-zig"]
    assert "rand" in states["roll"].baseline_only_reason
