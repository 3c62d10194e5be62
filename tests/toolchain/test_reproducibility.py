"""The ways in which two builds of one kernel could give different results are all prevented."""

import numpy as np
import pyarrow as pa
import pytest

import iodc_spark as iodc
from iodc_spark.model.messages import TrialRequest, Verdict
from iodc_spark.toolchain.kernel_builder import KernelBuilder
from iodc_spark.worker.tuning.trial_runner import run_trial
from tests.support import (
    create_c_kernel,
    create_kernel_target,
    get_host,
    make_list_array,
    require_cpu_features,
    run_build,
)

RNG = np.random.default_rng(0)
FLOATS = pa.table({"x": RNG.random(100_000) * 100, "y": RNG.random(100_000)})
TUNED_CHOICES = [
    {"compiler": compiler, "target": "native", "specialise": "on"}
    for compiler in ("gcc", "clang-zig")
]


def get_bytes(array):
    return array.to_numpy().tobytes()


def run_kernel_trial(kernel, table, choices, **request_fields):
    target, _ = create_kernel_target(kernel, table, table.column_names)
    return run_trial(target, TrialRequest("o", choices, {}, **request_fields))


@pytest.mark.parametrize(
    "body",
    [
        "return x * y + x;",
        "return pow(x, p);",
        "return pow(x, 2) + powf(y, 2.0f);",
        "return cbrt(p + 25.0) * x + exp(p) * log(p + 1.0);",
        "return 1 / fmax(x * 0, -(y * 0)) + fminf(x, NAN);",
        "return fma(x, y, p) + x * y;",
        "int n = INT32_MAX - 1; return n + p > n ? x : y;",
        "char c = 200; return c * x;",
        "float f = x; int *alias = (int *)&f; *alias += p; return f;",
    ],
)
def test_underspecified_operations_give_the_baselines_bits(body):
    kernel = create_c_kernel(f"double f(double x, double y, int p) {{ {body} }}").bind(p=2)
    expected = get_bytes(kernel.run(FLOATS, "x", "y"))
    for choices in TUNED_CHOICES:
        assert get_bytes(run_build(kernel, FLOATS, ["x", "y"], choices)) == expected


def test_a_literal_square_is_a_multiplication_as_under_plain_gcc():
    x = FLOATS["x"].to_numpy()
    assert (
        get_bytes(create_c_kernel("double f(double x) { return pow(x, 2); }").run(FLOATS, "x"))
        == (x * x).tobytes()
    )


@require_cpu_features("fma")
def test_a_build_with_an_unrequested_fused_instruction_is_rejected():
    kernel = create_c_kernel("""
        void f(const double *restrict z, double *restrict out) {
            for (int i = 0; i < 16; i += 2) {
                out[i] = z[i] * z[16 + i] - z[i + 1] * z[17 + i];
                out[i + 1] = z[i] * z[17 + i] + z[i + 1] * z[16 + i];
            }
        }""").bind(out=iodc.Out(16))
    table = pa.table({"z": make_list_array(RNG.random((500, 32)))})
    result = run_kernel_trial(kernel, table, {"target": "native"})
    # Some releases of GCC fuse this regardless of -ffp-contract, and others do not.
    assert result.verdict == Verdict.TIMED or "fused instruction" in result.detail
    asm_kernel = create_c_kernel("""
        double f(double x) {
        #ifdef __AVX2__
            __asm__("vfmadd231sd %1, %1, %0" : "+x"(x) : "x"(0.0));
        #endif
            return x;
        }""")
    result = run_kernel_trial(asm_kernel, FLOATS.select(["x"]), {"target": "native"})
    assert (result.verdict, "vfmadd231sd" in result.detail) == (Verdict.REJECTED, True)


def test_a_different_argument_evaluation_order_is_a_mismatch():
    kernel = create_c_kernel("""
        static int next(int *s) { return *s += 3; }
        static int minus(int a, int b) { return a - b; }
        int f(int x) { return minus(next(&x), next(&x)); }""")
    assert (
        run_kernel_trial(kernel, pa.table({"x": [1, 2]}), {"compiler": "clang-zig"}).verdict
        == Verdict.MISMATCH
    )


