"""Generates random loop nests of the kinds that the vectorizer's optimizations transform.

They are dynamic programs on local arrays, with table lookups, modular products and bit tests.
"""

import random
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

import iodc_spark as iodc
from tests.lanes.corpora import Corpus

_PARAMETERS = (
    "int32_t a, const uint8_t *v, int64_t v_len, const int32_t *table, const int64_t *wide_table,"
    " int32_t n, uint64_t modulus"
)
_ARGUMENTS = "a, v, v_len, table, wide_table, n, modulus"
_PRELUDE = """\
#include <stdint.h>
#define MIN(x, y) ((x) < (y) ? (x) : (y))
#define MAX(x, y) ((x) > (y) ? (x) : (y))
"""
_ROW_COUNT, _TABLE_LENGTH = 330, 2000
# On either side of the bounds of a small integer, and of those of 16 bits.
_EDGE_VALUES = [16370, 16383, 16384, -16384, -16385, 32767, -32768, 49152, 65536, 65539, 2**31 - 1]
_MODULI = [1, 3, 65537, 1000000007, 2**31 - 1, 2**31, 2**31 + 11, 2**61 - 1]


class _RecurrenceGenerator:
    """Generates one function. Unless `may_overflow`, its array elements stay small."""

    def __init__(self, seed, may_overflow):
        self.rng, self.may_overflow = random.Random(seed), may_overflow
        self.c_type = self.choose_one("int", "int", "int64_t", "uint32_t", "uint64_t")
        self.may_be_negative = may_overflow or self.c_type[0] == "i"

    def choose_one(self, *options):
        return self.rng.choice(options)

    def generate_cost(self):
        table, row_mask = self.choose_one("table", "wide_table"), self.choose_one(7, 31, 63, 255)
        row = f"(v[i] & {row_mask})"
        costs = [
            "1",
            "n",
            "j",
            "(v[i] == j ? 0 : 2)",
            "(v[i] > table[j])",
            f"{table}[{row} * {self.choose_one(3, 7)} + j]",
            f"{table}[j * 40 + {row}]",
            f"({self.choose_one('bits >> (j * 3) & 1', 'bits & (1ull << (j + 20))')} ? 3 : 1)",
        ]
        return self.choose_one(*costs, *["a", "v[i] * 70"] * self.may_overflow)

    def generate_candidate(self):
        def choose_cell():
            return self.choose_one("row[j - 1]", "row[j - 1]", "above[j]", "above[j - 1]", "last")

        op = self.choose_one("+", "-") if self.may_be_negative else "+"
        is_doubling = self.may_overflow and self.rng.random() < 0.1
        return f"{choose_cell()} {op} {choose_cell() if is_doubling else self.generate_cost()}"

    def generate_inner_body(self):
        lines = [f"{self.c_type} cell = {self.generate_candidate()};"]
        for _ in range(self.rng.randint(1, 3)):
            lines += self.choose_one(
                [f"other = {self.generate_candidate()};", "cell = MIN(cell, other);"],
                [f"other = {self.generate_candidate()};", "if (other > cell) cell = other;"],
                ["if (row[j - 1] < cell) cell = row[j - 1];"],
                ["cell = MAX(cell, 0);"],
                ["last = above[j];"],
            )
        lines.append("row[j] = cell;")
        return lines + self.choose_one(
            [],
            ["best = MAX(best, row[j]);"],
            ["if (cell > best) { best = cell; hash += j; }"],
            ["if (cell > 40) row[j] = 7;"],
            ["if (cell % 16 == 3) break;"],
            ["hash += table[cell & 63];"],
        )

    def generate_hash_update(self):
        multiplier = self.choose_one("31", "(uint32_t)table[i]", "4294967295u", "modulus", "n")
        modulus = self.choose_one("modulus", *(f"{value}ull" for value in _MODULI))
        return self.choose_one(
            f"hash += ((uint64_t){multiplier} * (uint32_t)bits + 4294967295u - i) % {modulus};",
            f"hash += ((uint64_t){multiplier} * (uint32_t)bits + (uint32_t)~i) % {modulus};",
            f"hash = (hash * {multiplier} + v[i]) % {modulus};",
            f"hash += (int64_t)a * (int64_t){multiplier} % (int64_t){modulus};",
            f"hash += (i - 3 + (int64_t){multiplier} * (uint32_t)bits) % (int64_t){modulus};",
        )

    def generate_function(self, name):
        c_type, width = self.c_type, self.choose_one("12", "n", "(a & 7) + 1")
        rows, next_row = self.choose_one(
            ("*row = first, *above = first", ""),
            (
                "*row = first, *above = second",
                "for (int j = 0; j <= width; j++) above[j] = row[j];",
            ),
            ("*row = first, *above = second", f"{c_type} *old = row; row = above; above = old;"),
        )
        lines = [
            f"static uint64_t {name}({_PARAMETERS}) {{",
            f"{c_type} first[14] = {{0}}, second[14] = {{0}}, {rows}, best = 0, other;",
            "uint64_t hash = 0, bits = a * 0x9e3779b97f4a7c15u;",
            f"int width = {width};",
            "for (int j = 0; j <= width; j++) above[j] = j;",
            f"for ({self.choose_one('int', 'int64_t')} i = 0; i < v_len; i++) {{",
            f"{c_type} last = above[0];",
            f"row[0] = {self.choose_one('i', '0', 'v[i]', *['a'] * self.may_overflow)};",
            f"for ({self.choose_one('int', 'int64_t')} j = 1; j <= width; j++) {{",
            *self.generate_inner_body(),
            "}",
            next_row,
            self.generate_hash_update(),
            self.choose_one("", "", "if (row[1] == 9) break;", "above[v[i] & 7] += 1;"),
            "}",
            "for (int j = 0; j <= width; j++) hash = hash * 33 + above[j];",
            "return hash * 33 + best + row[a & 7];",
            "}\n",
        ]
        return "\n".join(lines)


