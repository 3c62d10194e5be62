"""The search for hybrids of separately compiled functions, and the choice of those functions."""

import msgspec
import numpy as np
import pytest

from iodc_spark.model.combination import Combination, SearchSpace
from iodc_spark.model.messages import HotRegion, TrialRequest, Verdict
from iodc_spark.tuning.hot_regions import assign_clusters
from tests.tuning.simulation import PARAMETERS, Simulation

SHARES = {"parse": 0.5, "score": 0.5}
REGION_MODELS = {
    "parse": lambda part: (0.5 if "compiler" in part else 1) * (1.3 if "level" in part else 1),
    "score": lambda part: (2 if "compiler" in part else 1) * (1.5 if "target" in part else 1),
}


def get_region_speedups(choices):
    regions = Combination(choices).regions
    return {name: model(regions.get(name, choices)) for name, model in REGION_MODELS.items()}


def model_regions(choices):
    if "lanes" in choices:
        return Verdict.NO_LANES
    return 1 / sum(SHARES[name] / gain for name, gain in get_region_speedups(choices).items())


class RegionSimulation(Simulation):
    """Regions without loop fission, which only a space that lacks specialization allows."""

    space = SearchSpace(
        {name: values for name, values in PARAMETERS.items() if name != "specialise"},
        allows_regions=True,
    )

    def simulate_trial(self, request: TrialRequest):
        regions = [HotRegion(name, SHARES[name], [i, 1 - i]) for i, name in enumerate(SHARES)]
        speedups = get_region_speedups(request.choices)
        return msgspec.structs.replace(
            super().simulate_trial(request),
            regions=regions if request.find_regions else None,
            region_speedups=[*(speedups[n] for n in Combination(request.choices).regions), 1.0],
        )


def list_hybrids(simulation):
    return [each for each in map(Combination, simulation.candidates) if each.regions]


@pytest.mark.parametrize("seed", range(3))
def test_each_region_converges_to_its_best_combination(seed):
    simulation = RegionSimulation(model_regions, seed=seed).run_trials(50)
    regions = simulation.study.production.regions
    assert "compiler" not in regions["parse"] and "compiler" in regions["score"]
    assert model_regions(simulation.production) > 1.45
    assert len(list_hybrids(simulation)) < 25


def test_job_finds_a_hybrid_within_its_budget():
    simulation = RegionSimulation(model_regions)
    simulation.run_job(2000)
    assert simulation.study.production.regions


def test_new_region_first_tries_the_winner_of_its_cluster():
    states = [
        RegionSimulation(model_regions, seed=n, key=f"k{n}").run_trials(40).state for n in (1, 2)
    ]
    first = list_hybrids(RegionSimulation(model_regions, states, seed=3).run_trials(8))[0]
    assert "compiler" not in first.regions["parse"] and "compiler" in first.regions["score"]


def test_mismatch_in_a_hybrid_disables_the_compiler_family_of_its_region():
    def model_miscompiled_region(choices):
        uses_clang = any("compiler" in part for part in Combination(choices).regions.values())
        return Verdict.MISMATCH if uses_clang else model_regions(choices)

    simulation = RegionSimulation(model_miscompiled_region).run_trials(30)
    assert simulation.state.disabled_families == ["clang"]
    assert "clang" not in str(simulation.study.production)


def test_elbow_rule_finds_the_number_of_clusters():
    rng = np.random.default_rng(0)
    points = np.repeat(np.eye(3), 5, axis=0) + rng.normal(0, 0.03, (15, 3))
    labels = np.reshape(assign_clusters(points.tolist()), (3, 5))
    assert (labels == labels[:, :1]).all() and len(set(labels[:, 0])) == 3
