"""The per-region search, which tunes each hot region separately and assembles hybrids.

Each region of a hybrid is timed separately, so one trial tests a new combination in all of them.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

import msgspec
import numpy as np

from iodc_spark.model.combination import (
    COMPILER,
    LANES,
    PAGES,
    SPECIALIZATION,
    Combination,
    SearchSpace,
    create_hybrid,
    get_lane_count,
    get_max_lane_count,
    remove_flags,
)
from iodc_spark.model.messages import Choices
from iodc_spark.tuning.costs import CostModel
from iodc_spark.tuning.hot_regions import rank_cluster_winners
from iodc_spark.tuning.search.strategies import (
    BayesianSearch,
    Search,
    find_retest,
    get_excluded_ids,
    get_remaining_space,
)
from iodc_spark.tuning.search.surrogate import get_best_non_hybrid, is_major_parameter
from iodc_spark.tuning.state import RegionState, TuningState

_TRIALS_BEFORE_PROFILING = 4
_NON_HYBRID_INTERVAL_TRIALS = 4
_MAX_REGION_TRIALS_WITHOUT_GAIN = 7
_MIN_ASSEMBLY_GAIN = 1.03
_UNPAIRED_NOISE_FACTOR = 1.15  # speedups from different trials differ by this much
_MAX_CLUSTER_WINNERS = 2
# The expected gain of a seed candidate in its region, and of a region's winner on the whole kernel.
_EXPECTED_SEED_GAIN, _EXPECTED_UNSPLIT_GAIN = 0.1, 0.02


class PerRegionSearch(Search):
    """Searches the whole target until it has two or more regions, then mostly proposes hybrids."""

    def __init__(self, rng: np.random.Generator, other_states: Sequence[TuningState] = ()) -> None:
        self._rng, self._whole_search = rng, BayesianSearch(rng, other_states)
        self._other_regions = [each for other in other_states for each in other.region_states or ()]
        self._region_searches: dict[str, BayesianSearch] = {}
        self._last_hybrid_id = ""

    def needs_regions(self, state: TuningState) -> bool:
        assert state.space
        is_due = state.region_states is None and state.trial_count >= _TRIALS_BEFORE_PROFILING
        return is_due and state.space.allows_regions

    def propose_candidate(
        self,
        state: TuningState,
        pending_ids: Collection[str],
        min_gain: float = 0.0,
        costs: CostModel | None = None,
    ) -> Combination | None:
        costs = costs or CostModel(state)
        if len(state.region_states or ()) < 2 or self._last_hybrid_id in pending_ids:
            return self._whole_search.propose_candidate(state, pending_ids, min_gain, costs)
        if retest := find_retest(state, _get_hybrid_space(state), pending_ids, costs):
            return retest
        if (
            not Combination(state.production).regions
            and state.trial_count % _NON_HYBRID_INTERVAL_TRIALS == 0
            and (whole := self._whole_search.propose_candidate(state, pending_ids, min_gain, costs))
        ):
            return whole
        if (candidate := self._propose_hybrid(state, min_gain)) and costs.is_admissible(candidate):
            self._last_hybrid_id = candidate.id
            return candidate
        if (
            min_gain < _EXPECTED_UNSPLIT_GAIN
            and (candidate := _find_unsplit_candidate(state, pending_ids))
            and costs.is_admissible(candidate)
        ):
            return candidate
        return self._whole_search.propose_candidate(state, pending_ids, min_gain, costs)

    def _propose_hybrid(self, state: TuningState, min_gain: float) -> Combination | None:
        """Returns the hybrid of the regions' winners if it is promising, else of new candidates."""
        region_states = state.region_states or []
        winners = [Combination(each.state.production) for each in region_states]
        best_time = _predict_relative_time(region_states, winners)
        best = _assemble_hybrid(state, winners)
        if best and any(winners) and _get_production_time(state) > _MIN_ASSEMBLY_GAIN * best_time:
            return best
        proposals = [
            self._propose_for_region(
                state, each, min_gain * best_time * each.state.speedup / each.region.share
            )
            for each in region_states
        ]
        if all(proposal is None for proposal in proposals):
            return best if not min_gain and any(winners) else None
        pairs = zip(proposals, winners, strict=True)
        return _assemble_hybrid(state, [winner if new is None else new for new, winner in pairs])

    def _propose_for_region(
        self, state: TuningState, region_state: RegionState, min_gain: float
    ) -> Combination | None:
        """Returns a region's next candidate, or None if its search has converged."""
        if region_state.state.trials_since_improvement >= _MAX_REGION_TRIALS_WITHOUT_GAIN:
            return None
        parameters = _get_hybrid_space(state).get_region_space(state.uses_fission).parameters
        # A region's timings are too noisy to measure a minor flag.
        space = SearchSpace(
            {p: values for p, values in parameters.items() if is_major_parameter(p)}
        )
        search_state = msgspec.structs.replace(region_state.state, space=space)
        if min_gain < _EXPECTED_SEED_GAIN:
            excluded_ids = get_excluded_ids(search_state)
            for choices in self._generate_seed_candidates(state, region_state):
                candidate = get_remaining_space(search_state).normalize_choices(choices)
                if candidate and candidate.id not in excluded_ids:
                    return candidate
        name = region_state.region.name
        search = self._region_searches.setdefault(name, BayesianSearch(self._rng))
        return search.propose_candidate(search_state, (), min_gain)

    def _generate_seed_candidates(
        self, state: TuningState, region_state: RegionState
    ) -> Iterator[Mapping[str, str]]:
        """Yields the cluster's winners, the whole kernel's winner, then neighbors of the best."""
        region, region_stats = region_state.region, region_state.state.stats
        if len(region_stats) <= _MAX_CLUSTER_WINNERS:
            yield from rank_cluster_winners(region, self._other_regions)[:_MAX_CLUSTER_WINNERS]
            if not (region.is_stage and state.no_lanes_reason):
                yield {**remove_flags(get_best_non_hybrid(state)), SPECIALIZATION: "on"}
        timed = [stats for stats in region_stats.values() if stats.timing_count and stats.choices]
        if region.is_stage and timed:
            best = max(timed, key=lambda stats: stats.log_speedup)
            yield from _generate_neighbors(remove_flags(best.choices), _get_hybrid_space(state))


