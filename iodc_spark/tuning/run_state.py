"""The usage and spending of one run on one host class."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import msgspec

from iodc_spark.model.combination import Combination
from iodc_spark.model.fallbacks import Fallback, FallbackCount, SourceLines
from iodc_spark.model.log_schema import INTERPRETER_HOST_CLASS, Event, RunRow
from iodc_spark.model.messages import USAGE_COUNTERS, BuildUsage, TrialResult
from iodc_spark.tuning.budget import SavingsAccount, get_saved_task_seconds
from iodc_spark.tuning.scheduler import TrialScheduler
from iodc_spark.tuning.study import Study


@dataclass
class StudyRunState:
    """A study, with its account and scheduler for this run and the usage not yet logged."""

    study: Study
    account: SavingsAccount
    scheduler: TrialScheduler
    space_id: str
    # By combination id: the Spark stages that ran it, and how its outputs were incorrect.
    stages_by_build: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    mismatch_reasons: dict[str, str] = field(default_factory=dict)
    fallbacks: Counter[Fallback] = field(default_factory=Counter)  # of a Python UDF, in this run
    _logged_fallbacks: Counter[Fallback] = field(default_factory=Counter)
    _unlogged_usage: dict[Combination, BuildUsage] = field(default_factory=dict)
    _unlogged_trial_seconds: float = 0.0

    def add_usage(self, usage: BuildUsage) -> None:
        """Credits the account with an increment, and keeps it for the next `flush`."""
        self.account.add_usage(usage)
        self.study.cpu_share = self.account.cpu_share
        combination = Combination(usage.choices)
        total = self._unlogged_usage.setdefault(combination, BuildUsage(usage.choices))
        total.binary = usage.binary or total.binary
        for name in USAGE_COUNTERS:
            setattr(total, name, getattr(total, name) + getattr(usage, name))

    def add_trial_result(self, result: TrialResult) -> None:
        """Ends the trial's lease, charges its cost, and passes the result to the study."""
        self.scheduler.leases.pop(result.request_id, None)
        self.scheduler.unlogged_since = self.account.task_seconds
        self.account.spent_seconds += result.cost_seconds
        self._unlogged_trial_seconds += result.cost_seconds
        self.study.record_result(result)

    def log_fallbacks(self, source_lines: SourceLines) -> None:
        """Logs why a Python UDF's rows were interpreted since the last call, if any were."""
        if increments := self.fallbacks - self._logged_fallbacks:
            counts = [
                FallbackCount(each, count, source_lines.get((each.file, each.line), ""))
                for each, count in increments.most_common()
            ]
            detail = msgspec.json.encode(counts).decode()
            self.study.log_event(Event.FALLBACKS, detail=detail, value=float(increments.total()))
            self._logged_fallbacks += increments

    def flush(self, is_budgeted: bool, is_closing: bool) -> None:
        """Logs a row in `runs` for each build used since the last flush, and updates backoff."""
        account, production = self.account, self.study.production
        if self._unlogged_trial_seconds and not self._unlogged_usage:
            self._unlogged_usage[production] = BuildUsage(production.flatten())
        for combination, usage in self._unlogged_usage.items():
            tuning_seconds = usage.overhead_seconds + self._unlogged_trial_seconds
            self._unlogged_trial_seconds = 0.0
            earnings = account.compute_earnings(usage.task_seconds, get_saved_task_seconds(usage))
            columns = {name: getattr(usage, name) for name in ("binary", *USAGE_COUNTERS)}
            columns.update(
                corun_records=usage.corun_records.by_corunners,
                corun_seconds=usage.corun_seconds.by_corunners,
                tuning_seconds=tuning_seconds,
                tuning_cpu_seconds=tuning_seconds * account.cpu_share,
                allowance_seconds=earnings - tuning_seconds if is_budgeted else 0.0,
            )
            self.study.log_row(RunRow, combination, **columns)
        has_builds = self.study.state.host_class != INTERPRETER_HOST_CLASS
        is_due = account.record_count and (is_closing or self._unlogged_usage)
        if is_budgeted and has_builds and is_due:
            self.study.update_backoff(account.has_net_loss)
        self._unlogged_usage.clear()
        self.scheduler.unlogged_since = account.task_seconds
