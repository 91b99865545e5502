"""Log lines as server-sent events. The stream ends after the lines so far."""

from __future__ import annotations

import json
from collections.abc import Iterable
from datetime import datetime

import httpx

from runpod_iac._sandbox import images
from runpod_iac._sandbox.call import Call, invalid, timestamp

Line = tuple[float, str, str]
"""When it appears, its source (`system` or `container`) and its text."""


def printed(moment: float, *texts: str) -> list[Line]:
    return [(moment, "container", text) for text in texts]


def boot_lines(image: str, started: float, ready: float) -> list[Line]:
    lines: list[Line] = [(started, "system", f"pulling {image}"), (ready, "system", "starting container")]
    if images.crashes(image):
        return lines + printed(ready, *images.CRASH_LINES)
    if images.is_broken(image):
        return lines + printed(ready, *images.TRACEBACK)
    return lines + printed(ready, f"{image} is ready (simulated)")


def event_stream(call: Call, lines: Iterable[Line]) -> httpx.Response:
    # New lines never lie in the past, so a line's place in time order is a stable sequence number.
    so_far = sorted((line for line in lines if line[0] <= call.now), key=lambda line: line[0])
    source = call.query("source")
    if source not in ("", "container", "system"):
        raise invalid("source: want one of container, system")
    numbered = [(number, line) for number, line in enumerate(so_far, 1) if source in ("", line[1])]
    content = "".join(_event(number, line) for number, line in _requested(call, numbered))
    headers = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}
    return httpx.Response(200, content=f": connected\n\n{content}".encode(), headers=headers)


def _requested(call: Call, numbered: list[tuple[int, Line]]) -> list[tuple[int, Line]]:
    tail = call.query_integer("tail", 100, 0, 5000)
    try:
        if last_seen := call.request.headers.get("Last-Event-ID"):
            after = int(last_seen.rpartition("/")[2])
            return [(number, line) for number, line in numbered if number > after]
        if call.query("since"):
            since = datetime.fromisoformat(call.query("since")).timestamp()
            return [(number, line) for number, line in numbered if line[0] >= since]
    except ValueError:
        raise invalid("want `since` as an RFC 3339 time, and Last-Event-ID as it was sent") from None
    return numbered[-tail:] if tail else []


def _event(number: int, line: Line) -> str:
    moment, source, text = line
    stamp = timestamp(moment, "seconds")
    return f"id: {stamp}/{number:012}\ndata: {json.dumps({'ts': stamp, 'source': source, 'line': text})}\n\n"
