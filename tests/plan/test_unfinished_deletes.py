"""A command that leaves something behind which it was asked to delete does not exit 0."""

import shutil

import httpx
import pytest

from tests.support.console import SSH_KEY, actions
from tests.support.git import git
from tests.support.neighbours import follow, in_places
from tests.support.stacks import ENDPOINT, POD, VOLUME
from tests.support.world import API_KEY

KEY = f'[ssh_key.ada]\npublic_key = "{SSH_KEY}"\n'
COLLEAGUE = "rpa_colleague0123456789"


@pytest.mark.parametrize(("flags", "pods"), [([], 0), (["--target", "endpoint.api"], 1)])
def test_a_destroy_with_no_state_names_adopt_and_what_it_found(world, flags, pods):
    world.deploy(ENDPOINT + POD)
    shutil.rmtree(world.folder / ".rpctl")
    said = world.refused("destroy", "--yes", *flags)
    assert f"endpoint.api ({world.one('endpoint')['id']})" in said
    follow(world, said.replace("--adopt", "--adopt --yes"), "destroy")
    assert (world.all("endpoint"), len(world.all("pod"))) == ([], pods)


@pytest.mark.slow
@in_places("local", "git")
def test_so_does_one_in_a_fresh_clone(team, world):
    team.deploy("app", ENDPOINT, file="stack.toml")
    for ref in git(team.origin.path, "for-each-ref", "--format=%(refname)", "refs/rpctl").decode().split():
        git(team.origin.path, "update-ref", "-d", ref)
    team.write("app", ENDPOINT, file := team.origin.clone() / "stack.toml")
    follow(world, world.refused("destroy", "--yes", "-f", file).replace("--adopt", "--adopt --yes"), "destroy")
    assert world.all("endpoint") == []


def test_so_does_one_that_lacks_the_variable_which_declared_the_instances(world):
    world.deploy(ENDPOINT + 'for_each = "${var.c}"\nworkers.max = 1\n[vars]\nc = []\n[stage.prod]', "--var", "c=a,b")
    shutil.rmtree(world.folder / ".rpctl")
    world.ok("destroy", "--yes", "--stage", "prod")
    said = world.refused("destroy", "--yes")
    assert all(each["id"] in said for each in world.all("endpoint"))
    world.ok("destroy", "--yes", "--adopt", "--var", "c=a,b")
    assert world.all("endpoint") == []


def test_a_rollback_does_not_start_to_delete_a_volume_that_a_kept_endpoint_mounts(world):
    world.deploy(ENDPOINT)
    world.deploy(ENDPOINT.replace("v1", "v2") + VOLUME + ENDPOINT.replace("api", "b") + 'volumes = ["data"]')
    command = ("rollback", "--yes", "--allow-delete", "volume.data")
    assert "also pass --allow-delete endpoint.b" in world.refused(*command)
    world.ok(*command, "--allow-delete", "endpoint.b")
    assert (world.all("volume"), world.one("endpoint")["image"]) == ([], "acme/app:v1")


def test_so_does_one_whose_state_missed_a_later_deploy(world):
    world.deploy(ENDPOINT)
    world.ok("destroy", "--yes")
    destroyed = world.state_path().read_bytes()
    world.apply()
    world.state_path().write_bytes(destroyed)
    world.state_path().with_suffix(".json.backup").unlink()
    assert "--adopt" in world.refused("destroy", "--yes")


def test_what_is_not_deployed_was_let_go_or_is_anothers_is_no_reason(world):
    world.write(VOLUME + ENDPOINT + 'name = "api"\n[stage.prod.endpoint.api]\nname = "api"')
    world.ok("destroy", "--yes")
    world.apply()
    world.ok("destroy", "--yes", "--stage", "prod")
    world.ok("state", "rm", "volume.data")
    for _ in range(2):
        world.ok("destroy", "--yes")
    assert len(world.all("volume")) == 1


@pytest.mark.parametrize("instead", ["", KEY.replace(SSH_KEY, "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGFub3RoZXI= new")])
def test_another_members_key_is_in_every_plan_until_that_member_removes_it(world, instead):
    world.settings.organization_id = "org_acme"
    world.deploy(ENDPOINT + KEY)
    world.env(RUNPOD_API_KEY=COLLEAGUE)
    world.write(ENDPOINT.replace("v1", "v2") + instead)
    for _ in range(2):
        result = world.run("apply", "--yes")
        assert (result.code, "only the member who added it" in result.err) == (5, True), result.text
        assert actions(world) == {"ssh_key.ada": "delete"}
    assert world.one("endpoint")["image"] == "acme/app:v2"
    world.env(RUNPOD_API_KEY=API_KEY)
    world.apply()
    assert [sent.body for sent in world.writes] == [{"keys": []}]


def test_the_key_of_a_member_who_has_left_can_be_forgotten(world):
    world.settings.organization_id = "org_acme"
    world.deploy(KEY)
    world.env(RUNPOD_API_KEY=COLLEAGUE)
    result = world.run("destroy", "--yes")
    assert result.code == 5
    follow(world, result.err)
    world.ok("destroy", "--yes")


def test_a_key_that_runpod_keeps_is_not_reported_as_deleted(world):
    world.deploy(KEY)
    world.on("PUT", "/v2/account/ssh-keys", lambda request, forward: httpx.Response(200, json={"keys": [SSH_KEY]}))
    assert world.run("destroy", "--yes").code == 5
    world.ok("destroy", "--yes")
