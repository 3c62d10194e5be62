"""Memoized rows have the results, errors and side effects of rows that are computed."""

import random
import struct

import numpy as np
import pyarrow as pa
import pytest

import iodc_spark as iodc
from iodc_spark.errors import RecordError
from iodc_spark.worker.memoization import stores
from tests.column_types.generator import create_identity_kernel, generate_schema, generate_table
from tests.support import create_c_kernel, read_log_rows
from tests.udf.support import get_summary, interpreted_values, recorder, run_rows

ECHO = """
void f(const char *a, int64_t a_len, const char *b, int64_t b_len, char *out, int64_t *out_len) {
    int64_t capacity = *out_len;
    if ((*out_len = a_len + b_len + 1) > capacity) return;
    __builtin_memcpy(out, a, a_len);
    out[a_len] = '|';
    __builtin_memcpy(out + a_len + 1, b, b_len);
}"""


@pytest.fixture(scope="module")
def echo_kernel():
    return create_c_kernel(ECHO)


def test_default_settings_memoize_a_costly_kernel_and_log_it(monkeypatch):
    kernel = create_c_kernel(
        "double f(double x) { for (int i = 0; i < 999; i++) x = sin(x); return x; }"
    )
    table = pa.table({"x": np.arange(5000) % 10 / 7})
    results = kernel.run(table, "x")
    assert get_summary(kernel).memoized_records > 4000 and "memoized" in repr(kernel)
    monkeypatch.setenv("IODC_MEMOIZE", "false")
    assert results.equals(kernel.run(table, "x")) and not get_summary(kernel).memoized_records
    iodc.driver.local.close_runs()
    row = max(read_log_rows("runs"), key=lambda each: each["memoized_records"])
    assert row["records"] == 5000 and row["saved_seconds"] == row["memoized_saved_seconds"] > 0


@pytest.mark.usefixtures("eager_policy")
class TestEveryBatchMemoized:
    @pytest.mark.parametrize(
        "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 60))]
    )
    def test_random_schemas_pass_through_identity_functions(self, seed):
        rng = random.Random(seed)
        schema = generate_schema(rng, rng.randint(1, 3))
        distinct = generate_table(rng, schema, 30)
        starts = rng.choices(range(30), k=60)
        table = pa.concat_tables([distinct.slice(start, 5) for start in starts]).combine_chunks()
        for kernel in create_identity_kernel(rng, schema), iodc.udf(lambda *row: row, schema):
            assert kernel.run(table, *schema.names).to_pylist() == table.to_pylist()
            assert get_summary(kernel).memoized_records >= len(table) - 30

    @pytest.mark.parametrize("memory", ["16m", "2k"])
    def test_keys_compare_by_all_their_bytes(self, echo_kernel, monkeypatch, memory):
        monkeypatch.setenv("IODC_MEMOIZE_MEMORY", memory)
        texts = [
            None,
            *("a" * n + end for n in (0, 1, 15, 16, 17, 32, 40) for end in ("", "\0", "b")),
        ]
        rng = random.Random(0)
        left, right = (rng.choices(texts, k=3000) for _ in range(2))
        expected = [
            None if None in pair else "|".join(pair) for pair in zip(left, right, strict=True)
        ]
        assert run_rows(echo_kernel, left, right) == expected
        assert get_summary(echo_kernel).memoized_records > (2000 if memory == "16m" else 0)

    def test_zeros_and_nans_are_distinct_keys(self):
        kernel = create_c_kernel("int64_t f(double x) { return *(int64_t *)&x; }")
        bits = np.array([0, -(2**63), 0x7FF8 << 48, (0x7FF8 << 48) + 1] * 20)
        assert run_rows(kernel, bits.view(float)) == bits.tolist()

    @pytest.mark.parametrize("memory", ["16m", "1k"])
    def test_each_chunk_may_have_another_dictionary(self, monkeypatch, memory):
        monkeypatch.setenv("IODC_MEMOIZE_MEMORY", memory)
        rng, words = random.Random(0), [None, *(f"{n}" for n in range(40))]
        chunks = [
            pa.DictionaryArray.from_arrays(
                pa.array(rng.choices([None, *range(20)], k=200), pa.int8()), rng.sample(words, 20)
            )
            for _ in range(5)
        ]
        column = pa.chunked_array(chunks)
        kernel = create_c_kernel("#include <stdlib.h>\nint f(const char *s) { return atoi(s); }")
        assert run_rows(kernel, column) == [word and int(word) for word in column.to_pylist()]
        assert get_summary(kernel).memoized_records

    def test_results_too_large_to_gather_are_computed(self, echo_kernel, monkeypatch):
        monkeypatch.setattr(stores, "_MAX_GATHERED_ELEMENTS", 1000)
        assert run_rows(echo_kernel, ["a" * 99] * 99, ["b"] * 99) == ["a" * 99 + "|b"] * 99
        assert not get_summary(echo_kernel).memoized_records

    def test_an_error_names_the_first_row_and_leaves_no_result(self):
        kernel = create_c_kernel('int f(int64_t x) { if (x < 0) iodc_fail("negative"); return x; }')
        values = [1, None, 2] * 30 + [3, -1, 3, -2, -1]
        for _ in range(2):
            with pytest.raises(RecordError, match="on row 91: negative"):
                run_rows(kernel, values)

    def test_another_binding_has_other_results(self):
        kernel = create_c_kernel("int64_t f(int64_t x, int64_t n) { return x * n; }")
        for n in (2, 3):
            assert run_rows(kernel.bind(n=n), [5] * 80) == [5 * n] * 80

    def test_a_kernel_with_a_static_variable_runs_on_every_row(self):
        kernel = create_c_kernel("int64_t f(int64_t x) { static int n; return x + n++ / 50; }")
        assert run_rows(kernel, [0] * 100) == [0] * 50 + [1] * 50

    def test_each_row_that_falls_back_has_its_side_effect(self):
        def double_value(x):
            if x < 0:
                recorder.record(x)
            return 2 * x

        interpreted_values.clear()
        kernel, values = iodc.udf(double_value, "long"), [1, 2, 3, 4, -1, 5, -2] * 20
        assert run_rows(kernel, values) == [2 * x for x in values]
        assert interpreted_values == [-1, -2] * 20 and get_summary(kernel).memoized_records

    def test_a_pure_function_that_is_not_compiled_is_memoized(self):
        def get_bits(x):
            return struct.pack("<e", x).hex()

        kernel, values = iodc.udf(get_bits), [0.0, -0.0, 1.5] * 40
        assert run_rows(kernel, values) == list(map(get_bits, values))
        summary = get_summary(kernel)
        assert (summary.interpreted_records, summary.memoized_records) == (120, 117)

    def test_an_impure_function_that_is_not_compiled_runs_on_every_row(self):
        calls = []
        kernel = iodc.udf(lambda x: calls.append(x) or len(calls), "long")
        assert run_rows(kernel, [7] * 100) == list(range(1, 101))
