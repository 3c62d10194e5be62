"""Transient host faults, which must not quarantine a winner."""

import os
import shutil
import subprocess
import sys
import time

import pytest

from iodc_spark.driver import local
from iodc_spark.model.combination import Combination
from iodc_spark.model.log_schema import TrialRow
from iodc_spark.store.log import ParquetLog
from iodc_spark.toolchain.build_cache import BuildCache
from tests.faults.drivers import assert_correct_sum, override_settings
from tests.faults.kernels import (
    NATIVE,
    count_tuned_records,
    create_kernel,
    has_correct_results,
    read_event_details,
)
from tests.store import rows
from tests.support import get_host, read_log_rows, wait_until, write_promotion

TRANSIENT_COMPILER_FAULTS = {
    "scratch deleted": 'rm -rf "$TMPDIR"',
    "sources deleted": "rm -f ./*.c",
    "disk full": 'echo "No space left on device" >&2; exit 1',
    "killed": "kill -KILL $$",
    "terminated": "kill -TERM $$",
    "crashed": "kill -SEGV $$",
}


@pytest.mark.parametrize("fault", TRANSIENT_COMPILER_FAULTS)
def test_a_winner_is_built_later_in_the_same_run(
    fault, store, faulty_compiler, tmp_path, monkeypatch
):
    if fault == "scratch deleted":
        monkeypatch.setenv("IODC_SCRATCH", str(tmp_path / "scratch"))
    kernel = create_kernel(spin_count=300 + list(TRANSIENT_COMPILER_FAULTS).index(fault))
    write_promotion(store, kernel, NATIVE)
    fault_marker = tmp_path / "fired"
    commands = TRANSIENT_COMPILER_FAULTS[fault]
    faulty_compiler.set_fault(
        f"if [ ! -e {fault_marker} ]; then touch {fault_marker}; {commands}; fi"
    )
    assert wait_until(lambda: has_correct_results(kernel, 1000) and count_tuned_records())
    assert fault_marker.exists()
    assert not read_event_details("quarantine") + read_event_details("demotion")


def test_a_failing_compiler_is_not_called_for_every_batch(
    store, faulty_compiler, tmp_path, monkeypatch
):
    kernel = create_kernel(spin_count=310)
    write_promotion(store, kernel, NATIVE)
    faulty_compiler.set_fault(f"echo >> {tmp_path / 'calls'}; kill -KILL $$")
    monkeypatch.setattr("iodc_spark.worker.session._FIRST_RETRY_SECONDS", 900)
    assert all(has_correct_results(kernel, 1000) for _ in range(5))
    assert (tmp_path / "calls").read_text() == "\n"


def test_a_cache_entry_with_a_missing_file_is_rebuilt(tmp_path):
    def write_library(entry):
        (entry / "kernel.so").write_text("code")

    cache = BuildCache(tmp_path, 1 << 20)
    (cache.get_or_create("key", write_library) / "kernel.so").unlink()
    assert (cache.get_or_create("key", write_library) / "kernel.so").read_text() == "code"


def test_a_build_survives_the_deletion_of_its_scratch_directory(tmp_path):
    entries = []

    def write_library(entry):
        entries.append(entry)
        if len(entries) == 1:
            shutil.rmtree(tmp_path / "scratch")
        (entry / "kernel.so").write_text("code")

    entry = BuildCache(tmp_path / "scratch", 1 << 20).get_or_create("key", write_library)
    assert (entry / "kernel.so").read_text() == "code"


@pytest.mark.slow
def test_a_stalled_host_does_not_quarantine_a_winner(store):
    # Only this process stalls, as when its container is frozen; a replay does not.
    stall_code = """extern char *program_invocation_short_name;
        if (x == 15000 && strcmp(program_invocation_short_name, "replay")) for (;;) pause();"""
    kernel = create_kernel(tuned_code=stall_code, spin_count=100)
    write_promotion(store, kernel, NATIVE)
    assert has_correct_results(kernel, 10)
    assert has_correct_results(kernel, 20_000)
    assert "but it did when it was replayed" in read_event_details("warning")
    assert not read_event_details("quarantine")


def test_a_short_job_does_not_compile_a_winner_that_it_cannot_amortize(spark, store):
    def run_job(spin_count, compile_seconds):
        kernel = create_kernel(spin_count=spin_count, tuned_spin_count=1000)
        columns = {"kernel_key": kernel.spec.key, "host_class": get_host().id}
        trial = rows.make_trial_row(NATIVE, 10.0, compile_seconds=compile_seconds, **columns)
        ParquetLog(str(store)).append_rows(TrialRow, [trial])
        write_promotion(store, kernel, NATIVE, speedup=10.0)
        with override_settings(spark, frozen=True):
            assert_correct_sum(spark, kernel, 10_000)
        return count_tuned_records()

    assert run_job(20_000, compile_seconds=1000.0) == 0
    assert run_job(20_001, compile_seconds=0.01) > 0


def test_savings_under_cpu_contention_are_cpu_time(store):
    kernel, row_count = create_kernel(spin_count=40_000, tuned_spin_count=10_000), 20_000
    write_promotion(store, kernel, NATIVE, speedup=4.0)
    assert has_correct_results(kernel, 1000)
    local.close_runs()
    earlier_ids = {row["id"] for row in read_log_rows("runs")}
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cpus)})
    busy_processes = [
        subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(3)
    ]
    try:
        start_seconds = time.thread_time()
        assert has_correct_results(kernel, row_count)
        cpu_seconds = time.thread_time() - start_seconds
    finally:
        os.sched_setaffinity(0, cpus)
        for process in busy_processes:
            process.kill()
            process.wait()
    winner_rows = read_log_rows("runs", combination_id=Combination(NATIVE).id)
    saved_seconds = sum(row["saved_seconds"] for row in winner_rows if row["id"] not in earlier_ids)
    # A speedup of 4 saves 3 times the kernel's CPU time. In wall time it would be 12.
    assert 0 < saved_seconds < 6 * cpu_seconds
