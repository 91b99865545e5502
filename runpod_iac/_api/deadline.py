"""How long one request may take, and what a stop does to it."""

from __future__ import annotations

import math
import threading
import time

from runpod_iac._errors import StoppedError

CHECK_INTERVAL = 0.1
"""No wait for the network lasts longer than this before it checks its deadline again."""


class DeadlineError(Exception):
    """A request ran out of time. The client turns this into an error for the user."""


class IdleTimeoutError(DeadlineError):
    """The server sent nothing for longer than the request's idle limit."""


class Deadline:
    """The time that one request has left. Everything that waits for the network calls `check` as it goes.

    The thread that sends the request does the checking, so there is no timer and no second thread. It counts real
    time, even when the run uses a clock that skips waits.

    `seconds` covers the whole request, and `connect` the part before its first byte goes out. `idle` covers everything
    up to the end of the headers, and then each wait for more of the body.

    A stop raises StoppedError, unless the request has a `grace` and has begun to go out. Such a request gets that much
    longer for its answer and then runs out of time, because it may have had an effect.
    """

    def __init__(
        self,
        seconds: float,
        *,
        connect: float = math.inf,
        idle: float = math.inf,
        stop: threading.Event | None = None,
        grace: float = 0,
    ) -> None:
        self._seconds = seconds
        self._connect = connect
        self._idle = idle
        self._stop = stop
        self._grace = grace
        self._started = self._idle_since = time.monotonic()
        self._stopped_at: float | None = None
        self.is_sent = False

    @property
    def left(self) -> float:
        return min(self._started + self._time_limit, self._idle_since + self._idle) - time.monotonic()

    @property
    def _time_limit(self) -> float:
        return self._seconds if self.is_sent else min(self._seconds, self._connect)

    def start_sending(self) -> None:
        """Call just before the first byte of the request goes out."""
        self.check()
        self.is_sent = True

    def restart_idle_time(self) -> None:
        self._idle_since = time.monotonic()

    def shorten(self, seconds: float) -> None:
        """Lower the limit for the whole request to `seconds`, if it is higher."""
        self._seconds = min(self._seconds, seconds)

    def check(self) -> None:
        now = time.monotonic()
        if self._stop and self._stop.is_set():
            if not (self._grace and self.is_sent):
                raise StoppedError
            self._stopped_at = self._stopped_at or now
            if now - self._stopped_at >= self._grace:
                raise DeadlineError("interrupted while waiting for it")
        if now - self._started >= self._time_limit:
            raise DeadlineError(f"timed out after {self._time_limit:.4g}s")
        if now - self._idle_since >= self._idle:
            raise IdleTimeoutError(f"timed out after {self._idle:g}s of silence")
