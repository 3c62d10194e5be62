"""The search over the stages of loop fission."""

import msgspec
import pytest

from iodc_spark.model.combination import Combination, SearchSpace, create_hybrid
from iodc_spark.model.messages import HotRegion, TrialRequest, TrialResult, Verdict
from iodc_spark.tuning.offline.minimization import minimize_combination
from tests.tuning.simulation import PARAMETERS, Simulation

SHARES = {"hash": 0.5, "match": 0.5}
SPEEDUPS_BY_LANES = {
    "hash": {"off": 1, "8": 8, "16": 4, "32": 2, "64": 1},
    "match": {"off": 1, "8": 2, "16": 4, "32": 6, "64": 9},
}
BEST_LANES = {"hash": "8", "match": "64"}


def get_stage_speedups(choices):
    stages = Combination(choices).regions
    return {
        name: speedups[stages.get(name, choices).get("lanes", "off")]
        for name, speedups in SPEEDUPS_BY_LANES.items()
    }


def model_stages(choices):
    return 1 / sum(SHARES[name] / gain for name, gain in get_stage_speedups(choices).items())


class FissionSimulation(Simulation):
    space = SearchSpace(PARAMETERS, allows_regions=True)
    feature_offset = 0.0

    def simulate_trial(self, request: TrialRequest):
        stages = [
            HotRegion(name, share, [index + self.feature_offset, 1 - index], is_stage=True)
            for index, (name, share) in enumerate(SHARES.items())
        ]
        result = super().simulate_trial(request)
        reference = Combination(request.reference_combination)
        new, old = get_stage_speedups(request.choices), get_stage_speedups(reference)
        pairs = zip(reference.regions, request.reference_speedups, strict=True)
        speedups = [known_speedup * new[name] / old[name] for name, known_speedup in pairs]
        return msgspec.structs.replace(
            result,
            regions=stages if request.find_regions else None,
            region_speedups=speedups if result.verdict == Verdict.TIMED else [],
            detail="region hash: it cannot be vectorized",
        )


def get_stage_lanes(choices):
    return {name: stage.get("lanes") for name, stage in Combination(choices).regions.items()}


def list_fission_candidates(simulation):
    return [choices for choices in simulation.candidates if "relay" in choices]


@pytest.mark.parametrize("seed", range(3))
def test_each_stage_finds_its_best_lane_count(seed):
    simulation = FissionSimulation(model_stages, seed=seed).run_trials(14)
    assert get_stage_lanes(simulation.production) == BEST_LANES
    region_states = simulation.state.region_states or []
    speedups = {each.region.name: each.state.speedup for each in region_states}
    assert speedups == pytest.approx({"hash": 8, "match": 9})


def test_job_finds_the_best_stages_within_its_budget():
    simulation = FissionSimulation(model_stages)
    simulation.run_job(2000)
    assert get_stage_lanes(simulation.production) == BEST_LANES


def test_stage_is_vectorized_even_if_another_stage_cannot_be():
    def model_scalar_hash(choices):
        is_rejected = "lanes" in choices or get_stage_lanes(choices).get("hash")
        return Verdict.NO_LANES if is_rejected else model_stages(choices)

    simulation = FissionSimulation(model_scalar_hash).run_trials(16)
    assert get_stage_lanes(simulation.production) == {"hash": None, "match": "64"}
    candidates = list_fission_candidates(simulation)
    assert sum(bool(get_stage_lanes(choices)["hash"]) for choices in candidates) == 1


@pytest.mark.parametrize(
    ("detail", "failed_region", "expected"),
    [("", "match", ["match"]), ("region hash: error", "", ["hash"]), ("", "", ["hash", "match"])],
)
def test_build_failure_is_recorded_for_the_failed_stage(detail, failed_region, expected):
    simulation = FissionSimulation(model_stages).run_trials(5)
    stage = Combination({"level": "O1"})
    choices = create_hybrid({}, dict.fromkeys(SHARES, stage), is_fission=True).flatten()
    simulation.study.record_result(
        TrialResult("t", "r", choices, {}, Verdict.REJECTED, detail, failed_region=failed_region)
    )
    region_states = simulation.state.region_states or []
    assert [each.region.name for each in region_states if stage.id in each.state.stats] == expected


def test_winner_of_a_similar_region_is_tried_first_but_not_of_a_dissimilar_one():
    class DissimilarSimulation(FissionSimulation):
        feature_offset = 0.4

    def get_first_lanes(simulation_class):
        simulation = simulation_class(model_stages, states, seed=1).run_trials(8)
        return get_stage_lanes(list_fission_candidates(simulation)[0])

    states = [FissionSimulation(model_stages, key="earlier").run_trials(20).state]
    assert get_first_lanes(FissionSimulation) == BEST_LANES
    assert len(set(get_first_lanes(DissimilarSimulation).values())) == 1  # the kernel's winner


def test_fission_candidate_is_retried_after_a_host_fault():
    faults = [Verdict.RESOURCE]

    def model_one_fault(choices):
        return faults.pop() if "relay" in choices and faults else model_stages(choices)

    simulation = FissionSimulation(model_one_fault).run_trials(20)
    assert get_stage_lanes(simulation.production) == BEST_LANES


def test_stage_winners_are_also_tried_on_the_whole_kernel():
    simulation = FissionSimulation(model_stages).run_trials(40)
    assert {"8", "64"} <= {choices.get("lanes") for choices in simulation.candidates}


def test_minimization_preserves_fission():
    winner = FissionSimulation(model_stages).run_trials(14).study.production
    minimized, _ = minimize_combination(
        winner, FissionSimulation.space, lambda other: model_stages(other) / model_stages(winner)
    )
    assert minimized["relay"] == "on" and get_stage_lanes(minimized) == get_stage_lanes(winner)
    assert all("specialise" not in stage for stage in minimized.regions.values())
