import pytest

from tests.code.shipping.helpers import Gateway, without_uv, write_code
from tests.support.world import World


@pytest.fixture
def world(tmp_path):
    with World(tmp_path) as world:
        without_uv(world)
        write_code(world)
        yield world


@pytest.fixture
def gateway(world):
    """It also makes the code too large for env."""
    write_code(world, large=True)
    return Gateway(world)
