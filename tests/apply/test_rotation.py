"""A rotated secret takes effect in the same apply, and is not rotated back by accident."""

import json
import re
import shlex

import pytest

from tests.apply.faults import kill_after_effect, kill_before_effect
from tests.apply.rig import KILLED
from tests.apply.stacks import APPLY, ENDPOINT, endpoint, pod, table
from tests.support.stacks import notes
from tests.support.world import refuse

SECRET = table("secret.token", value="${env.TOKEN}")
USES = {"env__TOKEN": "${secret.token.ref}"}
CHECKED = endpoint(check__input__say="hello", **USES)
PLACEHOLDER = {"T": "{{ RUNPOD_SECRET_app-token }}"}
JOBS = "/jobs/[^/]+/run"


@pytest.fixture(autouse=True)
def token(rig):
    rig.env(TOKEN="first-value")


def rotate(rig, value="second-value"):
    rig.clock.sleep(30)
    rig.env(TOKEN=value)


def story(rig):
    """The writes and the jobs of the last command."""
    sent = [each.path for each in rig.requests if each.method != "GET"]
    words = ["job" if re.fullmatch(JOBS, path) else path.removeprefix("/v2/").split("/")[0] for path in sent]
    return [word for word, last in zip(words, ["", *words], strict=False) if not word == last == "job"]


def stale(rig):
    return [row["address"] for row in rig.ok("status", "--json").json()["resources"] if row["stale_secrets"]]


def sent_to_secrets(rig):
    return [sent.body for sent in rig.writes if "/secrets" in sent.path]


def advised(text):
    return [*shlex.split(re.search(r"`rpctl (apply --target [^`]+)`", " ".join(text.split()))[1]), "--yes"]


@pytest.mark.parametrize("options", [(), ("--target", "secret.token")])
def test_the_endpoints_that_use_it_are_rolled_and_checked_and_pods_are_only_named(rig, options):
    rig.deploy(SECRET + CHECKED + endpoint("other") + endpoint("paused", workers__max=0, **USES) + pod(**USES))
    rotate(rig)
    plan = rig.ok("plan", "--json", *options).json()
    assert {each["address"]: each["effects"] for each in plan["changes"]} == {
        "secret.token": ["one-way"],
        "endpoint.api": ["rolls-workers"],
    }
    assert [each["runs"] for each in plan["checks"]] == ["now"]
    assert "rpctl restart pod.box" in plan["notes"][-1]
    rig.ok(*APPLY, *options)
    assert story(rig) == ["account", "serverless", "job"]
    assert (rig.changes(), stale(rig)) == ({}, ["pod.box"])


@pytest.mark.parametrize("is_declared", [True, False])
def test_an_endpoint_that_is_released_anyway_rolls_once_after_the_secret(rig, is_declared):
    rig.deploy(SECRET + endpoint(**USES if is_declared else {}))
    if not is_declared:
        rig.edit_live("endpoint.api", env=PLACEHOLDER)
    rotate(rig)
    rig.edit("api:1", "api:2")
    rig.apply()
    assert (story(rig), stale(rig)) == (["account", "serverless"], [])


def test_a_secret_that_waits_for_its_own_user_still_takes_effect(rig):
    rig.deploy(table("secret.token", value="${env.TOKEN}", depends_on=["endpoint.api"]) + endpoint())
    rig.edit_live("endpoint.api", env=PLACEHOLDER)
    rotate(rig)
    rig.apply()
    assert story(rig) == ["account", "serverless"]


def test_an_endpoint_that_is_only_scaled_is_rolled_too(rig):
    rig.deploy(SECRET + endpoint(**USES))
    rotate(rig)
    rig.deploy(SECRET + endpoint(workers__max=2, **USES))
    assert (story(rig), stale(rig)) == (["account", "serverless", "serverless"], [])


def test_the_plan_names_the_users_outside_the_stack(rig):
    rig.deploy(SECRET)
    rig.write(
        '[stack]\nname = "other"\n' + endpoint(env__T=PLACEHOLDER["T"]) + pod(env__T=PLACEHOLDER["T"]), "o/stack.toml"
    )
    rig.ok(*APPLY, "-f", "o/stack.toml")
    rotate(rig)
    assert all(each["id"] in notes(rig) for each in (rig.one("endpoint"), rig.one("pod")))
    rig.apply()
    assert story(rig) == ["account"]


@pytest.mark.parametrize("options", [(), ("--no-rollback",)])
def test_the_next_apply_finishes_a_roll_that_failed(rig, options):
    rig.deploy(SECRET + CHECKED)
    rotate(rig)
    rig.on("PATCH", ENDPOINT, refuse(400))
    assert rig.run(*APPLY, *options).code == 4
    assert "an earlier run changed a secret" in rig.changes()["endpoint.api"]["reasons"][0]
    rig.apply()
    assert (story(rig), stale(rig)) == (["serverless", "job"], [])


@pytest.mark.sampled(2)
@pytest.mark.parametrize("is_gone", [False, True])
@pytest.mark.parametrize(("write", "fault"), [(0, kill_after_effect), (1, kill_before_effect), (1, kill_after_effect)])
def test_the_next_apply_finishes_a_roll_that_was_killed(rig, write, fault, is_gone):
    rig.deploy(SECRET + CHECKED)
    if is_gone:
        rig.console("DELETE", f"/v2/account/secrets/{rig.one('secret')['id']}")
    version = rig.one("endpoint")["version"]
    rotate(rig)
    rig.at_write(write, fault)
    assert rig.run(*APPLY) is KILLED
    rotate(rig, "first-value")
    assert "had before" in rig.refused()
    rotate(rig)
    rig.apply()
    assert (story(rig)[-1], rig.one("endpoint")["version"] > version) == ("job", True)


