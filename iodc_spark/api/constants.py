"""Converts a constant that is bound to a C parameter to the buffers of its slots."""

import calendar
import time
from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from iodc_spark.errors import ColumnError, KernelError
from iodc_spark.model.kernel_spec import Array, Buffers
from iodc_spark.model.layout import DTYPES, Form, Slot
from iodc_spark.model.value_tree import Value, ValueKind
from iodc_spark.system.guarded_memory import copy_read_only
from iodc_spark.worker.arrow import inputs
from iodc_spark.worker.arrow.input_numbers import convert_values

MAX_CONSTANT_BYTES = 1 << 30


def convert_constant(
    kernel_name: str, slot: Slot, value: Value, constant: Any
) -> dict[str, Buffers]:
    """Returns a copy of `constant` as the buffers of `value`, which is the tree of `slot`."""
    error_prefix = f"kernel {kernel_name}: `{slot.parameter}`"
    if slot.form is Form.STRINGS:
        constant = (
            list(constant) if np.iterable(constant) and not isinstance(constant, str) else [None]
        )
        if not all(isinstance(string, str) for string in constant):
            raise KernelError(f"{error_prefix} takes a list of strings.")
    if constant is None and not value.null:
        raise KernelError(f"{error_prefix} cannot take None without `bool {slot.name}_null`.")
    if value.is_text and not isinstance(constant, str | None):
        raise KernelError(f"{error_prefix} takes a str, not {type(constant).__name__}.")
    is_numeric = slot.element in DTYPES and not (value.is_text or value.companions)
    if is_numeric and not _has_decimals(constant):
        buffers = {slot.name: _convert_numeric_constant(slot, constant, error_prefix)}
    else:
        try:
            column = _to_arrow_column(value, constant)
            buffers = inputs.to_buffers(value, column, kernel_name, None)
        except ColumnError as error:
            raise KernelError(str(error)) from None
        except (pa.ArrowException, TypeError, OverflowError) as error:
            raise KernelError(f"{error_prefix} cannot take this constant: {error}") from None
        _check_size(sum(each.values.nbytes for each in buffers.values()), error_prefix)
    # Jobs are lazy, so the caller could modify an array before a task reads it.
    return {name: _copy_buffers(each) for name, each in buffers.items()}


def _copy_buffers(buffers: Buffers) -> Buffers:
    values, offsets, bounds, _ = buffers
    if offsets is None:
        return Buffers(values.copy(), length=1)
    length = int(offsets[-1])
    return Buffers(copy_read_only(values), None if bounds is None else offsets, bounds, length)


def _has_decimals(constant: Any) -> bool:
    items = constant if isinstance(constant, list | tuple) else [constant]
    return any(isinstance(item, Decimal) for item in items)


def _convert_numeric_constant(slot: Slot, constant: Any, error_prefix: str) -> Buffers:
    values, is_scalar = convert_numbers(slot, constant, error_prefix), slot.form is Form.SCALAR
    if is_scalar != (np.ndim(constant) == 0 and not isinstance(constant, bytes)):
        expected = "one number" if is_scalar else "an array"
        raise KernelError(f"{error_prefix} takes {expected}, not {type(constant).__name__}.")
    check_length(slot, len(values), error_prefix)
    return Buffers(values, None if is_scalar else np.array([0, len(values)]))


def _to_arrow_column(value: Value, constant: Any) -> pa.Array:
    """Returns a column whose only row is `constant`."""
    is_flat = value.kind is ValueKind.ARRAY and value.item.kind is ValueKind.NUMBER
    if is_flat and isinstance(constant, np.ndarray) and constant.dtype != object:
        items = pa.array(constant.reshape(-1))
        return pa.LargeListArray.from_arrays([0, len(items)], items)
    return pa.array([_to_builtin_value(value, constant)])


