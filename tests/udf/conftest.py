import pytest

from tests.cli.conftest import command
from tests.udf.support import interpreted_values

__all__ = ["command"]


@pytest.fixture(autouse=True)
def clear_interpreted_values():
    interpreted_values.clear()
