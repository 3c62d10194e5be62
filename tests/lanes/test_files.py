"""The vectorizer follows calls into a kernel's other files, each with its own file scope."""

import pytest

import iodc_spark as iodc
from iodc_spark.codegen.errors import VectorizationError
from tests.lanes.compare import assert_matches_baseline, get_vectorizer_notes
from tests.lanes.kernels import BUILDS, TABLE, select_build

POINT = "typedef struct { float x; short tag; double y; } point;"

# The main file's declarations, the kernel's body, and the other files.
IN_LANES = {
    "statics, macros and types of one name": (
        """#define STEP 3
        typedef int number; static const int t[] = {1, 2, 3, 4}; double g(int);
        static number h(number x) { return x * STEP + t[x & 3]; }""",
        "return h(a) + g(a);",
        """#define STEP 0.5
        typedef double number; static const float t[] = {.1f, .2f, .3f, .4f};
        static number h(number x) { return x * STEP + t[(int)x & 3]; }
        double g(int x) { return h(x); }""",
    ),
    "a static of the same name as a public function": (
        "int g(int), h(int);",
        "return g(a) * 1000 + h(a);",
        "static int h(int x) { return x + 1; } int g(int x) { return h(x); }",
        "int h(int x) { return x - 7; }",
    ),
    "a chain, and a call back into the main file": (
        "int g(const char *); int weight(int c) { return c % 5; }",
        "return g(s);",
        "int h(int); int g(const char *s) { int n = 0; while (*s) n += h(*s++); return n; }",
        "int weight(int); int h(int c) { return c > 64 ? weight(c) : 1; }",
    ),
    "structs by value, by pointer and in a table": (
        f"{POINT} point g(point, point *); extern const point corners[];",
        "point p = corners[a & 1], q = {a}; point r = g(p, &q); return r.x + r.y * q.tag;",
        f"""{POINT} const point corners[] = {{{{1, 2, 3}}, {{4, 5, 6}}}};
        point g(point p, point *q) {{ q->tag = p.tag; p.x *= q->x; return p; }}""",
    ),
    "one address for a table": (
        "extern const int t[4]; const int *g(int);",
        "return (g(a) == t + 2) + *g(a);",
        "const int t[4] = {10, 20, 30, 40}; const int *g(int x) { return t + (x & 3); }",
    ),
    "a table in a third file, and one that only lacks const": (
        "int g(int);",
        "return g(a);",
        """extern const short far[]; extern const int scale; static char near[] = {3, 1, 2, 0};
        int g(int x) { return scale * far[near[x & 3]]; }""",
        "const short far[] = {5, -6, 7, 8}; const int scale = 9;",
    ),
    "libraries that the main file does not include": (
        "double g(int, const char *);",
        "double sin = 2; return sin * g(a, s);",
        """#include <ctype.h>
        #include <math.h>
        #include <stdlib.h>
        double g(int x, const char *s) {
            return sin(x) + expf(x / 64.f) + atof(s) + toupper(*s) + !!isalpha(*s);
        }""",
    ),
    "a table that a constructor fills, and a recursive helper": (
        "int g(int);",
        "return g(a & 7);",
        """static int t[2]; __attribute__((constructor)) static void fill(void) { t[1] = 5; }
        static int count(int x) { return x < 2 ? 1 : x * count(x - 1); }
        int g(int x) { return t[x & 1] + count(x); }""",
    ),
    "a null from another file": (
        "extern int g(int);",
        "return g(a);",
        "#include <iodc.h>\nint g(int x) { if (x < 0) iodc_null(); return x; }",
    ),
}

REFUSED = {
    "the files disagree on the type of `g`": (
        "int g(long);",
        "return g(a);",
        "int g(int x) { return x; }",
    ),
    "a function is passed to `g`": (
        "static int h(int x) { return x; } int g(int (*)(int), int);",
        "return g(h, a);",
        "static int h(int x) { return -x; } int g(int (*c)(int), int x) { return c(x) * h(2); }",
    ),
    "`t` is thread-local": (
        "int g(int);",
        "return g(a);",
        "static _Thread_local int t[2]; int g(int x) { return t[x & 1]; }",
    ),
    "a pragma may change how the file of `g` rounds": (
        "double g(int);",
        "return g(a);",
        "#pragma STDC FP_CONTRACT ON\ndouble g(int x) { return x * 0.1 + 3; }",
    ),
}


def create_multi_file_kernel(directory, declarations, body, *other_sources):
    texts = [f"{declarations}\ndouble f(int a, const char *s) {{ {body} }}", *other_sources]
    paths = [directory / f"{index}.c" for index in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text + "\n")
    return iodc.kernel(paths[0], "f", sources=paths[1:])


@pytest.mark.parametrize("name", IN_LANES)
def test_calls_across_files_are_vectorized(name, tmp_path):
    kernel = create_multi_file_kernel(tmp_path, *IN_LANES[name])
    assert_matches_baseline(
        kernel, TABLE, *(BUILDS if "libraries" in name else [select_build(name)])
    )
    assert not [note for note in get_vectorizer_notes(kernel) if "a group" in note]


@pytest.mark.parametrize("reason", REFUSED)
def test_unsupported_calls_across_files_are_refused(reason, tmp_path):
    with pytest.raises(VectorizationError, match=rf"\d\.c:\d+: .*{reason}"):
        get_vectorizer_notes(create_multi_file_kernel(tmp_path, *REFUSED[reason]))


def test_a_mutable_array_in_another_file_keeps_its_values(tmp_path):
    kernel = create_multi_file_kernel(
        tmp_path,
        "extern int t[2]; void fill(void); int g(int);",
        "if (!t[1]) fill(); return g(a);",
        "int t[2]; void fill(void) { t[1] = 5; } int g(int x) { return t[x & 1]; }",
    )
    assert_matches_baseline(kernel, TABLE, *BUILDS)
