import json
import shutil

import pytest

from tests.support.console import actions
from tests.support.every_kind import API, EVERYTHING, SECRETS


@pytest.fixture
def saved(world):
    world.env(DB="MARKER-db")
    world.deploy(API + 'env.DB = "${env.DB}"\n[template.other]\nimage = "a"\n')
    world.ok("plan", "--out", "plan.json", "--var", "tag=v2")
    return world.folder / "plan.json"


def test_a_first_plan_holds_no_secret_and_applies_without_asking(world):
    world.env(**SECRETS)
    world.write(EVERYTHING)
    world.ok("plan", "--out", "plan.json")
    assert "MARKER" not in world.on_disk()
    world.ok("apply", "plan.json")
    assert actions(world) == {}
    assert "MARKER" not in world.on_disk()


def test_a_live_credential_stays_out_of_the_file(world, saved):
    world.edit_live("endpoint.api", env={"DB": "MARKER-live", "THEIRS": "MARKER-theirs"})
    world.ok("plan", "--out", saved)
    assert "MARKER" not in saved.read_text()


def test_it_does_what_was_reviewed_whatever_the_file_says_now(world, saved):
    world.edit("workers.max = 2", "workers.max = 5")
    world.env(RPCTL_VAR_tag="v3")
    world.ok("apply", saved)
    assert [sent.body for sent in world.writes] == [{"image": "acme/api:v2"}]
    assert world.ok("history", "--json").json()[-1]["vars"] == {"tag": "v2"}


def test_it_applies_once(world, saved):
    world.ok("apply", saved)
    assert "state" in world.refused("apply", saved)


@pytest.mark.parametrize(
    ("address", "edit", "said"),
    [
        ("endpoint.api", {"image": "acme/api:hotfix"}, "endpoint.api: image has changed on Runpod"),
        ("endpoint.api", {"workers": {"min": 1}}, "endpoint.api: workers.min has changed on Runpod"),
        ("template.other", {"image": "b"}, "template.other: image has changed on Runpod"),
    ],
)
def test_a_live_field_that_moved_is_named(world, saved, address, edit, said):
    world.edit_live(address, **edit)
    assert said in world.refused("apply", saved)


def test_a_resource_that_was_deleted_is_named(world, saved):
    world.console("DELETE", f"/v2/serverless/{world.one('endpoint')['id']}")
    assert "endpoint.api" in world.refused("apply", saved)


def test_an_existing_resource_that_is_another_now_is_named(world, console):
    old = console.make("global_volume", "theirs")
    world.write(API + 'global_volume = "a"\n[global_volume.a]\nexisting = "theirs"\n')
    world.ok("plan", "--out", "plan.json")
    world.console("DELETE", f"/v2/global-volumes/{old}")
    console.make("global_volume", "theirs")
    assert "global_volume has changed" in world.refused("apply", "plan.json")


def test_what_the_stack_does_not_manage_may_move(world, saved):
    world.edit_live("endpoint.api", env=world.one("endpoint")["env"] | {"THEIRS": "1"})
    world.ok("apply", saved)


@pytest.mark.parametrize(("value", "said"), [("MARKER-new", "${env.DB} has changed"), (None, "DB is not set")])
def test_a_secret_that_moved_is_named(world, saved, value, said):
    world.env(DB=value)
    error = world.refused("apply", saved)
    assert said in error and "MARKER" not in error


def test_its_selectors_and_stage_are_kept(world):
    world.write(API + "[template.other]\nimage = 'a'\n[stage.prod]\n")
    world.ok("plan", "--out", "plan.json", "--stage", "prod", "--target", "template.other")
    for extra in (["--stage", "default"], ["--var", "tag=v2"], ["--target", "endpoint.api"], ["--sandbox"]):
        assert "A saved plan fixes" in world.refused("apply", "plan.json", *extra)
    world.ok("apply", "plan.json")
    assert actions(world, "--stage", "prod") == {"endpoint.api": "create"}


def test_the_stage_of_the_environment_must_agree(world):
    world.write(API + "[stage.prod]\n[stage.test]\n")
    world.ok("plan", "--out", "plan.json", "--stage", "prod")
    world.env(RPCTL_STAGE="test")
    assert "stage prod" in world.refused("apply", "plan.json")


def test_it_applies_in_another_checkout_and_from_another_folder(world, saved, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    shutil.copytree(world.folder, elsewhere / "checkout")
    assert str(world.folder) not in saved.read_text()
    world.patch.chdir(elsewhere)
    world.ok("apply", "checkout/plan.json")
    assert world.changes("-f", "checkout", "--var", "tag=v2") == {}


def test_a_folder_without_the_stack_is_refused(world, saved, tmp_path_factory):
    world.patch.chdir(elsewhere := tmp_path_factory.mktemp("elsewhere"))
    shutil.copy(saved, elsewhere)
    assert "name it with -f" in world.refused("apply", "plan.json")
    world.ok("apply", "plan.json", "-f", world.folder)


def test_a_first_plan_is_refused_in_the_folder_of_another_stack(world):
    world.write(API)
    world.ok("plan", "--out", "plan.json")
    world.write('[stack]\nname = "other"\n')
    assert 'for the stack "app"' in world.refused("apply", "plan.json")


def test_another_account_is_refused(world):
    world.write(API)
    world.ok("plan", "--out", "plan.json")
    world.settings.account_id = "user_other"
    assert "made for the account" in world.refused("apply", "plan.json")


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda text: text[:200], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: API, "use -f"),
        (lambda text: text.replace('"document"', '"other"'), "damaged"),
        (lambda text: text.replace('"workers"', '"wrkers"'), "wrkers"),
        (
            lambda text: json.dumps(json.loads(text) | {"format_version": 99, "written_by": "7.1"}),
            "version 7.1",
        ),
    ],
)
def test_a_spoilt_file_is_refused(world, saved, spoil, said):
    saved.write_text(spoil(saved.read_text()))
    assert said in world.refused("apply", saved)


def test_a_missing_file_and_bad_places(world, saved):
    assert "Couldn't read" in world.refused("apply", "nothing.json")
    assert "Couldn't write" in world.refused("plan", "--out", "no/folder/plan.json")
    for precious in ("stack.toml", world.state_path()):
        assert "would overwrite" in world.refused("plan", "--out", precious)


def test_a_sandbox_plan_stays_in_the_sandbox(world):
    world.env(DB="MARKER-db")
    world.write(API + 'env.DB = "${env.DB}"\n')
    world.ok("plan", "--sandbox", "--out", "plan.json")
    world.ok("apply", "plan.json")
    assert world.requests == []
    assert world.changes("--sandbox") == {}
