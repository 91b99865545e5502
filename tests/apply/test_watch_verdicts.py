"""What a watch makes of real jobs: it rolls back a bad release, and never a good one."""

import random

import httpx
import pytest

from tests.support.traffic import CHECK, Skewed, release, serving, stack, tag_of
from tests.support.world import refuse

METRICS, HEALTH, WORKERS = r".*/metrics/requests", r"/jobs/\w+/health", r".*/workers"


def in_random_conditions(world, seed, tag):
    chance = random.Random(seed)
    world.sandbox.clock = Skewed(world.clock, chance.choice([0, 0, -45, 400, -7200, 200 * 86400]))
    world.clock.ahead += chance.choice([0, 0.5, 59, chance.uniform(0, 60)]) - world.sandbox.clock.now() % 60
    settings = {
        "traffic": chance.choice([6, 20, 90]),
        "traffic_job_time": chance.choice([0.3, 2, 12]),
        "metrics_lag": chance.choice([0, 40, 75, 150]),
        "health_lag": chance.choice([0, 20, 60]),
        "stale_for": chance.choice([0, 5, 100, 420]),
        "cold_start": chance.choice([2, 70, 330]),
    }
    serving(world, tag, seconds=chance.choice([0, 420]), **settings)
    return [CHECK] if tag == "v1" and chance.random() < 0.5 else []


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(9))
def test_a_bad_release_is_rolled_back(world, seed):
    lines = in_random_conditions(world, seed, "v1")
    result, _ = release(world, f"v2-{('flaky', 'hangs', 'idles')[seed % 3]}", *lines)
    assert (result.code, tag_of(world)) == (3, "v1"), result.text
    assert "Couldn't verify endpoint.api: its watch failed" in result.err


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(104, 114))
def test_the_fix_for_a_failing_endpoint_is_kept(world, seed):
    in_random_conditions(world, seed, f"v1-{('broken', 'flaky', 'hangs', 'crash')[seed % 4]}")
    result, seconds = release(world, "v2")
    assert (result.code, tag_of(world)) == (0, "v2"), result.text
    assert "endpoint.api: 0 of " in result.err and seconds >= 600


@pytest.mark.slow
def test_failures_end_the_watch_early(world):
    serving(world, "v1")
    result, seconds = release(world, "v2-broken", watch='"1h"')
    assert result.code == 3 and seconds < 240
    assert "jobs failed (100%), and `max_failed` allows 5%" in result.err


@pytest.mark.slow
@pytest.mark.parametrize(("share", "code"), [(0.2, 3), (0.4, 0)])
def test_the_allowed_share_can_be_set(world, share, code):
    serving(world, "v1")
    assert release(world, "v2-flaky", watch=f'{{ time = "3m", max_failed = {share} }}')[0].code == code


def test_a_short_watch_waits_for_the_numbers_and_no_longer(world):
    serving(world, "v1", seconds=60, traffic=120, traffic_job_time=0.2)
    for tag, code in ("v2-broken", 3), ("v3", 0):
        result, seconds = release(world, tag, watch='"10s"')
        assert result.code == code and 40 < seconds < 130


def test_metrics_that_come_in_pages_are_read_to_the_end(world):
    def in_pages(request, forward):
        return forward(httpx.Request("GET", request.url.copy_set_param("limit", 2), headers=request.headers))

    serving(world, "v1")
    world.on("GET", METRICS, in_pages, times=None)
    assert release(world, "v2-broken")[0].code == 3


def test_a_short_watch_outlasts_metrics_that_are_unusually_late(world):
    serving(world, "v1", metrics_lag=200)
    assert release(world, "v2-broken", watch='"10s"')[0].code == 3


