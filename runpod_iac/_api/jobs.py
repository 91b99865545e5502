"""The jobs of a queue endpoint."""

from __future__ import annotations

import copy
import json
import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple
from urllib.parse import quote

from runpod_iac._api.client import Api, Json, Limits
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.job_limits import limit_of
from runpod_iac._errors import RpctlError
from runpod_iac._polling import Poller
from runpod_iac._redaction.matching import TERMINAL_CODE

PAUSED = 409
"""The status with which a paused endpoint refuses work, also for a while after `workers.max` has risen from 0."""

_ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMED_OUT")
_MAX_RUN_BYTES = 10_000_000
_SYNC_SECONDS = 1
_NEW_JOB_SECONDS = 10
_MAX_LAST_READS = 1000
_MAX_ERROR_DEPTH = 4


class JobGoneError(ApiError):
    """Runpod no longer knows the job: the queue was purged, or the job or its result has expired."""


class Job(NamedTuple):
    """A job as one answer describes it. A field that is missing or has the wrong type is empty."""

    id: str
    status: str
    worker_id: str
    output: Any
    error: Any
    chunks: list[Any]
    """The partial outputs that came with this answer."""

    @classmethod
    def of(cls, answer: Json, id: str = "") -> Job:
        texts = {key: value for key, value in answer.items() if isinstance(value, str)}
        stream = answer["stream"] if isinstance(answer.get("stream"), list) else []
        chunks = [each.get("output", each) if isinstance(each, dict) else each for each in stream]
        status, worker_id = texts.get("status", ""), texts.get("workerId", "")
        return cls(id or texts.get("id", ""), status, worker_id, answer.get("output"), answer.get("error"), chunks)

    @property
    def has_ended(self) -> bool:
        return self.status in _ENDED

    @property
    def failure(self) -> str | None:
        """Why an ended job did not succeed. A handler can report an error and still complete."""
        if error := self.error or (isinstance(self.output, dict) and self.output.get("error")):
            return readable(error)
        return None if self.status == "COMPLETED" else f"the job ended as {self.status}"


def error_in(output: Any, depth: int = _MAX_ERROR_DEPTH) -> str | None:
    """An error that a handler returned or a generator yielded, which Runpod does not always count as a failure.

    It may be in a list of chunks, under `output`, in JSON text or in server-sent events. An `error` under any other
    key is the user's data.
    """
    if isinstance(output, str) and output.lstrip().startswith("{"):
        output = _json_or_none(output)
    elif isinstance(output, str) and output.lstrip().startswith("data:"):
        output = [line[5:] for line in map(str.strip, output.split("\n")) if line.startswith("data:")]
    if isinstance(output, dict) and output.get("error"):
        return readable(output["error"])
    # vLLM marks an error with `object`, and many handlers do with `status`.
    if isinstance(output, dict) and "error" in (output.get("object"), output.get("status")) and output.get("message"):
        return readable(output["message"])
    inner = output if isinstance(output, list) else [output.get("output")] if isinstance(output, dict) else []
    return next(filter(None, (error_in(each, depth - 1) for each in inner if depth)), None)


def readable(error: Any) -> str:
    """A job's error as plain text."""
    # Runpod's Python SDK reports a handler's exception as JSON inside a string.
    report = _json_or_none(error) if isinstance(error, str) else error
    if isinstance(report, dict) and "error_message" in report:
        return _plain(f"{report['error_message']}\n{report.get('error_traceback') or ''}") or "an exception"
    return (_plain(error) if isinstance(error, str) else "") or json.dumps(error, ensure_ascii=False)


def _plain(text: str) -> str:
    """Tracebacks are often in colour."""
    return TERMINAL_CODE.sub("", text).strip()


