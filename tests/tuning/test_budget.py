"""The budget as a bound on spending, and the search's response to compile costs."""

import msgspec
import pytest

from iodc_spark.model.combination import Combination, get_lane_count
from iodc_spark.model.log_schema import RunRow, TrialRow
from iodc_spark.model.messages import (
    COMPILE_TIMEOUT_DETAIL,
    BuildFailure,
    BuildUsage,
    Report,
    Verdict,
)
from iodc_spark.model.settings import Settings
from iodc_spark.tuning.budget import SavingsAccount
from iodc_spark.tuning.master import Master
from iodc_spark.tuning.state import TuningState
from tests.store import rows
from tests.tuning.simulation import Simulation, model_no_gain, model_simd_gain


def create_simulation_class(lanes_seconds, scalar_seconds=0.4, baseline_seconds=0.1):
    """`lanes_seconds` is the compile time at 32 lanes."""

    class CostlySimulation(Simulation):
        baseline_compile_seconds = baseline_seconds

        def get_compile_seconds(self, choices):
            count = get_lane_count(choices)
            return lanes_seconds * (count / 32) ** 0.4 if count > 1 else scalar_seconds

    return CostlySimulation


def get_verdicts(simulation):
    return [row.verdict for row in simulation.master.outbox if isinstance(row, TrialRow)]


def create_usage(record_count, seconds, **columns):
    return BuildUsage({}, "", record_count, seconds, seconds, **columns)


@pytest.mark.parametrize("is_size_known", [True, False])
@pytest.mark.parametrize("job_seconds", [40, 125, 400])
def test_first_job_with_slow_compiles_stays_within_one_percent(job_seconds, is_size_known):
    simulation = create_simulation_class(60, scalar_seconds=3)(model_no_gain)
    assert simulation.run_job(job_seconds, is_size_known) <= 1.01 * job_seconds
    assert set(get_verdicts(simulation)) <= {"stopped"}
    assert not simulation.state.quarantined


def test_carried_balance_pays_for_only_one_trial():
    states, total_job_seconds, total_trial_seconds = [], 0, 0
    for seed, job_seconds in enumerate([50, 50, 50, 125, 125]):
        simulation = create_simulation_class(60, scalar_seconds=2)(model_no_gain, states, seed)
        simulation.run_job(job_seconds)
        total_job_seconds += job_seconds
        total_trial_seconds += simulation.trial_seconds
        assert total_trial_seconds <= 0.01 * total_job_seconds
        assert simulation.trial_seconds <= 0.01 * job_seconds or len(simulation.candidates) == 1
        states = [simulation.state]


def test_slow_baseline_compile_prevents_simd_trials():
    simulation = create_simulation_class(20, scalar_seconds=0.8, baseline_seconds=0.7)(
        model_no_gain
    )
    simulation.run_job(200)
    assert simulation.candidates
    assert not any("lanes" in choices for choices in simulation.candidates)


def test_ordinary_first_trial_starts_early_and_is_not_stopped():
    simulation = create_simulation_class(1.1)(model_simd_gain)
    simulation.run_job(130)
    assert get_verdicts(simulation)[0] == "timed"
    assert simulation.usage[Combination()].task_seconds < 2


def test_stopped_trial_is_tried_again_when_the_budget_is_larger():
    simulation_class = create_simulation_class(2.5)
    short_run = simulation_class(model_simd_gain)
    short_run.run_job(125)
    assert get_verdicts(short_run) == ["stopped"]
    long_run = simulation_class(model_simd_gain, [short_run.state], seed=1)
    long_run.run_job(1000)
    assert (long_run.candidates[0], get_verdicts(long_run)[0]) == (short_run.candidates[0], "timed")


def test_parallel_trials_share_one_budget():
    simulation = Simulation(model_no_gain).run_trials(12)
    requests = []
    for index in range(8):
        usage = [create_usage(100_000, 1.0)]
        report = Report("run", f"w{index}", 1, "host", f"e{index}", 0, 50_000_000, usage=usage)
        requests.append(
            simulation.master.exchange_report(
                msgspec.structs.replace(report, accepts_trial=True)
            ).trial_request
        )
        simulation.now += 0.3
    reservations = [request.reserved_seconds for request in requests if request]
    assert len(reservations) > 1
    assert sum(reservations) <= 0.01 * 500


def test_preassigned_trials_reserve_only_the_earned_balance():
    simulation = Simulation(model_no_gain, frozen=True)
    simulation.run_job(100)
    columns = {"run_id": "next", "kernel": "key", "kernel_key": "key"}
    master = Master(columns, Settings(), [simulation.state], lambda: simulation.now, simulation.rng)
    requests = master.create_opening_plan().productions["host"].preassigned_trials
    assert 0 < sum(request.reserved_seconds for request in requests) <= 0.01 * 100


