"""One attempt to run the rows of a map natively, up to the release of its results."""

from collections import Counter
from collections.abc import Sequence

import pyarrow as pa

from iodc_spark.model.fallbacks import Fallback
from iodc_spark.worker.udf.audit import find_fallback_indexes
from iodc_spark.worker.udf.runner import NativeFaultError, NativeRunner
from iodc_spark.worker.udf.tiers import TierSelector


class NativeBatch:
    """Audited native results. The caller interprets the fallbacks, then accepts or discards it.

    Attributes:
        results: null at `fallback_indexes`.
        fallbacks: the number of those rows, by reason.
    """

    def __init__(
        self, tiers: TierSelector, runner: NativeRunner, columns: Sequence[pa.Array]
    ) -> None:
        self._tiers, self._runner = tiers, runner
        self.results, self._statuses = runner.map_rows(columns)
        self.fallback_indexes = find_fallback_indexes(self._statuses)
        self.fallbacks: Counter[Fallback] = tiers.describe_fallbacks(
            runner, self._statuses[self.fallback_indexes]
        )

    @classmethod
    def run_rows(
        cls, tiers: TierSelector, runner: NativeRunner, columns: Sequence[pa.Array]
    ) -> NativeBatch | None:
        """Returns the batch, or None if `select_runner` must decide again."""
        earlier_count = tiers.scope.metrics.record_count
        try:
            batch = cls(tiers, runner, columns)
            if not tiers.stop_on_mutation(batch.fallbacks) and tiers.check_results(
                columns, batch.results, batch._statuses
            ):
                return batch
        except NativeFaultError as error:
            tiers.handle_fault(error)
        tiers.discard_native_rows(tiers.scope.metrics.record_count - earlier_count)
        return None

    def discard_results(self) -> None:
        """Removes the rows from the totals, since they will run again."""
        self._tiers.discard_native_rows(len(self.results))

    def discard_if_changed(self) -> bool:
        """Discards the results, and undoes the change, if fallbacks changed a captured value."""
        if is_changed := self._tiers.stop_on_change(self.fallbacks, should_restore=True):
            self.discard_results()
        return is_changed

    def record_error(self) -> None:
        """Logs where the rows of a failed batch fell back. None of its rows is released."""
        fallback_count = self.fallbacks.total()
        self._tiers.discard_native_rows(len(self.results) - fallback_count)
        self._tiers.record_native_rows(fallback_count, self.fallbacks)

    def accept_results(
        self, seconds: float, cpu_seconds: float, conversion_seconds: float = 0.0
    ) -> None:
        """Accounts for the rows, whose fallbacks took `seconds`.

        `conversion_seconds` is for conversions that the interpreter would not have needed.
        """
        tiers, row_count = self._tiers, len(self.results)
        tiers.record_native_rows(row_count, self.fallbacks, seconds, cpu_seconds)
        usage = tiers.scope.metrics.loaded.usage
        usage.kernel_seconds += conversion_seconds
        usage.kernel_cpu_seconds += conversion_seconds
        usage.saved_seconds -= conversion_seconds
        usage.native_saved_seconds -= conversion_seconds
        fallback_count = self.fallbacks.total() - tiers.learn_patterns(self._runner, self.fallbacks)
        # Native code pays if at most half of the rows fall back.
        tiers.judge_rows(row_count, 2 * fallback_count)
        if conversion_seconds:
            native_seconds = row_count * tiers.scope.metrics.loaded.record_seconds
            tiers.state.record_conversions(row_count, conversion_seconds + native_seconds)
