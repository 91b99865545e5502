"""Runs one job on a queue endpoint. The job is sent once."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from runpod_iac import _advice as advice
from runpod_iac._api.client import Api, Json
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.jobs import Job, JobGoneError, Queue, error_in
from runpod_iac._deploy.signals import stopping_on_signals
from runpod_iac._errors import Abandoned, RpctlError, StoppedError
from runpod_iac._kinds.health.checks import excerpt
from runpod_iac._polling import Poller
from runpod_iac._wording import show_duration
from runpod_iac._workloads.lookup import Deployed

SUBMIT_GRACE, CANCEL_WAIT = 4.0, 2.0
"""After Ctrl-C, how long to wait for the job's id, and then for Runpod to confirm the cancel."""
NEW_ENDPOINT_SECONDS = 15.0
_USUAL_LIFETIME = 86400
"""Runpod forgets a job a day after it was sent."""
_STATUS_TEXT = {"IN_QUEUE": "is waiting for a worker", "IN_PROGRESS": "is running"}
_CANCEL_TEXT = {
    True: "was cancelled.",
    None: "is being cancelled. Runpod can take 20 seconds to stop it, and has not confirmed yet.",
    False: "could not be cancelled and may still run. Cancel it in the Runpod console.",
}

Show = Callable[[Any, bool], None]
"""Takes a value, and whether it is one chunk of several."""


def job_timeout(endpoint: Deployed) -> float:
    return float(endpoint.live.values.get("job_timeout") or _USUAL_LIFETIME)


def longest_wait(api: Api, endpoint: Deployed) -> float:
    """Runpod may run a job twice, if its first worker is lost."""
    return api.wait_timeout + 2 * job_timeout(endpoint)


def overdue(api: Api, endpoint: Deployed, job_id: str) -> RpctlError:
    return RpctlError(
        f"Job {job_id} has not ended after {show_duration(longest_wait(api, endpoint))}, well past its `job_timeout`.",
        f"See {advice.quoted('logs', endpoint.address)}.",
    )


def run_job(api: Api, endpoint: Deployed, input: Json, show: Show, *, streaming: bool) -> None:
    """Send a job and show its output. The job is cancelled if rpctl stops waiting for it, as after a signal."""
    with _interruptible(api) as api:
        call = _submit(api, endpoint, input)
        try:
            for chunk in call.follow(streaming=streaming):
                show(chunk, True)
        except RpctlError as error:
            if not (call.job.has_ended or isinstance(error, JobGoneError)):
                api.say(f"Job {call.job.id} {_CANCEL_TEXT[call.cancel()]}")
            raise
        output = call.output()
        if not call.last_chunks:
            show(output, streaming)
            if output is None or output == []:
                hint = "" if streaming else " A generator's output needs --stream."
                api.say(
                    f"Job {call.job.id} completed with no output. The handler returned nothing, or Runpod refused its "
                    f"result as too large.{hint} See {advice.quoted('logs', endpoint.address)}."
                )
        # One failed item does not spoil the rest of a batch, so this is only a warning here. A check would fail.
        if reported := error_in(call.last_chunks or output):
            api.say(f"Job {call.job.id} completed, but its output reports an error: {excerpt(api, reported)}")


def start_job(api: Api, endpoint: Deployed, input: Json) -> Call:
    """Send a job and leave it running. After a signal nobody would learn its id, so it is then cancelled."""
    with _interruptible(api) as api:
        call = _submit(api, endpoint, input)
        if api.stop and api.stop.is_set():
            call.cancel()
            raise StoppedError
    return call


@contextmanager
def _interruptible(api: Api) -> Iterator[Api]:
    """A signal ends the waits of the client that this yields, and then comes out as KeyboardInterrupt."""
    stop = threading.Event()
    try:
        with stopping_on_signals(stop, api.say):
            yield api.stopped_by(stop)
    except (StoppedError, Abandoned):
        raise KeyboardInterrupt from None


