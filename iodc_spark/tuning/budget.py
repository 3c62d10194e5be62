"""The savings account that pays for a run's trials, audits and compiles."""

import math
from typing import NamedTuple

from iodc_spark.model.log_schema import convert_to_task_seconds
from iodc_spark.model.messages import BuildUsage
from iodc_spark.model.settings import Settings
from iodc_spark.tuning.state import TuningState

# Of `opening_percent`. The remainder covers reports and the delay in stopping a trial.
_SPENDABLE_OPENING_FRACTION = 0.9
# An action may stop early, as `limit` does, so credit is limited by the work already done.
CREDIT_PER_TASK_SECOND = 0.5
# A started trial may overrun its predicted cost up to this, since stopping it wastes all of it.
_RESERVED_CREDIT_PER_TASK_SECOND = 2.0
# Only a run's first trial relies on the whole forecast, which the job's warm-up may inflate.
_LATER_TRIAL_CREDIT_SHARE = 0.7
_MIN_OVERHEAD_SAMPLE_SECONDS = 10.0  # so that one slow report is not extrapolated
_WARM_UP_SECONDS = 10.0
_NATIVE_TRIAL_SHARE = 0.1
BACKOFF_FACTOR = 0.8  # multiplies the reinvested share, once for each backoff step


def get_saved_task_seconds(usage: BuildUsage) -> float:
    """Returns `usage.saved_seconds`, converted from CPU time to task time."""
    return convert_to_task_seconds(
        usage.saved_seconds, usage.kernel_seconds, usage.kernel_cpu_seconds
    )


class StageSize(NamedTuple):
    """The size of a running Spark stage, on which the forecast is based. 0 means unknown."""

    task_count: int = 0
    record_count: int = 0


class TrialBudget(NamedTuple):
    """What an account can spend on trials, in seconds of task time."""

    start_seconds: float  # a trial starts only if its predicted cost is within this
    reservable_seconds: float  # a trial is stopped at this cost
    forecast_seconds: float  # what the whole run is expected to afford


class _Checkpoint(NamedTuple):
    record_count: int = 0
    untuned_seconds: float = 0.0
    overhead_seconds: float = 0.0


