"""Replaces `iodc.kernel` with Numba, so that the unchanged jobs run on it.

A map is an Arrow UDF. A reduce folds each partition in `mapInArrow`, and the driver sums the
partial states. The first five functions replace the kernels of the same names in `jobs/*_job.c`,
without their checks. Each processes a whole batch.
"""

import functools
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from unittest import mock

import numba
import numpy as np
import pyarrow as pa
from numba import uint64
from pyspark.sql import functions as F

import iodc_spark as iodc
from benchmarks.kernels import numba_ports as ports


def minhash_buckets(items, offsets, a, b, hashes, prime, bands):
    buckets, signature = np.empty((len(offsets) - 1, bands), np.int64), np.empty(hashes, np.int32)
    width = hashes // bands
    for row_index in range(len(buckets)):
        ports.minhash(
            items[offsets[row_index] : offsets[row_index + 1]],
            offsets[row_index + 1] - offsets[row_index],
            a,
            b,
            hashes,
            prime,
            signature,
        )
        for band in range(bands):
            bucket = uint64(band + 1)
            for i in range(width):
                bucket = (bucket ^ uint64(signature[band * width + i])) * uint64(0x9E3779B97F4A7C15)
            buckets[row_index, band] = bucket
    return buckets


def kmeans_step(points, offsets, centres, k, sums, counts):
    for row_index in range(len(offsets) - 1):
        x = points[offsets[row_index] : offsets[row_index + 1]]
        best = ports.nearest(x, len(x), centres, k)
        row = sums[best * len(x) :]
        for i in range(len(x)):
            row[i] += x[i]
        counts[best] += 1


def knn_label(points, offsets, examples, labels, k):
    result = np.empty(len(offsets) - 1, np.int32)
    for row_index in range(len(result)):
        x = points[offsets[row_index] : offsets[row_index + 1]]
        result[row_index] = ports.knn(x, len(x), examples, labels, len(labels), k)
    return result


def ann_step(
    xs, x_offsets, targets, target_offsets, weights, inputs, hidden, outputs, gradient, examples
):
    for row_index in range(len(x_offsets) - 1):
        x, target = (
            xs[x_offsets[row_index] : x_offsets[row_index + 1]],
            targets[target_offsets[row_index] : target_offsets[row_index + 1]],
        )
        ports.backpropagate(x, len(x), target, len(target), weights, hidden, gradient)
        examples[0] += 1


def pfsp_child(ids, orders, offsets, mates, cuts, times, machines):
    job_count = len(times) // machines
    makespans, children = np.empty(len(ids), np.int32), np.empty((len(ids), job_count), np.int32)
    is_missing = np.empty(job_count, np.bool_)
    for row_index in range(len(ids)):
        child, mate = children[row_index], ids[row_index] % len(cuts)
        length, is_missing[:] = cuts[mate], True
        for i in range(length):
            child[i] = mates[mate * job_count + i]
            is_missing[child[i]] = False
        for job in orders[offsets[row_index] : offsets[row_index + 1]]:
            if is_missing[job]:
                child[length] = job
                length += 1
        makespans[row_index] = ports.neh(child, job_count, times, machines)
    return makespans, children


_RESULT_TYPES = {
    "minhash_buckets": "array<long>",
    "knn_label": "int",
    "pfsp_child": "struct<result int, child array<int>>",
}
_STATE_DTYPES = {
    "sums": np.float64,
    "counts": np.int64,
    "gradient": np.float32,
    "examples": np.int64,
}


@functools.cache  # once in each worker
def _compile_function(name, fastmath):
    return numba.njit(globals()[name], fastmath=fastmath, error_model="numpy")


def _get_buffers(columns):
    """Yields each column's values, followed by its offsets if it is a list column."""
    for column in columns:
        parts = (column.values, column.offsets) if pa.types.is_list(column.type) else (column,)
        yield from (part.to_numpy() for part in parts)


def _to_arrow(result):
    if isinstance(result, tuple):
        return pa.StructArray.from_arrays(list(map(_to_arrow, result)), ["result", "child"])
    if result.ndim == 1:
        return pa.array(result)
    offsets = np.arange(len(result) + 1, dtype=np.int32) * result.shape[1]
    return pa.ListArray.from_arrays(offsets, result.ravel())


def _convert_constant(value):
    array = np.ravel(value)
    if np.isscalar(value):
        return value
    return array.astype(np.int32) if array.dtype == np.int64 else array


@dataclass(frozen=True)
class NumbaKernel:
    """The part of `iodc.Kernel`'s interface that the jobs use, implemented with Numba."""

    name: str
    fastmath: bool
    constants: dict = field(default_factory=dict)
    states: dict = field(default_factory=dict)

    def bind(self, **values):
        states = {name: value for name, value in values.items() if isinstance(value, iodc.State)}
        constants = {
            name: _convert_constant(value)
            for name, value in values.items()
            if not isinstance(value, iodc.State | iodc.Out)
        }
        return replace(self, constants=self.constants | constants, states=self.states | states)

    def expect(self, records):
        return self

    def run_batch(self, columns, **states):
        return _compile_function(self.name, self.fastmath)(
            *_get_buffers(columns), **self.constants, **states
        )

    def map(self, data, *columns, into, keep):
        def map_batch(*arrays: pa.Array) -> pa.Array:
            return _to_arrow(self.run_batch(arrays))

        # Spark may evaluate a deterministic UDF again for a filter on its result.
        udf = F.arrow_udf(map_batch, _RESULT_TYPES[self.name]).asNondeterministic()
        return data.select(*keep, udf(*columns).alias(into))

    def reduce(self, data, *columns):
        def reduce_partition(batches):
            states = {
                name: np.zeros(state.n or 1, _STATE_DTYPES[name])
                for name, state in self.states.items()
            }
            for batch in batches:
                self.run_batch(batch.columns, **states)
            yield pa.record_batch({name: [state.tobytes()] for name, state in states.items()})

        schema = ", ".join(f"{name} binary" for name in self.states)
        partials = data.select(*columns).mapInArrow(reduce_partition, schema).collect()
        totals = {
            name: sum(np.frombuffer(row[name], _STATE_DTYPES[name]) for row in partials).tolist()
            for name in self.states
        }
        row = {name: total if self.states[name].n else total[0] for name, total in totals.items()}
        return SimpleNamespace(collect=lambda: [SimpleNamespace(**row)])


def patch_kernel_factory(fastmath):
    """Returns a context manager within which `iodc.kernel` returns a `NumbaKernel`."""
    return mock.patch.object(iodc, "kernel", lambda path, name: NumbaKernel(name, fastmath))
