"""`iodc master`: serves applications until it is stopped."""

import os
import secrets
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

from iodc_spark.cli import output
from iodc_spark.cli.commands.config import merge_properties, read_spark_defaults
from iodc_spark.driver.standalone_master import StandaloneMaster
from iodc_spark.errors import ResourceError, SettingError
from iodc_spark.model.framing import read_master_key
from iodc_spark.model.settings import SPARK_PREFIX, read_settings
from iodc_spark.store.log import ParquetLog
from iodc_spark.system.logging_setup import logger

_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}
_POLL_SECONDS = 0.5


def run_master(store: str | None, conf: dict[str, str], bind_host: str | None) -> None:
    """Listens at the `master` setting's port until SIGINT or SIGTERM, then writes the log."""
    properties = read_spark_defaults() | merge_properties(store, conf)
    settings = read_settings(properties)
    if not (settings.master and settings.master_secret_file):
        raise SettingError(
            f"Set {SPARK_PREFIX}master to the host and port to listen at, and"
            f" {SPARK_PREFIX}master_secret_file to the path of the secret, with --conf or in"
            " spark-defaults.conf."
        )
    logger.setLevel(settings.log_level)
    log_name = ParquetLog(settings.store_location).name
    _create_missing_secret(Path(settings.master_secret_file).expanduser())
    host, port = bind_host or settings.master[0], settings.master[1]
    key, is_stopped = read_master_key(settings.master_secret_file), threading.Event()
    try:
        master = StandaloneMaster(properties, host, port, key)
    except OSError as error:
        raise ResourceError(
            f"The master cannot listen at {host}:{port}: {error.strerror}. If another address"
            " forwards to this host, give this host's own with --bind."
        ) from None
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: is_stopped.set())
    output.print_hint(f"Listening at {host}:{port}, with the store {log_name}.")
    try:
        while not is_stopped.is_set():
            time.sleep(_POLL_SECONDS)
            master.write_idle_applications()
    finally:
        master.close()


def _create_missing_secret(path: Path) -> None:
    def open_privately(name: str, flags: int) -> int:
        return os.open(name, flags, 0o600)

    with suppress(FileExistsError), open(path, "x", opener=open_privately) as file:
        file.write(f"{secrets.token_hex(32)}\n")
        output.print_hint(f"Wrote a new secret to {path}. Copy it to that path on each executor.")
