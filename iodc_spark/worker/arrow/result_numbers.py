"""Converts the numbers that a kernel returns to an Arrow type, or reports one that does not fit."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from iodc_spark.model.kernel_spec import Array
from iodc_spark.worker.arrow.arrays import (
    allocate_pooled,
    clear_nulls,
    read_decimal_words,
    wrap_numbers,
)
from iodc_spark.worker.arrow.input_numbers import MAX_PRECISION, cast_exactly

_SIGNED_TYPES = {"uint8": pa.int16(), "uint16": pa.int32(), "uint32": pa.int64()}
_DAY_NANOSECONDS = 86_400 * 10**9
_MAX_DOUBLE_DIGITS, _MAX_WIDE_PRECISION = 17, 76


class MisfitError(Exception):
    """A result cannot be represented. The message is its value, or says what is wrong with it."""


def get_default_type(values: Array) -> pa.DataType:
    """Returns the Spark type that holds `values`. A row of two words is an `__int128`."""
    if values.ndim > 1:
        return pa.decimal128(MAX_PRECISION)
    return _SIGNED_TYPES.get(values.dtype.name) or pa.from_numpy_dtype(values.dtype)


def is_convertible(values: Array, target: pa.DataType, is_scaled: bool) -> bool:
    """Returns whether numbers of the type of `values` can be returned as `target`."""
    if values.dtype.kind == "b" or values.ndim > 1 or is_scaled:
        return bool((types.is_boolean if values.dtype.kind == "b" else types.is_decimal)(target))
    if types.is_floating(target) or types.is_decimal(target):
        return True
    return values.dtype.kind != "f" and bool(
        types.is_primitive(target) and not types.is_null(target)
    )


def convert_numbers(
    values: Array, target: pa.DataType, scales: Array | None, is_null: Array | None
) -> pa.Array:
    """Returns `values` as `target`. An integer counts the units of a decimal or a time.

    `scales`, if given, has the scale of each value. Raises `MisfitError`.
    """
    if is_null is not None:  # what the kernel wrote for a null is arbitrary
        values = clear_nulls(values, is_null)
    if types.is_decimal(target):
        if values.dtype.kind == "f":
            return wrap_numbers(_round_to_decimals(values, target), target, is_null)
        return wrap_numbers(_scale_decimals(values, target, scales), target, is_null)
    is_counted = types.is_temporal(target) or types.is_integer(target)
    kind = "i" if is_counted else "b" if types.is_boolean(target) else "f"
    converted, misfits = cast_exactly(values, np.dtype(f"{kind}{max(target.bit_width // 8, 1)}"))
    if types.is_time(target) and not len(misfits):
        misfits = converted[(converted < 0) | (converted >= _DAY_NANOSECONDS)]
    if len(misfits):
        raise MisfitError(misfits[0])
    return wrap_numbers(converted, target, is_null)


def _widen_integers(values: Array) -> Array:
    """Returns the low and the high word of each integer."""
    if values.ndim > 1:
        return values
    words = allocate_pooled(2 * len(values), np.int64).reshape(-1, 2)
    words[:, 0] = values
    np.right_shift(words[:, 0] if values.dtype.kind == "i" else 0, 63, out=words[:, 1])
    return words


def _scale_decimals(values: Array, target: pa.DataType, scales: Array | None) -> Array:
    """Returns the words of unscaled `values`, at the scale of `target`."""
    if scales is not None and (scales != target.scale).any():
        values = _widen_integers(values).copy()
        for scale in np.unique(scales[scales != target.scale]).tolist():
            values[scales == scale] = _rescale_words(values[scales == scale], scale, target)
    _check_precision(values, target.precision)
    return _widen_integers(values)


def _rescale_words(words: Array, scale: int, target: pa.DataType) -> Array:
    if not 0 <= scale <= MAX_PRECISION:
        raise MisfitError(f"a value with the scale {scale}")
    _check_precision(words, MAX_PRECISION)
    column = wrap_numbers(words, pa.decimal128(MAX_PRECISION, scale))
    try:  # in 256 bits, which no change of scale can overflow
        column = column.cast(pa.decimal256(_MAX_WIDE_PRECISION, target.scale))
        return read_decimal_words(column.cast(target))
    except pa.ArrowInvalid:
        raise MisfitError(f"a value with the scale {scale} and too many digits") from None


def _check_precision(values: Array, precision: int) -> None:
    if values.ndim > 1:
        extremes = pc.min_max(wrap_numbers(values, pa.decimal128(MAX_PRECISION))).as_py().values()
    else:
        extremes = [values.min(initial=0), values.max(initial=0)]
    for extreme in (int(each or 0) for each in extremes):
        if abs(extreme) >= 10**precision:
            raise MisfitError(f"{extreme} (unscaled)")


def _round_to_decimals(values: Array, target: pa.DataType) -> Array:
    """Rounds each value's shortest decimal form half up, as Spark's cast does."""
    values = values.astype(np.float64, copy=False)
    is_too_large = ~(np.abs(values) <= 10.0 ** (target.precision - target.scale))
    if is_too_large.any():
        raise MisfitError(values[is_too_large][0])
    scaled = values * float(10**target.scale)
    rounded = np.rint(scaled)
    # Elsewhere, the few rounding errors of `scaled` cannot carry it across a tie.
    is_near_tie = 0.5 - np.abs(scaled - rounded) <= np.abs(scaled) * 2.0**-50
    rounded[is_near_tie] = 0
    integers = rounded.astype(np.int64)
    _check_precision(integers, target.precision)
    words = _widen_integers(integers)
    if is_near_tie.any():
        words[is_near_tie] = _round_digits(values[is_near_tie], target)
    return words


def _round_digits(values: Array, target: pa.DataType) -> Array:
    exact_type = pa.decimal256(_MAX_WIDE_PRECISION, target.scale + _MAX_DOUBLE_DIGITS + 1)
    exact = wrap_numbers(values, pa.float64()).cast(pa.string()).cast(exact_type)
    rounded = pc.round(exact, target.scale, "half_towards_infinity")
    try:
        return read_decimal_words(rounded.cast(target))
    except pa.ArrowInvalid:
        raise MisfitError(values[np.abs(values).argmax()]) from None
