"""Runs one job on a queue endpoint. The job is sent once, and is cancelled if rpctl stops waiting for it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from runpod_iac import _advice as advice
from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.jobs import PAUSED, Job, JobGoneError, Queue, error_in
from runpod_iac._deploy.signals import stopping_on_signals
from runpod_iac._errors import Abandoned, RpctlError, StoppedError
from runpod_iac._kinds.field_types.values import show_duration
from runpod_iac._kinds.health.checks import excerpt
from runpod_iac._polling import Poller
from runpod_iac._workloads.lookup import Deployed

_SUBMIT_GRACE, _CANCEL_WAIT = 4.0, 2.0
"""After Ctrl-C, how long to wait for the job's id, and then for Runpod to confirm the cancel."""
_NEW_ENDPOINT_SECONDS = 15.0
_USUAL_LIFETIME = 86400
"""Runpod forgets a job a day after it was sent."""
_STATUS_TEXT = {"IN_QUEUE": "is waiting for a worker", "IN_PROGRESS": "is running"}

Show = Callable[[Any, bool], None]
"""Takes a value, and whether it is one chunk of several."""


def run_job(api: Api, endpoint: Deployed, input: Json, show: Show, *, streaming: bool) -> None:
    """Send a job and show its output. After a signal, it cancels the job and raises KeyboardInterrupt."""
    stop = threading.Event()
    invocation = _Invocation(api.stopped_by(stop), endpoint, show, streaming)
    try:
        with stopping_on_signals(stop, api.say):
            invocation.run(input)
    except (StoppedError, Abandoned):
        raise KeyboardInterrupt from None


class _Invocation:
    """Sends one job, follows it to its end, and shows its output."""

    def __init__(self, api: Api, endpoint: Deployed, show: Show, streaming: bool) -> None:
        self._api = api
        self._address = endpoint.address
        self._job_timeout = endpoint.live.values.get("job_timeout") or _USUAL_LIFETIME
        self._queue = Queue(api, endpoint.live.raw)
        self._show = show
        self._streaming = streaming
        self._last_chunks: list[Any] = []

    @property
    def _logs(self) -> str:
        return advice.quoted("logs", self._address)

    def run(self, input: Json) -> None:
        job = self._submit(input)
        try:
            job = self._wait(job)
            if self._streaming and job.id:
                # Chunks can still be waiting when the job has ended, and only `status` tells why it failed.
                self._show_chunks(self._queue.last_chunks(job.id, self._last_chunks, self._api.request_timeout))
                job = self._queue.status(job.id)
        except JobGoneError as error:
            raise RpctlError(
                f"{error.message}. The queue was purged, or the job or its result has expired.",
                "It will not run any more. Send it again if you still need it.",
            ) from None
        self._report(job)

    def _submit(self, input: Json) -> Job:
        poller = Poller(self._api, self._api.wait_timeout)

        def wait(refusal: ApiError) -> None:
            is_new = self._api.clock.now() - poller.started < _NEW_ENDPOINT_SECONDS
            if poller.is_over or not (is_new or refusal.status == PAUSED):
                raise refusal
            if not poller.turns:
                self._api.say(f"Waiting for {self._address} to accept jobs.")
            poller.wait()

        try:
            return self._queue.submit(input, wait, grace=_SUBMIT_GRACE)
        except UnclearError as error:
            message = f"The job may or may not have been accepted: {error.message}"
            remedy = "It was not sent again. See the endpoint's requests in the Runpod console before you repeat it."
            if self._api.stop and self._api.stop.is_set():
                self._api.say(f"{message}. {remedy}")
                raise StoppedError from None
            raise RpctlError(message, remedy) from None
        except ApiError as error:
            remedy = error.remedy or f"Check the input, and see {advice.quoted('status')}."
            raise RpctlError(f"{self._address} refused the job: {error.message}", remedy) from None

    def _wait(self, job: Job) -> Job:
        # Runpod may run a job twice, if its first worker is lost.
        longest = self._api.wait_timeout + 2 * self._job_timeout
        poller = Poller(self._api, longest, first=0.25, longest=2)
        said, seen_running = "", poller.started

        def wait(job: Job) -> None:
            nonlocal said
            if job.status not in ("", said):
                self._api.say(f"Job {job.id} {_STATUS_TEXT.get(said := job.status, f'is {job.status}')}.")
            if self._api.clock.now() - seen_running >= self._api.wait_timeout:
                raise RpctlError(
                    f"Job {job.id} was not seen to run for {show_duration(self._api.wait_timeout)}.",
                    f"See {advice.quoted('status')} and {self._logs}, or raise --wait-timeout.",
                )
            if not poller.wait():
                raise RpctlError(
                    f"Job {job.id} has not ended after {show_duration(longest)}, well past its `job_timeout`.",
                    f"See {self._logs}.",
                )

        def read(job_id: str) -> Job:
            nonlocal seen_running
            job = self._queue.new_chunks(job_id) if self._streaming else self._queue.status(job_id)
            if self._streaming and job.chunks:
                self._show_chunks(job.chunks)
                poller.hurry()
            if job.status == "IN_PROGRESS":
                seen_running = self._api.clock.now()
            return job

        return self._queue.follow(job, wait, read, self._cancel)

    def _show_chunks(self, chunks: list[Any]) -> None:
        for chunk in chunks:
            self._show(chunk, True)
        self._last_chunks = chunks or self._last_chunks

    def _cancel(self, job_id: str) -> None:
        outcomes = {
            True: "was cancelled.",
            None: "is being cancelled. Runpod can take 20 seconds to stop it, and has not confirmed yet.",
            False: "could not be cancelled and may still run. Cancel it in the Runpod console.",
        }
        self._api.say(f"Job {job_id} {outcomes[self._queue.cancel(job_id, _CANCEL_WAIT)]}")

    def _report(self, job: Job) -> None:
        if job.failure:
            raise RpctlError(f"Job {job.id} failed: {self._api.redact(job.failure)}", f"See {self._logs}.")
        if not self._last_chunks:
            self._show(job.output, self._streaming)
            if job.output is None or job.output == []:
                hint = "" if self._streaming else " A generator's output needs --stream."
                self._api.say(
                    f"Job {job.id} completed with no output. The handler returned nothing, or Runpod refused its "
                    f"result as too large.{hint} See {self._logs}."
                )
        # One failed item does not spoil the rest of a batch, so this is only a warning here. A check would fail.
        if error := error_in(self._last_chunks or job.output):
            self._api.say(f"Job {job.id} completed, but its output reports an error: {excerpt(self._api, error)}")
