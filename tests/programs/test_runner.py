"""What `Program.run` keeps between runs is never stale, and never shared with another run."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import iodc_spark as iodc
from iodc_spark.programs import input_sampler
from iodc_spark.programs.invocation import Invocation
from iodc_spark.programs.state_directory import JournalEntry, StateDirectory
from iodc_spark.programs.state_snapshot import StateSnapshot
from tests.programs.support import create_deployer, write_spec
from tests.support import wait_until


@pytest.fixture
def shell_spec(tmp_path):
    """A program that runs its input as a shell script."""
    return write_spec(tmp_path / "shell", "int main(void) {}", run=["sh", "-s", "{program}"])


def load_program(spec_path):
    """Returns the program after its first run, and its state directory."""
    program = iodc.Program(spec_path)
    program.run()
    return program, create_deployer(spec_path).state_directory


def test_a_run_inherits_no_descriptor_ignored_signal_or_earlier_output(shell_spec):
    program = iodc.Program(shell_spec)
    with Path(os.devnull).open() as file:
        os.set_inheritable(file.fileno(), True)
        assert program.run(b"test -e /proc/self/fd/%d" % file.fileno()).returncode == 1
    assert program.run(b"kill -PIPE $$").returncode == -signal.SIGPIPE
    assert program.run(b"echo first >&2").stderr == b"first\n"
    assert program.run(b"echo second") == program.run(bytearray(b"echo second"))
    assert program.run(b"").stderr == b""


def test_descriptors_do_not_leak(shell_spec, tmp_path):
    program, _ = load_program(shell_spec)
    descriptors = set(Path("/proc/self/fd").iterdir())
    for _ in range(3):
        program.run(b"echo text >&2")
        with pytest.raises(FileNotFoundError):
            program.run(tmp_path / "absent")
        with pytest.raises(subprocess.TimeoutExpired):
            program.run(b"exec sleep 9", timeout=0)
    program.run()
    assert len(set(Path("/proc/self/fd").iterdir())) <= len(descriptors)


def test_forks_and_pickled_copies_use_their_own_descriptors(shell_spec):
    program, directory = load_program(shell_spec)

    def run_repeatedly(copy, text):
        for _ in range(20):
            assert copy.run(b"printf %s >&2" % text).stderr == text

    child = multiprocessing.get_context("fork").Process(target=run_repeatedly, args=(program, b"a"))
    child.start()
    run_repeatedly(program, b"b")
    child.join()
    assert child.exitcode == 0
    run_repeatedly(pickle.loads(pickle.dumps(program)), b"c")
    assert len(directory.take_journal()) == 61
    program.run()  # it must reopen the journal
    assert [entry.overhead_seconds > 0 for entry in directory.take_journal()] == [True]


def test_each_change_that_runs_depend_on_expires_a_snapshot(shell_spec):
    _, directory = load_program(shell_spec)
    state = directory.read_state()
    for change in [
        lambda: directory.write_state(state),
        lambda: directory.schedule_tuner(1000, 1000),
        lambda: directory.add_notice("a warning"),
        lambda: directory.mark_crashed(state.builds[0]),
        lambda: directory.trim_pool(0),
        directory.request_sample,
        Path(state.builds[0].path).unlink,
    ]:
        directory.take_sample_request()
        os.utime(directory.path, (1e9, 1e9))
        snapshot = StateSnapshot(directory, lambda: state)
        assert snapshot.is_current()
        change()
        assert not snapshot.is_current()


def test_a_full_pool_is_refreshed_only_on_request(shell_spec, monkeypatch):
    monkeypatch.setattr(input_sampler, "POOL_REFRESH_PROBABILITY", 0)
    monkeypatch.setattr(input_sampler, "_LAST_CHUNK_SECONDS", 10)
    program, directory = load_program(shell_spec)
    for index in range(1, 7):
        if index == 5:
            directory.request_sample()
        program.run(b"# %d" % index)
    pooled = [sample.path.read_bytes() for sample in directory.list_inputs()]
    assert pooled == [b"# 5", b"# 2", b"# 1"]


def test_large_inputs_and_short_runs_are_sampled_less_often():
    compute_probability = input_sampler.compute_refresh_probability
    assert compute_probability([1000] * 3, 60.0) == 1 / 16
    assert compute_probability([25 << 20] * 3, 0.1) < compute_probability([1000] * 3, 0.1) / 5
    assert compute_probability([1000] * 3, 0.01) == pytest.approx(
        compute_probability([1000] * 3, 0.1) / 10
    )


def test_the_journal_keeps_every_field_and_drops_a_truncated_line(tmp_path):
    directory = StateDirectory(tmp_path)
    journal = directory.open_journal()
    entry = JournalEntry({"a b": "c=d", "e": ""}, "f00d", 1.5, 0.25, 7, 0.125, True, "crash", 0.5)
    assert journal.append_entry(entry) == (0.25, False)
    assert journal.append_entry(entry) == (0.5, False)
    os.truncate(tmp_path / "journal", (tmp_path / "journal").stat().st_size - 30)
    journal.append_entry(entry)  # it joins the truncated line
    journal.append_entry(entry._replace(choices={}))
    journal.close()
    assert directory.take_journal() == [entry, entry._replace(choices={})]


def test_braces_other_than_placeholders_are_literal():
    invocation = Invocation(["{program}", "{{input}}", "${X}{0}{}", "-o{output}"])
    assert invocation.make_argv("p", "-{output}", "o") == ["p", "{./-{output}}", "${X}{0}{}", "-oo"]
    assert invocation.get_suffixes("a.tar.gz", "a.d/b") == (".gz", "")


def test_standard_streams_may_be_swapped():
    script = (
        "import os; from iodc_spark.system.spawn import spawn_process;"
        "os.waitpid(spawn_process(['sh', '-c', 'echo a; echo b >&2'], (0, 2, 1), None, True), 0)"
    )
    completed = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (completed.stdout, completed.stderr) == (b"b\n", b"a\n")


def test_a_killed_process_leaves_no_temporary_file(tmp_path):
    script = f"""
import os, pathlib
from iodc_spark.programs.directories import PrivateDirectories
directories = PrivateDirectories(pathlib.Path({str(tmp_path / "a parent")!r}))
with directories.create_directory():
    pass
with directories.create_directory() as path:
    (path / "input").touch()
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    assert wait_until(lambda: not any((tmp_path / "a parent").iterdir()))
