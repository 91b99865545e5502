"""Reading several log streams at once, with no line lost or repeated when a connection breaks.

A thread only reads one connection. When to connect and how long to wait is decided by whoever polls.
"""

from __future__ import annotations

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import partial

from runpod_iac._api.client import READ_ATTEMPTS, Api, backoff
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.logs import MOST_LINES, LogLine, read_stream

_TICK = 0.2
_SHORTEST_PAUSE = 0.5
_LONGEST_PAUSE = 4.0
_FAILURES_WORTH_SAYING = 5
# Nothing marks the end of the backfill, so it is over when the stream goes quiet or has plainly moved on.
_QUIET = 1.0
_QUIET_BEFORE_ANY_LINE = 2.5
_LONGEST_BACKFILL = 8.0


class _Connection:
    def __init__(self, stream: Callable[..., Iterable[LogLine]], tail: int, wake: threading.Event) -> None:
        self.lines: deque[LogLine] = deque()
        self.count = 0
        self.opened_at: float | None = None
        self.heard_at = 0.0
        self.error: Exception | None = None
        self.has_ended = self.is_dropped = False
        self._tail = tail
        self._wake = wake
        self._stream = stream
        threading.Thread(target=self._read, daemon=True).start()

    def _opened(self) -> None:
        self.opened_at = self.heard_at = time.monotonic()

    def _read(self) -> None:
        try:
            for line in self._stream(on_open=self._opened, is_over=lambda: self.is_dropped):
                self.lines.append(line)
                self.count, self.heard_at = self.count + 1, time.monotonic()
                self._wake.set()
        except Exception as error:
            self.error = error
        self.has_ended = True
        self._wake.set()

    def has_caught_up(self, asked_at: float) -> bool:
        if self.opened_at is None:
            return False
        now = time.monotonic()
        quiet = _QUIET if self.count or not self._tail else _QUIET_BEFORE_ANY_LINE
        longest = _QUIET if self.count >= self._tail else _LONGEST_BACKFILL
        return now - max(self.heard_at, asked_at) >= quiet or now - max(self.opened_at, asked_at) >= longest


