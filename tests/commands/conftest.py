import pytest

from runpod_iac._state import hashes
from tests.commands.helpers import Running
from tests.support.process import served

_REAL_SCRYPT_COST = hashes.SCRYPT_COST


@pytest.fixture
def start(world):
    """Starts the real process against the world's account."""
    world.settings.pod_start = world.settings.cold_start = 0
    world.patch.setattr(hashes, "SCRYPT_COST", _REAL_SCRYPT_COST)
    started = []
    with served(world) as variables:

        def start(*arguments):
            started.append(Running(world.folder, variables, *arguments))
            return started[-1]

        yield start
        for each in started:
            each.process.kill()
            each.process.wait()
