"""Hold the results of a cache's keys, in the order of their first appearance."""

import marshal
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from iodc_spark.model.kernel_spec import Array
from iodc_spark.worker.arrow.arrays import get_bytes_and_offsets, take_rows

_MAX_GATHERED_ELEMENTS = 1 << 30  # well within 32-bit offsets
_OBJECT_BYTES = 64


class ResultStore[R](Protocol):
    """`R` is the results of consecutive rows."""

    byte_count: int

    def append_results(self, results: R) -> bool:
        """Adds `results`, or returns False if they cannot be stored."""

    def gather_results(self, indexes: Array) -> R | None:
        """Returns the results at `indexes`, or None if they might be too large for one array."""


class ArrayStore(ResultStore[list[pa.Array]]):
    """The results of a C kernel, which come in several chunks only if they are very large."""

    def __init__(self) -> None:
        self.byte_count = self._max_element_count = 0
        self._array: pa.Array | None = None

    def append_results(self, results: list[pa.Array]) -> bool:
        self.byte_count += sum(chunk.nbytes for chunk in results)
        if len(results) > 1 or self.byte_count > _MAX_GATHERED_ELEMENTS:
            return False
        self._max_element_count = max(self._max_element_count, _bound_element_count(results[0]))
        # The copy also releases the spare capacity of the kernel's buffers.
        self._array = pa.concat_arrays(results if self._array is None else [self._array, *results])
        return True

    def gather_results(self, indexes: Array) -> list[pa.Array] | None:
        assert self._array is not None
        if len(indexes) * self._max_element_count > _MAX_GATHERED_ELEMENTS:
            return None
        return take_rows([self._array], indexes)


class StatusStore(ResultStore[tuple[pa.Array, Array]]):
    """The results and statuses of a compiled Python function. A row that fell back does again."""

    def __init__(self) -> None:
        self.byte_count = 0
        self._arrays, self._statuses = ArrayStore(), np.zeros(0, np.uint32)

    def append_results(self, results: tuple[pa.Array, Array]) -> bool:
        is_stored = self._arrays.append_results([results[0]])
        self._statuses = np.concatenate([self._statuses, results[1]])
        self.byte_count = self._arrays.byte_count + self._statuses.nbytes
        return is_stored

    def gather_results(self, indexes: Array) -> tuple[pa.Array, Array] | None:
        chunks = self._arrays.gather_results(indexes)
        return None if chunks is None else (chunks[0], self._statuses.take(indexes))


class ObjectStore(ResultStore[list[Any]]):
    """The results of an interpreted function, if they are plain data that can be read twice."""

    def __init__(self) -> None:
        self.byte_count = 0
        self._objects: list[Any] = []

    def append_results(self, results: list[Any]) -> bool:
        self._objects += results
        scalar_types = {date, datetime, timedelta, Decimal}
        try:
            content = marshal.dumps([each for each in results if type(each) not in scalar_types])
        except ValueError:  # an iterator, or an object of another class
            return False
        self.byte_count += 4 * len(content) + _OBJECT_BYTES * len(results)
        return True

    def gather_results(self, indexes: Array) -> list[Any]:
        return list(map(self._objects.__getitem__, indexes.tolist()))


def _bound_element_count(array: pa.Array) -> int:
    """Returns an upper bound on the elements that one row has at any level of nesting."""
    if not len(array):
        return 1
    if isinstance(array, pa.StructArray):
        fields = map(array.field, range(array.type.num_fields))
        return max(map(_bound_element_count, fields), default=1)
    if isinstance(array, pa.ListArray | pa.LargeListArray):  # which includes maps
        max_length = int(np.diff(array.offsets.to_numpy()).max())
        return max_length * _bound_element_count(array.values) or 1
    if isinstance(array, pa.StringArray | pa.BinaryArray):
        return int(np.diff(get_bytes_and_offsets(array)[1]).max()) or 1
    return int(array.nbytes) if pa.types.is_nested(array.type) else 1