def test_costly_reports_become_less_frequent():
    simulation = Simulation(model_no_gain)
    simulation.usage[Combination()] = create_usage(1000, 20.0, overhead_seconds=0.08)
    assert simulation.master.exchange_report(
        simulation.create_report()
    ).poll_seconds == pytest.approx(1.0)


def test_slow_start_does_not_inflate_the_budget():
    account = SavingsAccount(Settings(), TuningState())
    account.add_usage(BuildUsage({}, "", 1000, task_seconds=1.0, kernel_seconds=0.01))
    for _ in range(10):
        account.add_usage(create_usage(10_000, 0.1))
    assert account.get_budget(10_000_000).forecast_seconds <= 0.01 * 102


@pytest.mark.parametrize("seed", range(3))
def test_compile_timeout_excludes_similar_builds(seed):
    simulation = create_simulation_class(100)(model_simd_gain, seed=seed).run_trials(12)
    assert 1 <= get_verdicts(simulation).count("timeout") <= 2
    assert not simulation.state.quarantined
    assert "target" in simulation.production


def test_best_build_within_compile_timeout_wins():
    simulation = create_simulation_class(30)(model_simd_gain).run_trials(12)
    assert get_verdicts(simulation).count("timeout") == 1
    assert simulation.production["lanes"] == "8"


def test_compile_timeout_is_tried_again_once_the_setting_is_larger():
    simulation_class = create_simulation_class(100)
    first = simulation_class(model_simd_gain).run_trials(6)
    same_timeout = simulation_class(model_simd_gain, [first.state], seed=1).run_trials(3)
    assert "timeout" not in get_verdicts(same_timeout)
    higher_timeout = simulation_class(
        model_simd_gain, [same_timeout.state], seed=2, compile_timeout=200
    ).run_trials(2)
    assert first.candidates[0] in higher_timeout.candidates
    assert "lanes" in higher_timeout.production


def test_stored_quarantine_for_a_compile_timeout_or_missing_file_is_ignored():
    state, choices = Simulation(model_no_gain).state, {"lanes": "16"}
    columns = {"kernel_key": "key", "host_class": "host"}
    outcome = {"verdict": "timeout", "detail": COMPILE_TIMEOUT_DETAIL, "compile_seconds": 20.01}
    state.apply_row(rows.make_row(TrialRow, choices, **columns, **outcome))
    for detail in (
        f"timeout: {COMPILE_TIMEOUT_DETAIL}",
        "rejected: 0.s: No such file or directory",
    ):
        state.apply_row(rows.make_event_row("quarantine", choices, detail=detail, **columns))
    assert not state.quarantined
    assert choices not in Simulation(model_no_gain, [state]).run_trials(3).candidates
    assert Simulation(model_no_gain, [state], compile_timeout=21).run_trials(1).candidates == [
        choices
    ]


def test_candidate_with_a_host_fault_is_retried_in_a_later_run():
    faulty_run = Simulation(lambda choices: Verdict.RESOURCE).run_trials(2)
    assert faulty_run.candidates[0] == faulty_run.candidates[1]
    later_run = Simulation(model_simd_gain, [faulty_run.state], seed=1)
    later_run.run_job(1)
    assert later_run.run_trials(1).candidates == faulty_run.candidates[:1]


def test_winner_that_cannot_be_built_is_demoted_and_can_win_again():
    simulation = Simulation(model_simd_gain).run_trials(1)
    winner = simulation.production
    report = simulation.create_report()
    report.build_failures.append(BuildFailure("1", winner, Verdict.INCONCLUSIVE, ""))
    simulation.master.accept_report(report)
    assert simulation.production == {}
    assert simulation.run_trials(1).production == winner


def test_log_uses_cpu_time_and_account_uses_task_time():
    simulation = Simulation(model_no_gain)
    usage = create_usage(1000, 4.0, kernel_cpu_seconds=1.0, saved_seconds=2.5, overhead_seconds=0.4)
    simulation.usage[Combination()] = usage
    simulation.master.accept_report(simulation.create_report())
    simulation.master.flush()
    (row,) = (row for row in simulation.master.outbox if isinstance(row, RunRow))
    assert (row.saved_seconds, row.tuning_cpu_seconds) == (2.5, 0.1)
    assert row.allowance_seconds == pytest.approx(0.009 * 4 + 0.2 * 10 - 0.4)
