"""The master of one run: it receives reports, returns plans, and creates the log's rows."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np

from iodc_spark.model.combination import BASELINE, COMPILER, Combination, get_compiler_family
from iodc_spark.model.fallbacks import SourceLines
from iodc_spark.model.log_schema import Event, Row
from iodc_spark.model.messages import (
    BuildFailure,
    BuildUsage,
    Plan,
    Production,
    Report,
    TrialRequest,
    Verdict,
    WorkForecast,
    format_wrong_result_error,
)
from iodc_spark.model.settings import Settings
from iodc_spark.tuning.budget import StageSize
from iodc_spark.tuning.policy import KernelPolicy, TuningPolicy
from iodc_spark.tuning.remaining_work import RemainingWorkEstimator
from iodc_spark.tuning.reports import ReportDelta, ReportTracker
from iodc_spark.tuning.run_state import StudyRunState
from iodc_spark.tuning.scheduler import TrialScheduler
from iodc_spark.tuning.search.strategies import RandomSearch
from iodc_spark.tuning.state import TuningState
from iodc_spark.tuning.study import QUARANTINE_VERDICTS, Study

UNREACHABLE_WARNING = "tasks cannot reach the driver's listener"
_MAX_STAGE_FAILURES = 64  # so that a plan fits in a message
_MAX_PLAUSIBLE_SPEEDUP = 1e4
_MAX_REPORT_SHARE, _MAX_POLL_FACTOR = 0.001, 6


class Master:
    """Runs one study for each host class. It does no I/O: new rows are appended to `outbox`.

    Args:
        shared_columns: The columns that all rows of the run have, including `kernel_key`.
        states: The stored states of this target, and of other recent targets.
        policy: The search, cost estimate and account to use. The default is for C kernels.
        get_stage_size: Looks up a running Spark stage by its id.
        kernel_detail: The detail of the `kernel` event.
        source_lines: The lines of a Python UDF that `fallbacks` events may quote.
        baseline_only_reason: If not empty, only the baseline may run.
        is_budgeted: False if the user requests each trial, which leaves the balance unchanged.
    """

    def __init__(
        self,
        shared_columns: dict[str, Any],
        settings: Settings,
        states: Sequence[TuningState],
        clock: Callable[[], float],
        rng: np.random.Generator,
        *,
        policy: TuningPolicy | None = None,
        get_stage_size: Callable[[int], StageSize] = lambda stage_id: StageSize(),
        kernel_detail: str = "",
        source_lines: SourceLines | None = None,
        baseline_only_reason: str = "",
        is_budgeted: bool = True,
    ) -> None:
        self._shared_columns, self._settings, self._states = shared_columns, settings, states
        self._clock, self._rng, self._policy = clock, rng, policy or KernelPolicy()
        self._kernel_detail, self._is_budgeted = kernel_detail, is_budgeted
        self.baseline_only_reason, self._source_lines = baseline_only_reason, source_lines or {}
        self.run_states: dict[str, StudyRunState] = {}  # by host class
        self.outbox: list[Row] = []
        self.stage_failures: dict[int, str] = {}
        self._plan_version = self._id_count = 0
        self._reports = ReportTracker(settings.poll_interval)
        self._seen_keys: set[str] = set()
        self._baseline_families: set[str] = set()
        self._udf_executors: set[str] = set()
        self._is_listener_reachable = False
        target_states = [s for s in states if s.kernel_key == shared_columns["kernel_key"]]
        run_sizes = Counter[str]()  # over all host classes
        for state in target_states:
            run_sizes.update({run_id: count for run_id, (count, _) in state.recent_runs.items()})
        earlier_records = min(run_sizes.values(), default=0)
        self.work_estimator = RemainingWorkEstimator(get_stage_size, earlier_records)
        for state in target_states:
            self._start_study(state)

    def get_run_state(self, host_class: str) -> StudyRunState:
        """Returns the run state of `host_class`, starting a study if it has none."""
        if host_class not in self.run_states:
            columns = self._shared_columns
            self._start_study(TuningState(columns["kernel"], columns["kernel_key"], host_class))
        return self.run_states[host_class]

    def create_opening_plan(self, can_receive_reports: bool = True) -> Plan:
        """Returns the plan that is sent with the tasks, which may never receive another."""
        record_count = self.work_estimator.expected_records or self.work_estimator.earlier_records
        may_add = can_receive_reports and not self._is_listener_reachable
        productions = {
            host_class: self._create_production(
                run_state, run_state.scheduler.preassign_trials(record_count, may_add)
            )
            for host_class, run_state in self.run_states.items()
        }
        failures, poll_seconds = dict(self.stage_failures), self._reports.poll_seconds
        return Plan(self._plan_version, productions, None, failures, poll_seconds)

    def exchange_report(self, report: Report) -> Plan:
        """Accepts a report that the listener received, and returns the response."""
        if not self._is_listener_reachable:
            self._is_listener_reachable = True
            for run_state in self.run_states.values():
                run_state.scheduler.leases.clear()  # the preassigned trials are not needed
        is_new = self.accept_report(report)
        run_state, request = self.get_run_state(report.host_class), None
        if is_new and report.accepts_trial:
            request = run_state.scheduler.assign_trial(
                report.executor, self.work_estimator, self._reports.poll_seconds
            )
        self._reports.record_poll(report.sender, self._clock())
        productions = {report.host_class: self._create_production(run_state, [])}
        failures, poll_seconds = dict(self.stage_failures), self._get_poll_seconds(run_state)
        forecast = None
        if report.udf and report.udf.awaits_compile:
            forecast, poll_seconds = self._create_forecast(report.stage), self._reports.poll_seconds
        version, run_id = self._plan_version, self._shared_columns["run_id"]
        return Plan(version, productions, request, failures, poll_seconds, forecast, run_id)

    def accept_report(self, report: Report) -> bool:
        """Applies a report from any channel. Returns False if it is repeated or late."""
        if report.origin:
            self.set_origin(report.origin)
        run_state = self.get_run_state(report.host_class)
        study = run_state.study
        if report.space and report.space != study.state.space:
            study.update_space(report.host, report.space, report.baseline_compile_seconds)
            run_state.space_id = report.space.id
        if self._kernel_detail and not study.state.has_source:
            study.log_event(Event.KERNEL, detail=self._kernel_detail)
            if report.udf:
                study.log_event(Event.INPUT_TYPES, detail=report.udf.input_types)
        if self.baseline_only_reason:
            study.handle_failure(BASELINE, Verdict.UNSAFE, self.baseline_only_reason)
        self._warn_about_deployment(study, report)
        run_state.scheduler.extend_lease(report.active_request_id)
        if report.counted_run_id not in ("", self._shared_columns["run_id"]):
            self._reports.skip_counted_totals(report)
        if delta := self._reports.compute_delta(report):
            for usage in delta.usage:
                self._add_usage(run_state, usage, report.stage)
            if report.udf:
                self._add_udf_progress(run_state, report, delta)
            self.work_estimator.add_report(report, delta, self._clock())
        for result in report.trials:
            if self._is_first_occurrence(result.id):
                run_state.add_trial_result(result)
                if result.verdict == Verdict.MISMATCH:  # it may be a former production build
                    candidate = Combination(result.choices)
                    self._mark_incorrect(run_state, candidate, result.detail, report.stage)
        for failure in report.build_failures:
            if not self._is_first_occurrence(failure.id):
                continue
            if report.udf and not failure.choices and failure.verdict in QUARANTINE_VERDICTS:
                self._disable_native_code(run_state, failure, report.stage)
            else:
                self._record_failure(run_state, failure, report.stage)
        return delta is not None

    def set_origin(self, origin: str) -> None:
        """Sets the `origin` column of later rows, after logging the work of the previous origin."""
        if origin != self._shared_columns.get("origin"):
            self.flush()
            self._shared_columns = self._shared_columns | {"origin": str(origin)}

    def log_warning(self, detail: str) -> None:
        """Logs a warning that is specific to no host class."""
        run_state = next(iter(self.run_states.values()), None) or self.get_run_state("")
        run_state.study.log_event(Event.WARNING, detail=detail)

    def flush(self, is_closing: bool = False) -> None:
        """Logs the work done since the last flush."""
        for run_state in self.run_states.values():
            run_state.log_fallbacks(self._source_lines)
            run_state.flush(self._is_budgeted, is_closing)

    def _start_study(self, state: TuningState) -> None:
        settings, policy, rng = self._settings, self._policy, self._rng
        other_states = [other for other in self._states if other is not state]
        is_random = settings.strategy == "random"
        search = RandomSearch(rng) if is_random else policy.create_search(state, other_states, rng)
        log_row = partial(self._log_row, state)
        study = Study(state, settings, policy, search, rng, log_row, self._create_id)
        account = policy.create_account(settings, state)
        scheduler = TrialScheduler(
            study, account, self._clock, settings.compile_timeout, not self.baseline_only_reason
        )
        space_id = state.space.id if state.space else ""
        self.run_states[state.host_class] = StudyRunState(study, account, scheduler, space_id)

    def _create_id(self) -> str:
        self._id_count += 1
        return f"{self._shared_columns['run_id']}-{self._id_count:08d}"

    def _log_row(
        self,
        state: TuningState,
        row_type: type[Row],
        combination: Combination,
        /,
        **columns: Any,
    ) -> None:
        """Creates a row, applies it to `state` and appends it to `outbox`."""
        row = row_type(
            id=self._create_id(),
            time=datetime.fromtimestamp(self._clock(), UTC),
            host_class=state.host_class,
            combination_id=combination.id,
            combination=combination.flatten(),
            **self._shared_columns,
            **columns,
        )
        state.apply_row(row)
        self.outbox.append(row)
        self._plan_version += 1

    def _is_first_occurrence(self, key: str) -> bool:
        """Records `key`, and returns whether it is new in this run."""
        is_new = key not in self._seen_keys
        self._seen_keys.add(key)
        return is_new

    def _warn_about_deployment(self, study: Study, report: Report) -> None:
        """Warns once each of an unreachable listener, a retried task and mixed baselines."""
        warn = partial(study.log_event, Event.WARNING, BASELINE)
        if report.listener_error and self._is_first_occurrence("unreachable"):
            warn(
                f"{UNREACHABLE_WARNING} ({report.listener_error}), so they tune from run to run"
                " only"
            )
        if report.is_retry and self._is_first_occurrence("retried"):
            warn(
                f"Spark ran a task of stage {report.stage} again, after a failure or to speculate;"
                " such tasks run the baseline"
            )
        if (space := study.state.space) and self._is_first_occurrence(f"class {report.host_class}"):
            self._baseline_families.add(get_compiler_family(space.parameters[COMPILER][0]))
            if len(self._baseline_families) > 1 and self._is_first_occurrence("families"):
                warn(
                    "some executors build the baseline with GCC and others with Clang, so a retry"
                    " may differ where C leaves the order of evaluation unspecified. Set CC to the"
                    " same compiler on all of them"
                )

    def _add_usage(self, run_state: StudyRunState, usage: BuildUsage, stage_id: int) -> None:
        run_state.add_usage(usage)
        if (combination := Combination(usage.choices)) and usage.records:
            self._record_release(run_state, combination, stage_id)
        run_state.study.record_audits(usage)

    def _record_release(
        self, run_state: StudyRunState, combination: Combination, stage_id: int
    ) -> None:
        """Records that a stage has rows from `combination`, and fails it if they are incorrect."""
        run_state.stages_by_build[combination.id].add(stage_id)
        if combination.id in run_state.mismatch_reasons:
            self._fail_stages(run_state, combination, {stage_id})

    def _add_udf_progress(
        self, run_state: StudyRunState, report: Report, delta: ReportDelta
    ) -> None:
        self._udf_executors.add(report.executor)
        run_state.fallbacks += delta.fallbacks
        if delta.native_records:  # every build has the baseline's translation
            self._record_release(run_state, BASELINE, report.stage)

    def _create_forecast(self, stage_id: int) -> WorkForecast:
        estimator = self.work_estimator
        record_count = estimator.estimate_records(self._clock(), self._reports.poll_seconds)
        executor_count = max(len(self._udf_executors), 1)
        return WorkForecast(stage_id, record_count / executor_count, estimator.is_size_known)

    def _disable_native_code(
        self, run_state: StudyRunState, failure: BuildFailure, stage_id: int
    ) -> None:
        """Keeps a Python UDF in the interpreter, after its baseline faulted or failed an audit."""
        if not run_state.study.state.interpreter_only_reason:
            run_state.study.log_event(Event.INTERPRETER_ONLY, detail=failure.detail)
        if failure.verdict == Verdict.MISMATCH:
            self._mark_incorrect(run_state, BASELINE, failure.detail, stage_id)

    def _record_failure(
        self, run_state: StudyRunState, failure: BuildFailure, stage_id: int
    ) -> None:
        study, combination = run_state.study, Combination(failure.choices)
        if failure.verdict == Verdict.REJECTED:  # it cannot be built, or is outside the space
            if combination.id not in study.state.quarantined:
                study.log_event(Event.QUARANTINE, combination, f"rejected: {failure.detail}")
        elif failure.verdict == Verdict.INCONCLUSIVE:  # one host repeatedly fails to compile it
            if combination == study.production and not study.state.is_pinned:
                reason = f"{combination} cannot be built: {failure.detail}"
                study.log_event(Event.DEMOTION, detail=reason)
        else:
            study.handle_failure(combination, failure.verdict, failure.detail)
            if failure.verdict == Verdict.MISMATCH:
                self._mark_incorrect(run_state, combination, failure.detail, stage_id)

    def _mark_incorrect(
        self, run_state: StudyRunState, combination: Combination, reason: str, stage_id: int
    ) -> None:
        """Fails the stages that have run `combination`, and those that later report running it."""
        run_state.mismatch_reasons[combination.id] = reason
        if stage_ids := run_state.stages_by_build.get(combination.id):
            self._fail_stages(run_state, combination, {stage_id, *stage_ids})

    def _fail_stages(
        self, run_state: StudyRunState, combination: Combination, stage_ids: set[int]
    ) -> None:
        state = run_state.study.state
        message = format_wrong_result_error(
            self._policy.kind,
            self._shared_columns["kernel"],
            combination,
            run_state.mismatch_reasons[combination.id],
            state.runs_by_build.get(combination.id, []),
        )
        if self._is_first_occurrence(f"wrong {state.host_class} {combination.id}"):
            run_state.study.log_event(Event.WRONG_RESULT, combination, message)
        failures = self.stage_failures | dict.fromkeys(stage_ids, message)
        self.stage_failures = dict(sorted(failures.items())[-_MAX_STAGE_FAILURES:])

    def _create_production(
        self, run_state: StudyRunState, preassigned_trials: list[TrialRequest]
    ) -> Production:
        state, record_seconds = run_state.study.state, run_state.account.record_seconds
        runs = state.runs_by_build.get(state.production_id, [])
        stats = state.stats.get(state.production_id)
        # Workers size their samples by these numbers, and the store may have been edited.
        is_plausible = 1 / _MAX_PLAUSIBLE_SPEEDUP < state.speedup < _MAX_PLAUSIBLE_SPEEDUP
        return Production(
            {} if self.baseline_only_reason else state.production,
            state.speedup if is_plausible else 1.0,
            record_seconds if 0 < record_seconds < math.inf else 0.0,
            run_state.space_id,
            preassigned_trials,
            [run for run in runs if not run.startswith(self._shared_columns["run_id"])],
            stats.compile_seconds if stats and stats.compile_seconds < math.inf else 0.0,
            state.interpreter_only_reason,
        )

    def _get_poll_seconds(self, run_state: StudyRunState) -> float:
        if run_state.study.production:
            return self._reports.poll_seconds
        # No savings pay for reports yet, and on a busy host they could use the whole budget.
        factor = min(max(run_state.account.overhead_share / _MAX_REPORT_SHARE, 1), _MAX_POLL_FACTOR)
        return max(factor * self._settings.poll_interval, self._reports.poll_seconds)
