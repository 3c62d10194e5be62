"""An Arrow batch, converted to a kernel's input buffers."""

import functools
from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from iodc_spark.model.kernel_spec import Array, Buffers
from iodc_spark.model.layout import Layout
from iodc_spark.worker.arrow.arrays import decode_array
from iodc_spark.worker.arrow.inputs import to_buffers

_MAX_WINDOW_COUNT, _MIN_WINDOW_ROWS = 8, 256


class InputBatch:
    """The rows of an Arrow batch that have no null input, except where a `_null` admits it.

    Attributes:
        inputs: the buffers of each column slot, by name. Empty if there are no rows.
        row_count: the number of rows in `inputs`.
        unfiltered_row_count: the number of rows before those with a null were removed.
        valid_mask: which of the unfiltered rows have no null, or None if none has one.
    """

    def __init__(self, layout: Layout, columns: Sequence[pa.Array], names: Sequence[str]) -> None:
        self._layout, self._names = layout, names
        self.unfiltered_row_count = len(columns[0])
        # The value stored under a null is arbitrary, so filter before converting or checking.
        self.valid_mask: Array | None = None
        columns = [decode_array(column) for column in columns]
        values = layout.values.columns
        pairs = zip(values, columns, strict=True)
        if masks := [
            column.is_valid() for value, column in pairs if column.null_count and not value.null
        ]:
            valid_mask = functools.reduce(pc.and_, masks)
            columns = [column.filter(valid_mask) for column in columns]
            self.valid_mask = valid_mask.to_numpy(zero_copy_only=False)
        self._columns, self.row_count = columns, len(columns[0])
        self.inputs: dict[str, Buffers] = {}
        if self.row_count:
            for value, column, name in zip(values, columns, names, strict=True):
                self.inputs |= to_buffers(value, column, layout.signature.function, name)

    def get_unfiltered_index(self, row_index: int) -> int:
        """Returns the index that a row had before the rows with a null were removed."""
        return (
            row_index
            if self.valid_mask is None
            else int(np.flatnonzero(self.valid_mask)[row_index])
        )

    def sample_rows(self, row_count: int, rng: np.random.Generator) -> Self:
        """Returns at most `row_count` rows, as random disjoint windows of consecutive rows.

        The speed of a SIMD build depends on which records are adjacent.
        """
        if row_count >= self.row_count:
            return self
        window_count = min(max(row_count // _MIN_WINDOW_ROWS, 1), _MAX_WINDOW_COUNT)
        sizes = np.diff(np.arange(window_count + 1) * row_count // window_count)
        skipped_rows = np.sort(rng.integers(self.row_count - row_count + 1, size=window_count))
        starts = skipped_rows + np.cumsum([0, *sizes[:-1]])
        return self.concatenate_windows(
            [
                self.slice_columns(start, start + size)
                for start, size in zip(starts, sizes, strict=True)
            ]
        )

    def slice_columns(self, begin: int, end: int) -> list[pa.Array]:
        """Returns rows `begin` to `end` of each column, without a copy."""
        return [column[begin:end] for column in self._columns]

    def concatenate_windows(self, windows: Sequence[list[pa.Array]]) -> Self:
        """Returns a new batch with this one's layout and a copy of the rows in `windows`."""
        columns = [pa.concat_arrays(parts) for parts in zip(*windows, strict=True)]
        return self.replace_columns(columns)

    def replace_columns(self, columns: Sequence[pa.Array]) -> Self:
        """Returns a new batch with this one's layout and the rows of `columns`."""
        return type(self)(self._layout, columns, self._names)
