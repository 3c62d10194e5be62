"""The parts of the benchmark. Each `measure_*` function yields results as they are measured."""

import shutil
import tempfile
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

import iodc_spark as iodc
from benchmarks.jobs.applications import (
    CORE_COUNT,
    start_application,
    summarize_log,
    time_application,
    time_call,
)
from benchmarks.jobs.workloads import TINY_ROW_COUNT

_WARM_UP_FRACTION = 0.02
_SHORT_JOBS_PER_UNTUNED_RUN = 4


@dataclass(frozen=True)
class MeasurementOptions:
    """The results directory, and the sizes that the command line selects."""

    results_directory: Path
    run_count: int
    sample_fraction: float  # of the records, for the DataFrame, Numba and MLlib variants
    all_off: bool  # whether every tuned run is repeated with tuning off
    long_seconds: float
    long_job_count: int
    short_seconds: float
    short_job_count: int

    def get_state_directory(self, workload):
        return self.results_directory / workload.name


@cache
def _warm_up_jvm(workload, *job_options):
    """Runs a small sample, so that class loading and JIT time do not slow the first variant."""
    sample = workload.take_sample(_WARM_UP_FRACTION)
    with sample.generate_data_set(seed=99) as data_set, start_application() as spark:
        data_set.run_job(spark, *job_options)


def measure_tuning(workload, options):
    """Times consecutive data sets, from an empty store and build cache, and with tuning off."""
    state_directory = options.get_state_directory(workload)
    shutil.rmtree(state_directory, ignore_errors=True)
    _warm_up_jvm(workload)
    for run in range(1, options.run_count + 1):
        with workload.generate_data_set(seed=run) as data_set:
            for variant in ["off", "tuned"] if run == 1 or options.all_off else ["tuned"]:
                with start_application(state_directory if variant == "tuned" else None) as spark:
                    result = time_application(spark, partial(data_set.run_job, spark))
                    result["digest"] = data_set.consume_output(spark)
                    result["log"] = summarize_log(spark) if variant == "tuned" else None
                yield {"variant": variant, "run": run, **result}


def measure_dataframe(workload, options):
    """Times the baseline, and the winner that `measure_tuning` stored, on a plain DataFrame."""
    # Frozen, because the cost of a search is not proportional to the rows and cannot be scaled.
    start_frozen = partial(start_application, options.get_state_directory(workload), frozen=True)
    variants = {
        "dataframe off": (start_application, nullcontext),
        "dataframe tuned": (start_frozen, nullcontext),
    }
    return _measure_dataframe_variants(workload, options, variants)


def measure_numba(workload, options):
    """Times the job on a plain DataFrame with Numba kernels, with and without `fastmath`."""
    from benchmarks.jobs.numba_jobs import patch_kernel_factory

    variants = {
        "numba": (start_application, partial(patch_kernel_factory, fastmath=False)),
        "numba fastmath": (start_application, partial(patch_kernel_factory, fastmath=True)),
    }
    return _measure_dataframe_variants(workload, options, variants)


def _time_job(data_set, spark, *job_options):
    shutil.rmtree(data_set.directory / "output", ignore_errors=True)
    return time_call(partial(data_set.run_job, spark, *job_options))


def _measure_dataframe_variants(workload, options, variants):
    """Times each variant on a sample, and extrapolates to the whole workload.

    `variants` maps a name to two context manager factories: one starts the application, and the
    other patches the kernels.

    Fixed costs, such as starting workers and compiling, count once. They are the time of all the
    passes over a tiny input, in a new application. The time per record is the difference between
    the sample and the tiny input, at the same number of passes.
    """
    sample = workload.take_sample(options.sample_fraction)
    _warm_up_jvm(workload, "--dataframe")
    with (
        sample.generate_data_set(1) as data_set,
        replace(workload, row_count=TINY_ROW_COUNT).generate_data_set(1) as tiny_data_set,
    ):
        inputs = [data_set]
        if sample != workload:
            inputs = [tiny_data_set, tiny_data_set.with_passes(sample.pass_count), data_set]
        for variant, (start_session, patch_kernels) in variants.items():
            with start_session() as spark, patch_kernels():
                times = [_time_job(job_input, spark, "--dataframe") for job_input in inputs]
                digest = data_set.consume_output(spark)
            seconds = times[0]
            if sample != workload:
                timed_records = sample.record_count - TINY_ROW_COUNT * sample.pass_count
                remaining_records = workload.record_count - TINY_ROW_COUNT * workload.pass_count
                seconds += max(times[2] - times[1], 0) / timed_records * remaining_records
            yield {
                "variant": variant,
                "seconds": seconds,
                "timed": times,
                "share": sample.record_count / workload.record_count,
                "digest": digest,
            }


