"""The errors by which the Python front end refuses a function, or a path through one."""

from iodc_spark.errors import IodcError
from iodc_spark.model.udf_status import FallbackSite, RowStatus


class UnsupportedFunctionError(IodcError):
    """A function stays in the interpreter. The text has no literal or captured value."""

    def __init__(self, reason: str, site: FallbackSite) -> None:
        super().__init__(reason, site)
        self.reason, self.site = reason, site

    def __str__(self) -> str:
        return self.reason


class UnsupportedPathError(Exception):
    """Rows that reach the current instruction fall back. `operation` names what is not modeled."""

    def __init__(self, operation: str, status: RowStatus = RowStatus.UNSUPPORTED) -> None:
        self.operation, self.status = operation, status