def get_fission_reference(
    state: TuningState, candidate: Combination
) -> tuple[Choices, list[float]]:
    """Returns the hybrid of each stage's winner, and their speedups in the order of its regions.

    Both are empty unless `candidate` uses loop fission with the stages of `state`.
    """
    states = {each.region.name: each.state for each in state.region_states or ()}
    if not candidate.is_fission or states.keys() != candidate.regions.keys():
        return {}, []
    winners = {name: Combination(states[name].production) for name in candidate.regions}
    reference = create_hybrid(candidate.top_level, winners, is_fission=True)
    return reference.flatten(), [states[name].speedup for name in winners]


def _get_hybrid_space(state: TuningState) -> SearchSpace:
    """Returns the remaining space with lanes, which a stage may use even if the kernel cannot."""
    return get_remaining_space(msgspec.structs.replace(state, no_lanes_reason=""))


def _find_unsplit_candidate(state: TuningState, pending_ids: Collection[str]) -> Combination | None:
    """Returns a region's winner to try on the whole kernel, since a hybrid has overhead."""
    space, excluded_ids = get_remaining_space(state), get_excluded_ids(state, pending_ids)
    semantic_choices = Combination(state.production).semantic_choices
    for region_state in state.region_states or ():
        winner = region_state.state.production
        candidate = space.normalize_choices({SPECIALIZATION: "on", **winner, **semantic_choices})
        if winner and candidate.id not in excluded_ids and space.is_allowed(candidate):
            return candidate
    return None


def _generate_neighbors(best: Mapping[str, str], space: SearchSpace) -> Iterator[Mapping[str, str]]:
    """Yields `best` with the adjacent lane counts, then scalar builds with each compiler.

    Speed is unimodal in the lane count, but scalar code does not follow that curve. If `best` has
    the lowest lane count, each compiler is also tried with that.
    """
    counts, compilers = space.parameters.get(LANES, ["off"]), space.parameters[COMPILER]
    index = counts.index(best.get(LANES, counts[0]))
    preferred = space.get_value(best, COMPILER), *compilers
    for count in (*counts[max(index - 1, 0) : index], *counts[index + 1 : index + 2]):
        capable = [c for c in preferred if get_lane_count({LANES: count}) <= get_max_lane_count(c)]
        yield from ({**best, COMPILER: name, LANES: count} for name in capable[:1])
    for count in reversed(counts[: 2 if index == 1 else 1]):
        yield from ({**best, COMPILER: name, LANES: count} for name in reversed(compilers[:3]))


def _predict_relative_time(
    region_states: Sequence[RegionState], parts: Sequence[Combination]
) -> float:
    """Returns the time of the hybrid of `parts` as a fraction of the baseline's."""
    region_time = sum(
        each.region.share
        / math.exp(stats.log_speedup if part and (stats := each.state.stats.get(part.id)) else 0)
        for each, part in zip(region_states, parts, strict=True)
    )
    profiled_share = sum(each.region.share for each in region_states)
    # Stages contain the whole kernel, so time that the profile did not attribute shrinks with them.
    if region_states[0].region.is_stage:
        return region_time / profiled_share
    return region_time + max(1 - profiled_share, 0)


def _get_production_time(state: TuningState) -> float:
    """Returns production's time as a fraction of the baseline's, comparable to a prediction."""
    production = Combination(state.production)
    if not production.regions:
        return _UNPAIRED_NOISE_FACTOR / state.speedup
    parts = state.get_region_combinations(production)
    return _predict_relative_time(state.region_states or [], parts)


def _assemble_hybrid(state: TuningState, parts: list[Combination]) -> Combination | None:
    """Returns the hybrid with one of `parts` in each region, or None if it is tried or invalid."""
    space, production = _get_hybrid_space(state), Combination(state.production)
    regions = dict(zip((r.region.name for r in state.region_states or ()), parts, strict=True))
    top_level = production.semantic_choices
    if not state.uses_fission:  # the region with the target's name is the remaining code
        default = space.get_region_space().normalize_choices(production.top_level)
        top_level |= regions.pop(state.kernel, default)
        top_level |= {PAGES: production[PAGES]} if PAGES in production else {}
    candidate = create_hybrid(top_level, regions, state.uses_fission)
    is_new = candidate.id not in get_excluded_ids(state)
    return candidate if is_new and space.is_allowed(candidate) else None
