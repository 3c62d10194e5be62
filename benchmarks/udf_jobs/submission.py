"""Runs a script through spark-submit on two local cores, and measures the whole process."""

import os
import subprocess
import sys
import time
from pathlib import Path

import click
import pyarrow.parquet as pq
import pyspark

CORE_COUNT = 2
_SPARK_HOME = Path(pyspark.__file__).parent


def submit_script(script, arguments, state_directory, mode):
    """Returns the wall time, with `spark.iodc.udfs` set to `mode`.

    The store and the build cache are in `state_directory`, so a new one has neither.
    """
    conf = {
        "spark.ui.enabled": "false",
        "spark.driver.memory": "2g",
        "spark.iodc.udfs": mode,
        "spark.iodc.store": state_directory / "store",
        "spark.iodc.scratch": state_directory / "scratch",
    }
    options = [f"--master=local[{CORE_COUNT}]", *(f"--conf={k}={v}" for k, v in conf.items())]
    command = [_SPARK_HOME / "bin" / "spark-submit", *options, script, *arguments]
    env = os.environ | {"PYSPARK_PYTHON": sys.executable, "SPARK_HOME": str(_SPARK_HOME)}
    env |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYTHONPATH": str(Path(__file__).parents[2])}
    state_directory.mkdir(parents=True, exist_ok=True)
    with (log_path := state_directory / "output.log").open("a") as log:
        start = time.perf_counter()
        status = subprocess.call(command, cwd=state_directory, env=env, stdout=log, stderr=log)
    if status:
        raise click.ClickException(f"{script.name} failed. Its output is in {log_path}.")
    return time.perf_counter() - start


def check_equal_outputs(name, expected_path, actual_path):
    expected, actual = (pq.read_table(path).sort_by("id") for path in (expected_path, actual_path))
    if not expected.equals(actual):
        raise click.ClickException(f"{name}: {actual_path} differs from {expected_path}.")
