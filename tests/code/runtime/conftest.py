import tempfile

import pytest

from tests.support.foreign_host import (
    SDK_2_WHEELS,
    ForeignHost,
    bundle_of,
    carried,
    make_image,
    processes_with,
    real_pins,
)
from tests.support.wheels import sdk_wheels, use_wheels
from tests.support.world import World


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


@pytest.fixture(scope="session")
def sdk_2_host(tmp_path_factory, bare_python):
    if not SDK_2_WHEELS:
        pytest.skip("set RPCTL_TEST_SDK2_WHEELS to a folder filled by `pip download 'runpod>=2.0.0rc2' uv`")
    with ForeignHost(tmp_path_factory.mktemp("sdk2"), [SDK_2_WHEELS], bare_python) as made:
        yield made


@pytest.fixture
def sdk():
    """The major version of Runpod's SDK that `worker` runs. The core cases are parametrized with both."""
    return 1


@pytest.fixture
def worker(request, sdk):
    """Starts a queue's worker with these files."""
    host = request.getfixturevalue("sdk_host" if sdk == 1 else "sdk_2_host")
    pins = real_pins("runpod<2") if sdk == 1 else real_pins("runpod>=2.0.0rc2", wheels=SDK_2_WHEELS)

    def start(entry_field, entry, files, *words, env=None, **launch):
        return host.start(carried(bundle_of(files, *pins), entry_field, entry, **launch) | (env or {}), *words)

    yield start
    host.stop()


@pytest.fixture(scope="session")
def shared_tmp(tmp_path_factory):
    """The sandbox's workers keep their packages here, so that the SDK is installed once."""
    return tmp_path_factory.mktemp("workers")


@pytest.fixture
def local(tmp_path, shared_tmp, monkeypatch):
    """A World whose sandbox runs code. No process of it may be left at the end."""
    use_wheels(monkeypatch, sdk_wheels())
    monkeypatch.setenv("TMPDIR", str(shared_tmp))
    monkeypatch.setattr(tempfile, "tempdir", None)
    (folder := tmp_path / "my project").mkdir()
    with World(folder, run_code=True) as world:
        yield world
    assert not processes_with(f"{shared_tmp}/rpctl-sandbox-")
