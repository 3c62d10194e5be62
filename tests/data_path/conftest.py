import pytest

from tests.support import create_c_kernel


@pytest.fixture(scope="module")
def doubling_kernel(isolated_environment):
    return create_c_kernel("int64_t f(int64_t x) { return 2 * x; }")
