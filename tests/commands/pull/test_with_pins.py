"""With `pin`, a digest can be pulled and a tag cannot."""

from contextlib import closing

import pytest

from tests.commands.pull.helpers import change, pull
from tests.deploy.pins.mocks import Registry
from tests.deploy.pins.stacks import pinned


@pytest.fixture
def registry(world):
    world.env(DOCKER_CONFIG=None)
    with closing(Registry()) as registry:
        registry.push("acme/app:v1")
        world.deploy(pinned(registry))
        yield registry


def test_a_tag_that_moved_is_not_drift(world, registry):
    registry.push("acme/app:v1")
    change(world, "endpoint.api", workers={"max": 5})
    assert pull(world, left=["endpoint.api"]) == ["+workers.max = 5"]
    assert "Cannot be pulled" not in world.said


def test_a_tag_is_named(world, registry):
    change(world, "endpoint.api", image=f"{registry.host}/acme/app:v2")
    assert pull(world, left=["endpoint.api"]) == []
    assert "with `pin` the stack deploys a digest" in world.said


def test_a_digest_is_written_and_a_rollback_keeps_it(world, registry):
    image = registry.push("acme/app:v2")
    change(world, "endpoint.api", image=image)
    assert pull(world)[1] == f'+image = "{image}"'
    world.ok("status", "--detailed-exitcode")
    world.apply()
    world.edit("pin = true", "pin = true\nworkers.max = 1")
    world.apply()
    world.ok("rollback", "--yes")
    assert (world.one("endpoint")["image"], world.one("endpoint")["workers"]["max"]) == (image, 3)
