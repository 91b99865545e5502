"""Drift alone never costs a pod its data, and every loss is shown."""

import json
import shlex

import pytest

from tests.apply.faults import kill_before_effect
from tests.apply.rig import KILLED, Rig
from tests.support.stacks import ENDPOINT, POD, VOLUME, fields, rewriting

CLUSTER = '[cluster.big]\nimage = "acme/train:1"\ntype = "training"\ngpu = "H200"\ngpu_count = 8\npods = 2\n'


def left_alone(world, *arguments):
    return {each["address"]: each for each in world.ok("plan", "--json", *arguments).json()["left_alone"]}


def pod_writes(world):
    return [sent.body for sent in world.writes if "/pods" in sent.path]


def follow(world, left):
    world.ok(*shlex.split(left["repair"])[1:], "--yes")
    assert world.run("plan", "--detailed-exitcode").code == 0


def act(world, action):
    world.console("POST", f"/v2/pods/{world.one('pod')['id']}/action", {"action": action})
    world.clock.sleep(60)


def test_a_pod_that_was_opened_and_locked_in_the_console_is_left_alone(world):
    world.deploy(ENDPOINT + POD)
    world.edit_live("pod.box", ports=["8888/http"], locked=True)
    world.write(ENDPOINT.replace("v1", "v2") + POD)
    assert "Drift is left alone in pod.box." in world.apply().out
    assert (pod_writes(world), world.one("endpoint")["image"]) == ([], "acme/app:v2")
    left = left_alone(world)["pod.box"]
    assert fields(left) == {"ports": (["8888/http"], None, "drift"), "locked": (True, False, "drift")}
    assert "--allow-delete pod.box" in world.refused("apply", "--yes", "--target", "pod.box")
    follow(world, left)
    assert (world.one("pod")["ports"], world.one("pod")["locked"]) == ([], False)


def test_every_view_and_gate_sees_it_and_an_apply_neither_asks_nor_records(world):
    world.deploy(POD)
    world.edit_live("pod.box", image="acme/app:hotfix")
    for view in ((), ("--markdown",), ("--json",)):
        result = world.run("plan", "--detailed-exitcode", *view)
        assert result.code == 2
        assert all(word in result.out for word in ("left alone", "acme/app:hotfix", "rpctl apply --target pod.box"))
    assert "drift: image" in world.refused("apply", "--yes", "--fail-on-drift")
    before = world.state_path().read_bytes()
    assert "up to date" not in world.ok("apply").out
    assert (world.writes, world.state_path().read_bytes()) == ([], before)
    world.ok("pull", "--yes")
    assert world.run("plan", "--detailed-exitcode").code == 0


def test_a_harmless_edit_goes_ahead_beside_the_drift_which_stays_drift(world):
    world.deploy(POD + 'env.A = "1"\n')
    world.edit_live("pod.box", env={"A": "2"})
    world.write(POD + 'env.A = "1"\nname = "renamed"\n')
    world.ok("plan", "--out", "plan.json")
    world.ok("apply", "plan.json")
    assert pod_writes(world) == [{"name": "renamed"}]
    assert [each["cause"] for each in left_alone(world)["pod.box"]["fields"]] == ["drift"]


def test_an_edit_that_restarts_it_anyway_repairs_the_drift_too(world):
    world.deploy(POD)
    world.edit_live("pod.box", ports=["8888/http"])
    world.deploy(POD.replace("v1", "v2"))
    assert (pod_writes(world), left_alone(world)) == ([{"image": "acme/app:v2", "ports": []}], {})


@pytest.mark.parametrize("target", ["endpoint.api", "module.m"])
def test_a_target_that_only_reaches_the_pod_does_not_name_it(world, target):
    world.write(POD + ENDPOINT + 'depends_on = ["pod.box"]\n', "part.toml")
    world.deploy('[module.m]\nsource = "part.toml"\n')
    world.edit_live("module.m.pod.box", ports=["8888/http"])
    world.ok("apply", "--yes", "--target", target if target == "module.m" else f"module.m.{target}")
    assert world.writes == []
    follow(world, left_alone(world)["module.m.pod.box"])


def test_a_pod_that_was_started_in_the_console_is_not_stopped(world):
    world.deploy(POD + "running = false\n")
    act(world, "start")
    world.ok("apply", "--yes")
    assert world.writes == []
    left = left_alone(world)["pod.box"]
    assert "would stop it" in left["reason"]
    follow(world, left)
    assert world.one("pod")["status"] == "EXITED"


