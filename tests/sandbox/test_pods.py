import httpx
import pytest

from runpod_iac._sandbox.timing import PodCreates
from tests.sandbox.driver import L4


def read(api, pod):
    return api.get(f"pods/{pod['id']}")


def act(api, pod, action, status=200):
    return api.send("POST", f"pods/{pod['id']}/action", {"action": action}, status)


@pytest.mark.parametrize(
    ("image", "status", "uptime", "starts", "answer"),
    [
        ("app:1", "RUNNING", 37, 1, 200),
        ("broken", "RUNNING", 37, 1, 502),
        ("crash", "RUNNING", 0, 3, 502),
        ("exits", "RUNNING", 3, 3, 502),
        ("stuck", "RUNNING", None, 0, 502),
        ("unpullable", "EXITED", None, 0, 502),
        ("fatal", "ERROR", None, 1, 502),
    ],
)
def test_start_up(api, image, status, uptime, starts, answer):
    def proxy(port):
        return api.http.get(f"https://api.invalid/proxy/{pod['id']}-{port}/x", headers={"Authorization": ""})

    pod = api.create("pods", image=image, ports=["80/http"])
    assert pod["status"] == "PROVISIONING"
    api.wait(1)
    assert (read(api, pod)["status"], read(api, pod)["runtime"], proxy(80).status_code) == ("RUNNING", None, 502)
    api.wait(38)
    now = read(api, pod)
    assert (now["status"], now["runtime"] and now["runtime"]["uptime"]) == (status, uptime)
    assert now["startedAt"] == now["createdAt"]
    assert sum("start container for" in line for line in api.log(f"pods/{pod['id']}/logs")) == starts
    assert (proxy(80).status_code, proxy(81).status_code) == (answer, 404)


def test_a_create_needs_a_disk_or_a_template_and_a_cpu_pod_has_a_cap(api):
    assert "template id or pod configuration" in api.create("pods", 400, disk=None)["detail"]
    api.create("pods", disk=None, templateId=api.create("templates")["id"])
    small = {"gpu": None, "cpu": {"id": "cpu3c", "vcpuCount": 2}}
    assert "less than or equal to 20" in api.create("pods", 400, disk=21, **small)["detail"]
    api.patch("pods", api.create("pods", disk=20, **small), 400, disk=21)


def test_a_third_create_at_once_fails():
    creates, request = PodCreates(), httpx.Request("POST", "https://api.invalid/v2/pods")

    def overlapping(count):
        return creates.admit(request, lambda: overlapping(count - 1)) if count else httpx.Response(201)

    assert [overlapping(count).status_code for count in (2, 3, 2)] == [201, 500, 201]


def test_the_old_runtime_and_address_outlast_a_stop_and_a_start(api):
    pod = api.create("pods", ports=["22/tcp"])
    api.wait(102)
    address = read(api, pod)["ssh"]["direct"]
    assert act(api, pod, "stop")["runtime"]["uptime"] == 100
    act(api, pod, "start")
    api.wait(29)
    assert (read(api, pod)["runtime"]["uptime"], read(api, pod)["ssh"]["direct"]) == (129, address)
    api.wait(1)
    assert read(api, pod)["runtime"]["uptime"] == 28
    assert read(api, pod)["ssh"]["direct"] != address


def test_global_networking_reads_back_after_the_next_start(api):
    pod = api.create("pods")
    api.wait(2)
    assert api.patch("pods", pod, globalNetworking=True)["globalNetworking"] == {"enabled": False}
    assert act(api, pod, "restart")["globalNetworking"]["enabled"] is True


def test_a_refused_restart_leaves_the_pod_stopped(api):
    pod = api.create("pods")
    api.wait(2)
    api.settings.out_of_stock = {L4}
    act(api, pod, "restart", 400)
    assert read(api, pod)["status"] == "EXITED"


def test_a_locked_pod_lists_the_actions_that_it_refuses(api):
    pod = api.create("pods")
    api.wait(2)
    for action in api.patch("pods", pod, locked=True)["actions"]:
        assert act(api, pod, action, 400)["detail"] == "Pod is locked"
    api.delete("pods", pod, 400)
    assert read(api, pod)["actions"] == ["stop", "restart", "terminate"]


def test_injected_env_and_what_listings_leave_out(api):
    api.send("PUT", "account/ssh-keys", {"keys": ["ssh-ed25519 AAAA me"]})
    pod = api.create("pods", startSsh=True, startJupyter=True, ports=["22/tcp"])
    assert pod["env"]["PUBLIC_KEY"] == "ssh-ed25519 AAAA me" and pod["env"]["JUPYTER_PASSWORD"]
    api.wait(2)
    (listed,) = api.get("pods")["pods"]
    assert read(api, pod)["ssh"]["direct"] and not listed["ssh"]["direct"] and not listed["runtime"]
    assert api.patch("pods", pod, env={})["env"] == {}


