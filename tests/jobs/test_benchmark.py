"""Tests the jobs benchmark's report, and that the Numba ports compute the same output."""

import json
from dataclasses import replace

import pytest

from benchmarks.jobs import report
from benchmarks.jobs.workloads import WORKLOADS


def create_result(job, variant, run, seconds, digest="a", record_count=10):
    log = {"records": record_count, "trials": 3, "build": "lanes=8", "task_seconds": 2 * seconds}
    log |= {"kernel_seconds": seconds, "saved_seconds": 90, "tuning_seconds": 2}
    return {
        "job": job,
        "variant": variant,
        "run": run,
        "records": record_count,
        "seconds": seconds,
        "spark_task_seconds": 2 * seconds,
        "digest": digest,
        "log": log if variant == "tuned" else None,
    }


@pytest.fixture
def save_and_load(tmp_path):
    def write_and_load(*rows):
        (tmp_path / "results.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        return report.load_results(tmp_path / "results.jsonl")

    return write_and_load


def test_report_has_geometric_means_and_the_estimate_error(save_and_load):
    results = save_and_load(
        create_result("knn", "off", 1, 80),
        create_result("knn", "tuned", 1, 40),
        create_result("ann", "off", 1, 80),
        create_result("ann", "tuned", 1, 10),
    )
    text = report.format_report(results)
    assert "| **Geometric mean of 2** |  |  | **4.00×** |" in text
    assert "| 88.0 s | 80.0 s | +10.0% |" in text
    assert not list(report.find_faults(results))


def test_a_changed_output_is_a_fault(save_and_load):
    results = save_and_load(
        create_result("knn", "off", 1, 9), create_result("knn", "tuned", 1, 3, digest="b")
    )
    assert "the output differs" in report.format_report(results)
    assert list(report.find_faults(results))


def test_a_restarted_series_or_new_size_replaces_earlier_results(save_and_load):
    old = [
        create_result("knn", "off", 1, 9),
        create_result("knn", "tuned", 1, 3),
        create_result("knn", "tuned", 2, 2),
    ]
    assert set(save_and_load(*old, old[1])["knn"]) == {("off", 1), ("tuned", 1)}
    assert set(save_and_load(*old, create_result("knn", "off", 1, 9, record_count=20))["knn"]) == {
        ("off", 1)
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", WORKLOADS)
def test_numba_gives_the_same_output_as_the_job(spark, name):
    numba_jobs = pytest.importorskip("benchmarks.jobs.numba_jobs")
    with replace(WORKLOADS[name], row_count=2000, pass_count=2).generate_data_set(
        seed=1
    ) as data_set:
        data_set.run_job(spark, "--dataframe")
        expected = data_set.consume_output(spark)
        with numba_jobs.patch_kernel_factory(fastmath=False):
            data_set.run_job(spark, "--dataframe")
        assert data_set.consume_output(spark) == expected
