"""No false alarm and no missed change, for every field of every kind."""

import random

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from runpod_iac._kinds import KINDS
from runpod_iac._kinds.schema.capabilities import Transient
from tests.support.stacks import rewriting
from tests.support.world import COLLECTIONS, World

LINKED = {
    "volume": {key: {"size": 10, "data_center": "EU-RO-1"} for key in ("v1", "v2")},
    "global_volume": {"g1": {}, "g2": {}},
    "registry": {key: {"username": "u", "password": "${env.ONE}"} for key in ("r1", "r2")},
}
CONTAINER = {
    "name": ["first", "second"],
    "image": ["acme/a:1", "acme/b:2"],
    "command": ["python -c 'print(\"a b\")'", ["run", "--json", '{"k": "v w"}', ""]],
    "entrypoint": [["/bin/sh", "-c"], ["tini", "--"]],
    "disk": [20, 30],
    "ports": [["8000/http", "22/tcp"], ["9000/http"]],
    "env.A": ["", 'é ${HOME} "q"\n'],
    "registry": ["r1", "r2"],
}
ENDPOINT = CONTAINER | {
    "workers.min": [1, 2],
    "workers.max": [4, 5],
    "scaling": [{"queue_delay": 0.7}, {"queue_delay": 9}],
    "idle_timeout": ["1s", "2m"],
    "job_timeout": ["0s", "1500ms"],
    "init_timeout": ["1m", "2h"],
    "flashboot": [True, "priority"],
    "data_centers": [["EU-RO-1", "US-KS-2"], ["EU-RO-1"]],
}
POD = CONTAINER | {
    "data_centers": [["EU-RO-1"], ["US-KS-2"]],
    "ssh": [True, False],
    "jupyter": [True, False],
    "locked": [False, True],
    "running": [True, False],
}
GPU_POD = POD | {
    "gpu": [["RTX 4090", "A40"], "L40S"],
    "gpu_count": [2, 4],
    "cuda": [">=12.4", ["12.4", "12.8"]],
    "min_ram_per_gpu": [8, 16],
    "min_vcpus_per_gpu": [2, 4],
    "cloud": ["secure", "community"],
    "persistent_disk.size": [10, 20],
}
SCRIPTS = {"image": CONTAINER["image"], "script": ["cd /srv && ./run 'a b'", 'set -e\n./other > "$LOG"\n']}
# By kind and variant: the fields that it must have, and two values for each field that it may have.
SHAPES = {
    "endpoint/script": (["image", "gpu"], SCRIPTS | {"gpu": ["L4"]}),
    "pod/script": (["image", "gpu"], SCRIPTS | {"gpu": ["L4"]}),
    "template/script": (["image"], SCRIPTS),
    "cluster/script": (["image", "type", "gpu", "pods"], SCRIPTS | {"type": ["ray"], "gpu": ["H200"], "pods": [2]}),
    "endpoint/gpu": (
        ["image", "gpu"],
        ENDPOINT
        | {
            "gpu": [["ADA_24", "L40S", "AMPERE_80"], "A40"],
            "gpu_count": [2, 4],
            "cuda": [">=12.4", ["12.4", "12.8"]],
            "volumes": [["v1"], ["v2"]],
        },
    ),
    "endpoint/cpu": (
        ["image", "cpu"],
        ENDPOINT | {"cpu": [["cpu5c-4", "cpu3g-2-8"], "cpu3c-16-32"]},
    ),
    "endpoint/global": (["image", "gpu"], ENDPOINT | {"gpu": ["L4"], "global_volume": ["g1", "g2"]}),
    "endpoint/by-requests": (
        ["image", "gpu", "scaling"],
        CONTAINER
        | {"gpu": ["any", "L4"], "type": ["load-balancer", "queue"], "scaling": [{"request_count": n} for n in (2, 3)]},
    ),
    "pod/gpu": (["image", "gpu"], GPU_POD),
    "pod/disk": (
        ["image", "gpu", "persistent_disk.size"],
        {key: GPU_POD[key] for key in ("image", "gpu", "persistent_disk.size")}
        | {"persistent_disk.path": ["/a", "/b"], "global_networking": [True, False]},
    ),
    "pod/cpu": (
        ["image", "cpu"],
        {key: values for key, values in POD.items() if key != "data_centers"}
        | {
            "cpu": ["cpu5c-4", "cpu3c-4"],
            "volumes": [{"v1": "/a", "v2": "/b"}, {"v2": "/c"}],
        },
    ),
    "pod/global": (
        ["image", "gpu"],
        {key: GPU_POD[key] for key in ("image", "gpu")}
        | {"volumes": [{"v1": "/a"}, {"v2": "/c"}], "global_volume": [{"g1": "/g"}, {"g2": "/g"}]},
    ),
    "template/": (
        ["image"],
        CONTAINER
        | {flag: [True, False] for flag in ("serverless", "public", "ssh", "jupyter")}
        | {"category": ["amd", "cpu"], "cuda": [["12.4", "12.8"], ["12.1"]], "persistent_disk.size": [20, 10]},
    ),
    "template/disk": (
        ["image", "persistent_disk.size"],
        {"image": CONTAINER["image"], "persistent_disk.size": [10, 20], "persistent_disk.path": ["/a", "/b"]},
    ),
    "cluster/": (
        ["image", "type", "gpu", "pods"],
        CONTAINER
        | {flag: [True, False] for flag in ("ssh", "jupyter")}
        | {"type": ["training", "slurm"], "gpu": ["H200", "B200"], "gpu_count": [2, 8], "pods": [2, 3]}
        | {"data_centers": [["EU-RO-1"], ["US-KS-2"]]},
    ),
    "cluster/volume": (
        ["image", "type", "gpu", "pods"],
        {"image": CONTAINER["image"], "type": ["ray", "application"], "gpu": ["H200", "B200"], "pods": [2, 3]}
        | {"volumes": [{"v1": "/a"}, {"v2": "/a"}]},
    ),
    "volume/": (
        ["size", "data_center"],
        {"name": CONTAINER["name"], "size": [10, 20], "data_center": ["US-CA-2", "EU-RO-1"]},
    ),
    "volume/tier": (
        ["size", "data_center"],
        {"size": [10, 20], "data_center": ["US-CA-2"], "type": ["standard", "high-performance"]},
    ),
    "global_volume/": ([], {"name": CONTAINER["name"]}),
    "secret/": (
        ["value"],
        {"name": CONTAINER["name"], "value": ["${env.ONE}", "${env.TWO}"], "description": ["one", "two"]},
    ),
    "registry/": (
        ["username", "password"],
        {"name": CONTAINER["name"], "username": ["a", "b"], "password": ["${env.ONE}", "${env.TWO}"]},
    ),
    "ecr_delegation/": (
        ["arn"],
        {"name": CONTAINER["name"], "arn": [f"arn:aws:ecr:us-east-2:123456789012:repository/{r}" for r in "ab"]},
    ),
    "ssh_key/": (["public_key"], {"public_key": ["ssh-ed25519 AAAA one", "ssh-ed25519 BBBB two"]}),
}
ALLOW = ("--allow-delete", "*")


