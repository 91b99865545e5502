"""A state of the first release opens, and each value that is now read differently shows once as an ordinary edit.

`first_release.json` holds a stack, and the requests, the state and the saved plan that the first release made of it.
It stands for the files that users have, so it must never be recorded again.
"""

import json
from pathlib import Path

import pytest

from tests.support.stacks import fields
from tests.support.world import COLLECTIONS, World

RECORDED = (Path(__file__).parent / "first_release.json").read_text()
READ_DIFFERENTLY = {
    "endpoint.dash_c": "command",
    "endpoint.lines": "command",
    "endpoint.minus": "gpu",
    "template.entrypoint": "entrypoint",
    "template.json": "command",
    "template.comment": "command",
    "pod.minus": "gpu",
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


def test_each_value_that_is_read_differently_is_one_edit(upgraded):
    upgraded.ok("status")
    upgraded.ok("validate")
    causes = {
        address: {path: cause for path, (_, _, cause) in fields(change).items()}
        for address, change in upgraded.changes().items()
    }
    assert causes == {address: {path: "edit"} for address, path in READ_DIFFERENTLY.items()}
    upgraded.apply()
    assert upgraded.live("endpoint.dash_c")["cmd"] == ["cd /srv && python app.py"]
    assert upgraded.live("endpoint.lines")["cmd"] == ["serve", "--port", "80"]
    assert upgraded.live("template.entrypoint")["entrypoint"] == ["tini", "--"]
    assert upgraded.live("endpoint.minus")["gpu"]["excludedTypes"] == ["NVIDIA A40"]
    assert upgraded.changes() == {}


@pytest.mark.parametrize(
    ("address", "old", "new"),
    [
        ("endpoint.dash_c", '"cd /srv && python app.py"', '["cd", "/srv", "&&", "python", "app.py"]'),
        ("template.json", """'["python", "app.py"]'""", '["[python,", "app.py]"]'),
        ("template.comment", '"# nothing"', '["#", "nothing"]'),
        ("endpoint.minus", '["AMPERE_48", "-NVIDIA A40"]', '"AMPERE_48"'),
        ("pod.minus", '["-NVIDIA A40", "AMPERE_48"]', '"A40"'),
    ],
)
def test_writing_the_old_value_that_the_plan_shows_keeps_it(upgraded, address, old, new):
    upgraded.edit(old, new)
    assert upgraded.changes().keys() == READ_DIFFERENTLY.keys() - {address}


def test_a_new_refusal_waits_until_its_field_is_written(upgraded):
    upgraded.edit("AcmeLabs/app:v1", "AcmeLabs/app:v2")
    errors = upgraded.refused()
    assert "lower case" in errors
    assert errors.count("Error") == 1
    upgraded.ok("destroy", "--yes")
    assert upgraded.all("endpoint") == []


def test_a_saved_plan_that_would_now_send_other_values_is_refused(world, recorded):
    world.write(json.dumps(recorded["plan"]), "plan.json")
    world.refused("apply", "plan.json")
    assert world.all("endpoint") == []
