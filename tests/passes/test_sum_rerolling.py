"""Long sums of similar terms become loops, with the same results."""

import random

import numpy as np
import pyarrow as pa
import pytest

import iodc_spark as iodc
from iodc_spark.codegen.passes.sum_rerolling import MIN_TERM_COUNT
from iodc_spark.codegen.simd.pipeline import translate_kernel
from iodc_spark.toolchain.kernel_builder import KernelBuilder
from tests.lanes.compare import assert_matches_baseline, get_compiler_names
from tests.support import create_c_kernel, get_host, make_list_array


def format_sum(template, term_count=MIN_TERM_COUNT):
    """Returns `term_count` copies of `template`, with a random number for each `{}`."""
    rng = random.Random(template)
    return " ".join(
        template.format(*(rng.uniform(-2, 2) for _ in range(template.count("{}"))))
        for _ in range(term_count)
    )


RBF_TERM = "+ exp(-0.5 * (pow({} - x[0], 2.0) + pow({} - x[1], 2))) * {}"
# The body of a kernel, and its number of tables.
CASES = {
    "radial basis": (f"return 0.25 {format_sum(RBF_TERM)};", 1),
    "too few terms": (f"return 0.25 {format_sum(RBF_TERM, MIN_TERM_COUNT - 1)};", 0),
    "two runs": (
        f"return sin(x[1]) {format_sum(RBF_TERM)} + log(x[0]) {format_sum('- {} / x[1]')} - 1;",
        2,
    ),
    "float": (f"float y = x[0]; return tanhf(y {format_sum('+ expf({}f * y) * {}f')});", 1),
    "shared variable": (
        f"double y = cos(x[0]), total = y {format_sum('+ pow(y + {}, 3.0)')}; return total * y;",
        1,
    ),
    "in a divergent loop": (
        f"double y = 0; for (int i = 0; i < x[0]; i++) y = y / 9 {format_sum('+ cos(y + {})')};"
        " return y;",
        1,
    ),
    "identical terms": (f"return x[1] {format_sum('+ sin(x[0])')};", 0),
    "operand changes before the sum": (
        "double y = x[0];"
        + "".join(f"double t{n} = exp(y * 0.{n}1); y = -y;" for n in range(MIN_TERM_COUNT))
        + f"return y {' '.join(f'+ t{n}' for n in range(MIN_TERM_COUNT))};",
        0,
    ),
}


def format_function(name, body):
    return f"double {name}(const double *x) {{ {body} }}\n"


def translate_body(body):
    spec = create_c_kernel(format_function("f", body)).spec
    builder = KernelBuilder(get_host(), spec.source, spec.layout)
    files = builder.preprocess_units(get_host().baseline_compiler, {}, (), 60)
    return translate_kernel(files, spec.layout, {}, lane_count=8, is_gcc=False)[0]


@pytest.mark.parametrize("name", CASES)
def test_each_run_of_similar_terms_gets_a_table(name):
    body, table_count = CASES[name]
    assert translate_body(body).count("static const double literals_") == table_count


@pytest.mark.slow
def test_sum_may_be_longer_than_the_recursion_limit():
    assert (
        translate_body(f"return 0 {format_sum('+ exp({} * x[0])', 1100)};").count("libm_exp") == 1
    )


def test_results_match_baseline():
    helpers = "".join(format_function(f"f{n}", body) for n, (body, _) in enumerate(CASES.values()))
    stores = "".join(f"out[{n}] = f{n}(x);" for n in range(len(CASES)))
    kernel = create_c_kernel(f"{helpers} void f(const double *x, double *out) {{ {stores} }}")
    table = pa.table({"x": make_list_array(np.random.default_rng(0).normal(size=(203, 2)) * 2)})
    build = {"compiler": get_compiler_names()[0], "target": "native", "lanes": "8"}
    assert_matches_baseline(kernel.bind(out=iodc.Out(len(CASES))), table, build)
