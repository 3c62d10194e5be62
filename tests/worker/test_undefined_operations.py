"""A row whose result C leaves undefined gets the baseline's behavior from every build."""

import numpy as np
import pytest

import iodc_spark as iodc
from tests.support import create_c_kernel, read_log_rows, require_cpu_features, write_promotion

pytestmark = require_cpu_features("avx2")
ROW_COUNT, BAD_ROW = 200_000, 123_456
SCALAR = {"target": "native", "specialise": "on"}
CLANG = {"compiler": "clang-zig", **SCALAR}
for_each_winner = pytest.mark.parametrize(
    "choices",
    [SCALAR, CLANG, SCALAR | {"lanes": "8"}, CLANG | {"lanes": "32"}],
    ids=["gcc", "clang", "gcc-lanes", "clang-lanes"],
)


def make_column(default_value, bad_value):
    values = np.full(ROW_COUNT, default_value)
    values[BAD_ROW] = bad_value
    return values


def count_tuned_records():
    return sum(row["records"] for row in read_log_rows("runs") if row["combination"])


@for_each_winner
def test_a_division_that_traps_on_the_baseline_is_an_error(store, choices):
    by_column = create_c_kernel("int32_t f(int32_t total, int32_t n) { return total / n; }")
    by_constant = by_column.bind(n=-1)
    for kernel in (by_column, by_constant):
        write_promotion(store, kernel, choices)
    totals = make_column(10, -(2**31))
    for kernel, columns in [
        (by_column, {"total": totals, "n": make_column(3, 0)}),
        (by_column, {"total": totals, "n": make_column(3, -1)}),
        (by_constant, {"total": totals}),
    ]:
        with pytest.raises(iodc.RecordError, match=rf"SIGFPE.*on row {BAD_ROW}\."):
            kernel.run(columns, *columns)
    assert count_tuned_records() > 0
    assert not read_log_rows("events", kind="quarantine")


@for_each_winner
def test_conversions_and_shifts_out_of_range_give_the_baselines_values(store, monkeypatch, choices):
    kernel = create_c_kernel("""void f(double x, int32_t count, int64_t *out) {
        out[0] = (uint32_t)x, out[1] = (int16_t)x, out[2] = 1u << count;
        out[3] = __builtin_clz(count);
    }""").bind(out=iodc.Out(4))
    write_promotion(store, kernel, choices)
    for x, count in [(5e9, 3), (np.nan, 3), (-7.0, 3), (2.0, 33), (2.0, -1), (2.0, 0)]:
        table = {"x": make_column(2.0, x), "count": make_column(3, count)}
        actual = kernel.run(table, "x", "count")
        with monkeypatch.context() as patch:
            patch.setenv("IODC_ENABLED", "false")
            assert actual.equals(kernel.run(table, "x", "count"))
    assert count_tuned_records() > 0
    assert not read_log_rows("events", kind="quarantine")


def test_a_reduce_counts_each_row_once_after_a_trap(store):
    kernel = create_c_kernel("void f(double x, int64_t *sum) { *sum += (uint32_t)x; }")
    kernel = kernel.bind(sum=iodc.State())
    write_promotion(store, kernel, CLANG)
    actual = kernel.run({"x": make_column(2.0, 5e9)}, "x")["sum"][0].as_py()
    assert actual == 2 * (ROW_COUNT - 1) + 705032704


@pytest.mark.parametrize("choices", [SCALAR, CLANG], ids=["gcc", "clang"])
def test_signed_arithmetic_wraps_without_leaving_the_tuned_build(store, choices):
    kernel = create_c_kernel("int32_t f(int32_t x) { x++; return -(x * 1000003 + INT32_MAX) - 9; }")
    write_promotion(store, kernel, choices)
    x = np.arange(ROW_COUNT, dtype=np.int32)
    assert np.array_equal(kernel.run({"x": x}, "x"), -((x + 1) * 1000003 + (2**31 - 1)) - 9)
    assert count_tuned_records() == ROW_COUNT


@pytest.mark.parametrize("choices", [SCALAR, CLANG], ids=["gcc", "clang"])
def test_the_checks_do_not_let_a_compiler_assume_that_nothing_wraps(store, choices):
    kernel = create_c_kernel(
        "int64_t f(int32_t x, int32_t n) { return (x * 65536 < 0) + (x + 1 > x) / n; }"
    )
    write_promotion(store, kernel, choices)
    actual = kernel.run({"x": [1, 32768, 2**31 - 1], "n": [1, 1, 1]}, "x", "n")
    assert actual.to_pylist() == [1, 2, 1]
    assert count_tuned_records() == 3


def test_a_winner_that_traps_repeatedly_is_disabled(store):
    kernel = create_c_kernel("uint32_t f(uint32_t count) { return 1u << count; }")
    write_promotion(store, kernel, SCALAR)
    for _ in range(30):
        assert kernel.run({"count": [33]}, "count").to_pylist() == [2]
    assert "out of range" in read_log_rows("events", kind="baseline_only")[0]["detail"]
