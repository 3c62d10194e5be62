"""What the master and the log know of a tuning target, whatever its kind."""

from dataclasses import dataclass, field
from enum import StrEnum

from iodc_spark.model.fallbacks import SourceLines


class TargetKind(StrEnum):
    """The kinds of code that can be tuned. A value is the noun that messages use."""

    KERNEL = "kernel"
    PROGRAM = "program"


@dataclass(frozen=True)
class TargetInfo:
    """Identifies a target to the master. It holds no records or constants."""

    kind: TargetKind
    name: str
    key: str  # the log's `kernel_key`
    source_json: str  # the detail of the `kernel` event
    baseline_only_reason: str = ""  # if set, no other build may run
    source_lines: SourceLines = field(default_factory=dict)  # of a Python UDF
    is_discovered: bool = False  # a Python UDF that the hook found
