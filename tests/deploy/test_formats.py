"""Files that any release wrote must open whole, and mean what they meant, for ever."""

import json
import shutil
from pathlib import Path

import httpx
import pytest

from runpod_iac._deploy.deploy import StackGoal
from runpod_iac._deploy.history.revisions import Revisions
from runpod_iac._deploy.saved_plan import SAVED_PLAN
from runpod_iac._deploy.session import Session, Settings
from runpod_iac._state import hashes
from runpod_iac._state.state_file import STATE, encode_state, parse_state
from runpod_iac._state.stores.local import LocalStore
from tests.fixtures.record import REAL_COST, STATE_FOLDER
from tests.support.world import problem, refuse

FIXTURES = Path(__file__).parents[1] / "fixtures"
HIDDEN = ("salt", "account", "organization", "member")
"""Versions 1 and 2 had these in clear. The tests of hashes and of accounts show that they still mean the same."""
STATE_FILE = Path(STATE_FOLDER, "stack.default.state.json")


@pytest.fixture(params=range(1, STATE.version + 1), ids="v{}".format)
def folder(request):
    return FIXTURES / f"v{request.param}"


@pytest.fixture
def recorded(world, folder):
    answers = json.loads((folder / "answers.json").read_text())

    def replay(request, forward):
        path = request.url.path
        collection, _, id = path.rpartition("/")
        listed = (each for items in answers.get(collection, {}).values() if isinstance(items, list) for each in items)
        body = answers.get(path) or next((each for each in listed if each["id"] == id), None)
        return httpx.Response(200, json=body) if body else problem(404, "not found")

    shutil.copytree(folder, world.folder, dirs_exist_ok=True)
    (world.folder / STATE_FOLDER).rename(world.folder / ".rpctl")
    world.patch.setattr(hashes, "SCRYPT_COST", REAL_COST)
    world.env(TOKEN="MARKER-token", PASSWORD="MARKER-password", DB="MARKER-db")
    world.on("GET", ".*", replay, times=None)
    world.on(".*", ".*", refuse(400), times=None)
    return answers, replay


def leaves(document, path=()):
    if isinstance(document, dict | list) and document:
        items = document.items() if isinstance(document, dict) else enumerate(document)
        return {leaf for key, item in items for leaf in leaves(item, (*path, key))}
    return {(path, json.dumps(document))}


def lost_by(path, open_and_write):
    """What a file says that it no longer says after it was opened and written in today's format."""
    lost = leaves(json.loads(path.read_bytes())) - leaves(json.loads(open_and_write(path.read_bytes())))
    # These two always describe the release that writes the file.
    kept = ((where, value) for where, value in lost if where[0] not in ("format_version", "known_fields"))
    return {(where[-1], value) for where, value in kept if where[-1] not in HIDDEN}


def test_the_state_opens_whole(folder):
    store = LocalStore(folder / STATE_FOLDER, "stack", "default")
    lost = lost_by(folder / STATE_FILE, lambda data: encode_state(parse_state(data, store)))
    assert lost == ({("action", '"twin"')} if folder.name == "v1" else set())


def test_the_saved_plan_opens_whole(folder):
    assert lost_by(folder / "plan.json", lambda data: SAVED_PLAN.encode(SAVED_PLAN.decode(data, "It", ""))) == set()


def test_every_revision_opens_whole_and_knows_its_objects(world, recorded):
    session = Session(Settings())
    ledger = session.ledger(session.load())
    first, imported, last = map(Revisions(session, ledger).read, ledger.state.history)
    assert {at: item.id for at, item in last.resources.items()} == {
        at: r.id for at, r in ledger.state.resources.items()
    }
    assert imported.resources.keys() - first.resources.keys() == {"pod.by-hand"}
    assert first.resources["endpoint.site"].id == last.resources["endpoint.web"].id
    assert [each.resources["endpoint.api"].table.fields["image"] for each in (first, last)] == [
        "acme/api:v0",
        "acme/api:v1",
    ]
    assert "MARKER" not in world.on_disk(but=["answers.json"])


def test_the_state_has_every_part(folder):
    state = json.loads((folder / STATE_FILE).read_bytes())
    assert all(state[part] for part in ("account", "retired", "tasks", "pending", "outputs", "history", "memo"))
    assert folder.name in ("v1", "v2") or (state["weights"] and state["completed"])
    assert len({intent["action"] for intent in state["pending"]}) == 4


@pytest.mark.slow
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
        plan, context, *_ = StackGoal(stack).propose(session, session.api(stack), session.ledger(stack))
    for address, planned in plan.resources.items():
        for path, pair in planned.record.fields.items():
            spec = planned.kind.field(path)
            assert not context.hasher.applied_has_moved(spec, planned.values.get(path), pair), (address, path)
            assert not context.hasher.live_has_moved(spec, planned.live.values.get(path), pair), (address, path)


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


@pytest.mark.slow
def test_an_apply_and_a_rollback_go_through_and_leave_todays_format(world, recorded):
    answers, replay = recorded

    def accept(request, forward):
        collection, _, id = request.url.path.rpartition("/")
        listed = next(items for items in answers[collection].values() if isinstance(items, list))
        (found,) = (each for each in listed if each["id"] == id)
        found.update(json.loads(request.content))
        return httpx.Response(200, json=found)

    world.heal()
    world.on("GET", ".*", replay, times=None)
    world.on("PATCH", ".*", accept, times=None)
    before = {address: record["id"] for address, record in world.state()["resources"].items()}
    world.ok("apply", "plan.json", "--skip-checks")
    assert (world.state()["format_version"], world.changes("--var", "tag=v2")) == (STATE.version, {})
    world.ok("rollback", "--yes", "--skip-checks")
    assert world.changes() == {}
    world.ok("rollback", "1", "--yes", "--skip-checks")
    assert {sent.body["image"] for sent in world.writes if "image" in sent.body} == {"acme/api:v0"}
    assert {record["id"] for record in world.state()["resources"].values()} == set(before.values())
