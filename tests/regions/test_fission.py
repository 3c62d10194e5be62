import os
import random

import numpy as np
import pyarrow as pa
import pytest

import iodc_spark as iodc
from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.driver import local
from iodc_spark.errors import CompileError, RecordError
from iodc_spark.model.combination import BASELINE, Combination
from iodc_spark.model.messages import TrialRequest, Verdict
from iodc_spark.worker.tuning.trial_runner import run_trial
from tests.regions import fission_generator
from tests.regions.kernels import (
    create_fission_combination,
    create_two_stage_kernel,
    create_uniform_table,
    is_split,
)
from tests.support import (
    create_c_kernel,
    create_kernel_target,
    read_log_rows,
    require_cpu_features,
    run_build,
    write_promotion,
)

GCC = Combination({"target": "native", "specialise": "on"})
CLANG = Combination({"compiler": "clang-zig", "target": "native"})
EIGHT_LANES = Combination({"target": "native", "lanes": "8"})
SIXTEEN_LANES = Combination({**CLANG, "lanes": "16", "specialise": "on"})
# More than two windows, and not a multiple of any lane count.
TABLE = pa.table({"x": pa.array(range(4300), pa.int32())})

CALLEES = """
static int32_t a(int32_t x) { int32_t s = 1; for (int i = 0; i < x % 9; i++) s += s ^ i; return s; }
static int32_t b(int32_t x) { while (x > 40) x = x / 3 + 1; return x; }
"""


def assert_matches_baseline(kernel, table, combination, groups=None):
    columns = table.column_names
    expected = run_build(kernel, table, columns, {}, groups)
    assert run_build(kernel, table, columns, combination, groups).equals(expected)


SPLITTABLE = {
    "two calls in one expression": "return a(x) * 3 - b(x);",
    "one call's result in another's argument": "int32_t r = a(x); return b(r) + r;",
    "a parameter that has changed": "x += a(x); return b(x);",
    "an array, with a pointer into it": """
        float v[2][3] = {{0}}, *p = (float *)v + 3; v[1][2] = a(x);
        return b(x + p[2]) + sizeof v;""",
    "numbers of every size": """
        const char c = a(x); bool odd = x & 1, flags[2] = {odd, !odd}; double d = x / 3.;
        long long wide = (long long)c << 40;
        return b(x) + c + odd + flags[1] + d + (wide >> 38);""",
    "early returns": """
        if (x % 5 == 0) return -1;
        int32_t r = a(x);
        if (r & 2) return r;
        return b(x + r);""",
    "a null result from the first stage": "int32_t r = a(x); if (r & 2) iodc_null(); return b(r);",
    "types, tables and a struct that only the later stage uses": """
        typedef int16_t small; enum { N = 3 }; static const small table[N] = {4, 5, 6};
        struct pair { int32_t l, r; }; struct pair p = {1, 2}; small v[N];
        for (int i = 0; i < N; i++) v[i] = a(x + table[i]);
        p.l += b(x);
        return p.l + p.r + v[2] + table[x % N];""",
    "a jump within a stage": """
        int32_t r = a(x), s = b(x);
        if (s & 1) goto out;
        r += s;
        out: return r + __func__[0];""",
}


@pytest.mark.parametrize("case", SPLITTABLE)
def test_live_values_cross_a_split(case):
    kernel = create_c_kernel(f"{CALLEES} int32_t f(int32_t x) {{ {SPLITTABLE[case]} }}")
    assert is_split(kernel)
    assert_matches_baseline(kernel, TABLE, create_fission_combination(a=CLANG, b=GCC))
    if "__func__" not in SPLITTABLE[case]:
        assert_matches_baseline(
            kernel, TABLE, create_fission_combination(a=SIXTEEN_LANES, b=EIGHT_LANES)
        )


UNSPLITTABLE = {
    "a global": ("static int32_t g;", "g = a(x); return b(x) + g;"),
    "a global behind helpers": (
        "static int32_t g[2]; static void put(int32_t v) { g[1] = v; }"
        "static int32_t get(void) { return g[1]; }",
        "put(a(x)); return b(get());",
    ),
    "a global behind a constant pointer": (
        "static int32_t g; static int32_t *const p = &g;",
        "*p = a(x); return b(g);",
    ),
    "a literal behind a constant pointer": (
        "static int32_t *const p = (int32_t[]){0};",
        "*p = a(x); return b(*p);",
    ),
    "a pointer to a function": (
        "static int32_t (*step)(int32_t);",
        "step = a(x) & 1 ? a : b; return b(step(x));",
    ),
    "a helper's static": (
        "static int32_t *cell(void) { static int32_t v; return &v; }",
        "*cell() = a(x); return b(*cell());",
    ),
    "the kernel's own static": ("", "static int32_t v; v = a(x); return b(v);"),
    "a library's state": (
        "#include <string.h>\n",
        'char s[] = "1 2"; int32_t r = a(x + *strtok(s, " ")); return b(r + *strtok(0, " "));',
    ),
    "a pointer computed from a call": (
        "",
        "int32_t v[2] = {1, 2}, *p = v + (a(x) & 1); return b(x) + *p;",
    ),
    "a pointer to a number": ("", "int32_t v = 0, *p = &v; *p = a(x); return b(*p);"),
    "a struct": ("", "struct { int32_t *p, v; } s = {&x, a(x)}; return b(*s.p) + s.v;"),
    "a variable-length array": ("", "int32_t v[x % 3 + 1]; v[0] = a(x); return b(v[0]);"),
    "too many values": ("", "int32_t v[2000]; v[x % 2000] = a(x); return b(v[x % 2000]);"),
    "a jump": ("", "if (a(x) & 1) goto out; x = b(x); out: return x;"),
    "a loop around both": ("", "for (int i = 0; i < 3; i++) x = b(a(x)); return x;"),
    "a conditional call": ("", "return a(x) & 1 ? b(x) : 0;"),
}


