"""Each C construct either gives the baseline's output in lanes, or is refused with its line."""

import re

import numpy as np
import pyarrow as pa
import pytest

import iodc_spark as iodc
from iodc_spark.codegen.errors import VectorizationError
from tests.lanes.compare import assert_matches_baseline, get_vectorizer_notes
from tests.lanes.kernels import BUILDS, RNG, ROW_COUNT, TABLE, create_kernel, select_build
from tests.support import create_c_kernel, run_build

# Each case is a kernel's body and the declarations before it. The keys of SCALARIZED and REFUSED
# are the expected reasons.
IN_LANES = {
    "union": (
        "union { float f; uint32_t u; } p = {.f = a}; p.u = 0x5f3759df - (p.u >> 1); return p.f;",
        "",
    ),
    "bytes of a word": (
        "uint64_t w = a * 0x123456789abcdefu; uint8_t *b = (uint8_t *)&w; b[a & 7] ^= 5;"
        " return w % 1001;",
        "",
    ),
    "unaligned words": (
        "uint32_t h = 0, w; for (size_t i = a & 3; i + 4 <= strlen(s); i += 3)"
        " { memcpy(&w, s + i, 4); h = h * 7 + w; } return h;",
        "",
    ),
    "array of structs": (
        "struct pair p[4] = {{1, 2}, [2] = {3, a}}; p[a & 3].v += 0.5; p[0] = p[a >> 2 & 3];"
        " return p[0].k + p[0].v + sizeof p;",
        "struct pair { char k; double v; };",
    ),
    "cursor struct": (
        "cursor c = {s, 0}; while (next(&c) > ' ') {} return c.seen + (c.at - s);",
        "typedef struct { const char *at; int seen; } cursor;"
        " static int next(cursor *c) { c->seen += 2; return *c->at ? *c->at++ : 0; }",
    ),
    "either string": (
        'const char *t = a & 1 ? s : "fixed"; int n = 0; while (*t) n += *t++; return n;',
        "",
    ),
    "table of strings": (
        "return strlen(names[a & 1]) + !strncmp(names[0], s, 1);",
        'static const char *const names[] = {"a", "three"};',
    ),
    "swapped by lane": (
        "int x[3] = {1, 2, 3}, y[3] = {4, 5, 6}, *p = x, *q = y; if (a & 1) { p = y; q = x; }"
        " p[1] = a; return q[1] * 100 + x[1];",
        "",
    ),
    "null pointer": ("const char *p = strchr(s, ','); return p ? p - s : -1;", ""),
    "goto": (
        "int n = 0; for (int i = 0; i < 9; i++) for (int j = 0; j < i; j++)"
        " if ((n += j) > a) goto out; n = -n; out: return n;",
        "",
    ),
    "switch in a loop": (
        "int n = 0; for (; *s; s++) { switch (*s) { case 'a': continue; default: n++;"
        " case '1': case '7': n *= 3; break; case 'z': return -n; } n ^= 1; } return n;",
        "",
    ),
    "enum": (
        "enum colour c = a & 1 ? RED : BLUE; return c - 8 > 0;",
        "enum colour { RED = 2, BLUE };",
    ),
    "statement expression": ("return ({ __typeof__(a) t = a * 2; t > 9 ? t : -t; });", ""),
    "ctype": (
        "int n = 0; for (; *s; s++) n = n * 3 + !!isspace(*s) + toupper(*s) + !ispunct(*s);"
        " return n;",
        "",
    ),
    "memmove": (
        "char b[48] = \"start\"; strcpy(b + 2, s); memmove(b + (a & 3), b + 2, 9);"
        " memset(b, a, a & 1);"
        " return b[0] + b[3] * 256 + (memcmp(b, b + 1, 3) > 0);",
        "",
    ),
    "matrix of variable size": (
        "int n = (a & 3) + 1, m[n][n + 1]; for (int i = 0; i < n; i++) for (int j = 0; j <= n; j++)"
        " m[i][j] = i * a + j; return m[n - 1][n] + sizeof m;",
        "",
    ),
    "calloc": (
        "int *seen = calloc(128, sizeof(int)); if (!seen) return 0; int max = 0;"
        " for (; *s; s++) if (++seen[(int)*s] > max) max = seen[(int)*s]; free(seen);"
        " return max;",
        "",
    ),
    "too much memory": (
        "int n = a == 50 ? 100000 : 2; char *b = malloc(n); memset(b, a, n);"
        " int last = b[n - 1]; free(b); return last;",
        "",
    ),
    "local tables": (
        "static const struct { short k; double v; } t[] = {{1, -.5}, {2, 1e-3}};"
        " const float u[] = {1, 2.5f};"
        " int squares[8]; for (int i = 0; i < 8; i++) squares[i] = i * i;"
        " return t[a & 1].v * t[a >> 1 & 1].k + u[a & 1] + squares[a & 7];",
        "",
    ),
    "function as argument": (
        "return twice(half, a) + (a > DBL_EPSILON) + copysign(FLT_MIN, a) +"
        " !!signbit(a * 1.f);",
        "static double half(double x) { return x / 2; }"
        " static double twice(double (*g)(double), double x) { return g(g(x)); }",
    ),
    "assert": ("assert(a < 1000); if (a > 999) iodc_fail(\"large\"); return a;", ""),
    "null": ("if (a % 3 == 0) iodc_null(); return a;", ""),
    "division": (
        "uint64_t x = a * 0x9e3779b97f4a7c15u, d = x >> (a & 63); int64_t y = x;"
        " return (x / 7 ^ x % 1000003 ^ x / 0xfffffffffffffff1u ^ y / -3 ^ y % 86400"
        " ^ (d ? x / d + x % d : 0) ^ (a > 0 ? y / a + INT32_MIN / a + ~0u % a : 0)) % (1ull <<"
        " 53);",
        "",
    ),
}  # fmt: skip

