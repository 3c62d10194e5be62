"""Only production runs have side effects."""

import ctypes
import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

import iodc_spark as iodc
from iodc_spark.model.messages import TrialRequest
from iodc_spark.spark.application import end_application
from iodc_spark.worker.tuning.trial_runner import run_trial
from tests.programs.support import (
    AVX2,
    FILE_ARGV,
    IODC_COMMAND,
    create_deployer,
    create_program_target,
    run_background_tuner,
    wait_for_tuner,
    write_inputs,
    write_spec,
)
from tests.support import read_log_rows, require_cpu_features, wait_until, write_promotion

SOURCE = (Path(__file__).parent / "effects.c").read_text()
pytestmark = require_cpu_features("avx2", "bmi2", "fma")


@pytest.fixture
def spec_path(tmp_path):
    return write_spec(tmp_path / "program", SOURCE)


def count_messages(receive):
    count = 0
    with suppress(BlockingIOError):
        while receive():
            count += 1
    return count


@contextmanager
def observe_effect(effect, directory):
    """Yields the target of `effect`, and a function that counts its occurrences."""
    path = directory / "target"
    with ExitStack() as stack:
        match effect:
            case "unix" | "pair" | "udp":
                family = socket.AF_INET if effect == "udp" else socket.AF_UNIX
                server = stack.enter_context(socket.socket(family, socket.SOCK_DGRAM))
                server.bind(("127.0.0.1", 0) if effect == "udp" else str(path))
                server.setblocking(False)
                effect_target = server.getsockname()[1] if effect == "udp" else path
                yield effect_target, lambda: count_messages(lambda: server.recv(1))
            case "signal":
                received = []
                previous_handler = signal.signal(signal.SIGUSR1, lambda *_: received.append(1))
                stack.callback(signal.signal, signal.SIGUSR1, previous_handler)
                yield os.getpid(), lambda: len(received)
            case "priority":
                child = stack.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
                initial_value = psutil.Process(child.pid).nice()
                yield child.pid, lambda: psutil.Process(child.pid).nice() != initial_value
            case "queue":
                libc, no_wait = ctypes.CDLL(None), 0o4000
                queue, buffer = libc.msgget(0, 0o600), ctypes.create_string_buffer(16)
                stack.callback(libc.msgctl, queue, 0, None)
                yield queue, lambda: libc.msgrcv(queue, buffer, 1, 0, no_wait) == 1
            case "read":
                os.mkfifo(path)
                pipe = stack.enter_context(path.open("r+b", buffering=0))
                pipe.write(b"x")
                yield path, lambda: not select.select([pipe], [], [], 0)[0]
            case _:
                path.touch()
                initial_value = path.stat().st_ctime_ns
                yield path, lambda: not path.exists() or path.stat().st_ctime_ns != initial_value


@pytest.mark.parametrize(
    "effect",
    [
        "unix",
        "pair",
        "udp",
        "signal",
        "priority",
        "queue",
        "read",
        "append",
        "chmod",
        "utime",
        "unlink",
    ],
)
def test_a_replay_has_no_side_effect_and_a_production_run_does(spec_path, tmp_path_factory, effect):
    with observe_effect(effect, tmp_path_factory.mktemp("s")) as (effect_target, count_effects):
        target = create_program_target(spec_path, text := f"{effect} {effect_target}")
        assert target.get_reference(target.inputs[0]).status == 0
        assert count_effects() == 0
        assert iodc.Program(spec_path).run(text.encode()).output == b"done\n"
        assert count_effects() == 1


def test_training_timing_and_the_sanitizer_send_no_message(spec_path, tmp_path):
    with observe_effect("udp", tmp_path) as (port, count_effects):
        target = create_program_target(spec_path, f"udp {port}")
        target.round_count = 1
        assert (
            run_trial(target, TrialRequest("", {"gcc:profile": "on", **AVX2}, {})).verdict
            == "timed"
        )
        target.run_sanitizer(target.inputs)
        assert count_effects() == 0


