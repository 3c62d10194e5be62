"""Decides when a function is worth compiling, then translates, builds and verifies it."""

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from inspect import Parameter
from pathlib import Path
from typing import NamedTuple

lazy import pyarrow as pa

from iodc_spark.errors import KernelError, ResourceError
from iodc_spark.model.combination import BASELINE, compute_digest
from iodc_spark.model.fallbacks import Fallback, FallbackReason
from iodc_spark.model.messages import Verdict
from iodc_spark.model.settings import UdfMode
from iodc_spark.system.logging_setup import logger
from iodc_spark.worker.session import COMPILE_PAYBACK_FACTOR, TaskInfo
from iodc_spark.worker.task_scope import TaskScope
from iodc_spark.worker.udf.session import FunctionState, UdfSession
from iodc_spark.worker.udf.spec import UdfSpec
lazy from iodc_spark.codegen.frontend.python import pipeline
lazy from iodc_spark.codegen.frontend.python.errors import UnsupportedFunctionError
lazy from iodc_spark.codegen.frontend.python.value_types import ANY
lazy from iodc_spark.worker.udf.audit import audit_edge_records
lazy from iodc_spark.worker.udf.interpreter import Conversions, Interpreter
lazy from iodc_spark.worker.udf.native_function import NativeFunction, create_native_function
lazy from iodc_spark.worker.udf.runner import NativeRunner

COMPILE_SECONDS = 0.6  # typical, with the compiler's import, the translation and the edge records
_ARROW_IMPORT_SECONDS = 0.8  # with NumPy and pandas, which a pickled UDF does not need otherwise
_MIN_CONVERSION_FACTOR = 2  # a lighter function would gain too little over its conversions
CHECK_INTERVAL_SECONDS = 0.05
# A forecast counts only if it is this many times the cost, since estimates of rows are rough.
_FORECAST_FACTOR = 2
# An action may stop early, as `show` does, so a forecast counts only after this much work.
_MIN_EVIDENCE_SECONDS = 0.1
_UNKNOWN_SIZE_SECONDS = 1.0  # a stage that has run this long is assumed to run as long again
_RETRY_SECONDS = 60.0  # after a fault of the host
_MAX_DETAIL_CHARACTERS = 300
_VERDICT_FILE = "difference"
# A class would resolve a lazy import in the type of a field, but not in an alias.
type _ColumnReader = Callable[[], Sequence[pa.Array]]


class PendingRows(NamedTuple):
    """The rows of a batch that have no result yet.

    Attributes:
        read_columns: returns some or all of them as Arrow arrays.
        may_continue: False if the task is known to have no later batch.
        conversion_seconds: what native code would add to each row, to convert it to Arrow and back.
    """

    row_count: int
    read_columns: _ColumnReader
    may_continue: bool = True
    conversion_seconds: float = 0.0

    @classmethod
    def from_columns(cls, columns: Sequence[pa.Array], may_continue: bool = True) -> PendingRows:
        return cls(len(columns[0]), lambda: columns, may_continue)


def translate_function(spec: UdfSpec, conversions: Conversions) -> NativeFunction | Fallback:
    """Returns the translation of `spec`, or the reason that it has none."""
    try:
        return create_native_function(
            spec.name,
            spec.function,
            conversions.fields,
            conversions.result_field,
            keywords=spec.keywords,
            bound=spec.bound,
            states=spec.states,
            key=spec.key,
            is_strict=conversions.is_strict,
        )
    except UnsupportedFunctionError as error:
        return _describe_unsupported(error)
    except Exception as error:
        return _describe_internal_error(spec, error)


def find_unsupported_reason(spec: UdfSpec) -> Fallback | None:
    """Returns why `spec` cannot be compiled even for arguments that may have any type, if so."""
    parameters = [each for each in spec.list_parameters() or () if each.name not in spec.bound]
    positional = [ANY for each in parameters if each.kind is each.POSITIONAL_ONLY]
    named_kinds = Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY
    keywords = {each.name: ANY for each in parameters if each.kind in named_kinds}
    if positional or keywords:
        try:
            pipeline.translate_function(spec.function, positional, keywords, spec.bound)
        except UnsupportedFunctionError as error:
            return _describe_unsupported(error)
        except Exception as error:
            logger.debug("kernel %s could not be analyzed", spec.name, exc_info=error)
    return None


