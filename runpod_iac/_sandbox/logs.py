"""Log lines as server-sent events. A route answers with the lines so far, and `log_streams` keeps that open."""

from __future__ import annotations

import json
from collections.abc import Iterable
from datetime import datetime

import httpx

from runpod_iac._sandbox import images
from runpod_iac._sandbox.call import Call, invalid, timestamp

Line = tuple[float, str, str]
"""A line's time, its source (`system` or `container`) and its text."""


def printed(moment: float, *texts: str) -> list[Line]:
    return [(moment, "container", text) for text in texts]


def boot_lines(image: str, started: float, ready: float) -> list[Line]:
    lines: list[Line] = [
        (started, "system", f"pulling {image}"),
        (ready, "system", f"start container for {image}: begin"),
    ]
    if images.crashes(image):
        return lines + printed(ready, *images.CRASH_LINES)
    if images.is_broken(image):
        return lines + printed(ready, *images.TRACEBACK)
    return lines + printed(ready, f"{image} is ready (simulated)")


class Events(httpx.Response):
    """The requested lines of a log at one instant."""

    def __init__(self, content: str, cursor: int, later: list[tuple[int, Line]]) -> None:
        headers = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}
        super().__init__(200, content=content.encode(), headers=headers)
        self.cursor = cursor
        """How many lines the log had."""
        self._later = later

    def later_lines(self, until: float) -> bytes:
        """Return the lines that appear after this response was made, up to the given time."""
        return "".join(_event(number, line) for number, line in self._later if line[0] <= until).encode()


def event_stream(call: Call, lines: Iterable[Line]) -> httpx.Response:
    source = call.query("source")
    if source not in ("", "container", "system"):
        raise invalid("source: want one of container, system")
    # New lines never lie in the past, so a line's place in time order is a stable sequence number.
    ordered = sorted(lines, key=lambda line: line[0])
    cursor = sum(line[0] <= call.now for line in ordered)
    numbered = [(number, line) for number, line in enumerate(ordered, 1) if source in ("", line[1])]
    so_far = [(number, line) for number, line in numbered if number <= cursor]
    content = "".join(_event(number, line) for number, line in _requested(call, so_far))
    return Events(content, cursor, numbered[len(so_far) :])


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
    by_source = [[each for each in numbered if each[1][1] == source] for source in ("system", "container")]
    return sorted(each for lines in by_source for each in lines[-tail:]) if tail else []


def _event(number: int, line: Line) -> str:
    moment, source, text = line
    stamp = timestamp(moment, "seconds")
    return f"id: {stamp}/{number:012}\ndata: {json.dumps({'ts': stamp, 'source': source, 'line': text})}\n\n"
