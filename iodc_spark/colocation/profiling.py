"""The measurements of `iodc bubble`: a service's sensitivity curve, and a job's bubble score."""

import os
import time
from collections.abc import Callable, Sequence
from typing import Any

from iodc_spark.colocation.batch_workload import BatchWorkload
from iodc_spark.colocation.bubble import MIB, Bubble, read_cache_bytes, start_reporter
from iodc_spark.colocation.duty_cycle import DutyCycleRunner, ProgressSource
from iodc_spark.colocation.dynamic_bubble import (
    MIN_BURST_COUNT,
    PressureSource,
    create_bubble_sources,
    interleave_sources,
    measure_sources,
)
from iodc_spark.colocation.sensitivity import SensitivityCurve
from iodc_spark.errors import ColocationError
from iodc_spark.toolchain.host import Host


class BubbleProfiler:
    """Measures with a bubble on `cpus`, and returns the results as columns of a `SharingRow`.

    `cpus` defaults to the last available CPU, and `cache_mib` to the size of its last-level cache.
    """

    def __init__(
        self,
        host: Host,
        cpus: Sequence[int],
        cache_mib: float | None,
        round_count: int,
        min_warmup_seconds: float,
        idle_timeout: float,
    ) -> None:
        available_cpus = os.sched_getaffinity(0)
        if unavailable_cpus := set(cpus) - available_cpus:
            raise ColocationError(
                f"CPU {min(unavailable_cpus)} is not one of the CPUs available to this process:"
                f" {', '.join(map(str, sorted(available_cpus)))}."
            )
        self.host, self._cpus = host, sorted(set(cpus)) or [max(available_cpus)]
        self._cache_bytes = int(cache_mib * MIB) if cache_mib else read_cache_bytes(self._cpus[0])
        self._round_count = round_count
        self._min_warmup_seconds, self._idle_timeout = min_warmup_seconds, idle_timeout

    def measure_curve(
        self, metric: ProgressSource, target_qos: float, report_progress: Callable[[float], None]
    ) -> dict[str, Any]:
        """Measures the service's QoS at each bubble size, keeping its mean QoS at `target_qos`."""
        with Bubble(self.host, self._cpus, self._cache_bytes) as bubble:
            runner = DutyCycleRunner(metric, self._min_warmup_seconds, self._idle_timeout)
            sources, start = create_bubble_sources(bubble), time.monotonic()
            measure_sources(runner, sources, self._round_count, target_qos, report_progress)
        seconds = time.monotonic() - start
        bursts = [burst for source in sources for burst in source.bursts]
        return self._build_curve_columns(bubble, sources) | {
            "seconds": seconds,
            "target": target_qos,
            "qos": 1 - sum(burst.lost_progress / burst.solo_rate for burst in bursts) / seconds,
            "ratio": sum(burst.run_seconds for burst in bursts) / seconds,
        }

    def measure_score(
        self, start_workload: Callable[[], BatchWorkload], report_progress: Callable[[float], None]
    ) -> dict[str, Any]:
        """Finds the bubble size that slows the reporter as much as the workload does.

        `start_workload` is called once the reporter is ready. The workload is left running.
        """
        with (
            start_reporter(self.host, self._choose_reporter_cpu(), self._cache_bytes) as metric,
            Bubble(self.host, self._cpus, self._cache_bytes) as bubble,
        ):
            workload = start_workload()
            runner = DutyCycleRunner(
                metric,
                self._min_warmup_seconds,
                self._idle_timeout,
                lambda: workload.is_finished() or bool(workload.last_signal),
            )
            bubble_sources, start = create_bubble_sources(bubble), time.monotonic()
            job_source = PressureSource(workload, workload.refresh_processes)
            sources = interleave_sources(bubble_sources, job_source)
            try:
                measure_sources(runner, sources, self._round_count, 0, report_progress)
                if workload.last_signal:
                    raise ColocationError("The job was interrupted before it had a score.")
                if workload.is_finished() and len(bubble_sources[-1].bursts) < MIN_BURST_COUNT:
                    run_seconds = sum(burst.run_seconds for burst in job_source.bursts)
                    raise ColocationError(
                        f"The job exited after {run_seconds:.1f} s of work, which is too little to"
                        " score. Give it a larger input."
                    )
            finally:
                workload.resume_work()
        columns = self._build_curve_columns(bubble, bubble_sources)
        qos, _ = job_source.estimate_qos()
        curve = SensitivityCurve(columns["bubble_mib"], columns["bubble_qos"])
        return columns | {
            "seconds": time.monotonic() - start,
            "qos": qos,
            "score_mib": curve.find_score(qos),
        }

    def _choose_reporter_cpu(self) -> int:
        """Returns the free CPU nearest to the bubble's, the most likely to share its cache."""
        if not (free_cpus := os.sched_getaffinity(0) - set(self._cpus)):
            raise ColocationError("The reporter needs a dedicated CPU. Leave one out of --cpus.")
        return min(sorted(free_cpus), key=lambda cpu: abs(cpu - self._cpus[0]))

    def _build_curve_columns(
        self, bubble: Bubble, sources: Sequence[PressureSource]
    ) -> dict[str, Any]:
        estimates = [source.estimate_qos() for source in sources]
        return {
            "bubble_threads": len(self._cpus),
            "bubble_mib": [size / MIB for size in bubble.sizes],
            "bubble_qos": [qos for qos, _ in estimates],
            "bubble_margins": [margin for _, margin in estimates],
        }
