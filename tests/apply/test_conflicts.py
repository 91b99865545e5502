"""Other writers, and writes that Runpod does not take as they were sent."""

import itertools

import pytest

from tests.apply.faults import gateway_error, meanwhile
from tests.apply.stacks import APPLY, ENDPOINT, ENDPOINTS, PODS, TEMPLATES, endpoint, failing, rewriting, template
from tests.support.world import refuse


@pytest.fixture
def edited(rig):
    """An endpoint that is deployed, with a change to its env still to be applied."""
    rig.deploy(endpoint(env__A="1", env__B="1"))
    rig.write(endpoint(env__A="2", env__B="1"))
    return rig


def add_env(rig, **env):
    rig.edit_live("endpoint.api", env=rig.live("endpoint.api")["env"] | env)


def test_a_patch_without_a_conflict_is_sent_once_after_a_fresh_read(edited):
    before = edited.one("endpoint")["env"]
    edited.apply()
    assert [each.method for each in edited.requests if each.path.startswith(ENDPOINTS + "/")] == ["GET", "PATCH"]
    assert edited.one("endpoint")["env"] == before | {"A": "2"}


@pytest.mark.parametrize("status", [409, 422])
def test_a_passing_conflict_is_rebuilt_on_what_is_there_now(edited, status):
    edited.on("PATCH", ENDPOINT, meanwhile(lambda: add_env(edited, THEIRS="1"), refuse(status)))
    edited.apply()
    assert len(edited.writes) == 2
    assert edited.one("endpoint")["env"].items() >= {"A": "2", "THEIRS": "1"}.items()


@pytest.mark.parametrize("status", [409, 422])
def test_a_lasting_conflict_fails_after_ten_attempts(edited, status):
    turns = itertools.count()
    conflict = meanwhile(lambda: add_env(edited, THEIRS=str(next(turns))), refuse(status, "conflict"))
    edited.on("PATCH", ENDPOINT, conflict, times=None)
    result = edited.run(*APPLY)
    assert (result.code, len(edited.writes)) == (3, 10)
    assert "Error: Couldn't update endpoint.api: conflict (10 attempts)" in result.err


def test_the_tenth_attempt_can_succeed(edited):
    edited.on("PATCH", ENDPOINT, refuse(409), times=9)
    edited.apply()
    assert len(edited.writes) == 10


@pytest.mark.parametrize("status", [400, 418, 422])
def test_a_refusal_when_nothing_has_moved_is_not_retried(edited, status):
    edited.on("PATCH", ENDPOINT, refuse(status, "no good"), times=None)
    result = edited.run(*APPLY)
    assert (result.code, len(edited.writes)) == (3, 1)
    assert "Error: Couldn't update endpoint.api: no good" in result.err


@pytest.mark.slow
def test_a_404_on_a_patch_fails_and_the_next_apply_creates_it_again(edited):
    path = f"{ENDPOINTS}/{edited.one('endpoint')['id']}"
    edited.on("PATCH", ENDPOINT, meanwhile(lambda: edited.console("DELETE", path)))
    result = edited.run(*APPLY)
    assert (result.code, len(edited.writes)) == (3, 1)
    assert "it was deleted by someone else" in result.err
    edited.apply()
    assert edited.one("endpoint")["env"]["A"] == "2"


def test_nothing_is_written_if_the_read_before_it_fails(edited):
    edited.on("GET", ENDPOINT, gateway_error, times=None)
    assert (edited.run(*APPLY).code, edited.writes) == (3, [])


def test_a_field_that_moved_since_the_plan_stops_the_run(edited):
    edited.on("GET", ENDPOINT, meanwhile(lambda: add_env(edited, A="theirs")))
    result = edited.run(*APPLY)
    assert (result.code, edited.writes) == (3, [])
    assert "env.A was changed by another deploy" in result.err


def test_a_conflict_over_the_same_field_stops_the_run(edited):
    edited.on("PATCH", ENDPOINT, meanwhile(lambda: add_env(edited, A="theirs"), refuse(409)))
    assert edited.run(*APPLY).code == 3
    assert edited.one("endpoint")["env"]["A"] == "theirs"


