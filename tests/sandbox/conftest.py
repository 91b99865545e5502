import pytest

from tests.sandbox.driver import Driver


@pytest.fixture
def api():
    return Driver()
