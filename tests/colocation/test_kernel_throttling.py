"""Kernels under the `flux` and `dmi` settings, and the pause file."""

import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pyarrow as pa
import pytest

import iodc_spark as iodc
from iodc_spark.model.settings import read_settings
from iodc_spark.system import subprocess_runner
from iodc_spark.worker.colocation.pause_file import PauseFileWriter, read_remaining_pause
from iodc_spark.worker.kernel_session import KernelSession
from iodc_spark.worker.session import TaskInfo
from iodc_spark.worker.task import KernelTask
from iodc_spark.worker.tuning.listener_client import ListenerClient
from tests.colocation.conftest import is_stopped
from tests.support import create_c_kernel, read_log_rows, wait_until

SOURCE = """
int64_t %s(int64_t x) {
    for (int i = 0; i < 20000; i++) x = (x * 31 + i) %% 1000003;
    return x;
}"""
TABLE = pa.table({"x": range(500)})


def make_kernel(name="f"):
    return create_c_kernel(SOURCE % name, name)


@pytest.fixture
def pause_path(tmp_path, monkeypatch):
    monkeypatch.setenv("IODC_FLUX_GATE", path := str(tmp_path / "pause"))
    return path


def test_kernel_waits_during_a_pause_and_logs_paused_seconds(pause_path, monkeypatch):
    kernel = make_kernel()
    with PauseFileWriter(pause_path) as writer, ThreadPoolExecutor() as pool:
        writer.pause_work(50)
        expected = kernel.run(TABLE, "x")  # without the `flux` setting
        monkeypatch.setenv("IODC_FLUX", "true")
        start, future = time.monotonic(), pool.submit(kernel.run, TABLE, "x")
        with pytest.raises(TimeoutError):
            future.result(1.5)
        writer.resume_work()
        assert future.result() == expected
        elapsed_seconds = time.monotonic() - start
    unpaused_row, row = read_log_rows("runs")[-2:]
    assert unpaused_row["paused_seconds"] == 0 < row["paused_seconds"]
    assert row["paused_seconds"] + row["task_seconds"] + row["tuning_seconds"] <= elapsed_seconds


def test_subprocess_is_paused_and_its_timeout_excludes_the_pause(pause_path, monkeypatch):
    monkeypatch.setenv("IODC_FLUX", "true")
    spec, supervisor_stopped = make_kernel().spec, []
    task = KernelTask(
        KernelSession("run", spec, read_settings(), ListenerClient(None)), spec, TaskInfo()
    )

    def find_stopped_children():
        return [c for c in psutil.Process().children() if c.name() == "sleep" and is_stopped(c)]

    def resume_after_timeout():
        (child,) = wait_until(find_stopped_children)
        time.sleep(1.2)
        supervisor_stopped.append(is_stopped(psutil.Process(os.getpgid(child.pid))))
        writer.resume_work()

    with PauseFileWriter(pause_path) as writer, task:
        writer.pause_work(50)
        (thread := threading.Thread(target=resume_after_timeout)).start()
        assert subprocess_runner.run_command(["sleep", "0.3"], timeout=1.1).returncode == 0
        thread.join()
        with pytest.raises(subprocess.TimeoutExpired):
            subprocess_runner.run_command(["sleep", "900"], timeout=0.05)
    assert supervisor_stopped == [False]  # it must be able to kill the child if the worker dies
    assert subprocess_runner.throttle.pause_process_group is None


def test_missing_invalid_or_stale_pause_file_causes_no_pause(pause_path):
    assert read_remaining_pause(pause_path) is None
    for text in ("", "text", "nan", "inf", "0", str(time.monotonic() + 3600)):
        Path(pause_path).write_text(text)
        assert not read_remaining_pause(pause_path)
    os.mkfifo(f"{pause_path}-pipe")
    assert read_remaining_pause(f"{pause_path}-pipe") is None


def test_pause_file_has_one_writer_and_overwrites_no_other_data(pause_path, tmp_path):
    with PauseFileWriter(pause_path), pytest.raises(iodc.ResourceError, match="another controller"):
        PauseFileWriter(pause_path).__enter__()
    (tmp_path / "notes").write_text("12 bytes of user data")
    (tmp_path / "link").symlink_to(tmp_path / "notes")
    for name, message in (("notes", "contains other data"), ("link", "cannot be opened")):
        with pytest.raises(iodc.ResourceError, match=message):
            PauseFileWriter(str(tmp_path / name)).__enter__()
    assert (tmp_path / "notes").read_text() == "12 bytes of user data"


def test_deleted_pause_file_is_recreated(pause_path):
    with PauseFileWriter(pause_path) as writer:
        Path(pause_path).unlink()
        writer.pause_work(50)
        assert read_remaining_pause(pause_path) > 0
        with pytest.raises(iodc.ResourceError, match="another controller"):
            PauseFileWriter(pause_path).__enter__()
        writer.resume_work()
        assert read_remaining_pause(pause_path) == 0
    assert not Path(pause_path).exists()


def test_pause_file_recreated_by_another_controller_is_not_modified(pause_path, caplog):
    first_writer = PauseFileWriter(pause_path).__enter__()
    Path(pause_path).unlink()
    with PauseFileWriter(pause_path):
        first_writer.pause_work(50)
        first_writer.__exit__()
        assert read_remaining_pause(pause_path) == 0
    assert "another controller holds its lock" in caplog.text


def test_corunning_kernels_populate_the_dmi_table(command, monkeypatch):
    monkeypatch.setenv("IODC_DMI", "true")
    kernels, table = [make_kernel("f"), make_kernel("g")], pa.table({"x": range(6_000)})
    for kernel in kernels:
        kernel.run(table, "x")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda kernel: kernel.run(table, "x"), kernels))
    corunner_sets = {
        corunners
        for row in read_log_rows("runs", kernel="f")
        for corunners, _ in row["corun_records"]
    }
    assert corunner_sets == {"", f"g@{kernels[1].spec.key[:8]}"}
    (best,) = [record for record in command.json("colocate") if record["schedule"] == "best"]
    assert best["jobs"] == " + ".join(f"{kernel.name}@{kernel.spec.key[:8]}" for kernel in kernels)
    assert best["runs"] == 1


@pytest.mark.slow
def test_spark_tasks_pause_and_continue_after_the_controller_is_killed(
    spark, pause_path, process_tracker, fake_service
):
    # The kernels do not slow this service, so by default flux would rarely pause them.
    probe_options = "--refill", 0.1, "--max-probe-interval", 0.5
    arguments = "--progress", fake_service.path, "--spark", *probe_options
    controller = process_tracker.start_iodc("flux", *arguments)
    assert wait_until(lambda: read_remaining_pause(pause_path))
    spark.conf.set("spark.iodc.flux", "true")
    spark.conf.set("spark.iodc.dmi", "true")
    kernel, ids = make_kernel(), spark.range(0, 40_000, numPartitions=2)
    results = kernel.map(ids, "id", into="y").orderBy("id")
    expected = kernel.run(pa.table({"x": range(40_000)}), "x").to_pylist()
    assert [row.y for row in results.collect()] == expected
    rows = [row for row in read_log_rows("runs") if row["app_id"]]
    assert sum(row["paused_seconds"] for row in rows) > 0
    assert sum(count for row in rows for _, count in row["corun_records"]) > 39_000
    assert wait_until(lambda: read_remaining_pause(pause_path))
    controller.kill()
    assert [row.y for row in kernel.map(ids, "id", into="y").orderBy("id").collect()] == expected
