"""Runs and pauses batch work (the paper's phase-in and phase-out) while sampling the service."""

import math
import statistics
import time
from collections import deque
from collections.abc import Callable
from typing import Protocol

from iodc_spark.colocation.interference import compute_interference
from iodc_spark.colocation.trace import Burst, ProgressTrace
from iodc_spark.colocation.warmup import WarmupEstimator

_MAX_POLL_SECONDS = 0.1
_MAX_READ_TIME_FRACTION = 0.1  # an expensive metric is polled less often
_POLLS_PER_UPDATE = 25
_DENSE_UPDATE_POLLS = 1.5  # a counter that changes within this many polls counts as continuous
_PROGRESS_WAIT_SECONDS = 0.5
_STALL_SECONDS = 0.3
# The solo rate is measured over this many settling times. A longer interval adds mostly drift.
_SOLO_INTERVAL_FACTOR = 2.5


class ProgressSource(Protocol):
    """A counter that increases with a service's progress."""

    poll_seconds: float

    def read(self) -> float | None:
        """Returns the counter's value, or None if it cannot be read now."""


class Throttle(Protocol):
    """Batch work that can be paused."""

    def pause_work(self, timeout: float) -> None:
        """Pauses the work. It resumes after `timeout` seconds even if the caller dies or hangs."""

    def resume_work(self) -> None: ...


class Clock(Protocol):
    """The functions of the `time` module that a simulation replaces."""

    def monotonic(self) -> float: ...

    def sleep(self, seconds: float, /) -> None: ...


