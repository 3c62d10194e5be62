"""The driver's access to the store. A slow or broken store costs a warning, and never the job."""

import atexit
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cached_property
from typing import Protocol

from iodc_spark.model.log_schema import TABLES, Event, EventRow, Row
from iodc_spark.model.settings import Settings
from iodc_spark.store.log import ParquetLog
from iodc_spark.store.snapshot import StoreState
from iodc_spark.system.logging_setup import logger, warn_once
from iodc_spark.tuning.state import TuningState

_OTHER_KERNEL_COUNT = 20
_MAX_QUEUED_ROWS = 100_000
# These events are written promptly. They come in bursts, and the delay makes a burst one file.
_URGENT_EVENTS = (Event.PROMOTION, Event.QUARANTINE, Event.BASELINE_ONLY, Event.WRONG_RESULT)
_URGENT_DELAY_SECONDS = 5.0
_open_writers: list[StoreWriter] = []


class RowSource(Protocol):
    """A run that logs through a `StoreWriter`."""

    def flush(self, is_closing: bool = False) -> None: ...

    def log_warning(self, detail: str, is_printed: bool = False) -> None: ...


class StoreWriter:
    """Queues rows, and writes them from a background thread at each `flush_interval`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._sources: list[RowSource] = []
        self._queue: list[Row] = []
        # One of each kind: each failed write names a new file, so the texts all differ.
        self._warnings: dict[str, str] = {}
        self._logged_warning_kinds: set[str] = set()
        self._queue_lock, self._write_lock = threading.Lock(), threading.Lock()
        self._has_urgent_rows, self._is_closed = threading.Event(), threading.Event()
        self._is_unreachable = False
        threading.Thread(target=self._flush_periodically, name="iodc-flush", daemon=True).start()
        _open_writers.append(self)

    def add_source(self, source: RowSource) -> None:
        """Has `source` flushed before each write."""
        self._sources.append(source)

    def read_states(self, kernel_key: str) -> list[TuningState]:
        """Returns the stored states of a target and of recent others, or none after a fault."""

        def read_snapshot() -> list[TuningState]:
            snapshot = StoreState(self._store)
            for reason in list(self._store.skipped_files.values())[:1]:
                self._warnings.setdefault("skipped", reason)
            if snapshot.is_snapshot_due:
                snapshot.save_snapshot()
            return snapshot.get_tuning_states(kernel_key, _OTHER_KERNEL_COUNT)

        return [] if self._is_unreachable else self._call_with_timeout(read_snapshot) or []

    def add_rows(self, rows: list[Row]) -> None:
        """Queues `rows`. If the store stays down, the oldest are dropped."""
        if rows:
            with self._queue_lock:
                self._queue += rows
                del self._queue[:-_MAX_QUEUED_ROWS]
            if any(isinstance(row, EventRow) and row.kind in _URGENT_EVENTS for row in rows):
                self._has_urgent_rows.set()

    def flush(self, is_closing: bool = False) -> None:
        """Collects the rows of every source and writes them, waiting up to `store_timeout`."""
        for source in list(self._sources):
            source.flush(is_closing)
        for kind, warning in self._warnings.copy().items():
            if self._sources and kind not in self._logged_warning_kinds:
                self._logged_warning_kinds.add(kind)
                self._sources[-1].log_warning(warning, is_printed=True)
        if self._queue or self._write_lock.locked():
            self._call_with_timeout(self._write_queue)

    def close(self) -> None:
        """Writes what is left, and stops the background thread."""
        if self in _open_writers:
            _open_writers.remove(self)
            self._is_closed.set()
            self._has_urgent_rows.set()
            self.flush(is_closing=True)

    @cached_property
    def _store(self) -> ParquetLog:
        return ParquetLog(self._settings.store_location)

    def _write_queue(self) -> None:
        with self._write_lock:
            for row_type in TABLES.values():
                if rows := [row for row in list(self._queue) if isinstance(row, row_type)]:
                    self._store.append_rows(row_type, rows)
                    self._is_unreachable = False
                    written_ids = {row.id for row in rows}
                    with self._queue_lock:
                        self._queue = [row for row in self._queue if row.id not in written_ids]

    def _flush_periodically(self) -> None:
        while not self._is_closed.is_set():
            if self._has_urgent_rows.wait(self._settings.flush_interval):
                self._is_closed.wait(_URGENT_DELAY_SECONDS)
                self._has_urgent_rows.clear()
            if not self._is_closed.is_set():
                self.flush()

    def _call_with_timeout[T](self, function: Callable[[], T]) -> T | None:
        """Returns the result of `function`, or warns and returns None.

        It runs in a daemon thread, so that a hung store cannot keep the process from exiting.
        """
        future: Future[T] = Future()

        def resolve_future() -> None:
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)

        try:
            threading.Thread(target=resolve_future, name="iodc-store", daemon=True).start()
            return future.result(self._settings.store_timeout)
        except TimeoutError:
            self._is_unreachable = True
            warning = f"The store did not answer in {self._settings.store_timeout:g} s"
        except Exception as error:
            logger.debug("store fault", exc_info=True)
            warning = str(error)
        if "fault" not in self._warnings:
            warn_once(f"{warning}. The job goes on, but what it learns may not be kept.")
            self._warnings["fault"] = warning
        return None


def flush_all() -> None:
    """Writes the queued rows of every store that this process has open."""
    for writer in list(_open_writers):
        writer.flush()


@atexit.register
def close_all() -> None:
    """Closes every open writer."""
    for writer in list(_open_writers):
        writer.close()
