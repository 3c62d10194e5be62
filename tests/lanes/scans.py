"""Generates random kernels on scalar columns, whose rows the vectorizer sorts and defers.

Each scans a table for the entries that its inputs match, and then runs a data-dependent loop.
"""

import random
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

import iodc_spark as iodc
from tests.lanes.corpora import Corpus

_PARAMETERS = "double x, float y, int32_t a, uint64_t b, const double *reals, const int32_t *ints"
_ROW_COUNT, _TABLE_LENGTH = 2300, 24
_SPECIAL_REALS = [np.nan, np.inf, -np.inf, 0.0, -0.0]


def _generate_condition(rng, keys, depth):
    if not depth:
        key, index = rng.choice(keys), rng.choice(["i", "i - 1"])
        entry = {"x": "reals[%s]", "y": "(float)reals[%s]"}.get(key, "ints[%s]") % index
        left, right = rng.sample([key, entry], 2)
        return f"({left} {rng.choice(['<', '<=', '>', '>='] * 3 + ['==', '!='])} {right})"
    left, right = (_generate_condition(rng, keys, rng.randrange(depth)) for _ in range(2))
    op = rng.choice(["&", "&&", "|", "||", "^", "!=", "=="])
    return f"{rng.choice(['', '!'])}({left} {op} {rng.choice([right] * 5 + ['(i > 9)'])})"


def _generate_function(seed):
    rng = random.Random(seed)
    keys = rng.sample("xyab", rng.choice([1, 1, 2]))
    exit_statement = rng.choice(["", "", "break;", "continue;", "return hash;", "a++; x /= 2;"])
    else_branch = rng.choice(["", "else count++;", "else { count = i; hash ^= 5; }"])
    return f"""
        static uint64_t part_{seed}({_PARAMETERS}) {{
            uint64_t hash = 0;
            int count = 0;
            for (int pass = 0; pass < {rng.choice(["2", "(a & 3)"])}; pass++)
                for (int i = 1; i < {_TABLE_LENGTH}; i++) {{
                    if ({_generate_condition(rng, keys, rng.randrange(3))}) {{
                        for (int j = 0; j < 2; j++) hash = hash * 31 + i;
                        {exit_statement}
                    }} {else_branch}
                    hash += count;
                }}
            while (count < 300 && (hash * 0x9e3779b97f4a7c15u >> 61 || count > 40 - a)) {{
                hash += count++ < 9;
            }}
            return hash * 31 + count;
        }}"""


@dataclass(frozen=True)
class ScanCorpus(Corpus):
    """Random scans, keyed by seed."""

    batch_size: int = 4
    name = "scans"

    def may_be_refused(self, key):
        return False

    def generate_source(self, keys):
        calls = (f"out[{i}] = part_{seed}(x, y, a, b, reals, ints);" for i, seed in enumerate(keys))
        entry = f"void run_programs({_PARAMETERS}, uint64_t *out) {{ {' '.join(calls)} }}\n"
        return "\n".join(["#include <stdint.h>", *map(_generate_function, keys), entry]).encode()

    def create_case(self, keys, directory):
        rng = np.random.default_rng(self.get_batch_index(keys[0]))

        def draw_reals(count, special_count):
            values = rng.normal(size=count).round(1)
            values[rng.integers(0, count, special_count)] = rng.choice(
                _SPECIAL_REALS, special_count
            )
            return values

        kernel = self.create_kernel(keys, directory).bind(
            reals=draw_reals(_TABLE_LENGTH, 4),
            ints=rng.integers(-20, 20, _TABLE_LENGTH, np.int32),
            out=iodc.Out(len(keys)),
        )
        # The columns are correlated, so that the lanes are close in all of them after a sort.
        x = draw_reals(_ROW_COUNT, 20)
        integers = (np.nan_to_num(x, posinf=3, neginf=-3) * 7).astype(np.int32)
        columns = {"x": x, "y": x.astype("f4"), "a": integers, "b": integers.astype(np.uint64)}
        return kernel, pa.table(columns), None
