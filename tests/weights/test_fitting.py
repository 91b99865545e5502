"""A plan shows the size of weights, and stops if they cannot be fetched or do not fit."""

import re

import pytest

from tests.support.hub import TOKEN, Huge
from tests.weights.stacks import ENDPOINT, MODEL, NO_VOLUME, POD, VOLUME

GB = 10**9
TASK = POD.replace("pod.box", "task.train") + 'command = "python train.py"\n'


def follow(world, error, key):
    """Do what the refusal advises."""
    size = re.search(rf"`{key}` to (\d+) or more", error)[1]
    world.edit("size = 10", f"size = {size}") if key == "size" else world.edit("gpu =", f"disk = {size}\ngpu =")
    world.apply()


def test_the_plan_shows_the_size(world, hub):
    hub.push(MODEL, {"model.safetensors": Huge(6 * GB)})
    world.write(ENDPOINT)
    assert "6 GB" in world.ok("plan").out
    world.write(NO_VOLUME)
    assert "6 GB, which each container fetches" in world.ok("plan").out


@pytest.mark.parametrize(("text", "key"), [(ENDPOINT, "size"), (POD, "size"), (NO_VOLUME, "disk")])
def test_too_little_room_is_refused(world, hub, text, key):
    hub.push(MODEL, {"model.safetensors": Huge(15 * GB)})
    world.write(text)
    error = world.refused()
    assert "15 GB" in error and "too small" in error
    follow(world, error, key)


def test_each_volume_of_an_endpoint_must_have_room(world, hub):
    hub.push(MODEL, {"model.safetensors": Huge(15 * GB)})
    other = VOLUME.replace("models", "us").replace("EU-RO-1", "US-KS-2")
    world.write(other + ENDPOINT.replace("size = 10", "size = 20").replace('["models"]', '["models", "us"]'))
    assert "volume.us is too small" in world.refused()


@pytest.mark.slow
def test_the_old_and_the_new_release_must_fit_together_and_share_their_files(world, hub):
    hub.push(MODEL, {"model.safetensors": Huge(6 * GB)})
    world.deploy(ENDPOINT)
    hub.push(MODEL, {"config.json": "two", "vae.safetensors": Huge(GB)})
    world.ok("lock", "--upgrade")
    world.apply()
    hub.push(MODEL, {"model.safetensors": Huge(6 * GB, "three")})
    world.ok("lock", "--upgrade")
    error = world.refused()
    assert "7 GB, or 13 GB with those that run now" in error
    follow(world, error, "size")


def test_the_users_of_a_volume_must_fit_together(world, hub):
    for name in (MODEL, "acme/other"):
        hub.push(name, {"model.safetensors": Huge(6 * GB, name)})
    world.deploy(ENDPOINT + POD.replace(VOLUME, ""))
    world.edit(f'weights = "{MODEL}"', 'weights = "acme/other"')
    assert "12 GB" in world.refused()


def test_a_smaller_disk_is_refused_too(world, hub):
    hub.push(MODEL, {"model.safetensors": Huge(15 * GB)})
    world.deploy(NO_VOLUME + "disk = 30")
    world.edit("disk = 30", "disk = 16")
    assert "too small" in world.refused()


@pytest.mark.parametrize("text", [ENDPOINT, NO_VOLUME])
def test_the_shells_token_does_not_let_a_plan_pass(world, hub, text):
    hub.repos[MODEL].access = "gated"
    world.env(HF_TOKEN=TOKEN)
    world.write(text)
    world.ok("lock")
    hub.is_down = True
    advised = re.search(r"Add (env\.HF_TOKEN = \S+),", world.refused())[1]
    world.deploy(text + advised)


def test_a_task_is_pinned_and_checked_when_it_runs(world, hub):
    hub.push(MODEL, {"model.safetensors": Huge(15 * GB)})
    world.deploy(TASK)
    assert not hub.requests
    assert "too small" in world.refused("run", "task.train")
    world.deploy(TASK.replace("size = 10", "size = 20"))
    world.ok("run", "task.train")
    created = [sent.body["env"] for sent in world.writes if sent.method == "POST"]
    assert "RPCTL_WEIGHTS_JOB" in created[0] and created[1]["HF_HUB_CACHE"].startswith("/models/.rpctl/")
