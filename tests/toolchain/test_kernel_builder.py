"""The build cache, compiler discovery, and the guards of specialized builds."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

import iodc_spark as iodc
from iodc_spark.model.combination import Combination
from iodc_spark.model.messages import TrialRequest, Verdict
from iodc_spark.toolchain.build_cache import BuildCache
from iodc_spark.toolchain.kernel_builder import KernelBuilder
from iodc_spark.worker.tuning.trial_runner import run_trial
from tests.support import (
    create_c_kernel,
    create_kernel_target,
    get_host,
    read_log_rows,
    run_build,
    write_promotion,
)

NUMBERS = pa.table({"x": np.arange(1000)})


def create_builder(kernel):
    return KernelBuilder(get_host(), kernel.spec.source, kernel.spec.layout)


def list_cache_entries():
    return {entry for _, _, entry in get_host().cache.list_entries()}


def test_equal_sources_share_a_build_and_an_edit_rebuilds():
    original, identical, edited = (
        create_c_kernel(f"int f(int x) {{ return x + {n}; }}") for n in (41, 41, 42)
    )
    assert (
        create_builder(original).build_library().path
        == create_builder(identical).build_library().path
        != create_builder(edited).build_library().path
    )
    assert [kernel.run(NUMBERS, "x")[0].as_py() for kernel in (original, edited)] == [41, 42]


def test_a_changed_system_header_is_not_served_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("C_INCLUDE_PATH", str(tmp_path))
    (tmp_path / "site.h").write_text("#define N 1")
    kernel = create_c_kernel("#include <site.h>\nint f(int x) { return N; }")
    before = create_builder(kernel).build_library().binary
    (tmp_path / "site.h").write_text("#define N 2")
    assert create_builder(kernel).build_library().binary != before


def test_the_cache_evicts_in_lru_order_above_its_capacity(tmp_path):
    cache = BuildCache(tmp_path, 2500)
    for use_time, name in enumerate("abc"):
        os.utime(
            cache.get_or_create(name, lambda entry: (entry / "x").write_bytes(bytes(1000))),
            (use_time, use_time),
        )
    cache.get_or_create("a", pytest.fail)
    cache.evict_entries(cache.capacity_bytes, min_age_seconds=0)
    assert [entry.name for _, _, entry in cache.list_entries()] == ["c", "a"]


def test_a_function_named_like_one_in_libc_binds_to_the_users_definition():
    kernel = create_c_kernel("""
        __attribute__((noinline)) int step(int x) { return x + 1; }
        int f(int x) { return step(x); }""")
    assert kernel.run(NUMBERS, "x")[5].as_py() == 6


def test_combinations_with_identical_machine_code_are_duplicates():
    target, _ = create_kernel_target(
        create_c_kernel("int f(int x) { return x / 3; }"), NUMBERS, ["x"]
    )
    production = {"level": "O2"}  # not the baseline, which alone lacks the trap options
    no_op_result = run_trial(
        target, TrialRequest("a", {**production, "gcc:fdevirtualize": "off"}, production)
    )
    assert (no_op_result.verdict, no_op_result.detail, no_op_result.candidate_seconds) == (
        Verdict.DUPLICATE,
        Combination(production).id,
        [],
    )
    first_result = run_trial(target, TrialRequest("b", {"level": "Os"}, {}))
    ids_by_binary = {first_result.binary: Combination(first_result.choices).id}
    duplicate_result = run_trial(
        target, TrialRequest("c", {"level": "Os", "gcc:fdevirtualize": "off"}, {}, ids_by_binary)
    )
    assert (duplicate_result.verdict, duplicate_result.detail) == (
        Verdict.DUPLICATE,
        ids_by_binary[first_result.binary],
    )
    assert (
        run_trial(target, TrialRequest("d", first_result.choices, {}, ids_by_binary)).verdict
        == Verdict.TIMED
    )


@pytest.mark.parametrize(
    "choices", [{"gcc:fplugin=x.so": "on"}, {"level": "Ofast"}, {"compiler": "sh"}]
)
def test_a_choice_outside_the_search_space_is_rejected(choices):
    with pytest.raises(iodc.CompileError, match="outside this host's space"):
        create_builder(create_c_kernel("int f(int x) { return x; }")).build_library(
            Combination(choices)
        )


def test_a_profile_guided_build_is_trained_on_the_records():
    kernel = create_c_kernel("""
        int f(int x) {
            int steps = 0;
            for (int64_t n = x + 1; n != 1; steps++) n = n % 2 ? 3 * n + 1 : n / 2;
            return x == -1 ? 0 : steps;
        }""")
    target, _ = create_kernel_target(kernel, NUMBERS, ["x"])
    guided_build = target.build_combination(Combination({"gcc:profile": "on"}))
    untrained_build = create_builder(kernel).build_library(extra_options=["-fprofile-use"])
    assert guided_build.binary != untrained_build.binary
    assert run_build(kernel, NUMBERS, ["x"], {"gcc:profile": "on"}).equals(kernel.run(NUMBERS, "x"))


WEIGHTED_SUM = """
    int f(const int *v, int v_len, const int *w, int k) {
        int sum = 0;
        for (int i = 0; i < v_len; i++) sum += v[i] * w[i] % k;
        return sum;
    }"""


def test_a_specialized_build_runs_only_on_matching_inputs(store):
    kernel = create_c_kernel(WEIGHTED_SUM).bind(w=[1, 1, 1], k=100)
    write_promotion(store, kernel, {"specialise": "on"})
    for rows, k in [
        ([[7, 8]] * 3, 100),
        ([[7, 8, 9]] * 2, 100),
        ([[7], [8, 9]], 100),
        ([[7, 8]], 5),
    ]:
        actual = kernel.bind(k=k).run(pa.table({"v": rows}), "v")
        assert actual.to_pylist() == [sum(x % k for x in row) for row in rows]
    assert {row["combination_id"] for row in read_log_rows("runs") if row["records"]} != {
        "baseline"
    }


def test_a_constant_that_keeps_changing_stops_causing_compiles(store):
    kernel, table = create_c_kernel(WEIGHTED_SUM).bind(w=[2, 2], k=50), pa.table({"v": [[7, 8]]})
    write_promotion(store, kernel, {"specialise": "on"})
    for k in (51, 52, 53):
        kernel.bind(k=k).run(table, "v")
    before = list_cache_entries()
    for k in range(54, 60):
        assert kernel.bind(k=k, w=[k, 1]).run(table, "v").to_pylist() == [8]
    assert list_cache_entries() == before


def test_a_host_with_no_compiler_builds_and_tunes_through_ziglang(tmp_path):
    (tmp_path / "bin").mkdir()
    program = """
