"""The background tuner, and the handling of a build that fails in production."""

import signal
from contextlib import closing
from pathlib import Path

import pytest

import iodc_spark as iodc
from iodc_spark.model.combination import Combination
from iodc_spark.model.messages import TrialResult, Verdict
from iodc_spark.programs import background_tuner
from iodc_spark.programs.build_job import get_cpu_seconds
from iodc_spark.programs.program_target import ProgramTarget
from iodc_spark.programs.state_directory import JournalEntry, StateDirectory
from iodc_spark.programs.tuning_context import ProgramSetup, TuningContext
from tests.programs.support import (
    AVX2,
    create_deployer,
    run_background_tuner,
    run_cli_program,
    wait_for_tuner,
    write_spec,
)
from tests.support import read_log_rows, require_cpu_features, write_promotion

pytestmark = require_cpu_features("avx2", "bmi2", "fma")


def deploy_winner(spec_path, store) -> tuple[iodc.Program, StateDirectory]:
    """Deploys a winner that another host found; returns the program and its state directory."""
    deployer = create_deployer(spec_path)
    write_promotion(store, deployer.program, AVX2, speedup=5)
    program = iodc.Program(spec_path)
    assert program.run(b"abc").output == b"cba"
    wait_for_tuner(deployer.state_directory)
    assert deployer.state_directory.read_state().builds[1].choices == AVX2
    return program, deployer.state_directory


def test_runs_fund_a_background_tuner_that_finds_a_winner(tmp_path, monkeypatch, command):
    monkeypatch.setenv("IODC_OPENING_PERCENT", "100")
    spec_path = write_spec(tmp_path)
    program, state_directory = iodc.Program(spec_path), create_deployer(spec_path).state_directory
    program.run(b"abc")
    assert not (state_directory.path / "tuner.log").exists()
    # Simulates enough runs to pay for about one trial.
    cost_seconds = 3 * create_deployer(spec_path).setup.build_seconds + 2
    for _ in range(int(100 * cost_seconds)):
        with state_directory.acquire_lock():
            state_directory.append_entry(JournalEntry({}, "", 1.0, 0.015, 3, 0.0, False, ""))
    state_directory.schedule_tuner(0, 0)
    assert program.run(b"abcd").output == b"dcba"
    wait_for_tuner(state_directory)
    winner = state_directory.read_state().builds[1]
    assert "target" in winner.choices
    assert program.run(b"xyz").output == b"zyx"
    command("status")
    last_row = [row for row in read_log_rows("runs") if row["records"]][-1]
    assert dict(last_row["combination"]) == winner.choices
    assert last_row["saved_seconds"] > 0


def test_a_threaded_programs_savings_are_cpu_time(spec_path):
    iodc.Program(spec_path).run(b"abc")
    with (state_directory := create_deployer(spec_path).state_directory).acquire_lock(
        blocking=True
    ):
        state_directory.append_entry(
            JournalEntry(AVX2, "", 3.0, 10.0, 3, 0.0, False, "", cpu_seconds=2.0)
        )
    (row,) = [row for row in read_log_rows("runs") if row["combination"]]
    assert (row["origin"], row["task_seconds"], row["saved_seconds"]) == ("run", 10, 4)


def test_no_trial_runs_without_savings(spec_path):
    iodc.Program(spec_path).run(b"abc")
    run_background_tuner(create_deployer(spec_path).state_directory)
    assert sum(row["records"] for row in read_log_rows("runs")) == 1
    assert read_log_rows("trials") == []


def test_a_crashing_tuned_build_is_retried_on_the_baseline_and_quarantined(spec_path, store):
    program, state_directory = deploy_winner(spec_path, store)
    assert program.run(b"abort").returncode == -signal.SIGABRT  # The baseline aborts too.
    assert not state_directory.read_state().builds[1].crash_marker.exists()

    result = program.run(b"crash")
    assert (result.returncode, result.output) == (0, b"hsarc")
    wait_for_tuner(state_directory)
    assert "SIGSEGV" in read_log_rows("events", kind="quarantine")[0]["detail"]
    assert state_directory.read_state().builds[1].choices == {}
    next_result = run_cli_program(spec_path, input=b"crash")
    assert (next_result.stdout, b"will not be used" in next_result.stderr) == (b"hsarc", True)
    assert run_cli_program(spec_path, input=b"crash").stderr == b""


def test_an_audit_detects_a_wrong_build_and_warns(spec_path, store, caplog):
    program, state_directory = deploy_winner(spec_path, store)
    state_directory.trim_pool(0)
    program.run(b"wrong")
    run_background_tuner(state_directory)
    assert read_log_rows("events", kind="wrong_result")
    assert program.run(b"wrong").output == b"gnorw"
    assert "disagreed with the baseline" in caplog.text


def test_a_pin_reaches_the_next_run(spec_path, store, command):
    program, state_directory = deploy_winner(spec_path, store)
    command("pin", "mirror", "baseline")
    assert program.run(b"wrong").output == b"gnorw"
    command("forget", "mirror", "--yes")
    assert state_directory.list_inputs() == []


