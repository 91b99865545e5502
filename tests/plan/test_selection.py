import pytest

from tests.support.console import actions
from tests.support.every_kind import API, ids

STACK = (
    API
    + """
    global_volume = "data"

    [global_volume.data]
    protect = false

    [pod.worker]
    count = 2
    image = "acme/box:${var.tag}"
    cpu = "cpu5c-2"
"""
)
PODS = {"pod.worker[0]", "pod.worker[1]"}


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("selectors", "chosen"),
    [
        ("--target endpoint.api", {"endpoint.api", "global_volume.data"}),
        ("--target global_volume.data", {"global_volume.data"}),
        ("--target pod.worker", PODS),
        ("--target pod.worker[1] --target global_*", {"pod.worker[1]", "global_volume.data"}),
        ("--exclude global_volume.data", PODS),
        ("--exclude endpoint.api", PODS | {"global_volume.data"}),
        ("--target pod.* --exclude pod.worker[0]", {"pod.worker[1]"}),
    ],
)
def test_only_the_selection_is_applied(world, selectors, chosen):
    world.deploy(STACK, *selectors.split())
    assert set(ids(world)) == chosen
    assert world.ok("history", "--json").json()[-1]["summary"].endswith("(part of the stack)")
    world.apply()


def test_a_selector_that_matches_nothing_is_an_error(world):
    world.write(STACK)
    for flag in ("--target", "--exclude"):
        assert "Did you mean `endpoint.api`" in world.refused("apply", "--yes", flag, "endpoint.apo")


def test_a_removal_outside_the_selection_waits(world):
    world.deploy(STACK)
    world.edit("count = 2", "count = 1")
    assert actions(world, "--target", "endpoint.api", "--var", "tag=v2") == {"endpoint.api": "update"}
    assert actions(world, "--target", "pod.worker") == {"pod.worker[1]": "delete"}


@pytest.mark.parametrize(
    ("selectors", "left"),
    [("--target global_volume.data", PODS), ("--exclude endpoint.api", {"endpoint.api", "global_volume.data"})],
)
def test_destroy_selects_against_the_graph(world, selectors, left):
    world.deploy(STACK)
    world.ok("destroy", "--yes", *selectors.split())
    assert set(ids(world)) == left


@pytest.mark.slow
def test_fail_on_drift_lets_edits_through_and_stops_at_drift(world):
    world.deploy(STACK, "--fail-on-drift")
    world.edit('tag = "v1"', 'tag = "v2"')
    world.apply("--fail-on-drift")
    world.edit_live("endpoint.api", workers={"min": 1})
    world.console("DELETE", f"/v2/pods/{ids(world)['pod.worker[0]']}")
    for command in (["plan", "--out", "plan.json"], ["apply", "--yes"]):
        said = world.refused(*command, "--fail-on-drift")
        assert "endpoint.api: drift: workers.min was changed" in said and "pod.worker[0]: drift: it was deleted" in said
    assert not (world.folder / "plan.json").exists()
    world.ok("apply", "--yes", "--fail-on-drift", "--target", "pod.worker[1]")
