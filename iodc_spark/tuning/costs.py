"""Predicts the cost of a candidate's trial, and decides which candidates are admissible."""

import math
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

from iodc_spark.model.combination import (
    COMPILER,
    LEVEL,
    PROFILE,
    TREES,
    Combination,
    get_compiler_family,
    get_lane_count,
)
from iodc_spark.model.messages import Verdict, get_sample_shape
from iodc_spark.tuning.state import CombinationStats, TuningState

DEFAULT_TRIAL_SECONDS = 0.5  # until a trial has been measured
# Vectorization turns branches into masks over one large function, so beyond a small kernel its
# compile time grows several times as fast as the baseline's.
_SCALAR_FIXED_SECONDS, _LANES_FIXED_SECONDS = 0.15, 0.35
_SMALL_KERNEL_SECONDS, _LANES_GROWTH = 0.25, 7.0
_LANE_COUNT_EXPONENT, _LOWER_LEVEL_FACTOR = 0.3, 0.85
# A trial in a job shares its core, so it takes longer than predicted, by a log-normal factor.
_MEDIAN_OVERRUN, _LOG_OVERRUN_DEVIATION = 1.5, 0.4
# How much longer an interrupted compile or trial is assumed to need.
_STOPPED_FACTOR, _TIMEOUT_FACTOR = 2.0, 1.4
_TREE_TABLES_FACTOR = 0.1  # tables compile in this share of the time of the trees' code
_CACHE_HIT_SECONDS = 0.05
_MAX_LANES_TIMEOUTS = 2
_MISMATCH_WEIGHT = 0.25  # of an observation, for each field in which its shape differs


class BuildShape(NamedTuple):
    """The choices on which compile time mostly depends."""

    compiler: str
    lane_count: int
    is_specialized: bool
    is_profiled: bool
    is_hybrid: bool
    is_fully_optimized: bool
    compiles_trees: bool  # False if tables replace its decision trees

    def dominates_shape(self, other: BuildShape) -> bool:
        """Returns whether it has the same compiler as `other`, and at least as much work."""
        pairs = zip(self[1:], other[1:], strict=True)
        return self.compiler == other.compiler and all(left >= right for left, right in pairs)


