"""A check on the Runpod that exists: paused endpoints, standby workers, and jobs that go wrong in odd ways."""

import json
import signal
import threading

import httpx
import pytest

from tests.support.stacks import ENDPOINT, notes
from tests.support.world import refuse

QUEUE = ENDPOINT + 'check = { input = { n = 1 }, timeout = "2m" }\n'
BALANCER = ENDPOINT + 'type = "load-balancer"\ncheck = { path = "/ping", timeout = "2m" }\n'
BOTH = pytest.mark.parametrize("stack", [QUEUE, BALANCER], ids=["queue", "balancer"])
WORKER_HEADER = "X-Runpod-Worker-Id"


def jobs(world):
    return [sent.body["input"] for sent in world.requests if sent.path.endswith("/run")]


def failure(world):
    result = world.run("apply", "--yes")
    assert result.code == 3, result.text
    return result.err


def answer(**body):
    return lambda request, forward: httpx.Response(200, json=body)


def hide_who_answered(world):
    def handler(request, forward):
        response = forward()
        if "json" not in response.headers["content-type"]:
            return httpx.Response(response.status_code, content=response.read())
        body = json.loads(response.read())
        body.pop("workerId", None)
        return httpx.Response(response.status_code, json=body)

    world.on(".*", "/(jobs|lb)/.*", handler, times=None)


def list_workers(world, *listings):
    """Each listing is a list of (id, status, uptime, is stale). The last is repeated."""
    for listing in listings:
        workers = [dict(zip(("id", "status", "uptimeSeconds", "isStale"), each, strict=True)) for each in listing]
        world.on("GET", ".*/workers", answer(workers=workers), times=None if listing is listings[-1] else 1)


@pytest.mark.sampled(1)
@BOTH
@pytest.mark.parametrize(("paused_for", "timeout"), [(60, "10s"), (400, "10m")])
def test_a_release_to_a_paused_endpoint_waits_until_it_takes_work(world, stack, paused_for, timeout):
    world.settings.paused_for = paused_for
    world.deploy(stack.replace("2m", timeout))
    world.edit_live("endpoint.api", workers={"max": 0})
    world.edit("v1", "v2")
    world.apply()
    assert (world.one("endpoint")["image"], world.one("endpoint")["workers"]["max"]) == ("acme/app:v2", 3)


@BOTH
def test_an_endpoint_that_stays_paused_fails_its_check(world, stack):
    world.write(stack)
    world.on(".*", "/(jobs|lb)/.*", refuse(409, "not now"), times=None)
    assert "not now" in failure(world)


@pytest.mark.sampled(1)
@BOTH
@pytest.mark.parametrize("is_anonymous", [False, True])
def test_a_lingering_standby_worker_does_not_roll_back_a_good_release(world, stack, is_anonymous):
    world.deploy(stack)
    if is_anonymous:
        hide_who_answered(world)
    world.edit("v1", "v2")
    world.edit('timeout = "2m"', 'timeout = "2m", contains = "app:v2"')
    world.apply()
    listed = world.console("GET", f"/v2/serverless/{world.one('endpoint')['id']}/workers")["workers"]
    assert {worker["status"] for worker in listed if worker["isStale"]} == {"IDLE", "THROTTLED", "INITIALIZING"}


@pytest.mark.sampled(3)
@BOTH
@pytest.mark.parametrize("is_anonymous", [False, True])
@pytest.mark.parametrize("stale_for", [1, 10_000])
def test_a_bad_release_never_passes_on_an_old_workers_answer(world, stack, is_anonymous, stale_for):
    world.settings.stale_for = stale_for
    world.deploy(stack.replace("2m", "30s"))
    if is_anonymous:
        hide_who_answered(world)
    world.edit("v1", "broken")
    failure(world)
    assert world.one("endpoint")["image"] == "acme/app:v1"


STOPPED, NEW = ("old", "IDLE", None, True), ("new", "IDLE", 5, False)


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("after", "passes"),
    [
        ([STOPPED, NEW], True),
        ([("old", "IDLE", 2, True), NEW], False),
        ([("old", "UNHEALTHY", 2, True), NEW], False),
        ([NEW], False),
        ([STOPPED, ("new", "UNHEALTHY", 1, False)], False),
        ([STOPPED], False),
    ],
    ids=["still stopped", "woken", "woken and crashed", "gone", "new one is down", "no new one"],
)
def test_an_anonymous_answer_counts_only_if_no_old_worker_can_have_given_it(world, after, passes):
    world.deploy(BALANCER.replace("2m", "5s"))
    world.edit("v1", "v2")
    list_workers(world, [STOPPED], after)
    world.on("GET", "/lb/.*", answer(status="ok"))
    world.on("GET", "/lb/.*", refuse(502), times=None)
    assert world.run("apply", "--yes").code == (0 if passes else 3)