@pytest.mark.parametrize("case", UNSPLITTABLE)
def test_illegal_split_is_not_made(case):
    declarations, body = UNSPLITTABLE[case]
    kernel = create_c_kernel(f"{CALLEES} \n{declarations} int32_t f(int32_t x) {{ {body} }}")
    assert not is_split(kernel)
    # As one stage.
    assert_matches_baseline(kernel, TABLE, create_fission_combination(a=CLANG, b=GCC))


def test_state_used_by_only_one_stage_allows_a_split():
    assert_matches_baseline(
        create_two_stage_kernel(),
        create_uniform_table(3000, 9),
        create_fission_combination(chain=GCC, least=SIXTEEN_LANES),
    )
    runner, _ = create_kernel_target(
        create_two_stage_kernel(), create_uniform_table(10), ["x", "n"]
    )
    with pytest.raises(VectorizationError, match="region chain: "):
        runner.build_combination(
            create_fission_combination(chain=SIXTEEN_LANES, least=SIXTEEN_LANES)
        )


def test_several_stages_may_write_one_output():
    kernel = create_c_kernel(f"""{CALLEES}
    void f(int32_t x, int32_t *out, int64_t out_len, float *sum) {{
        out[0] = *sum = a(x);
        if (x % 7 == 0) return;
        out[out_len - 1] = b(x) + out[0];
        *sum += 0.5f;
    }}""").bind(out=iodc.Out(5), sum=iodc.Out())
    assert is_split(kernel)
    for combination in (GCC, SIXTEEN_LANES, EIGHT_LANES):
        assert_matches_baseline(
            kernel, TABLE, create_fission_combination(a=SIXTEEN_LANES, b=combination)
        )


@pytest.mark.parametrize("groups", [None, np.arange(len(TABLE)) % 5])
def test_reduce_updates_its_state_in_the_last_stage_in_record_order(groups):
    kernel = create_c_kernel(f"""{CALLEES} void f(int32_t x, float *sums) {{
        int32_t r = a(x);
        if (r % 3 == 0) return;
        int32_t s = b(x);
        sums[s & 3] = sums[s & 3] * 0.99f + r;
    }}""").bind(sums=iodc.State(4))
    assert is_split(kernel)
    assert_matches_baseline(
        kernel, TABLE, create_fission_combination(a=SIXTEEN_LANES, b=GCC), groups
    )
    assert_matches_baseline(
        kernel, TABLE, create_fission_combination(a=GCC, b=SIXTEEN_LANES), groups
    )


def test_callees_in_other_files_are_copied_and_specialized_per_stage(tmp_path):
    for name, text in {
        "main.c": "int a(int, int), b(int); int f(int x, int by) { return a(x, by) + b(x); }",
        "a.c": 'int text(int); int a(int x, int by) { return text(x) % by + "text a"[x % 6]; }',
        "b.c": "int text(int); static int seen; int b(int x) { seen = x; return text(seen); }",
        "text.c": "int text(int x) { return x * 7919; }",
    }.items():
        (tmp_path / name).write_text(text)
    sources = [tmp_path / name for name in ("a.c", "b.c", "text.c")]
    kernel = iodc.kernel(tmp_path / "main.c", "f", sources=sources).bind(by=1021)
    assert is_split(kernel)
    mixed = create_fission_combination(a=GCC, b=CLANG)
    assert_matches_baseline(kernel, TABLE, mixed)
    runner, _ = create_kernel_target(kernel, TABLE, ["x"])
    assert (1021).to_bytes(4, "little") in runner.build_combination(mixed).path.read_bytes()


def test_stage_may_be_profile_guided():
    profile_guided = Combination({"gcc:profile": "on"})
    assert_matches_baseline(
        create_two_stage_kernel(),
        create_uniform_table(500),
        create_fission_combination(chain=profile_guided, least=profile_guided),
    )


@require_cpu_features("avx2")
def test_regions_with_different_live_value_types_are_rejected():
    kernel = create_c_kernel(f"""{CALLEES}
        #ifdef __AVX2__
        typedef double real;
        #else
        typedef float real;
        #endif
        int32_t f(int32_t x) {{ real r = a(x); return b(x) + r; }}""")
    with pytest.raises(CompileError, match="region b: it would split the kernel differently"):
        run_build(kernel, TABLE, ["x"], create_fission_combination(a=BASELINE, b=GCC))


