"""Jobs that a real worker takes, and the routes on which Runpod's SDK asks for them and answers.

Such a job's `run` holds `process` (the `run` of the process that took it), `chunks`, and then `output` or `error`.
"""

from __future__ import annotations

import json
import math

import httpx

from runpod_iac._sandbox import fleet, processes
from runpod_iac._sandbox.account import Json, Row
from runpod_iac._sandbox.call import Call, Refusal, reply

_MAX_RESULT_BYTES, _MAX_SYNC_RESULT_BYTES = 10 << 20, 20 << 20
_USUAL_TTL = 86400
_TIMED_OUT = "executionTimeout exceeded"


def is_sync(job_id: str) -> bool:
    return job_id.startswith("sync-")


def dropped_at(job: Row) -> float:
    """When Runpod forgets a job that has not ended."""
    return float(job["created"] + (job.get("ttl") or _USUAL_TTL))


def is_real(job: Row) -> bool:
    return "process" in job.get("run", {})


def _is_running(call: Call, job: Row) -> bool:
    return is_real(job) and not job["cancelled"] and call.now < job["run"]["ends"]


def waiting(call: Call, endpoint_id: str) -> list[Row]:
    jobs = call.account.labelled("jobs", endpoint_id)
    return [job for job in jobs if "run" not in job and not job["cancelled"] and call.now < dropped_at(job)]


def in_progress(call: Call, process: Row) -> list[Row]:
    jobs = call.account.labelled("jobs", process["id"])
    return [job for job in jobs if _is_running(call, job) and job["run"]["process"] == process["run"]]


def followed(call: Call, endpoint: Row, job: Row) -> Row:
    """Return the job, after starting a worker if the job is waiting for one."""
    if _is_running(call, job):
        process = processes.of(call, job["run"]["worker"])
        if process and processes.is_running(call, process) and process["run"] == job["run"]["process"]:
            return job
        job = lose(call, job, has_crashed=False)
    elif is_real(job) and job["run"].get("error") == _TIMED_OUT and not (job["cancelled"] or job.get("is_reaped")):
        job = _stop_hung_worker(call, job)
    if "run" not in job and not job["cancelled"] and processes.runs_code(call, endpoint["doc"]):
        fleet.real_worker(call, endpoint)
    return job


def _stop_hung_worker(call: Call, job: Row) -> Row:
    """Runpod stops a worker whose job has run out of time, which may be stuck for good."""
    process = processes.of(call, job["run"]["worker"])
    if process and process["run"] == job["run"]["process"] and not (process["ended"] or in_progress(call, process)):
        call.account.put(processes.TABLE, process | {"ended": call.now})
    return call.account.put("jobs", job | {"is_reaped": True})


def lose(call: Call, job: Row, *, has_crashed: bool) -> Row:
    """Queue a job again whose process has gone. After a crash it gets only one more try."""
    if has_crashed and job.get("has_crashed"):
        lost = {"ends": call.now, "error": "job timed out after 1 retries"}
        return call.account.put("jobs", job | {"run": job["run"] | lost})
    again = {key: value for key, value in job.items() if key != "run"}
    again |= {"has_crashed": has_crashed or job.get("has_crashed"), "streamed": 0, "labels": job["labels"][:1]}
    return call.account.put("jobs", again)


def take(call: Call, process: Row, most: int | None) -> httpx.Response | None:
    """Give jobs to a worker, or return None if there are none. `most` is the size of a batch."""
    endpoint = processes.owner(call, process)
    worker = endpoint and fleet.in_service(call, endpoint, process["id"])
    if not (endpoint and worker) or process.get("is_leaving"):
        # The SDK asks again at once, and stops only between two requests.
        return None if in_progress(call, process) else httpx.Response(204)
    if not process["is_ready"]:
        call.account.put(processes.TABLE, process | {"is_ready": True})
    jobs = waiting(call, endpoint["id"])[: most or 1]
    if not jobs:
        return None
    run = {
        "worker": worker["id"],
        "process": process["run"],
        "image": worker["image"],
        "starts": call.now,
        "chunks": [],
        # The job ends in this way unless the worker answers in time.
        "ends": call.now + (endpoint["doc"]["timeout"] / 1000 or math.inf),
        "outcome": "FAILED",
        "error": _TIMED_OUT,
    }
    for job in jobs:
        call.account.put("jobs", job | {"run": run, "labels": [endpoint["id"], worker["id"]]})
    taken = [{"id": job["id"], "input": job["input"]} for job in jobs]
    return reply(taken if most else taken[0])


def to_stop(call: Call, process: Row) -> httpx.Response | None:
    """The jobs that were cancelled or ran out of time, each named once."""
    jobs = [job for job in call.account.labelled("jobs", process["id"]) if is_real(job) and not _is_running(call, job)]
    jobs = [job for job in jobs if not job["run"].get("is_settled")]
    for job in jobs:
        call.account.put("jobs", job | {"run": job["run"] | {"is_settled": True}})
    return reply({"jobsToStop": [job["id"] for job in jobs]}) if jobs else None


def receive(call: Call, process: Row, job_id: str, *, is_chunk: bool) -> httpx.Response:
    body = _result(call, _MAX_SYNC_RESULT_BYTES if is_sync(job_id) else _MAX_RESULT_BYTES)
    if job := next((job for job in in_progress(call, process) if job["id"] == job_id), None):
        run = job["run"]
        if is_chunk:
            run = run | {"chunks": [*run["chunks"], body.get("output")]}
        elif body.get("status") == "IN_PROGRESS":
            run = run | {"progress": body.get("output")}
        else:
            run = {key: value for key, value in run.items() if key != "error"} | {"ends": call.now, "is_settled": True}
            run |= {key: body[key] for key in ("output", "error") if body.get(key) is not None}
            run["outcome"] = "FAILED" if "error" in run else "COMPLETED"
        call.account.put("jobs", job | {"run": run})
    if body.get("stopPod"):
        call.account.put(processes.TABLE, process | {"ended": call.now})
    return reply({})


def _result(call: Call, max_bytes: int) -> Json:
    body = call.body(lambda value, place: iter(()), max_bytes)
    if not isinstance(body, dict) or not isinstance(body.get("error"), str | None):
        raise Refusal(400, f"not a job's result: {json.dumps(body)[:100]}")
    return body
