"""A benchmark of how soon flux restores QoS, after harmless work turns harmful."""

import math
import os
import statistics

import numpy as np

from benchmarks.colocation.job_mix import HARMFUL, PROGRAM
from benchmarks.colocation.observer import QosObserver, estimate_qos
from benchmarks.colocation.testbed import SERVICE_CPU
from benchmarks.colocation.throttling import measure_baseline

_TARGET, _TOLERANCE = 0.95, 0.01
_TRIAL_COUNT = 2
_HARMLESS_SECONDS = 5, 7  # a range, so that the changes fall at different times between probes
_HARMFUL_SECONDS, _DEADLINE_SECONDS = 6, 2
_QOS_WINDOW_SECONDS = 2


def measure_recovery(testbed, services, scale):
    """A harmless job moves onto the service's core, with a 95% target."""
    trial_count = max(round(_TRIAL_COUNT * scale), 1)
    for name in services:
        interference = 1 - measure_baseline(testbed, name, HARMFUL, scale).qos.value
        with testbed.start_service(name) as service:
            trials = [
                _run_trial(testbed, service, interference, seconds)
                for seconds in np.linspace(*_HARMLESS_SECONDS, trial_count)
            ]
        duty_ratios, recovery_seconds, losses = zip(*trials, strict=True)
        yield {
            "Service": name,
            "Running time in the second before": f"{statistics.fmean(duty_ratios):.0%}",
            "Time to recover, by trial": ", ".join(f"{time:.2f} s" for time in recovery_seconds),
            f"QoS from {_DEADLINE_SECONDS} s on": estimate_qos([*cycles for cycles in losses]),
        }


def _run_trial(testbed, service, interference, harmless_seconds):
    """Returns the duty ratio before the change, the time to recover, and later cycles' losses."""
    with testbed.start_job(PROGRAM) as job, testbed.start_flux(service, job, _TARGET):
        observer = QosObserver(service, job)
        observer.wait_for_stop()
        changed_at = observer.poll_for(harmless_seconds)
        os.sched_setaffinity(job.pid, {SERVICE_CPU})
        observer.poll_for(_HARMFUL_SECONDS)
        end = observer.wait_for_cycle_start()

    def meets_target(start):
        duty_ratio = observer.compute_duty_ratio(start, start + _QOS_WINDOW_SECONDS)
        return 1 - interference * duty_ratio >= _TARGET - _TOLERANCE

    starts = [time for time in observer.stop_times if changed_at < time < end - _QOS_WINDOW_SECONDS]
    return (
        observer.compute_duty_ratio(changed_at - 1, changed_at),
        next(filter(meets_target, starts), math.inf) - changed_at,
        list(observer.compute_cycle_losses(changed_at + _DEADLINE_SECONDS, end)),
    )
