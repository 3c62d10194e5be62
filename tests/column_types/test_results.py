"""`returns=`, and structs, maps and nested arrays as a C kernel's results."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest

import iodc_spark as iodc
from iodc_spark.worker.arrow import outputs
from tests.column_types.test_inputs import run_kernel
from tests.support import create_c_kernel

IDENTITY = "int64_t f(int64_t x) { if (x == INT64_MAX) iodc_null(); return x; }"
MAP_SOURCE = """
typedef struct { const char *key; int value; } Entry;
void f(int n, Entry *out, int64_t *out_len) {
    int64_t capacity = *out_len;
    *out_len = n < 0 ? 2 : n;
    for (int i = 0; i < *out_len && i < capacity; i++) {
        char *key = iodc_allocate(i + 2);
        for (int j = 0; j <= i * (n > 0); j++) key[j] = 'k';
        out[i] = (Entry){key, i};
    }
}"""


@pytest.mark.parametrize(
    ("returns", "expected", "misfit"),
    [
        ("date", date(1970, 1, 2), 2**31),
        ("timestamp", datetime(1970, 1, 1, 0, 0, 0, 1, UTC), None),
        ("decimal(4,2)", Decimal("0.01"), -10_000),
        ("tinyint", 1, 128),
        ("boolean", True, 2),
        ("float", 1.0, 2**24 + 1),
        ("time", time(0), -1),
    ],
)
def test_returns_gives_an_integer_its_type(returns, expected, misfit):
    kernel = create_c_kernel(IDENTITY, returns=returns)
    value = 0 if returns == "time" else 1
    assert run_kernel(kernel, x=[value, None, 2**63 - 1]) == [expected, None, None]
    if misfit:
        with pytest.raises(iodc.RecordError, match=f"result `result` is {misfit}.*does not fit"):
            run_kernel(kernel, x=[value, misfit])


@pytest.mark.parametrize(
    ("text", "returns", "message"),
    [
        (IDENTITY, "string", "is `int64_t`, which cannot be returned as string"),
        (IDENTITY, "money", "returns 'money' is not a DDL type"),
        (IDENTITY, "interval day", "which a C kernel cannot return"),
        ("double f(int x) { return x; }", "date", "is `double`, which cannot be returned"),
        (
            MAP_SOURCE,
            "array<struct<key: string>>",
            "has the fields key, but the results are out.key",
        ),
        (
            "typedef struct { int64_t x; int32_t x_scale; } S; S f(S s) { return s; }",
            None,
            "`result.x` has a scale",
        ),
    ],
)
def test_a_type_that_does_not_match_is_rejected_before_any_record(text, returns, message):
    with pytest.raises(iodc.KernelError, match=message):
        _ = create_c_kernel(text, returns=returns).spec


def test_a_scaled_result_is_converted_exactly():
    kernel = create_c_kernel(
        "void f(int x, int s, __int128 *y, int32_t *y_scale) { *y = x, *y_scale = s; }",
        returns="decimal(5,2)",
    ).bind(y=iodc.Out())
    assert run_kernel(kernel, x=[5, -1500, 7], s=[0, 3, 2]) == [5, Decimal("-1.5"), Decimal("0.07")]
    for value, scale in [(1501, 3), (1000, 0), (1, -1)]:
        with pytest.raises(iodc.RecordError, match="does not fit decimal"):
            run_kernel(kernel, x=[value], s=[scale])


def test_returns_applies_to_the_states_of_a_reduce(spark):
    kernel = create_c_kernel(
        """void f(int64_t x, int32_t x_scale, int day, int64_t *total, int *last) {
            *total += x, *last = day > *last ? day : *last;
        }""",
        returns="last date, total decimal(18,2)",
    ).bind(total=iodc.State(), last=iodc.State(merge="max"))
    frame = spark.sql("values (1.25, date'2026-01-02'), (2.50, date'2026-01-01') as t(x, day)")
    expected = {"last": date(2026, 1, 2), "total": Decimal("3.75")}
    assert kernel.reduce(frame, "x", "day").first().asDict() == expected
    assert kernel.run(frame.toArrow(), "x", "day").to_pylist() == [expected]


def test_a_growing_array_of_entries_is_a_map(monkeypatch):
    kernel, sizes = create_c_kernel(MAP_SOURCE, returns="map<string,int>"), [2, 0, 600, 1]
    expected = [[("k" * (index + 1), index) for index in range(size)] for size in sizes]
    assert run_kernel(kernel, n=sizes) == expected
    with pytest.raises(iodc.RecordError, match="`out` is a map with a duplicate key"):
        run_kernel(kernel, n=[-1])
    monkeypatch.setattr(outputs, "MAX_BATCH_BYTES", 1000)
    assert run_kernel(kernel, n=sizes) == expected


def test_outputs_can_have_null_flags_and_null_pointers():
    kernel = create_c_kernel("""
        typedef struct { short a; const char *name; } S;
        const char *f(int x, S *pair, bool *pair_nulls, double *y, bool *y_null) {
            pair[0] = (S){x, x ? "one" : 0}, pair[1].name = (char *)1, pair_nulls[1] = true;
            *y = x, *y_null = x;
            return x ? 0 : "zero";
        }""").bind(pair=iodc.Out(2), y=iodc.Out())
    assert run_kernel(kernel, x=[0, 1]) == [
        {"pair": [{"a": 0, "name": None}, None], "y": 0.0, "result": "zero"},
        {"pair": [{"a": 1, "name": "one"}, None], "y": None, "result": None},
    ]
    assert kernel.bind(pair=iodc.Out(3)).spec.key != kernel.spec.key


def test_a_null_row_is_not_read_and_an_invalid_length_is_an_error():
    kernel = create_c_kernel("""
        typedef struct { const int *v; int v_len; } S;
        S f(int n) { if (n == 1) iodc_null(); return (S){n == 1 ? (int *)4 : 0, n}; }""")
    assert run_kernel(kernel, n=[0, 1]) == [{"v": []}, None]
    for length, message in [(-1, "v_len was set below 0"), (2, "result.v is a null pointer")]:
        with pytest.raises(iodc.RecordError, match=message):
            kernel.run(pa.table({"n": [length]}), "n")
