"""Time, in one replaceable place."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from runpod_iac._errors import StoppedError

_SECONDS_BETWEEN_LOOKS = 0.02


class Clock:
    def now(self) -> float:
        """Seconds since the epoch."""
        return time.time()

    def monotonic(self) -> float:
        """Seconds that setting the time does not change. They may stand still while the machine is suspended."""
        return time.monotonic()

    def sleep(self, seconds: float, stop: threading.Event | None = None) -> None:
        """Wait, or raise StoppedError as soon as `stop` is set."""
        if (stop or threading.Event()).wait(max(seconds, 0)):
            raise StoppedError


class SkippingClock(Clock):
    """Jumps over waits, so that the sandbox plays five minutes in a moment."""

    def __init__(self, ahead: float = 0.0, pause: float = 0.0) -> None:
        self.ahead = ahead
        self._pause = pause
        self._lock = threading.Lock()
        self.must_wait: Callable[[], bool] = lambda: False
        """While it is true, time passes as it really does, because something real is being waited for."""

    def now(self) -> float:
        return time.time() + self.ahead

    def sleep(self, seconds: float, stop: threading.Event | None = None) -> None:
        wake = self.now() + seconds
        super().sleep(min(seconds, self._pause), stop)
        while self.now() < wake and self.must_wait():
            super().sleep(min(wake - self.now(), _SECONDS_BETWEEN_LOOKS), stop)
        with self._lock:
            self.ahead += max(wake - self.now(), 0)
