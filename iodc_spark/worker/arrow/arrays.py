"""Classifies Arrow types, and reads the offsets and items of arrays in any of their encodings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from iodc_spark.model.kernel_spec import Array

_MLLIB_VECTOR_FIELDS = ["type", "size", "indices", "values"]
_VIEW_REPLACEMENT_TYPES = {
    pa.string_view().id: pa.large_string(),
    pa.binary_view().id: pa.large_binary(),
}
_LIST_TYPES = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)


def is_string_type(arrow_type: pa.DataType) -> bool:
    return arrow_type in (pa.string(), pa.large_string(), pa.string_view())


def is_binary_type(arrow_type: pa.DataType) -> bool:
    return arrow_type in (pa.binary(), pa.large_binary(), pa.binary_view()) or bool(
        types.is_fixed_size_binary(arrow_type)
    )


def is_list_type(arrow_type: pa.DataType) -> bool:
    """Returns whether `arrow_type` is any of the list types, other than a map."""
    return isinstance(arrow_type, _LIST_TYPES) and not types.is_map(arrow_type)


def is_mllib_vector(arrow_type: pa.DataType) -> bool:
    return (
        bool(types.is_struct(arrow_type))
        and [field.name for field in arrow_type] == _MLLIB_VECTOR_FIELDS
    )


def decode_array(column: pa.Array) -> pa.Array:
    """Returns `column` without extension, dictionary or view types, which some functions reject."""
    arrow_type = column.type
    if isinstance(column, pa.ExtensionArray):
        return decode_array(column.storage)
    if types.is_dictionary(arrow_type):
        return decode_array(column.dictionary).take(column.indices)
    return (
        column.cast(_VIEW_REPLACEMENT_TYPES[arrow_type.id])
        if arrow_type.id in _VIEW_REPLACEMENT_TYPES
        else column
    )


def flatten_lists(column: pa.Array) -> tuple[pa.Array, Array]:
    """Returns the items of a list column, and the rows' offsets into them, starting at 0."""
    if (
        isinstance(column, pa.ListArray | pa.LargeListArray)
        and len(column)
        and not column.null_count
    ):
        offsets = column.offsets.to_numpy()
        items = column.values.slice(offsets[0], offsets[-1] - offsets[0])
        return items, rebase_offsets(offsets)
    return column.flatten(), compute_offsets(pc.list_value_length(column).fill_null(0).to_numpy())


def rebase_offsets(offsets: Array, dtype: Any = np.int64) -> Array:
    """Returns `offsets` as `dtype`, starting at 0. They are copied only if that changes them."""
    if offsets.dtype == dtype and not offsets[0]:
        return offsets
    rebased = allocate_pooled(len(offsets), dtype)
    rebased[:] = offsets
    if offsets[0]:
        rebased -= offsets[0]
    return rebased


def allocate_pooled(count: int, dtype: Any) -> Array:
    """Returns an uninitialized array from Arrow's pool, which reuses pages that are mapped."""
    return np.frombuffer(pa.allocate_buffer(count * np.dtype(dtype).itemsize), dtype)


