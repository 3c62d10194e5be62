"""Why rows of a Python UDF ran in the interpreter, as workers report it and the log stores it."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct


class FallbackReason(StrEnum):
    """The first members are the lowercase names of `RowStatus`. The others cover whole batches."""

    UNSUPPORTED = "unsupported"
    OVERFLOW = "overflow"
    EXCEPTION = "exception"
    MEMORY = "memory"
    RECURSION = "recursion"
    RESULT = "result"
    MUTATION = "mutation"
    PATTERN = "pattern"
    NOT_COMPILED = "not_compiled"
    LOG_ONLY = "log_only"
    DEFERRED = "deferred"
    SUSPENDED = "suspended"
    TIMEOUT = "timeout"
    FAULT = "fault"


_DESCRIPTIONS: dict[str, str] = {
    FallbackReason.UNSUPPORTED: "an operation that is not compiled",
    FallbackReason.OVERFLOW: "an integer overflow",
    FallbackReason.EXCEPTION: "an uncaught exception",
    FallbackReason.MEMORY: "the memory limit of a row",
    FallbackReason.RECURSION: "the recursion limit",
    FallbackReason.RESULT: "a result that Spark coerces or rejects",
    FallbackReason.MUTATION: "a change to a captured value",
    FallbackReason.PATTERN: "a regular expression that was not compiled yet",
    FallbackReason.NOT_COMPILED: "not compiled",
    FallbackReason.LOG_ONLY: "it would compile, but spark.iodc.udfs is `log`",
    FallbackReason.DEFERRED: "compiling did not pay yet, or was in progress",
    FallbackReason.SUSPENDED: "native code was suspended, because it was no faster",
    FallbackReason.TIMEOUT: "native code timed out",
    FallbackReason.FAULT: "native code is disabled",
}


class Fallback(Struct, frozen=True, omit_defaults=True):
    """A reason, and the Python line to which it applies. It holds no literal or captured value."""

    reason: str  # a `FallbackReason`
    detail: str = ""  # the operation, or why the function is not compiled
    file: str = ""
    line: int = 0

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}" if self.line else ""

    @property
    def description(self) -> str:
        return ": ".join(filter(None, [_DESCRIPTIONS.get(self.reason, self.reason), self.detail]))

    def __str__(self) -> str:
        return self.description + (f" ({self.location})" if self.line else "")


class FallbackCount(Struct, frozen=True, omit_defaults=True):
    """The detail of a `fallbacks` event is a list of these."""

    fallback: Fallback
    records: int
    source: str = ""  # the text of the line, if the function's source is logged


# The text of each line of a function and its callees, by file name and line number.
type SourceLines = Mapping[tuple[str, int], str]
