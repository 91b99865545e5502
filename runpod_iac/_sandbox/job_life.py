"""A queued job over time. A simulated job's result and timing are decided when a worker takes it."""

from __future__ import annotations

import json

from runpod_iac._sandbox import fleet, images, processes, real_jobs
from runpod_iac._sandbox.account import Json, Row
from runpod_iac._sandbox.call import Call
from runpod_iac._sandbox.logs import Line, printed

_SECONDS_PER_CHUNK = 0.5
_MAX_SLEEP_SECONDS = 7 * 86400
_EMPTY_INPUT_SECONDS = 60.0
"""An empty input is dropped on its way to the worker, which ignores the job. Runpod tries twice and gives up."""
_RESULT_KEPT, _SYNC_RESULT_KEPT = 1800, 60


def _instructions(job: Row) -> Json:
    return job["input"] if isinstance(job["input"], dict) else {}


def _chunks(job: Row) -> list[object]:
    chunks = _instructions(job).get("stream")
    return chunks if isinstance(chunks, list) else []


def _duration(job: Row) -> float:
    sleep = _instructions(job).get("sleep")
    asked = min(max(sleep, 0), _MAX_SLEEP_SECONDS) if isinstance(sleep, int | float) else 0
    return float(asked or len(_chunks(job)) * _SECONDS_PER_CHUNK)


def dispatched(call: Call, endpoint: Row, job: Row) -> Row:
    """Assign a worker to the job, if it needs one and one can take it."""
    if real_jobs.is_real(job) or (job["input"] and processes.runs_code(call, endpoint["doc"])):
        return real_jobs.followed(call, endpoint, job)
    if "run" in job or job["cancelled"]:
        return job
    duration = _duration(job)
    allowed = min(duration, endpoint["doc"]["timeout"] / 1000 or duration)
    worker = fleet.engage(call, endpoint, allowed)
    if worker is None or images.crashes(worker["image"]):
        return job
    starts = max(call.now, worker["ready"])
    run = {"worker": worker["id"], "image": worker["image"], "starts": starts, "ends": starts + allowed}
    if not job["input"]:
        run |= {"outcome": "FAILED", "error": "job timed out after 1 retries", "ends": starts + _EMPTY_INPUT_SECONDS}
    elif images.is_broken(worker["image"]):
        run |= {"outcome": "FAILED", "error": images.BROKEN_ERROR, "ends": starts}
    elif allowed < duration:
        run |= {"outcome": "FAILED", "error": "executionTimeout exceeded"}
    elif failure := _instructions(job).get("fail"):
        run |= {"outcome": "FAILED", "error": failure if isinstance(failure, str) else json.dumps(failure)}
    else:
        run |= {"outcome": "COMPLETED"}
    return call.account.put("jobs", job | {"run": run, "labels": [endpoint["id"], worker["id"]]})


def status(call: Call, job: Row) -> str:
    if job["cancelled"]:
        return "CANCELLED"
    if "run" not in job or call.now < job["run"]["starts"]:
        return "IN_QUEUE"
    return "IN_PROGRESS" if call.now < job["run"]["ends"] else str(job["run"]["outcome"])


def has_expired(call: Call, job: Row) -> bool:
    """A job is dropped at the end of its lifetime, even while it runs. A result is kept for a while after its end."""
    ended, dropped = job["cancelled"] or job.get("run", {}).get("ends"), real_jobs.dropped_at(job)
    if ended is None or ended > dropped:
        return call.now >= dropped
    return bool(call.now >= ended + (_SYNC_RESULT_KEPT if real_jobs.is_sync(job["id"]) else _RESULT_KEPT))


def view(call: Call, job: Row) -> Json:
    shown = {"id": job["id"], "status": status(call, job)}
    if shown["status"] in ("IN_QUEUE", "CANCELLED"):
        return shown
    run = job["run"]
    shown |= {"workerId": run["worker"], "delayTime": round((run["starts"] - job["created"]) * 1000)}
    if shown["status"] == "IN_PROGRESS":
        return shown | ({"output": run["progress"]} if "progress" in run else {})
    simulated = _instructions(job).get("return", {"echo": job["input"], "image": run["image"]})
    output = run.get("output") if real_jobs.is_real(job) else simulated
    result = {"error": run["error"]} if "error" in run else {} if output in (None, {}) else {"output": output}
    return shown | result | {"executionTime": round((run["ends"] - run["starts"]) * 1000)}


def chunks_so_far(call: Call, job: Row) -> list[object]:
    if real_jobs.is_real(job):
        return list(job["run"]["chunks"])
    run, chunks = job.get("run"), _chunks(job)
    if not run or not chunks or images.is_broken(run["image"]):
        return []
    until, step = min(job["cancelled"] or call.now, run["ends"]), _duration(job) / len(chunks)
    return [chunk for index, chunk in enumerate(chunks) if run["starts"] + index * step <= until]


def log_lines(job: Row) -> list[Line]:
    run = job["run"]
    errors = images.TRACEBACK if images.is_broken(run["image"]) else [run["error"]] if "error" in run else []
    lines = printed(run["starts"], f"job {job['id']} started")
    lines += printed(run["ends"], *errors, f"job {job['id']} ended: {run['outcome']}")
    return [line for line in lines if not job["cancelled"] or line[0] <= job["cancelled"]]
