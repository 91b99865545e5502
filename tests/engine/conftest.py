import pytest

from tests.engine.console import Console
from tests.engine.neighbours import team  # noqa: F401
from tests.support.s3 import s3, s3_server  # noqa: F401


@pytest.fixture
def console(world):
    world.settings.worker_quota = None
    return Console(world)
