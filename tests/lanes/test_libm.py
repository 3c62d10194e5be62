"""The vector math functions give the C library's bits."""

import os
import platform
import re
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import iodc_spark as iodc
from iodc_spark.codegen.frontend.c.libc_model import VECTOR_FAST_PATHS
from iodc_spark.system import subprocess_runner
from iodc_spark.toolchain import vector_libm
from iodc_spark.toolchain.host import read_native_source
from tests.lanes.compare import assert_matches_baseline, get_compiler_names
from tests.support import create_c_kernel, get_host, require_cpu_features

# The arity and the C type, by name.
FUNCTIONS = {
    name: (int(arity), c_type)
    for name, arity, c_type in re.findall(
        r"(?m)^DEFINE_FUNCTION\((\w+), (\d), (\w+)", read_native_source("libm/libm.c")
    )
}
UNIT_INTERVAL = 0  # a distribution of libm_check.c


@pytest.fixture(scope="module")
def run_check(tmp_path_factory):
    """Builds libm_check.c. The result runs it, and returns the fraction of scalar calls."""
    host, directory = get_host(), tmp_path_factory.mktemp("libm")
    items = " ".join(f"X({name}, {arity}, {c_type})" for name, (arity, c_type) in FUNCTIONS.items())
    command = [*host.baseline_compiler.linker, "-O2", "-fno-builtin", f"-DFUNCTIONS(X)={items}"]
    command += str(Path(__file__).with_name("libm_check.c")), str(vector_libm.build_object(host))
    command += (f"-Wl,--wrap={name}" for name in FUNCTIONS)
    host.invoke_compiler([*command, "-lm", "-o", "libm_check"], directory)

    def run_program(name, distribution, input_count, **environment):
        arguments = [directory / "libm_check", name, str(distribution), str(input_count)]
        process = subprocess.run(
            arguments, capture_output=True, text=True, check=True, env=os.environ | environment
        )
        mismatch_count, scalar_call_count = map(int, process.stdout.split())
        assert mismatch_count == 0, process.stderr
        return scalar_call_count / input_count

    return run_program


def test_front_end_lists_the_functions_of_the_library():
    assert set(FUNCTIONS) == VECTOR_FAST_PATHS


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_matches_libm(run_check, name):
    run_check(name, "mixed", 1_000_000)
    # glibc has other variants of its functions for CPUs without FMA.
    run_check(name, "mixed", 200_000, GLIBC_TUNABLES="glibc.cpu.hwcaps=-AVX2,-FMA")


@require_cpu_features("avx2", "fma")
def test_scalar_call_rate_is_low(run_check):
    if not ("glibc", "2.31") <= platform.libc_ver() <= ("glibc", "2.43"):
        pytest.skip("this C library is called for every lane")
    for name in FUNCTIONS.keys() - {"asinf", "acosf", "atanf", "atan2f"}:
        assert run_check(name, UNIT_INTERVAL, 64_000) < 0.15, name


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_matches_libm_on_billions_of_inputs(run_check, name):
    if run_check(name, UNIT_INTERVAL, 64_000) == 1:
        pytest.skip("this C library is called for every lane")
    if FUNCTIONS[name] == (1, "float"):
        run_check(name, "exhaustive", 2**32)
    else:
        run_check(name, "mixed", 10**9)


def test_kernel_with_uniform_arguments_and_inactive_lanes_matches_baseline():
    calls = [f"{name}({'x, y' if arity == 2 else 'x'})" for name, (arity, _) in FUNCTIONS.items()]
    calls += "pow(1.5, x)", "pow(x, 3)", "pow(x, 2)", "powf(x, 2.f)", "pow(x, 2.5)", "atan2(1, x)"
    stores = "".join(f"out[{index}] = {call};" for index, call in enumerate(calls))
    kernel = create_c_kernel(f"""
        void f(double x, double y, double *out) {{
            {stores}
            if (y > 3) out[0] = log(y - 3) + exp(out[1]);
            for (int step = 0; step < y; step++) out[1] = cos(out[1]);
        }}""").bind(out=iodc.Out(len(calls)))
    rng = np.random.default_rng(0)
    x = rng.normal(size=2003) * 2.0 ** rng.integers(-8, 8, 2003)
    x[::200] = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 5e-324, 1e300, -745, 1e-40]
    builds = [
        {"compiler": compiler, "target": target, "lanes": lane_count}
        for compiler, target, lane_count in zip(
            get_compiler_names(), ("native", "generic"), ("32", "8"), strict=False
        )
    ]
    assert_matches_baseline(kernel, pa.table({"x": x, "y": rng.normal(size=2003) * 3}), *builds)


def test_compiling_the_library_does_not_spend_a_reservation(tmp_path, monkeypatch):
    monkeypatch.setenv("IODC_SCRATCH", str(tmp_path / "scratch"))
    host, caller = get_host(), tmp_path / "caller.o"
    caller.write_bytes(b"iodc_libm_exp")
    with subprocess_runner.reserve_time(0):
        (path,) = vector_libm.find_required_objects(host, [str(caller)])
    assert Path(path).stat().st_size
