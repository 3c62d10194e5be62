"""The last phase of `tune`: times the finalists on every data set, then selects and minimizes."""

from collections.abc import Callable, Sequence
from functools import cached_property

import msgspec
import numpy as np
from msgspec import Struct

from iodc_spark.errors import SettingError
from iodc_spark.model.combination import BASELINE, Combination
from iodc_spark.model.kernel_spec import Array
from iodc_spark.model.log_schema import Event
from iodc_spark.model.messages import Choices, TrialRequest, TrialResult, Verdict
from iodc_spark.tuning.offline.dataset_coverage import DatasetCoverage, compute_coverage
from iodc_spark.tuning.offline.minimization import (
    ChoiceGain,
    MinimizationResult,
    minimize_combination,
)
from iodc_spark.tuning.offline.selection import (
    MIN_SPEEDUP,
    Criterion,
    compute_fractions,
    compute_harmonic_mean,
    count_required_datasets,
    select_row,
)
from iodc_spark.tuning.state import INCONCLUSIVE_VERDICTS, TuningState
from iodc_spark.tuning.statistics import estimate_speedup
from iodc_spark.tuning.study import QUARANTINE_VERDICTS, Study

MAX_DATASETS = 1000
FAULT_VERDICTS = (*QUARANTINE_VERDICTS, Verdict.UNSAFE)
_DATASETS_PER_TRIAL = 3
_MAX_FINALISTS = 6
_MAX_ATTEMPTS = 3

# Runs a trial on the data sets with these indexes. It must report the result to the master if the
# verdict is one of FAULT_VERDICTS.
RunTrial = Callable[[TrialRequest, Sequence[int]], TrialResult]


class SelectionResult(Struct, frozen=True, dict=True):
    """The detail of a `data_sets` event. The log and `iodc explain` have these fields by name."""

    criterion: Criterion
    combinations: list[Choices]  # the baseline first
    speedups: list[list[float]]  # a row for each combination, and a column for each data set
    chosen: int  # the winner's index in `combinations`
    needed: dict[int, int]  # the result of `count_required_datasets`
    coverage: DatasetCoverage

    @cached_property
    def matrix(self) -> Array:
        return np.array(self.speedups)

    def is_valid(self) -> bool:
        """Returns whether the fields are consistent, which they may not be in an edited store."""
        has_shape = {len(row) for row in self.speedups} == {len(self.coverage.points)} != {0}
        has_winner = 0 <= self.chosen < len(self.speedups) == len(self.combinations)
        return has_shape and has_winner and bool((self.matrix > 0).all())

    @property
    def speedup(self) -> float:
        """The harmonic mean of the winner's speedups."""
        return float(compute_harmonic_mean(self.matrix[self.chosen]))

    @property
    def fractions(self) -> list[float]:
        """The winner's speedup on each data set, as a fraction of the best on that data set."""
        return [float(fraction) for fraction in compute_fractions(self.matrix)[self.chosen]]

    @property
    def mean_fraction(self) -> float:
        return float(compute_harmonic_mean(np.array(self.fractions)))

    def __str__(self) -> str:
        row, count = self.matrix[self.chosen], len(self.coverage.points)
        sizes = ", ".join(f"{size} for {level}%" for level, size in self.needed.items())
        return (
            f"Chosen by {self.criterion} from {len(self.combinations)} combinations on {count} data"
            f" set{'s' * (count != 1)}: {self.speedup:.2f}× on average, from {row.min():.2f}× to"
            f" {row.max():.2f}×.\nIt reaches {self.mean_fraction:.1%} of each data set's best on"
            f" average, and {min(self.fractions):.1%} at the least.\nData sets needed to choose"
            f" nearly as well: {sizes}.\nCoverage: speedups vary by {self.coverage.spread:.1%}"
            f" between data sets, and two components explain {sum(self.coverage.explained):.0%} of"
            " that variance."
        )


def parse_criterion(name: str) -> Criterion:
    """Returns the criterion with this name, or raises `SettingError`."""
    try:
        return Criterion(name)
    except ValueError:
        names = ", ".join(Criterion)
        raise SettingError(f"criterion is {name!r}, but must be one of {names}.") from None


def sample_dataset_indexes(dataset_count: int, rng: np.random.Generator) -> list[int]:
    """Returns the indexes of the data sets for one trial."""
    return [int(index) for index in rng.permutation(dataset_count)[:_DATASETS_PER_TRIAL]]


