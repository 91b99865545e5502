"""An endpoint's workers over time. Each stores when it becomes ready and when it retires, so no timer is needed."""

from __future__ import annotations

import math
from datetime import datetime

from runpod_iac._sandbox import images, processes
from runpod_iac._sandbox.account import Json, Row
from runpod_iac._sandbox.call import Call, Refusal, new_id

_WARM_FOR = 600.0
"""Far longer than an idle timeout, so that a worker is still warm when the user types the next command."""
MAX_WORKERS = 100
_RETIRED_KEPT = 10
"""Retired workers are kept, so that the log of a worker that has just gone can still be read."""


def _is_alive(call: Call, worker: Json) -> bool:
    return worker["retires"] is None or call.now < worker["retires"]


def alive(call: Call, endpoint: Row) -> list[Json]:
    return [worker for worker in endpoint["fleet"] if _is_alive(call, worker)]


def is_stale(endpoint: Row, worker: Json) -> bool:
    return bool(worker["version"] != endpoint["doc"]["version"])


def never_answers_ping(endpoint: Row, worker: Json) -> bool:
    """A load balancer asks `/ping` whatever HEALTH_CHECK_PATH says, and sends nothing until that answers."""
    return endpoint["doc"]["type"] == "LOAD_BALANCER" and images.says(worker["image"], "noping")


def status(call: Call, endpoint: Row, worker: Json) -> str:
    if call.now < worker["ready"]:
        return "INITIALIZING"
    if images.crashes(worker["image"]):
        return "UNHEALTHY"
    if process := processes.of(call, worker["id"]):
        if not process["is_ready"] and (process["ended"] or processes.is_running(call, process)):
            return "UNHEALTHY" if process["ended"] else "INITIALIZING"
        runs = (job["run"] for job in call.account.labelled("jobs", worker["id"]) if not job["cancelled"])
        return "RUNNING" if any(call.now < run["ends"] for run in runs) else "IDLE"
    return "RUNNING" if call.now < worker["busy_until"] or never_answers_ping(endpoint, worker) else "IDLE"


def uptime(call: Call, worker: Json) -> int | None:
    """None during the first half of a cold start, which is spent on pulling the image."""
    seconds = call.now - (worker["started"] + worker["ready"]) / 2
    return None if seconds < 0 else int(seconds)


def standby(call: Call, endpoint: Row) -> list[Json]:
    """Workers beyond `workers.max` that run no container. They stay on an old release long after the others."""
    doc, releases = endpoint["doc"], endpoint["releases"]
    if doc["workers"]["max"] < 2 and not endpoint.get("paused_with_standby"):
        return []
    adopted_by = call.now - call.settings.standby_stale_for
    adopted = (each for each in releases if datetime.fromisoformat(each["createdAt"]).timestamp() <= adopted_by)
    version = next(adopted, releases[-1])["version"]
    is_replacing = version != doc["version"] and doc["workers"]["max"]
    statuses = ("IDLE", "THROTTLED", "INITIALIZING" if is_replacing else "IDLE")
    return [
        {"id": f"{endpoint['id'][:8]}v{version}s{index}", "version": version, "status": statuses[index % 3]}
        for index in range(call.settings.standby_workers)
    ]


def refuse_if_paused(call: Call, endpoint: Row) -> None:
    """The host that takes requests learns late that `workers.max` has risen from 0."""
    if endpoint["doc"]["workers"]["max"] == 0 or call.now < endpoint.get("resumed", 0) + call.settings.paused_for:
        refusal = Refusal(409, "Endpoint is paused (max_workers=0). Set max_workers > 0 to accept work.")
        refusal.problem["code"] = "ENDPOINT_PAUSED"
        raise refusal