def _submit(api: Api, endpoint: Deployed, input: Json) -> Call:
    poller, queue = Poller(api, api.wait_timeout), Queue(api, endpoint.live.raw)

    def wait(refusal: ApiError) -> None:
        is_new = api.clock.now() - poller.started < NEW_ENDPOINT_SECONDS
        if poller.is_over or (refusal.status == 404 and not is_new):
            raise refusal
        if not poller.turns:
            api.say(f"Waiting for {endpoint.address} to accept jobs.")
        poller.wait()

    try:
        return Call(api, endpoint, queue, queue.submit(input, wait, grace=SUBMIT_GRACE))
    except UnclearError as error:
        message = f"The job may or may not have been accepted: {error.message}"
        remedy = "It was not sent again. See the endpoint's requests in the Runpod console before you repeat it."
        if api.stop and api.stop.is_set():
            api.say(f"{message}. {remedy}")
            raise StoppedError from None
        raise RpctlError(message, remedy) from None
    except ApiError as error:
        remedy = error.remedy or f"Check the input, and see {advice.quoted('status')}."
        raise RpctlError(f"{endpoint.address} refused the job: {error.message}", remedy) from None


class Call:
    """A job that Runpod has accepted. `job` is the last that was heard of it."""

    def __init__(self, api: Api, endpoint: Deployed, queue: Queue, job: Job) -> None:
        self._api = api
        self._endpoint = endpoint
        self._queue = queue
        self.job = job
        self.last_chunks: list[Any] = []
        self._chunks_seen = 0

    @property
    def _logs(self) -> str:
        return advice.quoted("logs", self._endpoint.address)

    def refresh(self) -> Job:
        """An ended job is not read again, so its result stays at hand after Runpod has forgotten it."""
        if not self.job.has_ended:
            with _explaining_loss():
                self.job = self._queue.status(self.job.id)
        return self.job

    def follow(self, *, streaming: bool, timeout: float | None = None) -> Iterator[Any]:
        """Wait for the job's end, and yield its chunks if `streaming`. Giving up does not cancel the job."""
        api, job = self._api, self.job
        poller = Poller(api, longest_wait(api, self._endpoint) if timeout is None else timeout, first=0.25, longest=2)
        said, seen_running = "", poller.started

        def wait(job: Job) -> None:
            nonlocal said
            if job.status not in ("", said):
                api.say(f"Job {job.id} {_STATUS_TEXT.get(said := job.status, f'is {job.status}')}.")
            if timeout is None and api.clock.now() - seen_running >= api.wait_timeout:
                raise RpctlError(
                    f"Job {job.id} was not seen to run for {show_duration(api.wait_timeout)}.",
                    f"See {advice.quoted('status')} and {self._logs}, or raise --wait-timeout.",
                )
            if not poller.wait():
                late = TimeoutError(f"Job {job.id} has not ended yet.")
                raise overdue(api, self._endpoint, job.id) if timeout is None else late

        with _explaining_loss():
            for job in self._queue.updates(self.job, wait, self._queue.new_chunks if streaming else self._queue.status):
                if job.status == "IN_PROGRESS":
                    seen_running = api.clock.now()
                if not streaming:
                    self.job = job
                elif job.chunks:
                    poller.hurry()
                    yield from self._noted(job.chunks)
            if streaming and job.id:
                # Chunks can still be waiting when the job has ended, and only `status` tells why it failed.
                self.job = self._queue.status(job.id)
                yield from self._noted(self._queue.last_chunks(job.id, job.chunks, api.request_timeout))
                if job.id in self._queue.streams_in_doubt:
                    self._report_lost_chunks()

    def _report_lost_chunks(self) -> None:
        """Runpod hands out each chunk once, so those of a lost answer are gone. Only the job's output can tell."""
        if not isinstance(whole := self.job.output, list) or not whole:
            self._api.say(f"An answer in the stream of job {self.job.id} was lost, so chunks may be missing.")
        elif 0 < self._chunks_seen < len(whole):
            raise RpctlError(
                f"{len(whole) - self._chunks_seen} of the {len(whole)} chunks of job {self.job.id} were lost.",
                "The job itself completed. To get its whole output at the end, do not stream it.",
            )

    def _noted(self, chunks: list[Any]) -> list[Any]:
        self.last_chunks = chunks or self.last_chunks
        self._chunks_seen += len(chunks)
        return chunks

    def output(self) -> Any:
        """The output of the job, which has ended. Raises if it has failed."""
        if failure := self.job.failure:
            raise RpctlError(f"Job {self.job.id} failed: {self._api.redact(failure)}", f"See {self._logs}.")
        return self.job.output

    def cancel(self) -> bool | None:
        """See `Queue.cancel`."""
        return self._queue.cancel(self.job.id, CANCEL_WAIT)


@contextmanager
def _explaining_loss() -> Iterator[None]:
    try:
        yield
    except JobGoneError as error:
        raise JobGoneError(
            f"{error.message}. The queue was purged, or the job or its result has expired.",
            "It will not run any more. Send it again if you still need it.",
            error.status,
        ) from None
