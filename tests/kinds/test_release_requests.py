"""A checked release of 50 endpoints fits one minute's quota, and is as careful as a release of one."""

import json
import threading

import httpx
import pytest

from runpod_iac._kinds.endpoint import Endpoint
from tests.kinds.test_release_checks import WORKER_HEADER, hide_who_answered
from tests.support.world import refuse

QUOTA = 180
QUEUE = 'check = { input = { n = 1 }, contains = "app:${var.tag}" }\n'
BALANCER = 'type = "load-balancer"\ncheck = { path = "/ping", contains = "app:${var.tag}" }\n'
BOTH = pytest.mark.parametrize("check", [QUEUE, BALANCER], ids=["queue", "balancer"])
ONE, LISTING, WORKERS = "/v2/serverless/[^/]+", "/v2/serverless", ".*/workers"
RELEASE = ("apply", "--yes", "--var", "tag=v2")


@pytest.fixture(autouse=True)
def own_time(world):
    """Gives each check a time of its own. On one skipping clock, the waits of 50 threads would add up."""
    world.settings.worker_quota = None
    start, local = world.clock.now(), threading.local()

    def now():
        return getattr(local, "now", start)

    def sleep(seconds, stop=None):
        type(world.clock).__base__.sleep(world.clock, 0, stop)
        local.now = now() + seconds

    def handle_request(request, handle=world.handle_request):
        if request.method == "PATCH" or threading.current_thread() is threading.main_thread():
            local.now = start
        return handle(request)

    def check(kind, api, live, *rest, check=Endpoint.check):
        if getattr(local, "id", None) != live.id:
            local.id, local.now = live.id, start
        return check(kind, api, live, *rest)

    world.patch.setattr(world.clock, "now", now)
    world.patch.setattr(world.clock, "sleep", sleep)
    world.patch.setattr(world, "handle_request", handle_request)
    world.patch.setattr(Endpoint, "check", check)
    world.settings.cold_start = 0


def deploy(world, check=QUEUE, *, count=50, least=0, is_warm=True, **settings):
    names = json.dumps([f"e{index}" for index in range(count)])
    world.write(
        f'[vars]\ntag = "v1"\n[endpoint.api]\nfor_each = {names}\nimage = "acme/app:${{var.tag}}"\ngpu = "L4"\n'
        f"workers = {{ min = {least}, max = 2 }}\n{check}"
    )
    world.ok("apply", "--yes", *([] if is_warm else ["--skip-checks"]))
    for name, value in settings.items():
        setattr(world.settings, name, value)


def spent(world):
    """Jobs and load balancers are on other hosts, and do not count."""
    return sum(sent.path.startswith("/v2/") for sent in world.requests)


def images(world):
    return {endpoint["image"] for endpoint in world.all("endpoint")}


def rewrite(world, path, change):
    def handler(request, forward):
        body = json.loads(forward().read())
        change(body)
        return httpx.Response(200, json=body)

    world.on("GET", path, handler, times=None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("check", "least", "is_warm", "cold_start", "stale_for", "listings"),
    [
        (QUEUE, 0, False, 111, 0, 2),
        (QUEUE, 0, True, 0, 0, 2),
        (QUEUE, 0, True, 111, 100, 2),
        (QUEUE, 1, True, 111, 200, 1),
        (BALANCER, 0, True, 111, 100, 2),
        (BALANCER, 1, True, 111, 10_000, 1),
    ],
    ids=["cold", "instant", "slow rollout", "always on", "balancer", "balancer whose old worker stays"],
)
def test_fifty_checked_updates_fit_the_quota(world, check, least, is_warm, cold_start, stale_for, listings):
    deploy(world, check, least=least, is_warm=is_warm, cold_start=cold_start, stale_for=stale_for)
    world.ok(*RELEASE)
    assert images(world) == {"acme/app:v2"}
    assert sum(sent.path.endswith("/workers") for sent in world.requests) == 50 * listings
    assert spent(world) <= QUOTA


@pytest.mark.sampled(1)
@BOTH
@pytest.mark.parametrize("lacking", ["versions", "names"])
def test_a_runpod_that_says_less_costs_two_listings_each(world, check, lacking):
    deploy(world, check, count=9, stale_for=0, cold_start=60)
    if lacking == "names":
        hide_who_answered(world)
    else:
        rewrite(world, WORKERS, lambda body: [worker.pop("version") for worker in body["workers"]])
    world.ok(*RELEASE)
    assert sum(sent.path.endswith("/workers") for sent in world.requests) == 18


def test_further_checks_of_an_endpoint_need_no_listing(world):
    deploy(world, "check = [{ input = { n = 1 } }, { input = { n = 2 } }]", count=9, stale_for=0)
    world.ok(*RELEASE)
    assert sum(sent.path.endswith("/workers") for sent in world.requests) == 18


