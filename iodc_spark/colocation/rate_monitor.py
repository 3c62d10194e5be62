"""Detects changes in a service's rate while batch work runs unthrottled."""

import math
import statistics
from collections import deque

ALARM_WINDOW_COUNT = 2  # a stall that affects only one window is not an alarm
_REFERENCE_WINDOW_COUNT = 8
# Relative changes in the rate. Each false alarm raises the threshold, which then decays, so the
# frequency of false alarms hardly depends on the host's noise.
_MIN_THRESHOLD, _INITIAL_THRESHOLD, _MAX_THRESHOLD = 0.03, 0.15, 0.3
_LARGE_DROP = 0.2
_THRESHOLD_GROWTH = 2.0
# A rate this far below every probed level is an alarm at any threshold. Noise rarely sets such a
# record, and a simultaneous rise in the host's speed can hide most of a drop.
_RECORD_DROP = 0.12
_INITIAL_DECAY_SECONDS, _DECAY_SECONDS = 30.0, 120.0  # before and after the first false alarm


class RateMonitor:
    """Compares the rates of the latest windows with those before, starting from `rate`."""

    def __init__(self, rate: float) -> None:
        self._rates = deque([rate], maxlen=_REFERENCE_WINDOW_COUNT + ALARM_WINDOW_COUNT)
        self._threshold, self._decay_seconds = _INITIAL_THRESHOLD, _INITIAL_DECAY_SECONDS
        self._peak_rate = 0.0  # the highest that a probe accepted; it decays like the threshold
        # A rate below this is a record low. It tends to the current rate, so old levels expire.
        self._record_rate = (1 - _RECORD_DROP) * rate
        self._first_reference: float | None = None  # since the last probe
        self.has_alarm = False  # the rate has just changed
        self.has_large_drop = False  # to a record low
        self.has_drifted = False  # since the last probe, by too little or too slowly for an alarm

    def add_rate(self, rate: float, seconds: float) -> None:
        """Adds the mean `rate` of a window of `seconds`."""
        self._rates.append(rate)
        decay = math.exp(-seconds / self._decay_seconds)
        self._threshold = max(decay * self._threshold, _MIN_THRESHOLD)
        self._peak_rate *= decay
        self._record_rate += (rate - self._record_rate) * -math.expm1(-seconds / _DECAY_SECONDS)
        rates = list(self._rates)
        earlier, recent = rates[:-ALARM_WINDOW_COUNT], rates[-ALARM_WINDOW_COUNT:]
        if earlier:
            reference = statistics.median(earlier)
            has_dropped = max(recent) < self._compute_alarm_rate(reference)
            large_drop_rate = min((1 - _LARGE_DROP) * reference, self._record_rate)
            self.has_large_drop = max(recent) < large_drop_rate
            # A rise to a new level is more load, under which the service may be more sensitive.
            has_risen = (1 - self._threshold) * min(recent) > max(reference, self._peak_rate)
            self.has_alarm = has_dropped or has_risen
            self._first_reference = self._first_reference or reference
            self.has_drifted |= abs(reference - self._first_reference) > _MIN_THRESHOLD * reference

    def is_drop(self, rate: float) -> bool:
        """Returns whether `rate` would raise an alarm if it persisted."""
        return rate < self._compute_alarm_rate(statistics.median(self._rates))

    def accept_rate(self) -> None:
        """Records that a probe found the current rate acceptable."""
        self._peak_rate = max(self._peak_rate, self._rates[-1])
        self._record_rate = min(self._record_rate, (1 - _RECORD_DROP) * self._rates[-1])
        if self.has_alarm:
            self._threshold = min(_THRESHOLD_GROWTH * self._threshold, _MAX_THRESHOLD)
            self._decay_seconds = _DECAY_SECONDS
            self._rates = deque([self._rates[-1]], self._rates.maxlen)
        self.has_alarm = self.has_large_drop = self.has_drifted = False
        self._first_reference = None

    def _compute_alarm_rate(self, reference: float) -> float:
        record_rate = min(self._record_rate, (1 - _RECORD_DROP) * reference)
        return max((1 - self._threshold) * reference, record_rate)
