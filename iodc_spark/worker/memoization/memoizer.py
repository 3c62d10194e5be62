"""Runs a function on the rows whose results are not in its cache, while that is faster."""

import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from iodc_spark.model.kernel_spec import Array
from iodc_spark.worker.arrow.arrays import take_rows
from iodc_spark.worker.map import slice_columns
from iodc_spark.worker.memoization.keys import KeyIndex
from iodc_spark.worker.memoization.policy import MemoizationPolicy
from iodc_spark.worker.memoization.stores import ResultStore

_MAX_PROBE_BYTES, _MAX_CHUNK_BYTES, _MIN_PROBE_ROWS = 1 << 20, 16 << 20, 16

type RowIndexes = range | Array


@dataclass(frozen=True)
class PureFunction[R]:
    """What a `Memoizer` needs of a function. `R` is the results of consecutive rows.

    Attributes:
        compute_rows: takes some rows of a batch, and their indexes in it.
        read_seconds: returns a clock that counts the function's CPU time.
        record_lookups: takes a chunk's hit count, the seconds that they saved, and its overhead.
        get_scope: returns a new value if cached results are invalid, or None to cache none.
        build: changes whenever the function's speed does.
        expected_row_count: the number of rows that will run in this scope, if that is known.
        overhead_timer: charges a probe to the savings account, so that trials get that much less.
    """

    compute_rows: Callable[[Sequence[pa.Array], RowIndexes], R]
    create_store: Callable[[], ResultStore[R]]
    read_seconds: Callable[[], float]
    record_lookups: Callable[[int, float, float], None]
    get_scope: Callable[[], Hashable]
    build: Hashable
    expected_row_count: float
    overhead_timer: AbstractContextManager[None]


class Memoizer:
    """One function's cache, of about `max_bytes` at most. When it is full, it starts again."""

    def __init__(self, runtime: Any, max_bytes: int) -> None:
        self._runtime, self._max_bytes = runtime, max_bytes
        self._policy = MemoizationPolicy()
        self._cache: tuple[KeyIndex, ResultStore[Any]] | None = None
        self._scope: Hashable = None
        self._build: Hashable = None

    def clear_cache(self) -> None:
        self._cache = None

    def map_rows[R](self, function: PureFunction[R], columns: Sequence[pa.Array]) -> Iterator[R]:
        """Yields the results of `columns`, in one or more chunks."""
        policy, begin, row_count = self._policy, 0, len(columns[0])
        if function.build != self._build:
            self._build, self._cache = function.build, None
            policy.discard_timing()
        if probe_size := policy.choose_probe_size(row_count):
            with function.overhead_timer:
                self._probe_rows(function, columns, probe_size)
        while policy.is_enabled and begin < row_count:
            end = min(begin + policy.choose_chunk_size(), row_count)
            results = None
            if policy.record_seconds:
                results, end = self._look_up_rows(function, columns, begin, end)
            if results is None:
                rows = slice_columns(columns, begin, end)
                results = self._compute_rows(function, rows, range(begin, end))
            yield results
            begin = end
        if not policy.is_enabled:
            self._cache = None
        if begin < row_count or not row_count:
            rows = slice_columns(columns, begin, row_count)
            yield self._compute_rows(function, rows, range(begin, row_count))

    def _probe_rows(
        self, function: PureFunction[Any], columns: Sequence[pa.Array], probe_size: int
    ) -> None:
        start, row_count = time.thread_time(), len(columns[0])
        end = _limit_rows(columns, 0, min(probe_size, row_count), _MAX_PROBE_BYTES)
        rows = slice_columns(columns, 0, max(end, _MIN_PROBE_ROWS))
        try:
            sample = KeyIndex(self._runtime, self._max_bytes).sample_keys(rows)
            take_rows(rows, np.zeros(1, np.int64))
        except pa.ArrowException, ValueError:  # a type that has no encoding, or no `take`
            self._policy.disable_memoization(float("inf"))
            return
        seconds = time.thread_time() - start
        self._policy.record_probe(sample, seconds, max(function.expected_row_count, row_count))

    def _compute_rows[R](
        self, function: PureFunction[R], rows: Sequence[pa.Array], indexes: RowIndexes
    ) -> R:
        start = function.read_seconds()
        results = function.compute_rows(rows, indexes)
        self._policy.record_calls(len(indexes), function.read_seconds() - start)
        return results

    def _look_up_rows[R](
        self, function: PureFunction[R], columns: Sequence[pa.Array], begin: int, end: int
    ) -> tuple[R | None, int]:
        """Returns the results of the leading rows, or None to compute them, and where they end."""
        start, call_seconds = time.thread_time(), 0.0
        scope = function.get_scope(), *(column.type for column in columns)
        if scope[0] is None:
            self._policy.disable_memoization(time.thread_time() - start)
            return None, end
        # The cache is put back only once every key has its result, since the function may raise.
        cache, self._cache = self._cache if scope == self._scope else None, None
        keys, store = cache or (KeyIndex(self._runtime, self._max_bytes), function.create_store())
        end = _limit_rows(columns, begin, end, _MAX_CHUNK_BYTES)
        rows = slice_columns(columns, begin, end)
        indexes, first_rows = keys.assign_indexes(rows)
        is_stored = True
        if len(first_rows):
            misses = take_rows(rows, first_rows)
            call_start = time.thread_time()
            new_results = self._compute_rows(function, misses, first_rows + begin)
            call_seconds = time.thread_time() - call_start
            is_stored = store.append_results(new_results)
        results = store.gather_results(indexes) if is_stored else None
        if results is None:
            self._policy.disable_memoization(time.thread_time() - start)
            return None, end
        if len(indexes) == end - begin and store.byte_count <= self._max_bytes:
            self._cache, self._scope = (keys, store), scope
        hit_count, overhead = len(indexes) - len(first_rows), time.thread_time() - start
        overhead -= call_seconds
        function.record_lookups(hit_count, hit_count * self._policy.record_seconds, overhead)
        self._policy.record_lookups(len(indexes), hit_count, overhead)
        return results, begin + len(indexes)


def _limit_rows(columns: Sequence[pa.Array], begin: int, end: int, max_bytes: int) -> int:
    """Returns `end`, or less if the rows from `begin` would have over about `max_bytes`."""
    byte_count = sum(column.nbytes for column in slice_columns(columns, begin, end))
    if byte_count <= max_bytes:
        return end
    return begin + max((end - begin) * max_bytes // int(byte_count), 1)
