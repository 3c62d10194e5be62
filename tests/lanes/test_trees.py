"""Decision trees as tables, compared with the baseline on seeded random ensembles."""

import random

import numpy as np
import pyarrow as pa
import pytest

import iodc_spark as iodc
from iodc_spark.codegen.errors import VectorizationError
from iodc_spark.codegen.trees import may_have_trees
from iodc_spark.codegen.trees.c_conditions import parse_literal
from iodc_spark.codegen.trees.c_runs import RunFinder
from tests.lanes.compare import assert_matches_baseline, get_compiler_names
from tests.support import create_c_kernel, make_list_array, run_build

FEATURE_COUNT = 5
THRESHOLDS = ["0", "-0.0", "0.0", "1", "-2", "0.1", "0.1f", "(float)0.3", "-1.5", "1e-45", "2.5e3"]
EDGE_VALUES = [0.0, -0.0, 1, -2, 0.1, 0.3, -1.5, 1e-45, 2500, np.nan, np.inf, -np.inf]
TABLES = {"trees": "tables", "target": "generic"}


def generate_comparison(rng, operand):
    threshold = rng.choice(THRESHOLDS) if rng.random() < 0.4 else repr(rng.gauss(0, 1))
    operator = rng.choice(["<", "<=", ">", ">="])
    return rng.choice(
        [f"{operand} {operator} {threshold}"] * 4
        + [f"({operand}) {operator} ({threshold})", f"{threshold} {operator} {operand}"]
        + [f"!({operand} {operator} {threshold})", f"(float){operand} {operator} {threshold}"]
    )


def generate_plain_condition(rng):
    operand = f"x[{rng.randrange(FEATURE_COUNT)}]"
    comparison = generate_comparison(rng, operand)
    others = [f"isnan({operand}) || {comparison}", f"{operand} == 1", f"{comparison} && x[0] < 1"]
    return rng.choice([comparison] * 12 + others)


def generate_entry_condition(rng):
    entry = f"entries[{rng.randrange(FEATURE_COUNT)}]"
    guard = rng.choice([f"({entry}.missing != -1) &&", f"!({entry}.missing != -1) ||"])
    return f"__builtin_expect(!!({guard} ({generate_comparison(rng, f'{entry}.value')})), 1)"


def generate_tree(rng, generate_condition, generate_leaf, depth, omits_else=False):
    """Returns C for a tree. Its depth is at least 2, and at most `depth`."""

    def generate_node(level):
        if level == depth or (level > 1 and rng.random() < 0.25):
            return generate_leaf()
        condition, first, second = generate_condition(rng), *map(generate_node, [level + 1] * 2)
        forms = ["if ({}) {{\n{}\n}} else {{\n{}\n}}", "if ({}) {{ {} }} else {}"]
        if omits_else:
            forms[1] = "if ({}) {{ {} }} {}"
        return rng.choice(forms).format(
            condition, first, f"{{{second}}}" * ("memcpy" in second) or second
        )

    return generate_node(0)


def generate_source(rng, element):
    """Returns a kernel with an ensemble in each style that exporters use."""

    def generate_value():
        return rng.choice([repr(rng.gauss(0, 1) * 10 ** rng.randint(-3, 3))] * 8 + ["0", "-0.0"])

    def generate_trees(count, generate_condition, format_leaf, depth=4, **options):
        return [
            generate_tree(rng, generate_condition, lambda i=i: format_leaf(i), depth, **options)
            for i in range(count)
        ]

    plain = generate_plain_condition
    scalars = generate_trees(9, plain, lambda i: f"v{i} = {generate_value()};")
    vectors = generate_trees(
        3, plain, lambda i: f"memcpy(w{i}, (double[]){{{rng.random()}, 1.0}}, 2 * sizeof(double));"
    )
    votes = generate_trees(3, plain, lambda _: f"return {rng.randrange(2)};", omits_else=True)
    sums = generate_trees(4, generate_entry_condition, lambda _: f"sum[0] += {generate_value()};")
    deep = generate_trees(1, plain, lambda _: f"sum[0] -= {generate_value()};", depth=13)
    return f"""
    #include <string.h>
    union entry {{ int missing; float value; }};
    static void add(double *a, double *b, int n) {{ for (int i = 0; i < n; ++i) a[i] += b[i]; }}
    {"".join(f"static int vote{i}(const {element} *x) {{ {t} }}" for i, t in enumerate(votes))}
    static void accumulate(union entry *entries, float *sum) {{ {" ".join(sums)} }}
    static void subtract(const {element} *x, float *sum) {{ {deep[0]} }}
    static double add_scalars(const {element} *x) {{
        {"".join(f"double v{i}; {tree}" for i, tree in enumerate(scalars))}
        return {" + ".join(f"v{i}" for i in range(len(scalars)))};
    }}
    void f(const {element} *x, double *out) {{
        double w0[2], w1[2], w2[2];
        {vectors[0]} {vectors[1]} add(w0, w1, 2); {vectors[2]} add(w0, w2, 2);
        int vote;
        {"".join(f"vote = vote{i}(x); out[vote] += {i + 1};" for i in range(len(votes)))}
        union entry entries[{FEATURE_COUNT}];
        for (int i = 0; i < {FEATURE_COUNT}; i++)
            if (x[i] == 1) entries[i].missing = -1; else entries[i].value = x[i];
        float sum[1] = {{0}};
        accumulate(entries, sum);
        subtract(x, sum);
        out[2] = sum[0], out[3] = w0[0], out[4] = add_scalars(x);
    }}"""


