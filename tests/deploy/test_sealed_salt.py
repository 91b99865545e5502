"""Reading a shared state is not enough to confirm a guess at a secret."""

import json
import re
import shutil
from pathlib import Path

import pytest

from runpod_iac._state.hashes import fingerprint
from tests.support.console import actions
from tests.support.git import git, on_disk  # noqa: F401
from tests.support.stacks import ENDPOINT, notes

PASSWORD = "Summer2026"
STACK = '[secret.db]\nvalue = "${env.PASSWORD}"\n' + ENDPOINT + 'env.DB_PASSWORD = "${env.PASSWORD}"\n'
OTHER_KEY = "rpa_another0123456789"


@pytest.fixture(autouse=True)
def password(world):
    world.env(PASSWORD=PASSWORD)


def confirms_the_guess(text):
    """Whether any word of the text is the salt of a fingerprint in it."""
    assert "scrypt:" in text
    return any(fingerprint(PASSWORD, word) in text for word in set(re.findall(r"[\w-]+", text)))


def test_neither_the_git_remote_nor_a_saved_plan_has_the_salt_or_an_id(world, on_disk):  # noqa: F811
    world.settings.organization_id = "org_acme"
    on_disk.clone(world.folder)
    world.write(STACK + '[stack]\nname = "app"\nstate = "git"\n')
    world.ok("plan", "--out", "plan.json")
    world.ok("apply", "plan.json")
    shared = git(on_disk.path, "cat-file", "--batch-all-objects", "--batch").decode(errors="replace")
    shared += (world.folder / "plan.json").read_text()
    assert not confirms_the_guess(shared)
    assert "org_acme" not in shared and world.settings.account_id not in shared
    assert actions(world) == {}


def test_a_record_that_is_handed_over_brings_no_salt_in_clear(world):
    world.deploy(STACK + '[stage.prod]\nsecret.db.name = "app-db"\nendpoint.api.name = "app-api"\n')
    world.ok("state", "mv", "*", "--to-stage", "prod")
    assert not confirms_the_guess(world.on_disk())
    assert not any(change["fields"] for change in world.changes("--stage", "prod").values())


def test_an_apply_with_no_changes_seals_a_state_of_version_2_and_its_backup(world):
    fixture = Path(__file__).parents[1] / "fixtures" / "v2" / "state" / "stack.default.state.json"
    old = json.loads(fixture.read_text())
    old = {key: old[key] for key in ("format_version", "stack", "stage", "serial", "salt", "known_fields")}
    world.write("")
    world.state_path().parent.mkdir()
    world.state_path().write_text(json.dumps(old | {"resources": {}}))
    shutil.copy(world.state_path(), f"{world.state_path()}.backup")
    world.apply()
    assert old["salt"] not in world.on_disk()


def test_a_colleague_and_a_new_key_compare_the_same_fingerprints(world):
    world.settings.organization_id = "org_acme"
    world.deploy(STACK)
    world.env(RUNPOD_API_KEY=OTHER_KEY)
    assert actions(world) == {}
    world.env(PASSWORD="Winter2027")
    assert actions(world) == {"secret.db": "update", "endpoint.api": "update"}


def test_a_key_that_may_not_read_the_account_works_with_what_it_wrote_itself(world):
    world.settings.denied_scopes = {"account:read", "membership:read"}
    world.deploy(STACK)
    assert not confirms_the_guess(world.on_disk())


def test_another_such_key_is_told_which_permission_it_needs_only_if_there_are_secrets(world):
    world.deploy(ENDPOINT)
    world.deploy(STACK + "[stage.prod]\n", "--stage", "prod")
    world.settings.denied_scopes = {"account:read"}
    world.env(RUNPOD_API_KEY=OTHER_KEY)
    assert "Grant the key account:read" in world.refused("plan", "--stage", "prod")
    world.deploy(ENDPOINT.replace("v1", "v2"))
    world.settings.denied_scopes = set()
    world.write(STACK + "[stage.prod]\n")
    assert actions(world, "--stage", "prod") == {}


def test_a_salt_that_no_key_can_open_costs_one_write_of_each_secret_and_locks_nobody_out(world):
    world.settings.denied_scopes = {"account:read", "membership:read"}
    world.deploy(STACK)
    world.settings.denied_scopes = set()
    world.env(RUNPOD_API_KEY=OTHER_KEY)
    assert "written once more" in notes(world)
    assert actions(world) == {"secret.db": "update"}
    world.apply()
    assert "written once more" not in notes(world)
