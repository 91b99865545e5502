import subprocess

import pytest

from runpod_iac._deploy.recording import provenance
from tests.support.console import actions, imported
from tests.support.every_kind import API, ids


def revisions(world):
    return world.ok("history", "--json").json()


def image(world):
    return world.one("endpoint")["image"]


def test_a_revision_says_when_who_what_and_from_which_commit(world):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Start"], check=True)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    world.env(GITHUB_ACTOR="ada")
    world.deploy(API, "--var", "tag=v2")
    (revision,) = revisions(world)
    assert revision.pop("time").endswith("Z")
    released = {"revision": 1, "who": "ada", "commit": commit, "vars": {"tag": "v2"}, "summary": "1 created"}
    changed = [{"address": "endpoint.api", "action": "create", "fields": []}]
    assert revision == released | {"author": "ada", "dirty": True, "changed": changed, "more_changed": 0}
    assert "tag=v2" in world.ok("history").out


def test_only_an_apply_that_changed_something_and_held_is_a_revision(world):
    world.deploy(API + "check.input.a = 1\n")
    world.apply()
    assert world.run("apply", "--yes", "--var", "tag=broken").code == 3
    assert len(revisions(world)) == 1
    assert "no earlier revision" in world.refused("rollback", "--yes")


@pytest.mark.slow
def test_the_last_fifty_are_kept(world):
    world.write('[vars]\nn = 0\n[template.a]\nimage = "a:${var.n}"\n')
    world.patch.setattr(provenance, "ask_git", lambda *arguments: None)
    for number in range(1, 53):
        world.ok("apply", "--yes", "--var", f"n={number}")
    assert [each["revision"] for each in revisions(world)] == list(range(3, 53))
    assert len(list((world.folder / ".rpctl" / "stack.default.history").iterdir())) == 50
    assert "no revision 2" in world.refused("rollback", "2", "--yes")
    world.ok("rollback", "3", "--yes")
    assert world.one("template")["image"] == "a:3"


def test_rollback_restores_a_tag_that_came_from_a_variable(world):
    world.deploy(API.replace('"v1"', "{ required = true }"), "--var", "tag=v2")
    world.env(RPCTL_VAR_tag="v3")
    world.apply()
    assert "Pass --yes" in world.refused("rollback")
    world.ok("rollback", "--yes")
    assert image(world) == "acme/api:v2"
    assert revisions(world)[-1]["summary"] == "back to 1: 1 updated"
    world.ok("rollback", "--yes")
    assert image(world) == "acme/api:v3"


def test_rollback_needs_nothing_of_todays_resources(world):
    world.deploy(API)
    world.deploy(API + "env.NEW = 1\n[template.extra]\nimage = 'a'\n")
    world.write("[endpoint.api]\nimgae = 1\n")
    world.ok("rollback", "--yes", "--allow-delete", "template.extra")
    assert "NEW" not in world.one("endpoint")["env"]
    assert world.all("template") == []


def test_mending_drift_is_nothing_to_go_back_from(world):
    world.deploy(API)
    world.apply("--var", "tag=v2")
    world.edit_live("endpoint.api", workers={"max": 1})
    world.apply("--var", "tag=v2")
    world.ok("rollback", "--yes")
    assert image(world) == "acme/api:v1"


def test_a_stage_goes_back_with_its_overlay(world):
    world.deploy(API + '[stage."pr-*".endpoint.api]\nname = "kept"\nworkers.max = 1\n', "--stage", "pr-1")
    world.apply("--stage", "pr-1", "--var", "tag=v2")
    world.ok("rollback", "--yes", "--stage", "pr-1")
    assert [sent.body for sent in world.writes] == [{"image": "acme/api:v1"}]


def test_a_variable_that_would_fall_back_is_refused(world):
    world.deploy(API, "--var", "tag=v2")
    assert "--var tag=v2" in world.refused("plan")
    assert "fallen back" not in world.ok("plan", "--var", "tag=v1").out


def test_a_secret_that_was_rotated_since_stays_and_is_named(world):
    world.env(A="MARKER-a", B="MARKER-b")
    world.deploy(API + 'env = { A = "${env.A}", B = "${env.B}" }\n')
    world.env(A="MARKER-new")
    world.apply("--var", "tag=v2")
    result = world.ok("rollback", "--yes")
    assert "set ${env.A} to the value that it had" in result.out and "${env.B}" not in result.out
    assert world.one("endpoint")["env"]["A"] == "MARKER-new"
    assert "MARKER" not in result.text + world.on_disk()


def test_an_image_from_the_environment_must_be_as_it_was(world):
    world.env(TAG="v1")
    world.deploy(API.replace("var.tag", "env.TAG"))
    world.env(TAG="v2")
    world.apply()
    assert "${env.TAG}, which has another value" in world.refused("rollback", "--yes")
    world.env(TAG="v1")
    world.ok("rollback", "--yes")
    assert image(world) == "acme/api:v1"


def test_a_change_of_a_secret_alone_is_the_step_that_is_taken_back(world):
    world.env(A="one")
    world.deploy(API + 'env.A = "${env.A}"\n')
    world.apply("--var", "tag=v2")
    world.env(A="two")
    world.apply("--var", "tag=v2")
    world.env(A="one")
    world.ok("rollback", "--yes")
    assert (image(world), world.one("endpoint")["env"]["A"]) == ("acme/api:v2", "one")


