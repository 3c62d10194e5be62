"""The trial runner on a kind of target that it does not know: Python functions that sum a list."""

import timeit
from collections.abc import Callable
from typing import NamedTuple

import pytest

from iodc_spark.errors import CompileError
from iodc_spark.model.combination import SearchSpace
from iodc_spark.model.messages import HotRegion, TrialRequest, Verdict
from iodc_spark.model.settings import Settings
from iodc_spark.worker.tuning.target import Measurement, TrialError, TuningTarget
from iodc_spark.worker.tuning.trial_runner import run_trial

NUMBERS = list(range(1000))


def add_in_loop(numbers):
    total = 0
    for number in numbers:
        total += number
    return total


METHODS = {"loop": add_in_loop, "alias": add_in_loop, "builtin": sum, "wrong": max}


class FunctionBuild(NamedTuple):
    binary: str
    function: Callable


class SumTarget(TuningTarget):
    space, settings = SearchSpace({"method": [*METHODS, "missing"]}), Settings()

    def build_combination(self, combination):
        method = self.space.get_value(combination, "method")
        if method not in METHODS:
            error = CompileError(f"{method} is not defined")
            error.region_name = "body"
            raise error
        return FunctionBuild(METHODS[method].__name__, METHODS[method])

    def measure_builds(self, request, builds):
        if builds.candidate.function(NUMBERS) != builds.baseline.function(NUMBERS):
            raise TrialError(Verdict.MISMATCH, "the sums differ")
        timers = [timeit.Timer(lambda build=build: build.function(NUMBERS)) for build in builds]
        return Measurement(*(timer.repeat(3, 1) for timer in timers), record_count=len(NUMBERS))

    def verify_candidate(self, request, builds, measurement, is_faster):
        return is_faster

    def find_regions(self):
        return [HotRegion("body", 1.0)]


def run_sum_trial(method, incumbent=None, **fields):
    incumbent_choices = {"method": incumbent} if incumbent else {}
    return run_trial(
        SumTarget(), TrialRequest("r", {"method": method}, incumbent_choices, **fields)
    )


def test_a_correct_candidate_has_paired_timings_and_the_requested_regions():
    result = run_sum_trial("builtin", find_regions=True)
    assert (result.verdict, result.binary, result.records) == (Verdict.TIMED, "sum", 1000)
    assert len(result.baseline_seconds) == len(result.candidate_seconds) == 3
    assert result.regions == [HotRegion("body", 1.0)]


@pytest.mark.parametrize(
    ("method", "incumbent", "expected"),
    [
        ("alias", None, (Verdict.DUPLICATE, "baseline", "")),
        ("wrong", None, (Verdict.MISMATCH, "the sums differ", "")),
        ("missing", None, (Verdict.REJECTED, "missing is not defined", "body")),
        (
            "builtin",
            "missing",
            (Verdict.INCONCLUSIVE, "production cannot be built: missing is not defined", ""),
        ),
    ],
)
def test_a_failure_becomes_a_verdict(method, incumbent, expected):
    result = run_sum_trial(method, incumbent)
    assert (result.verdict, result.detail, result.failed_region) == expected
