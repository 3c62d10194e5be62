"""Starts Spark sessions for the `iodc` command, and runs a check on every executor."""

import os
import pickle
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pyspark
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from iodc_spark.errors import ResourceError
from iodc_spark.model.framing import ListenerAddress
from iodc_spark.model.messages import Plan, Report
from iodc_spark.model.redaction import redact_text
from iodc_spark.model.settings import ENV_PREFIX, SPARK_PREFIX, Settings
from iodc_spark.spark.application import SparkDriver
from iodc_spark.system.logging_setup import warn_once
lazy import iodc_spark_hook  # an executor that has the package from --py-files may lack it

_STORE_KEY = f"{SPARK_PREFIX}store"
_MAX_ROUNDS = 5
_MIN_JAVA_VERSION = 17
_INSTALL_JAVA_HINT = "Install it (on Debian or Ubuntu: apt-get install default-jre-headless)"
_FATAL_ONLY_LOG4J_CONFIG = """
rootLogger = fatal, console
appender.console.type = Console
appender.console.name = console
appender.console.target = SYSTEM_ERR
"""


class ExecutorResult(NamedTuple):
    """The result of calling a function on one executor."""

    executor: str
    java_version: str
    result: Any
    error: str  # empty unless the call raised


def get_java_version() -> str:
    """Returns the version of Spark's Java. Raises `ResourceError` if it is missing or too old."""
    java_home = os.environ.get("JAVA_HOME")
    java_path = shutil.which(Path(java_home) / "bin" / "java" if java_home else "java")
    problem = f"JAVA_HOME ({java_home}) has no bin/java" if java_home else "there is none on PATH"
    if java_path:
        output = subprocess.run([java_path, "-version"], capture_output=True, text=True).stderr
        version = re.search(r'version "((?:1\.)?(\d+)[^"]*)"', output)
        if version and int(version[2]) >= _MIN_JAVA_VERSION:
            return version[1]
        problem = f"{java_path} is {version[1]}" if version else f"{java_path} does not run"
    raise ResourceError(
        f"Spark {pyspark.__version__} needs Java {_MIN_JAVA_VERSION} or later, and {problem}.\n"
        f"{_INSTALL_JAVA_HINT}, or point JAVA_HOME at it."
    )


@contextmanager
def open_session(name: str, master: str | None, conf: Mapping[str, str]) -> Iterator[SparkSession]:
    """Yields a session that logs only fatal errors. `master` defaults to spark-defaults.conf."""
    get_java_version()
    if not master or master.startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    options = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false", **conf}
    # Set after startup: the URI may contain a password, and the JVM's command line is public.
    store = options.pop(_STORE_KEY, None)
    if master:
        options["spark.master"] = master
    with tempfile.NamedTemporaryFile("w", suffix=".properties") as log4j_file:
        log4j_file.write(_FATAL_ONLY_LOG4J_CONFIG)
        log4j_file.flush()
        # Unlike spark.driver.extraJavaOptions, this does not override the site's options.
        java_options = os.environ.get("SPARK_SUBMIT_OPTS", "")
        os.environ["SPARK_SUBMIT_OPTS"] = (
            f"{java_options} -Dlog4j2.configurationFile={log4j_file.name}"
        )
        try:
            spark = SparkSession.builder.appName(name).config(map=dict(options)).getOrCreate()
        except (Py4JError, PySparkException) as error:
            raise ResourceError(f"Spark did not start: {_get_root_cause(error)}") from None
        try:
            if store:
                spark.conf.set(_STORE_KEY, store)
            yield spark
        finally:
            spark.stop()


def submit_local_job(
    script: Path, arguments: Sequence[str], core_count: int, conf: Mapping[str, str]
) -> str:
    """Runs `script` with spark-submit, and returns its stdout. It passes on only our warnings."""
    get_java_version()
    spark_home = Path(pyspark.__file__).parent
    env = os.environ | {"SPARK_HOME": str(spark_home), "SPARK_LOCAL_IP": "127.0.0.1"}
    env |= dict.fromkeys(("PYSPARK_PYTHON", "PYSPARK_DRIVER_PYTHON"), sys.executable)
    options = {"spark.master": f"local[{core_count}]", "spark.ui.enabled": "false", **conf}
    # The store's URI may contain a password, and a command line is public.
    env[f"{ENV_PREFIX}STORE"] = options.pop(_STORE_KEY)
    # The script's directory would precede the standard library on its path, so it gets its own.
    with tempfile.TemporaryDirectory() as directory:
        (properties := Path(directory, "job.conf")).write_text(
            "".join(f"{key} {value}\n" for key, value in options.items())
        )
        command: list[str | Path] = [
            spark_home / "bin" / "spark-submit",
            "--properties-file",
            properties,
        ]
        command += [shutil.copy(script, directory), *arguments]
        job = subprocess.run(command, env=env, capture_output=True, text=True)
    if job.returncode:
        cause = _get_root_cause(RuntimeError(f"{job.stderr}\n{job.stdout}".strip() or "no output"))
        raise ResourceError(f"The job failed: {cause}")
    for warning in re.findall(r"(?m)^WARNING iodc: (.*)", job.stdout + job.stderr):
        warn_once(warning)
    return re.sub(r"(?m)^(INFO|WARNING) iodc: .*\n", "", job.stdout)


