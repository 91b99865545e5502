"""Failing the jobs of code that is not running, so that nobody waits for it in vain."""

from __future__ import annotations

import json
import os
import time
from typing import Any

from .reporting import StartError, say


def is_queue_worker() -> bool:
    return bool(os.environ.get("RUNPOD_WEBHOOK_GET_JOB"))


def fail_jobs(error: StartError, seconds: float) -> None:
    """Take jobs as Runpod's SDK would, which may not be installed, and fail each one."""
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        url = os.environ["RUNPOD_WEBHOOK_GET_JOB"].replace("$ID", os.environ.get("RUNPOD_POD_ID", ""))
        try:
            job_id = json.loads(_ask(url + "&job_in_progress=0", None, seconds))["id"]
        except Exception as problem:
            # There was no job, or no answer.
            time.sleep(5 if getattr(problem, "code", 0) == 429 else 0.25)
        else:
            fail_job(job_id, error)


def fail_job(job_id: str, error: StartError, body: Any = None) -> None:
    """`body` is sent in place of the error, if part of the job could be saved."""
    url = os.environ["RUNPOD_WEBHOOK_POST_OUTPUT"].replace("$RUNPOD_POD_ID", os.environ.get("RUNPOD_POD_ID", ""))
    report = {"error_type": "StartError", "error_message": error.message, "error_traceback": error.report}
    for pause in (1, 2, 0):
        try:
            _ask(url.replace("$ID", job_id) + "&isStream=false", body or {"error": json.dumps(report)}, 30)
            return say(f"Failed the job {job_id}.")
        except Exception as problem:
            say(f"Couldn't fail the job {job_id} ({problem}).")
            time.sleep(pause)
    return None


def _ask(url: str, body: Any, timeout: float) -> bytes:
    from urllib import request

    headers = {"Authorization": os.environ.get("RUNPOD_AI_API_KEY", ""), "User-Agent": "rpctl-bootstrap"}
    sent = request.Request(url, body and json.dumps(body).encode(), headers)
    # The SDK ignores proxies too.
    with request.build_opener(request.ProxyHandler({})).open(sent, timeout=timeout) as answer:
        return bytes(answer.read())
