"""The rows of the performance log. Columns may be added, but never changed or removed."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, ClassVar

from msgspec import Meta, Struct

FORMAT_VERSION = 1
# The `host_class` of a Python UDF's rows from workers that have not needed a compiler for it.
INTERPRETER_HOST_CLASS = "interpreter"
PICKLED_SUFFIX = " (pickled)"  # of the input types of a UDF that Spark does not pass as Arrow


class CoRunCounter(Struct, frozen=True):
    """A total for each set of co-running kernels. It supports `+` and `-`, like a scalar total."""

    by_corunners: dict[str, float] = {}

    def __add__(self, other: CoRunCounter) -> CoRunCounter:
        left, right = self.by_corunners, other.by_corunners
        sums = {name: left.get(name, 0.0) + right.get(name, 0.0) for name in left | right}
        return CoRunCounter({name: total for name, total in sums.items() if total})

    def __sub__(self, other: CoRunCounter) -> CoRunCounter:
        return self + CoRunCounter({name: -total for name, total in other.by_corunners.items()})


class Origin(StrEnum):
    """The values of the `origin` column."""

    JOB = "job"  # a Spark application
    RUN = "run"  # `Kernel.run`, or a served program
    TUNE = "tune"  # `Kernel.tune`, `iodc tune` or `iodc replay --tune`


class Row(Struct, kw_only=True):
    """The columns that every table has."""

    table: ClassVar[str]

    id: Annotated[str, Meta(description="Unique to the row.")]
    time: Annotated[datetime, Meta(description="When the driver created the row, in UTC.")]
    format_version: Annotated[int, Meta(description="The version of the store's format.")] = (
        FORMAT_VERSION
    )
    run_id: Annotated[str, Meta(description="Identifies one kernel in one application.")] = ""
    app_id: Annotated[str, Meta(description="Spark's application id; empty outside Spark.")] = ""
    app_name: Annotated[str, Meta(description="The application's or script's name.")] = ""
    user_name: Annotated[str, Meta(description="The user who ran the driver.")] = ""
    tags: Annotated[dict[str, str], Meta(description="The `tags` setting.")] = {}
    kernel: Annotated[str, Meta(description="The function's name.")] = ""
    kernel_key: Annotated[
        str, Meta(description="A hash of its source and its constants' sizes.")
    ] = ""
    host_class: Annotated[str, Meta(description="A hash of CPU features, compilers and libc.")] = ""
    combination_id: Annotated[str, Meta(description="A hash of `combination`, or `baseline`.")] = ""
    combination: Annotated[
        dict[str, str], Meta(description="The values that differ from the baseline's.")
    ] = {}
    origin: Annotated[str, Meta(description="`job`, `run` or `tune`; empty if unknown.")] = ""


class RunRow(Row, kw_only=True):
    """The work of one build in one run since its previous row, so columns can be summed."""

    table: ClassVar[str] = "runs"

    binary: Annotated[str, Meta(description="A hash of the machine code last used.")] = ""
    records: Annotated[int, Meta(description="Records passed to the kernel.")] = 0
    task_seconds: Annotated[
        float, Meta(description="Task time, with data movement, without tuning.")
    ] = 0.0
    kernel_seconds: Annotated[float, Meta(description="The part of it spent in the kernel.")] = 0.0
    saved_seconds: Annotated[
        float,
        Meta(
            description="CPU time saved against the baseline, or against the interpreter for a"
            " Python UDF, before tuning costs."
        ),
    ] = 0.0
    saved_error_seconds: Annotated[
        float, Meta(description="The standard error of that estimate.")
    ] = 0.0
    tuning_seconds: Annotated[
        float, Meta(description="Task time spent on trials and overhead.")
    ] = 0.0
    overhead_seconds: Annotated[
        float, Meta(description="The part for audits, rebuilds and reports.")
    ] = 0.0
    audits: Annotated[
        int, Meta(description="The number of checks of production against the baseline.")
    ] = 0
    audit_baseline_seconds: Annotated[
        float, Meta(description="The baseline's CPU time in audits.")
    ] = 0.0
    audit_production_seconds: Annotated[
        float, Meta(description="Production's CPU time in audits.")
    ] = 0.0
    allowance_seconds: Annotated[
        float, Meta(description="The change in the savings account's balance.")
    ] = 0.0
    paused_seconds: Annotated[
        float, Meta(description="Time paused by flux; no other column includes it.")
    ] = 0.0
    corun_records: Annotated[
        dict[str, float], Meta(description="With `dmi`: records, by co-runners.")
    ] = {}
    corun_seconds: Annotated[
        dict[str, float], Meta(description="With `dmi`: kernel time, by co-runners.")
    ] = {}
    kernel_cpu_seconds: Annotated[float, Meta(description="The CPU time in `kernel_seconds`.")] = (
        0.0
    )
    tuning_cpu_seconds: Annotated[
        float, Meta(description="The CPU time in `tuning_seconds`, estimated.")
    ] = 0.0
    interpreted_records: Annotated[
        int, Meta(description="For a Python UDF: the part of `records` that the interpreter ran.")
    ] = 0
    interpreter_seconds: Annotated[
        float, Meta(description="Task time spent on them, which `kernel_seconds` excludes.")
    ] = 0.0
    native_saved_seconds: Annotated[
        float, Meta(description="The part of `saved_seconds` due to compiling, not to tuning.")
    ] = 0.0
    interpreter_cpu_seconds: Annotated[
        float, Meta(description="The CPU time in `interpreter_seconds`.")
    ] = 0.0
    memoized_records: Annotated[
        int, Meta(description="The part of `records` that repeated a row, and was not computed.")
    ] = 0
    memoized_saved_seconds: Annotated[
        float, Meta(description="The part of `saved_seconds` due to that, less the lookups.")
    ] = 0.0


def convert_to_task_seconds(
    cpu_seconds: float, kernel_seconds: float, kernel_cpu_seconds: float
) -> float:
    """Scales CPU time by the kernel's wall time per CPU second, where that was measured."""
    return cpu_seconds * kernel_seconds / kernel_cpu_seconds if kernel_cpu_seconds else cpu_seconds


