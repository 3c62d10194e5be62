"""The time totals that the flux control loop reports."""

from dataclasses import dataclass

from iodc_spark.colocation.duty_cycle import DutyCycleRunner


@dataclass
class IntervalStats:
    """Additive time totals for one or more control cycles."""

    seconds: float = 0.0
    run_seconds: float = 0.0  # in which batch work ran
    measured_seconds: float = 0.0  # in which the service's speed is known
    lost_seconds: float = 0.0  # of the service's time, within `measured_seconds`

    def add_interval(self, other: IntervalStats) -> None:
        """Adds each total of `other` to this one."""
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)

    @property
    def ratio(self) -> float:
        """The fraction of the time in which batch work ran."""
        return self.run_seconds / self.seconds if self.seconds else 1.0

    @property
    def qos(self) -> float | None:
        return 1 - self.lost_seconds / self.measured_seconds if self.measured_seconds else None


class IntervalTimer:
    """Divides the time of `runner` into consecutive intervals."""

    def __init__(self, runner: DutyCycleRunner) -> None:
        self._runner = runner
        self._started_at, self._paused_seconds = runner.clock.monotonic(), runner.paused_seconds

    def end_interval(self) -> IntervalStats:
        """Returns the elapsed time and the run time since the previous call."""
        now, paused_seconds = self._runner.clock.monotonic(), self._runner.paused_seconds
        seconds = now - self._started_at
        stats = IntervalStats(seconds, seconds - (paused_seconds - self._paused_seconds))
        self._started_at, self._paused_seconds = now, paused_seconds
        return stats
