"""Decides when a study may start a trial, and how much time to reserve for it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from iodc_spark.model.messages import REQUEST_LEASE_SECONDS, TrialRequest
from iodc_spark.tuning.budget import SavingsAccount, TrialBudget
from iodc_spark.tuning.remaining_work import RemainingWorkEstimator
from iodc_spark.tuning.study import Study

_MAX_PREASSIGNED_TRIALS = 4
_MAX_PARALLEL_TRIALS = 8
_PREASSIGNED_LEASE_SECONDS = 3600
_MIN_KERNEL_SHARE = 0.02  # of task time; below it, no speedup could pay for the search
# While the budget is still growing, waiting for some headroom is cheaper than a stopped trial.
_HEADROOM_FACTOR = 1.5


@dataclass
class _Lease:
    """A trial request that has been issued, and has no result yet."""

    request: TrialRequest
    predicted_seconds: float
    executor: str  # empty for a preassigned trial
    expires_at: float


class TrialScheduler:
    """Leases one study's trials to executors, within its savings account."""

    def __init__(
        self,
        study: Study,
        account: SavingsAccount,
        clock: Callable[[], float],
        compile_timeout: float,
        is_enabled: bool,
    ) -> None:
        self._study, self._account, self._clock = study, account, clock
        self._compile_timeout, self._is_enabled = compile_timeout, is_enabled
        self.leases: dict[str, _Lease] = {}  # by request id
        self.unlogged_since = 0.0  # the account's `task_seconds` at the last trial or flush
        # The search is too slow to repeat for each report. After it yields no affordable trial, it
        # waits for this time or this budget, whichever comes first.
        self._retry_at, self._retry_budget_seconds = 0.0, math.inf

    def preassign_trials(self, record_count: int, may_add: bool) -> list[TrialRequest]:
        """Returns the trials for tasks that cannot reach the listener, adding more if `may_add`."""
        self._expire_leases()
        amortization_seconds = self._account.get_amortization_seconds(record_count)
        # No report corrects the forecast for these trials, so they get no credit for future work.
        budget = self._account.get_budget(remaining_records=0)
        while may_add and len(self.leases) < _MAX_PREASSIGNED_TRIALS:
            if not self._create_lease("", budget, amortization_seconds, _MAX_PREASSIGNED_TRIALS):
                break
        return [lease.request for lease in self.leases.values() if not lease.executor]

    def assign_trial(
        self, executor: str, estimator: RemainingWorkEstimator, poll_seconds: float
    ) -> TrialRequest | None:
        """Returns a trial for `executor` to start now, if the account can pay for one."""
        now, account = self._clock(), self._account
        self._expire_leases()
        # Each result guides the next proposal, so parallelism grows with the number of results.
        max_lease_count = min(1 + self._study.state.trial_count // 4, _MAX_PARALLEL_TRIALS)
        if (
            any(lease.executor == executor for lease in self.leases.values())
            or len(self.leases) >= max_lease_count
            or not account.record_count
            or account.kernel_seconds < _MIN_KERNEL_SHARE * account.task_seconds
            # The estimate below may query Spark, so skip it if no estimate would suffice.
            or not self._can_afford_trial(account.get_max_start_seconds())
        ):
            return None
        host_class_share = account.record_count / estimator.record_count
        remaining_records = host_class_share * estimator.estimate_records(now, poll_seconds)
        budget = account.get_budget(remaining_records)
        if now < self._retry_at and budget.start_seconds < self._retry_budget_seconds:
            return None
        is_final = estimator.is_size_known and remaining_records > account.record_count
        amortization_seconds = account.get_amortization_seconds(remaining_records)
        return self._create_lease(executor, budget, amortization_seconds, max_lease_count, is_final)

    def extend_lease(self, request_id: str) -> None:
        """Extends a started trial's lease, since a hung compiler can run to `compile_timeout`."""
        if lease := self.leases.get(request_id):
            lease.expires_at = self._clock() + self._get_max_reservation(lease.predicted_seconds)

    @property
    def _reserved_seconds(self) -> float:
        return sum(lease.request.reserved_seconds or 0.0 for lease in self.leases.values())

    def _get_max_reservation(self, predicted_seconds: float) -> float:
        return self._compile_timeout + 4 * predicted_seconds

    def _can_afford_trial(self, available_seconds: float) -> bool:
        study, account = self._study, self._account
        return (
            self._is_enabled
            and study.is_exploring
            and not study.is_backing_off(account.task_seconds - self.unlogged_since)
            and available_seconds - self._reserved_seconds
            >= study.estimate_trial_seconds(account.record_seconds)
        )

    def _create_lease(
        self,
        executor: str,
        budget: TrialBudget,
        amortization_seconds: float,
        max_lease_count: int,
        is_final: bool = False,
    ) -> TrialRequest | None:
        """Leases the study's next trial, if `budget` covers it.

        `is_final` means that the budget is based on the run's known size, and will grow little.
        """
        if not self._can_afford_trial(budget.start_seconds):
            return None
        study, record_seconds = self._study, self._account.record_seconds
        reserved_seconds = self._reserved_seconds
        # If the budget is growing, it is worth waiting for a better candidate than it affords now.
        growth_factor = 2 if executor and not is_final else 1
        max_seconds = (budget.forecast_seconds - reserved_seconds) * growth_factor
        pending = [lease.request for lease in self.leases.values()]
        request = study.request_trial(pending, amortization_seconds, max_seconds, record_seconds)
        cost = study.estimate_request_seconds(request, record_seconds) if request else math.inf
        if request and request.find_regions and cost > max_seconds:
            request = msgspec.structs.replace(request, find_regions=False)
            cost = study.estimate_request_seconds(request, record_seconds)
        free_seconds = budget.reservable_seconds - reserved_seconds
        if (
            request is None
            or budget.start_seconds - reserved_seconds < cost
            or free_seconds < cost * (1 if is_final else _HEADROOM_FACTOR)
        ):
            self._retry_at = self._clock() + (1 if executor else 0)
            self._retry_budget_seconds = max(reserved_seconds + cost, 1.1 * budget.start_seconds)
            return None
        # Leave a share of the budget for the trials that may run in parallel.
        fair_seconds = max(free_seconds / (max_lease_count - len(pending)), 3 * cost)
        request = msgspec.structs.replace(
            request,
            reserved_seconds=min(free_seconds, fair_seconds, self._get_max_reservation(cost)),
            amortization_seconds=amortization_seconds,
        )
        lease_seconds = REQUEST_LEASE_SECONDS + 1 if executor else _PREASSIGNED_LEASE_SECONDS
        self.leases[request.id] = _Lease(request, cost, executor, self._clock() + lease_seconds)
        return request

    def _expire_leases(self) -> None:
        now = self._clock()
        self.leases = {id_: lease for id_, lease in self.leases.items() if lease.expires_at > now}
