"""A pickled UDF's values survive the trip to Arrow exactly, or are refused."""

import datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyspark.sql import Row
from pyspark.sql import types as T

from iodc_spark.spark.hook.pickled_conversions import PickledConversions
from iodc_spark.spark.hook.value_types import InexactValuesError, infer_type
from iodc_spark.worker.udf.spec import UdfSpec

LEAVES = [
    *(st.booleans(), st.integers(), st.floats(), st.text(), st.binary()),
    *(st.dates(), st.datetimes(), st.times(), st.timedeltas()),
    st.decimals(-(10**9), 10**9, places=3).filter(lambda value: value or not value.is_signed()),
    st.integers(0, 9) | st.floats(0, 9),
]


def nest_strategy(element):
    value = st.none() | element
    containers = (
        st.lists(value, max_size=3),
        st.dictionaries(st.text(max_size=2), value, max_size=3),
    )
    return st.sampled_from([*containers, st.builds(Row, a=value, b=st.none() | st.integers(0, 9))])


COLUMN_STRATEGIES = st.recursive(
    st.sampled_from(LEAVES), lambda children: children.flatmap(nest_strategy), max_leaves=3
)


@given(COLUMN_STRATEGIES.flatmap(lambda element: st.lists(st.none() | element, max_size=5)))
def test_values_are_unchanged_or_refused(values):
    try:
        types = [infer_type(values)]
        conversions = PickledConversions(UdfSpec("f", abs, "", T.StringType()), types)
        arrays = conversions.create_arrays([values])
    except InexactValuesError:
        return
    assert repr(conversions.conversions.read_columns(arrays)) == repr([values])


@pytest.mark.parametrize(
    "values",
    [
        [1, 2.0],
        [[1], [True]],
        [Decimal("1.0"), Decimal("1.00")],
        [datetime.datetime(2021, 11, 7, 1, 30, fold=1)],
        [bytearray(b"a")],
        [Row(a=1), Row(b=1)],
    ],
)
def test_values_that_arrow_would_change_are_refused(values):
    with pytest.raises(InexactValuesError):
        infer_type(values)


def test_a_known_type_outlasts_nulls():
    known = infer_type([Row(a=[1.5], b="x")])
    assert infer_type([None, Row(a=[], b=None)], known) == known
