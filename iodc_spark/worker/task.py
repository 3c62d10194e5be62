"""One task's pass over its partition: sub-batches, and recovery when one of them faults."""

import sys
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

import pyarrow as pa

from iodc_spark.errors import RecordError
from iodc_spark.model.diagnostics import DiagnosticMode
from iodc_spark.model.kernel_spec import Array, KernelSpec
from iodc_spark.model.messages import Report, Verdict
from iodc_spark.toolchain.purity import is_known_pure
from iodc_spark.toolchain.reproducibility import may_have_side_effects, prints_diagnostics
from iodc_spark.worker.arrow.input_batch import InputBatch
from iodc_spark.worker.arrow.outputs import to_result_arrays
from iodc_spark.worker.call_frame import CallFrame, FrameCheckpoint
from iodc_spark.worker.kernel_session import KernelSession
from iodc_spark.worker.map import get_max_chunk_rows, split_columns
from iodc_spark.worker.memoization.memoizer import PureFunction, RowIndexes
from iodc_spark.worker.memoization.stores import ArrayStore, ResultStore
from iodc_spark.worker.memory_checks import describe_memory_error
from iodc_spark.worker.native import (
    DONE,
    FAILED,
    INPUT_WRITTEN,
    OUT_OF_BOUNDS,
    TIMED_OUT,
    CallOutcome,
)
from iodc_spark.worker.session import COMPILE_PAYBACK_FACTOR, TaskInfo
from iodc_spark.worker.task_scope import TaskScope
from iodc_spark.worker.tuning.agent import TuningAgent
from iodc_spark.worker.tuning.kernel_adapter import KernelAdapter
from iodc_spark.worker.tuning.kernel_checks import find_baseline_line

_HANG_SECONDS, _HANG_FACTOR = 1.0, 20
# A build that traps in most sub-batches is slower than the baseline alone.
_MAX_NET_TRAPS = 16
_CONDITION_HINT = (
    "\nSpark evaluates a Python UDF on every row, even under F.when. To skip rows, pass them as"
    " null: kernel(F.when(condition, column))."
)


