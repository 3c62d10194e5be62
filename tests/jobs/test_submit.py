"""Runs the jobs from the command line, as users do."""

import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pyspark
import pytest

from tests.jobs.conftest import build_argv
from tests.support import JOBS, read_log_rows

SPARK_HOME = Path(pyspark.__file__).parent
FAST_START_SETTINGS = [
    "spark.ui.enabled=false",
    "spark.driver.extraJavaOptions=-XX:TieredStopAtLevel=1",
]
# Long enough, with `opening_percent=50`, for a tuned build to run part of the job.
SIZE_ARGUMENTS = {
    "minhash": [200_000],
    "kmeans": [300_000, "--iterations", 4],
    "knn": [300_000],
    "ann": [300_000, "--epochs", 4],
    "pfsp": [60_000, "--generations", 2],
    "wordcount": [200_000],
    "orders": [300_000, "--since", "2026-01-01"],
}
# About ten seconds in the interpreter, so that compiling pays.
PYTHON_SIZE_ARGUMENTS = {
    "minhash": [12_000],
    "kmeans": [12_000, "--iterations", 2],
    "knn": [3000],
    "ann": [3000, "--epochs", 2],
    "pfsp": [3000, "--generations", 2],
}


def submit_job(name, directory, output, settings, *options, master="local[2]"):
    command = [SPARK_HOME / "bin" / "spark-submit", "--master", master]
    for setting in [*FAST_START_SETTINGS, *settings]:
        command += ["--conf", setting]
    command += [JOBS / f"{name}.py", *build_argv(name, directory, output, *options)]
    environment = os.environ | {"SPARK_HOME": str(SPARK_HOME)}
    process = subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout[-3000:] + process.stderr[-3000:]
    return sorted(tuple(row.values()) for row in pq.read_table(directory / output).to_pylist())


def test_spark_submit_runs_a_job_and_logs_it_in_the_given_store(tmp_path):
    log = tmp_path / "log"
    rows = submit_job("minhash", tmp_path, "output", [f"spark.iodc.store={log}"], "--generate", 500)

    assert [id_ for id_, _ in rows] == list(range(500))
    assert sum(row["records"] for row in read_log_rows("runs", log, app_name="minhash.py")) == 500


def test_an_existing_output_is_rejected_before_any_work(tmp_path):
    (tmp_path / "output").mkdir()
    argv = build_argv("kmeans", tmp_path, "output", "--generate", 10)
    process = subprocess.run([sys.executable, JOBS / "kmeans.py", *argv], capture_output=True)

    assert process.returncode == 1
    assert b"output already exists" in process.stderr
    assert not (tmp_path / "input").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", PYTHON_SIZE_ARGUMENTS)
def test_compiling_a_python_kernel_changes_no_result(tmp_path, name):
    log, (row_count, *options) = tmp_path / "log", PYTHON_SIZE_ARGUMENTS[name]
    options += ["--language", "python"]

    compiled = submit_job(
        name, tmp_path, "on", [f"spark.iodc.store={log}"], "--generate", row_count, *options
    )
    interpreted = submit_job(name, tmp_path, "off", ["spark.iodc.enabled=false"], *options)

    assert compiled == interpreted != []
    assert any(row["records"] > row["interpreted_records"] for row in read_log_rows("runs", log))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "master"),
    [*((name, "local[2]") for name in SIZE_ARGUMENTS), ("pfsp", "local-cluster[2,1,1024]")],
)
def test_tuning_changes_no_result(tmp_path, name, master):
    log, (row_count, *options) = tmp_path / "log", SIZE_ARGUMENTS[name]
    settings = [f"spark.iodc.store={log}", "spark.iodc.opening_percent=50"]

    tuned = submit_job(
        name, tmp_path, "on", settings, "--generate", row_count, *options, master=master
    )
    untuned = submit_job(
        name, tmp_path, "off", ["spark.iodc.enabled=false"], *options, master=master
    )

    assert tuned == untuned != []
    if name == "pfsp":
        assert any(row["combination"] and row["records"] for row in read_log_rows("runs", log))
    assert sum(row["records"] for row in read_log_rows("runs", log)) >= row_count
