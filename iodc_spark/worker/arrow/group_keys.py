"""Encodes the keys of a keyed reduce or a memoized function as bytes, and numbers them.

Keys that are equal in Spark, such as 0.0 and -0.0, may get different indexes, because Spark groups
the partial states again. Keys that differ in Spark never share an index.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from iodc_spark.model.kernel_spec import Array
from iodc_spark.worker.arrow.arrays import (
    allocate_pooled,
    decode_array,
    flatten_lists,
    get_bytes_and_offsets,
    is_binary_type,
    is_list_type,
    is_string_type,
    view_map_as_list,
    wrap_bytes,
)
from iodc_spark.worker.native import ffi

_LENGTH_BYTES = 4
_BINARY_TYPE = pa.large_binary()
_EMPTY_SEPARATOR, _NULL_MARKER = pa.scalar(b"", _BINARY_TYPE), pa.scalar(b"\xff", _BINARY_TYPE)


class KeyTable:
    """A native hash table that numbers distinct keys from 0, in order of first appearance.

    A key counts against `max_bytes` as three times its length, plus `bytes_per_key`.
    """

    def __init__(self, runtime: Any, bytes_per_key: int, max_bytes: int) -> None:
        self._runtime, self._limits = runtime, (bytes_per_key, max_bytes)
        self._table = ffi.gc(runtime.iodc_table_new(), runtime.iodc_table_free)

    def assign_groups(self, keys: Array, offsets: Array) -> Array:
        """Returns each row's group index. Stops at the first new key that exceeds `max_bytes`."""
        group_indexes = allocate_pooled(len(offsets) - 1, np.int64)
        key_buffers = ffi.from_buffer("uint8_t[]", keys), ffi.from_buffer("int64_t[]", offsets)
        group_buffer = ffi.from_buffer("int64_t[]", group_indexes)
        row_count = self._runtime.iodc_table_assign(
            self._table, *key_buffers, len(group_indexes), *self._limits, group_buffer
        )
        if row_count < 0:
            raise MemoryError("Out of memory for the key table. Lower spark.iodc.state_memory.")
        return group_indexes[:row_count]

    def find_first_rows(self, group_indexes: Array, key_count: int) -> Array:
        """Returns the first row of each group that is new after `key_count` keys."""
        rows = allocate_pooled(len(group_indexes), np.int64)
        group_buffer, row_buffer = (ffi.from_buffer("int64_t[]", a) for a in (group_indexes, rows))
        return rows[
            : self._runtime.iodc_find_first_rows(group_buffer, len(rows), key_count, row_buffer)
        ]


