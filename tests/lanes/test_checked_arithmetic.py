"""The overflow builtins, and conversions of 64-bit integers, give the scalar build's results."""

import itertools

import pyarrow as pa

import iodc_spark as iodc
from tests.lanes.compare import assert_matches_baseline, get_vectorizer_notes
from tests.lanes.kernels import BUILDS
from tests.support import create_c_kernel

VALUES = [
    sign * (2**bits + offset)
    for bits in (0, 7, 16, 31, 32, 53, 62)
    for offset in (-1, 0, 1)
    for sign in (1, -1)
] + [2**63 - 1, -(2**63), 3037000500]
# The types of both operands and of the result.
TYPES = [
    "int64_t int64_t int64_t",
    "uint64_t uint64_t uint64_t",
    "int32_t int32_t int32_t",
    "uint32_t int64_t uint32_t",
    "int32_t uint64_t int64_t",
    "int32_t int32_t uint64_t",
    "int8_t uint16_t int8_t",
]


def test_overflow_builtins_match_the_baseline():
    statements = [
        f"{{ {result} r; h = h * 31 + __builtin_{name}_overflow(({left})a, ({right})b, &r);"
        " h = h * 31 + r; }"
        for left, right, result in map(str.split, TYPES)
        for name in ("add", "sub", "mul")
    ]
    kernel = create_c_kernel(f"""
        void f(int64_t a, int64_t b, uint64_t *hash, double *real) {{
            uint64_t h = 0;
            {"\n".join(statements)}
            int narrow;
            h += __builtin_smul_overflow(a, b, &narrow);
            *hash = h * 31 + narrow;
            *real = b & 1 ? (double)a : b & 2 ? (double)(uint64_t)a : (double)(uint32_t)a;
        }}""").bind(hash=iodc.Out(), real=iodc.Out())
    left, right = zip(*itertools.product(VALUES, repeat=2), strict=True)
    assert get_vectorizer_notes(kernel) == []
    assert_matches_baseline(kernel, pa.table({"a": left, "b": right}), BUILDS[0] | {"lanes": "8"})
