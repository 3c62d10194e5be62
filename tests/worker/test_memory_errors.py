"""A kernel's memory error is an error that names the parameter and the row."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyspark.sql import functions as F

import iodc_spark as iodc
from iodc_spark.model.messages import TrialRequest, Verdict
from iodc_spark.system import subprocess_runner
from iodc_spark.system.guarded_memory import allocate_guarded
from iodc_spark.worker.tuning.trial_runner import run_trial
from tests.support import create_c_kernel, create_kernel_target, read_log_rows, write_promotion

ROW_COUNT, BAD_ROW = 200_000, 123_456
LANES = {"lanes": "8", "target": "native"}


def make_lists(lengths):
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, np.ones(offsets[-1]))


def make_column(default_value, bad_value):
    """Returns a column with `bad_value` at BAD_ROW and `default_value` elsewhere."""
    values = np.full(ROW_COUNT, default_value)
    values[BAD_ROW] = bad_value
    return values


def expect_error(parameter, row=BAD_ROW, problem="accessed memory outside"):
    pattern = rf"kernel f {problem} parameter `[\w *]*\b{parameter}`.*on row {row}\b"
    return pytest.raises(iodc.RecordError, match=pattern)


@pytest.mark.parametrize("parameter", ["const double *v", "const double v[static 3]"])
def test_reading_past_a_short_row_gives_the_index_length_and_line(parameter):
    kernel = create_c_kernel(f"double f({parameter}) {{\nreturn v[0] + v[2]; }}")
    table = pa.table({"v": [[1.0, 2.0, 3.0], [9.0], [4.0, 5.0, 6.0]]})
    message = (
        r"outside parameter `const double \*v` \(index 2, length 1\) at source.c:2, on row 1\."
    )
    for _ in range(2):
        with pytest.raises(iodc.RecordError, match=message):
            kernel.run(table, "v")
    assert kernel.run(table[2:], "v").to_pylist() == [10.0]


@pytest.mark.parametrize("choices", [{}, LANES], ids=["baseline", "lanes"])
@pytest.mark.parametrize(
    ("expression", "length"), [("v[0] + v[1] + v[2]", 2), ("v[v_len - 3]", 2), ("v[v_len - 1]", 0)]
)
def test_one_short_row_in_a_large_table(store, choices, expression, length):
    kernel = create_c_kernel(f"double f(const double *v, int64_t v_len) {{ return {expression}; }}")
    write_promotion(store, kernel, choices)
    with expect_error("v"):
        kernel.run({"v": make_lists(make_column(3, length))}, "v")


def test_a_row_that_is_short_only_relative_to_another_column():
    lengths = np.arange(ROW_COUNT) % 7 + 1
    short_lengths = lengths - make_column(0, 1)
    dot_kernel = create_c_kernel("""double f(const double *a, int64_t a_len, const double *b) {
        double sum = 0;
        for (int64_t i = 0; i < a_len; i++) sum += a[i] * b[i];
        return sum; }""")
    with expect_error("b"):
        dot_kernel.run({"a": make_lists(lengths), "b": make_lists(short_lengths)}, "a", "b")
    index_kernel = create_c_kernel("double f(const double *a, int32_t index) { return a[index]; }")
    with expect_error("a"):
        index_kernel.run({"a": make_lists(short_lengths), "index": lengths - 1}, "a", "index")


@pytest.mark.parametrize("choices", [{}, LANES], ids=["baseline", "lanes"])
def test_a_row_longer_than_a_constant(store, choices):
    kernel = create_c_kernel("""double f(const double *x, int64_t x_len, const double *center) {
        double sum = 0;
        for (int64_t i = 0; i < x_len; i++) sum += x[i] - center[i];
        return sum; }""").bind(center=np.ones(3))
    write_promotion(store, kernel, choices)
    with expect_error("center"):
        kernel.run({"x": make_lists(make_column(3, 4))}, "x")


@pytest.mark.parametrize("choices", [{}, LANES], ids=["baseline", "lanes"])
@pytest.mark.parametrize("index", [2, 100, 10_000_000, -1, -1_000_000])
def test_a_write_outside_an_output_on_any_row(store, choices, index):
    kernel = create_c_kernel(f"""void f(int64_t x, int32_t *out) {{
        out[0] = 1; out[x == {BAD_ROW} ? {index} : 1] = 7; }}""").bind(out=iodc.Out(2))
    write_promotion(store, kernel, choices)
    with expect_error("out"):
        kernel.run({"x": np.arange(ROW_COUNT)}, "x")


def test_a_write_past_the_capacity_of_a_growing_output():
    kernel = create_c_kernel("""void f(int64_t n, char *text, int64_t *text_len) {
        for (int64_t i = 0; i < n; i++) text[i] = 'a';
        *text_len = n; }""")
    with expect_error("text"):
        kernel.run({"n": make_column(3, 257)}, "n")


@pytest.mark.parametrize("index", [2, 1000, -1])
def test_a_write_outside_an_unkeyed_state_on_any_row(index):
    kernel = create_c_kernel(
        f"void f(int64_t x, int64_t *counts) {{ counts[x == {BAD_ROW} ? {index} : 1]++; }}"
    )
    with expect_error("counts"):
        kernel.bind(counts=iodc.State(2)).run({"x": np.arange(ROW_COUNT)}, "x")


def test_reading_a_missing_string():
    kernel = create_c_kernel("""int64_t f(const iodc_strings *words) {
        int64_t length; iodc_get(words, 1, &length); return length; }""")
    with expect_error("words", row=1):
        kernel.run({"words": [["a", "b"], ["c"], ["d", "e"]]}, "words")


def test_an_out_of_bounds_row_does_not_quarantine_the_winner(store):
    kernel = create_c_kernel("""double f(const double *v, int64_t v_len) {
        double sum = 0;
        for (int64_t i = 0; i < v_len + (v[0] == 2); i++) sum += v[i];
        return sum; }""")
    write_promotion(store, kernel, LANES)
    table = pa.table({"v": [[1.0, 1.0], [2.0, 1.0], [5.0, 1.0]] * 100})
    target, _ = create_kernel_target(kernel, table, ["v"])
    assert run_trial(target, TrialRequest("o", LANES, {})).verdict == Verdict.INCONCLUSIVE
    with expect_error("v", row=1):
        kernel.run(table, "v")
    assert not read_log_rows("events", kind="quarantine")


def test_a_length_is_never_truncated_to_its_parameters_type():
    kernel = create_c_kernel("int f(const char *s, uint8_t s_len) { return s_len; }")
    assert kernel.run({"s": ["a" * 255] * 2}, "s").to_pylist() == [255, 255]
    with pytest.raises(iodc.ColumnError, match="length 256, which does not fit `uint8_t s_len`"):
        kernel.run({"s": ["a" * 256]}, "s")
    with pytest.raises(iodc.KernelError, match="cannot hold the capacity of `s`"):
        create_c_kernel("void f(int x, char *s, uint8_t *s_len) {}").run({"x": [1]}, "x")


WRITING_SOURCES = {
    "qsort": """static int compare(const void *a, const void *b) { return *(char *)a - *(char *)b; }
        int f(const char *s, int64_t s_len) { qsort((void *)s, s_len, 1, compare); return 0; }""",
    "memchr": """int f(const char *s, int64_t s_len) {
        char *comma = memchr(s, ',', s_len);
        if (comma) *comma = 0;
        return comma != 0; }""",
    "union": """int f(const char *s, int64_t s_len) {
        union { const char *constant; char *mutable; } pun = {s};
        if (s[1] == ',') pun.mutable[0] = 'z';
        return 0; }""",
}


def create_writing_kernel(name):
    return create_c_kernel(f"#include <stdlib.h>\n#include <string.h>\n{WRITING_SOURCES[name]}")


@pytest.mark.parametrize("name", WRITING_SOURCES)
def test_a_write_to_a_const_column_leaves_the_callers_table_unchanged(name):
    strings = ["abc"] * ROW_COUNT
    strings[BAD_ROW] = "b,a"
    table = pa.table({"s": strings})
    with expect_error("s", problem="wrote to"):
        create_writing_kernel(name).run(table, "s")
    assert table["s"].to_pylist() == strings


def test_a_write_to_a_constant():
    kernel = create_c_kernel(f"""int f(int64_t x, const int *table) {{
        if (x == {BAD_ROW}) *(int *)table = 5;
        return *table; }}""").bind(table=[1])
    with expect_error("table", problem="wrote to"):
        kernel.run({"x": np.arange(ROW_COUNT)}, "x")
    assert kernel.run({"x": [0]}, "x").to_pylist() == [1]


def test_only_columns_that_may_be_written_are_copied():
    kernel = create_c_kernel("""
        static double sum(const double *v, int n) { return n ? exp(*v) + sum(v + 1, n - 1) : 0; }
        void f(const double *a, const double *b, double *out) {
            if (!a[0]) iodc_fail("zero");
            *(double *)b = *out = sum(a, 2);
        }""").bind(out=iodc.Out())
    assert kernel.spec.source.read_only_parameters == {"a"}


@settings(max_examples=30)
@given(st.lists(st.lists(st.text("ab,é", max_size=5), max_size=4), min_size=1, max_size=50))
def test_a_correct_kernel_is_unaffected_by_the_checks(correct_kernel, rows):
    table = pa.table({"words": pa.array(rows, pa.list_(pa.string()))})
    actual = correct_kernel.run(table, "words").to_pylist()
    assert actual == [{"joined": "".join(row) * 99, "counts": [len(row), 0]} for row in rows]


@pytest.fixture(scope="module")
def correct_kernel():
    return create_c_kernel("""#include <string.h>
        void f(const iodc_strings *words, char *joined, int64_t *joined_len, int *counts) {
            int64_t size = 0, length;
            for (int i = 0; i < 99 * iodc_count(words); i++, size += length) {
                const char *word = iodc_get(words, i % iodc_count(words), &length);
                if (size + length <= *joined_len) memcpy(joined + size, word, length);
            }
            *joined_len = size, counts[0] += iodc_count(words);
        }""").bind(counts=iodc.Out(2))


@pytest.mark.parametrize("choices", [{}, LANES], ids=["baseline", "lanes"])
@pytest.mark.parametrize("bucket", ["x == 123456 ? 2 : 1", "x == 123456 ? -1 : 1", "v[0]"])
def test_a_write_into_another_keys_state(spark, store, choices, bucket):
    kernel = create_c_kernel(f"""void f(int64_t x, const int *v, int64_t *counts) {{
        int64_t sum = 0;
        for (int i = 0; i < 4; i++) sum += x >> i;
        counts[{bucket}] += sum + 1; }}""").bind(counts=iodc.State(2))
    write_promotion(store, kernel, choices)
    df = spark.range(ROW_COUNT, numPartitions=1).selectExpr(
        "id", "id % 5 AS key", f"array(IF(id = {BAD_ROW}, 5, 1)) AS v"
    )
    with pytest.raises(Exception, match=rf"outside parameter `int64_t \*counts`.*row {BAD_ROW} of"):
        kernel.reduce(df, "id", "v", by="key").collect()


def test_a_merge_that_writes_past_its_state(spark):
    kernel = create_c_kernel("""void f(int64_t x, int64_t *total) { *total += x; }
        void merge(int64_t *into, const int64_t *from, int64_t n) {
            for (int64_t i = 0; i <= n; i++) into[i] += from[i] + 1;
        }""").bind(total=iodc.State(1, merge="merge", identity=0))
    with pytest.raises(Exception, match=r"outside parameter `int64_t \*total`, on a merge"):
        kernel.reduce(spark.range(10, numPartitions=2), "id").collect()


def test_a_passthrough_column_is_unchanged_by_map(spark):
    df = spark.createDataFrame([("abc",), ("b,a",)], "s string").coalesce(1)
    with pytest.raises(Exception, match=r"wrote to parameter `const char \*s`, on row 1 of"):
        create_writing_kernel("memchr").map(df, "s").collect()


def test_a_crash_inside_when_suggests_the_fix(spark):
    divide_kernel = create_c_kernel("int64_t f(int64_t n) { return 12 / n; }")
    df, n = spark.range(3), F.col("id")
    with pytest.raises(Exception, match=r"(?s)SIGFPE.*kernel\(F.when\(condition, column\)\)"):
        df.select(F.when(n != 0, divide_kernel(n))).collect()
    assert [row[0] for row in df.select(divide_kernel(F.when(n != 0, n))).collect()] == [
        None,
        12,
        6,
    ]


def test_guard_pages_do_not_count_toward_a_forked_childs_memory_limit():
    with subprocess_runner.limit_memory(64 << 20):
        assert (
            subprocess_runner.run_forked(lambda: len(allocate_guarded(8, np.int64)), timeout=60)
            == 8
        )
        with pytest.raises(MemoryError):
            subprocess_runner.run_forked(
                lambda: len(allocate_guarded(1 << 30, np.int8)), timeout=60
            )
