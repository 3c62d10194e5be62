"""The kernels that the safety measurements run."""

from pathlib import Path

import numpy as np

import iodc_spark as iodc

# A chain of dependent multiplications, which no compiler may shorten or run in lanes.
_CHAIN_SOURCE = """
#include <stdint.h>
int64_t chain(int64_t x, int64_t steps) {
    uint64_t s = x;
    for (int64_t i = 0; i < steps; i++) { s *= s | 1; __asm__ volatile("" : "+r"(s)); }
    return s >> 40;
}
"""
# Reads a table that fits in the shared cache, unless a co-running process evicts it.
_LOOKUPS_SOURCE = """
#include <stdint.h>
int64_t lookups(int64_t x, const uint32_t *table, int64_t table_len) {
    uint32_t at = x & (table_len - 1);
    for (int i = 0; i < STEPS; i++) at = table[(at + i) & (table_len - 1)];
    return x + (at == UINT32_MAX - PAD);
}
"""
_JOBS_DIRECTORY = Path(__file__).parents[2] / "jobs"


def create_chain_kernel(steps=10_000) -> iodc.Kernel:
    """Returns a kernel that tuning cannot speed up."""
    return iodc.kernel(source=_CHAIN_SOURCE, function="chain").bind(steps=steps)


def create_lookup_kernel() -> iodc.Kernel:
    """Returns a memory-bound kernel with two tunables of known effect.

    `PAD=2` gives a different binary of the same speed, and `STEPS=100` one that is 10% faster.
    """
    table = np.random.default_rng(0).integers(1 << 20, size=1 << 20, dtype=np.uint32)
    tunables = {"PAD": [1, 2], "STEPS": [110, 100]}
    return iodc.kernel(source=_LOOKUPS_SOURCE, function="lookups", tunables=tunables).bind(
        table=table
    )


def create_flow_shop_kernel() -> iodc.Kernel:
    times = np.random.default_rng(0).integers(1, 100, (20, 10), dtype=np.int32)
    return iodc.kernel(_JOBS_DIRECTORY / "pfsp.c", "neh").bind(times=times, machines=10)


def create_forest_kernel(tree_count=50, depth=5, feature_count=16) -> iodc.Kernel:
    """Returns a kernel that is slow to compile in lanes.

    It has decision trees as nested `if`s, as model exporters write them.
    """
    rng = np.random.default_rng(0)

    def generate_node(level):
        if level == depth:
            return f"return {rng.normal():.5f}f;"
        condition = f"x[{rng.integers(feature_count)}] < {rng.uniform(0.2, 0.8):.5f}f"
        left, right = generate_node(level + 1), generate_node(level + 1)
        return f"if ({condition}) {{\n{left}\n}} else {{\n{right}\n}}"

    names = [f"tree{index}" for index in range(tree_count)]
    trees = [f"static float {name}(const float *x) {{\n{generate_node(0)}\n}}" for name in names]
    total = " + ".join(f"{name}(x)" for name in names)
    body = f"return x_len < {feature_count} ? 0 : {total};"
    entry = f"float predict(const float *x, int x_len) {{ {body} }}"
    return iodc.kernel(source="\n".join([*trees, entry]), function="predict")
