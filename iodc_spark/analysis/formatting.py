"""Formats values as text, identically for the terminal and the report."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from iodc_spark.model.combination import BASELINE_ID, Combination


def format_combination(combination: Mapping[str, str], brief: bool = False) -> str:
    """Returns the major parameters, then the compiler flags, then a hybrid's regions.

    If `brief`, two or more flags are replaced by their count.
    """
    parsed = Combination(combination)
    major = [f"{name}={value}" for name, value in parsed.without_regions.items() if ":" not in name]
    flags = [f"{name}={value}" for name, value in parsed.without_regions.items() if ":" in name]
    if brief and len(flags) > 1:
        flags = [f"+{len(flags)} flags"]
    regions = [
        f"{name}({format_combination(region, brief)})" for name, region in parsed.regions.items()
    ]
    return " ".join(major + flags + regions) or BASELINE_ID


class TimeUnit(NamedTuple):
    """A display unit. Durations that are shown together use the same one, for comparison."""

    name: str
    symbol: str
    seconds: int

    def format_seconds(self, seconds: float) -> str:
        """Returns `seconds` in this unit, with its symbol."""
        magnitude = abs(seconds) / self.seconds
        if magnitude < 0.005:
            return f"{'<0.01' if magnitude and self.seconds > 1 else '0.00'} {self.symbol}"
        return f"{'-' * (seconds < 0)}{magnitude:,.{1 if magnitude >= 1 else 2}f} {self.symbol}"


def choose_time_unit(*seconds: float) -> TimeUnit:
    """Returns the unit that suits the largest magnitude in `seconds`."""
    max_seconds = max(map(abs, seconds), default=0)
    if max_seconds >= 5400:
        return TimeUnit("hours", "h", 3600)
    return TimeUnit("minutes", "min", 60) if max_seconds >= 120 else TimeUnit("seconds", "s", 1)


def format_duration(seconds: float) -> str:
    """Returns a single duration in a suitable unit. For several, use `choose_time_unit`."""
    return choose_time_unit(seconds).format_seconds(seconds)


def format_count(number: int, noun: str) -> str:
    """Returns `number` and `noun`, pluralized unless `number` is 1."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_size(byte_count: int) -> str:
    """Returns `byte_count` in MiB, or in KiB if it is under 1 MiB."""
    if byte_count >= 2**20:
        return f"{byte_count / 2**20:,.1f} MiB"
    return f"{byte_count / 2**10:,.1f} KiB"


def format_timestamp(time: datetime) -> str:
    """Returns `time`, which must be in UTC, to the minute."""
    return f"{time:%Y-%m-%d %H:%M} UTC"
