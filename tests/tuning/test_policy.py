"""The master takes its search, cost estimate, account and target_kind from its policy."""

import pytest

from iodc_spark.model.combination import Combination
from iodc_spark.model.log_schema import RunRow
from iodc_spark.model.messages import BuildFailure, BuildUsage, Verdict
from iodc_spark.tuning.budget import SavingsAccount
from iodc_spark.tuning.policy import KernelPolicy, ProgramPolicy
from tests.tuning.simulation import Simulation, model_no_gain


class FixedAccount(SavingsAccount):
    def compute_earnings(self, task_seconds, saved_seconds):
        return 0.25


def test_program_policy_supplies_the_search():
    simulation = Simulation(model_no_gain, policy=ProgramPolicy(1.0)).run_trials(1)
    assert simulation.candidates == [{"compiler": "clang-zig", "target": "native-512"}]


def test_program_policy_supplies_the_cost_of_the_first_trial():
    simulation = Simulation(model_no_gain, policy=ProgramPolicy(build_seconds=2.0))
    assert simulation.study.estimate_trial_seconds(0.5) == 3 * 2.0 + 20 * 0.5


def test_logged_allowance_comes_from_the_injected_account():
    simulation = Simulation(model_no_gain, policy=ProgramPolicy(1.0, FixedAccount))
    simulation.run_job(1)
    (row,) = (row for row in simulation.master.outbox if isinstance(row, RunRow))
    assert row.allowance_seconds == 0.25


@pytest.mark.parametrize(
    ("policy", "target_kind"), [(KernelPolicy(), "kernel"), (ProgramPolicy(1.0), "program")]
)
def test_wrong_result_error_names_the_kind_of_target(policy, target_kind):
    simulation, choices = Simulation(model_no_gain, policy=policy), {"level": "O2"}
    simulation.usage[Combination(choices)] = BuildUsage(choices, records=1)
    report = simulation.create_report()
    report.build_failures.append(BuildFailure("1", choices, Verdict.MISMATCH, "row 3 differs"))
    simulation.master.accept_report(report)
    assert simulation.master.stage_failures[0].startswith(f"{target_kind} key: build ")