def measure_mllib(workload, options):
    """Times MLlib's MinHashLSH, or one iteration of its KMeans. Other jobs yield nothing."""
    from benchmarks.jobs import mllib_jobs

    if workload.name not in ("kmeans", "minhash"):
        return
    sample = replace(workload, pass_count=1).take_sample(options.sample_fraction)
    with (
        sample.generate_data_set(1) as data_set,
        replace(workload, row_count=TINY_ROW_COUNT).generate_data_set(1) as tiny_data_set,
        start_application() as spark,
    ):
        if workload.name == "kmeans":
            time_mllib = partial(mllib_jobs.time_kmeans_iteration, spark)
        else:
            time_mllib = partial(mllib_jobs.time_minhash, spark)
            mllib_jobs.write_sparse_vectors(tiny_data_set)
            mllib_jobs.write_sparse_vectors(data_set)
            time_mllib(tiny_data_set)  # warms up the JVM
        sample_seconds, tiny_seconds = time_mllib(data_set), time_mllib(tiny_data_set)
    scale = (workload.row_count - TINY_ROW_COUNT) / (sample.row_count - TINY_ROW_COUNT)
    yield {
        "variant": "mllib",
        "seconds": tiny_seconds + max(sample_seconds - tiny_seconds, 0) * scale,
        "timed": [tiny_seconds, sample_seconds],
        "share": sample.row_count / workload.row_count,
    }
    if workload.pass_count > 1:
        yield {"variant": "iteration", "seconds": _time_iteration(workload, options)}


def _time_iteration(workload, options):
    """Returns the seconds of one pass on the stored winner, as a difference between two runs."""
    with (
        workload.generate_data_set(1) as data_set,
        start_application(options.get_state_directory(workload), frozen=True) as spark,
    ):
        # The first run is a warm-up.
        _, short_seconds, long_seconds = [
            _time_job(data_set.with_passes(count), spark) for count in (2, 1, workload.pass_count)
        ]
    return (long_seconds - short_seconds) / (workload.pass_count - 1)


def measure_overhead(options):
    """Times a kernel that tuning cannot speed up. Each series starts from an empty store."""

    def create_kernel():
        return iodc.kernel(Path(__file__).with_name("nothing.c"), "nothing_to_gain").bind(terms=200)

    def run_job(spark, row_count):
        sums = create_kernel().map(spark.range(row_count), "id", into="sum", keep=[])
        sums.agg(F.max("sum")).collect()

    def measure_run(job, row_count, variant, run, state_directory):
        is_tuned = variant == "tuned"
        with start_application(state_directory if is_tuned else None) as spark:
            result = time_application(spark, partial(run_job, spark, row_count))
            result["log"] = summarize_log(spark) if is_tuned else None
        return {"job": job, "records": row_count, "variant": variant, "run": run, **result}

    with start_application() as spark:
        ids = pa.table({"id": np.arange(20_000)})
        run_locally = partial(create_kernel().run, ids, "id")
        rows_per_second = CORE_COUNT * len(ids) / min(time_call(run_locally) for _ in range(3))
        run_job(spark, round(rows_per_second))  # warms up the JVM

    row_count = round(rows_per_second * options.long_seconds)
    for run in range(1, options.long_job_count + 1):
        with tempfile.TemporaryDirectory(prefix="iodc-overhead-") as state_directory:
            for variant in ["off", "tuned"] if run % 2 else ["tuned", "off"]:
                yield measure_run("long", row_count, variant, run, state_directory)

    row_count = round(rows_per_second * options.short_seconds)
    with tempfile.TemporaryDirectory(prefix="iodc-overhead-") as state_directory:
        for run in range(1, options.short_job_count + 1):
            is_paired = options.all_off or run % _SHORT_JOBS_PER_UNTUNED_RUN == 2
            for variant in ["tuned", "off"] if is_paired else ["tuned"]:
                yield measure_run("short", row_count, variant, run, state_directory)
