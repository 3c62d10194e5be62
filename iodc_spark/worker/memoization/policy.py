"""Decides when memoization is on. It reads no clock, and all its times are CPU seconds."""

import math
from typing import NamedTuple

# Shares of the function's time: for probes and failed attempts, and for filling a new cache.
_PROBE_SHARE, _WARM_UP_SHARE = 0.002, 0.005
_NEGLIGIBLE_SHARE = 0.0005  # well within the part of the opening balance that trials never get
_NEW_CACHE_SECONDS = 0.001  # of page faults
_FIRST_PROBE_SECONDS = 0.01  # of the function's time, before which a probe would be noticeable
# A smaller probe would be mostly fixed costs, and would miss values that recur in a cycle.
_MIN_PROBE_ROWS, _MAX_PROBE_ROWS, _MIN_BATCH_ROWS = 10_000, 65_536, 64
_TYPICAL_PROBE_SECONDS = 3e-4
_MAX_SURPLUS_SECONDS = 0.05  # of earlier gains, which may pay for refilling the cache
# Typical costs of a lookup. They only select what to try; measurements decide what continues.
_COLUMN_SECONDS, _KEY_BYTE_SECONDS = 1.5e-8, 2e-10
_MIN_UNTIMED_HIT_RATE = 0.05
# A shorter call is mostly fixed costs and cache misses.
_MIN_TIMED_ROWS, _MIN_TIMED_SECONDS, _TIMING_WINDOW_SECONDS = 2048, 0.001, 0.1
_MIN_CHUNK_ROWS, _MAX_CHUNK_ROWS = 8192, 65536


class KeySample(NamedTuple):
    """The repetition among the keys of some consecutive rows."""

    row_count: int
    singleton_count: int  # keys that occur once
    doubleton_count: int  # keys that occur twice
    column_count: int
    key_bytes: int  # of all rows

    def forecast_hit_rate(self, row_count: float) -> float:
        """Returns the share of `row_count` rows that will repeat an earlier one.

        The share of singletons is the probability that the next key is new (Good-Turing), and the
        doubletons give the rate at which that probability decays (Chao and Jost).
        """
        if not self.singleton_count:
            return 1.0
        decay_rate = 2 * max(self.doubleton_count - 1, 0) / (self.row_count * self.singleton_count)
        exponent = decay_rate * max(row_count - self.row_count, 0)
        mean_decay = -math.expm1(-exponent) / exponent if exponent else 1.0
        return 1 - mean_decay * self.singleton_count / self.row_count

    @property
    def lookup_seconds(self) -> float:
        """The estimated cost of one row."""
        mean_bytes = self.key_bytes / self.row_count
        return _COLUMN_SECONDS * self.column_count + _KEY_BYTE_SECONDS * mean_bytes


