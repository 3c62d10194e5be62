"""Deployment modes. Each test starts a separate Spark, so all are marked slow."""

import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import venv
from contextlib import ExitStack
from pathlib import Path

import pyspark
import pytest

from tests.faults.drivers import (
    FAST_JVM_OPTIONS,
    SPARK_CONF,
    DriverProcess,
    assert_correct_sum,
    find_processes,
)
from tests.faults.kernels import (
    LARGE_BUDGET,
    NATIVE,
    count_records,
    count_tuned_records,
    create_kernel,
    read_event_details,
)
from tests.support import ROOT, read_log_rows, wait_until, write_promotion

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
SPARK_BIN = Path(pyspark.__file__).with_name("bin")


def submit_job(directory, python, *options, worker_python=None):
    """Runs `job.py` with the package shipped only by `options`; asserts that it was tuned."""
    create_kernel()  # Skips the test without AVX2.
    conf = SPARK_CONF | {f"spark.iodc.{name}": value for name, value in LARGE_BUDGET.items()}
    env = os.environ | {
        "PYSPARK_DRIVER_PYTHON": str(python),
        "PYSPARK_PYTHON": str(worker_python or python),
    }
    env |= {"SPARK_HOME": str(SPARK_BIN.parent), "PYTHONPATH": ""}
    shutil.copy(Path(__file__).with_name("job.py"), directory)
    settings = [f"--conf={name}={value}" for name, value in conf.items()]
    command = [SPARK_BIN / "spark-submit", *settings, *options, "job.py"]
    completed = subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stdout[-4000:] + completed.stderr[-2000:]
    assert count_tuned_records()
    return completed.stdout


def create_bare_environment(directory):
    """Creates a venv with this one's libraries but not iodc_spark.

    Returns its interpreter and its site-packages directory.
    """
    venv.create(directory, symlinks=True)
    site_packages = Path(sysconfig.get_path("purelib", vars={"base": directory}))
    (site_packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return directory / "bin" / "python", site_packages


def zip_package(directory):
    # The copy resolves the link to native/, which make_archive would not follow.
    shutil.copytree(ROOT / "iodc_spark", directory / "package" / "iodc_spark")
    return shutil.make_archive(directory / "iodc_spark", "zip", directory / "package")


def test_a_job_is_tuned_with_the_package_in_py_files(tmp_path):
    python, _ = create_bare_environment(tmp_path / "env")
    submit_job(
        tmp_path, python, "--master=local-cluster[1,2,1024]", f"--py-files={zip_package(tmp_path)}"
    )


def test_a_job_is_tuned_with_the_package_in_archives(tmp_path):
    python, site_packages = create_bare_environment(tmp_path / "env")
    shutil.copytree(ROOT / "iodc_spark", site_packages / "iodc_spark")
    archive = shutil.make_archive(tmp_path / "env", "gztar", tmp_path / "env")
    options = "--master=local-cluster[1,2,1024]", f"--archives={archive}#environment"
    submit_job(tmp_path, python, *options, worker_python="./environment/bin/python")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_port_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def start_spark_class(stack, name, *arguments, **env):
    """Starts the class `org.apache.spark.<name>`, and terminates it when `stack` closes."""
    command = [SPARK_BIN / "spark-class", f"org.apache.spark.{name}", *map(str, arguments)]
    env = (
        os.environ
        | {"SPARK_HOME": str(SPARK_BIN.parent), "SPARK_DAEMON_JAVA_OPTS": FAST_JVM_OPTIONS}
        | env
    )
    process = stack.enter_context(subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL))
    stack.callback(process.terminate)


def test_spark_connect_runs_and_audits_the_best_known_build(store, tmp_path):
    kernel, wrong_kernel = create_kernel(), create_kernel(tuned_code="return 0;")
    write_promotion(store, wrong_kernel, NATIVE)
    # A remote client receives no reports, so the result must show which build ran.
    detectable_kernel = create_kernel(tuned_code="if (x > 999) return 2 * x;", spin_count=1)
    write_promotion(store, detectable_kernel, NATIVE)
    port = find_free_port()
    with ExitStack() as stack:
        conf = SPARK_CONF | {"spark.connect.grpc.binding.port": port}
        conf |= {"spark.connect.grpc.binding.address": "127.0.0.1"}
        options = [f"--conf={name}={value}" for name, value in conf.items()]
        server = "--class=org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"
        start_spark_class(stack, "deploy.SparkSubmit", "--master=local[1]", *options, *server)
        assert wait_until(lambda: is_port_open(port), 300)
        client = stack.enter_context(DriverProcess(f"sc://127.0.0.1:{port}"))
        client.run_job(assert_correct_sum, kernel, 1000)
        client.run_job(assert_correct_sum, wrong_kernel, 1000)

        def call_as_column(spark, kernel):
            return [row[0] for row in spark.range(3).select(kernel("id")).collect()]

        def run_before_and_after_disabling(spark, kernel):
            assert_correct_sum(spark, kernel, 1000, 1)
            df = kernel.map(spark.range(1000, 1001, 1, 1), "id", keep=[])
            tuned_result = df.collect()[0][0]
            spark.conf.set("spark.iodc.enabled", "false")
            return tuned_result, df.collect()[0][0]

        assert client.run_job(call_as_column, kernel) == [1, 3, 5]
        assert client.run_job(run_before_and_after_disabling, detectable_kernel) == (2000, 2001)


