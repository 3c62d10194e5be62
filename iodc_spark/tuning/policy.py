"""The parts of tuning that depend on the kind of target. The master is given one policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from iodc_spark.model.settings import Settings
from iodc_spark.model.target import TargetKind
from iodc_spark.tuning.budget import SavingsAccount
from iodc_spark.tuning.costs import DEFAULT_TRIAL_SECONDS, estimate_replay_seconds
from iodc_spark.tuning.search.per_region import PerRegionSearch
from iodc_spark.tuning.search.program_priors import ProgramSearch, is_program
from iodc_spark.tuning.search.strategies import Search
from iodc_spark.tuning.state import TuningState

_COST_SAFETY_FACTOR = 1.2
# A program's first trial builds twice for the profile and once for the sanitizer.
_FIRST_TRIAL_BUILDS, _RUNS_PER_TRIAL = 3, 20


class TuningPolicy(Protocol):
    """Supplies the search, the trial cost estimate and the savings account for a kind of target."""

    kind: ClassVar[TargetKind]

    def create_search(
        self, state: TuningState, other_states: Sequence[TuningState], rng: np.random.Generator
    ) -> Search:
        """Returns the guided search for `state`, which may take priors from `other_states`."""

    def estimate_trial_seconds(self, state: TuningState, record_seconds: float) -> float:
        """Returns the cost of a typical trial, before its candidate is known."""

    def create_account(self, settings: Settings, state: TuningState) -> SavingsAccount:
        """Returns the savings account of one run on the host class of `state`."""


class KernelPolicy:
    """The policy for C kernels."""

    kind: ClassVar[TargetKind] = TargetKind.KERNEL

    def create_search(
        self, state: TuningState, other_states: Sequence[TuningState], rng: np.random.Generator
    ) -> Search:
        tuned_states = [other for other in other_states if other.stats]
        tuned_states.sort(key=lambda other: other.kernel != state.kernel)
        return PerRegionSearch(rng, tuned_states)

    def estimate_trial_seconds(self, state: TuningState, record_seconds: float) -> float:
        trial_seconds = _COST_SAFETY_FACTOR * state.trial_seconds or DEFAULT_TRIAL_SECONDS
        replay_seconds = estimate_replay_seconds(state, record_seconds, lane_count=1)
        return max(trial_seconds, _COST_SAFETY_FACTOR * replay_seconds)

    def create_account(self, settings: Settings, state: TuningState) -> SavingsAccount:
        return SavingsAccount(settings, state)


@dataclass(frozen=True)
class ProgramPolicy:
    """The policy for whole programs, where a record is one run of the program."""

    kind: ClassVar[TargetKind] = TargetKind.PROGRAM

    build_seconds: float  # of the baseline
    account_factory: Callable[[Settings, TuningState], SavingsAccount] = SavingsAccount

    def create_search(
        self, state: TuningState, other_states: Sequence[TuningState], rng: np.random.Generator
    ) -> Search:
        return ProgramSearch(rng, list(filter(is_program, other_states)))

    def estimate_trial_seconds(self, state: TuningState, record_seconds: float) -> float:
        first_seconds = _FIRST_TRIAL_BUILDS * self.build_seconds + _RUNS_PER_TRIAL * record_seconds
        return _COST_SAFETY_FACTOR * state.trial_seconds or first_seconds

    def create_account(self, settings: Settings, state: TuningState) -> SavingsAccount:
        return self.account_factory(settings, state)
