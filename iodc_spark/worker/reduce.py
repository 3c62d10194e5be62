"""The worker side of `reduce`: folds rows in order, and merges partial states in partition order.

A partial state is serialized as one binary value: a sort key (the partition index and the flush
index, as big-endian 32-bit integers), then the bytes of each state.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa

from iodc_spark.model.kernel_spec import Array, Buffers, KernelSpec
from iodc_spark.model.layout import Role
from iodc_spark.model.settings import Settings
from iodc_spark.toolchain.host import get_current_host
from iodc_spark.worker.arrow.arrays import flatten_lists, get_bytes_and_offsets
from iodc_spark.worker.arrow.group_keys import KeyTable, encode_keys, to_binary_array
from iodc_spark.worker.arrow.outputs import assemble_states
from iodc_spark.worker.call_frame import (
    create_initial_states,
    finalize_result,
    get_state_bytes,
)
from iodc_spark.worker.native import load_runtime

StateArrays = dict[str, Array]
# Folds each state, in order, into the one at its index in the second argument.
StateMerger = Callable[[StateArrays, Array], None]

_SORT_KEY_BYTES = 8
_TABLE_BYTES_PER_KEY = 64
_FLUSH_BATCH_BYTES = 4 << 20


class ReducingTask(Protocol):
    """The task of a C kernel or of a Python UDF. `state_spec` has at least its states."""

    settings: Settings
    state_spec: KernelSpec

    def reduce_rows(
        self,
        columns: Sequence[pa.Array],
        names: Sequence[str],
        states: Mapping[str, Array],
        groups: Array | None,
    ) -> None:
        """Folds the rows into `states`; with keys, each into the state that `groups` selects."""


class PartitionReducer:
    """Accumulates the rows of one partition in states: one set per key, or one set without keys.

    Keyed states are flushed whenever they reach the `state_memory` setting.
    """

    def __init__(self, task: ReducingTask, names: Sequence[str], partition_index: int = 0) -> None:
        self._task, self._names, self._partition_index = task, names, partition_index
        self._flush_count = 0
        self._reset_states()

    def _reset_states(self) -> None:
        self.states = create_initial_states(self._task.state_spec)
        self._key_chunks: list[list[pa.Array]] = []
        self._key_count = 0
        self._key_table: KeyTable | None = None

    def _create_key_table(self) -> KeyTable:
        # The state arrays grow by doubling, and the old ones are still allocated during the copy.
        bytes_per_key = 3 * get_state_bytes(self._task.state_spec) + _TABLE_BYTES_PER_KEY
        settings = self._task.settings
        runtime = load_runtime(get_current_host(settings))
        return KeyTable(runtime, bytes_per_key, settings.state_memory)

    def add_rows(self, columns: Sequence[pa.Array], group_indexes: Array | None = None) -> None:
        """Folds the rows of `columns` into the states that `group_indexes` selects, if given."""
        self._task.reduce_rows(columns, self._names, self.states, group_indexes)

    def add_keyed_rows(
        self, keys: Sequence[pa.Array], columns: Sequence[pa.Array]
    ) -> Iterator[list[pa.Array]]:
        """Folds rows by key. Yields keys and partial states each time the key table is full."""
        encoded_keys, offsets = encode_keys(keys)
        start = 0
        while start < len(offsets) - 1:
            self._key_table = self._key_table or self._create_key_table()
            group_indexes = self._key_table.assign_groups(encoded_keys, offsets[start:])
            if len(group_indexes):
                first_rows = self._key_table.find_first_rows(group_indexes, self._key_count)
                self._register_new_keys(keys, start + first_rows)
                self.add_rows(
                    [column.slice(start, len(group_indexes)) for column in columns], group_indexes
                )
            start += len(group_indexes)
            if start < len(offsets) - 1:
                yield from self.flush_keyed_states()

    def _register_new_keys(self, keys: Sequence[pa.Array], first_rows: Array) -> None:
        """Stores the keys at `first_rows`, which are new, and grows the state arrays to fit."""
        if not len(first_rows):
            return
        self._key_chunks.append([key.take(first_rows) for key in keys])
        old_key_count, self._key_count = self._key_count, self._key_count + len(first_rows)
        capacity = len(next(iter(self.states.values())))
        # The initial arrays have the unkeyed layout, so the first keys always reallocate.
        if self._key_count > capacity or not old_key_count:
            grown_states = create_initial_states(
                self._task.state_spec, max(2 * capacity, self._key_count)
            )
            for name, state in self.states.items():
                grown_states[name][:old_key_count] = state[:old_key_count]
            self.states = grown_states

    def flush_keyed_states(self) -> Iterator[list[pa.Array]]:
        """Yields all keys and their partial states in batches, then resets the states."""
        keys = [pa.chunked_array(parts) for parts in zip(*self._key_chunks, strict=True)]
        keys_per_batch = max(
            _FLUSH_BATCH_BYTES // (get_state_bytes(self._task.state_spec) + _TABLE_BYTES_PER_KEY), 1
        )
        for start in range(0, self._key_count, keys_per_batch):
            end = min(start + keys_per_batch, self._key_count)
            yield [
                *(key[start:end].combine_chunks() for key in keys),
                self.serialize_partials(start, end),
            ]
        self._flush_count += 1
        self._reset_states()

    def serialize_partials(self, start: int = 0, end: int = 1) -> pa.Array:
        """Returns the serialized partial states of group indexes `start` to `end`."""
        sort_key = np.array([self._partition_index, self._flush_count], ">u4").view(np.uint8)
        sort_keys = np.broadcast_to(sort_key, (end - start, _SORT_KEY_BYTES))
        return serialize_states(
            sort_keys, {name: state[start:end] for name, state in self.states.items()}
        )


def serialize_states(sort_keys: Array, states: StateArrays) -> pa.Array:
    """Returns a binary array with the sort key and the state bytes of each row."""
    matrix = np.hstack([sort_keys, *(state.view(np.uint8) for state in states.values())])
    return to_binary_array(matrix).cast(pa.binary())


def merge_partials(
    spec: KernelSpec, merge_states: StateMerger, partials: pa.Array
) -> tuple[Array, StateArrays]:
    """Merges each row's sorted list of partial states. Returns the sort keys and the states.

    A merged state has the sort key of its first partial state. Empty input gives the identity.
    """
    items, offsets = flatten_lists(partials)
    if not len(items):
        sort_keys = np.zeros((len(partials), _SORT_KEY_BYTES), np.uint8)
        return sort_keys, create_initial_states(spec, len(partials))
    matrix = get_bytes_and_offsets(items)[0].reshape(len(items), -1)
    group_indexes = np.repeat(offsets[:-1], np.diff(offsets))
    states, byte_offset = create_initial_states(spec, len(items)), _SORT_KEY_BYTES
    for state in states.values():
        state.view(np.uint8)[:] = matrix[:, byte_offset : byte_offset + state[0].nbytes]
        byte_offset += state[0].nbytes
    merge_states(states, group_indexes)
    first_indexes = offsets[:-1]
    merged_states = {name: state[first_indexes] for name, state in states.items()}
    return matrix[first_indexes, :_SORT_KEY_BYTES], merged_states


def to_state_arrays(spec: KernelSpec, states: StateArrays) -> list[pa.Array]:
    """Returns the final states as an Arrow array for each of `get_result_fields`."""
    column = to_state_column(spec, states)
    return column.flatten() if len(states) > 1 else [column]


def to_state_column(spec: KernelSpec, states: StateArrays) -> pa.Array:
    """Returns the values of the only state, or a struct of several."""
    slots = spec.layout.get_slots(Role.STATE)  # a Python function's results include its statuses
    buffers = {
        slot.name: finalize_result(
            slot, Buffers(states[slot.name].reshape(-1), length=spec.bound[slot.name].length), 0
        )
        for slot in slots
    }
    return assemble_states(spec, buffers)
