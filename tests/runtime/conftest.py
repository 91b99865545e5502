import pytest

from tests.support.foreign_host import ForeignHost, make_image
from tests.support.wheels import sdk_wheels


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    return make_image(tmp_path_factory.mktemp("image"))


@pytest.fixture
def host(tmp_path, bare_python):
    """It installs from the folder `wheels`, which a test may fill."""
    (tmp_path / "wheels").mkdir()
    with ForeignHost(tmp_path, [tmp_path / "wheels"], bare_python) as made:
        yield made


@pytest.fixture(scope="session")
def sdk_host(tmp_path_factory, bare_python):
    """One for all tests, so that the SDK is installed once."""
    with ForeignHost(tmp_path_factory.mktemp("sdk"), [sdk_wheels()], bare_python) as made:
        yield made
