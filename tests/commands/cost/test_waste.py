"""What `cost` calls waste, and that each command really ends it."""

import shlex

import pytest

from runpod_iac._deploy.session import Session, Settings
from runpod_iac._workloads.dev_progress import DevProgress
from tests.commands.cost.helpers import answering, console_pod, console_volume, paged, report, wait
from tests.support.stacks import ENDPOINT, POD, VOLUME
from tests.support.world import refuse

ALWAYS_ON = ENDPOINT + "workers = { min = 1, max = 1 }\n"
STOPPED = POD + 'running = false\npersistent_disk = { size = 50, path = "/w" }\n'
CLUSTER = '[cluster.big]\nimage = "a/b:1"\ngpu = "L4"\npods = 2\ntype = "ray"\nvolumes = { data = "/d" }\n'


def findings(world, *arguments):
    waste = report(world, *arguments)["waste"]
    return [(each["reason"], each["stage"], each["address"], each["monthly_cost"]) for each in waste]


def end_all(world, *arguments):
    for each in report(world, *arguments)["waste"]:
        program, *words = shlex.split(each["command"])
        assert program == "rpctl"
        world.ok(*words, "--yes")
    assert findings(world, *arguments) == []


@pytest.mark.slow
def test_what_a_stage_holds_is_ended_by_its_command_whatever_stage_is_in_force(world):
    stack = '[stack]\nname = "app"\n' + ALWAYS_ON + STOPPED + "count = 2\n" + VOLUME + '[stage."pr-*"]\n[stage.prod]\n'
    world.write(stack, "my infra/stack.toml")
    world.apply("-f", "my infra")
    world.apply("-f", "my infra", "--stage", "pr-7")
    wait(world, 3)
    world.env(RPCTL_STAGE="prod")
    assert findings(world, "-f", "my infra") == [
        ("stage", "pr-7", None, 999.6),
        ("idle", "default", "endpoint.api", 978.2),
        ("stopped", "default", "pod.box[0]", 10),
        ("stopped", "default", "pod.box[1]", 10),
        ("unmounted", "default", "volume.data", 1.4),
    ]
    end_all(world, "-f", "my infra")
    assert world.all("pod") + world.all("endpoint") + world.all("volume") == []


def test_what_no_state_holds_is_listed_with_its_cost_and_no_command(world):
    world.deploy(POD)
    console_pod(world)
    world.console("PATCH", f"/v2/pods/{console_pod(world)}", {"locked": True})
    stopped = console_pod(world, mounts={"persistent": {"size": 30, "path": "/w"}})
    world.console("POST", f"/v2/pods/{stopped}/action", {"action": "stop"})
    console_volume(world)
    compute = {"gpuTypeId": "NVIDIA L4", "gpuCountPerPod": 1, "podCount": 2}
    world.console(
        "POST", "/v2/clusters", {"name": "c", "image": "a/b:1", "disk": 20, "type": "RAY", "compute": compute}
    )
    wait(world, 1)
    assert [(reason, cost) for reason, _, _, cost in findings(world)] == [
        *(("unmanaged", 719.4), ("unmanaged", 432.7), ("unmanaged", 432.7)),
        *(("unmounted", 7), ("stopped", 6)),
    ]
    assert {each["command"] for each in report(world)["waste"]} == {None}
    for text in (world.ok("cost").out, world.ok("cost", "--markdown").out.replace("\\$", "$")):
        assert "Owner unknown: about $1,597.80 a month" in text
        assert "Nothing with a known owner looks wasted" in text
        assert not any(word in text for word in ("curl", "DELETE", "destroy"))


@pytest.mark.parametrize(
    "user",
    [
        POD + 'volumes = { data = "/d" }\nrunning = false\n',
        ENDPOINT + 'volumes = ["data"]\n',
        CLUSTER,
        '[task.train]\nimage = "a/b:1"\ngpu = "L4"\ncommand = "train"\nvolumes = { data = "/d" }\n',
    ],
)
def test_a_volume_that_anything_uses_is_no_waste(world, user):
    world.deploy(VOLUME + user)
    assert findings(world) == []


def test_what_a_stack_borrows_is_no_waste(world):
    world.deploy(f'[volume.data]\nexisting = "{console_volume(world)}"\n')
    assert findings(world) == []