@pytest.mark.parametrize(
    "text",
    [
        "void f(int32_t x, int32_t *v, int64_t *v_len) { x = a(x); v[0] = b(x); *v_len = 1; }",
        "int f(int x) { int v[8] __attribute__((aligned(32))); v[0] = a(x); return b(v[0]); }",
        'int f(int x) { x = a(x); __asm__(""); return b(x); }',
        "static int k; __attribute__((constructor)) static void start(void) { k = 3; }"
        " int f(int x) { x = a(x); return b(x + k); }",
    ],
)
def test_unsupported_kernel_is_not_split(text):
    assert not is_split(create_c_kernel(CALLEES + text))


@pytest.mark.parametrize(
    "choices",
    [
        {"relay": "on"},
        {"relay": "off", "region.a": "level=O2"},
        {"relay": "on", "level": "O2", "region.a": "level=O2"},
        {"relay": "on", "region.a": "lanes=7"},
    ],
)
def test_choices_outside_the_search_space_are_rejected(choices):
    runner, _ = create_kernel_target(
        create_two_stage_kernel(), create_uniform_table(10), ["x", "n"]
    )
    with pytest.raises(CompileError, match="outside this host's space"):
        runner.build_combination(Combination(choices))


@pytest.mark.parametrize("seed", range(int(os.environ.get("FISSION_KERNELS", "12"))))
def test_random_kernels_match_the_baseline(seed):
    rng, values = random.Random(seed), np.random.default_rng(seed)
    kernel = create_c_kernel(fission_generator.generate_source(seed))
    kernel = kernel.bind(k=seed, out=iodc.Out(4), total=iodc.Out())
    rows = [values.integers(0, 2**32, n, np.uint32) for n in values.integers(0, 9, 2200)]
    table = pa.table({"x": values.integers(0, 2**32, len(rows), np.uint32), "row": rows})
    names = [*fission_generator.REGIONS, *["f"] * rng.randrange(2)]
    combinations = {
        name: rng.choice([BASELINE, GCC, CLANG, SIXTEEN_LANES, EIGHT_LANES]) for name in names
    }
    assert_matches_baseline(kernel, table, create_fission_combination(**combinations))


def test_stages_are_timed_against_the_reference_combination():
    runner, _ = create_kernel_target(create_two_stage_kernel(), create_uniform_table(), ["x", "n"])
    assert {(region.name, region.is_stage) for region in runner.find_regions()} == {
        ("chain", True),
        ("least", True),
    }
    reference = dict(create_fission_combination(chain=GCC, least=BASELINE))
    candidate = dict(create_fission_combination(chain=GCC, least=SIXTEEN_LANES))
    trial = run_trial(
        runner,
        TrialRequest(
            "request",
            candidate,
            {},
            reference_combination=reference,
            reference_speedups=[1.25, 1.0],
        ),
    )
    assert trial.verdict == Verdict.TIMED, trial.detail
    assert trial.region_speedups[0] == 1.25 and trial.region_speedups[1] not in (0, 1)


def test_tune_vectorizes_one_stage_when_another_cannot_be_vectorized(store):
    kernel, table = create_two_stage_kernel(), create_uniform_table()
    expected = kernel.run(table, "x", "n")
    kernel.tune(table, "x", "n", trials=4)
    timed_combinations = [
        Combination(dict(row["combination"]))
        for row in read_log_rows("trials", store, verdict="timed")
    ]
    assert any(
        "lanes" in combination.regions["least"]
        for combination in timed_combinations
        if "relay" in combination
    )
    assert kernel.run(table, "x", "n") == expected


def test_spark_job_runs_stages_and_merges_their_states(spark, store):
    kernel = create_c_kernel(f"""{CALLEES} void f(int32_t x, int64_t *sums) {{
        int32_t r = a(x), s = b(x);
        sums[s & 3] += r;
    }}""").bind(sums=iodc.State(4))
    expected = kernel.run(TABLE, "x")["sums"].to_pylist()[0]
    local.close_runs()
    winner = write_promotion(store, kernel, create_fission_combination(a=SIXTEEN_LANES, b=GCC))
    frame = spark.range(len(TABLE), numPartitions=3).selectExpr("int(id) x")
    assert kernel.reduce(frame, "x").first()["sums"] == expected
    local.close_runs()
    assert sum(row["records"] for row in read_log_rows("runs", store, combination_id=winner.id))


def test_production_error_names_the_first_failing_record(store):
    kernel = create_c_kernel(f"""{CALLEES} int32_t f(int32_t x) {{
        int32_t r = a(x);
        if (x == 900) iodc_fail("early");
        r += b(x);
        if (x == 700) iodc_fail("late");
        return r; }}""")
    write_promotion(store, kernel, create_fission_combination(a=SIXTEEN_LANES, b=GCC))
    with pytest.raises(RecordError, match="row 700: late"):
        kernel.run(TABLE, "x")
