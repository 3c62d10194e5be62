"""Benchmarks of the bubble's prediction error, and of the chosen co-schedule's quality."""

import itertools
import json
import shlex
import statistics
import subprocess
import time
from contextlib import ExitStack
from functools import partial

import numpy as np

from benchmarks.colocation.observer import QosObserver, RatioEstimate
from benchmarks.colocation.testbed import (
    BATCH_CPU,
    BOTH_CPUS,
    CACHE_KIB,
    SERVICE_CPU,
    run_iodc,
)

_SCORED_JOBS = "xz", "scatter-quarter", "stream-quarter", "stream-eightfold"
_QUEUE_WORKLOADS = {
    "search": ("search", CACHE_KIB // 4),
    "compute": ("compute", 1),
    "scatter": ("scatter", CACHE_KIB // 4),
    "stream": ("stream", CACHE_KIB),
}
_PROCESS_COUNTS = {"wide-1": 2, "wide-2": 2, "narrow-1": 1, "narrow-2": 1}
_JOB_SECONDS = 0.7


def measure_prediction_error(testbed, services, scale):
    """Predicted QoS, against each pairing's QoS as measured before and after the curve."""
    round_count = max(round(3 * scale), 3)
    arguments = "bubble", "--cpus", BATCH_CPU, "--rounds", round_count, "--format", "json"
    for job in _SCORED_JOBS:
        command = "taskset", "-c", BATCH_CPU, *testbed.build_job_argv(job)
        score = run_iodc(*arguments, "--job", job, "--stop", "--", *command)
        yield {
            "Job": job,
            "Score": f"{score['score_mib']:.1f} MiB",
            "Reporter": f"{score['qos']:.1%}",
        }
    errors, drifts = [], []
    for name in services:
        with testbed.start_service(name) as service:
            qos_before = _measure_pairings(testbed, service, scale)
            # A low target shortens the measurement, and this service has no users.
            service_options = "--name", name, "--progress", service.counter_path, "--target", 0.6
            curve = run_iodc(*arguments, *service_options)
            qos_after = _measure_pairings(testbed, service, scale)
        yield {"Curve": name} | {f"{p['mib']:g} MiB": f"{p['qos']:.0%}" for p in curve["curve"]}
        for pairing in curve["pairings"]:
            before, after = qos_before[pairing["job"]], qos_after[pairing["job"]]
            errors.append(abs(pairing["qos"] - (before.value + after.value) / 2))
            drifts.append(abs(before.value - after.value))
            yield {
                "Service": name,
                "Job": pairing["job"],
                "Predicted": f"{pairing['qos']:.1%}",
                "Measured before": before,
                "Measured after": after,
            }
    yield {
        "Mean error, in points": f"{100 * statistics.fmean(errors):.1f}",
        "Maximum": f"{100 * max(errors):.1f}",
        "Mean drift from before to after": f"{100 * statistics.fmean(drifts):.1f}",
    }


def _measure_pairings(testbed, service, scale):
    """Returns the QoS of `service` beside each unthrottled job."""
    qos_by_job, burst_count = {}, max(round(4 * scale), 3)
    for name in _SCORED_JOBS:
        with testbed.start_job(name) as job:
            qos_by_job[name] = QosObserver(service, job).measure_unthrottled_qos(burst_count)
    return qos_by_job


def measure_cache_bound_schedule(testbed, services, scale):
    """The schedule that `colocate` learns for four programs on two cores, against all others."""

    def measure_dmi(first_job, second_job):
        with (
            testbed.start_counted_workload(SERVICE_CPU, *_QUEUE_WORKLOADS[first_job]) as first,
            testbed.start_counted_workload(BATCH_CPU, *_QUEUE_WORKLOADS[second_job]) as second,
        ):
            observers = QosObserver(first, second.process), QosObserver(second, first.process)
            speeds = [observer.measure_unthrottled_qos(1).value for observer in observers]
        return statistics.fmean(speeds)

    commands = {name: _calibrate_argv(testbed, name) for name in _QUEUE_WORKLOADS}
    yield from _evaluate_schedule(testbed, commands, scale, measure_dmi)


def measure_cpu_bound_schedule(testbed, services, scale):
    """The same comparison for programs that compete for cores, which interfere on any host."""

    def measure_dmi(*pair):
        solo_steps = [_count_steps(testbed, name)[0] for name in pair]
        return statistics.fmean(np.divide(_count_steps(testbed, *pair), solo_steps))

    loop = shlex.join(_calibrate_argv(testbed, "compute"))
    commands = {
        name: ["sh", "-c", f"{loop} & " * count + "wait"] for name, count in _PROCESS_COUNTS.items()
    }
    yield from _evaluate_schedule(testbed, commands, scale, measure_dmi)


def _calibrate_argv(testbed, name):
    """Returns the argv of workload `name`, with a step count that takes `_JOB_SECONDS` solo."""
    with testbed.start_counted_workload(BATCH_CPU, *_QUEUE_WORKLOADS[name]) as workload:
        time.sleep(_JOB_SECONDS)
        return testbed.build_workload_argv(*_QUEUE_WORKLOADS[name], workload.read_count())


def _count_steps(testbed, *names):
    """Returns the steps that each job's processes complete in `_JOB_SECONDS`, on both cores."""
    start_loop = partial(testbed.start_counted_workload, BOTH_CPUS, *_QUEUE_WORKLOADS["compute"])
    with ExitStack() as stack:
        jobs = [
            [stack.enter_context(start_loop()) for _ in range(_PROCESS_COUNTS[name])]
            for name in names
        ]

        def read_counts():
            return np.array([sum(workload.read_count() for workload in job) for job in jobs])

        initial_counts = read_counts()
        time.sleep(_JOB_SECONDS)
        return read_counts() - initial_counts


def _evaluate_schedule(testbed, commands, scale, measure_dmi):
    """Yields a row for the schedule that `colocate` learns, then one for each remeasured one."""
    queue_path = testbed.directory / "queue.toml"
    lines = (f"{name} = {json.dumps(command)}" for name, command in commands.items())
    queue_path.write_text("\n".join(["[jobs]", *lines]))
    for _ in range(max(round(6 * scale), 4)):
        run_iodc("colocate", queue_path, "--run", stderr=subprocess.DEVNULL)
    schedules = {"best": {}, "worst": {}}
    for record in run_iodc("colocate", queue_path, "--format", "json"):
        schedules.get(record["schedule"], {})[record["jobs"]] = record["dmi"]
    best_total, worst_total = (sum(schedule.values()) for schedule in schedules.values())
    chosen = ", ".join(schedules["best"])
    yield {
        "Chosen": chosen,
        "Total DMI": f"{best_total:.2f}",
        "Over the worst": f"{best_total / worst_total - 1:.0%}",
    }
    totals = _measure_all_schedules(commands, measure_dmi, max(round(3 * scale), 2))
    min_total = min(total.value for total in totals.values())
    for name, total in sorted(totals.items(), key=lambda item: -item[1].value):
        yield {
            "Remeasured": name + " (chosen)" * (name == chosen),
            "Total DMI": f"{total.value:.2f} ± {total.margin:.2f}",
            "Over the worst": f"{total.value / min_total - 1:.0%}",
        }


def _measure_all_schedules(jobs, measure_dmi, round_count):
    """Returns each schedule's total DMI from step counts, independently of `colocate`'s method."""
    first, *others = sorted(jobs)
    schedules = [[(first, other), tuple(sorted(set(others) - {other}))] for other in others]
    totals = {", ".join(" + ".join(pair) for pair in schedule): [] for schedule in schedules}
    named_schedules = zip(totals, schedules, strict=True)
    for _, (name, schedule) in itertools.product(range(round_count), named_schedules):
        totals[name].append(sum(measure_dmi(*pair) for pair in schedule))
    return {
        name: RatioEstimate.from_samples(values, [1] * round_count)
        for name, values in totals.items()
    }
