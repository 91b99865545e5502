"""Reads several logs at once, and loses or repeats no line when a connection breaks.

Each thread only reads one connection. The caller of `poll` decides when to connect and how long to wait.
"""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Container, Iterable, Iterator
from datetime import UTC, datetime

from runpod_iac._api.client import READ_ATTEMPTS, Api
from runpod_iac._api.errors import ApiError, UnclearError
from runpod_iac._api.log_connection import Arrivals, Connection
from runpod_iac._api.log_events import LogLine
from runpod_iac._api.logs import MAX_LINES
from runpod_iac._polling import Poller

_TICK = 0.2
_FAILURES_BEFORE_WARNING = 5
_SOURCES = 2
# Nothing marks the end of the earlier lines. They count as complete when the stream goes quiet, or after a time limit.
_QUIET = 1.0
_QUIET_BEFORE_ANY_LINE = 2.5
_MAX_BACKFILL_SECONDS = 8.0
_MAX_SILENCE_SECONDS = 600.0
_SECONDS_BEFORE_RENEWING = 30.0


class Feed:
    """One log, over however many connections it takes.

    A connection that has been open for long can be minutes behind, or dead, while a new one gets the lines at once.
    So a quiet feed opens a spare connection, and moves to it if it brings a line. The old one stays open until then,
    because the rate limit or an outage can keep a new one from opening.
    """

    def __init__(self, api: Api, path: str, tail: int, arrivals: Arrivals) -> None:
        self.connection: Connection | None = None
        self.error: ApiError | None = None
        """The error that ended the last connection. It is cleared when a new connection works."""
        self.was_opened = False
        self.ended_at = 0.0
        self.pause = 0.0
        """How long after `ended_at` to connect again."""
        self._api = api
        self._path = path
        self._tail = tail
        self._arrivals = arrivals
        self._spare: Connection | None = None
        self._spare_made_at = 0.0
        self._pauses = Poller(api)
        self._failures = 0
        self._has_tried = False
        self._last_id = self._since = ""
        self._takes_ids = True
        self._seen: deque[int] = deque(maxlen=_SOURCES * MAX_LINES)
        self._may_repeat: Counter[int] = Counter()

    def connect(self, silence: float) -> None:
        self._use(self._open(silence))

    def _open(self, silence: float) -> Connection:
        after = self._last_id if self._takes_ids else ""
        # If the earlier connections gave no line, the log was empty, so every line in it now is new.
        tail = MAX_LINES if self._has_tried and self._tail and not self._seen else self._tail
        params = {"tail": str(tail)} | ({"since": self._since} if self._since and not after else {})
        if not self._tail and not self._since:
            self._since = datetime.fromtimestamp(self._api.clock.now(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        return Connection(self._api, self._path, params, self._arrivals, silence, after)

    def _use(self, connection: Connection) -> None:
        self.drop()
        self.connection = connection
        # Lines can share an id, and a resumed stream can start too early. So repeated lines are recognised by their
        # content.
        self._may_repeat = Counter(self._seen)

    def renew_if_quiet(self, seconds: float) -> None:
        now = time.monotonic()
        if self.connection and now - max(self.connection.heard_at, self._spare_made_at) >= seconds:
            if self._spare:
                self._spare.drop()
            self._has_tried = True
            self._spare, self._spare_made_at = self._open(_MAX_SILENCE_SECONDS), now

    def take(self) -> list[LogLine]:
        fresh = self._take()
        if (spare := self._spare) and spare.count:
            self._spare = None
            self._use(spare)
            fresh += self._take()
        return fresh

    def _take(self) -> list[LogLine]:
        if not (connection := self.connection):
            return []
        has_ended = connection.has_ended
        fresh = [line for line in connection.take() if self._is_fresh(line)]
        # Runpod refuses a request at once, so a request that is still open has been accepted.
        is_held = not has_ended and time.monotonic() - connection.made_at >= _MAX_BACKFILL_SECONDS
        if connection.opened_at is not None or is_held or (has_ended and not connection.error):
            self._has_tried, self.error, self._failures = True, None, 0
        self.was_opened |= connection.opened_at is not None
        if fresh:
            self._pauses.hurry()
        if has_ended:
            self._end(connection)
        return fresh

    def _is_fresh(self, line: LogLine) -> bool:
        if self._may_repeat[key := hash(line)]:
            self._may_repeat[key] -= 1
            return False
        self._seen.append(key)
        self._last_id = line.id or self._last_id
        self._since = self._since if line.moment is None else line.time
        return True

    def _end(self, connection: Connection) -> None:
        self.connection, self.ended_at, self.pause = None, self._api.clock.now(), self._pauses.next_pause()
        if (error := connection.error) is None:
            return
        if not isinstance(error, ApiError):
            raise error
        self.error, self._failures = error, self._failures + 1
        # The API's spec describes Last-Event-ID as a timestamp, but its example ids are not. If an id is refused,
        # resume by time.
        self._takes_ids &= not (self._last_id and self._since and error.status in (400, 422))
        if self._failures == _FAILURES_BEFORE_WARNING and error.status != 404:
            self._api.say(f"Couldn't read the log ({error.message}). Still trying.")

    @property
    def refusal(self) -> ApiError | None:
        """The error to raise if the key may not read this log."""
        if self.error and self.error.status in (401, 403):
            return ApiError(f"Couldn't read the log: {self.error.message}", self.error.remedy, self.error.status)
        return None

    def has_caught_up(self, asked_at: float) -> bool:
        if not (connection := self.connection):
            return True
        now = time.monotonic()
        if connection.opened_at is None:
            # A connection that this drain opened has its own timeout, which leaves out any wait for the rate limit.
            return connection.made_at < asked_at and now - asked_at >= _QUIET_BEFORE_ANY_LINE
        quiet = _QUIET if connection.count or not self._tail else _QUIET_BEFORE_ANY_LINE
        longest = _QUIET if connection.count >= _SOURCES * self._tail else _MAX_BACKFILL_SECONDS
        return now - max(connection.heard_at, asked_at) >= quiet or now - max(connection.opened_at, asked_at) >= longest

    def drop(self) -> None:
        for connection in filter(None, [self.connection, self._spare]):
            connection.drop()
        self.connection = self._spare = None


class Tail:
    """Several feeds, keyed by path. The lines are not masked yet, so they may hold secrets."""

    def __init__(self, api: Api, renew_after: float = _SECONDS_BEFORE_RENEWING) -> None:
        self.feeds: dict[str, Feed] = {}
        self._api = api
        self._renew_after = renew_after
        self._arrivals = Arrivals()
        self._stopped: dict[str, Feed] = {}

    def add(self, paths: Iterable[str], tail: int) -> None:
        for path in paths:
            if path in self._stopped:
                self.feeds[path] = self._stopped.pop(path)
            elif path not in self.feeds:
                self.feeds[path] = Feed(self._api, path, tail, self._arrivals)

    def remove(self, paths: Iterable[str]) -> Iterator[tuple[str, list[LogLine]]]:
        """Stop these feeds and yield their last lines. A worker can come back, so each feed keeps its position."""
        yield from self.drain(leaving := list(paths))
        for path in leaving:
            self._stopped[path] = self.feeds.pop(path)
            self._stopped[path].drop()

    def close(self) -> None:
        for feed in self.feeds.values():
            feed.drop()

    def poll(self, longest: float) -> dict[str, list[LogLine]]:
        """Return the new lines, keyed by path. If there are none, wait for at most `longest` seconds."""
        self._arrivals.clear()
        lines = {path: taken for path, feed in self.feeds.items() if (taken := feed.take())}
        now, wait, may_skip = self._api.clock.now(), 0 if lines else longest, True
        # The pause grows with the number of logs, so that their reconnects together stay within the rate limit.
        slowdown = max(len(self.feeds) / 2, 1)
        for feed in self.feeds.values():
            if not feed.connection and (left := feed.ended_at + feed.pause * slowdown - now) > 0:
                wait = min(wait, left)
                continue
            if not feed.connection:
                feed.connect(_MAX_SILENCE_SECONDS)
            feed.renew_if_quiet(max(self._renew_after, len(self.feeds)))
            # The sandbox's clock must not run ahead of a request that is still on its way.
            if (made := feed.connection) and made.opened_at is None and time.monotonic() - made.made_at < _QUIET:
                wait, may_skip = min(wait, _TICK), False
        self._arrivals.wait_for(self._api, wait, may_skip=may_skip)
        return lines

    def drain(self, paths: Iterable[str], likely_empty: Container[str] = ()) -> Iterator[tuple[str, list[LogLine]]]:
        """Yield everything that has been logged so far, in batches. A feed that could not be read has its `error` set.

        A log in `likely_empty` is waited for only until the other logs have arrived.
        """
        asked_at, attempts, waiting = time.monotonic(), Counter[str](), list(paths)
        while waiting:
            self._arrivals.clear()
            for path in waiting.copy():
                feed = self.feeds[path]
                if lines := feed.take():
                    yield path, lines
                may_retry = isinstance(feed.error, UnclearError) and attempts[path] < READ_ATTEMPTS
                if not feed.connection and (may_retry or not attempts[path]):
                    self._api.sleep(feed.ended_at + feed.pause - self._api.clock.now() if attempts[path] else 0)
                    attempts[path] += 1
                    feed.connect(_QUIET_BEFORE_ANY_LINE)
                elif feed.has_caught_up(asked_at):
                    waiting.remove(path)
            silent = (path in likely_empty and not self.feeds[path].was_opened for path in waiting)
            if any(self.feeds[path].was_opened for path in attempts.keys() - waiting) and all(silent):
                return
            self._arrivals.wait_for(self._api, _TICK if waiting else 0, may_skip=False)