@pytest.mark.slow
def test_a_job_that_its_caller_lets_run_beyond_the_timeout_is_no_hang(world):
    jobs = {"completed": 0, "failed": 0, "inQueue": 0, "inProgress": 1}
    workers = [{"id": "w", "status": "RUNNING", "isStale": False, "gpuCount": 1}]
    serving(world, "v1", traffic=0)
    world.on("GET", HEALTH, lambda request, forward: httpx.Response(200, json={"jobs": jobs}), times=None)
    world.on("GET", WORKERS, lambda request, forward: httpx.Response(200, json={"workers": workers}), times=None)
    result, _ = release(world, "v2", flags=["--wait-timeout", "1m"])
    assert result.code == 0 and "None of its jobs has finished yet" in result.err


def test_failures_in_the_minute_of_the_release_are_named_and_do_not_count(world):
    serving(world, "v1", "workers.min = 1", traffic=0)
    world.clock.ahead += 60 - world.clock.now() % 60
    for _ in range(30):
        world.console("POST", f"/jobs/{world.one('endpoint')['id']}/run", {"input": {"fail": "the old bug"}})
    result, _ = release(world, "v2", "workers.min = 1", watch='"1m"')
    assert result.code == 0 and "30 of 30 jobs failed around the release" in result.err


@pytest.mark.slow
def test_a_handful_of_jobs_proves_nothing(world):
    serving(world, "v1", traffic=0.5)
    result, _ = release(world, "v2-broken")
    assert result.code == 0 and "too few to judge" in result.err


@pytest.mark.slow
def test_no_traffic_passes_with_a_note_and_the_check_is_no_traffic(world):
    world.write(stack("v1", CHECK))
    assert "no traffic in 10m" in world.apply().err
    world.clock.ahead += 105 - world.clock.now() % 60
    result, seconds = release(world, "v2", CHECK)
    assert result.code == 0 and "no traffic in 10m" in result.err and 600 <= seconds < 720


@pytest.mark.slow
def test_an_idle_old_worker_does_not_hold_up_a_silent_endpoint(world):
    serving(world, "v1", "workers.min = 1", traffic=0, stale_for=86400)
    result, seconds = release(world, "v2", "workers.min = 1", watch='"5s"')
    assert result.code == 0 and seconds < 80


def test_a_new_endpoint_is_watched_and_removed(world):
    world.settings.traffic = 20
    assert release(world, "v1-flaky")[0].code == 3
    assert world.all("endpoint") == []


@pytest.mark.parametrize(("traffic", "lines"), [(20, []), (0, ["workers.min = 1"])])
def test_workers_that_crash_never_pass(world, traffic, lines):
    serving(world, "v1", *lines, traffic=traffic)
    result, _ = release(world, "v2-crash", *lines, watch='"10s"')
    assert (result.code, tag_of(world)) == (3, "v1")
    assert "keep restarting" in result.err and "exec format error" in result.err


@pytest.mark.slow
def test_one_bad_host_is_no_crash(world):
    def with_bad_host(request, forward):
        listed = forward().json()
        bad = {"id": "bad", "status": "UNHEALTHY", "isStale": False, "gpuCount": 1}
        return httpx.Response(200, json=listed | {"workers": [*listed["workers"], bad]})

    serving(world, "v1", cold_start=200, traffic=6)
    world.on("GET", WORKERS, with_bad_host, times=None)
    result, _ = release(world, "v2", watch='"1m"')
    assert result.code == 0 and "1 of its new workers kept restarting" in result.err


@pytest.mark.slow
@pytest.mark.parametrize("watch", ['"30s"', '"10m"'])
@pytest.mark.parametrize("word", ["hangs", "idles"])
def test_a_hang_never_passes_even_with_one_worker_and_few_jobs(world, word, watch):
    serving(world, "v1", "workers.max = 1", traffic=1)
    result, _ = release(world, f"v2-{word}", "workers.max = 1", watch=watch)
    assert result.code == 3 and "it hangs" in result.err