def compute_offsets(lengths: Array) -> Array:
    """Returns 0 and the cumulative sums of `lengths`."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def get_bytes_and_offsets(column: pa.Array) -> tuple[Array, Array]:
    """Returns the bytes of a string or binary column, and the rows' offsets, starting at 0."""
    if not len(column):
        return np.zeros(0, np.uint8), np.zeros(1, np.int64)
    if column.type not in (pa.string(), pa.binary()):
        column = column.cast(pa.large_binary())
    _, offset_buffer, value_buffer = column.buffers()
    offset_dtype = np.int64 if column.type == pa.large_binary() else np.int32
    offsets = np.frombuffer(offset_buffer, offset_dtype, column.offset + len(column) + 1)[
        column.offset :
    ]
    values = np.frombuffer(value_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    return values, rebase_offsets(offsets)


def densify_vectors(vectors: pa.StructArray) -> tuple[Array, Array]:
    """Returns the values and row offsets of MLlib vectors, with sparse ones (type 0) expanded."""
    vector_types, sizes, indices, values = vectors.flatten()
    items, offsets = flatten_lists(values)
    stored_values, is_sparse = items.to_numpy(), vector_types.to_numpy() == 0
    if not is_sparse.any():
        return stored_values, offsets
    stored_counts = np.diff(offsets)
    dense_offsets = compute_offsets(
        np.where(is_sparse, sizes.fill_null(0).to_numpy(), stored_counts)
    )
    element_indexes = np.arange(len(stored_values)) - np.repeat(offsets[:-1], stored_counts)
    element_indexes[np.repeat(is_sparse, stored_counts)] = (
        indices.filter(is_sparse).flatten().to_numpy()
    )
    dense_values = np.zeros(dense_offsets[-1])
    dense_values[np.repeat(dense_offsets[:-1], stored_counts) + element_indexes] = stored_values
    return dense_values, dense_offsets


def view_map_as_list(column: pa.MapArray) -> pa.Array:
    """Returns a view of `column` as lists of entries: pyarrow's list functions reject maps."""
    return column.view(pa.list_(column.type.field(0)))


def wrap_numbers(values: Array, arrow_type: pa.DataType, is_null: Array | None = None) -> pa.Array:
    """Returns an Arrow array over the memory of `values`, which has one row for each element."""
    buffer = create_bitmap(values) if types.is_boolean(arrow_type) else pa.py_buffer(values)
    return pa.Array.from_buffers(arrow_type, len(values), [create_validity(is_null), buffer])


def take_rows(columns: Sequence[pa.Array], indexes: Array) -> list[pa.Array]:
    """Returns the rows at `indexes`, an int64 array whose elements must be in range."""
    arrow_indexes = wrap_numbers(indexes, pa.int64())
    return [pc.take(column, arrow_indexes, boundscheck=False) for column in columns]


def wrap_bytes(values: Array, offsets: Array) -> pa.Array:
    """Returns a binary array over the memory of `values`, with 64-bit `offsets`."""
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def read_words(column: pa.Array, dtype: Any, word_index: int = 0) -> Array:
    """Returns one word of each value of a fixed-width column, or 0 for a null. It is contiguous."""
    width, itemsize = column.type.byte_width, np.dtype(dtype).itemsize
    count, start = len(column) * width // itemsize, column.offset * width
    words = np.frombuffer(column.buffers()[1] or b"", dtype, count, start)
    words = words[word_index :: width // itemsize]
    if column.null_count:
        return clear_nulls(words, get_null_flags(column))
    return np.ascontiguousarray(words)


def clear_nulls(values: Array, is_null: Array) -> Array:
    """Returns a copy of `values` with zeros at `is_null`. It has no branch to mispredict."""
    integers = values.view(f"i{values.itemsize}")
    cleared: Array = np.multiply(integers.T, ~is_null, order="F").T.view(values.dtype)
    return cleared


def read_decimal_words(column: pa.Array) -> Array:
    """Returns a row of the low and the high word of each unscaled value."""
    return np.column_stack([read_words(column, np.int64, index) for index in range(2)])


def create_bitmap(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def create_validity(is_null: Array | None) -> pa.Buffer | None:
    return None if is_null is None else create_bitmap(~is_null)


def get_null_flags(column: pa.Array) -> Array:
    """Returns whether each element is null, as a NumPy array."""
    if column.null_count in (0, len(column)):
        return np.full(len(column), bool(column.null_count))
    bitmap = np.frombuffer(column.is_null().buffers()[1], np.uint8)
    return np.unpackbits(bitmap, count=len(column), bitorder="little").view(bool)


def find_field_index(names: Sequence[str], name: str) -> int | None:
    """Returns the index of the unique match for `name`: exact, or else case-insensitive."""
    for matches in (
        [other == name for other in names],
        [other.lower() == name.lower() for other in names],
    ):
        if any(matches):
            return matches.index(True) if sum(matches) == 1 else None
    return None