class MemoizationPolicy:
    """Turns memoization on if a probe forecasts a gain, and off once it has lost its allowance."""

    def __init__(self) -> None:
        self.is_enabled = False
        self._timed_row_count = self._timed_seconds = 0.0
        self._row_count = self._enabled_row_count = 0
        self._next_probe_seconds = _FIRST_PROBE_SECONDS
        self._has_probed = False
        self._break_even_seconds = 0.0  # the cost of a row, above which the latest probe pays
        self._horizon_row_count = self._balance_seconds = 0.0

    @property
    def record_seconds(self) -> float:
        """The function's time for a row, or 0 until that has been measured well enough."""
        if self._timed_row_count < _MIN_TIMED_ROWS and self._timed_seconds < _MIN_TIMED_SECONDS:
            return 0.0
        return max(self._timed_seconds, 1e-9) / self._timed_row_count

    @property
    def _allowance_seconds(self) -> float:
        return _NEW_CACHE_SECONDS + _WARM_UP_SHARE * self._horizon_row_count * self.record_seconds

    def discard_timing(self) -> None:
        """Has the function timed again, since another build now runs it."""
        self._timed_row_count = self._timed_seconds = 0.0

    def choose_probe_size(self, pending_row_count: int) -> int:
        """Returns how many of the pending rows to probe, which is 0 unless a probe is due."""
        if self.is_enabled or pending_row_count < _MIN_BATCH_ROWS:
            return 0
        if not self.record_seconds:
            return 0 if self._has_probed else _MIN_PROBE_ROWS
        seconds = (self._row_count + pending_row_count) * self.record_seconds
        if seconds < self._next_probe_seconds or self.record_seconds < _COLUMN_SECONDS:
            return 0
        affordable_count = int(_PROBE_SHARE * seconds / (4 * _COLUMN_SECONDS))
        return min(max(affordable_count, _MIN_PROBE_ROWS), _MAX_PROBE_ROWS)

    def choose_chunk_size(self) -> int:
        """Returns how many rows to look up, or to time if `record_seconds` is 0."""
        if not self.record_seconds:
            return min(16 * int(self._timed_row_count + 1), _MIN_TIMED_ROWS)
        return min(max(4 * self._enabled_row_count, _MIN_CHUNK_ROWS), _MAX_CHUNK_ROWS)

    def record_probe(self, sample: KeySample, seconds: float, expected_row_count: float) -> None:
        """Decides on the next `expected_row_count` rows, or as many as there have been so far."""
        if not self._has_probed:  # most of its time is for loading code, which does not recur
            seconds = min(seconds, _TYPICAL_PROBE_SECONDS)
        self._has_probed, self._enabled_row_count = True, 0
        self._horizon_row_count = max(expected_row_count, self._row_count)
        hit_rate = sample.forecast_hit_rate(self._horizon_row_count)
        # Lookups for a costly function are cheaper than probes, and find more distant repeats.
        self._break_even_seconds = sample.lookup_seconds / max(hit_rate, _NEGLIGIBLE_SHARE)
        self._balance_seconds = 0.0
        self._postpone_probe(seconds)
        if self.record_seconds:
            self.is_enabled = self.record_seconds > self._break_even_seconds
        else:
            self.is_enabled = hit_rate >= _MIN_UNTIMED_HIT_RATE

    def record_calls(self, row_count: int, seconds: float) -> None:
        """Adds rows that the function computed in `seconds`."""
        self._row_count += row_count
        was_timed = bool(self.record_seconds)
        if was_timed and row_count < _MIN_TIMED_ROWS and seconds < _MIN_TIMED_SECONDS:
            return
        decay = min(_TIMING_WINDOW_SECONDS / max(self._timed_seconds, 1e-9), 1)
        self._timed_row_count = decay * self._timed_row_count + row_count
        self._timed_seconds = decay * self._timed_seconds + seconds
        if not was_timed and 0 < self.record_seconds <= self._break_even_seconds:
            self.is_enabled = False

    def record_lookups(self, row_count: int, hit_count: int, overhead_seconds: float) -> None:
        """Adds a chunk that went through the cache. Its misses are added by `record_calls`."""
        self._row_count += hit_count
        self._enabled_row_count += row_count
        gain_seconds = hit_count * self.record_seconds - overhead_seconds
        self._balance_seconds = min(self._balance_seconds + gain_seconds, _MAX_SURPLUS_SECONDS)
        if self._balance_seconds < -self._allowance_seconds:
            # A larger loss is a stall that will not recur, such as a first import.
            self.disable_memoization(min(-self._balance_seconds, 4 * self._allowance_seconds))

    def disable_memoization(self, lost_seconds: float) -> None:
        """Turns memoization off, until `lost_seconds` is a negligible part of the time since."""
        self.is_enabled = False
        self._postpone_probe(lost_seconds)

    def _postpone_probe(self, cost_seconds: float) -> None:
        elapsed_seconds = self._row_count * self.record_seconds
        start_seconds = max(self._next_probe_seconds, elapsed_seconds)
        self._next_probe_seconds = start_seconds + cost_seconds / _PROBE_SHARE