@pytest.mark.slow
def test_a_hundred_runs_send_a_hundred_messages(tmp_path):
    spec_path = write_spec(tmp_path, SOURCE, expected_runs=100_000)
    program, state_directory = iodc.Program(spec_path), create_deployer(spec_path).state_directory
    with observe_effect("udp", tmp_path) as (port, count_effects):
        for _ in range(100):
            program.run(f"udp {port}".encode(), check=True)
        run_background_tuner(state_directory, balance_seconds=6)
        assert read_log_rows("trials")
        assert count_effects() == 100


def test_a_trial_may_use_pipes_signals_and_metadata_inside_the_sandbox(tmp_path):
    script = (
        'sleep 60 & kill $!; mkfifo pipe; echo a > pipe & cat pipe | gzip > "$2.gz";'
        ' chmod 600 "$1"; gunzip "$2.gz"; head -c 1 /dev/urandom > /dev/null;'
        ' "$3" < "$1" >> "$2"; cat "$2" >&2'
    )
    (tmp_path / "script.sh").write_text(script)
    run = ["sh", "-e", "{sources}/script.sh", *FILE_ARGV[1:], FILE_ARGV[0]]
    target = create_program_target(write_spec(tmp_path, SOURCE, sources=["*.*"], run=run), "none 0")
    reference = target.get_reference(target.inputs[0])
    assert (reference.status, reference.stderr) == (0, "a\ndone")


@pytest.mark.parametrize("effect", ["udp", pytest.param("append", marks=pytest.mark.slow)])
def test_the_retry_after_a_crash_repeats_no_side_effect(spec_path, store, tmp_path, effect):
    write_promotion(store, create_deployer(spec_path).program, AVX2, speedup=5)
    program, state_directory = iodc.Program(spec_path), create_deployer(spec_path).state_directory
    program.run(b"none 0")
    run_background_tuner(state_directory)
    with observe_effect(effect, tmp_path) as (effect_target, count_effects):
        count_bytes = count_effects if effect == "udp" else lambda: effect_target.stat().st_size
        assert program.run(f"{effect} {effect_target} abort".encode()).returncode == -signal.SIGABRT
        # The baseline aborts too.
        assert not state_directory.read_state().builds[1].crash_marker.exists()
        assert program.run(f"{effect} {effect_target} crash".encode()).returncode == -signal.SIGSEGV
        wait_for_tuner(state_directory)
        assert count_bytes() == 2
    assert "SIGSEGV" in read_log_rows("events", kind="quarantine")[0]["detail"]


@pytest.mark.slow
def test_a_failing_row_sends_its_message_once(spark, spec_path, store, tmp_path):
    write_promotion(store, create_deployer(spec_path).program, AVX2)
    with observe_effect("udp", tmp_path) as (port, count_effects):
        rows = spark.createDataFrame([(f"udp {port}",), (f"udp {port} abort",)], "text string")
        with pytest.raises(Exception, match="SIGABRT on row 1"):
            iodc.Program(spec_path).map(rows.coalesce(1), "text").collect()
        end_application(spark)
        assert count_effects() == 2


WITHOUT_LANDLOCK = r"""
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <unistd.h>
int main(int argc, char **argv) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, 444, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}) ||
           execv(argv[1], argv + 1);
}
"""


def test_no_trial_runs_on_a_kernel_without_landlock(spec_path, tmp_path):
    launcher = tmp_path / "without-landlock"
    subprocess.run(["gcc", "-xc", "-", "-o", launcher], input=WITHOUT_LANDLOCK.encode(), check=True)
    with observe_effect("append", tmp_path) as (effect_target, count_effects):
        command = [
            launcher,
            *IODC_COMMAND,
            "tune",
            spec_path,
            *write_inputs(tmp_path, f"append {effect_target}"),
        ]
        result = subprocess.run(command, capture_output=True, text=True)
        assert (result.returncode, count_effects()) == (1, 0)
    assert "Landlock is not available" in result.stderr


def test_a_killed_process_leaves_no_private_directory(tmp_path):
    script = """
import os, sys
from pathlib import Path
from iodc_spark.programs.directories import create_private_directory
with create_private_directory(Path(sys.argv[1])) as directory:
    (directory / "input").write_text("row")
    os.killpg(0, 9)
"""
    result = subprocess.run([sys.executable, "-c", script, tmp_path / "parent"], process_group=0)
    assert result.returncode == -signal.SIGKILL
    assert wait_until(lambda: not list((tmp_path / "parent").iterdir()))
