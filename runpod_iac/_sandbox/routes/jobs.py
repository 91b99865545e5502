"""A queue endpoint's job API."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from functools import partial

import httpx

from runpod_iac._sandbox import fleet, gate, job_life, processes
from runpod_iac._sandbox.account import Row
from runpod_iac._sandbox.call import Call, Refusal, Route, reply
from runpod_iac._sandbox.forwarding import Awaited
from runpod_iac._sandbox.routes.endpoints import ENDPOINTS
from runpod_iac._sandbox.shapes import anything, integer, record
from runpod_iac._sandbox.timing import held

_POLICY = record({"ttl": integer(10_000, 7 * 86_400_000), "executionTimeout": anything, "lowPriority": anything})
_JOB = record(dict.fromkeys(("input", "webhook", "s3Config"), anything) | {"policy": _POLICY}, "input")
_MAX_RUN_BYTES, _MAX_RUN_SYNC_BYTES = 10 << 20, 20 << 20


def _queue(call: Call) -> Row:
    endpoint = ENDPOINTS.addressed(call)
    if endpoint["doc"]["type"] != "QUEUE":
        raise Refusal(404, "a load balancer has no queue")
    return endpoint


def _job(call: Call) -> Row:
    endpoint, job = _queue(call), call.find("jobs", call.path["job"], "job")
    if endpoint["id"] not in job["labels"] or job_life.has_expired(call, job):
        raise Refusal(404, "job not found")
    return job_life.dispatched(call, endpoint, job)


def _enqueue(call: Call, job_id: str, job_input: object, ttl: float | None) -> Row:
    endpoint = _queue(call)
    job = call.new_row(id=job_id, input=job_input, ttl=ttl, cancelled=None, streamed=0, labels=[endpoint["id"]])
    return job_life.dispatched(call, endpoint, call.account.put("jobs", job))


def _submit(call: Call, id_prefix: str, most_bytes: int) -> Row:
    fleet.refuse_if_paused(call, _queue(call))
    body = call.body(_JOB, most_bytes)
    job_input, ttl = body["input"], body.get("policy", {}).get("ttl")
    if not isinstance(job_input, dict | None):
        raise Refusal(400, "invalid request body: input must be an object")
    return _enqueue(call, f"{id_prefix}{uuid.uuid4()}", job_input, ttl and ttl / 1000)


def _run(call: Call) -> httpx.Response:
    return reply({"id": _submit(call, "", _MAX_RUN_BYTES)["id"], "status": "IN_QUEUE"})


def _run_sync(call: Call) -> httpx.Response:
    wait = call.query_integer("wait", 90_000, 1000, 300_000)
    job = _submit(call, "sync-", _MAX_RUN_SYNC_BYTES)
    if "run" not in job and processes.runs_code(call, _queue(call)["doc"]):
        return Awaited(f"/jobs/{call.path['id']}/status/{job['id']}", wait / 1000)
    # For a simulated job any wait runs out at once, and an unfinished job is handed back to be polled.
    return reply(job_life.view(call, job))


def _status(call: Call) -> httpx.Response:
    return reply(job_life.view(call, _job(call)))


def _stream(call: Call) -> httpx.Response:
    job = _job(call)
    fresh = job_life.chunks_so_far(call, job)[job["streamed"] :]
    if fresh:
        call.account.put("jobs", job | {"streamed": job["streamed"] + len(fresh)})
    return reply({"status": job_life.status(call, job), "stream": [{"output": chunk} for chunk in fresh]})


def _cancel(call: Call) -> httpx.Response:
    job = _job(call)
    was = job_life.status(call, job)
    if was in ("IN_QUEUE", "IN_PROGRESS"):
        job = call.account.put("jobs", job | {"cancelled": call.now})
    answer = reply({"id": job["id"], "status": job_life.status(call, job)})
    return held(answer, call.settings.cancel_time if was == "IN_PROGRESS" else 0)


def _retry(call: Call) -> httpx.Response:
    job = _job(call)
    if job_life.status(call, job) not in ("FAILED", "TIMED_OUT"):
        raise Refusal(400, "only a failed or timed-out job can be retried")
    return reply({"id": _enqueue(call, job["id"], job["input"], job.get("ttl"))["id"], "status": "IN_QUEUE"})


def _purge(call: Call) -> httpx.Response:
    jobs = call.account.labelled("jobs", _queue(call)["id"])
    waiting = [job for job in jobs if job_life.status(call, job) == "IN_QUEUE"]
    for job in waiting:
        call.account.delete("jobs", job["id"])
    return reply({"removed": len(waiting), "status": "completed"})


def _limited(verb: str, handle: Callable[[Call], httpx.Response], call: Call) -> httpx.Response:
    gate.count_job_request(call, verb)
    return handle(call)


ROUTES = [
    Route(method, f"/jobs/{{id}}/{path}", "", partial(_limited, path.partition("/")[0], handle))
    for method, path, handle in (
        ("POST", "run", _run),
        ("POST", "runsync", _run_sync),
        ("*", "status/{job}", _status),
        ("*", "stream/{job}", _stream),
        ("POST", "cancel/{job}", _cancel),
        ("POST", "retry/{job}", _retry),
        ("POST", "purge-queue", _purge),
    )
]
