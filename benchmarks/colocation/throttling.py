"""Benchmarks of flux in a steady state: the service's QoS, and the CPU time of batch work."""

import statistics
import time
from functools import cache
from typing import NamedTuple

import numpy as np

from benchmarks.colocation.job_mix import HARMFUL, MARGINAL_JOBS, MIX, PROGRAM, TARGETS
from benchmarks.colocation.observer import QosObserver, RatioEstimate, estimate_qos

_BURST_COUNT, _STATIC_SECONDS = 10, 4
# The start-up, from flux's first pause, which is reported separately, and then the measurement.
# Both are longer for work that meets the target, because its pauses become rare only gradually.
_THROTTLED_SECONDS, _UNTHROTTLED_SECONDS = (4, 8), (15, 40)
_MAX_THROTTLED_DUTY_RATIO = 0.9
_PAPER_GAIN = "up to 2.2×"


class Baseline(NamedTuple):
    """A pairing without flux."""

    qos: RatioEstimate
    cores: float  # the job's CPU seconds per second


class FluxResult(NamedTuple):
    """A pairing under flux."""

    qos: RatioEstimate | None  # None if the pauses are too rare to give the solo rate
    cores: float
    service_core_share: float  # the part of `cores` that is on the service's core
    duty_ratio: float
    startup_paused_seconds: float


def check_interference(testbed, services, scale):
    """Each job's unthrottled effect on each service, against the range that defines its class."""
    pairings = [(service, job_class) for service in services for job_class in MIX]
    for service, job_class in pairings + [("compute", job) for job in MARGINAL_JOBS.values()]:
        qos, cores = measure_baseline(testbed, service, job_class, scale)
        distance = max(job_class.min_qos - qos.value, qos.value - job_class.max_qos)
        verdict = "yes" if distance <= 0 else "within error" if distance <= qos.margin else "NO"
        yield {
            "Service": service,
            "Job": job_class.name,
            "Nice level on the service's core": str(job_class.service_core_nice).lower(),
            "Class's QoS": f"{job_class.min_qos:.0%} to {min(job_class.max_qos, 1):.0%}",
            "QoS unthrottled": qos,
            "Job's cores": f"{cores:.3f}",
            "In its class": verdict,
        }


def measure_utilization(testbed, services, scale):
    """The CPU time that the mix obtains under flux, and under static placement.

    Static placement runs a job unthrottled or not at all. It is given each pairing's measured QoS.
    """
    for target in TARGETS:
        comparisons = []
        for service in services:
            for job_class in MIX:
                comparisons.append(_compare_pairing(testbed, service, job_class, target, scale))
                yield comparisons[-1].row
        flux_cores = statistics.fmean(pairing.flux_cores for pairing in comparisons)
        static_cores = statistics.fmean(pairing.static_cores for pairing in comparisons)
        admitted = [pairing for pairing in comparisons if pairing.static_cores]
        lowest = min(admitted or comparisons, key=lambda p: p.flux_cores / (p.static_cores or 1))
        yield {
            "Target": f"{target:.0%}",
            "Mean cores, flux": f"{flux_cores:.3f}",
            "Mean cores, static": f"{static_cores:.3f}",
            "Gain on the mix": _format_gain(flux_cores, static_cores),
            "Lowest pairing": _format_gain(lowest.flux_cores, lowest.static_cores),
            "Paper": _PAPER_GAIN,
        }


def measure_precision(testbed, services, scale):
    """A compute-only service, which has little noise, beside marginal and harmful jobs."""
    for target in TARGETS:
        for job_class in (MARGINAL_JOBS[target], HARMFUL):
            yield _compare_pairing(testbed, "compute", job_class, target, scale).row


@cache  # every table uses the values that `check_interference` reports
def measure_baseline(testbed, service_name, job_class, scale):
    with (
        testbed.start_service(service_name) as service,
        testbed.start_job(PROGRAM, job_class.service_core_nice) as job,
    ):
        observer = QosObserver(service, job)
        qos = observer.measure_unthrottled_qos(max(round(_BURST_COUNT * scale), 3))
        meter = _CpuMeter(job)
        observer.poll_for(_STATIC_SECONDS * scale)  # as under flux
        return Baseline(qos, meter.compute_cores().sum())


class _CpuMeter:
    """Measures the CPU time of `job` from now on."""

    def __init__(self, job):
        self._job, self._initial_cpu_seconds = job, job.read_cpu_seconds()
        self._start, self._initial_own_seconds = time.monotonic(), time.process_time()

    def compute_cores(self):
        """Returns each process's CPU time, as a fraction of the time that its core was available.

        The observer's polling takes several percent of the batch core, and that varies with the
        host's speed by more than flux's cost.
        """
        cpu_seconds = self._job.read_cpu_seconds() - self._initial_cpu_seconds
        available_seconds = np.full(len(cpu_seconds), time.monotonic() - self._start)
        available_seconds[0] -= time.process_time() - self._initial_own_seconds
        return cpu_seconds / available_seconds


class _Comparison(NamedTuple):
    flux_cores: float
    static_cores: float
    row: dict


def _compare_pairing(testbed, service_name, job_class, target, scale):
    baseline = measure_baseline(testbed, service_name, job_class, scale)
    # Noise must not reject a job whose class meets the target, as that would favor flux.
    tolerance = baseline.qos.margin if job_class.min_qos >= target else 0
    is_admitted = baseline.qos.value + tolerance >= target
    startup_seconds, seconds = _UNTHROTTLED_SECONDS if is_admitted else _THROTTLED_SECONDS
    result = _measure_under_flux(
        testbed, service_name, job_class, target, startup_seconds, scale * seconds
    )
    static_cores = baseline.cores if is_admitted else 0
    row = {
        "Service": service_name,
        "Job": job_class.name,
        "Target": f"{target:.0%}",
        "QoS under flux": result.qos or f"as unthrottled: {baseline.qos}",
        "Share of the service's core": f"{result.service_core_share:.1%}",
        "Running time": f"{result.duty_ratio:.1%}",
        "Paused in start-up": f"{result.startup_paused_seconds:.1f} s",
        "Cores, flux": f"{result.cores:.3f}",
        "Cores, static": f"{static_cores:.3f}",
        "Gain": _format_gain(result.cores, static_cores),
    }
    return _Comparison(result.cores, static_cores, row)


def _measure_under_flux(testbed, service_name, job_class, target, startup_seconds, seconds):
    with (
        testbed.start_service(service_name) as service,
        testbed.start_job(PROGRAM, job_class.service_core_nice) as job,
        testbed.start_flux(service, job, target),
    ):
        observer = QosObserver(service, job)
        first_stop = observer.wait_for_stop()
        observer.poll_for(startup_seconds)
        start, meter = observer.wait_for_cycle_start(), _CpuMeter(job)
        observer.poll_for(seconds)
        end = observer.wait_for_cycle_start()
        cores = meter.compute_cores()
    duty_ratio = observer.compute_duty_ratio(start, end)
    is_throttled = duty_ratio <= _MAX_THROTTLED_DUTY_RATIO
    return FluxResult(
        estimate_qos(observer.compute_cycle_losses(start, end)) if is_throttled else None,
        cores.sum(),
        cores[1:].sum(),
        duty_ratio,
        (1 - observer.compute_duty_ratio(first_stop, start)) * (start - first_stop),
    )


def _format_gain(flux_cores, static_cores):
    return f"{flux_cores / static_cores:.3f}×" if static_cores else "static does not run it"
