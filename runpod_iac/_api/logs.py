"""Log streams, which Runpod sends as server-sent events."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import httpx

from runpod_iac._api.client import Api, item_path
from runpod_iac._api.errors import ApiError

MOST_LINES = 5000
"""The largest `tail` that Runpod takes."""

_BACKFILL_SECONDS = 2.0
_LINE_EVENTS = ("message", "log")


class LogLine(NamedTuple):
    id: str
    time: str
    source: str
    text: str


def pod_logs(pod_id: str) -> str:
    return item_path("/v2/pods", pod_id) + "/logs"


def worker_logs(endpoint_id: str, worker_id: str) -> str:
    return item_path(item_path("/v2/serverless", endpoint_id) + "/workers", worker_id) + "/logs"


class _Interruptible(httpx.SyncByteStream):
    """Asks after every chunk, since comments can keep a stream alive without a line ever coming."""

    def __init__(self, stream: httpx.SyncByteStream, is_over: Callable[[], bool]) -> None:
        self._stream = stream
        self._is_over = is_over

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._stream:
            yield chunk
            if self._is_over():
                return

    def close(self) -> None:
        self._stream.close()


def read_stream(
    api: Api,
    path: str,
    *,
    tail: int,
    after: str | None,
    silence: float,
    since: str | None = None,
    on_open: Callable[[], None] = lambda: None,
    is_over: Callable[[], bool] = lambda: False,
) -> Iterator[LogLine]:
    """The lines of one connection. It raises UnclearError when it breaks or is silent for `silence` seconds."""
    from httpx_sse import EventSource

    headers = {"Accept": "text/event-stream"} | ({"Last-Event-ID": after} if after else {})
    params = {"tail": str(tail)} | ({"since": since} if since and not after else {})
    with api.stream("GET", path, params=params, headers=headers, timeout=silence) as response:
        assert isinstance(response.stream, httpx.SyncByteStream)
        response.stream = _Interruptible(response.stream, is_over)
        on_open()
        for event in EventSource(response).iter_sse():
            if event.data and event.event in _LINE_EVENTS:
                yield _line(event.id, event.data)


def _line(id: str, data: str) -> LogLine:
    with suppress(ValueError, KeyError, TypeError):
        payload = json.loads(data, strict=False)
        text = str(payload["line"])
        return LogLine(id, str(payload.get("ts") or ""), str(payload.get("source") or ""), text)
    return LogLine(id, "", "", data)


def last_lines(api: Api, path: str, count: int = 15) -> list[str]:
    """The end of a log, to explain a failure; nothing if it cannot be read."""
    lines: deque[str] = deque(maxlen=count)
    deadline = api.clock.now() + _BACKFILL_SECONDS
    stream = read_stream(
        api, path, tail=count, after=None, silence=_BACKFILL_SECONDS, is_over=lambda: api.clock.now() > deadline
    )
    with suppress(ApiError):
        for number, line in enumerate(stream, 1):
            lines.append(api.redact(line.text))
            if number >= count:
                break
    return list(lines)
