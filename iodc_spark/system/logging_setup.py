"""The package's logger."""

import logging
from functools import lru_cache

logger = logging.getLogger("iodc_spark")


class _FallbackHandler(logging.Handler):
    """Prints to stderr, unless the application has set up logging and will print the record."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.getLogger().handlers and logging.lastResort:
            line = logging.makeLogRecord({"msg": f"{record.levelname} iodc: {record.getMessage()}"})
            logging.lastResort.emit(line)


logger.addHandler(_FallbackHandler())


@lru_cache(maxsize=1024)
def warn_once(message: str) -> None:
    """Logs `message` as a warning, unless this process has recently logged it."""
    logger.warning(message)
