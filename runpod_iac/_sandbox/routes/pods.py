"""/v2/pods"""

from __future__ import annotations

from collections.abc import Iterable

import httpx

from runpod_iac._sandbox import containers, hardware, logs, mounts, pod_life, tasks
from runpod_iac._sandbox.account import Json, Row
from runpod_iac._sandbox.call import Call, Refusal, Route, reply
from runpod_iac._sandbox.collection import Collection, newest_of
from runpod_iac._sandbox.shapes import anything, array, boolean, choice, integer, record, text

_GPU = {
    "id": text(),
    "count": integer(1, 1024),
    "allowedCudaVersions": hardware.CUDA_LIST,
    "minCudaVersion": hardware.CUDA_VERSION,
    "minRamPerGpu": integer(1, 65536),
    "minVcpuCountPerGpu": integer(1, 4096),
}
_FIELDS = {**containers.FIELDS, "name": text(1), "templateId": text(1), "globalNetworking": boolean}
_CREATE_ONLY = {
    "gpu": record(_GPU, "id"),
    "cpu": hardware.CPU,
    "cloud": choice("SECURE", "COMMUNITY"),
    "dataCenterIds": array(text()),
    "mounts": mounts.ON_POD,
    "startSsh": boolean,
    "startJupyter": boolean,
    "queue": anything,
}
_CREATE = record(_FIELDS | _CREATE_ONLY, "name")
_UPDATE = record({**_FIELDS, "mounts": mounts.POD_DELTA, "locked": boolean})
_ACTION = record({"action": choice("start", "stop", "restart", "terminate")}, "action")
_MAX_CREATE_BYTES = 102_400
_NO_STOCK = "There are no longer any instances available with the requested specifications. Please try again later."


def _labelled(pod: Row) -> Row:
    doc = pod["doc"]
    return pod | {"labels": [*mounts.volume_ids(doc["mounts"]), *filter(None, [doc["registry"]])]}


def _gpu_machine(call: Call, gpu: Json, cloud: str, no_stock: str) -> Json:
    card, count = hardware.look_up(call.catalog.gpus, gpu["id"], "GPU type"), gpu.get("count", 1)
    hardware.refuse_cuda_conflict(gpu)
    if not card[cloud.lower()] or count > card["maxCount"][cloud.lower()]:
        raise Refusal(400, no_stock)
    vcpus, memory = max(gpu.get("minVcpuCountPerGpu", 0), 8), max(gpu.get("minRamPerGpu", 0), 32)
    return {
        "gpu": {"id": gpu["id"], "count": count, "vcpuCount": vcpus * count, "memory": memory * count},
        "cudaVersion": next(iter(gpu.get("allowedCudaVersions", [])), gpu.get("minCudaVersion", "12.8")),
        "cost": round(card["price"][cloud.lower()] * count, 4),
    }


def _cpu_machine(call: Call, cpu: Json) -> Json:
    sized = hardware.sized_cpu(call, cpu)
    price = hardware.look_up(call.catalog.cpus, cpu["id"], "CPU flavor")["price"]["securePerVcpu"]
    return {"cpu": sized, "cudaVersion": None, "cost": round(price * cpu["vcpuCount"], 4)}


def _hardware_id(doc: Json) -> str:
    return str((doc.get("gpu") or doc["cpu"])["id"])


def _check_hardware(doc: Json) -> None:
    if "cpu" in doc:
        hardware.check_cpu_disk(doc["cpu"], doc["disk"])
    if doc["globalNetworking"] and not _hardware_id(doc).startswith("NVIDIA"):
        raise Refusal(400, "global networking needs an NVIDIA GPU")


def new_pod(call: Call, body: Json, no_stock: str = _NO_STOCK) -> Row:
    hardware.require_one_family(body)
    template = containers.named_template(call, body, serverless=False)
    has_gpu, cloud = "gpu" in body, body.get("cloud", "SECURE")
    doc = containers.edited(call, containers.BLANK, body, template)
    doc |= _gpu_machine(call, body["gpu"], cloud, no_stock) if has_gpu else _cpu_machine(call, body["cpu"])
    doc |= {
        "name": body["name"],
        "cloud": cloud,
        "env": pod_life.injected_env(call, template | body) | doc["env"],
        "mounts": mounts.for_new_pod(body.get("mounts", template.get("mounts", {}) if has_gpu else {})),
        "globalNetworking": body.get("globalNetworking", False),
        "locked": False,
        "template": None,
    }
    _check_hardware(doc)
    home = mounts.home_of_pod(call, doc["mounts"], has_gpu, cloud)
    wanted = body.get("dataCenterIds", [])
    doc["dataCenterId"] = hardware.place(call, _hardware_id(doc), wanted, home, doc["globalNetworking"], cloud)
    if doc["dataCenterId"] is None:
        raise Refusal(400, no_stock)
    if "disk" not in body and not template:
        raise Refusal(400, "You must either provide a template id or pod configuration parameters")
    return _labelled(pod_life.started(call, call.new_row(doc=doc)))


