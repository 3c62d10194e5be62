"""The samples of a trial, and the isolation of its timings."""

import numpy as np
import pyarrow as pa
import pytest

from iodc_spark.model.messages import TrialRequest, Verdict, get_sample_shape
from iodc_spark.worker.tuning.trial_runner import run_trial
from tests.support import create_c_kernel, create_kernel_target, require_cpu_features


@require_cpu_features("avx2", "xgetbv1")
def test_a_candidate_cannot_leave_vector_state_that_slows_the_next_build():
    # The baseline reports whether the upper halves are dirty, so any leak is a mismatch.
    kernel = create_c_kernel("""
        int f(int x) {
        #ifdef __AVX2__
            __asm__ volatile("vpcmpeqd %ymm15, %ymm15, %ymm15");
            return 0;
        #else
            unsigned in_use, high;
            __asm__ volatile("xgetbv" : "=a"(in_use), "=d"(high) : "c"(1));
            return x ? in_use & 4 : 0;
        #endif
        }""")
    target, _ = create_kernel_target(
        kernel, pa.table({"x": np.arange(640) // 64}), ["x"], record_seconds=5e-5
    )
    choices = {"target": "avx2", "gcc:fexpensive-optimizations": "off"}
    assert (
        run_trial(target, TrialRequest("o", choices, {}, is_sanitized=True)).verdict
        == Verdict.TIMED
    )


@pytest.mark.parametrize("record_seconds", [1e-7, 1e-6, 1e-4, 1e-2, 1.0])
def test_samples_are_sized_by_time(record_seconds):
    row_count, round_count = get_sample_shape(record_seconds, 1)
    assert round_count >= 3
    assert 0.02 < row_count * round_count * record_seconds <= max(0.06, 3 * record_seconds)


def test_a_sample_consists_of_contiguous_ranges_from_across_the_batch():
    kernel = create_c_kernel("int f(int x) { return x; }")
    _, batch = create_kernel_target(kernel, pa.table({"x": np.arange(100_000)}), ["x"])
    values = batch.sample_rows(4096, np.random.default_rng(0)).inputs["x"].values
    steps = np.diff(values)
    assert len(values) == 4096
    assert steps.min() == 1
    assert 1 < (steps > 1).sum() < 8
    assert values[-1] - values[0] > 50_000