import numpy as np, pyarrow as pa, iodc_spark as iodc
text = '''#include <math.h>
#include <assert.h>
double f(double x, int n) {
    assert(n);
    for (int i = 0; i < n; i++) x = sqrt(x + 2);
    return x + exp(0 * x) + (int)((__int128)n / (n + 1));
}'''
kernel = iodc.kernel(source=text, function="f").bind(n=200)
table = pa.table({"x": np.arange(5000.0)})
kernel.tune(table, "x", trials=2)
print(kernel.run(table, "x")[0], iodc.read_log("trials")["verdict"][-1])
"""
    env = {**os.environ, "PATH": str(tmp_path / "bin"), "IODC_SCRATCH": str(tmp_path)}
    assert not shutil.which("cc", path=env["PATH"])
    result = subprocess.run(
        [sys.executable, "-c", program], env=env, capture_output=True, text=True
    )
    assert result.stdout.split() == ["3.0", "timed"], result.stderr


def test_cc_selects_the_baseline_compiler(monkeypatch):
    default_host = get_host()
    monkeypatch.setenv("CC", "zig")
    assert (get_host().baseline_compiler.name, default_host.baseline_compiler.name) == (
        "clang-zig",
        "gcc",
    )
    assert get_host().id != default_host.id
    monkeypatch.setenv("CC", "no-such-cc")
    with pytest.raises(iodc.ResourceError, match="CC is 'no-such-cc'"):
        get_host()
