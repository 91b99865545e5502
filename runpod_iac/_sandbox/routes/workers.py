"""An endpoint's workers, their logs, and its releases."""

from __future__ import annotations

from collections import Counter

import httpx

from runpod_iac._sandbox import fleet, job_life, logs, processes
from runpod_iac._sandbox.account import Json, Row
from runpod_iac._sandbox.call import Call, Refusal, Route, reply, timestamp
from runpod_iac._sandbox.routes.endpoints import ENDPOINTS


def _listed(call: Call, endpoint: Row) -> list[Json]:
    doc = endpoint["doc"]
    gpu = doc["gpu"] or {"pools": [], "count": 0}
    cards = (card["id"] for card in call.catalog.gpus if card["pool"] in gpu["pools"])
    hardware = {
        "gpuCount": gpu["count"],
        "gpuTypeId": next((card for card in cards if card not in gpu.get("excludedTypes", [])), None),
        "dataCenterId": next(iter(doc["dataCenterIds"]), None),
    }
    active = [
        {
            "id": worker["id"],
            "status": fleet.status(call, endpoint, worker),
            "version": worker["version"],
            "image": worker["image"],
            "startedAt": timestamp(worker["started"]),
            "uptimeSeconds": fleet.uptime(call, worker),
        }
        for worker in fleet.alive(call, endpoint)
    ]
    standby = [w | {"image": None, "startedAt": None, "uptimeSeconds": None} for w in fleet.standby(call, endpoint)]
    return [worker | hardware | {"isStale": fleet.is_stale(endpoint, worker)} for worker in active + standby]


def summary(call: Call, endpoint: Row) -> Json:
    counts = Counter(worker["status"].lower() for worker in _listed(call, endpoint))
    return {status: counts[status] for status in ("running", "idle", "initializing", "throttled", "unhealthy")}


def _workers(call: Call) -> httpx.Response:
    endpoint = ENDPOINTS.addressed(call)
    workers = _listed(call, endpoint)
    counts = summary(call, endpoint) | {"total": len(workers)}
    return reply({"workers": workers, "summary": counts, "endpointVersion": endpoint["doc"]["version"]})


def _releases(call: Call) -> httpx.Response:
    endpoint = ENDPOINTS.addressed(call)
    version = endpoint["doc"]["version"]
    by_version = Counter(worker["version"] for worker in _listed(call, endpoint))
    on_latest, total = by_version[version], by_version.total()
    rollout = {
        "inProgress": on_latest < total,
        "workersOnLatest": on_latest,
        "workersTotal": total,
        "percentOnLatest": 100 * on_latest // max(total, 1),
    }
    releases = [
        release | {"source": "MANUAL", "workerCount": by_version[release["version"]]}
        for release in endpoint["releases"]
    ]
    return reply({"endpointVersion": version, "rollout": rollout, "releases": releases})


def _logs(call: Call) -> httpx.Response:
    endpoint = ENDPOINTS.addressed(call)
    if any(worker["id"] == call.path["worker"] for worker in fleet.standby(call, endpoint)):
        return logs.event_stream(call, [])
    for worker in endpoint["fleet"]:
        if worker["id"] == call.path["worker"] and processes.of(call, worker["id"]):
            return logs.event_stream(call, processes.output(call, worker["id"]))
        if worker["id"] == call.path["worker"]:
            lines = logs.boot_lines(worker["image"], worker["started"], worker["ready"])
            jobs = call.account.labelled("jobs", worker["id"])
            return logs.event_stream(call, lines + [line for job in jobs for line in job_life.log_lines(job)])
    raise Refusal(404, "worker not found")


ROUTES = [
    Route("GET", "/v2/serverless/{id}/workers", "serverless", _workers),
    Route("GET", "/v2/serverless/{id}/releases", "serverless", _releases),
    Route("GET", "/v2/serverless/{id}/workers/{worker}/logs", "serverless", _logs),
]