class TrialRow(Row, kw_only=True):
    """One candidate, compiled and timed against production and the baseline."""

    table: ClassVar[str] = "trials"

    verdict: Annotated[str, Meta(description="`timed`, or why it has no timings.")] = ""
    detail: Annotated[
        str, Meta(description="The cause; for a duplicate, the id with the same binary.")
    ] = ""
    binary: Annotated[str, Meta(description="A hash of the machine code.")] = ""
    incumbent_id: Annotated[
        str, Meta(description="The production combination that it was timed against.")
    ] = ""
    records: Annotated[int, Meta(description="Evaluation records in each timing.")] = 0
    baseline_seconds: Annotated[
        list[float],
        Meta(
            description="The baseline's CPU time on each slice, weighted by its performance class."
        ),
    ] = []
    incumbent_seconds: Annotated[
        list[float], Meta(description="The incumbent's CPU time on the same slices.")
    ] = []
    candidate_seconds: Annotated[
        list[float], Meta(description="The candidate's CPU time on the same slices.")
    ] = []
    speedup: Annotated[float | None, Meta(description="The speedup over the baseline.")] = None
    speedup_low: Annotated[
        float | None, Meta(description="The lower bound of its 95% confidence interval.")
    ] = None
    speedup_high: Annotated[float | None, Meta(description="The upper bound.")] = None
    gain: Annotated[float | None, Meta(description="The speedup over the incumbent.")] = None
    passed: Annotated[
        bool, Meta(description="Whether `gain` is significant and above the threshold.")
    ] = False
    undecided: Annotated[
        bool,
        Meta(description="Whether it was faster but not significantly, and will be timed again."),
    ] = False
    compile_seconds: Annotated[float, Meta(description="Time spent compiling it.")] = 0.0
    cost_seconds: Annotated[float, Meta(description="Task time that the whole trial took.")] = 0.0
    region_speedups: Annotated[
        list[float],
        Meta(description="For a hybrid: the speedup of each region, then of any remaining code."),
    ] = []
    timeout_seconds: Annotated[
        float, Meta(description="The `compile_timeout` that it exceeded, or 0.")
    ] = 0.0
    failed_region: Annotated[
        str, Meta(description="For a hybrid: the one region that could not be built, if any.")
    ] = ""


