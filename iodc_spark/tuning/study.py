"""The ask/tell loop and the promotion policy for one target on one host class."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import msgspec
import numpy as np

from iodc_spark.model.combination import (
    BASELINE,
    BASELINE_ID,
    COMPILER,
    Combination,
    SearchSpace,
    get_compiler_family,
    get_lane_count,
)
from iodc_spark.model.log_schema import Event, EventRow, Row, TrialRow
from iodc_spark.model.messages import BuildUsage, TrialRequest, TrialResult, Verdict
from iodc_spark.model.settings import Settings
from iodc_spark.tuning.costs import DEFAULT_TRIAL_SECONDS, CostModel, estimate_replay_seconds
from iodc_spark.tuning.policy import TuningPolicy
from iodc_spark.tuning.search.per_region import get_fission_reference
from iodc_spark.tuning.search.strategies import Search, get_remaining_space
from iodc_spark.tuning.state import SpaceEventDetail, TuningState, is_compile_timeout
from iodc_spark.tuning.statistics import compare_with_incumbent, estimate_speedup

# A gain whose confidence interval is above this needs no confirmation trial.
_IMMEDIATE_PROMOTION_GAIN = 1.1
_EXPECTED_RETRY_GAIN = 0.1  # of an interrupted candidate, as a fraction of kernel time
_PROFILING_SECONDS = 0.3
_TRIALS_BEFORE_BACKOFF = 16
_MAX_BACKOFF_STEPS = 20
_MAX_MISMATCHES = 3
_DRIFT_AUDIT_COUNT, _DRIFT_RATIO = 4, 1.5
QUARANTINE_VERDICTS = (Verdict.CRASHED, Verdict.TIMEOUT, Verdict.MISMATCH)
_COPIED_COLUMNS = set(TrialRow.__struct_fields__) & set(TrialResult.__struct_fields__) - {"id"}


class RowLogger(Protocol):
    """The master's `_log_row`, bound to one study's state."""

    def __call__(self, row_type: type[Row], combination: Combination, /, **row: Any) -> None:
        """Creates a row, applies it to the study's state and queues it for the store."""


