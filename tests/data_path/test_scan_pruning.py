"""Row group statistics and predicates, without Spark."""

import math
from datetime import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from iodc_spark.spark.parquet.footer import ParquetSource
from iodc_spark.spark.parquet.predicate import (
    ColumnReference,
    Comparison,
    Constant,
    IsIn,
    IsNull,
    cast_numbers,
    evaluate_predicate,
)
from iodc_spark.spark.parquet.row_group_pruning import RowGroupPruner
from iodc_spark.spark.parquet.type_conversion import ParquetReadOptions
from tests.data_path.random_filters import COLUMNS

TIMESTAMP = pa.timestamp("us", "UTC")


def find_groups(table, predicate, group_rows=1, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, group_rows, **options)
    source = ParquetSource(pa.BufferReader(sink.getvalue()))
    return RowGroupPruner(source, ParquetReadOptions(), {}).find_candidate_groups(predicate)


def create_comparison(operator, value, arrow_type, path=("x",)):
    constant = Constant(pa.array([value], arrow_type))
    return Comparison(operator, ColumnReference(path, arrow_type), constant)


@pytest.mark.parametrize("as_integer", [False, True])
@pytest.mark.parametrize("name", COLUMNS)
def test_every_type_is_pruned_at_the_top_level_and_in_a_struct(name, as_integer):
    spec = COLUMNS[name]
    column = pa.array([*spec.values[:2], None], spec.arrow_type)
    table = pa.table({"x": column, "s": pa.StructArray.from_arrays([column], ["X"])})
    table_type = pa.int64() if name == "unsigned" else spec.arrow_type
    for path in (("x",), ("s", "x")):
        reference = ColumnReference(path, table_type)
        predicates = [
            create_comparison("less", spec.values[1], table_type, path),
            create_comparison("equal", spec.values[1], table_type, path),
            IsNull(reference, False),
            IsIn(reference, pa.array(spec.values[:1], table_type), False),
        ]
        groups = [find_groups(table, p, store_decimal_as_integer=as_integer) for p in predicates]
        assert groups == [{0}, {1}, {2}, {0}]


def test_a_group_may_hold_a_nan_that_its_statistics_omit():
    table, column = pa.table({"x": [1.0, math.nan]}), ColumnReference(("x",), pa.float64())
    predicates = [
        Comparison("less", Constant(pa.array([5.0])), column),
        create_comparison("not_equal", 1.0, pa.float64()),
        create_comparison("equal", math.nan, pa.float64()),
        IsIn(column, pa.array([7.0, math.nan]), False),
    ]
    assert [find_groups(table, predicate, 2) for predicate in predicates] == [{0}] * 4


def test_bounds_are_converted_to_the_unit_of_the_table():
    table = pa.table({"x": pa.array([1, 1000], pa.timestamp("ms", "UTC"))})
    assert find_groups(table, create_comparison("equal", 1000, TIMESTAMP)) == {0}


@pytest.mark.parametrize(
    "values, metadata, options",
    [
        (pa.array([1], TIMESTAMP), {}, {"use_deprecated_int96_timestamps": True}),
        (pa.array([1], TIMESTAMP), {}, {"write_statistics": False}),
        (pa.array([datetime(1000, 1, 1)], TIMESTAMP), {"org.apache.spark.version": "2.4.8"}, {}),
        (pa.array([2**62], pa.timestamp("ms", "UTC")), {}, {}),
        (pa.array(["text"]), {}, {}),
    ],
    ids=["int96", "absent", "legacy calendar", "overflow", "other type"],
)
def test_unusable_statistics_exclude_nothing(values, metadata, options):
    table = pa.table({"x": values}, metadata=metadata)
    assert find_groups(table, create_comparison("equal", 7, TIMESTAMP), **options) == {0}


def test_membership_ignores_the_sign_of_zero_and_the_payload_of_nan():
    other_nan = np.array([0xFFF8_0000_0000_0001], np.uint64).view(np.float64)[0]
    columns = {"x": pa.array([-0.0, other_nan, 1.0, None])}
    reference, values = ColumnReference(("x",), pa.float64()), pa.array([0.0, math.nan])
    masks = [
        evaluate_predicate(IsIn(reference, values, is_negated), columns, 4).to_pylist()
        for is_negated in (False, True)
    ]
    assert masks == [[True, True, False, False], [False, False, True, False]]


@pytest.mark.parametrize("precision, scale", [(7, 2), (15, 15), (18, 4), (28, 20)])
def test_a_decimal_is_cast_to_the_nearest_double(precision, scale):
    limit = 10 ** min(precision, 18)
    unscaled = np.random.default_rng(0).integers(1 - limit, limit, 2000).tolist()
    decimals = [Decimal(value).scaleb(-scale) for value in unscaled]
    column = pa.array([None, *decimals], pa.decimal128(precision, scale))[1:]
    assert cast_numbers(column, pa.float64()).to_pylist() == list(map(float, decimals))
