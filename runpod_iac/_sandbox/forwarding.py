"""Forwards requests to code that really runs. A route only says where, and the transport sends with no lock held."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

import httpx

from runpod_iac._sandbox.log_streams import HAS_HUNG_UP

_POLL_SECONDS = 0.02
_NOT_PASSED_ON = (b"host", b"connection", b"content-length", b"transfer-encoding")


def bad_gateway() -> httpx.Response:
    return httpx.Response(502, html="<html><body><h1>502 Bad Gateway</h1></body></html>")


class Forward(httpx.Response):
    """Where a request goes. With no port its server is still starting, and the route is asked again."""

    def __init__(self, port: int | None, headers: dict[str, str] | None = None) -> None:
        super().__init__(200)
        self.port = port
        self.added_headers = headers or {}


class Awaited(httpx.Response):
    """A real job whose end the request waits for, up to `seconds`."""

    def __init__(self, status_path: str, seconds: float) -> None:
        super().__init__(200)
        self.status_path = status_path
        self.seconds = seconds

    def outcome(self, get: Callable[[str], httpx.Response], closed: threading.Event) -> httpx.Response:
        deadline = time.monotonic() + self.seconds
        while (answer := get(self.status_path)).json().get("status") in ("IN_QUEUE", "IN_PROGRESS"):
            if closed.wait(_POLL_SECONDS) or time.monotonic() > deadline:
                break
        answer.request = self.request
        return answer


def forwarded(
    request: httpx.Request, answer: httpx.Response, ask: Callable[[], httpx.Response], closed: threading.Event
) -> httpx.Response:
    began, timeout = time.monotonic(), request.extensions.get("timeout", {}).get("read")
    while isinstance(answer, Forward) and answer.port is None:
        if closed.wait(_POLL_SECONDS) or request.extensions.get(HAS_HUNG_UP, bool)():
            raise httpx.ReadError("the connection was closed", request=request)
        if timeout and time.monotonic() - began > timeout:
            raise httpx.ReadTimeout("timed out", request=request)
        answer = ask()
    if not isinstance(answer, Forward):
        return answer
    # The first two segments name the endpoint or the pod.
    path, mark, query = request.url.raw_path.partition(b"?")
    rest = b"/" + b"/".join(path.split(b"/")[3:]) + mark + query
    inner = httpx.Request(
        request.method,
        httpx.URL(scheme="http", host="127.0.0.1", port=answer.port, raw_path=rest),
        headers=[
            *(pair for pair in request.headers.raw if pair[0].lower() not in _NOT_PASSED_ON),
            (b"Connection", b"close"),
        ],
        content=request.content,
        extensions={"timeout": request.extensions.get("timeout", {})},
    )
    try:
        response = httpx.HTTPTransport(verify=False).handle_request(inner)
    except (httpx.NetworkError, httpx.ProtocolError):
        response = bad_gateway()
    response.headers.update(answer.added_headers)
    response.request = request
    return response