def create_table(seed, dtype=np.float64, row_count=1000):
    """Returns normal features, mixed with the thresholds and their neighbors in both precisions."""
    rng = np.random.default_rng(seed)
    edges = [np.array(EDGE_VALUES, each) for each in (np.float32, np.float64)]
    edges += [np.nextafter(each, each.dtype.type(to)) for each in edges for to in (-9999, 9999)]
    values = rng.standard_normal((row_count, FEATURE_COUNT))
    is_edge = rng.random(values.shape) < 0.4
    values[is_edge] = rng.choice(np.concat(edges), is_edge.sum())
    return pa.table({"x": make_list_array(values.astype(dtype))})


def count_trees_by_run(source):
    return [len(run.trees) for run in RunFinder(f"\n{source}").find_runs()]


def format_chain(leaf, operand="x[{}]"):
    """Returns a tree of 8 splits, with `leaf` formatted for each leaf."""
    tests = (f"if ({operand.format(i % 3)} < {i - 3}.5) {leaf.format(i)} else" for i in range(8))
    return f"{' '.join(tests)} {leaf.format(8)}"


@pytest.mark.parametrize(
    "seed", [4, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(5, 21))]
)
def test_random_ensembles_match_baseline(seed, monkeypatch):
    monkeypatch.setenv("IODC_COMPILE_TIMEOUT", "200")
    rng = random.Random(seed)
    element, dtype = [("double", np.float64), ("float", np.float32)][seed % 2]
    source = generate_source(rng, element)
    assert count_trees_by_run(source.replace("isnan", "__builtin_isnan")) == [4, 1, 9, 6]
    compilers = get_compiler_names()
    lanes = {
        "compiler": compilers[seed // 2 % len(compilers)],
        "lanes": ["64", "16", "8", "8", "32", "16"][seed % 6],
        "target": "generic" if seed % 5 == 0 else "native",
    }
    scalar = {"compiler": compilers[(seed // 2 + 1) % len(compilers)]}
    kernel = create_c_kernel(source).bind(out=iodc.Out(5))
    assert_matches_baseline(kernel, create_table(seed, dtype), TABLES | scalar, TABLES | lanes)


@pytest.mark.parametrize(
    ("separator", "expected"),
    [
        ("double t = s * 2; out[1] = t;", [2]),
        ("for (int i = 0; i < 2; i++) s++;", [1, 1]),
        ("update();", [1, 1]),
        ("s = update();", [1, 1]),
        ("global = 1;", [1, 1]),
        ("y = 1;", [1, 1]),
        ("next: ;", [1, 1]),
        ("x++;", []),
        ("update(&x);", []),
    ],
)
def test_run_ends_at_statement_that_may_change_a_feature(separator, expected):
    first, second = (format_chain("s += {}.5;", operand) for operand in ("x[{}]", "y"))
    second = second.replace("y < 1.5", "x[0] < 1.5")
    body = f"double s = 0, y = out[0]; {first} {separator} {second}"
    assert count_trees_by_run(f"void f(double *x, double *out) {{ {body} }}") == expected


@pytest.mark.parametrize(
    "tree",
    [
        format_chain("s = {};", "next(x)"),
        format_chain("s = {};", "x[i++]"),
        format_chain("s = {};", "global"),
        format_chain("s = {};", "i / x[0]"),
        format_chain("s = i / {};"),
        format_chain("{{ static int n = {}; s = n++; }}"),
        format_chain("s = ({});").replace("(8)", "(0.5)"),
    ],
)
def test_unsupported_tree_stays_code(tree):
    assert not count_trees_by_run(f"void f(double *x) {{ double s; int i = 0; {tree} }}")


def test_float_literal_is_rounded_once():
    assert parse_literal("1.00000005960464477539062500001f") == 1 + 2**-23
    assert parse_literal("1.000000059604644775390625f") == 1


def test_only_nested_comparisons_add_search_parameter():
    tree = generate_tree(random.Random(0), generate_entry_condition, lambda: "s += 1;", 5)
    assert may_have_trees([tree.encode()])
    assert not may_have_trees([b"if (i < 3) a++; if (p->n) { if (j) b++; }" * 20])


def test_leaf_that_writes_a_feature_runs_on_baseline():
    rng = random.Random(0)
    tree = generate_tree(rng, generate_plain_condition, lambda: f"sum[0] += {rng.random()};", 5)
    kernel = create_c_kernel(
        f"""static void update(const double *x, double *sum) {{ {tree} {tree} }}
        double f(const double *x) {{
            double copy[5] = {{x[0], x[1], x[2], x[3], x[4]}};
            update(copy, copy);
            return copy[0];
        }}"""
    )
    table = create_table(0)
    with pytest.raises(AssertionError, match="trap"):
        run_build(kernel, table, ["x"], TABLES)
    with pytest.raises(VectorizationError, match="may write to the features"):
        run_build(kernel, table, ["x"], TABLES | {"lanes": "8"})


def test_sum_of_more_terms_than_the_recursion_limit_is_vectorized():
    declarations = "".join(f"double v{index} = x / {index + 1};" for index in range(8))
    total = " + ".join(f"v{index % 8}" for index in range(1200))
    kernel = create_c_kernel(f"double f(double x) {{ {declarations} return 0.5 * ({total}); }}")
    table = pa.table({"x": np.arange(40.0)})
    results = run_build(kernel, table, ["x"], {"lanes": "8", "level": "O1"})
    assert results.equals(run_build(kernel, table, ["x"], {}))