class KernelTask:
    """Runs a kernel on the batches of one task. It reports to the master only once entered."""

    diagnostic_mode = DiagnosticMode.PRINT  # of the baseline; MUTE if the caller repeats rows

    def __init__(
        self,
        session: KernelSession,
        spec: KernelSpec,
        info: TaskInfo,
        scope: TaskScope | None = None,
    ) -> None:
        """`scope` is that of a task which has already started, in the interpreter."""
        self.session, self.spec, self._info = session, spec, info
        self.settings, self.state_spec = session.settings, spec
        self._is_tuning = session.settings.enabled
        self.baseline = session.load_baseline(spec)
        self._scope = scope or TaskScope(session, info, self.baseline)
        self._metrics = self._scope.metrics
        self._metrics.loaded = self.baseline
        self.adapter = KernelAdapter(session, spec, self._metrics)
        self._scope.reporter = self._agent = TuningAgent(session, self.adapter, info, self._metrics)
        self._batch_offset = 0  # in the partition
        self._row_indexes: RowIndexes = range(sys.maxsize)  # in the batch, of the rows that run
        self._may_memoize = self._scope.may_memoize and is_known_pure(spec.source)
        self._checkpoint: FrameCheckpoint | None = None  # from before a tuned build's first row
        self.is_column_form = False  # so Spark may have lifted the call out of a condition

    def __enter__(self) -> KernelTask:
        self._scope.start_task()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        self._scope.finish_task(succeeded=error_type is None)

    @property
    def closing_report(self) -> Report | None:
        return self._scope.closing_report

    def map_columns(self, columns: Sequence[pa.Array], names: Sequence[str]) -> Iterator[pa.Array]:
        """Runs the kernel on one Arrow batch, and yields the result in one or more chunks."""
        spec = self.spec

        def compute_rows(rows: Sequence[pa.Array], indexes: RowIndexes) -> list[pa.Array]:
            batch, self._row_indexes = InputBatch(spec.layout, rows, names), indexes
            frame = CallFrame(spec, batch.inputs, batch.row_count)
            self.process_batch(batch, frame)
            return list(to_result_arrays(spec, frame.take_results(), batch.valid_mask))

        for chunk in split_columns(columns, get_max_chunk_rows(spec)):
            for arrays in self._map_distinct_rows(chunk, compute_rows, ArrayStore, tuple(names)):
                yield from arrays
            self._batch_offset += len(chunk[0])

    def _map_distinct_rows[R](
        self,
        columns: Sequence[pa.Array],
        compute_rows: Callable[[Sequence[pa.Array], RowIndexes], R],
        create_store: Callable[[], ResultStore[R]],
        use: Hashable,
    ) -> Iterator[R]:
        """Yields the results of `columns`, memoized if that pays. `use` selects the cache."""
        session, metrics, info = self.session, self._metrics, self._info
        if not self._may_memoize:
            yield compute_rows(columns, range(len(columns[0])))
            return

        def record_lookups(hit_count: int, saved_seconds: float, overhead_seconds: float) -> None:
            metrics.record_lookups(hit_count, saved_seconds, overhead_seconds)
            self._agent.poll_master()  # there is no sub-batch if every row is a hit

        function = PureFunction(
            compute_rows,
            create_store,
            lambda: metrics.kernel_cpu_seconds,
            record_lookups,
            get_scope=lambda: (
                self.spec.source.id,
                self.spec.binding_id,
                self.spec.result_type,
                info.stage,
            ),
            # No result outlives a build that may have been replaced for being incorrect.
            build=(session.winner, len(session.quarantined)),
            expected_row_count=info.stage_records / COMPILE_PAYBACK_FACTOR,
            overhead_timer=metrics,
        )
        yield from session.get_memoizer(use).map_rows(function, columns)

    def reduce_rows(
        self,
        columns: Sequence[pa.Array],
        names: Sequence[str],
        states: Mapping[str, Array],
        groups: Array | None,
    ) -> None:
        """Folds the rows into `states`; with keys, each into the state that `groups` selects."""
        batch = InputBatch(self.spec.layout, columns, names)
        if groups is not None and batch.valid_mask is not None:
            groups = groups[batch.valid_mask]
        self.process_batch(
            batch, CallFrame(self.spec, batch.inputs, batch.row_count, states, groups)
        )
        self._batch_offset += batch.unfiltered_row_count

    def merge_states(self, states: Mapping[str, Array], groups: Array) -> None:
        """Folds each state, in order, into the one at its index in `groups`, if that is another."""
        frame = CallFrame(self.spec, {}, len(groups), states, groups)
        outcome = self.baseline.library.call_entry(
            frame.c_frame, 0, len(groups), entry="merge", diagnostic_mode=self.diagnostic_mode
        )
        if outcome.status != DONE:
            raise self.describe_fault(outcome, "a merge of two states")

    def process_batch(self, batch: InputBatch, frame: CallFrame) -> None:
        """Runs every row of `frame`. The build may change between sub-batches."""
        begin, self._checkpoint = 0, None
        self._guard_extreme_rows(frame)
        while begin < batch.row_count:
            begin = self._run_sub_batch(batch, frame, begin, batch.row_count)
        if self._is_tuning and self._info.attempt and batch.row_count:
            self._agent.check_retry(batch)

    def _run_sub_batch(self, batch: InputBatch, frame: CallFrame, begin: int, limit: int) -> int:
        """Runs some of the rows from `begin` up to `limit`, and returns where it stopped."""
        metrics = self._metrics
        if self._is_tuning:
            self._agent.prepare_sub_batch(batch)
        loaded = metrics.loaded
        end = min(begin + metrics.choose_row_count(), limit)
        self._guard_rows(frame, range(begin, end))
        if loaded is self.baseline:
            timeout = self._get_baseline_timeout(end - begin)
        else:
            self._checkpoint = self._checkpoint or frame.create_checkpoint(begin)
            timeout = self._get_hang_timeout(end - begin)
        start = time.perf_counter()
        mode = self.diagnostic_mode if loaded is self.baseline else DiagnosticMode.TRAP
        outcome = loaded.library.call_entry(
            frame.c_frame, begin, end, timeout_seconds=timeout, diagnostic_mode=mode
        )
        seconds = time.perf_counter() - start
        if outcome.status == DONE:
            metrics.record_rows(loaded, end - begin, seconds, outcome.seconds)
            loaded.net_trap_count = max(loaded.net_trap_count - 1, 0)
        elif self._checkpoint is None or loaded is self.baseline:
            raise self._create_record_error(batch, frame, begin, end, outcome)
        else:
            rows = range(begin, end)
            self._rerun_on_baseline(batch, frame, self._checkpoint, rows, outcome, seconds)
            self._checkpoint = None
        return end

    def _guard_extreme_rows(self, frame: CallFrame) -> None:
        self.session.guarded_rows.select_extreme_rows(self.spec, frame)

    def _guard_rows(self, frame: CallFrame, rows: range) -> None:
        record_seconds = self.session.record_seconds, self._metrics.loaded.record_seconds
        self.session.guarded_rows.select_prefix(frame, rows, *record_seconds)

    def _get_baseline_timeout(self, row_count: int) -> float:
        """Returns 0, for no timeout, since a C kernel's baseline is the reference."""
        return 0.0

    def describe_fault(self, fault: CallOutcome, location: str) -> RecordError:
        """Returns the user's error for a fault of the baseline. `location` names the rows."""
        if fault.status == FAILED:
            return RecordError(f"kernel {self.spec.name} failed on {location}: {fault.message}")
        line = find_baseline_line(self.session.builder, fault.address)
        at_line, problem, remedy = f" at {line}" if line else "", str(fault), ""
        if fault.status in (OUT_OF_BOUNDS, INPUT_WRITTEN):
            problem, remedy = describe_memory_error(self.spec, fault)
        message = f"kernel {self.spec.name} {problem}{at_line}, on {location}.\n{remedy}"
        return RecordError(message.strip())

    def _get_hang_timeout(self, row_count: int) -> float:
        """Returns the seconds after which a tuned build is assumed to hang."""
        expected = max(self.session.record_seconds * row_count, self.session.slowest_seconds)
        return _HANG_SECONDS + _HANG_FACTOR * expected

    def _rerun_on_baseline(
        self,
        batch: InputBatch,
        frame: CallFrame,
        checkpoint: FrameCheckpoint,
        rows: range,
        fault: CallOutcome,
        fault_seconds: float,
    ) -> None:
        """Discards a tuned build's results since `checkpoint`, and recomputes them."""
        metrics, baseline = self._metrics, self.baseline
        metrics.loaded.usage.overhead_seconds += metrics.take_elapsed_seconds()
        with metrics:
            if fault.is_trap and not checkpoint.states:  # the earlier rows are correct
                checkpoint = frame.create_checkpoint(rows.start)
            frame.restore_checkpoint(checkpoint)
            outcome = baseline.library.call_entry(frame.c_frame, checkpoint.row, rows.start)
        if outcome.status == DONE:
            timeout = self._get_baseline_timeout(len(rows))
            outcome = baseline.library.call_entry(
                frame.c_frame,
                rows.start,
                rows.stop,
                timeout_seconds=timeout,
                diagnostic_mode=self.diagnostic_mode,
            )
        if outcome.status != DONE:
            frame.restore_checkpoint(checkpoint)
            raise self._create_record_error(batch, frame, checkpoint.row, rows.stop, outcome)
        seconds = metrics.take_elapsed_seconds()
        baseline.usage.task_seconds += seconds
        metrics.record_rows(baseline, len(rows), seconds, outcome.seconds)
        if fault.status == TIMED_OUT and seconds > fault_seconds / 2:  # the records are just slow
            self.session.slowest_seconds = outcome.seconds
        elif fault.is_trap:
            metrics.loaded.net_trap_count += 1
            if metrics.loaded.net_trap_count > _MAX_NET_TRAPS:
                reason = (
                    "many rows shift or convert a number out of range, which C leaves undefined"
                )
                reason += ", or print" * prints_diagnostics(self.spec.source)
                self._agent.handle_failure(metrics.loaded.combination, Verdict.UNSAFE, reason)
        else:
            verdict = Verdict.TIMEOUT if fault.status == TIMED_OUT else Verdict.CRASHED
            reason = f"in production it {fault}"
            self._agent.handle_failure(metrics.loaded.combination, verdict, reason)

    def _locate_row(self, batch: InputBatch, row: int) -> int:
        """Returns the index in the partition of a row of `batch`."""
        return self._batch_offset + int(self._row_indexes[batch.get_unfiltered_index(row)])

    def _create_record_error(
        self, batch: InputBatch, frame: CallFrame, begin: int, end: int, fault: CallOutcome
    ) -> Exception:
        """Returns the error for a fault of the baseline in these rows, with the row if known."""
        self.session.guarded_rows.reset_extremes()
        if may_have_side_effects(self.spec.source):  # it must not run twice, so it tracks its row
            row = (
                frame.c_frame.row if fault.row >= 0 and fault.status != INPUT_WRITTEN else fault.row
            )
            located = fault._replace(row=row)
        else:
            frame.c_frame.guarded_prefix_end = end
            located = self.baseline.library.call_entry(frame.c_frame, begin, end, rows_per_step=1)
        if located.status == DONE or located.row < 0:
            first, last = (self._locate_row(batch, row) for row in (begin, end - 1))
            location = f"one of rows {first} to {last}"
        else:
            fault = located
            location = f"row {self._locate_row(batch, fault.row)}"
        if self._info.partition is not None:
            location += f" of partition {self._info.partition}"
        error = self.describe_fault(fault, location)
        return RecordError(f"{error}{_CONDITION_HINT}") if self.is_column_form else error
