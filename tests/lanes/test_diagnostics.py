"""A kernel that prints in an error branch is tuned, and each row still prints only once."""

import numpy as np
import pytest

import iodc_spark as iodc
from iodc_spark.toolchain import reproducibility
from tests.support import create_c_kernel, read_log_rows, write_promotion

HEADERS = "#include <assert.h>\n#include <stdio.h>\n#include <stdlib.h>\n"
SOURCE = """int64_t f(int64_t x) {
    assert(x != -1);
    if (x < 0) { perror("negative"); exit(1); }
    if (x % 1000 == 7) x += fprintf(stderr, "row %d\\n", (int)x);
    return 2 * x;
}"""


def list_printed_rows(capfd):
    return [line for line in capfd.readouterr().err.splitlines() if line.startswith("row ")]


@pytest.mark.parametrize(
    ("call", "is_tunable"),
    [
        ('printf("%d", x); exit(1)', True),
        ('fputs("bad", stderr)', True),
        ('fputs("bad", fopen("log", "a"))', False),
        ('printf("%d", rand())', False),
    ],
)
def test_only_printing_and_exiting_count_as_diagnostics(call, is_tunable):
    source = create_c_kernel(
        f"{HEADERS}int f(int x) {{ if (x) {{ {call}; }} return x; }}"
    ).spec.source
    assert reproducibility.may_have_side_effects(source) != is_tunable
    assert bool(reproducibility.find_impure_symbols(source)) != is_tunable


@pytest.mark.parametrize(
    "choices",
    [{"lanes": "8"}, pytest.param({"compiler": "clang-zig"}, marks=pytest.mark.slow)],
    ids=str,
)
def test_a_tuned_build_leaves_printing_to_the_baseline(store, capfd, choices):
    kernel, rows = create_c_kernel(HEADERS + SOURCE), np.arange(3000)
    write_promotion(store, kernel, choices)
    results = kernel.run({"x": rows}, "x").to_pylist()
    assert results == [2 * (x + len(f"row {x}\n") * (x % 1000 == 7)) for x in rows]
    assert list_printed_rows(capfd) == ["row 7", "row 1007", "row 2007"]
    assert not read_log_rows("events", kind="baseline_only")

    with pytest.raises(iodc.RecordError, match=r"SIGABRT.* on row 1"):
        kernel.run({"x": np.array([7, -1, 1])}, "x")
    printed = capfd.readouterr().err
    assert (printed.count("row 7"), printed.count("x != -1")) == (1, 1)


@pytest.mark.slow
def test_trials_print_nothing(capfd):
    create_c_kernel(HEADERS + SOURCE).tune({"x": np.arange(50_000)}, "x", trials=3)
    assert not list_printed_rows(capfd)
    assert any(row["candidate_seconds"] for row in read_log_rows("trials"))
