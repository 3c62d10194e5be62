"""Converts the Parquet columns that pyarrow reads to the values that Spark would read."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from iodc_spark.spark.parquet.footer import ParquetSource
from iodc_spark.worker.arrow.arrays import (
    flatten_lists,
    is_binary_type,
    is_list_type,
    is_string_type,
    view_map_as_list,
)

USE_SPARK_READER_HINT = "To have Spark read the files, pass spark.read.parquet(...) instead."

# From these times, the hybrid calendar of Spark 2 and Hive equals the proleptic Gregorian one.
_MIN_UNREBASED_DAY = -141_427  # 1582-10-15
_MIN_UNREBASED_MICROSECOND = -2_208_988_800_000_000  # 1900-01-01
_INT96 = np.dtype([("nanoseconds", "<i8"), ("julian_day", "<i4")])
_EPOCH_JULIAN_DAY, _DAY_MICROSECONDS = 2_440_588, 86_400_000_000


class ParquetMismatchError(Exception):
    """A file cannot be read as Spark would read it."""


class ParquetReadOptions(NamedTuple):
    """The session's Parquet settings. Rebasing applies only to files that Spark did not write."""

    case_sensitive: bool = False
    rebases_dates: bool = False
    rebases_int96: bool = False

    def find_name_indexes(self, names: Sequence[str], name: str) -> list[int]:
        """Returns the indexes of all `names` that equal `name`, with the configured sensitivity."""
        normalize = str if self.case_sensitive else str.lower
        return [index for index, other in enumerate(names) if normalize(other) == normalize(name)]

    def find_unique_index(self, names: Sequence[str], name: str) -> int | None:
        """Returns the index of `name`, or None. Raises `ParquetMismatchError` if ambiguous."""
        indexes = self.find_name_indexes(names, name)
        if len(indexes) > 1:
            raise ParquetMismatchError(
                f"`{name}` could be any of {', '.join(names[index] for index in indexes)}."
            )
        return indexes[0] if indexes else None


class ColumnConverter:
    """Converts the batches of one top-level column of one file."""

    def __init__(self, options: ParquetReadOptions, source: ParquetSource, name: str) -> None:
        self._options, self._source, self._name = options, source, name
        self._leaves = source.find_leaves(name)
        self._has_int96 = not source.int96_leaves.isdisjoint(self._leaves)

    def convert_array(self, column: pa.Array, target_type: pa.DataType) -> pa.Array:
        """Returns `column` as `target_type`, or raises `ParquetMismatchError`."""
        if types.is_dictionary(column.type) and column.type.value_type == target_type:
            return column  # as requested
        if types.is_null(column.type):
            return pa.nulls(len(column), target_type)
        if types.is_struct(column.type) and types.is_struct(target_type):
            return self._convert_struct(column, target_type)
        if types.is_map(column.type) and types.is_map(target_type):
            entries, offsets = flatten_lists(view_map_as_list(column))
            keys = self.convert_array(entries.field(0), target_type.key_type)
            items = self.convert_array(entries.field(1), target_type.item_type)
            return pa.MapArray.from_arrays(
                offsets, keys, items, target_type, mask=_get_null_mask(column)
            )
        if is_list_type(column.type) and is_list_type(target_type):
            if column.type == target_type and _needs_no_conversion(target_type.value_type):
                return column
            items, offsets = flatten_lists(column)
            items = self.convert_array(items, target_type.value_type)
            return pa.ListArray.from_arrays(
                offsets, items, target_type, mask=_get_null_mask(column)
            )
        column = self._convert_leaf(column, target_type)
        if types.is_date(target_type) or (types.is_timestamp(target_type) and target_type.tz):
            self._check_calendar(column)
        return column

    def _convert_struct(self, column: pa.StructArray, target_type: pa.StructType) -> pa.Array:
        """Matches fields by name. A field that the file lacks is null."""
        names = [field.name for field in column.type]
        indexes = [self._options.find_unique_index(names, field.name) for field in target_type]
        if all(index is None for index in indexes):
            raise self._create_type_error(column.type, target_type)
        children = [
            pa.nulls(len(column), field.type)
            if index is None
            else self.convert_array(column.field(index), field.type)
            for field, index in zip(target_type, indexes, strict=True)
        ]
        return pa.StructArray.from_arrays(
            children, fields=list(target_type), mask=_get_null_mask(column)
        )

    def _convert_leaf(self, column: pa.Array, target_type: pa.DataType) -> pa.Array:
        if (
            self._has_int96
            and column.type == pa.binary(_INT96.itemsize)
            and not is_binary_type(target_type)
        ):
            column = _convert_int96(column)
        stored_type = column.type
        if stored_type == target_type:
            return column
        if (is_string_type(stored_type) or is_binary_type(stored_type)) and (
            is_string_type(target_type) or is_binary_type(target_type)
        ):
            return column.cast(pa.binary()).view(target_type)
        if _is_reinterpretable(stored_type, target_type) or _is_reinterpretable(
            target_type, stored_type
        ):
            return column.view(target_type)
        if _is_widening(stored_type, target_type):
            return column.cast(target_type)
        raise self._create_type_error(stored_type, target_type)

    def _create_type_error(
        self, stored_type: pa.DataType, target_type: pa.DataType
    ) -> ParquetMismatchError:
        return ParquetMismatchError(
            f"column `{self._name}` has {stored_type} here,"
            f" but {target_type} in the table's schema."
        )

    def _check_calendar(self, column: pa.Array) -> None:
        """Raises `ParquetMismatchError` if Spark would rebase a value of `column`."""
        is_date = types.is_date(column.type)
        oldest = pc.min(column).value if column.null_count < len(column) else 0
        limit = _MIN_UNREBASED_DAY if is_date else _MIN_UNREBASED_MICROSECOND
        if oldest < limit and self._is_legacy_calendar(is_date):
            raise ParquetMismatchError(
                f"column `{self._name}` has"
                f" {'dates before 1582' if is_date else 'times before 1900'}"
                " that may be in the legacy calendar of Spark 2 and Hive, which only Spark"
                " converts. See spark.sql.parquet.datetimeRebaseModeInRead."
            )

    def _is_legacy_calendar(self, is_date: bool) -> bool:
        """Returns whether the column uses the hybrid calendar.

        As in Spark, the file's metadata decides if Spark wrote it, and otherwise a setting does.
        """
        metadata = self._source.metadata
        physical_types = {metadata.schema[leaf].physical_type for leaf in self._leaves}
        has_int96 = not is_date and self._has_int96
        has_integer_times = is_date or "INT64" in physical_types
        key_values = metadata.metadata or {}
        if not (writer_version := key_values.get(b"org.apache.spark.version")):
            return (has_int96 and self._options.rebases_int96) or (
                has_integer_times and self._options.rebases_dates
            )
        version = tuple(map(int, re.findall(rb"\d+", writer_version)[:2]))
        return (
            has_int96 and (version < (3, 1) or b"org.apache.spark.legacyINT96" in key_values)
        ) or (
            has_integer_times
            and (version < (3, 0) or b"org.apache.spark.legacyDateTime" in key_values)
        )


