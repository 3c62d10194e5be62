"""Key encoding and keyed states, without Spark."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import iodc_spark as iodc
from iodc_spark.model.settings import Settings
from iodc_spark.worker.arrow.group_keys import KeyTable, encode_keys
from iodc_spark.worker.kernel_session import KernelSession
from iodc_spark.worker.native import load_runtime
from iodc_spark.worker.reduce import PartitionReducer
from iodc_spark.worker.session import TaskInfo
from iodc_spark.worker.task import KernelTask
from iodc_spark.worker.tuning.listener_client import ListenerClient
from tests.support import create_c_kernel, get_host

TEXT = st.none() | st.text("a\0", max_size=2)
SMALL_INTEGERS = st.none() | st.integers(-1, 1)
KEY_TYPES = [
    (pa.int8(), SMALL_INTEGERS),
    (pa.int64(), st.integers(-1, 1)),
    (pa.decimal128(5), SMALL_INTEGERS),
    (pa.bool_(), st.none() | st.booleans()),
    (pa.null(), st.none()),
    (pa.string(), TEXT),
    (pa.large_string(), st.none() | st.text("ab", min_size=3, max_size=10)),
    (pa.binary(), st.sampled_from([None, b"", b"\xff", b"\xff\xff", b"a\xff"])),
    (pa.list_(pa.string()), st.none() | st.lists(TEXT, max_size=2)),
    (
        pa.list_(pa.list_(pa.int32())),
        st.lists(st.none() | st.lists(SMALL_INTEGERS, max_size=1), max_size=2),
    ),
    (pa.struct({"a": "int16"}), st.none() | st.fixed_dictionaries({"a": SMALL_INTEGERS})),
    (
        pa.map_(pa.int8(), pa.string()),
        st.none() | st.lists(st.tuples(st.just(1), TEXT), max_size=1),
    ),
]


@settings(max_examples=300)
@given(st.data(), st.lists(st.sampled_from(KEY_TYPES), min_size=1, max_size=2))
def test_keys_share_a_group_index_exactly_when_they_are_equal(data, key_types):
    table, group_indexes = KeyTable(load_runtime(get_host()), 1, 1 << 30), {}
    for _ in range(2):  # a batch with no null must agree with one that has some
        row_strategy = st.tuples(*(values for _, values in key_types))
        rows = data.draw(st.lists(row_strategy, min_size=2, max_size=12))
        columns = [
            pa.array([row[index] for row in rows], arrow_type)[1:]
            for index, (arrow_type, _) in enumerate(key_types)
        ]
        expected = [group_indexes.setdefault(repr(row), len(group_indexes)) for row in rows[1:]]
        assert table.assign_groups(*encode_keys(columns)).tolist() == expected


def test_the_key_table_grows():
    keys = np.random.default_rng(0).integers(50_000, size=200_000)
    groups = KeyTable(load_runtime(get_host()), 1, 1 << 30).assign_groups(
        *encode_keys([pa.array(keys)])
    )
    _, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
    assert np.array_equal(groups, first_rows.argsort().argsort()[inverse])


@pytest.fixture(scope="module")
def reduce_keyed_rows(isolated_environment):
    spec = create_c_kernel("void f(int x, int64_t *sum) { *sum += x; }").bind(sum=iodc.State()).spec

    def reduce_rows(keys, values, state_memory, batch_rows):
        session = KernelSession(
            "run", spec, Settings(enabled=False, state_memory=state_memory), ListenerClient(None)
        )
        reducer, batches = PartitionReducer(KernelTask(session, spec, TaskInfo()), ["x"]), []
        for start in range(0, len(keys), batch_rows):
            batches += reducer.add_keyed_rows(
                [keys[start : start + batch_rows]], [values[start : start + batch_rows]]
            )
        batches += reducer.flush_keyed_states()
        return [
            row
            for batch in batches
            for row in zip(*(column.to_pylist() for column in batch), strict=True)
        ]

    return reduce_rows


@settings(max_examples=30)
@given(
    rows=st.lists(st.tuples(st.text("ab", max_size=3), SMALL_INTEGERS), min_size=1, max_size=60),
    state_memory=st.integers(1, 1500),
    batch_rows=st.integers(1, 20),
)
def test_flushes_are_independent_of_batch_size_and_lose_no_row(
    reduce_keyed_rows, rows, state_memory, batch_rows
):
    keys, values = (
        pa.array([row_key for row_key, _ in rows]),
        pa.array([value for _, value in rows], pa.int32()),
    )
    partials = reduce_keyed_rows(keys, values, state_memory, batch_rows)
    assert partials == reduce_keyed_rows(keys, values, state_memory, len(rows))
    sums = dict.fromkeys((key for key, _ in partials), 0)
    for key, state in partials:
        sums[key] += int.from_bytes(state[8:], "little", signed=True)
    assert sums == {
        key: sum(value or 0 for row_key, value in rows if row_key == key) for key, _ in rows
    }
