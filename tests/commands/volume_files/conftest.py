import pytest

from tests.commands.volume_files.helpers import Volume


@pytest.fixture
def volume(world):
    return Volume(world)


@pytest.fixture(params=["EU-RO-1", "US-KS-2"])
def either_volume(world, request):
    """The sandbox's gateway has other faults in each of these data centres."""
    return Volume(world, request.param)
