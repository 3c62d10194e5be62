import json
import os
import socket
import subprocess
import sys
from contextlib import nullcontext

import pytest

from iodc_spark.cli import host_diagnostics
from iodc_spark.model.framing import ListenerAddress
from iodc_spark.model.settings import read_settings
from iodc_spark.spark import diagnostics
from tests.faults.test_deployments import find_free_port
from tests.store.rows import make_run_row, write_rows


@pytest.fixture
def reused_session(spark, monkeypatch):
    monkeypatch.setattr(diagnostics, "open_session", lambda *_: nullcontext(spark))


def index_by_check(records, on_driver):
    return {
        record["check"]: record for record in records if (record["where"] == "driver") == on_driver
    }


def run_doctor_subprocess(*argv):
    command = [sys.executable, "-m", "iodc_spark", "doctor", "--format", "json", *argv]
    process = subprocess.run(command, capture_output=True, text=True)
    assert "Traceback" not in process.stderr
    return process.returncode, json.loads(process.stdout)


def test_healthy_host_passes_every_check_and_store_stays_empty(command, reused_session, store):
    records = command.json("doctor")
    common_checks = {"Java", "packages", "scratch", "compilers", "CPU", "UDF hook"}
    assert set(index_by_check(records, on_driver=True)) == common_checks | {"store", "Spark"}
    assert set(index_by_check(records, on_driver=False)) == common_checks | {"listener"}
    assert {record["status"] for record in records} == {"ok"}
    assert list(store.iterdir()) == []


def test_each_failure_prints_a_remedy(command, reused_session, tmp_path):
    (file := tmp_path / "file").touch()
    argv = "--conf", f"spark.iodc.scratch={file}", "--store", file / "store"
    text = command("doctor", *argv, status=1).stdout
    assert "every executor   scratch    failed" in text
    assert text.count("Set spark.iodc.scratch") == 2
    assert "Set spark.iodc.store" in text
    assert "Not ready: 3 checks failed" in text


def test_missing_java_and_compiler_print_install_instructions(command, tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    monkeypatch.setenv("CC", "no-such-cc")
    results = index_by_check(command.json("doctor", status=1), on_driver=True)
    assert "JAVA_HOME" in results["Java"]["detail"]
    assert "apt-get install" in results["Java"]["remedy"]
    assert "no-such-cc" in results["compilers"]["detail"]
    assert "needs Java" in command("demo", status=1).stderr


def test_old_java_version_fails(command, tmp_path, monkeypatch):
    (java := tmp_path / "bin" / "java").parent.mkdir()
    java.write_text("#!/bin/sh\necho 'java version \"1.7.0_80\"' >&2\n")
    java.chmod(0o755)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    assert "is 1.7.0_80" in command("doctor", status=1).stdout


def test_executor_import_error_is_reported(spark, tmp_path, monkeypatch):
    (tmp_path / "only_on_the_driver.py").write_text("def check(): pass")
    monkeypatch.syspath_prepend(tmp_path)
    (response,), executor_count = diagnostics.run_on_executors(
        spark, __import__("only_on_the_driver").check, (), 60
    )
    assert executor_count == 1
    assert "No module named 'only_on_the_driver'" in response.error


def test_executor_reports_version_mismatch_and_unreachable_listener():
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        address = ListenerAddress(*non_listening_socket.getsockname(), b"key")
        results = host_diagnostics.check_executor(read_settings(), address, "99.0")
    assert [check.status for check in results] == ["failed", *["ok"] * 4, "warning"]
    assert results[0].remedy == "Install the same version on both."
    assert "spark.iodc.listener_port" in results[-1].remedy


def test_an_unreadable_file_in_the_store_is_a_warning(store_log, store):
    write_rows(store_log, make_run_row())
    (store / store_log.list_files("runs")[0]).write_bytes(b"PAR1")
    assert host_diagnostics.check_store(read_settings()).status == "warning"


@pytest.mark.slow
def test_doctor_checks_every_executor_of_a_cluster(monkeypatch):
    monkeypatch.setenv("SPARK_SCALA_VERSION", os.environ.get("SPARK_SCALA_VERSION", "2.13"))
    status, records = run_doctor_subprocess("--master", "local-cluster[2,1,1024]")
    assert status == 0
    assert len({record["where"] for record in records if record["check"] == "listener"}) == 2


@pytest.mark.slow
def test_invalid_master_url_fails_the_spark_check():
    status, records = run_doctor_subprocess("--master", "local[none]")
    assert (status, records[-1]["check"]) == (1, "Spark")
    assert "local[none]" in records[-1]["detail"]


@pytest.mark.parametrize(("mode", "status"), [("false", "warning"), ("true", "failed")])
def test_executor_reports_a_missing_hook_and_an_unreachable_master(
    monkeypatch, tmp_path, mode, status
):
    monkeypatch.setattr("iodc_spark_hook.is_installed", lambda: False)
    (secret_file := tmp_path / "secret").write_text("0123456789abcdef")
    conf = {
        "udfs": mode,
        "master": f"127.0.0.1:{find_free_port()}",
        "master_secret_file": str(secret_file),
    }
    settings = read_settings({f"spark.iodc.{name}": value for name, value in conf.items()})
    *_, hook, master = host_diagnostics.check_executor(settings, None, "0.1.0")
    assert (hook.status, master.status) == (status, "warning")
    assert hook.remedy.startswith("Install iodc_spark")
    assert "iodc master" in master.remedy
