"""The driver's log messages, and a kernel's `repr` and `results`."""

import logging

import pyarrow as pa
import pytest

from iodc_spark.driver.kernel_info import describe_kernel
from iodc_spark.driver.store_writer import StoreWriter
from iodc_spark.driver.tuning_run import ApplicationInfo, TuningRun
from iodc_spark.model.combination import SearchSpace
from iodc_spark.model.messages import BuildUsage, Report, TrialResult, Verdict
from iodc_spark.model.settings import read_settings
from iodc_spark.tuning.policy import KernelPolicy
from tests.support import create_c_kernel

NATIVE = {"target": "native"}
SPACE = SearchSpace({"compiler": ["gcc"], "target": ["generic", "native"]})


@pytest.fixture
def tuning_job(caplog):
    caplog.set_level(logging.INFO, "iodc_spark")
    kernel, settings = create_c_kernel("int32_t f(int32_t x) { return -x; }"), read_settings()
    store_writer = StoreWriter(settings)
    yield (
        TuningRun(
            describe_kernel(kernel.spec),
            KernelPolicy(),
            settings,
            store_writer,
            ApplicationInfo("app-1", "job"),
        ),
        store_writer,
    )
    store_writer.close()


def test_promotion_is_logged_once_and_close_logs_a_summary(tuning_job, caplog):
    run, store_writer = tuning_job
    slow_seconds, fast_seconds = [0.4, 0.41, 0.39, 0.4], [0.1] * 4
    winning_trial = TrialResult(
        "t",
        "o",
        NATIVE,
        {},
        Verdict.TIMED,
        "",
        "b",
        9,
        slow_seconds,
        slow_seconds,
        fast_seconds,
        is_sanitized=True,
    )
    usage = BuildUsage(NATIVE, "b", records=5000, task_seconds=2, kernel_seconds=1, saved_seconds=3)
    for sequence in (1, 2):
        run.accept_report(
            Report(
                run.id, "w", sequence, "h", "e", usage=[usage], trials=[winning_trial], space=SPACE
            )
        )
    assert caplog.messages == ["kernel f: now 4.00× with target=native"]
    store_writer.close()
    assert len(caplog.messages) == 2
    assert "5,000 records in 2.0 s of task time, about 3.0 s saved" in caplog.messages[1]


def test_each_warning_is_logged_once(tuning_job, caplog):
    run, _ = tuning_job
    for sender in "abc":
        run.accept_report(Report(run.id, sender, 1, "h", sender, listener_error="refused"))
        run.log_warning("the disk is full")
    assert [record.levelname for record in caplog.records] == ["WARNING"] * 2


def test_kernel_repr_shows_bindings_and_results():
    text = "float scaled(float x, const float *by, int32_t at) { return x * by[at]; }"
    kernel = create_c_kernel(text, "scaled").bind(by=[1.0, 2.0], at=1)
    assert "x: column, by: constant[2], at=1" in repr(kernel)
    assert kernel.results() == []
    kernel.run(pa.table({"x": [1.0] * 300}), "x")
    (summary,) = kernel.results()
    assert (summary.records, summary.production, summary.speedup) == (300, {}, 1)
    assert str(summary) in repr(kernel)
