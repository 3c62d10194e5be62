"""The messages between the master and its workers: a Plan to a worker, a Report to the master."""

import re
from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct, field

from iodc_spark.model.combination import Combination, SearchSpace
from iodc_spark.model.fallbacks import FallbackCount
from iodc_spark.model.log_schema import CoRunCounter
from iodc_spark.model.target import TargetInfo, TargetKind

Choices = dict[str, str]  # a Combination in its flat form

# A worker drops a request that it has not started in this time, and the master may reassign it.
REQUEST_LEASE_SECONDS = 3.0
# The detail of a `timeout` verdict that was caused by `compile_timeout`. Stored rows match it.
COMPILE_TIMEOUT_DETAIL = "the compiler did not finish in time"
# Matches compiler errors that the host's files or processes caused, not the code.
TRANSIENT_FAULT = re.compile(
    r"no such file or directory|file not found|input/output error|stale file handle"
    r"|permission denied|read-only file system|too many open files|text file busy|file truncated"
    r"|signal SIG(TERM|INT|HUP|BUS|XFSZ|XCPU)|(terminated|interrupt|hangup) signal",
    re.IGNORECASE,
)


class Verdict(StrEnum):
    """The outcome of a trial, or of a failure in production."""

    TIMED = "timed"  # the outputs match the baseline's, and there are timings
    DUPLICATE = "duplicate"  # the same binary as a combination that has been timed
    NO_LANES = "no_lanes"  # the kernel cannot be vectorized
    REJECTED = "rejected"  # a compile error, or a fused instruction that the source lacks
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    MISMATCH = "mismatch"
    UNSAFE = "unsafe"  # the source is faulty, so only the baseline may run
    RESOURCE = "resource"  # a fault of the host, not of the combination
    INCONCLUSIVE = "inconclusive"
    STOPPED = "stopped"  # the trial used all of its reserved time


class HotRegion(Struct, frozen=True):
    """A hot part of the code. The detail of a `regions` event is a list of these."""

    name: str
    share: float  # of the baseline's time
    features: list[float] = []  # the feature vector for clustering
    is_stage: bool = field(default=False, name="leg")  # of loop fission


class TrialRequest(Struct, frozen=True):
    """Asks a worker to build `choices`, and to time it against `incumbent` and the baseline."""

    id: str
    choices: Choices
    incumbent: Choices
    binaries: dict[str, str] = {}  # combination ids, by the hash of each binary already timed
    is_sanitized: bool = False  # the target has passed the sanitizer in this run
    find_regions: bool = False
    # Under loop fission, each stage is timed against the same stage of this build.
    reference_combination: Choices = {}
    reference_speedups: list[float] = []  # of each of its stages, over the baseline
    reserved_seconds: float | None = None  # the trial is stopped after this; None under `tune`
    amortization_seconds: float = 0.0  # the kernel time that a winner would shorten
    must_verify: bool = False  # on synthetic records, even if the candidate does not win


class TrialResult(Struct, frozen=True):
    """The result of a TrialRequest. Each list of seconds has one entry per slice of the sample.

    Fields that have the name of a TrialRow column are copied to it. Programs store results in
    their state directories.
    """

    id: str
    request_id: str = field(name="order")
    choices: Choices
    incumbent: Choices
    verdict: Verdict
    detail: str = ""
    binary: str = ""
    records: int = 0
    baseline_seconds: list[float] = []
    incumbent_seconds: list[float] = []
    candidate_seconds: list[float] = []
    compile_seconds: float = 0.0
    cost_seconds: float = 0.0
    is_sanitized: bool = field(default=False, name="vetted")
    notes: list[str] = []  # the parts of a SIMD build that were scalarized
    regions: list[HotRegion] | None = None  # if the request had `find_regions`
    region_speedups: list[float] = []  # of a hybrid's regions, then of any remaining code
    failed_region: str = ""  # the region of a hybrid that could not be built


class BuildFailure(Struct, frozen=True):
    """A production build that could not be compiled, crashed, hung or failed an audit."""

    id: str
    choices: Choices
    verdict: Verdict
    detail: str


class BuildUsage(Struct):
    """A worker's cumulative counters for one production build. They are RunRow's columns."""

    choices: Choices
    binary: str = ""
    records: int = 0
    task_seconds: float = 0.0  # without tuning
    kernel_seconds: float = 0.0
    saved_seconds: float = 0.0  # CPU time
    saved_error_seconds: float = 0.0
    overhead_seconds: float = 0.0  # compiling it, auditing it, and sending reports
    audits: int = 0
    audit_baseline_seconds: float = 0.0
    audit_production_seconds: float = 0.0
    paused_seconds: float = 0.0
    corun_records: CoRunCounter = CoRunCounter()
    corun_seconds: CoRunCounter = CoRunCounter()
    kernel_cpu_seconds: float = 0.0
    interpreted_records: int = 0
    interpreter_seconds: float = 0.0
    native_saved_seconds: float = 0.0
    interpreter_cpu_seconds: float = 0.0
    memoized_records: int = 0
    memoized_saved_seconds: float = 0.0


USAGE_COUNTERS = BuildUsage.__struct_fields__[2:]


class UdfProgress(Struct, frozen=True):
    """The part of a report that only a Python UDF has. The counts are cumulative."""

    input_types: str
    native_records: int = 0  # those that have been released
    fallbacks: list[FallbackCount] = []
    awaits_compile: bool = False  # so the worker needs a forecast


