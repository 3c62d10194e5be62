"""The tuning work between a task's sub-batches: switch builds, audit, run trials and report."""

import math
import time
import uuid
from typing import Any, Protocol

from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.errors import ReservationSpentError, ResourceError, WrongResultError
from iodc_spark.model.combination import Combination
from iodc_spark.model.messages import (
    TrialRequest,
    TrialResult,
    Verdict,
    format_wrong_result_error,
)
from iodc_spark.system import subprocess_runner
from iodc_spark.worker.session import COMPILE_PAYBACK_FACTOR, LoadedBuild, TaskInfo, WorkerSession
from iodc_spark.worker.task_metrics import TaskMetrics
from iodc_spark.worker.tuning.reporter import TaskReporter
from iodc_spark.worker.tuning.target import AuditResult, TrialError, TuningTarget, to_trial_error
from iodc_spark.worker.tuning.trial_runner import run_trial

_SPIN_CPU_SECONDS = 1.0  # a sub-batch that times out with less was blocked, or its host stalled
_HANG_CHECK_SECONDS = 60.0
_MAX_COMPILE_ERRORS = 3
_DEFERRAL_SECONDS = 0.25  # between checks of whether a winner has become worth compiling
# Audits take a twentieth of the time saved, within these shares of task time.
_MIN_AUDIT_SHARE, _MAX_AUDIT_SHARE = 0.002, 0.015


class TargetAdapter[Input, L: LoadedBuild](Protocol):
    """How one task loads and audits one kind of target. `Input` is the work in hand."""

    binding: str  # changes with the constants, which calls for a new audit

    def count_records(self, data: Input) -> int:
        """Returns the number of records in `data`."""

    def record_progress(self, data: Input) -> None:
        """Called before each sub-batch of a task that may run trials."""
        return

    def create_target(self, data: Input) -> TuningTarget[Any, Any]:
        """Returns the target for trials on `data`."""

    def find_loaded(self, combination: Combination, data: Input) -> L | None:
        """Returns a build of `combination` that is loaded and valid for `data`, if any."""

    def load_build(self, combination: Combination, data: Input) -> L:
        """Compiles `combination` for `data`, unless it is in the build cache, and loads it."""

    def audit_build(self, loaded: L, data: Input) -> AuditResult | None:
        """Runs `loaded` and the baseline on some of `data`. Raises if `loaded` is at fault.

        Returns None if the records allow no conclusion.
        """


