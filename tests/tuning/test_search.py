from iodc_spark.model.messages import Verdict
from tests.tuning.simulation import Simulation, model_no_gain, model_simd_gain, model_simd_loss


def test_first_trial_is_a_likely_winner():
    first = Simulation(model_simd_gain).run_trials(1).candidates[0]
    assert {"lanes", "target"} <= set(first)


def test_twelve_trials_approach_the_optimum_with_or_without_simd():
    for seed in range(3):
        assert (
            model_simd_gain(Simulation(model_simd_gain, seed=seed).run_trials(12).production)
            >= 0.9 * 4.5
        )
        assert (
            model_simd_loss(Simulation(model_simd_loss, seed=seed).run_trials(12).production) == 2
        )


def test_guided_search_beats_the_random_one():
    guided, random = (
        Simulation(model_simd_gain, strategy=s).run_trials(20) for s in ("guided", "random")
    )
    assert model_simd_gain(guided.production) > 2 * model_simd_gain(random.production)


def test_other_kernels_in_the_store_change_what_is_tried_first():
    others = [
        Simulation(model_simd_loss, seed=n, key=f"k{n}").run_trials(12).state for n in range(12)
    ]
    assert "lanes" not in Simulation(model_simd_loss, states=others).run_trials(1).candidates[0]


def test_same_function_under_other_constants_starts_from_its_winner():
    earlier = Simulation(model_simd_gain).run_trials(12).state
    earlier.kernel_key = "other constants"
    assert Simulation(model_simd_gain, states=[earlier]).run_trials(1).candidates == [
        earlier.production
    ]


def test_kernel_that_cannot_be_vectorized_gets_one_simd_trial():
    simulation = Simulation(lambda c: Verdict.NO_LANES if "lanes" in c else 1.0).run_trials(10)
    assert sum("lanes" in choices for choices in simulation.candidates) == 1


def test_crash_quarantines_one_build_and_mismatch_disables_its_compiler_family():
    simulation = Simulation(lambda c: Verdict.CRASHED if "lanes" in c else 1.0).run_trials(10)
    crashed = [tuple(choices.items()) for choices in simulation.candidates if "lanes" in choices]
    assert len(crashed) == len(set(crashed)) == len(simulation.state.quarantined)

    simulation = Simulation(lambda c: Verdict.MISMATCH if "compiler" in c else 1.0).run_trials(25)
    assert sum("compiler" in choices for choices in simulation.candidates) == 1


def test_mismatches_under_the_baseline_compiler_end_the_search():
    simulation = Simulation(lambda c: Verdict.MISMATCH if c else 1.0).run_trials(20)
    assert len(simulation.candidates) <= 4
    assert "undefined behaviour" in simulation.state.baseline_only_reason


def test_small_win_is_confirmed_before_it_is_promoted():
    simulation = Simulation(lambda c: 1.06 if c else 1.0).run_trials(1)
    assert simulation.production == {}
    simulation.run_trials(1)
    assert simulation.candidates[0] == simulation.candidates[1] == simulation.production


def test_noise_promotes_under_one_in_a_hundred_equal_builds():
    simulations = [
        Simulation(model_no_gain, noise=0.1, seed=seed).run_trials(30) for seed in range(10)
    ]
    candidate_count = sum(len(simulation.state.stats) for simulation in simulations)
    assert sum(bool(simulation.production) for simulation in simulations) <= candidate_count / 100


def test_gain_below_the_noise_of_one_trial_is_found_by_several():
    def is_promoted(seed):
        simulation = Simulation(lambda choices: 1.1 if choices else 1.0, noise=0.1, seed=seed)
        simulation.run_trials(8)
        return bool(simulation.production) and simulation.candidates[0] == dict(
            simulation.production
        )

    assert sum(map(is_promoted, range(20))) >= 14


def test_gains_under_the_threshold_promote_nothing():
    assert Simulation(lambda c: 1.01 if c else 1.0, noise=0.001).run_trials(20).production == {}
