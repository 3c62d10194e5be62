"""An Arrow batch as the inputs of a Python function's kernel, and its results as an Arrow array."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Self

import numpy as np
import pyarrow as pa

from iodc_spark.codegen.frontend.python.columns.kernel import ROW_INDEX, KernelInterface
from iodc_spark.codegen.frontend.python.columns.results import list_content_buffers
from iodc_spark.model.column_type import BufferRole, ColumnKind, ColumnType
from iodc_spark.model.kernel_spec import Array, Buffers
from iodc_spark.model.layout import DTYPES
from iodc_spark.worker.arrow.column_trees import read_buffers
from iodc_spark.worker.arrow.input_batch import InputBatch
lazy from iodc_spark.worker.udf.edge_records import create_edge_records


class FunctionBatch(InputBatch):
    """All rows of an Arrow batch, nulls included, which the kernel reads in place."""

    def __init__(
        self, interface: KernelInterface, columns: Sequence[pa.Array], literals: Sequence[object]
    ) -> None:
        """`literals` are the function's own. Without parameters, a column gives the row count."""
        self._interface, self._columns, self._literals = interface, list(columns), literals
        self.row_count = self.unfiltered_row_count = len(columns[0])
        self.valid_mask = None
        arrays = (
            values
            for node, column in zip(interface.columns, columns, strict=False)
            for values in read_buffers(node, column)
        )
        self.inputs = {
            buffer.name: Buffers(values, None, None, len(values))
            for buffer, values in zip(interface.input_buffers, arrays, strict=True)
        }
        row_indexes = _create_row_indexes(self.row_count.bit_length())
        self.inputs[ROW_INDEX] = Buffers(row_indexes[: self.row_count])
        for name, node in interface.sort_columns.items():
            offsets = self.inputs[node.buffers[BufferRole.OFFSETS].name].values.astype(np.int64)
            data = self.inputs[node.buffers[BufferRole.BYTES].name] if node.is_bytes else None
            values = data.values if data else np.zeros(offsets[-1], np.uint8)
            self.inputs[name] = Buffers(values, offsets)

    def replace_columns(self, columns: Sequence[pa.Array]) -> Self:
        return type(self)(self._interface, columns, self._literals)

    def take_rows(self, rows: Sequence[int]) -> FunctionBatch:
        """Returns a batch with a copy of these rows."""
        # `take` does not support every type, but slices do.
        runs = np.split(np.array(rows, np.int64), np.flatnonzero(np.diff(rows) != 1) + 1)
        windows = [self.slice_columns(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]
        return self.concatenate_windows(windows or [self.slice_columns(0, 0)])

    def mutate_rows(self, rng: np.random.Generator, max_row_count: int) -> FunctionBatch:
        """Returns a batch that mixes these rows with edge values."""
        columns = create_edge_records(self._columns, self._literals, rng, max_row_count)
        return self.replace_columns(columns)


@lru_cache(maxsize=4)
def _create_row_indexes(bit_count: int) -> Array:
    return np.arange(1 << bit_count, dtype=np.int64)


def create_result_array(
    node: ColumnType,
    arrow_type: pa.DataType,
    results: Mapping[str, Buffers],
    length: int,
    is_valid: Array | None,
    is_nested: bool = False,
) -> pa.Array:
    """Returns the array that a kernel stored. `columns/results.py` describes its buffers."""
    if node.kind is ColumnKind.NULL:
        return pa.nulls(length)
    buffers, child_length = [None if is_valid is None else _pack_bits(is_valid)], length
    if node.has_offsets:
        dtype = DTYPES[node.element]
        if is_nested:
            ends = results[node.buffers[BufferRole.OFFSETS].name].values
            offsets = np.concatenate([np.zeros(1, dtype), ends])
        else:
            content = list_content_buffers(node)[0]
            row_offsets = results[content.name].offsets
            assert row_offsets is not None
            offsets = (row_offsets // 2 if content.width == 2 else row_offsets).astype(dtype)
        buffers.append(pa.py_buffer(offsets))
        child_length = int(offsets[-1])
    if data := node.buffers.get(BufferRole.BYTES) or node.buffers.get(BufferRole.VALUES):
        values = results[data.name].values
        buffers.append(_pack_bits(values) if data.element == "bool" else pa.py_buffer(values))
    children = [
        create_result_array(
            child,
            arrow_type.field(index).type,
            results,
            child_length,
            results[child.buffers[BufferRole.VALIDITY].name].values if child.is_nullable else None,
            is_nested or node.has_offsets,
        )
        for index, child in enumerate(node.children)
    ]
    return pa.Array.from_buffers(arrow_type, length, buffers, children=children or None)


def _pack_bits(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
