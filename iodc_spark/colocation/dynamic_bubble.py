"""The dynamic bubble: short bursts of memory pressure, with pauses that maintain a target QoS."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np

from iodc_spark.colocation.bubble import Bubble
from iodc_spark.colocation.duty_cycle import DutyCycleRunner, Throttle
from iodc_spark.colocation.trace import Burst
from iodc_spark.errors import ColocationError
from iodc_spark.tuning.statistics import estimate_speedup

MIN_BURST_COUNT = 3
# A burst's length in settling times: one for the pressure to build up, and two to measure it.
_BURST_FACTOR = 3
_SIZES_PER_JOB_BURST = 3


@dataclass
class PressureSource:
    """One bubble size or a batch job, with its measured bursts. `prepare` runs before each."""

    workload: Throttle
    prepare: Callable[[], None] = lambda: None
    bursts: list[Burst] = field(default_factory=list)

    def estimate_qos(self) -> tuple[float, float]:
        """Returns the QoS beside the unthrottled source, and half its 95% confidence interval."""
        if len(self.bursts) < MIN_BURST_COUNT:
            raise ColocationError(
                "The service's counter changed too rarely to be measured. Apply a steady load."
            )
        qos, low, high = estimate_speedup(
            [burst.steady_rate for burst in self.bursts],
            [burst.solo_rate for burst in self.bursts],
            np.random.default_rng(0),
        )
        return qos, min((high - low) / 2, 1.0)


def create_bubble_sources(bubble: Bubble) -> list[PressureSource]:
    """Returns one source for each size of `bubble`."""
    return [PressureSource(bubble, partial(bubble.set_size, size)) for size in bubble.sizes]


def interleave_sources(
    bubble_sources: Sequence[PressureSource], job_source: PressureSource
) -> list[PressureSource]:
    """Returns a burst order in which host noise affects the job and the bubble equally."""
    batches = batched(bubble_sources, _SIZES_PER_JOB_BURST, strict=False)
    return [source for batch in batches for source in (job_source, *batch)]


def measure_sources(
    runner: DutyCycleRunner,
    sources: Sequence[PressureSource],
    round_count: int,
    target_qos: float,
    report_progress: Callable[[float], None] = lambda fraction: None,
) -> None:
    """Runs one burst of each source in each round, keeping the mean QoS at `target_qos`."""
    all_workloads = {source.workload for source in sources}
    allowed_loss, deficit_seconds = 1 - target_qos, 0.0
    for burst_number, source in enumerate(list(sources) * round_count, 1):
        throttle = _ExclusiveThrottle(source.workload, all_workloads)
        runner.ensure_solo_rate(throttle)
        source.prepare()
        pause_seconds = runner.warmup.choose_pause(runner.min_pause_seconds)
        burst = runner.run_cycle(throttle, _BURST_FACTOR * runner.settling_seconds, pause_seconds)
        if runner.is_interrupted():
            return
        if runner.is_service_idle:
            raise ColocationError(
                f"The service's counter has not changed for {runner.idle_timeout:g} s."
                " Apply a steady load, or raise --patience."
            )
        if burst:
            source.bursts.append(burst)
            allowance = allowed_loss * burst.cycle_seconds
            loss = burst.lost_progress / burst.solo_rate
            # A surplus of up to one cycle's allowance is carried over, to average out noise.
            deficit_seconds = max(deficit_seconds + (loss - allowance), -allowance)
        if deficit_seconds > 0:
            recovery_seconds = max(deficit_seconds / allowed_loss, runner.min_pause_seconds)
            runner.run_cycle(throttle, 0, recovery_seconds)
            deficit_seconds -= allowed_loss * recovery_seconds
        report_progress(burst_number / (round_count * len(sources)))


class _ExclusiveThrottle(NamedTuple):
    """Pauses all workloads, and resumes only the active one."""

    active_workload: Throttle
    all_workloads: set[Throttle]

    def pause_work(self, timeout: float) -> None:
        for workload in self.all_workloads:  # inactive ones must stay paused for the next burst
            workload.pause_work(_BURST_FACTOR * timeout)

    def resume_work(self) -> None:
        self.active_workload.resume_work()