def _new_worker(call: Call, doc: Json) -> Json:
    is_real = processes.runs_code(call, doc)
    ready = call.now + (0 if is_real else images.start_time(doc["image"], call.settings.cold_start))
    return {
        "id": new_id(),
        "version": doc["version"],
        "image": doc["image"],
        "started": call.now,
        "ready": ready,
        "busy_until": 0.0,
        "retires": None,
    }


def on_demand(call: Call, doc: Json) -> Json:
    """A new worker that is not always on."""
    worker = _new_worker(call, doc)
    return worker | {"retires": worker["ready"] + _WARM_FOR}


def busy_until(endpoint: Row, worker: Json, moment: float) -> Json:
    """The worker with work up to this moment. That keeps it warm, unless it is of an old release."""
    worker = worker | {"busy_until": max(worker["busy_until"], moment)}
    stays = worker["retires"] is not None and not is_stale(endpoint, worker)
    return worker | {"retires": worker["busy_until"] + _WARM_FOR} if stays else worker


def _with_workers(call: Call, endpoint: Row, workers: list[Json]) -> Row:
    retired = [worker for worker in endpoint["fleet"] if not _is_alive(call, worker)]
    return endpoint | {"fleet": retired[-_RETIRED_KEPT:] + workers}


def after_edit(call: Call, endpoint: Row, rolled: bool) -> Row:
    """Start and retire workers to match the endpoint's release and its limits."""
    bounds, workers, on_latest = endpoint["doc"]["workers"], [], 0
    is_real = processes.runs_code(call, endpoint["doc"])
    for worker in map(dict, alive(call, endpoint)):
        # A real worker of an old release could not be started again, so it only finishes the jobs that it has.
        if bounds["max"] == 0 or (rolled and (is_real or images.crashes(worker["image"]))):
            worker["retires"] = call.now
        elif not is_stale(endpoint, worker):
            if on_latest < bounds["min"]:
                worker["retires"] = None
            elif on_latest >= bounds["max"] or worker["retires"] is None:
                worker["retires"] = call.now
            on_latest += 1
        elif rolled and worker["version"] == endpoint["doc"]["version"] - 1:
            worker |= {"ready": min(worker["ready"], call.now), "retires": call.now + call.settings.stale_for}
        workers.append(worker)
    workers += [_new_worker(call, endpoint["doc"]) for _ in range(on_latest, min(bounds["min"], MAX_WORKERS))]
    # With a resident host, a worker starts before any request, so that its log shows whether the code works.
    if is_real and rolled and bounds["max"] and call.host and call.host.resident():
        if not bounds["min"]:
            workers.append(on_demand(call, endpoint["doc"]))
        processes.start(call, next(each for each in workers if _is_alive(call, each))["id"], endpoint["id"])
    return _with_workers(call, endpoint, workers)


def engage(call: Call, endpoint: Row, seconds: float = 0.0, preferred: str = "") -> Json | None:
    """Give work to a worker, starting one if need be. The oldest is chosen, even if it is of an old release."""
    if endpoint["doc"]["workers"]["max"] == 0:
        return None
    workers = alive(call, endpoint) or [on_demand(call, endpoint["doc"])]
    first = next((worker for worker in workers if worker["id"] == preferred), workers[0])
    worker = busy_until(endpoint, first, max(call.now, first["ready"]) + seconds)
    call.account.put("serverless", _with_workers(call, endpoint, [worker if w is first else w for w in workers]))
    return worker


def in_service(call: Call, endpoint: Row, worker_id: str) -> Json | None:
    return next((each for each in alive(call, endpoint) if each["id"] == worker_id), None)


def real_worker(call: Call, endpoint: Row) -> Row | None:
    """The process of the one worker that runs the endpoint's code, which is started if need be."""
    worker = next(iter(alive(call, endpoint)), None)
    # A row with code in it is large, so it is not written for every request.
    if not worker or (worker["retires"] or math.inf) < call.now + _WARM_FOR / 2:
        worker = engage(call, endpoint)
    return worker and processes.want(call, worker["id"], endpoint["id"])
