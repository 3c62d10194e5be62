"""Kernel sources, and the errors for an invalid kernel, binding or column."""

import shutil
import zlib

import numpy as np
import pyarrow as pa
import pytest

import iodc_spark as iodc
from tests.support import JOBS, create_c_kernel, run_build

NUMBERS = pa.table({"x": [1, 2, 3]})
TUNED_COMBINATION = {"compiler": "clang-zig", "specialise": "on", "target": "native"}


def test_a_compile_error_shows_the_users_file_and_line(tmp_path):
    (tmp_path / "bad.c").write_text("int f(int x) {\n    return y;\n}\n")
    with pytest.raises(iodc.CompileError, match=r"bad\.c:2:\d+: error: .*y") as raised:
        iodc.kernel(tmp_path / "bad.c", "f")
    assert "probe" not in str(raised.value)


def test_the_error_names_a_misspelled_or_undefined_function():
    with pytest.raises(iodc.KernelError, match="neerest"):
        iodc.kernel(JOBS / "kmeans.c", "neerest")
    with pytest.raises(iodc.KernelError, match="does not define it"):
        create_c_kernel("int f(int);")
    with pytest.raises(iodc.IodcError, match="helper"):
        create_c_kernel("int helper(int); int f(int x) { return helper(x); }").run(NUMBERS, "x")


def test_the_kernel_embeds_its_files_and_headers(tmp_path):
    root = tmp_path / "my project #1"
    for name, text in {
        "src/main.c": '#include "../common/twice.h"\n#include <scale.h>\nint other(int);\n'
        "static int f(int x) { return other(twice(x)) * SCALE + OFFSET; }",
        "common/twice.h": "static inline int twice(int x) { return 2 * x; }",
        "inc/scale.h": "#define SCALE 10",
        "lib/other.c": "#include <iodc.h>\n"
        "int other(int x) { if (x == 4) iodc_null(); return x + 1; }",
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)

    def load_kernel(directory):
        options = {"sources": [directory / "lib/other.c"], "include_dirs": [directory / "inc"]}
        return iodc.kernel(directory / "src/main.c", "f", defines={"OFFSET": 7}, **options)

    kernel, copied_kernel = (
        load_kernel(root),
        load_kernel(shutil.copytree(root, tmp_path / "elsewhere")),
    )
    shutil.rmtree(root)
    assert kernel.run(NUMBERS, "x").to_pylist() == [37, None, 77]
    assert run_build(kernel, NUMBERS, ["x"], TUNED_COMBINATION).to_pylist() == [37, None, 77]
    assert copied_kernel.spec.key == kernel.spec.key


def test_inline_source_with_headers_has_a_stable_key(tmp_path):
    (tmp_path / "k.h").write_text("#define K 5")
    first, second = (
        create_c_kernel('#include "k.h"\nint f(int x) { return x * K; }', include_dirs=tmp_path)
        for _ in range(2)
    )
    assert first.run(NUMBERS, "x").to_pylist() == [5, 10, 15]
    assert first.spec.key == second.spec.key


def test_a_file_with_a_bom_and_crlf_line_endings_compiles(tmp_path):
    text = b"\xef\xbb\xbf/* caf\xe9 */\r\n#define TWO \\\r\n 2\r\nint f(int x) { return x * TWO; }"
    (tmp_path / "k.c").write_bytes(text)
    kernel = iodc.kernel(tmp_path / "k.c", "f")
    assert kernel.run(NUMBERS, "x").to_pylist() == [2, 4, 6]
    assert run_build(kernel, NUMBERS, ["x"], TUNED_COMBINATION | {"lanes": "8"}).to_pylist() == [
        2,
        4,
        6,
    ]


def test_a_utf16_file_is_rejected(tmp_path):
    (tmp_path / "k.c").write_text("int f(int x) { return x; }", "utf-16")
    with pytest.raises(iodc.KernelError, match="UTF-16"):
        iodc.kernel(tmp_path / "k.c", "f")


def test_cxx_namespaces_enums_and_exceptions_are_supported():
    kernel = iodc.kernel(
        source="""
        #include <algorithm>
        #include <stdexcept>
        #include <vector>
        namespace stats {
        enum class Extreme : int { low, high };
        long long extreme(const long long *v, std::size_t v_len, Extreme which) {
            std::vector<long long> sorted(v, v + v_len);
            if (sorted.empty()) throw std::invalid_argument("the array is empty");
            std::sort(sorted.begin(), sorted.end());
            return which == Extreme::low ? sorted.front() : sorted.back();
        }
        }""",
        function="stats::extreme",
    ).bind(which=1)
    table = pa.table({"v": [[3, 9, 1], [4]]})
    assert kernel.run(table, "v").to_pylist() == [9, 4]
    assert run_build(kernel, table, ["v"], TUNED_COMBINATION).to_pylist() == [9, 4]
    with pytest.raises(iodc.RecordError, match="row 1: the array is empty"):
        kernel.run(pa.table({"v": [[1], []]}), "v")