def declare(world, shape, values):
    kind, table = shape.partition("/")[0], {}
    for path, value in values.items():
        group, _, member = path.partition(".")
        table[group] = table.get(group, {}) | {member: value} if member else value
    used = {name: tables for name, tables in LINKED.items() if kind in ("endpoint", "pod", "cluster", "template")}
    world.env(ONE="secret-one", TWO="secret-two")
    world.write(tomli_w.dumps(used | {kind: {"it": table}}))
    return f"{kind}.it"


def respelling(seed):
    chance = random.Random(seed)

    def respell(raw):
        for key, value in list(raw.items()):
            if value in (None, "", [], {}):
                raw[key] = chance.choice([None, type(value)() if value is not None else None, value])
                if chance.random() < 0.3:
                    del raw[key]
            elif isinstance(value, dict):
                if key != "env":
                    respell(value)
                raw[key] = dict(chance.sample(list(value.items()), len(value)))
            elif isinstance(value, list) and key not in ("cmd", "entrypoint"):
                chance.shuffle(value)
        raw["addedLater"] = {"at": chance.random()}

    return rewriting(respell)


def test_every_field_of_every_kind_is_covered():
    for name, kind in KINDS.items():
        tried = {path for shape, (_, values) in SHAPES.items() if shape.startswith(name + "/") for path in values}
        # Code needs files on disk and weights need a hub, so tests/code/shipping and tests/weights cover them.
        tried |= {"code", "weights"}
        assert isinstance(kind, Transient) or {spec.path for spec in kind.sent_fields} <= tried, name


@pytest.mark.sampled(25)
@pytest.mark.parametrize(
    ("shape", "path"),
    [(shape, path) for shape, (_, values) in SHAPES.items() for path in values if len(values[path]) > 1],
)
def test_a_change_to_one_field_is_one_difference_and_is_sent(world, shape, path):
    required, values = SHAPES[shape]
    first = {key: values[key][0] for key in [*required, path]}
    address = declare(world, shape, first)
    world.apply()
    declare(world, shape, first | {path: values[path][1]})
    changes = world.changes(*ALLOW)
    assert list(changes) == [address]
    # A queue that scales by requests has no idle timeout, so that goes with the type.
    assert {field["path"] for field in changes[address]["fields"]} - {"idle_timeout"} == {path} - {"idle_timeout"}
    world.apply(*ALLOW)
    assert world.writes
    if address.startswith(("endpoint", "template")) and path != "type":
        updated = world.live(address)
        with World() as fresh:
            declare(fresh, shape, first | {path: values[path][1]})
            fresh.apply()
            same = ("image", "args", "disk", "ports", "workers", "scaling", "timeout", "flashboot", "public", "cpu")
            assert {key: updated.get(key) for key in same} == {key: fresh.live(address).get(key) for key in same}


@st.composite
def histories(draw):
    shape = draw(st.sampled_from(sorted(SHAPES)))
    required, values = SHAPES[shape]
    choices = {path: st.sampled_from(options) for path, options in values.items()}
    table = st.fixed_dictionaries(
        {path: choices[path] for path in required},
        optional={path: choice for path, choice in choices.items() if path not in required},
    )
    return shape, draw(st.lists(table, min_size=2, max_size=3))


@pytest.mark.slow
@settings(max_examples=120)
@given(histories(), st.integers())
def test_the_plan_after_an_apply_is_empty_however_runpod_respells(history, seed):
    shape, tables = history
    with World() as world:
        world.on(".*", f"/v2/({'|'.join(COLLECTIONS.values())})(/[^/]*)?", respelling(seed), times=None)
        for table in tables:
            declare(world, shape, table)
            plan = world.run("plan", *ALLOW)
            if not any(refusal in plan.err for refusal in ("cannot shrink", "it is locked", "undoes a rotation")):
                world.apply(*ALLOW)
                assert world.changes() == {}
