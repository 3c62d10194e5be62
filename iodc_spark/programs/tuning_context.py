"""A program's master outside Spark, with its store and its budget. It needs no compiler."""

import pickle
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from iodc_spark.driver.store_writer import StoreWriter
from iodc_spark.driver.tuning_run import ApplicationInfo, TuningRun
from iodc_spark.model.combination import Combination, compute_digest
from iodc_spark.model.log_schema import Origin
from iodc_spark.model.messages import BuildFailure, BuildUsage, TrialResult, Verdict
from iodc_spark.model.settings import Settings
from iodc_spark.model.target import TargetInfo, TargetKind
from iodc_spark.programs.build_job import get_cpu_seconds
from iodc_spark.programs.manifest import ProgramSource
from iodc_spark.programs.state_directory import JournalEntry, StateDirectory
from iodc_spark.system.files import lock_file, write_atomically
from iodc_spark.tuning.budget import SavingsAccount
from iodc_spark.tuning.policy import ProgramPolicy
from iodc_spark.tuning.server_budget import BudgetPolicy, ServerBudget
from iodc_spark.tuning.state import TuningState

_SPEEDUP_ERROR = 0.03


@dataclass(frozen=True)
class ProgramSetup:
    """What the state directory keeps, so that the background tuner can start from it alone."""

    program: ProgramSource
    settings: Settings
    host_class: str
    build_seconds: float
    baseline_only_reason: str

    @staticmethod
    def read_file(state_directory: StateDirectory) -> ProgramSetup:
        """Returns the saved setup. Only this user can write there, so unpickling it is safe."""
        setup: ProgramSetup = pickle.loads((state_directory.path / "setup").read_bytes())
        return setup

    def write_file(self, state_directory: StateDirectory) -> None:
        write_atomically(state_directory.path / "setup", pickle.dumps(self))

    def describe_target(self) -> TargetInfo:
        """Returns the program's identity for the master."""
        program, reason = self.program, self.baseline_only_reason
        return TargetInfo(
            TargetKind.PROGRAM, program.name, program.key, program.source_json, reason
        )


class _ServerAccount(SavingsAccount):
    """Gives the master the earnings and the backoff state of a program's `ServerBudget`."""

    def __init__(self, context: TuningContext, settings: Settings, state: TuningState) -> None:
        super().__init__(settings, state)
        self._context = context

    def compute_earnings(self, task_seconds: float, saved_seconds: float) -> float:
        policy = self._context.budget_policy
        return (
            policy.opening_rate * task_seconds
            + self._context.budget.get_reinvest_share(policy) * saved_seconds
        )

    @property
    def has_net_loss(self) -> bool:
        return self._context.budget.has_net_loss(self._context.budget_policy)


