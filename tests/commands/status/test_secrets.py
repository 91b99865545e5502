"""`status` shows what holds an old secret, and `restart --stale` restarts exactly that."""

import json

import pytest

from tests.commands.helpers import ENDPOINT, POD, edited
from tests.support.world import refuse

SECRET = '[secret.t]\nvalue = "${env.TOKEN}"\n'
USES = 'env.T = "${secret.t.ref}"\n'
IDLE = '[endpoint.idle]\nimage = "acme/idle:v1"\ngpu = "ADA_24"\nworkers.max = 1\n'
STACK = SECRET + ENDPOINT + USES + POD + USES + IDLE + USES + IDLE.replace("idle", "other")
HOLDERS = ["endpoint.api", "endpoint.idle", "pod.box"]


@pytest.fixture
def deployed(world):
    world.env(TOKEN="first-value")
    world.deploy(STACK)
    world.clock.sleep(30)
    return world


def stale(world):
    rows = world.ok("status", "--json").json()["resources"]
    assert {tuple(row["stale_secrets"]) for row in rows} <= {(), ("app-t",)}
    return sorted(row["address"] for row in rows if row["stale_secrets"])


def rotate(world, *options):
    world.env(TOKEN=f"value-{world.clock.now()}")
    return world.ok("apply", "--yes", *options)


def rotate_alone(world):
    """An apply rolls the endpoints that use the secret, unless they are left out."""
    return rotate(world, "--exclude", "endpoint.*")


def rotate_in_console(world):
    world.edit_live("secret.t", value="from-the-console")


def forget_what_is_held(world):
    """The first release did not record it."""
    state = world.state()
    for record in state["resources"].values():
        record.pop("held", None)
    world.state_path().write_text(json.dumps(state))


@pytest.mark.slow
@pytest.mark.parametrize("is_remembered", [True, False])
@pytest.mark.parametrize("rotation", [rotate_alone, rotate_in_console])
@pytest.mark.parametrize("hard", [[], ["--hard"]])
def test_holders_show_from_the_rotation_until_the_restart(deployed, rotation, is_remembered, hard):
    world = deployed
    assert stale(world) == []
    rotation(world)
    if not is_remembered:
        forget_what_is_held(world)
    world.env(TOKEN=None)
    assert stale(world) == HOLDERS
    said = world.ok("status").out
    assert "secret app-t is still held by endpoint.api, endpoint.idle, pod.box" in said
    assert "run: rpctl restart --stale" in said
    assert world.ok("restart", "--stale", "pod.*", "--yes").out.endswith("\nRestarted pod.box.\n")
    assert world.ok("restart", "--stale", *hard).out == "Restarted endpoint.api, endpoint.idle.\n"
    assert stale(world) == []
    assert ("holds an old secret" in world.ok("restart", "--stale").out, world.writes) == (True, [])


@pytest.mark.slow
@pytest.mark.parametrize("is_remembered", [True, False])
def test_an_apply_clears_the_holders_that_it_rolls_or_restarts(deployed, is_remembered):
    world = deployed
    if not is_remembered:
        forget_what_is_held(world)
    assert stale(world) == []
    world.edit("api:v1", "api:v2")
    rotate(world, "--exclude", "endpoint.idle")
    assert stale(world) == ["endpoint.idle", "pod.box"]
    world.edit("box:v1", "box:v2")
    world.ok("apply", "--yes", "--exclude", "endpoint.idle")
    assert stale(world) == ["endpoint.idle"]
    assert world.run("status", "--detailed-exitcode").code == 0


@pytest.mark.slow
def test_a_targeted_rotation_shows_and_restarts_in_the_console_count(deployed):
    world = deployed
    rotate(world, "--target", "secret.t", "--exclude", "endpoint.*")
    assert stale(world) == HOLDERS
    world.console("POST", f"/v2/pods/{world.one('pod')['id']}/action", {"action": "restart"})
    world.edit_live("endpoint.api", image="acme/api:v9")
    assert stale(world) == ["endpoint.api", "endpoint.idle"], "its old worker still serves"
    world.clock.sleep(30)
    assert stale(world) == ["endpoint.idle"]


@pytest.mark.slow
def test_a_rotation_that_outlives_a_failed_apply_shows(deployed):
    world = deployed
    world.edit("idle:v1", "idle:v2")
    world.env(TOKEN="second-value")
    world.on("PATCH", "/v2/serverless/.*", refuse(400), times=None)
    assert world.run("apply", "--yes").code == 4
    assert stale(world) == HOLDERS


