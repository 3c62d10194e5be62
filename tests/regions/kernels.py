"""Kernels with several regions, and input tables for them."""

import numpy as np
import pyarrow as pa

from iodc_spark.model.combination import create_hybrid
from iodc_spark.toolchain.kernel_builder import KernelBuilder
from tests.support import create_c_kernel, get_host

# Its mutable statics prevent vectorization, as in most code that was not written for it.
TWO_LOOPS = """
static uint32_t table[256];
static int ready;

static void fill(void) {
    for (uint32_t i = 0; i < 256; i++) table[i] = i * 2654435761u;
    ready = 1;
}
static uint32_t mix(uint32_t h, uint32_t x) { return (h >> 8) ^ table[(h ^ x) & 255]; }
static uint32_t chain(uint32_t h, int32_t n) {
    for (int32_t i = 0; i < n; i++) h = mix(h, i);
    return h;
}
uint32_t least(uint32_t x, int32_t n) {
    uint32_t best = -1;
    for (int32_t i = 0; i < 4 * n; i++) {
        uint32_t h = (x + i) * 2246822519u;
        h = (h ^ h >> 13) * 3266489917u;
        best = h < best ? h : best;
    }
    return best;
}
int64_t f(int32_t x, int32_t n) {
    if (!ready) fill();
    __asm__("");
    return (int64_t)chain(x, n) + least(x, n);
}
"""


def create_fission_combination(**regions):
    return create_hybrid({"relay": "on"}, regions)


def is_split(kernel):
    """Returns whether loop fission would put the calls of `a` and `b` in different stages."""
    builder = KernelBuilder(get_host(), kernel.spec.source, kernel.spec.layout)
    return builder.find_stage_regions(["a", "b"], 60) == {"a": "a", "b": "b"}


def create_two_loop_kernel():
    return create_c_kernel(TWO_LOOPS)


def create_two_stage_kernel():
    """Returns the same kernel with its unvectorizable code in `chain`, which allows a split."""
    setup = 'if (!ready) fill();\n    __asm__("");\n'
    head = "chain(uint32_t h, int32_t n) {\n"
    return create_c_kernel(TWO_LOOPS.replace(setup, "").replace(head, head + setup))


def create_uniform_table(row_count=20_000, iterations=400):
    return pa.table(
        {"x": np.arange(row_count, dtype=np.int32), "n": np.full(row_count, iterations, np.int32)}
    )


def create_skewed_table(row_count=40_000):
    """Returns a table in which a contiguous twentieth of the rows takes five sixths of the time."""
    iterations = np.where(np.arange(row_count) // (row_count // 20) == 13, 4000, 40).astype(
        np.int32
    )
    return create_uniform_table(row_count).set_column(1, "n", pa.array(iterations))
