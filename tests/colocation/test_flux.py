"""`iodc flux` and `ProcessTrees`, on real processes."""

import os
import signal
import subprocess
import time

import psutil
import pytest

from iodc_spark.colocation.process_tree import ProcessTrees
from tests.colocation.conftest import has_exited, is_stopped
from tests.support import read_log_rows, wait_until

# Pauses of over 2 s, which a polling test cannot miss.
LONG_PAUSE_OPTIONS = "--refill", 1.2
PROCESS_TREE_SCRIPT = "sleep 901 & (setsid sleep 902 &); sh -c 'sleep 903; :' & wait"


@pytest.fixture
def start_flux(fake_service, process_tracker):
    def start_controller(*arguments, **options):
        path = fake_service.path
        return process_tracker.start_iodc("flux", "--progress", path, *arguments, **options)

    return start_controller


def are_all_running(processes):
    return not any(is_stopped(process) or has_exited(process) for process in processes)


def wait_until_stopped(processes):
    return wait_until(lambda: all(map(is_stopped, processes)))


def wait_until_running(processes):
    return wait_until(lambda: are_all_running(processes))


def test_interfering_command_is_throttled_and_logged(process_tracker, fake_service, start_flux):
    script = "echo out; read line; exit 7"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    env = os.environ | {"IODC_FLUSH_INTERVAL": "500ms"}
    arguments = "--name", "shop", "--window", 0.1, "--", "sh", "-c", script
    controller = start_flux(*arguments, env=env, **pipes)
    (fake_service.corunner,) = process_tracker.wait_for_descendants(controller, "sh")
    assert wait_until(
        lambda: [r for r in read_log_rows("sharing") if r["qos"] and r["ratio"] < 0.3], 60
    )
    stdout, stderr = controller.communicate("\n")
    assert (controller.returncode, stdout) == (7, "out\n")
    assert "shop kept about" in stderr
    rows = read_log_rows("sharing")
    assert {(r["kind"], r["service"], r["job"], r["target"]) for r in rows} == {
        ("flux", "shop", "sh", 0.95)
    }


def test_work_resumes_when_the_controller_is_killed(process_tracker, start_flux):
    """The whole process group is killed, as a shell job is. The tree includes a daemon."""
    controller = start_flux("--refill", 0.3, "sh", "-c", PROCESS_TREE_SCRIPT, process_group=0)
    descendants = process_tracker.wait_for_descendants(controller, "sleep", 3)
    descendants += process_tracker.wait_for_descendants(controller, "sh", 2)
    (watchdog,) = process_tracker.wait_for_descendants(controller, "python")
    assert wait_until_stopped(descendants)
    os.killpg(controller.pid, signal.SIGKILL)
    assert wait_until(lambda: has_exited(watchdog))
    assert are_all_running(descendants)


@pytest.mark.slow
def test_work_resumes_when_the_controller_is_suspended(process_tracker, start_flux):
    job = process_tracker.start_process("sleep", 900)
    controller = start_flux("--refill", 0.3, "--batch", job.pid)
    assert wait_until_stopped([job])
    controller.suspend()
    assert wait_until_running([job])
    controller.resume()
    assert wait_until_stopped([job])
    job.kill()
    assert controller.wait(20) == 0


def test_multiple_jobs_are_throttled_until_sigterm(process_tracker, start_flux):
    jobs = [process_tracker.start_process("sh", "-c", "sleep 900; :") for _ in range(2)]
    processes = [*jobs, *(process_tracker.wait_for_descendants(job, "sleep")[0] for job in jobs)]
    controller = start_flux(*LONG_PAUSE_OPTIONS, "--batch", jobs[0].pid, "--batch", jobs[1].pid)
    assert wait_until_stopped(processes)
    controller.terminate()
    assert controller.wait(20) == 0
    assert are_all_running(processes)