def test_a_load_balancers_check_asks_for_a_new_worker_while_an_old_one_stays_warm(world):
    world.settings.stale_for = 10_000
    world.deploy(BALANCER + "workers.min = 1")
    world.edit("v1", "v2")
    world.edit('timeout = "2m"', 'timeout = "2m", contains = "app:v2"')
    world.apply()


@BOTH
def test_a_worker_listing_that_fails_for_a_while_does_not_fail_the_check(world, stack):
    world.deploy(stack)
    world.edit("v1", "v2")
    world.on("GET", ".*/workers", refuse(503), times=9)
    world.on("GET", ".*/workers", lambda request, forward: forward())
    world.on("GET", ".*/workers", refuse(503), times=9)
    world.apply()


@pytest.mark.parametrize("request_timeout", ["60s", "10m"])
def test_a_check_outlasts_the_hold_of_a_cold_load_balancer(world, request_timeout):
    world.settings.cold_start = 700
    world.deploy(BALANCER.replace("2m", "15m"), "--request-timeout", request_timeout)


def test_a_load_balancer_without_ping_is_told_what_it_lacks(world):
    world.write(BALANCER.replace("v1", "noping").replace("/ping", "/health") + 'env.HEALTH_CHECK_PATH = "/health"')
    assert "asks /ping" in notes(world)
    assert "answers 200 at /ping" in failure(world)
    world.edit("noping", "v1")
    world.apply()
    assert "/ping" not in notes(world)


def test_a_check_that_times_out_says_what_the_workers_were_doing(world):
    world.settings.cold_start = 508
    world.write(QUEUE)
    error = failure(world)
    assert ("1 pulling" in error, "raise the check's `timeout`" in error) == (True, True)


@pytest.mark.parametrize(
    ("input", "said"),
    [
        ("{}", "is empty"),
        ('"{}"', "is empty"),
        ("'{\"input\": {}}'", "is empty"),
        ("1", "not a JSON object"),
        ('"ping"', "not a JSON object"),
        ("[{ a = 1 }]", "not a JSON object"),
        ("'{\"a\": NaN}'", "is not JSON"),
        ('\'{"input": {"a": 1}, "policy": {}}\'', "policy"),
    ],
)
def test_input_that_no_worker_would_get_is_refused_at_plan_time(world, input, said):
    world.write(ENDPOINT + f"check.input = {input}")
    assert said in world.refused("plan")
    assert said in world.refused()


def test_such_input_blocks_nothing_until_the_check_would_run(world):
    world.deploy(QUEUE)
    world.edit("{ n = 1 }", "{}")
    world.deploy((world.folder / "stack.toml").read_text().replace("check =", "workers.max = 2\ncheck ="))
    world.ok("validate")
    world.ok("status")
    world.edit("v1", "v2")
    assert "is empty" in world.refused()
    world.apply("--skip-checks")
    world.edit("v2", "v3")
    world.edit("max = 2", "max = 0")
    world.apply()
    world.ok("destroy", "--yes")


@pytest.mark.parametrize("wrap", [lambda job: job, lambda job: {"input": job}], ids=["bare", "wrapped"])
def test_a_check_and_invoke_read_a_json_file_alike(world, wrap):
    job = {"prompt": "a longer prompt", "seed": None, "steps": [1, 0.5]}
    world.write("\ufeff" + json.dumps(wrap(job), indent=2) + "\n", "job.json")
    world.deploy(ENDPOINT + 'check = { input = "${file:job.json}" }')
    assert jobs(world) == [job]
    world.ok("invoke", "api", "--input", "@job.json")
    assert jobs(world) == [job]


def test_the_sandbox_gets_a_json_file_as_an_object_without_its_secrets(world):
    world.write(json.dumps({"input": {"prompt": "ping", "deep": [{"token": "MARKER-secret"}], "n": None}}), "job.json")
    world.write(ENDPOINT + 'check = { input = "${file:job.json}", contains = \'"prompt": "ping"\' }')
    world.ok("apply", "--yes", "--sandbox")
    assert "MARKER" not in world.on_disk(but=["job.json"])


