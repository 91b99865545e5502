"""Values that are now read differently, or refused, change nothing in a stack that the first release applied.

`first_release.json` holds a stack, and the requests, the state and the saved plan that the first release made of it.
It stands for the files that users have, so it must never be recorded again.
"""

import json
from pathlib import Path

import pytest

from tests.support.stacks import fields, notes
from tests.support.world import COLLECTIONS, World

RECORDED = (Path(__file__).parent / "first_release.json").read_text()
READ_DIFFERENTLY = {
    "endpoint.dash_c",
    "endpoint.lines",
    "endpoint.minus",
    "template.entrypoint",
    "template.json",
    "template.comment",
    "pod.minus",
}


@pytest.fixture
def recorded():
    return json.loads(RECORDED)


@pytest.fixture
def world(recorded):
    with World(account_id=recorded["state"]["account"]) as world:
        world.write(recorded["stack"])
        yield world


@pytest.fixture
def upgraded(world, recorded):
    state = recorded["state"]
    for address, body in recorded["created"].items():
        made = world.console("POST", f"/v2/{COLLECTIONS[address.partition('.')[0]]}", body)
        state["resources"][address]["id"] = made["id"]
    world.state_path().parent.mkdir()
    world.state_path().write_text(json.dumps(state))
    return world


def warned_about(world):
    lines = (line for line in notes(world).splitlines() if "read differently" in line)
    return {address for line in lines for address in line.partition(":")[0].split(", ")}


def test_the_plan_is_empty_and_names_what_is_now_read_differently(upgraded):
    assert upgraded.changes() == {}
    assert warned_about(upgraded) == READ_DIFFERENTLY
    upgraded.ok("plan", "--detailed-exitcode")
    upgraded.ok("validate")
    assert not [each for each in upgraded.ok("status", "--json").json()["resources"] if each["drift"]]
    upgraded.apply()
    assert upgraded.writes == []


def test_an_edit_to_another_field_keeps_the_old_reading(upgraded):
    upgraded.edit("workers.max = 1", "workers.max = 2")
    upgraded.apply()
    assert {json.dumps(write.body) for write in upgraded.writes} == {'{"workers": {"max": 2}}'}


@pytest.mark.parametrize(
    ("old", "new", "address", "key", "expected"),
    [
        ('app.py"\n', 'main.py"\n', "endpoint.dash_c", "cmd", ["cd /srv && python main.py"]),
        ('["bash", "-c"]', '["sh", "-c"]', "endpoint.dash_c", "cmd", ["cd /srv && python app.py"]),
        ("--port 80", "--port 81", "endpoint.lines", "cmd", ["serve", "--port", "81"]),
        ("tini", "init", "template.entrypoint", "entrypoint", ["init", "--"]),
    ],
)
def test_an_edit_brings_the_new_reading(upgraded, old, new, address, key, expected):
    upgraded.edit(old, new)
    upgraded.apply()
    assert upgraded.live(address)[key] == expected
    assert len(upgraded.writes) == 1
    assert warned_about(upgraded) == READ_DIFFERENTLY - {address}


def test_an_edit_makes_the_minus_exclude(upgraded):
    assert "excludedTypes" not in upgraded.live("endpoint.minus")["gpu"]
    upgraded.edit("-NVIDIA A40", "-A40")
    upgraded.apply()
    assert upgraded.live("endpoint.minus")["gpu"]["excludedTypes"] == ["NVIDIA A40"]
    assert upgraded.live("pod.minus")["gpu"]["id"] == "NVIDIA RTX A6000"


def test_drift_is_put_back_to_what_was_applied(upgraded, recorded):
    upgraded.edit_live("endpoint.lines", args="other")
    assert fields(upgraded.changes()["endpoint.lines"])["command"][2] == "drift"
    upgraded.apply()
    assert upgraded.live("endpoint.lines")["args"] == recorded["created"]["endpoint.lines"]["args"]


def test_a_new_refusal_waits_until_its_field_is_written(upgraded):
    upgraded.edit("AcmeLabs/app:v1", "AcmeLabs/app:v2")
    errors = upgraded.refused()
    assert "lower case" in errors
    assert errors.count("Error") == 1
    upgraded.ok("destroy", "--yes")
    assert upgraded.all("endpoint") == []


def test_a_script_can_take_the_place_of_an_old_command(upgraded):
    upgraded.edit('entrypoint = ["bash", "-c"]\ncommand =', "script =")
    upgraded.apply()
    assert upgraded.live("endpoint.dash_c")["cmd"] == ["cd /srv && python app.py"]
    assert len(upgraded.writes) == 1


def test_a_saved_plan_sends_what_was_reviewed(world, recorded):
    world.write(json.dumps(recorded["plan"]), "plan.json")
    world.ok("apply", "plan.json")
    for address, body in recorded["created"].items():
        live = world.live(address)
        assert live["args"] == body.get("args", ""), address
        assert live.get("gpu", {}).get("excludedTypes") == body.get("gpu", {}).get("excludedTypes"), address
    assert world.changes() == {}