@pytest.mark.slow
@BOTH
@pytest.mark.parametrize("is_anonymous", [False, True])
@pytest.mark.parametrize(("least", "stale_for"), [(0, 0.2), (1, 10_000)])
def test_no_old_workers_answer_counts_among_many_checks(world, check, is_anonymous, least, stale_for):
    deploy(world, check.replace("app:${var.tag}", "app:"), count=9, least=least, stale_for=stale_for)
    if is_anonymous:
        hide_who_answered(world)
    result = world.run("apply", "--yes", "--json", "--var", "tag=broken")
    assert (result.code, images(world)) == (3, {"acme/app:v1"})
    assert not passed(result)


def passed(result):
    return [event for event in result.events() if (event.get("event"), event.get("action")) == ("done", "verify")]


@pytest.mark.slow
def test_a_slow_job_does_not_count_if_its_old_worker_left_before_the_first_listing(world):
    deploy(world, "check.input.sleep = 20", count=9, stale_for=1)
    result = world.run("apply", "--yes", "--json", "--var", "tag=broken")
    assert (result.code, passed(result)) == (3, [])


@pytest.mark.sampled(1)
@pytest.mark.parametrize("count", [1, 9])
@pytest.mark.parametrize("version_lags", [False, True])
def test_a_worker_listing_that_lags_behind_the_update_passes_no_old_worker(world, count, version_lags):
    deploy(world, "check.input.n = 1", count=count, least=1, stale_for=0)
    world.ok(*RELEASE)
    world.settings.stale_for, listed = 10_000, set()

    def old_version(request, forward):
        return httpx.Response(200, json=json.loads(forward().read()) | {"version": 2})

    if version_lags:
        world.on("PATCH", ONE, old_version, times=None)

    def lag(request, forward):
        body = json.loads(forward().read())
        if request.url.path not in listed:
            listed.add(request.url.path)
            body["workers"] = [worker | {"isStale": False} for worker in body["workers"] if worker["isStale"]]
        return httpx.Response(200, json=body)

    world.on("GET", WORKERS, lag, times=None)
    result = world.run("apply", "--yes", "--json", "--var", "tag=broken")
    assert (result.code, passed(result)) == (3, [])


@pytest.mark.parametrize("contains", ["app:", "app:${var.tag}"])
def test_a_worker_that_keeps_its_id_across_releases_is_found_to_be_new(world, contains):
    deploy(world, BALANCER.replace("app:${var.tag}", contains), count=9, stale_for=30)

    def one_name(request, forward):
        return httpx.Response(200, content=forward().read(), headers={WORKER_HEADER: "same"})

    world.on("GET", "/lb/.*", one_name, times=None)
    rewrite(
        world, WORKERS, lambda body: body.update(workers=[w | {"id": "same"} for w in body["workers"] if w["image"]])
    )
    world.ok(*RELEASE)


@pytest.mark.slow
@BOTH
def test_many_paused_endpoints_are_waited_for(world, check):
    deploy(world, check, count=9, paused_for=60)
    for endpoint in world.all("endpoint"):
        world.console("PATCH", f"{LISTING}/{endpoint['id']}", {"workers": {"max": 0}})
    world.ok(*RELEASE)
    assert sum(sent.path.endswith("/workers") for sent in world.requests) == 18


def fail_once(world, is_meant, *, is_anonymous=False, times=1):
    """Turn the first answers of a worker that is meant into failures. Returns the ids of the workers that failed."""
    failed = []

    def handler(request, forward):
        response = forward()
        is_job = "/lb/" not in request.url.path
        body = json.loads(response.read()) if is_job else {}
        worker = body.get("workerId") if is_job else response.headers.get(WORKER_HEADER)
        has_answered = worker and body.get("status", "COMPLETED") == "COMPLETED"
        if has_answered and len(failed) < times and is_meant(response.read().decode()):
            failed.append(worker)
            if not is_job:
                return httpx.Response(500, text="out of memory", headers={WORKER_HEADER: worker})
            body = {"id": body["id"], "workerId": worker, "status": "FAILED", "error": "out of memory"}
        if is_anonymous:
            body.pop("workerId", None)
        return httpx.Response(response.status_code, json=body) if is_job else response

    world.on(".*", "/jobs/[^/]+/(run|status/.*)|/lb/.*", handler, times=None)
    return failed


@BOTH
@pytest.mark.parametrize("count", [1, 9])
@pytest.mark.parametrize(("least", "cold_start", "stale_for"), [(0, 0, 0), (0, 20, 30), (1, 20, 30)])
@pytest.mark.sampled(2)
def test_one_failure_of_a_new_worker_rolls_the_release_back(world, check, count, least, cold_start, stale_for):
    deploy(world, check, count=count, least=least, cold_start=cold_start, stale_for=stale_for)
    fail_once(world, lambda answer: "app:v2" in answer)
    result = world.run(*RELEASE)
    assert (result.code, images(world), "out of memory" in result.err) == (3, {"acme/app:v1"}, True)


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 9])
@pytest.mark.parametrize("stale_for", [0, 30])
def test_a_failure_that_names_no_worker_counts_once_the_old_ones_have_gone(world, count, stale_for):
    deploy(world, count=count, cold_start=20, stale_for=stale_for)
    fail_once(world, lambda answer: "app:v2" in answer, is_anonymous=True)
    assert (world.run(*RELEASE).code, images(world)) == (3, {"acme/app:v1"})


