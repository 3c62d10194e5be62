"""Generates random kernels in well-defined C, and input for them.

The kernel's own branches guard its divisions, conversions and indices, so a lane that ignored the
execution mask would trap or give a different result. Signed overflow wraps in every build.
"""

import random
import re
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

import iodc_spark as iodc
from tests.lanes import snippets

INTEGER_TYPES = ["int8_t", "uint8_t", "int16_t", "uint16_t", "bool", "int64_t", "uint64_t"]
INTEGER_TYPES += ["int32_t", "uint32_t"] * 3
REAL_TYPES = ["float", "double"]
PARAMETERS = (
    "int32_t a, int64_t b, uint8_t c, float x, double y, const int32_t *v, int64_t v_len,"
    " const float *w, int64_t w_len, const char *s, const int32_t *table, int64_t table_len,"
    " const double *curve, int32_t n"
)
ARGUMENTS = ", ".join(parameter.split()[-1].lstrip("*") for parameter in PARAMETERS.split(","))
PRELUDE = """\
#include <ctype.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
/* The scalar code is only the reference, and this halves the time that it takes to compile. */
#define APART __attribute__((noinline, cold)) static
typedef struct { int16_t tag; float weight; int64_t count; } item;
static const item items[5] = {{1, 0.5f, 7}, {-2, -0.0f, 1L << 40}, {3, 1e30f, -9}, {0}, {9, 2, 1}};
static const uint8_t bytes[11] = {3, 255, 0, 17, 128, 64, 1, 2, 99, 200, 5};
APART int fibonacci(int k) { return k < 2 ? k : fibonacci(k - 1) + fibonacci(k - 2); }
static item heavier(item one, item other) { return one.weight > other.weight ? one : other; }
"""


