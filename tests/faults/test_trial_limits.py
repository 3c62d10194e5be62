"""A trial's reservation, timeout and memory limit, on real compilers and real Spark."""

import resource
import time

import pytest

from iodc_spark.codegen import simd
from iodc_spark.model.messages import TrialRequest, Verdict
from iodc_spark.system import subprocess_runner
from iodc_spark.worker.tuning.trial_runner import run_trial
from tests.faults.drivers import find_processes
from tests.faults.kernels import NATIVE, create_kernel, create_table
from tests.support import create_c_kernel, create_kernel_target, get_host, wait_until

LANES = {"lanes": "8"}


def run_kernel_trial(kernel, choices, **request_fields):
    target, _ = create_kernel_target(kernel, create_table(2000), ["x"])
    target.builder.build_library()
    return run_trial(target, TrialRequest("request", choices, {}, **request_fields))


def test_a_hung_compiler_is_killed_when_the_reservation_is_spent(
    faulty_compiler, process_marker, monkeypatch
):
    monkeypatch.setenv("IODC_COMPILE_TIMEOUT", "1h")
    faulty_compiler.set_fault("sleep 987")
    trial = run_kernel_trial(
        create_kernel(spin_count=211), NATIVE, reserved_seconds=0.2, find_regions=True
    )
    assert (trial.verdict, trial.regions) == (Verdict.STOPPED, None)
    assert wait_until(lambda: not find_processes(process_marker))


def test_a_stopped_replay_is_not_reported_as_a_hang():
    hanging_kernel = create_kernel(tuned_code='for (;;) __asm__ volatile("");', spin_count=212)
    target, _ = create_kernel_target(hanging_kernel, create_table(2000), ["x"])
    assert run_trial(target, TrialRequest("first", NATIVE, {})).verdict == Verdict.TIMEOUT
    assert (
        run_trial(target, TrialRequest("again", NATIVE, {}, reserved_seconds=0.1)).verdict
        == Verdict.STOPPED
    )


def test_waiting_for_another_workers_build_ends_with_the_reservation():
    cache = get_host().cache
    with cache.acquire_lock("contended"), subprocess_runner.reserve_time(0.05):  # noqa: SIM117
        with pytest.raises(subprocess_runner.ReservationSpentError):
            cache.get_or_create("contended", pytest.fail)


@pytest.mark.parametrize(
    ("tuned_spin_count", "amortization_seconds", "verdict"),
    [(500, 1000.0, Verdict.TIMED), (500, 0.0, Verdict.STOPPED)],
)
def test_a_measured_speedup_extends_the_reservation_for_verification(
    tuned_spin_count, amortization_seconds, verdict
):
    tunable_kernel = create_kernel(spin_count=5000, tuned_spin_count=tuned_spin_count)
    target, _ = create_kernel_target(tunable_kernel, create_table(2000), ["x"])
    compare_results = target.checker.compare_results

    def compare_and_spend_reservation(*arguments):
        compare_results(*arguments)
        subprocess_runner.limits.deadline = subprocess_runner.read_clock()

    target.checker.compare_results = compare_and_spend_reservation
    request = TrialRequest(
        "request", NATIVE, {}, reserved_seconds=200.0, amortization_seconds=amortization_seconds
    )
    assert run_trial(target, request).verdict == verdict


def test_translation_is_limited_by_compile_timeout_and_the_reservation(monkeypatch):
    kernel = create_c_kernel("long f(long x) { return x * 213; }")
    monkeypatch.setattr(simd, "vectorize_kernel", lambda *arguments: time.sleep(987))
    assert run_kernel_trial(kernel, LANES, reserved_seconds=0.3).verdict == Verdict.STOPPED
    monkeypatch.setenv("IODC_COMPILE_TIMEOUT", "300ms")
    assert run_kernel_trial(kernel, LANES).verdict == Verdict.TIMEOUT


def test_translation_is_limited_by_trial_memory(monkeypatch):
    monkeypatch.setenv("IODC_TRIAL_MEMORY", "200m")
    monkeypatch.setattr(simd, "vectorize_kernel", lambda *arguments: bytearray(1 << 30))
    trial = run_kernel_trial(create_c_kernel("long f(long x) { return x * 214; }"), LANES)
    assert (trial.verdict, "trial_memory" in trial.detail) == (Verdict.RESOURCE, True)


def test_a_candidates_compiler_is_limited_by_trial_memory(monkeypatch):
    monkeypatch.setenv("IODC_TRIAL_MEMORY", "4m")
    trial = run_kernel_trial(create_kernel(spin_count=215), NATIVE)
    assert (trial.verdict, "exceeded trial_memory" in trial.detail) == (Verdict.RESOURCE, True)


def test_a_large_static_table_does_not_grow_the_worker(monkeypatch):
    monkeypatch.setenv("IODC_TRIAL_MEMORY", "300m")
    monkeypatch.setenv("IODC_COMPILE_TIMEOUT", "2s")
    kernel = create_c_kernel("static uint8_t lut[1 << 24] = {1};\nint f(long x) { return lut[x]; }")
    peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert run_kernel_trial(kernel, LANES).verdict != Verdict.REJECTED
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak_kib < 300 << 10
