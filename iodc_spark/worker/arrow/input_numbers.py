"""Converts Arrow's numbers, decimals and times to the element types of C parameters."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from iodc_spark.errors import ColumnError
from iodc_spark.model.kernel_spec import Array
from iodc_spark.model.layout import DTYPES, INT128, INTEGERS, Parameter
from iodc_spark.worker.arrow.arrays import read_decimal_words, read_words

MAX_PRECISION, _MAX_INT64_PRECISION = 38, 18
# The integers and the powers of ten up to these are exact, so that their quotient is rounded once.
_MAX_EXACT_OPERANDS = {"float": (2**24, 10), "double": (2**53, 22)}


def is_convertible(arrow_type: pa.DataType, element: str, is_scaled: bool) -> bool:
    """Returns whether `arrow_type` converts to `element`, which has a `_scale` if `is_scaled`."""
    if types.is_null(arrow_type):
        return True
    if element == "bool" or types.is_boolean(arrow_type):
        return element == "bool" and bool(types.is_boolean(arrow_type))
    if types.is_floating(arrow_type):
        return element in ("float", "double")
    if types.is_temporal(arrow_type) and not types.is_interval(arrow_type):
        return element in INTEGERS and not is_scaled
    return bool(types.is_integer(arrow_type) or types.is_decimal(arrow_type))


def convert_numbers(
    column: pa.Array, parameter: Parameter, is_scaled: bool, error_prefix: str
) -> Array:
    """Returns `column` in the element type of `parameter`, with zeros for nulls.

    An `__int128` is a row of its low and its high word.
    """
    if column.null_count == len(column):
        if parameter.element == INT128:
            return np.zeros((len(column), 2), np.int64)
        return np.zeros(len(column), DTYPES[parameter.element])
    if types.is_decimal(column.type) or parameter.element == INT128:
        return _convert_decimals(column, parameter, is_scaled, error_prefix)
    if types.is_temporal(column.type):
        column = _count_time_units(column)
    if types.is_boolean(column.type):
        return np.asarray(column.fill_null(False).to_numpy(zero_copy_only=False))
    values = read_words(column, column.type.to_pandas_dtype())
    return convert_values(values, parameter, error_prefix)


def _count_time_units(column: pa.Array) -> pa.Array:
    """Returns dates in days, times of day in nanoseconds, and other times in microseconds."""
    if types.is_date(column.type):
        return column.cast(pa.date32()).view(pa.int32())
    if types.is_timestamp(column.type):
        unit_type = pa.timestamp("us", column.type.tz)
    else:
        unit_type = pa.duration("us") if types.is_duration(column.type) else pa.time64("ns")
    options = pc.CastOptions(unit_type, allow_time_truncate=True)
    return column.cast(options=options).view(pa.int64())


def _convert_decimals(
    column: pa.Array, parameter: Parameter, is_scaled: bool, error_prefix: str
) -> Array:
    element, scale = parameter.element, getattr(column.type, "scale", 0)
    is_float = element in _MAX_EXACT_OPERANDS
    try:
        if not types.is_decimal128(column.type) or (scale and not is_scaled and not is_float):
            column = column.cast(pa.decimal128(MAX_PRECISION, scale * (is_scaled or is_float)))
    except pa.ArrowInvalid:
        raise ColumnError(
            f"{error_prefix} holds a decimal that does not fit parameter `{parameter}` exactly.\n"
            f"Declare it as double, or as int64_t beside `int32_t {parameter.name}_scale`."
        ) from None
    if is_float:
        return round_decimals(column, element)
    if element == INT128:
        return read_decimal_words(column)
    low_words = read_words(column, np.uint64 if element == "uint64_t" else np.int64)
    if (is_wide := _find_wide_decimals(column, low_words)).any():
        raise _create_overflow_error(column[int(is_wide.argmax())], parameter, error_prefix)
    return convert_values(low_words, parameter, error_prefix)


def _find_wide_decimals(column: pa.Array, low_words: Array) -> Array:
    """Returns whether each unscaled value differs from its low word."""
    is_signed = low_words.dtype.kind == "i"
    if is_signed and column.type.precision <= _MAX_INT64_PRECISION:
        return np.zeros(len(column), bool)
    is_wide: Array = read_words(column, np.int64, 1) != (low_words >> 63 if is_signed else 0)
    return is_wide


def round_decimals(column: pa.Array, element: str) -> Array:
    """Returns the nearest floating-point numbers, as Spark's cast does and Arrow's does not."""
    dtype, scale = np.dtype(DTYPES[element]), column.type.scale
    max_integer, max_scale = _MAX_EXACT_OPERANDS[element]
    low_words = read_words(column, np.int64)
    values: Array = low_words.astype(dtype)
    is_inexact = _find_wide_decimals(column, low_words)
    is_inexact |= (low_words > max_integer) | (low_words < -max_integer)
    if 0 <= scale <= max_scale:
        values /= dtype.type(10**scale)
    else:
        is_inexact |= low_words != 0
    if is_inexact.any():
        texts = column.filter(is_inexact).cast(pa.string())
        values[is_inexact] = texts.cast(pa.from_numpy_dtype(dtype)).to_numpy()
    return values


def convert_values(values: Array, parameter: Parameter, error_prefix: str) -> Array:
    """Returns `values` in the element type of `parameter`, or raises `ColumnError`."""
    converted, changed_values = cast_exactly(values, np.dtype(DTYPES[parameter.element]))
    if len(changed_values):
        raise _create_overflow_error(changed_values[0], parameter, error_prefix)
    return converted


def cast_exactly(values: Array, dtype: np.dtype) -> tuple[Array, Array]:
    """Returns `values` as `dtype`, and the integers that this changed. Doubles round to float."""
    if values.dtype == dtype:
        return values, values[:0]
    with np.errstate(over="ignore", invalid="ignore"):
        converted = values.astype(dtype)
        if values.dtype.kind == "f" or (dtype.itemsize > values.itemsize and dtype.kind != "u"):
            return converted, values[:0]
        is_changed = (converted.astype(values.dtype) != values) | ((converted < 0) != (values < 0))
    return converted, values[is_changed]


def _create_overflow_error(value: object, parameter: Parameter, error_prefix: str) -> ColumnError:
    return ColumnError(
        f"{error_prefix} holds {value}, which does not fit parameter `{parameter}`.\n"
        "Use a wider type in the kernel, or cast the values."
    )
