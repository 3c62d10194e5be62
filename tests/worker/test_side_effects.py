"""No side effect is repeated, and Spark is told when a kernel is not deterministic."""

import subprocess

import numpy as np
import pytest
from pyspark.sql import functions as F

import iodc_spark as iodc
from tests.support import create_c_kernel, read_log_rows, write_promotion

LIBRARY_SOURCE = """
#include <stdio.h>
#include <unistd.h>
static FILE *log_file;
__attribute__((constructor)) static void open_log(void) {
    if (KEEPS_OPEN) log_file = fopen(LOG, "a");
}
void record_event(void) {
    FILE *file = log_file ? log_file : fopen(LOG, "a");
    fputc('x', file);
    log_file ? fflush(file) : fclose(file);
}
"""
KERNEL_SOURCE = """void record_event(void);
int64_t f(int64_t x) {
    record_event();
    for (volatile int i = 0; i < 20000; i++) {}
    if (x == 77777) iodc_fail("bad row");
    return x;
}"""


@pytest.fixture(params=[0, 1], ids=["opens-each-time", "keeps-open"])
def logging_kernel(tmp_path, request):
    """Returns a kernel whose library appends one byte per row to a file, and that file's path."""
    log_path, library_path = tmp_path / "events.log", tmp_path / "libevents.so"
    options = ["-shared", "-fPIC", f'-DLOG="{log_path}"', f"-DKEEPS_OPEN={request.param}"]
    subprocess.run(
        ["cc", *options, "-xc", "-", "-o", library_path], input=LIBRARY_SOURCE.encode(), check=True
    )
    log_path.touch()
    return create_c_kernel(KERNEL_SOURCE, libraries=[library_path]), log_path


def test_a_library_writes_once_for_each_row_of_a_job(spark, logging_kernel):
    kernel, log_path = logging_kernel
    spark.conf.set("spark.iodc.opening_percent", "100")
    spark.conf.set("spark.iodc.poll_interval", "20ms")
    row_count = 0
    while not read_log_rows("events", kind="baseline_only") and row_count < 300_000:
        kernel.map(spark.range(15_000), "id").write.format("noop").mode("overwrite").save()
        row_count += 15_000
    assert log_path.stat().st_size == row_count
    assert "side effect" in read_log_rows("events", kind="baseline_only")[0]["detail"]


def test_tune_performs_no_side_effect(logging_kernel):
    kernel, log_path = logging_kernel
    kernel.tune({"x": np.arange(1000)}, "x", trials=2)
    assert log_path.stat().st_size == 0
    assert "side effect" in read_log_rows("events", kind="baseline_only")[0]["detail"]


def test_a_stored_winner_is_not_audited_with_side_effects(store, logging_kernel):
    kernel, log_path = logging_kernel
    write_promotion(store, kernel, {"level": "O2"})
    kernel.run({"x": np.arange(1000)}, "x")
    assert log_path.stat().st_size == 1000


def test_locating_a_fault_repeats_no_row(logging_kernel):
    kernel, log_path = logging_kernel
    with pytest.raises(iodc.RecordError, match="failed on row 277: bad row"):
        kernel.run({"x": np.arange(77_500, 78_000)}, "x")
    assert log_path.stat().st_size == 278


def test_a_filter_does_not_repeat_a_side_effect(spark, logging_kernel):
    kernel, log_path = logging_kernel
    df = spark.range(100).withColumn("copy", kernel("id")).where("copy < 50")
    assert len(df.collect()) == 50
    assert log_path.stat().st_size == 100


@pytest.mark.parametrize(
    "body",
    [
        "int rand(void); return rand() / 2147483648.0;",
        "static uint32_t state = 1; state = state * 1664525 + 1013904223; return state / 0x1p32;",
    ],
    ids=["rand", "static-state"],
)
def test_a_filter_sees_the_same_random_value_as_the_result(spark, body):
    kernel = create_c_kernel(f"double f(int64_t x) {{ {body} }}")
    kernel.register(spark, "draw")
    for column in (kernel("id"), F.expr("draw(id)")):
        rows = spark.range(10_000).withColumn("r", column).where("r < 0.1").collect()
        assert 500 < len(rows) < 1500
        assert max(row.r for row in rows) < 0.1


@pytest.mark.parametrize(
    ("body", "libraries"),
    [
        ("static int64_t table[9]; if (!table[0]) table[0] = 2; return table[0] * x;", []),
        ('if (x < 0) fprintf(stderr, "negative"); return 2 * x;', []),
        ("return 2 * x + crc32(0, 0, 0);", ["z"]),
    ],
    ids=["lazy-table", "diagnostic", "library"],
)
def test_a_deterministic_kernel_is_allowed_in_an_aggregate(spark, body, libraries):
    text = f"#include <stdio.h>\n#include <zlib.h>\nint64_t f(int64_t x) {{ {body} }}"
    kernel = create_c_kernel(text, libraries=libraries)
    assert spark.range(10).agg(F.sum(kernel("id"))).first()[0] == 90
