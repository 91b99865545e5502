import compileall
import gc
import os
import signal
import tempfile

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.support import quick_run, registries  # noqa: E402
from tests.support.neighbours import team  # noqa: E402, F401
from tests.support.s3 import s3, s3_server  # noqa: E402, F401
from tests.support.startup import loopback_only  # noqa: E402
from tests.support.wheels import use_wheels  # noqa: E402

# These are never removed, so that they also hold for session fixtures and for threads that outlive a test.
loopback_only.install()
registries.install()

# A background job or `nohup` ignores these signals, and so would every process to which a test sends one.
for name, handler in (("SIGINT", signal.default_int_handler), ("SIGHUP", signal.SIG_DFL)):
    if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_IGN:
        signal.signal(getattr(signal, name), handler)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_PREFIXES = ("RUNPOD_", "RPCTL_", "AWS_", "GITHUB_", "SSL_CERT_", "HF_", "HUGGING")
_NAMES = ("NO_COLOR", "FORCE_COLOR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "DOCKER_CONFIG")


def pytest_configure(config):
    config.pluginmanager.register(quick_run)
    if not hasattr(config, "workerinput"):
        # Many tests start rpctl as a process. With PYTHONDONTWRITEBYTECODE set, each would compile it again.
        compileall.compile_dir(config.rootpath / "runpod_iac", quiet=2)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Many tests wait for a server or a worker, so with only one process a core the cores would idle."""
    return os.cpu_count() + 1


def pytest_collection_finish():
    # The modules and the collected tests live until the end, so the garbage collector need not walk them again.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


@pytest.fixture(scope="session")
def homes(tmp_path_factory):
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def isolated(monkeypatch, homes):
    """No test sees the developer's keys and settings."""
    for name in list(os.environ):
        if name.startswith(_PREFIXES) or name in _NAMES or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    # uv is native code, which the guard on sockets cannot reach, so it is told to use no index.
    use_wheels(monkeypatch)
    monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1:9")
    # pytest's own `mktemp` lists every earlier test's folder to number the next one.
    monkeypatch.setenv("HOME", tempfile.mkdtemp(dir=homes))


@pytest.fixture
def world(tmp_path):
    from tests.support.world import World

    with World(tmp_path) as made:
        yield made


@pytest.fixture
def console(world):
    from tests.support.console import Console

    world.settings.worker_quota = None
    return Console(world)
