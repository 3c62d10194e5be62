"""The vectorizer's optimizations keep the baseline's bits, at their guards' limits too."""

import numpy as np
import pyarrow as pa
import pytest

import iodc_spark as iodc
from iodc_spark.codegen.simd.pipeline import translate_kernel
from iodc_spark.toolchain.kernel_builder import KernelBuilder
from tests.lanes import harness
from tests.lanes.compare import assert_matches_baseline, get_compiler_names
from tests.lanes.recurrences import RecurrenceCorpus
from tests.support import create_c_kernel, get_host

BUILD = {"compiler": get_compiler_names()[0], "target": "native", "lanes": "16"}
NARROW_BUILD = BUILD | {"lanes:narrow": "on"}
SEED = 6
RNG = np.random.default_rng(0)


def translate_to_c(kernel, is_narrow=False, specialization=None):
    builder = KernelBuilder(get_host(), kernel.spec.source, kernel.spec.layout)
    files = builder.preprocess_units(get_host().baseline_compiler, {}, (), 60)
    return translate_kernel(files, kernel.spec.layout, specialization or {}, 16, False, is_narrow)[
        0
    ]


def test_random_recurrences_match_the_baseline_without_fallback():
    verdicts = harness.check_batch(RecurrenceCorpus(), seeds := range(SEED, SEED + 3))
    assert verdicts == [harness.ProgramVerdict(seed, harness.IN_LANES) for seed in seeds]


@pytest.mark.parametrize("c_type", ["int32_t", "uint64_t"])
def test_a_value_that_is_not_small_takes_the_scalar_fallback(c_type):
    kernel = create_c_kernel(f"""
        int64_t f(int32_t start, int32_t row, const int32_t *steps) {{
            {c_type} sums[4] = {{start}};
            for (int j = 1; j < 4; j++) sums[j] = sums[j - 1] + steps[row * 4 + j];
            return sums[3] < sums[row & 1] ? -(int64_t)sums[3] : (int64_t)sums[3];
        }}""")
    steps = np.repeat(np.array([0, 1, -1, 16383, -16384], np.int32), 4)
    starts = [0, 16380, 16383, 16384, -1, -16384, -16385, 32768, 65536, 2**31 - 1]
    # Each pair fills a group, so that no other record causes its fallback.
    columns = {"start": np.repeat(starts, 5 * 16), "row": np.tile(np.repeat(range(5), 16), 10)}
    table = pa.table({name: values.astype(np.int32) for name, values in columns.items()})
    kernel = kernel.bind(steps=steps)
    assert "_lookup_planes" in translate_to_c(kernel, is_narrow=True)
    assert_matches_baseline(kernel, table, NARROW_BUILD)


def test_an_array_of_hashes_is_not_narrowed():
    kernel = create_c_kernel("""
        uint32_t f(uint32_t x) {
            uint32_t words[8] = {x};
            for (int j = 1; j < 8; j++) words[j] = words[j - 1] + (words[j - 1] ^ x << 7);
            return words[x & 7];
        }""")
    assert translate_to_c(kernel, is_narrow=True) == translate_to_c(kernel)


def test_modular_products_are_exact_for_extreme_operands():
    kernel = create_c_kernel("""
        uint64_t f(uint32_t x, const uint64_t *values, int64_t values_len) {
            uint64_t hash = 0;
            for (int a = 0; a < values_len; a++)
                for (int d = 1; d < values_len; d++) {
                    uint64_t b = values[(a + d) % values_len];
                    hash = hash * 31 + (values[a] * x + b) % values[d];
                    hash = hash * 31 + (values[a] * x + (uint8_t)~x) % values[d];
                    hash = hash * 31 + ((int64_t)values[a] * (int32_t)x) % (int64_t)values[d];
                }
            return hash;
        }""")
    edges = [0, 1, 2, 255, 256, 2**31 - 2, 2**31 - 1, 2**31, 2**31 + 1, 2**32 - 1]
    kernel = kernel.bind(values=np.array([*edges, 2**32, *RNG.integers(1, 2**31, 30)], np.uint64))
    column = np.array([*edges, *RNG.integers(0, 2**32, 500), *range(99)], np.uint32)
    assert translate_to_c(kernel).count("iodc_multiply_modulo") == 3
    assert_matches_baseline(kernel, pa.table({"x": column}), BUILD)