def test_sigterm_is_forwarded_to_the_command(process_tracker, start_flux):
    controller = start_flux("sleep", 900)
    process_tracker.wait_for_descendants(controller, "sleep")
    controller.terminate()
    assert controller.wait(20) == 128 + signal.SIGTERM


def test_work_is_unthrottled_while_the_service_is_idle(process_tracker, fake_service, start_flux):
    job = process_tracker.start_process("sleep", 900)
    controller = start_flux(*LONG_PAUSE_OPTIONS, "--patience", 0.5, "--batch", job.pid)
    assert wait_until_stopped([job])
    fake_service.is_idle = True
    assert "has not changed" in controller.stderr.readline()
    assert wait_until_running([job])
    for _ in range(20):
        assert not is_stopped(job)
        time.sleep(0.02)
    fake_service.is_idle = False
    assert wait_until_stopped([job])


def test_unwritable_store_causes_only_a_warning(start_flux):
    controller = start_flux("--store", "/dev/null/store", "sh", "-c", "sleep 0.3; exit 3")
    assert "cannot be written" in controller.communicate()[1]
    assert controller.returncode == 3


def test_process_tree_tracks_children_that_start_and_exit(process_tracker):
    script = "while read line; do sleep 900 & done"
    parent = process_tracker.start_process("sh", "-c", script, stdin=subprocess.PIPE, bufsize=0)
    unrelated = process_tracker.start_process("sleep", 900)
    trees = ProcessTrees([parent.pid], include_new_children=False)
    try:
        for child_count in (1, 2, 3):
            parent.stdin.write(b"\n")
            children = process_tracker.wait_for_descendants(parent, "sleep", child_count)
            trees.pause_work(60)
            assert wait_until_stopped([parent, *children])
            assert not is_stopped(unrelated)
            trees.resume_work()
        children[0].kill()
        parent.kill()
        assert wait_until(lambda: set(trees.refresh_members()) == set(children[1:]))
    finally:
        trees.close()


def test_externally_stopped_process_is_not_resumed(process_tracker):
    job = process_tracker.start_process("sleep", 900)
    job.suspend()
    assert wait_until_stopped([job])
    trees = ProcessTrees([job.pid], include_new_children=False)
    trees.pause_work(60)
    trees.close()
    assert is_stopped(job)


def test_killed_watchdog_is_restarted(process_tracker):
    job = process_tracker.start_process("sleep", 900)
    trees = ProcessTrees([job.pid], include_new_children=False)
    try:
        (watchdog := psutil.Process(trees._watchdog.pid)).kill()
        assert wait_until(lambda: has_exited(watchdog))
        trees.pause_work(0)
        assert wait_until_stopped([job])
        assert wait_until_running([job])
    finally:
        trees.close()


@pytest.mark.parametrize(
    ("arguments", "exit_status", "message"),
    [
        ([], 2, "Give some batch work"),
        (["--target", "95", "true"], 2, "0<x<1"),
        (["--target", "nan", "true"], 2, "not a number"),
        (["--max-probe-interval", "0", "true"], 2, "0.5<=x<=600"),
        (["--service", "1", "true"], 2, "exactly one service metric"),
        (["--batch", 2**22 + 1], 1, "There is no process"),
        (["--batch", os.getppid()], 1, "this command runs inside it"),
        (["no-such-program"], 127, "no-such-program cannot be run"),
        ([os.devnull], 126, "Permission denied"),
    ],
)
def test_invalid_arguments_are_rejected(command, fake_service, arguments, exit_status, message):
    result = command("flux", "--progress", fake_service.path, *arguments, status=exit_status)
    assert message in result.stderr


def test_command_is_not_started_if_the_metric_is_unreadable(command, tmp_path):
    arguments = "--progress", tmp_path / "typo", "touch", tmp_path / "ran"
    assert "typo cannot be read" in command("flux", *arguments, status=1).stderr
    assert not (tmp_path / "ran").exists()
