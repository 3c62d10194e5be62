"""Converts a kernel's results to its result column."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from iodc_spark.errors import KernelError
from iodc_spark.model.kernel_spec import Array, Buffers, KernelSpec
from iodc_spark.model.layout import Role
from iodc_spark.model.value_tree import Value
from iodc_spark.worker.arrow.arrays import wrap_numbers
from iodc_spark.worker.arrow.result_assembly import ResultAssembler
from iodc_spark.worker.call_frame import CallResults, get_slot_dtype

# Spark's strings and lists have 32-bit offsets.
MAX_BATCH_BYTES = 2**31 - 2**20


def get_result_type(spec: KernelSpec) -> pa.DataType:
    """Returns the Arrow type of the result column: a struct if there are several results.

    Raises `KernelError` if the results cannot have `spec.result_type`.
    """
    offsets = np.zeros(1, np.int64)
    buffers = {
        slot.name: Buffers(np.zeros(0, get_slot_dtype(slot)), offsets, offsets)
        for slot in spec.layout.results
    }
    return _assemble_column(spec, ResultAssembler(spec.name, buffers), None).type


def get_result_fields(spec: KernelSpec) -> list[pa.Field]:
    """Returns an Arrow field for each result or state."""
    values, result_type = _list_results(spec), get_result_type(spec)
    return list(result_type) if len(values) > 1 else [pa.field(values[0].name, result_type)]


def to_result_arrays(
    spec: KernelSpec, results: CallResults, valid_mask: Array | None
) -> Iterator[pa.Array]:
    """Returns the result column, in as many chunks as 32-bit offsets require.

    A row is null if `valid_mask` excludes it, or if the kernel called `iodc_null`.
    """
    has_large_offsets = (
        sum(buffers.values.nbytes for buffers in results.buffers.values()) > MAX_BATCH_BYTES
    )
    is_null = results.nulls != 0 if spec.layout.nullable and results.nulls.any() else None
    assembler = ResultAssembler(spec.name, results.buffers, has_large_offsets)
    column = _assemble_column(spec, assembler, is_null)
    if valid_mask is not None:
        column = column.take(wrap_numbers(np.cumsum(valid_mask) - 1, pa.int64(), ~valid_mask))
    return _split_column(column, get_result_type(spec)) if has_large_offsets else iter([column])


def assemble_states(spec: KernelSpec, buffers: dict[str, Buffers]) -> pa.Array:
    """Returns the result column of a reduce, from the buffers of its states."""
    return _assemble_column(spec, ResultAssembler(spec.name, buffers), None)


def _list_results(spec: KernelSpec) -> Sequence[Value]:
    values = spec.layout.values.results  # a Python function's also include its statuses
    return [value for value in values if value.role is Role.STATE] or values


def _assemble_column(
    spec: KernelSpec, assembler: ResultAssembler, is_null: Array | None
) -> pa.Array:
    values = _list_results(spec)
    if len(values) == 1:
        return assembler.assemble_value(values[0], spec.result_type, is_null)
    if spec.result_type is not None and not pa.types.is_struct(spec.result_type):
        names = ", ".join(value.name for value in values)
        raise KernelError(
            f"kernel {spec.name} has several results, so `returns` must be a struct of {names}."
        )
    return assembler.assemble_members(values, spec.result_type, is_null)


def _split_column(column: pa.Array, arrow_type: pa.DataType) -> Iterator[pa.Array]:
    """Yields `column` cast to `arrow_type`, in chunks of at most `MAX_BATCH_BYTES` or one row."""
    if column.nbytes <= MAX_BATCH_BYTES or len(column) == 1:
        yield pa.concat_arrays([column]).cast(arrow_type)  # the copy rebases offsets to 0
    else:
        yield from _split_column(column[: len(column) // 2], arrow_type)
        yield from _split_column(column[len(column) // 2 :], arrow_type)
