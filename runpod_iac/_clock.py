"""The clock, which tests and the sandbox can replace."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from runpod_iac._errors import StoppedError

_POLL_SECONDS = 0.02


class Clock:
    def now(self) -> float:
        """Seconds since the epoch."""
        return time.time()

    def monotonic(self) -> float:
        """Seconds on a clock that cannot be set. It may stand still while the machine is suspended."""
        return time.monotonic()

    def sleep(self, seconds: float, stop: threading.Event | None = None) -> None:
        """Wait, or raise StoppedError as soon as `stop` is set."""
        if (stop or threading.Event()).wait(max(seconds, 0)):
            raise StoppedError


class SkippingClock(Clock):
    """Moves the time forward instead of waiting, so that five minutes in the sandbox pass in a moment."""

    def __init__(self, ahead: float = 0.0, pause: float = 0.0) -> None:
        self.ahead = ahead
        self._pause = pause
        self._lock = threading.Lock()
        self.must_wait: Callable[[], bool] = lambda: False
        """While this returns true, the clock really waits, because a real process is still working."""

    def now(self) -> float:
        return time.time() + self.ahead

    def sleep(self, seconds: float, stop: threading.Event | None = None) -> None:
        wake = self.now() + seconds
        super().sleep(min(seconds, self._pause), stop)
        while self.now() < wake and self.must_wait():
            super().sleep(min(wake - self.now(), _POLL_SECONDS), stop)
        with self._lock:
            self.ahead += max(wake - self.now(), 0)