def _to_builtin_value(value: Value, constant: Any) -> Any:
    """Returns `constant` as the lists, dicts and numbers from which Arrow infers a type."""
    if isinstance(constant, date):
        return _convert_date(constant)
    if isinstance(constant, int) and not -(2**63) <= constant < 2**63:
        return Decimal(constant)
    if constant is None or isinstance(constant, str | bytes) or not value.children:
        return constant
    if value.kind is ValueKind.ARRAY:
        if isinstance(constant, Mapping):
            constant = [{"key": key, "value": item} for key, item in constant.items()]
        return [_to_builtin_value(value.item, item) for item in constant]
    names = getattr(constant, "__fields__", None) or getattr(constant, "_fields", None)
    if names := names or (isinstance(constant, np.void) and constant.dtype.names):
        constant = dict(zip(names, constant, strict=True))  # a Row, a named tuple or a record
    if isinstance(constant, Mapping):
        members = {member.name.lower(): member for member in value.children}
        pairs = ((name, members.get(str(name).lower())) for name in constant)
        return {
            name: member and _to_builtin_value(member, constant[name]) for name, member in pairs
        }
    return _to_builtin_value(value.children[0], constant) if len(value.children) == 1 else constant


def _check_size(byte_count: int, error_prefix: str) -> None:
    if byte_count > MAX_CONSTANT_BYTES:
        raise KernelError(
            f"{error_prefix} is bound to over {MAX_CONSTANT_BYTES >> 20} MiB,"
            " the limit for a constant."
        )


def convert_numbers(slot: Slot, value: Any, error_prefix: str) -> Array:
    """Returns `value` as a flat array of the slot's element type, or raises `KernelError`."""
    if isinstance(value, bytes | bytearray) and slot.element == "uint8_t":
        value = np.frombuffer(value, np.uint8)
    elif isinstance(value, str) and slot.element == "char" and len(value.encode()) == 1:
        value = ord(value)
    try:
        values = np.asarray(value)
        if values.dtype == object and values.size and isinstance(values.flat[0], date):
            values = _convert_dates(values, error_prefix)
        if (
            values.dtype.kind == "f"
            and slot.element == "uint64_t"
            and isinstance(value, list | tuple)
        ):
            values = np.asarray(value, object)  # NumPy infers float64 for integers around 2**63
            if all(isinstance(item, int) for item in values.flat):
                values = values.astype(np.uint64)
    except (ValueError, OverflowError) as error:
        raise KernelError(f"{error_prefix} takes numbers in a rectangular array: {error}") from None
    _check_size(values.size * np.dtype(DTYPES[slot.element]).itemsize, error_prefix)
    allowed_dtype_kinds = {"bool": "b", "float": "fiu", "double": "fiu"}.get(slot.element, "iu")
    if values.size and values.dtype.kind not in allowed_dtype_kinds:
        actual = values.dtype if isinstance(value, np.ndarray | list) else f"{value!r:.60}"
        raise KernelError(
            f"{error_prefix} cannot take {actual}. Convert it to {DTYPES[slot.element]} first."
        )
    try:
        return convert_values(values.reshape(-1), slot.parameter, f"{error_prefix}: the constant")
    except ColumnError as error:
        raise KernelError(str(error)) from None


def _convert_dates(values: Array, error_prefix: str) -> Array:
    """Returns dates as days, or datetimes as microseconds, since 1970, as in a column."""
    value_kinds = {
        isinstance(item, datetime) if isinstance(item, date) else None for item in values.flat
    }
    if len(value_kinds) > 1:
        raise KernelError(
            f"{error_prefix} has values of mixed types. Pass only dates or only datetimes."
        )
    return np.array([_convert_date(item) for item in values.flat], np.int64).reshape(values.shape)


def _convert_date(value: date) -> int:
    if not isinstance(value, datetime):
        return (value - date(1970, 1, 1)).days
    # A naive datetime is local time. `F.lit` uses `mktime` too, so ambiguous hours agree.
    is_naive = value.utcoffset() is None
    seconds = time.mktime(value.timetuple()) if is_naive else calendar.timegm(value.utctimetuple())
    return int(seconds) * 1_000_000 + value.microsecond


def check_length(slot: Slot, element_count: int, error_prefix: str) -> None:
    """Raises `KernelError` if `element_count` overflows the slot's `_len` parameter."""
    if slot.length and element_count > np.iinfo(DTYPES[slot.length.element]).max:
        raise KernelError(
            f"{error_prefix} has {element_count} values, too many for `{slot.length}`."
        )
