"""Where Runpod's handling of disks, stock and GPUs differs from its specification."""

import copy
import time

import httpx
import pytest

from tests.apply.stacks import APPLY, PODS, pod, table, volume
from tests.support.stacks import fields, notes, rewriting
from tests.support.world import refuse

A40, L4, RTX_3070 = "NVIDIA A40", "NVIDIA L4", "NVIDIA GeForce RTX 3070"
EITHER = pod(gpu=["A40", "L4"])
CLUSTER = table("cluster.train", image="acme/box:1", gpu=["A40", "L4"], type="ray", pods=2)


def cpu_pod(cpu="cpu3c-2", **fields):
    return table("pod.box", image="acme/box:1", cpu=cpu, **fields)


def act(world, action):
    return world.sandbox.call("POST", f"/v2/pods/{world.one('pod')['id']}/action", {"action": action})


def give_the_gpu_away(world):
    """The OpenAPI document says that a pod has at least one GPU, so these answers go past the check against it."""
    world.settings.out_of_stock, world.settings.resumes_without_gpu = {A40}, True
    world.on(".*", "/v2/pods.*", lambda request, forward: world.sandbox.handle_request(request), times=None)


@pytest.mark.parametrize("stack", [pod(), cpu_pod(), CLUSTER], ids=["gpu", "cpu", "cluster"])
def test_a_create_with_no_disk_sends_twenty_gigabytes(world, stack):
    world.deploy(stack)
    assert [sent.body["disk"] for sent in world.writes] == [20]


def test_the_default_disk_is_never_drift_and_never_sent_again(world):
    world.deploy(pod())
    world.edit_live("pod.box", disk=10)
    assert world.changes() == {}
    world.deploy(pod(image="acme/box:2"))
    assert [sent.body for sent in world.writes] == [{"image": "acme/box:2"}]


@pytest.mark.parametrize(("cpu", "most"), [("cpu3c-2", 20), ("cpu3g-4", 40), ("cpu5c-2", 30)])
def test_a_disk_over_the_cap_of_a_cpu_pod_is_refused_by_the_plan(world, cpu, most):
    world.write(cpu_pod(cpu, disk=most + 1))
    assert f"at most {most} GB of disk, not {most + 1}" in world.refused("plan")
    world.deploy(cpu_pod(cpu, disk=most))
    world.write(cpu_pod(cpu, disk=most + 1))
    assert "at most" in world.refused()


def test_one_cpu_size_that_can_have_the_disk_is_enough(world):
    world.deploy(cpu_pod(["cpu3c-2", "cpu3c-4"], disk=40))
    assert world.one("pod")["cpu"]["vcpuCount"] == 4


def test_the_disk_cap_does_not_block_a_pod_that_already_has_more(world):
    world.deploy(cpu_pod(disk=20))
    world.on(".*", "/v2/pods.*", rewriting(lambda pod: pod.update(disk=50)), times=None)
    world.deploy(cpu_pod(disk=50, name="other"))
    assert [sent.body for sent in world.writes] == [{"name": "other"}]


@pytest.mark.sampled(2)
@pytest.mark.parametrize("stack", [EITHER, CLUSTER], ids=["pod", "cluster"])
@pytest.mark.parametrize(
    ("status", "detail"),
    [
        (400, "Something nobody has seen before"),
        (403, "Forbidden"),
        (500, "There are no instances currently available"),
        (500, "could not find any pods with required specifications"),
    ],
)
def test_no_stock_in_any_words_tries_the_next_gpu(world, stack, status, detail):
    world.on("POST", "/v2/(pods|clusters)", refuse(status, detail))
    world.deploy(stack)
    assert [L4 in str(sent.body) for sent in world.writes] == [False, True]


@pytest.mark.parametrize(
    ("status", "detail", "remedy"),
    [(400, "ports: 70000 is not a port", "Fix what Runpod names"), (403, "no pods:write", "Grant it the permission")],
)
def test_a_refusal_of_every_gpu_is_not_called_out_of_stock(world, status, detail, remedy):
    world.on("POST", PODS, refuse(status, detail), times=None)
    world.write(EITHER)
    result = world.run(*APPLY)
    assert (result.code, result.err.count(detail) > 0, remedy in result.err) == (3, True, True)
    assert "out of stock" not in result.err


def test_a_real_error_is_not_hidden_by_a_later_lack_of_stock(world):
    world.settings.out_of_stock = {L4}
    world.on("POST", PODS, refuse(400, "the image is not allowed"))
    world.write(EITHER)
    assert "the image is not allowed. The other choices are out of stock" in world.run(*APPLY).err


def test_a_pod_that_resumed_without_its_gpu_shows_as_drift(world):
    world.deploy(pod())
    act(world, "stop")
    assert world.changes() == {}
    give_the_gpu_away(world)
    act(world, "start")
    assert fields(world.changes("--target", "pod.box")["pod.box"]) == {"gpu_count": (0, 1, "drift")}


def test_a_start_that_gets_no_gpu_fails_and_is_stopped_again(world):
    world.deploy(pod(running=False))
    give_the_gpu_away(world)
    world.write(pod(running=True))
    result = world.run(*APPLY)
    assert (result.code, "started with no GPU" in result.err) == (3, True)
    assert world.one("pod")["status"] == "EXITED"


def test_a_locked_pod_is_recognised_whatever_the_refusal_says(world):
    world.deploy(pod(locked=True))
    world.on("DELETE", ".*", refuse(400, "Bad Request"))
    world.ok("destroy", "--yes")
    assert world.all("pod") == []