class DutyCycleRunner:
    """Executes run/pause cycles, and measures their effect on the service's `metric`."""

    def __init__(
        self,
        metric: ProgressSource,
        min_warmup_seconds: float,
        idle_timeout: float,
        is_interrupted: Callable[[], bool] = lambda: False,
        clock: Clock = time,
    ) -> None:
        self._metric, self.idle_timeout = metric, idle_timeout
        self.is_interrupted, self.clock = is_interrupted, clock
        self.warmup = WarmupEstimator(min_warmup_seconds)
        self._polled_at = clock.monotonic()
        self._trace = ProgressTrace(self._polled_at)
        self._read_durations = deque([0.0], maxlen=9)
        self._has_stalled = False
        self._solo_rate = 0.0  # at the end of the previous pause; 0 if unknown
        self.corun_rate = 0.0  # the last one that a probe measured
        self.paused_seconds = 0.0

    @property
    def is_service_idle(self) -> bool:
        return self._polled_at - self._trace.changed_at > self.idle_timeout

    @property
    def settling_seconds(self) -> float:
        """The time from the start of a pause until the metric shows the solo rate."""
        return max(self.warmup.seconds, self._update_interval)

    @property
    def min_pause_seconds(self) -> float:
        return 2 * self.settling_seconds

    @property
    def _update_interval(self) -> float:
        return min(self._trace.update_interval, self.idle_timeout)

    @property
    def _poll_seconds(self) -> float:
        poll_seconds = max(
            self._metric.poll_seconds,
            statistics.median(self._read_durations) / _MAX_READ_TIME_FRACTION,
            self._update_interval / _POLLS_PER_UPDATE,
        )
        return min(poll_seconds, _MAX_POLL_SECONDS)

    def wait_for_progress(self) -> bool:
        """Polls briefly for a change in the counter, and returns whether there was one."""
        changed_at, self._solo_rate = self._trace.changed_at, 0.0
        deadline = self.clock.monotonic() + _PROGRESS_WAIT_SECONDS
        while self._polled_at < deadline and not self.is_interrupted():
            self._poll_metric(_MAX_POLL_SECONDS)
            if self._trace.changed_at > changed_at:
                return True
        return False

    def ensure_solo_rate(self, workload: Throttle) -> None:
        """Pauses `workload` to measure the solo rate, unless the previous cycle measured it."""
        if self._solo_rate <= 0:
            self.run_cycle(workload, 0, self.min_pause_seconds)

    def run_cycle(
        self, workload: Throttle, run_seconds: float, pause_seconds: float
    ) -> Burst | None:
        """Runs `workload`, then pauses it and leaves it paused.

        Returns None if the cycle gave no valid measurement of the service.
        """
        rate_before, self._solo_rate, self._has_stalled = self._solo_rate, 0.0, False
        if run_seconds:
            workload.resume_work()
        started_at = self.clock.monotonic()
        self._trace.discard_before(started_at)
        self._poll_until(started_at + run_seconds)
        if (paused_at := self._pause_work(workload, pause_seconds)) is None:
            return None
        return self._measure_burst(rate_before, started_at, paused_at, self._trace.changed_at)

    def measure_rate(self, min_seconds: float) -> float:
        """Returns the service's mean rate over the next `min_seconds` or more."""
        trace, self._solo_rate = self._trace, 0.0
        trace.discard_before(started_at := trace.changed_at)
        deadline = self.clock.monotonic() + min_seconds
        if self._update_interval > _DENSE_UPDATE_POLLS * self._poll_seconds:
            self._poll_until_update(deadline)
        else:  # frequent polls would take CPU time from the batch work, and add no precision
            self._poll_until(deadline, is_sparse=True)
        has_changed = trace.changed_at > started_at
        return trace.compute_rate(started_at, trace.changed_at) if has_changed else 0.0

    def run_probe(self, workload: Throttle, pause_seconds: float) -> list[float] | None:
        """Pauses the running `workload` once. Returns its interference on each side, if known.

        The solo rate is compared with the rates on both sides of a short pause, so drift cancels
        out. After a longer pause, the interference may need time to reach its steady state.
        """
        if self.is_service_idle:
            return None
        self._has_stalled, corun_seconds = False, self.min_pause_seconds
        corun_rates = [self._measure_corun_rate(corun_seconds)]
        paused_at = self._pause_work(workload, pause_seconds)
        workload.resume_work()
        if paused_at is None:
            return None
        ended_at = self._trace.changed_at
        self.warmup.observe_pause(self._trace, paused_at, ended_at)
        solo_rate = self._trace.compute_rate(
            ended_at - self._compute_solo_interval(paused_at, ended_at), ended_at
        )
        if pause_seconds <= corun_seconds:
            self._poll_until(self.clock.monotonic() + self.settling_seconds)
            corun_rates.append(self._measure_corun_rate(corun_seconds))
        is_valid = solo_rate > 0 and not self.is_interrupted()
        return [compute_interference(solo_rate, rate) for rate in corun_rates] if is_valid else None

    def _measure_corun_rate(self, seconds: float) -> float:
        started_at = self.clock.monotonic()
        self._poll_until_update(started_at + seconds)
        ended_at = max(self._trace.changed_at, started_at + seconds)
        self.corun_rate = self._trace.compute_rate(started_at, ended_at)
        return self.corun_rate

    def _pause_work(self, workload: Throttle, pause_seconds: float) -> float | None:
        """Pauses `workload` and waits. Returns the pause's start, or None if it is unmeasurable."""
        workload.pause_work(pause_seconds + 2 * self._update_interval)
        paused_at = self.clock.monotonic()
        self._poll_until_update(paused_at + pause_seconds)
        self.paused_seconds += self.clock.monotonic() - paused_at
        if self._has_stalled or self._trace.changed_at < paused_at + 0.75 * pause_seconds:
            return None
        return paused_at

    def _compute_solo_interval(self, paused_at: float, ended_at: float) -> float:
        return min(_SOLO_INTERVAL_FACTOR * self.settling_seconds, (ended_at - paused_at) / 2)

    def _measure_burst(
        self, rate_before: float, started_at: float, paused_at: float, ended_at: float
    ) -> Burst | None:
        trace = self._trace
        interval = self._compute_solo_interval(paused_at, ended_at)
        self._solo_rate = trace.compute_rate(ended_at - interval, ended_at)
        settled_at = paused_at + interval
        rate_after = trace.compute_rate(settled_at, settled_at + interval)
        if not (rate_before and rate_after and paused_at > started_at):
            return None
        self.warmup.observe_pause(trace, paused_at, ended_at)
        return Burst(
            run_seconds=paused_at - started_at,
            affected_seconds=settled_at - started_at,
            cycle_seconds=ended_at - started_at,
            rate_before=rate_before,
            rate_after=rate_after,
            affected_rate=trace.compute_rate(started_at, settled_at),
            steady_rate=trace.compute_rate(started_at + (paused_at - started_at) / 3, paused_at),
        )

    def _poll_until_update(self, time: float) -> None:
        """Polls until the first counter update after `time`, which avoids quantization error."""
        deadline = time + 2 * self._update_interval
        self._poll_until(time)
        self._poll_until(deadline, stop_on_change_after=time)

    def _poll_until(
        self, deadline: float, stop_on_change_after: float = math.inf, is_sparse: bool = False
    ) -> None:
        while (remaining_seconds := deadline - self.clock.monotonic()) > 0:
            has_changed = self._trace.changed_at >= stop_on_change_after
            if has_changed or self.is_service_idle or self.is_interrupted():
                return
            poll_seconds = _MAX_POLL_SECONDS if is_sparse else self._poll_seconds
            self._poll_metric(min(poll_seconds, remaining_seconds), is_sparse)

    def _poll_metric(self, delay: float, is_sparse: bool = False) -> None:
        """Sleeps for `delay` seconds, then adds one reading to the trace."""
        self.clock.sleep(delay)
        start = self.clock.monotonic()
        reading = self._metric.read()
        now = self.clock.monotonic()
        self._read_durations.append(now - start)
        # If this process was descheduled, the trace has a gap and the cycle is not measurable.
        lateness = now - self._polled_at - delay - statistics.median(self._read_durations)
        self._has_stalled |= lateness > _STALL_SECONDS
        self._polled_at = now
        if reading is not None:
            self._trace.add_reading((start + now) / 2, reading, is_sparse)
