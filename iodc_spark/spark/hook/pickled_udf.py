"""One pickled UDF of a task: its types, its tiers, and its attempts at native code."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from operator import itemgetter
from typing import Any

from iodc_spark.model.fallbacks import Fallback, FallbackReason
from iodc_spark.model.log_schema import PICKLED_SUFFIX
from iodc_spark.spark.function_shipping import find_translated_copy
from iodc_spark.spark.hook.discovery import DiscoveredUdf
from iodc_spark.spark.hook.task_setup import TaskSetup
from iodc_spark.spark.hook.udf_group import NO_ARGUMENTS_REASON, SHARED_ARGUMENT, UdfGroup
from iodc_spark.spark.hook.value_types import (
    UNKNOWN,
    InexactValuesError,
    infer_type,
    is_mutable_type,
)
from iodc_spark.worker.udf.compilation import CHECK_INTERVAL_SECONDS, PendingRows
from iodc_spark.worker.udf.spec import UdfSpec
from iodc_spark.worker.udf.tiers import TierSelector
lazy from iodc_spark.spark.hook.pickled_conversions import PickledConversions
lazy from iodc_spark.worker.udf.interpreter import Interpreter
lazy from iodc_spark.worker.udf.native_batch import NativeBatch
lazy from iodc_spark.worker.udf.runner import NativeRunner

_VALUE_CONVERSION_SECONDS = 1e-7  # typical of a number or a short string
_SAMPLE_ROW_COUNT = 64  # that give the types, until native code needs those of every row


class PickledUdf:
    """Evaluates slices of rows: `select_tier`, then `run_natively`, then the other rows."""

    def __init__(
        self, setup: TaskSetup, group: UdfGroup, udf: DiscoveredUdf, shared_offsets: set[int]
    ) -> None:
        self._setup, self._group, self.offsets = setup, group, udf.offsets
        self._spec, self._shared_offsets = find_translated_copy(udf.spec), shared_offsets
        self.evaluate_row = _create_row_function(self._spec)
        self._types = [UNKNOWN for _ in udf.offsets]
        self._tiers_by_types: dict[str, tuple[TierSelector, Callable[[], PickledConversions]]] = {}
        self.tiers: TierSelector
        self._get_conversions: Callable[[], PickledConversions]
        self._runner: NativeRunner | None = None
        self._next_sample_time = 0.0
        # Of the current slice:
        self.native_batch: NativeBatch | None = None
        self._reason: Fallback | None = None
        self._conversion_seconds = 0.0

    @property
    def _aliased_offsets(self) -> set[int]:
        """The columns that may hold mutable values, and are passed more than once."""
        pairs = zip(self.offsets, self._types, strict=True)
        return self._shared_offsets & {offset for offset, each in pairs if is_mutable_type(each)}

    @property
    def is_native(self) -> bool:
        return self._runner is not None

    @property
    def may_interpret(self) -> bool:
        """Whether some row of the current slice is known to need the interpreter."""
        return self._runner is None or bool(self.native_batch and self.native_batch.fallbacks)

    def read_columns(self, rows: Sequence[Any]) -> list[list[Any]]:
        return [list(map(itemgetter(offset), rows)) for offset in self.offsets]

    def update_types(self, rows: Sequence[Any]) -> None:
        """Selects `tiers` for the types of the leading `rows`, unless native code is running."""
        self._reason = None
        if self._runner is None and (now := time.monotonic()) >= self._next_sample_time:
            self._infer_types(self.read_columns(rows[:_SAMPLE_ROW_COUNT]))
            is_certain = self._reason is None and UNKNOWN not in self._types
            self._next_sample_time = now + CHECK_INTERVAL_SECONDS * is_certain

    def select_tier(self, rows: Sequence[Any], may_continue: bool) -> int | None:
        """Returns the most rows that this UDF should take before it is called again, or None."""

        def read_sample() -> Any:
            columns = self.read_columns(rows[:_SAMPLE_ROW_COUNT])
            with suppress(InexactValuesError):
                if list(map(infer_type, columns, self._types, strict=True)) == self._types:
                    return self._get_conversions().create_arrays(columns)
            return self._get_conversions().create_arrays([[None] for _ in columns])

        tiers, self._runner = self.tiers, None
        if self._reason:
            tiers.scope.reporter.poll_master()
        else:
            conversion_seconds = (len(self.offsets) + 1) * _VALUE_CONVERSION_SECONDS
            pending_rows = PendingRows(len(rows), read_sample, may_continue, conversion_seconds)
            self._runner = tiers.select_runner(pending_rows)
        return None if self._runner else tiers.estimate_slice_row_count()

    def run_natively(self, rows: Sequence[Any]) -> list[Any] | None:
        """Returns the native results and sets `native_batch`, or returns None to interpret."""
        results = self._run_natively(self._runner, rows) if self._runner else None
        if results is None:
            self._runner = None
        return results

    def _run_natively(self, runner: NativeRunner, rows: Sequence[Any]) -> list[Any] | None:
        tiers = self.tiers
        start, columns = time.thread_time(), self.read_columns(rows)
        self._infer_types(columns)
        if self._reason or self.tiers is not tiers:
            return None
        if self._aliased_offsets and runner.native.translation.may_mutate_arguments:
            self._reason = tiers.task_reason = SHARED_ARGUMENT
            return None
        conversions = self._get_conversions()
        try:
            arrays = conversions.create_arrays(columns)
        except InexactValuesError as error:
            self._reason = _describe_inexact_values(error)
            return None
        self._conversion_seconds = time.thread_time() - start
        self.native_batch = NativeBatch.run_rows(tiers, runner, arrays)
        if self.native_batch is None:
            return None
        start = time.thread_time()
        results = conversions.read_results(self.native_batch.results)
        self._conversion_seconds += time.thread_time() - start
        return results

    def interpret_slice(self, reason: Fallback | None) -> None:
        """Leaves the current slice to the interpreter, even if it has run natively."""
        if batch := self.native_batch:
            batch.discard_results()
            self.tiers.judge_rows(len(batch.results), 2 * len(batch.results))
        self.native_batch, self._runner, self._reason = None, None, reason

    def is_aliasing(self, offsets: set[int]) -> bool:
        """Returns whether it would run natively on mutable values that `offsets` also pass."""
        return self._runner is not None and bool(self._aliased_offsets & offsets)

    def record_slice(self, row_count: int, seconds: float, cpu_seconds: float) -> None:
        """Accounts for a finished slice, whose interpreted rows took `seconds`."""
        if self.native_batch:
            self.native_batch.accept_results(seconds, cpu_seconds, self._conversion_seconds)
        else:
            self.tiers.record_interpreted_rows(row_count, seconds, cpu_seconds, self._reason)
        self.tiers.finish_batch()
        self.native_batch = None

    def _infer_types(self, columns: Sequence[Sequence[Any]]) -> None:
        types = self._types
        try:
            types = [infer_type(*pair) for pair in zip(columns, types, strict=True)]
        except InexactValuesError as error:
            self._reason, self._next_sample_time = _describe_inexact_values(error), 0.0
        if types == self._types and self._tiers_by_types:
            return
        self._types, description = types, self._spec.format_input_types(types)
        if description not in self._tiers_by_types:
            get_conversions = cache(lambda: PickledConversions(self._spec, types))
            get_interpreter = cache(lambda: Interpreter(self._spec, get_conversions().conversions))
            session = self._setup.find_session(self._spec, description + PICKLED_SUFFIX)
            reason = "" if self.offsets else NO_ARGUMENTS_REASON
            tiers = TierSelector(session, self._spec, get_interpreter, self._setup.info, reason)
            self._group.start_udf(tiers)
            self._tiers_by_types[description] = tiers, get_conversions
        self.tiers, self._get_conversions = self._tiers_by_types[description]


def _describe_inexact_values(error: InexactValuesError) -> Fallback:
    return Fallback(FallbackReason.UNSUPPORTED, f"an argument with {error}")


def _create_row_function(spec: UdfSpec) -> Callable[..., Any]:
    """Returns a function of a row's arguments, whose result is ready for Spark's serializer."""
    function, keywords = spec.function, spec.keywords

    def call_with_keywords(*arguments: Any) -> Any:
        count = len(arguments) - len(keywords)
        return function(*arguments[:count], **dict(zip(keywords, arguments[count:], strict=True)))

    call = call_with_keywords if keywords else function
    if not spec.return_type.needConversion():
        return call
    convert = spec.return_type.toInternal
    return lambda *arguments: convert(call(*arguments))
