"""A simulated service and batch workload on a fake clock, for testing the real control loop."""

import math
import random
from dataclasses import dataclass
from typing import NamedTuple

from iodc_spark.colocation.duty_cycle import DutyCycleRunner
from iodc_spark.colocation.flux import run_control_loop
from iodc_spark.colocation.interval_stats import IntervalStats


class TimeStep(NamedTuple):
    start: float
    seconds: float
    progress: float
    solo_progress: float
    is_running: bool


@dataclass(eq=False)
class SimulatedHost:
    """Implements `Clock`, `ProgressSource` and `Throttle`."""

    interference: float = 0.3  # the fraction of its speed that the service loses beside the work
    warmup_seconds: float = 0.01  # the time constant of losing and regaining that speed
    noise: float = 0.0  # the standard deviation of its log speed, from other causes
    noise_seconds: float = 0.03  # the correlation time of that noise
    stalls_per_second: float = 0.0  # each lasts 50 ms
    update_interval: float = 0.0  # the time between updates of its counter
    load: float = 1000.0
    seed: int = 0
    max_step_seconds: float = 0.005
    poll_seconds = 0.01

    def __post_init__(self):
        self.now = self.count = self.published_count = 0.0
        self.evicted_fraction = self.drift = self.stalled_until = 0.0
        self.is_running, self.history, self.scheduled_changes = True, [], []
        self.pause_times = []
        self.random = random.Random(self.seed)

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        step_count = math.ceil(seconds / self.max_step_seconds)
        for _ in range(step_count):
            self._advance_time(max(seconds / step_count, 1e-9))

    def read(self):
        return self.published_count

    def pause_work(self, timeout):
        self.pause_times.append(self.now)
        self.is_running = False

    def resume_work(self):
        self.is_running = True

    def schedule_change(self, time, **attributes):
        self.scheduled_changes.append((time, attributes))

    def run_flux(self, target_qos, seconds, max_probe_interval=30):
        total = IntervalStats()
        self.runner = DutyCycleRunner(self, 0.05, 3, lambda: self.now >= seconds, self)
        for stats in run_control_loop(self.runner, self, target_qos, 0.25, max_probe_interval):
            total.add_interval(stats)
        return total

    def compute_qos(self, start=0, end=math.inf):
        """Returns the ground truth, which the controller cannot observe."""
        steps = [step for step in self.history if start <= step.start < end]
        return sum(step.progress for step in steps) / sum(step.solo_progress for step in steps)

    def compute_ratio(self, start=0, end=math.inf):
        steps = [step for step in self.history if start <= step.start < end]
        run_seconds = sum(step.seconds for step in steps if step.is_running)
        return run_seconds / sum(step.seconds for step in steps)

    def _advance_time(self, seconds):
        if self.scheduled_changes and self.scheduled_changes[0][0] <= self.now:
            vars(self).update(self.scheduled_changes.pop(0)[1])
        convergence = -math.expm1(-seconds / self.warmup_seconds)
        self.evicted_fraction += (self.is_running - self.evicted_fraction) * convergence
        decay = math.exp(-seconds / self.noise_seconds)
        self.drift = decay * self.drift + math.sqrt(1 - decay**2) * self.random.gauss(0, self.noise)
        if self.random.random() < self.stalls_per_second * seconds:
            self.stalled_until = self.now + 0.05
        solo_progress = (
            self.load * math.exp(self.drift) * seconds * (self.now >= self.stalled_until)
        )
        progress = solo_progress * (1 - self.interference * self.evicted_fraction)
        self.history.append(TimeStep(self.now, seconds, progress, solo_progress, self.is_running))
        self.count += progress
        interval = self.update_interval
        if not interval or (self.now + seconds) // interval > self.now // interval:
            self.published_count = self.count
        self.now += seconds
