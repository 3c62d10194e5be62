"""Tunes a program between its runs, in another process: the IODC paper's server mode."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from iodc_spark.errors import ResourceError
from iodc_spark.model.combination import Combination
from iodc_spark.model.log_schema import Event
from iodc_spark.model.messages import BuildUsage, Choices, TrialRequest, TrialResult, Verdict
from iodc_spark.model.redaction import redact_uri
from iodc_spark.programs.build_job import get_cpu_seconds
from iodc_spark.programs.deployment import BuildDeployer, make_absolute
from iodc_spark.programs.program_target import ProgramTarget, describe_replay_failure
from iodc_spark.programs.sandbox import SandboxError
from iodc_spark.programs.state_directory import (
    DeployedBuild,
    JournalEntry,
    ProgramInput,
    StateDirectory,
    find_state_directories,
)
from iodc_spark.programs.trial_costs import predict_sanitizer_seconds, predict_trial_seconds
from iodc_spark.programs.tuning_context import ProgramSetup, TuningContext
from iodc_spark.system.files import write_atomically
from iodc_spark.tuning import ab_test
from iodc_spark.tuning.ab_test import RunObservation
from iodc_spark.worker.tuning.target import TrialError, to_trial_error
from iodc_spark.worker.tuning.trial_runner import run_trial

# Audits may take these shares of the running time and of the time saved.
_AUDIT_RUN_SHARE, _AUDIT_SAVINGS_SHARE = 0.002, 0.05
_MAX_RECENT_AUDITS, _MAX_TESTED_PAIRS = 3, 50
_STARTUP_MARGIN = 1.25  # for ingesting the journal, and for a slower start next time


class AbTest(Struct):
    """A verified build that takes half of the production runs, until they show which is faster."""

    choices: Choices
    incumbent: Choices
    observations: list[RunObservation] = []


class TunerState(Struct):
    """What one background tuner process leaves for the next."""

    is_sanitized: bool = False
    hot_units: frozenset[str] | None = None
    ab_test: AbTest | None = None
    tested_pairs: list[str] = []  # no candidate has two A/B tests against one incumbent
    audits: list[BuildUsage] = []
    last_audit_key: str = ""  # the input and the build
    audit_seconds: float = 0.0

    @staticmethod
    def read_file(state_directory: StateDirectory) -> TunerState:
        """Returns the saved state, or a new one if the file is missing or invalid."""
        with suppress(FileNotFoundError, msgspec.DecodeError):
            data = (state_directory.path / "tuner-state").read_bytes()
            return msgspec.json.decode(data, type=TunerState)
        return TunerState()

    def write_file(self, state_directory: StateDirectory) -> None:
        write_atomically(state_directory.path / "tuner-state", msgspec.json.encode(self))

    def observe_runs(self, entries: Sequence[JournalEntry]) -> None:
        """Adds to the A/B test those production runs whose build was drawn at random."""
        if test := self.ab_test:
            test.observations += [
                RunObservation(entry.choices == test.choices, entry.input_bytes, entry.seconds)
                for entry in entries
                if entry.is_randomized and entry.choices in (test.choices, test.incumbent)
            ]


class _Step(NamedTuple):
    cost_seconds: float  # predicted; for a profile, with the trial that follows it
    run: Callable[[], None]


def log_pending_runs(scratch: Path, store: str) -> None:
    """Writes to `store` the runs that are still in this host's journals."""
    store_name = redact_uri(make_absolute(store))
    for directory in (each for each in find_state_directories(scratch) if each.has_pending_runs):
        # The directory may be from another release, or be deleted meanwhile.
        with suppress(Exception), directory.acquire_lock() as descriptor:
            setup = ProgramSetup.read_file(directory)
            if descriptor is None or redact_uri(setup.settings.store) != store_name:
                continue
            with closing(TuningContext(directory, setup, None)) as context:
                state = TunerState.read_file(directory)
                state.observe_runs(context.ingest_journal())
                state.write_file(directory)
                directory.advance_schedule(context.account.task_seconds)


def run_tuner(state_directory: StateDirectory, charged_cpu_seconds: float = 0.0) -> None:
    """Tunes while the budget lasts. The caller holds the lock of `state_directory`."""
    setup = ProgramSetup.read_file(state_directory)
    deployer = BuildDeployer(setup.program, setup.settings, state_directory)
    with closing(deployer.open_context(charged_cpu_seconds)) as context:
        with context.edit_budget() as budget:
            budget.startup_seconds = _STARTUP_MARGIN * (get_cpu_seconds() - charged_cpu_seconds)
        with deployer.builder.host.cache.create_work_directory() as work_directory:
            BackgroundTuner(deployer, context, work_directory).run()


