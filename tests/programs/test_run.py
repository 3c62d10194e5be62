"""`iodc run` and `Program.run`: a production run behaves as the plain program does."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import iodc_spark as iodc
from iodc_spark.programs import input_sampler
from tests.programs.support import (
    FILE_ARGV,
    IODC_COMMAND,
    MAIN_SOURCE,
    create_deployer,
    run_cli_program,
    write_inputs,
    write_spec,
)
from tests.support import read_log_rows, wait_until


@pytest.mark.parametrize("argv", [["{program}"], FILE_ARGV])
def test_files_and_pipes_work_with_stdio_and_with_path_arguments(tmp_path, argv):
    spec_path, data = write_spec(tmp_path / "my program", run=argv), os.urandom(300_000)
    (input_path := tmp_path / "an input.bin").write_bytes(data)
    output_path = tmp_path / "-an output"
    assert run_cli_program(spec_path, input=data).stdout == data[::-1]
    assert (
        run_cli_program(
            spec_path, "--input", input_path, f"--output={output_path.name}", cwd=tmp_path
        ).returncode
        == 0
    )
    assert output_path.read_bytes() == data[::-1]
    assert (
        run_cli_program(spec_path, "-i", "/dev/stdin", "-o", "/dev/stdout", input=b"abc").stdout
        == b"cba"
    )
    state_directory = create_deployer(spec_path).state_directory
    assert data in [sample.path.read_bytes() for sample in state_directory.list_inputs()]
    assert not list(state_directory.temporary.iterdir())

    program = iodc.Program(spec_path)
    assert program.run(data).output == program.run(input_path).output == data[::-1]
    assert program.run(b"abc", output_path).output is None
    assert output_path.read_bytes() == b"cba"


def test_exit_status_and_signals_are_forwarded(spec_path):
    failed_result = run_cli_program(spec_path, input=b"exit")
    assert (failed_result.returncode, failed_result.stderr) == (3, b"bad input")
    assert run_cli_program(spec_path, input=b"abort").returncode == -signal.SIGABRT
    for signal_number, expected_status in [
        (signal.SIGUSR1, 40),
        (signal.SIGINT, -2),
        (signal.SIGKILL, -9),
    ]:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(
            [*IODC_COMMAND, "run", spec_path], **pipes, preexec_fn=_reset_sigint
        ) as process:
            process.stdin.write(b"wait")
            process.stdin.close()
            assert int(process.stdout.readline()) != process.pid
            process.send_signal(signal_number)
            assert process.wait() == expected_status
            assert process.stdout.read() == b""  # EOF means that the program has exited too.


def _reset_sigint():
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_run_supports_check_and_timeout(spec_path):
    program = iodc.Program(spec_path)
    assert program.run(b"exit").stderr == b"bad input"
    with pytest.raises(subprocess.CalledProcessError, match="exit status 3"):
        program.run(b"exit", check=True)
    with pytest.raises(subprocess.TimeoutExpired):
        program.run(b"wait", timeout=0.1)


def test_a_later_run_imports_no_heavy_module_and_detects_changed_sources(tmp_path):
    spec_path = write_spec(tmp_path / "program", sources=["*.c"], exclude=["*.o", "tests"])
    run_cli_program(spec_path, input=b"ab")
    old_state_directory = create_deployer(spec_path).state_directory
    for path in write_inputs(spec_path.parent, "a", "b", "c"):  # sampling imports more
        old_state_directory.add_input(path, "", "")
    old_state_directory.take_sample_request()
    script = "from iodc_spark.__main__ import main; main()"  # as the console script does
    command = [sys.executable, "-X", "importtime", "-c", script, "run", spec_path]
    completed = subprocess.run(command, input="ab", capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in completed.stderr.splitlines()}
    assert completed.stdout == "ba"
    assert "iodc_spark.programs.launcher" in imported
    assert not imported & {"click", "numpy", "msgspec", "pyarrow", "logging", "tomllib"}
    assert not imported & {"collections", "enum", "json", "pathlib", "re", "subprocess", "typing"}

    spec_path.with_name("main.c").write_text(
        MAIN_SOURCE.replace("text[--size]", "text[--size] - 32")
    )
    assert run_cli_program(spec_path, input=b"ab").stdout == b"BA"
    assert old_state_directory.list_inputs() == []


def test_launcher_errors_report_the_cause_and_lose_no_data(spec_path, tmp_path):
    (input_path := tmp_path / "data").write_text("original")
    same_file_result = run_cli_program(spec_path, "-i", input_path, "-o", input_path)
    assert (same_file_result.returncode, input_path.read_text()) == (125, "original")
    assert b"both input and output" in same_file_result.stderr
    assert (
        b"absent" in run_cli_program(spec_path, "-i", tmp_path / "absent", "-o", input_path).stderr
    )
    assert input_path.read_text() == "original"
    with pytest.raises(iodc.CompileError, match=r"main\.c:1.*nothing"):
        iodc.Program(write_spec(tmp_path, "int main(void) { return nothing; }"))
    with pytest.raises(iodc.CompileError, match=r"must write the executable to \$OUT"):
        iodc.Program(write_spec(tmp_path, build="$CC main.c"))


def test_concurrent_runs_are_all_correct_and_all_counted(spec_path, command):
    program, texts = iodc.Program(spec_path), [b"%d." % index for index in range(40)]

    def run_program(text):
        use_cli = int(text[:-1]) % 14 == 0
        return (
            run_cli_program(spec_path, input=text).stdout if use_cli else program.run(text).output
        )

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run_program, texts)) == [text[::-1] for text in texts]
    assert wait_until(lambda: command.json("status")[0]["records"] == 40)
    assert len(create_deployer(spec_path).state_directory.list_inputs()) == 3


def test_reading_the_log_flushes_pending_runs(spec_path):
    program = iodc.Program(spec_path)
    for text in (b"one", b"two", b"three"):
        program.run(text)
    assert wait_until(lambda: sum(row["records"] for row in read_log_rows("runs")) == 3)


def test_the_pool_is_private_capped_and_refreshed(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(input_sampler, "POOL_REFRESH_PROBABILITY", 0.5)
    monkeypatch.setattr(input_sampler, "_MAX_COPY_SHARE", 1.0)
    spec_path = write_spec(tmp_path, MAIN_SOURCE.replace("1500000", "1"), pool_size="3k")
    program, state_directory = iodc.Program(spec_path), create_deployer(spec_path).state_directory
    program.run(b"x" * 1025)
    program.run(b"exit")
    assert state_directory.list_inputs() == []
    assert "too large to tune on" in caplog.text
    for index in range(60):
        program.run(b"confidential %d" % index)
    sampled_indices = [
        int(sample.path.read_text().split()[1]) for sample in state_directory.list_inputs()
    ]
    assert len(sampled_indices) == 3
    assert min(sampled_indices) > 2
    assert {
        path.stat().st_mode & 0o077
        for path in (state_directory.pool, *state_directory.pool.iterdir())
    } == {0}
    assert "confidential" not in str(
        [read_log_rows(table) for table in ("runs", "trials", "events")]
    )


def test_nothing_is_recorded_when_disabled(spec_path, monkeypatch, store):
    monkeypatch.setenv("IODC_ENABLED", "false")
    assert iodc.Program(spec_path).run(b"ab").output == b"ba"
    state_directory = create_deployer(spec_path).state_directory
    assert not (store.exists() or state_directory.list_inputs() or state_directory.has_pending_runs)


def test_make_and_cxx_work_in_a_scratch_directory_with_a_space(tmp_path, monkeypatch):
    monkeypatch.setenv("IODC_SCRATCH", str(tmp_path / "my scratch"))
    directory = tmp_path / "sources"
    spec_path = write_spec(
        directory,
        "int answer(void) { return 42; }",
        sources=["."],
        build="make",
        run=["{program}", "{sources}/word"],
    )
    (directory / "word").write_text("answer")
    (directory / "show.cpp").write_text(
        '#include <cstdio>\nextern "C" int answer();\nint main(int, char **argv) {\n'
        '  char *word = new char[9]; std::fscanf(std::fopen(argv[1], "r"), "%8s", word);\n'
        '  std::printf("%s %d", word, answer()); }'
    )
    (directory / "Makefile").write_text(
        "CC = gcc\nCFLAGS = -O0 -MMD\n$(OUT): main.o show.o\n\t$(CXX) $^ -o $@ && test -f main.d\n"
    )
    original_files = sorted(Path(directory).iterdir())
    assert iodc.Program(spec_path).run().output == b"answer 42"
    assert create_deployer(spec_path).builder.baseline.units == ["main.c", "show.cpp"]
    assert sorted(directory.iterdir()) == original_files
