import multiprocessing
import os

import numpy as np
import pyarrow as pa
import pytest

from iodc_spark.model.combination import Combination
from iodc_spark.model.messages import TrialRequest, Verdict
from iodc_spark.toolchain.kernel_builder import KernelBuilder
from iodc_spark.toolchain.openmp import get_allowed_cpu_count
from iodc_spark.worker.arrow.result_comparison import find_result_difference
from iodc_spark.worker.tuning.replay import KernelReplayer
from iodc_spark.worker.tuning.trial_runner import run_trial
from tests.support import create_c_kernel, create_kernel_target, get_host, run_build

pytestmark = pytest.mark.skipif(get_allowed_cpu_count() < 2, reason="needs two CPUs")

SUM_SOURCE = """
TYPE f(int32_t x) {
    TYPE sum = 0;
    #pragma omp parallel for reduction(+ : sum) schedule(runtime)
    for (int32_t i = 0; i < 2000; i++) sum += (i * x) % 7;
    return sum;
}"""
TABLE = pa.table({"x": np.arange(200, dtype=np.int32)})
TWO_THREADS = {"gcc:threads": "2"}


def create_sum_kernel(type_name, **options):
    return create_c_kernel(SUM_SOURCE, defines={"TYPE": type_name}, **options)


def create_builder(kernel):
    return KernelBuilder(get_host(), kernel.spec.source, kernel.spec.layout)


def has_threads_parameter(kernel):
    return "gcc:threads" in create_builder(kernel).space.parameters


@pytest.mark.parametrize(
    "extra_choices",
    [{}, {"gcc:affinity": "close", "gcc:schedule": "dynamic-16"}, {"specialise": "on"}],
)
def test_threads_match_the_baseline_and_restore_the_affinity(extra_choices):
    kernel, affinity = create_sum_kernel("int64_t"), os.sched_getaffinity(0)
    assert run_build(kernel, TABLE, ["x"], TWO_THREADS | extra_choices) == run_build(
        kernel, TABLE, ["x"], {}
    )
    assert os.sched_getaffinity(0) == affinity


def test_thread_count_follows_the_combination():
    text = """#include <omp.h>
    int32_t f(int32_t x) {
        int32_t count = 0;
        #pragma omp parallel
        count = omp_get_num_threads();
        return count;
    }"""
    assert not has_threads_parameter(create_c_kernel(text))
    kernel = create_c_kernel(text, tolerance=1e-9)
    assert set(run_build(kernel, TABLE, ["x"], TWO_THREADS).to_pylist()) == {2}
    assert set(run_build(kernel, TABLE, ["x"], {}).to_pylist()) == {1}


def test_a_float_reduction_has_threads_only_under_a_tolerance():
    assert not has_threads_parameter(create_sum_kernel("double"))
    assert has_threads_parameter(create_sum_kernel("double", tolerance=1e-9))


def test_available_cpus_limit_threads_and_set_the_host_class(monkeypatch):
    kernel = create_sum_kernel("int64_t")
    assert create_builder(kernel).host_class != get_host().id
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert not has_threads_parameter(kernel)
    assert create_builder(kernel).host_class == get_host().id


def test_spark_task_cpu_count_is_spark_task_cpus(spark):
    def report_cpu_count(batches):
        yield pa.record_batch({"n": [get_allowed_cpu_count()]})

    assert spark.range(1, numPartitions=1).mapInArrow(report_cpu_count, "n long").first()[0] == 1


def test_a_forked_child_can_still_run_on_threads():
    kernel = create_sum_kernel("int64_t")
    run_build(kernel, TABLE, ["x"], TWO_THREADS)
    child = multiprocessing.get_context("fork").Process(
        target=run_build, args=(kernel, TABLE, ["x"], TWO_THREADS)
    )
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


def test_a_threaded_build_is_tried_and_replayed_with_first_touch():
    kernel = create_sum_kernel("int64_t")
    runner, batch = create_kernel_target(kernel, TABLE, ["x"], 1e-5)
    trial = run_trial(runner, TrialRequest("request", TWO_THREADS, {}))
    assert trial.verdict in (Verdict.TIMED, Verdict.INCONCLUSIVE), trial.detail
    paths = [runner.build_combination(Combination(choices)).path for choices in ({}, TWO_THREADS)]
    replayed = KernelReplayer(get_host(), kernel.spec, 1 << 30, first_touch=True).replay_builds(
        batch, paths, 60
    )
    assert find_result_difference(kernel.spec, *replayed.results) is None
    assert replayed.results[1].buffers["result"].values.any()
