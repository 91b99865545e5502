"""Other callers' jobs, and the numbers that show them."""

from tests.support.traffic import serving


def series(world, name, query="interval=1m"):
    return world.sandbox.call("GET", f"/v2/serverless/{world.one('endpoint')['id']}/metrics/{name}?{query}")


def counts(world):
    finished = sum(record["requests"] for record in series(world, "requests").json()["records"])
    return finished, world.console("GET", f"/jobs/{world.one('endpoint')['id']}/health")["jobs"]["completed"]


def test_metrics_and_health_each_have_their_own_lag(world):
    serving(world, "v1", seconds=2000, traffic=0.6, traffic_job_time=50, metrics_lag=1000, health_lag=500)
    assert counts(world) == (10, 15)
    world.settings.metrics_lag = world.settings.health_lag = 0
    assert counts(world) == (20, 20)


def test_a_paused_endpoint_gets_no_jobs(world):
    serving(world, "v1", "workers.max = 0")
    assert counts(world) == (0, 0)


def test_cold_starts_and_workers(world):
    serving(world, "v1", "workers.max = 1", traffic=1, cold_start=20, traffic_job_time=0)
    starts = series(world, "cold-starts", "interval=1d").json()["records"]
    assert sum(each["count"] for each in starts) == 1 and starts[0]["durationMs"]["max"] == 10_000
    assert series(world, "workers").json()["records"][-1]["idle"] == 1


def test_a_cursor_keeps_its_window(world):
    serving(world, "v1")
    first = series(world, "requests", "interval=1m&limit=2").json()
    cursor = f"cursor={first['pagination']['nextCursor']}"
    world.clock.sleep(600)
    rest = series(world, "requests", cursor).json()
    assert (rest["endTime"], rest["interval"]) == (first["endTime"], "1m")
    assert first["records"][-1]["time"] < rest["records"][0]["time"] and not rest["pagination"]["hasNextPage"]
    for query in (f"{cursor}&interval=1h", "cursor=1", "cursor=1_nan_2_1m", "interval=2m"):
        assert series(world, "requests", query).status_code == 422