@pytest.mark.parametrize(
    "expression", ["(unsigned)(float)-x", "1u << (x + 30)", "__builtin_clz(x - 3)"]
)
def test_the_sanitizer_reports_the_line_of_undefined_behavior(expression):
    kernel = create_c_kernel(f"unsigned f(int x) {{\n    return {expression};\n}}")
    target, batch = create_kernel_target(kernel, pa.table({"x": [3]}), ["x"])
    with pytest.raises(Exception, match=r"undefined behaviou?r at source\.c:2"):
        target.checker.run_sanitizer(batch)


def test_common_idioms_pass_the_sanitizer():
    kernel = create_c_kernel("""
        uint32_t f(const uint8_t *b) {
            int32_t word = *(const int32_t *)(b + 1);
            return (word << 7) * 1000003 + (b[0] << 24);
        }""")
    table = pa.table({"b": [b"\xff" * 8] * 3})
    assert run_kernel_trial(kernel, table, {"level": "O1"}).verdict in (
        Verdict.TIMED,
        Verdict.DUPLICATE,
    )
    target, batch = create_kernel_target(kernel, table, ["b"])
    assert target.checker.run_sanitizer(batch) is None


def test_nondeterminism_is_attributed_to_the_kernel_and_not_the_build():
    kernel = create_c_kernel("int f(int x) { static int calls; return x + calls++; }")
    target, batch = create_kernel_target(kernel, pa.table({"x": [1, 2]}), ["x"])
    with pytest.raises(Exception, match="the baseline disagrees with itself"):
        target.checker.run_sanitizer(batch)


def test_a_lazy_static_is_initialized_again_for_each_binding():
    kernel = create_c_kernel(
        "int f(int x, double k) { static int t; if (!t) t = k; return x * t; }"
    )
    table = pa.table({"x": [1]})
    assert [kernel.bind(k=k).run(table, "x")[0].as_py() for k in (2, 3, 2)] == [2, 3, 2]


def test_inexact_arithmetic_requires_a_tolerance():
    text = """
        float f(const float *v, int v_len) {
            float sum = 0;
            for (int i = 0; i < v_len; i++) sum += expf(v[i]);
            return sum;
        }"""
    table = pa.table({"v": make_list_array(RNG.random((300, 256), np.float32))})
    loose, tight, exact = (
        create_c_kernel(text, tolerance=tolerance) for tolerance in (1e-4, 1e-12, None)
    )
    fast_choices = {"math": "vector", "target": "native"}
    assert run_kernel_trial(exact, table, fast_choices).verdict == Verdict.REJECTED
    assert run_kernel_trial(tight, table, fast_choices).verdict == Verdict.MISMATCH
    for compiler in ({}, {"compiler": "clang-zig"}):
        assert run_kernel_trial(loose, table, fast_choices | compiler).verdict == Verdict.TIMED
    actual, expected = run_build(loose, table, ["v"], fast_choices), exact.run(table, "v")
    assert get_bytes(actual) != get_bytes(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-4)
    assert np.float64(5e-324) * 2 > 0  # nothing has turned on flush-to-zero


@require_cpu_features("fma")
def test_a_library_constructor_cannot_change_the_floating_point_mode():
    kernel = create_c_kernel("""
        __attribute__((constructor)) static void flush(void) { __builtin_ia32_ldmxcsr(0x9FC0); }
        double f(double x) { return x * 2; }""")
    assert (
        get_bytes(kernel.run(pa.table({"x": [5e-324]}), "x")) == np.array([2], np.int64).tobytes()
    )


def test_the_search_space_has_no_switch_that_changes_semantics():
    spec = create_c_kernel("int f(int x) { return x; }").spec
    parameters = KernelBuilder(get_host(), spec.source, spec.layout).space.parameters
    assert "gcc:funroll-loops" in parameters
    assert "math" not in parameters
    unsafe_switches = (
        "associative-math",
        "finite-math-only",
        "short-enums",
        "wrapv",
        "cx-limited-range",
    )
    assert not {f"gcc:f{switch}" for switch in unsafe_switches} & set(parameters)
