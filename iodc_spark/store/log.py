"""The performance log: immutable Parquet files, stored as `TABLE/date=UTC_DATE/NAME.parquet`."""

import os
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import fs

from iodc_spark.errors import StoreError
from iodc_spark.model.log_schema import FORMAT_VERSION, TABLES, Row
from iodc_spark.model.redaction import redact_text, redact_uri
from iodc_spark.store import permissions
from iodc_spark.store.schema import (
    conform_to_schema,
    convert_to_table,
    get_arrow_schema,
    validate_table,
)
from iodc_spark.system.logging_setup import warn_once

COMPACTED_PREFIX = "compacted-"  # of the name of a file that a compaction wrote
_VERSION_KEY = b"iodc.format_version"
_READER_THREAD_COUNT = 8
IO_ERRORS = (OSError, pa.ArrowException, ValueError)
# A bucket has no port, so a colon there starts a password, which must end before the first `/`.
_UNENCODED_PASSWORD = re.compile(r"(s3[an]?|gc?s):/+[^/?#@:]*:([^/?#@]*[/?#].*@|[^/?#]*@[^/?#]*@)")


def open_location(location: str) -> tuple[fs.FileSystem, str]:
    """Returns the file system and path of a local path, or of a Spark or pyarrow URI."""
    scheme, colon, rest = location.partition(":/")
    if not colon or "/" in scheme:
        return fs.LocalFileSystem(), str(Path(location).expanduser().absolute())
    if _UNENCODED_PASSWORD.match(location):
        raise ValueError(
            "the password in the URI contains one of / ? # @. Percent-encode it, as in %2F for /,"
            " or set it in the environment"
        )
    scheme = {"s3a": "s3", "s3n": "s3"}.get(scheme, scheme)
    if scheme == "file":
        return fs.LocalFileSystem(), "/" + rest.lstrip("/")
    filesystem, path = fs.FileSystem.from_uri(f"{scheme}:/{rest}")
    return filesystem, path.rstrip("/")


def _limit_s3_retries(filesystem: fs.FileSystem) -> fs.FileSystem:
    """Returns `filesystem`, with at most three attempts per request if it is S3.

    By default a request is retried for 100 s, during which the process cannot exit.
    """
    if filesystem.type_name != "s3":
        return filesystem
    # A URI cannot set retries, so the client is recreated from its parsed options.
    _, (options,) = filesystem.__reduce__()
    return fs.S3FileSystem(**options, retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=3))