def _json_or_none(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


class Queue:
    """The job routes of one endpoint. They are on another host than the rest of the API, with limits of their own."""

    def __init__(self, api: Api, endpoint: Json) -> None:
        self._api = api
        self._urls = endpoint["requestUrls"] if isinstance(endpoint.get("requestUrls"), dict) else {}
        self._unread: dict[str, float] = {}
        """When each job was accepted that was sent from here and has not been found since."""
        self.streams_in_doubt: set[str] = set()
        """The jobs for which an answer that may have held chunks did not arrive."""

    def guarded_by(self, before_write: Callable[[], None]) -> Queue:
        """Return a view of this queue that calls `before_write` just before it sends each job."""
        view = copy.copy(self)
        view._api = self._api.guarded_by(before_write)
        return view

    def _url(self, verb: str, job_id: str = "") -> str:
        url = self._urls.get(verb)
        if not (url and isinstance(url, str)):
            raise ApiError(f"Runpod gave the endpoint no `{verb}` URL", "Check that it is a queue endpoint.")
        if job_id and "{job_id}" not in url:
            url = url.rstrip("/") + "/{job_id}"
        return url.replace("{job_id}", quote(job_id, safe="", errors="replace"))

    def _turn(self, verb: str, api: Api | None = None) -> AbstractContextManager[None]:
        return limit_of(verb, self._url(verb)).turn(api or self._api)

    def submit(
        self,
        input: Json,
        wait: Callable[[ApiError], None],
        *,
        grace: float,
        timeout: Callable[[], float | None] = lambda: None,
        ttl: float | None = None,
    ) -> Job:
        """Send a job, and retry until it is accepted. It is queued at most once, and may be queued after an
        `UnclearError`.

        The job host learns late of a new endpoint, and of one that is no longer paused. Such a refusal queues nothing,
        so the job is sent again after `wait`, which raises to give up. After a stop, the request gets `grace` seconds
        to bring the job's id, without which it cannot be cancelled.
        """
        while True:
            try:
                return self._send(input, Limits(seconds=timeout(), grace=grace), ttl)
            except ApiError as error:
                if isinstance(error, UnclearError) or error.status not in (404, PAUSED, 429):
                    raise
                wait(error)

    def follow(
        self, job: Job, wait: Callable[[Job], None], read: Callable[[str], Job], cancel: Callable[[str], object]
    ) -> Job:
        """Read a job until it has ended. `wait` raises to give up, and the job is then cancelled so that it stops."""
        try:
            for update in self.updates(job, wait, read):
                job = update
        except JobGoneError:
            raise
        except RpctlError:
            cancel(job.id)
            raise
        return job

    def updates(self, job: Job, wait: Callable[[Job], None], read: Callable[[str], Job]) -> Iterator[Job]:
        """Yield each answer about a job until it has ended. `wait` raises to give up, and the job then goes on."""
        while not job.has_ended:
            wait(job)
            with suppress(UnclearError):
                job = read(job.id)
                yield job

    def _send(self, input: Json, limits: Limits, ttl: float | None) -> Job:
        """Use `runsync` only for input that is too large for `run`, because it keeps a result for 1 minute and not 30.

        Runpod drops the job after `ttl` seconds, or by default after a day.
        """
        body = {"input": input}
        body |= {"policy": {"ttl": round(ttl * 1000)}} if ttl else {}
        is_large = len(json.dumps(body)) > _MAX_RUN_BYTES
        verb, params = ("runSync", {"wait": str(_SYNC_SECONDS * 1000)}) if is_large else ("run", None)
        with self._turn(verb):
            answer = self._api.send("POST", self._url(verb), body, params=params, limits=limits)
        job = Job.of(answer or {})
        if job.has_ended:
            return job
        if job.id:
            self._unread[job.id] = self._api.clock.now()
            return job
        if answer and not job.status and (error := answer.get("error") or answer.get("detail")):
            raise ApiError(readable(error), "See the endpoint's requests in the Runpod console.")
        raise UnclearError("Runpod's answer names no job", "See the endpoint's requests in the Runpod console.")

    def status(self, job_id: str, timeout: float | None = None) -> Job:
        return self._read("status", job_id, timeout)

    def new_chunks(self, job_id: str, timeout: float | None = None) -> Job:
        """Runpod hands out each chunk once. This answer has a status, but neither output nor error."""
        return self._read("stream", job_id, timeout, lambda: self.streams_in_doubt.add(job_id))

    def last_chunks(self, job_id: str, previous: list[Any], seconds: float) -> list[Any]:
        """Read the chunks that are left after a job has ended. `previous` has the chunks of the last answer."""
        chunks: list[Any] = []
        poller = Poller(self._api, seconds, first=0.01, longest=0.01)
        while poller.turns < _MAX_LAST_READS:
            batch = self.new_chunks(job_id, max(poller.left, 1)).chunks
            if not batch or batch == previous:
                return chunks
            chunks += (previous := batch)
            if not poller.wait():
                break
        raise ApiError(f"the output of job {job_id} does not end, although the job has", "Report this to Runpod.")

    def _read(self, verb: str, job_id: str, timeout: float | None, on_unclear: Callable[[], None] | None = None) -> Job:
        # A job that has only just been accepted might not be known everywhere, so an early 404 proves nothing.
        new_for = self._unread.get(job_id, -math.inf) + _NEW_JOB_SECONDS - self._api.clock.now()
        for _ in Poller(self._api, max(new_for, 1), first=1):
            try:
                with self._turn(verb):
                    answer = self._api.get(self._url(verb, job_id), timeout=timeout, on_unclear=on_unclear)
                self._unread.pop(job_id, None)
                return Job.of(answer, job_id)
            except ApiError as error:
                if error.status in (PAUSED, 429):
                    raise UnclearError(error.message, error.remedy, error.status) from None
                if error.status != 404:
                    raise
        self._unread.pop(job_id, None)
        raise JobGoneError(f"Runpod no longer knows job {job_id}", status=404)

    def cancel(self, job_id: str, seconds: float, patience: float = 1) -> bool | None:
        """Whether the job was cancelled, or None if Runpod has not answered within `seconds`.

        Runpod takes some 20 seconds to confirm that a running job has stopped, and CI kills a cancelled run after 10.
        So the request goes on in the background. It is sent even when the run is stopping, which is when it is needed.
        If the rate limit gives it no turn within `patience` seconds, the job counts as not cancelled.
        """
        outcome: Future[bool] = Future()
        has_turn = threading.Event()

        def send() -> None:
            try:
                with self._turn("cancel", api := self._api.stopped_by(None)):
                    has_turn.set()
                    api.send("POST", self._url("cancel", job_id))
                outcome.set_result(True)
            except Exception:  # The command may even have ended and closed the client by now.
                outcome.set_result(False)
                has_turn.set()

        threading.Thread(target=send, daemon=True).start()
        try:
            return has_turn.wait(patience) and outcome.result(seconds)
        except TimeoutError:
            return None
