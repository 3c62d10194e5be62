import re
import subprocess
import sys

import click
import pytest

from iodc_spark.cli.commands import kernel_demo
from iodc_spark.driver.tuning_run import RunSummary
from iodc_spark.spark.kernel_demo import DemoResult
from tests.support import read_log_rows


def test_demo_submits_an_unmodified_job_and_prints_no_warning(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_SUBMIT_OPTS", "-XX:TieredStopAtLevel=1")  # faster JVM startup
    argv = [sys.executable, "-m", "iodc_spark", "demo", "--seconds", "0", "--store", "log"]
    process = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    assert re.search(r"Speedup +[\d.]+× \([\d.]+ s off, [\d.]+ s on", process.stdout)
    assert "equal: 1,000 rows" in process.stdout
    assert re.search(r"(?s)\nmatch_city .*udf_demo_job.py:\d+.*\nget_weekday ", process.stdout)
    assert sum(row["records"] for row in read_log_rows("runs", tmp_path / "log")) == 2000


@pytest.mark.slow
def test_c_demo_runs_in_any_directory_and_prints_measurements(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_SUBMIT_OPTS", "-XX:TieredStopAtLevel=1")  # faster JVM startup
    (directory := tmp_path / "empty").mkdir()
    argv = [sys.executable, "-m", "iodc_spark", "demo", "--seconds", "0", "--store", "log"]
    argv += ["--language", "c"]
    process = subprocess.run(argv, cwd=directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert re.search(r"Speedup +[\d.]+× \([\d.]+ s off, [\d.]+ s on", process.stdout)
    assert "equal: 5,184 rows" in process.stdout
    assert re.search(r"Tuning cost +[\d.]+ s .*\nLog +log\n", process.stdout)
    assert len(re.findall(r"^[#+.]{72}$", process.stdout, re.MULTILINE)) == 18
    assert "\x1b" not in process.stdout + process.stderr  # no progress bar without a terminal
    assert sum(row["records"] for row in read_log_rows("runs", directory / "log")) == 5184
    assert [path.name for path in directory.iterdir()] == ["log"]


def test_different_outputs_raise_an_error():
    summary = RunSummary("pendulum", {}, 1.0, 0, 9, 1.0, 0.0, 0.0)
    with pytest.raises(click.ClickException, match="outputs differ"):
        kernel_demo._print_comparison(
            DemoResult(2, 9, 1, []), DemoResult(1, 9, 2, []), summary, "log", None
        )
