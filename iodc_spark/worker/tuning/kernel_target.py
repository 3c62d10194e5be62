"""A C kernel as a `TuningTarget`: its builds are replayed on samples of one batch."""

import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from iodc_spark.errors import ResourceError
from iodc_spark.model.combination import (
    BASELINE,
    LANES,
    SPECIALIZATION,
    Combination,
    get_lane_count,
    is_whole_build_parameter,
)
from iodc_spark.model.kernel_spec import KernelSpec
from iodc_spark.model.layout import Specialization
from iodc_spark.model.messages import HotRegion, TrialRequest, Verdict, get_sample_shape
from iodc_spark.model.settings import Settings
from iodc_spark.system import subprocess_runner
from iodc_spark.toolchain.kernel_builder import DEBUG_FLAGS, KernelBuild, KernelBuilder
from iodc_spark.toolchain.reproducibility import may_have_side_effects
from iodc_spark.worker.arrow.input_batch import InputBatch
from iodc_spark.worker.arrow.result_comparison import find_result_difference
from iodc_spark.worker.call_frame import CallFrame
from iodc_spark.worker.native import DONE, KernelLibrary
from iodc_spark.worker.tuning import sampling
from iodc_spark.worker.tuning.kernel_checks import KernelChecker, find_baseline_line
from iodc_spark.worker.tuning.replay import KernelReplayer, ReplayResult
from iodc_spark.worker.tuning.sampling import TimedRange, TrialSample
from iodc_spark.worker.tuning.specialization import has_specialized_lengths
from iodc_spark.worker.tuning.target import Measurement, TrialBuilds, TrialError, TuningTarget
from iodc_spark.worker.tuning.trial_runner import build_reference
lazy from iodc_spark.worker.tuning import profiler  # reading symbols is too heavy for most tasks
lazy from iodc_spark.worker.tuning.verification import SyntheticCheck

# Nothing waits for a trial outside a job, so it can time this many times more records.
OFFLINE_DURATION_SCALE = 3.0
_BATCH_TIMING_SECONDS = 0.5
_MIN_RANGES_TO_STRATIFY = 8
_REFERENCE_INDEX = 1  # of the reference hybrid among a replay's builds
_PROFILE_TICK_COUNT = 1500  # so that a region of 30% is timed to 4%
_MIN_REPLAY_SECONDS = 0.6  # on a busy core, with the replayer's own compile on a new host
_LARGE_SPEEDUP = 1.5  # on one slice
_CERTAIN_SPEEDUP = 1.1  # on three slices in four, which noise does not explain


@dataclass
class KernelMeasurement(Measurement):
    """Timings, with the records and the replay that they came from."""

    batch: InputBatch
    replay: ReplayResult