@BOTH
def test_a_failure_counts_although_runpod_has_already_removed_the_new_worker(world, check):
    deploy(world, check, count=1, stale_for=30)
    failed = fail_once(world, lambda answer: "app:v2" in answer)
    rewrite(world, WORKERS, lambda body: body.update(workers=[w for w in body["workers"] if w["id"] not in failed]))
    assert (world.run(*RELEASE).code, images(world)) == (3, {"acme/app:v1"})


@BOTH
@pytest.mark.parametrize("count", [1, 9])
@pytest.mark.sampled(2)
def test_failures_of_old_workers_do_not_fail_a_good_release(world, check, count):
    deploy(world, check, count=count, stale_for=30)
    failed = fail_once(world, lambda answer: "app:v1" in answer, times=1000)
    world.ok(*RELEASE)
    assert (len(set(failed)), images(world)) == (count, {"acme/app:v2"})


@pytest.mark.parametrize("count", [1, 9])
def test_the_first_failure_of_a_worker_that_moved_to_the_new_release_counts(world, count):
    deploy(world, "check.input.n = 1", count=count, stale_for=30)
    failed = []

    def one_name(request, forward):
        body = json.loads(forward().read())
        if "app:v2" in str(body) and not failed:
            failed.append(body := {"id": body["id"], "status": "FAILED", "error": "out of memory"})
        return httpx.Response(200, json=body | {"workerId": "same"})

    world.on("GET", "/jobs/.*/status/.*", one_name, times=None)
    rewrite(
        world, WORKERS, lambda body: body.update(workers=[w | {"id": "same"} for w in body["workers"] if w["image"]])
    )
    assert (world.run(*RELEASE).code, images(world)) == (3, {"acme/app:v1"})


@pytest.mark.slow
def test_a_rotation_that_rolls_fifty_checked_endpoints_lists_their_workers_as_seldom_as_a_release(world):
    world.env(TOKEN="first-value")
    deploy(world, 'check.input.n = 1\nenv.T = "${secret.t.ref}"\n[secret.t]\nvalue = "${env.TOKEN}"', stale_for=60)
    world.env(TOKEN="second-value")
    world.ok("apply", "--yes")
    assert 50 <= sum(sent.path.endswith("/workers") for sent in world.requests) <= 150


def test_a_listing_that_calls_an_old_version_current_passes_no_old_worker(world):
    deploy(world, "check.input.n = 1", count=1, least=1, stale_for=10_000)
    rewrite(world, WORKERS, lambda body: [worker.update(isStale=False) for worker in body["workers"]])
    assert (world.run("apply", "--yes", "--var", "tag=broken").code, images(world)) == (3, {"acme/app:v1"})


@pytest.mark.slow
def test_an_old_worker_that_a_check_has_woken_is_left_alone_until_it_stops(world):
    deploy(world, count=9, stale_for=200)
    rewrite(world, WORKERS, lambda body: [w.update(uptimeSeconds=None) for w in body["workers"] if w["isStale"]])
    world.ok(*RELEASE)
    assert sum(sent.path.endswith("/run") for sent in world.requests) <= 9 * 16


def meanwhile(world, change):
    """Someone else writes to every endpoint but the first, while that one is being updated."""

    def handler(request, forward):
        for endpoint in world.all("endpoint"):
            if not request.url.path.endswith(endpoint["id"]):
                world.console("PATCH", f"{LISTING}/{endpoint['id']}", change)
        return forward()

    world.on("PATCH", ONE, handler)


@pytest.mark.slow
@pytest.mark.parametrize("listing", ["current", "lagging", "failing"])
def test_a_change_since_the_plan_is_not_overwritten_when_reads_are_shared(world, listing):
    deploy(world, count=31, is_warm=False)
    before = world.console("GET", LISTING)
    world.on("GET", LISTING, lambda request, forward: forward())
    if listing != "current":
        lagging = lambda request, forward: httpx.Response(200, json=before)  # noqa: E731
        world.on("GET", LISTING, lagging if listing == "lagging" else refuse(403), times=None)
    meanwhile(world, {"image": "acme/app:theirs"})
    result = world.run(*RELEASE)
    assert (result.code, "image was changed by another deploy" in result.err) == (3, True)
    assert sum(endpoint["image"] == "acme/app:theirs" for endpoint in world.all("endpoint")) == 30


@pytest.mark.slow
def test_an_env_key_that_was_added_since_the_plan_survives_when_reads_are_shared(world):
    deploy(world, QUEUE + 'env.TAG = "${var.tag}"', count=31, is_warm=False)
    meanwhile(world, {"env": {"TAG": "v1", "THEIRS": "1"}})
    world.ok(*RELEASE)
    assert sum(endpoint["env"] == {"TAG": "v2", "THEIRS": "1"} for endpoint in world.all("endpoint")) == 30