def test_a_stopped_pod_has_nothing_to_lose_so_it_is_repaired_and_started(world):
    world.deploy(POD + "running = true\n")
    world.edit_live("pod.box", ports=["8888/http"])
    act(world, "stop")
    assert world.changes()["pod.box"]["effects"] == []
    world.apply()
    assert (world.one("pod")["status"], world.one("pod")["ports"]) == ("RUNNING", [])


def test_drift_that_needs_a_new_pod_stays_even_when_an_edit_restarts_it(world):
    world.deploy(POD + "persistent_disk.size = 20\n")
    world.on("GET|PATCH", "/v2/pods(/[^/]+)?", rewriting(lambda pod: pod.update(cloud="COMMUNITY")), times=None)
    world.edit("v1", "v2")
    assert world.changes()["pod.box"]["action"] == "update"
    left = left_alone(world)["pod.box"]
    assert (list(fields(left)), left["repair"]) == (["cloud"], "rpctl apply --target pod.box --allow-delete pod.box")
    assert world.changes(*shlex.split(left["repair"])[2:])["pod.box"]["action"] == "replace"


def test_a_cluster_that_was_resized_is_not_replaced(world):
    world.deploy(CLUSTER)
    world.on("GET", "/v2/clusters.*", rewriting(lambda cluster: cluster["compute"].update(podCount=3)), times=None)
    assert (world.changes(), list(left_alone(world))) == ({}, ["cluster.big"])


@pytest.mark.sampled(1)
@pytest.mark.parametrize("edit", ['env.A = "1"', "running = false", "gpu_count = 2"])
def test_only_allow_delete_lifts_a_lock_that_the_stack_did_not_set(world, edit):
    world.deploy(POD)
    world.edit_live("pod.box", locked=True)
    world.ok("apply", "--yes", "--target", "pod.box")
    assert world.writes == []
    world.write(POD + edit)
    assert "--allow-delete pod.box" in world.refused()
    world.apply("--allow-delete", "pod.box")
    assert not world.one("pod")["locked"]


def test_the_stacks_own_lock_is_lifted_by_an_edit(world):
    world.deploy(POD + "locked = true\n")
    world.deploy(POD + "running = false\n")
    assert world.one("pod")["status"] == "EXITED"


def test_making_anew_what_a_pod_refers_to_does_not_restart_it(world):
    world.deploy(ENDPOINT + POD + 'env.API = "${endpoint.api.url}/run"\n')
    world.console("DELETE", f"/v2/serverless/{world.one('endpoint')['id']}")
    world.edit("/run", "/runsync")
    assert "loses-data" in world.changes()["pod.box"]["effects"]
    world.edit("/runsync", "/run")
    world.apply()
    assert pod_writes(world) == []
    follow(world, left_alone(world)["pod.box"])
    assert world.one("endpoint")["id"] in world.one("pod")["env"]["API"]


def test_a_rollback_leaves_the_drift_alone_too(world):
    world.deploy(ENDPOINT + POD)
    world.deploy(ENDPOINT.replace("v1", "v2") + POD)
    world.edit_live("pod.box", ports=["8888/http"])
    world.ok("rollback", "--yes")
    assert (pod_writes(world), world.one("endpoint")["image"]) == ([], "acme/app:v1")


@pytest.mark.slow
def test_every_end_of_a_running_container_is_marked_and_none_is_protected(world):
    world.deploy(POD + CLUSTER + POD.replace("box", "off") + "running = false\n")
    for edit in ('env.A = "1"', "running = false", "gpu_count = 2"):
        world.write(POD + edit + "\n" + CLUSTER.replace("train:1", "train:2"))
        losing = {address for address, change in world.changes().items() if "loses-data" in change["effects"]}
        assert losing == {"pod.box", "cluster.big"}, edit
    world.write(VOLUME)
    assert json.dumps(world.changes()).count("loses-data") == 2
    world.apply()


def test_a_pod_that_lost_its_gpu_is_not_restarted_in_vain(world):
    world.deploy(POD)
    old = world.one("pod")["id"]
    losing = rewriting(lambda pod: pod["id"] == old and pod["gpu"].update(count=0))
    world.on("GET", "/v2/pods(/[^/]+)?", losing, times=None)
    assert "would replace it" in left_alone(world)["pod.box"]["reason"]
    world.edit("v1", "v2")
    assert "--target" in world.refused()
    world.apply("--target", "pod.box")
    assert world.one("pod")["id"] != old


def test_a_new_pod_that_a_killed_run_left_running_is_still_stopped(tmp_path):
    with Rig(tmp_path) as rig:
        rig.write(POD + "running = false\n")
        rig.at_write(1, kill_before_effect)
        assert rig.run("apply", "--yes") is KILLED
        rig.apply()
        assert rig.one("pod")["status"] == "EXITED"
