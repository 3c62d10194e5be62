"""The summary of one kernel or program on one host class, derived from its rows in the log."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from iodc_spark.analysis.symbols import restore_names
from iodc_spark.analysis.totals import Totals
from iodc_spark.analysis.udf_summary import UdfSummary
from iodc_spark.model.combination import Combination
from iodc_spark.model.kernel_spec import OpenMPInfo
from iodc_spark.model.layout import Layout
from iodc_spark.model.log_schema import Event, EventRow, TrialRow
from iodc_spark.model.messages import Verdict
from iodc_spark.model.target import TargetKind
from iodc_spark.store.schema import convert_to_rows
from iodc_spark.tuning.offline.evaluation import SelectionResult
from iodc_spark.tuning.offline.minimization import MinimizationResult
from iodc_spark.tuning.search.program_priors import is_program
from iodc_spark.tuning.state import TuningState

RECORD_COLUMNS = (
    *("kernel", "kernel_key", "host_class", "state", "combination_id", "combination"),
    *("speedup", "speedup_low", "speedup_high", "trials", *Totals.__annotations__),
    *("net_saved_seconds", "updated", "location", "native_share", "obstacle"),
)
# Lists of raw timings, which no summary needs.
_RAW_TIMING_COLUMNS = ("baseline_seconds", "incumbent_seconds", "candidate_seconds")


class Speedup(NamedTuple):
    """A kernel's speedup over the baseline, with its 95% interval if a trial measured one."""

    value: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def from_trial(cls, trial: TrialRow) -> Speedup:
        """Returns the speedup that `trial` measured, or 1 if it has none."""
        return cls(trial.speedup or 1.0, trial.speedup_low, trial.speedup_high)

    @property
    def is_significant(self) -> bool:
        """Whether the interval excludes 1. Without an interval, whether `value` differs from 1."""
        if self.low is None or self.high is None:
            return self.value != 1
        return not self.low <= 1 <= self.high

    @property
    def is_gain(self) -> bool:
        return self.is_significant and self.value > 1

    @property
    def interval_text(self) -> str:
        return "" if self.low is None or self.high is None else f"{self.low:.2f} to {self.high:.2f}"

    def __str__(self) -> str:
        if not self.is_significant:
            return "no clear difference"
        return f"{self.value:.2f}× ({self.interval_text or 'no interval'})"


class LoggedSource(msgspec.Struct):
    """A kernel's source as stored in the log. A file that was too large to log is None."""

    files: dict[str, str | None]
    units: tuple[str, ...] = ()
    include_dirs: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    defines: dict[str, str] = {}
    tunables: dict[str, list[str]] = {}
    tunings: list[dict[str, str]] | None = None
    tolerance: tuple[float, float] | None = None
    imports: frozenset[str] = frozenset()
    has_statics: bool = False
    functions: int = 0
    openmp: OpenMPInfo | None = None


class _LoggedTarget(msgspec.Struct):
    """The `detail` of a `kernel` event, for any kind of target."""

    source: LoggedSource
    signature: str = ""
    is_python: bool = False
    location: str = ""  # of a Python UDF
    is_discovered: bool = False
    is_program: bool = False


class LoggedDefinition(_LoggedTarget, kw_only=True):
    """The `detail` of a C kernel's `kernel` event."""

    layout: Layout


