"""Writes programs' pending runs to the store, so that whoever reads it sees the latest."""

from contextlib import suppress

from iodc_spark.errors import IodcError
from iodc_spark.model.settings import Settings
from iodc_spark.programs.state_directory import find_state_directories
from iodc_spark.store.log import ParquetLog
from iodc_spark.toolchain.build_cache import find_scratch_directory
lazy from iodc_spark.programs import background_tuner  # slow to import, and seldom needed


def flush_pending_runs(log: ParquetLog, settings: Settings) -> None:
    """Adds to `log` the runs that are still in this host's journals."""
    with suppress(IodcError):  # a host that can build nothing can still read a store
        scratch = find_scratch_directory(settings.scratch)
        if any(directory.has_pending_runs for directory in find_state_directories(scratch)):
            background_tuner.log_pending_runs(scratch, log.name)