def _create(call: Call) -> Row:
    body = call.body(_CREATE, _MAX_CREATE_BYTES)
    if body.get("queue") not in (None, False):
        raise Refusal(403, "queued pods are not enabled for this account")
    return new_pod(call, body)


def _update(call: Call, pod: Row) -> Row:
    body, old = call.body(_UPDATE), pod["doc"]
    template = containers.named_template(call, body, serverless=False)
    doc = containers.replaced(old, containers.edited(call, old, body, template))
    doc |= {key: body[key] for key in ("name", "locked", "globalNetworking") if key in body}
    doc["mounts"] = mounts.with_delta(old["mounts"], body.get("mounts", {}))
    _check_hardware(doc)
    home = mounts.home_of_pod(call, doc["mounts"], "gpu" in doc, doc["cloud"])
    # This is called only for its refusals. The pod stays where it is, whatever the stock.
    hardware.place(call, _hardware_id(doc), [doc["dataCenterId"]], home, doc["globalNetworking"])
    pod = _labelled(pod | {"doc": doc})
    restarts = pod_life.status(call, pod) != "EXITED" and any(
        doc[key] != old[key] for key in (*containers.BLANK, "mounts")
    )
    return pod_life.started(call, pod) if restarts else pod


def any_pod(call: Call) -> Row:
    return call.account.get("cluster-pods", call.path["id"]) or call.find("pods", call.path["id"], "pod")


def _find(call: Call) -> Row:
    pod = any_pod(call)
    if "cluster" in pod["doc"] and call.request.method != "GET":
        raise Refusal(409, "the pod belongs to a cluster; change the cluster instead")
    return pod


def _listed(call: Call, before: int | None) -> Iterable[Row]:
    return newest_of(call, ["pods", "cluster-pods"] if call.query("includeClusterPods") == "true" else ["pods"], before)


def _act(call: Call) -> httpx.Response:
    pod, action = _find(call), call.body(_ACTION)["action"]
    if action not in pod_life.actions(call, pod):
        raise Refusal(409, f"cannot {action} a pod that is {pod_life.status(call, pod)}")
    if action != "start":
        _refuse_if_locked(call, pod)
    if action == "terminate":
        tasks.keep_log(call, pod)
        call.account.delete("pods", pod["id"])
        return httpx.Response(204)
    pod = pod_life.stopped(call, pod) if action == "stop" else _started_again(call, pod)
    return reply(pod_life.view(call, call.account.put("pods", pod)))


def _started_again(call: Call, pod: Row) -> Row:
    """A pod gives up its GPU when it stops, also in the middle of a restart, and may not get it back."""
    doc = pod["doc"]
    is_free = hardware.in_stock(call, _hardware_id(doc), doc["dataCenterId"], doc["cloud"])
    if is_free or ("gpu" in doc and call.settings.resumes_without_gpu):
        return pod_life.started(call, pod) | {"lost_gpus": not is_free}
    if pod_life.status(call, pod) == "RUNNING":
        call.account.put("pods", pod_life.stopped(call, pod))
    raise Refusal(400, "There are not enough free GPUs on the host machine to start this pod.")


def _refuse_if_locked(call: Call, pod: Row) -> None:
    if pod["doc"]["locked"]:
        raise Refusal(400, "Pod is locked")


def _before_delete(call: Call, pod: Row) -> None:
    _refuse_if_locked(call, pod)
    tasks.keep_log(call, pod)


PODS = Collection(
    table="pods",
    list_key="pods",
    noun="pod",
    scope="pods",
    create=_create,
    update=_update,
    before_delete=_before_delete,
    view=pod_life.view,
    list_view=pod_life.list_view,
    listed=_listed,
    find=_find,
)
ROUTES = [
    Route("POST", "/v2/pods/{id}/action", "pods", _act),
    Route("GET", "/v2/pods/{id}/logs", "pods", lambda call: logs.event_stream(call, pod_life.log(call, any_pod(call)))),
]