def test_only_a_container_change_restarts(api):
    pod = api.create("pods")
    api.wait(2)
    assert api.patch("pods", pod, name="other", globalNetworking=True)["startedAt"] == pod["startedAt"]
    assert api.patch("pods", pod, image="app:2")["startedAt"] > pod["startedAt"]
    act(api, pod, "stop")
    assert api.patch("pods", pod, image="app:3")["status"] == "EXITED"


def test_actions(api):
    pod = api.create("pods")
    act(api, pod, "restart", 409)
    act(api, pod, "stop")
    api.settings.out_of_stock = {L4}
    assert "not enough free GPUs" in act(api, pod, "start", 400)["detail"]
    act(api, pod, "terminate", 204)
    api.get(f"pods/{pod['id']}", 404)


def test_placement_follows_stock(api):
    api.settings.out_of_stock = {f"{L4}@EU-RO-1"}
    assert "no longer any instances" in api.create("pods", 400, dataCenterIds=["EU-RO-1"])["detail"]
    assert api.create("pods", dataCenterIds=["EU-RO-1", "US-CA-2"])["dataCenterId"] == "US-CA-2"
    assert api.create("pods", gpu=None, cpu={"id": "cpu3c", "vcpuCount": 2})["cost"] == 0.06


def test_mounts_are_patched_as_a_delta(api):
    one, two = ({"volumeId": api.create("network-volumes")["id"], "path": path} for path in ("/a", "/b"))
    far = {"volumeId": api.create("network-volumes", dataCenter="EU-RO-1")["id"], "path": "/c"}
    pod = api.create("pods", mounts={"network": [one]})
    assert pod["dataCenterId"] == "US-KS-2"
    assert api.patch("pods", pod, mounts={"network": [two]})["mounts"]["network"] == [one, two]
    for wrong in ({"network": [far]}, {"network": [two | {"path": "/a/b"}]}, {"persistent": {"size": 10}}):
        api.patch("pods", pod, 400, mounts=wrong)
    removal = {"volumeId": one["volumeId"], "remove": True}
    assert api.patch("pods", pod, mounts={"network": [removal]})["mounts"]["network"] == [two]


def test_a_persistent_disk_only_grows(api):
    pod = api.create("pods", mounts={"persistent": {"size": 20, "path": "/w"}})
    for wrong in ({"size": 10}, {"remove": True}):
        api.patch("pods", pod, 400, mounts={"persistent": wrong})
    assert api.patch("pods", pod, mounts={"persistent": {"size": 30}})["mounts"]["persistent"] == {
        "size": 30,
        "path": "/w",
    }


def test_logs_resume_across_a_restart(api):
    pod = api.create("pods")
    path = f"pods/{pod['id']}/logs"
    api.wait(2)
    before = api.events(path)
    act(api, pod, "restart")
    api.wait(2)
    after = api.events(path, {"Last-Event-ID": before[-1][0]})
    assert after and before + after == api.events(path)
    assert api.events(f"{path}?tail=1&source=container") == after[-1:]
    assert api.events(f"{path}?since=2027-01-15T08:00:04Z") == after[1:]


@pytest.mark.parametrize(("args", "code"), [("sleep 9; exit $c", 0), ("sleep 9; x || exit 1; exit 7", 7)])
def test_a_task_reports_through_its_log(api, args, code):
    pod = api.create("pods", args=args, env={"RPCTL_TASK_TOKEN": "t0"})
    api.wait(10)
    assert "RPCTL_TASK_EXIT" not in str(api.log(f"pods/{pod['id']}/logs"))
    api.wait(1)
    assert api.log(f"pods/{pod['id']}/logs")[-1] == f"RPCTL_TASK_EXIT t0 {code}"


def test_cluster_members_are_hidden_and_read_only(api):
    template = api.create("templates")
    api.create("clusters", 400, templateId=template["id"])
    cluster = api.create("clusters", templateId=template["id"], image=None, disk=None)
    assert "dataCenterId" not in cluster
    api.wait(2)
    assert api.patch("clusters", cluster, name="other")["pods"]["byStatus"] == {"RUNNING": 2}
    members = api.get(f"clusters/{cluster['id']}/pods")["pods"]
    assert api.get("pods")["pods"] == []
    assert api.get("pods?includeClusterPods=true")["pods"] == members[::-1]
    api.delete("pods", members[0], 409)
    api.delete("templates", template, 400)
    api.delete("clusters", cluster)
    api.get(f"pods/{members[0]['id']}", 404)