def _convert_int96(column: pa.Array) -> pa.Array:
    """Returns timestamps by Spark's arithmetic: signed fields, truncation and wraparound."""
    validity, data = column.buffers()
    stored = np.frombuffer(data or b"", _INT96, column.offset + len(column))
    # Arrow's pool reuses memory. New NumPy arrays would cost more in page faults than the math.
    buffers = [pa.allocate_buffer(8 * len(stored)) for _ in range(2)]
    microseconds, days = (np.frombuffer(buffer, np.int64) for buffer in buffers)
    microseconds[:] = stored["nanoseconds"]
    if microseconds.min(initial=0) < 0:
        microseconds[microseconds < 0] += 999
    microseconds //= 1000
    np.subtract(stored["julian_day"], _EPOCH_JULIAN_DAY, out=days)  # in 32 bits
    days *= _DAY_MICROSECONDS
    microseconds += days
    return pa.Array.from_buffers(
        pa.timestamp("us"), len(column), [validity, buffers[0]], offset=column.offset
    )


def _get_null_mask(column: pa.Array) -> pa.Array | None:
    return column.is_null() if column.null_count else None


def _needs_no_conversion(target_type: pa.DataType) -> bool:
    """Returns whether values that already have `target_type` need no conversion or check."""
    return not types.is_nested(target_type) and not types.is_temporal(target_type)


def _is_reinterpretable(temporal_type: pa.DataType, integer_type: pa.DataType) -> bool:
    """Returns whether `temporal_type` can be reinterpreted as `integer_type`.

    Parquet has no duration type, and Spark can be set to read nanosecond timestamps as longs.
    """
    is_nanosecond_timestamp = types.is_timestamp(temporal_type) and temporal_type.unit == "ns"
    return bool(
        integer_type == pa.int64() and (types.is_duration(temporal_type) or is_nanosecond_timestamp)
    )


def _is_widening(stored_type: pa.DataType, target_type: pa.DataType) -> bool:
    """Returns whether `target_type` represents every value of `stored_type` exactly."""
    if types.is_integer(stored_type) and types.is_signed_integer(target_type):
        return bool(stored_type.bit_width < target_type.bit_width)
    if types.is_decimal(stored_type) and types.is_decimal(target_type):
        return bool(
            0
            <= target_type.scale - stored_type.scale
            <= target_type.precision - stored_type.precision
        )
    if types.is_timestamp(stored_type) and types.is_timestamp(target_type):
        return bool(stored_type.unit != "ns" or target_type.unit == "ns")
    return (
        (types.is_date(stored_type) and types.is_date(target_type))
        or (types.is_time(stored_type) and types.is_time(target_type))
        or (stored_type, target_type)
        in ((pa.uint64(), pa.decimal128(20)), (pa.float32(), pa.float64()))
        or (
            types.is_signed_integer(stored_type)
            and stored_type.bit_width <= 32
            and target_type == pa.float64()
        )
    )
