"""The HTTP servers inside containers: behind a load balancer, and behind a pod's proxy."""

from __future__ import annotations

import json

import httpx

from runpod_iac._sandbox import fleet, images, pod_life, processes, tasks
from runpod_iac._sandbox.account import Row
from runpod_iac._sandbox.call import Call, Refusal, Route, reply
from runpod_iac._sandbox.forwarding import Forward, bad_gateway
from runpod_iac._sandbox.routes.endpoints import ENDPOINTS
from runpod_iac._sandbox.routes.pods import any_pod
from runpod_iac._sandbox.timing import held

_WORKER_HEADER = "X-Runpod-Worker-Id"
_MAX_HOLD_SECONDS = 300.0


def _served_by(call: Call, image: str) -> httpx.Response:
    if images.is_broken(image) or images.crashes(image):
        return bad_gateway()
    try:
        echo = json.loads(call.request.content)
    except (ValueError, RecursionError):
        echo = call.request.content.decode(errors="replace") or None
    path = call.path["rest"] or "/"
    return reply({"status": "ok", "method": call.request.method, "path": path, "echo": echo, "image": image})


def _load_balancer(call: Call) -> httpx.Response:
    endpoint = ENDPOINTS.addressed(call)
    if endpoint["doc"]["type"] != "LOAD_BALANCER":
        raise Refusal(404, "this endpoint is not a load balancer")
    fleet.refuse_if_paused(call, endpoint)
    if processes.runs_code(call, endpoint["doc"]):
        return _to_real_worker(call, endpoint)
    worker = fleet.engage(call, endpoint, preferred=call.request.headers.get(_WORKER_HEADER, "").rpartition(" ")[2])
    assert worker
    wait = worker["ready"] - call.now
    if wait > _MAX_HOLD_SECONDS or images.crashes(worker["image"]) or fleet.never_answers_ping(endpoint, worker):
        return held(reply({"detail": "timed out waiting for worker"}, 400), _MAX_HOLD_SECONDS)
    answer = _served_by(call, worker["image"])
    answer.headers[_WORKER_HEADER] = worker["id"]
    return held(answer, wait)


def _to_real_worker(call: Call, endpoint: Row) -> httpx.Response:
    process = fleet.real_worker(call, endpoint)
    assert process
    if process["ended"] or (not process["is_ready"] and call.now > process["began"] + _MAX_HOLD_SECONDS):
        return reply({"detail": "timed out waiting for worker"}, 400)
    if not process["is_ready"] or process.get("is_leaving"):
        return Forward(None)
    port = process["ports"].get(endpoint["doc"]["env"].get("PORT", "80"))
    return Forward(port, {_WORKER_HEADER: process["id"]}) if port else bad_gateway()


def _to_real_pod(call: Call, pod: Row) -> httpx.Response:
    # A task is never run a second time.
    process = processes.of(call, pod["id"]) if tasks.is_task(pod["doc"]) else processes.want(call, pod["id"])
    if not (process and processes.is_running(call, process)):
        return bad_gateway()
    port = (process["ports"] or {}).get(call.path["port"])
    if port and not (process.get("has_listened") or process.get("awaited_port")):
        call.account.put(processes.TABLE, process | {"awaited_port": call.path["port"]})
    if not (process["is_ready"] or process.get("has_listened") or tasks.is_task(pod["doc"])):
        return Forward(None)
    return Forward(port) if port else bad_gateway()


def _pod_port(call: Call) -> httpx.Response:
    pod = any_pod(call)
    if f"{call.path['port']}/http" not in pod["doc"]["ports"]:
        raise Refusal(404, "the pod does not expose this HTTP port")
    if processes.runs_code(call, pod["doc"]) and not pod["stopped"]:
        return _to_real_pod(call, pod)
    return _served_by(call, pod["doc"]["image"]) if pod_life.is_up(call, pod) else bad_gateway()


ROUTES = [Route("*", "/lb/{id}...", "", _load_balancer), Route("*", "/proxy/{id}-{port}...", "", _pod_port)]
