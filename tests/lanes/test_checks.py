"""A group falls back to the scalar loop if and only if an active lane has undefined behavior."""

import math
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest

import iodc_spark as iodc
from iodc_spark.codegen import simd
from iodc_spark.worker.arrow.input_batch import InputBatch
from iodc_spark.worker.arrow.outputs import to_result_arrays
from iodc_spark.worker.call_frame import CallFrame, create_initial_states
from iodc_spark.worker.native import DONE, KernelLibrary
from tests.lanes.compare import get_vectorizer_notes
from tests.lanes.kernels import BUILDS, HEADERS
from tests.support import create_c_kernel, create_kernel_target, get_host, run_build

ROW_COUNT = 32
FALLBACK_MESSAGE = "the group went to the scalar loop"
INT_MIN, LONG_MIN = -(2**31), -(2**63)

# Each case is a statement, its valid inputs and its invalid inputs. The statement reads the input
# as a varying int `n`, int64_t `wide` or double `x`.
VARYING = {
    "division": ("r = 7 / n;", [-1, 3], [0]),
    "unused division": ("(void)(7u % n);", [1], [0]),
    "overflowing division": ("r = n / (n >> 31 | 1);", [INT_MIN + 1, 5], [INT_MIN]),
    "overflowing remainder": ("r = wide % -1;", [LONG_MIN + 1], [LONG_MIN]),
    "constant division by zero": ("if (n) r = 1 / 0;", [0], [1]),
    "constant overflow": ("if (n) r = INT32_MIN / -1;", [0], [1]),
    "constant shift": ("if (n) r = 1 << 32;", [0], [1]),
    "shift": ("r = 1u << n;", [0, 31], [-1, 32]),
    "shift by a wide count": ("r = 8 >> wide;", [31], [2**32]),
    "shift in a loop": ("for (int i = 0; i < n; i++) r += 1u << i;", [-5, 32], [33]),
    "clz": ("r = __builtin_clz(n);", [1], [0]),
    "ctz": ("r = __builtin_ctzll(wide);", [2**40], [0]),
    "to uint32_t": ("r = (uint32_t)x;", [-0.9, 2**32 - 0.5], [-1.0, 2.0**32, 5e9, math.nan]),
    "to int32_t": ("r = (int32_t)x;", [INT_MIN - 0.5], [INT_MIN - 1.0, 2.0**31, math.inf]),
    "float to int32_t": ("r = (int32_t)(float)x;", [INT_MIN], [INT_MIN - 256.0, 2.0**31]),
    "to int64_t": ("int64_t y = x; r = y;", [-(2.0**63)], [2.0**63]),
    "to uint8_t": ("uint8_t y = 1; y += x; r = y;", [254.5], [255.0, -2.0]),
    "store to an output": ("out[n] = 1;", [0, 1], [-1, 2, 2**30]),
    "store past a scalar output": ("if (n) flag[1] = 1;", [0], [1]),
    "store in a loop": ("for (int i = 0; i <= n; i++) out[i] = 1;", [-3, 1], [2]),
    "store before an early exit": (
        "for (int i = 0; i < n; i++) { if (i == 2) break; out[i] = 1; }", [9], [],
    ),
    "store to a local": ("int v[4] = {0}; v[n] = 1; r = v[1];", [3], [4, -1]),
    "store to a matrix": ("int v[2][3] = {0}; v[n & 1][n >> 1] = 1; r = **v;", [5], [7]),
    "store to either local": (
        "int u[2] = {0}, v[40] = {0}, *p = n & 1 ? u : v; p[n >> 1] = 1; r = *u + *v;",
        [3, 78], [5, 17, 80],
    ),
    "store to an array of variable length": (
        "int v[(n & 3) + 1]; v[0] = 0; v[n >> 2] = 1; r = *v;", [0, 15], [4, 19],
    ),
    "store to the heap": ("char *p = malloc(5); memset(p, 1, n); r = n && *p;", [5], [6, -1]),
    "store by a library call": ("double v[2] = {0}; modf(0.5, v + n); r = *v;", [1], [2]),
    "load from a constant": ("r = table[n];", [0, 10], [11, -1, 2**30]),
    "load from a constant's column": ("r = table[n * 4 + 1];", [2], [3, -1]),
    "load from a partial row": ("r = table[n * 4 + 3];", [1], [2]),
    "load from a string": ("r = text[n];", [3], [4]),
    "load from a static": ("static const short t[] = {1, 2, 3}; r = t[n];", [2], [3]),
    "load from a local": ("int v[3] = {n, n, n}; r = v[n];", [2], [3]),
}  # fmt: skip

