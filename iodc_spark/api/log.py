"""`iodc.read_log`: reads the performance log from Python."""

import os

import pyarrow as pa

from iodc_spark.api.kernel import read_current_settings
from iodc_spark.driver.store_writer import flush_all
from iodc_spark.errors import StoreError
from iodc_spark.model.log_schema import TABLES
from iodc_spark.programs import backlog
from iodc_spark.store.log import ParquetLog


def read_log(table: str, store: str | os.PathLike[str] | None = None) -> pa.Table:
    """Returns a table of the performance log, including this process's pending rows.

    Args:
        table: `runs`, `trials`, `events` or `sharing`.
        store: the store's directory or URI. By default, the one in the current settings.

    Raises:
        StoreError: `table` is unknown, or the store cannot be read.
    """
    if table not in TABLES:
        raise StoreError(f"The log has no table {table!r}. It has {', '.join(TABLES)}.")
    return open_current_log(store).read_table(table)


def open_current_log(store: str | os.PathLike[str] | None) -> ParquetLog:
    """Returns the log at `store`, after flushing this process's and this host's pending rows."""
    flush_all()
    settings = read_current_settings()
    log = ParquetLog(os.fspath(store or settings.store_location))
    backlog.flush_pending_runs(log, settings)
    return log
