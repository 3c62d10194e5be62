"""The hook as it is installed and deployed. Each test starts a separate Spark, so all are slow."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.faults.drivers import SPARK_CONF, DriverProcess, assert_correct_sum
from tests.faults.kernels import LARGE_BUDGET, count_tuned_records, create_kernel
from tests.faults.test_deployments import (
    SPARK_BIN,
    create_bare_environment,
    find_free_port,
    is_port_open,
    start_spark_class,
)
from tests.faults.test_hook import master_settings, start_master
from tests.hook.support import count_records
from tests.support import ROOT, read_log_rows, wait_until

__all__ = ["master_settings"]
pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
JOB = Path(__file__).with_name("udf_job.py")


def install_package(directory, requirement):
    python, _ = create_bare_environment(directory)
    command = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-deps"]
    subprocess.run([*command, "--ignore-installed", requirement], check=True)
    return python


@pytest.fixture(scope="module")
def wheel_python(tmp_path_factory):
    """Returns the interpreter of an environment that has the package from a built wheel."""
    directory = tmp_path_factory.mktemp("wheel")
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", directory, ROOT]
    subprocess.run(command, check=True)
    return install_package(directory / "env", next(directory.glob("*.whl")))


def submit_udf_job(directory, python, *options, worker_python=None):
    """Runs the job with only a line in spark-defaults.conf, and returns its output."""
    lines = (f"{name} {value}\n" for name, value in SPARK_CONF.items())
    (directory / "spark-defaults.conf").write_text("".join(lines) + "spark.iodc.udfs true\n")
    env = os.environ | {"PYSPARK_DRIVER_PYTHON": str(python), "PYTHONPATH": ""}
    env |= {"PYSPARK_PYTHON": str(worker_python or python), "SPARK_CONF_DIR": str(directory)}
    env |= {"SPARK_HOME": str(SPARK_BIN.parent), "IODC_SCRATCH": str(directory / "scratch")}
    command = [SPARK_BIN / "spark-submit", *options, shutil.copy(JOB, directory)]
    job = subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True)
    return check_output(job)


def check_output(job):
    assert job.returncode == 0, job.stdout[-4000:] + job.stderr[-2000:]
    assert {"steps 131434272", "digits 266628106"} <= set(job.stdout.splitlines())
    assert "WARNING iodc" not in job.stdout + job.stderr


def has_run_natively():
    counts = count_records()
    return {name: count for name, (native_count, count) in counts.items() if native_count} == {
        "count_steps": 1_000_000,
        "sum_digits": 500_000,
    }


def test_a_wheel_in_archives_on_a_local_cluster(tmp_path, wheel_python):
    archive = shutil.make_archive(tmp_path / "env", "gztar", wheel_python.parents[1])
    options = "--master=local-cluster[2,1,1024]", f"--archives={archive}#environment"
    submit_udf_job(tmp_path, wheel_python, *options, worker_python="./environment/bin/python")
    assert has_run_natively()


def test_an_install_from_git_on_a_standalone_cluster(tmp_path):
    python, port = install_package(tmp_path / "env", f"git+file://{ROOT}"), find_free_port()
    with ExitStack() as stack:
        start_spark_class(
            stack, "deploy.master.Master", "-h", "127.0.0.1", "-p", port, "--webui-port", 0
        )
        assert wait_until(lambda: is_port_open(port), 300)
        options = [
            "-h",
            "127.0.0.1",
            "-c",
            2,
            "-m",
            "2g",
            "-d",
            tmp_path / "work",
            "--webui-port",
            0,
        ]
        master, env = f"spark://127.0.0.1:{port}", {"SPARK_SCALA_VERSION": "2.13", "PYTHONPATH": ""}
        start_spark_class(stack, "deploy.worker.Worker", *options, master, **env)
        submit_udf_job(tmp_path, python, f"--master={master}")
    assert has_run_natively()


def test_workers_without_a_daemon(tmp_path, wheel_python):
    submit_udf_job(
        tmp_path, wheel_python, "--master=local[2]", "--conf=spark.python.use.daemon=false"
    )
    assert has_run_natively()


def test_executors_without_the_package_run_as_stock(tmp_path, wheel_python):
    bare_python, _ = create_bare_environment(tmp_path / "env")
    submit_udf_job(tmp_path, wheel_python, "--master=local[2]", worker_python=bare_python)
    assert not count_records()


def test_connect_clients_tune_and_log_through_a_master(
    tmp_path, store, wheel_python, master_settings
):
    port = find_free_port()
    conf = SPARK_CONF | {f"spark.iodc.{name}": value for name, value in master_settings.items()}
    conf |= {"spark.iodc.udfs": "true", "spark.connect.grpc.binding.address": "127.0.0.1"}
    conf |= {"spark.connect.grpc.binding.port": port}
    options = [f"--conf={name}={value}" for name, value in conf.items()]
    server = "--class=org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"
    kernel = create_kernel(spin_count=100_000, tuned_spin_count=3000)
    with ExitStack() as stack:
        stack.enter_context(start_master(master_settings, store))
        env = {
            "PYSPARK_PYTHON": str(wheel_python),
            "PYSPARK_DRIVER_PYTHON": str(wheel_python),
            "PYTHONPATH": "",
        }
        start_spark_class(
            stack, "deploy.SparkSubmit", "--master=local[2]", *options, *server, **env
        )
        assert wait_until(lambda: is_port_open(port), 300)
        bare_python, _ = create_bare_environment(tmp_path / "client")
        client_env = os.environ | {"SPARK_REMOTE": f"sc://127.0.0.1:{port}", "PYTHONPATH": ""}
        check_output(
            subprocess.run([bare_python, JOB], env=client_env, capture_output=True, text=True)
        )
        assert wait_until(has_run_natively, 30)
        client = stack.enter_context(DriverProcess(f"sc://127.0.0.1:{port}"))

        def is_tuned():
            client.run_job(assert_correct_sum, kernel, 100_000, 4, **LARGE_BUDGET)
            return read_log_rows("events", kind="promotion", kernel=kernel.name)

        assert wait_until(is_tuned, 120)
        client.run_job(assert_correct_sum, kernel, 100_000, 4)
    assert count_tuned_records()
    assert len({row["app_id"] for row in read_log_rows("runs")}) == 2