def test_going_back_across_renames_keeps_the_object(world):
    world.deploy(API)
    id = world.one("endpoint")["id"]
    world.deploy(API.replace("endpoint.api", "endpoint.b") + 'renamed_from = "api"\n')
    world.deploy(API.replace("endpoint.api", "endpoint.c") + 'renamed_from = "b"\n')
    for revision, address in (("1", "endpoint.api"), ("3", "endpoint.c"), ("2", "endpoint.b")):
        world.ok("rollback", revision, "--yes")
        assert ids(world) == {address: id}


def test_going_back_does_not_lose_data_silently(world):
    world.deploy(API)
    world.deploy(API + "[global_volume.data]\n")
    assert "--allow-delete global_volume.data" in world.ok("rollback", "--yes").out
    assert world.writes == []
    world.ok("rollback", "--yes", "--allow-delete", "global_volume.data")
    assert world.all("global_volume") == []


def test_a_volume_that_has_grown_stays_so(world):
    volume = '[volume.data]\nsize = 10\ndata_center = "EU-RO-1"\n'
    world.deploy(API + volume)
    world.deploy(API + volume.replace("10", "20"), "--var", "tag=v2")
    assert "cannot shrink" in world.ok("rollback", "--yes").out
    assert (image(world), world.one("volume")["size"]) == ("acme/api:v1", 20)


def test_the_flags_of_the_bad_deploy_do_not_defeat_the_rollback(world):
    world.deploy(API)
    world.apply("--var", "tag=v2")
    assert "--var was ignored" in world.ok("rollback", "--yes", "--var", "tag=v2").out
    assert image(world) == "acme/api:v1"


def test_a_missing_or_damaged_revision_is_refused(world):
    world.deploy(API)
    (first,) = (world.folder / ".rpctl" / "stack.default.history").iterdir()
    world.apply("--var", "tag=v2")
    first.write_text("{")
    assert "Revision 1 is damaged" in world.refused("rollback", "--yes")
    first.unlink()
    assert "Revision 1 is missing" in world.refused("rollback", "--yes")


def test_the_first_apply_after_an_import_can_be_rolled_back(world, console):
    console.make("endpoint", "api")
    imported(world)
    assert "no earlier revision" in world.refused("rollback", "--yes")
    world.edit("acme/api:1", "acme/api:2")
    world.apply()
    world.ok("rollback", "--yes")
    assert image(world) == "acme/api:1"


@pytest.mark.slow
def test_going_back_past_an_import_keeps_what_it_took_over(world, console):
    world.env(A="MARKER-a")
    world.deploy(API + 'env.A = "${env.A}"\n', "--var", "tag=v2")
    world.apply("--var", "tag=v3")
    console.make("pod", "box", registry=console.make("registry", "hub"))
    world.env(A=None)
    world.ok("import", "--all")
    world.env(A="MARKER-a")
    assert "--var tag=v3" in world.refused("plan")
    assert "today's value" not in world.ok("rollback", "--yes").out
    assert [sent.body for sent in world.writes] == [{"image": "acme/api:v2"}]
    world.ok("rollback", "3", "--yes")
    assert [sent.body for sent in world.writes] == [{"image": "acme/api:v3"}]
    assert actions(world, "--var", "tag=v3") == {}


@pytest.mark.slow
def test_going_back_past_an_import_into_a_stage_keeps_the_name(world, console):
    world.deploy(API + "[stage.prod]\n", "--stage", "prod")
    console.make("pod", "box")
    imported(world, "--all", "--stage", "prod")
    world.edit("acme/box:1", "acme/box:2")
    world.apply("--stage", "prod")
    world.ok("rollback", "--yes", "--stage", "prod")
    assert [sent.body for sent in world.writes] == [{"image": "acme/box:1"}]


RELEASE = '[vars]\ntag = "v1"\n[endpoint.api]\nimage = "acme/app:${var.tag}"\ngpu = "L4"\ncheck.input.n = 1\n'


@pytest.mark.slow
@pytest.mark.parametrize("since", ["apply --no-rollback --var tag=broken", "destroy"])
def test_a_bare_rollback_after_what_never_became_a_revision_goes_to_the_latest(world, since):
    world.deploy(RELEASE)
    world.apply("--var", "tag=v2")
    world.run(*since.split(), "--yes")
    world.ok("rollback", "--yes")
    assert world.one("endpoint")["image"] == "acme/app:v2"
    assert "fallen back" not in world.ok("rollback", "--yes").out
    assert world.one("endpoint")["image"] == "acme/app:v1"


def test_an_apply_that_was_rolled_back_does_not_change_where_rollback_goes(world):
    world.deploy(RELEASE)
    world.apply("--var", "tag=v2")
    assert world.run("apply", "--yes", "--var", "tag=broken").code == 3
    world.ok("rollback", "--yes")
    assert world.one("endpoint")["image"] == "acme/app:v1"


def test_a_rollback_keeps_what_was_adopted(world):
    world.deploy(RELEASE)
    id = world.console("POST", "/v2/templates", {"name": "legacy", "image": "old"})["id"]
    world.deploy(RELEASE.replace("v1", "v2") + '[template.legacy]\nname = "legacy"\nimage = "new"', "--adopt")
    world.ok("rollback", "--yes")
    assert (world.one("endpoint")["image"], world.one("template")["id"]) == ("acme/app:v1", id)