class KernelTarget(TuningTarget[KernelBuild, KernelMeasurement]):
    """A bound kernel and one batch of its records."""

    def __init__(
        self,
        builder: KernelBuilder,
        spec: KernelSpec,
        settings: Settings,
        batch: InputBatch,
        specialization: Specialization,
        record_seconds: float,
        rng: np.random.Generator,
        timed_ranges: Sequence[TimedRange] = (),
    ) -> None:
        """`record_seconds` is the baseline's. `timed_ranges` may be from earlier batches."""
        self.builder, self.space, self.settings = builder, builder.space, settings
        self.child_memory_bytes = settings.trial_memory
        self.duration_scale = 1.0  # multiplies the time that a trial's sample takes
        is_cache_cold = settings.replay_cache == "cold"
        self.replayer = KernelReplayer(builder.host, spec, settings.trial_memory, is_cache_cold)
        self.checker = KernelChecker(builder, self.replayer, record_seconds, rng)
        self._spec, self._batch, self._specialization = spec, batch, specialization
        self._rng, self._timed_ranges = rng, timed_ranges

    def build_combination(self, combination: Combination) -> KernelBuild:
        if not combination:
            return self.builder.build_library()
        with subprocess_runner.limit_memory(self.child_memory_bytes):
            return self.builder.build_library(
                combination,
                self._get_specialization(combination),
                timeout=self.settings.compile_timeout,
                train=self._train_profile,
            )

    def build_for_debugger(self) -> KernelBuild:
        """Returns an unoptimized build with debugging information."""
        return self.builder.build_library(extra_options=(*DEBUG_FLAGS, "-O0"))

    def get_build_notes(self, build: KernelBuild) -> list[str]:
        return build.notes

    def measure_builds(
        self, request: TrialRequest, builds: TrialBuilds[KernelBuild]
    ) -> KernelMeasurement:
        combinations = Combination(request.choices), Combination(request.incumbent)
        sample = self.draw_sample(max(map(get_lane_count, combinations)), self.duration_scale)
        # The replayer compares its last two builds, so the incumbent goes before the candidate.
        ordered_builds = [builds.baseline]
        if request.reference_combination:
            ordered_builds.append(
                build_reference(self, Combination(request.reference_combination), "a winner")
            )
        if request.incumbent or request.reference_combination:
            ordered_builds.append(builds.incumbent)
        paths = [build.path for build in (*ordered_builds, builds.candidate)]
        if subprocess_runner.get_reserved_seconds() < _MIN_REPLAY_SECONDS:
            self._extend_for_large_speedup(request, sample, builds)
        replay = self.checker.replay_builds(sample.batch, paths, sample.slices)
        self.checker.compare_results(sample.batch, replay)
        timings = np.array(replay.round_seconds).T
        if timings[-2][0] > 2 * replay.solo_seconds[-2] + 1e-4:
            raise TrialError(Verdict.INCONCLUSIVE, "production slowed down beside the candidate")
        timings *= sample.weights[: len(replay.round_seconds)]
        baseline, incumbent, candidate = timings[[0, -2, -1]].tolist()
        record_count = sum(end - begin for begin, end in sample.slices) // len(sample.slices)
        return KernelMeasurement(baseline, incumbent, candidate, record_count, sample.batch, replay)

    def verify_candidate(
        self,
        request: TrialRequest,
        builds: TrialBuilds[KernelBuild],
        measurement: KernelMeasurement,
        is_faster: bool,
    ) -> bool:
        ratios = measurement.incumbent_seconds / np.maximum(measurement.candidate_seconds, 1e-12)
        speedup = float(np.quantile(ratios, 0.25))
        if is_faster and speedup > _CERTAIN_SPEEDUP:  # the gain pays for its own verification
            subprocess_runner.extend_reservation(request.amortization_seconds * (1 - 1 / speedup))
        if is_faster and not request.is_sanitized:
            self.checker.run_sanitizer(measurement.batch)
        if is_faster or request.must_verify:
            self.check_synthetic_records(measurement.batch, Combination(request.choices))
        return is_faster

    def measure_regions(
        self,
        request: TrialRequest,
        builds: TrialBuilds[KernelBuild],
        measurement: KernelMeasurement,
    ) -> list[float]:
        # Host load affects scalar and SIMD code differently, so each stage is timed against the
        # same stage of the reference build.
        if not request.reference_combination:
            return []
        stage_count = len(request.reference_speedups)
        seconds = np.maximum(measurement.replay.stage_seconds, 1e-9)[:, :, :stage_count]
        speedups = np.median(seconds[:, _REFERENCE_INDEX] / seconds[:, -1], axis=0)
        stages = Combination(request.choices).regions.values()
        reference_stages = Combination(request.reference_combination).regions.values()
        is_unchanged = [a == b for a, b in zip(stages, reference_stages, strict=True)]
        return list(map(float, np.where(is_unchanged, 1, speedups) * request.reference_speedups))

    def find_regions(self) -> list[HotRegion]:
        timeout = self.settings.compile_timeout
        build, batch = self.builder.build_for_profiling(timeout), self.draw_sample().batch
        replay = self.checker.replay_builds(batch, [build.path], tick_count=_PROFILE_TICK_COUNT)
        if replay.fault:
            raise TrialError(Verdict.INCONCLUSIVE, f"it {replay.fault} while it was profiled")
        assign_stages = partial(self.builder.find_stage_regions, timeout=timeout)
        return profiler.find_stages(build, replay.stacks, self._spec.name, assign_stages)

    def check_outputs(self, combination: Combination) -> None:
        paths = [self.build_combination(each).path for each in (BASELINE, combination)]
        self.checker.compare_results(self._batch, self.checker.replay_builds(self._batch, paths))

    def check_synthetic_records(self, sample: InputBatch, combination: Combination) -> None:
        """Raises a `TrialError` if a build differs from the baseline on mutations of `sample`."""
        if self._spec.source.tolerance:  # edge values magnify rounding, so check the exact build
            inexact = {
                *combination.semantic_choices,
                *filter(is_whole_build_parameter, combination),
            } - {LANES}
            combination = Combination({n: v for n, v in combination.items() if n not in inexact})
        if not combination:
            return
        baseline, sanitized = self.builder.build_library().path, self.builder.build_sanitized().path
        check = SyntheticCheck(self.replayer, baseline, sanitized, self.checker.record_seconds)
        candidate = self.build_combination(combination).path
        specialization = self._get_specialization(combination)
        if difference := check.find_difference(candidate, sample, specialization, self._rng):
            # Another lane count would be translated alike, so this rules out all of them.
            verdict = Verdict.NO_LANES if LANES in combination else Verdict.MISMATCH
            raise TrialError(verdict, f"on synthetic records, {difference}")

    def time_batch(self) -> None:
        """Times ranges of the batch on the baseline, so that later samples can be stratified."""
        baseline = KernelLibrary(
            self.builder.host, self.builder.build_library().path, is_private=True
        )
        self._timed_ranges, _ = sampling.time_ranges(
            self._spec, self._batch, baseline, _BATCH_TIMING_SECONDS, OFFLINE_DURATION_SCALE
        )

    def draw_sample(self, lanes: int = 1, duration_scale: float = 1.0) -> TrialSample:
        """Returns slices for a trial: stratified by cost if records differ, and else uniform."""
        sorts_rows = self._spec.layout.may_sort_rows(lanes, self._specialization)
        get_shape = partial(
            get_sample_shape, lane_count=lanes, duration_scale=duration_scale, sorts_rows=sorts_rows
        )
        row_count, slice_count = get_shape(self.checker.record_seconds)
        if len(self._timed_ranges) >= _MIN_RANGES_TO_STRATIFY:
            sample, stratum_count = sampling.sample_by_stratum(
                self._batch, self._timed_ranges, slice_count, get_shape
            )
            if stratum_count > 1 and has_specialized_lengths(self._specialization, sample.batch):
                mean_weight = sum(sample.weights) / len(sample.weights)
                return sample._replace(weights=[weight / mean_weight for weight in sample.weights])
        return sampling.sample_uniformly(self._batch, row_count, slice_count, self._rng)

    def predict_seconds(self, sample: TrialSample, combination: Combination) -> float:
        """Returns a build's time on all the records that `sample` represents."""
        if self._spec.layout.may_sort_rows(get_lane_count(combination), self._specialization):
            # Sorting needs all rows in one slice. The slices take similar times on the baseline.
            weight = float(np.mean(sample.weights))
            sample = TrialSample(sample.batch, [(0, sample.batch.row_count)], [weight])
        path = self.build_combination(combination).path
        replay = self.checker.replay_builds(sample.batch, [path], sample.slices)
        if fault := replay.fault:
            line = "" if combination else find_baseline_line(self.builder, fault.address)
            raise TrialError(Verdict.CRASHED, f"it {fault}{f' at {line}' if line else ''}")
        return float(np.dot(np.ravel(replay.round_seconds), sample.weights))

    def _extend_for_large_speedup(
        self, request: TrialRequest, sample: TrialSample, builds: TrialBuilds[KernelBuild]
    ) -> None:
        """Times one slice, so that a clear winner is not stopped after its compile was paid for."""
        if may_have_side_effects(self._spec.source) or self._spec.source.openmp:  # unsafe in a fork
            return
        begin, end = sample.slices[0]

        def measure_speedup() -> float:
            seconds, results = [], []
            for build in (builds.incumbent, builds.candidate):
                frame = CallFrame(self._spec, sample.batch.inputs, end)
                frame.prefault_results()
                outcome = KernelLibrary(self.builder.host, build.path).call_entry(
                    frame.c_frame, begin, end
                )
                if outcome.status != DONE:
                    return 0.0
                seconds.append(max(outcome.seconds, 1e-9))
                results.append(frame.take_results())
            return 0.0 if find_result_difference(self._spec, *results) else seconds[0] / seconds[1]

        # A fork is quicker than the replayer, which a new host has yet to compile.
        with suppress(MemoryError, ResourceError, subprocess.TimeoutExpired):  # the replay says why
            speedup = subprocess_runner.run_forked(measure_speedup, timeout=_MIN_REPLAY_SECONDS)
            if speedup > _LARGE_SPEEDUP:
                extra_seconds = min(request.amortization_seconds / 10, 2 * _MIN_REPLAY_SECONDS)
                subprocess_runner.extend_reservation(extra_seconds)

    def _get_specialization(self, combination: Combination) -> Specialization:
        """Returns the values and lengths that a build of `combination` has compiled in."""
        if combination.get(SPECIALIZATION) == "constants":
            return {n: value for n, value in self._specialization.items() if n in self._spec.bound}
        return self._specialization if combination.is_specialized else {}

    def _train_profile(self, library: Path) -> None:
        """Runs an instrumented build on a sample, for profile-guided optimization."""
        sample = self.draw_sample().batch
        self.checker.check_side_effects(sample)  # training cannot be confined: it writes files
        if fault := self.checker.replay_builds(sample, [library], is_confined=False).fault:
            if fault.is_trap:
                detail = "it met an undefined operation in the sample"
                raise TrialError(Verdict.INCONCLUSIVE, detail)
            raise TrialError(Verdict.CRASHED, f"the instrumented build {fault} on the sample")