class CrossDatasetEvaluation:
    """Selects a winner across data sets. `state` changes as `run_trial` reports faults."""

    def __init__(
        self, state: TuningState, run_trial: RunTrial, dataset_count: int, rng: np.random.Generator
    ) -> None:
        self._state, self._run_trial, self._rng = state, run_trial, rng
        self._dataset_count = dataset_count
        self._speedups: dict[Combination, list[float]] = {BASELINE: [1.0] * dataset_count}
        self.winner = BASELINE
        self.selection: SelectionResult | None = None
        self.pruning: MinimizationResult | None = None

    def run(self, criterion: Criterion, threshold: float, should_minimize: bool) -> None:
        """Sets `winner`, whose mean speedup must exceed `threshold`, `selection` and `pruning`."""
        for combination in self._list_finalists():
            self._measure_row(combination)
        self.winner = self._select_winner(criterion, threshold)
        if should_minimize and self.winner:
            self._minimize_winner(threshold)
        if not self._is_usable(self.winner):  # minimization may have disabled its compiler family
            self.winner, self.pruning = self._select_winner(criterion, threshold), None
        combinations, matrix = self._get_usable_rows()
        self.selection = SelectionResult(
            criterion,
            [combination.flatten() for combination in combinations],
            matrix.tolist(),
            combinations.index(self.winner),
            count_required_datasets(matrix, criterion, self._rng),
            compute_coverage(matrix),
        )

    def log_results(self, study: Study) -> None:
        """Logs the results of `run`, and makes the winner production."""
        assert self.selection
        study.log_event(Event.DATA_SETS, self.winner, msgspec.json.encode(self.selection).decode())
        if self.pruning:
            study.log_event(Event.PRUNING, self.winner, msgspec.json.encode(self.pruning).decode())
        if self.winner:
            reason = f"chosen by {self.selection.criterion} across {self._dataset_count} data sets"
            study.log_event(Event.PROMOTION, self.winner, reason, self.selection.speedup)
        elif study.production:
            reason = f"{study.production} did not hold across data sets"
            study.log_event(Event.DEMOTION, detail=reason)

    def _list_finalists(self) -> list[Combination]:
        ranked = (stats.choices for stats in self._state.rank_timed_combinations().values())
        distinct = dict.fromkeys(map(Combination, (self._state.production, *ranked)))
        return [each for each in distinct if each and self._is_usable(each)][:_MAX_FINALISTS]

    def _is_usable(self, combination: Combination) -> bool:
        if not combination:
            return True
        state, space = self._state, self._state.space
        assert space
        return (
            not state.baseline_only_reason
            and space.get_compiler_families(combination).isdisjoint(state.disabled_families)
            and combination.id not in state.quarantined
            and space.is_allowed(combination)
        )

    def _get_usable_rows(self) -> tuple[list[Combination], Array]:
        combinations = list(filter(self._is_usable, self._speedups))
        return combinations, np.array([self._speedups[each] for each in combinations])

    def _measure_row(self, combination: Combination, reference: Combination = BASELINE) -> None:
        """Adds a row of speedups, if `combination` matches the baseline on every data set."""
        row = []
        for index, reference_speedup in enumerate(self._speedups[reference]):
            gain = self._is_usable(combination) and self._measure_gain(
                combination, reference, [index], must_verify=not index
            )
            if not gain:
                return
            row.append(gain * reference_speedup)
        self._speedups[combination] = row

    def _measure_gain(
        self,
        combination: Combination,
        reference: Combination,
        dataset_indexes: Sequence[int],
        must_verify: bool = False,
    ) -> float | None:
        """Returns the speedup over `reference`, or None if there are no timings.

        A slowdown disqualifies a combination, so one that may be noise is timed again.
        """
        before: list[float] = []
        after: list[float] = []
        for attempt in range(_MAX_ATTEMPTS):
            request = TrialRequest(
                f"study-{attempt}",
                combination.flatten(),
                reference.flatten(),
                is_sanitized=bool(reference),
                must_verify=must_verify and not attempt,
            )
            result = self._run_trial(request, dataset_indexes)
            if result.verdict == Verdict.DUPLICATE and result.detail == reference.id:
                return 1.0
            if result.verdict in INCONCLUSIVE_VERDICTS:
                continue
            if result.verdict != Verdict.TIMED:
                return None
            before += result.incumbent_seconds
            after += result.candidate_seconds
            estimate = estimate_speedup(before, after, self._rng)
            if not 0.9 < estimate.value < MIN_SPEEDUP < estimate.high:
                break
        return sum(before) / sum(after) if sum(before) and sum(after) else None

    def _select_winner(self, criterion: Criterion, threshold: float) -> Combination:
        combinations, matrix = self._get_usable_rows()
        index = select_row(matrix, criterion)
        return combinations[index] if compute_harmonic_mean(matrix[index]) > threshold else BASELINE

    def _minimize_winner(self, threshold: float) -> None:
        assert self._state.space
        winner, indexes = self.winner, sample_dataset_indexes(self._dataset_count, self._rng)
        minimized, result = minimize_combination(
            winner, self._state.space, lambda other: self._measure_gain(other, winner, indexes)
        )
        # It was minimized on a sample of the data sets, and must be verified on all of them.
        if minimized not in self._speedups:
            self._measure_row(minimized, winner)
        row = np.array(self._speedups.get(minimized, [np.nan]))
        winner_mean = compute_harmonic_mean(np.array(self._speedups[winner]))
        min_mean = max(threshold, MIN_SPEEDUP * winner_mean)
        if row.min() >= MIN_SPEEDUP and compute_harmonic_mean(row) > min_mean:
            self.winner, self.pruning = minimized, result
        else:
            restored = (ChoiceGain(choice, None) for choice in result.dropped)
            self.pruning = MinimizationResult([*result.kept, *restored], [])
