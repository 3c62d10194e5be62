"""Faults on real executors, with task retries enabled. The tests share one `local-cluster`."""

import os
import signal
import threading
import time

import pytest

from iodc_spark.spark.application import end_application
from tests.faults.drivers import (
    DriverProcess,
    JobFailedError,
    assert_correct_sum,
    find_processes,
    map_range,
    run_sum_job,
    sum_results,
)
from tests.faults.kernels import (
    BUILD_FAULTS,
    COMPILER_FAULTS,
    LARGE_BUDGET,
    NATIVE,
    count_tuned_records,
    create_kernel,
    get_expected_sum,
    read_event_details,
)
from tests.support import read_log_rows, wait_until, write_promotion

slow = pytest.mark.slow
# The random strategy builds each candidate with GCC, so its wrapper can block a trial.
HUNG_TRIAL_SETTINGS = LARGE_BUDGET | {"strategy": "random", "compile_timeout": "5min"}


def run_until_verdict(local_cluster, kernel, verdict, **settings):
    """Repeats a job until a trial with `verdict` is logged, and returns that trial."""
    for _ in range(10):
        job = kernel.expect(10**9)
        local_cluster.run_job(assert_correct_sum, job, 20_000, **LARGE_BUDGET, **settings)
        if trials := read_log_rows("trials", verdict=verdict):
            return trials[0]
    raise AssertionError(read_log_rows("trials"))


def find_trial_processes(process_marker):
    """Returns the command lines of running compilers, replays and their watchdogs."""
    fragments = "sleep 987", "wrapped-cc", "/replay ", "kill -9 0"
    return [
        command_line
        for command_line in find_processes(process_marker).values()
        if any(part in command_line for part in fragments)
    ]


def assert_no_trial_processes(process_marker):
    have_exited = wait_until(lambda: not find_trial_processes(process_marker))
    assert have_exited, find_trial_processes(process_marker)


def wait_for_hung_trial(process_marker):
    """Returns whether a compiler blocks in the injected `sleep` within 120 s."""
    return wait_until(lambda: "sleep 987" in "\n".join(find_trial_processes(process_marker)), 120)


@pytest.mark.parametrize("fault", [pytest.param(name, marks=slow) for name in BUILD_FAULTS])
def test_a_faulty_candidate_fails_no_task(local_cluster, fault):
    code, verdict, expected_detail = BUILD_FAULTS[fault]
    kernel = create_kernel(tuned_code=code, spin_count=100_000)
    trial = run_until_verdict(local_cluster, kernel, verdict)
    assert expected_detail in trial["detail"]
    assert not count_tuned_records()
    assert "again" not in read_event_details("warning")  # No task was retried.


@pytest.mark.parametrize("fault", [pytest.param(name, marks=slow) for name in COMPILER_FAULTS])
def test_a_faulty_compiler_leaves_no_process_running(local_cluster, faulty_compiler, fault):
    commands, verdict, expected_detail = COMPILER_FAULTS[fault]
    faulty_compiler.set_fault(commands)
    settings = {"strategy": "random", "compile_timeout": "2s"}
    kernel = create_kernel(spin_count=100_000)
    trial = run_until_verdict(local_cluster, kernel, verdict, **settings)
    assert expected_detail in trial["detail"]
    assert_no_trial_processes(local_cluster.process_marker)


def test_a_hung_compile_is_stopped_at_its_reservation(local_cluster, faulty_compiler):
    faulty_compiler.set_fault("sleep 987")
    settings = {"strategy": "random", "compile_timeout": "1h"}
    kernel = create_kernel(spin_count=100_001)
    trial = run_until_verdict(local_cluster, kernel, "stopped", **settings)
    assert "reserved" in trial["detail"]
    assert not read_event_details("quarantine")
    assert_no_trial_processes(local_cluster.process_marker)


@pytest.mark.parametrize("fault", ["crashes", pytest.param("hangs", marks=slow)])
def test_a_winner_that_faults_on_one_record_fails_no_task(local_cluster, store, fault):
    code, _, expected_detail = BUILD_FAULTS[fault]
    faulty_kernel = create_kernel(tuned_code=f"if (x == 25000) {{ {code} }}")
    write_promotion(store, faulty_kernel, NATIVE, host_class=local_cluster.host_class)
    local_cluster.run_job(assert_correct_sum, faulty_kernel, 60_000, frozen=True)
    assert expected_detail in read_event_details("quarantine")
    assert count_tuned_records()
    assert "again" not in read_event_details("warning")


@pytest.mark.parametrize("port", [0, pytest.param("none", marks=slow)])
def test_a_mismatch_after_rows_were_emitted_fails_the_job_despite_retries(
    local_cluster, store, port
):
    wrong_kernel = create_kernel(
        tuned_code="if (x >= 10000) return x;", spin_count=40_000 + len(str(port))
    )
    winner = write_promotion(store, wrong_kernel, NATIVE, host_class=local_cluster.host_class)
    settings = {"frozen": True, "listener_port": port}
    local_cluster.run_job(assert_correct_sum, wrong_kernel, 2000, **settings)
    local_cluster.run_job(end_application)
    (earlier_run_id,) = {row["run_id"] for row in read_log_rows("runs", combination_id=winner.id)}

    with pytest.raises(JobFailedError, match="disagreed with the baseline") as failure:
        local_cluster.run_job(run_sum_job, wrong_kernel, 200_000, 1, **settings)
    assert earlier_run_id in str(failure.value)
    local_cluster.run_job(assert_correct_sum, wrong_kernel, 20_000, **settings)
    assert "mismatch" in read_event_details("quarantine")
    assert port == "none" or earlier_run_id in read_event_details("wrong_result")


