"""A build that is wrong only on a record that no sample holds is never promoted."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import iodc_spark as iodc
from iodc_spark.model.combination import Combination
from iodc_spark.model.messages import TrialRequest, Verdict
from iodc_spark.toolchain.literals import Literals
from iodc_spark.worker.arrow.input_batch import InputBatch
from iodc_spark.worker.tuning.synthetic import SyntheticRecords, decode_rows, mutate_rows
from iodc_spark.worker.tuning.target import TrialError
from iodc_spark.worker.tuning.trial_runner import run_trial
from tests.support import (
    create_c_kernel,
    create_kernel_target,
    make_list_array,
    read_log_rows,
    require_cpu_features,
)

pytestmark = require_cpu_features("avx2")
ROW_COUNT = 1000
TABLE = pa.table(
    {
        "n": np.arange(ROW_COUNT) + 100,
        "x": np.linspace(1, 2, ROW_COUNT),
        "s": [f"word {index}" for index in range(ROW_COUNT)],
        "v": make_list_array(np.ones((ROW_COUNT, 4), np.float32)),
        "w": [["one", "two"]] * ROW_COUNT,
    }
)
PARAMETERS = """int64_t n, double x, const char *s, int64_t s_len, const float *v, int64_t v_len,
    const iodc_strings *w, int64_t cutoff"""
# Simulates a miscompilation: a result that depends on TUNED differs from the baseline's.
PRELUDE = """#include <stdlib.h>
#include <string.h>
#ifdef __AVX2__
#define TUNED 1
#else
#define TUNED 0
#endif
"""
NATIVE = {"target": "native"}


def verify_build(kernel, choices, table=TABLE):
    target, batch = create_kernel_target(kernel, table, table.column_names)
    return target.check_synthetic_records(batch, Combination(choices))


@pytest.mark.parametrize(
    "condition",
    [
        "n == 1000 * 987654",
        "n == INT64_MIN",
        "n == cutoff",
        "x == 273.15",
        "x != x",
        "x <= (double)INT64_MIN",
        r's_len >= 4 && !strncmp(s, "\x7f" "ELF", 4)',
        r's_len == 7 && !memcmp(s, "one\0" "2nd", 7)',
        r"s_len > 2 && s[0] == 'G' && s[1] == 'I' && s[2] == 'F'",
        r's_len && s[0] && strchr("\xe9\xe8", s[0])',
        "s_len == 0",
        "v_len == 37",
        "v_len && v[0] == -999.5f",
        "iodc_count(w) == 0",
    ],
)
def test_a_difference_on_a_rare_path_is_found(condition):
    body = f"return {condition} ? 2 + TUNED : 0;"
    kernel = create_c_kernel(f"{PRELUDE} int f({PARAMETERS}) {{ {body} }}").bind(
        cutoff=123456789012
    )
    with pytest.raises(TrialError, match="on synthetic records, `result` had another value"):
        verify_build(kernel, NATIVE)


def test_a_nan_in_one_row_does_not_hide_a_difference_in_a_reduce():
    kernel = create_c_kernel(
        f"{PRELUDE} void f(double x, double *sum) {{ *sum += x == 42.5 ? TUNED : x; }}"
    )
    with pytest.raises(TrialError, match="`sum` had another value"):
        verify_build(kernel.bind(sum=iodc.State()), NATIVE, TABLE.select(["x"]))


@pytest.mark.parametrize(
    "body",
    [
        "return 1000 / n + (int)x + (1 << n % 40);",
        "static const int table[1200] = {1}; return table[n] + v[3] + s[4];",
        "int best; for (int i = 0; i < v_len; i++) best = i; return best;",
        "int steps = 0; for (; x < 100; x *= 2) steps++; return steps;",
        'if (v_len != 4) iodc_fail("length"); return v[n % 4];',
        "char copy[16]; memcpy(copy, s, s_len); return copy[0];",
    ],
)
def test_records_with_undefined_results_do_not_reject_a_build(body):
    kernel = create_c_kernel(f"{PRELUDE} int f({PARAMETERS}) {{ {body} }}").bind(cutoff=0)
    assert verify_build(kernel, {"compiler": "clang-zig", "lanes": "8", **NATIVE}) is None


def test_rounding_within_the_tolerance_does_not_reject_a_build():
    text = """float f(const float *v, int v_len) {
        float sum = 0;
        for (int i = 0; i < v_len; i++) sum += v[i] * v[i] - 3.0f * v[i];
        return sum; }"""
    table = pa.table({"v": make_list_array(np.ones((100, 64), np.float32))})
    kernel = create_c_kernel(text, tolerance=1e-4)
    assert verify_build(kernel, {"math": "reassociated", **NATIVE}, table) is None


def test_a_faster_build_that_is_wrong_on_one_value_is_not_promoted():
    kernel = create_c_kernel(f"""{PRELUDE} int64_t f(int64_t n) {{
        for (volatile int i = 0; i < (TUNED ? 10 : 1000); i++) {{}}
        return n == 77777777 ? TUNED : n; }}""")
    target, _ = create_kernel_target(kernel, TABLE, ["n"])
    assert (
        run_trial(target, TrialRequest("o", NATIVE, {}, is_sanitized=True)).verdict
        == Verdict.MISMATCH
    )
    kernel.tune(TABLE, "n", trials=3)
    assert kernel.run({"n": [77777777] * 100}, "n").to_pylist() == [0] * 100
    assert not [
        row for row in read_log_rows("events", kind="promotion") if "target" in row["combination"]
    ]


@pytest.fixture(scope="module")
def text_spec():
    return create_c_kernel(
        "int f(const char *s, const iodc_strings *w, const int16_t *v, bool b) { return 0; }"
    ).spec


TEXT = st.text("aé,", max_size=4)
ROWS = st.tuples(TEXT, st.lists(TEXT, max_size=3), st.lists(st.integers(-9, 9)), st.booleans())


@given(st.lists(ROWS, min_size=1, max_size=5), st.integers(0, 99))
def test_mutations_are_well_formed_and_keep_compiled_in_lengths(text_spec, rows, seed):
    layout = text_spec.layout
    types = pa.string(), pa.list_(pa.string()), pa.list_(pa.int16()), pa.bool_()
    columns = [
        pa.array(values, arrow_type)
        for values, arrow_type in zip(zip(*rows, strict=True), types, strict=True)
    ]
    inputs = InputBatch(layout, columns, "swvb").inputs
    decoded = decode_rows(layout, inputs)
    for name, buffers in SyntheticRecords(layout, decoded).inputs.items():
        assert buffers.values.tobytes() == inputs[name].values.tobytes()
        assert all(map(np.array_equal, buffers[1:], inputs[name][1:], strict=True))
    length, literals = len(rows[0][2]), Literals([7], [], [b"a\0b"])
    mutated = mutate_rows(text_spec, decoded[:1], {"v": length}, literals, range(50, 200), seed)
    assert set(np.diff(mutated.inputs["v"].offsets)) == {length}
    text, offsets, *_ = mutated.inputs["s"]
    assert np.array_equal(np.flatnonzero(text == 0), offsets[1:] - 1)
    assert set(mutated.inputs["b"].values.view(np.uint8)) <= {0, 1}
