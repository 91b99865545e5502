"""An answer with a field of the wrong type never crashes a command, and somebody else's object never stops one."""

import json
import os
import random

import httpx
import pytest

from tests.engine.console import Console
from tests.support.stacks import ENDPOINT, POD, VOLUME
from tests.support.world import COLLECTIONS, World

ODD = [7, -1.5, 10**400, True, "text", "a-b", "\ud800", ["text"], [7], [None], [[]], [{}], {"id": 7}, {"a": []}, None]
SEEDS = range(int(os.environ.get("RPCTL_FUZZ_SEEDS", "6")))
STACK = (
    ENDPOINT
    + 'env.KEY = "${secret.key.ref}"\nvolumes = ["data"]\nscript = "a"\nports = "80/http"\ncuda = "12.4"\n'
    + POD
    + 'command = "a"\npersistent_disk.size = 10\n'
    + VOLUME
    + '[secret.key]\nvalue = "${env.KEY}"\n[template.base]\nimage = "acme/app:v1"\n'
)


def places(value):
    """Each table or list within the value, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def garble(world, seed, is_garbled):
    def handler(request, forward):
        response = forward()
        if not response.is_success:
            return response
        answer = json.loads(response.read())
        listed = (item for value in answer.values() if isinstance(value, list) for item in value)
        for each in [answer] if "id" in answer else listed:
            if is_garbled(each):
                chance = random.Random(f"{seed} {each['name'].partition('--')[0]}")
                for holder, key in chance.sample([at for at in places(each) if at != (each, "id")], 2):
                    holder[key] = chance.choice(ODD)
        return httpx.Response(200, text=json.dumps(answer))

    world.on("GET", f"/v2/({'|'.join(COLLECTIONS.values())})(/[^/]*)?", handler, times=None)


def deployed(world):
    world.env(KEY="the-secret")
    world.deploy(STACK)


@pytest.mark.parametrize("seed", SEEDS)
def test_objects_of_others_never_stop_a_command(seed):
    with World() as world:
        deployed(world)
        console = Console(world)
        container = {"args": '{"cmd":["a"]}', "env": {"A": "b"}, "ports": ["80/http"], "disk": 10}
        for number in range(3):
            name = f"theirs-{number}"
            for kind in ("secret", "registry", "volume", "global_volume"):
                console.make(kind, name)
            for kind in ("template", "pod"):
                console.make(kind, name, **container)
            hardware = {"gpu": None, "cpu": [{"id": "cpu5c", "vcpuCount": 4}]} if number else {}
            console.make("endpoint", name, workers={"min": 0, "max": 1}, **container, **hardware)
        console.make("cluster", "theirs", **container)
        console.make("ecr_delegation", "theirs")
        garble(world, seed, lambda each: each["name"].startswith("theirs"))
        assert world.changes() == {}
        world.ok("status")
        world.ok("import", "--all")
        assert world.changes() == {}
        world.ok("status", "--json")


@pytest.mark.parametrize("seed", SEEDS)
def test_our_own_objects_give_a_plan_or_a_plain_error(seed):
    with World() as world:
        deployed(world)
        for turn in range(3):
            world.heal()
            garble(world, (seed, turn), lambda each: True)
            for command in (["plan"], ["plan", "--json"], ["status"]):
                assert world.run(*command).code in (0, 1)


@pytest.mark.parametrize(
    "fields",
    [{"image": 7}, {"args": ["a"]}, {"ports": "80/http"}, {"env": ["A=b"]}, {"disk": [1]}, {"flashboot": {"a": 1}}],
)
def test_a_wrong_type_in_our_own_object_is_never_taken_for_drift(world, fields):
    world.deploy(ENDPOINT)
    Console(world).pretend("endpoint", **fields)
    result = world.run("plan")
    assert "cannot read" in result.text
    assert "drift" not in result.text


def test_a_number_in_quotes_is_still_that_number(world):
    world.deploy(ENDPOINT + "disk = 20")
    Console(world).pretend("endpoint", disk="20", timeout="300000")
    assert world.changes() == {}
