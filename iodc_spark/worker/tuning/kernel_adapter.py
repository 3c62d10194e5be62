"""Connects a C kernel's task to the tuning agent: specialized libraries, samples and audits."""

import math
from collections.abc import Hashable
from functools import partial

from iodc_spark.model.combination import Combination
from iodc_spark.model.kernel_spec import KernelSpec
from iodc_spark.model.layout import Specialization
from iodc_spark.model.messages import Verdict, get_sortable_row_count
from iodc_spark.toolchain.reproducibility import may_have_side_effects
from iodc_spark.worker.arrow.input_batch import InputBatch
from iodc_spark.worker.arrow.result_comparison import find_result_difference
from iodc_spark.worker.call_frame import CallFrame
from iodc_spark.worker.kernel_session import KernelSession, LoadedKernel
from iodc_spark.worker.native import DONE, TIMED_OUT
from iodc_spark.worker.task_metrics import TaskMetrics
from iodc_spark.worker.tuning.agent import TargetAdapter
from iodc_spark.worker.tuning.kernel_checks import KernelChecker
from iodc_spark.worker.tuning.kernel_target import KernelTarget
from iodc_spark.worker.tuning.replay import KernelReplayer
from iodc_spark.worker.tuning.sampling import RecentRanges
from iodc_spark.worker.tuning.target import AuditResult, TrialError

_AUDIT_SECONDS, _MAX_AUDIT_SECONDS = 0.004, 1.0  # of the baseline
_ASSUMED_RECORD_SECONDS = 1e-4
_MAX_CALIBRATION_ROWS = 4096


