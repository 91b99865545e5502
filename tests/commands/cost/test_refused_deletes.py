"""`cost` advises no delete that rpctl would refuse, and sees a neighbour as it sees another stage."""

import json

import pytest

from tests.commands.cost.helpers import console_pod, console_volume, owners, report, wait
from tests.support.git import new_origin
from tests.support.stacks import ENDPOINT, POD, VOLUME

STOPPED = POD + 'running = false\npersistent_disk = { size = 50, path = "/w" }\n'
PREVIEWS = '[stage."pr-*"]\n'


def only_remedy(world):
    """Of the one finding about something that a stage holds, which has no command in any form."""
    wait(world, 1)
    (finding,) = (each for each in report(world)["waste"] if each["stage"])
    assert finding["command"] is None
    assert finding["monthly_cost"]
    for form in ([], ["--markdown"]):
        assert "rpctl destroy" not in world.ok("cost", *form).out
    return finding["remedy"]


@pytest.mark.parametrize("stage", ["default", "pr-1"])
def test_what_the_file_protects(world, stage):
    world.deploy(VOLUME + "protect = true\n" + PREVIEWS, "--stage", stage)
    assert "it is protected" in only_remedy(world)


def test_a_pod_that_someone_has_locked(world):
    world.deploy(STOPPED)
    world.edit_live("pod.box", locked=True)
    assert "someone has locked it" in only_remedy(world)


def test_a_previews_volume_that_someone_else_mounts(world):
    world.deploy(VOLUME + PREVIEWS, "--stage", "pr-1")
    console_pod(world, mounts={"network": [{"volumeId": world.one("volume")["id"], "path": "/w"}]})
    assert "something else uses it" in only_remedy(world)


def test_what_another_resource_depends_on(world):
    world.deploy(VOLUME + ENDPOINT + 'depends_on = ["volume.data"]\n')
    assert "something else uses it" in only_remedy(world)


def test_what_two_states_hold(world):
    world.deploy(VOLUME + "[stage.prod]\n")
    world.state_path("prod").write_text(json.dumps(world.state() | {"stage": "prod"}))
    assert "another stage or stack holds it too" in only_remedy(world)


@pytest.fixture
def origin(world, tmp_path_factory):
    with new_origin(tmp_path_factory.mktemp("git"), "path") as made:
        made.clone(world.folder)
        yield made


def deploy_elsewhere(world, origin, tables):
    folder = origin.clone()
    (folder / "stack.toml").write_text('[stack]\nname = "platform"\nstate = "git"\n' + tables)
    world.apply("-f", folder)


@pytest.mark.slow
def test_what_a_neighbour_borrows_is_no_waste(world, origin):
    world.deploy('[stack]\nname = "app"\nstate = "git"\n' + VOLUME)
    ids = {"ours": world.one("volume")["id"], "nobodys": console_volume(world)}
    deploy_elsewhere(world, origin, ENDPOINT + "".join(f'[volume.{at}]\nexisting = "{id}"\n' for at, id in ids.items()))
    wait(world, 1)
    assert report(world)["waste"] == []


@pytest.mark.slow
def test_another_repositorys_objects_have_an_unknown_owner_until_it_is_named(world, origin):
    deploy_elsewhere(world, origin, POD + VOLUME)
    world.write(ENDPOINT)
    wait(world, 1)
    found = report(world)
    assert [(each["kind"], each["stack"], each["command"]) for each in found["waste"]] == [
        ("pod", None, None),
        ("volume", None, None),
    ]
    world.write(ENDPOINT + f'[remote.platform]\nstate = "git:{origin.url}"\n')
    found = report(world)
    assert {address for _, address, _ in owners(found).values()} == {"pod.box", "volume.data"}
    assert [(each["kind"], each["stack"], each["command"]) for each in found["waste"]] == [("volume", "platform", None)]
    world.edit("origin.git", "gone.git")
    found = report(world)
    assert "remote.platform" in " ".join(found["notes"])
    assert [each["command"] for each in found["waste"]] == [None, None]


@pytest.mark.slow
def test_a_copy_of_the_stack_file_gets_no_command_for_the_originals_objects(world, origin):
    text = '[stack]\nname = "app"\nstate = "git"\n' + VOLUME
    world.deploy(text)
    world.write(text, "copy/stack.toml")
    wait(world, 1)
    assert [each["command"] for each in report(world, "-f", "copy")["waste"]] == [None]
