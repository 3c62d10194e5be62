"""The degree of mutual influence (DMI): the mean speed of co-running jobs, relative to solo."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from statistics import fmean
from typing import NamedTuple

JobGroup = tuple[str, ...]  # sorted job names

_RECENT_SAMPLE_COUNT = 8
# Speeds are clamped, so that one mistimed run cannot decide a schedule.
_MIN_SPEED, _MAX_SPEED = 0.01, 1.1


class CoRunSample(NamedTuple):
    """The speed of `job` in `group`, as a fraction of the same build's solo speed."""

    group: JobGroup
    job: str
    speed: float
    weight: float


class DmiEntry(NamedTuple):
    """The measured speed of each job in one group."""

    speeds: dict[str, float]
    run_count: int

    @property
    def dmi(self) -> float:
        return fmean(self.speeds.values())


def make_group(jobs: Iterable[str]) -> JobGroup:
    """Returns the canonical group of `jobs`: sorted, without duplicates."""
    return tuple(sorted(set(jobs)))


class DmiTable:
    """The DMI of measured groups, and estimates for the others. `samples` are in time order."""

    def __init__(self, samples: Iterable[CoRunSample]) -> None:
        history: dict[tuple[JobGroup, str], list[CoRunSample]] = defaultdict(list)
        for sample in samples:
            history[sample.group, sample.job].append(sample)
        self._speeds = {key: _compute_mean_speed(series) for key, series in history.items()}
        self.entries = {
            group: DmiEntry(
                {job: self._speeds[group, job] for job in group},
                min(len(history[group, job]) for job in group),
            )
            for group in sorted({group for group, _ in history})
            if all((group, job) in history for job in group)
        }
        # A delay is the relative increase in a job's run time that one co-runner causes.
        incurred, caused = defaultdict(list), defaultdict(list)
        for (group, job), speed in self._speeds.items():
            incurred[job].append(delay := (1 / speed - 1) / (len(group) - 1))
            for corunner in set(group) - {job}:
                caused[corunner].append(delay)
        self._incurred_delays = {job: fmean(delays) for job, delays in incurred.items()}
        self._caused_delays = {job: fmean(delays) for job, delays in caused.items()}
        self._mean_delay = fmean(self._incurred_delays.values()) if incurred else 0.0
        self._get_delay = cache(self._estimate_delay)

    def is_measured(self, group: JobGroup) -> bool:
        """Returns whether the DMI of `group` is known without an estimate."""
        return len(group) == 1 or group in self.entries

    def get_dmi(self, group: JobGroup) -> float:
        """Returns the measured DMI of `group`, or an estimate that sums its pairwise delays."""
        if group in self.entries:
            return self.entries[group].dmi
        delays = (
            sum(self._get_delay(job, corunner) for corunner in group if corunner != job)
            for job in group
        )
        return fmean(1 / (1 + max(delay, 0)) for delay in delays)

    def _estimate_delay(self, job: str, corunner: str) -> float:
        """Returns the delay of `job` beside `corunner`: measured, or from each one's mean."""
        if speed := self._speeds.get((make_group((job, corunner)), job)):
            return 1 / speed - 1
        return (
            self._incurred_delays.get(job, self._mean_delay)
            + self._caused_delays.get(corunner, self._mean_delay)
        ) / 2


def _compute_mean_speed(samples: list[CoRunSample]) -> float:
    """Returns the weighted mean of recent speeds, at most 1 as a co-runner cannot add speed."""
    recent = samples[-_RECENT_SAMPLE_COUNT:]
    speeds = [min(max(sample.speed, _MIN_SPEED), _MAX_SPEED) for sample in recent]
    return min(fmean(speeds, [sample.weight for sample in recent]), 1.0)