class RunRequest(Struct, frozen=True):
    """Asks a master to open a run that it does not know. It has the fields of a `TargetInfo`."""

    app_id: str
    app_name: str
    user_name: str
    conf: dict[str, str]  # from `select_job_conf`
    kind: TargetKind
    name: str
    key: str
    source_json: str
    baseline_only_reason: str = ""
    source_lines: list[tuple[str, int, str]] = []
    is_discovered: bool = False
    build_seconds: float = 0.0  # of a program's baseline

    @classmethod
    def from_target(
        cls, target: TargetInfo, app_id: str, app_name: str, user_name: str, conf: dict[str, str]
    ) -> RunRequest:
        lines = [(*location, text) for location, text in target.source_lines.items()]
        identity = target.kind, target.name, target.key, target.source_json
        details = target.baseline_only_reason, lines, target.is_discovered
        return cls(app_id, app_name, user_name, conf, *identity, *details)

    def create_target(self) -> TargetInfo:
        lines = {(file, number): text for file, number, text in self.source_lines}
        identity = self.kind, self.name, self.key, self.source_json
        return TargetInfo(*identity, self.baseline_only_reason, lines, self.is_discovered)


class Report(Struct, frozen=True):
    """A worker's cumulative totals, so a repeated or late report changes nothing."""

    run: str
    sender: str
    sequence: int
    host_class: str
    executor: str
    stage: int = 0
    stage_records: int = 0  # the size of the whole stage's input, or 0 if unknown
    current_task_records: int = 0
    finished_task_count: int = 0
    accepts_trial: bool = False  # the worker would start a trial immediately
    active_request_id: str = ""  # of the trial that it is starting
    is_retry: bool = False  # the task is a retry or a speculative copy
    usage: list[BuildUsage] = []
    trials: list[TrialResult] = []
    build_failures: list[BuildFailure] = []
    space: SearchSpace | None = None  # sent only while the plan has another `space_id`
    host: str = ""  # a description of the host class, sent with `space`
    listener_error: str = ""  # why the listener is unreachable
    baseline_compile_seconds: float = 0.0  # CPU time, sent with `space`
    origin: str = ""  # the `origin` column of the resulting rows, if it varies within the run
    udf: UdfProgress | None = None
    counted_run_id: str = ""  # the `Plan.run_id` of the latest response
    run_request: RunRequest | None = None


class Production(Struct, frozen=True):
    """The build that the workers of one host class should run."""

    choices: Choices = {}
    speedup: float = 1.0
    record_seconds: float = 0.0  # on the baseline
    space_id: str = ""
    # One for each of the first partitions, in case the listener is unreachable.
    preassigned_trials: list[TrialRequest] = []
    earlier_runs: list[str] = []  # the latest runs that used it, to report if it fails an audit
    compile_seconds: float = 0.0  # the cost for a host that lacks the build
    interpreter_only_reason: str = ""  # why a Python UDF must not run natively


class WorkForecast(Struct, frozen=True):
    """The records that are left for each executor, while `stage` runs."""

    stage: int
    records: float
    is_known: bool  # else it is a lower bound


class Plan(Struct, frozen=True):
    """The master's instructions to a worker."""

    version: int = 0  # negative if the run is not open yet
    productions: dict[str, Production] = {}  # by host class
    trial_request: TrialRequest | None = None
    stage_failures: dict[int, str] = {}  # an error for each stage that output incorrect rows
    poll_seconds: float = 1.0
    forecast: WorkForecast | None = None
    run_id: str = ""  # as logged
    is_run_unknown: bool = False  # so the report needs a `run_request`


def format_wrong_result_error(
    kind: TargetKind, name: str, combination: Combination, reason: str, earlier_runs: Sequence[str]
) -> str:
    """Returns the job's error for a build that failed an audit."""
    runs = f" The latest runs that used it: {', '.join(earlier_runs)}." if earlier_runs else ""
    if not combination:  # only a Python UDF has a reference other than the baseline
        return (
            f"{kind} {name}: {reason}, after native rows had been released. Discard this job's"
            " output and run it again; the function will be interpreted."
        )
    return (
        f"{kind} {name}: build {combination.id} ({combination}) disagreed with the baseline in"
        f" an audit ({reason}), after rows from it had been released. Discard this job's output"
        f" and run it again; the build will not be used.{runs} The `runs` table lists all that used"
        f" it, under combination_id '{combination.id}'."
    )


def get_sortable_row_count(record_seconds: float, duration_scale: float = 1.0) -> int:
    """Returns the slice size for timing a SIMD build that sorts rows by length.

    Sorting helps little on a few rows, where such a build measures up to 50% too slow.
    """
    return min(int(0.025 * duration_scale / max(record_seconds, 1e-10)), 1024) // 64 * 64


def get_sample_shape(
    record_seconds: float, lane_count: int, duration_scale: float = 1.0, sorts_rows: bool = False
) -> tuple[int, int]:
    """Returns the number of rows in each slice of a trial's sample, and the number of slices."""
    record_seconds = max(record_seconds, 1e-10)
    sample_seconds = 0.05 * duration_scale
    row_count = max(int(0.003 * duration_scale / record_seconds), 1)
    row_multiple = max(lane_count, 64) if record_seconds < 2e-4 else lane_count
    row_count = min(-(-row_count // row_multiple) * row_multiple, 1 << 16)
    slice_count = min(max(int(sample_seconds / (row_count * record_seconds)), 3), 10)
    sortable_count = get_sortable_row_count(record_seconds, duration_scale)
    if sorts_rows and sortable_count > row_count:
        max_slice_count = max(int(sample_seconds / (sortable_count * record_seconds)), 5)
        return sortable_count, min(slice_count, max_slice_count)
    return row_count, slice_count
