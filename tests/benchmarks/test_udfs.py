import time
from dataclasses import replace

import pyarrow as pa
import pytest
from click.testing import CliRunner

from benchmarks.udfs import measure, pyspark_loop, report
from benchmarks.udfs.__main__ import main
from benchmarks.udfs.cases import BATCH_ROW_COUNT, CASES

ROW_COUNT = 300
# Each takes a third of a second to compile, so CI has only a sample.
SAMPLED_NAMES = {"parse_log_line", "summarize_order"}


@pytest.mark.parametrize(
    "name",
    [
        name if name in SAMPLED_NAMES else pytest.param(name, marks=pytest.mark.slow)
        for name in CASES
    ],
)
def test_udf_runs_natively_with_the_output_of_pyspark(name, store):
    case = CASES[name]
    table = case.generate_table(1, ROW_COUNT)

    actual = measure.create_native_runner(case, table, store)()

    assert measure.is_output_equal(actual, pyspark_loop.create_runner(case, table)())
    record_count, interpreted_count = measure.count_records(store)
    assert record_count == ROW_COUNT
    assert interpreted_count <= 0.05 * ROW_COUNT


def test_every_udf_gives_varied_results_on_data_with_nulls():
    for case in CASES.values():
        table = case.generate_table(1, ROW_COUNT)
        results = pyspark_loop.create_runner(case, table)().drop_null().to_pylist()
        assert all(column.null_count for column in table.columns), case.name
        assert len(set(map(repr, results))) > 1, case.name


def test_rows_are_determined_by_the_seed_and_chunked_as_in_spark():
    case, row_count = CASES["get_country_name"], 6 * BATCH_ROW_COUNT + 1
    table = case.generate_table(1, row_count)
    assert table == case.generate_table(1, row_count) != case.generate_table(2, row_count)
    assert [len(batch) for batch in table.to_batches()] == [BATCH_ROW_COUNT] * 6 + [1]


def test_outputs_are_equal_only_with_the_same_type_and_values():
    expected = pa.chunked_array([[1.0, None], [float("nan")]])
    assert measure.is_output_equal(pa.array([1.0, None, float("nan"), 2.0]), expected)
    assert not measure.is_output_equal(pa.array([1.0, None, None]), expected)
    assert not measure.is_output_equal(pa.array([1.0, None, float("nan")], pa.float32()), expected)


def test_native_share_counts_interpreted_rows(tmp_path):
    def get_identity(text):
        return None if text is None else id(text) > 0

    case = replace(CASES["clean_name"], function=get_identity, return_type="boolean")
    measurement = measure.measure_case(case, tmp_path, 0, 1, 0.001, time.perf_counter)
    assert measurement.native_share < 0.1
    assert measurement.mismatches == []


def test_report_summarizes_each_speedup_over_the_udfs_that_have_it():
    text = report.format_report(
        measure.Measurement(name, "loops", times, mismatches, 0.995, 0.3, {})
        for name, times, mismatches in [
            ("a", {"pyspark": 4000, "baseline": 10, "numba": 20}, ["numba"]),
            ("b", {"pyspark": 9000, "baseline": 40}, []),
        ]
    )
    assert "| `a` | 4,000 | 10 | 20 ≠ | 400× | 2.00× | 99.5% | 0.30 |" in text
    assert "| **Geometric mean** |  |  |  | 300× | 2.00× |" in text
    assert "| **Minimum** |  |  |  | 225× | 2.00× |" in text
    assert "1 of 2 have PySpark's output" in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["label_amount", "compute_escape_time"], "| Tuned over Numba |"),
        (["memory", "count_words"], "| 20,000 rows | 200,000 rows | Growth |"),
    ],
)
def test_a_quick_run_prints_its_report(arguments, expected):
    result = CliRunner().invoke(main, ["--quick", *arguments], catch_exceptions=False)
    assert result.exit_code == 0
    assert expected in result.output
