"""Fixtures for the tests of whole programs."""

import pytest

from iodc_spark.model.settings import read_settings
from iodc_spark.programs.state_directory import find_state_directories
from iodc_spark.toolchain.build_cache import find_scratch_directory
from tests.cli.conftest import command  # noqa: F401
from tests.programs.support import write_spec


@pytest.fixture
def spec_path(tmp_path):
    return write_spec(tmp_path / "my program")


@pytest.fixture(autouse=True)
def wait_for_background_tuners():
    """Blocks after each test until every background tuner has released its lock."""
    yield
    for state_directory in find_state_directories(find_scratch_directory(read_settings().scratch)):
        with state_directory.acquire_lock(blocking=True):
            pass
