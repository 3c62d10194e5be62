"""Interprets the rows that fell back, and merges their results with the native ones."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from iodc_spark.model.kernel_spec import Array
from iodc_spark.worker.arrow.arrays import wrap_numbers
from iodc_spark.worker.udf.interpreter import Interpreter

# With more replaced rows than one in this many, a gather is faster than copying the runs between.
_MIN_MEAN_RUN_ROWS = 64


def merge_fallback_rows(
    interpreter: Interpreter,
    evaluate_indexes: Callable[[Array], list[Any]],
    first_results: list[Any],
    native_results: pa.Array,
    fallback_indexes: Array,
) -> tuple[pa.Array, int]:
    """Returns the results of consecutive rows that start at a boundary of Spark's batches.

    `evaluate_indexes` interprets some of them.
    `first_results` are those of the leading rows, which the interpreter has already run.
    `native_results` and `fallback_indexes` cover the other rows. Each of Spark's batches is
    evaluated and converted before the next, so that the first exception is Spark's.

    Also returns the number of native rows that were run again to convert a batch whole.
    """
    row_count = len(first_results) + len(native_results)
    batch_row_count = interpreter.conversions.batch_row_count
    if first_results:
        padding = pa.nulls(len(first_results), native_results.type)
        native_results = pa.concat_arrays([padding, native_results])
        fallback_indexes = fallback_indexes + len(first_results)
    starts = range(0, row_count + batch_row_count, batch_row_count)
    bounds = pairwise(np.searchsorted(fallback_indexes, starts).tolist())
    arrays, replaced_indexes, repeated_count = [], [], 0
    for start, (low, high) in zip(starts, bounds, strict=False):
        indexes = fallback_indexes[low:high]
        results = evaluate_indexes(indexes) if high > low else []
        if first_results and not start:
            indexes = np.concatenate([np.arange(len(first_results)), indexes])
            results = first_results + results
        if not results:
            continue
        converted = interpreter.convert_results(results)
        if (array := interpreter.try_create_array(converted)) is None:
            end = min(start + batch_row_count, row_count)
            # The other rows have no side effects.
            other_indexes = np.setdiff1d(np.arange(start, end), indexes, assume_unique=True)
            converted = converted + interpreter.convert_results(evaluate_indexes(other_indexes))
            order = np.argsort(np.concatenate([indexes, other_indexes]))
            array = interpreter.create_array([converted[index] for index in order.tolist()])
            repeated_count += len(other_indexes)
            indexes = np.arange(start, end)
        arrays.append(array)
        replaced_indexes.append(indexes)
    merged = replace_rows(native_results, np.concatenate(replaced_indexes), arrays)
    return merged, repeated_count


def replace_rows(array: pa.Array, indexes: Array, replacements: list[pa.Array]) -> pa.Array:
    """Returns `array` with the concatenated `replacements` at `indexes`, which ascend."""
    row_count, replaced_count = len(array), len(indexes)
    if pa.types.is_primitive(array.type) and not pa.types.is_null(array.type):
        mask = np.zeros(row_count, bool)
        mask[indexes] = True
        bitmap = pa.py_buffer(np.packbits(mask, bitorder="little"))
        arrow_mask = pa.Array.from_buffers(pa.bool_(), row_count, [None, bitmap])
        return pc.replace_with_mask(array, arrow_mask, pa.concat_arrays(replacements))
    pool = pa.concat_arrays([array, *replacements])
    pool_indexes = np.arange(row_count, row_count + replaced_count)
    if replaced_count * _MIN_MEAN_RUN_ROWS > row_count:
        order = np.arange(row_count)
        order[indexes] = pool_indexes
        return pool.take(wrap_numbers(order, pa.int64()))
    # Runs of native rows alternate with single replacements, and `flatten` concatenates them.
    starts, sizes = (
        np.zeros(2 * replaced_count + 1, np.int64),
        np.ones(2 * replaced_count + 1, np.int64),
    )
    starts[1::2], starts[2::2] = pool_indexes, indexes + 1
    sizes[::2] = np.append(indexes, row_count) - starts[::2]
    return pa.LargeListViewArray.from_arrays(
        wrap_numbers(starts, pa.int64()), wrap_numbers(sizes, pa.int64()), pool
    ).flatten()
