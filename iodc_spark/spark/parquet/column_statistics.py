"""Reads the bounds of a column in each row group from a Parquet footer."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pyarrow import types

from iodc_spark.spark.parquet.footer import ParquetSource
from iodc_spark.spark.parquet.predicate import ColumnReference, contains_nan
from iodc_spark.spark.parquet.type_conversion import (
    ColumnConverter,
    ParquetMismatchError,
    ParquetReadOptions,
)

type GroupMask = NDArray[np.bool_]

_INTEGER_BITS = {"INT32": 32, "INT64": 64}


class Bounds(NamedTuple):
    """What each row group may contain. A bound is null if it is unknown, and need not occur."""

    lower: pa.Array
    upper: pa.Array
    may_have_null: GroupMask
    may_have_value: GroupMask
    may_have_nan: bool  # regardless of the bounds


def create_constant_bounds(value: pa.Array, group_count: int) -> Bounds:
    """Returns the bounds of a column that has the one element of `value` in every row."""
    values = value.take(np.zeros(group_count, np.int32))
    is_null = np.full(group_count, value.null_count > 0)
    return Bounds(values, values, is_null, ~is_null, contains_nan(value))


def read_bounds(
    source: ParquetSource, options: ParquetReadOptions, column: ColumnReference
) -> Bounds:
    """Returns the bounds of `column`, in its type in the table's schema."""
    group_count = source.metadata.num_row_groups
    lower = upper = pa.nulls(group_count, column.arrow_type)
    may_have_null, may_have_value = np.ones((2, group_count), np.bool_)
    # Writers may leave NaN out of the statistics.
    may_have_nan = types.is_floating(column.arrow_type)
    found = _find_leaf(source, options, column.path)
    # INT96 has no order, and pyarrow aborts the process on the statistics of a redeclared leaf.
    if found is None or found[0] in source.int96_leaves:
        return Bounds(lower, upper, may_have_null, may_have_value, may_have_nan)
    leaf, stored_type = found
    groups = [source.metadata.row_group(index) for index in range(group_count)]
    statistics = [source.get_chunk(index, leaf).statistics for index in range(group_count)]
    for index, (group, entry) in enumerate(zip(groups, statistics, strict=True)):
        if entry is not None and entry.has_null_count:
            may_have_null[index] = entry.null_count != 0
            may_have_value[index] = entry.null_count != group.num_rows
    converter = ColumnConverter(options, source, source.leaf_paths[leaf][0])
    # If a bound does not convert, all are unknown, and reading the rows reports any error.
    with suppress(ParquetMismatchError, pa.ArrowException, OverflowError):
        stored = _decode_min_max(statistics, source.metadata.schema[leaf], stored_type)
        converted = converter.convert_array(stored, column.arrow_type)
        minima, maxima = converted[:group_count], converted[group_count:]
        is_ordered = pc.less_equal(minima, maxima)  # false for NaN
        lower, upper = (pc.if_else(is_ordered, bound, None) for bound in (minima, maxima))
    return Bounds(lower, upper, may_have_null, may_have_value, may_have_nan)


def _find_leaf(
    source: ParquetSource, options: ParquetReadOptions, path: tuple[str, ...]
) -> tuple[int, pa.DataType] | None:
    """Returns the index and the stored type of the primitive column at `path`, if there is one."""
    stored_type, stored_path = pa.struct(source.reader.schema_arrow), []
    for name in path:
        names = stored_type.names if types.is_struct(stored_type) else []
        if (index := options.find_unique_index(names, name)) is None:
            return None
        stored_path.append(names[index])
        stored_type = stored_type[index].type
    if types.is_nested(stored_type) or stored_path not in source.leaf_paths:
        return None
    return source.leaf_paths.index(stored_path), stored_type


def _decode_min_max(
    statistics: list[pq.Statistics | None], leaf_schema: pq.ColumnSchema, stored_type: pa.DataType
) -> pa.Array:
    """Returns every group's minimum and then every group's maximum, as pyarrow decodes data.

    `Statistics.min` is a Python value, which has a smaller range than a date or a timestamp.
    """
    known = [entry if entry is not None and entry.has_min_max else None for entry in statistics]
    raw_values: list[Any] = [None if entry is None else entry.min_raw for entry in known]
    raw_values += [None if entry is None else entry.max_raw for entry in known]
    if types.is_decimal(stored_type):
        width = stored_type.byte_width
        encoded = [None if value is None else _encode_decimal(value, width) for value in raw_values]
        return pa.array(encoded, pa.binary(width)).view(stored_type)
    if bit_count := _INTEGER_BITS.get(leaf_schema.physical_type):
        integers = pa.array(raw_values, f"int{bit_count}")
        is_same_width = stored_type != pa.null() and stored_type.bit_width == bit_count
        return integers.view(stored_type) if is_same_width else integers.cast(stored_type)
    if types.is_string(stored_type):  # a truncated bound may be invalid UTF-8
        return pa.array(raw_values, pa.binary()).view(stored_type)
    return pa.array(raw_values, stored_type)


def _encode_decimal(unscaled: int | bytes, byte_width: int) -> bytes:
    """Converts a decimal from one of Parquet's representations to Arrow's."""
    if isinstance(unscaled, bytes):
        unscaled = int.from_bytes(unscaled, "big", signed=True)
    return unscaled.to_bytes(byte_width, "little", signed=True)
