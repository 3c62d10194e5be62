"""A broken store causes a warning, and never fails the job."""

import math
import urllib.request

import pyarrow.parquet as pq
import pytest

from iodc_spark.driver import local
from iodc_spark.spark.application import end_application
from tests.faults.drivers import assert_correct_sum, override_settings
from tests.faults.kernels import (
    NATIVE,
    count_records,
    count_tuned_records,
    create_kernel,
    has_correct_results,
    read_event_details,
)
from tests.faults.scripts import make_tmpfs_prefix, start_script, wait_for_success
from tests.support import read_log_rows, write_promotion


@pytest.fixture
def mock_aws_environment(monkeypatch):
    variables = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "REGION": "us-east-1"}
    for name, value in (variables | {"EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)


def make_s3_uri(scheme, port):
    options = f"region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{port}"
    return f"{scheme}://bucket/iodc?{options}"


@pytest.mark.parametrize(
    ("options", "cause"), [("ro", "Read-only file system"), ("nr_inodes=1", "No space left")]
)
def test_an_unwritable_store_causes_one_warning(store, options, cause):
    warnings = wait_for_success(start_script(*make_tmpfs_prefix(store, options)))
    assert warnings.count(cause) == 1
    assert "The job goes on" in warnings


def test_rows_are_buffered_until_the_store_is_writable(spark, store, caplog):
    store.write_text("a file, where the directory should be")
    assert_correct_sum(spark, create_kernel(), 1000)
    assert not read_log_rows("runs", store.parent / "elsewhere")  # Reading a log flushes.
    assert "The job goes on" in caplog.text
    store.unlink()
    assert count_records() == 1000
    assert "The store" in read_event_details("warning")


@pytest.mark.slow
def test_an_unresponsive_store_blocks_neither_the_job_nor_its_exit(
    mock_aws_environment, unresponsive_port
):
    job = start_script(IODC_STORE=make_s3_uri("s3", unresponsive_port), IODC_STORE_TIMEOUT="500ms")
    # pyarrow retries for 100 s.
    assert "did not answer in 0.5 s" in wait_for_success(job, timeout_seconds=45)


def test_an_unknown_store_scheme_causes_a_warning(monkeypatch, caplog):
    monkeypatch.setenv("IODC_STORE", "nowhere://bucket/iodc")
    assert has_correct_results(create_kernel(), 100)
    assert "cannot be opened" in caplog.text


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:100])


def set_future_format_version(path):
    rows = pq.ParquetFile(path).read()
    pq.write_table(rows.replace_schema_metadata({"iodc.format_version": "99"}), path)


@pytest.mark.parametrize(
    ("corrupt_file", "cause"),
    [(truncate_file, "is skipped"), (set_future_format_version, "format 99")],
)
def test_an_unreadable_file_is_skipped(store, corrupt_file, cause):
    kernel = create_kernel()
    write_promotion(store, kernel, {"level": "O1"})
    (path,) = store.rglob("*.parquet")
    corrupt_file(path)
    winner = write_promotion(store, kernel, NATIVE)
    assert has_correct_results(kernel, 100)
    assert count_records(combination_id=winner.id) == 100
    assert cause in read_event_details("warning")


def test_a_flag_injected_into_the_store_reaches_no_compiler(spark, store, tmp_path):
    kernel = create_kernel()
    write_promotion(store, kernel, {"target": f"native -MD -MF {tmp_path / 'written'}"})
    assert_correct_sum(spark, kernel, 1000)
    assert "outside this host's space" in read_event_details("quarantine")
    assert not count_tuned_records()
    assert not (tmp_path / "written").exists()


@pytest.mark.parametrize("speedup", [-2.0, math.nan, math.inf, 1e-300])
def test_an_invalid_stored_speedup_does_not_fail_the_job(spark, store, speedup):
    kernel = create_kernel().expect(10**9)
    assert has_correct_results(kernel, 1000)
    local.close_runs()
    write_promotion(store, kernel, NATIVE, speedup)
    with override_settings(spark, opening_percent=100):
        assert_correct_sum(spark, kernel, 1000)
    assert count_records() == 2000


@pytest.mark.slow
def test_eight_drivers_write_concurrently():
    jobs = [start_script(IODC_FLUSH_INTERVAL="10ms") for _ in range(8)]
    assert [wait_for_success(job) for job in jobs] == [""] * 8
    assert len({row["run_id"] for row in read_log_rows("runs")}) == 8
    assert count_records() == 8000


@pytest.mark.slow
def test_a_store_on_s3_carries_a_winner_between_applications(spark, mock_aws_environment):
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        port = server.get_host_and_port()[1]
        bucket = urllib.request.Request(f"http://127.0.0.1:{port}/bucket", method="PUT")
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(bucket).close()
        kernel = create_kernel()
        write_promotion(make_s3_uri("s3", port), kernel, NATIVE)
        with override_settings(spark, store=make_s3_uri("s3a", port)):
            assert_correct_sum(spark, kernel, 1000)
            end_application(spark)
        assert count_tuned_records(make_s3_uri("s3", port)) == 1000
        job = start_script(IODC_STORE=make_s3_uri("s3", port))
        assert wait_for_success(job) == ""
        assert count_records(make_s3_uri("s3a", port)) == 2000
    finally:
        server.stop()
