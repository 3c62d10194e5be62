"""Faults of the hook and of `iodc master`. In each, the job runs on with the right results."""

import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from pyspark.sql import functions as F

import iodc_spark_hook
from iodc_spark.driver import standalone_master
from iodc_spark.driver.run_directory import RunDirectory
from iodc_spark.driver.standalone_master import StandaloneMaster
from iodc_spark.driver.tuning_run import ApplicationInfo, RunRegistry
from iodc_spark.errors import SettingError
from iodc_spark.model.framing import read_master_key
from iodc_spark.model.messages import BuildUsage, Report, RunRequest
from iodc_spark.model.settings import read_settings
from iodc_spark.model.target import TargetInfo, TargetKind
from iodc_spark.worker.session import TaskInfo
from iodc_spark.worker.tuning.listener_client import ListenerClient
from iodc_spark.worker.udf.session import UdfSession
from iodc_spark.worker.udf.spec import UdfSpec
from tests.faults.drivers import assert_correct_sum, override_settings
from tests.faults.kernels import NATIVE, count_tuned_records, create_kernel
from tests.faults.test_deployments import find_free_port, is_port_open
from tests.hook.support import assert_same_as_stock, collect_rows, count_records
from tests.support import read_log_rows, wait_until, write_promotion


def create_query(spark, use_arrow=True, function=lambda number: 2 * number + 1):
    udf = F.udf(function, "long", useArrow=use_arrow)
    return lambda: spark.range(0, 300, 1, 2).select(udf("id"))


def list_warnings(capfd):
    return [line for line in capfd.readouterr().err.splitlines() if "WARNING iodc" in line]


@pytest.mark.parametrize("use_arrow", [True, False])
def test_a_fault_in_the_middle_of_a_task_leaves_stock_spark(spark, store, capfd, use_arrow):
    marker = f"has_fault_{use_arrow}"

    def break_hook_once(number):
        tiers = sys.modules.get("iodc_spark.worker.udf.tiers")
        if tiers and number == 20 and not hasattr(tiers, marker):
            record_rows = tiers.TierSelector.record_interpreted_rows

            def raise_error(*arguments):
                tiers.TierSelector.record_interpreted_rows = record_rows
                raise LookupError(f"injected {use_arrow}")

            tiers.TierSelector.record_interpreted_rows = raise_error
            setattr(tiers, marker, True)
        return number

    query = create_query(spark, use_arrow, break_hook_once)
    rows = collect_rows(spark, lambda: query().toDF("id"), "true", store=store)
    assert rows == [f"Row(id={number})" for number in range(300)]
    (warning,) = list_warnings(capfd)
    assert warning.endswith(
        f"as in stock Spark, despite spark.iodc.udfs: LookupError: injected {use_arrow}"
    )


def test_an_unusable_scratch_directory_leaves_the_interpreter(spark, store):
    assert_same_as_stock(spark, create_query(spark), store=store, scratch="/proc/none")
    assert count_records() == {"<lambda>": (0, 300)}
    assert "No scratch directory is usable" in str(read_log_rows("events", kind="warning"))


@pytest.mark.parametrize("fault", ["version", "setting"])
def test_the_driver_disables_the_hook_with_one_warning(spark, store, monkeypatch, capfd, fault):
    monkeypatch.setattr(spark.sparkContext, "environment", dict(spark.sparkContext.environment))
    monkeypatch.setattr(iodc_spark_hook, "_warnings", set())
    monkeypatch.setattr(iodc_spark_hook, "_environments", [])
    if fault == "version":
        monkeypatch.setattr("pyspark.__version__", "4.9.0")
    with override_settings(spark, store=store, udfs="eager" if fault == "version" else "yes"):
        assert sum(row[0] for row in create_query(spark)().collect()) == 300**2
    (warning,) = list_warnings(capfd)
    assert ("this is 4.9.0" if fault == "version" else "'yes', but must be") in warning
    assert not count_records()


def test_a_driver_starts_once_an_invalid_setting_is_corrected(spark, store, monkeypatch):
    monkeypatch.setattr(iodc_spark_hook, "_warnings", set())
    spark.conf.set("spark.iodc.udfs", "ture")
    assert_same_as_stock(spark, create_query(spark), store=store)
    assert count_records() == {"<lambda>": (300, 300)}


@pytest.fixture
def master_settings(tmp_path):
    return {"master": f"127.0.0.1:{find_free_port()}", "master_secret_file": tmp_path / "secret"}


