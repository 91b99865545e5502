"""Destroying a stage that the stack file no longer declares."""

import pytest

from tests.support.stacks import POD, VOLUME


@pytest.mark.parametrize("head", ["", '[stack]\nname = "app"\nremember = ["tag"]\n[vars]\ntag = "v1"\n'])
def test_it_is_destroyed_by_its_state_and_nothing_else_takes_it(world, head):
    world.deploy(head + POD + "[stage.old]\n" + VOLUME.replace("[volume", "[stage.old.volume"))
    world.apply("--stage", "old")
    world.write(head + POD)
    for command in ("apply --stage old --yes", "destroy --stage odl --yes"):
        assert "is not declared" in world.refused(*command.split())
    assert "is not a stage name" in world.refused("destroy", "--stage", "../old", "--yes")
    assert "no longer declared" in world.ok("destroy", "--stage", "old", "--yes").text
    assert ([pod["name"] for pod in world.all("pod")], len(world.all("volume"))) == (["app-box"], 1)
    assert world.ok("destroy", "--stage", "old", "--yes", "--json", "--allow-delete", "volume.data").events()
    assert world.all("volume") == []
    world.ok("destroy", "--stage", "old", "--yes")


def test_what_is_left_of_the_file_cannot_lift_the_protection_that_the_stage_gave(world):
    base = VOLUME + "protect = false\n"
    world.deploy(base + "[stage.prod]\nvolume.data.protect = true\n", "--stage", "prod")
    world.write(base)
    assert "is protected" in world.ok("destroy", "--stage", "prod", "--yes").text
    assert len(world.all("volume")) == 1


def test_a_fault_in_the_table_of_a_declared_stage_is_still_an_error(world):
    world.deploy(POD + '[stage."pr-*"]\n', "--stage", "pr-1")
    world.write(POD + '[stage."pr-*"]\nstack.state = "${env.UNSET}"\n')
    assert "UNSET" in world.refused("destroy", "--stage", "pr-1", "--yes")
    assert len(world.all("pod")) == 1