class Study:
    """Requests trials, and promotes or quarantines combinations by their results.

    It changes `state` only through `log_row`.
    """

    def __init__(
        self,
        state: TuningState,
        settings: Settings,
        policy: TuningPolicy,
        search: Search,
        rng: np.random.Generator,
        log_row: RowLogger,
        create_id: Callable[[], str],
    ) -> None:
        self.state, self._settings, self._policy, self._search = state, settings, policy, search
        self._rng, self.log_row, self._create_id = rng, log_row, create_id
        self.cpu_share = 1.0  # CPU time per second of task time, in this run
        self._is_sanitized = False
        self._audited_id = BASELINE_ID
        self._audit_speedups: list[float] = []
        self._reference_speedup: float | None = None  # the median of earlier audits

    @property
    def production(self) -> Combination:
        return Combination(self.state.production)

    @property
    def threshold(self) -> float:
        """The gain over production that a promotion needs, including any backoff."""
        return self._settings.threshold + 0.01 * self.state.backoff_steps

    @property
    def is_exploring(self) -> bool:
        """Whether trials are allowed."""
        state = self.state
        return bool(state.space) and not (
            self._settings.frozen
            or state.is_pinned
            or state.baseline_only_reason
            or state.interpreter_only_reason
        )

    def is_backing_off(self, unlogged_task_seconds: float) -> bool:
        """Returns whether the next trial must wait for more task time.

        After `_TRIALS_BEFORE_BACKOFF` trials with no improvement, the wait doubles with each trial.
        """
        excess_count = self.state.trials_since_improvement - _TRIALS_BEFORE_BACKOFF
        wait_seconds = 400 * self.state.trial_seconds * 2 ** min(excess_count, 12)
        elapsed_seconds = self.state.task_seconds_since_trial + unlogged_task_seconds
        return excess_count >= 0 and elapsed_seconds < wait_seconds

    def estimate_trial_seconds(self, record_seconds: float) -> float:
        """Returns the cost of a typical trial, before its candidate is known."""
        return self._policy.estimate_trial_seconds(self.state, record_seconds)

    def estimate_request_seconds(self, request: TrialRequest, record_seconds: float) -> float:
        """Returns the cost of `request`, including any profiling."""
        max_lanes = max(get_lane_count(request.choices), get_lane_count(request.incumbent))
        costs = self._create_cost_model(record_seconds, max_lanes)
        seconds = costs.predict_seconds(Combination(request.choices))
        profiling_seconds = _PROFILING_SECONDS + self.state.baseline_compile_seconds
        return seconds + request.find_regions * profiling_seconds

    def request_trial(
        self,
        pending: list[TrialRequest],
        amortization_seconds: float = math.inf,
        max_seconds: float = math.inf,
        record_seconds: float = 0.0,
    ) -> TrialRequest | None:
        """Returns the next trial, or None if no candidate is worth its cost.

        A trial's expected gain over `amortization_seconds` of kernel time must cover its cost, and
        its predicted cost must not exceed `max_seconds`.
        """
        if not self.is_exploring:
            return None
        trial_seconds = self.state.trial_seconds or DEFAULT_TRIAL_SECONDS
        min_gain = trial_seconds / max(amortization_seconds, 1e-9)
        pending_ids = {Combination(request.choices).id for request in pending}
        costs = self._create_cost_model(record_seconds, 1, max_seconds)
        candidate = self._find_retry(costs, pending_ids, amortization_seconds)
        if candidate is None:
            candidate = self._search.propose_candidate(self.state, pending_ids, min_gain, costs)
        if candidate is None:
            return None
        binaries = {
            stats.binary: id_
            for id_, stats in self.state.stats.items()
            if stats.binary and stats.verdict not in (Verdict.DUPLICATE, Verdict.STOPPED)
        }
        is_profiling = any(request.find_regions for request in pending)
        return TrialRequest(
            self._create_id(),
            candidate.flatten(),
            self.production.flatten(),
            binaries,
            self._is_sanitized,
            self._search.needs_regions(self.state) and not is_profiling,
            *get_fission_reference(self.state, candidate),
        )

    def _create_cost_model(
        self, record_seconds: float, lane_count: int, max_seconds: float = math.inf
    ) -> CostModel:
        replay_seconds = estimate_replay_seconds(self.state, record_seconds, lane_count)
        timeout_seconds = self._settings.compile_timeout
        return CostModel(self.state, timeout_seconds, replay_seconds, max_seconds, self.cpu_share)

    def _find_retry(
        self, costs: CostModel, pending_ids: set[str], amortization_seconds: float
    ) -> Combination | None:
        """Returns the cheapest interrupted candidate that is now worth another trial."""
        space = get_remaining_space(self.state)
        excluded_ids = {*pending_ids, *self.state.quarantined}
        for combination in costs.list_retries():
            if (
                costs.predict_seconds(combination) <= _EXPECTED_RETRY_GAIN * amortization_seconds
                and combination.id not in excluded_ids
                and space.is_allowed(combination)
            ):
                return combination
        return None

    def update_space(
        self, host: str, space: SearchSpace, baseline_compile_seconds: float = 0.0
    ) -> None:
        """Logs a `space` event. `host` describes the host class."""
        detail = SpaceEventDetail(host, space, baseline_compile_seconds)
        self.log_event(Event.SPACE, detail=msgspec.json.encode(detail).decode())

    def log_event(
        self,
        kind: Event,
        combination: Combination = BASELINE,
        detail: str = "",
        value: float | None = None,
    ) -> None:
        """Logs an event, which also applies it to `state`."""
        self.log_row(EventRow, combination, kind=kind.value, detail=detail, value=value)

    def record_result(self, result: TrialResult) -> None:
        """Logs a trial, and promotes or quarantines its candidate if the result justifies it."""
        candidate, incumbent = Combination(result.choices), Combination(result.incumbent)
        self._is_sanitized |= result.is_sanitized
        columns = {name: getattr(result, name) for name in _COPIED_COLUMNS}
        is_large_win = False
        if result.verdict == Verdict.TIMED:
            overall = estimate_speedup(result.baseline_seconds, result.candidate_seconds, self._rng)
            stats = self.state.stats.get(candidate.id)
            pairs = [
                *(stats.get_undecided_timings(incumbent.id) if stats else ()),
                *zip(result.incumbent_seconds, result.candidate_seconds, strict=True),
            ]
            gain, is_win, is_undecided = compare_with_incumbent(pairs, self.threshold, self._rng)
            is_large_win = gain.low > max(_IMMEDIATE_PROMOTION_GAIN, self.threshold)
            columns.update(
                speedup=overall.value,
                speedup_low=overall.low,
                speedup_high=overall.high,
                gain=gain.value,
                passed=is_win and result.is_sanitized,
                undecided=is_undecided,
            )
        if is_compile_timeout(result.verdict, result.detail):
            columns["timeout_seconds"] = self._settings.compile_timeout
        self.log_row(TrialRow, candidate, incumbent_id=incumbent.id, **columns)
        if result.notes and (notes := "\n".join(result.notes)) != self.state.lanes_notes:
            self.log_event(Event.LANES, candidate, notes)
        if result.regions is not None and self.state.region_states is None:
            self.log_event(Event.REGIONS, detail=msgspec.json.encode(result.regions).decode())
        if result.verdict != Verdict.TIMED:
            self.handle_failure(candidate, result.verdict, result.detail)
        elif columns["passed"] and incumbent == self.production and self.is_exploring:
            is_confirmed = is_large_win or self.state.stats[candidate.id].consecutive_wins > 1
            if is_confirmed and candidate.id not in self.state.quarantined:
                detail = f"{columns['gain']:.2f}× over {incumbent}"
                self.log_event(Event.PROMOTION, candidate, detail, columns["speedup"])

    def handle_failure(self, combination: Combination, verdict: Verdict, detail: str) -> None:
        """Logs the warning or quarantine that follows a failure in a trial or in production."""
        if verdict == Verdict.UNSAFE and not self.state.baseline_only_reason:
            self.log_event(Event.BASELINE_ONLY, detail=detail)
        elif is_compile_timeout(verdict, detail):
            self.log_event(
                Event.WARNING,
                combination,
                f"{detail} for build {combination.id}; raise compile_timeout from"
                f" {self._settings.compile_timeout:g} s to try it again",
            )
        elif verdict == Verdict.RESOURCE:
            self.log_event(Event.WARNING, combination, detail)
        elif verdict in QUARANTINE_VERDICTS and combination.id not in self.state.quarantined:
            self.log_event(Event.QUARANTINE, combination, f"{verdict}: {detail}")
            if verdict == Verdict.MISMATCH and not combination.semantic_choices:
                self._handle_exact_mismatch(combination)

    def _handle_exact_mismatch(self, combination: Combination) -> None:
        """Disables the build's compiler family, or all tuning if it is the baseline's family.

        A mismatch with no semantic choices suggests unspecified or undefined behavior in the C.
        """
        state, space = self.state, self.state.space
        assert space
        baseline_family = get_compiler_family(space.parameters[COMPILER][0])
        suspects = space.get_compiler_families(combination)
        suspects -= {baseline_family, *state.disabled_families}
        mismatch_count = sum(
            stats.verdict == Verdict.MISMATCH and not Combination(stats.choices).semantic_choices
            for stats in state.stats.values()
        )
        if suspect := min(suspects, default=None):
            self.log_event(Event.FAMILY_DROPPED, combination, suspect)
            if suspect in space.get_compiler_families(self.production):
                reason = f"another {suspect} build disagreed"
                self.log_event(Event.QUARANTINE, self.production, reason)
        elif mismatch_count >= _MAX_MISMATCHES and not state.baseline_only_reason:
            self.log_event(
                Event.BASELINE_ONLY,
                detail=f"{mismatch_count} builds disagreed with the baseline; look for undefined"
                " behaviour",
            )

    def record_audits(self, usage: BuildUsage) -> None:
        """Detects drift in production's speedup, and demotes it if it has become a slowdown."""
        combination = Combination(usage.choices)
        if not usage.audit_production_seconds or combination.id != self.state.production_id:
            return
        if self._audited_id != combination.id:
            self._audited_id = combination.id
            self._reference_speedup, self._audit_speedups = None, []
        latest = usage.audit_baseline_seconds / usage.audit_production_seconds
        speedups = self._audit_speedups = [*self._audit_speedups, latest][-_DRIFT_AUDIT_COUNT:]
        if len(speedups) < _DRIFT_AUDIT_COUNT:
            return
        median = float(np.median(speedups))
        # Trials time builds slightly differently, so earlier audits are the better reference.
        reference = self._reference_speedup or self.state.speedup
        is_slowdown = max(speedups) < 1 / self.threshold
        log_changes = (abs(math.log(speedup / reference)) for speedup in speedups)
        if is_slowdown or min(log_changes) > math.log(_DRIFT_RATIO):
            detail = f"the speed-up went from {reference:.2f}×"
            self.log_event(Event.DRIFT, combination, detail, median)
            self._reference_speedup, self._audit_speedups = median, []
            if is_slowdown and not self.state.is_pinned:
                detail = f"{combination} ran at {median:.2f}× in audits"
                self.log_event(Event.DEMOTION, detail=detail)
        elif self._reference_speedup is None:
            self._reference_speedup = median

    def update_backoff(self, has_net_loss: bool) -> None:
        """Raises the threshold and lowers reinvestment during a net loss, then restores them."""
        steps = self.state.backoff_steps
        new_steps = min(steps + 1, _MAX_BACKOFF_STEPS) if has_net_loss else max(steps - 0.5, 0)
        if new_steps != steps:
            detail = "tuning cost more than it saved" if has_net_loss else "tuning covered its cost"
            self.log_event(Event.BACKOFF, detail=detail, value=new_steps)
