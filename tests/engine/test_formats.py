"""Files that version 1 wrote must open whole, and mean what they meant, for ever."""

import json
import shutil
from pathlib import Path

import httpx
import pytest

from runpod_iac._engine import history, planning, saved_plan
from runpod_iac._engine.session import Session, Settings
from runpod_iac._plan.model import Options
from runpod_iac._state import document, hashes
from tests.fixtures.record import REAL_COST, STATE_FOLDER
from tests.support.world import problem, refuse

V1 = Path(__file__).parents[1] / "fixtures" / "v1"
STATE = V1 / STATE_FOLDER / "stack.default.state.json"
REVISIONS = sorted((V1 / STATE_FOLDER / "stack.default.history").iterdir())


@pytest.fixture
def recorded(world):
    answers = json.loads((V1 / "answers.json").read_text())

    def replay(request, forward):
        path = request.url.path
        collection, _, id = path.rpartition("/")
        listed = (each for items in answers.get(collection, {}).values() if isinstance(items, list) for each in items)
        body = answers.get(path) or next((each for each in listed if each["id"] == id), None)
        return httpx.Response(200, json=body) if body else problem(404, "not found")

    shutil.copytree(V1, world.folder, dirs_exist_ok=True)
    (world.folder / STATE_FOLDER).rename(world.folder / ".rpctl")
    world.patch.setattr(hashes, "SCRYPT_COST", REAL_COST)
    world.env(TOKEN="MARKER-token", PASSWORD="MARKER-password", DB="MARKER-db")
    world.on("GET", ".*", replay, times=None)
    world.on(".*", ".*", refuse(400), times=None)


@pytest.mark.parametrize(
    ("path", "model"),
    [
        (STATE, document.State),
        (V1 / "plan.json", saved_plan.SavedPlan),
        *((path, history.Config) for path in REVISIONS),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_file_opens_whole(path, model):
    opened = document.decode(path.read_bytes(), model, 1, "It", "")
    assert json.loads(document.encode(opened, 1)) == json.loads(path.read_bytes())
    assert "MARKER" not in path.read_text()


def test_the_state_has_every_part():
    state = json.loads(STATE.read_bytes())
    assert all(state[part] for part in ("account", "retired", "tasks", "pending", "outputs", "history", "memo"))
    assert {intent["action"] for intent in state["pending"]} == {"create", "update", "delete", "twin"}


def test_its_hashes_give_an_empty_plan_and_still_tell_an_edit(world, recorded):
    assert world.changes() == {}
    world.env(TOKEN="another")
    changes = world.changes("--var", "tag=v2")
    assert {(at, each["path"], each["cause"]) for at, change in changes.items() for each in change["fields"]} == {
        ("secret.token", "value", "edit"),
        ("template.base", "image", "edit"),
        ("endpoint.api", "image", "edit"),
    }


def test_every_hash_of_a_live_value_still_matches(world, recorded):
    """An empty plan alone would not show it: a field that equals the stack is never compared with its hash."""
    with Session(Settings()) as session:
        stack = session.load()
        plan = planning.plan(session.api(stack), stack, session.ledger(stack), Options())
    for target in plan.targets.values():
        for path, pair in target.record.fields.items():
            spec = target.kind.field(path)
            assert not plan.hasher.applied_has_moved(spec, target.values.get(path), pair), (target.address, path)
            assert not plan.hasher.live_has_moved(spec, target.live.values.get(path), pair), (target.address, path)


def test_the_saved_plan_is_still_accepted(world, recorded):
    assert world.run("apply", "plan.json").code == 3
    assert world.writes[0].body == {"image": "acme/api:v2"}


def test_the_history_can_still_be_gone_back_to(world, recorded):
    (plan,) = [event for event in world.run("rollback", "1", "--json").events() if event["event"] == "plan"]
    assert {change["address"]: change["action"] for change in plan["changes"]} == {
        "template.base": "update",
        "endpoint.api": "update",
        "endpoint.site": "move",
    }
    assert not any("today's value" in note for note in plan["notes"])
