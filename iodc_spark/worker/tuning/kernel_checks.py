"""Judges a kernel's replays: whether a fault or a difference is the build's or the kernel's."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from iodc_spark.model.messages import Verdict
from iodc_spark.toolchain.kernel_builder import DEBUG_FLAGS, KernelBuilder
from iodc_spark.toolchain.reproducibility import may_have_side_effects
from iodc_spark.worker.arrow.input_batch import InputBatch
from iodc_spark.worker.arrow.result_comparison import find_result_difference
from iodc_spark.worker.native import TIMED_OUT, CallOutcome
from iodc_spark.worker.tuning.replay import KernelReplayer, ReplayResult
from iodc_spark.worker.tuning.sampling import Slices
from iodc_spark.worker.tuning.target import TrialError, create_sanitizer_error
lazy from iodc_spark.toolchain import elf  # too heavy for tasks in which nothing goes wrong

_SHORT_SAMPLE_SECONDS = 0.01  # on the baseline; the sanitized build is some 20 times slower


@dataclass
class KernelChecker:
    """Replays builds of one kernel. Each check raises a `TrialError` if it fails."""

    builder: KernelBuilder
    replayer: KernelReplayer
    record_seconds: float  # on the baseline
    rng: np.random.Generator

    @property
    def short_sample_size(self) -> int:
        """The number of rows in a sample that is cheap even for the sanitized build."""
        return max(int(_SHORT_SAMPLE_SECONDS / self.record_seconds), 1)

    def replay_builds(
        self,
        sample: InputBatch,
        libraries: list[Path],
        slices: Slices | None = None,
        tick_count: int = 0,
        is_confined: bool = True,
    ) -> ReplayResult:
        """Returns a replay of `libraries`, unless the first of them attempts a side effect."""
        timeout = 10 + 200 * sample.row_count * self.record_seconds
        for _ in range(2):  # a stalled host also causes a timeout, but only a hang causes it twice
            replay = self.replayer.replay_builds(
                sample, libraries, timeout, slices, tick_count, is_confined=is_confined
            )
            if replay.fault and replay.fault.is_side_effect and replay.faulting_index <= 0:
                detail = "it has a side effect, which trials and audits would repeat"
                raise TrialError(Verdict.UNSAFE, detail)
            if not replay.fault or replay.fault.status != TIMED_OUT:
                break
        return replay

    def check_side_effects(self, sample: InputBatch) -> CallOutcome | None:
        """Runs a kernel that may have side effects in the sandbox. Returns any other fault."""
        if not may_have_side_effects(self.builder.source):
            return None
        return self.replay_builds(sample, [self.builder.build_library().path]).fault

    def compare_results(self, sample: InputBatch, replay: ReplayResult) -> None:
        """Checks that the last build of `replay` gave the results of the first, the baseline."""
        if fault := replay.fault:
            if replay.faulting_index not in (-1, replay.library_count - 1):
                role = "production" if replay.faulting_index else "the baseline"
                raise TrialError(Verdict.INCONCLUSIVE, f"{role} {fault} on the sample")
            if fault.is_trap:  # in production, such rows would run on the baseline
                self.run_sanitizer(sample)
                detail = "it met an undefined operation in the sample"
                raise TrialError(Verdict.INCONCLUSIVE, detail)
            verdict = Verdict.TIMEOUT if fault.status == TIMED_OUT else Verdict.CRASHED
            raise TrialError(verdict, f"it {fault} on the sample")
        if difference := find_result_difference(
            self.replayer.spec, replay.results[0], replay.results[-1]
        ):
            self.run_sanitizer(sample)  # a fault in the kernel must not be blamed on the build
            baseline = self.builder.build_library().path
            if self.replayer.screen_rows(sample, baseline, 0).has_memory_error:
                detail = "the kernel has a memory error on the sample"
                raise TrialError(Verdict.INCONCLUSIVE, detail)
            raise TrialError(Verdict.MISMATCH, difference)

    def run_sanitizer(self, sample: InputBatch) -> None:
        """Checks that the kernel is deterministic and has no undefined behavior on `sample`."""
        baseline = self.builder.build_library().path
        repeated = self.replay_builds(sample, [baseline, baseline])
        if repeated.fault:
            raise TrialError(Verdict.INCONCLUSIVE, f"the baseline {repeated.fault} on the sample")
        if difference := find_result_difference(self.replayer.spec, *repeated.results):
            raise TrialError(Verdict.UNSAFE, f"the baseline disagrees with itself: {difference}")
        sanitized = self.builder.build_sanitized().path
        short_sample = sample.sample_rows(self.short_sample_size, self.rng)
        if fault := self.replay_builds(short_sample, [sanitized]).fault:
            if fault.status == TIMED_OUT:
                raise TrialError(Verdict.INCONCLUSIVE, "the sanitized build did not finish in time")
            raise create_sanitizer_error(sanitized, fault.address)


def find_baseline_line(builder: KernelBuilder, address: int) -> str | None:
    """Returns the "file:line" of an address in the baseline, if it can be found."""
    if address:
        with suppress(Exception):  # a failure here must not hide the crash that is being reported
            # Debugging information does not change the code, so the addresses are the same.
            build = builder.build_library(extra_options=DEBUG_FLAGS)
            return elf.ElfReader(build.path).find_source_line(address)
    return None
