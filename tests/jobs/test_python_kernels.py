"""Compares each job's compiled Python kernel with its C kernel.

In Spark, inputs as small as those of `test_references.py` stay in the interpreter.
"""

import importlib
from argparse import Namespace
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

import iodc_spark as iodc
from iodc_spark.driver import local
from tests.support import JOBS

ROW_COUNT = 100


@pytest.fixture
def common(monkeypatch):
    monkeypatch.syspath_prepend(JOBS)
    return importlib.import_module("common")


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def to_column(rows, item_type):
    """Returns `rows` and a null as a list column."""
    return pa.array([*map(list, rows), None], pa.list_(item_type))


def run_both_kernels(common, function_name, columns, c_bindings, counters=None, **bindings):
    """Returns the results of the Python kernel, which must run natively, and of the C kernel."""
    table, results = pa.table(columns, [f"c{index}" for index in range(len(columns))]), []
    for args in Namespace(language="python"), Namespace(language="c"):
        kernel = common.create_kernel(
            args, function_name.split("_")[0], function_name, **c_bindings
        ).bind(
            **{
                name: common.to_constant(args, value) if isinstance(value, np.ndarray) else value
                for name, value in bindings.items()
            },
            **{name: common.create_counter(args, size) for name, size in (counters or {}).items()},
        )
        results.append(kernel.run(table, *table.column_names))
    local.close_runs()
    assert set(iodc.read_log("runs")["interpreted_records"].to_pylist()) == {0}
    return results


def test_knn_labels_are_equal(common, rng):
    actual, expected = run_both_kernels(
        common,
        "knn_label",
        [to_column(rng.random((ROW_COUNT, 4)), pa.float32())],
        {},
        examples=rng.random((50, 4), np.float32),
        labels=rng.integers(8, size=50),
        k=5,
    )
    assert actual == expected


def test_kmeans_sums_and_clusters_are_equal(common, rng):
    points = to_column(rng.random((ROW_COUNT, 4)), pa.float32())
    run_kernels = partial(run_both_kernels, common, centres=rng.random((5, 4), np.float32))

    actual, expected = run_kernels(
        "kmeans_step", [points], {"k": 5}, {"counts": 5}, sums=iodc.State(20)
    )
    assert actual.to_pylist() == expected.to_pylist()
    actual, expected = run_kernels("kmeans_cluster", [points], {"k": 5})
    assert actual == expected


def test_minhash_buckets_are_equal(common, rng):
    sets = [rng.integers(-(2**31), 2**31, size) for size in range(ROW_COUNT)]
    a, b = rng.integers(1, 2**31 - 1, (2, 12))
    actual, expected = run_both_kernels(
        common,
        "minhash_buckets",
        [to_column(sets, pa.int32())],
        {"hashes": 12, "buckets": iodc.Out(3)},
        a=a,
        b=b,
        prime=2**31 - 1,
        bands=3,
    )
    assert actual.to_pylist() == expected.to_pylist()


def test_ann_gradients_agree_to_single_precision(common, rng):
    actual, expected = run_both_kernels(
        common,
        "ann_step",
        [to_column(rng.random((ROW_COUNT, width)), pa.float32()) for width in (4, 2)],
        {},
        {"examples": None},
        weights=rng.standard_normal(18, np.float32),
        inputs=4,
        hidden=3,
        outputs=2,
        gradient=iodc.State(18),
    )
    assert actual["examples"].to_pylist() == expected["examples"].to_pylist() == [ROW_COUNT]
    assert actual["gradient"][0].as_py() == pytest.approx(expected["gradient"][0].as_py(), abs=1e-4)


def test_pfsp_children_are_equal(common, rng):
    orders = [rng.permutation(6) for _ in range(ROW_COUNT)]
    actual, expected = run_both_kernels(
        common,
        "pfsp_child",
        [pa.array(range(ROW_COUNT + 1)), to_column(orders, pa.int32())],
        {"machines": 3, "child": iodc.Out(6)},
        mates=np.array(orders[:4]),
        cuts=np.arange(4),
        times=rng.integers(1, 100, (6, 3)),
    )
    assert actual.to_pylist() == expected.to_pylist()
