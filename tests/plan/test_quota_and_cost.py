import pytest

from tests.support.stacks import ENDPOINT, POD, VOLUME, notes
from tests.support.world import refuse


def endpoint(key, most, more=""):
    return ENDPOINT.replace("api", key) + f"workers.max = {most}\n{more}\n"


def maxima(world):
    return {each["name"].split("-")[1]: each["workers"]["max"] for each in world.all("endpoint")}


def test_the_refusal_shows_its_arithmetic_and_counts_the_whole_account(world):
    world.deploy(endpoint("theirs", 6), "--stage", "dev-x")
    world.write(endpoint("a", 5))
    assert "11 needed and 10 allowed (6 in use + 5 added" in world.refused()


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_workers_move_between_endpoints_at_a_full_quota(world, order):
    giver, taker = order
    world.deploy(endpoint(giver, 7) + endpoint(taker, 3))
    world.deploy(endpoint(taker, 7) + endpoint(giver, 3))
    assert [sent.body["workers"]["max"] for sent in world.writes] == [3, 7]


def test_quota_is_freed_even_by_an_endpoint_that_needs_the_one_that_takes_it(world):
    world.deploy(endpoint("a", 10))
    world.deploy(endpoint("a", 4, 'env.NEXT = "${endpoint.b.url}"') + endpoint("b", 6))
    assert maxima(world) == {"a": 4, "b": 6}


def test_one_endpoint_is_swapped_for_another_at_a_full_quota(world):
    world.deploy(endpoint("old", 10, "workers.min = 1"))
    world.write(endpoint("new", 10))
    assert "scaled to zero" in notes(world)
    world.on("POST", "/v2/serverless", refuse(400))
    assert world.run("apply", "--yes").code == 3
    assert (world.one("endpoint")["workers"]["min"], maxima(world)) == (1, {"old": 10})
    world.apply()
    assert [sent.method for sent in world.writes] == ["PATCH", "POST", "DELETE"]
    assert maxima(world) == {"new": 10}


def test_nothing_is_scaled_to_zero_while_there_is_room(world):
    world.deploy(endpoint("old", 5))
    world.deploy(endpoint("new", 5))
    assert [sent.method for sent in world.writes] == ["POST", "DELETE"]


def test_a_replacement_that_does_not_fit_offers_delete_first(world):
    world.deploy(endpoint("a", 6))
    world.write(endpoint("a", 6, 'type = "load-balancer"'))
    assert "Set `delete_first = true` on endpoint.a" in world.refused()
    world.write(endpoint("a", 6, 'type = "load-balancer"\ndelete_first = true'))
    assert world.changes()["endpoint.a"]["effects"] == ["new-url", "one-way"]
    assert "cannot be undone" in world.apply().out
    assert [sent.method for sent in world.writes] == ["DELETE", "POST"]


def price(world, name, market):
    return next(gpu["price"][market] for gpu in world.sandbox.catalog.gpus if gpu["name"] == name)


def cost(world):
    return world.ok("plan", "--json").json()["cost"]


def test_cost_is_before_after_and_difference_at_catalog_prices(world):
    worker, pod = price(world, "RTX 4090", "serverless"), price(world, "RTX 4090", "secure")
    world.deploy(endpoint("a", 2, "gpu_count = 2") + VOLUME)
    world.write(endpoint("a", 4, "gpu_count = 2\nworkers.min = 1") + VOLUME.replace("20", "2000") + POD)
    assert cost(world) == {
        "currency": "USD",
        "complete": True,
        "hourly_min": pytest.approx({"before": 0, "after": 2 * worker + pod, "difference": 2 * worker + pod}),
        "hourly_max": pytest.approx({"before": 4 * worker, "after": 8 * worker + pod, "difference": 4 * worker + pod}),
        "monthly_storage": pytest.approx({"before": 1.4, "after": 122, "difference": 120.6}),
    }
    assert "storage per month (an estimate)" in world.ok("plan").out


def test_a_replacement_is_counted_once_and_a_stopped_pod_costs_nothing_by_the_hour(world):
    world.deploy(POD)
    world.edit("RTX 4090", "A40")
    assert cost(world)["hourly_min"]["after"] == price(world, "A40", "secure")
    world.write(POD + "running = false")
    assert cost(world)["hourly_max"]["after"] == 0


def test_the_cap_refuses_a_plan_above_it_but_never_a_destroy(world):
    world.deploy('[stack]\nname = "app"\nmax_hourly_cost = 3\n' + endpoint("a", 2))
    world.edit("max = 2", "max = 3")
    assert "stack.toml:3: the stack could cost $4.02 an hour" in world.refused()
    world.ok("destroy", "--yes")


def test_catalog_lists_prices_and_stock(world):
    world.settings.out_of_stock = {"NVIDIA L40S"}
    listed = world.ok("catalog", "--json").json()
    l40s = next(gpu for gpu in listed["gpus"] if gpu["name"] == "L40S")
    assert (l40s["stock"]["pod"], l40s["prices"]["secure"]) == ("NONE", price(world, "L40S", "secure"))
    assert all(word in world.ok("catalog").out for word in ("ADA_48_PRO", "cpu5c", "EU-RO-1"))
