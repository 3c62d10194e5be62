"""The folding of groups and of window frames, without Spark."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import iodc_spark as iodc
from iodc_spark.model.settings import read_settings
from iodc_spark.spark.conversions import create_conversions
from iodc_spark.worker import aggregate
from iodc_spark.worker.udf.task import InterpretedTask


def create_task(state_memory=1 << 20):
    """Returns a task whose result lists the digits that it has folded, in order."""

    def append_digit(digit, number):
        number[0] = 10 * number[0] + int(digit)

    spec = iodc.udf(append_digit).bind(number=iodc.State(dtype="int64")).spec
    settings = replace(read_settings(), state_memory=state_memory)
    return InterpretedTask(spec, create_conversions(spec, [pa.string()], {}), settings)


@pytest.mark.parametrize(("state_memory", "chunk_count"), [(1, 6), (32, 2), (1 << 20, 1)])
def test_groups_are_folded_in_order_across_chunks_and_calls(monkeypatch, state_memory, chunk_count):
    monkeypatch.setattr(aggregate, "_MAX_CALL_ROWS", 2)
    columns, offsets = [pa.array(list("123456789"))], np.array([0, 0, 5, 6, 6, 9, 9])
    chunks = list(aggregate.fold_groups(create_task(state_memory), columns, ["x"], offsets))
    assert len(chunks) == chunk_count
    assert pa.concat_arrays(chunks).to_pylist() == [0, 12345, 6, 0, 789, 0]


def test_a_frame_continues_the_last_one_only_if_it_extends_it():
    reducer = aggregate.FrameReducer(create_task(), ["x"])
    first, second = pa.array(list("12345")), pa.array(list("67891"))
    frames = [first[:0], first[:1], first[:3], first[:3], first[:2], first[1:4], second[1:5]]
    results = [reducer.fold_frame([frame]) for frame in frames]
    assert [result.as_py() for result in results] == [0, 1, 123, 123, 12, 234, 7891]