class KernelSummary:
    """One kernel or program on one host class.

    `select_rows` takes the name of a table, and returns this kernel's rows in time order.
    """

    def __init__(self, tuning_state: TuningState, select_rows: Callable[[str], pa.Table]) -> None:
        self.tuning_state, self.select_rows = tuning_state, select_rows
        self.production = Combination(tuning_state.production)

    @cached_property
    def runs(self) -> pa.Table:
        return self.select_rows("runs")

    @cached_property
    def totals(self) -> Totals:
        return Totals.from_runs(self.runs)

    @cached_property
    def events(self) -> list[EventRow]:
        return convert_to_rows(EventRow, self.select_rows("events"))

    @cached_property
    def candidates(self) -> dict[str, TrialRow]:
        """The latest trial of each combination id since any `forget`, preferring timed trials."""
        trials = self.select_rows("trials")
        if forget_event := self._find_latest_event(Event.FORGET):
            trials = trials.filter(pc.field("time") > forget_event.time)
        columns = [name for name in trials.column_names if name not in _RAW_TIMING_COLUMNS]
        latest_trials: dict[str, TrialRow] = {}
        for trial in convert_to_rows(TrialRow, trials.select(columns)):
            earlier = latest_trials.get(trial.combination_id)
            if trial.verdict == Verdict.TIMED or not (earlier and earlier.verdict == Verdict.TIMED):
                latest_trials[trial.combination_id] = trial
        return latest_trials

    @cached_property
    def timed_candidates(self) -> list[TrialRow]:
        """The candidates that have timings, fastest first."""
        trials = (trial for trial in self.candidates.values() if trial.verdict == Verdict.TIMED)
        return sorted(trials, key=lambda trial: -(trial.speedup or 0))

    @cached_property
    def speedup(self) -> Speedup:
        """The best available estimate of the production build's speedup."""
        trial, drift = self.candidates.get(self.production.id), self._find_latest_event(Event.DRIFT)
        if self.selection and not drift:  # a selection is timed on more data than one trial
            return Speedup(self.selection.speedup)
        if trial is None or not trial.speedup:
            return Speedup(self.tuning_state.speedup)
        if drift and drift.combination_id == self.production.id and drift.time > trial.time:
            return Speedup(drift.value or self.tuning_state.speedup)  # the trial predates the drift
        return Speedup.from_trial(trial)

    @property
    def status(self) -> str:
        """The `state` that `iodc status` shows."""
        if self.tuning_state.interpreter_only_reason or (self.udf and not self.udf.speedup):
            return "interpreted"
        if self.tuning_state.baseline_only_reason:
            return "baseline only"
        if self.tuning_state.is_pinned:
            return "pinned"
        if self.production:
            return "tuned" if self.speedup.is_gain else "no clear gain"
        if self.udf:
            return "compiled"
        return "no winner yet" if self.tuning_state.trial_count else "not tried yet"

    @cached_property
    def is_program(self) -> bool:
        # The state has no search space until a host has reported one.
        return is_program(self.tuning_state) or bool(self._target and self._target.is_program)

    @property
    def run_count(self) -> int:
        """The number of production runs. The log counts each run of a program as one record."""
        return self.totals.records if self.is_program else self.totals.runs

    @property
    def target_kind(self) -> TargetKind:
        return TargetKind.PROGRAM if self.is_program else TargetKind.KERNEL

    @cached_property
    def definition(self) -> LoggedDefinition | None:
        """A C kernel's signature, source and layout, if they are logged."""
        event = None if self.is_program else self._find_latest_event(Event.KERNEL)
        return _decode_detail(event, LoggedDefinition)

    @cached_property
    def source_files(self) -> dict[str, str | None]:
        """A kernel's source files, or the logged part of a program's manifest, by name."""
        return self._target.source.files if self._target else {}

    @property
    def signature(self) -> str:
        """A kernel's prototype, or a Python UDF's parameters and result type, or ""."""
        return self._target.signature if self._target else ""

    @property
    def location(self) -> str:
        """The file and line of a Python UDF, or ""."""
        return self._target.location if self._target else ""

    @property
    def is_discovered(self) -> bool:
        """Whether it is a Python UDF that the hook found, in a job that has no `Kernel` for it."""
        return bool(self._target and self._target.is_discovered)

    @cached_property
    def udf(self) -> UdfSummary | None:
        """The tiers in which a Python UDF has run. None for any other target."""
        is_python = self._target and self._target.is_python
        return UdfSummary.from_rows(self.runs, self.events) if is_python else None

    @cached_property
    def selection(self) -> SelectionResult | None:
        """The latest evaluation across data sets, if it is of the production build."""
        selection = _decode_detail(self._find_production_event(Event.DATA_SETS), SelectionResult)
        return selection if selection and selection.is_valid() else None

    @cached_property
    def pruning(self) -> MinimizationResult | None:
        """The latest pruning result, if it is of the production build."""
        return _decode_detail(self._find_production_event(Event.PRUNING), MinimizationResult)

    def restore_names(self, text: str) -> str:
        """Returns a message from the log with generated identifiers replaced by the user's."""
        return restore_names(text, self._source_text)

    def to_record(self) -> dict[str, Any]:
        """Returns the row that `--format json` and `csv` print, keyed by `RECORD_COLUMNS`."""
        state = self.tuning_state
        return {
            "kernel": state.kernel,
            "kernel_key": state.kernel_key,
            "host_class": state.host_class,
            "state": self.status,
            "combination_id": self.production.id,
            "combination": state.production,
            "speedup": self.speedup.value,
            "speedup_low": self.speedup.low,
            "speedup_high": self.speedup.high,
            "trials": state.trial_count,
            **vars(self.totals),
            "net_saved_seconds": self.totals.net_seconds,
            "updated": state.updated_at,
            "location": self.location,
            "native_share": self.udf.native_share if self.udf else None,
            "obstacle": self.udf.describe_obstacle() if self.udf else "",
        }

    @cached_property
    def _target(self) -> _LoggedTarget | None:
        return _decode_detail(self._find_latest_event(Event.KERNEL), _LoggedTarget)

    @cached_property
    def _source_text(self) -> str:
        return "\n".join(filter(None, [self.tuning_state.kernel, *self.source_files.values()]))

    def _find_latest_event(self, kind: Event) -> EventRow | None:
        return next((event for event in reversed(self.events) if event.kind == kind), None)

    def _find_production_event(self, kind: Event) -> EventRow | None:
        """Returns the latest event of `kind`, if it is of production and follows any `forget`."""
        event, forget_event = self._find_latest_event(kind), self._find_latest_event(Event.FORGET)
        if event is None or (forget_event and forget_event.time > event.time):
            return None
        return event if event.combination_id == self.production.id else None


def _decode_detail[T](event: EventRow | None, detail_type: type[T]) -> T | None:
    """Returns the JSON `detail` of `event`, or None if there is no event or it is malformed."""
    try:
        return msgspec.json.decode(event.detail, type=detail_type) if event else None
    except msgspec.DecodeError:
        return None


def list_target_kinds(summaries: Iterable[KernelSummary]) -> list[TargetKind]:
    """Returns the distinct kinds of `summaries`, for the heading of a table of them."""
    return sorted({summary.target_kind for summary in summaries})
