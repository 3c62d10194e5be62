"""What a worker process keeps from task to task for one Python UDF and one list of input types."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, MutableMapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import msgspec
from cachetools import LRUCache
lazy import numpy as np

from iodc_spark.errors import ResourceError
from iodc_spark.model.combination import BASELINE, Combination, SearchSpace, compute_digest
from iodc_spark.model.fallbacks import Fallback, FallbackCount, FallbackReason
from iodc_spark.model.log_schema import INTERPRETER_HOST_CLASS
from iodc_spark.model.messages import BuildUsage, TrialResult, UdfProgress, Verdict
from iodc_spark.model.settings import Settings
from iodc_spark.system.logging_setup import warn_once
from iodc_spark.worker.kernel_session import KernelSession, LoadedKernel
from iodc_spark.worker.session import LoadedBuild, WorkerSession
from iodc_spark.worker.tuning.listener_client import ListenerClient
from iodc_spark.worker.udf.markers import FunctionMarkers
from iodc_spark.worker.udf.spec import UdfSpec
lazy from iodc_spark.model.kernel_spec import KernelSpec
lazy from iodc_spark.toolchain.kernel_builder import KernelBuilder
lazy from iodc_spark.worker.udf.native_function import NativeFunction

_MAX_FUNCTION_COUNT = 64  # a query may apply one function to many columns
_COMPILER_MESSAGE = re.compile(r"\n|\w:\d+:|\berror:")
_WITHHELD_DETAIL = "the compiler's message is not logged, since it may quote the function"
_MMAP_THRESHOLD_BYTES = 16 << 20
_MAX_FALLBACK_COUNT = 64  # of distinct reasons and sites, so that a report fits in a message
_INTERPRETER_USAGE_KEY = Combination({"tier": "interpreter"})
# A shorter measurement is mostly fixed costs and cache misses.
_MIN_TIMED_ROWS, _MIN_TIMED_SECONDS = 256, 0.001
_TIMING_WINDOW_SECONDS = 0.5
# Native code is suspended if its fallbacks cost too much over this many rows. It then stays off for
# a multiple of those rows, which doubles each time in a row.
_MIN_JUDGED_ROWS, _MIN_CONVERTED_ROWS = 1000, 10_000
_MIN_SUSPENSION_FACTOR, _MAX_SUSPENSION_FACTOR = 8, 256
# A class would resolve a lazy import in the type of a field, but not in an alias.
type _Translation = NativeFunction


def _is_too_short(row_count: float, seconds: float) -> bool:
    return row_count < _MIN_TIMED_ROWS and seconds < _MIN_TIMED_SECONDS


@dataclass(eq=False)
class FunctionState:
    """One function with its captured values: its translation, and how native code has fared."""

    spec: UdfSpec  # holds the objects that `native` was translated from
    native: _Translation | None = None
    translation_seconds: float = 0.0
    is_audited: bool = False
    interpreter_reason: Fallback | None = None  # why it stays in the interpreter
    is_pure: bool | None = None  # whether that is proved; None until it matters
    suspended_row_count: int = 0  # to interpret before native code is tried again
    _suspension_factor: int = _MIN_SUSPENSION_FACTOR
    _judged_row_count: int = 0
    _judged_loss: float = 0.0
    _converted_row_count: int = 0
    _converted_seconds: float = 0.0
    _timed_row_count: float = 0.0
    _timed_seconds: float = 0.0

    @property
    def record_seconds(self) -> float:
        """The interpreter's CPU time for a row, with conversions, or 0 if it is unknown."""
        return self._timed_seconds / self._timed_row_count if self._timed_row_count else 0.0

    def release_function(self) -> None:
        """Drops the task's copy of the function, which may be large, unless it is translated."""
        if self.native is None and self.spec.is_discovered:
            self.spec = replace(self.spec, function=object, bound={})

    def record_timing(self, row_count: int, seconds: float) -> None:
        """Adds a measurement of the interpreter on typical rows."""
        if _is_too_short(row_count, seconds) and not _is_too_short(
            self._timed_row_count, self._timed_seconds
        ):
            return
        decay = min(_TIMING_WINDOW_SECONDS / max(self._timed_seconds, 1e-9), 1)
        self._timed_row_count = decay * self._timed_row_count + row_count
        self._timed_seconds = decay * self._timed_seconds + seconds

    def record_loss(self, row_count: int, loss: float) -> None:
        """Suspends native code if the `loss` of recent rows has a positive sum."""
        self._judged_row_count += row_count
        self._judged_loss += loss
        if self._judged_row_count < _MIN_JUDGED_ROWS:
            return
        if self._judged_loss > 0:
            self.suspend_native_code(self._judged_row_count)
        else:
            self._suspension_factor = _MIN_SUSPENSION_FACTOR
        self._judged_row_count, self._judged_loss = 0, 0.0

    def record_conversions(self, row_count: int, seconds: float) -> None:
        """Suspends native code for long if, with its conversions, it takes `seconds` to no gain."""
        self._converted_row_count += row_count
        self._converted_seconds += seconds
        if self._converted_row_count >= _MIN_CONVERTED_ROWS:
            if 0 < self.record_seconds * self._converted_row_count < self._converted_seconds:
                self.suspended_row_count = _MAX_SUSPENSION_FACTOR * self._converted_row_count
            self._converted_row_count, self._converted_seconds = 0, 0.0

    def suspend_native_code(self, row_count: int) -> None:
        """Leaves a multiple of `row_count` rows to the interpreter."""
        self.suspended_row_count = self._suspension_factor * row_count
        self._suspension_factor = min(2 * self._suspension_factor, _MAX_SUSPENSION_FACTOR)


