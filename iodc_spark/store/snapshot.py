"""Rebuilds the tuning states from the log, starting at the latest snapshot."""

import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgspec
import pyarrow as pa
from msgspec import Struct

from iodc_spark.errors import StoreError
from iodc_spark.model.combination import compute_digest
from iodc_spark.model.log_schema import TUNING_TABLES, Row
from iodc_spark.store.log import COMPACTED_PREFIX, IO_ERRORS, ParquetLog, merge_tables
from iodc_spark.store.schema import convert_to_rows
from iodc_spark.tuning.state import CombinationStats, RegionState, TuningState

SNAPSHOT_DIRECTORY = "_snapshots"
_SNAPSHOT_AFTER_FILES, _SNAPSHOT_AFTER_ROWS = 24, 1000
_COVERAGE_KEY = b"iodc.coverage"
# A file goes under the date of its write, so older directories get no new rows and are not listed.
_OPEN_DAYS = 2
# Releases that share a store may have different state fields, and ignore each other's snapshots.
_SCHEMA_ID = compute_digest(
    *(struct.__struct_encode_fields__ for struct in (TuningState, CombinationStats, RegionState))
)


class _SnapshotCoverage(Struct):
    """The log files whose rows a snapshot includes."""

    since: str = ""  # every file of an earlier date is included
    files: list[str] = []  # the included files of that date or later
    schema_id: str = msgspec.field(default="", name="shape")


class StoreState:
    """The tuning state of each kernel and host class: a snapshot plus the rows written since."""

    def __init__(self, log: ParquetLog) -> None:
        self._log = log
        # By kernel key and host class, in order of last update. A state from the snapshot stays
        # encoded until it is needed.
        self._states: dict[tuple[str, str], TuningState | bytes] = {}
        self._coverage = _SnapshotCoverage()
        self._snapshot_names = list(log.list_file_sizes(SNAPSHOT_DIRECTORY, ".snapshot"))
        has_snapshot = self._restore_snapshot()
        listed_names, new_files = self._read_uncovered_files()
        if has_snapshot and any(COMPACTED_PREFIX in name for name in new_files):
            # The snapshot includes an unknown subset of a compacted file's rows, so discard it.
            self._states, self._coverage = {}, _SnapshotCoverage()
            listed_names, new_files = self._read_uncovered_files()
        row_count = self._apply_rows(new_files)
        self._coverage.files = [*listed_names.intersection(self._coverage.files), *new_files]
        self.is_snapshot_due = (
            len(new_files) >= _SNAPSHOT_AFTER_FILES or row_count >= _SNAPSHOT_AFTER_ROWS
        )

    def get_tuning_states(
        self, kernel_key: str | None = None, max_other_count: int = 0
    ) -> list[TuningState]:
        """Returns the tuning states, most recently updated first.

        With `kernel_key`, returns that kernel's, then up to `max_other_count` of other kernels.
        """
        keys = list(reversed(self._states))
        if kernel_key is not None:
            other_keys = [key for key in keys if key[0] != kernel_key][:max_other_count]
            keys = [key for key in keys if key[0] == kernel_key] + other_keys
        return [self._get_or_create_state(key) for key in keys]

    def save_snapshot(self) -> None:
        """Writes a snapshot. It is only a cache of the log, so a failed write is ignored."""
        now = datetime.now(UTC)
        # An unreadable file must be retried, so its date must still be listed.
        dates = [
            f"{now - timedelta(_OPEN_DAYS):%Y-%m-%d}",
            *map(_parse_date, self._log.skipped_files),
        ]
        since = max(min(dates), self._coverage.since)
        names = [name for name in self._coverage.files if _parse_date(name) >= since]
        table = pa.table(
            {
                "kernel_key": [kernel_key for kernel_key, _ in self._states],
                "host_class": [host_class for _, host_class in self._states],
                "knowledge": [
                    state if isinstance(state, bytes) else msgspec.json.encode(state)
                    for state in self._states.values()
                ],
            },
            metadata={
                _COVERAGE_KEY: msgspec.json.encode(_SnapshotCoverage(since, names, _SCHEMA_ID))
            },
        )
        with suppress(StoreError):
            name = f"{SNAPSHOT_DIRECTORY}/{now:%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:8]}.snapshot"
            self._log.publish_file(name, table)
            for old_name in self._snapshot_names[:-1]:  # a reader may have just listed the last one
                self._log.delete_file(old_name)

    def _read_uncovered_files(self) -> tuple[set[str], dict[str, pa.Table]]:
        """Returns the file names from `coverage.since` on, and the files not in the snapshot."""
        covered_names = set(self._coverage.files)
        listings = {
            table: self._log.list_files(table, self._coverage.since) for table in TUNING_TABLES
        }
        files: dict[str, pa.Table] = {}
        for table, names in listings.items():
            files |= self._log.read_files(table, (n for n in names if n not in covered_names))
        return {name for names in listings.values() for name in names}, files

    def _restore_snapshot(self) -> bool:
        """Loads the latest readable snapshot with this schema. Returns whether there was one."""
        for name in reversed(self._snapshot_names):
            with suppress(*IO_ERRORS, KeyError, msgspec.DecodeError):
                table = self._log.read_file(name)
                coverage = msgspec.json.decode(
                    table.schema.metadata[_COVERAGE_KEY], type=_SnapshotCoverage
                )
                if coverage.schema_id != _SCHEMA_ID:
                    continue
                kernel_keys, host_classes, states = (column.to_pylist() for column in table.columns)
                keys = zip(kernel_keys, host_classes, strict=True)
                self._states, self._coverage = dict(zip(keys, states, strict=True)), coverage
                return True
        return False

    def _apply_rows(self, files: dict[str, pa.Table]) -> int:
        """Applies the rows of `files` to the states in time order. Returns the row count."""
        rows: list[Row] = [
            row
            for table, row_type in TUNING_TABLES.items()
            if (tables := [files[name] for name in files if name.startswith(f"{table}/")])
            for row in convert_to_rows(row_type, merge_tables(row_type, tables))
        ]
        for row in sorted(rows, key=lambda row: (row.time, row.id)):
            key = row.kernel_key, row.host_class
            state = self._get_or_create_state(key)
            with suppress(msgspec.DecodeError, ValueError):  # skip a malformed row
                state.apply_row(row)
            self._states[key] = self._states.pop(key)  # move to the end
        return len(rows)

    def _get_or_create_state(self, key: tuple[str, str]) -> TuningState:
        state = self._states.get(key) or TuningState()
        if isinstance(state, bytes):
            state = msgspec.json.decode(state, type=TuningState)
        self._states[key] = state
        return state


def _parse_date(file_name: str) -> str:
    return file_name.split("/")[1].removeprefix("date=")
