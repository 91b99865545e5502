"""People commit the state, and git then reverts and merges it."""

import re
import shlex
import subprocess

import pytest

from tests.support.console import actions
from tests.support.stacks import ENDPOINT, POD, VOLUME, notes


def git(*arguments, check=True):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run(["git", *identity, *arguments], check=check, capture_output=True)


def deploy_and_commit(world, text):
    world.deploy(text)
    git("add", "--all")
    git("commit", "--message", "Deploy")


@pytest.fixture(autouse=True)
def repository(world):
    git("init", "--initial-branch", "main")


@pytest.mark.sampled(1)
@pytest.mark.parametrize(("added", "kind"), [(POD, "pod"), (VOLUME, "volume")])
def test_what_a_revert_drops_from_the_state_is_named_until_it_is_dealt_with(world, added, kind):
    deploy_and_commit(world, ENDPOINT)
    deploy_and_commit(world, ENDPOINT + added)
    id = world.one(kind)["id"]
    git("revert", "--no-edit", "HEAD")
    assert f"({id}) is still on Runpod" in notes(world)
    assert id in world.ok("status").out
    # This overwrites the backup, from which it was first noticed.
    world.deploy(ENDPOINT.replace("v1", "v2"))
    command = re.search(r"`rpctl (import .*?)`", notes(world))[1]
    world.ok(*shlex.split(command))
    assert (id in notes(world), actions(world)) == (False, {})


def test_a_stray_that_was_deleted_is_not_named(world):
    deploy_and_commit(world, ENDPOINT)
    deploy_and_commit(world, ENDPOINT + POD)
    git("revert", "--no-edit", "HEAD")
    world.console("DELETE", f"/v2/pods/{world.one('pod')['id']}")
    assert notes(world) == ""


@pytest.mark.sampled(1)
@pytest.mark.parametrize("style", ["merge", "diff3"])
def test_conflict_markers_are_named_and_the_advice_loses_nothing(world, style):
    deploy_and_commit(world, ENDPOINT)
    git("checkout", "-b", "theirs")
    deploy_and_commit(world, ENDPOINT + POD.replace("box", "theirs"))
    git("checkout", "main")
    deploy_and_commit(world, ENDPOINT + POD.replace("box", "ours"))
    git("-c", f"merge.conflictStyle={style}", "merge", "theirs", check=False)
    world.write(ENDPOINT + POD.replace("box", "theirs") + POD.replace("box", "ours"))

    error = world.refused("plan")
    assert "git's conflict markers" in error
    git("checkout", "--ours", world.state_path())
    for command in re.findall(r"^ +rpctl (import .*)", error, re.MULTILINE):
        world.ok(*shlex.split(command))
    assert actions(world) == {}
    assert {record["id"] for record in world.state()["resources"].values()} >= {pod["id"] for pod in world.all("pod")}


def test_a_conflict_whose_sides_cannot_be_read_is_still_named(world):
    world.deploy(ENDPOINT)
    world.state_path().write_text("<<<<<<< HEAD\n{\n=======\n[\n>>>>>>> theirs\n")
    error = world.refused("plan")
    assert "conflict markers" in error
    assert "`rpctl import --all`" in error