@contextmanager
def open_test_listener(spark: SparkSession, settings: Settings) -> Iterator[ListenerAddress | None]:
    """Yields the address of a listener like a job's, which answers with empty plans."""
    driver = _EmptyPlanDriver(spark, spark.sparkContext.applicationId)
    try:
        yield driver.start_listener(settings)
    finally:
        driver.close()


def check_hook() -> str:
    """Raises `ResourceError` unless the hook would serve the UDFs of this process."""
    if not iodc_spark_hook.is_installed():
        raise ResourceError(
            f"{sys.executable} did not load iodc_spark_hook.pth. Install iodc_spark into that"
            " environment with pip, since --py-files and PYTHONPATH do not load the hook."
        )
    try:
        iodc_spark_hook.check_spark_version()
    except RuntimeError as error:
        raise ResourceError(f"{error}. Use that version of Spark.") from None
    return f"loaded, on Spark {pyspark.__version__}"


def run_on_executors(
    spark: SparkSession, function: Callable[..., Any], arguments: Sequence[Any], timeout: float
) -> tuple[list[ExecutorResult], int]:
    """Calls `function(*arguments)` once on each executor that is assigned a task.

    Returns the results and the total number of executors. Raises `ResourceError` if a task fails,
    or after `timeout` seconds.
    """
    context = spark.sparkContext
    results: dict[str, ExecutorResult] = {}
    timer = threading.Timer(timeout, context.cancelAllJobs)
    timer.start()
    try:
        # A task cannot be pinned to an executor, so submit more tasks until each has run one.
        for round_number in range(1, _MAX_ROUNDS + 1):
            task_count = round_number * context.defaultParallelism
            java_version_sql = "java_method('java.lang.System', 'getProperty', 'java.version')"
            rows = (
                spark.range(task_count, numPartitions=task_count).selectExpr(java_version_sql).rdd
            )
            task_function = _create_task_function(pickle.dumps((function, arguments)), set(results))
            for executor, *fields in rows.flatMap(task_function).collect():
                results[executor] = ExecutorResult(executor, *fields)
            # The driver is listed too, and in local mode it is the only executor.
            executor_count = max(len(context._jsc.sc().statusTracker().getExecutorInfos()) - 1, 1)
            if len(results) >= executor_count or not timer.is_alive():
                break
    except (Py4JError, PySparkException) as error:
        if timer.finished.is_set() or "cancel" in _get_root_cause(error):
            raise ResourceError(f"The executors did not respond within {timeout:g} s.") from None
        raise ResourceError(f"A task failed: {_get_root_cause(error)}") from None
    finally:
        timer.cancel()
    return [results[executor] for executor in sorted(results)], executor_count


class _EmptyPlanDriver(SparkDriver):
    """A driver that answers every authenticated report with an empty plan."""

    def _exchange_report(self, report: Report) -> Plan:
        return Plan()


def _create_task_function(
    pickled_call: bytes, completed_executors: set[str]
) -> Callable[[Any], list[tuple[Any, ...]]]:
    """Returns a closure with no reference to this package, which an executor may lack."""

    def call_once(row: Any) -> list[tuple[Any, ...]]:
        executor = f"{socket.gethostname()}/{os.getppid()}"  # workers fork from one daemon
        if executor in completed_executors:
            time.sleep(0.5)  # occupies this slot, so that the remaining tasks go elsewhere
            return []
        try:
            function, arguments = pickle.loads(pickled_call)
            return [(executor, row[0], function(*arguments), "")]
        except Exception as error:
            return [(executor, row[0], None, f"{sys.executable}: {error}")]

    return call_once


def _get_root_cause(error: Exception) -> str:
    """Returns the redacted line of a Java or Python stack trace that names the root cause."""
    lines = str(error).strip().splitlines()
    exception_lines = (
        line for line in reversed(lines) if re.search(r"\w(Error|Exception): ", line)
    )
    return redact_text(next(exception_lines, lines[0]).strip(" :"))