@contextmanager
def start_master(settings, store):
    """Runs `iodc master`, and asserts that SIGTERM ends it cleanly."""
    options = [f"--conf=spark.iodc.{name}={value}" for name, value in settings.items()]
    command = [sys.executable, "-m", "iodc_spark", "master", f"--store={store}", *options]
    with subprocess.Popen(command) as process:
        try:
            assert wait_until(lambda: is_port_open(int(settings["master"].split(":")[1])))
            yield process
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0


def test_jobs_report_to_a_master_and_run_on_without_it(spark, store, tmp_path, master_settings):
    kernel, secret_file = create_kernel(spin_count=20_000), master_settings["master_secret_file"]
    write_promotion(store, kernel, NATIVE)
    settings = master_settings | {"store": tmp_path / "unused"}

    def count_logged_records():
        return {name: count for name, (_, count) in count_records().items()}

    with start_master(master_settings, store):
        assert secret_file.stat().st_mode & 0o777 == 0o600
        (other_file := tmp_path / "other").write_text("another secret, long enough")
        assert_same_as_stock(
            spark, create_query(spark), **settings | {"master_secret_file": other_file}
        )
        assert_same_as_stock(spark, create_query(spark), **settings, tags="team=a")
        with override_settings(spark, **settings):
            assert_correct_sum(spark, kernel, 50_000)
        assert wait_until(lambda: count_logged_records() == {"<lambda>": 300, kernel.name: 50_000})
    assert count_tuned_records()
    assert read_log_rows("runs", kernel="<lambda>")[0]["tags"] == [("team", "a")]
    assert not read_log_rows("runs", tmp_path / "unused")
    assert_same_as_stock(spark, create_query(spark), **settings)
    with override_settings(spark, **settings | {"master_secret_file": tmp_path / "missing"}):
        assert_correct_sum(spark, kernel, 1000)


@pytest.mark.parametrize("interruption", ["restart", "idle"])
def test_totals_are_logged_once_across_an_interruption(
    store, master_settings, monkeypatch, interruption
):
    master_settings["master_secret_file"].write_text("\ufeff0123456789abcdef\r\n")
    settings = read_settings({f"spark.iodc.{k}": str(v) for k, v in master_settings.items()})
    request = RunRequest.from_target(
        TargetInfo(TargetKind.KERNEL, "f", "key", ""), "app", "", "", {}
    )
    spec, client = UdfSpec("f", abs, "key", None), ListenerClient.from_settings(settings, request)
    session = UdfSession("run", spec, "", settings, client)

    def create_master():
        return StandaloneMaster({}, *settings.master, b"0123456789abcdef")

    def report_records(record_count):
        session.usage[next(iter(session.usage))] = BuildUsage({}, records=record_count)
        client.post_report(session.create_report(TaskInfo(), 0, False, ""))
        assert client.wait_for_response()
        session.process_responses()
        return session.is_run_open

    master = create_master()
    assert wait_until(lambda: report_records(100))
    if interruption == "restart":
        master.close()
        master = create_master()
    else:
        monkeypatch.setattr(standalone_master, "_CLOSE_AFTER_SECONDS", 0.0)
        master.write_idle_applications()
    assert wait_until(lambda: report_records(100))
    report_records(130)
    master.close()
    assert [row["records"] for row in read_log_rows("runs")] == [100, 30]


@pytest.mark.parametrize(
    ("content", "message"), [(None, "cannot be read"), ("short\n", "at least 16")]
)
def test_a_bad_secret_file_is_named(tmp_path, content, message):
    if content:
        (tmp_path / "secret").write_text(content)
    with pytest.raises(SettingError, match=message):
        read_master_key(str(tmp_path / "secret"))


def test_the_limit_on_the_rate_of_reports_covers_all_runs():
    registry, settings = RunRegistry(ApplicationInfo("app", "")), read_settings()
    directory = RunDirectory(lambda request: registry.get_requested_run(request, settings))

    def exchange_report(key, sender):
        request = RunRequest.from_target(
            TargetInfo(TargetKind.KERNEL, key, key, ""), "", "", "", {}
        )
        report = Report(key, f"{key} {sender}", 1, "host", "", run_request=request)
        directory.accept_report(report)
        directory.wait_until_open()
        return directory.exchange_report(report)

    plans = [exchange_report(f"udf{index % 10}", index) for index in range(400)]
    registry.close()
    assert plans[0].poll_seconds == settings.poll_interval
    assert plans[-1].poll_seconds > 2 * settings.poll_interval
