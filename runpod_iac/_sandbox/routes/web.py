"""The HTTP servers inside containers: behind a load balancer, and behind a pod's proxy."""

from __future__ import annotations

import json

import httpx

from runpod_iac._sandbox import fleet, images, pod_life
from runpod_iac._sandbox.call import Call, Refusal, Route, reply
from runpod_iac._sandbox.holding import held
from runpod_iac._sandbox.routes.endpoints import ENDPOINTS
from runpod_iac._sandbox.routes.pods import any_pod

_WORKER_HEADER = "X-Runpod-Worker-Id"
_LONGEST_HOLD = 300.0


def _bad_gateway() -> httpx.Response:
    return httpx.Response(502, html="<html><body><h1>502 Bad Gateway</h1></body></html>")


def _served_by(call: Call, image: str) -> httpx.Response:
    if images.is_broken(image) or images.crashes(image):
        return _bad_gateway()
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
    worker = fleet.engage(call, endpoint, preferred=call.request.headers.get(_WORKER_HEADER, "").rpartition(" ")[2])
    assert worker
    wait = worker["ready"] - call.now
    if wait > _LONGEST_HOLD or images.crashes(worker["image"]) or fleet.never_answers_ping(endpoint, worker):
        return held(reply({"detail": "timed out waiting for worker"}, 400), _LONGEST_HOLD)
    answer = _served_by(call, worker["image"])
    answer.headers[_WORKER_HEADER] = worker["id"]
    return held(answer, wait)


def _pod_port(call: Call) -> httpx.Response:
    pod = any_pod(call)
    if f"{call.path['port']}/http" not in pod["doc"]["ports"]:
        raise Refusal(404, "the pod does not expose this HTTP port")
    return _served_by(call, pod["doc"]["image"]) if pod_life.is_up(call, pod) else _bad_gateway()


ROUTES = [Route("*", "/lb/{id}...", "", _load_balancer), Route("*", "/proxy/{id}-{port}...", "", _pod_port)]