SCALARIZED = {
    "`gcd` is recursive": (
        "return gcd(a, 36);",
        "static int gcd(int a, int b) { return b ? gcd(b, a % b) : a; }",
    ),
    "__int128": (
        "return high(a * 0x9e3779b97f4a7c15u);",
        "static uint64_t high(uint64_t x) { return (unsigned __int128)x * x >> 64; }",
    ),
    "goes into a block": (
        "int n = 0; count(s, &n); return n;",
        "static void count(const char *s, int *n) { goto in; while (*s++) { in: ++*n; } }",
    ),
    "`cbrt`": ("return cbrt(a * 1.37e-3 + *s);", ""),
    "`frexp`": ("int e; double m = frexp(a, &e); return m + e;", ""),
    "`strtod`": ("return *s ? strtod(s + 1, NULL) : 0;", ""),
    "`qsort`": (
        "int v[3] = {a, 40, *s}; qsort(v, 3, sizeof *v, order); return v[1];",
        "static int order(const void *p, const void *q) { return *(const int *)p - *(const int"
        " *)q; }",
    ),
    "records share": (
        "if (!table[1]) for (int i = 0; i < 8; i++) table[i] = i * i; return table[a & 7];",
        "static int table[8];",
    ),
    "`snprintf` may have side effects": (
        'char b[16] = "7"; if (a == 3) snprintf(b, 16, "%d", a); return b[0];',
        "",
    ),
}  # fmt: skip

REFUSED = {
    "records share": ("return total += a;", "static int total;"),
    "keeps its value|records share": ("static int calls; if (a) calls++; return calls;", ""),
    "long double": ("long double x = a; x /= 3; return x;", ""),
    "goes into a block": ("goto in; while (a < 7) { in: a++; } return a;", ""),
    "layout of this struct": ("struct { int low : 3; } b; b.low = a; return b.low;", ""),
    "`rand` may have side effects": ("return rand() + a;", ""),
    "pointer is converted": ("return (uintptr_t)s & 0;", ""),
    "not C that lanes can read": ('__asm__("" : "+r"(a)); return a;', ""),
    "through a pointer": (
        "return steps[a & 1](a);",
        "static double same(double x) { return x; } double (*steps[2])(double) = {same, same};",
    ),
    "no vector form|not C that": ("double _Complex z = a; return z * z;", ""),
    "in a loop": ("for (int i = 0; i < a; i++) free(malloc(8)); return a;", ""),
}  # fmt: skip


@pytest.mark.parametrize("name", IN_LANES)
def test_construct_is_fully_vectorized(name):
    kernel = create_kernel(*IN_LANES[name])
    assert_matches_baseline(kernel, TABLE, select_build(name))
    assert get_vectorizer_notes(kernel) == []


@pytest.mark.parametrize("reason", SCALARIZED)
def test_scalarized_construct_is_noted_with_its_reason(reason):
    kernel = create_kernel(*SCALARIZED[reason])
    assert_matches_baseline(kernel, TABLE, select_build(reason))
    assert any(
        re.match(r"\w+\.c:[12]: ", note) and reason in note for note in get_vectorizer_notes(kernel)
    )


@pytest.mark.parametrize("reason", REFUSED)
def test_unsupported_construct_is_refused_with_its_line(reason):
    with pytest.raises(VectorizationError, match=rf"^\w+\.c:2: .*({reason})"):
        get_vectorizer_notes(create_kernel(*REFUSED[reason]))


def test_a_fast_math_pragma_is_refused():
    kernel = create_c_kernel('#pragma GCC optimize("Ofast")\ndouble f(double x) { return x / 3; }')
    with pytest.raises(VectorizationError, match="pragma"):
        get_vectorizer_notes(kernel)


def test_arrays_too_large_for_the_stack_are_refused():
    with pytest.raises(VectorizationError, match="too large"):
        get_vectorizer_notes(create_kernel("int big[500000]; big[a & 7] = 1; return big[a & 7];"))


def test_only_an_active_lane_fails():
    kernel = create_kernel('if (a == 50) iodc_fail("fifty"); return a;')
    with pytest.raises(AssertionError, match="fifty"):
        run_build(kernel, TABLE, ["a", "s"], BUILDS[0])
    assert_matches_baseline(kernel, TABLE.filter(TABLE["a"].to_numpy() != 50), *BUILDS)