def join_keys(runtime: Any, encodings: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Combines the `encode_keys` of single columns. That is faster than encoding them together."""
    if len(encodings) == 1:
        return encodings[0]
    row_count = len(encodings[0][1]) - 1
    byte_count = sum(len(keys) + _LENGTH_BYTES * row_count for keys, _ in encodings)
    joined = allocate_pooled(byte_count, np.uint8), allocate_pooled(row_count + 1, np.int64)
    runtime.iodc_join_keys(
        [ffi.from_buffer("uint8_t[]", keys) for keys, _ in encodings],
        [ffi.from_buffer("int64_t[]", offsets) for _, offsets in encodings],
        len(encodings),
        row_count,
        ffi.from_buffer("uint8_t[]", joined[0]),
        ffi.from_buffer("int64_t[]", joined[1]),
    )
    return joined


def encode_keys(columns: Sequence[pa.Array]) -> tuple[Array, Array]:
    """Returns the concatenated encodings of the rows' keys, and their offsets.

    A key of one non-nested column is normally its Arrow bytes, without a copy.
    """
    column = decode_array(columns[0])
    arrow_type = column.type
    if len(columns) > 1 or pa.types.is_nested(arrow_type) or arrow_type in (pa.null(), pa.bool_()):
        return get_bytes_and_offsets(
            _concatenate_rows([_encode_prefix_free(column) for column in columns])
        )
    if is_string_type(arrow_type) or is_binary_type(arrow_type):
        return _encode_binary_key(column)
    matrix = _get_value_buffer(column).reshape(len(column), arrow_type.byte_width)
    if not column.null_count:
        return matrix.reshape(-1), np.arange(0, matrix.size + 1, arrow_type.byte_width)
    is_valid = column.is_valid().to_numpy(zero_copy_only=False)
    return matrix[is_valid].reshape(-1), np.append(0, np.cumsum(is_valid) * arrow_type.byte_width)


def _encode_binary_key(column: pa.Array) -> tuple[Array, Array]:
    """Encodes a key of one string or binary column.

    Null is the byte 0xFF, which UTF-8 never contains. A value that starts with 0xFF is escaped
    with a second one.
    """
    values, offsets = get_bytes_and_offsets(column)
    if not column.null_count and values.max(initial=0) < 255:
        return values, offsets
    column = column.cast(_BINARY_TYPE)
    needs_escape = pc.equal(pc.binary_slice(column, 0, 1), _NULL_MARKER)
    return get_bytes_and_offsets(
        pc.if_else(needs_escape, _concatenate_rows([_NULL_MARKER, column]), column).fill_null(
            _NULL_MARKER
        )
    )


def _get_value_buffer(column: pa.Array) -> Array:
    """Returns the value buffer of a fixed-width column, without a copy."""
    width = column.type.byte_width
    values = np.frombuffer(column.buffers()[1] or b"", np.uint8)
    return values[column.offset * width :][: len(column) * width]


def to_binary_array(matrix: Array) -> pa.Array:
    """Returns a binary array with one value for each row of the byte `matrix`."""
    offsets = np.arange(len(matrix) + 1) * matrix.shape[1]
    return wrap_bytes(matrix, offsets)


def _encode_prefix_free(column: pa.Array) -> pa.Array:
    """Returns a prefix-free encoding of each value, so that encodings can be concatenated."""
    column = decode_array(column)
    arrow_type = column.type
    if is_string_type(arrow_type) or is_binary_type(arrow_type):
        body = column.cast(_BINARY_TYPE).fill_null(b"")
        parts = [_prepend_validity(column, pc.binary_length(body).to_numpy()), body]
    elif is_list_type(arrow_type) or pa.types.is_map(arrow_type):
        items, offsets = flatten_lists(
            view_map_as_list(column) if pa.types.is_map(arrow_type) else column
        )
        lists = pa.LargeListArray.from_arrays(offsets, _encode_prefix_free(items))
        parts = [
            _prepend_validity(column, np.diff(offsets)),
            pc.binary_join(lists, _EMPTY_SEPARATOR),
        ]
    elif pa.types.is_struct(arrow_type) or pa.types.is_null(arrow_type):
        fields = column.flatten() if pa.types.is_struct(arrow_type) else []
        parts = [
            _prepend_validity(column, np.zeros(len(column), np.uint8)),
            *map(_encode_prefix_free, fields),
        ]
    else:
        column = column.cast(pa.uint8()) if pa.types.is_boolean(arrow_type) else column
        parts = [_prepend_validity(column, _get_value_buffer(column), column.type.byte_width)]
    return _concatenate_rows(parts)


def _prepend_validity(column: pa.Array, values: Array, width: int = 0) -> pa.Array:
    """Returns for each row a validity byte and `width` bytes of `values`; all zeros if null."""
    width = width or values.itemsize
    matrix = np.ones((len(column), 1 + width), np.uint8)
    matrix[:, 1:] = values.view(np.uint8).reshape(len(column), width)
    if column.null_count:
        matrix[column.is_null().to_numpy(zero_copy_only=False)] = 0
    return to_binary_array(matrix)


def _concatenate_rows(parts: list[pa.Array]) -> pa.Array:
    """Concatenates the binary arrays in `parts` row by row."""
    return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*parts, _EMPTY_SEPARATOR)
