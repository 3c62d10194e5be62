import json
import shutil

import pytest
from click.testing import CliRunner

from iodc_spark.cli.main import main
from iodc_spark.store.log import ParquetLog
from tests.store.rows import FORMAT1_STORE


class CommandRunner:
    """Runs `iodc` in this process, and asserts that its exit status is `status`."""

    def __call__(self, *argv, status=0, stdin=None):
        result = CliRunner().invoke(main, list(map(str, argv)), stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, *argv, status=0):
        return json.loads(self(*argv, "--format", "json", status=status).stdout)


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Returns a runner that reads spark-defaults.conf only from `tmp_path`."""
    monkeypatch.setenv("SPARK_CONF_DIR", str(tmp_path))
    return CommandRunner()


@pytest.fixture
def store_log(store):
    return ParquetLog(str(store))


@pytest.fixture
def released_store(store):
    """Fills the store with a copy of the log that release 0.1.0 wrote."""
    return shutil.copytree(FORMAT1_STORE, store)
