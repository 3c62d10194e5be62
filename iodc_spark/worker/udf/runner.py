"""Runs the native builds of a translated function in one task."""

from collections.abc import Hashable, Sequence

import numpy as np
import pyarrow as pa

from iodc_spark.model.kernel_spec import Array
from iodc_spark.worker.arrow.input_batch import InputBatch
from iodc_spark.worker.call_frame import CallFrame
from iodc_spark.worker.memoization.memoizer import RowIndexes
from iodc_spark.worker.memoization.stores import StatusStore
from iodc_spark.worker.native import CallOutcome
from iodc_spark.worker.task import KernelTask
from iodc_spark.worker.task_scope import TaskScope
from iodc_spark.worker.udf.session import UdfSession
lazy from iodc_spark.worker.udf.native_function import NativeFunction


class NativeFaultError(Exception):
    """The baseline crashed or timed out. The rows must run in the interpreter."""

    def __init__(self, fault: CallOutcome, timeout_seconds: float) -> None:
        super().__init__(f"native code {fault}")
        self.fault, self.timeout_seconds = fault, timeout_seconds


def clear_fallbacks(frame: CallFrame, begin: int, end: int) -> None:
    """Lets a reduce resume at `begin`. Native code skips a row if the one before it fell back."""
    frame.nulls[max(begin - 1, 0) : end] = 0


class NativeRunner(KernelTask):
    """Tunes generated C like any kernel, but does not trust its baseline not to crash or hang."""

    def __init__(
        self, session: UdfSession, native: NativeFunction, scope: TaskScope, use: Hashable
    ) -> None:
        """`use` is equal for the runners of successive tasks that may share memoized results."""
        session.select_kernel(native.spec)
        super().__init__(session, native.spec, scope.info, scope)
        self.native, self._udf_session = native, session
        self._use = use

    def map_rows(self, columns: Sequence[pa.Array]) -> tuple[pa.Array, Array]:
        """Returns the results, which are null where a row fell back, and the rows' statuses."""
        chunks = list(self._map_distinct_rows(columns, self._compute_rows, StatusStore, self._use))
        if len(chunks) == 1:
            return chunks[0]
        arrays, statuses = zip(*chunks, strict=True)
        return pa.concat_arrays(arrays), np.concatenate(statuses)

    def _compute_rows(self, columns: Sequence[pa.Array], _: RowIndexes) -> tuple[pa.Array, Array]:
        batch = self.create_batch(columns)
        frame = CallFrame(self.spec, batch.inputs, batch.row_count)
        self.process_batch(batch, frame)
        return self.native.read_results(batch, frame)

    def create_batch(self, columns: Sequence[pa.Array]) -> InputBatch:
        """Returns the kernel's inputs, and prepares the session to run them."""
        # Spark interleaves the tasks of nested calls, which may share a session.
        self._udf_session.select_kernel(self.spec)
        return self.native.create_batch(columns)

    def reduce_sub_batch(
        self, batch: InputBatch, frame: CallFrame, begin: int, limit: int
    ) -> Array:
        """Folds some of the rows from `begin` up to `limit`, and returns their statuses.

        After a `NativeFaultError`, the states are as they were before the call.
        """
        clear_fallbacks(frame, begin, limit)
        self._checkpoint = checkpoint = frame.create_checkpoint(begin, limit)
        try:
            end = self._run_sub_batch(batch, frame, begin, limit)
        except NativeFaultError:
            frame.restore_checkpoint(checkpoint)
            raise
        return self.native.read_results(batch, frame)[1][begin:end]

    def _guard_extreme_rows(self, frame: CallFrame) -> None:
        """Guards no row, since generated code checks every index."""

    def _guard_rows(self, frame: CallFrame, rows: range) -> None:
        """Guards no row, for the same reason."""

    def _get_baseline_timeout(self, row_count: int) -> float:
        return self._get_hang_timeout(row_count)

    def _create_record_error(
        self, batch: InputBatch, frame: CallFrame, begin: int, end: int, fault: CallOutcome
    ) -> Exception:
        return NativeFaultError(fault, self._get_hang_timeout(end - begin))
