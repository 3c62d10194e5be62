from iodc_spark.model.log_schema import RunRow
from iodc_spark.tuning.state import TuningState
from tests.tuning.simulation import TRIAL_SECONDS, Simulation, model_no_gain, model_simd_gain


def test_job_with_no_possible_gain_stays_within_one_percent():
    for is_size_known in (True, False):
        simulation = Simulation(model_no_gain)
        assert 120 < simulation.run_job(120, is_size_known) <= 121.2
        assert simulation.candidates


def test_balance_too_small_for_a_trial_carries_over():
    states, seconds, trial_counts = [], 0.0, []
    for seed in range(20):
        simulation = Simulation(model_no_gain, states, seed)
        seconds += simulation.run_job(10)
        states = [simulation.state]
        trial_counts.append(len(simulation.candidates))
    assert trial_counts[0] == 0 < sum(trial_counts)
    assert seconds <= 202


def test_savings_pay_for_the_search_within_one_run():
    simulation = Simulation(model_simd_gain)
    seconds = simulation.run_job(120)
    assert seconds < 120 / 3
    assert 1.2 < simulation.trial_seconds < 1.2 + 0.2 * (120 - seconds + simulation.trial_seconds)


def test_known_job_size_starts_the_search_sooner():
    assert (
        Simulation(model_simd_gain).run_job(120)
        < Simulation(model_simd_gain).run_job(120, is_size_known=False) / 1.5
    )


def test_spending_stops_when_trials_no_longer_improve():
    simulation = Simulation(model_simd_gain)
    simulation.run_job(6000)
    assert simulation.trial_seconds < 60 * TRIAL_SECONDS  # its budget is about 900 s


def test_winner_that_is_slower_on_new_data_is_replaced():
    simulation = Simulation(model_simd_gain)
    simulation.run_job(300)
    simulation.speed_model = lambda c: 0.6 if "lanes" in c else 1.5 if "target" in c else 1.0
    simulation.run_job(600)
    assert simulation.speed_model(simulation.production) == 1.5
    assert {"drift", "demotion"} <= {getattr(row, "kind", "") for row in simulation.master.outbox}


def test_threshold_rises_during_a_net_loss_and_then_decays():
    study = Simulation(model_no_gain).study
    for _ in range(3):
        study.update_backoff(has_net_loss=True)
    assert round(study.threshold, 3) == 1.05
    for _ in range(6):
        study.update_backoff(has_net_loss=False)
    assert study.threshold == 1.02


def test_spending_the_opening_balance_causes_no_backoff():
    simulation = Simulation(model_no_gain)
    simulation.run_job(300)
    assert simulation.candidates
    assert simulation.study.threshold == 1.02


def test_frozen_run_uses_the_winner_and_runs_no_trials():
    states = Simulation(model_simd_gain).run_trials(5).state
    simulation = Simulation(model_simd_gain, [states], seed=1, frozen=True)
    assert simulation.run_job(120) < 60
    assert not simulation.candidates


def test_repeated_report_counts_once():
    simulation = Simulation(model_no_gain)
    simulation.run_job(1)
    simulation.usage[next(iter(simulation.usage))].records += 5
    report = simulation.create_report()
    for _ in range(3):
        simulation.master.accept_report(report)
    simulation.master.flush()
    assert [row.records for row in simulation.master.outbox if isinstance(row, RunRow)][1:] == [5]


def test_logged_rows_fold_to_the_live_state():
    simulation = Simulation(model_simd_gain)
    simulation.run_job(200)
    folded = TuningState()
    for row in simulation.master.outbox:
        folded.apply_row(row)
    assert folded == simulation.state
    assert folded.production