class FunctionGenerator:
    """Generates the body of one random function, and tracks the variables in scope.

    `generate_*` methods return a C expression, and `add_*` methods append statements to `lines`.
    `depth` limits an expression's nesting, and `budget` is the approximate number of statements.
    """

    def __init__(self, rng, integers, reals, helper=None, has_inputs=True):
        self.rng, self.helper, self.has_inputs = rng, helper, has_inputs
        self.integers, self.reals = list(integers), list(reals)
        self.uniforms, self.lvalues, self.arrays, self.lines = ["3", "n"], [], [], []
        self.loop_depth = self.name_count = 0
        self.exit_statement = None

    def choose_one(self, *options):
        return self.rng.choice(options)

    def create_name(self, prefix):
        self.name_count += 1
        return f"{prefix}{self.name_count}"

    def generate_number(self, depth=2):
        return (
            self.generate_real(depth) if self.rng.random() < 0.3 else self.generate_integer(depth)
        )

    def generate_index(self, size):
        """Returns an expression below `size`, which is uniform half of the time."""
        if self.rng.random() < 0.5:
            uniform = self.choose_one(*self.uniforms)
            return f"(uint32_t)({uniform} + {self.rng.randrange(9)}) % {size}"
        return f"(uint32_t){self.generate_integer(0)} % {size}"

    def generate_integer(self, depth=2):
        if depth <= 0:
            literal = self.choose_one(
                "0", "1", "-1", "7", "100u", "-128", "0x7fffffff", "5000000000"
            )
            if self.rng.random() < 0.3:
                literal = f"({self.choose_one(*snippets.INTEGER_CONSTANTS)})"
            return self.choose_one(
                literal, self.choose_one(*self.uniforms), *self.rng.choices(self.integers, k=4)
            )

        def generate_operand():
            return self.generate_integer(depth - self.choose_one(1, 2))

        def generate_binary():
            return f"({generate_operand()} {self.choose_one(*'+-*&|^')} {generate_operand()})"

        def generate_shift():
            left, op = generate_operand(), self.choose_one("<<", ">>")
            return f"({left} {op} ({generate_operand()} & 31))"

        def generate_constant_division():
            dividend, op = generate_operand(), self.choose_one(*"/%")
            return f"({dividend} {op} {self.choose_one(3, 8, 1000003, -5, '4294967311u')})"

        def generate_guarded_division():
            dividend, op = generate_operand(), self.choose_one(*"/%")
            return f"({leaf} != 0 && {leaf} != -1 ? {dividend} {op} {leaf} : 2)"

        def generate_ternary():
            condition = self.generate_condition(depth - 1)
            return f"({condition} ? {generate_operand()} : {generate_operand()})"

        leaf, c_type = self.generate_integer(0), self.choose_one(*INTEGER_TYPES)
        forms = [
            *[generate_binary] * 5,
            lambda: f"({self.choose_one('-', '~', '!')} {generate_operand()})",
            lambda: f"({c_type}){generate_operand()}",
            generate_shift,
            generate_constant_division,
            generate_guarded_division,
            generate_ternary,
            lambda: self.generate_condition(depth - 1),
            lambda: f"(fabs({(real := self.generate_real(0))}) < 2e9 ? (int32_t){real} : 1)",
            lambda: f"bytes[{self.generate_index(11)}]",
            lambda: f"items[{self.generate_index(5)}].{self.choose_one('tag', 'count')}",
            lambda: self.choose_one(
                f"__builtin_popcountll({leaf})",
                f"((uint32_t){leaf} ? __builtin_clz({leaf}) : 32)",
                f"({leaf} ? __builtin_ctzll({leaf}) : 64)",
                f"abs((int16_t){leaf})",
                f"fibonacci({leaf} & 3)",
            ),
        ]
        forms += [lambda: self.generate_element(INTEGER_TYPES) or leaf] * 2
        if self.has_inputs:
            forms += [
                lambda: f"((uint64_t){leaf} < v_len ? v[{leaf}] : 5)",
                lambda: f"(v_len ? v[{self.generate_index('v_len')}] : 0)",
                lambda: f"table[{self.generate_index('table_len')}]",
                lambda: f"table[(int)({self.generate_index(9)}) * 4 + {self.generate_index(7)}]",
            ]
        return self.choose_one(*forms)()

    def generate_real(self, depth=2):
        if depth <= 0:
            literal = self.choose_one("0.1f", "2.5", "-0.0", "1e30f", "INFINITY")
            if self.rng.random() < 0.3:
                literal = f"({self.choose_one(*snippets.REAL_CONSTANTS)})"
            return self.choose_one(literal, *self.rng.choices(self.reals, k=5))

        def generate_operand():
            return self.generate_real(depth - self.choose_one(1, 2))

        def generate_binary():
            left, op = generate_operand(), self.choose_one(*"+-*/")
            return f"({left} {op} {self.generate_number(depth - 1)})"

        def generate_ternary():
            condition = self.generate_condition(depth - 1)
            return f"({condition} ? {generate_operand()} : {self.generate_number(depth - 1)})"

        exact = ["sqrt", "sqrtf", "fabs", "fabsf", "floor", "ceilf", "trunc", "round", "rintf"]
        transcendental = ["exp", "expf", "log", "logf", "sin", "cosf", "atan"]
        binary = ["fmin", "fmaxf"]
        forms = [
            *[generate_binary] * 4,
            lambda: f"({self.choose_one(*REAL_TYPES)}){self.generate_number(depth - 1)}",
            lambda: f"(- {generate_operand()})",
            lambda: f"{self.choose_one(*exact)}({generate_operand()})",
            lambda: f"{self.choose_one(*transcendental)}({generate_operand()})",
            lambda: f"{self.choose_one(*binary)}({generate_operand()}, {generate_operand()})",
            generate_ternary,
            lambda: (
                self.generate_element(REAL_TYPES)
                or f"heavier(items[{self.generate_index(5)}], items[0]).weight"
            ),
        ]
        if self.has_inputs:
            forms += [
                lambda: f"w[{self.generate_index('w_len')}]",
                lambda: f"curve[{self.generate_index(20)}]",
            ]
        return self.choose_one(*forms)()

    def generate_element(self, c_types):
        """Returns an element of a local array of one of `c_types`, or None if there is none."""
        arrays = [(name, size) for name, c_type, size in self.arrays if c_type in c_types]
        if not arrays:
            return None
        name, size = self.choose_one(*arrays)
        return f"{name}[{self.generate_index(size)}]"

    def generate_condition(self, depth=1):
        def generate_logical():
            left, connective = self.generate_condition(0), self.choose_one("&&", "||")
            return f"({left} {connective} {self.generate_condition(depth - 1)})"

        op = self.choose_one("<", "<=", ">", ">=", "==", "!=")
        forms = [
            lambda: f"({self.generate_number(depth)} {op} {self.generate_number(depth - 1)})",
            lambda: f"(({self.generate_integer(depth)} & 3) {op} 1)",
            lambda: f"({self.choose_one(*self.uniforms)} {op} 2)",
            lambda: f"!!{self.choose_one('isnan', 'isinf', 'isfinite')}({self.generate_real(0)})",
        ]
        if depth > 0:
            forms.append(generate_logical)
        return self.choose_one(*forms)()

    def generate_value(self, c_type):
        """Returns an expression that can be converted to `c_type` without undefined behavior."""
        return self.generate_number() if c_type in REAL_TYPES else self.generate_integer()

    def add_variable(self):
        c_type, name = self.choose_one(*INTEGER_TYPES, *REAL_TYPES * 2), self.create_name("t")
        self.lines.append(f"{c_type} {name} = {self.choose_one('0', self.generate_value(c_type))};")
        (self.reals if c_type in REAL_TYPES else self.integers).append(name)
        self.lvalues.append((name, c_type))

    def add_array(self):
        c_type, name = self.choose_one(*INTEGER_TYPES, *REAL_TYPES * 2), self.create_name("r")
        size = self.choose_one(2, 5, 40)
        first_element = self.choose_one("1", self.generate_value(c_type))
        self.lines.append(f"{c_type} {name}[{size}] = {{{first_element}, 1}};")
        self.arrays.append((name, c_type, size))

    def add_assignment(self):
        name, c_type = self.choose_one(*self.lvalues)
        if self.arrays and self.rng.random() < 0.35:
            array, c_type, size = self.choose_one(*self.arrays)
            name = f"{array}[{self.generate_index(size)}]"
        op = self.choose_one("=", "+=", "+=", "-=", "*=", "=" if c_type in REAL_TYPES else "^=")
        self.lines.append(f"{name} {op} {self.generate_value(c_type)};")

    def generate_string(self):
        """Returns adjacent literals, so that a digit or a letter often follows an escape."""
        pieces = self.rng.choices(snippets.STRING_PIECES, k=self.rng.randint(1, 4))
        return " ".join(f'"{piece}"' for piece in pieces)

    def add_snippet(self, templates=snippets.TEMPLATES):
        """Adds a random one of `templates`, with its placeholders filled in."""

        def generate_assignment():
            self.add_assignment()
            return self.lines.pop()

        generators = {
            "I": lambda: f"({self.generate_integer(self.choose_one(0, 0, 1))})",
            "R": lambda: f"({self.generate_real(self.choose_one(0, 1))})",
            "T": lambda: self.generate_condition(0),
            "K": lambda: self.choose_one(*INTEGER_TYPES, "char", "long long", "unsigned short"),
            "C": lambda: f"({self.choose_one(*snippets.INTEGER_CONSTANTS)})",
            "F": lambda: f"({self.choose_one(*snippets.REAL_CONSTANTS)})",
            "L": self.generate_string,
            "A": generate_assignment,
        }
        text = re.sub(
            r"\$(\w)",
            lambda placeholder: generators[placeholder[1]](),
            self.choose_one(*templates),
        )
        self.lines.append(f"{{ {text} }}")

    @contextmanager
    def open_block(self, head, tail="}"):
        """Wraps the statements added inside `with` in a C block, and then ends their scope."""
        scoped = self.integers, self.reals, self.uniforms, self.lvalues, self.arrays
        sizes = [len(names) for names in scoped]
        self.lines.append(head + " {")
        yield
        self.lines.append(tail)
        for names, size in zip(scoped, sizes, strict=True):
            del names[size:]

    def add_statements(self, budget):
        while budget > 0:
            statement_count = self.rng.randint(1, budget)
            budget -= statement_count
            if statement_count == 1:
                simple_actions = [self.add_assignment] * 6 + [self.add_jump] * 2
                simple_actions += [self.add_call] + [self.add_snippet] * 3
                action = self.choose_one(*simple_actions, self.add_variable, self.add_array)
                action()
                if action in (self.add_variable, self.add_array):
                    self.add_assignment()
            else:
                nested_actions = [self.add_branch] * 3 + [self.add_loop] * 3 * (self.loop_depth < 2)
                action = self.choose_one(*nested_actions, self.add_switch, self.add_labeled_block)
                action(statement_count - 1)

    def add_jump(self):
        jumps = ["break;", "continue;"] * 2 * bool(self.loop_depth) + [self.exit_statement]
        with self.open_block(f"if ({self.generate_condition()})"):
            if self.rng.random() < 0.4:
                self.add_assignment()
            self.lines.append(self.choose_one(*jumps))

    def add_call(self):
        if not self.helper:
            return self.add_assignment()
        out, (name, _) = self.create_name("o"), self.choose_one(*self.lvalues)
        call = f"{self.helper}({self.generate_integer(1)}, {self.generate_real(1)}, n, &{out})"
        self.lines.append(f"int32_t {out} = 4; {name} += {call};")
        return self.integers.append(out)

    def add_branch(self, budget):
        then_budget = self.rng.randint(1, budget)
        with self.open_block(f"if ({self.generate_condition()})"):
            self.add_statements(then_budget)
        if then_budget < budget:
            with self.open_block("else"):
                self.add_statements(budget - then_budget)

    def add_switch(self, budget):
        with self.open_block(f"switch ({self.generate_integer(1)} & 3)"):
            for label in self.rng.sample(["case 0:", "case 1: case 3:", "default:"], 2):
                with self.open_block(label, self.choose_one("}", "} break;")):
                    self.add_statements(max(budget // 2, 1))

    def add_labeled_block(self, budget):
        """Adds a block that `goto` statements inside it can exit."""
        label, outer = self.create_name("past"), self.exit_statement
        self.exit_statement = f"goto {label};"
        with self.open_block("", f"}} {label}:;"):
            self.add_jump()
            self.add_statements(budget)
        self.exit_statement = outer

    def add_loop(self, budget):
        i, bound = (
            self.create_name("i"),
            self.choose_one("n", "3", f"({self.generate_integer(1)} & 7)"),
        )
        pointer = self.create_name("k")
        forms = [
            (f"for (int {i} = 0; {i} < {bound}; {i}++)", "}", None),
            (f"for (int {i} = {bound}; {i} > 0; {i}--)", "}", None),
            (f"int {i} = 0; while ({i}++ < 5 && {self.generate_condition()})", "}", None),
            (f"int {i} = 0; do", f"}} while (++{i} < {bound});", None),
        ]
        if self.has_inputs:
            pointer_loop = (
                f"int {i} = 0; for (const {{0}} *{pointer} = {{1}}; {{2}}; {pointer}++, {i}++)"
            )
            forms += [
                (f"for (int64_t {i} = 0; {i} < v_len; {i}++)", "}", f"v[{i}]"),
                (f"for (int {i} = v_len - 1; {i} >= 0; {i} -= 2)", "}", f"v[{i}]"),
                (pointer_loop.format("char", "s", f"*{pointer}"), "}", f"(*{pointer})"),
                (
                    pointer_loop.format("int32_t", "v", f"{pointer} != v + v_len"),
                    "}",
                    f"(*{pointer})",
                ),
            ]
        head, tail, element = self.choose_one(*forms)
        self.loop_depth += 1
        with self.open_block(head, tail):
            self.uniforms.append(i)
            self.integers += [i, *[element] * 3 * bool(element)]
            self.add_statements(budget)
        self.loop_depth -= 1
        if head.startswith("int"):
            self.integers.append(i)

    def add_body(self, budget):
        """Adds the declarations and statements, in the function's outermost scope."""
        self.lines.append("uint64_t hash = 0;")
        for _ in range(2):
            self.add_variable()
        if self.rng.random() < 0.4:
            self.add_array()
        self.add_statements(budget)


def _generate_helper(rng, name):
    """Returns the source of a random function that a kernel calls."""
    function = FunctionGenerator(rng, ["p"], ["q"], has_inputs=False)
    function.lvalues.append(("(*out)", "int32_t"))
    function.exit_statement = "return p;"
    function.add_body(2)
    lines = "\n".join([*function.lines, f"return hash + {function.generate_integer(1)};"])
    return f"APART int32_t {name}(int64_t p, double q, int32_t n, int32_t *out) {{\n{lines}\n}}\n"


def has_refusable_construct(seed):
    return seed % 10 == 0


def _generate_kernel(seed, reduces, refusable):
    """Returns the source of one kernel, whose two outputs depend on all of its variables."""
    rng = random.Random(seed)
    helper = f"helper_{seed}" if rng.random() < 0.3 else None
    function = FunctionGenerator(rng, ["a", "b", "c", "v_len"], ["x", "y"], helper)
    function.exit_statement = "{ *whole = a; return; }"
    function.add_body(rng.randint(3, 7))
    if reduces:
        function.lines.append(
            f"state[{function.generate_index(4)}] += (float){function.generate_integer(1)};"
        )
        function.add_statements(2)
    is_refusable = refusable and has_refusable_construct(seed)
    function.add_snippet(snippets.REFUSABLE_TEMPLATES if is_refusable else snippets.TEMPLATES)
    integers = [*function.integers[4:], "hash"]
    function.lines += [f"*whole = *whole * 31 + {name};" for name in integers]
    for name, c_type, size in function.arrays:
        accumulation = "*real = *real / 2" if c_type in REAL_TYPES else "*whole = *whole * 3"
        function.lines.append(
            f"for (int e = 0; e < {size}; e += 1 + e / 4) {accumulation} + {name}[e];"
        )
    function.lines += [
        f"if (isfinite({name})) *real += {name}; else *whole += {name} > 0;"
        for name in function.reals[2:]
    ]
    results = "uint64_t *whole, double *real" + ", double *state" * reduces
    text = f"APART void part_{seed}({PARAMETERS}, {results}) {{\n" + "\n".join(function.lines)
    return (_generate_helper(rng, helper) if helper else "") + text + "\n}\n"


def generate_source(seeds, reduces, refusable=False):
    """Returns a C file with one random kernel for each seed, so that they share a compile.

    With `refusable`, a tenth of the kernels have a construct that the vectorizer may refuse.
    """
    parts = [_generate_kernel(seed, reduces and seed == seeds[-1], refusable) for seed in seeds]
    count = len(seeds)
    calls = [f"part_{seed}({ARGUMENTS}, whole + {i}, real + {i});" for i, seed in enumerate(seeds)]
    if reduces:
        # This loop guarantees vectorizable work, whatever the random kernels contain.
        prologue = f"uint64_t whole[{count}] = {{0}}; double real[{count}] = {{0}};"
        prologue += " for (int i = 0; i < n; i++) whole[0] += a;"
        fold = (
            "{ sums[i] = sums[i] * 3 + whole[i]; if (isfinite(real[i])) state[4 + i] += real[i]; }"
        )
        calls = [prologue, *calls[:-1], calls[-1][:-2] + ", state);"]
        calls.append(f"for (int i = 0; i < {count}; i++) {fold}")
    results = "double *state, uint64_t *sums" if reduces else "uint64_t *whole, double *real"
    entry = f"void f({PARAMETERS}, {results}) {{\n" + "\n".join(calls) + "\n}\n"
    return "".join([PRELUDE, snippets.PRELUDE, *parts, entry]).encode("latin-1")


def create_case(seeds, case_seed, refusable=False):
    """Returns a bound kernel, its table, and each row's group if it is a keyed reduce."""
    rng = random.Random(f"case {case_seed}")
    reduces, table = rng.random() < 0.2, generate_records(case_seed)
    groups = np.arange(len(table)) % 3 if reduces and rng.random() < 0.5 else None
    return create_kernel(seeds, reduces, refusable, case_seed), table, groups


def create_kernel(seeds, reduces, refusable=False, constants_seed=0):
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "kernel.c")).write_bytes(
            generate_source(seeds, reduces, refusable)
        )
        kernel = iodc.kernel(path, "f")
    count, rng = len(seeds), np.random.default_rng(constants_seed)
    if reduces:
        outputs = {"state": iodc.State(4 + count), "sums": iodc.State(count)}
    else:
        outputs = {"whole": iodc.Out(count), "real": iodc.Out(count)}
    return kernel.bind(
        table=rng.integers(-50, 50, rng.choice([40, 200, 900]), dtype=np.int32),
        curve=rng.normal(size=20),
        n=int(rng.integers(0, 6)),
        **outputs,
    )


