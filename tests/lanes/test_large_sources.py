"""Large tables are referenced or copied as text, and never expanded."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from iodc_spark.codegen import simd
from iodc_spark.codegen.errors import VectorizationError
from tests.lanes.compare import assert_matches_baseline, get_vectorizer_notes
from tests.lanes.kernels import BUILDS
from tests.support import create_c_kernel

SOURCES = {
    "zeros": "double f(int a) { static unsigned char lut[1 << 24]; return lut[a]; }",
    "global": "const float t[] = {NUMBERS}; double f(int a) { return t[a]; }",
    "static": "double f(int a) { static const float t[] = {NUMBERS}; return t[a]; }",
    "string": 'double f(int a) { static const char t[] = "STRING"; return t[a]; }',
}


@pytest.mark.parametrize("name", SOURCES)
def test_memory_is_a_small_multiple_of_the_source(name):
    layout = create_c_kernel("double f(int a) { return a; }").spec.layout
    numbers = ", ".join(f"{index}.5f" for index in range(100_000))
    text = SOURCES[name].replace("NUMBERS", numbers).replace("STRING", "acgt" * 20_000)
    choices = {"compiler": "gcc", "lanes": "16"}
    # Loads lazy imports.
    simd.vectorize_kernel(["double f(int a) { return a; }"], layout, {}, choices)
    tracemalloc.start()
    try:
        simd.vectorize_kernel([text], layout, {}, choices)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 20 * len(text) + 2**24


def test_tables_that_stay_text_keep_their_values_and_lengths():
    # The leading zeros make the text long, while the arrays stay quick to compile.
    flat = ",\n".join(f"{index * 7 - 90:#050x}" for index in range(101))
    rows = "".join(f"{{{index % 100}, -{index}e-1}},\n" for index in range(500))
    kernel = create_c_kernel(f"""
        typedef struct {{ char tag; double value; }} pair;
        static const short matrix[][3] = {{{flat},}};
        static const pair pairs[] = {{{rows}}}, elided[] = {{{flat}}};
        #define LAST(array, back) array[sizeof array / sizeof *array - 1 - (back)]
        double f(int32_t a) {{
            static const pair own[] = {{{rows}}};
            static const char text[] = "{"acgt" * 100}" "\\0" "7";
            struct {{ int first, rest[101]; }} nested = {{a, .rest = {{{flat}}}}};
            int local[] = {{{flat}}};
            local[a] += LAST(nested.rest, a);
            return LAST(matrix, a)[1] + LAST(pairs, a).value + LAST(elided, a).tag
                + LAST(own, a).value * LAST(own, a).tag + LAST(text, a) + local[7] + LAST(local, a);
        }}""")
    assert get_vectorizer_notes(kernel) == []
    assert_matches_baseline(kernel, pa.table({"a": np.arange(32, dtype=np.int32)}), BUILDS[0])


def test_line_numbers_after_a_large_table_are_correct():
    numbers = "1000,\n" * 1000 + "\n" * 50 + "1000,\n" * 10
    kernel = create_c_kernel(
        f"double f(int a) {{ const int t[] = {{\n{numbers}}};\nreturn t[a] + 'ab'; }}"
    )
    with pytest.raises(VectorizationError, match=":1063: "):
        get_vectorizer_notes(kernel)