class ParquetLog:
    """Reads and writes the Parquet files of a store.

    File and directory names are relative to the store's root. A failure to open the store, to list
    a directory or to write a file raises `StoreError`.
    """

    def __init__(self, location: str) -> None:
        self._location, self.name = location, redact_uri(location)
        with self._translate_errors("opened"):
            filesystem, self._root = open_location(location)
            self._filesystem = _limit_s3_retries(filesystem)
        # In an object store a write is already atomic, and a rename is a copy.
        self._uses_rename = self._filesystem.type_name not in ("s3", "gcs")
        self.skipped_files: dict[str, str] = {}  # the warning for each unreadable file, by name

    def append_rows(self, row_type: type[Row], rows: Sequence[Row]) -> None:
        """Writes `rows` to a new file in the directory of the current date."""
        now = datetime.now(UTC)
        name = f"{row_type.table}/date={now:%Y-%m-%d}/{now:%H%M%S}-{uuid.uuid4().hex[:16]}.parquet"
        self.publish_file(name, convert_to_table(row_type, rows))

    def publish_file(self, name: str, table: pa.Table) -> None:
        """Writes `table` to the file `name` atomically."""
        metadata = (table.schema.metadata or {}) | {_VERSION_KEY: str(FORMAT_VERSION)}
        buffer = pa.BufferOutputStream()
        pq.write_table(table.replace_schema_metadata(metadata), buffer, compression="zstd")
        path, data = f"{self._root}/{name}", buffer.getvalue()
        with self._translate_errors("written"):
            if self._uses_rename:
                try:
                    self._write_and_rename(path, data)
                    return
                except NotImplementedError:  # Azure without a hierarchical namespace
                    self._uses_rename = False
            self._write_file(path, data)

    def list_date_directories(self, table: str, since: str = "") -> list[str]:
        """Returns the table's date directories from the date `since` on, oldest first."""
        prefix, names = f"{table}/date=", self._list_entries(table, fs.FileType.Directory)
        return [name for name in names if name.startswith(prefix) and name >= prefix + since]

    def list_files(self, table: str, since: str = "") -> list[str]:
        """Returns the names of the table's files from the date `since` on, oldest first."""
        return [
            name
            for directory in self.list_date_directories(table, since)
            for name in self.list_file_sizes(directory)
        ]

    def list_file_sizes(self, directory: str, suffix: str = ".parquet") -> dict[str, int]:
        """Returns the size in bytes of each file in `directory`, sorted by name."""
        entries = self._list_entries(directory, fs.FileType.File)
        return {name: size for name, size in entries.items() if name.endswith(suffix)}

    def read_file(self, name: str) -> pa.Table:
        """Reads one file. Raises one of `IO_ERRORS` if it is missing, corrupt or too new."""
        with (
            self._redact_errors(),
            self._filesystem.open_input_file(f"{self._root}/{name}") as file,
        ):
            table = pq.ParquetFile(pa.BufferReader(file.read_buffer())).read(use_threads=False)
        version = int((table.schema.metadata or {}).get(_VERSION_KEY, FORMAT_VERSION))
        if version > FORMAT_VERSION:
            raise ValueError(f"it is in format {version}; upgrade iodc_spark to read it")
        return table

    def read_files(self, table: str, names: Iterable[str]) -> dict[str, pa.Table]:
        """Returns the files `names` in their stored schemas, and warns if any is unreadable.

        A file that was deleted after it was listed has been compacted, so the compacted files in
        its directory are read instead.
        """

        def try_read_file(name: str) -> pa.Table | Exception:
            try:
                return validate_table(TABLES[table], self.read_file(name))
            except IO_ERRORS as error:
                return error

        tables: dict[str, pa.Table] = {}
        attempted_names: set[str] = set()
        pending_names = list(names)
        while pending_names:
            with ThreadPoolExecutor(_READER_THREAD_COUNT) as pool:
                results = pool.map(try_read_file, pending_names)
            compacted_directories = set()
            for name, result in zip(pending_names, results, strict=True):
                self.skipped_files.pop(name, None)
                if isinstance(result, FileNotFoundError):
                    compacted_directories.add(name.rpartition("/")[0])
                elif isinstance(result, Exception):
                    self.skipped_files[name] = (
                        f"{name} in the store {self.name} is skipped: {result}"
                    )
                else:
                    tables[name] = result
            attempted_names.update(pending_names)
            pending_names = [
                name
                for directory in compacted_directories
                for name in self.list_file_sizes(directory)
                if COMPACTED_PREFIX in name and name not in attempted_names
            ]
        if self.skipped_files:
            warn_once(next(iter(self.skipped_files.values())))
        return tables

    def read_table(self, table: str) -> pa.Table:
        """Returns the table's rows in time order, without duplicates."""
        return merge_tables(TABLES[table], self.read_files(table, self.list_files(table)).values())

    def sync_file(self, name: str) -> None:
        """Flushes a local file to disk. On other file systems a completed write is durable."""
        if self._filesystem.type_name == "local":
            path = Path(self._root, name)
            for entry in (path, path.parent):
                descriptor = os.open(entry, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def delete_file(self, name: str) -> None:
        """Deletes a file. Errors are ignored: another driver may delete it earlier or later."""
        with suppress(*IO_ERRORS):
            self._filesystem.delete_file(f"{self._root}/{name}")

    def _write_file(self, path: str, data: pa.Buffer) -> None:
        with self._filesystem.open_output_stream(path) as file:
            file.write(data)

    def _write_and_rename(self, path: str, data: pa.Buffer) -> None:
        directory, _, base_name = path.rpartition("/")
        temporary_path = f"{directory}/.{base_name}.tmp"
        try:
            if self._filesystem.type_name == "local":
                permissions.create_file(Path(self._root), Path(temporary_path))
            else:
                self._filesystem.create_dir(directory)
            self._write_file(temporary_path, data)
            self._filesystem.move(temporary_path, path)
        except BaseException:
            with suppress(*IO_ERRORS):
                self._filesystem.delete_file(temporary_path)
            raise

    @contextmanager
    def _redact_errors(self) -> Iterator[None]:
        """Removes credentials from an exception in place, as callers and tracebacks print it."""
        try:
            yield
        except Exception as error:
            error.args = tuple(
                redact_text(part, self._location) if isinstance(part, str) else part
                for part in error.args
            )
            if isinstance(error, OSError) and error.strerror:
                error.strerror = redact_text(error.strerror, self._location)
            raise

    @contextmanager
    def _translate_errors(self, participle: str) -> Iterator[None]:
        """Raises `StoreError` for an I/O error. `participle` is "opened", "read" or "written"."""
        try:
            with self._redact_errors():
                yield
        except IO_ERRORS as error:
            raise StoreError(f"The store {self.name} cannot be {participle}: {error}") from None

    def _list_entries(self, directory: str, file_type: fs.FileType) -> dict[str, int]:
        """Returns the size of each entry of type `file_type` that is not hidden, sorted by name."""
        selector = fs.FileSelector(f"{self._root}/{directory}", allow_not_found=True)
        with self._translate_errors("read"):
            entries = self._filesystem.get_file_info(selector)
        if file_type == fs.FileType.File and self._filesystem.type_name != "local":
            # Azure lists a blob as empty until its writer commits it.
            entries = [entry for entry in entries if entry.size != 0]
        return {
            f"{directory}/{entry.base_name}": entry.size
            for entry in sorted(entries, key=lambda entry: entry.base_name)
            if entry.type == file_type and not entry.base_name.startswith((".", "_"))
        }


def merge_tables(row_type: type[Row], tables: Iterable[pa.Table]) -> pa.Table:
    """Concatenates `tables` in the current schema, in time order and without duplicates."""
    conformed = [
        get_arrow_schema(row_type).empty_table(),
        *(conform_to_schema(row_type, table) for table in tables),
    ]
    return deduplicate_rows(pa.concat_tables(conformed).combine_chunks())


def deduplicate_rows(table: pa.Table) -> pa.Table:
    """Returns the rows in time order, one for each id.

    Duplicates come from a write that was retried after a timeout, or from a running compaction.
    """
    indices = pc.sort_indices(table, [("time", "ascending"), ("id", "ascending")])
    ids = table["id"].take(indices)
    is_new_id = pc.not_equal(ids[1:], ids[:-1]).fill_null(True).to_numpy()
    return table.take(indices.filter(np.concatenate([[True], is_new_id])[: len(table)]))
