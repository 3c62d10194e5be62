"""Starts and times Spark applications, one after another in one JVM."""

import os
import sys
import tempfile
import time
from contextlib import contextmanager, suppress

import psutil
from pyspark.sql import SparkSession

import iodc_spark as iodc
from benchmarks.jobs.workloads import ROOT
from iodc_spark.driver.store_writer import close_all
from iodc_spark.model.combination import Combination
from iodc_spark.model.settings import ENV_PREFIX

CORE_COUNT = 2
_SUMMED_COLUMNS = ("records", "task_seconds", "kernel_seconds", "saved_seconds", "tuning_seconds")


def prepare_environment():
    """Removes inherited iodc_spark settings, and lets Python workers import the benchmarks."""
    for name in [name for name in os.environ if name.startswith(ENV_PREFIX)]:
        del os.environ[name]
    paths = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
    os.environ.update(
        PYSPARK_PYTHON=sys.executable, PYTHONPATH=os.pathsep.join(paths), SPARK_LOCAL_IP="127.0.0.1"
    )


@contextmanager
def start_application(state_directory=None, frozen=False):
    """Yields a session on a new SparkContext, with new Python workers.

    `state_directory` holds the store and the build cache. If it is None, tuning is off and the
    build cache is empty.
    """
    with tempfile.TemporaryDirectory(prefix="iodc-off-") as empty_directory:
        # The JVM keeps the first application's settings as defaults, so each sets them all.
        settings = {
            "spark.iodc.enabled": state_directory is not None,
            "spark.iodc.frozen": frozen,
            "spark.iodc.store": f"{state_directory or empty_directory}/store",
            "spark.iodc.scratch": f"{state_directory or empty_directory}/scratch",
            "spark.driver.memory": "4g",
            "spark.sql.shuffle.partitions": CORE_COUNT,
            "spark.ui.enabled": False,
            "spark.ui.showConsoleProgress": False,
        }
        builder = SparkSession.builder.master(f"local[{CORE_COUNT}]").config(map=settings)
        with builder.getOrCreate() as spark:
            spark.sparkContext.setLogLevel("ERROR")
            yield spark


def time_call(function):
    """Returns the wall time of `function()`, in seconds."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def time_application(spark, function):
    """Returns the wall, task and CPU seconds of `function()` and of the log flush at exit."""
    cpu_before = _get_cpu_seconds()
    seconds = time_call(lambda: (function(), close_all()))
    cpu_seconds = sum(
        cpu_after - cpu_before.get(pid, 0) for pid, cpu_after in _get_cpu_seconds().items()
    )
    return {
        "seconds": seconds,
        "spark_task_seconds": _get_task_seconds(spark),
        "cpu_seconds": cpu_seconds,
    }


def summarize_log(spark):
    """Returns the log's totals for this application, and the build that ran the most records."""
    application_id = spark.sparkContext.applicationId
    runs, trials = (
        [row for row in iodc.read_log(table).to_pylist() if row["app_id"] == application_id]
        for table in ("runs", "trials")
    )
    largest_run = max(runs, key=lambda row: row["records"])
    totals = {name: sum(row[name] for row in runs) for name in _SUMMED_COLUMNS}
    return totals | {
        "trials": len(trials),
        "build": str(Combination(dict(largest_run["combination"]))),
    }


def _get_task_seconds(spark):
    """Returns Spark's total executor run time for this application."""
    context, tracker = spark.sparkContext._jsc.sc(), spark.sparkContext.statusTracker()
    context.listenerBus().waitUntilEmpty()
    jobs = map(tracker.getJobInfo, tracker.getJobIdsForGroup())
    stages = map(
        context.statusStore().lastStageAttempt,
        {stage_id for job in jobs for stage_id in job.stageIds},
    )
    return sum(stage.executorRunTime() for stage in stages) / 1000


def _get_cpu_seconds():
    """Returns the CPU seconds of the driver, the workers and their compilers, by process id.

    The JVM is excluded, because its JIT compiler would dominate the total.
    """
    seconds_by_pid, driver = {}, psutil.Process()
    for process in [driver, *driver.children(recursive=True)]:
        with suppress(psutil.Error):
            if process.name() != "java":
                seconds_by_pid[process.pid] = sum(process.cpu_times()[:4])
    return seconds_by_pid
