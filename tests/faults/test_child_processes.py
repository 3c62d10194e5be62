"""Resource limits and output handling for compilers and forked children."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from iodc_spark.errors import CompileError, ReservationSpentError, ResourceError
from iodc_spark.system import subprocess_runner
from tests.support import wait_until


def test_stdout_keeps_its_bytes_and_stderr_has_no_surrogates(tmp_path):
    script = r"printf 'a\351\r\n\303\251\r'; printf '\351' >&2"
    completed = subprocess_runner.run_command(["sh", "-c", script], timeout=60)
    subprocess_runner.write_source(tmp_path / "copy", completed.stdout)
    assert (tmp_path / "copy").read_bytes() == b"a\xe9\r\n\xc3\xa9\r"
    assert json.dumps(completed.stderr) == '"\\ufffd"'


def test_a_forked_child_returns_its_result_or_its_exception():
    def raise_error():
        raise CompileError("line 3")

    assert subprocess_runner.run_forked(lambda: "x" * 3_000_000, timeout=60) == "x" * 3_000_000
    assert subprocess_runner.run_forked(os.getppid, timeout=60) == os.getpid()
    with pytest.raises(CompileError, match="line 3"):
        subprocess_runner.run_forked(raise_error, timeout=60)
    with pytest.raises(ResourceError, match="SIGKILL"):
        subprocess_runner.run_forked(lambda: os.kill(os.getpid(), signal.SIGKILL), timeout=60)


def test_the_timeout_and_memory_limit_apply_to_a_forked_child():
    with pytest.raises(subprocess.TimeoutExpired):
        subprocess_runner.run_forked(lambda: time.sleep(900), timeout=0.05)
    with subprocess_runner.limit_memory(64 << 20):
        assert subprocess_runner.run_forked(lambda: len(bytearray(8 << 20)), timeout=60) == 8 << 20
        with pytest.raises(MemoryError, match="trial_memory"):
            subprocess_runner.run_forked(lambda: len(bytearray(256 << 20)), timeout=60)


def test_a_spent_reservation_stops_any_child():
    with subprocess_runner.reserve_time(0.05):
        with pytest.raises(ReservationSpentError):
            subprocess_runner.run_command(["sleep", "900"], timeout=900)
        with pytest.raises(ReservationSpentError):
            subprocess_runner.run_forked(int, timeout=900)
    assert subprocess_runner.run_forked(int, timeout=60) == 0


def test_a_forked_child_dies_with_its_parent():
    script = """
import os, time
from iodc_spark.system.subprocess_runner import run_forked
run_forked(lambda: (print(os.getpid(), flush=True), time.sleep(900)), timeout=900)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    assert wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
