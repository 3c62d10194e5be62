"""The Bayesian and random searches, which propose the next combination to try."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Protocol

import msgspec
import numpy as np

from iodc_spark.model.combination import (
    ALLOCATOR,
    COMPILER,
    INSTRUCTION_SET,
    LANES,
    LEVEL,
    LTO,
    MATH,
    PROFILE,
    ROW_ORDER,
    SPECIALIZATION,
    THREADS,
    TREES,
    TUNABLE_PREFIX,
    Combination,
    SearchSpace,
    get_compiler_family,
    get_lane_count,
    get_max_lane_count,
    is_whole_build_parameter,
    remove_flags,
)
from iodc_spark.tuning.costs import CostModel
from iodc_spark.tuning.search.surrogate import (
    Effects,
    Surrogate,
    get_best_non_hybrid,
    is_major_parameter,
    learn_effects,
    rank_non_hybrids,
)
from iodc_spark.tuning.state import INCONCLUSIVE_VERDICTS, TuningState

_GRID_PARAMETERS = (COMPILER, INSTRUCTION_SET, SPECIALIZATION, LANES, MATH, THREADS, TREES)
# These seldom slow a build, so every point of the grid has them where they apply.
_GRID_CHOICES = {LTO: "on", ALLOCATOR: "pool"}
_RETEST_INTERVAL_TRIALS = 10
_MAX_OTHER_STATES = 20
_MIN_COMPARED_COST_SECONDS = 1.0  # below this, a lower cost does not justify a worse candidate
_MAX_SCALAR_SPEEDUP = 1.5  # scalar code seldom beats a SIMD build that is faster than this
_MIN_RESULTS_BEFORE_PROBES, _EXPECTED_PROBE_GAIN = 5, 0.02


class Search(Protocol):
    """A strategy that proposes candidates for one TuningState."""

    def propose_candidate(
        self,
        state: TuningState,
        pending_ids: Collection[str],
        min_gain: float = 0.0,
        costs: CostModel | None = None,
    ) -> Combination | None:
        """Returns the next candidate that is not in `pending_ids`, or None.

        Its expected gain, as a fraction of kernel time, must reach `min_gain`. `costs` decides
        which candidates are admissible; by default there is no time limit.
        """

    def needs_regions(self, state: TuningState) -> bool:
        """Returns whether the next trial should also profile the target."""
        return False


def get_remaining_space(state: TuningState) -> SearchSpace:
    """Returns the search space without the values that trials have ruled out."""
    assert state.space
    parameters = dict(state.space.parameters)
    if state.no_lanes_reason:
        parameters.pop(LANES, None)
    baseline, *others = parameters[COMPILER]
    enabled = (name for name in others if get_compiler_family(name) not in state.disabled_families)
    parameters[COMPILER] = [baseline, *enabled]
    return msgspec.structs.replace(state.space, parameters=parameters)


def get_excluded_ids(state: TuningState, pending_ids: Collection[str] = ()) -> set[str]:
    """Returns the ids of the combinations that must not be proposed as new candidates."""
    tried_ids = (
        id_
        for id_, stats in state.stats.items()
        if stats.verdict not in INCONCLUSIVE_VERDICTS or stats.inconclusive_count > 1
    )
    return {*tried_ids, *state.quarantined, *pending_ids, state.production_id}


def find_retest(
    state: TuningState, space: SearchSpace, pending_ids: Collection[str], costs: CostModel
) -> Combination | None:
    """Returns a timed candidate to time again, to confirm a win or to track changing data."""
    production_id, log_speedup = state.production_id, math.log(state.speedup)
    excluded_ids = {production_id, *pending_ids, *state.quarantined}
    fastest = [
        stats
        for id_, stats in state.rank_timed_combinations().items()
        if id_ not in excluded_ids
        and space.is_allowed(combination := Combination(stats.choices))
        and costs.is_admissible(combination)
    ][:5]
    for stats in fastest:
        if stats.incumbent_id == production_id:
            needs_trial = bool(stats.consecutive_wins or stats.undecided_timings)
        else:
            needs_trial = not stats.incumbent_id or stats.log_speedup > log_speedup + 0.04
        if needs_trial:
            return Combination(stats.choices)
    runners_up = [stats for stats in fastest if stats.log_speedup > log_speedup - 0.05]
    is_due = (state.trial_count + 1) % _RETEST_INTERVAL_TRIALS == 0
    if runners_up and is_due and not pending_ids:
        return Combination(min(runners_up, key=lambda stats: stats.timing_count).choices)
    return None


class BayesianSearch(Search):
    """Proposes the candidate with the greatest expected improvement for its cost."""

    def __init__(self, rng: np.random.Generator, other_states: Sequence[TuningState] = ()) -> None:
        self._rng = rng
        self._other_states = other_states[:_MAX_OTHER_STATES]
        # The inputs of the last search that returned nothing, and the best gain that it predicted.
        self._rejected_key: object = None
        self._rejected_gain = 0.0

    @cached_property
    def _effects(self) -> Effects:
        return learn_effects(self._other_states)

    def propose_candidate(
        self,
        state: TuningState,
        pending_ids: Collection[str],
        min_gain: float = 0.0,
        costs: CostModel | None = None,
    ) -> Combination | None:
        costs = costs or CostModel(state)
        space = get_remaining_space(state)
        if retest := find_retest(state, space, pending_ids, costs):
            return retest
        budget_exponent = math.frexp(costs.max_seconds)[1]
        key = state.trial_count, state.production_id, state.speedup, {*pending_ids}, budget_exponent
        if key == self._rejected_key and min_gain > self._rejected_gain:
            return None
        excluded_ids = get_excluded_ids(state, pending_ids)

        def filter_candidates(proposals: Iterator[Mapping[str, str]]) -> list[Combination]:
            normalized = (space.normalize_choices(_constrain_lanes(space, p)) for p in proposals)
            untried = (c for c in dict.fromkeys(normalized) if c and c.id not in excluded_ids)
            return [c for c in untried if space.is_allowed(c) and costs.is_admissible(c)]

        # The same function may have a winner with other constants, or on another host class.
        variants = (other for other in self._other_states if other.kernel == state.kernel)
        if not state.stats and (winners := filter_candidates(map(get_best_non_hybrid, variants))):
            return winners[0]
        if (
            len(state.stats) >= _MIN_RESULTS_BEFORE_PROBES
            and min_gain < _EXPECTED_PROBE_GAIN
            and (probes := filter_candidates(_generate_probes(state, space)))
        ):
            return probes[0]
        candidates = filter_candidates(self._generate_proposals(state, space))
        if not candidates:
            return None
        gains = self._predict_gains_per_cost(state, candidates, costs, is_budgeted=bool(min_gain))
        best_index = int(np.argmax(gains * list(map(costs.predict_completion, candidates))))
        if gains[best_index] >= min_gain:
            return candidates[best_index]
        self._rejected_key, self._rejected_gain = key, gains[best_index]
        return None

    def _predict_gains_per_cost(
        self, state: TuningState, candidates: list[Combination], costs: CostModel, is_budgeted: bool
    ) -> np.ndarray:
        """Returns each expected improvement, divided by the cost relative to a typical trial."""
        surrogate = Surrogate(state, self._effects)
        gains = surrogate.predict_improvement(candidates, math.log(state.speedup))
        # A profile needs two builds, and the first trial may be the only affordable one.
        profile_cost = 2 if state.stats else 4
        min_costs = [profile_cost if any(p.endswith(PROFILE) for p in c) else 1 for c in candidates]
        typical_seconds = max(state.trial_seconds, _MIN_COMPARED_COST_SECONDS)
        relative_costs = np.array(list(map(costs.predict_seconds, candidates))) / typical_seconds
        # `tune` is limited by its number of trials, so their cost matters less there.
        divisors = np.maximum(min_costs, relative_costs ** (1 if is_budgeted else 0.5))
        return np.asarray(gains / divisors)

    def _generate_proposals(
        self, state: TuningState, space: SearchSpace
    ) -> Iterator[Mapping[str, str]]:
        """Yields grid points, neighbors and crossovers of the best, and other kernels' winners."""
        fastest = [stats.choices for stats in rank_non_hybrids(state)[:3]]
        best = dict(get_best_non_hybrid(state))
        effective = [name for name in space.parameters if name not in state.no_op_parameters]
        grid_names = [p for p in space.parameters if p.rpartition(":")[2] in _GRID_PARAMETERS]
        grid = list(itertools.product(*(space.parameters[name] for name in grid_names)))
        for index in self._rng.permutation(len(grid))[:300]:
            yield best | _GRID_CHOICES | dict(zip(grid_names, grid[index], strict=True))
        for start, name in itertools.product((best, *fastest), effective):
            if is_major_parameter(name) and space.is_active(name, start):
                yield from (start | {name: value} for value in space.parameters[name][:32])
        for first, second in itertools.permutations(fastest, 2):
            yield first | second
        for _ in range(8):
            yield best | _sample_tunables(space, self._rng)
        flags = [name for name in effective if ":" in name and space.is_active(name, best)]
        for _ in range(24 if flags else 0):
            yield best | _sample_values(space, list(self._rng.choice(flags, 4)), self._rng)
        yield from map(get_best_non_hybrid, self._other_states)


