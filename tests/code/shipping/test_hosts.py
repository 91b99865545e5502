"""What code needs of its machine: a CUDA version, a disk, and an image that starts SSH and Jupyter."""

import re

import httpx
import pytest

from runpod_iac._code import cuda
from tests.code.shipping.helpers import ENDPOINT, write_code

IMAGE = 'image = "runpod/pytorch:1.0.2-cu1281-torch280-ubuntu2404"\n'
NEWER = IMAGE.replace("cu1281-torch280", "cu1300-torch291")
POD = '[pod.box]\ngpu = "L40S"\ncode = "src"\ncommand = "python main.py"\n'
CPU_POD = POD.replace('gpu = "L40S"', 'cpu = "cpu5c-4"')


def limits(gpu):
    return gpu.get("allowedCudaVersions") or gpu.get("minCudaVersion")


def created_with(world):
    return limits(next(sent.body["gpu"] for sent in world.writes if sent.method == "POST"))


def deploy_with_no_minimum(world, stack):
    """Deploy as the releases did that derived no CUDA version."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cuda, "least_cuda", lambda image, pins: None)
        world.deploy(stack)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("table", [ENDPOINT, POD], ids=["endpoint", "pod"])
@pytest.mark.parametrize(
    ("line", "sent"),
    [
        ("", "12.8"),
        ('cuda = ">=12.4"', "12.8"),
        ('cuda = ">=12.11"', "12.11"),
        ('cuda = ["12.4", "12.9"]', ["12.9"]),
    ],
)
def test_only_hosts_that_can_run_the_image_are_asked_for(world, table, line, sent):
    text = world.deploy(table + IMAGE + line).text
    assert created_with(world) == sent
    assert (sent[0] if isinstance(sent, list) else f">={sent}") in text
    assert ("needs a host with CUDA 12.8" in text) == (sent != "12.11")
    assert world.run("status").code == 0


def test_the_default_image_and_a_task_get_a_minimum_too(world):
    world.deploy(ENDPOINT + POD.replace("pod.", "task.") + IMAGE)
    assert float(created_with(world)) >= 12.8
    world.ok("run", "task.box")
    assert created_with(world) == "12.8"


@pytest.mark.parametrize("table", [ENDPOINT, POD], ids=["endpoint", "pod"])
def test_a_contradiction_is_refused(world, table):
    world.write(table + IMAGE + 'cuda = ["12.4"]')
    assert "needs 12.8 or later" in world.refused()
    world.deploy(table + IMAGE)


def test_the_minimum_follows_the_image_up_and_back_down(world):
    world.deploy(ENDPOINT + IMAGE)
    world.deploy(ENDPOINT + NEWER)
    assert limits(world.one("endpoint")["gpu"]) == "13.0"
    world.ok("rollback", "--yes")
    assert limits(world.one("endpoint")["gpu"]) == "12.8"


def test_a_canary_has_the_minimum(world):
    world.deploy(ENDPOINT + IMAGE + "canary = true\ncheck.input = { a = 1 }")
    write_code(world, 2)
    world.apply()
    assert created_with(world) == "12.8"


def test_a_deployed_endpoint_gets_its_minimum_with_its_next_release(world):
    deploy_with_no_minimum(world, ENDPOINT + IMAGE)
    assert not world.changes() and 'cuda = ">=12.8"' in world.ok("plan").text
    world.edit("workers.max = 1", "workers.max = 2")
    world.apply()
    assert limits(world.one("endpoint")["gpu"]) != "12.8"
    write_code(world, 2)
    world.apply()
    assert len(world.writes) == 1 and limits(world.one("endpoint")["gpu"]) == "12.8"
    assert "next release" not in world.ok("plan").text


@pytest.mark.parametrize("line", ["", 'cuda = ">=12.4"\n'])
def test_the_line_in_the_note_sets_the_minimum_at_once(world, line):
    deploy_with_no_minimum(world, ENDPOINT + IMAGE + line)
    assert not world.changes()
    world.deploy(ENDPOINT + IMAGE + 'cuda = ">=12.8"')
    assert limits(world.one("endpoint")["gpu"]) == "12.8"


def test_a_stricter_limit_from_the_console_stays_and_a_looser_one_is_drift(world):
    deploy_with_no_minimum(world, ENDPOINT + IMAGE)
    world.edit_live("endpoint.api", gpu={"minCudaVersion": "12.9"})
    write_code(world, 2)
    world.apply()
    assert limits(world.one("endpoint")["gpu"]) == "12.9"
    world.edit_live("endpoint.api", gpu={"minCudaVersion": "12.4"})
    assert "needs CUDA 12.8" in world.run("pull", "--yes").text
    world.apply()
    assert limits(world.one("endpoint")["gpu"]) == "12.8"


@pytest.mark.parametrize(
    ("line", "edit", "is_drift"), [("", "12.0", True), ("", "12.9", False), ('cuda = ">=12.4"', "12.4", True)]
)
def test_status_and_plan_agree_on_a_console_edit(world, line, edit, is_drift):
    world.deploy(ENDPOINT + IMAGE + line)
    world.edit_live("endpoint.api", gpu={"minCudaVersion": edit})
    assert ("cuda" in world.run("status").text) == bool(world.changes()) == is_drift


@pytest.mark.parametrize("line", ["", 'cuda = ">=12.4"', 'cuda = ["12.4"]'])
def test_a_running_pod_is_never_replaced_or_restarted_for_it(world, line):
    deploy_with_no_minimum(world, POD + IMAGE + line)
    id = world.one("pod")["id"]
    assert not world.changes()
    write_code(world, 2)
    world.apply()
    assert world.one("pod")["id"] == id


def test_a_pod_is_not_restarted_into_an_image_that_its_host_cannot_run(world):
    world.deploy(POD + IMAGE)
    world.write(POD + NEWER)
    assert 'Set cuda = ">=13.0"' in world.refused()
    world.deploy(POD + NEWER + 'cuda = ">=13.0"')
    assert world.one("pod")["cudaVersion"] == "13.0"


def test_an_import_of_deployed_code_plans_nothing(world):
    world.deploy(ENDPOINT + IMAGE + 'apt = ["ffmpeg"]\nsetup = "true"')
    id = world.one("endpoint")["id"]
    world.ok("state", "rm", "endpoint.api")
    world.ok("import", "endpoint.api", id)
    assert not world.changes()


def test_another_torch_than_the_images_is_installed_and_its_cost_is_said_once(world):
    result = world.deploy(ENDPOINT + IMAGE + 'requirements = ["torch==2.6.0", "nvidia-cudnn-cu12==9.1"]')
    assert "cold start" in result.text and "`disk = 30`" in result.text
    assert "cold start" not in world.ok("plan").text
    write_code(world, 2)
    world.edit("workers.max", "disk = 30\nworkers.max")
    assert "`disk = 30`" not in world.apply().text


def test_a_package_that_loads_libraries_which_the_image_lacks_is_refused_and_the_advice_works(world):
    needs = 'requirements = ["onnxruntime-gpu==1.32.0"]\n'
    world.write(ENDPOINT + needs + IMAGE)
    error = " ".join(world.refused().split())
    assert "loads the libraries of CUDA 13" in error and '"onnxruntime-gpu>=1.19,<1.27"' in error
    world.deploy(ENDPOINT + needs + f'image = "{re.search("such as .(.*?). with", error)[1]}"')
    world.deploy(ENDPOINT + needs.replace("1.32", "1.26") + IMAGE)
    world.write(ENDPOINT + needs + 'python = "3.13"')
    assert "loads the libraries of CUDA 13" in world.refused()
    world.deploy(ENDPOINT + needs.replace("]", ', "nvidia-cublas==13.1"]') + 'python = "3.13"')


@pytest.mark.parametrize("key", ["ssh", "jupyter"])
def test_a_server_that_the_default_image_cannot_start_is_refused(world, key):
    world.write(CPU_POD + f"{key} = true\n")
    assert "has no /start.sh" in world.refused()
    assert "/start.sh" not in world.deploy(CPU_POD + f"{key} = true\n" + IMAGE).text
    world.write(CPU_POD.replace("box", "own") + f'{key} = true\nimage = "acme/own:1"')
    assert "only if the image has a /start.sh" in world.ok("plan").text


@pytest.mark.parametrize(
    "table", ['[endpoint.api]\nglobal_volume = "all"', '[pod.box]\nglobal_volume.all = "/all"'], ids=["endpoint", "pod"]
)
def test_a_global_volume_needs_a_gpu(world, table):
    stack = f'[global_volume.all]\n{table}\nimage = "acme/api:1"\n'
    world.write(stack + 'cpu = "cpu5c-4"')
    assert "only on machines with a GPU" in world.refused()
    world.deploy(stack + 'gpu = "L40S"')


def test_the_starter_is_ready_for_a_model(world):
    world.ok("init", "--code")
    world.apply()
    endpoint = world.one("endpoint")
    assert (endpoint["flashboot"], endpoint["disk"], endpoint["workers"]["initTimeout"]) == ("FLASHBOOT", 40, 900)


@pytest.mark.parametrize("kind", ["serverless", "pods"])
def test_the_sandbox_refuses_a_global_volume_on_a_cpu(world, kind):
    table = '[endpoint.api]\nglobal_volume = "all"' if kind == "serverless" else '[pod.box]\nglobal_volume.all = "/all"'
    world.deploy(f'[global_volume.all]\n{table}\nimage = "acme/api:1"\ngpu = "L40S"')
    body = {key: value for key, value in world.writes[-1].body.items() if key != "gpu"}
    cpu = {"id": "cpu5c", "vcpuCount": 4}
    body |= {"name": "other", "cpu": [cpu] if kind == "serverless" else cpu}
    request = httpx.Request("POST", f"http://127.0.0.1/v2/{kind}", json=body, headers={"Authorization": "Bearer key"})
    answer = world.sandbox.handle_request(request)
    assert answer.status_code == 400 and b"cannot mount a global volume" in answer.read()
