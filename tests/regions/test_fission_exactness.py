"""Loop fission preserves the semantics of the source, or makes no split."""

import pyarrow as pa
import pytest

import iodc_spark as iodc
from iodc_spark.codegen import simd
from iodc_spark.codegen.fission import assembly, partition
from iodc_spark.model.combination import BASELINE, Combination
from iodc_spark.system import subprocess_runner
from iodc_spark.toolchain.kernel_builder import KernelBuilder
from tests.regions.kernels import create_fission_combination, is_split
from tests.support import create_c_kernel, get_host, run_build

O2 = Combination({"level": "O2"})
SPECIALIZED = Combination({"specialise": "on"})
CLANG = Combination({"compiler": "clang-zig"})
ROW_COUNT = 70
TABLE = pa.table({"x": pa.array(range(ROW_COUNT), pa.int32())})
HELPERS = "static int a(int x) { return x + 1; }\nstatic int b(int x) { return 2 * x; }\n"


def assert_results(kernel, combination, compute_expected):
    expected = [compute_expected(x) for x in range(ROW_COUNT)]
    assert run_build(kernel, TABLE, ["x"], combination).to_pylist() == expected


def create_kernel(directory, files):
    """Returns the kernel `f`. `files` maps each name to its bytes, with the kernel's file first."""
    for name, data in files.items():
        (directory / name).write_bytes(data)
    main, *others = (directory / name for name in files if name.endswith(".c"))
    return iodc.kernel(main, "f", sources=others)


LITERAL_BYTES = b"\xe9\xe8\xe0 \x0c\x1c\x85\xa0\xe2\x80\xa8\xc3\xa9 __func__ static iodc_batch"


@pytest.mark.parametrize(
    "combination",
    [
        create_fission_combination(a=CLANG, b=SPECIALIZED),
        create_fission_combination(a=Combination({"lanes": "8"}), b=O2),
    ],
    ids=["scalar", "vectorized"],
)
def test_literals_keep_their_bytes(tmp_path, combination):
    literal = b'"%s" "\\x7f" "E"' % LITERAL_BYTES
    lookup = b"(unsigned char)%s[x %% sizeof %s]" % (literal, literal)
    main = b"""/* caf\xe9 */\r\n\x0c\rint b(int, int);\r
        static int a(int x) { return %s; }
        int f(int x) { int r = a(x) + %s; return b(x, 3) + r; }"""
    other = b"int b(int x, int n) { return n * %s; }" % lookup
    kernel = create_kernel(tmp_path, {"main.c": main % (lookup, lookup), "b.c": other})
    data = LITERAL_BYTES + b"\x7fE\0"
    assert is_split(kernel)
    assert_results(kernel, combination, lambda x: 5 * data[x % len(data)])


# The declarations before the kernel, and its body. A split between `a` and `b` would be wrong.
UNSPLITTABLE = {
    "an operand that a call writes": (
        "static int b(int x) { return x; } static int a(int *p) { return ++*p; }",
        "return x * 100 + a(&x) + b(1);",
    ),
    "a pointer inside a const struct": (
        "typedef struct { int *p; } box; static int a(const box *s) { return ++*s->p; }"
        "static int b(int x) { return x; }",
        "int v[1] = {x}; box s = {v}; return v[0] * 100 + a(&s) + b(1);",
    ),
    "a global operand that a call writes": (
        "static int g; static int a(int x) { return g = x; } static int b(int x) { return x; }",
        "return g * 100 + a(x) + b(x);",
    ),
    "a local that a call writes through a global": (
        "static int *p; static int a(int x) { return ++*p; } static int b(int x) { return x; }",
        "int v = x; p = &v; return v * 100 + a(x) + b(x);",
    ),
    "a result type that a local typedef hides": (
        "typedef int word; static word a(int x) { return x << 8; }"
        "static word b(int x) { return x << 9; }",
        "typedef char word; return a(x) + b(x);",
    ),
    "a static that only the later stage writes": (
        HELPERS,
        "static int last; int r = a(last); last = b(x); return r;",
    ),
    "a variable declared beside a const pointer": (
        f"{HELPERS} static int g, *const unused = 0;",
        "g = a(x); return b(g);",
    ),
    "a parenthesized declarator": (f"{HELPERS} static int (g);", "g = a(x); return b(g);"),
    "a helper's static with a const member": (
        f"{HELPERS} static int *cell(void) {{ static struct {{ const int k; int v; }} s; "
        "return &s.v; }",
        "*cell() = a(x); return b(*cell());",
    ),
    "a helper's second static declarator": (
        f"{HELPERS} static int swap(const int *next) {{ static const int one = 1, *p = &one;"
        " int old = p == &one; p = next; return old; }",
        "int r = a(swap(0)); return b(r + swap(0));",
    ),
    "a helper that returns a pointer to an array": (
        f"{HELPERS} static int (*cell(void))[1] {{ static int v[1]; return &v; }}",
        "**cell() = a(x); return b(**cell());",
    ),
    "an old-style helper": (
        f"{HELPERS} static int g; static int put(v) int v; {{ return g = v; }}",
        "put(a(x)); return b(g);",
    ),
    "an identifier with a dollar sign": (
        f"{HELPERS} static int $; static void put(int v) {{ $ = v; }}",
        "put(a(x)); return b($);",
    ),
    "a global that assembly names": (
        f'{HELPERS} int g; static void put(void) {{ __asm__("/* g */" ::: "memory"); }}',
        "int r = a(x); put(); r += a(r); return b(g + r);",
    ),
    "errno": (
        f"{HELPERS}#include <errno.h>\n#include <stdlib.h>\n",
        'int r = a(strtol(x & 1 ? "99999999999999999999" : "1", 0, 10)); return b(errno) + r;',
    ),
    "the rounding mode": (
        f"{HELPERS}#include <fenv.h>\n",
        "int r = a(fesetround(x & 1 ? FE_UPWARD : FE_TONEAREST)); return b(rint(x / 3.)) + r;",
    ),
    "a library function that its header renames": (
        f"{HELPERS}#include <stdio.h>\n static FILE *const file = 0;",
        'int r = a(x < 0 && fscanf(file, " ")); return b(x < 0 && fscanf(file, " ")) + r;',
    ),
    "an address in an integer": (
        HELPERS,
        "int v[1] = {x}; long p = (long)v + a(-1); return b(*(int *)p);",
    ),
    "an address in a buffer": (
        "typedef struct { int *p, v; } box;"
        "static int a(void *m, int x) { box *s = m; s->p = &s->v; return s->v = x; }"
        "static int b(void *m) { box *s = m; return *s->p; }",
        "uint64_t memory[2]; a(memory, x); return b(memory);",
    ),
    "a typedef whose size is read from a global": (
        f"{HELPERS} static int g = 1;",
        "typedef char bytes[g]; g = a(x); return b(sizeof(bytes));",
    ),
    "an enumerator that an expression declares": (
        f"{HELPERS} enum {{ K = 1 }};",
        "x += sizeof(enum { K = 2 }); x = a(x); return b(x + K);",
    ),
    "a cleanup function": (
        f"{HELPERS} static void done(int *p) {{ if (*p) iodc_null(); }}",
        "int v __attribute__((cleanup(done))) = a(x); return b(v);",
    ),
    "the caller's line": (HELPERS, "x = a(x); return b(\n__builtin_LINE());"),
}