class RandomSearch(Search):
    """The IODC paper's search, which sets each of the baseline compiler's flags at random."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def propose_candidate(
        self,
        state: TuningState,
        pending_ids: Collection[str],
        min_gain: float = 0.0,
        costs: CostModel | None = None,
    ) -> Combination | None:
        space = get_remaining_space(state)
        if retest := find_retest(state, space, pending_ids, costs or CostModel(state)):
            return retest
        flags = [name for name in space.parameters if ":" in name and space.is_active(name, {})]
        flags = [f for f in flags if not is_whole_build_parameter(f) and PROFILE not in f]
        names = [name for name in (LEVEL, INSTRUCTION_SET, *flags) if name in space.parameters]
        return space.normalize_choices(_sample_values(space, names, self._rng))


def _generate_probes(state: TuningState, space: SearchSpace) -> Iterator[Mapping[str, str]]:
    """Yields a scalar build for each compiler, and the best SIMD build with the fewest lanes.

    Once a high lane count has won, the surrogate often underestimates these. If scalar code is
    competitive, it also yields the best scalar build with a profile, and in order of length.
    """
    scalar = {**remove_flags(get_best_non_hybrid(state)), LANES: "off"}
    yield from (scalar | {COMPILER: name} for name in space.parameters[COMPILER][:3])
    if LANES not in get_best_non_hybrid(state) or state.speedup < _MAX_SCALAR_SPEEDUP:
        ranked = (stats.choices for stats in rank_non_hybrids(state) if LANES not in stats.choices)
        fastest = {**next(ranked, {}), **_GRID_CHOICES}
        for name, value in (
            (f"{space.get_value(fastest, COMPILER)}:{PROFILE}", "on"),
            (ROW_ORDER, "length"),
        ):
            is_tried = any(name in stats.choices for stats in state.stats.values())
            if name in space.parameters and not is_tried:
                yield fastest | {name: value}
    vectorized = [stats.choices for stats in rank_non_hybrids(state) if LANES in stats.choices]
    if vectorized and LANES in space.parameters:
        best, min_lanes = vectorized[0], space.parameters[LANES][1]
        tried = {(choices.get(COMPILER), choices[LANES]) for choices in vectorized}
        if (best.get(COMPILER), min_lanes) not in tried:
            yield best | {LANES: min_lanes}


def _constrain_lanes(space: SearchSpace, choices: Mapping[str, str]) -> Mapping[str, str]:
    """Limits the lane count to the compiler's maximum, and removes threads from a SIMD build."""
    if (requested_count := get_lane_count(choices)) > 1:  # SIMD builds ignore OpenMP directives
        choices = {key: value for key, value in choices.items() if not key.endswith(f":{THREADS}")}
    max_count = get_max_lane_count(space.get_value(choices, COMPILER))
    return {**choices, LANES: str(max_count)} if requested_count > max_count else choices


def _sample_values(
    space: SearchSpace, names: list[str], rng: np.random.Generator
) -> dict[str, str]:
    values = space.parameters
    return {str(name): values[name][rng.integers(len(values[name]))] for name in names}


def _sample_tunables(space: SearchSpace, rng: np.random.Generator) -> dict[str, str]:
    if assignments := space.tunable_assignments:
        return assignments[rng.integers(len(assignments))]
    return _sample_values(space, [p for p in space.parameters if p.startswith(TUNABLE_PREFIX)], rng)
