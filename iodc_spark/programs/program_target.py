"""A whole program as a `TuningTarget`: its builds run in a sandbox on saved inputs."""

import re
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from iodc_spark.model.combination import Combination
from iodc_spark.model.messages import HotRegion, TrialRequest, Verdict
from iodc_spark.model.settings import Settings
from iodc_spark.programs import unit_profile
from iodc_spark.programs.build_job import ProgramBuild, get_cpu_seconds
from iodc_spark.programs.builder import ProgramBuilder
from iodc_spark.programs.sandbox import ProgramSandbox, SandboxResult
from iodc_spark.programs.state_directory import ProgramInput
from iodc_spark.system.subprocess_runner import describe_exit_status
from iodc_spark.toolchain.kernel_builder import SANITIZER_FLAGS
from iodc_spark.toolchain.reproducibility import COSTLY_SEMANTIC_FLAGS
from iodc_spark.worker.tuning.target import (
    AuditResult,
    IncumbentError,
    Measurement,
    TrialBuilds,
    TrialError,
    TuningTarget,
    create_sanitizer_error,
)

DEFAULT_ROUND_COUNT, SCREENING_ROUND_COUNT = 6, 3
_BUILD_TIMEOUT_DETAIL = "the build did not finish within its limit, which compile_timeout raises"
_MAX_RUN_SECONDS = 24 * 3600
_MIN_ROUND_COUNT, _MAX_ROUND_COUNT = 3, 30
_MIN_ROUND_SECONDS = 0.04  # of the baseline; shorter runs get more rounds
_EARLY_STOP_SLOWDOWN = 1.04  # in every round so far
_CLOCK_FUNCTIONS = re.compile(
    r"_*(time|gettimeofday|clock_gettime|timespec_get)(64)?|.*system_clock.*"
)
_TRAP_STATUSES = (-signal.SIGILL, -signal.SIGTRAP)
_MIN_TICK_COUNT = 10
_LARGE_GAIN = 1.2
_MIN_LIKELY_GAIN = 1.1  # a smaller gain often vanishes in its A/B test


@dataclass
class ProgramMeasurement(Measurement):
    """A trial's timings, with one element for each round."""

    is_rejected: bool  # by screening, before the candidate ran on every input