# The same, but `n` and `x` are uniform.
UNIFORM = {
    "uniform division": ("r = 7 / n;", [2], [0]),
    "division by a uniform": ("r = (INT32_MIN + which - which) / n;", [2], [0, -1]),
    "uniform shift": ("r = 1u << n;", [31], [32]),
    "shift by a uniform": ("r = which >> n;", [31], [-1]),
    "uniform clz": ("r = __builtin_clz(n);", [1], [0]),
    "uniform conversion": ("r = (uint16_t)x;", [65535], [65536]),
    "uniform store": ("out[n] = 1;", [1], [2]),
    "uniform load": ("static const int t[] = {1, 2, 3}; r = t[n];", [2], [3]),
}
CASES = VARYING | UNIFORM


@contextmanager
def fail_on_scalar_fallback():
    """Makes builds in this block fail with `FALLBACK_MESSAGE` instead of falling back."""
    transform = simd.vectorize_kernel

    def replace_scalar_loop(*args):
        text, lane_notes = transform(*args)
        scalar_loop = "iodc_run_scalar_fallback(iodc_frame_, iodc_group)"
        return text.replace(scalar_loop, f'iodc_fail("{FALLBACK_MESSAGE}")'), lane_notes

    with mock.patch.object(simd, "vectorize_kernel", replace_scalar_loop):
        yield


@pytest.fixture(scope="module")
def cases_kernel():
    """Returns one kernel with a branch for each case, because compiling dominates the time."""
    uniform = "int n = common; double x = common;"
    branches = "\n".join(
        f"if (which == {index}) {{ {uniform * (name in UNIFORM)} {CASES[name][0]} }}"
        for index, name in enumerate(CASES)
    )
    return create_c_kernel(f"""{HEADERS}
        void f(int32_t which, int64_t wide, double x, const int32_t *shared, const int32_t *table,
               const char *text, double *out, int32_t *flag) {{
            int n = wide, common = shared[0];
            double r = 0;
            {branches}
            out[0] += r;
        }}""").bind(
        table=np.arange(11, dtype=np.int32), text="abc", out=iodc.Out(2), flag=iodc.Out()
    )


def prepare_case(kernel, name, value, is_active=True):
    """Returns a kernel, table and columns in which every row holds `value`.

    If `is_active`, one row takes the branch of the case `name`.
    """
    which = np.full(ROW_COUNT, -1, np.int32)
    which[21] = list(CASES).index(name) if is_active else -1
    integer = value if isinstance(value, int) else 0
    columns = {"which": which, "wide": [integer] * ROW_COUNT, "x": [float(value)] * ROW_COUNT}
    bound = kernel.bind(shared=np.array([integer if name in UNIFORM else 1], np.int32))
    return bound, pa.table(columns), list(columns)


@pytest.fixture(scope="module")
def case_libraries(cases_kernel):
    """Returns the baseline's library, followed by that of each build in lanes."""
    runner, _ = create_kernel_target(*prepare_case(cases_kernel, "division", 1))
    with fail_on_scalar_fallback():
        combinations = [
            runner.builder.space.normalize_choices(choices) for choices in ({}, *BUILDS)
        ]
        return [
            KernelLibrary(get_host(), runner.build_combination(combination).path)
            for combination in combinations
        ]