def _describe_unsupported(error: UnsupportedFunctionError) -> Fallback:
    """Returns the reason and the line of `error`."""
    detail = str(error)[:_MAX_DETAIL_CHARACTERS]
    return Fallback(FallbackReason.NOT_COMPILED, detail, error.site.file, error.site.line)


def _describe_internal_error(spec: UdfSpec, error: Exception) -> Fallback:
    """Returns the reason for a failure of the compiler itself, whose message may quote a value."""
    logger.debug("kernel %s could not be compiled", spec.name, exc_info=error)
    return Fallback(FallbackReason.NOT_COMPILED, f"the compiler failed with {type(error).__name__}")


class FunctionCompiler:
    """Provides one task with a verified translation, as soon as that pays."""

    def __init__(
        self,
        session: UdfSession,
        state: FunctionState,
        get_interpreter: Callable[[], Interpreter],
        info: TaskInfo,
    ) -> None:
        self._session, self._state, self._info = session, state, info
        self._get_interpreter = get_interpreter
        self._mode = session.settings.udfs if state.spec.is_discovered else UdfMode.COMPILE
        self._task_seconds = 0.0  # that this task has interpreted for lack of a translation

    def record_deferred_seconds(self, seconds: float) -> None:
        """Adds time that the interpreter took because the function was not compiled yet."""
        session = self._session
        if session.deferred_stage != self._info.stage:
            session.deferred_stage, session.deferred_seconds = self._info.stage, 0.0
        session.deferred_seconds += seconds
        session.unshared_seconds += seconds
        self._task_seconds += seconds

    def create_runner(self, rows: PendingRows, scope: TaskScope) -> NativeRunner | None:
        """Returns a runner, after compiling if necessary.

        Returns None if it is too early to compile, or if the function must stay interpreted.
        """
        session, state = self._session, self._state
        try:
            if state.native is None and time.monotonic() >= session.next_compile_time:
                self._compile_if_due(rows)
            return NativeRunner(session, state.native, scope, state) if state.native else None
        except (ResourceError, OSError) as error:
            state.native, session.next_compile_time = None, time.monotonic() + _RETRY_SECONDS
            reason = f"the function cannot be compiled for now: {error}"
            session.schedule_retry(BASELINE, Verdict.RESOURCE, reason, 0.0)
        except KernelError as error:  # Arrow has no type for the result of a pickled UDF
            state.interpreter_reason = Fallback(FallbackReason.NOT_COMPILED, str(error))
        except Exception as error:
            state.interpreter_reason = _describe_internal_error(state.spec, error)
        return None

    def record_mismatch(self, difference: str) -> None:
        """Tells this host's other processes that the current translation is incorrect."""
        with suppress(OSError, ResourceError):
            self._find_verdict_file(lambda: difference).write_text(difference)

    def _compile_if_due(self, rows: PendingRows) -> None:
        state = self._state
        if self._info.partition is None or self._mode is UdfMode.EAGER:
            self._compile_function(rows)
        elif state.translation_seconds:  # this task has a new copy of the function
            pending_seconds = rows.row_count * state.record_seconds
            if self._task_seconds + pending_seconds >= state.translation_seconds:
                self._compile_function(rows)
        else:
            self._compile_within_budget(rows)

    def _compile_within_budget(self, rows: PendingRows) -> None:
        """Uses a cached build at once. Else one worker of the host compiles, while others go on."""
        session, state = self._session, self._state
        markers = session.function_markers
        state.interpreter_reason = markers.find_interpreter_reason(state.spec.pickle_id)
        if state.interpreter_reason is None and self._is_worth_loading(rows):
            self._compile_function(rows)
        elif state.interpreter_reason is None and self._is_worth_compiling(rows):
            with markers.cache.acquire_lock(f"udf-{session.key[:2]}", blocking=False) as is_held:
                if is_held:
                    self._compile_function(rows)
        session.awaits_compile = not (state.native or session.find_interpreter_reason(state))
        if session.awaits_compile and state.record_seconds:
            session.next_compile_time = time.monotonic() + CHECK_INTERVAL_SECONDS / 2

    def _is_worth_loading(self, rows: PendingRows) -> bool:
        """Returns whether the host has a build, and the job is not evidently too small for it."""
        record_seconds = self._session.function_markers.find_built_record_seconds()
        if record_seconds is None or self._mode is UdfMode.LOG:
            return False
        pending_seconds = rows.row_count * (self._state.record_seconds or record_seconds)
        total_seconds = self._session.interpreter.usage.interpreter_seconds + pending_seconds
        return rows.may_continue or total_seconds >= _MIN_EVIDENCE_SECONDS

    def _is_worth_compiling(self, rows: PendingRows) -> bool:
        """Returns whether the opening balance of the host, or the forecast, covers the cost."""
        session, info, state = self._session, self._info, self._state
        if state.record_seconds < _MIN_CONVERSION_FACTOR * rows.conversion_seconds:
            return False
        cost = COMPILE_SECONDS + (0 if "pyarrow" in sys.modules else _ARROW_IMPORT_SECONDS)
        if session.unshared_seconds >= _MIN_EVIDENCE_SECONDS:  # so a trivial job leaves no file
            seconds, session.unshared_seconds = session.unshared_seconds, 0.0
            host_seconds = session.function_markers.add_forgone_seconds(BASELINE, seconds)
            if host_seconds * session.settings.opening_percent / 100 >= cost:
                return True
        stage_seconds = session.deferred_seconds if session.deferred_stage == info.stage else 0.0
        if stage_seconds < _MIN_EVIDENCE_SECONDS:
            return False
        declared_count = max(info.stage_records, state.spec.expected_records)
        row_count = max(rows.row_count, declared_count / COMPILE_PAYBACK_FACTOR)
        forecast, is_size_known = session.plan.forecast, False
        if forecast and forecast.stage == info.stage:
            row_count, is_size_known = max(row_count, forecast.records), forecast.is_known
        if row_count * state.record_seconds >= _FORECAST_FACTOR * cost:
            return True
        return not is_size_known and stage_seconds >= _UNKNOWN_SIZE_SECONDS

    def _compile_function(self, rows: PendingRows) -> None:
        session, state, interpreter = self._session, self._state, self._get_interpreter()
        start = time.thread_time()
        native = translate_function(state.spec, interpreter.conversions)
        if isinstance(native, Fallback) or self._mode is UdfMode.LOG:
            reason = native if isinstance(native, Fallback) else Fallback(FallbackReason.LOG_ONLY)
            state.interpreter_reason = reason
            session.function_markers.mark_interpreted(state.spec.pickle_id, reason)
            return
        # The first translation in a process is mostly imports.
        seconds = time.thread_time() - start
        state.translation_seconds = seconds if state.translation_seconds else min(seconds, 0.05)
        session.attach_host()
        session.select_kernel(native.spec)
        library = session.load_baseline(native.spec).library

        def audit_baseline() -> str:
            columns = rows.read_columns()
            return audit_edge_records(interpreter, native, library, columns, session.rng)

        if difference := self._find_verdict_file(audit_baseline).read_text():
            session.disable_native_code(Verdict.MISMATCH, difference)
        else:
            state.native, state.is_audited = native, False
        session.function_markers.mark_built(state.record_seconds)

    def _find_verdict_file(self, audit_baseline: Callable[[], str]) -> Path:
        """Returns the cached file with the baseline's difference from the interpreter, if any."""
        session = self._session
        key = compute_digest("verdict", session.builder.base_cache_key)
        entry = session.host.cache.get_or_create(
            key, lambda entry: (entry / _VERDICT_FILE).write_text(audit_baseline())
        )
        return entry / _VERDICT_FILE
