"""Restricted hosts: a read-only home, a noexec or broken scratch directory, a killed builder."""

import os
import signal
import time

import pytest

import iodc_spark as iodc
from iodc_spark.toolchain.build_cache import BuildCache, find_scratch_directory
from tests.faults.drivers import assert_correct_sum, find_processes, override_settings
from tests.faults.kernels import LARGE_BUDGET, count_records, create_kernel
from tests.faults.scripts import (
    JOB_SCRIPT,
    make_tmpfs_prefix,
    make_unnamed_user_prefix,
    start_script,
    wait_for_success,
)
from tests.support import read_log_rows, wait_until

UNSET_DIRECTORIES = dict.fromkeys(("IODC_SCRATCH", "XDG_CACHE_HOME", "XDG_STATE_HOME"))


def test_a_job_runs_as_an_unnamed_user_with_a_read_only_home(tmp_path):
    (home_directory := tmp_path / "home").mkdir(mode=0o555)
    no_user_name = dict.fromkeys(("USER", "LOGNAME", "LNAME", "USERNAME"))
    env = (
        UNSET_DIRECTORIES
        | no_user_name
        | {"HOME": home_directory, "TMPDIR": tmp_path, "IODC_STORE": None}
    )
    assert "Permission denied" in wait_for_success(start_script(*make_unnamed_user_prefix(), **env))
    assert list(tmp_path.glob("iodc-54321/builds/*/kernel.so"))


@pytest.mark.slow
def test_a_noexec_cache_directory_is_skipped(tmp_path):
    env = UNSET_DIRECTORIES | {"XDG_CACHE_HOME": tmp_path / "cache", "TMPDIR": tmp_path}
    job = start_script(*make_tmpfs_prefix(tmp_path / "cache", "noexec"), **env)
    assert wait_for_success(job) == ""
    assert list(tmp_path.glob("iodc-*/builds/*/kernel.so"))
    assert count_records() == 1000


def test_a_noexec_scratch_directory_is_rejected_with_the_setting_name(tmp_path):
    job = start_script(
        *make_tmpfs_prefix(tmp_path / "scratch", "noexec"), IODC_SCRATCH=tmp_path / "scratch"
    )
    assert "Set spark.iodc.scratch" in job.communicate()[1].splitlines()[-1]


def test_a_world_writable_scratch_directory_is_rejected(tmp_path):
    find_scratch_directory(str(tmp_path)).chmod(0o777)
    with pytest.raises(iodc.ResourceError, match="open to other users"):
        find_scratch_directory(str(tmp_path))


def test_a_broken_scratch_directory_fails_only_the_trials(spark, tmp_path):
    kernel = create_kernel(spin_count=100_000).expect(10**9)
    with override_settings(spark, scratch=tmp_path, **LARGE_BUDGET):
        scratch_directory = find_scratch_directory(str(tmp_path))
        for index in range(256):
            (scratch_directory / f"trial-{index:02x}.lock").mkdir()

        def find_failed_trials():
            assert_correct_sum(spark, kernel, 10_000)
            return read_log_rows("trials", verdict="resource")

        assert "Is a directory" in wait_until(find_failed_trials, 60)[0]["detail"]


def test_a_killed_builder_leaves_no_lock_child_or_partial_entry(tmp_path, process_marker):
    script = f"from tests.faults.scripts import hang_in_build; hang_in_build({str(tmp_path)!r})"
    with start_script(script=script) as builder:
        assert wait_until(lambda: "sleep 987 " in find_processes(process_marker).values())
        builder.send_signal(signal.SIGKILL)
    assert wait_until(lambda: not find_processes(process_marker))

    (stale_directory,) = tmp_path.glob("work-*")
    os.utime(stale_directory, (time.time() - 7200,) * 2)
    entry = BuildCache(tmp_path, 1 << 20).get_or_create(
        "key", lambda entry: (entry / "kernel.so").write_text("all")
    )
    assert (entry / "kernel.so").read_text() == "all"
    assert not stale_directory.exists()


@pytest.mark.slow
def test_a_deleted_scratch_directory_is_recreated(tmp_path):
    first_job = JOB_SCRIPT.replace("print(", "(").replace("2 * x", "x + x")
    delete_scratch = f"import shutil; shutil.rmtree({str(tmp_path / 'scratch')!r})"
    job = start_script(
        script=f"{first_job}\n{delete_scratch}{JOB_SCRIPT}",
        IODC_SCRATCH=tmp_path / "scratch",
    )
    assert wait_for_success(job) == ""
    assert count_records() == 2000