def test_always_on_workers_are_waste_only_with_no_requests(world):
    world.deploy(
        ALWAYS_ON + ALWAYS_ON.replace("api", "web") + 'type = "load-balancer"\n' + ENDPOINT.replace("api", "z")
    )
    assert [address for _, _, address, _ in findings(world)] == ["endpoint.api"]
    world.ok("invoke", "endpoint.api", "--input", '{"a": 1}')
    world.ok("invoke", "endpoint.web", "--method", "GET")
    wait(world, 3)
    assert findings(world, "--since", "2h") == []
    wait(world, 7)
    assert findings(world) == findings(world, "--since", "365d") == []
    assert len(findings(world, "--since", "7d")) == 1
    world.on("GET", ".*/metrics/requests", refuse(404), times=None)
    found = report(world, "--since", "7d")
    assert found["waste"] == []
    assert "couldn't count its requests" in found["notes"][-1]


@pytest.mark.slow
def test_which_stages_look_left_behind(world):
    world.write(
        ENDPOINT + 'workers.max = 1\n[stage."pr-*"]\n[stage."customer-*"]\n[stage.dev-eu]\n[stage.production]\n'
    )
    for stage in ("default", "pr-1", "pr-2", "customer-1", "dev-eu", "dev-ann", "dev-bob", "production"):
        world.apply("--stage", stage)
    world.ok("destroy", "--stage", "pr-2", "--yes")
    running = DevProgress(Session(Settings()), "dev-bob")
    running.begin()
    assert [stage for _, stage, _, _ in findings(world)] == ["dev-ann", "pr-1"]
    running.close()
    assert "less than a day ago, so it may still be in use" in report(world)["waste"][-1]["message"]
    wait(world, 4)
    assert "4 days ago, so it looks left behind" in report(world)["waste"][-1]["message"]
    world.edit('[stage."pr-*"]\n', "")
    end_all(world)


@pytest.mark.slow
def test_a_load_balancer_is_idle_only_if_runpod_is_seen_to_count_the_requests_of_one(world):
    balancer = ALWAYS_ON + 'type = "load-balancer"\n'
    world.deploy(balancer + balancer.replace("api", "web"))
    world.ok("invoke", "endpoint.web", "--method", "GET")
    wait(world, 1)
    assert findings(world) == [("idle", "default", "endpoint.api", 978.2)]
    world.on("GET", ".*/metrics/requests", answering({"records": []}), times=None)
    found = report(world)
    assert found["waste"] == []
    assert "$978.20 a month. Runpod counts no request, but it may not count" in found["notes"][-1]


def test_requests_on_a_later_page_count(world):
    world.deploy(ALWAYS_ON)
    wait(world, 1)
    world.on("GET", ".*/metrics/requests", paged([{"requests": 0}], [{"requests": 1}]), times=None)
    assert findings(world) == []


def test_nothing_is_called_unmanaged_while_a_state_cannot_be_read(world):
    world.deploy(POD + "[stage.prod]\n", "--stage", "prod")
    world.state_path("prod").write_text("{")
    found = report(world)
    assert found["waste"] == []
    assert "is damaged" in " ".join(found["notes"])


def test_a_pod_of_an_apply_that_got_no_answer_is_not_unmanaged(world):
    def lose_the_answer(request, forward):
        forward()
        world.on("GET", "/v2/pods", refuse(500), times=None)
        return refuse(500)(request, forward)

    world.write(POD)
    world.on("POST", "/v2/pods", lose_the_answer)
    assert world.run("apply", "--yes").code == 4
    world.heal()
    wait(world, 1)
    found = report(world)
    assert ([item["address"] for item in found["items"]], found["waste"]) == (["pod.box"], [])


@pytest.mark.slow
def test_in_the_stored_sandbox(world):
    world.write("billing_lag = 0\nvolume_min_age = 0\n", ".rpctl/sandbox/settings.toml")
    world.write(VOLUME)
    world.ok("apply", "--sandbox", "--yes")
    found = world.ok("cost", "--sandbox", "--json").json()
    assert [item["address"] for item in found["items"]] == ["volume.data"]
    world.ok(*shlex.split(found["waste"][0]["command"])[1:], "--yes")
    found = world.ok("cost", "--sandbox", "--json").json()
    assert ([item["deleted"] for item in found["items"]], found["waste"]) == ([True], [])
