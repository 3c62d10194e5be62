"""Vectorized code keeps the semantics of the C source, or the kernel is refused."""

import re

import pyarrow as pa
import pytest

import iodc_spark as iodc
from iodc_spark.codegen.errors import VectorizationError
from tests.lanes.compare import get_vectorizer_notes
from tests.lanes.kernels import BUILDS, HEADERS, create_kernel
from tests.support import create_c_kernel, run_build

INPUTS = list(range(35))

# The body of `double g(int a)`, the declarations before it, and its expected result.
EXACT = {
    "memset covers padding": (
        "struct padded p; memset(&p, 0xff, sizeof p); memset(&p, 0, sizeof p); p.tag = a;"
        " return add_bytes(&p, sizeof p);",
        "struct padded { char tag; int value; short last; };"
        " static int add_bytes(const void *p, int n) { int sum = 0;"
        " for (int i = 0; i < n; i++) sum += ((const unsigned char *)p)[i]; return sum; }",
        lambda a: a,
    ),
    "memcpy covers padding": (
        "struct padded p, q; memset(&p, a, sizeof p); memset(&q, 1, sizeof q);"
        " memcpy(&q, &p, sizeof p); return add_bytes(&q, sizeof q);",
        "",
        lambda a: 12 * a,
    ),
    "a name is in scope in its own initializer": (
        "struct ring head = {(char *)&head - (char *)&head.value, sizeof head + a};"
        " return head.offset * 1000 + head.value;",
        "struct ring { int offset, value; }; static double head[9];",
        lambda a: -4000 + 8 + a,
    ),
    "the length of an array parameter is evaluated": (
        "int b[40]; return get_length(a, b);",
        "static int get_length(int n, int b[n++]) { return n; }",
        lambda a: a + 1,
    ),
    "a compound assignment reads its target after the call": (
        "int n = a; n += take(&n); return n;",
        "static int take(int *n) { return (*n)++; }",
        lambda a: 2 * a + 1,
    ),
    "side effects on different objects": (
        "int i = 0, j = 1, n = a, v[3] = {1, 2, 3}, w[3] = {take(&n), a, i}; v[i++] = w[j++];"
        " struct { int items[4], top; } s = {{5, 6, 7, 8}, 2}; s.items[s.top++] = s.items[a & 1];"
        " int *p = v; *p++ += take(&n); return v[0] + 100 * s.items[2] + take(&i) * take(&j);",
        "",
        lambda a: 2 * a + 1 + 100 * (5 + a % 2) + 2,
    ),
    "partly specified results are compared with zero": (
        'char t[2] = {a + 50}; int order = strcmp(t, "A"), negative = signbit(a - 3.f);'
        " return (order > 0) - (order < 0) + (negative ? 10 : 20);",
        "",
        lambda a: (a > 15) - (a < 15) + (10 if a < 3 else 20),
    ),
    "a constant condition chooses a function": (
        "return (0 ? halve : negate)(a);",
        "static int halve(int x) { return x / 2; } static int negate(int x) { return -x; }",
        lambda a: -a,
    ),
    "a conditional of void * and int * is void *": (
        "int v[4]; return (char *)((a ? v : (void *)v) + 1) - (char *)v;",
        "",
        lambda a: 1,
    ),
    "a misaligned pointer": (
        "uint32_t v[3] = {0, a, 0}; return *(uint32_t *)((char *)v + 3 + (a & 1))"
        " + 1e6 * *(const uint32_t *)((const char *)words + (a & 3));",
        "static const uint32_t words[] = {0x01000000, 0};",
        lambda a: (a if a & 1 else a << 8) + 1e6 * (1 << 24 >> 8 * (a & 3)),
    ),
    "a tagged struct inside another is no member": (
        "struct outer { struct inner { double x; }; char c; }; return sizeof(struct outer) + a;",
        "",
        lambda a: 1 + a,
    ),
    "a static and a string literal each have one address": (
        "return (get_table() == get_table()) + (get_name() == get_name()) + get_table()[a & 1];",
        "static const int *get_table(void) { static const int t[] = {10, 20}; return t; }"
        ' static const char *get_name(void) { return "name"; }',
        lambda a: 12 + 10 * (a & 1),
    ),
    "a definition inherits an earlier length": (
        "return sizeof primes + primes[a & 7];",
        "extern const char primes[8]; const char primes[] = {2, 3};",
        lambda a: 8 + (2, 3, 0, 0, 0, 0, 0, 0)[a & 7],
    ),
    "a static union, and members that no initializer names": (
        "static const struct { char c; union { short s; float f; } u; _Bool b; } t[3]"
        " = {{1, {.f = 2.5}, 7}, [2] = {.c = 0.5 * 8}}; return t[a % 3].c + t[a % 3].u.f + t->b;",
        "",
        lambda a: (4.5, 1, 5)[a % 3],
    ),
}  # fmt: skip

TAKE = "static int take(int *n) { return (*n)++; }"
FILL = "static void fill(double *p, int n) { goto in; while (n > 0) { in: n--; } *p = n; }"
WORK = "static double store[2], *const work = store;"
UNSEQUENCED = "one operand modifies what another reads or writes"

