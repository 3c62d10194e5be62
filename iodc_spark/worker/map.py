"""Divides the batches of a `map` into chunks."""

from collections.abc import Iterator, Sequence

lazy import pyarrow as pa

lazy from iodc_spark.model.kernel_spec import KernelSpec, get_element_bytes
lazy from iodc_spark.model.layout import Form, Role

# A batch whose fixed-size outputs would exceed this runs in chunks.
_MAX_DECLARED_OUTPUT_BYTES = 256 << 20


def split_columns(columns: Sequence[pa.Array], max_rows: int) -> Iterator[Sequence[pa.Array]]:
    """Yields `columns` in consecutive chunks of `max_rows` rows, or whole if they have no more."""
    row_count = len(columns[0])
    for start in range(0, max(row_count, 1), max_rows):
        yield slice_columns(columns, start, min(start + max_rows, row_count))


def slice_columns(columns: Sequence[pa.Array], begin: int, end: int) -> Sequence[pa.Array]:
    """Returns the rows from `begin` up to `end`, without a copy."""
    if end - begin == len(columns[0]):
        return columns
    return [column.slice(begin, end - begin) for column in columns]


def get_max_chunk_rows(spec: KernelSpec) -> int:
    """Returns the number of rows whose fixed-size outputs may be allocated at once."""
    return max(_MAX_DECLARED_OUTPUT_BYTES // (1 + get_declared_output_bytes(spec)), 1)


def get_declared_output_bytes(spec: KernelSpec) -> int:
    """Returns the bytes per row of the fixed-size outputs, including the return value."""
    byte_count = 0
    for slot in spec.layout.declared.slots:
        if slot.role is Role.OUTPUT and slot.form in (Form.SCALAR, Form.ARRAY):
            buffers = spec.bound.get(slot.name)  # the adapter's outputs have other names
            length = buffers.length if buffers else slot.parameter.extent or 1
            byte_count += length * get_element_bytes(slot.parameter)
    return byte_count
