"""The tuning state of one target on one host class, as a fold over the log's rows.

The master changes it only by applying the rows that it logs, so the store restores it exactly.
Snapshots store these structs as JSON, and `field(name=...)` gives a field's stored name.
"""

import math
from datetime import UTC, datetime

import msgspec
from msgspec import Struct, field

from iodc_spark.model.combination import (
    BASELINE_ID,
    LANES,
    SPECIALIZATION,
    Combination,
    SearchSpace,
)
from iodc_spark.model.log_schema import (
    Event,
    EventRow,
    Row,
    RunRow,
    TrialRow,
    convert_to_task_seconds,
)
from iodc_spark.model.messages import (
    COMPILE_TIMEOUT_DETAIL,
    TRANSIENT_FAULT,
    Choices,
    HotRegion,
    Verdict,
)

INCONCLUSIVE_VERDICTS = (Verdict.RESOURCE, Verdict.INCONCLUSIVE)
_MAX_COMBINATIONS = 200
_MAX_COMBINATIONS_AFTER_DRIFT = 3
_MIN_REGION_GAIN = 1.08  # a region's timings are sampled, so a smaller gain may be noise
_MAX_RECENT_RUNS = 3
_MAX_TRACKED_BUILDS = _MAX_RUNS_PER_BUILD = 5
# The carried balance pays for a few trials, so that a short job never spends a long job's budget.
_MAX_CARRIED_TRIALS = 4
_MAX_DEBT_SECONDS = 60.0
_MIN_TIME = datetime.min.replace(tzinfo=UTC)


class SpaceEventDetail(Struct):
    """The detail of a `space` event."""

    host: str
    space: SearchSpace
    baseline_compile_seconds: float = 0.0


class CombinationStats(Struct):
    """The accumulated results of one combination's trials."""

    choices: Choices
    verdict: str
    binary: str = ""
    timing_count: int = field(default=0, name="timings")
    log_speedup: float = 0.0  # over the baseline; a moving average
    consecutive_wins: int = field(default=0, name="passes")  # against the incumbent
    incumbent_id: str = field(default="", name="raced")  # in its last trial; reset by drift
    inconclusive_count: int = field(default=0, name="setbacks")
    # The incumbent's and the candidate's time on each slice, while the comparison is undecided.
    undecided_timings: list[tuple[float, float]] = field(default_factory=list, name="evidence")
    compile_seconds: float = 0.0  # the maximum, since a cache hit takes no time
    stopped_seconds: float = 0.0  # the cost at which its last trial was stopped
    timeout_seconds: float = 0.0  # the compile_timeout that it last exceeded
    exceeded_memory: bool = False  # its compile exceeded trial_memory, in the latest run

    @property
    def is_interrupted(self) -> bool:
        """Whether a time limit has prevented it from being timed."""
        return self.verdict != Verdict.TIMED and bool(self.stopped_seconds or self.timeout_seconds)

    def get_undecided_timings(self, incumbent_id: str) -> list[tuple[float, float]]:
        """Returns `undecided_timings` if they were measured against `incumbent_id`."""
        return self.undecided_timings if self.incumbent_id == incumbent_id else []

    def record_inconclusive_trial(self, row: TrialRow) -> None:
        """Counts a trial whose verdict is one of `INCONCLUSIVE_VERDICTS`."""
        self.inconclusive_count += 1
        self.exceeded_memory = not row.binary and "exceeded trial_memory" in row.detail
        if self.is_interrupted:  # or it would be retried indefinitely
            self.verdict, self.stopped_seconds, self.timeout_seconds = row.verdict, 0.0, 0.0
        # A timed candidate stays eligible for its confirmation trial after one host fault.
        if row.verdict != Verdict.RESOURCE or not self.timing_count or self.inconclusive_count > 1:
            self.incumbent_id = row.incumbent_id
            self.consecutive_wins, self.undecided_timings = 0, []

    def record_completed_trial(self, row: TrialRow) -> None:
        """Updates the verdict, the win count and the average speedup with a conclusive trial."""
        pairs = zip(row.incumbent_seconds, row.candidate_seconds, strict=False)
        timings = [*self.get_undecided_timings(row.incumbent_id), *pairs]
        self.undecided_timings = timings if row.undecided else []
        self.verdict, self.binary, self.incumbent_id = row.verdict, row.binary, row.incumbent_id
        is_loss = not (row.passed or row.undecided)
        self.consecutive_wins = 0 if is_loss else self.consecutive_wins + row.passed
        if row.speedup:
            self.timing_count += 1
            average = self.log_speedup if self.timing_count > 1 else None
            weight = max(1 / self.timing_count, 0.4)
            self.log_speedup = _update_average(average, math.log(row.speedup), weight)


