"""Fixtures for all tests: an isolated environment, an empty store and a local Spark session."""

import os
import sys

import pytest
from hypothesis import HealthCheck, settings

from iodc_spark.driver import local
from iodc_spark.system.logging_setup import warn_once
from iodc_spark.toolchain.build_cache import BuildCache, find_scratch_directory
from iodc_spark.toolchain.host import PYTHON_OBJECTS_KEY
from tests.python.runtime.harness import BUILD_DIRECTORY
from tests.support import ROOT

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """Keeps tests out of the user's directories and on the loopback interface."""
    for name in [name for name in os.environ if name.startswith("IODC_")]:
        del os.environ[name]
    os.environ.update(
        IODC_SCRATCH=str(tmp_path_factory.mktemp("scratch")),
        IODC_STORE=str(tmp_path_factory.mktemp("store")),
        PYSPARK_PYTHON=sys.executable,
        PYSPARK_DRIVER_PYTHON=sys.executable,
        PYTHONPATH=os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        SPARK_LOCAL_IP="127.0.0.1",
        AWS_EC2_METADATA_DISABLED="true",
    )
    # If the runtime of Python UDFs was edited since the install, only its changed units compile.
    BUILD_DIRECTORY.mkdir(exist_ok=True)
    BuildCache(find_scratch_directory(os.environ["IODC_SCRATCH"]), 1 << 30).get_or_create(
        PYTHON_OBJECTS_KEY, lambda entry: (entry / "objects").symlink_to(BUILD_DIRECTORY)
    )


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    """Yields the path of an empty store, which is the default for this test."""
    monkeypatch.setenv("IODC_STORE", str(tmp_path / "store"))
    warn_once.cache_clear()
    yield tmp_path / "store"
    local.close_runs()


@pytest.fixture(scope="session")
def shared_spark(isolated_environment, tmp_path_factory):
    """Yields the one local Spark session that all tests share."""
    from pyspark.sql import SparkSession

    session = (
        SparkSession.builder.master("local[2]")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.sql.shuffle.partitions", "2")
        .config("spark.sql.session.timeZone", "UTC")
        .config("spark.sql.warehouse.dir", str(tmp_path_factory.mktemp("warehouse")))
        .config("spark.driver.extraJavaOptions", "-XX:TieredStopAtLevel=1")
        .getOrCreate()
    )
    session.sparkContext.setLogLevel("OFF")
    yield session
    session.stop()


@pytest.fixture
def spark(shared_spark):
    """Yields the shared session, and restores its configuration after the test."""
    original_conf = dict(shared_spark.sql("SET").collect())
    yield shared_spark
    for key, value in shared_spark.sql("SET").collect():
        if key not in original_conf:
            shared_spark.conf.unset(key)
        elif value != original_conf[key]:
            shared_spark.conf.set(key, original_conf[key])
