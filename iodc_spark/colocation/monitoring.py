"""Lets batch work run unthrottled, monitors the service's rate, and probes with rare pauses."""

import math
from collections.abc import Generator

from iodc_spark.colocation.backoff import BackoffPolicy
from iodc_spark.colocation.duty_cycle import DutyCycleRunner, Throttle
from iodc_spark.colocation.interval_stats import IntervalStats, IntervalTimer
from iodc_spark.colocation.rate_monitor import ALARM_WINDOW_COUNT, RateMonitor

_MAX_ATTEMPT_COUNT = 5  # consecutive probes, if they fail or need confirmation
# A slow warm-up hides interference from a short pause, so some probes use a long one. These are
# the intervals between them, in multiples of their length: normally, and after a large drop.
_LONG_PAUSE_INTERVAL, _LONG_PAUSE_INTERVAL_AFTER_DROP = 400, 100


class MonitoringLoop:
    """One period of unthrottled running, which starts with the service at `rate`."""

    def __init__(
        self,
        runner: DutyCycleRunner,
        workload: Throttle,
        policy: BackoffPolicy,
        timer: IntervalTimer,
        window_seconds: float,
        rate: float,
    ) -> None:
        self._runner, self._workload, self._policy, self._timer = runner, workload, policy, timer
        self._min_window_seconds, self._monitor = window_seconds, RateMonitor(rate)
        self._long_pause_at, self._long_pause_interval = -math.inf, _LONG_PAUSE_INTERVAL

    def run_unthrottled(self) -> Generator[IntervalStats, None, float]:
        """Runs until the work must be throttled, and returns the seconds of QoS deficit.

        It yields after each window. The totals are empty except after a probe, because the loss
        in an interval is known only from the probes at both of its ends.
        """
        runner, policy, monitor = self._runner, self._policy, self._monitor
        policy.reset_interval()
        while True:
            previous_interference = policy.estimator.mean
            yield from self._wait_for_next_probe()
            changed_at = runner.clock.monotonic() - ALARM_WINDOW_COUNT * self._window_seconds
            is_measured = yield from self._measure_interference()
            stats = self._end_interval(previous_interference)
            policy.record_pauses(stats.seconds - stats.run_seconds, stats.seconds)
            # A scheduled probe can precede the alarm for a drop.
            is_recent_change = monitor.has_alarm or monitor.is_drop(runner.corun_rate)
            # Otherwise the expected time of a change is the middle of the interval.
            changed_seconds = stats.run_seconds / 2
            if is_recent_change:
                changed_seconds = min(runner.clock.monotonic() - changed_at, stats.run_seconds)
            stats.lost_seconds += (policy.estimator.mean - previous_interference) * changed_seconds
            yield stats
            if policy.must_throttle and is_recent_change:
                return (policy.estimator.mean - policy.allowed_loss) * changed_seconds
            if policy.must_throttle or not is_measured:
                return 0.0
            if monitor.has_large_drop:
                self._long_pause_interval = _LONG_PAUSE_INTERVAL_AFTER_DROP
            monitor.accept_rate()

    @property
    def _window_seconds(self) -> float:
        return max(self._min_window_seconds, self._runner.settling_seconds)

    def _end_interval(self, interference: float) -> IntervalStats:
        stats = self._timer.end_interval()
        stats.measured_seconds, stats.lost_seconds = stats.seconds, interference * stats.run_seconds
        return stats

    def _wait_for_next_probe(self) -> Generator[IntervalStats]:
        runner, monitor = self._runner, self._monitor
        started_at = now = runner.clock.monotonic()
        while not (monitor.has_alarm or runner.is_service_idle or runner.is_interrupted()):
            interval = self._policy.compute_interval(runner.min_pause_seconds, monitor.has_drifted)
            if now - started_at >= interval:
                return
            self._workload.resume_work()  # this also recreates a deleted pause file
            rate, window_start = runner.measure_rate(self._window_seconds), now
            now = runner.clock.monotonic()
            monitor.add_rate(rate, now - window_start)
            yield IntervalStats()

    def _measure_interference(self) -> Generator[IntervalStats, None, bool]:
        """Probes until there is a usable result. Returns False if there was none."""
        runner, policy, has_alarm = self._runner, self._policy, self._monitor.has_alarm
        long_pause_seconds, now = runner.warmup.long_pause_seconds, runner.clock.monotonic()
        is_long_pause_due = runner.warmup.needs_long_pause or (
            now >= self._long_pause_at + self._long_pause_interval * long_pause_seconds
        )
        is_long = (
            is_long_pause_due and long_pause_seconds > runner.min_pause_seconds and not has_alarm
        )
        for _ in range(_MAX_ATTEMPT_COUNT):
            if runner.is_interrupted():
                break
            pause_seconds = long_pause_seconds if is_long else runner.min_pause_seconds
            if (sides := runner.run_probe(self._workload, pause_seconds)) is None:
                yield from self._wait_for_progress()
                continue
            if (interference := policy.estimator.combine_sides(sides)) is None:
                if policy.needs_confirmation:
                    continue
                return True
            policy.add_sample(interference, runner.warmup.seconds, has_alarm or is_long)
            if is_long and policy.needs_confirmation:
                policy.reset_interval()  # the interference needs time to build up again
            elif is_long and not policy.is_sample_suspect(interference):
                # After a suspect result the next probe is long too, to test the warm-up time.
                self._long_pause_at, self._long_pause_interval = now, _LONG_PAUSE_INTERVAL
            if runner.warmup.long_pause_seconds > long_pause_seconds:  # it may be longer still
                self._long_pause_at = -math.inf
            if is_long or policy.must_throttle or not policy.needs_confirmation:
                return True
        return False

    def _wait_for_progress(self) -> Generator[IntervalStats]:
        """Waits for the counter to change. The time until then has no QoS."""
        yield self._end_interval(self._policy.estimator.mean)
        while not (self._runner.wait_for_progress() or self._runner.is_interrupted()):
            self._workload.resume_work()
            yield self._timer.end_interval()