def test_variable_length_outputs_keep_their_order_and_may_exceed_their_capacity():
    kernel = create_c_kernel("""
        void f(int32_t a, const char *s, char *out, int64_t *out_len, int32_t *size) {
            int64_t n = 0;
            for (int pass = 0; pass < (a == 50 ? 40 : 1); pass++)
                for (const char *p = s; *p; p++)
                    if (*p != ' ' && n++ < *out_len) out[n - 1] = *p;
            if (a < 0) iodc_null();
            *size = *out_len = n;
        }""").bind(size=iodc.Out())
    assert_matches_baseline(kernel, TABLE, *BUILDS)


def test_string_lists_are_read_without_copying():
    kernel = create_c_kernel("""
        int64_t f(const iodc_strings *words, const iodc_strings *stops) {
            int64_t hits = 0, length, other;
            for (int64_t i = 0; i < iodc_count(words); i++)
                for (int64_t j = 0; j < iodc_count(stops); j++) {
                    const char *word = iodc_get(words, i, &length);
                    const char *stop = iodc_get(stops, j, &other);
                    hits += length == other && !__builtin_memcmp(word, stop, length);
                }
            return hits;
        }""").bind(stops=["a", "B", "7z", ""])
    assert_matches_baseline(
        kernel, pa.table({"words": [s.split(" ") for s in TABLE["s"].to_pylist()]}), *BUILDS
    )


def test_a_reduce_adds_in_record_order_for_each_key():
    kernel = create_c_kernel("""
        void f(int32_t a, const char *s, float *sums) {
            float score = a;
            for (; *s; s++) score = score * 1.7f + *s;
            if (a < 0) return;
            if (a & 1) sums[a % 3] += score;
        }""").bind(sums=iodc.State(3))
    assert_matches_baseline(kernel, TABLE, *BUILDS)
    assert_matches_baseline(kernel, TABLE, *BUILDS, groups=np.arange(ROW_COUNT) % 5)
    assert "the state is updated record by record" in get_vectorizer_notes(kernel)[0]


def test_a_reduce_with_no_vectorizable_work_is_refused():
    kernel = create_c_kernel("void f(double x, double *sum) {\n*sum += x; }").bind(
        sum=iodc.State(1)
    )
    with pytest.raises(VectorizationError, match=":2: the state is updated before"):
        get_vectorizer_notes(kernel)


@pytest.mark.parametrize("row_count", [1, 17, 2051, 4500])
def test_any_row_count_and_string_length_matches_the_baseline(row_count):
    kernel = create_kernel("uint32_t h = a; while (*s) h = h * 31 + *s++; return h;")
    texts = ["x" * (100_000 if row == 9 else row % 37) for row in range(row_count)]
    table = pa.table({"a": np.arange(row_count, dtype=np.int32), "s": texts})
    assert_matches_baseline(kernel, table, BUILDS[0])


@pytest.mark.parametrize(
    ("instruction_set", "length"), [("native", 5), ("native", 250), ("native", 3000), ("avx2", 30)]
)
def test_gathers_match_the_baseline_for_every_table_size_and_element_width(instruction_set, length):
    kernel = create_c_kernel("""
        double f(uint32_t a, const uint8_t *t1, int64_t t1_len, const int16_t *t2, const float *t4,
                 const double *t8, int64_t t8_len) {
            int i = a % t1_len, near = t1_len - 1 - a % 5, row = a % (t1_len / 5);
            return t1[i] + t2[i] + t4[i] + t8[i] + t1[near] * t2[near] * t4[near] * t8[near]
                + t2[row * 4 + 1] + t4[row * 5 + 4] + t8[(row + 1) * 3 - 2];
        }""")
    values = RNG.integers(0, 250, length)
    dtypes = {"t1": np.uint8, "t2": np.int16, "t4": np.float32, "t8": np.float64}
    kernel = kernel.bind(**{name: values.astype(dtype) for name, dtype in dtypes.items()})
    table = pa.table({"a": RNG.integers(0, 10_000, ROW_COUNT)})
    assert_matches_baseline(
        kernel, table, *[build | {"target": instruction_set} for build in BUILDS]
    )


def test_unsigned_numbers_convert_with_no_fused_instruction():
    kernel = create_c_kernel("float f(int32_t a) { return a * 0x9e3779b9u; }")
    assert_matches_baseline(
        kernel, TABLE.select(["a"]), *[build | {"target": "avx2"} for build in BUILDS]
    )


def test_exp_and_log_are_bit_identical_to_libm():
    kernel = create_c_kernel("""
        void f(double x, double *out) { out[0] = exp(x); out[1] = expf(x); out[2] = log(x); }
        """).bind(out=iodc.Out(3))
    count = 40_000
    random_bits = RNG.integers(0, 2**64, count, dtype=np.uint64).view(np.float64)
    near_one = 1 + RNG.normal(size=count) * 2.0 ** -RNG.integers(0, 30, count)
    values = [random_bits, near_one, RNG.normal(size=count) * 3, RNG.uniform(-760, 760, count)]
    assert_matches_baseline(kernel, pa.table({"x": np.concatenate(values)}), *BUILDS)
