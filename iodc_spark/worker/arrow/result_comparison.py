"""Compares the results of two builds."""

import numpy as np

from iodc_spark.model.kernel_spec import Array, Buffers, KernelSpec
from iodc_spark.model.layout import Role, Slot
from iodc_spark.model.udf_status import SITE_SHIFT, RowStatus
from iodc_spark.worker.call_frame import CallResults


def find_result_difference(
    spec: KernelSpec, expected: CallResults, actual: CallResults
) -> str | None:
    """Returns a description of the first difference, or None if the results agree.

    The description is written to the log, so it never contains a value.
    """
    if spec.source.is_python and _has_exhausted_arena(spec, expected):
        return None  # lanes allocate nothing, and so may finish a row that the baseline cannot
    if not np.array_equal(expected.nulls, actual.nulls):
        return "it made other rows null"
    for slot in spec.layout.results:
        left, right = (_drop_null_rows(slot, results) for results in (expected, actual))
        offset_pairs = zip(left[1:3], right[1:3], strict=True)  # of rows, and of strings
        if any(
            a is not None and b is not None and not np.array_equal(a, b) for a, b in offset_pairs
        ):
            return f"`{slot.name}` had another length"
        if not _are_values_equal(left.values, right.values, spec.source.tolerance):
            return f"`{slot.name}` had another value"
    return None


def _has_exhausted_arena(spec: KernelSpec, results: CallResults) -> bool:
    statuses = results.buffers[spec.layout.slots[-1].name].values
    return bool((statuses % (1 << SITE_SHIFT) == RowStatus.MEMORY).any())


def _drop_null_rows(slot: Slot, results: CallResults) -> Buffers:
    """Returns the buffers of `slot` without the values of null rows, which are unspecified."""
    buffers = results.buffers[slot.name]
    if slot.role is Role.STATE or buffers.offsets is not None or not results.nulls.any():
        return buffers
    return buffers._replace(values=buffers.values[np.repeat(results.nulls == 0, buffers.length)])


def _are_values_equal(
    expected: Array, actual: Array, tolerance: tuple[float, float] | None
) -> bool:
    """Compares bit for bit, except floating-point values if there is a `tolerance`."""
    if tolerance and expected.dtype.kind == "f":
        return np.allclose(actual, expected, *tolerance, equal_nan=True)
    return np.array_equal(expected.view(np.uint8), actual.view(np.uint8))
