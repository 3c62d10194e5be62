"""LTO, Clang's profiles, the memory pool and the order by length keep the baseline's results."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import iodc_spark as iodc
from iodc_spark.model.combination import Combination
from iodc_spark.toolchain.kernel_builder import KernelBuilder
from iodc_spark.worker.arrow.input_batch import InputBatch
from iodc_spark.worker.call_frame import CallFrame
from iodc_spark.worker.native import DONE, KernelLibrary
from tests.lanes.compare import assert_matches_baseline, get_compiler_names
from tests.support import create_c_kernel, create_kernel_target, get_host, require_cpu_features

CLANG = "clang-zig"
_rng = np.random.default_rng(0)
TEXTS = pa.table(
    {"text": ["".join(_rng.choice(list("abc"), size)) for size in _rng.integers(0, 300, 1300)]}
)


def create_builder(kernel):
    return KernelBuilder(get_host(), kernel.spec.source, kernel.spec.layout)


def create_two_file_kernel(directory, main_text, other_text):
    (directory / "other.c").write_text(f"#include <stdint.h>\n{other_text}")
    return create_c_kernel(main_text, sources=[directory / "other.c"])


def load_library(kernel, choices):
    return KernelLibrary(
        get_host(), create_builder(kernel).build_library(Combination(choices)).path
    )


def run_library(library, kernel, values):
    """Returns the outcome and the results of a kernel of one integer."""
    batch = InputBatch(kernel.spec.layout, [pa.array(values)], ["x"])
    frame = CallFrame(kernel.spec, batch.inputs, batch.row_count)
    return library.call_entry(frame.c_frame, 0, len(values)), frame.buffers[-1].values.tolist()


@pytest.mark.parametrize("compiler", get_compiler_names())
def test_lto_inlines_across_files_and_keeps_the_traps(compiler, tmp_path):
    kernel = create_two_file_kernel(
        tmp_path,
        """static int adjust(int x) { return x + 1; }
           int divide(int, int);
           int f(int x) { return divide(INT32_MIN, adjust(x)); }""",
        """static int divisor_offset;
           __attribute__((constructor)) static void initialize(void) { divisor_offset = 1; }
           static int adjust(int x) { return x - divisor_offset; }
           int divide(int x, int y) { return x / adjust(y); }""",
    )
    builder = create_builder(kernel)
    combination = builder.space.normalize_choices({"compiler": compiler, "lto": "on"})
    build = builder.build_library(combination, extra_options=["-g0"])
    assert not re.search(r"(?m)^divide:", (build.path.parent / "0.s").read_text())
    library = KernelLibrary(get_host(), build.path)
    assert run_library(library, kernel, [2, 4])[1] == [-(2**30), -(2**29)]
    assert all(run_library(library, kernel, [divisor])[0].is_trap for divisor in (0, -1))


def test_a_column_that_another_file_only_reads_is_not_copied(tmp_path):
    kernel = create_two_file_kernel(
        tmp_path,
        """int swap_first(const char *, const char *);
           int f(const char *source, const char *target) { return swap_first(source, target); }""",
        "int swap_first(const char *source, char *target) { return *target = *source; }",
    )
    assert kernel.spec.source.read_only_parameters == {"source"}


@require_cpu_features("avx2", "fma", "bmi2")
def test_gcc_does_not_fuse_an_alternating_sum_of_products():
    kernel = create_c_kernel("""
        void f(const double *v, double *product) {
            double a = v[0], b = v[1], c = v[2], d = v[3];
            product[0] = a * c - b * d;
            product[1] = a * d + b * c;
        }""").bind(product=iodc.Out(2))
    table = pa.table({"v": np.random.default_rng(0).random((100, 4)).tolist()})
    assert_matches_baseline(kernel, table, {"target": "avx2"})


@pytest.mark.parametrize("choices", [{}, {"lto": "on", "order": "length"}])
def test_a_clang_profile_has_the_counts_of_the_sample(choices, tmp_path):
    kernel = create_two_file_kernel(
        tmp_path,
        """int get_weight(char);
           int f(const char *text, int64_t text_len) {
               int sum = 0;
               for (int64_t i = 0; i < text_len; i++) sum += get_weight(text[i]);
               return sum;
           }""",
        """int get_weight(char letter) {
               switch (letter) { case 'z': return 7; case 'a': return 1; default: return 3; }
           }""",
    )
    choices = choices | {"compiler": CLANG, "target": "native", f"{CLANG}:profile": "on"}
    target, _ = create_kernel_target(kernel, TEXTS, ["text"])
    directory = target.build_combination(Combination(choices)).path.parent
    modules = "".join(path.read_text() for path in directory.glob("*.ll"))
    weights = re.search(r'  \], !prof !{!"branch_weights", i32 (\d+), i32 1, i32 (\d+)}', modules)
    assert int(weights[1]) / int(weights[2]) == pytest.approx(2, 0.1)
    assert_matches_baseline(kernel, TEXTS, choices)


@pytest.mark.parametrize("compiler", get_compiler_names())
def test_the_order_by_length_runs_every_row_once(compiler):
    kernel = create_c_kernel("""
        void f(const char *text, int64_t text_len, int *counts) {
            if (text_len % 7 == 3) iodc_null();
            for (int64_t i = 0; i < text_len; i++) counts[text[i] - 'a']++;
        }""").bind(counts=iodc.Out(3))
    for row_count in (1, 512, len(TEXTS)):
        assert_matches_baseline(
            kernel, TEXTS[:row_count], {"compiler": compiler, "target": "native", "order": "length"}
        )


def test_a_reduce_keeps_the_order_of_its_rows():
    kernel = create_c_kernel("void f(const char *text, double *sum) { *sum += *text / 3.0; }")
    assert "order" not in create_builder(kernel.bind(sum=iodc.State())).space.parameters


# Keeps blocks of random sizes alive, more in total than the pool holds, and checks their contents.
RANDOM_ALLOCATIONS = """
    #include <stdlib.h>
    #include <string.h>
    int64_t f(int64_t x) {
        uint8_t *blocks[48] = {strdup("from the C library")};
        size_t sizes[48] = {0};
        uint64_t state = x, sum = 0;
        for (int step = 0; step < 400; step++) {
            state = state * 6364136223846793005u + 1442695040888963407u;
            int index = (state >> 58) % 48, operation = state >> 50 & 3;
            size_t size = (state >> 20 & 0x3ffff) >> (state >> 40 & 15) * (x & 1);
            size_t kept = operation ? 0 : size < sizes[index] ? size : sizes[index];
            for (size_t i = 0; i < sizes[index]; i += 1 + i / 4) sum = sum * 31 + blocks[index][i];
            if (operation) free(blocks[index]);
            blocks[index] = operation == 0   ? realloc(blocks[index], size)
                            : operation == 1 ? calloc(size, 1)
                                             : malloc(size);
            if ((uintptr_t)blocks[index] % 16) iodc_fail("a block is not aligned");
            if (operation != 1 && size) memset(blocks[index] + kept, step, size - kept);
            sizes[index] = size;
        }
        for (int index = 0; index < 48; index++) free(blocks[index]);
        return sum;
    }"""


def test_the_pool_behaves_as_malloc_on_several_threads():
    kernel, seeds = create_c_kernel(RANDOM_ALLOCATIONS), list(range(20))
    expected = run_library(load_library(kernel, {}), kernel, seeds)[1]
    library = load_library(kernel, {"allocator": "pool"})
    with ThreadPoolExecutor(3) as executor:
        runs = list(executor.map(lambda _: run_library(library, kernel, seeds), range(3)))
    assert [(outcome.status, results) for outcome, results in runs] == [(DONE, expected)] * 3


def test_the_pool_traps_on_a_double_free():
    kernel = create_c_kernel("""
        #include <stdlib.h>
        int f(int x) {
            void *volatile block = malloc(8);
            for (int i = 0; i < x; i++) free(block);
            return x;
        }""")
    library = load_library(kernel, {"allocator": "pool"})
    assert run_library(library, kernel, [1])[0].status == DONE
    assert run_library(library, kernel, [2])[0].is_trap


def test_there_is_no_pool_if_a_library_could_free_a_block():
    kernel = create_c_kernel("""
        #include <stdlib.h>
        int64_t f(int x) { return (int64_t)reallocarray(malloc(8), x, 8); }""")
    assert "allocator" not in create_builder(kernel).space.parameters