def test_an_excluded_endpoint_waits_for_the_next_apply_unless_it_is_restarted(rig):
    rig.deploy(SECRET + endpoint(**USES) + endpoint("two", **USES))
    rotate(rig)
    assert "until an apply that does not exclude it" in " ".join(rig.ok(*APPLY, "--exclude", "endpoint.*").out.split())
    assert story(rig) == ["account"]
    rig.ok("restart", "endpoint.two")
    assert list(rig.changes()) == ["endpoint.api"]


def test_a_failed_check_is_run_again_and_its_advice_leads_back(rig):
    rig.deploy(SECRET + CHECKED)
    rotate(rig)
    rig.on("POST", JOBS, refuse(400), times=None)
    failed = rig.run(*APPLY)
    assert (failed.code, "was restarted" in failed.text) == (4, True)
    assert (rig.run(*APPLY).code, story(rig)) == (3, ["job"])
    rig.heal()
    rotate(rig, "first-value")
    rig.ok(*advised(failed.err))
    assert (story(rig), rig.changes()) == (["account", "serverless", "job"], {})


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "stack",
    [
        SECRET + endpoint(**USES),
        table("registry.hub", username="ada", password="${env.TOKEN}"),
        table("template.base", image="a/b:1", serverless=True, env__HF_TOKEN="${env.TOKEN}")
        + endpoint(template="base"),
        endpoint(command="serve --api-key ${env.TOKEN}"),
        endpoint(env__DB="${env.TOKEN}"),
    ],
    ids=["secret", "registry", "env", "command", "named-by-its-source"],
)
def test_a_shell_with_an_earlier_value_does_not_undo_the_rotation(rig, stack):
    rig.deploy(stack)
    for value in ("second-value", "third-value"):
        rotate(rig, value)
        rig.apply()
    rotate(rig, "first-value")
    rig.write(stack + endpoint("new"))
    said = rig.refused()
    assert "${env.TOKEN}" in said and "first-value" not in said
    rig.ok(*APPLY, "--target", "endpoint.new")
    rig.ok(*advised(said))
    assert (rig.changes(), "third-value" in rig.on_disk()) == ({}, False)
    rotate(rig, "third-value")
    rig.refused()


def test_a_target_that_only_needs_the_secret_is_refused_and_a_rollback_is_not(rig):
    rig.deploy(SECRET + endpoint(**USES))
    rotate(rig)
    rig.apply()
    rotate(rig, "first-value")
    assert "had before" in rig.refused(*APPLY, "--target", "endpoint.api")
    rig.ok("rollback", "--yes")
    assert story(rig) == ["account", "serverless"]


def test_a_setting_from_the_environment_may_go_back_and_forth(rig):
    rig.write(endpoint(env__LOG_LEVEL="${env.LEVEL}"))
    for level in ("info", "debug", "info"):
        rig.env(LEVEL=level)
        rig.apply()
    assert rig.one("endpoint")["env"]["LOG_LEVEL"] == "info"


def test_the_text_around_a_credential_may_go_back_and_forth(rig):
    for size in (1, 2, 1):
        rig.deploy(endpoint(command=f"serve --api-key ${{env.TOKEN}} --size {size}"))
    assert rig.changes() == {}


def test_a_rotation_that_only_the_history_knows_is_not_undone(rig):
    rig.deploy(SECRET)
    rotate(rig)
    rig.apply()
    state = json.loads(rig.state_path().read_text())
    del state["resources"]["secret.token"]["earlier_secrets"]
    rig.state_path().write_text(json.dumps(state))
    rotate(rig, "first-value")
    assert "had before" in rig.refused()


def test_targeting_an_endpoint_for_a_release_does_not_undo_its_rotation(rig):
    rig.deploy(endpoint(env__HF_TOKEN="${env.TOKEN}"))
    rotate(rig)
    rig.apply()
    rotate(rig, "first-value")
    rig.edit("api:1", "api:2")
    said = rig.refused(*APPLY, "--target", "endpoint.api")
    assert "first take back the edit of image" in " ".join(said.split())
    rig.edit("api:2", "api:1")
    rig.ok(*advised(said))
    assert rig.one("endpoint")["env"]["HF_TOKEN"] == "first-value"


@pytest.mark.parametrize(("value", "options"), [("first-value", ("--target", "secret.token")), ("second-value", ())])
def test_a_value_set_in_the_console_stays_until_it_is_targeted_or_the_stack_has_a_new_one(rig, value, options):
    rig.deploy(SECRET + endpoint(**USES))
    rig.clock.sleep(60)
    rig.edit_live("secret.token", value="console-value")
    rig.write(SECRET + 'description = "new"\n' + endpoint(image="acme/api:2", **USES))
    rig.ok(*APPLY)
    assert sent_to_secrets(rig) == [{"description": "new"}]
    plan = rig.run("plan", "--detailed-exitcode")
    assert (plan.code, "rpctl apply --target secret.token" in plan.out) == (2, True)
    rotate(rig, value)
    rig.ok(*APPLY, *options)
    assert (sent_to_secrets(rig), story(rig)) == ([{"value": value}], ["account", "serverless"])
    rig.ok("plan", "--detailed-exitcode")


def test_a_rollback_that_restores_a_secret_rolls_the_endpoints_that_it_keeps(rig):
    rig.deploy(SECRET + endpoint(**USES))
    rotate(rig)
    rig.deploy(SECRET + endpoint(**USES) + endpoint("added", **USES))
    rotate(rig, "first-value")
    assert "their owners" not in rig.ok("rollback", "--yes").text
    assert (story(rig), stale(rig)) == (["account", "serverless", "serverless"], [])
