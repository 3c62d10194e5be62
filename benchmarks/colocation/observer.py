"""Measures QoS independently of the controller, from a counter and a job's process state."""

import itertools
import math
import signal
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

_POLL_SECONDS = 0.004
_MAX_SOLO_RATE_RATIO = 1.15  # a sample is discarded if its two solo rates differ by more
_MAX_CYCLE_SECONDS = 2.2
_MAX_RATE_WINDOW_SECONDS = 0.2


class RatioEstimate(NamedTuple):
    """A ratio with its uncertainty."""

    value: float
    margin: float  # half of its 95% confidence interval

    @classmethod
    def from_samples(cls, numerators, denominators):
        """Estimates the ratio of the sums of paired samples."""
        numerators, denominators = np.array(numerators), np.array(denominators)
        value, count = numerators.sum() / denominators.sum(), len(numerators)
        variance = np.square(numerators - value * denominators).sum() * count / max(count - 1, 1)
        margin = 2 * math.sqrt(variance) / denominators.sum() if count > 1 else math.nan
        return cls(float(value), margin)

    def __str__(self):
        if math.isnan(self.margin):
            return "too few samples"
        return f"{self.value:.1%} ± {100 * self.margin:.1f}"


class QosObserver:
    """Records the counter of `service`, and the times at which `job` stops and resumes."""

    def __init__(self, service, job):
        self._counter_path, self._stat_path = service.counter_path, Path(f"/proc/{job.pid}/stat")
        self._job = job
        self._times, self._counts = [], []
        self.stop_times, self.resume_times = [], []
        self._is_stopped = False

    def poll_for(self, seconds, until=lambda: False):
        """Records for `seconds`, or until `until()` is true. Returns the time at the end."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not until():
            time.sleep(_POLL_SECONDS)
            count, now = int(self._counter_path.read_bytes()), time.monotonic()
            if not self._counts or count > self._counts[-1]:
                self._times.append(now)
                self._counts.append(count)
            is_stopped = self._stat_path.read_text().rpartition(")")[2].split()[0] == "T"
            if is_stopped != self._is_stopped:
                (self.stop_times if is_stopped else self.resume_times).append(now)
                self._is_stopped = is_stopped
        return time.monotonic()

    def wait_for_stop(self):
        """Returns the time at which the job first stops."""
        self.poll_for(60, lambda: self.stop_times)
        return self.stop_times[0]

    def wait_for_cycle_start(self):
        """Returns the time at which the job next resumes, or the present if it is not throttled."""
        resume_count, now = len(self.resume_times), time.monotonic()
        if not self._is_stopped and now - self.resume_times[-1] > _MAX_CYCLE_SECONDS:
            return now
        return self.poll_for(_MAX_CYCLE_SECONDS, lambda: len(self.resume_times) > resume_count)

    def measure_unthrottled_qos(self, burst_count):
        """Returns the QoS beside the unthrottled job, from bursts that alternate with solo runs."""
        corun_rates, solo_rates = [], []
        for _ in range(burst_count):
            for number, rates in ((signal.SIGSTOP, solo_rates), (signal.SIGCONT, corun_rates)):
                self._job.send_signal(number)
                rates.append(self._compute_rate(self.poll_for(0.08), self.poll_for(0.12)))
        return RatioEstimate.from_samples(corun_rates, solo_rates)

    def compute_cycle_losses(self, start, end):
        """Yields the seconds lost and the cycle's duration, for each run phase in an interval.

        The solo rate comes from the second halves of the adjacent pauses, which must agree. This
        misses a warm-up that is longer than the pauses.
        """
        pauses = list(zip(self.stop_times, self.resume_times, strict=False))
        for (previous_stop, resumed_at), (paused_at, ended_at) in itertools.pairwise(pauses):
            if start <= resumed_at < end:
                window_before = min((resumed_at - previous_stop) / 2, _MAX_RATE_WINDOW_SECONDS)
                window_after = min((ended_at - paused_at) / 2, _MAX_RATE_WINDOW_SECONDS)
                settled_at = paused_at + window_after
                rates = (
                    self._compute_rate(resumed_at - window_before, resumed_at),
                    self._compute_rate(settled_at, settled_at + window_after),
                )
                if max(rates) >= _MAX_SOLO_RATE_RATIO * min(rates):
                    continue
                solo_seconds = self._compute_progress(resumed_at, settled_at) / (sum(rates) / 2)
                yield settled_at - resumed_at - solo_seconds, ended_at - resumed_at

    def compute_duty_ratio(self, start, end):
        """Returns the fraction of the time from `start` to `end` in which the job ran."""
        pauses = itertools.zip_longest(self.stop_times, self.resume_times, fillvalue=end)
        paused_seconds = sum(max(min(resume, end) - max(stop, start), 0) for stop, resume in pauses)
        return 1 - paused_seconds / (end - start)

    def _compute_progress(self, start, end):
        start_count, end_count = np.interp([start, end], self._times, self._counts)
        return end_count - start_count

    def _compute_rate(self, start, end):
        return self._compute_progress(start, end) / (end - start)


def estimate_qos(cycle_losses):
    """Returns the QoS over the results of `QosObserver.compute_cycle_losses`."""
    lost_seconds, cycle_seconds = zip(*list(cycle_losses) or [(math.nan, 1)], strict=True)
    loss = RatioEstimate.from_samples(lost_seconds, cycle_seconds)
    return RatioEstimate(1 - loss.value, loss.margin)