class TuningContext:
    """One run of a program's master, on one host class. The caller must `close` it."""

    def __init__(
        self,
        state_directory: StateDirectory,
        setup: ProgramSetup,
        charged_cpu_seconds: float | None,
        origin: Origin = Origin.RUN,
    ) -> None:
        """The budget pays for this process's CPU time past `charged_cpu_seconds`, unless None."""
        self.state_directory, self.setup, self._origin = state_directory, setup, origin
        self._charged_cpu_seconds, self._trial_seconds = charged_cpu_seconds, 0.0
        self.budget, self.other_budgets = ServerBudget(), dict[str, ServerBudget]()
        self.run = TuningRun(
            setup.describe_target(),
            ProgramPolicy(setup.build_seconds, partial(_ServerAccount, self)),
            setup.settings,
            StoreWriter(setup.settings),
            ApplicationInfo("", "iodc"),
            is_budgeted=charged_cpu_seconds is not None,
        )
        with self.run as master:
            run_state = master.get_run_state(setup.host_class)
            self.study, self.account = run_state.study, run_state.account
            master.set_origin(origin)
        with self.edit_budget():  # which loads it
            pass

    @property
    def budget_policy(self) -> BudgetPolicy:
        backoff_steps = self.study.state.backoff_steps
        expected_runs = self.setup.program.manifest.expected_runs
        return BudgetPolicy(self.setup.settings.opening_percent, backoff_steps, expected_runs)

    @contextmanager
    def edit_budget(self) -> Iterator[ServerBudget]:
        """Yields this program's budget under a lock, and saves it.

        It also reloads `other_budgets`: those of the programs that share the account.
        """
        directory, account = self.state_directory.path, self.setup.program.manifest.account
        path = (
            directory.with_name(f"{compute_digest(account)}.account")
            if account
            else directory / "account"
        )
        with lock_file(path.with_name(f"{path.name}.lock")):
            budgets: dict[str, ServerBudget] = {}
            with suppress(FileNotFoundError, msgspec.DecodeError):
                budgets = msgspec.json.decode(path.read_bytes(), type=dict[str, ServerBudget])
            self.budget = budgets.pop(directory.name, ServerBudget())
            self.other_budgets = {
                name: budget
                for name, budget in budgets.items()
                if directory.with_name(name).exists()
            }
            yield self.budget
            budgets = self.other_budgets | {directory.name: self.budget}
            write_atomically(path, msgspec.json.encode(budgets))

    def send_report(self, **fields: Any) -> None:
        """Gives the master a `Report` with these fields."""
        self.run.report_once(self.setup.host_class, **fields)

    def report_trial(self, trial: TrialResult) -> None:
        """Reports `trial`, whose cost `charge_cpu_time` then does not log as overhead."""
        self._trial_seconds += trial.cost_seconds
        self.send_report(trials=[trial])

    def report_failure(self, combination: Combination, verdict: Verdict, reason: str) -> None:
        """Reports a fault of a build that was found outside a trial."""
        failure = BuildFailure(uuid.uuid4().hex, dict(combination), verdict, reason)
        self.send_report(build_failures=[failure])

    def ingest_journal(self) -> list[JournalEntry]:
        """Reports and returns the runs since the last call, and credits their savings."""
        entries, totals = self.state_directory.take_journal(), dict[Combination, BuildUsage]()
        for entry in entries:
            usage = totals.setdefault(Combination(entry.choices), BuildUsage(entry.choices))
            usage.binary = entry.binary
            usage.records += 1
            usage.task_seconds += entry.seconds
            usage.kernel_seconds += entry.seconds
            run_cpu_seconds = entry.cpu_seconds or entry.seconds
            usage.kernel_cpu_seconds += run_cpu_seconds
            usage.saved_seconds += run_cpu_seconds * (entry.speedup - 1)
            usage.saved_error_seconds += run_cpu_seconds * _SPEEDUP_ERROR * bool(entry.choices)
            # Logged as a cost but not charged, since backing off would not reduce it.
            usage.overhead_seconds += entry.overhead_seconds
        with self.edit_budget() as budget:
            for usage in totals.values():
                policy = self.budget_policy
                budget.record_runs(usage.records, usage.task_seconds, usage.saved_seconds, policy)
        self.send_report(usage=list(totals.values()), origin=Origin.RUN.value)
        for entry in (entry for entry in entries if entry.fault):
            self.report_failure(Combination(entry.choices), Verdict.CRASHED, entry.fault)
        with self.run as master:
            master.set_origin(self._origin)
        return entries

    def charge_cpu_time(self) -> None:
        """Charges the budget for CPU time used, and logs as overhead what no trial accounts for."""
        if self._charged_cpu_seconds is None:
            return
        spent_seconds = get_cpu_seconds() - self._charged_cpu_seconds
        self._charged_cpu_seconds += spent_seconds
        with self.edit_budget() as budget:
            budget.record_cost(spent_seconds)
        overhead, self._trial_seconds = max(spent_seconds - self._trial_seconds, 0), 0.0
        self.send_report(usage=[BuildUsage(dict(self.study.production), overhead_seconds=overhead)])

    def close(self) -> None:
        """Charges the remaining CPU time, and writes the log."""
        self.charge_cpu_time()
        self.run.writer.close()
