import signal

import pytest

from tests.commands.helpers import ENDPOINT, POD, edited, lost, until
from tests.support.world import problem, refuse


def bounds(world):
    workers = world.one("endpoint")["workers"]
    return workers["min"], workers["max"]


def worker_ids(world):
    """Those that have a container. Standby workers stay listed whatever happens."""
    world.clock.sleep(30)
    workers = world.console("GET", f"/v2/serverless/{world.one('endpoint')['id']}/workers")["workers"]
    return {worker["id"] for worker in workers if worker.get("uptimeSeconds") is not None}


def keep_a_worker(world, times=None):
    world.on(
        "GET",
        ".*/workers",
        edited(lambda body: body.update(workers=[{"id": "busy", "status": "RUNNING"}])),
        times=times,
    )


def test_an_endpoint_gets_new_workers_and_no_drift(world):
    world.deploy(ENDPOINT)
    old, record = worker_ids(world), world.state()["resources"]
    world.ok("restart", "--hard", "endpoint.api")
    assert [sent.body for sent in world.writes] == [
        {"workers": {"min": 0, "max": 0}},
        {"workers": {"min": 1, "max": 2}},
    ]
    assert worker_ids(world) and not worker_ids(world) & old
    assert (world.changes(), world.state()["resources"]) == ({}, record)


def test_a_restart_needs_none_of_the_secrets(world):
    world.env(TOKEN="first-value")
    world.deploy('[secret.t]\nvalue = "${env.TOKEN}"\n' + ENDPOINT + 'env.T = "${secret.t.ref}"')
    world.env(TOKEN=None)
    assert "Restarted endpoint.api" in world.ok("restart", "--hard", "endpoint.api").out


def test_it_stays_at_zero_until_the_old_workers_have_gone(world):
    world.deploy(ENDPOINT)
    keep_a_worker(world, times=4)
    world.ok("restart", "--hard", "endpoint.api")
    assert sum(sent.path.endswith("/workers") for sent in world.requests) == 5


def test_workers_that_never_go_do_not_keep_the_endpoint_down(world):
    world.deploy(ENDPOINT)
    keep_a_worker(world)
    result = world.run("restart", "--hard", "endpoint.api")
    assert (result.code, bounds(world)) == (3, (1, 2))
    assert "busy did not stop" in result.err


@pytest.mark.parametrize(("fault", "code"), [(lost, 0), (refuse(409), 0), (refuse(403), 3)])
def test_faults_on_the_way_down(world, fault, code):
    world.deploy(ENDPOINT)
    world.on("PATCH", ".*", fault)
    assert (world.run("restart", "--hard", "endpoint.api").code, bounds(world)) == (code, (1, 2))
    assert "restore" not in world.state()["resources"]["endpoint.api"]


def test_a_failed_way_back_is_named_and_the_next_restart_takes_it(world):
    world.deploy(ENDPOINT)
    world.on("PATCH", ".*", lambda request, forward: forward())
    world.on("PATCH", ".*", refuse(400, "quota"))
    result = world.run("restart", "--hard", "endpoint.api")
    assert (result.code, bounds(world)) == (4, (0, 0))
    assert world.one("endpoint")["id"] in result.err
    assert "a restart has scaled it to zero" in world.ok("status").out
    world.ok("restart", "--hard", "endpoint.api")
    assert (bounds(world), world.changes()) == ((1, 2), {})


def test_someone_elses_scaling_meanwhile_is_left_alone(world):
    world.deploy(ENDPOINT)
    keep_a_worker(world, times=1)
    world.on(
        "GET", ".*/workers", lambda request, forward: world.edit_live("endpoint.api", workers={"max": 5}) and forward()
    )
    assert "left as it is" in world.ok("restart", "--hard", "endpoint.api").err
    assert bounds(world) == (0, 5)


def test_paused_and_existing_endpoints_are_not_touched(world):
    world.deploy(ENDPOINT.replace("min = 1, max = 2", "max = 0") + '[stage.guest]\nendpoint.api.existing = "app-api"')
    assert "nothing to restart" in world.ok("restart", "--hard", "endpoint.api").out
    assert world.writes == []
    assert "existing" in world.refused("restart", "--hard", "endpoint.api", "--stage", "guest")


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_restart_leaves_nothing_scaled_down(world, start, number):
    world.deploy(ENDPOINT + 'ignore = ["workers"]')
    world.edit_live("endpoint.api", workers={"min": 2, "max": 4})
    keep_a_worker(world)
    running = start("restart", "--hard", "endpoint.api")
    until(lambda: bounds(world) == (0, 0))
    if number == signal.SIGKILL:
        running.end(number)
        world.apply()
    else:
        assert running.end(number) == 3
    assert (bounds(world), world.changes()) == ((2, 4), {})
    assert "restore" not in world.state()["resources"]["endpoint.api"]


@pytest.mark.parametrize("fault", [lambda request, forward: forward(), lost])
def test_a_pod_is_restarted_once_and_awaited(world, fault):
    world.deploy(POD)
    world.on("POST", ".*/action", fault)
    world.ok("restart", "pod.box")
    assert [sent.body for sent in world.writes] == [{"action": "restart"}]
    assert (world.one("pod")["status"], world.changes()) == ("RUNNING", {})


def test_a_pod_that_a_refused_restart_stopped_is_started(world):
    world.deploy(POD)

    def stop_instead(request, forward):
        world.console("POST", request.url.path, {"action": "stop"})
        return problem(400, "failed to restart")

    world.on("POST", ".*/action", stop_instead)
    world.ok("restart", "pod.box")
    assert world.one("pod")["status"] == "RUNNING"
    world.on("POST", ".*/action", stop_instead)
    world.on("POST", ".*/action", refuse(400, "not enough free GPUs"))
    result = world.run("restart", "pod.box")
    assert result.code == 4
    assert "is EXITED. To start it, set `running = true`" in result.err
    assert ("try again" in result.err, "rpctl apply" in result.err) == (False, False)


@pytest.mark.parametrize(("extra", "said"), [("locked = true", "locked"), ("running = false", "EXITED")])
def test_a_locked_or_stopped_pod_is_refused(world, extra, said):
    world.deploy(POD + extra)
    assert said in world.refused("restart", "pod.box")


def test_an_endpoint_that_a_restart_left_at_zero_is_not_blamed_on_drift(world):
    world.deploy(ENDPOINT)
    world.on("PATCH", "/v2/serverless/.*", lambda request, forward: forward())
    world.on("PATCH", "/v2/serverless/.*", refuse(400), times=None)
    assert world.run("restart", "--hard", "endpoint.api").code == 4
    world.heal()
    said = world.ok("plan", "--fail-on-drift").out + world.ok("status").out
    assert "a restart that was cut short" in said
    assert "idle endpoints" not in said
    assert "outside rpctl" not in said