def test_a_table_is_sent_as_it_is_written(world):
    world.deploy(ENDPOINT + "check.input = { input = { a = '{\"b\": 1}' } }")
    assert jobs(world) == [{"input": {"a": '{"b": 1}'}}]


def test_an_inherited_key_that_does_not_fit_is_named(world):
    web = '[endpoint.web]\nextends = "api"\ntype = "load-balancer"\ncheck = { path = "/ping" }\n'
    world.write(QUEUE + web)
    error = world.refused("plan")
    assert ("has `input`" in error, 'unset = ["check.input"]' in error) == (True, True)
    world.deploy(QUEUE + web + 'unset = ["check.input"]')


@pytest.mark.parametrize(
    ("ending", "stream"),
    [
        ({"output": [{"text": "a"}, {"error": "out of memory"}]}, []),
        ({"output": [{"output": {"error": {"message": "out of memory"}}}]}, []),
        ({"output": {"output": {"error": "out of memory"}}}, []),
        ({"output": '{"error": "out of memory"}'}, []),
        ({"output": []}, [{"output": "a"}, {"error": "out of memory"}]),
        ({}, [{"output": {"error": "out of memory"}}]),
    ],
)
def test_an_error_fails_the_check_wherever_a_handler_put_it(world, ending, stream):
    world.write(QUEUE)
    world.on("GET", ".*/status/.*", answer(status="COMPLETED", **ending))
    world.on("GET", ".*/stream/.*", answer(status="COMPLETED", stream=stream))
    assert "out of memory" in failure(world)


@pytest.mark.parametrize("output", [None, {"error": None}, {"fit": {"error": 0.02}}, "error", [{"error": ""}]])
def test_other_output_passes(world, output):
    world.on("GET", ".*/status/.*", answer(status="COMPLETED", output=output))
    world.deploy(QUEUE)


def test_text_is_looked_for_in_what_a_generator_streamed(world):
    check = 'check = { input = { stream = ["ping", "pong"], return = {} }, contains = "pong" }'
    world.deploy(ENDPOINT + check)
    world.write(ENDPOINT.replace("v1", "v2") + check.replace('stream = ["ping", "pong"], ', ""))
    assert "no output" in failure(world)


def test_a_check_sends_its_job_again_if_the_queue_is_purged(world):
    def purge(request, forward):
        world.console("POST", f"/jobs/{world.one('endpoint')['id']}/purge-queue")
        return forward()

    world.on("GET", ".*/status/.*", purge)
    world.deploy(QUEUE)
    assert len(jobs(world)) == 2


def test_a_200_that_holds_only_an_error_is_not_a_job(world):
    world.write(QUEUE)
    world.on("POST", ".*/run", answer(error="queue is full"), times=None)
    assert "queue is full" in failure(world)


def test_an_interrupt_rolls_back_without_waiting_for_the_cancel(world):
    world.deploy(QUEUE)
    world.edit("v1", "v2")
    world.edit("n = 1", "sleep = 100")
    rolled_back, order = threading.Event(), []

    def interrupt(request, forward):
        signal.raise_signal(signal.SIGTERM)
        world.on("PATCH", ".*", undo)
        return forward()

    def undo(request, forward):
        order.append("undo")
        rolled_back.set()
        return forward()

    def slow_cancel(request, forward):
        order.append("cancel")
        rolled_back.wait(20)
        order.append("cancelled")
        return httpx.Response(200, json={})

    world.on("GET", ".*/status/.*", interrupt)
    world.on("GET", ".*/status/.*", lambda *_: rolled_back.wait(0.05) or answer(status="IN_PROGRESS")(*_), times=None)
    world.on("POST", ".*/cancel/.*", slow_cancel)
    assert world.run("apply", "--yes").code == 3
    assert order[:2] == ["cancel", "undo"]
    assert world.one("endpoint")["image"] == "acme/app:v1"


@pytest.mark.sampled(1)
@BOTH
@pytest.mark.parametrize(("status", "is_anonymous"), [("IDLE", False), ("THROTTLED", False), ("THROTTLED", True)])
def test_a_release_passes_although_only_an_old_standby_worker_is_listed(world, stack, status, is_anonymous):
    world.settings.stale_for = 0
    world.deploy(stack)
    if is_anonymous:
        hide_who_answered(world)
    list_workers(world, [("old", status, None, True)])
    world.edit("v1", "v2")
    world.apply()
