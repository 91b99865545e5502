import httpx
import pytest

from tests.support.stacks import ENDPOINT, POD, rewriting

QUEUE = ENDPOINT + "workers.min = 1\ncheck = { input = { n = 0.5 } }"
BALANCER = ENDPOINT + 'workers.min = 1\ntype = "load-balancer"\ncheck = { path = "/ping", timeout = "2m" }'
SERVER = POD + 'ports = ["8000/http"]\ncheck = { path = "health", port = 8000, timeout = "2m" }'


def jobs(world):
    return [sent.body for sent in world.requests if sent.path.endswith("/run")]


@pytest.mark.parametrize("stack", [QUEUE, BALANCER, SERVER], ids=["queue", "balancer", "pod"])
def test_a_new_resource_that_fails_its_check_is_removed_and_its_log_is_shown(world, stack):
    world.write(stack.replace("v1", "broken"))
    result = world.run("apply", "--yes")
    assert result.code == 3
    assert "| ModuleNotFoundError" in result.err
    assert world.all("endpoint") == world.all("pod") == []


@pytest.mark.sampled(1)
@pytest.mark.parametrize("stack", [QUEUE, BALANCER], ids=["queue", "balancer"])
def test_a_warm_worker_of_the_old_release_never_passes_the_check(world, stack):
    world.settings.stale_for = 60
    world.deploy(stack)
    world.edit("v1", "broken")
    assert world.run("apply", "--yes").code == 3
    assert world.one("endpoint")["image"] == "acme/app:v1"


@pytest.mark.parametrize("hide_worker", [False, True])
def test_a_good_release_passes_once_the_new_workers_answer(world, hide_worker):
    world.settings.stale_for = 60
    world.deploy(QUEUE)
    if hide_worker:
        world.on(".*", "/jobs/.*", rewriting(lambda job: job.pop("workerId", None)), times=None)
    world.edit("v1", "v2")
    world.edit("} }", '}, contains = "app:v2" }')
    world.apply()
    assert len(jobs(world)) > 1
    assert jobs(world)[0] == {"input": {"n": 0.5}}


def test_stale_workers_that_never_leave_fail_the_check(world):
    world.settings.stale_for = 10_000
    world.deploy(QUEUE)
    world.edit("v1", "v2")
    result = world.run("apply", "--yes")
    assert (result.code, "did not pass within 10m" in result.err) == (3, True)


@pytest.mark.parametrize("stack", [QUEUE, BALANCER, SERVER], ids=["queue", "balancer", "pod"])
def test_a_cold_start_is_waited_out(world, stack):
    assert "ready" in world.deploy(stack.replace("v1", "slow")).err


def test_a_job_that_never_starts_is_cancelled(world):
    world.write(QUEUE.replace("v1", "crash"))
    error = world.run("apply", "--yes").err
    assert "the job is still IN_QUEUE (new workers: 1 restarting" in error
    assert "keeps failing" in error
    assert any("/cancel/" in sent.path for sent in world.requests)


@pytest.mark.parametrize("ending", [{"error": "out of memory"}, {"output": {"error": "out of memory"}}])
def test_a_job_that_completes_with_an_error_fails(world, ending):
    world.write(QUEUE)
    world.on("POST", ".*/run", lambda *_: httpx.Response(200, json={"id": "j", "status": "COMPLETED", **ending}))
    assert "the job failed: out of memory" in world.run("apply", "--yes").err


def test_every_check_of_a_list_must_pass(world):
    world.write(ENDPOINT + 'check = [{ input.n = 1 }, { input.say = "ping", contains = "pong" }]')
    result = world.run("apply", "--yes")
    assert (result.code, 'does not contain "pong"' in result.err) == (3, True)


def test_only_a_create_or_a_roll_runs_the_check(world):
    world.deploy(QUEUE)
    world.edit("min = 1", "min = 2")
    world.apply()
    assert jobs(world) == []


def test_a_check_that_has_not_passed_runs_at_the_next_apply_unless_it_is_waived(world):
    world.write(QUEUE.replace("v1", "broken"))
    assert world.run("apply", "--yes", "--no-rollback").code == 4
    assert "has not passed its check" in world.ok("plan").out
    assert world.run("apply", "--yes").code == 3
    assert jobs(world)
    world.apply("--skip-checks")
    assert jobs(world) == []


def test_the_check_of_a_paused_endpoint_waits_until_it_has_workers(world):
    world.deploy(ENDPOINT + "workers.max = 0\ncheck.input.n = 1")
    assert jobs(world) == []
    world.edit("max = 0", "max = 1")
    world.apply()
    assert jobs(world)[-1] == {"input": {"n": 1}}


def test_the_api_key_never_goes_to_a_pod(world):
    headers = []
    world.on("GET", "/proxy/.*", lambda request, forward: headers.append(request.headers) or forward(), times=None)
    world.deploy(SERVER)
    assert headers
    assert not any("authorization" in each for each in headers)


def test_the_api_key_never_goes_to_a_job_url_in_plain_http(world):
    world.write(QUEUE)
    world.on("POST", "/v2/serverless", rewriting(lambda it: it["requestUrls"].update(run="http://example.invalid/run")))
    assert "is not https" in world.run("apply", "--yes").err
    assert jobs(world) == []


def test_a_release_to_a_stopped_pod_is_checked_once_it_runs(world):
    world.deploy(SERVER)
    action = f"/v2/pods/{world.one('pod')['id']}/action"
    world.console("POST", action, {"action": "stop"})
    world.edit("v1", "broken")
    world.apply()
    world.console("POST", action, {"action": "start"})
    result = world.run("apply", "--yes")
    assert (result.code, "so it stays live" in result.err) == (3, True)
