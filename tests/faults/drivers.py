"""Runs a Spark driver in a child process, since a process holds only one SparkContext."""

import multiprocessing
import os
import traceback
from contextlib import contextmanager, suppress
from pathlib import Path

from pyspark import cloudpickle
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from iodc_spark.driver.store_writer import flush_all
from tests.faults.kernels import get_expected_sum

FAST_JVM_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
SPARK_CONF = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "OFF",
    "spark.sql.shuffle.partitions": "2",
    "spark.driver.extraJavaOptions": FAST_JVM_OPTIONS,
    "spark.executor.extraJavaOptions": FAST_JVM_OPTIONS,
}


class JobFailedError(Exception):
    """Holds the traceback of an exception that was raised in the driver process."""


@contextmanager
def override_settings(spark, **settings):
    """Sets `spark.iodc.NAME` for each of `settings`, and unsets it on exit."""
    for name, value in settings.items():
        spark.conf.set(f"spark.iodc.{name}", str(value))
    try:
        yield
    finally:
        for name in settings:
            spark.conf.unset(f"spark.iodc.{name}")


def map_range(spark, kernel, row_count, partition_count=2):
    """Returns a DataFrame whose column `y` is `kernel` applied to `range(row_count)`."""
    return kernel.map(spark.range(0, row_count, 1, partition_count), "id", into="y", keep=[])


def run_sum_job(spark, kernel, row_count, partition_count=2):
    """Runs `kernel` on `range(row_count)` and returns the sum of its results."""
    return sum_results(map_range(spark, kernel, row_count, partition_count))


def assert_correct_sum(spark, kernel, row_count, partition_count=2):
    """Runs `kernel` on `range(row_count)` and asserts that its results sum as 2x + 1 does."""
    actual = run_sum_job(spark, kernel, row_count, partition_count)
    expected = get_expected_sum(row_count)
    assert actual == expected, f"{row_count} results sum to {actual}, expected {expected}"


def sum_results(df):
    """Returns the sum of column `y`."""
    return df.agg(F.sum("y")).collect()[0][0]


class DriverProcess:
    """A child process that owns a Spark session and runs functions on it, one at a time."""

    def __init__(self, master, conf=None, env=None):
        context = multiprocessing.get_context("spawn")
        self._pipe, child_pipe = context.Pipe()
        arguments = child_pipe, master, SPARK_CONF | (conf or {}), env or {}
        self.process = context.Process(target=_serve_jobs, args=arguments)
        self.process.start()
        child_pipe.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        self._pipe.close()
        self.process.join(30)
        self.process.kill()

    def submit_job(self, job, *arguments, **settings):
        """Starts `job(spark, *arguments)` with `settings` and the current test's store."""
        settings = {"store": os.environ["IODC_STORE"], **settings}
        self._pipe.send_bytes(cloudpickle.dumps((job, arguments, settings)))

    def wait_for_result(self):
        """Returns the submitted job's result, or raises JobFailedError."""
        is_success, value = self._pipe.recv()
        if not is_success:
            raise JobFailedError(value)
        return value

    def run_job(self, job, *arguments, **settings):
        """Submits `job` and returns its result."""
        self.submit_job(job, *arguments, **settings)
        return self.wait_for_result()


def _serve_jobs(pipe, master, conf, env):
    """Runs each job that arrives on `pipe` and sends back its result, until `pipe` closes."""
    os.environ.update(env)
    builder, is_remote = SparkSession.builder, master.startswith("sc://")
    builder = builder.remote(master) if is_remote else builder.master(master).config(map=conf)
    spark = builder.getOrCreate()
    with suppress(EOFError):
        while True:
            job, arguments, settings = cloudpickle.loads(pipe.recv_bytes())
            try:
                with override_settings(spark, **settings):
                    response = True, job(spark, *arguments)
            except Exception:
                response = False, traceback.format_exc()
            flush_all()
            pipe.send(response)
    spark.stop()


def find_processes(process_marker):
    """Returns command lines by PID, for processes with `process_marker` in their environment."""
    command_lines = {}
    for directory in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if process_marker.encode() in (directory / "environ").read_bytes():
                command_line = (directory / "cmdline").read_text()
                command_lines[int(directory.name)] = command_line.replace("\0", " ")
    return command_lines
