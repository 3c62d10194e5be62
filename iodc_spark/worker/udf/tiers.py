"""Decides which tier runs a task's next rows, audits native code, and accounts for both tiers."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

lazy import numpy as np
lazy import pyarrow as pa

from iodc_spark.errors import WrongResultError
from iodc_spark.model.combination import BASELINE
from iodc_spark.model.fallbacks import Fallback, FallbackReason
from iodc_spark.model.messages import Report, Verdict, format_wrong_result_error
from iodc_spark.model.udf_status import SITE_SHIFT, RowStatus
from iodc_spark.worker.session import UNMEASURED_RELATIVE_ERROR, TaskInfo
from iodc_spark.worker.task_scope import TaskScope
from iodc_spark.worker.udf.compilation import (
    CHECK_INTERVAL_SECONDS,
    COMPILE_SECONDS,
    FunctionCompiler,
    PendingRows,
)
from iodc_spark.worker.udf.session import UdfSession
from iodc_spark.worker.udf.spec import UdfSpec
lazy from iodc_spark.model.kernel_spec import Array
lazy from iodc_spark.worker.arrow.arrays import take_rows
lazy from iodc_spark.worker.native import TIMED_OUT
lazy from iodc_spark.worker.udf.audit import (
    AuditOutcome,
    audit_results,
    audit_states,
    find_fallback_indexes,
)
lazy from iodc_spark.worker.udf.interpreter import Interpreter
lazy from iodc_spark.worker.udf.runner import NativeFaultError, NativeRunner

# The interpreter's time in the first audit of a translation, in that of each task, and in the rest.
_FIRST_AUDIT_SECONDS, _TASK_AUDIT_SECONDS, _PERIODIC_AUDIT_SECONDS = 0.01, 1e-5, 0.001
_MIN_CHECK_SECONDS = 0.001  # a shorter check is counted as a fixed cost of the batch
_AUDIT_SHARE = 0.005  # of task time
_MAX_AUDIT_ROWS, _MAX_TUNING_AUDIT_ROWS, _UNTIMED_ROW_COUNT = 1024, 256, 16
_ASSUMED_SPEEDUP = 100  # over the interpreter, until that has been timed
_MAX_NATIVE_ATTEMPT = 1  # of a Spark task, in case native code is what fails it

_DEFERRED = Fallback(FallbackReason.DEFERRED)
_TIMED_OUT = Fallback(FallbackReason.TIMEOUT)
_CHANGED_BY_OTHER = Fallback(FallbackReason.MUTATION, "by another UDF")
_RETRIED = Fallback(FallbackReason.FAULT, "the task has failed twice")


class TierSelector:
    """The choice between the interpreter and native code, in one task."""

    def __init__(
        self,
        session: UdfSession,
        spec: UdfSpec,
        get_interpreter: Callable[[], Interpreter],
        info: TaskInfo,
        unsupported_reason: str = "",
        schema_id: bytes = b"",
    ) -> None:
        """`get_interpreter` is called only for native code, which `unsupported_reason` forbids."""
        self.session, self._spec, self._get_interpreter = session, spec, get_interpreter
        # Why no more rows of this task may run natively, for a reason outside the function.
        self.task_reason = (
            Fallback(FallbackReason.NOT_COMPILED, unsupported_reason)
            if unsupported_reason
            else None
        )
        self.scope = TaskScope(session, info, session.interpreter)
        self.state = session.get_function_state(spec, schema_id)
        self._compiler = FunctionCompiler(session, self.state, get_interpreter, info)
        self._runner: NativeRunner | None = None
        self._reason = _DEFERRED  # why the current rows are interpreted
        self._has_audited = False
        self._check_seconds = 0.0  # of checks for a change, since the last `judge_rows`
        self.interpreted_row_count = 0  # in this task
        self._resume_time = self._hang_cpu_time = 0.0  # after the latest timeout

    def select_runner(self, rows: PendingRows) -> NativeRunner | None:
        """Returns the runner for the leading `rows`, or None to interpret them."""
        if self._runner and self.can_continue(self._runner):
            return self._runner
        state, self._runner = self.state, None
        self.scope.reporter.poll_master()
        if not self._find_interpreter_reason():
            host_class = self.session.host_class
            with self.scope.metrics:
                if self._has_snapshot_changed():
                    state.native = None
                self._runner = self._compiler.create_runner(rows, self.scope)
            if self.session.host_class != host_class:  # the master may know of a fault on it
                self.scope.reporter.await_plan()
                self._runner = None if self._find_interpreter_reason() else self._runner
        if self._runner is None:
            self._reason = self._find_interpreter_reason() or _DEFERRED
        return self._runner

    def can_continue(self, runner: NativeRunner) -> bool:
        """Returns whether `runner` still has the function's translation, and may run."""
        is_current = runner.native is self.state.native and runner.spec is runner.native.spec
        return is_current and not self._find_interpreter_reason()

    @property
    def is_left_to_interpreter(self) -> bool:
        """Whether the function cannot run natively, and is heavy enough to try memoization."""
        seconds = self.session.interpreter.usage.interpreter_seconds
        return self._reason.reason in (FallbackReason.NOT_COMPILED, FallbackReason.SUSPENDED) and (
            self.scope.info.partition is None or seconds > COMPILE_SECONDS
        )

    def choose_interpreted_row_count(self) -> int | None:
        """Returns how many rows to interpret before `select_runner` is due, or None for all."""
        if self.scope.throttled:
            self.scope.throttled.choose_row_count()  # which waits while flux pauses
        elif self._reason not in (_DEFERRED, _TIMED_OUT):
            return None
        return self.estimate_slice_row_count()

    def estimate_slice_row_count(self) -> int:
        """Returns how many rows the interpreter takes between two checks of the tier."""
        # After a timeout, the rows may be much slower than those that were timed.
        seconds = 0.0 if self._reason is _TIMED_OUT else self.state.record_seconds
        return int(CHECK_INTERVAL_SECONDS / seconds) + 1 if seconds else _UNTIMED_ROW_COUNT

    def run_interpreter[T](self, row_count: int, run_rows: Callable[[], T]) -> T:
        """Calls and accounts for `run_rows`, which interprets consecutive rows."""
        start, cpu_start = time.perf_counter(), time.thread_time()
        result = run_rows()
        seconds, cpu_seconds = time.perf_counter() - start, time.thread_time() - cpu_start
        self.record_interpreted_rows(row_count, seconds, cpu_seconds)
        return result

    def record_interpreted_rows(
        self, row_count: int, seconds: float, cpu_seconds: float, reason: Fallback | None = None
    ) -> None:
        """Accounts for consecutive rows. `reason` replaces the one that `select_runner` found."""
        usage, reason = self.session.interpreter.usage, reason or self._reason
        self.state.record_timing(row_count, cpu_seconds)
        self.state.suspended_row_count = max(self.state.suspended_row_count - row_count, 0)
        usage.records += row_count
        usage.interpreted_records += row_count
        self.interpreted_row_count += row_count
        usage.interpreter_seconds += seconds
        usage.interpreter_cpu_seconds += cpu_seconds
        self.scope.metrics.record_count += row_count
        self.session.count_fallbacks(reason, row_count)
        if reason is _DEFERRED:
            self._compiler.record_deferred_seconds(seconds)

    def describe_fallbacks(self, runner: NativeRunner, statuses: Array) -> Counter[Fallback]:
        """Returns the reason and the site of each of `statuses`, which are all fallbacks."""
        sites, fallbacks = runner.native.translation.sites, Counter[Fallback]()
        for status, count in Counter(statuses.tolist()).items():
            index, code = divmod(status, 1 << SITE_SHIFT)
            file, line, operation = sites[index] if 0 <= index < len(sites) else ("", 0, "")
            reason = FallbackReason[RowStatus(code).name]
            fallbacks[Fallback(reason, operation, file, line)] += count
        return fallbacks

    def record_native_rows(
        self,
        row_count: int,
        fallbacks: Counter[Fallback],
        seconds: float = 0.0,
        cpu_seconds: float = 0.0,
    ) -> None:
        """Accounts for rows that native code started, of which `fallbacks` took `seconds`."""
        session, usage = self.session, self.scope.metrics.loaded.usage
        fallback_count = fallbacks.total()
        for fallback, count in fallbacks.items():
            session.count_fallbacks(fallback, count)
        session.native_record_count += row_count - fallback_count
        usage.interpreted_records += fallback_count
        self.interpreted_row_count += fallback_count
        usage.interpreter_seconds += seconds
        usage.interpreter_cpu_seconds += cpu_seconds
        self.record_savings(row_count, fallback_count)

    def record_savings(self, row_count: int, fallback_count: int = 0) -> None:
        """Credits what the baseline saves over the interpreter. The metrics add any tuning gain."""
        interpreter_seconds = (row_count - fallback_count) * self.state.record_seconds
        saving = interpreter_seconds - row_count * self.session.record_seconds
        usage = self.scope.metrics.loaded.usage
        usage.saved_seconds += saving
        usage.native_saved_seconds += saving
        usage.saved_error_seconds += UNMEASURED_RELATIVE_ERROR * interpreter_seconds

    def discard_native_rows(self, row_count: int) -> None:
        """Removes from the totals rows that native code was given, but that will run again."""
        metrics = self.scope.metrics
        is_of_one_build = metrics.loaded.usage.records >= row_count
        (metrics.loaded if is_of_one_build else self.session.interpreter).usage.records -= row_count
        metrics.record_count -= row_count

    def learn_patterns(self, runner: NativeRunner, fallbacks: Counter[Fallback]) -> int:
        """Compiles the patterns that rows fell back for. Returns how many rows that would save."""
        count = sum(n for each, n in fallbacks.items() if each.reason == FallbackReason.PATTERN)
        if count:
            with self.scope.metrics:
                if runner.native.translation.learn_patterns():
                    runner.native.refresh_constants()
                    return count
        return 0

    def stop_on_mutation(self, fallbacks: Counter[Fallback]) -> bool:
        """Leaves the function in the interpreter if a row was about to change a captured value."""
        for fallback in fallbacks:
            if fallback.reason == FallbackReason.MUTATION:
                self.state.interpreter_reason = fallback
                return True
        return False

    def stop_on_change(self, fallbacks: Counter[Fallback], should_restore: bool = False) -> bool:
        """Leaves the function in the interpreter if `fallbacks` have changed a captured value."""
        if not fallbacks:
            return False
        site = fallbacks.most_common(1)[0][0]
        reason = Fallback(FallbackReason.MUTATION, site.detail, site.file, site.line)
        return self._stop_if_changed(reason, should_restore)

    def stop_on_outside_change(self, should_restore: bool = False) -> bool:
        """The same after another UDF has run, which may share a module or a broadcast with it."""
        return self._runner is not None and self._stop_if_changed(_CHANGED_BY_OTHER, should_restore)

    def _stop_if_changed(self, reason: Fallback, should_restore: bool) -> bool:
        if (native := self.state.native) is None:
            return False
        with self.count_check_time():
            if not native.translation.snapshot.has_changed():
                return False
        if should_restore:
            native.translation.snapshot.restore_values()
        self.state.interpreter_reason = reason
        return True

    @contextmanager
    def count_check_time(self) -> Iterator[None]:
        """Has `judge_rows` count the enclosed CPU time as a cost of native code."""
        start = time.thread_time()
        yield
        self._check_seconds += time.thread_time() - start

    def judge_rows(self, row_count: int, cost_row_count: int, cost_seconds: float = 0.0) -> None:
        """Suspends native code if fallbacks have cost more than interpreting every row would.

        The fallbacks of these rows cost `cost_seconds`, plus the time of `cost_row_count` rows.
        """
        if self._check_seconds > _MIN_CHECK_SECONDS:  # it is linear in the captured tables
            cost_seconds += self._check_seconds
        self._check_seconds, record_seconds = 0.0, self.state.record_seconds
        total_cost = cost_row_count + (cost_seconds / record_seconds if record_seconds else 0)
        self.state.record_loss(row_count, total_cost - row_count)

    def handle_fault(self, error: NativeFaultError) -> None:
        """Switches to the interpreter after a crash, or for as long as a timeout took.

        Slow rows and a hang look alike, so the tiers take turns, with a growing timeout.
        """
        if error.fault.status == TIMED_OUT:
            self._resume_time = time.monotonic() + error.timeout_seconds
            # CPU time, since a host that stalls also causes a timeout.
            self._hang_cpu_time = time.thread_time() + error.fault.seconds / 2
            self.session.slowest_seconds = error.timeout_seconds / 5
        else:
            self.session.disable_native_code(Verdict.CRASHED, str(error))

    def finish_batch(self) -> None:
        """Disables native code if the interpreter has easily finished a batch that timed out."""
        if self._resume_time and time.thread_time() < self._hang_cpu_time:
            reason = "native code timed out on rows that the interpreter finished"
            self.session.disable_native_code(Verdict.TIMEOUT, reason)
        self._resume_time = 0.0

    def check_results(
        self, columns: Sequence[pa.Array], results: pa.Array, statuses: Array
    ) -> bool:
        """Audits some of the native `results` if that is due. Returns whether they may be used."""
        if not (size := self._choose_audit_size()):
            return True

        def audit_sample() -> AuditOutcome:
            if self.state.is_audited:  # a slice is much cheaper than a gather
                begin = int(self.session.rng.random() * max(len(results) - size, 0))
                if not len(find_fallback_indexes(statuses[begin : begin + size])):
                    sample = [column.slice(begin, size) for column in columns]
                    return audit_results(
                        self._get_interpreter(), sample, results.slice(begin, size)
                    )
            indexes = self._sample_indexes(len(results), size)
            if len(fallback_indexes := find_fallback_indexes(statuses[indexes])):
                indexes = np.delete(indexes, fallback_indexes)
            if not len(indexes):
                indexes = np.delete(np.arange(len(results)), find_fallback_indexes(statuses))[:size]
            if not len(indexes):
                return AuditOutcome(0)
            *sample, actual = take_rows([*columns, results], indexes)
            return audit_results(self._get_interpreter(), sample, actual)

        return not self._run_audit(audit_sample).difference

    def check_states(self, runner: NativeRunner, columns: Sequence[pa.Array]) -> bool:
        """Audits a reduce on a sample if that is due. Returns whether native code may run."""
        if not (size := self._choose_audit_size()):
            return True
        audit = partial(
            audit_states, self._get_interpreter(), runner.native, runner.baseline.library
        )

        def audit_sample() -> AuditOutcome:
            sizes = (size,) if self._has_audited else (size, _MAX_AUDIT_ROWS)
            for sample_size in sizes:  # every row of a small sample may fall back
                outcome = audit(
                    take_rows(columns, self._sample_indexes(len(columns[0]), sample_size))
                )
                if outcome.row_count or outcome.difference:
                    break
            return outcome

        if not self._run_audit(audit_sample).difference and not self._has_audited:
            self.state.suspend_native_code(len(columns[0]))
        return self.can_continue(runner)

    def finish_task(self, succeeded: bool) -> Report | None:
        """Returns the closing report."""
        self.state.release_function()
        self.scope.finish_task(succeeded)
        return self.scope.closing_report

    def prepare_tuning(self, columns: Sequence[pa.Array]) -> NativeRunner | None:
        """Returns a runner that has been audited on `columns`, with no side effect, or None."""
        self.state.suspended_row_count = 0
        if runner := self.select_runner(PendingRows.from_columns(columns)):
            try:
                if self._spec.states:
                    self.check_states(runner, columns)
                else:
                    indexes = self._sample_indexes(len(columns[0]), _MAX_TUNING_AUDIT_ROWS)
                    sample = take_rows(columns, indexes)
                    self.check_results(sample, *runner.map_rows(sample))
            except NativeFaultError as error:
                self.handle_fault(error)
        if runner and self.can_continue(runner):
            return runner
        self.session.count_fallbacks(self._find_interpreter_reason() or _DEFERRED, len(columns[0]))
        return None

    def _find_interpreter_reason(self) -> Fallback | None:
        if self.scope.info.attempt > _MAX_NATIVE_ATTEMPT:
            return _RETRIED
        if self.task_reason:
            return self.task_reason
        if self._resume_time and time.monotonic() < self._resume_time:
            return _TIMED_OUT
        return self.session.find_interpreter_reason(self.state)

    def _has_snapshot_changed(self) -> bool:
        native = self.state.native
        return native is not None and native.translation.snapshot.has_changed()

    def _choose_audit_size(self) -> int:
        """Returns the number of rows to audit now, which may be 0."""
        session, state = self.session, self.state
        balance = _AUDIT_SHARE * session.task_seconds - session.interpreter_audit_seconds
        if not state.is_audited:
            seconds = _FIRST_AUDIT_SECONDS
        elif balance > _PERIODIC_AUDIT_SECONDS:
            seconds = _PERIODIC_AUDIT_SECONDS
        elif not self._has_audited:
            seconds = _TASK_AUDIT_SECONDS
        else:
            return 0
        if record_seconds := state.record_seconds or _ASSUMED_SPEEDUP * session.record_seconds:
            return min(int(seconds / record_seconds) + 1, _MAX_AUDIT_ROWS)
        return _UNTIMED_ROW_COUNT

    def _sample_indexes(self, row_count: int, size: int) -> Array:
        """Returns up to `size` evenly spaced indexes, from a random first one."""
        stride = max(row_count // size, 1)
        first = int(self.session.rng.random() * max(row_count - stride * (size - 1), 0))
        return np.arange(first, min(first + stride * size, row_count), stride)

    def _run_audit(self, audit_sample: Callable[[], AuditOutcome]) -> AuditOutcome:
        session, state, start = self.session, self.state, time.perf_counter()
        with self.scope.metrics:
            outcome = audit_sample()
            session.interpreter_audit_seconds += time.perf_counter() - start
            if outcome.difference and self._has_snapshot_changed():  # by another thread
                state.native = None
            elif outcome.difference:
                self._handle_mismatch(outcome.difference)
            elif outcome.row_count:
                # An audit that was sized without a measurement may have been too small.
                state.is_audited = bool(state.record_seconds or session.record_seconds)
                state.record_timing(outcome.row_count, outcome.seconds)
                self._has_audited = True
        return outcome

    def _handle_mismatch(self, difference: str) -> None:
        """Disables native code, and fails the task if any of its rows have been released."""
        session = self.session
        session.disable_native_code(Verdict.MISMATCH, difference)
        self._compiler.record_mismatch(difference)
        if not self.scope.reporter.report_mismatch() and session.native_record_count:
            raise WrongResultError(
                format_wrong_result_error(
                    session.kind, session.name, BASELINE, session.fault_reason, []
                )
            )
