"""Log streams, which Runpod sends as server-sent events."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from runpod_iac.api.client import Api, item_path
from runpod_iac.api.errors import ApiError

_BACKFILL_SECONDS = 2.0


class LogLine(NamedTuple):
    id: str
    time: str
    source: str
    text: str


def pod_logs(pod_id: str) -> str:
    return item_path("/v2/pods", pod_id) + "/logs"


def worker_logs(endpoint_id: str, worker_id: str) -> str:
    return item_path(item_path("/v2/serverless", endpoint_id) + "/workers", worker_id) + "/logs"


def read_stream(api: Api, path: str, *, tail: int, after: str | None, silence: float) -> Iterator[LogLine]:
    """The lines of one connection. It raises UnclearError when it breaks or is silent for `silence` seconds."""
    from httpx_sse import EventSource

    headers = {"Accept": "text/event-stream"} | ({"Last-Event-ID": after} if after else {})
    with api.stream("GET", path, params={"tail": str(tail)}, headers=headers, timeout=silence) as response:
        for event in EventSource(response).iter_sse():
            if event.data:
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
    with suppress(ApiError):
        for number, line in enumerate(read_stream(api, path, tail=count, after=None, silence=_BACKFILL_SECONDS), 1):
            lines.append(api.redact(line.text))
            if number >= count or api.clock.now() > deadline:
                break
    return list(lines)
