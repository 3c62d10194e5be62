"""A Gaussian process over combinations, which predicts their expected improvement."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from iodc_spark.model.combination import (
    AFFINITY,
    ALLOCATOR,
    COMPILER,
    INSTRUCTION_SET,
    INTEGER_BITS,
    LANES,
    LEVEL,
    LTO,
    MATH,
    NARROWING,
    PAGES,
    PROFILE,
    ROW_ORDER,
    SCHEDULE,
    SPECIALIZATION,
    THREADS,
    TREES,
    TUNABLE_PREFIX,
    UNITS,
    Combination,
    get_lane_count,
)
from iodc_spark.model.messages import Verdict
from iodc_spark.tuning.state import INCONCLUSIVE_VERDICTS, CombinationStats, TuningState

Effects = dict[str, float]  # each feature's contribution to the log speedup

# The prior mean of each feature's effect on the log speedup.
_PRIOR_EFFECTS: Effects = {
    "lanes": 0.45,
    "lanes>8": 0.15,
    "lanes>16": 0.07,
    "lanes>32": -0.07,
    f"{NARROWING}=on": 0.1,
    "specialise": 0.2,
    "specialise=constants": -0.1,
    "target": 0.15,
    "target=native": 0.03,
    "target=native-512": 0.15,
    "lanes with clang": 0.3,
    "lanes with clang-zig": 0.4,
    "math=fused": 0.05,
    "math=reassociated": 0.3,
    "math=vector": 0.45,
    "level=O2": -0.1,
    "lanes with O2": 0.08,  # SIMD builds do not need the auto-vectorizer
    "level=O1": -0.5,
    "level=Os": -0.5,
    THREADS: 0.5,
    "scalar profile": 0.04,
    f"{LTO}=on": 0.06,
    f"{ALLOCATOR}=pool": 0.2,
    f"{TREES}=tables": 1.0,
    f"{PAGES}=huge": 0.03,
    "gcc:funroll-loops=on": 0.02,
}
# Those that differ for a Python function: its scalar code is slower, with nothing to specialize.
_PYTHON_EFFECTS: Effects = {
    "lanes": 0.6,
    "lanes>16": -0.15,
    "specialise": 0.0,
    f"{INTEGER_BITS}=64": -0.3,
}
# The prior standard deviation, across kernels, of each parameter's effect.
_STDDEVS = {
    LANES: 0.2,
    INTEGER_BITS: 0.6,  # if integers exceed 32 bits, most records are rerun
    NARROWING: 0.35,  # it doubles the speed of dynamic programs, and changes few other kernels
    COMPILER: 0.25,
    INSTRUCTION_SET: 0.1,
    SPECIALIZATION: 0.15,
    MATH: 0.25,
    TREES: 1.0,
    LEVEL: 0.06,
    LTO: 0.05,
    ALLOCATOR: 0.1,
    ROW_ORDER: 0.15,
    PAGES: 0.08,
    UNITS: 0.02,
}
_ANY_LANES_STDDEV, _TUNABLE_STDDEV, _OPTION_STDDEV, _FLAG_STDDEV = 0.6, 0.3, 0.18, 0.01
_OPENMP_OPTIONS = (THREADS, AFFINITY, SCHEDULE)
_MAJOR_FLAGS = (PROFILE, LTO, "funroll-loops", "unroll-threshold", "inline-threshold", "fvectorize",
                "ftree-loop-vectorize", "max-completely-peeled-insns")  # fmt: skip
_MAJOR_STDDEV, _LANES_COMPILER_STDDEV, _SCALAR_PROFILE_STDDEV = 0.03, 0.45, 0.08
# These add little to the shared feature for any non-default value of their parameter.
_SIMILAR_FEATURES = ("target=native", "target=avx2", "specialise=on", "specialise=constants")
_SIMILAR_STDDEV = 0.05
_NOISE_STDDEV, _INTERACTION_STDDEV = 0.03, 0.35
_MIN_LOG_SPEEDUP = -0.7  # the size of a large slowdown predicts little about other builds


def is_major_parameter(parameter: str) -> bool:
    """Returns whether `parameter` usually has enough effect to try each of its values."""
    return _get_prior_stddev(parameter) > _FLAG_STDDEV


def _get_prior_stddev(parameter: str) -> float:
    if parameter.startswith(TUNABLE_PREFIX):  # the user expects it to have an effect
        return _TUNABLE_STDDEV
    if parameter.partition(":")[2] in _OPENMP_OPTIONS:
        return _OPTION_STDDEV
    if parameter.partition(":")[2] in _MAJOR_FLAGS:
        return _MAJOR_STDDEV
    return _STDDEVS.get(parameter, _FLAG_STDDEV)


def _extract_features(choices: Mapping[str, str]) -> dict[str, float]:
    """Returns the features of a combination, each with its prior standard deviation."""
    features = {}
    for parameter, value in choices.items():
        if parameter == LANES:
            features[LANES] = _ANY_LANES_STDDEV
            features |= {
                f"lanes>{n}": _get_prior_stddev(parameter)
                for n in (8, 16, 32)
                if get_lane_count(choices) > n
            }
            continue
        feature = f"{parameter}={value}"
        features[feature] = (
            _SIMILAR_STDDEV if feature in _SIMILAR_FEATURES else _get_prior_stddev(parameter)
        )
        if parameter in (INSTRUCTION_SET, SPECIALIZATION):
            features[parameter] = _get_prior_stddev(parameter)
        elif parameter.endswith(f":{THREADS}"):
            features[THREADS] = _ANY_LANES_STDDEV
        elif parameter.endswith(f":{PROFILE}") and LANES not in choices:  # lanes have few branches
            features["scalar profile"] = _SCALAR_PROFILE_STDDEV
    if LANES in choices and COMPILER in choices:  # compilers differ most in how they vectorize
        features[f"lanes with {choices[COMPILER]}"] = _LANES_COMPILER_STDDEV
    if LANES in choices and choices.get(LEVEL) == "O2":
        features["lanes with O2"] = _FLAG_STDDEV
    return features


def rank_non_hybrids(state: TuningState) -> list[CombinationStats]:
    """Returns the stats of the timed combinations that have no regions, the fastest first."""
    ranked = state.rank_timed_combinations().values()
    return [stats for stats in ranked if not Combination(stats.choices).regions]


def get_best_non_hybrid(state: TuningState) -> Mapping[str, str]:
    """Returns production or, if that is a hybrid, the fastest combination without regions."""
    if not Combination(state.production).regions:
        return state.production
    return next((stats.choices for stats in rank_non_hybrids(state) if stats.log_speedup > 0), {})


def _is_observation(stats: CombinationStats) -> bool:
    """Returns whether `stats` is a conclusive result of a combination without regions."""
    return (
        bool(stats.incumbent_id)
        and stats.verdict not in (Verdict.NO_LANES, *INCONCLUSIVE_VERDICTS)
        and not stats.is_interrupted
        and not Combination(stats.choices).regions
    )


def _get_observed_value(stats: CombinationStats) -> float:
    """Returns the log speedup to fit. A failed build counts as no gain."""
    is_timed = stats.verdict in (Verdict.TIMED, Verdict.DUPLICATE)
    return max(stats.log_speedup, _MIN_LOG_SPEEDUP) if is_timed else 0.0


class Surrogate:
    """A model of the log speedup, whose prior mean is the sum of the features' `effects`."""

    def __init__(self, state: TuningState, effects: Effects) -> None:
        is_python = state.space is not None and INTEGER_BITS in state.space.parameters
        self._effects = effects | _PYTHON_EFFECTS if is_python else effects
        observations = list(filter(_is_observation, state.stats.values()))
        # The baseline comes first, with a log speedup of 0.
        self._tried = [{}, *(stats.choices for stats in observations)]
        self._values = np.array([0.0, *map(_get_observed_value, observations)])

    def predict_improvement(
        self, candidates: Sequence[Mapping[str, str]], best: float
    ) -> np.ndarray:
        """Returns each candidate's expected improvement over the log speedup `best`."""
        count = len(self._tried)
        _, features, prior = self._encode_features([*self._tried, *candidates])
        covariance = _compute_covariance(features, features[:count])
        precision = np.linalg.inv(covariance[:count] + _NOISE_STDDEV**2 * np.eye(count))
        weights = covariance[count:] @ precision
        mean = prior[count:] + weights @ (self._values - prior[:count])
        prior_variance = np.square(features[count:]).sum(1) + _INTERACTION_STDDEV**2
        stddev = np.sqrt(np.maximum(prior_variance - (weights * covariance[count:]).sum(1), 1e-8))
        z = (mean - best) / stddev
        cdf = np.array([math.erfc(-value / math.sqrt(2)) / 2 for value in z])
        gain: np.ndarray = stddev * (z * cdf + np.exp(-z * z / 2) / math.sqrt(2 * math.pi))
        return gain

    def fit_effects(self) -> Effects:
        """Returns the posterior effect of each observed feature, under an additive model."""
        stddevs, features, prior = self._encode_features(self._tried)
        noise = (_NOISE_STDDEV**2 + _INTERACTION_STDDEV**2 / 4) * np.eye(len(features))
        coefficients = features.T @ np.linalg.solve(
            features @ features.T + noise, self._values - prior
        )
        return {
            name: self._effects.get(name, 0.0) + float(coefficient) * stddev
            for (name, stddev), coefficient in zip(stddevs.items(), coefficients, strict=True)
        }

    def _encode_features(
        self, combinations: Sequence[Mapping[str, str]]
    ) -> tuple[dict[str, float], np.ndarray, np.ndarray]:
        """Returns each feature's standard deviation, the scaled feature matrix and prior means."""
        rows = [_extract_features(choices) for choices in combinations]
        stddevs = {name: stddev for row in rows for name, stddev in row.items()}
        columns = {name: index for index, name in enumerate(stddevs)}
        features = np.zeros((len(rows), len(columns)))
        for index, row in enumerate(rows):
            features[index, [columns[name] for name in row]] = list(row.values())
        prior = np.array([sum(self._effects.get(name, 0.0) for name in row) for row in rows])
        return stddevs, features, prior


def _compute_covariance(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Returns a linear kernel for additive effects, plus an RBF kernel for their interactions."""
    products = left @ right.T
    squared_distances = (
        np.square(left).sum(1)[:, None] + np.square(right).sum(1)[None, :] - 2 * products
    )
    covariance: np.ndarray = products + _INTERACTION_STDDEV**2 * np.exp(
        -np.maximum(squared_distances, 0) / 0.3
    )
    return covariance


def learn_effects(other_states: Iterable[TuningState]) -> Effects:
    """Returns the built-in effects, averaged with those fitted to other kernels."""
    fitted = defaultdict(list)
    for state in other_states:
        for name, effect in Surrogate(state, _PRIOR_EFFECTS).fit_effects().items():
            if not name.startswith(TUNABLE_PREFIX):
                fitted[name].append(effect)
    # The built-in effect has the weight of three kernels.
    averages = {
        n: (3 * _PRIOR_EFFECTS.get(n, 0.0) + sum(e)) / (3 + len(e)) for n, e in fitted.items()
    }
    return _PRIOR_EFFECTS | averages