def run_case(library: KernelLibrary, kernel: iodc.Kernel, table, columns):
    """Returns the outputs, or the error message if the call fails."""
    spec = kernel.spec
    batch = InputBatch(spec.layout, [table[name].combine_chunks() for name in columns], columns)
    frame = CallFrame(spec, batch.inputs, batch.row_count, create_initial_states(spec, None), None)
    outcome = library.call_entry(frame.c_frame, 0, batch.row_count)
    if outcome.status != DONE:
        return outcome.message
    return pa.concat_arrays(
        to_result_arrays(spec, frame.take_results(), batch.valid_mask)
    ).to_pylist()


@pytest.mark.parametrize("name", CASES)
def test_falls_back_only_if_an_active_lane_is_invalid(name, cases_kernel, case_libraries):
    _, valid, invalid = CASES[name]
    baseline, *vector_libraries = case_libraries
    well_defined_cases = [prepare_case(cases_kernel, name, value) for value in valid]
    well_defined_cases += [
        prepare_case(cases_kernel, name, value, is_active=False) for value in invalid
    ]
    for library in vector_libraries:
        for case in well_defined_cases:
            expected = run_case(baseline, *case)
            assert len(expected) == ROW_COUNT
            assert run_case(library, *case) == expected
        for value in invalid:
            assert run_case(library, *prepare_case(cases_kernel, name, value)) == FALLBACK_MESSAGE


def test_a_single_row_takes_the_scalar_loop():
    kernel = create_c_kernel("int32_t f(int32_t single) { return single + 1; }")
    table = pa.table({"single": pa.array([1], pa.int32())})
    with fail_on_scalar_fallback(), pytest.raises(AssertionError, match=FALLBACK_MESSAGE):
        run_build(kernel, table, ["single"], BUILDS[0] | {"lanes": "8"})


@pytest.mark.parametrize("build", BUILDS, ids=lambda build: build["compiler"])
def test_the_serial_epilogue_of_a_reduce_checks_state_bounds_and_operations(build):
    kernel = create_c_kernel("""
        void f(int32_t index, int32_t divisor, int64_t *counts) {
            int score = 0;
            for (int i = 0; i < 3; i++) score += i;
            counts[index] += score;
            (void)(score / divisor);
        }""").bind(counts=iodc.State(2))
    assert "the state is updated record by record" in get_vectorizer_notes(kernel)[0]

    def run_with_row(index, divisor):
        rows = np.ones((ROW_COUNT, 2), np.int32)
        rows[4] = index, divisor
        table = pa.table({"index": rows[:, 0], "divisor": rows[:, 1]})
        return run_build(kernel, table, table.column_names, build, np.arange(ROW_COUNT) % 3)

    assert run_with_row(0, 1)["counts"].to_pylist() == [[0, 33], [3, 30], [0, 30]]
    for index in (-1, 2):
        with pytest.raises(AssertionError, match="outside a parameter"):
            run_with_row(index, 1)
    with pytest.raises(AssertionError, match="a trap"):
        run_with_row(1, 0)


@pytest.mark.parametrize("instruction_set", ["native", "avx2"])
def test_the_last_element_of_a_constant_is_read_without_overrun(instruction_set):
    """Each constant ends at an inaccessible page."""
    kernel = create_c_kernel("""
        double f(int32_t back, int32_t count, const uint8_t *t1, const int16_t *t2,
                 const float *t4, const double *t8) {
            if (back >= count) return -1;
            int i = count - 1 - back;
            return t1[i] + t2[i] + t4[i] + t8[i] + t4[i / 3 * 3] + t8[0];
        }""")
    dtypes = {"t1": np.uint8, "t2": np.int16, "t4": np.float32, "t8": np.float64}
    for length in (0, 1, 3, 67, 257, 1031):
        bound = kernel.bind(**{name: np.ones(length, dtype) for name, dtype in dtypes.items()})
        table = pa.table({"back": range(ROW_COUNT), "count": [length] * ROW_COUNT})
        with fail_on_scalar_fallback():
            result = run_build(
                bound, table, ["back", "count"], BUILDS[0] | {"target": instruction_set}
            )
        assert result.to_pylist() == [6 if back < length else -1 for back in range(ROW_COUNT)]
