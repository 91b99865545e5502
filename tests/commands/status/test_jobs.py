"""Recent jobs in `status`."""

import pytest

from tests.support.traffic import Skewed, release, serving
from tests.support.world import refuse


def row(world):
    return world.ok("status", "--json").json()["resources"][0]


@pytest.mark.parametrize("skew", [0, -7200, 7200, 100 * 86400])
def test_it_counts_the_last_quarter_of_an_hour_by_runpods_clock(world, skew):
    world.sandbox.clock = Skewed(world.clock, skew)
    serving(world, "v1-flaky", seconds=3000, traffic=6)
    shown = row(world)
    assert 56 <= shown["jobs"]["done"] <= 64 and 28 <= shown["jobs"]["failed"] <= 32
    assert (shown["jobs"]["waiting"], shown["health"]) == (0, "ready")


def test_the_table_shows_done_failed_and_waiting(world):
    serving(world, "v1-flaky", traffic=60, traffic_job_time=30)
    jobs = row(world)["jobs"]
    assert jobs["waiting"] > 200 and jobs["running"] == 3
    assert f"{jobs['done']} done, {jobs['failed']} failed, 2" in world.ok("status").out


@pytest.mark.slow
def test_an_endpoint_whose_jobs_mostly_fail_is_unhealthy_until_it_is_fixed(world):
    serving(world, "v1-broken", seconds=900)
    assert (row(world)["health"], row(world)["detail"]) == ("unhealthy", "jobs-failing")
    assert "jobs failed." in world.ok("status", "--detailed-exitcode").out
    release(world, "v2", watch=None)
    world.clock.sleep(150)
    assert row(world)["health"] == "ready" and row(world)["jobs"]["failed"] > row(world)["jobs"]["done"]


@pytest.mark.slow
def test_one_failed_job_is_shown_and_is_no_alarm(world):
    serving(world, "v1", traffic=0)
    world.run("invoke", "api", "--input", '{"fail": "bad input"}')
    world.clock.sleep(60)
    assert (row(world)["health"], row(world)["jobs"]["failed"]) == ("ready", 1)


@pytest.mark.parametrize(("path", "unknown"), [(".*/metrics/requests", "failed"), (".*/health", "waiting")])
def test_a_count_that_cannot_be_read_is_not_zero(world, path, unknown):
    serving(world, "v1")
    world.on("GET", path, refuse(403), times=None)
    assert row(world)["jobs"][unknown] is None
    text = world.ok("status").out
    assert f"? {unknown}" in text and "Couldn't count its" in text


def test_a_load_balancer_has_no_jobs(world):
    serving(world, "v1", 'type = "load-balancer"')
    assert row(world)["jobs"] is None and not any("metrics" in sent.path for sent in world.requests)
