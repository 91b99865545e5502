import pytest

from tests.support.console import Console


@pytest.fixture(autouse=True)
def console(world):
    world.settings.worker_quota = None
    return Console(world)