def generate_records(seed, row_count=150):
    """Returns a table of mostly small numbers, so that branches diverge, and of extreme values."""
    rng = np.random.default_rng(seed)

    def draw_integers(dtype, count):
        limits = np.iinfo(dtype)
        full_range = rng.integers(limits.min, limits.max, count, dtype, endpoint=True)
        edges = rng.choice(np.array([limits.min, limits.max, 0], dtype), count)
        small = rng.integers(-2, 9, count).astype(dtype)
        return np.choose(rng.choice(3, count, p=[0.6, 0.3, 0.1]), [small, full_range, edges])

    def draw_reals(dtype, count):
        special_values = [
            np.nan,
            np.inf,
            -np.inf,
            0.0,
            -0.0,
            np.finfo(dtype).smallest_subnormal,
            3e38,
        ]
        normal_values = rng.normal(size=count) * 10.0 ** rng.integers(-2, 4, count)
        return np.where(
            rng.random(count) < 0.15, rng.choice(special_values, count), normal_values
        ).astype(dtype)

    lengths = rng.integers(0, 12, row_count)
    return pa.table(
        {
            "a": pa.array(draw_integers(np.int32, row_count), mask=rng.random(row_count) < 0.03),
            "b": draw_integers(np.int64, row_count),
            "c": draw_integers(np.uint8, row_count),
            "x": draw_reals(np.float32, row_count),
            "y": draw_reals(np.float64, row_count),
            "v": pa.array([draw_integers(np.int32, n) for n in lengths], pa.list_(pa.int32())),
            "w": pa.array([draw_reals(np.float32, 6) for _ in lengths], pa.list_(pa.float32())),
            "s": ["".join(rng.choice(list("ab 0é"), n)) for n in rng.integers(0, 20, row_count)],
        }
    )
