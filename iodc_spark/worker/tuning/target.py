"""`TuningTarget`: what the trial runner needs from each kind of code that it tunes."""

import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.errors import CompileError, ReservationSpentError, ResourceError
from iodc_spark.model.combination import Combination, SearchSpace
from iodc_spark.model.messages import (
    COMPILE_TIMEOUT_DETAIL,
    TRANSIENT_FAULT,
    BuildUsage,
    HotRegion,
    TrialRequest,
    Verdict,
)
from iodc_spark.model.settings import Settings
from iodc_spark.system import subprocess_runner
lazy from iodc_spark.toolchain import elf  # too heavy for tasks in which nothing goes wrong

_MAX_DETAIL_LENGTH = 1000


class TrialError(Exception):
    """Ends a trial or an audit with a verdict other than `timed`."""

    def __init__(self, verdict: Verdict, detail: str) -> None:
        self.verdict, self.detail = verdict, subprocess_runner.replace_surrogates(detail)


class IncumbentError(TrialError):
    """The verdict is on the production build, which failed on an input that was new to it."""


def to_trial_error(error: Exception) -> TrialError:
    """Returns the verdict for any exception, since tuning must never fail a job."""
    detail = str(error)[:_MAX_DETAIL_LENGTH]
    match error:
        case TrialError():
            return error
        case VectorizationError():
            return TrialError(Verdict.NO_LANES, str(error))
        case ReservationSpentError():
            return TrialError(Verdict.STOPPED, detail)
        case CompileError() if TRANSIENT_FAULT.search(str(error)):
            return TrialError(Verdict.RESOURCE, detail)
        case CompileError():
            return TrialError(Verdict.REJECTED, detail)
        case subprocess.TimeoutExpired():
            return TrialError(Verdict.TIMEOUT, COMPILE_TIMEOUT_DETAIL)
        case ResourceError() | OSError() | MemoryError():
            return TrialError(Verdict.RESOURCE, detail or "there is not enough memory")
    return TrialError(Verdict.REJECTED, f"internal error: {error!r}"[:_MAX_DETAIL_LENGTH])


def create_sanitizer_error(sanitized: Path, address: int) -> TrialError:
    """Returns the verdict on a sanitized build that trapped at `address`, or at 0 if unknown."""
    line = elf.ElfReader(sanitized).find_source_line(address) if address else None
    location = line or "a line that is not known"
    return TrialError(Verdict.UNSAFE, f"the sanitizer found undefined behaviour at {location}")


class TargetBuild(Protocol):
    """The result of compiling one combination."""

    @property
    def binary(self) -> str:
        """A hash that is equal only for builds that run identically."""


class TrialBuilds[B](NamedTuple):
    """The builds that one trial compares."""

    baseline: B
    incumbent: B  # the baseline, if there is no production build
    candidate: B


@dataclass
class Measurement:
    """Paired timings: the three lists have one element for each slice of the sample."""

    baseline_seconds: list[float]
    incumbent_seconds: list[float]
    candidate_seconds: list[float]
    record_count: int  # in each slice


class AuditResult(NamedTuple):
    """The times of an audit in which production gave the baseline's results."""

    baseline_seconds: float
    production_seconds: float
    is_representative: bool = True  # of the speedup; a build's first call is not

    def add_to(self, usage: BuildUsage) -> None:
        """Adds this audit to the totals that the master receives."""
        usage.audits += 1
        if self.is_representative:
            usage.audit_baseline_seconds += self.baseline_seconds
            usage.audit_production_seconds += self.production_seconds


class TuningTarget[B: TargetBuild, M: Measurement](Protocol):
    """A kernel or a program, together with the input on which its builds are tried.

    A method reports a fault by raising any exception; `to_trial_error` gives it a verdict.
    """

    space: SearchSpace
    settings: Settings
    child_memory_bytes: int | None = None  # limits each compiler that a trial starts

    def read_clock(self) -> float:
        """Returns the clock, in seconds, by which the cost of a trial is measured."""
        return subprocess_runner.read_clock()

    def build_combination(self, combination: Combination) -> B:
        """Returns the build of `combination`, from the cache if it is there."""

    def measure_builds(self, request: TrialRequest, builds: TrialBuilds[B]) -> M:
        """Times the builds in turn, and checks that they give the baseline's results."""

    def verify_candidate(
        self, request: TrialRequest, builds: TrialBuilds[B], measurement: M, is_faster: bool
    ) -> bool:
        """Runs the checks that only a faster build is worth. Returns whether they have run."""

    def measure_regions(
        self, request: TrialRequest, builds: TrialBuilds[B], measurement: M
    ) -> list[float]:
        """Returns the speedup of each region of a hybrid candidate."""

    def find_regions(self) -> list[HotRegion]:
        """Profiles the baseline, and returns the hot regions that can be tuned separately."""

    def check_outputs(self, combination: Combination) -> None:
        """Raises a `TrialError` if a build differs from the baseline on any of the input."""

    def get_build_notes(self, build: B) -> list[str]:
        """Returns the compiler's remarks on `build`, for the log."""
        return []

    def record_duplicate(self, builds: TrialBuilds[B]) -> None:
        """Called when the candidate has the same machine code as the incumbent."""
        return