def test_a_hang_is_told_by_earlier_jobs_when_the_timeout_is_long(world):
    serving(world, "v1", 'job_timeout = "6h"')
    result, seconds = release(world, "v2-hangs", 'job_timeout = "6h"')
    assert result.code == 3 and "it hangs" in result.err and seconds < 900
    assert "apply it once without `watch`" in result.err and "`watch` longer" not in result.err


def test_jobs_may_take_as_long_as_they_did_before(world):
    serving(world, "v1", seconds=700, traffic=2, traffic_job_time=280)
    result, _ = release(world, "v2", watch='"30s"')
    assert result.code == 0 and "too few" in result.err, result.text


def test_a_queue_that_stands_still_for_the_whole_watch_fails_whatever_the_timeout_allows(world):
    timeout = 'job_timeout = "6h"'
    serving(world, "v1", timeout, seconds=0, traffic=4, traffic_job_time=240)
    result, seconds = release(world, "v2", timeout, watch='"30s"')
    assert result.code == 3 and "it hangs" in result.err and "make `watch` longer" in result.err and seconds < 240
    assert release(world, "v2", timeout, watch='"5m"')[0].code == 0


def test_jobs_that_never_get_a_worker_are_no_pass(world):
    serving(world, "v1", traffic=2)
    world.settings.cold_start = 600
    result, _ = release(world, "v2", watch='"1m"', flags=["--wait-timeout", "1m"])
    assert result.code == 3 and "no new worker was ready" in result.err and "--wait-timeout" in result.err
    assert release(world, "v2", watch='"1m"', flags=["--wait-timeout", "1h"])[0].code == 0


@pytest.mark.slow
@pytest.mark.parametrize(("old", "new", "code"), [("v1", "v2-broken", 3), ("v1-broken", "v2", 0), ("v1", "v2", 0)])
def test_with_old_workers_that_never_go_only_a_rise_in_failures_counts(world, old, new, code):
    serving(world, old, "workers.min = 1", stale_for=86400)
    result, _ = release(world, new, "workers.min = 1", watch='"30s"', flags=["--wait-timeout", "1m"])
    assert result.code == code, result.text
    assert code or "The old release may have run them" in result.err


def test_a_backlog_that_expires_in_the_queue_is_not_the_fixs_failure(world):
    def with_expired_jobs(request, forward):
        page = forward().json()
        for record in page["records"][:6]:
            record["failed"] += 30
            record["executionTimeMs"]["min"], record["delayTimeMs"]["max"] = 0, 900_000
        return httpx.Response(200, json=page)

    serving(world, "v1-crash")
    world.on("GET", METRICS, with_expired_jobs, times=None)
    assert release(world, "v2")[0].code == 0


def no_counts(request, forward):
    page = forward().json()
    return httpx.Response(200, json=page | {"records": [{"time": page["endTime"], "requests": 4}]})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "answer", "traffic"),
    [
        (METRICS, refuse(403), 20),
        (METRICS, refuse(503), 0),
        (METRICS, no_counts, 20),
        (METRICS, lambda request, forward: httpx.Response(200, json=forward().json() | {"records": []}), 20),
        (WORKERS, refuse(500), 20),
        (HEALTH, refuse(500), 0),
    ],
)
def test_numbers_that_cannot_be_read_are_no_pass(world, path, answer, traffic):
    serving(world, "v1", traffic=traffic)
    world.on("GET", path, answer, times=None)
    result, _ = release(world, "v2", watch='"1m"')
    assert (result.code, tag_of(world)) == (3, "v1")
    assert "could not be read" in result.err and "--skip-checks" in result.err
    world.apply("--skip-checks")


@pytest.mark.slow
@pytest.mark.parametrize(("path", "times"), [(METRICS, 40), (HEALTH, None)])
def test_an_outage_that_hides_nothing_does_no_harm(world, path, times):
    serving(world, "v1")
    world.on("GET", path, refuse(503), times=times)
    assert release(world, "v2", watch='"2m"')[0].code == 0
