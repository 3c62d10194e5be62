"""Measures the overhead of tuning in a Spark job, and the accuracy of the logged savings."""

import time
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import iodc_spark as iodc
from benchmarks.interfaces.harness import write_to_noop
from benchmarks.safety import kernels
from iodc_spark.spark.application import end_application

_SLOT_COUNT = 2


def measure_short_jobs(job_count=20, seconds=5.0):
    """Measures the overhead in short jobs that tuning cannot speed up, on one store."""
    kernel = kernels.create_chain_kernel()
    with _start_session() as spark:

        def plan_job(row_count):
            return kernel.map(
                spark.range(0, row_count, 1, 2 * _SLOT_COUNT), "id", into="y", keep=[]
            )

        row_count = _calibrate_row_count(spark, plan_job, seconds)
        driver_seconds = 0.0
        for _ in range(job_count):
            frame, planning_seconds = _time_call(plan_job, row_count)
            write_to_noop(frame)
            driver_seconds += planning_seconds + _time_call(end_application, spark)[1]
        spark.conf.set("spark.iodc.enabled", "false")
        driver_seconds -= sum(_time_call(plan_job, row_count)[1] for _ in range(job_count))
    task_seconds, tuning_seconds, overhead_seconds = _sum_log_columns(
        "task_seconds", "tuning_seconds", "overhead_seconds"
    )
    return {
        "task seconds": task_seconds,
        "trials": len(iodc.read_log("trials")),
        "tuning, % of task time": 100 * tuning_seconds / task_seconds,
        "of which not trials": 100 * overhead_seconds / task_seconds,
        "driver's added milliseconds per job": 1000 * driver_seconds / job_count,
    }


def measure_forest_job(seconds=62.0):
    """Measures a first job, at default settings, whose kernel is slow to compile."""
    kernel = kernels.create_forest_kernel()
    with _start_session() as spark:

        def plan_job(row_count):
            features = F.array(*(F.rand(seed).cast("float") for seed in range(16)))
            rows = spark.range(0, row_count, 1, 4 * _SLOT_COUNT).select(features.alias("x"))
            return kernel.map(rows, "x", into="y", keep=[])

        write_to_noop(plan_job(_calibrate_row_count(spark, plan_job, seconds)))
        end_application(spark)
    task_seconds, tuning_seconds, saved_seconds = _sum_log_columns(
        "task_seconds", "tuning_seconds", "saved_seconds"
    )
    verdicts = iodc.read_log("trials")["verdict"].to_pylist()
    return {
        "task seconds": task_seconds,
        "trials": len(verdicts),
        "of which stopped": verdicts.count("stopped"),
        "CPU seconds saved": saved_seconds,
        "tuning, % of task time": 100 * tuning_seconds / task_seconds,
    }


def measure_savings(seconds=8.0):
    """Times a long job's first trials, then compares its logged savings with an untuned run."""
    kernel = kernels.create_flow_shop_kernel()
    with _start_session() as spark:

        def plan_job(row_count, kernel=kernel):
            order = F.array(*((F.col("id") + 7 * n) % 20 for n in range(20))).cast("array<int>")
            return kernel.map(spark.range(0, row_count, 1, _SLOT_COUNT), order, into="y", keep=[])

        row_count = _calibrate_row_count(spark, plan_job, seconds)
        start = time.time()
        write_to_noop(plan_job(row_count, kernel.expect(30 * row_count)))
        end_application(spark)
        trials = iodc.read_log("trials").to_pylist()
        ends = np.array([trial["time"].timestamp() - start for trial in trials])
        starts = ends - [trial["cost_seconds"] for trial in trials]

        spark.conf.set("spark.iodc.frozen", "true")
        before = _sum_log_columns("saved_seconds", "tuning_seconds")
        tuned_seconds = _measure_task_seconds(spark, plan_job(row_count))
        saved_seconds, tuning_seconds = _sum_log_columns("saved_seconds", "tuning_seconds") - before
        spark.conf.set("spark.iodc.enabled", "false")
        untuned_seconds = _measure_task_seconds(spark, plan_job(row_count))
    return {
        "seconds to the first trial": starts[0],
        "seconds from its end to the second": starts[1] - ends[0],
        "task seconds saved, by Spark's count": untuned_seconds - tuned_seconds,
        "by the log, net of tuning": saved_seconds - tuning_seconds,
    }


def measure_local_call():
    """Times `Kernel.run` on 1,000 rows of a kernel that does almost nothing."""
    kernel, table = kernels.create_chain_kernel(0), pa.table({"x": np.arange(1000)})
    times = [_time_call(kernel.run, table, "x")[1] for _ in range(5000)]
    return {"median microseconds": 1e6 * np.median(times)}


@contextmanager
def _start_session():
    conf = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
    conf |= {"spark.log.level": "ERROR", "spark.iodc.log_level": "warning"}
    with (
        SparkSession.builder.master(f"local[{_SLOT_COUNT}]").config(map=conf).getOrCreate() as spark
    ):
        yield spark


def _calibrate_row_count(spark, plan_job, seconds):
    """Returns the row count at which the untuned job takes `seconds`. It also warms up Spark."""
    spark.conf.set("spark.iodc.enabled", "false")
    write_to_noop(plan_job(1000))
    _, fixed_seconds = _time_call(write_to_noop, plan_job(1000))
    row_count = 20_000
    while (elapsed := _time_call(write_to_noop, plan_job(row_count))[1] - fixed_seconds) < 0.7:
        row_count *= 3
    spark.conf.unset("spark.iodc.enabled")
    return int(row_count * seconds / elapsed)


def _measure_task_seconds(spark, frame):
    """Computes `frame`, and returns Spark's total executor run time for it."""
    context = spark.sparkContext._jsc.sc()
    tracker, group = spark.sparkContext.statusTracker(), str(time.time())
    spark.sparkContext.setJobGroup(group, "")
    write_to_noop(frame)
    context.listenerBus().waitUntilEmpty()
    stage_ids = [
        stage_id
        for job_id in tracker.getJobIdsForGroup(group)
        for stage_id in tracker.getJobInfo(job_id).stageIds
    ]
    return (
        sum(
            context.statusStore().lastStageAttempt(stage_id).executorRunTime()
            for stage_id in stage_ids
        )
        / 1000
    )


def _time_call(function, *arguments):
    """Returns the result of `function(*arguments)`, and its wall time in seconds."""
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def _sum_log_columns(*columns):
    runs = iodc.read_log("runs")
    return np.array([runs[column].to_numpy().sum() for column in columns])
