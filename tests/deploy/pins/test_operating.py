"""`status` and `restart` ask no registry."""

from tests.deploy.pins.stacks import pinned

GATE = ("status", "--detailed-exitcode")


def test_a_moved_tag_is_not_drift_and_a_restart_keeps_the_digest(world, registry):
    first = registry.push("acme/app:v1")
    world.deploy(pinned(registry))
    second = registry.push("acme/app:v1")
    asked = len(registry.requests)
    world.ok("restart", "endpoint.api")
    assert (world.run(*GATE).code, world.one("endpoint")["image"]) == (0, first)
    for image in (second, first.partition("@")[0] + ":v1"):
        world.edit_live("endpoint.api", image=image)
        assert world.run(*GATE).code == 2
    assert len(registry.requests) == asked