class ProgramTarget(TuningTarget[ProgramBuild, ProgramMeasurement]):
    """A program and some of its inputs. It remembers the baseline's result on each."""

    def __init__(
        self,
        builder: ProgramBuilder,
        settings: Settings,
        inputs: Sequence[ProgramInput],
        clock: Callable[[], float] = get_cpu_seconds,
    ) -> None:
        """`inputs` train profiles, and trials use them until `trial_inputs` is changed."""
        self.space, self.settings = builder.space, settings
        self._builder, self._clock = builder, clock
        self.inputs = self.trial_inputs = inputs
        self.round_count = DEFAULT_ROUND_COUNT  # in a round, each build runs on one input
        # Whether a trial spends as little as possible on a candidate that may not be faster. It
        # times one short input first and, for a doubtful gain, leaves the sanitizer to the caller.
        self.is_screening = False
        self._sandbox = ProgramSandbox(builder, settings.trial_memory)
        # The baseline's result on each input, and the monotonic time at which it ran.
        self._references: dict[ProgramInput, tuple[SandboxResult, float]] = {}
        self._baseline_ticks: dict[ProgramInput, Counter[str]] = {}
        self._is_deterministic = False
        self._sanitized_inputs: set[ProgramInput] = set()

    def read_clock(self) -> float:
        return self._clock()

    def build_combination(self, combination: Combination) -> ProgramBuild:
        def train_profile(program: Path, profile_directory: Path) -> None:
            cpu_limit = 5 * max(map(self._get_cpu_limit, self.inputs))
            self._sandbox.train_profile(program, self.inputs, cpu_limit, profile_directory)

        timeout = self.settings.compile_timeout + 20 * self._builder.baseline.seconds
        train = train_profile if self.inputs else None
        if self.inputs and self._builder.needs_profile(combination):
            self.find_hot_units(self.inputs)
        try:
            return self._builder.build_combination(combination, timeout=timeout, train=train)
        except subprocess.TimeoutExpired:  # the background tuner runs only on otherwise idle CPUs
            raise TrialError(Verdict.INCONCLUSIVE, _BUILD_TIMEOUT_DETAIL) from None

    def measure_builds(
        self, request: TrialRequest, builds: TrialBuilds[ProgramBuild]
    ) -> ProgramMeasurement:
        active = list(builds) if request.incumbent else [builds.baseline, builds.candidate]
        timings: list[list[float]] = [[] for _ in active]
        is_rejected = False
        if self.is_screening:
            short_input = self.find_short_input()
            while not _has_timed(timings, SCREENING_ROUND_COUNT):
                self._time_round(active, short_input, timings)
            if not (is_rejected := _get_gain(timings) < self.settings.threshold):
                self.drop_failing_inputs()
        while not is_rejected:
            for program_input in self.trial_inputs:
                self._time_round(active, program_input, timings)
            if self._has_enough_rounds(timings):
                break
        return ProgramMeasurement(timings[0], timings[-2], timings[-1], 1, is_rejected)

    def verify_candidate(
        self,
        request: TrialRequest,
        builds: TrialBuilds[ProgramBuild],
        measurement: ProgramMeasurement,
        is_faster: bool,
    ) -> bool:
        if measurement.is_rejected:
            return request.is_sanitized
        should_sanitize = is_faster and (not self.is_screening or is_likely_gain(measurement))
        if should_sanitize and not request.is_sanitized:
            self.run_sanitizer(self.trial_inputs)
        builds.candidate.verified_marker.touch()
        return should_sanitize or request.is_sanitized

    def record_duplicate(self, builds: TrialBuilds[ProgramBuild]) -> None:
        if builds.incumbent.verified_marker.exists():
            builds.candidate.verified_marker.touch()

    def measure_regions(
        self, request: TrialRequest, builds: TrialBuilds[ProgramBuild], measurement: Measurement
    ) -> list[float]:
        def count_region_ticks(build: ProgramBuild) -> list[int]:
            ticks = self._count_ticks(build)
            counts = [ticks[unit] for unit in Combination(request.choices).regions]
            rest_count = ticks.total() - ticks[""] - sum(counts)
            return [max(count, _MIN_TICK_COUNT) for count in (*counts, rest_count)]

        before, after = count_region_ticks(builds.baseline), count_region_ticks(builds.candidate)
        return [old / new for old, new in zip(before, after, strict=True)]

    def find_regions(self) -> list[HotRegion]:
        """Returns the hot translation units. The region named after the program is the rest."""
        baseline = self._builder.build_combination()
        return unit_profile.select_regions(
            self._count_ticks(baseline), baseline, self._builder.program.name
        )

    def find_hot_units(self, inputs: Sequence[ProgramInput]) -> None:
        """Profiles the baseline, so that later builds compile only the units that take time."""
        baseline = self._builder.build_combination()
        profiles = (self._profile_input(baseline, each) for each in inputs)
        self._builder.hot_units = unit_profile.select_hot_units(profiles, baseline)

    def find_short_input(self) -> ProgramInput:
        """Returns the smallest input that runs long enough to be timed, or else the largest."""
        *smaller, largest = sorted(self.trial_inputs, key=lambda each: each.path.stat().st_size)
        for program_input in smaller:
            reference = self.get_reference(program_input)
            if not reference.status and self._get_seconds(reference) >= _MIN_ROUND_SECONDS:
                return program_input
        return largest

    def drop_failing_inputs(self) -> None:
        """Keeps only the inputs on which the baseline succeeds in the sandbox."""
        usable = [each for each in self.inputs if not self.get_reference(each).status]
        self.inputs = self.trial_inputs = usable

    def check_outputs(self, combination: Combination) -> None:
        build = self.build_combination(combination)
        for program_input in self.inputs:
            self.time_build(build, program_input)
        build.verified_marker.touch()

    def audit_build(self, build: ProgramBuild, program_input: ProgramInput) -> AuditResult:
        """Returns the times of the baseline and `build`, or raises if their results differ."""
        production_seconds = self.time_build(build, program_input)
        return AuditResult(self._get_seconds(self.get_reference(program_input)), production_seconds)

    def get_reference(self, program_input: ProgramInput) -> SandboxResult:
        """Returns the baseline's result on `program_input`, running it only the first time."""
        if program_input not in self._references:
            path = self._builder.build_combination().path
            result = self._sandbox.run(path, program_input, _MAX_RUN_SECONDS, {})
            self._references[program_input] = result, time.monotonic()
        return self._references[program_input][0]

    def time_build(self, build: ProgramBuild, program_input: ProgramInput) -> float:
        """Returns the time of one run. Raises a `TrialError` unless it matches the baseline's."""
        expected = self._get_successful_reference(program_input)
        cpu_limit = self._get_cpu_limit(program_input)
        actual = self._sandbox.run(build.path, program_input, cpu_limit, build.environment)
        if not (difference := expected.describe_difference(actual)):
            return self._get_seconds(actual)
        if actual.status == -signal.SIGKILL:  # as Linux does when memory runs out
            raise TrialError(Verdict.RESOURCE, "a trial's run was killed")
        if build.binary == self._builder.baseline.binary:
            raise TrialError(Verdict.UNSAFE, f"its output varies by itself ({difference})")
        if actual.status == -signal.SIGXCPU:
            raise TrialError(Verdict.TIMEOUT, "it took ten times as long as the baseline")
        if actual.status < 0:
            detail = f"it ended with {describe_exit_status(actual.status)}"
            raise TrialError(Verdict.CRASHED, detail)
        self._is_deterministic = False
        self.run_sanitizer([program_input])  # a fault in the program is not the build's
        raise TrialError(Verdict.MISMATCH, difference)

    def check_determinism(self, inputs: Sequence[ProgramInput]) -> None:
        """Raises a `TrialError` if a second run of the baseline differs from the first."""
        baseline = self._builder.build_combination()
        for program_input in () if self._is_deterministic else inputs:
            self._get_successful_reference(program_input)
            if any(map(_CLOCK_FUNCTIONS.fullmatch, baseline.imports)):  # a date changes each second
                time.sleep(max(self._references[program_input][1] + 1.01 - time.monotonic(), 0))
            self.time_build(baseline, program_input)
        self._is_deterministic = True

    def run_sanitizer(self, inputs: Sequence[ProgramInput]) -> None:
        """Raises a `TrialError` if the program is nondeterministic or has undefined behavior."""
        shortest = min(inputs, key=lambda each: self.get_reference(each).cpu_seconds)
        self.check_determinism([shortest])
        if shortest in self._sanitized_inputs:
            return
        # Unoptimized, a program would reach its time limit before its hot code.
        sanitized = self._builder.build_combination(
            extra=(*SANITIZER_FLAGS, "-Og", *COSTLY_SEMANTIC_FLAGS)
        )
        cpu_limit = 5 * self.get_reference(shortest).cpu_seconds
        result, address, _ = self._sandbox.run_with_probe(sanitized.path, shortest, cpu_limit)
        if address or result.status in _TRAP_STATUSES:
            raise create_sanitizer_error(Path(sanitized.path), address)
        self._sanitized_inputs.add(shortest)

    def _time_round(
        self, active: list[ProgramBuild], program_input: ProgramInput, timings: list[list[float]]
    ) -> None:
        """Runs each build once, in an order that rotates so that none always has a warm cache."""
        first_index = len(timings[0]) + 1
        for index in ((first_index + step) % len(active) for step in range(len(active))):
            try:
                timings[index].append(self.time_build(active[index], program_input))
            except TrialError as error:
                if 0 < index < len(active) - 1:
                    raise IncumbentError(error.verdict, error.detail) from None
                raise

    def _has_enough_rounds(self, timings: list[list[float]]) -> bool:
        """Returns whether to stop timing. The last two lists are incumbent and candidate."""
        pairs = zip(*timings[-2:], strict=True)
        if all(new > _EARLY_STOP_SLOWDOWN * old for old, new in pairs):
            return len(timings[0]) >= _MIN_ROUND_COUNT
        # A large gain pays for the rounds that promote it at once. An A/B test decides a small one.
        is_large = self.is_screening and _get_gain(timings) > _LARGE_GAIN
        return _has_timed(timings, max(self.round_count * (1 + is_large), _MIN_ROUND_COUNT))

    def _get_seconds(self, result: SandboxResult) -> float:
        """Returns CPU time or, for a program with threads, which trade it away, wall time."""
        is_threaded = self._builder.baseline.is_threaded
        return max(result.wall_seconds if is_threaded else result.cpu_seconds, 1e-6)

    def _get_cpu_limit(self, program_input: ProgramInput) -> float:
        return 2 + 10 * self.get_reference(program_input).cpu_seconds

    def _get_successful_reference(self, program_input: ProgramInput) -> SandboxResult:
        # Two builds that fail alike would prove nothing.
        if (reference := self.get_reference(program_input)).status:
            raise TrialError(Verdict.RESOURCE, describe_replay_failure(reference))
        return reference

    def _profile_input(self, build: ProgramBuild, program_input: ProgramInput) -> Counter[str]:
        """Returns the profiled time of each translation unit. The baseline is profiled once."""
        cache = self._baseline_ticks if build.binary == self._builder.baseline.binary else {}
        if program_input not in cache:
            cache[program_input] = unit_profile.count_unit_ticks(
                self._sandbox,
                self._builder.program,
                build,
                program_input,
                self.get_reference(program_input).wall_seconds,
                self._get_cpu_limit(program_input),
            )
        return cache[program_input]

    def _count_ticks(self, build: ProgramBuild) -> Counter[str]:
        return sum((self._profile_input(build, each) for each in self.trial_inputs), Counter())


def _has_timed(timings: list[list[float]], round_count: int) -> bool:
    """Returns whether there are `round_count` rounds, or their equivalent in short runs."""
    count, seconds = len(timings[0]), sum(timings[0])
    is_long_enough = seconds > round_count * _MIN_ROUND_SECONDS
    return (count >= round_count and is_long_enough) or count >= _MAX_ROUND_COUNT


def _get_gain(timings: list[list[float]]) -> float:
    return sum(timings[-2]) / sum(timings[-1])


def is_likely_gain(measurement: Measurement) -> bool:
    """Returns whether a trial's gain justifies an overdraft for the sanitizer.

    The median ignores a round in which the host stalled either build.
    """
    gains = np.divide(measurement.incumbent_seconds, measurement.candidate_seconds)
    return bool(np.median(gains) > _MIN_LIKELY_GAIN)


def describe_replay_failure(reference: SandboxResult) -> str:
    """Returns the message for a baseline that fails in the sandbox."""
    return (
        f"the baseline ends with {describe_exit_status(reference.status)} in a trial. A trial runs"
        " in an empty directory, writes only there, has no sockets, devices or IPC, and has the"
        " memory that trial_memory allows"
    )
