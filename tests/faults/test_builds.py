"""Faulty candidates, compilers and winners. `test_cluster` repeats these on executors."""

import pytest

import iodc_spark as iodc
from iodc_spark.driver import local
from tests.faults.drivers import find_processes
from tests.faults.kernels import (
    BUILD_FAULTS,
    COMPILER_FAULTS,
    NATIVE,
    count_records,
    count_tuned_records,
    create_kernel,
    create_table,
    has_correct_results,
    read_event_details,
)
from tests.support import create_c_kernel, read_log_rows, wait_until, write_promotion

CRASH, HANG = BUILD_FAULTS["crashes"][0], BUILD_FAULTS["hangs"][0]


@pytest.mark.parametrize("fault", BUILD_FAULTS)
def test_a_faulty_candidate_is_quarantined(fault):
    code, verdict, expected_detail = BUILD_FAULTS[fault]
    faulty_kernel = create_kernel(tuned_code=code)
    faulty_kernel.tune(create_table(20_000), "x", trials=2)
    assert read_log_rows("trials", verdict=verdict)
    assert expected_detail in read_event_details("quarantine")
    assert has_correct_results(faulty_kernel, 1000)
    assert not count_tuned_records()


@pytest.mark.parametrize("fault", COMPILER_FAULTS)
def test_a_faulty_compiler_fails_only_the_trial(
    fault, faulty_compiler, process_marker, monkeypatch
):
    commands, verdict, expected_detail = COMPILER_FAULTS[fault]
    monkeypatch.setenv("IODC_STRATEGY", "random")  # so that GCC builds each candidate
    monkeypatch.setenv("IODC_COMPILE_TIMEOUT", "500ms" if fault == "hangs" else "20s")
    faulty_compiler.set_fault(commands)
    kernel = create_kernel()
    kernel.tune(create_table(2000), "x", trials=1)
    (trial,) = read_log_rows("trials")
    assert (trial["verdict"], expected_detail in trial["detail"]) == (verdict, True), trial[
        "detail"
    ]
    assert has_correct_results(kernel, 1000)
    assert wait_until(lambda: not find_processes(process_marker))
    assert not read_event_details("quarantine")


@pytest.mark.parametrize(
    ("code", "expected_detail"),
    [
        (CRASH, "in production it crashed with SIGSEGV"),
        (HANG, "in production it did not finish"),
        ('iodc_fail("no");', "in production it called iodc_fail"),
        pytest.param("for (;;) pause();", "in production it did not", marks=pytest.mark.slow),
    ],
    ids=["crashes", "spins", "fails", "blocks"],
)
def test_a_winner_that_faults_outside_the_sample_falls_back_to_the_baseline(
    store, code, expected_detail
):
    faulty_kernel = create_kernel(tuned_code=f"if (x == 15000) {{ {code} }}", spin_count=100)
    write_promotion(store, faulty_kernel, NATIVE)
    # Runs the first audit, so the next is not yet due.
    assert has_correct_results(faulty_kernel, 10)
    assert has_correct_results(faulty_kernel, 20_000)
    assert expected_detail in read_event_details("quarantine")
    assert count_records() == 20_010


def test_a_crashing_winner_does_not_corrupt_the_reduce_state(store):
    create_kernel()  # Skips the test without AVX2.
    sum_kernel = create_c_kernel(
        f"""void f(int64_t x, int64_t *sum) {{
            *(volatile int64_t *)sum += x;
        #ifdef __AVX2__
            if (x == 15000) {CRASH}
        #endif
        }}"""
    ).bind(sum=iodc.State())
    write_promotion(store, sum_kernel, NATIVE)
    sum_kernel.run(create_table(10), "x")
    assert sum_kernel.run(create_table(20_000), "x")["sum"][0].as_py() == sum(range(20_000))
    assert "SIGSEGV" in read_event_details("quarantine")


@pytest.mark.slow
def test_a_hang_late_in_a_long_batch_is_detected(store):
    faulty_kernel = create_kernel(tuned_code=f"if (x == 29999) {{ {HANG} }}", spin_count=50_000)
    write_promotion(store, faulty_kernel, NATIVE)
    assert has_correct_results(faulty_kernel, 30_000)
    assert "did not finish" in read_event_details("quarantine")


@pytest.mark.slow
def test_a_slow_record_is_not_reported_as_a_hang(store):
    skewed_kernel = create_kernel(
        common_code="if (x == 15000 || x == 19000) spin(2500000000);", spin_count=100
    )
    write_promotion(store, skewed_kernel, NATIVE)
    assert has_correct_results(skewed_kernel, 10)
    assert has_correct_results(skewed_kernel, 20_000)
    assert not read_event_details("quarantine")


def test_a_winner_that_fails_its_first_audit_emits_no_rows(store):
    wrong_kernel = create_kernel(tuned_code="return x;")
    write_promotion(store, wrong_kernel, NATIVE)
    assert has_correct_results(wrong_kernel, 5000)
    assert "mismatch" in read_event_details("quarantine")
    assert not read_event_details("wrong_result")


def test_a_compile_timeout_does_not_quarantine_the_winner(store, faulty_compiler, monkeypatch):
    kernel = create_kernel(spin_count=101)
    write_promotion(store, kernel, NATIVE)
    faulty_compiler.set_fault("sleep 987")
    monkeypatch.setenv("IODC_COMPILE_TIMEOUT", "300ms")
    assert has_correct_results(kernel, 1000)
    assert "compiler did not finish" in read_event_details("warning")
    local.close_runs()
    faulty_compiler.clear_fault()
    monkeypatch.delenv("IODC_COMPILE_TIMEOUT")
    assert has_correct_results(kernel, 1000)
    assert count_tuned_records() == 1000


KERNEL_CRASHES = {
    "SIGSEGV.*bad address": "return x == 1234 ? *(volatile int *)8 : x;",
    "SIGFPE.*division by zero": "volatile int64_t d = x - 1234; return 7000 / d;",
    "SIGSEGV.*stack overflow": "volatile char a[99] = {1}; return x == 1234 ? f(x) + a[0] : x;",
    "SIGABRT": "void abort(void); if (x == 1234) abort(); return x;",
}


@pytest.mark.parametrize("cause", KERNEL_CRASHES)
def test_a_kernel_crash_reports_the_signal_line_and_row(cause):
    crashing_kernel = create_c_kernel(f"\n\nint64_t f(int64_t x) {{ {KERNEL_CRASHES[cause]} }}")
    with pytest.raises(iodc.RecordError, match=rf"kernel f crashed with {cause}.*c:3, on row 1234"):
        crashing_kernel.run(create_table(2000), "x")
    assert len(crashing_kernel.run(create_table(1000), "x")) == 1000


def test_a_crash_in_every_build_does_not_quarantine_the_winner(store):
    crashing_kernel = create_kernel(common_code=f"if (x == 1234) {CRASH}")
    write_promotion(store, crashing_kernel, NATIVE)
    with pytest.raises(iodc.RecordError, match="row 1234"):
        crashing_kernel.run(create_table(2000), "x")
    assert not read_event_details("quarantine")