class Feed:
    """One log, over however many connections it takes."""

    def __init__(self, api: Api, path: str, tail: int, wake: threading.Event) -> None:
        self.connection: _Connection | None = None
        self.error: ApiError | None = None
        """What ended the last connection."""
        self.was_opened = False
        self.ended_at = 0.0
        self.pause = 0.0
        self._api = api
        self._path = path
        self._tail = tail
        self._wake = wake
        self._failures = 0
        self._last_id: str | None = None
        self._since: str | None = None
        self._takes_ids = True
        self._seen: deque[int] = deque(maxlen=2 * MOST_LINES)
        self._may_repeat: Counter[int] = Counter()

    def connect(self, silence: float) -> None:
        # Lines can share an id and a resume can start before it, so repeats are told by content, and counted.
        self._may_repeat = Counter(self._seen)
        after = self._last_id if self._takes_ids else None
        # A log that showed nothing was empty, so all that it holds by now is new.
        tail = MOST_LINES if self.was_opened and self._tail and not self._seen else self._tail
        stream = partial(read_stream, self._api, self._path, tail=tail, after=after, since=self._since, silence=silence)
        self.connection = _Connection(stream, tail, self._wake)
        if not self._tail and not self._since:
            self._since = datetime.fromtimestamp(self._api.clock.now(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")

    def take(self) -> list[LogLine]:
        if not (connection := self.connection):
            return []
        has_ended = connection.has_ended
        arrived = [connection.lines.popleft() for _ in range(len(connection.lines))]
        fresh = [line for line in arrived if self._is_fresh(line)]
        if connection.opened_at is not None:
            self.was_opened, self.error, self._failures = True, None, 0
        self.pause = 0 if fresh else self.pause
        if has_ended:
            self._end(connection)
        return fresh

    def _is_fresh(self, line: LogLine) -> bool:
        if self._may_repeat[key := hash(line)]:
            self._may_repeat[key] -= 1
            return False
        self._seen.append(key)
        self._last_id, self._since = line.id or self._last_id, line.time or self._since
        return True

    def _end(self, connection: _Connection) -> None:
        self.connection, self.ended_at = None, self._api.clock.now()
        self.pause = min(max(self.pause * 1.5, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        if (error := connection.error) is None:
            return
        if not isinstance(error, ApiError):
            raise error
        if error.status in (401, 403):
            raise ApiError(f"Couldn't read the log: {error.message}", error.remedy, error.status)
        self.error, self._failures = error, self._failures + 1
        # The spec calls the header a timestamp, and its examples of ids are not.
        self._takes_ids &= not (self._last_id and self._since and error.status in (400, 422))
        if self._failures == _FAILURES_WORTH_SAYING and error.status != 404:
            self._api.say(f"Couldn't read the log ({error.message}). Still trying.")

    def drop(self) -> None:
        if self.connection:
            self.connection.is_dropped, self.connection = True, None


class Tail:
    """Its lines are as Runpod sent them, and may hold secrets."""

    def __init__(self, api: Api) -> None:
        self.feeds: dict[str, Feed] = {}
        self._api = api
        self._wake = threading.Event()
        self._resting: dict[str, Feed] = {}

    def add(self, paths: Iterable[str], tail: int) -> None:
        for path in paths:
            if path in self._resting:
                self.feeds[path] = self._resting.pop(path)
            elif path not in self.feeds:
                self.feeds[path] = Feed(self._api, path, tail, self._wake)

    def remove(self, paths: Iterable[str]) -> dict[str, list[LogLine]]:
        """Their last lines. A worker can come back under its id, so its place in the log is remembered."""
        lines = self.drain(leaving := list(paths))
        for path in leaving:
            self._resting[path] = self.feeds.pop(path)
            self._resting[path].drop()
        return lines

    def close(self) -> None:
        for feed in self.feeds.values():
            feed.drop()

    def poll(self, longest: float = _LONGEST_PAUSE) -> dict[str, list[LogLine]]:
        """What has arrived, by path, after waiting for at most this long."""
        self._wake.clear()
        lines = self._take()
        now, wait = self._api.clock.now(), longest
        for feed in self.feeds.values():
            # However many logs there are, together they reconnect at a pace that the rate limit can bear.
            left = feed.ended_at + feed.pause * max(len(self.feeds) / 2, 1) - now
            if not feed.connection and left <= 0:
                feed.connect(self._api.request_timeout)
            wait = min(wait, left)
        if lines or any(feed.connection for feed in self.feeds.values()):
            self._wake.wait(0 if lines else _TICK)
            wait = 0
        self._api.sleep(0 if lines else wait)
        return lines

    def _take(self) -> dict[str, list[LogLine]]:
        return {path: lines for path, feed in self.feeds.items() if (lines := feed.take())}

    def drain(self, paths: Iterable[str]) -> dict[str, list[LogLine]]:
        """Everything that has been logged so far. A feed that could not be read has its `error`."""
        asked_at, attempts = time.monotonic(), Counter[str]()
        lines = {path: self.feeds[path].take() for path in paths}
        waiting = list(lines)
        while waiting:
            self._wake.clear()
            for path in waiting.copy():
                feed = self.feeds[path]
                lines[path] += feed.take()
                may_retry = isinstance(feed.error, UnclearError) and attempts[path] < READ_ATTEMPTS
                if not feed.connection and (may_retry or not attempts[path]):
                    self._api.sleep(backoff(attempts[path]) if attempts[path] else 0)
                    attempts[path] += 1
                    feed.connect(min(self._api.request_timeout, _LONGEST_BACKFILL))
                elif not feed.connection or feed.connection.has_caught_up(asked_at):
                    waiting.remove(path)
            self._wake.wait(_TICK if waiting else 0)
            self._api.sleep(0)
        return lines