@pytest.mark.parametrize("case", UNSPLITTABLE)
def test_split_that_would_change_the_result_is_not_made(case):
    declarations, body = UNSPLITTABLE[case]
    assert not is_split(create_c_kernel(f"{declarations}\nint f(int x) {{ {body} }}"))


def test_merge_function_stays_with_the_globals_that_it_reads():
    kernel = create_c_kernel("""static int scale;
        static int a(int x) { scale = 1; return x; }
        static int b(int x) { return 2 * x; }
        void add(int64_t *into, const int64_t *from, int64_t n) { *into += *from * scale; }
        void f(int x, int64_t *sum) { int r = a(x); *sum += b(r); }""")
    assert is_split(kernel.bind(sum=iodc.State(1)))
    assert not is_split(kernel.bind(sum=iodc.State(1, merge="add", identity=0)))


@pytest.mark.parametrize(
    ("module", "name", "combination"),
    [
        (partition, "plan_fission", create_fission_combination(a=O2, b=O2)),
        (simd, "vectorize_kernel", create_fission_combination(a=Combination({"lanes": "8"}), b=O2)),
    ],
)
def test_translation_runs_under_the_memory_limit(monkeypatch, module, name, combination):
    kernel = create_c_kernel(f"{HELPERS} int f(int x) {{ return a(x) + b(x); }}")
    builder = KernelBuilder(get_host(), kernel.spec.source, kernel.spec.layout)
    monkeypatch.setattr(module, name, lambda *_: bytes(4 << 30))
    with subprocess_runner.limit_memory(1 << 30), pytest.raises(MemoryError, match="trial_memory"):
        builder.build_library(combination)


def test_const_data_and_the_unused_attribute_allow_a_split():
    kernel = create_c_kernel(f"""{HELPERS} static int *const none = 0, *const other = 0;
        int f(int x) {{
            static const int k = 4; __attribute__((unused)) volatile int8_t v = x + 100;
            return a(x + k + !none) * 1000 + b(k + !none) + v + __LINE__;
        }}""")
    assert is_split(kernel)
    expected = lambda x: (x + 6) * 1000 + 10 + (x + 228) % 256 - 128 + 6  # noqa: E731
    assert_results(kernel, create_fission_combination(a=CLANG, b=O2), expected)


def test_specialized_callee_keeps_negative_zero(tmp_path):
    main = b"""int b(double), a(int);
        int f(int x) { int r = a(x); return b(x & 1 ? -0. : 0.) + b(0) + r; }"""
    other = b"int a(int x) { return x; } int b(double v) { return 1 / v < 0; }"
    kernel = create_kernel(tmp_path, {"main.c": main, "b.c": other})
    assert_results(
        kernel, create_fission_combination(a=BASELINE, b=SPECIALIZED), lambda x: x + x % 2
    )


def test_symbol_prefix_skips_mnemonics_data_and_section_names():
    text = '\nadd:\n\tadd add(%rip), %eax\n\t.base64 "x+add/"\n\t.section .text.add,"ax"\n'
    assert assembly.prefix_symbols(text, ["add"], "p_") == text.replace("add:", "p_add:").replace(
        "add(", "p_add("
    )
