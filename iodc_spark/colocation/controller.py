"""The flux control law: it chooses the next run and pause durations from measured bursts.

The paper adds the QoS error to the duty ratio, so its convergence rate depends on how much the
batch work interferes. This controller estimates the interference (service seconds lost for each
second of batch work), which gives the ratio directly. An integral term, the deficit, removes the
bias of that estimate. The module reads no clock.
"""

import math

from iodc_spark.colocation.trace import Burst

_INITIAL_RATIO = 0.5
# A run phase must be long enough to amortize the service's warm-up, and short enough to react.
_SHORT_RUN_WINDOWS, _MAX_RUN_WINDOWS, _MAX_PAUSE_WINDOWS = 0.2, 6.0, 8.0
_MIN_RUN_SECONDS = 0.01
_MAX_ODDS_GROWTH = 2.0  # of run time / pause time, from one cycle to the next
# Time constants of the interference estimate. It decays with run time, and slower with wall time.
_RUN_DECAY_WINDOWS, _WALL_DECAY_WINDOWS = 3.0, 16.0
_INTEGRAL_WINDOWS = 12.0  # the time over which a deficit is corrected
_MAX_DEFICIT, _MAX_SURPLUS = 4.0, 0.15  # as multiples of the loss allowed over that time
_NOISE_MARGIN = 8.0  # both limits are widened by this multiple of a cycle's typical error
_LOAD_CHANGE_FACTOR = 1.4
_SMOOTHING = 0.2


class DutyCycleController:
    """Sets the duty ratio, run time / cycle time, so that the service's QoS is `target_qos`."""

    def __init__(self, target_qos: float, window_seconds: float) -> None:
        self._allowed_loss, self._window_seconds = 1 - target_qos, window_seconds
        self._ratio = self._ratio_before_outlier = _INITIAL_RATIO
        self._solo_rate = 0.0  # a moving average
        self._lost_seconds = self._run_seconds = 0.0  # exponentially decayed sums
        self._deficit_seconds = self._noise_seconds = 0.0
        self._pending_outlier: Burst | None = None
        self._is_saturated = False

    def set_initial_state(self, interference: float, deficit_seconds: float) -> None:
        """Starts from an `interference` above the allowed loss, with a deficit to make up."""
        self._ratio = self._allowed_loss / interference
        self._deficit_seconds = deficit_seconds

    def plan_cycle(self, min_pause_seconds: float) -> tuple[float, float]:
        """Returns the durations of the next run phase and of its pause, in seconds."""
        window, odds = self._window_seconds, self._ratio / (1 - self._ratio)
        max_run_seconds = max(_MAX_RUN_WINDOWS * window, 4 * min_pause_seconds)
        pause_seconds = min(
            max(window / (1 + odds), _SHORT_RUN_WINDOWS * window / odds, min_pause_seconds),
            max(_MAX_PAUSE_WINDOWS * window, 4 * min_pause_seconds),
        )
        run_seconds = min(max(odds * pause_seconds, _MIN_RUN_SECONDS), max_run_seconds)
        self._ratio = run_seconds / (run_seconds + pause_seconds)
        self._is_saturated = run_seconds == max_run_seconds
        return run_seconds, pause_seconds

    def observe_burst(self, burst: Burst) -> float:
        """Updates the ratio, and returns the service seconds lost since the previous call.

        If the solo rate has jumped, the loss is deferred to the next call and the result is 0.
        """
        self._solo_rate = self._solo_rate or burst.solo_rate
        outlier, self._pending_outlier = self._pending_outlier, None
        rate_change = burst.rate_after / self._solo_rate
        has_jumped = not 1 / _LOAD_CHANGE_FACTOR < rate_change < _LOAD_CHANGE_FACTOR
        if has_jumped and outlier is None:
            # This is a load change or a transient. A short next cycle distinguishes them quickly.
            self._pending_outlier, self._ratio_before_outlier = burst, self._ratio
            self._ratio = min(self._ratio, _INITIAL_RATIO)
            return 0.0
        if has_jumped:  # the outlier spans the load change, so it is discarded
            self._solo_rate, outlier = burst.solo_rate, None
            self._lost_seconds, self._run_seconds = self._lost_seconds / 10, self._run_seconds / 10
        elif outlier:
            self._ratio = self._ratio_before_outlier
        lost_seconds = sum(self._record_burst(sample) for sample in (outlier, burst) if sample)
        self._solo_rate += _SMOOTHING * (burst.rate_after - self._solo_rate)
        self._update_ratio()
        return lost_seconds

    def _record_burst(self, burst: Burst) -> float:
        """Adds `burst` to the estimates, and returns the service seconds that it cost."""
        # A burst cannot cost more than its duration, whatever else slows the service meanwhile.
        limit = burst.affected_seconds
        lost_seconds = min(max(burst.lost_progress / self._solo_rate, -limit), limit)
        age = burst.run_seconds / _RUN_DECAY_WINDOWS + burst.cycle_seconds / _WALL_DECAY_WINDOWS
        decay = math.exp(-age / self._window_seconds)
        self._lost_seconds = decay * self._lost_seconds + lost_seconds
        self._run_seconds = decay * self._run_seconds + burst.run_seconds
        self._deficit_seconds += lost_seconds - self._allowed_loss * burst.cycle_seconds
        error = min(abs(burst.rate_after - burst.rate_before) / self._solo_rate, 1)
        self._noise_seconds += _SMOOTHING * (error * self._window_seconds - self._noise_seconds)
        return lost_seconds

    def _update_ratio(self) -> None:
        allowance = self._allowed_loss * _INTEGRAL_WINDOWS * self._window_seconds
        margin = _NOISE_MARGIN * self._noise_seconds
        # Anti-windup: a surplus from saturated cycles would let later work violate the target.
        max_surplus = 0.0 if self._is_saturated else _MAX_SURPLUS * allowance + margin
        max_deficit = _MAX_DEFICIT * allowance + margin
        self._deficit_seconds = min(max(self._deficit_seconds, -max_surplus), max_deficit)
        correction = min(max(1 - self._deficit_seconds / (allowance + margin), 0.01), 2)
        interference = max(self._lost_seconds / self._run_seconds, self._allowed_loss / 2)
        max_odds = _MAX_ODDS_GROWTH * self._ratio / (1 - self._ratio)
        self._ratio = min(self._allowed_loss * correction / interference, max_odds / (1 + max_odds))