def test_nondeterministic_output_keeps_the_baseline(spec_path, caplog):
    program, state_directory = iodc.Program(spec_path), create_deployer(spec_path).state_directory
    program.run(b"random")
    # A trial needs enough run time to amortize it, as well as budget.
    with state_directory.acquire_lock():
        for _ in range(100):
            state_directory.append_entry(JournalEntry({}, "", 1.0, 1.0, 0, 0.0, False, ""))
    run_background_tuner(state_directory, balance_seconds=600)
    assert (
        "its output varies by itself" in read_log_rows("events", kind="baseline_only")[0]["detail"]
    )
    assert "baseline alone" in caplog.text
    assert [build.choices for build in state_directory.read_state().builds] == [{}]
    assert state_directory.list_inputs() == []


@pytest.mark.parametrize(("seconds", "is_promoted"), [(0.008, True), (0.012, False)])
def test_an_ab_test_on_production_runs_decides_a_close_candidate(spec_path, seconds, is_promoted):
    program, deployer = iodc.Program(spec_path), create_deployer(spec_path)
    program.run(b"abc")
    target = ProgramTarget(
        deployer.builder, deployer.settings, deployer.state_directory.list_inputs()
    )
    context = deployer.open_context(None)
    target.check_outputs(Combination(AVX2))
    reference_timings = {"baseline_seconds": [1.0] * 3, "incumbent_seconds": [1.0] * 3}
    verdict = Verdict.TIMED
    context.report_trial(
        TrialResult("t", "", AVX2, {}, verdict, candidate_seconds=[0.8, 1, 1], **reference_timings)
    )
    context.close()
    ab_test = background_tuner.AbTest(AVX2, {})
    background_tuner.TunerState(is_sanitized=True, ab_test=ab_test).write_file(
        deployer.state_directory
    )
    run_background_tuner(deployer.state_directory)
    with deployer.state_directory.acquire_lock():  # Prevents a background tuner from starting.
        assert {program.run(b"wrong").output for _ in range(25)} == {b"gnorw", b"!gnorw"}
        entries = deployer.state_directory.take_journal()
        assert all(entry.is_randomized for entry in entries)
        for entry in entries * 8:
            deployer.state_directory.append_entry(
                entry._replace(seconds=seconds if entry.choices else 0.01)
            )
    deployer.state_directory.trim_pool(0)
    run_background_tuner(deployer.state_directory)
    deployed_choices = [build.choices for build in deployer.state_directory.read_state().builds[1:]]
    assert deployed_choices == [AVX2 if is_promoted else {}]
    (decision_row,) = read_log_rows("events", kind="promotion") or read_log_rows(
        "trials", verdict="inconclusive"
    )
    assert "in 200 production runs" in decision_row["detail"]


def test_programs_that_share_an_account_see_each_others_savings(tmp_path):
    lender, borrower = (
        create_deployer(write_spec(tmp_path / name, name=name, account=str(tmp_path)))
        for name in "ab"
    )
    context = lender.open_context(None)
    with context.edit_budget() as budget:
        budget.balance = 50
    context.close()
    context = borrower.open_context(None)
    context.close()
    assert context.budget.get_available_seconds(context.other_budgets.values()) == 50


def test_the_tuner_is_scheduled_when_the_budget_covers_startup_and_a_trial(tmp_path):
    spec_path = write_spec(tmp_path)
    iodc.Program(spec_path).run(b"abc")
    state_directory = create_deployer(spec_path).state_directory
    with state_directory.acquire_lock(blocking=True):
        state_directory.append_entry(JournalEntry({}, "", 1.0, 60.0, 3, 0.0, False, ""))
        # Simulates 4 s of start-up.
        background_tuner.run_tuner(state_directory, get_cpu_seconds() - 4)
        context = TuningContext(state_directory, ProgramSetup.read_file(state_directory), None)
        context.close()
    assert context.budget.required_seconds >= 4 + 7 * 30  # seven runs of the mean time


def test_files_that_the_first_release_left_in_the_state_directory_are_replaced(tmp_path):
    spec_path = write_spec(tmp_path)
    state_directory = create_deployer(spec_path).state_directory
    for name in ("setup", "state", "start"):
        (state_directory.path / name).write_bytes(b"from the first release")
    assert iodc.Program(spec_path).run(b"abc").output == b"cba"
    launcher_path = Path(state_directory.read_state().launcher_path)
    assert launcher_path.read_bytes().startswith(b"\x7fELF")
    run_background_tuner(state_directory)
    assert sum(row["records"] for row in read_log_rows("runs")) == 1


def test_an_ab_test_waits_for_the_sanitizer_which_waits_for_the_budget(spec_path):
    program, deployer = iodc.Program(spec_path), create_deployer(spec_path)
    state_directory = deployer.state_directory
    program.run(b"shift")  # It has undefined behavior.
    target = ProgramTarget(deployer.builder, deployer.settings, state_directory.list_inputs())
    target.check_outputs(Combination(AVX2))
    with closing(deployer.open_context(None)) as context:
        context.report_trial(TrialResult("t", "", AVX2, {}, Verdict.INCONCLUSIVE))
    ab_test = background_tuner.AbTest(AVX2, {})
    background_tuner.TunerState(ab_test=ab_test).write_file(state_directory)

    run_background_tuner(state_directory)
    assert background_tuner.TunerState.read_file(state_directory).ab_test == ab_test
    assert [build.choices for build in state_directory.read_state().builds] == [{}, {}]
    run_background_tuner(state_directory, balance_seconds=60)
    assert "main.c" in read_log_rows("events", kind="baseline_only")[0]["detail"]
    assert [build.choices for build in state_directory.read_state().builds] == [{}]