class CostModel:
    """Scales a prior, set by the baseline's compile time, to fit the most similar trials."""

    def __init__(
        self,
        state: TuningState,
        compile_timeout: float = math.inf,
        replay_seconds: float = 0.0,
        max_seconds: float = math.inf,
        cpu_share: float = 1.0,
    ) -> None:
        """`max_seconds` is the largest reservation that the account could make for one trial.

        `cpu_share` converts the prior, which is in CPU time, to task time on a busy host.
        """
        self._cpu_share = cpu_share
        self._state, self._compile_timeout = state, compile_timeout
        self._replay_seconds = max(replay_seconds, state.replay_seconds)
        self.max_seconds = max_seconds
        # A search asks about hundreds of candidates, which have few distinct shapes.
        self._get_shape = cache(self._compute_shape)
        self._predict_compile_seconds = cache(self._fit_compile_seconds)
        self._observations: list[tuple[BuildShape, float]] = []
        self._completed_shapes = {self._get_shape(Combination())}
        self._over_limit: list[tuple[BuildShape, float]] = []  # with the time that each took
        for stats in state.stats.values():
            shape = self._get_shape(Combination(stats.choices))
            if (seconds := _estimate_compile_seconds(stats)) > _CACHE_HIT_SECONDS:
                self._observations.append((shape, seconds))
            if self._exceeds_limit(stats):
                self._over_limit.append((shape, stats.compile_seconds))
            elif stats.binary:
                self._completed_shapes.add(shape)

    def predict_seconds(self, combination: Combination) -> float:
        """Returns the cost of the whole trial."""
        stats = self._state.stats.get(combination.id)
        compile_seconds = _estimate_compile_seconds(stats) if stats else 0.0
        if compile_seconds <= _CACHE_HIT_SECONDS:
            compile_seconds = self._predict_compile_seconds(self._get_shape(combination))
        stopped_seconds = stats.stopped_seconds if stats else 0.0
        return max(compile_seconds + self._replay_seconds, _STOPPED_FACTOR * stopped_seconds)

    def is_admissible(self, combination: Combination) -> bool:
        """Returns whether its trial is affordable and unlikely to exceed a compile limit."""
        if self.predict_seconds(combination) > self.max_seconds:
            return False
        if (stats := self._state.stats.get(combination.id)) and self._exceeds_limit(stats):
            return False
        shape = self._get_shape(combination)
        if any(completed.dominates_shape(shape) for completed in self._completed_shapes):
            return True
        limits = [seconds for other, seconds in self._over_limit if _is_comparable(shape, other)]
        if shape.lane_count > 1 and len(limits) >= _MAX_LANES_TIMEOUTS:
            return False
        if any(shape.dominates_shape(other) for other, _ in self._over_limit):
            return False
        return self._predict_compile_seconds(shape) < max(limits, default=math.inf)

    def predict_completion(self, combination: Combination) -> float:
        """Returns the probability that its trial ends before it would be stopped."""
        headroom = self.max_seconds / (_MEDIAN_OVERRUN * self.predict_seconds(combination))
        return NormalDist(0, _LOG_OVERRUN_DEVIATION).cdf(math.log(headroom))

    def list_retries(self) -> list[Combination]:
        """Returns the interrupted candidates that the limits now allow, the cheapest first."""
        interrupted = (s for s in self._state.stats.values() if s.is_interrupted)
        combinations = (Combination(stats.choices) for stats in interrupted)
        return sorted(filter(self.is_admissible, combinations), key=self.predict_seconds)

    def _exceeds_limit(self, stats: CombinationStats) -> bool:
        return stats.exceeded_memory or stats.timeout_seconds >= self._compile_timeout

    def _compute_shape(self, combination: Combination) -> BuildShape:
        space = self._state.space
        compiler = space.get_value(combination, COMPILER) if space else ""
        return BuildShape(
            compiler,
            get_lane_count(combination),
            combination.is_specialized,
            f"{compiler}:{PROFILE}" in combination,
            bool(combination.regions),
            LEVEL not in combination,
            TREES not in combination,
        )

    def _fit_compile_seconds(self, shape: BuildShape) -> float:
        """Returns the prior, scaled by its weighted geometric mean error on comparable shapes."""
        total = total_weight = 0.0
        for other, seconds in self._observations:
            if _is_comparable(shape, other):
                mismatch_count = sum(a != b for a, b in zip(shape, other, strict=True))
                weight = _MISMATCH_WEIGHT**mismatch_count
                total += weight * math.log(seconds / self._get_prior_seconds(other))
                total_weight += weight
        scale = math.exp(total / total_weight) if total_weight else 1.0
        return scale * self._get_prior_seconds(shape)

    def _get_prior_seconds(self, shape: BuildShape) -> float:
        baseline_seconds = self._state.baseline_compile_seconds
        if not shape.compiles_trees:
            baseline_seconds *= _TREE_TABLES_FACTOR
        seconds = _SCALAR_FIXED_SECONDS + baseline_seconds
        if shape.lane_count > 1:
            excess_seconds = max(baseline_seconds - _SMALL_KERNEL_SECONDS, 0)
            growth = _LANES_GROWTH if shape.compiles_trees else 1
            seconds = _LANES_FIXED_SECONDS + baseline_seconds + growth * excess_seconds
            # GCC at 16 lanes takes longer than Clang at 32.
            width = (
                2 * shape.lane_count - 8
                if get_compiler_family(shape.compiler) == "gcc"
                else max(shape.lane_count, 16)
            )
            seconds *= math.pow(max(width, 1) / 32, _LANE_COUNT_EXPONENT)
        seconds *= 1 if shape.is_fully_optimized else _LOWER_LEVEL_FACTOR
        return seconds * (1 + shape.is_profiled) * (1 + shape.is_hybrid) / self._cpu_share


def estimate_replay_seconds(state: TuningState, record_seconds: float, lane_count: int) -> float:
    """Returns the time that a trial spends running the baseline, production and the candidate."""
    row_count, slice_count = get_sample_shape(record_seconds, lane_count)
    return (slice_count + 1) * row_count * record_seconds * (2 + 2 / state.speedup)


def _is_comparable(shape: BuildShape, other: BuildShape) -> bool:
    """Returns whether both or neither are SIMD builds. Otherwise compile times hardly correlate."""
    has_same_code = shape.compiles_trees == other.compiles_trees
    return has_same_code and (shape.lane_count > 1) == (other.lane_count > 1)


def _estimate_compile_seconds(stats: CombinationStats) -> float:
    """Returns the time of a whole compile, or 0 if its trials did not indicate one."""
    if stats.binary:
        return stats.compile_seconds
    if stats.timeout_seconds or stats.exceeded_memory:
        return _TIMEOUT_FACTOR * stats.compile_seconds
    return _STOPPED_FACTOR * stats.compile_seconds if stats.verdict == Verdict.STOPPED else 0.0
