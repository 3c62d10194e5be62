"""Decides whether batch work may run unthrottled, and when to probe it. It reads no clock.

A probe is one pause that measures interference. Work is throttled again only on significant
evidence, so that noise does not penalize work whose QoS is just above the target.
"""

from iodc_spark.colocation.interference import InterferenceEstimator

_MAX_TOLERANCE = 0.005  # interference may exceed the allowed loss by this, or by a quarter of it
# To back off, the upper confidence bound may exceed that limit by this, until a first violation.
_INITIAL_MARGIN = 0.03
_MIN_SAMPLE_COUNT, _MIN_VIOLATION_SAMPLE_COUNT = 3, 8
_Z_SCORE = 1.5
# Probe intervals, as multiples of the shortest pause. The last three are upper limits, for an
# estimate that is above the allowed loss, just below it, and significantly below it.
_INITIAL_INTERVAL, _SUSPECT_INTERVAL, _MARGINAL_INTERVAL, _SAFE_INTERVAL = 12, 30, 120, 300
_INTERVAL_GROWTH = 5


class BackoffPolicy:
    """Tests `estimator` against `target_qos`, and lengthens the probe interval while it passes."""

    def __init__(self, target_qos: float, max_probe_interval: float) -> None:
        self.estimator = InterferenceEstimator()
        self.allowed_loss = 1 - target_qos
        self._tolerance = min(_MAX_TOLERANCE, self.allowed_loss / 4)
        self._limit, self._margin = self.allowed_loss + self._tolerance, _INITIAL_MARGIN
        self._max_probe_interval, self._interval_pauses = max_probe_interval, _INITIAL_INTERVAL
        self._warmup_seconds = 0.0
        self._debt_seconds = 0.0  # the running time that would amortize the recent pauses
        self.needs_confirmation = False  # the last sample was an outlier that violates the target

    @property
    def can_back_off(self) -> bool:
        estimator = self.estimator
        return (
            estimator.sample_count >= _MIN_SAMPLE_COUNT
            # One low outlier among few samples can hide harmful work from the mean.
            and max(estimator.mean, estimator.median) <= self._limit
            and estimator.mean + self._uncertainty <= self._limit + self._margin
            and not self.needs_confirmation
        )

    @property
    def must_throttle(self) -> bool:
        estimator = self.estimator
        return estimator.sample_count > 1 and estimator.mean - self._uncertainty > self._limit

    @property
    def _uncertainty(self) -> float:
        return _Z_SCORE * self.estimator.standard_error

    def add_sample(
        self, interference: float, warmup_seconds: float, is_change_likely: bool = False
    ) -> None:
        """Updates the estimate and the probe interval. `warmup_seconds` is the current estimate."""
        estimator = self.estimator
        if warmup_seconds > self._warmup_seconds:  # the earlier solo rates were measured too soon
            estimator.clear_samples()
        self._warmup_seconds = warmup_seconds
        estimator.add_sample(interference, is_change_likely)
        self.needs_confirmation = estimator.outlier_count > 0 and interference > self._limit
        if self.must_throttle and estimator.sample_count >= _MIN_VIOLATION_SAMPLE_COUNT:
            self._margin = self._tolerance  # hysteresis: a repeated test would pass by chance
        if estimator.mean > self._limit:
            max_pauses = _SUSPECT_INTERVAL
        elif estimator.mean + self._uncertainty > self.allowed_loss:
            max_pauses = _MARGINAL_INTERVAL
        else:
            max_pauses = _SAFE_INTERVAL
        self._interval_pauses = min(_INTERVAL_GROWTH * self._interval_pauses, max_pauses)

    def is_sample_suspect(self, interference: float) -> bool:
        """Returns whether `interference` exceeds the limit, or is substantial and atypical."""
        deviation = self.estimator.deviation
        atypical_level = max(self.estimator.median + _Z_SCORE * deviation, self.allowed_loss / 2)
        return interference > min(atypical_level, self._limit + deviation)

    def reset_interval(self) -> None:
        self._interval_pauses = _INITIAL_INTERVAL

    def record_pauses(self, paused_seconds: float, elapsed_seconds: float) -> None:
        """Accounts for one interval between probes, with the probes at its end."""
        debt_seconds = self._debt_seconds - elapsed_seconds + _MARGINAL_INTERVAL * paused_seconds
        self._debt_seconds = min(max(debt_seconds, 0.0), 2 * self._max_probe_interval)

    def compute_interval(self, pause_seconds: float, has_rate_drifted: bool) -> float:
        """Returns the seconds from one probe to the next, if a pause takes `pause_seconds`."""
        max_pauses = _MARGINAL_INTERVAL if has_rate_drifted else _SAFE_INTERVAL
        seconds = min(self._interval_pauses, max_pauses) * pause_seconds
        # Probes after false alarms replace scheduled ones, unless the work may be near the limit.
        if self._interval_pauses >= _MARGINAL_INTERVAL and self.estimator.mean < self._limit / 2:
            seconds = max(seconds, self._debt_seconds)
        return min(seconds, self._max_probe_interval)
