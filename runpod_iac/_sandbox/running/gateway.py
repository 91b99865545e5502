"""The server that a host's containers call to get jobs, to act on their own pod, and to call each other."""

from __future__ import annotations

import re
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

import httpx

from runpod_iac._errors import RpctlError
from runpod_iac._sandbox import gate, processes, real_jobs
from runpod_iac._sandbox.call import Call, Refusal, reply
from runpod_iac._sandbox.log_streams import HAS_HUNG_UP
from runpod_iac._sandbox.running.calls import Calls

Calling = Callable[[httpx.Request | None], AbstractContextManager[Call]]
"""Locks the account for one step."""

_PATH = re.compile(r"/worker/(?P<run>\w+)/(?P<verb>[a-z-]+)/(?P<worker>\w+)(/(?P<job>[^/]+))?")
_MAX_POLL_SECONDS = 30.0
_POLL_SECONDS = {"job-take": 0.02, "job-take-batch": 0.02, "job-stop": 0.25}


class Gateway(httpx.BaseTransport):
    """Holds a request for jobs until there are some, as Runpod does."""

    def __init__(self, calling: Calling, sandbox: httpx.BaseTransport, ended: threading.Event) -> None:
        self.key = secrets.token_hex(16)
        self.calls = Calls()
        self._calling = calling
        self._sandbox = sandbox
        self._ended = ended

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        if request.url.path.startswith(self.calls.prefix):
            return self._sandbox.handle_request(self.calls.passed_on(request))
        given = request.headers.get("Authorization", "")
        if given.startswith(f"Bearer {gate.POD_KEY}") and request.url.path.startswith("/v2/pods/"):
            return self._sandbox.handle_request(request)
        found = _PATH.fullmatch(request.url.path)
        if not (found and secrets.compare_digest(given.encode(), self.key.encode())):
            raise Refusal(401, "this address is for the sandbox's own containers")
        until, has_hung_up = time.monotonic() + _MAX_POLL_SECONDS, request.extensions.get(HAS_HUNG_UP, bool)
        while time.monotonic() < until and not has_hung_up():
            try:
                with self._calling(request) as call:
                    if answer := _answer(call, found):
                        return answer
            except RpctlError as error:
                raise Refusal(500, error.message) from None
            if self._ended.wait(_POLL_SECONDS[found["verb"]]):
                break
        return httpx.Response(204)


def _answer(call: Call, path: re.Match[str]) -> httpx.Response | None:
    """Return the answer, or None if the request must wait."""
    process, verb = processes.of(call, path["worker"]), path["verb"]
    if not process or process["run"] != path["run"] or process["ended"]:
        return httpx.Response(204)
    if verb in ("job-take", "job-take-batch"):
        return real_jobs.take(call, process, call.query_integer("batch_size", 1, 1, 10**6) if "batch" in verb else None)
    if verb == "job-stop":
        return real_jobs.to_stop(call, process)
    if verb in ("job-done", "job-stream") and path["job"]:
        return real_jobs.receive(call, process, path["job"], is_chunk=verb == "job-stream")
    return reply({}) if verb == "ping" else Refusal(404, "no such route").response()