def test_a_system_library_is_linked():
    text = (
        "#include <zlib.h>\nuint32_t f(const uint8_t *b, int b_len) { return crc32(0, b, b_len); }"
    )
    result = create_c_kernel(text, libraries=["z"]).run(pa.table({"b": [b"abc"]}), "b")
    assert result.to_pylist() == [zlib.crc32(b"abc")]
    with pytest.raises(iodc.CompileError, match="no_such_library"):
        create_c_kernel(text, libraries=["no_such_library"])


def test_a_kernel_may_share_a_name_with_the_generated_code():
    kernel = create_c_kernel("int frame(int row, int begin) { return row + begin; }", "frame").bind(
        begin=1
    )
    assert run_build(kernel, NUMBERS, ["x"], {"specialise": "on"}).to_pylist() == [2, 3, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"function": "f(); int g"}, "not the name of a C function"),
        ({"libraries": ["-Wl,-rpath,x"]}, "not a library"),
        ({"defines": {"A B": 1}}, "not a macro"),
        ({"defines": {"A": "1\n#include <x>"}}, "not a macro"),
        ({"include_dirs": ["/no/such/directory"]}, "not a directory"),
        ({"sources": ["missing.c"]}, "There is no file"),
        ({"tolerance": -1}, "tolerance is -1"),
        ({"tunables": {"T": []}}, "needs a list of values"),
        ({"tunables": {"T": [1, 2]}, "constraints": lambda T: T > 1}, "violate a constraint"),
        ({"tunables": {"T": [1, 2]}, "constraints": ["T > 1"]}, "A constraint is a function"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(iodc.KernelError, match=message):
        create_c_kernel("int f(int x) { return x; }", **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("union p { int a; }; int f(union p point) { return 0; }", "`point` has a union"),
        ("int f(const void *rows) { return 0; }", "parameter `rows`"),
        ("struct n { struct n *next; }; int f(struct n x) { return 0; }", "contains itself"),
        ("struct b { int a : 3; }; int f(struct b x) { return 0; }", "bit-field"),
        ("struct o; int f(const struct o *x) { return 0; }", "incomplete struct"),
        ("const int *f(int x) { return 0; }", "of unknown length"),
        ("long double f(int x) { return 0; }", "it returns the type `long double`"),
        ("int f(int x, ...) { return 0; }", "varying number"),
        ("void f(int x) {}", "has no result"),
        ("void f(int x, float *out) { *out = x; }", r"If `float \*out` is one, bind it"),
    ],
)
def test_unsupported_signatures_are_rejected(text, message):
    with pytest.raises(iodc.KernelError, match=message):
        create_c_kernel(text).run(NUMBERS, "x")


@pytest.fixture(scope="module")
def lloyd_step_kernel():
    return iodc.kernel(JOBS / "kmeans.c", "lloyd_step")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"centers": [1.0]}, "Did you mean `centres`"),
        ({"x_len": 3}, "is filled in from `x`"),
        ({"k": 2.5}, "cannot take 2.5"),
        ({"k": None}, "cannot take None"),
        ({"k": [1]}, "takes one number"),
        ({"k": 2**63}, "does not fit"),
        ({"centres": 1.0}, "takes an array"),
        ({"centres": [[1.0], [1.0, 2.0]]}, "rectangular"),
        ({"centres": np.broadcast_to(np.float32(0), 2**29)}, "the limit for a constant"),
        ({"centres": iodc.Out(3)}, "cannot be written to"),
        ({"sums": iodc.State(0)}, "an integer from 1"),
        ({"sums": iodc.State(2, merge="mean")}, "identity="),
        ({"sums": iodc.State(2, merge="f", identity=[1, 2, 3])}, "identity has 3 values"),
    ],
)
def test_invalid_bindings_are_rejected(lloyd_step_kernel, values, message):
    with pytest.raises(iodc.KernelError, match=message):
        lloyd_step_kernel.bind(**values)


def test_a_merge_function_is_checked_before_any_record_runs():
    text = "void wrong(float *into, const float *from, int64_t n) {}\n"
    kernel = create_c_kernel(text + "void f(int x, double *s) { *s += x; }")
    for merge in ("wrong", "missing"):
        with pytest.raises(iodc.KernelError, match=rf"{merge}\(double \*into"):
            kernel.bind(s=iodc.State(merge=merge, identity=0))


def test_a_mismatch_names_the_parameter_and_the_column():
    nearest = iodc.kernel(JOBS / "kmeans.c", "nearest")
    table = pa.table({"features": ["text"]})
    with pytest.raises(iodc.ColumnError, match=r"`const float \*centres`, `int64_t k`.*`features`"):
        nearest.run(table, "features")
    bound = nearest.bind(centres=[0.0], k=1)
    with pytest.raises(
        iodc.ColumnError, match=r"`x` is `const float \*`, but column `features` is string"
    ):
        bound.run(table, "features")
    with pytest.raises(iodc.ColumnError, match=r"column `feature`\. Its columns are features"):
        bound.run(table, "feature")
    with pytest.raises(iodc.ColumnError, match="`int32_t`, but column `x` is double"):
        create_c_kernel("int f(int n) { return n; }").run(pa.table({"x": [1.0]}), "x")
