import os
import sys
import venv

import pytest

from tests.support.foreign_host import ForeignHost
from tests.support.wheels import sdk_wheels


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    """An image with python3 and pip, and nothing else."""
    folder = tmp_path_factory.mktemp("image")
    venv.create(folder, symlinks=True)
    pip = pytest.importorskip("pip")
    packages = folder / "lib" / "python{}.{}".format(*sys.version_info) / "site-packages"
    os.symlink(pip.__path__[0], packages / "pip")
    return folder / "bin" / "python3"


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
