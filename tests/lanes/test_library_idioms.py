"""Constructs that are common in third-party C give the baseline's output in lanes."""

import random

import numpy as np
import pyarrow as pa
import pytest

import iodc_spark as iodc
from tests.lanes.compare import assert_matches_baseline, get_vectorizer_notes
from tests.lanes.kernels import BUILDS, TABLE, create_kernel
from tests.lanes.test_files import create_multi_file_kernel
from tests.support import create_c_kernel, run_build

BUILD = {**BUILDS[0], "lanes": "8", "level": "O1"}
EDGE_VALUES = [0.0, 0.1, 0.5, 1.0, 1.5, 2.5, 360.0, 2.0**26, 2.0**30 - 0.5, 5e-324, 1e-310, 1.7e308]


def list_fallback_notes(kernel):
    return [note for note in get_vectorizer_notes(kernel) if "a group" in note]


def generate_operands(rng, row_count):
    """Returns pairs whose quotients are edge values, or close to integers and halves."""
    edges = np.array([*EDGE_VALUES, np.inf, np.nan])
    x_edges, y_edges = (grid.ravel() for grid in np.meshgrid(edges, edges))
    y = rng.uniform(1, 2, row_count) * 2.0 ** rng.choice([-1060, -3, 0, 9, 985], row_count)
    y = np.where(rng.random(row_count) < 0.3, np.ceil(y), y)
    x = y * (np.floor(2 ** rng.uniform(-1, 28, row_count)) / 2)
    x += rng.choice([0, 0, 1, -1, 2**40], row_count) * np.spacing(x)
    columns = {"x": np.concatenate([x_edges, x]), "y": np.concatenate([y_edges, y])}
    return pa.table({name: c * rng.choice([-1, 1], len(c)) for name, c in columns.items()})


@pytest.mark.parametrize("row_count", [3000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_remainders_and_rounding_to_integers_are_exact(row_count):
    kernel = create_c_kernel(
        """void f(double x, double y, double *out) {
            int quotient = 0;
            out[0] = fmod(x, y), out[1] = remainder(x, y), out[2] = fmodf(x, y);
            out[3] = lround(x), out[4] = llrint(x), out[5] = lroundf(x), out[6] = nearbyint(x);
            out[7] = remquo(x, y, &quotient), out[8] = quotient;
            out[9] = hypot(x, y), out[10] = hypot(x / (fabs(x) + fabs(y)), .7);
        }"""
    ).bind(out=iodc.Out(11))
    assert_matches_baseline(kernel, generate_operands(np.random.default_rng(0), row_count), BUILD)


@pytest.mark.slow
def test_fmod_by_a_power_of_two_is_not_mistaken_for_contraction():
    assert_matches_baseline(create_kernel("return fmod(a * 0.37, 2);"), TABLE, BUILD)


def test_long_double_expressions_are_scalarized():
    kernel = create_c_kernel(
        """static const long double TWO_PI = 6.28318530717958647692528676655900576839433L;
        void f(double x, double y, double *out) {
            long double third = x / 3.0L;
            out[0] = x < 0.0L ? x + TWO_PI : x;
            x *= 0.1L;
            out[1] = x, out[2] = third * y - 1, out[3] = sqrtl(fabsl(third)) + sinl(y);
            out[4] = (y < 0.1L) + 2 * (y >= 0.1L) + 4 * (0.5L == y) + 8 * (y != 0.1L) + 16 * !third;
            out[5] = fabs(y) < 1e6 ? (int)(y * 10.0L) + (int64_t)-(y * 1e9L) : third > y;
        }"""
    ).bind(out=iodc.Out(6))
    assert_matches_baseline(kernel, generate_operands(np.random.default_rng(1), 300), BUILD)
    assert not list_fallback_notes(kernel)


def test_long_double_that_only_holds_a_double_needs_no_scalar_call():
    kernel = create_kernel("double x = fabsl(a * .1); return x > 0.3L ? (double)-floorl(x) : 1;")
    assert get_vectorizer_notes(kernel) == []


def generate_goto_function(rng, name):
    """Returns a function whose labels are the targets of random jumps in both directions."""
    labels = [f"label{index}" for index in range(rng.randint(1, 4))]
    lines = []
    for index, label in enumerate(labels):
        jump = f"if (x >> {rng.randint(3, 9)} & 1 && budget-- > 0) goto {rng.choice(labels)};"
        statement = rng.choice(
            [
                jump,
                f"for (int i = 0; i < 2; i++) {{ x += i; {jump} }}",
                f"switch (x & 3) {{ case 1: {jump} break; case 2: x++; }}",
                f"{jump} if (x % 7 == 0) {rng.choice(['break', 'continue', 'return x'])};",
                f"unsigned cells{index}[2] = {{x, 5}}; cells{index}[x & 1]++; x += *cells{index};"
                + jump,
            ]
        )
        lines.append(f"{label}: x = x * 2654435761u + {index}; {statement}")
    return f"""static unsigned {name}(unsigned x) {{
        for (int pass = 0, budget = 9; pass < 2; pass++) {{
            if (x & 4) goto {rng.choice(labels)};
            {" ".join(lines)}
        }}
        return x;
    }}"""


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 40))]
)
def test_backward_goto_becomes_a_loop(seed):
    rng, names = random.Random(seed), [f"jump{index}" for index in range(5)]
    declarations = " ".join(generate_goto_function(rng, name) for name in names)
    kernel = create_kernel(f"return {' ^ '.join(f'{n}(a)' for n in names)};", declarations)
    assert_matches_baseline(kernel, TABLE, BUILD)
    assert get_vectorizer_notes(kernel) == []


