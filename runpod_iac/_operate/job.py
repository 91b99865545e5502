"""One job on a queue endpoint: sent once, and cancelled if nobody is going to wait for it."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.jobs import Queue, has_ended, job_error
from runpod_iac._engine.signals import stopping_on_signals
from runpod_iac._errors import Abandoned, RpctlError, StoppedError
from runpod_iac._kinds.values import show_duration
from runpod_iac._operate.deployed import Deployed
from runpod_iac._redaction import Redactor

# A job cannot be cancelled until `runsync` has returned its id, so this is how long Ctrl-C may take.
_SYNC_WAIT = 3.0
_SHORTEST_PAUSE = 0.25
_LONGEST_PAUSE = 2.0
_DOING = {"IN_QUEUE": "is waiting for a worker", "IN_PROGRESS": "is running"}

Show = Callable[[Any, bool], None]
"""Takes a value, and whether it is one of several."""


def run_job(api: Api, endpoint: Deployed, input: Any, show: Show, *, streaming: bool) -> None:
    """Raises KeyboardInterrupt after a signal, once the job has been cancelled."""
    stop = threading.Event()
    job = _Job(api.stopped_by(stop), endpoint, show, streaming)
    try:
        with stopping_on_signals(stop, api.say):
            job.run(input)
    except (StoppedError, Abandoned):
        raise KeyboardInterrupt from None


class _Job:
    def __init__(self, api: Api, endpoint: Deployed, show: Show, streaming: bool) -> None:
        self._api = api
        self._address = endpoint.address
        self._queue = Queue(api, endpoint.live.raw)
        self._show = show
        self._streaming = streaming
        self._id = ""
        self._last_chunks: list[Any] = []

    def run(self, input: Any) -> None:
        job = self._submit(input)
        self._id = str(job.get("id") or "")
        try:
            job = self._wait(job)
        except RpctlError:
            was_cancelled = self._queue.cancel(self._id)
            self._api.say(
                f"Job {self._id} was cancelled."
                if was_cancelled
                else f"Job {self._id} could not be cancelled and may still run. Cancel it in the Runpod console."
            )
            raise
        if failure := job_error(job):
            raise RpctlError(
                f"Job {self._id} failed: {self._api.redact(_readable(failure))}",
                f"See `rpctl logs {self._address}`.",
            )
        if not self._last_chunks:
            self._show(redacted(job.get("output"), self._api.redact), self._streaming)

    def _submit(self, input: Any) -> Json:
        try:
            return self._queue.submit(input, None if self._streaming else _SYNC_WAIT)
        except UnclearError as error:
            raise RpctlError(
                f"The job may or may not have been accepted: {error.message}",
                "It was not sent again. See the endpoint's requests in the Runpod console before you repeat it.",
            ) from None
        except ApiError as error:
            remedy = error.remedy or "Check the input. A new endpoint can take a moment to accept jobs."
            raise RpctlError(f"{self._address} refused the job: {error.message}", remedy) from None

    def _wait(self, job: Json) -> Json:
        pause, said, worked_at = _SHORTEST_PAUSE, None, self._api.clock.now()
        while not has_ended(job):
            if (status := str(job.get("status"))) != said:
                self._api.say(f"Job {self._id} {_DOING.get(said := status, f'is {status}')}.")
            # A job that is running is bounded by the endpoint's own timeout.
            if self._api.clock.now() - worked_at >= self._api.wait_timeout:
                raise RpctlError(
                    f"Job {self._id} was not seen to run for {show_duration(self._api.wait_timeout)}.",
                    f"See `rpctl status` and `rpctl logs {self._address}`, or raise --wait-timeout.",
                )
            self._api.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)
            with suppress(UnclearError):
                job = self._queue.partial_output(self._id) if self._streaming else self._queue.status(self._id)
                pause = _SHORTEST_PAUSE if self._show_chunks(job) else pause
                worked_at = self._api.clock.now() if job.get("status") == "IN_PROGRESS" else worked_at
        if not (self._streaming and self._id):
            return job
        # Chunks can still be waiting when the job has ended, and only `status` tells why it failed.
        while (rest := self._queue.partial_output(self._id)).get("stream") != self._last_chunks:
            if not self._show_chunks(rest):
                break
        return self._queue.status(self._id)

    def _show_chunks(self, answer: Json) -> bool:
        chunks = (self._streaming and answer.get("stream")) or []
        for chunk in chunks:
            value = chunk.get("output", chunk) if isinstance(chunk, dict) else chunk
            self._show(redacted(value, self._api.redact), True)
        self._last_chunks = chunks or self._last_chunks
        return bool(chunks)


def redacted(value: Any, redact: Redactor) -> Any:
    """Value by value, so that the result is still JSON."""
    if isinstance(value, dict):
        return {redact(key): redacted(item, redact) for key, item in value.items()}
    if isinstance(value, list):
        return [redacted(item, redact) for item in value]
    return redact(value) if isinstance(value, str) else value


def _readable(failure: str) -> str:
    """Runpod's Python SDK reports a handler's exception as JSON inside a string."""
    with suppress(ValueError, TypeError, KeyError, AttributeError):
        report = json.loads(failure)
        return f"{report['error_message']}\n{report.get('error_traceback') or ''}".rstrip()
    return failure.rstrip()