class Event(StrEnum):
    """The values of the `kind` column of `events`."""

    KERNEL = "kernel"  # detail: JSON of the signature and the source files
    SPACE = "space"  # detail: JSON of the host's description and its search space
    PROMOTION = "promotion"  # value: the speedup over the baseline
    DEMOTION = "demotion"
    QUARANTINE = "quarantine"
    FAMILY_DROPPED = "family_dropped"  # detail: the compiler family
    BASELINE_ONLY = "baseline_only"
    DRIFT = "drift"
    BACKOFF = "backoff"  # value: the new number of steps
    LANES = "lanes"  # detail: the scalarized parts of a SIMD build
    DATA_SETS = "data_sets"  # detail: JSON of the speedups of combinations on data sets
    PRUNING = "pruning"  # detail: JSON of the speedup due to each of a winner's choices
    REGIONS = "regions"  # detail: JSON of the hot regions, with their shares and features
    INPUT_TYPES = "input_types"  # detail: the types of a Python UDF's columns
    FALLBACKS = "fallbacks"  # detail: JSON of the rows interpreted since the last such event
    INTERPRETER_ONLY = "interpreter_only"
    WRONG_RESULT = "wrong_result"
    WARNING = "warning"
    PIN = "pin"
    UNPIN = "unpin"
    FORGET = "forget"


class EventRow(Row, kw_only=True):
    """A decision or a failure."""

    table: ClassVar[str] = "events"

    kind: Annotated[str, Meta(description="The kind of event.")] = ""
    detail: Annotated[str, Meta(description="Its cause or its content.")] = ""
    value: Annotated[float | None, Meta(description="A number, for the kinds that have one.")] = (
        None
    )


class SharingKind(StrEnum):
    """The values of the `kind` column of `sharing`."""

    FLUX = "flux"  # a few seconds of the duty-cycle controller
    CURVE = "curve"  # a service's sensitivity curve
    SCORE = "score"  # a batch job's bubble score
    RUN = "run"  # one run of a job in a queue, alone or with co-runners


class SharingRow(Row, kw_only=True):
    """A measurement by `iodc flux`, `iodc bubble` or `iodc colocate`."""

    table: ClassVar[str] = "sharing"

    kind: Annotated[str, Meta(description="`flux`, `curve`, `score` or `run`.")] = ""
    host_name: Annotated[str, Meta(description="The host's name.")] = ""
    service: Annotated[str, Meta(description="The service's name.")] = ""
    job: Annotated[str, Meta(description="The batch job's name.")] = ""
    job_key: Annotated[str, Meta(description="A hash of its command and its executable.")] = ""
    seconds: Annotated[float, Meta(description="The wall time that the row covers.")] = 0.0
    target: Annotated[float | None, Meta(description="The QoS target.")] = None
    qos: Annotated[
        float | None, Meta(description="The service's speed as a fraction of its solo speed.")
    ] = None
    ratio: Annotated[
        float | None, Meta(description="The fraction of the time in which batch work ran.")
    ] = None
    bubble_threads: Annotated[int, Meta(description="The number of CPUs that ran the bubble.")] = 0
    bubble_mib: Annotated[list[float], Meta(description="The bubble's sizes.")] = []
    bubble_qos: Annotated[
        list[float], Meta(description="The service's or the reporter's QoS at each size.")
    ] = []
    bubble_margins: Annotated[
        list[float], Meta(description="The half-width of each 95% confidence interval.")
    ] = []
    score_mib: Annotated[
        float | None, Meta(description="The bubble size that has the job's memory pressure.")
    ] = None
    company: Annotated[
        dict[str, str], Meta(description="The co-running jobs, with their keys.")
    ] = {}
    shared_seconds: Annotated[
        float, Meta(description="Its time, weighted by the co-runners still running.")
    ] = 0.0


# A TuningState is a fold over the rows of these tables.
TUNING_TABLES: dict[str, type[Row]] = {row.table: row for row in (RunRow, TrialRow, EventRow)}
TABLES: dict[str, type[Row]] = TUNING_TABLES | {SharingRow.table: SharingRow}
