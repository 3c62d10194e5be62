"""Behavior common to all commands."""

import csv
import io
import json
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from iodc_spark.cli import output
from iodc_spark.cli.main import main
from tests.store.rows import make_event_row, make_run_row, make_trial_row, write_rows

LISTING_COMMANDS = [["status"], ["explain", "nearest"], ["config"], ["cache"], ["compact"]]


@pytest.mark.parametrize("name", main.commands)
def test_each_command_has_examples_and_a_store_option(command, name):
    text = command(name, "--help").stdout
    assert "--store" in text
    assert f"iodc {name}" in text.partition("Examples:")[2]


def test_help_imports_no_heavy_dependency():
    argv = [sys.executable, "-X", "importtime", "-m", "iodc_spark", "--help"]
    process = subprocess.run(argv, capture_output=True, text=True, check=True)
    assert "Usage: iodc" in process.stdout
    imported = set(re.findall(r"\| +(\w+)", process.stderr))
    assert "click" in imported
    assert not imported & {"pyarrow", "numpy", "rich", "pyspark", "msgspec", "matplotlib"}


@pytest.mark.parametrize("argv", LISTING_COMMANDS, ids=lambda argv: argv[0])
def test_listings_support_table_json_and_csv(command, released_store, argv):
    assert command(*argv).stdout
    assert isinstance(command.json(*argv), list | dict)
    heading, *rows = csv.reader(io.StringIO(command(*argv, "--format", "csv").stdout))
    assert {len(row) for row in rows} <= {len(heading)}


def test_empty_store_prints_a_hint_and_is_not_created(command, store, tmp_path):
    for argv in (["status"], ["compact"], ["report", "-o", tmp_path / "report.html"]):
        assert "iodc demo" in command(*argv).stderr
    assert "iodc demo" in command("explain", "f", status=1).stderr
    assert command.json("status") == []
    assert not store.exists()


@pytest.mark.parametrize(
    ("argv", "expected_message"),
    [
        (["explain", "neares"], "There are: roll, neh, nearest"),
        (["status", "--host", "zz"], "No host class starts with zz"),
        (["status", "--store", "nothing://x"], "cannot be opened"),
        (["report", "-o", "/dev/null/report.html"], "/dev/null/report.html"),
        (["config", "--conf", "spark.iodc.threshold=fast"], "must be a number"),
    ],
)
def test_errors_print_one_or_two_lines(command, released_store, argv, expected_message):
    result = command(*argv, status=1)
    assert expected_message in result.stderr
    assert len(result.stderr.splitlines()) <= 2
    assert result.stdout == ""


def test_markup_and_control_characters_in_names_are_escaped(command, store_log, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    name, choices = "[bold]x[/red]:smile:\x1b]0;t\x07\x9b2J\u202e", {"[/]": "\x1b[2J"}
    rows = (
        make_event_row("warning", detail=name),
        make_trial_row(choices, 2),
        make_event_row("promotion", choices),
        make_run_row(),
    )
    for row in rows:
        row.kernel = name
    write_rows(store_log, *rows)
    for argv in (["status"], ["explain", "aaaa"], ["pin", "aaaa"], ["forget", "aaaa", "-y"]):
        text = command(*argv).output
        assert r"[bold]x[/red]:smile:\x1b]0;t\x07\x9b2J\u202e" in text
        assert not re.search("\x1b]|2J\u202e|\x1b\\[2J|[\x07\x9b]", text)
    assert "\x07" not in command("explain", "other", status=1).stderr
    text = command("status", "--format", "json").stdout
    assert text.isascii()
    assert json.loads(text)[0]["kernel"] == name


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "\n=1"])
def test_csv_escapes_formulas_but_not_numbers(command, store_log, name):
    write_rows(store_log, make_run_row(kernel=name, tuning_seconds=2.0))
    (row,) = csv.DictReader(io.StringIO(command("status", "--format", "csv").stdout))
    assert (row["kernel"], row["net_saved_seconds"]) == (f"'{name}", "-2.0")


@given(st.text(st.characters(max_codepoint=0x2FF)))
def test_escaping_removes_control_characters_except_newline_and_tab(text):
    assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", output.escape_controls(text))
    assert output.escape_controls(text) == text or not text.isprintable()