class SavingsAccount:
    """One run's earnings and spending on one host class, in seconds of task time."""

    def __init__(self, settings: Settings, state: TuningState) -> None:
        self._settings, self._state = settings, state
        self._carried_seconds = state.allowance_seconds
        self._earlier_records = state.record_count
        self._earlier_task_seconds = state.task_seconds_since_trial
        self.record_count = 0
        self.task_seconds = self.kernel_seconds = self.saved_seconds = self.spent_seconds = 0.0
        self.saved_cpu_seconds = self._kernel_cpu_seconds = self._overhead_seconds = 0.0
        # A Python UDF earns its savings over the interpreter, but trials shorten only native time.
        # Nor do they shorten the rows that memoization saves.
        self.interpreted_record_count = self.memoized_record_count = 0
        self._untuned_saved_seconds = self._memoized_cpu_seconds = 0.0
        self._has_native_savings = False
        self._checkpoints = _Checkpoint(), _Checkpoint()  # at the last two doublings of the records

    def add_usage(self, usage: BuildUsage) -> None:
        """Adds the increments of one report to the totals."""
        self.record_count += usage.records
        self.task_seconds += usage.task_seconds
        self.kernel_seconds += usage.kernel_seconds
        self._kernel_cpu_seconds += usage.kernel_cpu_seconds
        self.saved_seconds += get_saved_task_seconds(usage)
        self.saved_cpu_seconds += usage.saved_seconds
        self.interpreted_record_count += usage.interpreted_records
        self.memoized_record_count += usage.memoized_records
        self._memoized_cpu_seconds += usage.memoized_saved_seconds
        self._has_native_savings |= bool(usage.native_saved_seconds)
        self._untuned_saved_seconds += convert_to_task_seconds(
            usage.native_saved_seconds + usage.memoized_saved_seconds,
            usage.kernel_seconds,
            usage.kernel_cpu_seconds,
        )
        self.spent_seconds += usage.overhead_seconds
        self._overhead_seconds += usage.overhead_seconds
        if self.record_count > 2 * self._checkpoints[1].record_count:
            latest = _Checkpoint(self.record_count, self._untuned_seconds, self._overhead_seconds)
            self._checkpoints = self._checkpoints[1], latest

    @property
    def _untuned_seconds(self) -> float:
        return self.task_seconds + self.saved_seconds

    @property
    def overhead_share(self) -> float:
        """The time of audits, rebuilds and reports per second of recent untuned task time."""
        start = self._checkpoints[0]
        seconds = max(self._untuned_seconds - start.untuned_seconds, _MIN_OVERHEAD_SAMPLE_SECONDS)
        return (self._overhead_seconds - start.overhead_seconds) / seconds

    @property
    def cpu_share(self) -> float:
        """CPU time per second of task time, which is below 1 on a busy host."""
        if not self._kernel_cpu_seconds:
            return 1.0
        return self._kernel_cpu_seconds / max(self.kernel_seconds, self._kernel_cpu_seconds)

    @property
    def record_seconds(self) -> float:
        """The baseline's time per record."""
        if (native_count := self.record_count - self.interpreted_record_count) <= 0:
            return self._state.record_seconds
        tuned_saving = self.saved_seconds - self._untuned_saved_seconds
        return (self.kernel_seconds + tuned_saving) / native_count

    @property
    def interpreter_speedup(self) -> float | None:
        """The speedup of a Python UDF's native rows over the interpreter, if it has any."""
        if not (self._has_native_savings and self._kernel_cpu_seconds and self._native_share):
            return None
        return 1 + (self.saved_cpu_seconds - self._memoized_cpu_seconds) / self._kernel_cpu_seconds

    @property
    def _native_share(self) -> float:
        return 1 - self.interpreted_record_count / max(self.record_count, 1)

    @property
    def has_net_loss(self) -> bool:
        """Whether spending exceeds the savings plus the opening and carried balances."""
        opening_seconds = self._settings.opening_percent / 100 * self.task_seconds
        exempt_seconds = max(self._carried_seconds, 0) + opening_seconds
        return self.saved_seconds + exempt_seconds < self.spent_seconds

    def compute_earnings(self, task_seconds: float, saved_seconds: float) -> float:
        """Returns the amount that this task time and these savings add to the balance."""
        opening_percent = _SPENDABLE_OPENING_FRACTION * self._settings.opening_percent
        backoff = math.pow(BACKOFF_FACTOR, self._state.backoff_steps)
        reinvest_percent = self._settings.reinvest_percent * backoff
        return (opening_percent * task_seconds + reinvest_percent * saved_seconds) / 100

    def get_budget(self, remaining_records: float) -> TrialBudget:
        """Returns the balance plus credit, extrapolating linearly over `remaining_records`."""
        task_seconds, saved_seconds = self._forecast_seconds(remaining_records)
        overhead_seconds = self.overhead_share * task_seconds
        credit = max(self.compute_earnings(task_seconds, saved_seconds) - overhead_seconds, 0)
        if self._has_paid_for_trial():
            credit *= _LATER_TRIAL_CREDIT_SHARE
        balance = self._get_balance()
        limit = self._get_native_limit(remaining_records)
        return TrialBudget(
            min(balance + min(credit, CREDIT_PER_TASK_SECOND * self.task_seconds), limit),
            min(balance + min(credit, _RESERVED_CREDIT_PER_TASK_SECOND * self.task_seconds), limit),
            min(balance + credit, limit),
        )

    def get_max_start_seconds(self) -> float:
        """Returns an upper bound on `start_seconds`, for any number of remaining records."""
        return self._get_balance() + CREDIT_PER_TASK_SECOND * self.task_seconds

    def get_amortization_seconds(self, remaining_records: float) -> float:
        """Returns the kernel time that a faster build would shorten.

        That is the time of `remaining_records`, plus as many records as the kernel has ever run.
        """
        record_count = remaining_records + self.record_count + self._earlier_records
        return record_count * self._native_share * self.record_seconds / self._state.speedup

    def _get_balance(self) -> float:
        """Returns the balance. A carried surplus pays only for the run's first trial."""
        carried = self._carried_seconds
        if self._has_paid_for_trial():
            carried = min(carried, 0)
        earnings = self.compute_earnings(self.task_seconds, self.saved_seconds)
        memoization_loss = max(-self._memoized_cpu_seconds, 0)
        return carried + earnings - self.spent_seconds - memoization_loss

    def _get_native_limit(self, remaining_records: float) -> float:
        """Returns what trials may still cost, however much compiling or memoization has saved.

        That is a share of its native time since the last trial of an earlier run, and of the time
        that is to come, plus what tuning itself has earned.
        """
        if not (
            self._untuned_saved_seconds > 0
            or self._has_native_savings
            or self.interpreted_record_count
        ):
            return math.inf
        scale = 1 + remaining_records / max(self.record_count, 1)
        scale += self._earlier_task_seconds / max(self.task_seconds, 1e-9)
        earnings = self.compute_earnings(0.0, self.saved_seconds - self._untuned_saved_seconds)
        trial_seconds = self.spent_seconds - self._overhead_seconds
        return _NATIVE_TRIAL_SHARE * scale * self.kernel_seconds + earnings - trial_seconds

    def _has_paid_for_trial(self) -> bool:
        return self.spent_seconds > self._overhead_seconds + 1e-6

    def _forecast_seconds(self, remaining_records: float) -> tuple[float, float]:
        """Returns the expected task time and savings of `remaining_records`."""
        if not self.record_count:
            return 0.0, 0.0
        untuned, start = self._untuned_seconds, self._checkpoints[0]
        # A job gets faster as it warms up, so the recent time per record is used if it is lower.
        recent_rate = (untuned - start.untuned_seconds) / (self.record_count - start.record_count)
        overall_rate = untuned / self.record_count
        # At first, start-up costs inflate everything except the kernel's CPU time.
        certain_share = (self._kernel_cpu_seconds + self.saved_cpu_seconds) / untuned or 1.0
        confidence = self.task_seconds / (self.task_seconds + _WARM_UP_SECONDS)
        remaining_records *= min(
            certain_share + confidence * (1 - certain_share), recent_rate / overall_rate, 1
        )
        baseline_seconds = self.record_seconds * self._native_share * remaining_records
        saved_seconds = baseline_seconds * (1 - 1 / self._state.speedup)
        io_rate = (self.task_seconds - self.kernel_seconds) / self.record_count
        return baseline_seconds - saved_seconds + io_rate * remaining_records, saved_seconds