class RegionState(Struct):
    """A hot region and its own tuning state, whose `production` is its best combination."""

    region: HotRegion
    state: TuningState = field(name="known")


class TuningState(Struct):
    """Everything that the log records about one target on one host class."""

    kernel: str = ""
    kernel_key: str = ""
    host_class: str = ""
    updated_at: datetime = field(default=_MIN_TIME, name="updated")
    host: str = ""  # a description of the host class
    space: SearchSpace | None = None
    has_source: bool = False  # whether a `kernel` event has been logged
    production: Choices = {}
    production_id: str = BASELINE_ID
    speedup: float = 1.0
    decided_at: datetime = field(default=_MIN_TIME, name="decided")  # when production was chosen
    is_pinned: bool = field(default=False, name="pinned")
    baseline_only_reason: str = field(default="", name="baseline_only")
    interpreter_only_reason: str = ""
    no_lanes_reason: str = field(default="", name="no_lanes")
    lanes_notes: str = ""
    disabled_families: list[str] = field(default_factory=list, name="dropped_families")
    quarantined: dict[str, str] = {}  # reasons, by combination id
    stats: dict[str, CombinationStats] = field(default_factory=dict, name="scores")  # by id
    # Flags whose change did not change the machine code.
    no_op_parameters: list[str] = field(default_factory=list, name="idle_axes")
    record_count: int = field(default=0, name="records")
    trial_count: int = field(default=0, name="trials")
    trials_since_improvement: int = field(default=0, name="barren_trials")
    task_seconds_since_trial: float = field(default=0.0, name="idle_seconds")
    trial_seconds: float = 0.0  # a moving average
    replay_seconds: float = 0.0  # the part of a trial after its compile
    baseline_compile_seconds: float = 0.0
    last_run_id: str = ""
    record_seconds: float = 0.0  # on the baseline
    backoff_steps: float = 0.0
    allowance_seconds: float = 0.0  # the balance that is carried to the next run
    recent_runs: dict[str, tuple[int, float]] = {}  # record count and task seconds, by run id
    # The latest runs that used each of the latest builds, by combination id.
    runs_by_build: dict[str, list[str]] = field(default_factory=dict, name="users")
    # None until the target has been profiled.
    region_states: list[RegionState] | None = field(default=None, name="parts")

    @property
    def uses_fission(self) -> bool:
        """Whether the regions are stages of loop fission."""
        return any(each.region.is_stage for each in self.region_states or ())

    def rank_timed_combinations(self) -> dict[str, CombinationStats]:
        """Returns the entries of `stats` whose verdict is `timed`, the fastest first."""
        timed = (item for item in self.stats.items() if item[1].verdict == Verdict.TIMED)
        return dict(sorted(timed, key=lambda item: -item[1].log_speedup))

    def get_region_combinations(self, combination: Combination) -> list[Combination]:
        """Returns a hybrid's combination for each of `region_states`.

        The region that has the target's name is the remaining code, which uses the top level.
        """
        assert self.space and self.region_states
        remainder = self.space.get_region_space().normalize_choices(combination.top_level)
        return [combination.regions.get(each.region.name, remainder) for each in self.region_states]

    def apply_row(self, row: Row) -> None:
        """Updates the state with one row of the log."""
        self.kernel, self.kernel_key, self.host_class = row.kernel, row.kernel_key, row.host_class
        self.updated_at = max(self.updated_at, row.time)
        if row.run_id != self.last_run_id:
            self._start_run(row.run_id)
        if isinstance(row, RunRow):
            self._apply_run_row(row)
        elif isinstance(row, TrialRow):
            self._apply_trial_row(row)
        elif isinstance(row, EventRow):
            self._apply_event_row(row)

    def _start_run(self, run_id: str) -> None:
        """Gives another trial to the candidates that a host fault excluded in an earlier run."""
        self.last_run_id = run_id
        for stats in self.stats.values():
            stats.exceeded_memory = False
            if stats.verdict == Verdict.RESOURCE:
                stats.inconclusive_count = min(stats.inconclusive_count, 1)

    def _apply_run_row(self, row: RunRow) -> None:
        record_count, seconds = self.recent_runs.pop(row.run_id, (0, 0.0))
        self.recent_runs[row.run_id] = record_count + row.records, seconds + row.task_seconds
        self.recent_runs = dict(list(self.recent_runs.items())[-_MAX_RECENT_RUNS:])
        if row.combination and row.records:
            label = f"{row.run_id} of {row.app_name}"
            runs = dict.fromkeys([*self.runs_by_build.pop(row.combination_id, []), label])
            self.runs_by_build[row.combination_id] = list(runs)[-_MAX_RUNS_PER_BUILD:]
            self.runs_by_build = dict(list(self.runs_by_build.items())[-_MAX_TRACKED_BUILDS:])
        self.task_seconds_since_trial += row.task_seconds
        self.record_count += row.records
        if (native_count := row.records - row.interpreted_records) > 0:
            tuned_saving = row.saved_seconds - row.native_saved_seconds - row.memoized_saved_seconds
            saved_seconds = convert_to_task_seconds(
                tuned_saving, row.kernel_seconds, row.kernel_cpu_seconds
            )
            self.record_seconds = (row.kernel_seconds + saved_seconds) / native_count
        stopped_costs = (stats.stopped_seconds for stats in self.stats.values())
        trial_cost = max(self.trial_seconds, self.baseline_compile_seconds, 0.5, *stopped_costs)
        balance = max(self.allowance_seconds + row.allowance_seconds, -_MAX_DEBT_SECONDS)
        self.allowance_seconds = min(balance, _MAX_CARRIED_TRIALS * trial_cost)

    def _apply_trial_row(self, row: TrialRow) -> None:
        self.trial_count += 1
        self.trials_since_improvement += 1
        self.task_seconds_since_trial = 0.0
        is_timeout = is_compile_timeout(row.verdict, row.detail)
        is_interrupted = is_timeout or row.verdict == Verdict.STOPPED
        if row.compile_seconds and not is_interrupted:
            self.trial_seconds = _update_average(self.trial_seconds or None, row.cost_seconds, 0.3)
        if row.verdict == Verdict.TIMED:
            replay_seconds = row.cost_seconds - row.compile_seconds
            self.replay_seconds = _update_average(self.replay_seconds or None, replay_seconds, 0.5)
        if row.verdict == Verdict.NO_LANES and not Combination(row.combination).is_fission:
            self.no_lanes_reason = row.detail
        stats = self.stats.setdefault(
            row.combination_id, CombinationStats(row.combination, row.verdict)
        )
        stats.compile_seconds = max(stats.compile_seconds, row.compile_seconds)
        if row.verdict in INCONCLUSIVE_VERDICTS:
            stats.record_inconclusive_trial(row)
            return
        stats.stopped_seconds = row.cost_seconds if row.verdict == Verdict.STOPPED else 0.0
        limit_seconds = row.timeout_seconds or row.compile_seconds or row.cost_seconds
        stats.timeout_seconds = limit_seconds if is_timeout else 0.0
        if is_interrupted:
            if stats.verdict != Verdict.TIMED:
                stats.verdict, stats.binary = row.verdict, row.binary
            if is_timeout:  # so that the regions' searches propose something else
                self._update_regions(row)
            return
        stats.record_completed_trial(row)
        if row.verdict == Verdict.DUPLICATE and not row.speedup:
            self._record_duplicate(stats, original_id=row.detail)
        self._update_regions(row)
        if len(self.stats) > _MAX_COMBINATIONS:
            self._evict_combination(protected_ids={self.production_id, row.combination_id})

    def _record_duplicate(self, stats: CombinationStats, original_id: str) -> None:
        original = self.stats.get(original_id) or CombinationStats({}, Verdict.TIMED)
        stats.log_speedup = original.log_speedup
        differences = stats.choices.items() ^ original.choices.items()
        flags = (parameter for parameter, _ in differences if ":" in parameter)
        self.no_op_parameters = sorted({*self.no_op_parameters, *flags})

    def _evict_combination(self, protected_ids: set[str]) -> None:
        """Deletes the oldest entry in the slower half of `stats`."""
        ranked_ids = sorted(self.stats, key=lambda id_: self.stats[id_].log_speedup)
        slow_ids = set(ranked_ids[: _MAX_COMBINATIONS // 2]) - protected_ids
        del self.stats[next(id_ for id_ in self.stats if id_ in slow_ids)]

    def _update_regions(self, row: TrialRow) -> None:
        """Applies a hybrid's trial to each region's state, as a trial of that region alone."""
        if not self.space or not self.region_states:
            return
        combination = Combination(row.combination)
        if not combination.regions:
            return
        names = [*combination.regions, self.kernel]  # fission has no remainder, nor its speedup
        speedups = dict(zip(names, row.region_speedups, strict=False))
        failed_names = [name for name in names if _has_failed_in(row, name)] or names
        parts = self.get_region_combinations(combination)
        for region_state, part in zip(self.region_states, parts, strict=True):
            state, name = region_state.state, region_state.region.name
            if speedups.get(name) or (name in failed_names and part.id not in state.stats):
                region_row = msgspec.structs.replace(
                    row,
                    combination_id=part.id,
                    combination=part.flatten(),
                    speedup=speedups.get(name),
                    passed=False,
                    undecided=False,
                )
                state._apply_trial_row(region_row)
                state._update_best()

    def _update_best(self) -> None:
        """Sets a region's `production` to its fastest combination, with no significance test."""
        timed = {id_: stats for id_, stats in self.stats.items() if stats.timing_count}
        timed[BASELINE_ID] = CombinationStats({}, Verdict.TIMED.value)
        best_id = max(timed, key=lambda id_: timed[id_].log_speedup)
        speedup = math.exp(timed[best_id].log_speedup)
        if speedup > _MIN_REGION_GAIN * self.speedup:
            self.trials_since_improvement = 0
        self.production, self.production_id, self.speedup = timed[best_id].choices, best_id, speedup

    def _apply_event_row(self, row: EventRow) -> None:
        match row.kind:
            case Event.KERNEL:
                self.has_source = True
            case Event.SPACE:
                detail = msgspec.json.decode(row.detail, type=SpaceEventDetail)
                self.host, self.space = detail.host, detail.space
                self.baseline_compile_seconds = detail.baseline_compile_seconds
                self.trials_since_improvement, self.no_lanes_reason = 0, ""
            case Event.PROMOTION | Event.DEMOTION | Event.PIN:
                self._set_production(row)
            case Event.UNPIN:
                self.is_pinned = False
            case Event.QUARANTINE if not _is_transient(row.detail):
                self.quarantined[row.combination_id] = row.detail
                if row.combination_id == self.production_id:
                    self._revert_to_baseline()
            case Event.FAMILY_DROPPED:
                self.disabled_families.append(row.detail)
            case Event.BASELINE_ONLY:
                self.baseline_only_reason = row.detail
                self._revert_to_baseline()
            case Event.INTERPRETER_ONLY:
                self.interpreter_only_reason = row.detail
            case Event.DRIFT:
                self._apply_drift(row.value or self.speedup)
            case Event.BACKOFF:
                self.backoff_steps = row.value or 0.0
            case Event.LANES:
                self.lanes_notes = row.detail
            case Event.REGIONS:
                regions = msgspec.json.decode(row.detail, type=list[HotRegion])
                self.region_states = [RegionState(each, TuningState(each.name)) for each in regions]
            case Event.FORGET:
                initial = TuningState(self.kernel, self.kernel_key, self.host_class)
                initial.updated_at, initial.decided_at = self.updated_at, row.time
                for name in set(self.__struct_fields__) - {"has_source"}:
                    setattr(self, name, getattr(initial, name))

    def _set_production(self, row: EventRow) -> None:
        # Another driver may promote a build that this one quarantined, and its row may arrive late.
        is_excluded = row.combination_id in self.quarantined or (
            self.baseline_only_reason and row.combination
        )
        if is_excluded or row.time < self.decided_at or (self.is_pinned and row.kind != Event.PIN):
            return
        if any(row.combination.get(p) != self.production.get(p) for p in (LANES, SPECIALIZATION)):
            self.no_op_parameters = []  # they may affect the different generated code
        gain = (row.value or 1.0) / self.speedup
        self.production, self.production_id = row.combination, row.combination_id
        self.speedup, self.decided_at = row.value or 1.0, row.time
        self.is_pinned = row.kind == Event.PIN
        self.trials_since_improvement = 0 if gain > 1.05 else self.trials_since_improvement // 2

    def _apply_drift(self, speedup: float) -> None:
        """Sets production's speedup. If it fell, only the fastest entries stay, to be retimed."""
        if speedup < self.speedup:
            self.trials_since_improvement = 0
            fastest = list(self.rank_timed_combinations().items())[:_MAX_COMBINATIONS_AFTER_DRIFT]
            self.stats = {
                id_: msgspec.structs.replace(
                    stats, timing_count=0, consecutive_wins=0, incumbent_id=""
                )
                for id_, stats in fastest
            }
        self.speedup = speedup
        self.stats[self.production_id] = CombinationStats(
            self.production,
            Verdict.TIMED.value,
            timing_count=1,
            log_speedup=math.log(speedup),
            incumbent_id=self.production_id,
        )

    def _revert_to_baseline(self) -> None:
        self.production, self.production_id, self.speedup = {}, BASELINE_ID, 1.0
        self.is_pinned, self.trials_since_improvement = False, 0


def is_compile_timeout(verdict: str, detail: str) -> bool:
    """Returns whether `compile_timeout` caused the verdict, as opposed to a build that hung."""
    return verdict == Verdict.TIMEOUT and detail == COMPILE_TIMEOUT_DETAIL


def _has_failed_in(row: TrialRow, region_name: str) -> bool:
    """Returns whether that region caused the failure. Older rows say so only in `detail`."""
    return row.failed_region == region_name or row.detail.startswith(f"region {region_name}: ")


def _is_transient(quarantine_detail: str) -> bool:
    """Returns whether a compile timeout or a host fault caused a logged quarantine."""
    verdict, _, detail = quarantine_detail.partition(": ")
    is_host_fault = verdict == Verdict.REJECTED and bool(TRANSIENT_FAULT.search(detail))
    return is_host_fault or is_compile_timeout(verdict, detail)


def _update_average(average: float | None, sample: float, weight: float) -> float:
    return sample if average is None else average + weight * (sample - average)