@dataclass(frozen=True)
class RecurrenceCorpus(Corpus):
    """Random recurrences, keyed by seed. Three quarters of the batches have narrow lanes."""

    may_overflow: bool = False  # whether some records have values that are not small
    batch_size: int = 6
    name = "recurrences"

    def may_be_refused(self, key):
        return False

    def get_extra_choices(self, key):
        return {"lanes:narrow": "off" if self.get_batch_index(key) % 4 == 3 else "on"}

    def generate_source(self, keys):
        functions = [
            _RecurrenceGenerator(seed, self.may_overflow).generate_function(f"part_{seed}")
            for seed in keys
        ]
        calls = [f"out[{index}] = part_{seed}({_ARGUMENTS});" for index, seed in enumerate(keys)]
        entry = f"void run_programs({_PARAMETERS}, uint64_t *out) {{ {' '.join(calls)} }}\n"
        return "".join([_PRELUDE, *functions, entry]).encode()

    def create_case(self, keys, directory):
        rng = np.random.default_rng(self.get_batch_index(keys[0]))
        table, scalars = rng.integers(0, 12, _TABLE_LENGTH), rng.integers(-99, 99, _ROW_COUNT)
        if self.may_overflow:
            scalars[rng.integers(0, _ROW_COUNT, 4)] = rng.choice(_EDGE_VALUES, 4)
            count = rng.choice([0, 3])
            table[rng.integers(0, _TABLE_LENGTH, count)] = rng.choice(_EDGE_VALUES, count)
        kernel = self.create_kernel(keys, directory).bind(
            table=table.astype(np.int32),
            wide_table=table[::-1].copy(),
            n=int(rng.integers(1, 13)),
            modulus=int(rng.choice(_MODULI)),
            out=iodc.Out(len(keys)),
        )
        rows = [rng.integers(0, 256, size, np.uint8) for size in rng.integers(0, 9, _ROW_COUNT)]
        columns = {"a": scalars.astype(np.int32), "v": pa.array(rows, pa.list_(pa.uint8()))}
        return kernel, pa.table(columns), None