class KernelAdapter(TargetAdapter[InputBatch, LoadedKernel]):
    """The `TargetAdapter` of one task of a kernel."""

    def __init__(
        self, session: KernelSession, spec: KernelSpec, metrics: TaskMetrics[LoadedKernel]
    ) -> None:
        self._session, self._spec, self._metrics = session, spec, metrics
        self.binding, self._baseline = spec.binding_id, metrics.loaded
        self._recent = RecentRanges()
        self._observed_batch: InputBatch | None = None
        self._specialization: Specialization = {}

    def count_records(self, data: InputBatch) -> int:
        return data.row_count

    def record_progress(self, data: InputBatch) -> None:
        record_count, record_seconds = self._metrics.record_count, self._session.record_seconds
        self._recent.record_sub_batch(data, record_count, record_seconds, self._sorts_rows())

    def create_target(self, data: InputBatch) -> KernelTarget:
        session = self._session
        return KernelTarget(
            session.builder,
            self._spec,
            session.settings,
            data,
            self._get_specialization(data),
            session.record_seconds or session.production.record_seconds or 1e-6,
            session.rng,
            list(self._recent.ranges),
        )

    def find_loaded(self, combination: Combination, data: InputBatch) -> LoadedKernel | None:
        key = self._get_specialization_key(combination, data)
        return self._session.find_loaded(self._spec, combination, key)

    def load_build(self, combination: Combination, data: InputBatch) -> LoadedKernel:
        build = self.create_target(data).build_combination(combination)
        key = self._get_specialization_key(combination, data)
        return self._session.load_build(self._spec, combination, key, build)

    def audit_build(self, loaded: LoadedKernel, data: InputBatch) -> AuditResult | None:
        session, spec, baseline = self._session, self._spec, self._baseline.library
        record_seconds = session.record_seconds or self._calibrate_record_seconds(data)
        sample = data.sample_rows(self._choose_audit_size(loaded, record_seconds), session.rng)
        # The sample is about to run twice more than the job asked for.
        replayer = KernelReplayer(session.host, spec, session.settings.trial_memory)
        checker = KernelChecker(session.builder, replayer, record_seconds, session.rng)
        if checker.check_side_effects(sample):
            return None
        expected_frame, actual_frame = (
            CallFrame(spec, sample.inputs, sample.row_count) for _ in range(2)
        )
        expected_frame.prefault_results()
        actual_frame.prefault_results()
        run_production = partial(
            loaded.library.call_entry, actual_frame.c_frame, 0, sample.row_count
        )
        # Whichever build runs first warms the caches for the other, so the order is random.
        timeout = 1 + 20 * record_seconds * sample.row_count
        is_production_first = loaded.audit_speedups and session.rng.integers(2)
        actual = run_production(timeout_seconds=timeout) if is_production_first else None
        expected = baseline.call_entry(expected_frame.c_frame, 0, sample.row_count)
        if expected.status != DONE:
            return None  # production will reach that record, and report the error then
        if actual and actual.status == TIMED_OUT and 20 * expected.seconds > timeout:
            return None  # these records are just slow
        actual = actual or run_production(timeout_seconds=1 + 20 * expected.seconds)
        if actual.is_trap:
            return None  # production runs such rows on the baseline
        if actual.status != DONE:
            verdict = Verdict.TIMEOUT if actual.status == TIMED_OUT else Verdict.CRASHED
            raise TrialError(verdict, f"in an audit it {actual}")
        if difference := find_result_difference(
            spec, expected_frame.take_results(), actual_frame.take_results()
        ):
            guarded = CallFrame(spec, sample.inputs, sample.row_count)
            guarded.c_frame.guarded_prefix_end, guarded.c_frame.repeatable = sample.row_count, True
            if baseline.call_entry(guarded.c_frame, 0, sample.row_count).status == DONE:
                raise TrialError(Verdict.MISMATCH, difference)
            session.guarded_rows.guard_all_rows()  # the builds read different stray memory
            return None
        session.record_seconds = max(expected.seconds, 1e-9) / sample.row_count
        # The first call pages the code in, and a partial group of lanes is not how it will run.
        is_warm = bool(loaded.audited_binding) and sample.row_count >= loaded.lanes
        is_measurable = min(expected.seconds, actual.seconds) > 0
        return AuditResult(expected.seconds, actual.seconds, is_warm and is_measurable)

    def _choose_audit_size(self, loaded: LoadedKernel, record_seconds: float) -> int:
        """Returns the number of rows to audit: whole groups of lanes, and enough to sort."""
        row_count = math.ceil(_AUDIT_SECONDS / record_seconds / loaded.lanes) * loaded.lanes
        # The audit of new constants is not limited by a share of time, so it stays small.
        if self._sorts_rows() and loaded.audited_binding == self.binding:
            row_count = max(row_count, get_sortable_row_count(record_seconds))
        return max(min(row_count, int(_MAX_AUDIT_SECONDS / record_seconds)), 1)

    def _calibrate_record_seconds(self, batch: InputBatch) -> float:
        """Returns the baseline's time for a record. An earlier run may have had other data."""
        if may_have_side_effects(self._spec.source):
            return _ASSUMED_RECORD_SECONDS
        frame = CallFrame(self._spec, batch.inputs, min(batch.row_count, _MAX_CALIBRATION_ROWS))
        begin, seconds = 0, 0.0
        while begin < frame.row_count and seconds < _AUDIT_SECONDS / 20:
            end = min(8 * begin + 1, frame.row_count)
            seconds += self._baseline.library.call_entry(frame.c_frame, begin, end).seconds
            begin = end
        return max(seconds, 1e-9) / begin

    def _get_specialization(self, batch: InputBatch) -> Specialization:
        """Returns the values and lengths that hold for all of `batch`."""
        if self._observed_batch is not batch:
            self._specialization = self._session.specializations.observe_batch(self._spec, batch)
            self._observed_batch = batch
        return self._specialization

    def _get_specialization_key(self, combination: Combination, batch: InputBatch) -> Hashable:
        return (
            tuple(self._get_specialization(batch).items()) if combination.is_specialized else None
        )

    def _sorts_rows(self) -> bool:
        """Returns whether production sorts rows by length, as of the last batch observed."""
        return self._spec.layout.may_sort_rows(self._metrics.loaded.lanes, self._specialization)
