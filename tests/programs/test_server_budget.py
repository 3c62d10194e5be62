"""The server budget (section 3.3 of the IODC paper), and A/B tests on production runs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from iodc_spark.tuning.ab_test import RunObservation, decide_outcome, estimate_challenger_speedup
from iodc_spark.tuning.server_budget import MAX_AGGRESSIVE_MISSES, BudgetPolicy, ServerBudget

TRIAL_SECONDS = 5.0


DEFAULT_POLICY = BudgetPolicy()


def simulate_runs(
    budget: ServerBudget, run_count, speedup_by_trial, policy=DEFAULT_POLICY, speedup=1.0
):
    """Simulates runs of one baseline second each, with a trial whenever the budget allows.

    `speedup_by_trial` maps a trial's index to the speedup that it finds. Returns, for each trial,
    the index of its run and whether the mode was aggressive afterwards.
    """
    trials = []
    for run_index in range(run_count):
        budget.record_runs(1, 1 / speedup, 1 - 1 / speedup, policy)
        if budget.get_available_seconds() >= TRIAL_SECONDS:
            budget.record_cost(TRIAL_SECONDS)
            if len(trials) in speedup_by_trial:
                speedup = speedup_by_trial[len(trials)]
                budget.record_win()
            else:
                budget.record_miss(TRIAL_SECONDS)
            trials.append((run_index, budget.is_aggressive))
    return trials


def test_modes_toggle_as_in_the_papers_figure_6():
    trials = simulate_runs(ServerBudget(), 20_000, {0: 1.25, 2: 1.3, 9: 1.5})
    run_indices, modes = zip(*trials, strict=True)
    # Conservative after four trials with no improvement, and aggressive again after a promotion.
    assert modes[:15] == (*[True] * 6, *[False] * 3, *[True] * 4, False, False)
    gaps = np.diff(run_indices)
    saved_seconds, opening_seconds = 1 - 1 / 1.3, 0.008 / 1.3
    assert gaps[4] == pytest.approx(TRIAL_SECONDS / (0.5 * saved_seconds + opening_seconds), abs=1)
    assert gaps[7] == pytest.approx(TRIAL_SECONDS / (0.05 * saved_seconds + opening_seconds), abs=1)
    # First, the conservative share must cover the trials with no improvement.
    assert gaps[6] == pytest.approx((MAX_AGGRESSIVE_MISSES + 1) * gaps[7], abs=5)


def test_savings_before_a_mode_change_are_never_spent():
    budget = ServerBudget()
    budget.record_runs(1000, 1000, 1000, BudgetPolicy())
    for _ in range(MAX_AGGRESSIVE_MISSES):
        budget.record_miss(1)
    assert (budget.is_aggressive, budget.get_available_seconds()) == (False, -MAX_AGGRESSIVE_MISSES)
    budget.record_runs(1000, 1000, 1000, BudgetPolicy())
    budget.record_win()
    assert (budget.is_aggressive, budget.get_available_seconds()) == (True, 0)


@given(st.integers(1, 5000), st.dictionaries(st.integers(0, 30), st.floats(1, 3)))
def test_the_cumulative_speedup_never_falls_below_099(run_count, speedup_by_trial):
    budget = ServerBudget()
    simulate_runs(budget, run_count, speedup_by_trial)
    assert run_count / (budget.run_seconds + budget.spent_seconds) >= 0.99
    assert not budget.has_net_loss(BudgetPolicy())


def test_expected_runs_advance_the_first_trial_at_no_extra_cost():
    budget = ServerBudget()
    trials = simulate_runs(budget, 5000, {}, BudgetPolicy(expected_runs=5000))
    assert trials[0][0] < 12
    assert simulate_runs(ServerBudget(), 5000, {})[0][0] > 600
    assert budget.spent_seconds <= 50


@given(st.floats(0.1, 50), st.floats(1, 2), st.sampled_from([0, 100, 100_000]), st.booleans())
def test_the_predicted_wait_earns_the_cost_of_a_trial(
    cost_seconds, speedup, expected_runs, is_aggressive
):
    budget, policy = ServerBudget(is_aggressive), BudgetPolicy(expected_runs=expected_runs)
    budget.record_runs(1, 1, 0, policy)
    wait_seconds = budget.estimate_wait_seconds(cost_seconds, speedup, policy, []) + 1
    budget.record_runs(
        int(wait_seconds), int(wait_seconds), int(wait_seconds) * (speedup - 1), policy
    )
    assert budget.get_available_seconds() >= cost_seconds - 1e-6


def test_a_loss_is_detected_and_backoff_reinvests_less():
    budget = ServerBudget()
    budget.record_runs(100, 100, 1, BudgetPolicy())
    budget.record_cost(3)
    assert budget.has_net_loss(BudgetPolicy())
    assert budget.get_reinvest_share(BudgetPolicy(backoff_steps=2)) == pytest.approx(0.5 * 0.8**2)


def test_a_program_borrows_from_a_shared_account_until_it_is_in_debt():
    lender, borrower = ServerBudget(balance=20), ServerBudget(balance=-0.3)
    assert borrower.get_available_seconds([lender]) == pytest.approx(19.7)
    borrower.record_cost(5)
    borrower.record_miss(5)
    assert borrower.get_available_seconds([lender]) < 0
    assert lender.get_available_seconds([borrower]) == pytest.approx(14.7)


def generate_observations(speedup, run_count, seed):
    """Returns randomized runs whose input sizes, and so times, vary by a factor of 100."""
    rng = np.random.default_rng(seed)
    sizes, is_candidate = 10 ** rng.uniform(4, 6, run_count), rng.random(run_count) < 0.5
    seconds = sizes * 1e-6 * rng.lognormal(0, 0.1, run_count) / np.where(is_candidate, speedup, 1)
    return [RunObservation(*row) for row in zip(is_candidate, sizes, seconds, strict=True)]


def test_random_assignment_distinguishes_builds_without_repeating_an_input():
    estimate = estimate_challenger_speedup(generate_observations(1.06, 300, 0))
    assert estimate.low < 1.06 < estimate.high
    assert decide_outcome(estimate, 1.02) is True
    assert (
        decide_outcome(estimate_challenger_speedup(generate_observations(0.95, 300, 0)), 1.02)
        is False
    )
    assert (
        decide_outcome(estimate_challenger_speedup(generate_observations(2, 20, 0)), 1.02) is None
    )


def test_repeated_testing_of_equal_builds_has_few_false_positives():
    def get_first_decision(runs):
        decisions = (
            decide_outcome(estimate_challenger_speedup(runs[:end]), 1.02)
            for end in range(50, 1001, 50)
        )
        return next((decision for decision in decisions if decision is not None), None)

    assert (
        sum(get_first_decision(generate_observations(1, 1000, seed)) is True for seed in range(100))
        <= 5
    )
