import pytest

from tests.code.shipping.helpers import without_uv, write_code
from tests.support.hub import Hub
from tests.support.world import World
from tests.weights.stacks import FILES, MODEL


@pytest.fixture
def hub(monkeypatch):
    with Hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        hub.first = hub.push(MODEL, FILES)
        yield hub


@pytest.fixture
def world(tmp_path, hub):
    with World(tmp_path) as world:
        without_uv(world)
        write_code(world)
        yield world


@pytest.fixture
def volume(tmp_path):
    (tmp_path / "volume").mkdir()
    return tmp_path / "volume"