def test_an_undo_meets_conflicts_as_an_update_does(edited):
    edited.write(endpoint(env__A="2", env__B="1") + failing("endpoint.api"))
    edited.on("POST", PODS, meanwhile(lambda: edited.on("PATCH", ENDPOINT, refuse(409), times=3)))
    assert edited.run(*APPLY).code == 3
    assert edited.one("endpoint")["env"]["A"] == "1"


@pytest.mark.parametrize("is_new", [False, True])
def test_a_rollback_leaves_alone_what_another_deploy_changed_and_what_that_needs(rig, is_new):
    rig.deploy("" if is_new else endpoint())
    ours = template(serverless=True) + endpoint(template="base", image="acme/api:2") + template("other")
    rig.write(ours + failing("endpoint.api", "template.other"))

    def deploy():
        rig.console("PATCH", f"{ENDPOINTS}/{rig.one('endpoint')['id']}", {"workers": {"max": 5}})

    rig.on("POST", PODS, meanwhile(deploy))
    result = rig.run(*APPLY)
    assert result.code == 4
    assert "is left alone: workers.max was changed by another deploy" in result.err
    assert (rig.one("endpoint")["image"], rig.one("template")["name"]) == ("acme/api:2", "app-base")


@pytest.mark.slow
def test_a_change_to_a_field_that_the_stack_leaves_at_its_default_stops_the_undo(edited):
    edited.write(endpoint(env__A="2", env__B="1") + failing("endpoint.api"))
    edited.on("POST", PODS, meanwhile(lambda: edited.edit_live("endpoint.api", workers={"min": 1})))
    assert "is left alone: workers.min was changed by another deploy" in edited.run(*APPLY).err


def test_an_env_key_that_someone_added_survives_the_undo(edited):
    edited.write(endpoint(env__A="2", env__B="1") + failing("endpoint.api"))
    edited.on("POST", PODS, meanwhile(lambda: add_env(edited, THEIRS="1")))
    assert edited.run(*APPLY).code == 3
    assert edited.one("endpoint")["env"].items() >= {"A": "1", "THEIRS": "1"}.items()


def test_a_value_that_does_not_stick_fails_the_step_and_the_rest_is_undone(edited):
    before = edited.objects()
    edited.write(endpoint(image="acme/api:2", env__A="2", env__B="1"))
    edited.on("PATCH", ENDPOINT, rewriting(lambda body: {"env": body["env"]}))
    result = edited.run(*APPLY)
    assert (result.code, edited.objects()) == (3, before)
    assert "image did not stick" in result.err


def test_a_create_that_drops_a_value_is_undone(rig):
    rig.write(template(env__A="1"))
    rig.on("POST", TEMPLATES, rewriting(lambda body: body | {"env": {}}))
    result = rig.run(*APPLY)
    assert (result.code, rig.objects()) == (3, {})
    assert "env.A did not stick" in result.err


@pytest.mark.parametrize(("damage", "path"), [({"env": {}}, "env.A"), ({"gpu": {"pools": ["ADA_48_PRO"]}}, "gpu")])
def test_damage_to_another_field_fails_the_step_and_the_undo_repairs_it(rig, damage, path):
    rig.deploy(endpoint(gpu="L40S", env__A="1"))
    before = rig.objects()
    rig.edit("api:1", "api:2")
    rig.on("PATCH", ENDPOINT, rewriting(lambda body: body | damage))
    result = rig.run(*APPLY)
    assert (result.code, rig.objects()) == (3, before)
    assert f"it damaged {path}" in result.err


def test_a_value_that_runpod_normalises_is_noted_once_and_never_becomes_a_diff(rig):
    normalise = rewriting(lambda body: body | {"image": "mirror.example/" + body["image"]})
    rig.on("POST|PATCH", ENDPOINTS + ".*", normalise, times=None)
    for tag in "12":
        assert rig.deploy(endpoint(image=f"acme/api:{tag}")).err.count("Runpod changed image from what was sent") == 1
        rig.apply()
        assert rig.writes == []
