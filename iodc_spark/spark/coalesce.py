"""Coalesces small batches, because each has a fixed cost in Python, and splits large ones."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

lazy from iodc_spark.worker.arrow.arrays import decode_array

Columns = list[pa.Array]

BATCH_BYTES = 4 << 20
# Small enough that a coalesced batch fits in a core's cache.
_COALESCED_BYTES = 1 << 20
_COALESCED_SECONDS = 0.005


def coalesce_batches(
    batches: Iterable[Columns],
    target_bytes: int = _COALESCED_BYTES,
    target_seconds: float = _COALESCED_SECONDS,
    full_row_count: int | None = None,
) -> Iterator[Columns]:
    """Yields consecutive `batches` concatenated, up to about `target_bytes` each.

    The row count is also limited to what the consumer processes in `target_seconds`. A slow kernel
    therefore gets each batch as it arrives, and a downstream `limit` is not delayed.

    With `full_row_count`, a batch of any other size ends its group, so that the original boundaries
    are at multiples of that count.
    """
    pending: list[Columns] = []
    pending_bytes = pending_rows = 0
    max_rows = target_seconds  # below 1 if finite, so the first batch is yielded alone and timed
    for columns in batches:
        if full_row_count and len(columns[0]) > full_row_count and pending:
            yield _concatenate_batches(pending)
            pending, pending_bytes, pending_rows = [], 0, 0
        batch_bytes = sum(column.nbytes for column in columns)
        pending.append(columns)
        pending_bytes += batch_bytes
        pending_rows += len(columns[0])
        is_full = full_row_count in (None, len(columns[0]))
        if is_full and pending_bytes + batch_bytes <= target_bytes and pending_rows < max_rows:
            continue
        start_time = time.perf_counter()
        # A large batch is yielded alone: a copy gains nothing, and could overflow 32-bit offsets.
        if batch_bytes > target_bytes and len(pending) > 1:
            yield _concatenate_batches(pending[:-1])
            del pending[:-1]
        yield _concatenate_batches(pending)
        max_rows = pending_rows * target_seconds / max(time.perf_counter() - start_time, 1e-9)
        pending, pending_bytes, pending_rows = [], 0, 0
    if pending:
        yield _concatenate_batches(pending)


def split_batch(columns: Columns, target_bytes: int = BATCH_BYTES) -> Iterator[Columns]:
    """Yields slices of at most 1.5 times `target_bytes`, or of one row, however skewed rows are."""
    row_count = len(columns[0])
    slice_count = round(sum(column.nbytes for column in columns) / target_bytes)
    if slice_count <= 1 or row_count == 1:
        yield columns
        return
    step = math.ceil(row_count / slice_count)
    for start in range(0, row_count, step):
        yield from split_batch([column.slice(start, step) for column in columns], target_bytes)


def _concatenate_batches(batches: list[Columns]) -> Columns:
    if len(batches) == 1:
        return batches[0]
    return list(map(_concatenate_arrays, zip(*batches, strict=True)))


def _concatenate_arrays(arrays: Sequence[pa.Array]) -> pa.Array:
    """A scan may give one column dictionary-encoded for some row groups, and not for others."""
    if any(array.type != arrays[0].type for array in arrays):
        arrays = list(map(decode_array, arrays))
    return pa.concat_arrays(arrays)