def test_deferred_records_have_their_results():
    kernel = create_c_kernel("""
        #include <iodc.h>
        int32_t f(uint32_t x) {
            if (x % 7 == 3) iodc_null();
            uint32_t divisor = 2;
            while (divisor * divisor <= x && x % divisor) divisor++;
            return divisor;
        }""")
    assert "IODC_DEFERS_ROWS" in translate_to_c(kernel)
    assert_matches_baseline(kernel, pa.table({"x": RNG.integers(0, 10**6, 4500, np.uint32)}), BUILD)


def test_rows_are_sorted_by_the_column_that_decides_a_branch():
    kernel = create_c_kernel("""
        double f(int32_t a, double x, const double *edges, int64_t edges_len) {
            double sum = 0;
            for (int pass = 0; pass < 2; pass++)
                for (int i = 1; i < edges_len; i++) {
                    if ((edges[i] > x) != (edges[i - 1] >= x))
                        for (int j = 0; j < 3; j++) sum += a * edges[i];
                    if (!(x < edges[i]) && x <= edges[i - 1])
                        for (int j = 0; j < 3; j++) sum += i;
                }
            return sum;
        }""").bind(edges=np.array([*RNG.normal(size=20), np.inf, 0, np.nan, -np.inf, 1]))
    keys = RNG.normal(size=4500).round(2)
    keys[RNG.integers(0, 2048, 60)] = RNG.choice([np.nan, np.inf, -np.inf, 1e300], 60)
    assert "IODC_SORT_KEY double" in translate_to_c(kernel)
    assert_matches_baseline(kernel, pa.table({"a": np.arange(4500, dtype="i4"), "x": keys}), BUILD)


def create_outer_product(first_index="h", second_index="20 + h * 16 + i", first_sum="0"):
    """Returns a reduce with two loops that update its state. The second starts with a sum."""
    return create_c_kernel(f"""
        void f(float scale, const float *x, float *state) {{
            float squares[20], sum = 1;
            for (int h = 0; h < 20; h++) squares[h] = x[h] * x[h];
            if (scale < -1) return;
            for (int h = 0; h < 20; h++) state[{first_index}] += squares[h] * scale;
            for (int h = 1; h < 20; h++) {{
                sum = {first_sum};
                for (int i = 0; i < 3; i++) sum += x[h - 1] * squares[i];
                for (int i = 0; i < 16; i++) state[{second_index}] += sum * x[i] + scale;
            }}
        }}""").bind(state=iodc.State(340))


def test_a_split_and_jammed_epilogue_keeps_the_order_of_its_sums():
    kernel, rows = create_outer_product(), RNG.normal(size=(203, 20)).astype("f4")
    text = translate_to_c(kernel, specialization={"state": 340})
    assert "iodc_run_jammed_epilogue" in text
    assert "hoisted" in text
    table = pa.table({"scale": RNG.normal(size=203).astype("f4"), "x": list(rows)})
    for groups in (None, np.arange(203) % 3):
        assert_matches_baseline(kernel, table, BUILD | {"specialise": "on"}, groups=groups)


@pytest.mark.parametrize(
    ("variant", "absent_text"),
    [
        ({"first_index": "h + 17"}, "jammed"),
        ({"second_index": "20 + h * 15 + i"}, "jammed"),
        ({"second_index": "20 + i"}, "jammed"),
        ({"first_index": "h * (scale > 0)"}, "jammed"),
        ({"first_sum": "sum / 2"}, "hoisted"),
        ({"first_sum": "state[h]"}, "hoisted"),
    ],
)
def test_a_dependence_prevents_reordering_in_the_epilogue(variant, absent_text):
    kernel = create_outer_product(**variant)
    assert absent_text not in translate_to_c(kernel, specialization={"state": 340})


@pytest.mark.parametrize("is_narrow", [False, True])
def test_bit_tests_read_narrow_words(is_narrow):
    kernel = create_c_kernel("""
        uint32_t f(int64_t x) {
            uint64_t bits = ~x;
            uint32_t hash = 0;
            for (int i = 0; i < 64; i++) {
                hash = hash * 3 + (x >> (63 - i) & 1);
                if (bits & (1ull << i)) hash ^= i;
            }
            return hash;
        }""")
    assert translate_to_c(kernel, is_narrow).count("char words_") == 2
    table = pa.table({"x": RNG.integers(-(2**63), 2**63, 100)})
    assert_matches_baseline(kernel, table, NARROW_BUILD if is_narrow else BUILD)