def test_a_restart_that_timed_out_leaves_it_stale(deployed):
    world = deployed
    world.settings.stale_for = 600
    rotate_alone(world)
    assert world.run("restart", "api", "--wait-timeout", "10s").code == 3
    assert "endpoint.api" in stale(world)


@pytest.mark.slow
def test_what_is_stopped_or_paused_holds_nothing_also_once_it_runs_again(deployed):
    world = deployed
    off = STACK.replace("ssh = true", "running = false\nssh = true").replace("max = 1\nenv", "max = 0\nenv")
    world.deploy(off)
    rotate_alone(world)
    assert stale(world) == ["endpoint.api"]
    world.deploy(STACK.replace("ssh = true", "running = true\nssh = true"), "--exclude", "endpoint.api")
    assert stale(world) == ["endpoint.api"]


def test_it_needs_no_time_from_runpod_for_its_own_rotations(world):
    def without_times(body):
        for secret in body.get("secrets", [body]):
            secret["valueLastUpdatedAt"] = None

    world.on(".*", "/v2/account/secrets.*", edited(without_times), times=None)
    world.env(TOKEN="first-value")
    world.deploy(STACK)
    rotate_alone(world)
    assert stale(world) == HOLDERS
    world.ok("restart", "--stale", "--yes")
    assert stale(world) == []


def test_a_holder_that_is_rolled_before_the_rotation_is_stale(world):
    world.env(TOKEN="first-value")
    world.deploy(SECRET + ENDPOINT)
    world.edit_live("endpoint.api", env={"T": "{{ RUNPOD_SECRET_app-t }}"})
    world.edit("api:v1", "api:v2")
    world.apply()
    rotate_alone(world)
    assert stale(world) == ["endpoint.api"]


def test_a_secret_from_outside_the_stack_counts_and_a_key_that_cannot_list_it_gets_a_note(world):
    id = world.console("POST", "/v2/account/secrets", {"name": "app-t", "value": "first-value"})["id"]
    world.deploy(ENDPOINT + 'env.T = "Bearer {{ RUNPOD_SECRET_app-t }}"')
    assert stale(world) == []
    world.console("PATCH", f"/v2/account/secrets/{id}", {"value": "second-value"})
    assert stale(world) == ["endpoint.api"]
    world.on("GET", "/v2/account/secrets", refuse(403), times=None)
    assert "what holds an old one is unknown" in world.ok("status", "--detailed-exitcode").out
    assert "without --stale" in world.refused("restart", "--stale")
    world.ok("restart", "endpoint.api")


@pytest.mark.slow
def test_a_cluster_is_named_and_no_restart_is_advised(world):
    world.env(TOKEN="first-value")
    world.deploy(SECRET + '[cluster.c]\nimage = "a/b:1"\ngpu = "H100 SXM"\ntype = "training"\npods = 2\n' + USES)
    said = rotate(world).out + world.ok("status").out
    assert (said.count("rpctl cannot restart"), "rpctl restart" in said) == (2, False)
    assert stale(world) == ["cluster.c"]


def test_pull_is_not_advised_for_a_secret_that_was_rotated_in_the_console(deployed):
    rotate_in_console(deployed)
    assert "rpctl plan" in (shown := deployed.ok("status").out) and "rpctl pull" not in shown
    deployed.edit_live("endpoint.other", image="acme/other:v2")
    assert "rpctl pull" in deployed.ok("status").out


def test_working_workers_are_not_replaced_by_ones_that_would_lack_a_secret(deployed):
    deployed.console("DELETE", f"/v2/account/secrets/{deployed.one('secret')['id']}")
    assert "gone from Runpod (app-t)" in deployed.refused("restart", "endpoint.other", "endpoint.api")
    assert not deployed.writes
    result = deployed.run("restart", "endpoint.*")
    assert (result.code, result.out, len(deployed.writes)) == (3, "Restarted endpoint.other.\n", 1)
    deployed.ok("apply", "--yes")
    deployed.ok("restart", "endpoint.*")


def test_a_secret_that_cannot_be_read_is_taken_for_neither_gone_nor_fresh(deployed):
    rotate_alone(deployed)

    def garble(body):
        for secret in body.get("secrets", [body]):
            secret["description"] = {"new": "form"}

    deployed.on("GET", "/v2/account/secrets.*", edited(garble), times=None)
    assert "Couldn't read the secret app-t" in deployed.refused("restart", "--stale")
    deployed.ok("restart", "endpoint.api")
