"""Coalescing and splitting of batches, and `gc.freeze` in a worker."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from iodc_spark.spark import coalesce


@given(st.lists(st.integers(0, 300), max_size=20), st.integers(1, 2000))
def test_coalescing_preserves_rows_and_bounds_batch_size(lengths, target_bytes):
    batches = [[pa.array(np.full(n, index))] for index, n in enumerate(lengths)]
    coalesced = [
        columns[0] for columns in coalesce.coalesce_batches(batches, target_bytes, float("inf"))
    ]
    assert [x for part in coalesced for x in part] == [x for part in batches for x in part[0]]
    assert all(part.nbytes <= 2 * target_bytes or len(part) in lengths for part in coalesced)


@given(st.lists(st.sampled_from([0, 1, 30, 900]), min_size=1, max_size=200), st.integers(1, 2000))
def test_splitting_preserves_rows_and_bounds_slice_size(lengths, target_bytes):
    column = pa.array([[{"text": "x" * length}] for length in lengths])
    slices = [columns[0] for columns in coalesce.split_batch([column], target_bytes)]
    assert pa.concat_arrays(slices) == column
    assert all(part.nbytes <= 1.5 * target_bytes or len(part) == 1 for part in slices)


def test_batches_are_coalesced_only_for_a_fast_consumer(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(coalesce.time, "perf_counter", lambda: now[0])

    def consume_batches(row_seconds):
        for (column,) in coalesce.coalesce_batches([[pa.array(range(100))]] * 10):
            now[0] += len(column) * row_seconds
            yield len(column)

    assert list(consume_batches(1e-3)) == [100] * 10
    assert list(consume_batches(1e-8)) == [100, 900]


def test_garbage_created_after_the_freeze_is_collected():
    script = """
import gc
from iodc_spark.spark.gc_freeze import freeze_after_imports
freeze_after_imports()
cycle = []; cycle.append(cycle); frozen = gc.get_freeze_count()
freeze_after_imports()
del cycle
assert 0 < gc.get_freeze_count() <= frozen and gc.collect()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
