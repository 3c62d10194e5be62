"""The worker side of a reduce kernel as an aggregate: folds whole groups, and window frames."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from iodc_spark.model.kernel_spec import Array
from iodc_spark.worker.arrow.outputs import MAX_BATCH_BYTES
from iodc_spark.worker.call_frame import create_initial_states, get_state_bytes
from iodc_spark.worker.map import slice_columns
from iodc_spark.worker.reduce import ReducingTask, StateArrays, to_state_column

# Limits the group indexes and the converted copies of one call.
_MAX_CALL_ROWS = 1 << 18


def fold_groups(
    task: ReducingTask, columns: Sequence[pa.Array], names: Sequence[str], offsets: Array
) -> Iterator[pa.Array]:
    """Yields the result of each group, in chunks whose states fit the `state_memory` setting.

    Group i has the rows of `columns` from `offsets[i]` up to `offsets[i + 1]`.
    """
    spec = task.state_spec
    # An unsigned state doubles in size as a result.
    max_bytes = min(task.settings.state_memory, MAX_BATCH_BYTES // 2)
    max_group_count = max(max_bytes // get_state_bytes(spec), 1)
    for first_group in range(0, len(offsets) - 1, max_group_count):
        bounds = offsets[first_group : first_group + max_group_count + 1]
        group_count = len(bounds) - 1
        states = create_initial_states(spec, group_count if group_count > 1 else None)
        _fold_rows(task, columns, names, states, bounds)
        yield to_state_column(spec, states)


class FrameReducer:
    """Folds one window frame at a time. A frame that extends the last one continues its states."""

    def __init__(self, task: ReducingTask, names: Sequence[str]) -> None:
        self._task, self._names = task, names
        self._states = create_initial_states(task.state_spec)
        self._identities = {name: state.copy() for name, state in self._states.items()}
        # While the last frame is referenced, no other data can have the addresses in `_start`.
        self._columns: Sequence[pa.Array] = ()
        self._start: Hashable = None

    def fold_frame(self, columns: Sequence[pa.Array]) -> pa.Scalar:
        """Returns the result for the rows of `columns`."""
        start, row_count = tuple(map(_locate_first_row, columns)), len(columns[0])
        if start == self._start and row_count >= len(self._columns[0]):
            folded_count = len(self._columns[0])
            if row_count == folded_count:
                return self._result
        else:
            folded_count = 0
            for name, state in self._states.items():
                state[:] = self._identities[name]
        self._columns, self._start = columns, start
        _fold_rows(self._task, columns, self._names, self._states, (folded_count, row_count))
        # The result would share memory with the states, which the next frame changes.
        copies = {name: state.copy() for name, state in self._states.items()}
        self._result: pa.Scalar = to_state_column(self._task.state_spec, copies)[0]
        return self._result


def _locate_first_row(column: pa.Array) -> Hashable:
    """Returns a value that is equal for slices of one array that start at the same row."""
    return column.offset, *(buffer.address for buffer in column.buffers() if buffer is not None)


def _fold_rows(
    task: ReducingTask,
    columns: Sequence[pa.Array],
    names: Sequence[str],
    states: StateArrays,
    bounds: Array | tuple[int, int],
) -> None:
    """Folds the rows from `bounds[i]` up to `bounds[i + 1]` into state i."""
    for begin in range(bounds[0], bounds[-1], _MAX_CALL_ROWS):
        end, groups = min(begin + _MAX_CALL_ROWS, int(bounds[-1])), None
        if len(bounds) > 2:
            row_counts = np.diff(np.clip(bounds, begin, end))
            groups = np.repeat(np.arange(len(row_counts)), row_counts)
        task.reduce_rows(slice_columns(columns, begin, end), names, states, groups)
