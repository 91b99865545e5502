"""Jobs and workers of a serverless endpoint."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from runpod_iac._api.client import Api, Json, item_path
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._errors import RpctlError

_ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMED_OUT")


def has_ended(job: Json) -> bool:
    return job.get("status") in _ENDED


def job_error(job: Json) -> str | None:
    """Why an ended job did not succeed. A handler can report an error and still complete."""
    output = job.get("output")
    error = job.get("error") or (output.get("error") if isinstance(output, dict) else None)
    if error:
        return error if isinstance(error, str) else json.dumps(error, ensure_ascii=False)
    return None if job.get("status") == "COMPLETED" else f"the job ended as {job.get('status')}"


def workers(api: Api, endpoint_id: str) -> list[Json]:
    return api.listing(item_path("/v2/serverless", endpoint_id) + "/workers", "workers")


class Queue:
    def __init__(self, api: Api, endpoint: Json) -> None:
        self._api = api
        self._urls = endpoint.get("requestUrls") or {}

    def _url(self, verb: str, job_id: str = "") -> str:
        if not self._urls.get(verb):
            raise ApiError(f"Runpod gave the endpoint no `{verb}` URL", "Check that it is a queue endpoint.")
        url: str = self._urls[verb]
        if job_id and "{job_id}" not in url:
            url = url.rstrip("/") + "/{job_id}"
        return url.replace("{job_id}", quote(job_id, safe=""))

    def submit(self, input: Any, wait: float | None = None) -> Json:
        """Send a job once. With `wait`, Runpod holds the answer for up to that many seconds."""
        if wait is None:
            job = self._api.send("POST", self._url("run"), {"input": input})
        else:
            job = self._api.send(
                "POST",
                self._url("runSync"),
                {"input": input},
                params={"wait": str(round(wait * 1000))},
                timeout=wait + self._api.request_timeout,
            )
        if not job or not (job.get("id") or has_ended(job)):
            raise UnclearError("Runpod's answer names no job", "See the endpoint's requests in the Runpod console.")
        return job

    def status(self, job_id: str) -> Json:
        return self._api.get(self._url("status", job_id))

    def partial_output(self, job_id: str) -> Json:
        return self._api.get(self._url("stream", job_id))

    def cancel(self, job_id: str) -> bool:
        """Sent even when the run is stopping, which is when it is needed."""
        with suppress(RpctlError):
            self._api.stopped_by(None).send("POST", self._url("cancel", job_id))
            return True
        return False
