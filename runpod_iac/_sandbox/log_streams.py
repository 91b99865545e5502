"""A log as Runpod serves it: the headers come with the first line, and the stream never ends."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator

import httpx

from runpod_iac._clock import Clock
from runpod_iac._sandbox.logs import Events

HAS_HUNG_UP = "has_hung_up"
"""A server puts a function under this key of a request's extensions, to say when its client has gone."""

_POLL_SECONDS = 0.05


class LogStream(httpx.SyncByteStream):
    """Asks the log's route for new lines again and again. Like a socket, it honours the request's read timeout."""

    def __init__(
        self, first: Events, ask: Callable[[httpx.Request], httpx.Response], clock: Clock, closed: threading.Event
    ) -> None:
        self._request = first.request
        self._first = first
        self._latest: Events | None = first
        self._ask = ask
        self._clock = clock
        self._closed = closed
        self._content = b""

    def open(self) -> httpx.Response:
        self._content = self._first.content or self._wait_for_lines()
        headers = {name: value for name, value in self._first.headers.items() if name != "content-length"}
        return httpx.Response(200, headers=headers, stream=self, request=self._request)

    def __iter__(self) -> Iterator[bytes]:
        yield self._content
        while True:
            yield self._wait_for_lines()

    def _wait_for_lines(self) -> bytes:
        extensions = self._request.extensions
        deadline = time.monotonic() + (extensions.get("timeout", {}).get("read") or math.inf)
        while (left := deadline - time.monotonic()) > 0:
            if self._closed.wait(min(left, _POLL_SECONDS)) or extensions.get(HAS_HUNG_UP, bool)():
                raise httpx.ReadError("the connection was closed", request=self._request)
            # rpctl's client raises from this once it has dropped the log. In this process it has no socket to close.
            extensions.get("check_deadline", bool)()
            if content := self._new_lines():
                return content
        raise httpx.ReadTimeout("timed out", request=self._request)

    def _new_lines(self) -> bytes:
        if not (before := self._latest):
            return b""
        answer = self._ask(httpx.Request("GET", self._request.url, headers={"Last-Event-ID": str(before.cursor)}))
        if isinstance(answer, Events):
            self._latest = answer
            return answer.content
        # The container has gone. A clock that skips may have passed its last lines and its removal in one step.
        self._latest = None
        return before.later_lines(self._clock.now())