class UdfSession(KernelSession):
    """A kernel's session that starts before there is a kernel, and may serve several in turn.

    The driver cannot know a Column's input types, so they are part of the host class, not the key.
    Until `attach_host`, it needs neither a compiler nor NumPy.
    """

    def __init__(
        self,
        run_id: str,
        spec: UdfSpec,
        input_types: str,
        settings: Settings,
        client: ListenerClient,
    ) -> None:
        WorkerSession.__init__(
            self,
            run_id,
            settings,
            client,
            name=spec.name,
            key=spec.key,
            host_class=INTERPRETER_HOST_CLASS,
            space=SearchSpace({}),
        )
        self._initialize_builds()
        self.input_types, self._is_discovered = input_types, spec.is_discovered
        # Its rows are logged with the baseline's, but must not size the baseline's sub-batches.
        self.usage[_INTERPRETER_USAGE_KEY] = usage = BuildUsage({})
        self.interpreter = cast(
            LoadedKernel, LoadedBuild(BASELINE, "", usage)
        )  # it is never called
        self.native_record_count = 0  # of rows that have been released
        self.interpreter_audit_seconds = 0.0
        self.awaits_compile = False
        self.next_compile_time = 0.0  # before which no task considers compiling
        self.deferred_stage, self.deferred_seconds, self.unshared_seconds = -1, 0.0, 0.0
        self._fault_reason = ""
        self._fallback_counts: Counter[Fallback] = Counter()
        self._functions = LRUCache[Hashable, FunctionState](_MAX_FUNCTION_COUNT)
        self._builders: LRUCache[str, KernelBuilder] = LRUCache(_MAX_FUNCTION_COUNT)

    @property
    def fault_reason(self) -> str:
        """Why native code must never run, as this process or the master has found, or ""."""
        return self._fault_reason or self.production.interpreter_only_reason

    @cached_property
    def function_markers(self) -> FunctionMarkers:
        return FunctionMarkers(self.settings, self.key, self.input_types)

    def attach_host(self) -> None:
        """Joins this host's class, or raises `ResourceError` if the host cannot compile."""
        if self.host_class == INTERPRETER_HOST_CLASS:
            self.host_class = compute_digest(self.host.id, self.input_types)[:12]
            # Freeing a large block raises glibc's mmap threshold, so that the buffers of a batch
            # are reused. Their page faults would take longer than a light function does.
            np.empty(_MMAP_THRESHOLD_BYTES, np.uint8)

    def get_function_state(self, spec: UdfSpec, schema_id: bytes = b"") -> FunctionState:
        """Returns the state of `spec`. Another copy of the function shares all but `native`."""
        key = (spec.pickle_id or spec.object_ids), spec.copy_index, schema_id
        if (state := self._functions.get(key)) is None:
            state = self._functions[key] = FunctionState(spec)
        elif state.spec.object_ids != spec.object_ids:
            state.spec, state.native = spec, None
        return state

    def select_kernel(self, spec: KernelSpec) -> None:
        """Makes `builder` that of `spec`. Captured values of other types give other C."""
        if (builder := self._builders.get(spec.source.id)) is None:
            builder = KernelBuilder(self.host, spec.source, spec.layout)
            self._builders[spec.source.id] = builder
            self.set_space(builder.space)
        self.builder = builder

    def record_trial(self, trial: TrialResult) -> None:
        if self._is_discovered:
            detail = _withhold_detail(trial.verdict, trial.detail)
            trial = msgspec.structs.replace(trial, detail=detail, notes=[])
        super().record_trial(trial)

    def _queue_failure(self, combination: Combination, verdict: Verdict, reason: str) -> None:
        detail = _withhold_detail(verdict, reason) if self._is_discovered else reason
        super()._queue_failure(combination, verdict, detail)

    def disable_native_code(self, verdict: Verdict, reason: str) -> None:
        """Switches to the interpreter for good, and queues the reason for the master."""
        if verdict == Verdict.MISMATCH:
            reason = f"native code disagreed with the interpreter: {reason}"
        self._fault_reason = reason
        self._queue_failure(BASELINE, verdict, reason)

    def count_fallbacks(self, fallback: Fallback, row_count: int) -> None:
        counts = self._fallback_counts
        if len(counts) >= _MAX_FALLBACK_COUNT and fallback not in counts:
            fallback = Fallback(fallback.reason)
        counts[fallback] += row_count

    def find_interpreter_reason(self, state: FunctionState) -> Fallback | None:
        """Returns why the function must not run natively now, if there is a reason."""
        if reason := self.fault_reason:
            return Fallback(FallbackReason.FAULT, reason)
        if state.suspended_row_count > 0:
            return Fallback(FallbackReason.SUSPENDED)
        return state.interpreter_reason

    def create_udf_progress(self) -> UdfProgress:
        counts = [FallbackCount(*item) for item in self._fallback_counts.items()]
        return UdfProgress(self.input_types, self.native_record_count, counts, self.awaits_compile)


def _withhold_detail(verdict: Verdict, detail: str) -> str:
    """Returns `detail`, unless it may be a compiler's message, which can quote generated C."""
    is_quoting = verdict in (Verdict.REJECTED, Verdict.NO_LANES, Verdict.UNSAFE)
    return _WITHHELD_DETAIL if is_quoting or _COMPILER_MESSAGE.search(detail) else detail


def find_or_create_session(
    sessions: MutableMapping[Hashable, UdfSession],
    run_id: str,
    spec: UdfSpec,
    input_types: str,
    settings: Settings,
    create_client: Callable[[], ListenerClient],
) -> UdfSession | None:
    """Returns the session for these types, or None if tuning is off or the host cannot compile."""
    if not settings.enabled:
        return None
    if (session := sessions.get((run_id, input_types))) is None:
        try:
            session = UdfSession(run_id, spec, input_types, settings, create_client())
            session.attach_host()
        except ResourceError as error:
            warn_once(f"kernel {spec.name} runs in the interpreter. {error}")
            return None
        sessions[run_id, input_types] = session
    return session
