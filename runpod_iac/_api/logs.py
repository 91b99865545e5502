"""The paths of logs, and reading their last lines quickly."""

from __future__ import annotations

import re
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress

from runpod_iac._api.client import Api, item_path
from runpod_iac._api.log_connection import Arrivals, Connection
from runpod_iac._api.log_events import LogLine
from runpod_iac._errors import StoppedError
from runpod_iac._redaction.matching import TERMINAL_CODE

MAX_LINES = 5000
"""The largest `tail` that Runpod takes. It applies to each of the two sources."""
SYSTEM, CONTAINER = "system", "container"

_MAX_READ_SECONDS = 2.0
# Nothing marks the end of the existing lines, so a read ends when the stream goes quiet.
_QUIET = 0.5
_QUIET_BEFORE_WANTED_LINES = 1.0
_REPORTED_LINES = 15
_MAX_REPORTED_LINE_LENGTH = 2000


def pod_logs(pod_id: str) -> str:
    return item_path("/v2/pods", pod_id) + "/logs"


def worker_logs(endpoint_id: str, worker_id: str) -> str:
    return item_path(item_path("/v2/serverless", endpoint_id) + "/workers", worker_id) + "/logs"


def masked(api: Api, line: LogLine) -> LogLine:
    """The line, cleaned and then masked. The terminal masks too, but leaves secrets of under eight characters."""
    return line._replace(text=api.redact("\n".join(plain_lines(line.text))))


def container_starts(lines: Iterable[LogLine]) -> list[LogLine]:
    """Return the lines that the host logs when it starts the container. Runpod has no other count of restarts."""
    return [line for line in lines if line.source == SYSTEM and line.text.lstrip().startswith("start container for")]


class _Tail:
    """The last lines of one log, by source."""

    def __init__(self, api: Api, path: str, source: str | None, count: int, arrivals: Arrivals) -> None:
        params = {"tail": str(count)} | ({"source": source} if source else {})
        self.connection = Connection(api, path, params, arrivals, _MAX_READ_SECONDS)
        self.lines = {each: deque[LogLine](maxlen=count) for each in (SYSTEM, CONTAINER)}
        self.wanted = self.lines[source or CONTAINER]
        self.is_complete = False
        self._unlabelled = source or CONTAINER

    def take(self) -> None:
        has_ended = self.connection.has_ended
        for line in self.connection.take():
            source = line.source if line.source in self.lines else self._unlabelled
            self.lines[source].append(line._replace(source=source))
        self.is_complete = has_ended or len(self.wanted) == self.wanted.maxlen


def _finish(api: Api, tails: Sequence[_Tail], arrivals: Arrivals) -> None:
    deadline = time.monotonic() + _MAX_READ_SECONDS
    try:
        while True:
            arrivals.clear()
            for tail in tails:
                tail.take()
            unfinished = [tail for tail in tails if not tail.is_complete]
            if not unfinished or (left := deadline - time.monotonic()) <= 0:
                return
            has_wanted = any(tail.wanted for tail in tails)
            if not (has_wanted or all(tail.connection.count for tail in unfinished)):
                arrivals.wait_for(api, left, may_skip=False)
                continue
            arrivals.wait_for(api, min(_QUIET if has_wanted else _QUIET_BEFORE_WANTED_LINES, left))
            if not arrivals.is_set():
                return
    finally:
        for tail in tails:
            tail.connection.drop()


def recent_lines(api: Api, path: str, source: str, count: int) -> list[LogLine] | None:
    """The last lines of one source, within two seconds. None if the log could not be read."""
    arrivals = Arrivals()
    tail = _Tail(api, path, source, count, arrivals)
    _finish(api, [tail], arrivals)
    return None if tail.connection.error and not tail.wanted else list(tail.wanted)


def last_lines(api: Api, *paths: str) -> list[str]:
    """The lines that best explain a failure, within two seconds and at once after an interrupt.

    They come from the first log in which the container printed something, or else from the host.
    """
    if api.stop and api.stop.is_set():
        return []
    arrivals = Arrivals()
    tails = [_Tail(api, path, None, _REPORTED_LINES, arrivals) for path in paths]
    with suppress(StoppedError):
        _finish(api, tails, arrivals)
    found = (tail.lines[source] for source in (CONTAINER, SYSTEM) for tail in tails)
    rows = [row for line in next(filter(None, found), ()) for row in masked(api, line).text.split("\n")]
    return [_shortened(row) for row in rows[-_REPORTED_LINES:]]


def _shortened(row: str) -> str:
    """Cut a long line. It must already be masked, because half a secret would not be recognised."""
    return row if len(row) <= _MAX_REPORTED_LINE_LENGTH else row[:_MAX_REPORTED_LINE_LENGTH] + "..."


_BACK_TO_THE_MARGIN = re.compile(r"\x1b\[(?:[01]?G|[0-9]*+[DEF])|\x08")


def plain_lines(text: str) -> list[str]:
    """Return at least one line. Each redraw of a progress bar is a line, unless it only erases.

    Other control characters stay, for the terminal module to spell out. Mask secrets after this step, because
    a colour code can stand in the middle of one.
    """
    text = TERMINAL_CODE.sub("", _BACK_TO_THE_MARGIN.sub("\r", text))
    lines = []
    for row in text.rstrip("\r\n").split("\n"):
        draws = row.split("\r")
        lines += draws if len(draws) == 1 else [draw for draw in draws if draw.strip()] or [""]
    return lines
