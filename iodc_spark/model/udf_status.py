"""How a row of a compiled Python function ended."""

from enum import IntEnum
from typing import NamedTuple

# A row's status is 32 bits: a `RowStatus` in the low byte, and a fallback's site above it.
SITE_SHIFT = 8


class RowStatus(IntEnum):
    """Mirrors `py_status` in `native/include/iodc_python.h`. All after NULL are fallbacks."""

    VALUE = 0
    NULL = 1
    UNSUPPORTED = 2
    OVERFLOW = 3
    EXCEPTION = 4
    MEMORY = 5
    RECURSION = 6
    RESULT = 7
    MUTATION = 8
    PATTERN = 9
    SKIPPED = 10


class FallbackSite(NamedTuple):
    """An operation at which a row may fall back. It holds no literal or captured value."""

    file: str
    line: int
    operation: str  # such as "`str.split`" or "the call of `print`"