def test_a_pointer_selects_one_of_several_tables():
    kernel = create_kernel(
        """static const double low[] = {1, 2}, high[] = {3, 4};
        static const double *rows[] = {low, high, high + 1};
        static double scale[2] = {0.5, 0.25};
        if (a == 99) abort_unless(a);
        short own[2] = {a, *s};
        const short *chosen = a & 4 ? own : fixed;
        return rows[(unsigned)a % 3][0] * scale[a & 1] + chosen[a >> 1 & 1];""",
        "static const short fixed[] = {7, 8}; static void abort_unless(int a) { if (!a) exit(1); }",
    )
    assert_matches_baseline(kernel, TABLE, BUILD)


def test_string_and_bit_functions_are_inlined():
    kernel = create_kernel(
        """char text[50];
        strncpy(text, s, 6), text[6] = 0, strcat(text, "z");
        const char *last = strrchr(s, '1'), *part = strstr(s, "aB"), *mark = strpbrk(s, ".,");
        return (last ? last - s : -1) + 50 * (part ? part - s : -1) + 2500 * (mark ? *mark : 0)
            + 1e6 * (strlen(text) + text[5]) + 1e9 * ffs(a) + htonl(a) + isgreaterequal(a, 3.);""",
        "uint32_t htonl(uint32_t);",
    )
    assert_matches_baseline(kernel, TABLE, BUILD)
    assert get_vectorizer_notes(kernel) == []


@pytest.mark.slow
def test_a_fission_stage_reads_another_files_statics(tmp_path):
    kernel = create_multi_file_kernel(
        tmp_path,
        "int g(int); static int h(int x) { return x * x; }",
        "int first = g(a); return h(first);",
        "static int t[] = {3, 5}; int g(int x) { return t[x & 1] + x; }",
    )
    choices = {"relay": "on", "region.g": "lanes=8", "region.h": "level=O2"}
    assert run_build(kernel, TABLE, ["a", "s"], choices) == run_build(kernel, TABLE, ["a", "s"], {})


def test_an_old_style_library_that_initializes_itself_is_vectorized(tmp_path):
    kernel = create_multi_file_kernel(
        tmp_path,
        "double evaluate();",
        "return evaluate(a * 0.5, *s);",
        """static double low[] = {1, 2}, high[] = {3, 4}, offset;
        static struct series { double *terms; int count; } series[] = {{low, 2}, {high, 1}};
        double evaluate(x, key)
            int key;
            double x;
        {
            if (!offset) offset = 0.25;
            struct series *chosen = &series[key & 1];
            return x * chosen->terms[chosen->count - 1] + offset;
        }""",
    )
    assert_matches_baseline(kernel, TABLE, BUILD)
    assert len(list_fallback_notes(kernel)) == 1
