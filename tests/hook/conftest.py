import pytest

from tests.cli.conftest import command

__all__ = ["command"]


@pytest.fixture
def spark(spark, store):
    """The shared session, with this test's store. The hook is off until a test sets it."""
    spark.conf.set("spark.iodc.store", str(store))
    return spark


@pytest.fixture(params=[True, False], ids=["arrow", "pickled"])
def use_arrow(request):
    return request.param