@pytest.fixture(scope="module")
def standalone_cluster(isolated_environment, shared_compiler, tmp_path_factory):
    """Yields a driver for `standalone.conf`, on two workers with different compilers."""
    lines = (ROOT / "conf" / "standalone.conf").read_text().splitlines()
    conf = dict(line.split(maxsplit=1) for line in lines if line.startswith("spark."))
    port, directory = find_free_port(), tmp_path_factory.mktemp("standalone")
    conf |= {"spark.master": (master := f"spark://127.0.0.1:{port}")}
    conf |= {"spark.pyspark.python": sys.executable, "spark.iodc.scratch": str(directory)}
    conf |= {
        "spark.iodc.listener_port": str(find_free_port()),
        "spark.executor.pyspark.memory": "2g",
    }
    conf |= {"spark.speculation": "true", "spark.speculation.quantile": "0.5"}
    conf |= {"spark.speculation.efficiency.enabled": "false"}
    conf |= {"spark.scheduler.minRegisteredResourcesRatio": "1", "spark.cores.max": "2"}
    with ExitStack() as stack:
        start_spark_class(
            stack, "deploy.master.Master", "-h", "127.0.0.1", "-p", port, "--webui-port", 0
        )
        assert wait_until(lambda: is_port_open(port), 300)
        for host_number, cc in enumerate(["gcc", str(shared_compiler.path)], 2):
            worker_options = ["-h", f"127.0.0.{host_number}", "-c", 1, "-m", "4g"]
            worker_options += ["-d", directory / str(host_number), "--webui-port", 0]
            env = {"CC": cc, "FAULTS_MARKER": str(directory), "SPARK_SCALA_VERSION": "2.13"}
            start_spark_class(stack, "deploy.worker.Worker", *worker_options, master, **env)
        driver = stack.enter_context(DriverProcess(master, conf))
        driver.process_marker = str(directory)
        yield driver


def test_each_host_class_has_a_separate_study(standalone_cluster):
    tunable_kernel = create_kernel(spin_count=100_000, tuned_spin_count=3000).expect(10**9)

    def are_both_classes_tuned():
        standalone_cluster.run_job(assert_correct_sum, tunable_kernel, 40_000, 4, **LARGE_BUDGET)
        return len({row["host_class"] for row in read_log_rows("runs") if row["combination"]}) == 2

    assert wait_until(are_both_classes_tuned, 300)
    assert len({row["host_class"] for row in read_log_rows("events", kind="promotion")}) == 2
    assert len({row["run_id"] for row in read_log_rows("runs")}) == 1


def test_speculation_replaces_a_task_that_hangs_in_a_trial(standalone_cluster, shared_compiler):
    hung_trial_settings = LARGE_BUDGET | {"strategy": "random", "compile_timeout": "10min"}
    kernel = create_kernel(spin_count=100_001).expect(10**9)

    def has_speculative_attempt():
        standalone_cluster.run_job(assert_correct_sum, kernel, 80_000, 4, **hung_trial_settings)
        return "such tasks run the baseline" in read_event_details("warning")

    shared_compiler.set_fault("sleep 987")
    try:
        assert wait_until(has_speculative_attempt, 300)
    finally:
        shared_compiler.clear_fault()
    assert wait_until(
        lambda: "sleep 987 " not in find_processes(standalone_cluster.process_marker).values()
    )


def test_a_candidate_that_exceeds_the_executor_memory_limit_is_quarantined(standalone_cluster):
    leaking_kernel = create_kernel(
        tuned_code="for (;;) *(volatile char *)malloc(1 << 26) = 1;", spin_count=100_000
    )

    def is_quarantined():
        job = leaking_kernel.expect(10**9)
        standalone_cluster.run_job(
            assert_correct_sum, job, 20_000, **LARGE_BUDGET, trial_memory="1t"
        )
        return "SIGSEGV" in read_event_details("quarantine")

    assert wait_until(is_quarantined, 300)
    assert count_records() and not count_tuned_records()
