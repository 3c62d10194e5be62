"""The search for whole programs, which tries the usual winners before the surrogate's proposals."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from iodc_spark.model.combination import (
    COMPILER,
    INSTRUCTION_SET,
    LTO,
    PAGES,
    PROFILE,
    Combination,
    SearchSpace,
    get_compiler_family,
)
from iodc_spark.tuning.costs import CostModel
from iodc_spark.tuning.search.per_region import PerRegionSearch
from iodc_spark.tuning.search.strategies import find_retest, get_excluded_ids, get_remaining_space
from iodc_spark.tuning.search.surrogate import get_best_non_hybrid, is_major_parameter
from iodc_spark.tuning.state import TuningState

_MAX_TRANSFERRED_WINNERS = 3
_EXPECTED_SEED_GAIN = 0.15
_PROFILE_COST = 2.5  # of a trial with a profile-guided build, relative to one without


def is_program(state: TuningState) -> bool:
    """Returns whether `state` is a program's."""
    return state.space is not None and state.space.is_for_program


class ProgramSearch(PerRegionSearch):
    """Starts with seed candidates, because a program's trial costs seconds."""

    def __init__(self, rng: np.random.Generator, other_states: Sequence[TuningState] = ()) -> None:
        super().__init__(rng, other_states)
        self._tuned_states = [other for other in other_states if other.production]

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
        if min_gain < _EXPECTED_SEED_GAIN:
            excluded_ids = get_excluded_ids(state, pending_ids)
            for seed in self._generate_program_seeds(state, space):
                is_new = seed and seed.id not in excluded_ids
                if is_new and space.is_allowed(seed) and costs.is_admissible(seed):
                    return seed
        return super().propose_candidate(state, pending_ids, min_gain, costs)

    def _generate_program_seeds(
        self, state: TuningState, space: SearchSpace
    ) -> Iterator[Combination]:
        # An earlier version of the program, or the same version on another host class.
        if variant := next((s for s in self._tuned_states if s.kernel == state.kernel), None):
            winner = Combination(variant.production)
            yield winner if space.is_allowed(winner) else space.normalize_choices(winner.top_level)
        votes = defaultdict[Combination, float](float)
        for choices, vote in _generate_default_seeds(space):
            votes[space.normalize_choices(choices)] += vote
        # Winners seldom agree on minor flags, which suit one program.
        winners = Counter(
            space.normalize_choices({p: v for p, v in winner.items() if is_major_parameter(p)})
            for winner in map(get_best_non_hybrid, self._tuned_states)
        )
        for winner, count in winners.most_common(_MAX_TRANSFERRED_WINNERS):
            votes[winner] += count
        yield from sorted(
            votes, key=lambda seed: -votes[seed] / (_PROFILE_COST if seed.is_profiled else 1)
        )


def _generate_default_seeds(space: SearchSpace) -> Iterator[tuple[Mapping[str, str], float]]:
    """Yields builds that often win, each with the number of programs' votes that it stands for."""
    instruction_sets, compilers = space.parameters[INSTRUCTION_SET], space.parameters[COMPILER]
    native_sets = (name for name in ("native-512", "native") if name in instruction_sets)
    huge_pages = {PAGES: "huge"}  # it seldom slows a program, so it shares their trials
    widest = huge_pages | {INSTRUCTION_SET: next(native_sets, instruction_sets[-1])}
    gcc = next((name for name in compilers if get_compiler_family(name) == "gcc"), compilers[0])
    # A compiler other than the baseline's is the likelier to generate different code.
    for index, name in enumerate(reversed(compilers[:3])):
        yield widest | {COMPILER: name}, 0.3 if index else 1.5
    yield widest | {COMPILER: gcc, f"{gcc}:{PROFILE}": "on", f"{gcc}:{LTO}": "on"}, 1.0
    yield huge_pages, 0.35
