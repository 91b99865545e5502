"""`status` tells a pod that pulls, restarts or is stopped from one that works."""

import pytest

from tests.apply.stacks import APPLY, POD, pod, table
from tests.support.world import refuse


def health(world):
    (row,) = world.ok("status", "--json").json()["resources"]
    return row["health"], row["detail"]


@pytest.mark.sampled(2)
@pytest.mark.parametrize("seconds", [20, 40, 4000])
@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("box", ("running", None)),
        ("stuck", ("starting", "pulling")),
        ("crash", ("error", "restarting")),
        ("exits", ("error", "restarting")),
        ("unpullable", ("stopped", None)),
        ("fatal", ("error", None)),
    ],
)
def test_status_tells_pulling_restarting_and_stopped_pods_from_working_ones(world, word, expected, seconds):
    world.deploy(pod())
    world.edit_live("pod.box", image=f"acme/{word}:2")
    world.clock.sleep(seconds)
    assert health(world) == expected


@pytest.mark.slow
def test_a_pod_with_zero_uptime_is_running(world):
    world.settings.zero_uptime = True
    world.deploy(pod())
    assert health(world) == ("running", None)
    world.on("GET", POD + "/logs", refuse(403), times=None)
    assert health(world) == ("running", None)


def test_a_pod_that_has_been_up_for_long_costs_no_log_read(world):
    world.deploy(pod())
    world.clock.sleep(60)
    assert health(world) == ("running", None)
    assert not [sent for sent in world.requests if sent.path.endswith("/logs")]


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("word", "expected"),
    [("box", ("running", None)), ("stuck", ("starting", "pulling")), ("crash", ("error", "restarting"))],
)
def test_a_cluster_is_as_healthy_as_its_worst_pod(world, word, expected):
    world.write(table("cluster.train", image=f"acme/{word}:1", gpu="A40", type="ray", pods=2))
    world.run(*APPLY, "--no-rollback", "--wait-timeout", "30s")
    assert health(world) == expected
