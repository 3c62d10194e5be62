"""Measures whether cache contention causes false promotions, or hides real speedups."""

import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from benchmarks.safety import kernels
from iodc_spark.model.combination import Combination
from iodc_spark.model.messages import TrialRequest, TrialResult
from iodc_spark.model.settings import read_settings
from iodc_spark.toolchain.host import get_current_host
from iodc_spark.toolchain.kernel_builder import KernelBuilder
from iodc_spark.tuning.master import Master
from iodc_spark.worker.arrow.input_batch import InputBatch
from iodc_spark.worker.tuning.kernel_target import KernelTarget
from iodc_spark.worker.tuning.trial_runner import run_trial

# It runs in bursts, because a steady load would slow both builds equally.
_CO_RUNNER_SCRIPT = """
import os, random, time, numpy as np
block, parent = np.zeros(1 << 25), os.getppid()
indices = np.random.randint(len(block), size=1 << 18)
while os.getppid() == parent:
    deadline = time.monotonic() + random.uniform(0.002, 0.03)
    while time.monotonic() < deadline:
        block[indices] += 1
        indices = (indices * 5 + 1) % len(block)
    time.sleep(random.uniform(0, 0.005))
"""


def measure_promotions(equal_count=500, faster_count=50):
    """Counts promotions in real trials, while another process sweeps 256 MiB of memory."""
    spec, settings = kernels.create_lookup_kernel().spec, read_settings()
    builder, rng = (
        KernelBuilder(get_current_host(settings), spec.source, spec.layout),
        np.random.default_rng(0),
    )
    batch = InputBatch(spec.layout, [pa.array(rng.integers(1 << 20, size=100_000))], ["x"])
    target = KernelTarget(builder, spec, settings, batch, {}, 1e-6, rng)

    trial_counts = Counter()

    def run_counted_trial(choices) -> TrialResult:
        trial_counts[str(choices)] += 1
        return run_trial(target, TrialRequest("", choices, {}, is_sanitized=True))

    def is_promoted(choices):
        """Returns whether a new study promotes `choices`.

        As in a job, the trial is repeated after a first pass or an inconclusive speedup.
        """
        origin = {"run_id": "", "kernel": spec.name, "kernel_key": spec.key}
        study = Master(origin, settings, [], time.time, rng).get_run_state("").study
        study.update_space("", builder.space)
        while True:
            study.record_result(run_counted_trial(choices))
            stats = study.state.stats.get(Combination(choices).id)
            if study.production or not (
                stats and (stats.consecutive_wins or stats.undecided_timings)
            ):
                return bool(study.production)

    equal_choices, faster_choices = {"tunable.PAD": "2"}, {"tunable.STEPS": "100"}
    first_trial = run_counted_trial(equal_choices)
    target.checker.record_seconds = np.median(first_trial.baseline_seconds) / first_trial.records
    with _start_co_runner():
        equal_promotions = sum(is_promoted(equal_choices) for _ in range(equal_count))
        faster_promotions = sum(is_promoted(faster_choices) for _ in range(faster_count))
        return {
            f"equal builds promoted, of {equal_count}": equal_promotions,
            f"10% gains promoted, of {faster_count}": faster_promotions,
            "trials for an equal build": trial_counts[str(equal_choices)] / equal_count,
            "trials for a faster one": trial_counts[str(faster_choices)] / faster_count,
        }


@contextmanager
def _start_co_runner():
    with subprocess.Popen([sys.executable, "-c", _CO_RUNNER_SCRIPT]) as process:
        time.sleep(1)
        try:
            yield
        finally:
            process.kill()
