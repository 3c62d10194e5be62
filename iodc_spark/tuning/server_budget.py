"""The savings account of a program whose lifetime is unknown: the IODC paper's section 3.3."""

import math
from collections.abc import Collection
from typing import NamedTuple

from msgspec import Struct, field

from iodc_spark.tuning.budget import BACKOFF_FACTOR, CREDIT_PER_TASK_SECOND

# Of `opening_percent`. It is lower than in a job, since no reservation stops these trials.
_SERVER_OPENING_FRACTION, _OVERDRAFT_FRACTION = 0.8, 0.1

_AGGRESSIVE_SHARE, _CONSERVATIVE_SHARE = 0.5, 0.05
MAX_AGGRESSIVE_MISSES = 4


class BudgetPolicy(NamedTuple):
    """The parameters of a ServerBudget, from the settings, the tuning state and the manifest."""

    opening_percent: float = 1.0
    backoff_steps: float = 0.0
    expected_runs: int = 0

    @property
    def opening_rate(self) -> float:
        """The seconds earned per second of running time, apart from savings."""
        return _SERVER_OPENING_FRACTION * self.opening_percent / 100


class ServerBudget(Struct):
    """One program's part of an account, in seconds. It is stored in the state directory.

    A miss is a trial that found no faster build.
    """

    is_aggressive: bool = field(default=True, name="aggressive")
    balance: float = 0.0
    miss_count: int = field(default=0, name="misses")  # since the last win or change of mode
    missed_seconds: float = 0.0  # the cost of those misses
    run_count: int = field(default=0, name="runs")
    run_seconds: float = 0.0
    # The running time, past or expected, for which `opening_rate` has been paid.
    credited_seconds: float = field(default=0.0, name="opened_seconds")
    saved_seconds: float = 0.0
    spent_seconds: float = 0.0
    # The balance that the next trial needs, including `startup_seconds`. None if there is no trial.
    required_seconds: float | None = field(default=None, name="wanted_seconds")
    startup_seconds: float = field(default=0.5, name="wake_seconds")  # of the background tuner

    def get_reinvest_share(self, policy: BudgetPolicy) -> float:
        """Returns the fraction of savings that is reinvested: the paper's P."""
        share = _AGGRESSIVE_SHARE if self.is_aggressive else _CONSERVATIVE_SHARE
        return share * math.pow(BACKOFF_FACTOR, policy.backoff_steps)

    def record_runs(
        self, run_count: int, seconds: float, saved_seconds: float, policy: BudgetPolicy
    ) -> None:
        """Credits the balance for production runs."""
        self.run_count += run_count
        self.run_seconds += seconds
        self.saved_seconds += saved_seconds
        # Expected runs may never happen, so credit is limited by the running time so far.
        max_credited_seconds = (
            CREDIT_PER_TASK_SECOND * self.run_seconds / (policy.opening_rate or 1)
        )
        expected_seconds = min(self._estimate_lifetime(policy), max_credited_seconds)
        credited_seconds = max(self.credited_seconds, self.run_seconds, expected_seconds)
        self.balance += policy.opening_rate * (credited_seconds - self.credited_seconds)
        self.balance += self.get_reinvest_share(policy) * saved_seconds
        self.credited_seconds = credited_seconds

    def record_cost(self, seconds: float) -> None:
        """Charges `seconds` of tuning to the balance."""
        self.balance -= seconds
        self.spent_seconds += seconds

    def record_miss(self, seconds: float) -> None:
        """Counts a miss whose cost is already recorded. Enough of them end the aggressive mode."""
        self.miss_count += 1
        self.missed_seconds += seconds
        if self.is_aggressive and self.miss_count >= MAX_AGGRESSIVE_MISSES:
            # The savings so far are not reinvested, and new savings must first repay the misses.
            self.is_aggressive, self.balance = False, min(self.balance, -self.missed_seconds)
            self.miss_count, self.missed_seconds = 0, 0.0

    def record_win(self) -> None:
        """Returns to the aggressive mode after a promotion."""
        if not self.is_aggressive:
            self.is_aggressive, self.balance = True, min(self.balance, 0.0)
        self.miss_count, self.missed_seconds = 0, 0.0

    def set_next_trial_cost(self, seconds: float | None) -> None:
        """Sets `required_seconds`. The same balance pays for the background tuner's start-up."""
        self.required_seconds = None if seconds is None else seconds + self.startup_seconds

    def has_net_loss(self, policy: BudgetPolicy) -> bool:
        """Returns whether spending exceeds the savings plus the opening share."""
        exempt_seconds = policy.opening_percent / 100 * self.credited_seconds
        return self.saved_seconds + exempt_seconds < self.spent_seconds

    def get_available_seconds(self, others: Collection[ServerBudget] = ()) -> float:
        """Returns the amount that it may spend, including a loan from `others` in its account.

        A program that has borrowed may borrow again only after it has repaid.
        """
        shared_balance = self.balance + sum(other.balance for other in others)
        may_borrow = self.balance >= 0 or not (self.miss_count or self.saved_seconds)
        if may_borrow and self.is_aggressive:
            return shared_balance
        return min(shared_balance, self.balance)

    def can_afford(
        self, cost: float, policy: BudgetPolicy, others: Collection[ServerBudget]
    ) -> bool:
        """Returns whether a running tuner may spend `cost`.

        It may overdraw by less than the cost of starting again, within `opening_percent`.
        """
        margin = _OVERDRAFT_FRACTION * policy.opening_percent / 100 * self.run_seconds
        return self.get_available_seconds(others) + min(self.startup_seconds, margin) >= cost

    def estimate_wait_seconds(
        self, cost: float, speedup: float, policy: BudgetPolicy, others: Collection[ServerBudget]
    ) -> float:
        """Returns the running time after which it could spend `cost`."""
        deficit, opening_rate = cost - self.get_available_seconds(others), policy.opening_rate
        if deficit <= 0:
            return 0.0
        if policy.expected_runs and not self.run_count and opening_rate:
            # The first start-up may only find that the runs are too short ever to pay for a trial.
            return max(deficit / CREDIT_PER_TASK_SECOND, self.startup_seconds / opening_rate)
        credit = opening_rate * (self._estimate_lifetime(policy) - self.credited_seconds)
        if policy.expected_runs and credit >= deficit:
            return deficit / CREDIT_PER_TASK_SECOND
        savings_rate = self.get_reinvest_share(policy) * (speedup - 1)
        # `opening_rate` applies again only after the running time that was credited in advance.
        prepaid_seconds = max(self.credited_seconds - self.run_seconds, 0)
        if savings_rate * prepaid_seconds >= deficit:
            return deficit / savings_rate
        if (total_rate := savings_rate + opening_rate) <= 0:
            return math.inf
        return prepaid_seconds + (deficit - savings_rate * prepaid_seconds) / total_rate

    def _estimate_lifetime(self, policy: BudgetPolicy) -> float:
        return policy.expected_runs * self.run_seconds / max(self.run_count, 1)
