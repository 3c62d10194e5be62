"""Fixtures that inject faults: a wrapped compiler, a local cluster and an unresponsive port."""

import shutil
import socket
import uuid

import pytest

from tests.faults.drivers import DriverProcess
from tests.support import get_host


class FaultyCompiler:
    """A GCC wrapper that runs injected shell commands before each non-baseline compilation."""

    def __init__(self, directory):
        self.path, self._fault_path = directory / "wrapped-cc", directory / "fault"
        self.path.write_text(
            f"""#!/bin/sh
            case "$*" in *" --param "*|*" -march="*) . {self._fault_path};; esac
            exec {shutil.which("gcc")} "$@"
            """
        )
        self.path.chmod(0o755)
        self.clear_fault()

    def set_fault(self, commands):
        """Sets the shell `commands` that the wrapper runs before GCC."""
        self._fault_path.write_text(commands)

    def clear_fault(self):
        self.set_fault(":")


@pytest.fixture(scope="session")
def shared_compiler(tmp_path_factory):
    if not shutil.which("gcc"):
        pytest.skip("needs GCC")
    return FaultyCompiler(tmp_path_factory.mktemp("compiler"))


@pytest.fixture
def faulty_compiler(shared_compiler, monkeypatch):
    """Yields the wrapper, installed as `CC`, and clears its fault after the test."""
    monkeypatch.setenv("CC", str(shared_compiler.path))
    yield shared_compiler
    shared_compiler.clear_fault()


@pytest.fixture
def process_marker(monkeypatch):
    """Returns a unique string that every process started by the test has in its environment."""
    monkeypatch.setenv("FAULTS_MARKER", name := uuid.uuid4().hex)
    return name


@pytest.fixture(scope="module")
def local_cluster(isolated_environment, shared_compiler):
    """Yields a driver with two executors and Spark's default of four attempts per task."""
    env = {"CC": str(shared_compiler.path), "FAULTS_MARKER": uuid.uuid4().hex}
    with DriverProcess("local-cluster[2,1,1024]", env=env) as driver:
        driver.process_marker = env["FAULTS_MARKER"]
        driver.host_class = driver.run_job(lambda spark: get_host().id)
        yield driver


@pytest.fixture
def unresponsive_port():
    """Yields a port that accepts connections and never responds, like one behind a firewall."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]
