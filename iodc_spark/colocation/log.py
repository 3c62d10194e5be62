"""Writes and reads the log's `sharing` table."""

import socket
import uuid
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from iodc_spark.colocation.interval_stats import IntervalStats
from iodc_spark.driver.store_writer import StoreWriter
from iodc_spark.model.log_schema import SharingKind, SharingRow
from iodc_spark.model.settings import Settings
from iodc_spark.store.schema import convert_to_rows
from iodc_spark.system.users import get_user_name

# A flux row covers this fraction of the elapsed time, so a long-running controller logs few rows.
_ROW_FRACTION = 1 / 60
_MIN_ROW_SECONDS, _MAX_ROW_SECONDS = 2.0, 60.0


class SharingLogWriter:
    """Writes one command's rows in the background. A store failure causes only a warning."""

    def __init__(self, settings: Settings, command_name: str, host_class: str = "") -> None:
        self._store_writer = StoreWriter(settings) if settings.enabled else None
        self._common_columns: dict[str, Any] = {
            "run_id": uuid.uuid4().hex[:16],
            "app_name": f"iodc {command_name}",
            "user_name": get_user_name(),
            "tags": settings.tags,
            "host_name": socket.gethostname(),
            "host_class": host_class,
        }

    def add_row(self, kind: SharingKind, **columns: Any) -> SharingRow:
        """Queues a row for writing, and returns it."""
        row_id, now = uuid.uuid4().hex, datetime.now(UTC)
        row = SharingRow(id=row_id, time=now, kind=kind.value, **self._common_columns, **columns)
        if self._store_writer:
            self._store_writer.add_rows([row])
        return row

    def flush(self) -> None:
        if self._store_writer:
            self._store_writer.flush()

    def close(self) -> None:
        if self._store_writer:
            self._store_writer.close()


class FluxLogger:
    """Aggregates control cycles into `flux` rows."""

    def __init__(self, settings: Settings, service: str, job: str, target_qos: float) -> None:
        self._writer = SharingLogWriter(settings, "flux")
        self._columns = {"service": service, "job": job, "target": target_qos}
        self.total, self._pending = IntervalStats(), IntervalStats()

    def add_interval(self, stats: IntervalStats) -> None:
        """Accumulates `stats`, and logs a row once the pending interval is long enough."""
        self.total.add_interval(stats)
        self._pending.add_interval(stats)
        row_seconds = max(_ROW_FRACTION * self.total.seconds, _MIN_ROW_SECONDS)
        if self._pending.seconds >= min(row_seconds, _MAX_ROW_SECONDS):
            self._log_pending_interval()

    def close(self) -> None:
        with closing(self._writer):
            self._log_pending_interval()

    def _log_pending_interval(self) -> None:
        stats, self._pending = self._pending, IntervalStats()
        if stats.seconds:
            self._writer.add_row(
                SharingKind.FLUX,
                seconds=stats.seconds,
                qos=stats.qos,
                ratio=stats.ratio,
                **self._columns,
            )


def select_rows(sharing_table: pa.Table, *kinds: SharingKind) -> list[SharingRow]:
    """Returns the rows whose kind is one of `kinds`, in time order."""
    has_kind = pc.field("kind").isin([kind.value for kind in kinds])
    return convert_to_rows(SharingRow, sharing_table.filter(has_kind))
