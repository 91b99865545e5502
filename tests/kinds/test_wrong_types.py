"""An answer with a field of the wrong type never crashes a command, and somebody else's object never stops one."""

import json
import os
import random

import httpx
import pytest
import tomli_w

from runpod_iac._api.catalog import Catalog
from runpod_iac._kinds import KINDS
from runpod_iac._kinds.field_types.values import DisplayNames
from runpod_iac._kinds.schema.capabilities import attributes_of, estimated_cost, wanted_by
from runpod_iac._state.hashes import Hasher
from tests.support.console import Console
from tests.support.stacks import ENDPOINT, POD, VOLUME
from tests.support.world import COLLECTIONS, World

ODD = [7, -1.5, 10**400, True, "text", "a-b", "\ud800", ["text"], [7], [None], [[]], [{}], {"id": 7}, {"a": []}, None]
SEEDS = range(int(os.environ.get("RPCTL_FUZZ_SEEDS", "4")))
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
                for holder, key in chance.choices([at for at in places(each) if at != (each, "id")], k=2):
                    holder[key] = chance.choice(ODD)
        return httpx.Response(200, text=json.dumps(answer))

    world.on("GET", f"/v2/({'|'.join(COLLECTIONS.values())})(/[^/]*)?", handler, times=None)


def deployed(world):
    world.env(KEY="the-secret")
    world.deploy(STACK)


def make_others(world):
    console = Console(world)
    container = {"args": '{"cmd":["a"]}', "env": {"A": "b"}, "ports": ["80/http"], "disk": 10}
    for kind in ("secret", "registry", "global_volume", "ecr_delegation"):
        console.make(kind, "theirs")
    volume, cpu = console.make("volume", "theirs"), {"id": "cpu5c", "vcpuCount": 4}
    disk, network = {"persistent": {"size": 10, "path": "/a"}}, {"network": [{"volumeId": volume, "path": "/a"}]}
    gpu = {"pools": ["AMPERE_48"], "excludedTypes": ["NVIDIA A40"], "allowedCudaVersions": ["12.4"]}
    container_kinds = [
        ("template", {"mounts": disk}),
        ("pod", {"mounts": disk}),
        ("pod", {"gpu": None, "cpu": cpu, "mounts": network}),
        ("endpoint", {"gpu": gpu, "networkVolumes": [volume], "dataCenterIds": ["EU-RO-1"]}),
        ("endpoint", {"gpu": None, "cpu": [cpu]}),
        ("cluster", {}),
    ]
    for number, (kind, body) in enumerate(container_kinds):
        console.make(kind, f"theirs-{number}", **container, **body)


def use(kind, live, catalog):
    """What the layers above do with an object that was understood."""
    hasher, names = Hasher("salt"), DisplayNames(catalog)
    for path, value in live.values.items():
        spec = kind.field(path)
        hasher.live(spec, value, slow=False)
        assert spec.type.alike(value, value)
        tomli_w.dumps({"shown": spec.type.show(value, names)})
    estimated_cost(kind, live.values, catalog)
    list(wanted_by(kind, live.values))
    for attribute in attributes_of(kind):
        assert isinstance(kind.attribute(attribute, live, "https://{id}-{port}"), str | None)


@pytest.mark.slow
def test_whatever_is_understood_can_be_compared_shown_and_priced(world):
    make_others(world)
    catalog, failures = Catalog(), {}
    for name in COLLECTIONS:
        for raw in world.all(name):
            for holder, key in [at for at in places(raw) if at != (raw, "id")]:
                original = holder[key]
                for holder[key] in ODD:
                    if (live := KINDS[name].observe(raw)).is_understood:
                        try:
                            use(KINDS[name], live, catalog)
                        except Exception as error:
                            failures[name, key] = holder[key], repr(error)
                holder[key] = original
    assert failures == {}


@pytest.mark.sampled(1)
@pytest.mark.parametrize("seed", SEEDS)
def test_objects_of_others_never_stop_a_command(seed):
    with World() as world:
        deployed(world)
        make_others(world)
        garble(world, seed, lambda each: each["name"].startswith("theirs"))
        assert world.changes() == {}
        world.ok("status")
        world.ok("import", "--all")
        assert world.changes() == {}
        world.ok("status", "--json")


@pytest.mark.slow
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
