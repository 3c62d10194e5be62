"""Text about a program calls it a program."""

import re

import pytest

import iodc_spark as iodc
from iodc_spark.model.combination import Combination
from iodc_spark.model.messages import Verdict
from tests.programs.support import AVX2, create_deployer


@pytest.fixture
def program(spec_path):
    program = iodc.Program(spec_path)
    program.run(b"text")
    return program


def test_no_command_calls_a_program_a_kernel(program, command):
    for line in ["status", "explain", "pin", "explain", "unpin", "forget -y", "status", "explain"]:
        name, *options = line.split()
        output = command(name, program.name, *options).output
        assert program.name in output
        assert "kernel" not in output.lower()
    assert command("status").output.split()[0] == "Program"
    assert "program mirror is built by" in command("explain", "mirror", "--code", status=1).output
    assert "no kernel or program other" in command("explain", "other", status=1).output


def test_the_report_does_not_call_a_program_a_kernel(program, command, tmp_path):
    command("report", "-o", tmp_path / "report.html")
    text = re.sub(r"(?s)<style.*?</style>|<.*?>", " ", (tmp_path / "report.html").read_text())
    assert "Programs" in text
    assert "kernel" not in text.lower()


@pytest.mark.parametrize("name", ["status", "explain", "pin", "unpin", "forget"])
def test_help_mentions_programs(command, name):
    output = command(name, "--help").output
    assert "program" in output
    assert "KERNEL" not in output


@pytest.mark.parametrize("verdict", [Verdict.CRASHED, Verdict.MISMATCH, Verdict.UNSAFE])
def test_a_failure_warning_names_the_program(spec_path, caplog, verdict):
    context = create_deployer(spec_path).open_context(None)
    context.report_failure(Combination(AVX2), verdict, f"it was {verdict}")
    context.close()
    assert caplog.messages
    assert all(message.startswith("program mirror: ") for message in caplog.messages)
