"""`max_hourly_cost` counts what runs only for a while too: canaries and tasks."""

import pytest

from tests.apply.stacks import endpoint, table
from tests.support.world import refuse

GUARDED = {"canary": True, "check__input__say": "hello"}


def capped(cap):
    return table("stack", name="app", max_hourly_cost=cap)


def task(key, **fields):
    return table(f"task.{key}", **{"image": "acme/train:1", "gpu": "A40", "command": "sleep 5"} | fields)


def hourly(world):
    return world.ok("plan", "--json").json()["cost"]["hourly_max"]["after"]


def test_a_task_above_the_cap_is_not_ordered(world):
    world.write(capped(1.5) + task("big", gpu="H200", gpu_count=8) + task("small"))
    assert "stack.toml:3: with task.big at $" in world.refused("run", "task.big")
    world.ok("run", "task.small")


def test_a_task_is_counted_with_what_is_deployed_and_with_the_tasks_that_run(world):
    world.write(table("pod.p", image="a/b:1", gpu="A40"))
    price = hourly(world)
    world.deploy(capped(2.5 * price) + table("pod.p", image="a/b:1", gpu="A40") + task("one") + task("two"))
    world.on("DELETE", "/v2/pods/.*", refuse(403), times=None)
    world.run("run", "task.one")
    assert f"Tasks that run now account for ${price:.2f} (task.one)" in world.refused("run", "task.two")


@pytest.mark.slow
def test_canaries_take_turns_under_the_cap_and_are_refused_above_it(world):
    both = endpoint("a", **GUARDED) + endpoint("b", **GUARDED)
    world.deploy(both)
    price, released = hourly(world) / 2, both.replace("api:1", "api:2")
    world.write(capped(2.5 * price) + released)
    assert "with the canary of endpoint.a" in (said := world.refused()) and "--skip-checks" in said
    world.write(capped(3.5 * price) + released)
    world.apply()
    assert [sent.method for sent in world.writes][:4] == ["POST", "DELETE", "POST", "DELETE"]
    world.write(capped(2.5 * price) + both)
    world.ok("apply", "--yes", "--skip-checks")
