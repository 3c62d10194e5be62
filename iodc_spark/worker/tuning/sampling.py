"""Trial samples: slices of the records, each weighted by the time that it represents."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from iodc_spark.model.kernel_spec import KernelSpec
from iodc_spark.model.messages import get_sample_shape, get_sortable_row_count
from iodc_spark.tuning.stratification import select_representatives, stratify_by_cost
from iodc_spark.worker.arrow.input_batch import InputBatch
from iodc_spark.worker.call_frame import CallFrame
from iodc_spark.worker.native import DONE, KernelLibrary

Slices = list[tuple[int, int]]
# Returns the rows in a slice and the number of slices, for a record that takes so many seconds.
ShapeFunction = Callable[[float], tuple[int, int]]
_MAX_LANES = 64
_GROWTH_FACTOR = 4
_MAX_RECENT_RANGES, _RECORDING_INTERVAL, _MAX_RANGE_BYTES = 32, 4, 1 << 19


class TimedRange(NamedTuple):
    """Consecutive records whose cost is known."""

    columns: list[pa.Array]  # of the first of them
    record_count: int
    record_seconds: float  # on the baseline


class TrialSample(NamedTuple):
    """The records that a trial replays, with a weight for each slice."""

    batch: InputBatch
    slices: Slices
    weights: list[float]


def sample_uniformly(
    batch: InputBatch, row_count: int, slice_count: int, rng: np.random.Generator
) -> TrialSample:
    """Returns random slices of `row_count` rows. They repeat only if `batch` is too small."""
    sample = batch.sample_rows(row_count * slice_count, rng)
    row_count = min(row_count, sample.row_count)
    starts = [index % (sample.row_count // row_count) * row_count for index in range(slice_count)]
    return TrialSample(sample, [(s, s + row_count) for s in starts], [1.0] * slice_count)


def sample_by_stratum(
    template: InputBatch, ranges: Sequence[TimedRange], slice_count: int, get_shape: ShapeFunction
) -> tuple[TrialSample, int]:
    """Returns a few slices from each cost stratum of `ranges`, and the number of strata.

    The weighted sum of a build's times on the slices predicts its time on all of `ranges`.
    """
    costs = np.array([each.record_seconds for each in ranges])
    seconds = costs * [each.record_count for each in ranges]
    strata = stratify_by_cost(costs, seconds, max(slice_count // 2, 1))
    windows, weights = [], []
    for index, represented_seconds in select_representatives(strata, seconds, slice_count):
        columns, _, record_seconds = ranges[index]
        row_count = min(get_shape(record_seconds)[0], len(columns[0]))
        windows.append([column[:row_count] for column in columns])
        weights.append(represented_seconds / (row_count * record_seconds))
    ends = np.cumsum([len(window[0]) for window in windows]).tolist()
    slices = list(zip([0, *ends[:-1]], ends, strict=True))
    return TrialSample(template.concatenate_windows(windows), slices, weights), len(strata)


def time_ranges(
    spec: KernelSpec,
    batch: InputBatch,
    baseline: KernelLibrary,
    budget_seconds: float,
    duration_scale: float = 1.0,
) -> tuple[list[TimedRange], range | None]:
    """Times `batch` in ranges, evenly skipping the rows that `budget_seconds` cannot cover.

    It stops at rows on which the kernel faults, and returns those too.
    """
    frame, ranges = CallFrame(spec, batch.inputs, batch.row_count), list[TimedRange]()
    begin, row_count, spent_seconds = 0, 1, 0.0
    while begin < batch.row_count:
        end = min(begin + row_count, batch.row_count)
        outcome = baseline.call_entry(frame.c_frame, begin, end)
        if outcome.status != DONE:
            return ranges, range(begin, end)
        record_seconds = max(outcome.seconds, 1e-9) / (end - begin)
        spent_seconds += outcome.seconds
        slice_size = get_sample_shape(record_seconds, 1, duration_scale)[0]
        if not ranges and end < batch.row_count and row_count * _GROWTH_FACTOR <= slice_size:
            row_count *= _GROWTH_FACTOR  # too few rows to time accurately
            frame = CallFrame(spec, batch.inputs, batch.row_count)
            continue
        # The remaining rows are divided among as many ranges as the remaining budget allows.
        slice_seconds = max(slice_size * record_seconds, 1e-9)
        range_count = max((budget_seconds - spent_seconds) / slice_seconds, 1)
        stride = max(end - begin, int((batch.row_count - begin) / range_count))
        next_begin = min(begin + stride, batch.row_count)
        window_end = min(begin + get_sortable_row_count(record_seconds, duration_scale), next_begin)
        columns = batch.slice_columns(begin, max(end, window_end))
        ranges.append(TimedRange(columns, next_begin - begin, record_seconds))
        begin, row_count = next_begin, min(slice_size, max(row_count * _GROWTH_FACTOR, _MAX_LANES))
    return ranges, None


class RecentRanges:
    """Ranges from a task's latest sub-batches, which production has timed anyway."""

    def __init__(self) -> None:
        self.ranges: deque[TimedRange] = deque(maxlen=_MAX_RECENT_RANGES)
        self._batch: InputBatch | None = None
        self._begin = self._record_count = self._call_count = 0

    def record_sub_batch(
        self, next_batch: InputBatch, record_count: int, record_seconds: float, sorts_rows: bool
    ) -> None:
        """Records the sub-batch that has just run. `record_count` is the task's total so far."""
        row_count, self._record_count = record_count - self._record_count, record_count
        self._call_count += 1
        if self._batch and row_count > 0 and self._call_count % _RECORDING_INTERVAL == 0:
            slice_size = get_sample_shape(record_seconds, _MAX_LANES, sorts_rows=sorts_rows)[0]
            window = self._batch.slice_columns(
                self._begin, self._begin + min(row_count, slice_size)
            )
            if len(window[0]) and sum(column.nbytes for column in window) <= _MAX_RANGE_BYTES:
                # A copy, so that whole batches are not kept alive.
                columns = [pa.concat_arrays([column]) for column in window]
                self.ranges.append(TimedRange(columns, row_count, record_seconds))
        self._begin = self._begin + row_count if next_batch is self._batch else 0
        self._batch = next_batch