# The kernel's body, the declarations before it, and the reason.
REFUSED = {
    "modf into shared memory": ("modf(a, work); return *work;", WORK, "records share"),
    "a helper that writes through a shared pointer": (
        "fill(work, a); return *work;", WORK + FILL, "records share",
    ),
    "a helper that hides a shared pointer in a typedef": (
        "return count(a);",
        "typedef int *cell; static int total; static const cell p = &total;"
        " static int count(int n) { return n > 0 ? count(n - 1) : ++*p; }",
        "records share|recursive",
    ),
    "frexp into a static": ("static int e; frexp(a, &e); return e;", "", "records share"),
    "a write to an input": ("*(char *)s = a; return a;", "", "an input column"),
    "a local that points to itself": (
        "list head = {&head, a}; return head.next->value;",
        "typedef struct list { struct list *next; int value; } list; list head = {0, 7};",
        "one pointer may refer to",
    ),
    "a case label in dead code": (
        "switch (a) { case 0: if (0) { case 1: a = 7; } } return a;", "", "case label",
    ),
    "a case label in a branch": (
        "switch (a) { case 0: if (*s) { case 1: a = 7; } } return a;", "", "case label",
    ),
    "an operand and a call": ("int n = a; return n * 100 + take(&n);", TAKE, UNSEQUENCED),
    "an initializer list": (
        "struct { int pos; } l = {a}; int v[] = {l.pos, take(&l.pos)}; return v[0];",
        TAKE,
        UNSEQUENCED,
    ),
    "call arguments": ("return hypot(take(&a), take(&a));", TAKE, UNSEQUENCED),
    "a subscript and a call": ("int v[9], i = 0; v[i] = take(&i); return *v;", TAKE, UNSEQUENCED),
    "a variable": ("int v[9] = {0}; v[a] = a++; return *v;", "", UNSEQUENCED),
    "an alias": (
        "int n = 1, m = 2, *p = &m; if (a) p = &n; return *p + take(&n);", TAKE, UNSEQUENCED,
    ),
    "a struct argument": (
        "struct box b = {a}; return add(b, take(&b.n));",
        TAKE + "struct box { int n; }; static int add(struct box b, int n) { return b.n + n; }",
        UNSEQUENCED,
    ),
    "an out-parameter of libc": ("int e = 0; return e + frexp(a, &e);", "", UNSEQUENCED),
    "an initializer that reads its object": ("int v[2] = {a, v[0]}; return v[1];", "", UNSEQUENCED),
    "signbit as a number": ("float x = a; return signbit(x);", "", "used as a number"),
    "strcmp as a number": ('int r = strcmp(s, "a"); return r == -1;', "", "used as a number"),
    "memcmp as a result": ('return memcmp(s, "ab", 2);', "", "used as a number"),
    "isdigit as a function": ("return (isdigit)(a) + 1;", "", "used as a number"),
    "a NaN payload": ('return nan("7") + a;', "", "payload"),
    "constant_p": ("return __builtin_constant_p(a);", "", "may have side effects"),
    "a public definition of abs": ("return abs(a);", "int abs(int x) { return 1; }", "replaces"),
    "a public definition of ffs": ("return ffs(a);", "int ffs(int x) { return 0; }", "replaces"),
    "a function pointer with a library's name": (
        "return expect(a, 1);",
        "static int add(int x, int y) { return x + y; } int (*expect)(int, int) = add;",
        "through a pointer",
    ),
    "an assembler label": (
        "return cbrt(a);", 'double cbrt(double) __asm__("sqrt");', "not C that lanes can read",
    ),
    "an attribute on a prototype": (
        "return g(a);",
        "int g(int) __attribute__((weak)); int g(int x) { return x; }",
        "not C that lanes can read",
    ),
    "sizeof of an array of variable length": (
        "int n = 3, m[n][n]; return sizeof m[a++ & 1] + a;", "", "variable-length",
    ),
    "break in a loop's condition": (
        "for (;;) { while (({ if (a) break; 0; })) {} return 1; } return 2;", "", "`break`",
    ),
    "two members of a union": (
        "union { int i; char c; } u = {.i = -1, .c = a}; return u.i;", "", "twice",
    ),
}  # fmt: skip


@pytest.fixture(scope="module", params=BUILDS, ids=lambda build: build["compiler"])
def results_by_case(request):
    """Returns each case's outputs. All share one kernel, because compiling dominates the time."""
    helpers = "\n".join(
        f"{declarations}\nstatic double g{index}(int a) {{ {body} }}"
        for index, (body, declarations, _) in enumerate(EXACT.values())
    )
    calls = "".join(f"out[{index}] = g{index}(a);" for index in range(len(EXACT)))
    kernel = create_c_kernel(f"{HEADERS}{helpers}\nvoid f(int32_t a, double *out) {{ {calls} }}")
    kernel = kernel.bind(out=iodc.Out(len(EXACT)))
    assert get_vectorizer_notes(kernel) == []
    table = pa.table({"a": pa.array(INPUTS, pa.int32())})
    rows = run_build(kernel, table, ["a"], request.param).to_pylist()
    return dict(zip(EXACT, zip(*rows, strict=True), strict=True))


@pytest.mark.parametrize("name", EXACT)
def test_result_is_the_value_that_c_specifies(name, results_by_case):
    assert list(results_by_case[name]) == [EXACT[name][2](a) for a in INPUTS]


@pytest.mark.parametrize("name", REFUSED)
def test_unsafe_construct_is_refused_with_its_reason(name):
    body, declarations, reason = REFUSED[name]
    with pytest.raises(VectorizationError) as raised:
        get_vectorizer_notes(create_kernel(body, declarations))
    assert re.match(rf"\w+\.c:[12]: .*({reason})", str(raised.value))


def test_a_typedef_named_bool_is_not_the_boolean_type():
    source = "typedef int bool; int f(int a) { bool b = a; return b; }"
    kernel = iodc.kernel(source=source, function="f")
    table = pa.table({"a": pa.array(INPUTS, pa.int32())})
    assert run_build(kernel, table, ["a"], BUILDS[0]).to_pylist() == INPUTS