class BackgroundTuner:
    """One activation: ingest runs, audit production, run trials, and publish the builds to use."""

    def __init__(
        self, deployer: BuildDeployer, context: TuningContext, work_directory: Path
    ) -> None:
        self._deployer, self._context, self._study = deployer, context, context.study
        self._state = TunerState.read_file(deployer.state_directory)
        self._builder, inputs = deployer.builder, list[ProgramInput]()
        for pooled in deployer.state_directory.list_inputs():  # linked, since runs change the pool
            with suppress(FileNotFoundError):
                (path := work_directory / pooled.path.name).hardlink_to(pooled.path)
                inputs.append(pooled._replace(path=path))
        self._target = ProgramTarget(deployer.builder, deployer.settings, inputs)
        self._target.is_screening = True
        self._builder.hot_units = self._state.hot_units

    def run(self) -> None:
        """Runs steps until none is affordable or worthwhile, and schedules the next activation."""
        deployer, context, can_continue = self._deployer, self._context, bool(self._target.inputs)
        self._state.observe_runs(context.ingest_journal())
        if can_continue and self._study.production:
            can_continue = self._check_production()
        while True:
            self._evaluate_ab_test()
            published = deployer.publish_state(context, self._get_challenger())
            self._state.write_file(deployer.state_directory)
            step = self._plan_step() if can_continue and not deployer.is_expired else None
            context.charge_cpu_time()
            if step is None or not self._can_afford(step.cost_seconds):
                break
            if can_continue := self._has_usable_input():
                step.run()
            self._state.observe_runs(context.ingest_journal())
        deployer.schedule_tuner(context, published, step and step.cost_seconds, can_continue)

    def _get_challenger(self) -> DeployedBuild | None:
        """Returns the A/B test's build once it may run, and ends the test if the build is gone."""
        if (test := self._state.ab_test) is None:
            return None
        # Its runs earn no more than the incumbent's until it has won.
        speedup = self._study.state.speedup
        if not (
            challenger := self._deployer.get_deployed_build(Combination(test.choices), speedup)
        ):
            self._state.ab_test = None
        return challenger if self._state.is_sanitized else None

    def _plan_step(self) -> _Step | None:
        """Returns what to do next, or None if no candidate is worth a trial."""
        context, study, builder = self._context, self._study, self._builder
        if not study.is_exploring or study.is_backing_off(context.account.task_seconds):
            return None
        run_seconds, test = context.account.record_seconds, self._state.ab_test
        if test and not self._state.is_sanitized:
            return _Step(predict_sanitizer_seconds(builder, run_seconds), self._run_sanitizer)
        remaining_runs = max(context.budget_policy.expected_runs - context.budget.run_count, 0)
        with context.run:
            request = study.request_trial(
                [TrialRequest("", test.choices, {})] if test else [],
                context.account.get_amortization_seconds(remaining_runs),
            )
        if request is None:
            return None
        candidate = Combination(request.choices)
        seconds = predict_trial_seconds(builder, candidate, run_seconds, bool(study.production))
        if builder.needs_profile(candidate):
            return _Step(seconds, self._find_hot_units)
        return _Step(seconds, partial(self._run_trial, request))

    def _can_afford(self, cost_seconds: float) -> bool:
        context = self._context
        others = context.other_budgets.values()
        return context.budget.can_afford(cost_seconds, context.budget_policy, others)

    def _find_hot_units(self) -> None:
        try:
            self._target.find_hot_units([self._target.find_short_input()])
        except TrialError, ResourceError:
            self._builder.hot_units = frozenset(self._builder.baseline.units)
        self._state.hot_units = self._builder.hot_units

    def _run_sanitizer(self) -> None:
        """Runs the check that a trial has deferred, without which no A/B test starts."""
        test = self._state.ab_test
        assert test
        try:
            self._target.run_sanitizer([self._target.find_short_input()])
            self._state.is_sanitized = True
        except Exception as error:
            self._state.ab_test = None
            self._report_error(Combination(test.choices), error)

    def _run_trial(self, request: TrialRequest) -> None:
        context, study, state = self._context, self._study, self._state
        incumbent = study.production
        trial = run_trial(
            self._target, msgspec.structs.replace(request, is_sanitized=state.is_sanitized)
        )
        state.is_sanitized |= trial.is_sanitized
        context.report_trial(trial)
        context.charge_cpu_time()
        with context.edit_budget() as budget:
            if study.production and study.production != incumbent:
                budget.record_win()
                # The savings can pay for a new profile, of a more recent input.
                state.hot_units = self._builder.hot_units = None
            elif not self._start_ab_test(trial):
                budget.record_miss(trial.cost_seconds)

    def _has_usable_input(self, must_check_all: bool = False) -> bool:
        """Returns whether the baseline succeeds on some input in the sandbox, and warns if not."""
        target = self._target
        try:
            reference = target.get_reference(target.find_short_input())
            if reference.status or must_check_all:
                target.drop_failing_inputs()
        except SandboxError as error:
            self._context.run.log_warning(str(error))
            return False
        if not target.inputs:
            self._context.run.log_warning(describe_replay_failure(reference))
        return bool(target.inputs)

    def _report_error(self, combination: Combination, error: Exception) -> Verdict:
        """Reports an error that occurred outside a trial, and returns its verdict."""
        failure = to_trial_error(error)
        verdict = Verdict.RESOURCE if failure.verdict == Verdict.INCONCLUSIVE else failure.verdict
        self._context.report_failure(combination, verdict, failure.detail)
        return verdict

    def _check_production(self) -> bool:
        """Audits the winner or, if this host lacks it, builds and checks it.

        Returns False if there is no usable input, or after a transient fault.
        """
        production = self._study.production
        try:
            if deployed := self._deployer.get_deployed_build(production, 1.0):
                self._audit_production(deployed)
            elif self._has_usable_input(must_check_all=True):
                self._target.check_outputs(production)
            else:
                return False
        except Exception as error:
            return self._report_error(production, error) != Verdict.RESOURCE
        return True

    def _audit_production(self, deployed: DeployedBuild) -> None:
        """Audits `deployed` on the newest input, if that is new and audits are within budget."""
        budget, state, newest = self._context.budget, self._state, self._target.inputs[0]
        allowed_seconds = (
            _AUDIT_RUN_SHARE * budget.run_seconds + _AUDIT_SAVINGS_SHARE * budget.saved_seconds
        )
        key = f"{newest.path.name} {self._study.production.id}"
        if state.audit_seconds > allowed_seconds or state.last_audit_key == key:
            return
        state.last_audit_key = key
        state.audit_seconds += 2 * self._target.get_reference(newest).cpu_seconds
        build = msgspec.structs.replace(
            self._deployer.builder.baseline,
            path=deployed.path,
            code=deployed.binary,
            environment=deployed.environment,
        )
        usage = BuildUsage(deployed.choices, deployed.binary)
        self._target.audit_build(build, newest).add_to(usage)
        # Drift shows only over several audits, and each activation has a new master.
        previous_speedup = self._study.state.speedup
        with self._context.run:
            for earlier in state.audits:
                self._study.record_audits(earlier)
        self._context.send_report(usage=[usage])
        has_drifted = self._study.state.speedup != previous_speedup
        state.audits = [] if has_drifted else [*state.audits, usage][-_MAX_RECENT_AUDITS:]

    def _start_ab_test(self, trial: TrialResult) -> bool:
        """Starts an A/B test if `trial` found a likely winner. Returns whether it did."""
        state, pair = self._state, f"{Combination(trial.choices).id} {self._study.production.id}"
        if trial.verdict != Verdict.TIMED or pair in state.tested_pairs:
            return False
        seconds = sum(trial.candidate_seconds)
        if state.ab_test or sum(trial.incumbent_seconds) <= self._study.threshold * seconds:
            return False
        state.ab_test = AbTest(trial.choices, trial.incumbent)
        state.tested_pairs = [*state.tested_pairs, pair][-_MAX_TESTED_PAIRS:]
        return True

    def _evaluate_ab_test(self) -> None:
        """Ends the A/B test if it has a result or is obsolete, and promotes its winner."""
        context, study, test = self._context, self._study, self._state.ab_test
        if test is None:
            return
        self._state.ab_test = None
        candidate, stored = Combination(test.choices), study.state
        assert stored.space
        is_excluded = candidate.id in stored.quarantined or candidate.id not in stored.stats
        is_disabled = stored.space.get_compiler_families(candidate) & set(stored.disabled_families)
        if (
            is_excluded
            or is_disabled
            or not study.is_exploring
            or test.incumbent != stored.production
        ):
            return
        run_count = len(test.observations)
        gain = ab_test.estimate_challenger_speedup(test.observations)
        has_won = ab_test.decide_outcome(gain, study.threshold)
        if has_won is None or gain is None:  # if the runs cannot tell, a second trial will
            self._state.ab_test = test if run_count < ab_test.MAX_AB_TEST_RUNS else None
            return
        detail = f"{gain.value:.2f}× over {study.production} in {run_count} production runs"
        with context.edit_budget() as budget:
            budget.record_win() if has_won else budget.record_miss(0.0)
            challenger_seconds = sum(run.seconds for run in test.observations if run.is_challenger)
            budget.record_cost(max(1 - gain.value, 0) * challenger_seconds)
        if has_won:
            with context.run:
                study.log_event(Event.PROMOTION, candidate, detail, stored.speedup * gain.value)
        else:
            subject = f"{context.run.id} {candidate.id}", "", test.choices, test.incumbent
            context.report_trial(TrialResult(*subject, Verdict.INCONCLUSIVE, detail))
