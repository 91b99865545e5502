"""Runpod gives each member of an organisation an account id of their own."""

import json

import httpx
import pytest

from runpod_iac._state.salts import hashed_id
from tests.support.console import SSH_KEY, actions
from tests.support.stacks import ENDPOINT, notes
from tests.support.world import API_KEY, ORIGIN

COLLEAGUE = "rpa_colleague0123456789"


@pytest.fixture(autouse=True)
def organisation(world):
    world.settings.organization_id = "org_acme"


def as_the_first_release_wrote_it(world):
    state = world.state()
    kept = ("stack", "stage", "serial", "resources", "history", "outputs", "file")
    state = {key: state[key] for key in kept if key in state} | {"salt": "0" * 32}
    key = {"Authorization": f"Bearer {API_KEY}"}
    state["account"] = world.sandbox.handle_request(httpx.Request("GET", ORIGIN + "/v2/account", headers=key)).json()[
        "id"
    ]
    for record in state["resources"].values():
        record.pop("member", None)
    world.state_path().write_text(json.dumps(state | {"format_version": 1}))


def test_a_colleagues_key_opens_the_state(world):
    world.deploy(ENDPOINT)
    first = world.state()["account"]
    world.env(RUNPOD_API_KEY=COLLEAGUE)
    assert actions(world) == {}
    world.deploy(ENDPOINT.replace("v1", "v2"))
    assert world.state()["organization"] == hashed_id("org_acme")
    assert world.state()["account"] not in (first, None)


def test_it_opens_even_when_everything_in_it_is_gone(world):
    world.deploy(ENDPOINT)
    world.console("DELETE", f"/v2/serverless/{world.one('endpoint')['id']}")
    world.env(RUNPOD_API_KEY=COLLEAGUE)
    assert actions(world) == {"endpoint.api": "create"}


@pytest.mark.parametrize("other", ["org_other", None])
def test_a_key_of_another_organisation_or_of_none_is_refused(world, other):
    world.deploy(ENDPOINT)
    world.settings.organization_id = other
    assert "another Runpod organisation" in world.refused("destroy", "--yes")


@pytest.mark.slow
def test_a_state_that_names_only_a_member_opens_for_a_colleague_who_sees_its_objects(world):
    world.deploy(ENDPOINT)
    as_the_first_release_wrote_it(world)
    assert actions(world) == {}
    world.env(RUNPOD_API_KEY=COLLEAGUE)
    assert actions(world) == {}
    world.console("DELETE", f"/v2/serverless/{world.one('endpoint')['id']}")
    assert "belongs to another Runpod account" in world.refused("plan")


@pytest.mark.slow
def test_a_key_that_may_not_read_the_organisation_gets_a_note_and_goes_on(world):
    world.deploy(ENDPOINT)
    world.settings.denied_scopes = {"membership:read"}
    assert "organisation" not in notes(world)
    world.env(RUNPOD_API_KEY=COLLEAGUE)
    assert "Couldn't read the account's organisation" in notes(world)
    world.deploy(ENDPOINT.replace("v1", "v2"))
    assert world.state()["organization"] == hashed_id("org_acme")


@pytest.mark.slow
def test_an_account_that_has_joined_an_organisation_shares_its_state(world):
    world.settings.organization_id = None
    world.deploy(ENDPOINT)
    world.settings.organization_id = "org_acme"
    world.env(RUNPOD_API_KEY=COLLEAGUE)
    world.deploy(ENDPOINT.replace("v1", "v2"))
    assert world.state()["organization"] == hashed_id("org_acme")


@pytest.mark.slow
def test_a_colleague_applies_a_saved_plan_and_a_stranger_does_not(world):
    world.write(ENDPOINT)
    world.ok("plan", "--out", "plan.json")
    world.env(RUNPOD_API_KEY=COLLEAGUE)
    world.settings.organization_id = "org_other"
    assert "made for the account" in world.refused("apply", "plan.json")
    world.settings.organization_id = "org_acme"
    world.ok("apply", "plan.json")


@pytest.mark.slow
@pytest.mark.parametrize("is_old", [False, True])
def test_another_members_ssh_key_is_neither_drift_nor_forgotten(world, is_old):
    world.deploy(ENDPOINT + f'[ssh_key.ada]\npublic_key = "{SSH_KEY}"')
    if is_old:
        as_the_first_release_wrote_it(world)
    world.env(RUNPOD_API_KEY=COLLEAGUE)
    assert "ssh_key.ada: It belongs to another member" in notes(world)
    assert actions(world) == {}
    assert "outside rpctl" not in world.ok("status").out
    result = world.run("destroy", "--yes")
    assert (result.code, "only the member who added it" in result.err) == (5, True)
    world.env(RUNPOD_API_KEY=API_KEY)
    world.ok("destroy", "--yes")
    assert [sent.body for sent in world.writes] == [{"keys": []}]