def test_a_task_whose_winner_kills_the_worker_is_retried_on_the_baseline(local_cluster, store):
    fatal_kernel = create_kernel(tuned_code="if (x == 25000) raise(SIGKILL);")
    write_promotion(store, fatal_kernel, NATIVE, host_class=local_cluster.host_class)
    local_cluster.run_job(assert_correct_sum, fatal_kernel, 60_000, frozen=True)
    assert "such tasks run the baseline" in read_event_details("warning")


def test_a_kernel_crash_reports_the_partition_and_row(local_cluster):
    crashing_kernel = create_kernel(common_code="if (x == 42345) *(volatile int *)8 = 1;")
    expected_message = r"kernel f crashed with SIGSEGV.* at \S+c:\d+, on row 12345 of partition 1"
    with pytest.raises(JobFailedError, match=expected_message):
        local_cluster.run_job(run_sum_job, crashing_kernel, 60_000)


def test_a_cancelled_job_leaves_nothing_running(local_cluster, faulty_compiler, tmp_path):
    faulty_compiler.set_fault("sleep 987")

    def run_cancellable_job(spark, kernel):
        def cancel_on_request():
            while not (tmp_path / "now").exists():
                time.sleep(0.05)
            spark.sparkContext.cancelAllJobs()

        threading.Thread(target=cancel_on_request).start()
        return sum_results(map_range(spark, kernel, 10**8))

    # Spark may only close the worker's socket; the current trial then runs to `compile_timeout`.
    local_cluster.submit_job(
        run_cancellable_job,
        create_kernel(spin_count=100_000),
        **HUNG_TRIAL_SETTINGS | {"compile_timeout": "5s"},
    )
    is_trial_hung = wait_for_hung_trial(local_cluster.process_marker)
    (tmp_path / "now").touch()
    with pytest.raises(JobFailedError, match="cancelled"):
        local_cluster.wait_for_result()
    assert is_trial_hung
    assert_no_trial_processes(local_cluster.process_marker)
    assert read_log_rows("runs")
    local_cluster.run_job(assert_correct_sum, create_kernel(spin_count=100_000), 100)


@slow
def test_a_killed_executors_task_is_retried_on_the_baseline(local_cluster, faulty_compiler):
    faulty_compiler.set_fault("sleep 987")
    local_cluster.submit_job(
        run_sum_job, create_kernel(spin_count=100_000).expect(10**9), 100_000, **HUNG_TRIAL_SETTINGS
    )
    is_trial_hung = wait_for_hung_trial(local_cluster.process_marker)
    faulty_compiler.clear_fault()
    for pid, command_line in find_processes(local_cluster.process_marker).items():
        if "CoarseGrainedExecutorBackend" in command_line:
            os.kill(pid, signal.SIGKILL)
    assert local_cluster.wait_for_result() == get_expected_sum(100_000)
    assert is_trial_hung
    assert "such tasks run the baseline" in read_event_details("warning")
    assert_no_trial_processes(local_cluster.process_marker)


# Must be the last test on the shared cluster, since Spark lets the worker finish its batch
# after the job has ended.
def test_limit_leaves_nothing_running(local_cluster, faulty_compiler):
    faulty_compiler.set_fault("sleep 987")

    def collect_first_rows(spark, kernel):
        return [row.y for row in map_range(spark, kernel, 10**8).limit(3).collect()]

    settings = HUNG_TRIAL_SETTINGS | {"compile_timeout": "3s"}
    kernel = create_kernel(spin_count=100_000)
    assert local_cluster.run_job(collect_first_rows, kernel, **settings) == [1, 3, 5]
    assert_no_trial_processes(local_cluster.process_marker)
    assert read_log_rows("runs")


@slow
def test_a_killed_driver_leaves_no_process_running(faulty_compiler, process_marker):
    faulty_compiler.set_fault("sleep 987")
    with DriverProcess("local-cluster[1,1,1024]") as driver:
        driver.submit_job(
            run_sum_job,
            create_kernel(spin_count=100_000),
            10**8,
            **HUNG_TRIAL_SETTINGS,
            flush_interval="200ms",
        )
        assert wait_for_hung_trial(process_marker)
        assert wait_until(lambda: read_log_rows("runs"))
        driver.process.kill()

    def find_remaining_processes():  # multiprocessing's resource tracker lives as long as pytest.
        return [
            command_line
            for command_line in find_processes(process_marker).values()
            if "resource_tracker" not in command_line
        ]

    assert wait_until(lambda: not find_remaining_processes(), 60), find_remaining_processes()
    assert read_log_rows("events", kind="space")