def test_a_pod_that_is_not_locked_is_not_locked_by_a_refused_delete(world):
    world.deploy(pod())
    world.on("DELETE", ".*", refuse(400, "the database is locked"), times=None)
    assert world.run("destroy", "--yes").code == 5
    assert {sent.method for sent in world.writes} == {"DELETE"}


def test_a_community_pod_has_no_data_centre_and_shows_no_drift(world):
    world.deploy(pod(cloud="community", data_centers=["EU-RO-1"]))
    assert world.one("pod")["dataCenterId"] is None


def test_at_most_two_pods_are_created_at_once(world):
    in_flight, counts = [], []

    def slowly(request, forward):
        in_flight.append(request)
        counts.append(len(in_flight))
        time.sleep(0.02)
        response = forward()
        in_flight.remove(request)
        return response

    world.on("POST", PODS, slowly, times=None)
    world.deploy(pod(count=8))
    assert (len(counts), max(counts) <= 2) == (8, True)


def test_a_community_pod_goes_by_the_stock_of_the_community_cloud(world):
    world.write(pod(cloud="community", gpu="RTX 3070"))
    assert "stock" not in notes(world)
    world.settings.out_of_stock = {f"{RTX_3070}@COMMUNITY"}
    assert "RTX 3070 is out of stock" in notes(world)
    world.settings.out_of_stock = set()
    world.deploy(pod(cloud="community", gpu="any"))
    assert [sent.body["gpu"]["id"] for sent in world.writes] == [RTX_3070]


def test_the_plan_says_what_starts_a_pod_that_a_refused_restart_left_stopped(world):
    world.deploy(pod())
    world.settings.out_of_stock = {A40}
    assert act(world, "restart").status_code == 400
    assert "starts it only if the stack sets `running = true`" in notes(world)
    world.settings.out_of_stock = set()
    world.deploy(pod(running=True))
    assert (world.one("pod")["status"], notes(world)) == ("RUNNING", "")


def test_global_networking_can_be_changed_on_a_running_pod(world):
    world.deploy(pod())
    world.deploy(pod(global_networking=True))
    assert world.one("pod")["globalNetworking"] == {"enabled": False}
    act(world, "restart")
    assert (world.one("pod")["globalNetworking"]["enabled"], world.changes()) == (True, {})


def test_the_catalog_shows_the_stock_of_each_cloud(world):
    world.settings.out_of_stock = {f"{A40}@COMMUNITY"}
    gpus = {gpu["id"]: gpu for gpu in world.ok("catalog", "gpus", "--json").json()["gpus"]}
    assert (gpus[A40]["stock"]["pod"], gpus[A40]["community_stock"]) == ("HIGH", "NONE")
    (row,) = (line for line in world.ok("catalog", "gpus").out.splitlines() if line.startswith("RTX 3070"))
    assert row.split()[2:] == ["-", "8", "-", "0.13", "-", "-", "high", "-"]


def test_stock_in_one_data_centre_counts_although_the_overall_level_is_none(world):
    world.on("GET", "/v2/catalog/gpus", rewriting(lambda gpu: gpu.update(availability="NONE")), times=None)
    world.write(pod())
    assert "stock" not in notes(world)


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("typed", "suggested"),
    [
        ("A100 80GB", "`A100 PCIe` or `A100 SXM`?"),
        ("a100", "`A100 PCIe` or `A100 SXM`?"),
        ("H100 94 GB", "`H100 NVL`?"),
        ("2xA40", "`A40`? The number of GPUs goes in `gpu_count`."),
        ("A40:2", "`A40`? The number of GPUs goes in `gpu_count`."),
        ("4090", "`RTX 4090`?"),
        ("RTX 409", "`RTX 4090`?"),
    ],
)
def test_an_unknown_gpu_is_answered_with_the_cards_of_its_model(world, typed, suggested):
    world.write(pod(gpu=typed))
    assert f"Did you mean {suggested}" in world.refused("plan")


def mistyped(value, wrong):
    """Copies of the value, each with one part at any depth replaced."""
    yield wrong
    for key in value if isinstance(value, dict) else range(len(value))[:1] if isinstance(value, list) else ():
        for part in mistyped(value[key], wrong):
            changed = copy.copy(value)
            changed[key] = part
            yield changed


@pytest.mark.slow
@pytest.mark.parametrize("wrong", [True, [{"a": []}]], ids=str)
@pytest.mark.parametrize(
    ("path", "key", "id"),
    [("gpus", "gpus", A40), ("cpus", "cpus", "cpu3c"), ("datacenters", "dataCenters", "EU-RO-1")],
)
def test_a_catalog_field_of_the_wrong_type_never_stops_a_plan(world, path, key, id, wrong):
    query = "" if key == "dataCenters" else "?include=AVAILABILITY&product=POD"
    entry = world.console("GET", f"/v2/catalog/{path}/{id}{query}")
    answers = [{key: [each | {"id": id}, wrong, {"id": wrong}]} for each in list(mistyped(entry, wrong))[1:]]
    answers.append({key: wrong})
    world.write(volume() + cpu_pod() + pod("big", gpu=A40, gpu_count=2, global_networking=True, volumes__data="/a"))
    for answer in answers:
        world.heal()
        world.on("GET", f"/v2/catalog/{path}", lambda *_, answer=answer: httpx.Response(200, json=answer), times=None)
        assert len(world.changes()) == 3, answer
        world.ok("catalog")


def test_taking_back_global_networking_before_a_restart_shows_what_changes(world):
    world.deploy(pod())
    world.deploy(pod(global_networking=True))
    world.write(pod())
    assert "true -> false" in world.ok("plan").out