class TuningAgent[Input, L: LoadedBuild](TaskReporter[L]):
    """Sets `metrics.loaded` to the build to run. It raises only `WrongResultError`."""

    def __init__(
        self,
        session: WorkerSession,
        adapter: TargetAdapter[Input, L],
        task: TaskInfo,
        metrics: TaskMetrics[L],
    ) -> None:
        super().__init__(session, task, metrics)
        self._adapter, self._baseline = adapter, metrics.loaded
        # A retry runs the baseline, in case tuning was the cause.
        self._runs_trials = task.partition is not None and not (task.attempt or task.frozen)
        self._last_audited: L | None = None
        self._data: Input | None = None
        self._start_cpu_seconds = 0.0  # of this thread, at the start of the sub-batch

    def prepare_sub_batch(self, data: Input) -> None:
        """Selects the build for the next rows of `data`, and runs a due audit or trial."""
        with self._metrics:
            if self._runs_trials:
                self._adapter.record_progress(data)
            self._process_responses()
            if not self._task.attempt:
                self._select_build(data)
                if self._metrics.loaded is not self._baseline and self._is_audit_due():
                    self._audit_production(data)
            self._report_if_due(self._runs_trials)
        partition = self._task.partition or 0
        if self._runs_trials and (request := self._session.get_trial_request(partition)):
            self._serve_request(request, data)
        self._data, self._start_cpu_seconds = data, time.thread_time()

    def handle_failure(self, combination: Combination, verdict: Verdict, reason: str) -> None:
        """Switches to the baseline after a fault in production; permanently, unless transient."""
        self._metrics.loaded, start = self._baseline, subprocess_runner.read_clock()
        if verdict == Verdict.TIMEOUT and not self._confirm_hang(combination):
            verdict, reason = Verdict.RESOURCE, f"{reason}, but it did when it was replayed"
        if verdict == Verdict.RESOURCE:
            cost_seconds = subprocess_runner.read_clock() - start
            self._session.schedule_retry(combination, verdict, reason, cost_seconds)
        else:
            self._session.record_failure(combination, verdict, reason)

    def check_retry(self, data: Input) -> None:
        """Fails a retried task if the master is unreachable and the winner gives wrong results."""
        session, combination = self._session, self._session.winner
        if not combination or not (session.client.failure_count or session.client.is_busy):
            return
        if stage_name := session.markers.find_incorrect_stage(combination):
            if stage_name == f"{session.run_id} {self._task.stage}":
                raise self._create_error(combination, "an earlier attempt of a task found it")
            return
        with self._metrics:
            try:
                self._adapter.create_target(data).check_outputs(combination)
            except Exception as error:
                if isinstance(error, TrialError) and error.verdict == Verdict.MISMATCH:
                    raise self._create_error(combination, error.detail) from None

    def _confirm_hang(self, combination: Combination) -> bool:
        """Returns whether a timeout was the build's fault, replaying the rows if in doubt."""
        if self._data is None or time.thread_time() - self._start_cpu_seconds >= _SPIN_CPU_SECONDS:
            return True
        with self._metrics, subprocess_runner.reserve_time(_HANG_CHECK_SECONDS):
            try:
                self._adapter.create_target(self._data).check_outputs(combination)
            except Exception as error:
                return to_trial_error(error).verdict not in (Verdict.RESOURCE, Verdict.INCONCLUSIVE)
        return False

    def _select_build(self, data: Input) -> None:
        """Sets `metrics.loaded` to the winner if it can run now, and else to the baseline."""
        session, combination = self._session, self._session.winner
        self._metrics.loaded = self._baseline
        if not combination or combination in session.quarantined:
            return
        if combination not in session.usage and session.markers.find_incorrect_stage(combination):
            reason = "it disagreed earlier on this host"
            session.record_failure(combination, Verdict.MISMATCH, reason)
            return
        if time.monotonic() < session.retry_times.get(combination, 0.0):
            return
        start = subprocess_runner.read_clock()
        try:
            self._metrics.loaded = (
                self._adapter.find_loaded(combination, data)
                or self._load_winner(combination, data)
                or self._baseline
            )
        except Exception as error:
            self._record_load_failure(combination, error, subprocess_runner.read_clock() - start)

    def _record_load_failure(
        self, combination: Combination, error: Exception, cost_seconds: float
    ) -> None:
        """Retries later, as a rule: a winner has been built before, so the host is suspect."""
        session, failure = self._session, to_trial_error(error)
        if isinstance(error, VectorizationError) or not session.space.is_allowed(combination):
            session.record_failure(combination, Verdict.REJECTED, failure.detail)
            return
        is_persistent = session.failure_counts[combination] + 1 >= _MAX_COMPILE_ERRORS
        # The master demotes a build that is `inconclusive`, and a later trial may promote it again.
        should_demote = is_persistent and failure.verdict == Verdict.REJECTED
        verdict = Verdict.INCONCLUSIVE if should_demote else Verdict.RESOURCE
        session.schedule_retry(combination, verdict, failure.detail, cost_seconds)

    def _should_compile(self, data: Input) -> bool:
        """Returns whether the winner would save more than its compile costs.

        If the remaining work is unknown, that is once the host has forgone as much, over any jobs.
        """
        session, production = self._session, self._session.production
        if self._task.partition is None or not production.compile_seconds:
            return True
        record_seconds = session.record_seconds or production.record_seconds
        record_saving = record_seconds * max(1 - 1 / production.speedup, 0)
        host_record_count = self._task.stage_records / COMPILE_PAYBACK_FACTOR
        expected_saving = max(self._adapter.count_records(data), host_record_count) * record_saving
        new_count = self._baseline.usage.records - session.forgone_record_count
        session.forgone_record_count = self._baseline.usage.records
        forgone = session.markers.add_forgone_seconds(session.winner, new_count * record_saving)
        return max(expected_saving, forgone) >= production.compile_seconds

    def _load_winner(self, combination: Combination, data: Input) -> L | None:
        """Returns the winner, or None if it is not yet worth compiling or is being compiled.

        One worker of a host compiles it. The others wait only if they have not begun their rows.
        """
        session, start = self._session, time.monotonic()
        lock_name = f"winner-{combination.id[:2]}"
        with session.host.cache.acquire_lock(
            lock_name, blocking=not self._metrics.record_count
        ) as is_held:
            if not is_held:
                return None
            if time.monotonic() - start > 0.9 * session.settings.compile_timeout:
                raise ResourceError("the compiler did not finish in time, in another task")
            try:
                # With no time reserved, only a build that is in the cache succeeds.
                with subprocess_runner.reserve_time(math.inf if self._should_compile(data) else 0):
                    return self._adapter.load_build(combination, data)
            except ReservationSpentError:
                if session.record_seconds:  # else the next sub-batch will know what it saves
                    session.retry_times[combination] = time.monotonic() + _DEFERRAL_SECONDS
                return None

    def _serve_request(self, request: TrialRequest, data: Input) -> None:
        """Runs a trial, unless another task of this executor is running one."""
        session = self._session
        if not session.record_seconds:  # which sizes the sample
            return
        try:
            with session.host.cache.acquire_lock(
                f"trial-{session.executor[:2]}", blocking=False
            ) as is_held:
                if is_held and session.claim_request(request):
                    session.client.post_report(self._create_report(request_id=request.id))
                    session.record_trial(run_trial(self._adapter.create_target(data), request))
        except Exception as error:  # the host could not even start it
            subject = uuid.uuid4().hex, request.id, request.choices, request.incumbent
            session.record_trial(
                TrialResult(*subject, Verdict.RESOURCE, to_trial_error(error).detail)
            )
        self._metrics.take_elapsed_seconds()  # a trial reports its own cost
        with self._metrics:
            self._process_responses()
            self._report_if_due(is_ready=True)

    def _is_audit_due(self) -> bool:
        """Returns True for new constants, and else if audits are within their share of time."""
        session, loaded = self._session, self._metrics.loaded
        if loaded.audited_binding != self._adapter.binding:
            return True
        share = min(max((session.production.speedup - 1) / 20, _MIN_AUDIT_SHARE), _MAX_AUDIT_SHARE)
        # Each task audits before its first row, unless tasks are too short for that.
        share *= 1 if self._last_audited is loaded else 2
        return session.audit_seconds < share * session.task_seconds

    def _audit_production(self, data: Input) -> None:
        """Checks the current build against the baseline, and updates its measured speedup."""
        loaded = self._last_audited = self._metrics.loaded
        self._data, self._start_cpu_seconds = data, time.thread_time()
        start = subprocess_runner.read_clock()
        try:
            result: AuditResult | TrialError | None = self._adapter.audit_build(loaded, data)
        except Exception as error:
            result = to_trial_error(error)
        # Before any failure is handled, since a slow replay there would suspend later audits.
        self._session.audit_seconds += subprocess_runner.read_clock() - start
        if isinstance(result, TrialError):
            self.handle_failure(loaded.combination, result.verdict, result.detail)
            if result.verdict == Verdict.MISMATCH:
                self._handle_mismatch(loaded, result.detail)
        elif result:
            result.add_to(loaded.usage)
            loaded.audited_binding = self._adapter.binding
            if result.is_representative:
                loaded.record_speedup(result.baseline_seconds / result.production_seconds)

    def _handle_mismatch(self, loaded: L, difference: str) -> None:
        """Fails the task if any rows from a build that failed an audit have been released."""
        if self.report_mismatch():
            return
        stage = self._task.stage if loaded.usage.records else -1
        self._session.markers.mark_incorrect(loaded.combination, f"{self._session.run_id} {stage}")
        if loaded.usage.records:
            raise self._create_error(loaded.combination, difference) from None

    def _create_error(self, combination: Combination, difference: str) -> WrongResultError:
        session = self._session
        run_ids = session.production.earlier_runs if combination == session.winner else []
        return WrongResultError(
            format_wrong_result_error(session.kind, session.name, combination, difference, run_ids)
        )
